"""The speed that three sound nodes keep beside a fourth, which hangs whenever it has trained.

A cycle lasts from one quarantine to the next: the node waits, returns, trains a step and hangs. The
first cycle is the worst, as each later wait is twice as long.
"""

import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass

from contenders import Contenders
from fleet import Fleet, Node
from harness import OURS, Bench, Comparison
from pauses import gaps_ms
from workload import CONVNET

NODES = 4
HANG_TIMEOUT_S = 1  # a quarantine is a multiple of this, so the share that is lost stays the same


@dataclass(frozen=True)
class Cycle:
    seconds: float
    step_ms: float  # means: of the whole cycle,
    quiet_step_ms: float  # of its part in which the fourth node only waits,
    calm_step_ms: float  # and of the three nodes before the fourth has started


def _hang_once(fleet: Fleet, sick: Node) -> None:
    hangs, began = len(sick.events("worker_exited")), time.time()
    fleet.wait(lambda: sick.steps(after=began), "a step of the sick node")
    draft = fleet.folder / "order"
    draft.write_text("step-begun hang")
    draft.rename(fleet.folder / str(sick.process.pid))
    fleet.wait(lambda: len(sick.events("worker_exited")) > hangs, "the hang to be noticed")


def _hang_until_quarantined(fleet: Fleet, sick: Node, term: int, hangs: int) -> dict:
    for _ in range(hangs):
        _hang_once(fleet, sick)
    return fleet.wait(lambda: fleet.nodes[0].events("quarantined")[term:], "a quarantine")[0]


def _cycle(contenders: Contenders) -> Cycle:
    quick = contenders.bench.quick
    with contenders.fleet(OURS, CONVNET, NODES - 1, NODES) as fleet:
        fleet.variables["ELASTIC_HANG_TIMEOUT"] = str(HANG_TIMEOUT_S + 2 * quick)
        fleet.variables["ELASTIC_FAULT_DIR"] = str(fleet.folder)
        if quick:
            fleet.variables["ELASTIC_QUARANTINE"] = "2"
        calm = fleet.settle(NODES - 1, 3 if quick else 200)
        witness, sick = fleet.nodes[0], fleet.start()
        first = _hang_until_quarantined(fleet, sick, term=0, hangs=2)
        time.sleep(first["seconds"] - 2)  # reading the events would take the nodes' CPU time
        second = _hang_until_quarantined(fleet, sick, term=1, hangs=1)
        end = fleet.wait(lambda: witness.steps(after=second["time"]), "a step after the cycle")[0]
        steps = [s for s in witness.steps(after=first["time"]) if s["step"] <= end["step"]]
    quiet = [step for step in steps if step["generation"] == steps[0]["generation"]]
    means = (statistics.mean(gaps_ms(some)) for some in (steps, quiet, calm))
    return Cycle(end["time"] - steps[0]["time"], *means)


def run(bench: Bench) -> Iterator[Comparison]:
    with Contenders(bench) as contenders:
        cycles = [_cycle(contenders) for _ in range(bench.rounds(2))]
    kept = [100 * cycle.quiet_step_ms / cycle.step_ms for cycle in cycles]
    drifting = statistics.median(100 * cycle.calm_step_ms / cycle.step_ms for cycle in cycles)
    yield Comparison(
        f"Speed kept once a flapping node is noticed, {NODES} nodes, {CONVNET.title}",
        "%",
        {OURS: kept, "an undisturbed run": [100]},
        higher_is_better=True,
        notes=[
            f"a cycle takes {statistics.median(cycle.seconds for cycle in cycles):.0f} s",
            f"{drifting:.0f}% of the speed before that node started, with the machine's drift",
        ],
    )
