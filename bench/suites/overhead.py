"""An undisturbed step of the Python package beside DistributedDataParallel's, by ../overhead.py."""

import statistics
from collections.abc import Iterator

from harness import OURS, Bench, Comparison
from overhead import EXAMPLES, NODES, measure


def run(bench: Bench) -> Iterator[Comparison]:
    for name in EXAMPLES[: 1 if bench.quick else None]:
        ours, ddp = measure(bench.build, name, bench.rounds(30))
        ratio = statistics.median(a / b for a, b in zip(ours, ddp, strict=True))
        yield Comparison(
            f"A step of the Python package, {NODES} nodes, {name}.py",
            "ms",
            {OURS: [1e3 * each for each in ours], "DDP over Gloo": [1e3 * each for each in ddp]},
            notes=[f"in the median pair of steps, ours takes {ratio:.2f} times as long"],
        )
