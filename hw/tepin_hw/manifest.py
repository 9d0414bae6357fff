"""What a design holds, counted in its Verilog: modules, memory, and the peak rates of its lanes."""

import json
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from graphlib import TopologicalSorter
from typing import Any

from tepin_spec.config import ChipConfig

MANIFEST = "manifest.json"
MANIFEST_VERSION = 1
MANIFEST_START = '{\n  "generator": "Tepin",\n'

_INSTANCE = re.compile(r"^  ([A-Za-z]\w*) ", re.MULTILINE)
_MEMORY = re.compile(r"^  reg (?:\[(\d+):0\] )?\S+ +\[(\d+):0\];", re.MULTILINE)
_OPERATIONS_PER_PRODUCT = 2  # a multiplication and an addition


@dataclass(frozen=True)
class Origin:
    """What the Verilog does not show. Both mappings are by the name of a module.

    `products` is what a lane multiplies in a cycle, by mode. `spares` is the instances in a module that are
    fused off at reset (HOST-7).
    """

    config: ChipConfig
    products: Mapping[str, Mapping[str, int]]
    spares: Mapping[str, tuple[str, ...]]


def manifest_of(top: str, files: Mapping[str, str], origin: Origin) -> dict[str, Any]:
    """`files` is the Verilog by file name. Any other module, such as a user's, counts as empty."""
    texts = {name.removesuffix(".v"): text for name, text in files.items()}
    built = _instances(top, texts, spares={})
    active = _instances(top, texts, origin.spares)
    modules = {name: {"instances": built[name], "memory_bits": _memory_bits(texts[name])} for name in texts}
    products = Counter[str]()
    for lane, rates in origin.products.items():
        products.update({mode: active[lane] * rate for mode, rate in rates.items() if active[lane]})
    hertz = origin.config.clock_mhz * 10**6
    return {
        "generator": "Tepin",
        "version": MANIFEST_VERSION,
        "top": top,
        "config": origin.config.to_dict(),
        "tensor_lanes": {
            "built": sum(built[lane] for lane in origin.products),
            "active": sum(active[lane] for lane in origin.products),
        },
        "peak": {
            mode: {"products_per_cycle": count, "flop_per_second": _OPERATIONS_PER_PRODUCT * count * hertz}
            for mode, count in products.items()
        },
        "memory_bits": sum(module["instances"] * module["memory_bits"] for module in modules.values()),
        "modules": modules,
    }


def manifest_text(top: str, files: Mapping[str, str], origin: Origin) -> str:
    return json.dumps(manifest_of(top, files, origin), indent=2) + "\n"


def _instances(top: str, texts: Mapping[str, str], spares: Mapping[str, tuple[str, ...]]) -> Counter[str]:
    """How often each module occurs in the flattened design, less the spares and all that they hold."""
    children = {}
    for parent, text in texts.items():
        for spare in spares.get(parent, ()):
            text = re.sub(rf"^  \w+ {spare} \(", "", text, flags=re.MULTILINE)
        children[parent] = Counter(name for name in _INSTANCE.findall(text) if name in texts)
    counts = Counter({top: 1})
    for parent in reversed(list(TopologicalSorter(children).static_order())):
        for child, each in children[parent].items():
            counts[child] += counts[parent] * each
    return counts


def _memory_bits(text: str) -> int:
    return sum((int(high_bit or 0) + 1) * (int(last) + 1) for high_bit, last in _MEMORY.findall(text))
