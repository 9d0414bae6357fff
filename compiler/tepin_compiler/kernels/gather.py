"""Gathering the slices' columns of a matrix."""

from collections.abc import Iterator
from contextlib import contextmanager

from .. import language as tl


@contextmanager
def gather_columns(out: tl.Tile, own: range) -> Iterator[tl.Tile]:
    """Yields this slice's columns of `out` to be filled, and then gives every slice all the columns.

    It adds zeros with an all-reduce in place, so columns that several slices fill get their sum. That takes
    uneven shares as they are, and reads each line ahead of writing it. An `allgather` takes as long on the
    link, and writes parts of lines that are not in the L1, each of which waits for HBM in turn (MEM-6).
    """
    tl.copy(out, 0.0)
    yield out[:, own.start : own.stop]
    tl.all_reduce_sum(out, out)
