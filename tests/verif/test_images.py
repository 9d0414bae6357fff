"""The files for another simulator, and the map of the dump that comes back."""

import shutil
import subprocess
from contextlib import closing

import pytest

import tepin
from tepin_spec.config import PRESETS
from tepin_spec.errors import InputError
from tepin_spec.program_file import read_program
from tepin_verif.backends import open_backend
from tepin_verif.diverge.lockstep import compare_dump
from tepin_verif.dumps import write_dump
from tepin_verif.host import Host
from tepin_verif.memh import read_memh
from tepin_verif.native import RtlMachine
from tepin_verif.tools import require

TINY = PRESETS["tiny"]
PROMPT, NEW_TOKENS = [5, 9, 2], 2


@pytest.fixture(scope="module")
def images(small_llama, tmp_path_factory):
    folder = tmp_path_factory.mktemp("images")
    options = {"config": "tiny", "max_context": 32, "tokens": PROMPT, "max_new_tokens": NEW_TOKENS}
    tepin.compile(small_llama, folder / "model.tepin", images=folder, **options)
    return folder


@pytest.fixture(scope="module")
def program(images):
    return read_program(images / "model.tepin")


@pytest.fixture
def dump(images, tmp_path):
    return shutil.copytree(images / "expected", tmp_path / "dump")


def play(images, out):
    """A host that knows only docs/lockstep.md, with the RTL as its chip."""
    with closing(RtlMachine(TINY)) as machine:
        for index in range(TINY.slices):
            line = 0
            for word in (images / f"image{index}.hex").read_text().split():
                if word.startswith("@"):
                    line = int(word[1:], 16)
                else:
                    machine.write(index, 64 * line, int(word, 16).to_bytes(64, "little"))
                    line += 1
        extents, port = {}, machine.harness
        for command in (images / "host.txt").read_text().splitlines():
            name, *numbers = command.split()
            a, b, c = (int(number, 16) for number in numbers)
            match name:
                case "version":
                    assert a == 1
                case "extent":
                    extents[a] = b
                case "poke":
                    machine.write(a, b, c.to_bytes(4, "little"))
                case "peek":
                    assert machine.read(a, b, 4) == c.to_bytes(4, "little"), "a wrong token"
                case "write":
                    port.write_register(a, c)
                case "expect":
                    assert port.read_register(a) & b == c
                case "wait":
                    assert any(port.advance(1000) and port.read_register(a) & b == c for _ in range(1000))
                case _:
                    assert name == "end"
        for index, extent in extents.items():
            (out / f"slice{index}.bin").write_bytes(machine.read(index, 0, extent))


def flip(path, address):
    data = bytearray(path.read_bytes())
    data[address] ^= 0x80
    path.write_bytes(data)


def piece(program, name, index):
    return next(each for each in program.tensors if (each.name, each.slice) == (name, index))


def test_the_files_alone_give_the_expected_dump_on_the_rtl(images, program, tmp_path):
    play(images, tmp_path)
    for name in ("slice0.bin", "slice1.bin"):
        assert (tmp_path / name).read_bytes() == (images / "expected" / name).read_bytes()
    assert (images / "host.txt").read_text().count("peek") == NEW_TOKENS
    assert compare_dump(program, tmp_path, PROMPT, NEW_TOKENS).passed


@pytest.mark.parametrize("index", [0, 1])
def test_icarus_reads_an_image_and_its_dump_is_read_back(images, program, tmp_path, index):
    image = program.slices[index]
    (tmp_path / "bench.v").write_text(f"""
        module bench;
          reg [511:0] hbm [0:{-(-image.extent // 64) - 1}];
          integer line;
          initial begin
            for (line = 0; line < {-(-image.extent // 64)}; line = line + 1) hbm[line] = 0;
            $readmemh("{images}/image{index}.hex", hbm);
            $writememh("back.hex", hbm);
          end
        endmodule""")
    icarus = require("icarus")
    for command in ([icarus.path, "-o", "bench", "bench.v"], [icarus.companion("vvp"), "bench"]):
        subprocess.run(command, cwd=tmp_path, env=icarus.env, check=True, timeout=60)
    with open_backend("fsim-rtl", TINY, program) as fsim:
        assert read_memh(tmp_path / "back.hex", image.extent)[0].tobytes() == fsim.read(
            index, 0, image.extent
        )


