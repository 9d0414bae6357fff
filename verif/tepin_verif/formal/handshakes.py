"""Proofs of the handshakes on the IPs' pins: streams, AXI4 and AXI4-Lite."""

from collections.abc import Iterable
from typing import Any

from tepin_spec.config import LINE_BYTES, ChipConfig
from tepin_spec.ports import Channel, channels

from .designs import CHIP, SCALAR_ARITHMETIC, block, ip
from .proof import Case, Proof


def _never_on_ready(sent: Iterable[Channel]) -> dict[str, str]:
    """PORT-2: `valid` does not depend on `ready` in the same cycle."""
    return {f"{each.prefix}valid": f"{each.prefix}ready" for each in sent if each.kind == "stream"}


def streams(
    name: str,
    config: ChipConfig = CHIP,
    *,
    answered: tuple[str, ...] = (),
    restless: bool = False,
    skipped: tuple[str, ...] = (),
    widest: int = 8 * LINE_BYTES,
    **options: Any,
) -> Proof:
    """PORT-1 and PORT-2 on all that an IP sends.

    It assumes that the L1 ports in `answered` get no response without a request.
    A `restless` IP has a block left out that may make work, so it need be quiet for only a cycle.
    Channels whose names start with one of `skipped` are not checked, nor a field's bits past `widest`.
    """
    moving = [channel for channel in channels(name, config).values() if channel.kind != "level"]
    sent = [channel for channel in moving if channel.output and not channel.name.startswith(skipped)]
    received = [channel for channel in moving if not channel.output]
    values = {
        "sent": sent,
        "received": received,
        "answered": answered,
        "restless": restless,
        "widest": widest,
    }
    case = Case(
        f"tepin_{name}",
        ip(name, config),
        "ip_streams.sv.j2",
        values,
        independent=_never_on_ready(sent),
        **options,
    )
    claim = f"what `{name}` sends is quiet after reset, holds until ready, and does not depend on ready"
    return Proof(f"streams-{name}", claim, ("PORT-1", "PORT-2"), (case,))


def _sent(name: str, config: ChipConfig, prefix: str) -> list[Channel]:
    return [each for each in channels(name, config).values() if each.output and each.name.startswith(prefix)]


def _hbm() -> Proof:
    sent = _sent("l1", CHIP, "hbm")
    case = Case(
        "tepin_l1",
        ip("l1"),
        "axi_hbm.sv.j2",
        {"sent": sent, "ports": [f"hbm{port}" for port in range(CHIP.hbm_ports)]},
        free_modules=("tepin_l1_bank*", "tepin_l1_read*", "tepin_l1_write*", "tepin_selector_*"),
        independent=_never_on_ready(sent),
    )
    claim = "the HBM port is an AXI4 master of single, aligned lines, whatever the banks and the memory do"
    return Proof("axi-hbm", claim, ("MEM-9", "PORT-2"), (case,))


def _host() -> Proof:
    bus = [channel for name, channel in channels("top", CHIP).items() if name.startswith("host_")]
    case = Case(
        "HostRegisters",
        block("host.registers.HostRegisters", CHIP),
        "axi_host.sv.j2",
        {"bus": bus},
        independent={f"{each.name}_valid": f"{each.name}_ready" for each in bus if each.output},
    )
    claim = "the host port is an AXI4-Lite slave that answers each request once, whatever the host does"
    return Proof("axi-host", claim, ("HOST-1", "PORT-2"), (case,))


PROOFS = (
    streams(
        "tensor",
        free_modules=(
            "tepin_tensor_lane*",
            "tepin_tensor_rows",
            "tepin_tensor_columns",
            "tepin_tensor_accumulators",
            "tepin_ram_*",
        ),
        restless=True,
    ),
    streams(
        "vector",
        free_modules=(
            "tepin_vector_lane*",
            "tepin_vector_summation",
            "tepin_vector_extremes",
            "tepin_vector_issuer",
            "tepin_vector_encoder*",
            "tepin_ram_*",
        ),
        restless=True,
    ),
    streams(
        "core",
        free_modules=(
            *SCALAR_ARITHMETIC,
            "tepin_core_dispatch",
            "tepin_core_window_hazards",
            "tepin_core_tiles",
            "tepin_core_walker_jobs",
            "tepin_ram_128x*",
            "tepin_ram_3x*",
        ),
        free_wires=("dut.pipeline.result", "dut.front.filled", "dut.pipeline.target"),
    ),
    streams(
        "l1",
        restless=True,
        widest=8,
        skipped=(
            "hbm",
            "tensor1",
        ),  # `axi-hbm` has the one, and the other is the same module as tensor0's port.
        free_wires=("dut.*.responses.write__data",),
        free_modules=(
            "tepin_l1_bank*",
            "tepin_selector_*",
            "tepin_l1_hbm*",
            "tepin_l1_read*_sequencer",
            "tepin_l1_read*_backlog",
            "tepin_l1_*_scout*",
            "tepin_ram_*",
        ),
    ),
    streams("endpoint", answered=("read", "write")),
    _hbm(),
    _host(),
)
