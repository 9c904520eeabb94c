"""Delivers mail through crashes and a hostile relay, then checks the promises against the relay's ledger."""

import argparse
import sys
from collections import Counter
from time import monotonic

import uvloop

from tests.chaos.run import run

_EXAMPLES = 3


def main():
    parser = argparse.ArgumentParser(prog="make chaos", description=__doc__)
    parser.add_argument("--seed", type=int, default=1, help="the first seed (default: 1)")
    parser.add_argument("--seeds", type=int, default=1, help="how many seeds in a row (default: 1)")
    parser.add_argument("--messages", type=int, default=50_000, help="at least, per seed (default: 50000)")
    parser.add_argument("--no-witnesses", action="store_true", help="only failovers, and nobody mends them")
    options = parser.parse_args()
    if options.seeds < 1 or options.messages < 1000:
        parser.error("give at least 1 seed and 1000 messages")

    counts, happened, passed = Counter(), Counter(), 0
    for seed in range(options.seed, options.seed + options.seeds):
        began = monotonic()
        result = uvloop.run(run(seed, options.messages, witnesses=not options.no_witnesses))
        verdict = "FAILED" if result.broken else "ok"
        tally = f"{_line(result.counts.items())} faults={_faults(result.happened)}"
        print(f"seed {seed}: {verdict} in {monotonic() - began:.0f} s: {tally}", flush=True)
        _explain(result.broken)
        counts.update(result.counts)
        happened.update(result.happened)
        passed += not result.broken
    print(f"total: {_line(counts.items())}")
    print(f"happened: {_line(sorted(happened.items()))}")
    print(f"{passed} of {options.seeds} seeds passed")
    return int(passed < options.seeds)


def _line(counts):
    return " ".join(f"{name}={count}" for name, count in counts)


def _faults(happened):
    return happened.total() - happened["pipelining"] - happened["lockstep"]


def _explain(broken):
    for rule, count in Counter(rule for rule, _ in broken).items():
        print(f"  {rule}: {count}")
        for detail in [detail for other, detail in broken if other == rule][:_EXAMPLES]:
            print(f"    {detail}", flush=True)


if __name__ == "__main__":
    sys.exit(main())
