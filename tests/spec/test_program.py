import hashlib
import mmap
import struct
from dataclasses import replace
from pathlib import Path

import pytest

from tepin_spec.config import PRESETS
from tepin_spec.errors import InputError
from tepin_spec.program import (
    CodeRange,
    LogitsShard,
    ModelInterface,
    Operation,
    Program,
    Row,
    Segment,
    SliceImage,
    TensorInfo,
)
from tepin_spec.program_file import VERSION, is_program_file, read_program, write_program

TINY = PRESETS["tiny"]
CODE = Segment("code", 0, memoryview(bytes(range(200))))
MODEL = ModelInterface(
    name="someone/modèl",
    precision="mxfp8",
    layers=2,
    vocab_size=5,
    end_tokens=(2, 3),
    max_context=8,
    max_sequences=2,
    max_rows=3,
    has_weights=True,
    request_address=512,
    argmax_address=640,
    layer_address=704,
    logits=(LogitsShard(0, 768, 64, 0, 3), LogitsShard(1, 768, 64, 3, 2)),
    tokenizer_files={"tokenizer.json": memoryview(b"{}")},
)
PROGRAM = Program(
    config=TINY,
    entry=0,
    slices=(
        SliceImage((CODE, Segment("weights", 1024, memoryview(b"abc"))), 2 << 20),
        SliceImage((CODE,), 1024),
    ),
    model=MODEL,
    symbols={"step": 0},
    tensors=(
        TensorInfo(
            name="w",
            layer=None,
            slice=0,
            kind="weight",
            format="bf16",
            address=1024,
            shape=(1,),
            strides=(1,),
            origin=(0,),
            logical_shape=(1,),
        ),
    ),
    operations=(Operation(name="model.layers.{layer}.mlp", kind="linear", inputs=("w",)),),
    code_ranges=((CodeRange(0, 8, None, "step", "a.py", 1), CodeRange(16, 24, 0, "linear", "b.py", 7)), ()),
)


class Memories:
    config = TINY

    def __init__(self, chips=1):
        self.chips, self.memory = chips, [bytearray(2048) for _ in range(2 * chips)]

    def write(self, index, address, data):
        self.memory[index][address : address + len(data)] = data

    def read(self, index, address, size):
        return bytes(self.memory[index][address : address + size])


@pytest.fixture
def saved(tmp_path):
    write_program(PROGRAM, tmp_path / "p")
    return tmp_path / "p"


def test_a_saved_program_reads_back_mapped(saved):
    program = read_program(saved)
    assert program == PROGRAM
    assert isinstance(program.slices[0].segments[0].data.obj, mmap.mmap)
    assert saved.read_bytes().count(CODE.data) == 1
    assert is_program_file(saved) and not is_program_file(saved.parent)


def test_a_stored_file_of_each_version_opens_whole():
    stored = Path(__file__).parents[1] / "release" / "stored"
    slices, ranges = PROGRAM.slices * 2, PROGRAM.code_ranges * 2
    held = {1: PROGRAM, 2: replace(PROGRAM, slices=slices, code_ranges=ranges, chips=2, needs_e5m2=True)}
    for version in range(1, VERSION + 1):
        path = stored / f"program-{version}.tepin"
        assert path.read_bytes()[8] == version
        assert read_program(path) == held[version]


def test_a_program_for_two_chips_is_saved_loaded_and_refused_on_others(tmp_path):
    write_program(replace(PROGRAM, slices=PROGRAM.slices * 2, code_ranges=(), chips=2), tmp_path / "p")
    program, system = read_program(tmp_path / "p"), Memories(2)
    program.load_into(system)
    program.model.write_request(system, [Row(0, 0, 4)])
    assert system.read(3, 0, 200) == CODE.data and system.read(3, 512, 32) == MODEL.encode_request(
        [Row(0, 0, 4)]
    )
    for chips in (1, 3):
        with pytest.raises(InputError, match=f"for 2 chips, not {chips}"):
            program.load_into(Memories(chips))


