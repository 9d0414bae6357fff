"""Lists an IP's sites, with a fault drawn for each, and generates the IP with some of them planted."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from random import Random

from amaranth import Fragment, Instance, Signal, Value

from tepin_spec.config import ChipConfig

from ..generate import Design, emit, recipe_of
from ..hierarchy import Recipe
from ..interfaces import IP
from .faults import Choices, Fault, symbol
from .origins import traced
from .rewriter import Rewriter, Site

SELECT_MODULE = "tepin_mutant_select"
_SELECT_BITS = 16
_SELECT = f"""\
module {SELECT_MODULE}(number);
  output reg [{_SELECT_BITS - 1}:0] number;
`ifndef SYNTHESIS
  initial if (!$value$plusargs("mutant=%d", number)) number = 0;
`endif
endmodule
"""


@dataclass(frozen=True)
class _Copy:
    """One module in which a site occurs: a component, by its index among the IP's, and a path inside it."""

    component: int
    path: str
    wire: str


@dataclass(frozen=True)
class Mutant:
    """One fault, in every node that its site makes in one module.

    `name` stays the same while the site's text does, wherever its line moves.
    """

    name: str
    site: Site
    copy: _Copy
    fault: Fault
    module: str

    @property
    def description(self) -> str:
        kind, _, operator = self.site.part.partition(" ")
        subject = f"`{symbol(operator)}` in " if kind == "operator" else ""
        wire = f" ({self.copy.wire})" if self.copy.wire else ""
        return f"{self.fault}{wire}: {subject}`{self.site.calls[0].text}`"


def survey(config: ChipConfig, ip: str, seed: int) -> list[Mutant]:
    """A mutant for each site in the IP's own modules. An IP inside it has its own."""
    return _survey(config, ip, seed)[1]


def emit_mutants(config: ChipConfig, ip: str, seed: int, names: Sequence[str]) -> Design:
    """The IP with the named mutants of `survey`. `+mutant=N` selects the Nth, and 0 none."""
    recipes, mutants = _survey(config, ip, seed)
    numbers = {name: number for number, name in enumerate(names, start=1)}
    chosen = {(mutant.site, mutant.copy): mutant for mutant in mutants if mutant.name in numbers}
    unplanted = set(names)

    def plant(component: int, path: str, fragment: Fragment) -> None:
        select, used = Signal(_SELECT_BITS, name="mutant"), []

        def meet(site: Site, _: Choices, wire: str) -> tuple[Fault, Value] | None:
            if not (mutant := chosen.get((site, _Copy(component, path, wire)))):
                return None
            used.append(mutant.name)
            return mutant.fault, select == numbers[mutant.name]

        Rewriter(meet).rewrite(fragment)
        if used:
            fragment.add_subfragment(Instance(SELECT_MODULE, o_number=select), "mutant_select")
            unplanted.difference_update(used)

    def rewrite(recipe: Recipe, top: Fragment) -> None:
        if recipe in recipes:
            for path, fragment in list(_modules(top)):
                plant(recipes.index(recipe), path, fragment)

    with traced():
        design = emit(config, ip, rewrite=rewrite)
    if unplanted:
        raise ValueError(f"{ip} has no site for the mutant {min(unplanted)}")
    return replace(design, files={**design.files, f"{SELECT_MODULE}.v": _SELECT})


class _Components:
    """The platform of a survey. It gathers what an IP places, but for other IPs, and generates nothing."""

    def __init__(self, top: Recipe) -> None:
        self.recipes = [top]

    def module_for(self, recipe: Recipe) -> str:
        is_ip = isinstance(recipe.kind, type) and issubclass(recipe.kind, IP)
        if not is_ip and recipe not in self.recipes:
            self.recipes.append(recipe)
        return "placed"

    def assertion_module(self) -> str | None:
        return None


def _survey(config: ChipConfig, ip: str, seed: int) -> tuple[list[Recipe], list[Mutant]]:
    components = _Components(recipe_of(config, ip))
    copies: dict[Site, dict[_Copy, Choices]] = defaultdict(dict)

    def note(component: int, path: str, site: Site, choices: Choices, wire: str) -> None:
        copies[site].setdefault(_Copy(component, path, wire), choices)

    with traced():
        for index, recipe in enumerate(components.recipes):  # the list grows meanwhile
            for path, fragment in _modules(Fragment.get(recipe.build(), components)):
                Rewriter(partial(note, index, path)).rewrite(fragment)

    mutants, name_of = [], _namer(ip)
    for site, found in copies.items():
        name = name_of(site)
        random = Random(f"{seed} {name}")
        copy = random.choice(list(found))
        fault = random.choice(random.choice(found[copy]))
        module = components.recipes[copy.component].kind.__name__ + copy.path
        mutants.append(Mutant(name, site, copy, fault, module))
    return components.recipes, mutants


def _namer(ip: str) -> Callable[[Site], str]:
    seen: Counter[str] = Counter()

    def name_of(site: Site) -> str:
        text = repr([site.part, *((call.file, call.function, call.text) for call in site.calls)])
        seen[text] += 1
        return f"{ip}-{hashlib.sha256(f'{text}{seen[text]}'.encode()).hexdigest()[:10]}"

    return name_of


def _modules(fragment: Fragment, path: str = "") -> Iterator[tuple[str, Fragment]]:
    if fragment.statements:
        yield path, fragment
    for index, (inner, name, _) in enumerate(fragment.subfragments):
        yield from _modules(inner, f"{path}.{name or index}")
