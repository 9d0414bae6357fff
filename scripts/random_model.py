"""Saves a small random Llama in the folder named, for runs that should download nothing."""

import sys
from pathlib import Path

from tepin_verif.golden import save_random_model

if __name__ == "__main__":
    print(save_random_model(Path(sys.argv[1])))
