"""The benches and their tests."""

from importlib import import_module
from pathlib import Path

from tepin_spec.errors import InputError
from tepin_spec.ports import IPS


def list_benches() -> tuple[str, ...]:
    """A bench has the name of its IP."""
    return IPS


def list_tests(name: str) -> dict[str, str]:
    """A bench's tests in running order, each with its one-line description."""
    return {test: summary for test, (_, summary) in find_tests(name).items()}


def find_tests(name: str, module: str | None = None) -> dict[str, tuple[str, str]]:
    """The module and the description of each test."""
    if name not in IPS:
        raise InputError(f"the bench must be one of {', '.join(IPS)}, not {name!r}")
    tests = {}
    for each in [module] if module else _modules(name):
        members = vars(import_module(each))
        # pyuvm registers the test class X under the module's attribute __X.
        for test in (test for test in members if f"__{test}" in members):
            tests[test] = each, (members[test].__doc__ or "").split("\n")[0]
    return tests


def _modules(name: str) -> list[str]:
    """A bench's tests are in the module of its name, and in any that adds a suffix to it."""
    files = sorted(Path(__file__).parent.glob(f"{name}_*.py"))
    return [f"{__package__}.{stem}" for stem in (name, *(file.stem for file in files))]
