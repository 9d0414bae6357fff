"""The prover, on a small design whose mutants are known to be equivalent or not."""

from collections import defaultdict
from dataclasses import replace
from itertools import product
from random import Random

import pytest

from tepin_spec.config import load_config
from tepin_spec.isa import Scope, VectorOp
from tepin_spec.ports import IPS, channels
from tepin_verif.benches.stimulus.operations import (
    COLLECTIVES,
    HALT,
    collective_header,
    collective_op,
    tensor_forms,
    tensor_op,
    vector_op,
)
from tepin_verif.benches.stimulus.scatter import EdgeScatter
from tepin_verif.mutation.assumptions import assumptions_of
from tepin_verif.mutation.equivalence import Prover

TINY = load_config("tiny")
SELECT = "module tepin_mutant_select(output [15:0] number); endmodule\n"
# It borrows some pins of the endpoint: `done` is a pulse, and `unit_starved` a level.
DESIGN = """\
module tepin_endpoint(input clk, input rst, input go, input [3:0] data, input [4:0] address,
    output reg done_valid, output reg [3:0] done_cause, output unit_starved, output [3:0] word,
    input [31:0] operands, output reg [31:0] product);
  wire [15:0] m;
  tepin_mutant_select mutant_select (.number(m));
  reg unread;
  reg [3:0] count;
  reg [3:0] words [0:31];
  wire low = data == 0, high = data == 15;
  always @(posedge clk) begin
    unread <= go ^ (m == 1);
    done_valid <= rst && m != 7 ? rst && m == 8 : go;
    if (go || m == 4) done_cause <= data ^ (m == 9 && data == 11);
    if (rst) count <= 0;
    else if (m == 2 ? low ^ high : low | high) count <= count == 12 ? 0 : count + 1;
    if (go) words[address] <= data ^ (m == 5 && !go || m == 10);
  end
  assign unit_starved = m == 3 ? count >= 12 : m == 6 ? 0 : count == 12;
  // A pipeline whose first stage need not wait for its valid bit.
  reg [15:0] left, right;
  reg loaded;
  always @(posedge clk) begin
    loaded <= !rst && go;
    if (go || m == 12) {left, right} <= operands;
    if (loaded || m == 13) product <= left * right;
  end
  assign word = words[address ^ (m == 11)];
endmodule
"""


@pytest.fixture(scope="module")
def prover(tmp_path_factory):
    verilog = {"tepin_endpoint.v": DESIGN, "tepin_mutant_select.v": SELECT}
    return Prover(verilog, TINY, "endpoint", tmp_path_factory.mktemp("prover"))


@pytest.mark.parametrize(
    ("number", "proof"),
    [
        pytest.param(1, "structure", id="no path to an output"),
        pytest.param(2, "registers", id="terms that exclude each other"),
        pytest.param(3, "sequential", id="a count that is never reached"),
        pytest.param(12, "sequential", id="a multiplier's operands while it is idle"),
        pytest.param(4, "sequential", id="a payload while it is not valid"),
    ],
)
def test_an_equivalent_mutant_is_cleared(prover, number, proof):
    assert prover.prove(number).proof == proof


def test_a_last_stage_that_loads_while_idle_is_not_cleared(prover):
    assert not prover.prove(13).proof


def test_a_word_counts_only_while_it_is_written(prover):
    assert prover.prove(5).proof


@pytest.mark.parametrize(
    ("number", "pin"),
    [
        pytest.param(6, "unit_starved", id="after twelve rare inputs"),
        pytest.param(7, "done_", id="reset dropped"),
        pytest.param(8, "done_valid", id="reset changed"),
        pytest.param(9, "done_cause", id="one valid payload"),
        pytest.param(10, "words.WR_DATA", id="a word written"),
        pytest.param(11, "word", id="another word read"),
    ],
)
def test_a_real_fault_is_not_cleared(prover, number, pin):
    finding = prover.prove(number)
    assert not finding.proof
    assert finding.pin.startswith(pin)


