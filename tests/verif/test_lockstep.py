"""The RTL against fsim, instruction by instruction.

A fault is planted in what one side's memory is given, so these tests share the clean build of `tiny`.
"""

import re
import struct
from contextlib import closing
from random import Random

import numpy as np
import pytest

from tepin_compiler import assemble, compile_model
from tepin_fsim import Simulator
from tepin_spec.config import PRESETS, load_config
from tepin_spec.errors import InputError
from tepin_spec.isa import encode
from tepin_spec.program import Program, Segment, SliceImage
from tepin_verif.benches.stimulus.programs import random_headers, tile_program
from tepin_verif.diverge.lockstep import compare_backends, compare_program, parse_layers
from tepin_verif.golden import save_random_model
from tepin_verif.native import RtlMachine

TINY = PRESETS["tiny"]
PROMPT = [5, 9, 2]
MARK, OTHER = struct.pack("<f", 1234.5), struct.pack("<f", 1234.75)


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    folder = save_random_model(tmp_path_factory.mktemp("three-layers"), num_hidden_layers=3)
    return compile_model(folder, TINY, "mxfp8", max_context=32)


def swapping(old, new, *, slices=(0, 1), backend="rtl"):
    """Opens machines of which one kind gets `new` wherever the host writes `old`."""

    class Swapped(RtlMachine if backend == "rtl" else Simulator):
        def write(self, slice_index, address, data):
            data = bytes(data)
            super().write(slice_index, address, data.replace(old, new) if slice_index in slices else data)

    return lambda name: Swapped(TINY) if name == backend else None


def wrong_weight(program, name, slice_index, **options):
    """Flips the sign of the weight's first element."""
    piece = next(each for each in program.tensors if (each.name, each.slice) == (name, slice_index))
    segment = next(
        each for each in program.slices[slice_index].segments if each.address <= piece.address < each.end
    )
    old = bytes(segment.data[piece.address - segment.address :][:16])
    return swapping(old, bytes([old[0] ^ 0x80]) + old[1:], slices=[slice_index], **options)


def word(name, **operands):
    return struct.pack("<I", encode(name, **operands))


def test_a_clean_model_agrees_in_every_instruction(program):
    outcome = compare_backends(program, PROMPT, 2)
    assert outcome.passed and outcome.steps == 2 and outcome.instructions > 400


@pytest.mark.parametrize("seed", range(3))
def test_random_programs_dense_in_hazards_raise_no_false_alarm(seed):
    """They hold repeated, empty and in-place instructions, every collective and scalar stores."""
    random = Random(seed)
    made = tile_program(random, TINY, 0x1000, 150, random_headers(random, TINY, 20))
    segments = tuple(Segment("constants", address, memoryview(data)) for address, data in made.image)
    image = SliceImage(segments, max(address + size for address, size in made.extent))
    outcome = compare_program(Program(config=TINY, entry=made.entry, slices=(image, image)))
    assert outcome.first_divergence is None and outcome.instructions > 300


def test_a_wrong_value_is_named_before_the_collective_that_spreads_it(program, tmp_path, cli, monkeypatch):
    faulty = wrong_weight(program, "model.layers.1.mlp.down_proj.weight", 1)
    outcome = compare_backends(program, PROMPT, 1, out=tmp_path, open_machine=faulty)
    found = outcome.first_divergence
    assert (found.cause, found.op, found.layer) == ("result", "model.layers.1.mlp.down_proj", 1)
    assert (found.slice, found.step, found.token) == (1, 0, 0)
    assert found.instruction.startswith("mm") and program.locate(1, found.pc).line == found.line
    value = found.elements[0]
    assert value.actual == np.uint32(int(value.actual_bits, 16)).view(np.float32) != value.expected
    assert value.actual_bits in found.message and f"{value.address:#010x}" in found.message

    assert "1 of the columns of row 0" in outcome.notes[0] and outcome.reproducer.stat().st_size < 2000
    command = [
        "exec",
        outcome.reproducer,
        "--config",
        tmp_path / "chip.toml",
        "--backend",
        "rtl",
        "--against",
        "fsim-rtl",
    ]
    assert cli(*command).returncode == 0
    for module in ("tepin_verif.native", "tepin_verif.diverge.lockstep.rig"):
        monkeypatch.setattr(f"{module}.RtlMachine", _constructor(faulty))
    result = cli(*command)
    assert (
        result.returncode == 1 and value.actual_bits in result.stdout and "It begins at pc" in result.stdout
    )


