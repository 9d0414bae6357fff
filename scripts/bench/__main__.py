"""`make bench`: `python scripts/bench [speed | roofline [OPTIONS]]`. With no argument, it runs both."""

import sys

import roofline
import speed

BENCHMARKS = {"speed": speed.main, "roofline": roofline.main}

if __name__ == "__main__":
    if len(sys.argv) > 1 and sys.argv[1] not in BENCHMARKS:
        sys.exit(__doc__)
    for name in sys.argv[1:2] or BENCHMARKS:
        BENCHMARKS[name](sys.argv[2:])
