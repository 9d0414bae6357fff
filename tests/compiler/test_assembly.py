import random
import struct

import pytest

from tepin_compiler.assembly import assemble, disassemble, listing, load_executable
from tepin_spec.config import PRESETS
from tepin_spec.errors import InputError
from tepin_spec.isa import INSTRUCTIONS
from tepin_spec.program_file import write_program

TINY = PRESETS["tiny"]


def words(text, **options):
    data = assemble(text, TINY, **options).slices[0].segments[0].data
    return [word for (word,) in struct.iter_unpack("<I", data)]


# The scalar words are LLVM's for the same lines. The tile words follow from the fields in the spec.
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("addi a0, a1, -5", [0xFFB58513]),
        ("lw t0, -4(sp); sw t0, (x2)", [0xFFC12283, 0x00512023]),
        ("li a0, 0x12345800", [0x12346537, 0x80050513]),
        ("li a0, 0xFFFFFFFF; li a0, 1 << 16", [0xFFF00513, 0x00010537]),
        ("1: bgt a0, a1, 1f; j 1b; 1: ret", [0x00A5C463, 0xFFDFF06F, 0x00008067]),
        ("csrr a0, mhartid # comment; nop", [0xF1402573]),
        ("fence; fence r, rw; HALT", [0x0FF0000F, 0x0230000F, 0x00000073]),
        ("N = 2 + 3 * 4\n.equ M, (N - 20) / 4\nli a0, M", [0xFFF00513]),
        ("tset b, a3, t0, e4m3, stream", [0x2456810B]),
        ("allgather s0, s1, chip", [0x4494202B]),
        ("put s0, s1; put.flag s0, s1; get s0, s1", [0x0094405B, 0x0294405B, 0x0494405B]),
        ("wait a2, t0; vabs s0, s1; csrr a0, chips", [0x0056005B, 0x1894102B, 0xFC302573]),
    ],
)
def test_known_words(text, expected):
    assert words(text) == expected


def test_every_instruction_survives_disassembly():
    generator = random.Random(0)
    original = [
        instruction.match | generator.getrandbits(32) & ~instruction.mask
        for instruction in INSTRUCTIONS.values()
        for _ in range(20)
    ]
    lines = [disassemble(word, 0x1000 + 4 * index) for index, word in enumerate(original)]
    assert {line.split()[0] for line in lines} >= set(INSTRUCTIONS) - {"fence"}
    assert words("\n".join(lines), base=0x1000) == original


def test_sections_data_and_the_extent():
    program = assemble(
        """
        .data
        table: .word end - table, _start
               .half -1
               .byte ';', '#'
               .float 1.5
               .asciz "a,b#\\n"
               .fill 2, 2, 0x102
        end:
        .bss
        .balign 256
        buffer: .space 1000
        .text
                nop
        _start: la a0, buffer
                lui a1, %hi(end + 0x800)
                lw a1, %lo(end + 0x800)(a1)
        """,
        TINY,
        base=0x1000,
    )
    assert program.symbols == {"table": 0x1040, "end": 0x105A, "buffer": 0x1100, "_start": 0x1004}
    assert program.entry == 0x1004 and program.model is None
    assert [image.extent for image in program.slices] == [0x1500] * 2
    data = program.slices[1].segments[1]
    assert (data.section, data.address) == ("constants", 0x1040)
    assert data.data == struct.pack("<IIh2sf", 26, 0x1004, -1, b";#", 1.5) + b"a,b#\n\0\2\1\2\1"
    assert [line[23:] for line in listing(program)][2:] == [
        "lui a0, 0x1",
        "addi a0, a0, 256",
        "lui a1, 0x2",
        "lw a1, -1958(a1)",
    ]
    assert program.locate(0, 0x1008).line == 15
    assert assemble("halt\n_end = 0x8000", TINY).extent == 0x8000


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("vaddd a0, a1", "nearest is 'vadd'"),
        ("add a0, a1", "takes rd, rs1, rs2"),
        ("add a0, a1, x32", "expected a register"),
        ("addi a0, a0, 2048", "cannot be 2048"),
        ("tscale c, a0, a1", "slot of tscale"),
        ("tset a, a0, a1, f16", "format must be one of"),
        ("j nowhere", "'nowhere' is not defined"),
        ("beqz a0, . + 4096", "cannot reach"),
        ("li a0, 1 << 32", "32 bits"),
        ("li a0, 1 / 0", "division by zero"),
        ("x = x; li a0, x", "defined by itself"),
        ("x: x:", "already defined"),
        (".byte 256", "8 bits"),
        (".byte 1; nop", "multiple of 4"),
        (".fill 0x7fffffff, 4, 1", "limit"),
        (".macro x", "no directive"),
        (".float one", "float"),
        (r'.ascii "\033[m"', r"unknown escape \\033"),
    ],
)
def test_a_mistake_names_its_line(text, message):
    with pytest.raises(InputError, match=f"^f.s:2: .*{message}"):
        assemble(f"nop\n{text}\nhalt", TINY, name="f.s")


@pytest.mark.parametrize(
    ("text", "message"),
    [("", "no instructions"), ("nop; nop; .org 4; nop", "overlap"), (".org 0xF0000000; nop", "hbm_mib")],
)
def test_a_program_that_cannot_be_placed_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        assemble(text, TINY)


def elf(*, machine=243, flags=0, kind=2):
    code = struct.pack("<2I", 0x00500513, 0x73)
    header = b"\x7fELF\1\1\1".ljust(16, b"\0")
    header += struct.pack("<HHIIIIIHHHHHH", kind, machine, 1, 0x2000, 52, 0, flags, 52, 32, 1, 40, 0, 0)
    return header + struct.pack("<8I", 1, 84, 0x2000, 0x2000, len(code), 0x100, 5, 4) + code


def test_each_kind_of_file_loads(tmp_path):
    (tmp_path / "elf").write_bytes(elf())
    (tmp_path / "text").write_bytes(b"\xef\xbb\xbf.org 0x2000\r\nli a0, 5\r\nhalt\r\n.space 248\r\n")
    write_program(load_executable(tmp_path / "elf", TINY), tmp_path / "saved")
    for name in ("elf", "text", "saved"):
        program = load_executable(tmp_path / name, TINY)
        assert (program.entry, program.extent, len(program.slices)) == (0x2000, 0x2100, 2)
        assert list(listing(program)) == [
            "  00002000:  00500513  addi a0, zero, 5",
            "  00002004:  00000073  ecall",
        ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (elf(machine=3), "RISC-V"),
        (elf(flags=1), "compressed"),
        (elf(kind=1), "Link it"),
        (elf()[:-1], "truncated"),
        (elf()[:30], "truncated"),
        (b"\x80\x81", "not UTF-8"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, content, message):
    (tmp_path / "f").write_bytes(content)
    with pytest.raises(InputError, match=message):
        load_executable(tmp_path / "f", TINY)


def test_a_kernels_file_is_not_taken_for_assembly(tmp_path):
    (tmp_path / "mine.py").write_text("ROWS, COLUMNS = 1, 2")
    with pytest.raises(InputError, match="is Python, not assembly"):
        load_executable(tmp_path / "mine.py", TINY)
