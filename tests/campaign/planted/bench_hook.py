"""A bench's simulator imports this before its tests, and so has the same fault as the process that ran it."""

import os

from pytest import MonkeyPatch

from . import FAULTS

FAULTS[os.environ["PLANTED_FAULT"]].patch(MonkeyPatch())
