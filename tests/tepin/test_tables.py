"""Tables lose no digit, however narrow the terminal."""

import sys

import pytest

from tepin.cli.output import print_table


@pytest.mark.parametrize("columns", ["20", "80", "300"])
def test_no_cell_is_cut(capsys, monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", columns)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    row = [f"123,456,78{digit}" for digit in range(9)]
    print_table(["cells"] * len(row), [row])
    assert capsys.readouterr().out.splitlines()[1].split() == row


def test_only_the_last_column_folds_and_no_line_is_padded(capsys):
    print_table(("name", "text"), [("a b", "word " * 60), ("c", "short")])
    _, first, second, last = capsys.readouterr().out.splitlines()
    assert first.startswith("a b   word") and (first + second).count("word") == 60
    assert last == "c     short"