def test_a_wrongly_loaded_weight_comes_before_all_that_it_spoils(program, tmp_path):
    weight = piece(program, "model.layers.0.mlp.up_proj.weight", 1)
    with open_backend("fsim-rtl", TINY, program) as fsim:
        fsim.write(1, weight.scale_address, bytes([130]))
        Host(fsim, program).follow(PROMPT, NEW_TOKENS)
        write_dump(fsim, program, tmp_path)
    outcome = compare_dump(program, tmp_path, PROMPT, NEW_TOKENS)
    found, (first, second, *_) = outcome.first_divergence, outcome.regions
    assert (found.op, found.layer, found.slice) == ("model.layers.0.mlp.up_proj", 0, 1)
    assert (found.elements[0].actual, found.elements[0].index) == (8.0, weight.origin)
    assert (first.tensor, first.bytes) == (weight.name, 1)
    assert (second.layer, second.step) == (1, 0)


def test_differences_are_named_by_their_last_writer_earliest_first(program, dump):
    cache = next(each for each in program.tensors if (each.kind, each.layer, each.slice) == ("cache", 1, 1))
    flip(dump / "slice1.bin", cache.address + 2 * (cache.strides[3] + 3))
    flip(dump / "slice0.bin", program.model.logits[0].address + 4 * 7 + 3)
    outcome = compare_dump(program, dump, PROMPT, NEW_TOKENS)
    first, second = outcome.regions
    assert (first.slice, first.tensor, first.layer, first.step) == (1, cache.name, 1, 0)
    assert first.token == cache.origin[3] + 1
    assert (second.slice, second.op, second.token, second.step) == (0, "lm_head", len(PROMPT), 1)
    assert outcome.first_divergence.elements[0].index[-1] == cache.origin[-1] + 3


def test_an_unknown_bit_in_a_hex_dump_is_a_difference(program, dump):
    data = (dump / "slice0.bin").read_bytes()
    (dump / "slice0.bin").unlink()
    words = [data[at : at + 4][::-1].hex().rjust(8, "0") for at in range(0, len(data), 4)]
    (dump / "slice0.hex").write_text("// 0x0\r\n" + "\r\n".join(words))
    assert compare_dump(program, dump, PROMPT, NEW_TOKENS).passed
    words[program.entry // 4] = "X" + words[program.entry // 4][1:]
    (dump / "slice0.hex").write_text("\n".join(words))
    (region,) = compare_dump(program, dump, PROMPT, NEW_TOKENS).regions
    assert (region.tensor, region.address) == ("(code)", program.entry + 3)


@pytest.mark.parametrize(
    "name, content, words",
    [
        ("slice7.bin", b"", "no slice1.bin"),
        ("slice1.bin", b"short", "has 5 bytes"),
        ("slice1.hex", b"", "no data"),
        ("slice1.hex", b"00ff\n0g00", "slice1.hex:2"),
        ("slice1.hex", b"00ff\n00", "slice1.hex:2"),
        ("slice1.hex", bytes(range(128, 256)), "slice1.hex:1"),
    ],
)
def test_a_bad_dump_is_refused(program, dump, name, content, words):
    (dump / "slice1.bin").unlink()
    (dump / name).write_bytes(content)
    with pytest.raises(InputError, match=words):
        compare_dump(program, dump, PROMPT, NEW_TOKENS)


@pytest.mark.parametrize(
    "options, words", [(["--images", "images"], "--prompt"), (["--tokens", "1"], "--images")]
)
def test_images_and_an_input_go_together(cli, small_llama, tmp_path, monkeypatch, options, words):
    monkeypatch.chdir(tmp_path)
    result = cli("compile", small_llama, "--out", "model.tepin", *options)
    assert result.returncode == 2 and words in result.stderr and not list(tmp_path.iterdir())
