import sys
from pathlib import Path

# `planted` is a package of its own, because a bench's simulator imports it too.
sys.path.insert(0, str(Path(__file__).parent))
