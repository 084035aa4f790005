"""The longest pause while a third node, which is ready, is taken in."""

import functools
import statistics
from collections.abc import Iterator

from contenders import TORCHRUN, Contenders
from harness import OURS, Bench, Comparison, in_turns
from pauses import Pause, join_pause, send_ms
from workload import CONVNET, RESNET50, Workload

NODES = 3


def _joins(contenders: Contenders, workload: Workload, name: str) -> list[Pause]:
    pauses = []
    # With a quick heartbeat, torchrun's nodes take each other for dead while their workers restart.
    with contenders.fleet(name, workload, NODES - 1, NODES, quick_heartbeat=False) as fleet:
        for _ in range(1 if name == TORCHRUN else contenders.bench.rounds(4)):
            if len(fleet.nodes) == NODES:
                fleet.kill(fleet.nodes[0])
            pauses.append(join_pause(fleet, NODES))
    return pauses


def _compare(bench: Bench, workload: Workload, peers: list[str], rounds: int) -> Comparison:
    with Contenders(bench) as contenders:
        turns = {n: functools.partial(_joins, contenders, workload, n) for n in [OURS, *peers]}
        found = in_turns(turns, bench.rounds(rounds))
    joins = {name: [join for some in found[name] for join in some] for name in found}
    samples = {name: [join.pause_ms for join in joins[name]] for name in joins}
    steps_ms = [join.step_ms for join in joins[OURS]]
    if not peers:
        samples["an undisturbed step"] = steps_ms
    note = (
        f"a step takes {statistics.median(steps_ms):.0f} ms, and a bare socket sends the "
        f"{workload.state_bytes / 1e6:.0f} MB of state in {send_ms(workload.state_bytes):.1f} ms"
    )
    measure = f"Longest pause as {NODES - 1} nodes become {NODES}, {workload.title}"
    return Comparison(measure, "ms", samples, notes=[note])


def run(bench: Bench) -> Iterator[Comparison]:
    yield _compare(bench, CONVNET, [TORCHRUN], rounds=3)
    if not bench.quick:
        yield _compare(bench, RESNET50, [], rounds=2)


def run_large(bench: Bench) -> Iterator[Comparison]:
    """Each of torchrun's samples takes most of a minute."""
    yield _compare(bench, RESNET50, [TORCHRUN], rounds=3)