def _constructor(opener):
    with closing(opener("rtl")) as machine:
        return type(machine)


def test_a_user_hears_of_numba_and_of_the_fault_before_the_waveform_is_built(program, tmp_path, monkeypatch):
    said = []
    monkeypatch.setattr("tepin_verif.diverge.lockstep.rig.announce_compiling", lambda: said.append("Numba"))
    faulty = wrong_weight(program, "model.layers.0.mlp.down_proj.weight", 1)
    compare_backends(program, PROMPT[:1], 0, out=tmp_path, open_machine=faulty, progress=said.append)
    assert said[0] == "Numba" and "tepin exec" in said[-1]
    assert any(line.startswith("found in model.layers.0.mlp.down_proj") for line in said)


def test_a_clean_comparison_removes_an_earlier_reproducer(tmp_path):
    (tmp_path / "reproducer.s").write_text("halt")
    assert compare_program(assemble("halt", TINY), out=tmp_path).passed
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("own", "written"), [(None, "chip.toml"), ('base = "tiny"', "reproducer.toml")])
def test_the_users_own_chip_toml_is_neither_replaced_nor_removed(program, tmp_path, own, written):
    if own:
        (tmp_path / "chip.toml").write_text(own)
    faulty = wrong_weight(program, "model.layers.0.mlp.down_proj.weight", 1)
    outcome = compare_backends(program, PROMPT[:1], 0, out=tmp_path, open_machine=faulty)
    assert f"--config {tmp_path / written}" in outcome.notes[0] and load_config(tmp_path / written) == TINY
    assert compare_program(assemble("halt", TINY), out=tmp_path).passed
    assert [path.read_text() for path in tmp_path.iterdir()] == ([own] if own else [])


def test_a_fault_in_fsim_is_found_too(program):
    faulty = wrong_weight(program, "model.layers.0.self_attn.v_proj.weight", 0, backend="fsim-rtl")
    found = compare_backends(program, PROMPT, 0, open_machine=faulty).first_divergence
    assert found.op == found.tensor == "model.layers.0.self_attn.v_proj"


@pytest.mark.parametrize("text, is_found", [("1:2", True), ("1:", True), (":1", False), ("2:", False)])
def test_layers_run_alone_from_the_state_of_fsim(program, text, is_found):
    faulty = wrong_weight(program, "model.layers.1.mlp.up_proj.weight", 0)
    outcome = compare_backends(program, PROMPT, 2, layers=parse_layers(text, 3), open_machine=faulty)
    assert outcome.instructions > 50
    assert (outcome.first_divergence and outcome.first_divergence.op) == (
        "model.layers.1.mlp.up_proj" if is_found else None
    )


def test_the_parts_of_a_model_cover_its_instructions_once(program):
    parts = [compare_backends(program, PROMPT, 1, layers=range(at, at + 1)) for at in range(3)]
    assert all(part.passed for part in parts)
    assert sum(part.instructions for part in parts) == compare_backends(program, PROMPT, 1).instructions


@pytest.mark.parametrize("text", ["", "2", "2:2", "3:1", "0:4", "-1:2", "a:b", "1:2:3"])
def test_bad_layers_are_refused(text):
    with pytest.raises(InputError, match="--layers"):
        parse_layers(text, 3)


@pytest.mark.parametrize("backend, against", [("rtl", "rtl"), ("rtl", "fsim-torch"), ("rtl", "golden")])
def test_a_pairing_with_no_meaning_is_refused(program, backend, against):
    with pytest.raises(InputError):
        compare_backends(program, PROMPT, 1, backend=backend, against=against)


