"""What a kernel's writer can look at: the compiler's stages, and each line's cycles."""

import re

import numpy as np
import pytest

from tepin import language as tl

X = np.random.default_rng(0).standard_normal((8, 64), np.float32)


def test_every_stage_is_dumped_with_source_lines(place_of, tmp_path):
    def kernel(x: tl.Tensor[tl.Sharded(0), tl.ColumnMajor()]):
        return tl.reduce_sum(x)  # here

    tl.run(kernel, X, config="tiny", stages=tmp_path)
    assert sorted(each.name for each in tmp_path.iterdir()) == ["slice0", "slice1"]
    texts = [path.read_text() for path in sorted((tmp_path / "slice1").iterdir())]
    expected = [
        r"f32\[4 × 1, Sharded\(0\)\] = reduce_sum",
        "vmov",
        "vredsum rs1=%",
        "vredsum rs1=[a-z]",
        "ColumnMajor",
        "vredsum",
    ]
    for text, pattern in zip(texts, expected, strict=True):
        assert re.search(pattern, text) and f"{place_of(kernel)}" in text
    assert "vmov" not in texts[0]


def test_the_profile_gives_each_line_its_cycles(place_of):
    def kernel(x: tl.Tensor[tl.bf16]):
        for _ in tl.range(4):
            product = x @ x.T  # here
        return product + 1

    plain, result = (tl.run(kernel, X, config="tiny", backend="rtl", profile=each) for each in (False, True))
    assert (plain.cycles, plain.profile) == (result.cycles, {})
    totals = {line: sum(cycles.values()) for line, cycles in result.profile.items()}
    assert max(totals, key=totals.get) == place_of(kernel)
    assert sum(totals.values()) == pytest.approx(result.cycles, rel=0.05)