# Two instances of one module in a ring, so that no order of whole instances can evaluate them.
NESTED = {
    "tepin_mutant_select.v": SELECT,
    "tepin_ram_4x8_mask4.v": """\
module tepin_ram_4x8_mask4(input clk, input [1:0] write_enable, input [7:0] write_data,
    output [7:0] read_data);
endmodule
""",
    "tepin_half.v": """\
module tepin_half(input clk, input rst, input [1:0] in, output [1:0] out, output reg held);
  wire [15:0] m;
  tepin_mutant_select mutant_select (.number(m));
  assign out = {in[1] ^ (m == 1), ~in[0]};
  always @(posedge clk) held <= !rst && (in[0] ^ (m == 2 && in[1]));
endmodule
""",
    "tepin_endpoint.v": """\
module tepin_endpoint(input clk, input rst, input go, input [7:0] data, output unit_starved,
    output [7:0] word, output held);
  wire [15:0] m;
  wire [1:0] there, back;
  tepin_mutant_select mutant_select (.number(m));
  tepin_half first (.clk(clk), .rst(rst), .in({back[1], go}), .out(there), .held(held));
  tepin_half second (.clk(clk), .rst(rst), .in({data[0], there[0]}), .out(back));
  tepin_ram_4x8_mask4 ram (.clk(clk), .write_enable({go, 1'b0}), .read_data(word),
      .write_data(data ^ (m == 3 && !go || m == 4)));
  assign unit_starved = there[1] ^ back[0];
endmodule
""",
}


COMMANDS = """\
module tepin_tensor(input clk, input rst, input cmd_valid, output cmd_ready, input [6:0] cmd_op,
    input [15:0] cmd_m, input [15:0] cmd_k, input [2:0] cmd_a_format, output unit_starved);
  wire [15:0] m;
  tepin_mutant_select mutant_select (.number(m));
  assign cmd_ready = !(m == 1 && !cmd_valid || m == 2 && cmd_valid);
  assign unit_starved = m == 3 && cmd_op > 3 || cmd_valid && (m == 4 && cmd_op > 3 || m == 5 && cmd_op == 3
      || m == 6 && cmd_m == 0 || m == 7 && cmd_m == 65535 || m == 8 && cmd_k == 0
      || m == 9 && cmd_a_format == 0 || m == 10 && cmd_a_format == 4 || m == 11 && cmd_m == 1);
endmodule
"""


def test_only_what_the_spec_rules_out_is_assumed(tmp_path):
    verilog = {"tepin_tensor.v": COMMANDS, "tepin_mutant_select.v": SELECT}
    prover = Prover(verilog, TINY, "tensor", tmp_path)
    assert [number for number in range(1, 12) if prover.prove(number).proof] == [1, 4, 6, 9]


@pytest.mark.parametrize("ip", IPS)
def test_every_assumption_is_of_an_input(ip):
    ports, assumed = channels(ip, TINY), assumptions_of(ip, TINY)
    inputs = {pin.name for channel in ports.values() for pin in channel.pins() if not pin.output}
    assert {pin for rule in assumed.rules for pin in (rule.pin, *rule.when)} <= inputs
    assert all(ports[asks].output and not ports[answers].output for answers, asks in assumed.answers.items())


def test_an_assumption_leaves_its_extremes():
    sizes = {rule.pin: rule.values for rule in assumptions_of("l1", TINY).rules}
    assert (sizes["load_req_size"], sizes["tensor0_write_req_size"]) == (range(1, 5), range(1, 65))


