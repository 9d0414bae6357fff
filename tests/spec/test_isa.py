from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tepin_spec.isa import INSTRUCTIONS, decode, encode


def test_no_word_is_two_instructions():
    for one, other in combinations(INSTRUCTIONS.values(), 2):
        assert (one.match ^ other.match) & one.mask & other.mask, (one.name, other.name)


@pytest.mark.parametrize(
    ("word", "name", "operands"),
    [
        (0x0000_0013, "addi", {"rd": 0, "rs1": 0, "imm": 0}),
        (0x0000_8067, "jalr", {"rd": 0, "rs1": 1, "imm": 0}),
        (0xFF9F_F0EF, "jal", {"rd": 1, "imm": -8}),
        (0xFE00_8EE3, "beq", {"rs1": 1, "rs2": 0, "imm": -4}),
        (0x0011_2623, "sw", {"rs2": 1, "rs1": 2, "imm": 12}),
        (0xF140_2573, "csrrs", {"rd": 10, "csr": 0xF14, "rs1": 0}),
    ],
)
def test_known_risc_v_words(word, name, operands):
    assert encode(name, **operands) == word
    assert decode(word) == (INSTRUCTIONS[name], operands)


@settings(derandomize=True, max_examples=500)
@given(st.sampled_from(list(INSTRUCTIONS.values())), st.integers(0, 2**32 - 1))
def test_what_decodes_encodes_to_the_same_word(instruction, noise):
    word = instruction.match | noise & ~instruction.mask
    if decoded := decode(word):
        assert decoded[0] is instruction
        assert encode(instruction.name, **decoded[1]) == word


def test_reserved_operand_values_are_illegal():
    assert decode(encode("tset") | 6 << 25) is None
    assert decode(encode("tscale") | 3 << 7) is None
    assert decode(encode("barrier") | 3 << 30) is None


@pytest.mark.parametrize("operands", [{"imm": 4096}, {"imm": 3}, {"rs1": 32}, {"rd": 1}])
def test_an_operand_that_does_not_fit_is_refused(operands):
    with pytest.raises(ValueError, match="beq"):
        encode("beq", **operands)
