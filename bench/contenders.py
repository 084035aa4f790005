"""How Elastic Train, torchrun and torchft each start a node: one worker, of one thread."""

import contextlib
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from fleet import Fleet, Node, Process, children_of, wait_for
from harness import GLOO_SETTINGS, OURS, PEERS, Bench
from workload import Workload, unpacked_data

TORCHRUN = "torchrun, tuned"
TORCHFT = "torchft, tuned"

_PEER_VARIABLES = GLOO_SETTINGS | {
    "OMP_NUM_THREADS": "1",
    # A shared store would still hold the last round's addresses.
    "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",
    "TORCHFT_USE_OTEL": "false",
}


def environment(**extra: str) -> dict[str, str]:
    return {k: v for k, v in os.environ.items() if not k.startswith("ELASTIC_")} | extra


def processes_naming(path: Path) -> list[int]:
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            if bytes(path) in (entry / "cmdline").read_bytes():
                found.append(int(entry.name))
    return found


class _Helper:
    """A server in peers/. It answers with a line, and ends when its input does."""

    def __init__(self, script: str, log: Path):
        self._log = log
        with log.open("w") as errors:
            self._process = subprocess.Popen(
                [sys.executable, PEERS / script],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
                env=environment(**_PEER_VARIABLES),
            )

    def ask(self, **request) -> str:
        print(json.dumps(request, default=str), file=self._process.stdin, flush=True)
        answer = self._process.stdout.readline().strip()
        if not answer:
            raise RuntimeError(f"a peer's server has ended:\n{self._log.read_text()[-3000:]}")
        return answer

    def close(self) -> None:
        self._process.communicate()


class Launched(Fleet):
    """Nodes that are each started by a command."""

    def _run(self, command: list, log: Path, variables: dict[str, str]) -> int:
        with log.open("w") as output:
            process = subprocess.Popen(
                list(map(str, command)), stdout=output, stderr=output, env=variables
            )
        self._cleanup.callback(process.wait)
        self._cleanup.callback(process.kill)
        return process.pid


class _Agents(Launched):
    """elastic-agent with its default settings. The first one starts the private etcd."""

    def __init__(self, folder: Path, job: Path, nodes: str, build: Path):
        super().__init__(folder)
        self._command = [build / "bin/elastic-agent", job, "--nodes", nodes, "--work-dir", folder]
        self._command += ["--device", "cpu", "--threads", 1]
        self.variables: dict[str, str] = {}  # for the agents that start from now on
        self._cleanup.callback(wait_for, lambda: not processes_naming(folder), "etcd to end")

    def _launch(self, name, events, log):
        return self._run([*self._command, "--node-id", name], log, environment(**self.variables))


class _Torchruns(Launched):
    def __init__(self, folder: Path, job: Path, nodes: str, store: str, quick_heartbeat: bool):
        super().__init__(folder)
        self._job = job
        settings = "is_host=0,last_call_timeout=1,read_timeout=5"
        if quick_heartbeat:
            settings += ",keep_alive_interval=1,keep_alive_max_attempt=2"
        self._command = [sys.executable, "-m", "torch.distributed.run", "--nnodes", nodes]
        self._command += ["--rdzv-backend", "c10d", "--rdzv-endpoint", store]
        self._command += ["--rdzv-id", folder.name, "--rdzv-conf", settings]
        self._command += ["--local-addr", "127.0.0.1", "--log-dir", folder / "logs"]
        self._command += ["--monitor-interval", 0.05, "--max-restarts", 1000]

    def _launch(self, name, events, log):
        worker = [PEERS / "torchrun_worker.py", self._job, events, self.folder / "checkpoint.pt"]
        return self._run([*self._command, *worker], log, environment(**_PEER_VARIABLES))

    def kill(self, node: Node) -> None:
        """torchrun's workers would outlive it."""
        workers = []
        for pid in children_of(node.process.pid):
            with contextlib.suppress(ProcessLookupError):
                workers.append(Process(pid))
        super().kill(node)
        for worker in workers:
            worker.kill()
            self._cleanup.callback(worker.close)


class _Replicas(Fleet):
    def __init__(self, folder: Path, job: Path, least: int, nursery: _Helper):
        super().__init__(folder)
        self._job, self._nursery = job, nursery
        port = folder / "lighthouse.port"
        pid = nursery.ask(role="lighthouse", log=folder / "lighthouse.log", least=least, port=port)
        self._cleanup.callback(Process(int(pid)).close)
        self._port = wait_for(lambda: port.exists() and port.read_text(), "torchft's lighthouse")

    def _launch(self, name, events, log):
        request = {"name": name, "job": self._job, "events": events, "port": self._port}
        return int(self._nursery.ask(role="replica", log=log, **request))


class Contenders:
    """Makes fleets, and keeps the peers' servers, which are started when first needed."""

    def __init__(self, bench: Bench, data: Path | None = None):
        self.bench = bench
        self.data = data or unpacked_data(bench.scratch)
        self._helpers: dict[str, _Helper] = {}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for helper in self._helpers.values():
            helper.close()

    def _helper(self, script: str) -> _Helper:
        if script not in self._helpers:
            log = self.bench.scratch / f"{script}.log"
            self._helpers[script] = _Helper(script, log)
        return self._helpers[script]

    @contextlib.contextmanager
    def fleet(
        self, name: str, workload: Workload, least: int, most: int, quick_heartbeat: bool = True
    ) -> Iterator[Fleet]:
        """A fleet with no nodes yet. `quick_heartbeat` is for torchrun alone."""
        with tempfile.TemporaryDirectory(prefix="job-", dir=self.bench.scratch) as path:
            folder, nodes = Path(path), f"{least}:{most}"
            job = workload.write_job(folder / "job.json", self.data)
            if name == OURS:
                fleet = _Agents(folder, job, nodes, self.bench.build)
            elif name == TORCHRUN:
                store = self._helper("torchrun_store.py").ask()
                fleet = _Torchruns(folder, job, nodes, store, quick_heartbeat)
            else:
                nursery = self._helper("torchft_nursery.py")
                fleet = _Replicas(folder, job, least, nursery)
            with fleet:
                yield fleet


def torchft_if_installed() -> list[str]:
    if importlib.util.find_spec("torchft"):
        return [TORCHFT]
    print("SKIPPED: torchft, which is not installed\n", flush=True)
    return []