@pytest.mark.parametrize("ip", ["tensor", "vector", "endpoint"])
def test_every_command_that_a_bench_may_send_keeps_the_rules(ip):
    random, config = Random(1), replace(TINY, e5m2=True)
    placer = EdgeScatter(random, config)
    ops = {
        "tensor": lambda: (tensor_op(placer, *form, 1, 2, 3) for form in tensor_forms(config)),
        "vector": lambda: (vector_op(placer, config, op, 1, 2) for op in VectorOp),
        "endpoint": lambda: (
            HALT,
            *(
                collective_op(placer, collective_header(random, config, op, scope, 1, 2))
                for op, scope in product(COLLECTIVES, Scope)
            ),
        ),
    }
    rules = [rule for rule in assumptions_of(ip, config).rules if rule.pin.startswith("cmd_")]
    for op in (op for _ in range(20) for op in ops[ip]()):
        pins = {f"cmd_{field}": value for field, value in op.command(random).items()}
        for rule in rules:
            if all(pins[pin] in values for pin, values in rule.when.items()):
                assert pins[rule.pin] % (1 << (rule.bits or 32)) in rule.values, (op, rule.pin)


# Each pair of mutants lies on the two sides of one assumption.
PROTOCOLS = """\
module tepin_endpoint(input clk, input rst, input [7:0] slice_index, input cmd_valid, output cmd_ready,
    input [6:0] cmd_op, input [15:0] cmd_m, input [31:0] cmd_a_address, output read_req_valid,
    input read_req_ready, input read_resp_valid, input down_valid, input go, output unit_starved,
    output gate_enable, output up_valid);
  wire [15:0] m;
  tepin_mutant_select mutant_select (.number(m));
  reg stalled, offered, first, answered, seen;
  reg [15:0] last_m;
  reg [7:0] last_index;
  reg [4:0] owed;
  reg [4:0] line;
  reg sending;
  assign cmd_ready = go;
  assign read_req_valid = owed < 20;
  assign gate_enable = m == 15 ? go : rst || go;
  assign up_valid = sending;
  always @(posedge clk) begin
    stalled <= !rst && cmd_valid && !cmd_ready;
    offered <= !rst && cmd_valid;
    first <= rst;
    {last_m, last_index} <= {cmd_m, slice_index};
    owed <= rst ? 0 : owed + (read_req_valid && read_req_ready) - read_resp_valid;
    line <= {line[3:0], go && !rst} & {!rst || m == 12, {3{!rst || m == 11 || m == 12}}, 1'b1};
    answered <= (!rst || m == 13) && down_valid;
    seen <= (!rst || m == 14) && go;
    sending <= (!rst || m == 16) && line[0];
  end
  assign unit_starved = line[4] ^ answered ^ seen ^ (
      m == 1 && stalled && !(cmd_valid && cmd_m == last_m) || m == 2 && offered && cmd_m != last_m
      && cmd_valid || m == 3 && !first && slice_index != last_index || m == 4 && slice_index == 1
      || m == 5 && read_resp_valid && first || m == 6 && read_resp_valid && owed == 1
      || m == 7 && owed == 18 && read_resp_valid
      || m == 8 && cmd_valid && cmd_op == 0 && cmd_a_address[1] || m == 9 && cmd_valid && cmd_a_address[1]
      || m == 10 && cmd_valid && cmd_op == 0 && cmd_a_address[2]);
endmodule
"""


@pytest.fixture(scope="module")
def protocols(tmp_path_factory):
    verilog = {"tepin_endpoint.v": PROTOCOLS, "tepin_mutant_select.v": SELECT}
    return Prover(verilog, TINY, "endpoint", tmp_path_factory.mktemp("protocols"))


@pytest.mark.parametrize(
    ("cleared", "real"),
    [
        pytest.param(1, [2], id="an offer stands until it is taken, and no longer"),
        pytest.param(3, [4], id="the index is constant, and may be any"),
        pytest.param(5, [6, 7], id="a response has a request, however many are open"),
        pytest.param(8, [9, 10], id="only a used slot is aligned, and to four bytes"),
        pytest.param(11, [12], id="a reset flushes four stages, and not five"),
        pytest.param(13, [14], id="only a valid is low in a reset"),
    ],
)
def test_an_assumption_clears_only_what_the_spec_rules_out(protocols, cleared, real):
    assert protocols.prove(cleared).proof
    assert {protocols.prove(number).pin for number in real} == {"unit_starved"}