SLOW_THEN_FAST = """
    li s0, 16; li s1, 64; li t0, 256; tsetk t0; li t1, 512
    la t0, x; tset a, t0, zero, bf16; tset b, t0, t1, bf16; la t0, y; li t1, 256; tset d, t0, t1, f32
slow: mm.nt s0, s1
    li s0, 1; li s1, 4; la t0, x; tset a, t0, zero, f32; la t0, z; tset d, t0, zero, f32
fast: vmov s0, s1
    halt
    .data
x:  .float 1, 1234.5, 3, 4
    .space 32768
y:  .space 4096
z:  .space 16
"""


def test_the_first_in_program_order_is_named_though_it_finishes_last():
    program = assemble(SLOW_THEN_FAST, TINY)
    wrong = swapping(MARK, struct.pack("<f", 99.0))
    found = compare_program(program, open_machine=wrong).first_divergence
    assert (found.pc, found.slice) == (program.symbols["slow"], 0)


@pytest.mark.parametrize(
    "instruction, slots, bits",
    [
        ("vmov", "tset d, t0, t1, bf16", ("0x449a", "0x4500")),
        ("vquant.floor", "tset d, t0, t1, e4m3; tscale d, t2, t1", ("0x7a", "0x78")),
        ("vquant.floor", "tset d, t0, t1, e2m1; tscale d, t2, t1", ("0x6", "0x6")),
        ("vredsum", "tset d, t0, t1, f32", ("0x449a5000", "0x45000000")),
        ("vadd", "la t0, x; tset d, t0, t1, f32; tset b, zero, zero, imm", ("0x449a5000", "0x45000000")),
    ],
)
def test_each_form_is_decoded_and_cut_to_a_reproducer(tmp_path, instruction, slots, bits):
    source = f"""
        li s0, 3; li s1, 40; li t1, 160; la t0, x; tset a, t0, t1, f32; la t0, y; la t2, z; {slots}
        {instruction} s0, s1; halt
        .data
    x:  .fill 115, 4, 0; .float 1234.5; .fill 4, 4, 0
    y:  .space 480
    z:  .space 480
    """
    wrong = swapping(MARK, struct.pack("<f", 2048.0))
    outcome = compare_program(assemble(source, TINY), out=tmp_path, open_machine=wrong)
    value = outcome.first_divergence.elements[0]
    if bits[0] == bits[1]:  # 1234.5 and 2048 are both 4 times their scale
        assert (value.index, value.expected, value.actual) == ((2, 32), 256.0, 512.0)
    else:
        assert (value.expected_bits, value.actual_bits) == bits
        assert value.index == (2, 0 if instruction == "vredsum" else 35)
    assert "of row 2" in outcome.notes[0]


def test_a_collective_at_fault_gets_a_reproducer_with_every_member(tmp_path):
    source = """
        li s0, 2; li s1, 2; li t1, 8; la t0, x; tset a, t0, t1, f32; tset d, t0, t1, f32
        allreduce.sum s0, s1, chip; halt
        .data
    x:  .float 1, 2, 1234.5, 4
    """
    outcome = compare_program(
        assemble(source, TINY), out=tmp_path, open_machine=swapping(MARK, OTHER, slices=[1])
    )
    value = outcome.first_divergence.elements[0]
    assert (value.index, value.expected, value.actual) == ((1, 0), 2469.0, 2469.25)
    assert "allreduce.sum" in outcome.reproducer.read_text()


