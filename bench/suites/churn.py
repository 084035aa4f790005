"""The share of an undisturbed run's work that gets done while nodes are killed and replaced.

On shared cores the survivors inherit a victim's CPU time, which favours whoever rejoins later.
"""

import dataclasses
import functools
import random
import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass

from contenders import Contenders, torchft_if_installed
from fleet import Fleet
from harness import OURS, Bench, Comparison, in_turns
from pauses import gaps_ms
from workload import CONVNET, Workload

NODES = 4
EVEN_SHARES = 12  # so many micro-batches divide evenly among 1 to NODES nodes
STEP_MS = 500
PERIODS = (5, 1)  # steps from one kill to the next


@dataclass(frozen=True)
class Stretch:
    calm_step_ms: float
    step_ms: float
    steps: int
    kills: int
    mean_nodes: float


def _sized(contenders: Contenders, name: str) -> Workload:
    """The ConvNet with a batch that takes this contender about STEP_MS."""
    unit = EVEN_SHARES * CONVNET.micro_batch
    workload = dataclasses.replace(CONVNET, global_batch=unit)
    # The second trial corrects for the part of a step that does not grow with the batch.
    for _ in range(0 if contenders.bench.quick else 2):
        with contenders.fleet(name, workload, 1, NODES) as fleet:
            step_ms = statistics.median(gaps_ms(fleet.settle(NODES, 5)))
        units = max(1, round(workload.global_batch * STEP_MS / step_ms / unit))
        workload = dataclasses.replace(CONVNET, global_batch=units * unit)
    return workload


def _commit_of(fleet: Fleet, step: int) -> dict:
    """The first report of that step, by any node, living or dead."""

    def reports():
        return [s for node in fleet.all_nodes for s in node.steps() if s["step"] == step]

    return min(fleet.wait(reports, f"step {step}"), key=lambda report: report["time"])


def _strike(fleet: Fleet) -> bool:
    """Kills any node that has trained, unless it is the only one, and starts another at once."""
    holders = [node for node in fleet.nodes if node.steps()]
    if len(holders) < 2:
        return False
    fleet.kill(random.choice(holders))
    fleet.start()
    return True


def _stretch(fleet: Fleet, every: int, steps: int, calm_steps: int) -> Stretch:
    """The undisturbed steps are taken before and after it, as the machine's speed drifts."""
    calm = fleet.settle(NODES, calm_steps + 1)
    calm_step_ms = statistics.mean(gaps_ms(calm))
    commits, kills = [calm[-1]], 0
    # The moments are spread over the step, as what a kill costs depends on when it comes.
    count = steps // every
    phases = [(index + random.random()) / count for index in random.sample(range(count), count)]
    for index in range(steps):
        if index % every == 0:
            moment = commits[-1]["time"] + phases.pop() * calm_step_ms / 1e3
            time.sleep(max(0, moment - time.time()))
            kills += _strike(fleet)
        commits.append(_commit_of(fleet, commits[-1]["step"] + 1))
    after = fleet.settle(NODES, calm_steps + 1)
    calm_step_ms = statistics.mean([*gaps_ms(calm), *gaps_ms(after)])
    mean_nodes = statistics.mean(commit["world"] for commit in commits[1:])
    return Stretch(calm_step_ms, statistics.mean(gaps_ms(commits)), steps, kills, mean_nodes)


def _stretches(contenders: Contenders, workload: Workload, name: str) -> dict[int, Stretch]:
    quick = contenders.bench.quick
    with contenders.fleet(name, workload, 1, NODES) as fleet:
        return {
            every: _stretch(fleet, every, every if quick else 10 + 2 * every, 1 if quick else 6)
            for every in PERIODS
        }


def _note(name: str, workload: Workload, stretches: list[Stretch]) -> str:
    return (
        f"{name}: {sum(s.kills for s in stretches)} kills in {sum(s.steps for s in stretches)} "
        f"steps, on {statistics.mean(s.mean_nodes for s in stretches):.1f} nodes on average; "
        f"undisturbed, {workload.global_batch} images take "
        f"{statistics.median(s.calm_step_ms for s in stretches):.0f} ms"
    )


def run(bench: Bench) -> Iterator[Comparison]:
    peers = torchft_if_installed()
    with Contenders(bench) as contenders:
        workloads = {name: _sized(contenders, name) for name in [OURS, *peers]}
        turns = {n: functools.partial(_stretches, contenders, w, n) for n, w in workloads.items()}
        rounds = in_turns(turns, bench.rounds(4))
    for every in PERIODS:
        stretches = {name: [found[every] for found in rounds[name]] for name in rounds}
        kept = {n: [100 * s.calm_step_ms / s.step_ms for s in stretches[n]] for n in stretches}
        notes = [_note(name, workloads[name], stretches[name]) for name in stretches]
        period = "step" if every == 1 else f"{every} steps"
        measure = f"Useful work kept with a kill every {period}, {NODES} nodes, {CONVNET.title}"
        samples = kept if peers else kept | {"an undisturbed run": [100]}
        yield Comparison(measure, "%", samples, higher_is_better=True, notes=notes)
