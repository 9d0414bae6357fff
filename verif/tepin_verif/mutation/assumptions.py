"""What the spec guarantees of an IP's inputs, and so a proof of equivalence may take for granted."""

from collections.abc import Collection, Mapping

from tepin_spec.isa import Format, TensorOp, VectorOp
from tepin_spec.ports import Channel

_SIZES = range(1, 1 << 16)
_TENSOR_FORMATS = (Format.BF16, Format.E4M3, Format.E5M2, Format.E2M1)


def legal_values(ip: str, channels: Mapping[str, Channel]) -> dict[str, Collection[int]]:
    """By pin, the values that a field may have while its channel is valid."""
    if ip == "l1":  # PORT-4, PORT-5
        return {
            f"{name}_size": range(1, _port_bytes(channels, name.removesuffix("_req")) + 1)
            for name, channel in channels.items()
            if "size" in dict(channel.fields) and name.endswith("_req")
        }
    sizes: dict[str, Collection[int]] = {"cmd_m": _SIZES, "cmd_n": _SIZES}  # PORT-7
    if ip == "tensor":  # TU-1, TU-2
        formats = dict.fromkeys(("cmd_a_format", "cmd_b_format"), _TENSOR_FORMATS)
        return sizes | formats | {"cmd_op": set(TensorOp)}
    if ip == "vector":  # VU-1, VU-2, VU-6
        return sizes | {"cmd_op": set(VectorOp), "cmd_d_format": set(Format) - {Format.IMM}}
    return {}


def _port_bytes(channels: Mapping[str, Channel], port: str) -> int:
    return dict(channels[f"{port}_req"].fields + channels[f"{port}_resp"].fields)["data"] // 8