def test_a_wrong_get_is_found_among_the_puts_that_its_unit_serves(tmp_path):
    source = """
        csrr t0, mhartid; xori t0, t0, 1; tsetk t0; li s0, 1; li s1, 8
        la t0, x; tset a, t0, zero, f32; addi t1, t0, 64; tset d, t1, zero, f32
        addi t2, t0, 128; tset c, t2, s0, f32; put.flag s0, s1; wait t2, s0
        addi t1, t0, 192; tset d, t1, zero, f32
    fetch: get s0, s1; barrier chip; halt
        .data
    x:  .float 1, 1234.5; .space 248
    """
    program = assemble(source, TINY)
    assert compare_program(program).passed
    outcome = compare_program(program, out=tmp_path, open_machine=swapping(MARK, OTHER, slices=[1]))
    assert (outcome.first_divergence.slice, outcome.first_divergence.pc) == (0, program.symbols["fetch"])
    assert outcome.reproducer is None and "another slice" in outcome.notes[0]


def test_a_fault_that_needs_history_widens_the_reproducer(tmp_path):
    """This RTL loads a wrong value only into a program that holds the earlier instruction."""

    class NeedsBoth(RtlMachine):
        armed = False

        def write(self, slice_index, address, data):
            self.armed |= word("viota", rs1=8, rs2=9) in bytes(data)
            super().write(slice_index, address, data)

        def run(self, entry, argument=0, **options):
            self.write(0, 0x1000, OTHER if self.armed else MARK)
            return super().run(entry, argument, **options)

    source = """
        li s0, 1; li s1, 1; li t0, 0x1040; tset d, t0, zero, f32; viota s0, s1
        li t0, 0x1000; tset a, t0, zero, f32; vmov s0, s1; halt
        .data; .org 0x1000; .float 1234.5; .space 128
    """
    opener = lambda name: NeedsBoth(TINY) if name == "rtl" else None  # noqa: E731
    outcome = compare_program(assemble(source, TINY), out=tmp_path, open_machine=opener)
    assert "the 1 before it" in outcome.notes[0] and "viota" in outcome.reproducer.read_text()


SCALAR = """
    .org 0x1000
    li s0, 1; li s1, 4; la t0, x; addi t2, zero, 77; sw t2, 0(t0); addi t2, zero, 66; sw t2, 32(t0)
    tset a, t0, zero, f32; la t0, y; tset d, t0, zero, f32
copy: vmov s0, s1
spare: addi t3, zero, 5
    halt
    .data; .org 0
x:  .space 64
y:  .space 64
"""
SPARE = word("addi", rd=28, imm=5)


