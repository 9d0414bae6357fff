"""The tensor unit's coverage (TU-1 to TU-7)."""

import numpy as np

from tepin_refmodel import mx
from tepin_refmodel.command import Command, Operand
from tepin_refmodel.tensor import ACCUMULATING, B_IS_K_BY_N, GROUP_SIZES
from tepin_spec.config import ChipConfig
from tepin_spec.isa import MX_BLOCK, Format, TensorOp, Unit

from ..stimulus.operations import BF16_MODE, mx_modes
from . import floats, unit
from .floats import Reals
from .group import Cross, Model, Point

_OPERANDS = ("zero", "subnormal", "largest", "not finite")
_MOST_OUTPUTS = 256
_KEPT_BITS = 27
"""So many bits, from the top of a group's largest product, are never lost (TU-5)."""


def _mode_name(a: int, b: int) -> str:
    return f"{Format(a).name}x{Format(b).name}".lower()


def model(config: ChipConfig) -> Model:
    bf16 = _mode_name(*BF16_MODE)
    return (
        *unit.model(("d", "a", "b", "a_scales", "b_scales")),
        Point("op", (op.name for op in TensorOp)),
        Point("mode", (_mode_name(*mode) for mode in (BF16_MODE, *mx_modes(config)))),
        Cross("form", ("op", "mode"), lambda op, mode: mode == bf16 or op.endswith("NT")),
        Point("m", unit.SIZES),
        Point("n", unit.SIZES),
        Point("k", ("0", *unit.SIZES)),
        Cross("m_x_n", ("m", "n"), lambda *sizes: "over 1024" not in sizes),
        Cross("op_x_n", ("op", "n"), lambda _, n: n != "over 1024"),
        Cross(
            "form_x_k",
            ("op", "mode", "k"),
            lambda op, mode, k: k != "over 1024" and (mode == bf16 or op.endswith("NT")),
        ),
        Point("stream", ("neither", "a", "b", "both")),
        Point("a_value", _OPERANDS),
        Point("b_value", _OPERANDS),
        Cross("mode_x_a_value", ("mode", "a_value"), lambda mode, a: a != "not finite" or mode[:4] != "e2m1"),
        Cross(
            "mode_x_b_value", ("mode", "b_value"), lambda mode, b: b != "not finite" or mode[-4:] != "e2m1"
        ),
        Point("scale", (f"{slot} {byte}" for slot in "ab" for byte in (0, 254, 255))),
        Point("bf16_group", ("loses bits", "inf x 0", "inf - inf", "one infinity")),
        Point("addend", (*floats.ROUNDINGS, "cancels wholly")),
        Cross("mode_x_addend", ("mode", "addend")),
        Point("accumulation", floats.SUMS),
        Point("result", floats.KINDS),
        Cross("mode_x_result", ("mode", "result"), lambda _, result: result != "-0"),
    )


class Collector(unit.Collector):
    unit = Unit.TENSOR

    def finished(self, command: Command) -> None:
        m, n, k, a, b = command.m, command.n, command.k, command.a, command.b
        mode, group = _mode_name(a.format, b.format), GROUP_SIZES[a.format, b.format]
        b_shape = (k, n) if command.op in B_IS_K_BY_N else (n, k)
        self.sample(
            op=TensorOp(command.op).name,
            mode=mode,
            m=unit.size_bin(m, self.config.tile_rows),
            n=unit.size_bin(n, self.config.tile_columns),
            k=unit.size_bin(k, group),
            stream=("neither", "a", "b", "both")[a.stream + 2 * b.stream],
            result=floats.kinds(command.d.read_fp32(self.written, m, n)),
        )
        self.sample_region("d", command.d.elements(m, n))
        for name, operand, shape in (("a", a, (m, k)), ("b", b, b_shape)):
            self.sample_region(name, operand.elements(*shape))
            self.sample_region(f"{name}_scales", operand.scales(*shape))
        if k and m * n <= _MOST_OUTPUTS:
            (x, a_value), (y, b_value) = self._values("a", a, m, k), self._values("b", b, *b_shape)
            y = y.T if command.op in B_IS_K_BY_N else y
            with np.errstate(all="ignore"):
                addend = self._first_addend(command, x[:, None, :group], y[None, :, :group])
            self.sample(mode=mode, a_value=a_value, b_value=b_value, addend=addend)

    def _values(self, slot: str, operand: Operand, rows: int, columns: int) -> tuple[Reals, set[str]]:
        """An operand's values, and the bins of its elements."""
        if operand.format == Format.BF16:
            own = values = floats.reals(operand.read_fp32(self.read, rows, columns))
            normal, largest = 2.0**-126, 255 * 2.0**120
        else:
            element, (scales, codes) = (
                mx.ELEMENTS[operand.element_name],
                operand.read_mx(self.read, rows, columns),
            )
            self.sample(scale={f"{slot} {byte}" for byte in (0, 254, 255) if byte in scales})
            factors = np.where(scales == mx.NAN_SCALE, np.nan, 2.0 ** (scales.astype(int) - mx.SCALE_BIAS))
            own, normal, largest = element.decode(codes), 2.0 ** (1 - element.bias), element.largest
            values = own * factors[:, np.arange(columns) // MX_BLOCK]
        masks = (own == 0, (own != 0) & (abs(own) < normal), abs(own) == largest, ~np.isfinite(own))
        return values, floats.present(dict(zip(_OPERANDS, masks, strict=True)))

    def _first_addend(self, command: Command, a: Reals, b: Reals) -> set[str]:
        """The bins of the first group's addends, among those whose exact value binary64 holds."""
        products = a * b
        sizes, total = abs(products), products.sum(-1)
        largest, least = sizes.max(-1), np.where(sizes > 0, sizes, np.inf).min(-1)
        exact = largest <= least * 2.0**40
        if command.a.format == Format.BF16:
            exact = (np.ldexp(products, _KEPT_BITS - np.frexp(largest)[1][..., None]) % 1 == 0).all(-1)
            opposed = (products == np.inf).any(-1) & (products == -np.inf).any(-1)
            groups = {
                "loses bits": np.isfinite(largest) & (largest > least * 2.0**28),
                "inf x 0": np.isinf(a) & (b == 0) | np.isinf(b) & (a == 0),
                "inf - inf": opposed,
                "one infinity": np.isinf(total),
            }
            self.sample(bf16_group=floats.present(groups))
        if command.op in ACCUMULATING:
            before = floats.reals(command.d.read_fp32(self.read, command.m, command.n))
            addends = total.astype(np.float32).astype(np.float64)
            self.sample(accumulation=floats.sums(before[exact], addends[exact]))
        return floats.roundings(total[exact]) | floats.present(
            {"cancels wholly": exact & (largest > 0) & (total == 0)}
        )
