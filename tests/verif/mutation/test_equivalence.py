"""The prover, on a small design whose mutants are known to be equivalent or not."""

import pytest

from tepin_spec.config import load_config
from tepin_spec.isa import VectorOp
from tepin_spec.ports import channels
from tepin_verif.mutation.assumptions import legal_values
from tepin_verif.mutation.equivalence import Prover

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
    return Prover(verilog, load_config("tiny"), "endpoint", tmp_path_factory.mktemp("prover"))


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
    prover = Prover(verilog, load_config("tiny"), "tensor", tmp_path)
    assert [number for number in range(1, 12) if prover.prove(number).proof] == [1, 4, 6, 9]


def test_every_assumption_is_of_an_input_and_leaves_its_extremes():
    found = {}
    for ip in ("tensor", "vector", "l1"):
        ports = channels(ip, load_config("tiny"))
        inputs = {pin.name for channel in ports.values() for pin in channel.pins() if not pin.output}
        found[ip] = legal_values(ip, ports)
        assert found[ip].keys() <= inputs
    assert (found["l1"]["load_req_size"], found["l1"]["tensor0_write_req_size"]) == (
        range(1, 5),
        range(1, 65),
    )
    assert all(op in found["vector"]["cmd_op"] for op in VectorOp)


def test_instances_are_joined_bit_by_bit(tmp_path):
    prover = Prover(NESTED, load_config("tiny"), "endpoint", tmp_path)
    twice_inverted, in_a_register, while_not_written, while_written = map(prover.prove, (1, 2, 3, 4))
    assert twice_inverted.proof and while_not_written.proof
    assert (in_a_register.pin, while_written.pin) == ("held", "ram.write_data")


@pytest.mark.parametrize(
    ("right", "wrong", "error"),
    [("first (.clk(clk)", "first (.clk(go)", "clock"), ("{data[0], there[0]}", "there", "loop")],
)
def test_a_design_that_the_proofs_do_not_fit_is_refused(right, wrong, error, tmp_path):
    verilog = NESTED | {"tepin_endpoint.v": NESTED["tepin_endpoint.v"].replace(right, wrong)}
    assert error in Prover(verilog, load_config("tiny"), "endpoint", tmp_path).prove(1).error
