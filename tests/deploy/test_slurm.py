"""The batch script with real agents and its own real etcd, but doubles of srun and scontrol."""

import os
import signal
import subprocess

import pytest
from containers import PATH, Mount, descendants, frozen, name_of
from harness import ROOT, EventLog, exported
from needs import program
from network import HUB


class Batch:
    """Two nodes of a Slurm job, in a container that stands for the cluster."""

    def __init__(self, start, folder, job):
        self.start, self.folder, self.job = start, folder, job
        self.events = EventLog(folder / "run/events/node0.jsonl")

    def submit(self, *arguments, **variables):
        mounts = [Mount(self.folder, "/shared"), Mount(self.folder, "/tmp")]
        mounts += [Mount(self.job, "/job.json"), Mount(ROOT / "deploy/slurm", "/deploy", True)]
        mounts += [Mount(ROOT / "tests/deploy/slurm", "/doubles", True)]
        usual = {"PATH": f"/doubles:/opt/build/bin:{PATH}", "DOUBLE": "/shared"}
        usual |= {"SLURM_JOB_ID": 7, "SLURM_JOB_NUM_NODES": 2, "SLURM_CPUS_PER_TASK": 1}
        usual |= {"ELASTIC_WORK_DIR": "run", "ELASTIC_NODES": "2"}
        command = ["/deploy/train.sh", "/job.json", "--threads", "1", *arguments]
        options = {"mounts": mounts, "user": (0, 0), "cwd": "/shared"}
        self.script = self.start(command, variables=usual | variables, **options)
        return self.script

    def ctl(self, verb):
        command = ["bash", "-c", f"source /shared/run/slurm.env && elastic-ctl {verb}"]
        return self.start(command, mounts=[Mount(self.folder, "/shared")], user=(0, 0)).wait_exit()

    def wait_training(self):
        self.script.wait_until(lambda: self.events("step", world=2), "a step of both nodes")
        return frozen(self.script.named("elastic-train"))

    def task(self, node):
        inside = (self.folder / f"task-{node}").read_text().strip()
        for pid in self.script.named("bash"):  # others, such as etcd, may be ending
            with open(f"/proc/{pid}/status") as status:
                if f"NSpid:\t{pid}\t{inside}\n" in status:
                    return pid
        raise AssertionError(f"task {node} is not running")

    def signal_tasks(self, number):
        for node in (0, 1):
            os.kill(self.task(node), number)
        self.script.wait_until(lambda: self.script.output.count("leaving after") == 2, "both")

    @property
    def requests(self):
        path = self.folder / "scontrol"
        return path.read_text().splitlines() if path.exists() else []


@pytest.fixture
def batch(start, scratch, job):
    program("openssl")
    return Batch(start, scratch, job)


def test_the_time_limit_requeues_and_a_lost_node_does_not_hide_the_end(batch, network, reference):
    script = batch.submit(ELASTIC_NODES="1:2")
    with batch.wait_training():
        url = f"https://{HUB}:20014"
        (folder,) = (batch.folder / "run/slurm").iterdir()
        curl = [*network.hub.prefix, program("curl"), "--fail", "--noproxy", "*", f"{url}/version"]
        curl += ["--cacert", folder / "etcd.crt"]
        assert subprocess.run(curl, capture_output=True).returncode != 0
        curl += ["--cert", folder / "etcd.crt", "--key", folder / "etcd.key"]
        assert subprocess.run(curl, capture_output=True).returncode == 0
        assert (batch.folder / "run").stat().st_mode & 0o777 == 0o700
        (etcd,) = script.named("etcd")
        with open(f"/proc/{etcd}/environ") as variables:
            assert "ETCD_UNSUPPORTED_ARCH=arm64" in variables.read()
        assert folder.stat().st_mode & 0o077 == 0
        assert "node1" in batch.ctl("status")
        batch.signal_tasks(signal.SIGUSR1)
    script.wait_exit(75)
    assert batch.requests == ["requeue 7"]
    assert not list(batch.folder.glob("tmp.*"))

    batch.events = EventLog(batch.events.path)
    script = batch.submit(ELASTIC_NODES="1:2", SLURM_RESTART_COUNT=1)
    with batch.wait_training():
        (agent,) = (pid for pid in descendants(batch.task(1)) if name_of(pid) == "elastic-agent")
        os.kill(agent, signal.SIGKILL)
    script.wait_exit(0)
    assert batch.requests == ["requeue 7"]
    assert batch.events("step")[0]["step"] > 1
    assert exported(batch.folder / "run") == reference


def test_scancel_saves_and_does_not_requeue(batch):
    script = batch.submit()
    with batch.wait_training():
        # Depending on its version and settings, Slurm signals every process of the job.
        script.signal(signal.SIGTERM)
        for pid in script.named("etcd") + script.named("elastic-train"):
            os.kill(pid, signal.SIGTERM)
        batch.signal_tasks(signal.SIGTERM)
    script.wait_exit(75)
    assert batch.requests == []
    saved = batch.folder.glob(f"run/checkpoints/step-{batch.events('step')[-1]['step']:08}-*")
    assert list(saved)


def test_requeueing_has_a_limit(batch):
    script = batch.submit("--join-timeout", "0.5", ELASTIC_NODES="3", SLURM_RESTART_COUNT=100)
    assert "not requeued" in script.wait_exit(75)
    assert batch.requests == []


def test_a_taken_port_is_reported(batch, start, scratch):
    command = ["etcd", "--data-dir=/data/etcd", f"--listen-client-urls=http://{HUB}:20014"]
    command += [
        f"--advertise-client-urls=http://{HUB}:20014",
        "--listen-peer-urls=http://127.0.0.1:2380",
    ]
    start(command, mounts=[Mount(scratch, "/data")], user=(0, 0)).wait_output("serving")
    assert "address already in use" in batch.submit().wait_exit(1)


@pytest.mark.parametrize(("setting", "code"), [("epocs=1", 2), ("optimizer.lr=1e30", 3)])
def test_a_bad_or_failed_job_is_not_requeued(batch, setting, code):
    batch.submit("--set", setting).wait_exit(code)
    assert batch.requests == []
