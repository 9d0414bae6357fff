"""A user's file list, the check of its ports, and its place in a design."""

import json
import os

import pytest

from tepin_spec.config import PRESETS
from tepin_spec.errors import InputError
from tepin_spec.ports import IPS
from tepin_verif.build import check_replacements, design_of
from tepin_verif.build.splice import splice
from tepin_verif.native.taps import check_watchable
from tepin_verif.own_ip import Replacement, file_list, read_replacements
from tepin_verif.own_ip.stub import stub_of

TINY = PRESETS["tiny"]
GENERATED = {
    "tepin_slice.v": "module tepin_slice;\n  tepin_tensor_unit t ();\n  tepin_endpoint e ();\nendmodule\n",
    "tepin_tensor_unit.v": "module tepin_tensor_unit;\n  tepin_lane l ();\n  tepin_ram r ();\nendmodule\n",
    "tepin_endpoint.v": "module tepin_endpoint;\n  tepin_ram r ();\nendmodule\n",
    "tepin_lane.v": "module tepin_lane;\nendmodule\n",
    "tepin_ram.v": "module tepin_ram;\nendmodule\n",
}


def written(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder / "files.f"


def block(folder, ip, text=None, options="", **others):
    """The IP's stub or `text`, and a file `<name>.v` for each of `others`."""
    sources = {"mine.sv": text or stub_of(ip, TINY, "tepin_"), **{f"{n}.v": t for n, t in others.items()}}
    listing = written(folder / ip, {**sources, "files.f": "\n".join((options, *sources))})
    return read_replacements({ip: listing})[0]


def test_a_usual_file_list_is_read(tmp_path, monkeypatch):
    monkeypatch.setenv("LIB", str(tmp_path / "a project" / "lib"))
    files = {
        "rtl/files.f": "\ufeff// one\r\n# two\r\n/* three\n*/ -sv +incdir+../inc+. +define+A+B=8'hff\n"
        "pkg.sv // first\n-F sub/more.f -f sub/flat.f\n-v ${LIB}/cell.v -DC=1 pkg.sv\n",
        "rtl/sub/more.f": "inner.v",
        "rtl/sub/flat.f": '"outer.v"',
        "rtl/pkg.sv": '`include "a.svh"\n`ifdef NEVER\n`include "absent.svh"\n`endif\n',
        "inc/a.svh": '`include "../lib/b.vh"\n',
        **dict.fromkeys(("rtl/sub/inner.v", "rtl/outer.v", "lib/cell.v", "lib/b.vh", "inc/unused.vh"), ""),
    }
    written(tmp_path / "a project", files)
    (read,) = read_replacements({"l1": tmp_path / "a project/rtl/files.f"})
    sources = ("rtl/pkg.sv", "rtl/sub/inner.v", "rtl/outer.v", "lib/cell.v")
    assert read.sources == tuple(f"own/l1/{name}" for name in sources)
    assert dict(read.files).keys() - set(read.sources) == {"own/l1/inc/a.svh", "own/l1/lib/b.vh"}
    assert (read.include_folders, read.defines) == (("own/l1/inc",), ("A", "B=8'hff", "C=1"))
    assert Replacement.from_dict(json.loads(json.dumps(read.to_dict()))) == read


@pytest.mark.parametrize(
    ("listing", "message"),
    [
        ("// nothing", "lists no source"),
        ("b.v", "names 'b.v', which is not in"),
        ("-f files.f", "lists itself"),
        ("a.v -f", "holds '-f'"),
        ("-y . a.v", "holds '-y'"),
        ("a.v main.cpp", "a source must end in"),
        ("$TEPIN_NO_SUCH/a.v", r"uses \$TEPIN_NO_SUCH, which is not set"),
        ('"a.v', "no closing quotation"),
        ("\0\0", "not text"),
        ("+define+A=`B a.v", "put any other macro in a header"),
        ('a.v "a b.v"', "cannot take the path 'a b.v'"),
        ("absolute.v", "Give a relative path"),
        ("pipe.v", "not a plain file"),
        ("large.v", "limit"),
    ],
)
def test_a_bad_file_list_is_refused(listing, message, tmp_path, monkeypatch):
    monkeypatch.setattr(file_list, "MAX_BYTES", 1000)
    files = {"a.v": "", "a b.v": "", "main.cpp": "", "large.v": " " * 1001, "files.f": listing}
    os.mkfifo(tmp_path / "pipe.v")
    with pytest.raises(InputError, match=message):
        read_replacements({"l1": written(tmp_path, {**files, "absolute.v": f'`include "{tmp_path}/a.v"'})})


def test_every_wrong_port_is_named(tmp_path):
    text = stub_of("endpoint", TINY, "tepin_")
    for old, new in (
        ("input  wire          clk,", "input wire clk, input wire scan, // input wire unit_starved,"),
        ("output wire          unit_starved,", ""),
        ("input  wire [15:0]   cmd_m,", "input wire [7:0] cmd_m,"),
        ("input  wire          up_ready,", "inout wire up_ready,"),
        ("input  wire          down_valid,", "output wire down_valid,"),
    ):
        assert old in text
        text = text.replace(old, new)
    with pytest.raises(InputError) as error:
        check_replacements([block(tmp_path, "endpoint", text)], TINY)
    assert str(error.value).split("endpoint: ")[1].split(". `")[0].split("; ") == [
        "cmd_m has 8 bits and must have 16",
        "the output unit_starved is missing",
        "up_ready is an inout and must be an input",
        "down_valid is an output and must be an input",
        "scan is not in the spec",
    ]


def test_ports_may_have_any_packed_type(tmp_path):
    types = """package p;
        typedef enum logic [1:0] {GROUP, CHIP} scope_t;
        typedef struct packed { scope_t scope; logic [4:0] operation; } op_t;
        typedef union packed { logic [15:0] whole; logic [1:0][7:0] halves; } size_t;
    endpackage
    """
    text = types + (
        stub_of("endpoint", TINY, "tepin_")
        .replace("wire [6:0]    cmd_op", "p::op_t cmd_op")
        .replace("wire [15:0]   cmd_m", "p::size_t cmd_m")
        .replace("wire [31:0]   cmd_d_stride", "int cmd_d_stride")
        .replace("wire [127:0]  down_data", "logic [`TEPIN_LINK_BYTES_PER_CYCLE / 4 - 1:0][31:0] down_data")
    )
    assert all(part in text for part in ("op_t cmd_op", "size_t cmd_m", "int cmd_d_stride", "`TEPIN"))
    check_replacements([block(tmp_path, "endpoint", text)], TINY)
    with pytest.raises(
        InputError, match="small chip's endpoint: read_resp_data has 128 bits and must have 256"
    ):
        check_replacements([block(tmp_path, "endpoint", text)], PRESETS["small"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("module endpoint; endmodule // module tepin_endpoint", "defines no module tepin_endpoint"),
        ("module tepin_endpoint(;", r"does not compile:\n%Error: mine.sv:1"),
        ("module tepin_endpoint; absent a(); endmodule", r"does not compile(.|\n)*absent"),
    ],
)
def test_a_block_that_is_no_block_is_refused(text, message, tmp_path):
    with pytest.raises(InputError, match=message):
        check_replacements([block(tmp_path, "endpoint", text)], TINY)


def test_a_unit_takes_its_place_in_a_slice_and_only_unused_modules_go(tmp_path):
    own = block(tmp_path, "tensor", tepin_lane="module tepin_lane; wire mine; endmodule")
    files = splice(GENERATED, "slice", TINY, [own]).files
    assert "  tepin_tensor t ();" in files["tepin_slice.v"]
    assert GENERATED.keys() - files.keys() == {"tepin_tensor_unit.v", "tepin_lane.v"}
    assert files["own.f"].split() == ["own/tensor/mine.sv", "own/tensor/tepin_lane.v"]


def test_a_module_defined_twice_is_refused_unless_its_file_is_the_same(tmp_path):
    same = block(tmp_path, "tensor", tepin_ram=GENERATED["tepin_ram.v"])
    assert splice(GENERATED, "slice", TINY, [same]).files["own.f"].split() == ["own/tensor/mine.sv"]
    other = block(tmp_path, "tensor", tepin_ram="module tepin_ram; wire mine; endmodule")
    with pytest.raises(InputError, match="and the generated design define the module tepin_ram"):
        splice(GENERATED, "slice", TINY, [other])
    pair = [block(tmp_path, ip, fifo=f"module fifo; wire {ip}; endmodule") for ip in ("tensor", "endpoint")]
    with pytest.raises(InputError, match=r"both the endpoint of .* and the tensor of .* the module fifo"):
        splice(GENERATED, "slice", TINY, pair)
    pair = [block(tmp_path, ip, options=f"+define+WHO={ip}") for ip in ("tensor", "endpoint")]
    with pytest.raises(InputError, match="differ in the macro WHO"):
        splice(GENERATED, "slice", TINY, pair)


def test_a_block_inside_a_replaced_one_has_no_place(tmp_path):
    blocks = [block(tmp_path, "endpoint"), block(tmp_path, "slice")]
    with pytest.raises(InputError, match="holds no endpoint outside the replaced slice"):
        splice(GENERATED, "slice", TINY, blocks).require_all(blocks)
    with pytest.raises(InputError, match="has no modules tepin_core and tepin_l1"):
        check_watchable(blocks, TINY)


@pytest.mark.parametrize("ip", IPS)
def test_every_ip_has_a_place_in_the_chip(ip, tmp_path):
    own = block(tmp_path, ip)
    assert design_of(TINY, "top", [own]).blocks == (own,)


@pytest.mark.parametrize("own_prefix", ["my_", "tepin_"])
def test_a_block_takes_its_place_under_a_prefix(own_prefix, tmp_path):
    generated = {
        name.replace("tepin_", "my_"): text.replace("tepin_", "my_") for name, text in GENERATED.items()
    }
    own = block(tmp_path, "tensor", stub_of("tensor", TINY, own_prefix))
    design = splice(generated, "slice", TINY, [own], "my_")
    assert design.top == "my_slice" and f"  {own_prefix}tensor t ();" in design.files["my_slice.v"]
    assert "my_lane.v" not in design.files