@pytest.mark.parametrize(
    "old, new, cause, label, words",
    [
        (word("addi", rd=9, imm=4), word("addi", rd=9, imm=5), "command", "copy", "n is 0x5 on the RTL"),
        (word("vmov", rs1=8, rs2=9), word("addi"), "missing", "copy", "without running"),
        (word("addi", rd=7, imm=77), word("addi", rd=7, imm=78), "store", "copy", "0x4e (78) on the RTL"),
        (word("addi", rd=7, imm=66), word("addi", rd=7, imm=67), "memory", None, "A scalar store wrote it"),
        (SPARE, word("ebreak"), "trap", "spare", "breakpoint"),
        (SPARE, word("jal"), "hang", None, "fsim needed"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_fault_in_the_core_is_told_from_one_in_a_unit(tmp_path, old, new, cause, label, words):
    program = assemble(SCALAR, TINY)
    outcome = compare_program(program, out=tmp_path, open_machine=swapping(old, new, slices=[1]))
    found = outcome.first_divergence
    assert (found.cause, found.slice) == (cause, 1) and words in found.message
    assert label is None or found.pc == program.symbols[label]


def test_a_fault_outside_the_instruction_gives_no_false_reproducer(tmp_path):
    wrong = swapping(word("addi", rd=20, imm=4), word("addi", rd=20, imm=5))
    outcome = compare_program(assemble(SCALAR.replace("s1", "s4"), TINY), out=tmp_path, open_machine=wrong)
    assert outcome.reproducer is None and "agrees with fsim" in outcome.notes[0]


def test_a_trap_on_both_sides_is_no_difference():
    assert compare_program(assemble("csrr t0, mhartid; beqz t0, 1f; ebreak; 1: barrier chip", TINY)).passed


@pytest.mark.parametrize("precision", ["bf16", "mxfp4"])
def test_the_modes_of_fsim_agree_on_equal_inputs(small_llama, precision):
    program = compile_model(small_llama, TINY, precision, max_context=32)
    outcome = compare_backends(program, PROMPT, 2, backend="fsim-torch")
    assert outcome.passed and outcome.instructions > 300


def test_a_fault_in_one_mode_of_fsim_is_named(program, monkeypatch):
    import torch

    from tepin_fsim.torch_mode.units import _VECTOR_OPERATORS
    from tepin_spec.isa import VectorOp

    monkeypatch.setitem(_VECTOR_OPERATORS, VectorOp.VRSQRT, lambda a: torch.rsqrt(a) * (1 + 2**-18))
    found = compare_backends(program, PROMPT, 1, backend="fsim-torch", layers=range(1, 3)).first_divergence
    assert found.op == "model.layers.1.input_layernorm" and found.instruction.startswith("vrsqrt")
    assert abs(found.elements[0].actual - found.elements[0].expected) > found.elements[0].bound


FAULTS = """
  integer flip, mute, stop, count;
  initial begin
    if (!$value$plusargs("flip=%d", flip)) flip = -1;
    if (!$value$plusargs("mute=%d", mute)) mute = 1 << 30;
    if (!$value$plusargs("stop=%d", stop)) stop = -1;
  end
  always @(posedge clk) begin
    count <= rst ? 0 : count + (write0_req_valid && write0_req_ready);
    if (!rst && count == stop) $stop;
  end
  assign write0_req_data = clean_write0_req_data ^ (count == flip);
  assign done_valid = clean_done_valid && count < mute;
endmodule
"""


def selectable_faults(files):
    """By its pins alone: at the vector unit's Nth write, it flips a bit, falls mute or fails an assertion."""
    (name,) = (
        name for name, text in files.items() if " write0_req_data;" in text and " cmd_c_address;" in text
    )
    header, _, body = files[name].partition(");")
    for pin, width in (("write0_req_data", "[511:0] "), ("done_valid", "")):
        body = re.sub(rf"(?<![.\w\\]){pin}\b", f"clean_{pin}", body)
        body = body.replace(f"output {width}clean_{pin};", f"output {width}{pin};")
    return {**files, name: header + ");" + body.replace("endmodule", FAULTS)}


@pytest.mark.regress
def test_a_hang_or_a_failed_assertion_is_placed_where_a_wrong_bit_would_be(program, monkeypatch):
    monkeypatch.setattr("tepin_verif.native.machine.WORKING_PATIENCE", 4000)
    flipped, muted, stopped = (
        compare_backends(
            program, PROMPT, 1, edit=selectable_faults, plusargs=[f"+{fault}=400"]
        ).first_divergence
        for fault in ("flip", "mute", "stop")
    )
    assert (flipped.cause, muted.cause, stopped.cause) == ("result", "hang", "hang")
    assert flipped.layer == muted.layer == stopped.layer is not None
    assert "hung" in muted.message and "assertion" in stopped.message


@pytest.mark.regress
def test_a_fault_in_the_verilog_gives_a_short_waveform(program, tmp_path):
    assert compare_backends(program, PROMPT, 1, edit=selectable_faults).passed
    outcome = compare_backends(
        program, PROMPT, 2, out=tmp_path, edit=selectable_faults, plusargs=["+flip=400"]
    )
    assert outcome.first_divergence.instruction.startswith("v")
    first, last = (int(text.replace(",", "")) for text in re.findall(r"\d[\d,]*", outcome.notes[1]))
    # An FST's header starts with its first and last time, and the clock has two edges in a cycle.
    start, end = struct.unpack(">9xQQ", outcome.waveform.read_bytes()[:25])
    assert 1000 < first < last < first + 1000
    assert abs(start // 2 - first) < 10 and abs(end // 2 - last) < 10
