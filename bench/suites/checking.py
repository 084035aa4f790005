"""The time that cross-checks add to a run, at the default of one step in 200.

That is far less than a machine's drift. So every other step is checked here and compared with its
neighbours, and what a check adds is then spread over 200 steps.
"""

import dataclasses
import statistics
from collections.abc import Iterator

from contenders import Contenders
from harness import OURS, Bench, Comparison
from pauses import gaps_ms
from workload import CONVNET

NODES = 2
DEFAULT_EVERY_STEPS = 200
SHARES = (3, 1)  # micro-batches for each rank; a check adds one, so the last is the worst case


def _added(steps: list[dict]) -> float:
    """By a check, as a part of an unchecked step."""
    gaps = list(zip(steps[1:], gaps_ms(steps), strict=True))
    checked, unchecked = (
        statistics.mean(gap for step, gap in gaps if step["step"] % 2 == rest) for rest in (0, 1)
    )
    return checked / unchecked - 1


def run(bench: Bench) -> Iterator[Comparison]:
    with Contenders(bench) as contenders:
        for share in SHARES:
            samples = NODES * share * CONVNET.micro_batch
            workload = dataclasses.replace(CONVNET, global_batch=samples)
            with contenders.fleet(OURS, workload, NODES, NODES) as fleet:
                fleet.variables["ELASTIC_SET"] = "cross_check_every=2"
                fleet.settle(NODES, 3)
                steps = 21 if bench.quick else 101
                added = [_added(fleet.settle(NODES, steps)) for _ in range(bench.rounds(7))]
            yield Comparison(
                f"Time added by cross-checks, {NODES} nodes, {samples} images a step, "
                f"{CONVNET.title}",
                "%",
                {OURS: [100 * part / DEFAULT_EVERY_STEPS for part in added], "the goal": [1]},
                notes=[f"a checked step takes {1 + statistics.median(added):.2f} times as long"],
            )
