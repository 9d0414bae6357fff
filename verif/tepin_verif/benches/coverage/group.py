"""Cover points and crosses, declared as data and counted by cocotb-coverage."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from operator import contains

from cocotb_coverage.coverage import CoverCross, CoverPoint

Hits = dict[str, dict[str, int]]


class Point:
    """A point's bins are the `str` of the values given."""

    def __init__(self, name: str, bins: Iterable[object]) -> None:
        self.name, self.bins = name, tuple(dict.fromkeys(map(str, bins)))


@dataclass(frozen=True)
class Cross:
    """The combinations of earlier points' bins that `possible` allows. A bin's name joins them with `/`."""

    name: str
    points: tuple[str, ...]
    possible: Callable[..., object] = lambda *_: True


Model = Sequence[Point | Cross]


def bins_of(model: Model) -> dict[str, tuple[str, ...]]:
    bins: dict[str, tuple[str, ...]] = {}
    for item in model:
        if item.name in bins:
            raise ValueError(f"two cover points are named {item.name!r}")
        if isinstance(item, Point):
            bins[item.name] = item.bins
        else:
            combinations = product(*(bins[point] for point in item.points))
            bins[item.name] = tuple("/".join(each) for each in combinations if item.possible(*each))
    return {name: each for name, each in bins.items() if each}


class Covergroup:
    """The counts of one test. `name` must be new, since the library keeps every group in one database."""

    def __init__(self, name: str, model: Model) -> None:
        self._bins = {point: frozenset(bins) for point, bins in bins_of(model).items()}
        self._crosses = [item for item in model if isinstance(item, Cross) and item.name in self._bins]
        self._items = {
            item.name: CoverPoint(f"{name}.{item.name}", bins=list(item.bins), rel=contains, inj=False)
            for item in model
            if isinstance(item, Point)
        }
        for cross in self._crosses:
            paths = [f"{name}.{point}" for point in cross.points]
            self._items[cross.name] = CoverCross(f"{name}.{cross.name}", items=paths)
        self._samplers = {point: item(lambda _: None) for point, item in self._items.items()}

    def sample(self, values: Mapping[str, object]) -> None:
        """Counts each point's bin, or each of a list or set of bins, and the crosses of those points."""
        for point, value in values.items():
            bins = set(map(str, value)) if isinstance(value, list | set) else {str(value)}
            if unknown := bins - self._bins.get(point, frozenset()):
                raise ValueError(f"the cover point {point} has no bin {min(unknown)!r}")
            self._samplers[point](bins)
        for cross in self._crosses:
            if all(point in values for point in cross.points):
                self._samplers[cross.name](None)

    def hits(self) -> Hits:
        hits: Hits = {}
        for point, bins in self._bins.items():
            for key, count in self._items[point].detailed_coverage.items():
                if count and (name := key if isinstance(key, str) else "/".join(key)) in bins:
                    hits.setdefault(point, {})[name] = count
        return hits
