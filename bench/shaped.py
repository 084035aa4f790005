"""A job whose nodes each have a shaped link, and train a transformer by shaped_node.py."""

import contextlib
import dataclasses
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from contenders import Launched, environment, processes_naming, torchft_if_installed
from fleet import Node, wait_for
from harness import OURS, ROOT, Bench
from links import INTERFACE, Links, address_of

DDP, BF16_HOOK, TORCHFT = "DDP over Gloo", "DDP with its bf16 hook", "torchft"
NODES = 2  # before any joins
WARM_UP = 3  # steps
JOIN_PATIENCE_S = 600


@dataclass(frozen=True)
class Training:
    """What the nodes do, and over which links."""

    width: int
    depth: int
    context: int  # tokens in a sample
    vocabulary: int = 256  # 0: only the blocks, which are given vectors
    micro_batch: int = 1
    micro_batches: int = 2 * NODES  # of a step, over all nodes
    sleep_s: float = 0  # in each micro-batch, as when a GPU computes
    fused: bool = False  # AdamW
    gbits: float = 1
    systems: Sequence[str] = (OURS,)  # several take turns in the same processes
    pinned: bool = False  # each of the first NODES to a core
    joiner_niceness: int = 0  # until its first micro-batch

    @property
    def parameters(self) -> int:
        blocks = self.depth * (12 * self.width + 13) * self.width
        return blocks + (self.vocabulary and (self.vocabulary + self.context + 2) * self.width)

    @property
    def title(self) -> str:
        return f"{self.parameters / 1e6:.{0 if self.parameters > 1e6 else 1}f}M parameters"

    def sized_for(self, bench: Bench) -> "Training":
        """A quick run takes little CPU time, on whichever core is free."""
        tiny = {"width": 128, "depth": 2, "context": 8, "sleep_s": 0.05, "pinned": False}
        return dataclasses.replace(self, **tiny) if bench.quick else self


def peers() -> list[str]:
    return [DDP, BF16_HOOK, *(TORCHFT for _ in torchft_if_installed())]


class ShapedFleet(Launched):
    """A node's events are those of shaped_node.py. Later nodes wait until they are released."""

    def __init__(self, folder: Path, training: Training, links: Links, bench: Bench, variables):
        super().__init__(folder)
        self._training, self._links, self._bin = training, links, bench.build / "bin"
        self._work = folder / "work"
        self._variables = environment(
            PYTHON_EXEC=sys.executable,
            PYTHONPATH=str(ROOT / "python"),
            ELASTIC_LIBRARY=str(bench.build / "lib/libelastic.so"),
            GLOO_SOCKET_IFNAME=INTERFACE,
            OMP_NUM_THREADS="1",
            TORCHFT_USE_OTEL="false",
            **variables,
        )
        (folder / "training.json").write_text(json.dumps(dataclasses.asdict(training)))
        self._cleanup.callback(wait_for, lambda: not processes_naming(folder), "etcd to end")

    def _launch(self, name, events, log):
        host = len(self.all_nodes)
        # If memory runs out, the kernel is to end a node, and nothing else on the machine.
        command = [*self._links.add_host(), "choom", "-n", 1000, "--"]
        if self._training.pinned and host < NODES:
            cores = sorted(os.sched_getaffinity(0))
            command += ["taskset", "--cpu-list", cores[host % len(cores)]]
        if OURS in self._training.systems:
            command += [self._bin / "elastic-agent", "--nodes", f"{NODES}:{NODES + 1}"]
            command += ["--device", "cpu", "--threads", 1, "--in-place", "--max-restarts", 0]
            command += ["--work-dir", self._work, "--node-id", name]
            command += ["--advertise-addr", address_of(host)]
        else:
            command.append(sys.executable)
        command += [ROOT / "bench/shaped_node.py", self.folder]
        # Not as arguments, which must be the same on all nodes of a job.
        own = {"BENCH_HOST": str(host), "BENCH_EVENTS": str(events)}
        return self._run(command, log, self._variables | own)

    def agent_events(self, node: Node, kind: str) -> list[dict]:
        path = self._work / f"events/{node.log.stem}.jsonl"
        return Node(node.process, path, node.log).events(kind)

    def next_steps(self, count: int) -> list[list[dict]]:
        """Of the oldest NODES nodes. Each step has its own deadline, as large ones are slow."""
        marks = {node: len(node.steps()) for node in self.nodes[:NODES]}
        for wanted in range(1, count + 1):
            self.wait(
                lambda wanted=wanted: all(len(n.steps()) >= m + wanted for n, m in marks.items()),
                "a step",
            )
        return [node.steps()[mark : mark + count] for node, mark in marks.items()]

    def prepare_joiner(self) -> Node:
        """Returns once it has imported PyTorch and built its model."""
        joiner = self.start()
        self.wait(lambda: joiner.events("held"), "the joiner's model")
        return joiner

    def join(self, joiner: Node, own_steps: int = 3) -> list[dict]:
        """Releases it, and returns its first steps with a share of its own."""
        (self.folder / f"release-{self.all_nodes.index(joiner)}").touch()
        deadline = time.monotonic() + JOIN_PATIENCE_S
        while time.monotonic() < deadline:
            self.next_steps(1)
            if len(own := [s for s in joiner.steps() if s["micro_batches"]]) >= own_steps:
                return own[:own_steps]
        raise TimeoutError(f"gave up waiting for the joiner to train {own_steps} steps")

    def save(self) -> None:
        command = [self._bin / "elastic-ctl", "checkpoint", "--work-dir", self._work]
        result = subprocess.run(command, env=self._variables, capture_output=True, text=True)
        if result.returncode:
            raise RuntimeError(f"the save has failed: {result.stderr}")
        self.wait(lambda: any(self.agent_events(n, "checkpoint") for n in self.nodes), "a save")

    def finish(self) -> None:
        """The workers stay, so that their memory can be read."""
        (self.folder / "finish").touch()
        self.wait(lambda: all(node.events("finished") for node in self.nodes), "the job's end")


@contextlib.contextmanager
def start(bench: Bench, training: Training, **variables: str) -> Iterator[ShapedFleet]:
    with (
        Links(training.gbits) as links,
        tempfile.TemporaryDirectory(prefix="job-", dir=bench.scratch) as folder,
        ShapedFleet(Path(folder), training, links, bench, variables) as fleet,
    ):
        for _ in range(NODES):
            fleet.start()
        yield fleet