def test_the_gate_and_the_valids_count_during_a_reset(protocols):
    assert [protocols.prove(number).pin for number in (15, 16)] == ["gate_enable", "up_valid"]


def read(literal, values):
    return values[literal >> 1] ^ literal & 1


@pytest.mark.parametrize("coarse", [False, True])
def test_a_taint_covers_every_difference(prover, coarse):
    """On random values of every input and register, with each flag set just where the copies differ."""
    original, random = prover._original, Random(1)
    circuit, words = original.circuit, set(original.circuit.netlist.words.values())
    for number in range(1, 14):
        exact, tainted = original.exact(number, words), original.tainted(number, words, coarse=coarse)
        gates, groups = original.graph.gates(), original._groups(circuit.netlist.words, coarse)
        for _ in range(30):
            values = defaultdict(lambda: random.getrandbits(1), {0: 0})
            flagged = values.copy()

            differing = {group[0] for group in groups if random.random() < 0.2}
            for group in groups:
                for latch in group:
                    flips = group[0] in differing and random.getrandbits(1)
                    values[circuit.variable("copy", latch) >> 1] = read(circuit.value(latch), values) ^ flips
            for node, (left, right) in gates.items():
                values[node] = read(left, values) & read(right, values)
            flagged |= values | {
                circuit.variable("copy", group[0]) >> 1: group[0] in differing for group in groups
            }
            for node, (left, right) in gates.items():
                flagged[node] = read(left, flagged) & read(right, flagged)
            for pin, differs in exact.visible.items():
                assert read(differs, values) <= read(tainted.visible.get(pin, 0), flagged), (number, pin)
            for group in groups:
                flag = tainted.registers[circuit.variable("copy", group[0])].following
                for latch in group:
                    copies = (circuit.value(latch), circuit.variable("copy", latch))
                    usual, other = (read(exact.registers[each].following, values) for each in copies)
                    assert usual == other or read(flag, flagged), (number, circuit.netlist.words[latch])


def test_instances_are_joined_bit_by_bit(tmp_path):
    prover = Prover(NESTED, TINY, "endpoint", tmp_path)
    twice_inverted, in_a_register, while_not_written, while_written = map(prover.prove, (1, 2, 3, 4))
    assert twice_inverted.proof and while_not_written.proof
    assert (in_a_register.pin, while_written.pin) == ("held", "ram.write_data")


def test_the_reset_of_an_ip_inside_another_counts(tmp_path):
    verilog = {
        "tepin_mutant_select.v": SELECT,
        "tepin_core.v": "module tepin_core(input clk, input rst, output status_retired);\nendmodule\n",
        "tepin_slice.v": """\
module tepin_slice(input clk, input rst, output status_retired);
  wire [15:0] m;
  tepin_mutant_select mutant_select (.number(m));
  tepin_core core (.clk(clk), .rst(rst && m != 1), .status_retired(status_retired));
endmodule
""",
    }
    assert Prover(verilog, TINY, "slice", tmp_path).prove(1).pin == "core.rst"


@pytest.mark.parametrize(
    ("right", "wrong", "error"),
    [("first (.clk(clk)", "first (.clk(go)", "clock"), ("{data[0], there[0]}", "there", "loop")],
)
def test_a_design_that_the_proofs_do_not_fit_is_refused(right, wrong, error, tmp_path):
    verilog = NESTED | {"tepin_endpoint.v": NESTED["tepin_endpoint.v"].replace(right, wrong)}
    assert error in Prover(verilog, TINY, "endpoint", tmp_path).prove(1).error
