"""Runs one bench: `python -m tepin_verif.benches NAME --config tiny`."""

import argparse
import sys
from pathlib import Path

from tepin_spec.errors import TepinError

from . import list_benches, run_bench

parser = argparse.ArgumentParser()
parser.add_argument("name", choices=list_benches())
parser.add_argument("--config", default="tiny")
parser.add_argument("--test")
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--waves", action="store_true")
parser.add_argument("--out", type=Path, default=Path("build/sim"))
args = parser.parse_args()
try:
    result = run_bench(
        args.name, args.config, seed=args.seed, test=args.test, waves=args.waves, out_dir=args.out
    )
except TepinError as error:
    print(error, file=sys.stderr)
    sys.exit(error.exit_status)
for test in result.tests:
    verdict = "passed" if test.passed else "FAILED"
    print(f"{verdict} {test.name}: {test.compared} items, {test.cycles} cycles, {test.seconds:.1f} s")
    if not test.passed:
        print(f"  {test.message}\n  {test.repeat}")
print(result.log, result.waves or "")
sys.exit(not result.passed)
