"""A worker's peak memory for each parameter: in training, and over a save, a join and the end."""

import dataclasses
from collections.abc import Iterable, Iterator
from pathlib import Path

import shaped
from fleet import Node, memory_mb
from harness import OURS, Bench, Comparison
from shaped import DDP, NODES, WARM_UP, ShapedFleet, Training

TRANSFORMER = Training(width=1024, depth=6, context=16, gbits=10)
UNIT = "bytes a parameter"


class Gauge:
    """Reads the fullest of the holders, less what each had once it had imported PyTorch."""

    def __init__(self, fleet: ShapedFleet, training: Training):
        self._fleet, self._parameters = fleet, training.parameters

    @property
    def _holders(self) -> list[Node]:
        return self._fleet.nodes[:NODES]

    def _share(self, node: Node, megabytes: float) -> float:
        return 1e6 * (megabytes - node.events("imported")[0]["resident_mb"]) / self._parameters

    def reset(self) -> None:
        for node in self._holders:
            Path(f"/proc/{_worker(node)}/clear_refs").write_text("5")

    def peak(self, nodes: Iterable[Node] = ()) -> float:
        return max(self._share(n, memory_mb(_worker(n), "VmHWM")) for n in nodes or self._holders)

    def resident(self) -> float:
        """At the end of the last step, since it rises and falls within one."""
        return max(self._share(n, n.steps()[-1]["resident_mb"]) for n in self._holders)


def _worker(node: Node) -> int:
    return node.events("imported")[0]["pid"]


def _peer(bench: Bench, training: Training, name: str) -> float:
    with shaped.start(bench, dataclasses.replace(training, systems=[name])) as fleet:
        fleet.next_steps(WARM_UP + 1)
        return Gauge(fleet, training).peak()


def _compare(measure: str, ours: float, peers: dict[str, float]) -> Comparison:
    samples = {name: [figure] for name, figure in ({OURS: ours} | peers).items()}
    first = next(iter(peers))
    notes = [f"{n} takes {s - peers[first]:+.1f}" for n, (s,) in samples.items() if n != first]
    return Comparison(measure, UNIT, samples, notes=notes, yardstick=first)


def run(bench: Bench) -> Iterator[Comparison]:
    training = TRANSFORMER.sized_for(bench)
    peers = {n: _peer(bench, training, n) for n in ([DDP] if bench.quick else shaped.peers())}
    ddp, title = {f"{DDP}, in training": peers[DDP]}, training.title
    with shaped.start(bench, training) as fleet:
        gauge, joiner = Gauge(fleet, training), fleet.prepare_joiner()
        fleet.next_steps(WARM_UP + 1)
        yield _compare(f"Peak memory in training, {title}", gauge.peak(), peers)

        before = {"before the save": gauge.resident()}
        gauge.reset()
        fleet.save()
        fleet.next_steps(2)
        yield _compare(f"Peak memory over a save, {title}", gauge.peak(), ddp)
        yield _compare(f"Resident memory after a save, {title}", gauge.resident(), before)

        gauge.reset()
        fleet.join(joiner)
        yield _compare(f"Peak memory of 2 holders over a join, {title}", gauge.peak(), ddp)
        yield _compare(f"Peak memory of the joiner, {title}", gauge.peak([joiner]), ddp)

        fleet.kill(fleet.nodes[1])  # the fewer the holders, the more each has to save
        fleet.next_steps(2)
        gauge.reset()
        fleet.finish()
        yield _compare(f"Peak memory over the job's end, {title}", gauge.peak(), ddp)
