"""Checks a range of seeds, and prints a line for each failure."""

import argparse
import functools
import sys

from .check import Case
from .gradients import GradientCase


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("end", type=int, nargs="?", help="without it, show one function in full")
    parser.add_argument("--backend", default="sim")
    parser.add_argument("--order", type=int, choices=(1, 2), help="check this derivative instead")
    options = parser.parse_args()
    make = functools.partial(GradientCase, order=options.order) if options.order else Case
    if options.end is None:
        case = make(options.first)
        print(case.source, case.function.sizes, [each.shape for each in case.function.parameters])
        case.check(options.backend)
        return False
    failures = unjudged = 0
    for seed in range(options.first, options.end):
        try:
            unjudged += make(seed).check(options.backend) is False
        except Exception as error:
            failures += 1
            cause = " ".join(str(error).split()).partition("def program")[0][:200]
            print(f"seed {seed}: {type(error).__name__}: {cause}", flush=True)
    count = options.end - options.first
    print(f"{count} functions, {failures} failures, {unjudged} with no derivative to compare")
    return failures > 0


sys.exit(main())
