import inspect
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def place_of():
    """A kernel's file, with its line that ends in `# here`, or else its first."""

    def place(kernel):
        lines, first = inspect.getsourcelines(kernel)
        marked = next((index for index, line in enumerate(lines) if line.rstrip().endswith("# here")), 0)
        return f"{Path(inspect.getfile(kernel)).name}:{first + marked}"

    return place
