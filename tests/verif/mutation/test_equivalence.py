"""The prover, on a small design whose mutants are known to be equivalent or not."""

import pytest

from tepin_spec.config import load_config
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
