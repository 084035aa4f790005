"""The sum of gradients over loopback, and how its cost grows with the ranks and the values."""

import os
import subprocess
import sys
from collections.abc import Iterator

from harness import GLOO_SETTINGS, OURS, PEERS, Bench, Comparison, in_turns

RANKS = (2, 4, 8)
VALUES = (1_000_000, 25_000_000, 100_000_000)
MOST_VALUES_IN_ALL = 400_000_000
GLOO_WAYS = ("Gloo, whole", "Gloo, in DDP's buckets")


def _compare(bench: Bench, ranks: int, values: int, rounds: int) -> Comparison:
    def rows(*program) -> list[list[float]]:
        command = [*program, *map(str, (ranks, values, bench.rounds(5)))]
        output = subprocess.check_output(command, env=os.environ | GLOO_SETTINGS, text=True)
        return [list(map(float, line.split())) for line in output.splitlines()]

    turns = {
        OURS: lambda: rows(bench.build / "bench/exchange"),
        "Gloo": lambda: rows(sys.executable, PEERS / "gloo_exchange.py"),
    }
    found = in_turns(turns, bench.rounds(rounds))
    samples = {OURS: [row[0] for some in found[OURS] for row in some]}
    for column, way in enumerate(GLOO_WAYS):
        samples[way] = [row[column] for some in found["Gloo"] for row in some]
    measure = f"Gradient exchange, {values // 10**6} million values, {ranks} ranks"
    return Comparison(measure, "ms", samples)


def run(bench: Bench) -> Iterator[Comparison]:
    yield _compare(bench, 2, 1_000_000 if bench.quick else 25_000_000, rounds=6)


def run_growth(bench: Bench) -> Iterator[Comparison]:
    for ranks in RANKS[: 1 if bench.quick else None]:
        for values in VALUES[: 1 if bench.quick else None]:
            if ranks * values <= MOST_VALUES_IN_ALL:
                yield _compare(bench, ranks, values, rounds=1)
