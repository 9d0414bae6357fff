"""Judges every access to the host port, and the chip's two pins, by the register model (HOST-1 to HOST-9)."""

import pyuvm
from cocotbext.axi import AxiResp

from tepin_spec.host import Control, Register, SliceRegister, Status
from tepin_spec.machine import Cause

from . import base
from .host import HostAccess, HostPort
from .registers import WORD_BYTES, HostRegister, HostRegisters

SETTLE_CYCLES = 10
"""By this long after `chip_done` or `chip_trap`, every slice has stopped (PORT-8)."""


class HostMirror:
    """Predicts the model from what the pins show. `status` is what `STATUS` must hold."""

    def __init__(self, scoreboard: base.Scoreboard, port: HostPort, model: HostRegisters) -> None:
        self.scoreboard, self.port, self.model, self.wires = scoreboard, port, model, port.wires
        self._pins = self.wires.level("chip")
        self._reset()
        port.listeners.append(self._heard)
        self.wires.hooks.append(self._watch_pins)
        self.wires.reset_hooks.append(self._reset)

    def _reset(self) -> None:
        self.model.reset()
        self.status = Status(0)
        self.link_fault = False
        """Set by a test that has caused one: `TRAP` may then rise outside a run (HOST-9)."""
        self._changed_at = 0
        self._start: HostAccess | None = None
        self._old_done = False
        """`chip_done` is still high from the last run."""
        self._settled: dict[HostRegister, int] = {}
        self._last_write: dict[HostRegister, HostAccess] = {}

    def _watch_pins(self) -> None:
        shown = Status(Status.DONE * self._pins.get("done") | Status.TRAP * self._pins.get("trap"))
        self._old_done &= shown == Status.DONE
        if self._old_done or shown == self.status & ~Status.BUSY:
            return
        ends = self.status == Status.BUSY and shown in (Status.DONE, Status.TRAP)
        if not ends and not (self.link_fault and shown == self.status & Status.DONE | Status.TRAP):
            self.scoreboard.fail(f"the pins show {shown!r} while STATUS is {self.status!r} (HOST-3, HOST-4)")
        self.status, self._changed_at = shown, self.wires.cycle

    def _heard(self, access: HostAccess) -> None:
        request, register = access.request, self.model.at(access.request.address)
        allowed = register and (request.data is None or register.writable)
        if access.answered is None:
            if register and allowed and request.data is not None:
                self._write(register, access, request.data)
            return
        what = f"{'a read of' if request.data is None else 'a write to'} {request.address:#x}"
        expected = AxiResp.OKAY if allowed else AxiResp.SLVERR
        self.scoreboard.expect(
            f"the response to {what} (HOST-1)", AxiResp(access.response).name, expected.name
        )
        if access is self._start and self._old_done and self._pins.get("done"):
            self.scoreboard.fail("DONE was still set at the response to START (HOST-2)")
        if request.data is None:
            values = self._values(register, access) if register else range(1)
            if access.value not in values or (register and access.value & ~register.named_bits):
                name = register.get_name() if register else "no register"
                span = " to ".join(dict.fromkeys(map(hex, (values[0], values[-1]))))
                self.scoreboard.fail(f"{what} ({name}) gave {access.value:#x}, and HOST-1 allows {span}")
        self.scoreboard.compared += 1

    def _write(self, register: HostRegister, access: HostAccess, data: int) -> None:
        strobes = access.request.strobes
        self._last_write[register] = access
        mask = sum(0xFF << 8 * byte for byte in range(WORD_BYTES) if strobes >> byte & 1)
        value = (register.get_mirrored_value() & ~mask | data & mask) & register.named_bits
        busy = self.status == Status.BUSY
        if register.kind is SliceRegister.FUSE and (busy or value == register.named_bits):
            return  # HOST-7
        if register.kind is Register.SYSTEM and (busy or value & 0xFF > value >> 8):
            return  # HOST-8
        starts = register.kind is Register.CONTROL and data & Control.START and strobes & 1
        if starts and self.status in (0, Status.DONE):
            self._old_done, self._start, self._settled = self.status == Status.DONE, access, {}
            self.status, self._changed_at = Status.BUSY, self.wires.cycle
        register.predict(data, strobes, pyuvm.uvm_predict_e.UVM_PREDICT_WRITE)

    def _values(self, register: HostRegister, read: HostAccess) -> range:
        """What a read may give. One that overlaps a change may give the old value, which is not kept."""
        anything, start = range(register.named_bits + 1), self._start
        if not register.volatile:
            write = self._last_write.get(register)
            return anything if write and _overlaps(write, read) else _only(register.get_mirrored_value())
        if start is None:
            if self.status and register.kind is Register.TRAP_CAUSE:
                return range(Cause.LINK_CORRUPT, Cause.LINK_LOST + 1)
            return _only(self.status if register.kind is Register.STATUS else register.get_reset())
        if _overlaps(start, read) or read.offered <= self._changed_at:
            return anything
        if register.kind is Register.STATUS:
            return _only(self.status)
        if register.get_name().startswith("TRAP_") and Status.TRAP not in self.status:
            return _only(0)
        if self.status == Status.BUSY or read.offered < self._changed_at + SETTLE_CYCLES:
            return anything
        if register in self._settled:
            return _only(self._settled[register])
        self._settled[register] = read.value
        if register.kind is Register.CYCLES_LOW:
            # BUSY rose between the write of START and its response (HOST-2), and fell as a pin rose.
            return range(max(0, self._changed_at - (start.answered or 0)), self._changed_at - start.taken + 1)
        return _only(0) if register.kind is Register.CYCLES_HIGH else anything


def _overlaps(write: HostAccess, read: HostAccess) -> bool:
    return write.answered is None or write.answered > read.offered


def _only(value: int) -> range:
    return range(value, value + 1)
