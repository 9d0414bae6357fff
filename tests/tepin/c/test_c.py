"""C from stock RISC-V GCC runs on fsim and on the RTL, and gives the values computed here."""

import json
import random
import shlex
from pathlib import Path

import numpy as np
import pytest

import tepin
from tepin_compiler import load_executable
from tepin_spec import isa
from tepin_spec.config import PRESETS
from tepin_spec.machine import Cause

EXAMPLES = Path(__file__).parents[3] / "examples" / "c"
levels = pytest.mark.parametrize("level", ["-O0", "-O2"])
backends = pytest.mark.parametrize("backend", ["fsim-rtl", "rtl"])


def run(elf, backend, *places, **options):
    against = "fsim-rtl" if backend == "rtl" else None
    result = tepin.exec(elf, backend=backend, against=against, config="tiny", show=places, **options)
    assert (result.outcome, result.difference) == ("halted", None)
    return [np.array(result.shown[place], np.uint32) for place in places]


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def scalar_results(n, index):
    results = [0, 77, 0, 1200 + index, fibonacci(n + index)]
    for a, b in zip((1000003, -1000003, 2**31 - 1, -(2**31)), (7, -7, 113, -128), strict=True):
        results += [int(a / b), a - b * int(a / b), a % 2**32 // n]
    results.append((2**31 - 1) * 1000003 // (1000003 + 1234 * n))
    results.append(int((np.float32(1000003) / np.float32(n)).view(np.uint32)))
    results.append(5 * 3 ** (39 - n) % 10007 + n)
    return [value % 2**32 for value in (*results, 0, 1)]


@backends
@levels
def test_data_recursion_division_and_the_library(build, level, backend):
    n, elf = 9, build(Path(__file__).with_name("scalar.c").read_text(), level)
    results, texts = run(elf, backend, "results:22", "text:4", argument=n)
    assert results.tolist() == [scalar_results(n, index) for index in range(2)]
    text = bytearray(b"abcdefghijklmno\0")
    text[1 : 1 + n] = text[:n]
    text[3 : 3 + n] = text[5 : 5 + n]
    text[4:n] = b"x" * (n - 4)
    text[12:15] = text[:3]
    assert texts.tobytes() == 2 * text


@backends
@levels
def test_the_example_multiplies_tiles_and_reduces_across_slices(build, level, backend):
    (product,) = run(build((EXAMPLES / "matmul.c").read_text(), level), backend, "product:15")
    k = np.arange(16)
    a, b = (np.arange(3)[:, None] + 2 * k) % 7 - 3, (3 * np.arange(5)[:, None] + k) % 11 - 5
    assert product.view(np.float32).tolist() == 2 * [(a @ b.T).ravel().tolist()]


def test_the_optimiser_keeps_loads_and_stores_in_order_with_tile_instructions(build):
    source = """#include <tepin.h>
        __attribute__((used)) int seen;
        int main(void) {
            int value = 1, copy = 0;
            tepin_tset(TEPIN_A, &value, 0, TEPIN_F32, 0, 0);
            tepin_tset(TEPIN_D, &copy, 0, TEPIN_F32, 0, 0);
            value = 0x40000000;
            tepin_vmov(1, 1);
            value = 3;
            seen = copy + value;
            return 0;
        }"""
    assert run(build(source, "-O2", "-flto"), "fsim-rtl", "seen")[0].tolist() == [[0x40000003]] * 2


@levels
def test_each_macro_encodes_its_instruction(build, level):
    draw, calls, expected = random.Random(1), [], []
    for instruction in 4 * [
        each for each in isa.INSTRUCTIONS.values() if each not in isa.SCALAR_INSTRUCTIONS
    ]:
        values = {
            operand.name: {"rs1": 26, "rs2": 27}.get(operand.name)
            or draw.choice([value for value in range(32) if operand.admits(value)])
            for operand in instruction.operands
        }
        words = (name if name in ("rs1", "rs2") else str(value) for name, value in values.items())
        calls.append(f"tepin_{instruction.name.replace('.', '_')}({', '.join(words)});")
        expected.append(isa.encode(instruction.name, **values))
    head = '#include <tepin.h>\nregister unsigned rs1 __asm__("x26"), rs2 __asm__("x27");\n'
    program = load_executable(
        build(f"{head}int main(void) {{{''.join(calls)} return 0; }}", level), PRESETS["tiny"]
    )
    code = (segment for segment in program.slices[0].segments if segment.section == "code")
    words = [word for segment in code for word in np.frombuffer(segment.data, np.uint32).tolist()]
    opcodes = {word & 0x7F for word in expected}
    assert [word for word in words if word & 0x7F in opcodes] == expected


def test_a_reserved_operand_does_not_compile(build):
    with pytest.raises(AssertionError, match="TEPIN_C is out of range"):
        build("#include <tepin.h>\nint main(void) { tepin_tscale(TEPIN_C, 0, 0); }")


def test_a_stack_overflow_traps_and_the_stack_can_grow(build):
    source = "int main(void) { volatile char big[100000]; big[0] = 0; return big[0]; }"
    assert {trap.cause for trap in tepin.exec(build(source), config="tiny").traps} == {Cause.BAD_ADDRESS}
    run(build(source, "-Wl,--defsym=__stack_size=0x20000"), "fsim-rtl")


def test_abort_traps(build):
    elf = build("int main(void) { __builtin_abort(); }")
    assert {trap.cause for trap in tepin.exec(elf, config="tiny").traps} == {Cause.BREAKPOINT}


def test_exec_gives_what_main_returned(build, cli):
    elf = build("#include <tepin.h>\nint main(void) { return -(int)(tepin_argument * tepin_mhartid()); }")
    passed = cli("exec", elf, "--config", "tiny")
    assert (passed.returncode, passed.stdout) == (0, "halted\nmain returned 0 on every slice\n")
    failed = cli("exec", elf, "--config", "tiny", "--argument", 5, "--json")
    report = json.loads(failed.stdout)
    assert (failed.returncode, report["passed"], report["returned"]) == (1, False, [0, -5])


def test_sdk_writes_its_files_and_prints_a_command_that_uses_them(cli, tmp_path):
    folder = tmp_path / "my sdk"
    command = shlex.split(cli("sdk", "--out", folder).stdout.splitlines()[-1])
    assert {path.name for path in folder.iterdir()} == {"tepin.h", "start.c", "tepin.ld"}
    assert {str(folder), str(folder / "start.c"), str(folder / "tepin.ld")} < set(command)
    assert cli("sdk", "--out", folder / "tepin.h").returncode == 2
