"""The nodes of one training job on this machine, whoever's they are, and the steps they commit.

Every contender's node appends events to a file of its own, as elastic-agent does. Figures come from
the times in those events, so they do not depend on how often the files are read.
"""

import contextlib
import ctypes
import json
import os
import re
import select
import signal
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

PATIENCE_S = 120
POLL_S = 0.01
PIDFD_SEND_SIGNAL, PIDFD_OPEN = 424, 434

Value = TypeVar("Value")


def wait_for(condition: Callable[[], Value], what: str) -> Value:
    deadline = time.monotonic() + PATIENCE_S
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(POLL_S)
    return value


def children_of(pid: int) -> list[int]:
    found = []
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            found += map(int, listing.read_text().split())
    return found


def memory_mb(pid: int, field: str = "VmRSS") -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.search(rf"{field}:\s*(\d+)", status)[1]) * 1024e-6


def _system_call(*arguments: int) -> int:
    """conda-forge's Python is built for kernels too old to have os.pidfd_open."""
    result = ctypes.CDLL(None, use_errno=True).syscall(*map(ctypes.c_long, arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


class Process:
    """A handle that stays true to its process even after the id is used again."""

    def __init__(self, pid: int):
        self.pid = pid
        self._handle = _system_call(PIDFD_OPEN, pid, 0)

    def has_ended(self, within_s: float = 0) -> bool:
        return bool(select.select([self._handle], [], [], within_s)[0])

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            _system_call(PIDFD_SEND_SIGNAL, self._handle, signal.SIGKILL, 0, 0)

    def close(self) -> None:
        self.kill()
        ended = self.has_ended(PATIENCE_S)
        os.close(self._handle)
        if not ended:
            raise TimeoutError(f"process {self.pid} outlived SIGKILL")


class Node:
    def __init__(self, process: Process, events: Path, log: Path):
        self.process, self.log = process, log
        self._path, self._offset, self._seen = events, 0, []

    def events(self, kind: str) -> list[dict]:
        if self._path.exists() and self._path.stat().st_size > self._offset:
            with self._path.open("rb") as file:
                file.seek(self._offset)
                whole_lines = file.read().split(b"\n")[:-1]
            self._offset += sum(len(line) + 1 for line in whole_lines)
            self._seen += map(json.loads, whole_lines)
        return [event for event in self._seen if event["event"] == kind]

    def steps(self, world: int | None = None, after: float = 0) -> list[dict]:
        steps = self.events("step")
        return [s for s in steps if s["time"] > after and world in (None, s.get("world"))]


class Fleet:
    """A context manager, which ends every process that it started."""

    def __init__(self, folder: Path):
        self.folder = folder
        self.nodes: list[Node] = []  # those that were not killed, the oldest first
        self.all_nodes: list[Node] = []
        self._cleanup = contextlib.ExitStack()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self._cleanup:
            for node in self.nodes[:]:
                self.kill(node)

    def _launch(self, name: str, events: Path, log: Path) -> int:
        """Starts a node, and returns the id of its process."""
        raise NotImplementedError

    def start(self) -> Node:
        name = f"node-{len(self.all_nodes)}"
        events, log = self.folder / f"events/{name}.jsonl", self.folder / f"{name}.log"
        events.parent.mkdir(exist_ok=True)
        node = Node(Process(self._launch(name, events, log)), events, log)
        self._cleanup.callback(node.process.close)
        self.nodes.append(node)
        self.all_nodes.append(node)
        return node

    def kill(self, node: Node) -> None:
        self.nodes.remove(node)
        node.process.kill()

    def wait(self, condition: Callable[[], Value], what: str) -> Value:
        def check():
            for node in self.nodes:
                if node.process.has_ended():
                    raise RuntimeError(f"{node.log.stem} ended before {what}:\n{_tail(node.log)}")
            return condition()

        try:
            return wait_for(check, what)
        except TimeoutError as error:
            raise TimeoutError(f"{error}:\n{_tail(self.nodes[0].log)}") from None

    def settle(self, world: int, steps: int) -> list[dict]:
        """Tops the fleet up to `world` nodes, and returns the next `steps` that all commit."""
        while len(self.nodes) < world:
            self.start()
        began = time.time()

        def in_a_row():
            last = [node.steps(after=began)[-steps:] for node in self.nodes]
            whole = all(len(s) == steps and all(e["world"] == world for e in s) for s in last)
            return whole and last[0]

        return self.wait(in_a_row, f"{steps} steps on {world} nodes")


def _tail(log: Path) -> str:
    return log.read_text(errors="replace")[-3000:]
