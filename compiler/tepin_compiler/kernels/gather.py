"""Gathering the slices' columns of a matrix."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from .. import language as tl


@contextmanager
def gather_columns(system: tl.System, out: tl.Tile, own: range, bands: Iterable[slice]) -> Iterator[tl.Tile]:
    """Yields this slice's columns of `out` to be filled, and then gives every slice all the columns.

    It adds zeros with an all-reduce in place, so columns that several slices fill get their sum, and a slice
    with no columns costs the link nothing.
    """
    tl.copy(out, 0.0)
    yield out[:, own.start : own.stop]
    for band in bands:
        system.all_reduce_sum(out[band], out[band])
