"""A timed slice, laid out once for both Python and the compiled loop. Times are cycles, as floats."""

import math
from ctypes import Structure, c_double, c_int64, sizeof
from dataclasses import fields
from enum import IntEnum

from tepin_spec.config import LIMITS
from tepin_spec.isa import Unit
from tepin_spec.machine import Activity

from ..native.primitives import record_at
from ..state import Core, integers
from .constants import Fitted, Measured

NEVER = math.inf
LINE_SHIFT = 6
TENSOR, VECTOR, ENDPOINT, PREFETCHER, REMOTE = (int(unit) for unit in Unit)

# An instruction's regions (TILE-4). It writes the first two and reads the others.
D_ELEMENTS, D_SCALES, A_ELEMENTS, A_SCALES, B_ELEMENTS, B_SCALES, C_ELEMENTS = range(7)
REGIONS = 7

# Queues and tables, whose sizes are powers of two.
COMMANDS_IN_FLIGHT = 4  # on one unit, as traces show
PREFETCH_QUEUE = 8
CODE_LINES = 256  # a longer loop runs slower
BEATS_KEPT = 64
FLAGS_KEPT = 64

TENSOR_MODES = ("bf16", "mxfp8", "mxfp8_mxfp4", "mxfp4")  # TU-2

# The columns of the ledger, which has a row for no operation and then one for each. `Activity` comes first.
HBM_LINES, L1_BYTES, LINK_BYTES, VECTOR_ELEMENTS, PRODUCTS = range(len(Activity), len(Activity) + 5)
UNIT_CYCLES = PRODUCTS + len(TENSOR_MODES)
LEDGER_COLUMNS = UNIT_CYCLES + len(Unit)


class Outcome(IntEnum):
    """Why the compiled loop returned."""

    PAUSED = 0
    IDLE = 1  # every slice has halted or waits
    FAULT = 2  # some slice's `stop` says which


def _times(names: str) -> list[tuple[str, type]]:
    return [(name, c_double) for name in names.split()]


class Chip(Structure):
    """The configuration's keys and derived sizes under their own names, and the constants."""

    _fields_ = (
        *integers("tensor_units tensor_lanes vector_lanes issue_window link_bytes_per_cycle prefetch"),
        *integers("tile_rows tile_columns vector_read_ports vector_write_ports hbm_ports hbm_latency"),
        *integers("lines_in_flight l1_banks l1_lines page_shift frame_beats packet_window"),
        *_times("line_cycles"),
        *((each.name, c_double) for each in (*fields(Measured), *fields(Fitted))),
    )


class Region(Structure):
    """TILE-4. `use` is how the L1 sees an access to it, and `bits` an element's size."""

    _fields_ = integers("address stride rows bytes end use bits")


class Page(Structure):
    """Adjacent lines of the L1, with a bit for each in `valid` and `dirty`. Fills have come by `ready`."""

    _fields_ = (*integers("number valid dirty use older newer born"), *_times("ready"))


class Cache(Structure):
    """`table` is the host address of each page number's place among the `Page`s at `pages`.

    `first`, `last`, `misses` and `evictions` sum up the present access, whose `fill_cost` is given.
    """

    _fields_ = (
        *integers("table pages made spare lines allocated misses evictions"),
        ("lines_by_use", c_int64 * 5),
        *_times("hbm_free fill_cost first last"),
    )


class Entry(Structure):
    """A place in the window. `awaited` has a bit for each place that it must follow."""

    _fields_ = (
        ("regions", Region * REGIONS),
        ("far", Region),
        *integers("unit code m n k members peer flag_address flag_value row awaited started"),
        *_times("ready finish"),
    )


class Beat(Structure):
    """A unit had used `reads` reads in all by the cycle `end`, the last of them at `pace` cycles each."""

    _fields_ = _times("reads end pace")


class Station(Structure):
    """A unit. It takes a command in passes (a tensor unit's tiles), and each pass in `parts` beats."""

    _fields_ = (
        *integers("unit place busy commands top left part parts beats cursor"),
        # The present pass: its regions, and its cycles in each stage.
        ("regions", Region * REGIONS),
        *_times("requests port_cycles cycles steps drain latency reach"),
        # When it next sends requests, and when each stage is free.
        *_times("at began takes_at port_free free drained"),
        # Its reads so far, and the cycles of work that the ledger has yet to see.
        *_times("reads debt"),
        # In its last beat: its accesses to the L1 in a cycle, and the fills that it kept outstanding.
        *_times("rate fills"),
        ("finishes", c_double * COMMANDS_IN_FLIGHT),
        ("history", Beat * BEATS_KEPT),
    )


class Flag(Structure):
    _fields_ = (*integers("address value"), *_times("lands"))


class Slice(Structure):
    _fields_ = (
        ("core", Core),
        ("chip", Chip),
        ("cache", Cache),
        # Host addresses: the sampled slices, each system index's place among them or -1, the ledger, and
        # rows of (start, end, ledger row) for the code and of `Routing.tables`.
        *integers("slices places ledger ranges range_count routes route_count layer_address"),
        # The sampled slices of its group and chip, and how many slices of each it sends for.
        *integers("group_first group_count group_load chip_first chip_count chip_load"),
        # The core. `doing` is an `Activity`, `stop` a `Stop`, and `scalar` its own last access.
        *integers("doing stop halting halted awaits_flag"),
        *_times("now core_at window_at next_at accounted"),
        ("scalar", Region),
        ("code_lines", c_int64 * CODE_LINES),
        ("prefetches", Region * PREFETCH_QUEUE),
        *integers("prefetches_queued prefetches_taken"),
        # The window: `order` lists the places in use, oldest first, and `taken` has a bit for each.
        ("entries", Entry * LIMITS["issue_window"].high),
        ("order", c_int64 * LIMITS["issue_window"].high),
        *integers("count taken row"),
        ("in_flight", c_int64 * len(Unit)),
        # A station for each `Unit`, and then the other tensor units.
        ("stations", Station * (len(Unit) - 1 + LIMITS["tensor_units"].high)),
        *integers("station_count"),
        # The networks. A group's or a chip's links are kept by its first sampled slice.
        *integers("header signalled flag_count"),
        *_times("arrived switch_free wire_free window_free"),
        ("flags", Flag * FLAGS_KEPT),
    )


SLICE_BYTES, PAGE_BYTES = sizeof(Slice), sizeof(Page)
slice_at, page_at = record_at(Slice), record_at(Page)
