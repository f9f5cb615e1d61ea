"""python -m tests.fuzz --device cuda --seeds 0..100000 --seconds 90 --jobs 16"""

import argparse
import collections
import functools
import math
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from .campaign import campaign


def seed_range(text):
    first, _, last = text.partition("..")
    return range(int(first), int(last or first) + 1)


def main():
    parser = argparse.ArgumentParser("python -m tests.fuzz", description="Compares Kiln's results on random graphs.")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--seeds", type=seed_range, default="0..999", metavar="A[..B]")
    parser.add_argument("--seconds", type=float, default=math.inf, help="start no case after this time")
    parser.add_argument("--jobs", type=int, default=1, help="processes")
    parser.add_argument("--shrink-seconds", type=float, default=20, help="for each fault")
    parser.add_argument("--out", type=Path, default="build/fuzz", help="where failing models and their inputs go")
    options = parser.parse_args()

    work = functools.partial(
        campaign,
        device=options.device,
        folder=options.out,
        seconds=options.seconds,
        shrink_seconds=options.shrink_seconds,
        say=functools.partial(print, flush=True),
    )
    with ProcessPoolExecutor(options.jobs) as pool:
        shares = [options.seeds[job :: options.jobs] for job in range(options.jobs)]
        tally = sum(pool.map(work, shares), collections.Counter())
    print(", ".join(f"{count:,} {what}" for what, count in ({"faults": 0} | tally).items()))
    return 1 if tally["faults"] else 0


if __name__ == "__main__":
    sys.exit(main())
