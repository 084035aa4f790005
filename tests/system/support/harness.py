"""Runs the built programs as a user would, and reads what they leave behind."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from base64 import b64decode
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[3]
BIN = Path(os.environ.get("ELASTIC_TEST_BIN", ROOT / "build/bin")).resolve()
UNDER_TSAN = BIN.parent.name == "build-threads"
UNDER_ASAN = BIN.parent.name == "build-sanitize"
TOY_BIN = BIN.parent / "tests/toy"
DOUBLE_MODULES = BIN.parent / "tests/double-modules"
DOUBLE_LIBRARY = BIN.parent / "tests"  # its folder
DATA = ROOT / "tests/data"
SCRIPTS = ROOT / "tests/system/support/scripts"
SHARED = ROOT.parent / "shared/data"  # other people's data, if it lies beside the checkout
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
PATIENCE_S = 120  # only ever reached by a failing test
# For GLIBC_TUNABLES. Each large tensor would get fresh pages, which takes longer than arithmetic.
KEEP_MEMORY = (
    "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=0x400000000:glibc.malloc.hugetlb=1"
)


# For a test that is to run on CPUs, and again on the CUDA path over the double.
on_both_devices = pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=pytest.mark.slow)]
)


def environment(**extra):
    kept = {key for key in os.environ if not key.startswith("ELASTIC_")} | {"ELASTIC_MODULE_PATH"}
    kept -= {
        "INVOCATION_ID",
        "KUBERNETES_SERVICE_HOST",
        "SLURM_RESTART_COUNT",
    }  # signs of a restart
    clean = {key: value for key, value in os.environ.items() if key in kept}
    return clean | {key: str(value) for key, value in extra.items()}


def run(program, *arguments, expect=0, cwd=None, timeout=PATIENCE_S, **variables):
    command = [BIN / program, *map(str, arguments)]
    result = subprocess.run(
        command,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        cwd=cwd,
        env=environment(**variables),
        timeout=timeout,
    )
    assert expect in (result.returncode, None), result.stdout + result.stderr
    return result


def wait_for(condition, what):
    deadline = time.monotonic() + PATIENCE_S
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.005)
    return value


def stop_process(pid):
    """Returns once every thread has stopped, which is some time after the signal was sent."""
    os.kill(pid, signal.SIGSTOP)

    def is_stopped(thread):
        try:
            return (thread / "stat").read_text().rpartition(")")[2].split()[0] == "T"
        except (FileNotFoundError, ProcessLookupError):
            return True  # it has ended

    wait_for(lambda: all(map(is_stopped, Path(f"/proc/{pid}/task").iterdir())), f"{pid} to stop")


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def processes_naming(path):
    """The processes with `path` in their command line, as {pid: arguments}."""
    found = {}
    for entry in Path("/proc").glob("[0-9]*"):
        try:
            arguments = (entry / "cmdline").read_bytes().decode(errors="replace").split("\0")
        except OSError:
            continue
        if any(str(path) in argument for argument in arguments):
            found[int(entry.name)] = arguments
    return found


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def exported(source):
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder) / "weights.safetensors"
        run("elastic-ckpt", "export", source, out)
        return out.read_bytes()


def checkpoints(work):
    return sorted((work / "checkpoints").glob("step-*"))


def contents(folder):
    """Every file that a user would miss, with its bytes.

    It stays out of .locks, which the private etcd's keeper may still be clearing.
    """
    found = {}
    for path in folder.glob("*"):
        if path.is_file():
            found[path] = path.read_bytes()
        elif path.name != ".locks" and not path.is_symlink():
            found |= contents(path)
    return found


class EventLog:
    """Follows an events file from where it ended when this was made, through rotations."""

    def __init__(self, path, from_start=False):
        self.path = path
        self.offset = path.stat().st_size if path.exists() and not from_start else 0
        self.seen = []
        self.opening = b""
        if self.offset:
            with path.open("rb") as file:
                self.opening = file.read(32)

    def _read(self, file):
        file.seek(self.offset)
        whole_lines = file.read().split(b"\n")[:-1]
        self.offset += sum(len(line) + 1 for line in whole_lines)
        self.seen += map(json.loads, whole_lines)

    def __call__(self, kind, **fields):
        with contextlib.suppress(FileNotFoundError), self.path.open("rb") as file:
            opening = file.read(32)  # it has a time, which tells one file from the next
            if not opening.startswith(self.opening):
                with contextlib.suppress(FileNotFoundError), open(f"{self.path}.1", "rb") as old:
                    if old.read(32) == self.opening:
                        self._read(old)
                self.offset = 0
            self.opening = opening
            self._read(file)
        return [e for e in self.seen if e["event"] == kind and fields.items() <= e.items()]


def local_events(work):
    return EventLog(work / "events/local.jsonl", from_start=True)


class Node:
    """One agent process."""

    def __init__(self, name, command, work, log, variables):
        self.name, self.log = name, log
        self.events = EventLog(work / f"events/{name}.jsonl")
        with log.open("w") as output:
            self.process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=environment(**variables),
            )

    @property
    def output(self):
        return self.log.read_text()

    @property
    def warnings(self):
        return [line for line in self.output.splitlines() if "warning" in line]

    @property
    def step(self):
        steps = self.events("step")
        return steps[-1]["step"] if steps else 0

    @property
    def held_step(self):
        """A survivor that missed the last vote gets that step from a peer, and logs no `step`."""
        return max([self.step, *(e["step"] for e in self.events("restored", source="peer"))])

    @property
    def worker_pids(self):
        return [event["pid"] for event in self.events("worker_started")]

    def wait_until(self, condition, what):
        def check():
            exited = self.process.poll() is not None
            value = condition()
            assert value or not exited, f"{self.name} exited before {what}:\n{self.output}"
            return value

        return wait_for(check, f"{what} on {self.name}")

    def wait_event(self, kind, **fields):
        return self.wait_until(lambda: self.events(kind, **fields), f"{kind} {fields}")[-1]

    def wait_output(self, text):
        self.wait_until(lambda: text in self.output, repr(text))

    def wait_training(self, world):
        """Waits for a further step to be committed by `world` workers."""
        after = self.step
        self.wait_until(
            lambda: self.step > after and self.events("step")[-1]["world"] == world,
            f"a step with {world} workers",
        )

    def wait_exit(self, expect=0):
        assert self.process.wait(PATIENCE_S) == expect, self.output

    def signal(self, number):
        self.process.send_signal(number)

    def signal_all(self, number):
        """The agent and its newest worker."""
        os.kill(self.worker_pids[-1], number)
        self.signal(number)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def arm(self, order):
        """Gives the newest worker an order for a fault point; returns the file that holds it."""
        draft = self.log.with_suffix(".order")
        draft.write_text(order)
        return draft.replace(self.log.parent / str(self.worker_pids[-1]))

    def kill_worker(self):
        os.kill(self.worker_pids[-1], signal.SIGKILL)


class Cluster:
    """Agents that share a job file and a work folder."""

    def __init__(self, folder, job, programs=BIN, **variables):
        self.folder, self.job, self.programs, self.variables = folder, job, programs, variables
        self.work, self.gate = folder / "work", folder / "last-step"
        self.nodes = []

    def words(self, options):
        return [self.job, "--threads", "1", *options]

    def start(self, *options, name=None, prefix=(), **variables):
        name = name or f"n{len(self.nodes)}"
        options = ["--work-dir", self.work, "--node-id", name, *map(str, options)]
        command = [*prefix, self.programs / "elastic-agent", *self.words(options)]
        return self.run(command, name, **variables)

    def run(self, command, name="unnamed", /, **variables):
        log = self.folder / f"agent-{len(self.nodes)}.log"
        variables = (
            {"NCCL_HOSTID": name, "ELASTIC_FAULT_DIR": self.folder} | self.variables | variables
        )
        self.nodes.append(Node(name, command, self.work, log, variables))
        return self.nodes[-1]

    def start_group(self, count, *options):
        """Starts nodes and waits until all of them train; returns them by rank."""
        nodes = {node.name: node for node in [self.start(*options) for _ in range(count)]}
        for node in nodes.values():
            node.wait_event("step", world=count)
        return [nodes[name] for name in node.events("generation")[-1]["members"]]

    def hold_after(self, step):
        """Workers compute no later step until `release`, so the job cannot end before a fault."""
        draft = self.gate.with_suffix(".new")
        draft.write_text(str(step))
        draft.replace(self.gate)

    def release(self):
        self.hold_after(2**62)

    def close(self):
        for node in self.nodes:
            node.kill()
            print(f"--- {node.name}\n{node.output}")
        wait_for(lambda: not processes_naming(self.work), "workers and the private etcd to end")
        for node in self.nodes:
            assert "Sanitizer" not in node.output
            assert "runtime error" not in node.output
            assert "internal error" not in node.output
            assert "CUDA double: rule" not in node.output


class Scripted(Cluster):
    """Agents that run a script."""

    def __init__(self, folder, script, *arguments, **variables):
        super().__init__(folder, script, **({"PYTHON_EXEC": sys.executable} | variables))
        self.arguments = arguments

    def words(self, options):
        return [*options, self.job, *map(str, self.arguments)]


class Toy(Cluster):
    """Runs toy_worker.c, whose epochs have 50 steps of about a millisecond."""

    MODEL_KEYS = ("layers", "layer_values", "jump_every", "ballast_bytes")

    def __init__(self, folder):
        super().__init__(folder, folder / "toy.json", TOY_BIN, TOY_GATE=folder / "gate")
        self.gate = folder / "gate"  # the toy's own, which also sets its pace
        self.configure(epochs=1_000_000)
        self.release()

    def configure(self, **job):
        self.job.write_text(json.dumps(job))
        self.model = {key: job[key] for key in self.MODEL_KEYS if key in job}

    def reference(self, epochs):
        """Trains alone and undisturbed; returns its work folder."""
        job, work = self.folder / "reference.json", self.folder / "reference"
        job.write_text(json.dumps(self.model | {"epochs": epochs}))
        run(self.programs / "elastic-train", job, "--work-dir", work)
        return work

    def check_against_reference(self):
        """Stops the job, finishes its epoch, and compares everything with an undisturbed run."""
        live = [node for node in self.nodes if node.process.poll() is None]
        for node in live:
            node.signal(signal.SIGTERM)
        for node in live:
            node.wait_exit(75)
        epochs = max(node.step for node in self.nodes) // 50 + 2
        manifest = json.loads((checkpoints(self.work)[-1] / "manifest.json").read_text())
        assert manifest["step"] >= max(node.step for node in live)
        self.finish_alone(epochs)
        self.check_results(epochs)

    def finish_alone(self, epochs):
        job = self.folder / "finish.json"
        job.write_text(json.dumps(self.model | {"epochs": epochs, "accept_changes": True}))
        run(self.programs / "elastic-train", job, "--work-dir", self.work)

    def check_results(self, epochs):
        reference = self.reference(epochs)
        assert exported(self.work) == exported(reference)
        for kind in ("step", "evaluation"):
            losses = {e["step"]: e.get("loss") for e in local_events(reference)(kind)}
            for node in self.nodes:
                assert all(e.get("loss") == losses[e["step"]] for e in node.events(kind))


class Etcd:
    """An etcd of the test's own, as a user would bring with --etcd."""

    def __init__(self, folder, host="127.0.0.1", prefix=()):
        self.folder, self.prefix, self.process, self.starts = folder, prefix, None, 0
        self.url = f"http://{host}:{free_port()}"

    def start_empty(self):
        self.starts += 1
        peer = f"http://127.0.0.1:{free_port()}"
        command = [*self.prefix, "etcd", "--data-dir", self.folder / f"etcd-{self.starts}"]
        command += ["--listen-client-urls", self.url, "--advertise-client-urls", self.url]
        command += ["--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer]
        command += ["--initial-cluster", f"default={peer}", "--unsafe-no-fsync"]
        command += ["--heartbeat-interval", "10", "--election-timeout", "100"]
        with (self.folder / "etcd.log").open("a") as log:
            self.process = subprocess.Popen(
                command, stdout=log, stderr=log, env=environment(NO_PROXY="*")
            )

    def post(self, path, body):
        request = urllib.request.Request(f"{self.url}/{path}", body and json.dumps(body).encode())
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(request, timeout=PATIENCE_S) as reply:
            return reply.read().decode()

    def keys(self):
        """Every key, with its value decoded."""
        reply = json.loads(self.post("v3/kv/range", {"key": "AA==", "range_end": "AA=="}))
        pairs = ((b64decode(kv["key"]), b64decode(kv["value"])) for kv in reply.get("kvs", []))
        return {key.decode(): json.loads(value) for key, value in pairs}

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()


def assert_unbroken(node):
    """The node kept its workers, read no checkpoint, and neither lost nor repeated a step."""
    assert len(node.worker_pids) == len({e["local_rank"] for e in node.events("worker_started")})
    assert not node.events("restored", source="checkpoint")
    steps = [event["step"] for event in node.events("step")]
    assert steps == sorted(set(steps))
    copied = {event["step"] for event in node.events("restored", source="peer")}
    assert set(range(steps[0], steps[-1])) <= set(steps) | copied


def trace_of(prefix, pid="*"):
    """The calls that one process made to the CUDA double, as lists of words."""
    (path,) = prefix.parent.glob(f"{prefix.name}.{pid}")
    return [line.split() for line in path.read_text().splitlines()]
