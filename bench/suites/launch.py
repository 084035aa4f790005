"""How soon three nodes commit their first step, and how much memory each one's agent holds."""

import functools
import os
import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from contenders import TORCHRUN, Contenders, processes_naming
from fleet import Node, children_of, memory_mb
from harness import OURS, Bench, Comparison, in_turns
from workload import CONVNET, PACKED_DATA

NODES = 3


@dataclass(frozen=True)
class Launch:
    seconds: float
    agent_mb: float
    etcd_mb: float


def _agent_mb(node: Node) -> float:
    """With every child that is not a worker, such as our janitor."""
    pid = node.process.pid
    helpers = [child for child in children_of(pid) if not _is_worker(child)]
    return sum(map(memory_mb, [pid, *helpers]))


def _is_worker(pid: int) -> bool:
    is_ours = _program(pid) == "elastic-train"
    return is_ours or b"\0LOCAL_RANK=" in Path(f"/proc/{pid}/environ").read_bytes()


def _program(pid: int) -> str:
    return Path(os.readlink(f"/proc/{pid}/exe")).name


def _launch(contenders: Contenders, name: str) -> Launch:
    with contenders.fleet(name, CONVNET, NODES, NODES) as fleet:
        began = time.time()
        fleet.settle(NODES, 3)
        first = min(node.steps()[0]["time"] for node in fleet.nodes)
        etcd = [pid for pid in processes_naming(fleet.folder) if _program(pid) == "etcd"]
        agent_mb = max(map(_agent_mb, fleet.nodes))
        return Launch(first - began, agent_mb, sum(map(memory_mb, etcd)))


def run(bench: Bench) -> Iterator[Comparison]:
    with Contenders(bench, PACKED_DATA) as contenders:
        turns = {name: functools.partial(_launch, contenders, name) for name in (OURS, TORCHRUN)}
        launches = in_turns(turns, bench.rounds(4))
    yield Comparison(
        f"Launch to the first step, {NODES} nodes, {CONVNET.title}",
        "s",
        {name: [launch.seconds for launch in launches[name]] for name in launches},
        notes=["ours includes starting etcd, while torchrun's store is up already"],
    )
    etcd_mb = statistics.median(launch.etcd_mb for launch in launches[OURS])
    yield Comparison(
        "Resident memory of a node's agent",
        "MB",
        {name: [launch.agent_mb for launch in launches[name]] for name in launches},
        notes=[f"neither includes the job's one store; our etcd holds {etcd_mb:.0f} MB"],
    )