def test_every_flipped_byte_and_every_truncation_is_refused(saved):
    good = saved.read_bytes()
    flipped = (good[:i] + bytes([good[i] ^ 1]) + good[i + 1 :] for i in range(len(good)))
    for index, bad in enumerate((*flipped, *(good[:i] for i in range(0, len(good), 7)), good + b"\0")):
        (path := saved.with_name(str(index))).write_bytes(bad)
        with pytest.raises(InputError, match=r"damaged|truncated|version|not a Tepin program"):
            read_program(path)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b'"code"', b'"coda"'),
        (b"[0,200]", b"[0,999]"),
        (b'"groups":1', b'"groups":2'),
        (b"tokenizer.json", b"../enizer.json"),
        (b"2097152", b"-209715"),
        (b"2097152", b"   1025"),
        (b"2097152", b'"20971"'),
        (b"[16,24,0,", b"[16,24,1,"),
        (b"[]],1]", b"[]],2]"),
        (b"[]],1]", b"[]],0]"),
    ],
)
def test_a_malformed_table_is_refused_despite_its_checksum(saved, old, new):
    body = saved.read_bytes()[:-32].replace(old, new)
    saved.write_bytes(body + hashlib.sha256(body).digest())
    with pytest.raises(InputError, match="malformed"):
        read_program(saved)


def test_a_program_fits_only_chips_that_give_its_results():
    PROGRAM.check_fits(replace(TINY, tensor_lanes=64, l1_kib=512, hbm_mib=2))
    with pytest.raises(InputError, match="2 × 1"):
        PROGRAM.check_fits(replace(TINY, groups=2, slices_per_group=1))
    with pytest.raises(InputError, match="hbm_mib"):
        PROGRAM.check_fits(replace(TINY, hbm_mib=1))
    with pytest.raises(InputError, match="e5m2"):
        replace(PROGRAM, needs_e5m2=True).check_fits(TINY)


def test_a_step_is_written_and_read_as_specified():
    chip = Memories()
    PROGRAM.load_into(chip)
    assert chip.read(0, 1024, 3) == b"abc" and chip.read(1, 0, 200) == CODE.data
    MODEL.write_request(chip, [Row(1, 6, 4), Row(1, 7, 0, True)])
    assert struct.unpack("<12I", chip.read(1, 512, 48)) == (2, 0, 0, 0, 1, 6, 4, 0, 1, 7, 0, 1)
    chip.write(0, 640, struct.pack("<2I", 4, 1))
    for row in range(2):
        chip.write(0, 768 + 64 * row, struct.pack("<3f", *range(5 * row, 5 * row + 3)))
        chip.write(1, 768 + 64 * row, struct.pack("<2f", *range(5 * row + 3, 5 * row + 5)))
    assert MODEL.read_argmax(chip, 2) == [4, 1]
    assert struct.unpack("<10f", MODEL.read_logits(chip, 2)) == tuple(range(10))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([], "1 to 3 rows"),
        ([Row(0, i, 0) for i in range(4)], "1 to 3 rows"),
        ([Row(0, 0, 5)], "token id 5"),
        ([Row(0, 0, -1)], "token id -1"),
        ([Row(0, 8, 0)], "max-context"),
        ([Row(2, 0, 0)], "sequence 2"),
        ([Row(0, 0, 0), Row(1, 0, 0), Row(0, 2, 0)], "rise by one"),
    ],
)
def test_a_bad_request_is_refused(rows, message):
    with pytest.raises(InputError, match=message):
        MODEL.encode_request(rows)


def test_a_pc_leads_to_its_operation_and_line():
    assert PROGRAM.locate(0, 20).line == 7
    assert PROGRAM.operation_at(0, 16).name_in(3) == "model.layers.3.mlp"
    assert PROGRAM.operation_at(0, 4) is None
    assert [PROGRAM.locate(*where) for where in [(0, 8), (0, 24), (1, 0)]] == [None] * 3
