"""The agent as the first process of a real PID namespace, as in a container."""

import os
import pty
import signal
import subprocess
from pathlib import Path

import pytest
from containers import Mount, descendants, frozen, name_of, owned_folder
from harness import BIN, PATIENCE_S, EventLog, environment, exported, wait_for
from needs import need_namespaces


@pytest.fixture
def work(scratch):
    return owned_folder(scratch / "work")


@pytest.fixture
def agent(start, work, job):
    def agent(*arguments, **variables):
        mounts = [Mount(work, "/work"), Mount(job, "/job.json", True)]
        command = ["elastic-agent", "--work-dir", "/work", "--node-id", "one", *arguments]
        return start(command, mounts=mounts, variables=variables | {"TMPDIR": "/work"})

    return agent


def test_sigterm_saves_and_leaves_nothing_of_the_private_etcd(agent, work, reference):
    events = EventLog(work / "events/one.jsonl")
    first = agent("/job.json")
    first.wait_until(lambda: events("step"), "a step")
    assert list(work.glob("elastic-etcd-*/data"))
    with frozen(first.named("elastic-train")):
        first.signal(signal.SIGTERM)
        first.wait_output("leaving after this step")
    first.wait_exit(75)
    assert not list(work.glob("elastic-etcd-*"))

    agent("/job.json").wait_exit(0)
    assert [event["step"] for event in events("step")] == list(range(1, 129))
    assert exported(work) == reference


def test_orphans_are_collected(agent):
    # The subshell ends at once, so the sleep falls to process 1. A zombie would stay in /proc.
    script = "pid=$(sleep 0.1 >/dev/null & echo $!); while [ -e /proc/$pid ]; do sleep 0.02; done"
    agent("--no-python", "sh", "-c", script).wait_exit(0)


def test_the_janitor_clears_up_after_a_worker(agent):
    script = "mkdir /work/once && { setsid tail -f /dev/null & }; exec sleep 1000"
    container = agent("--no-python", "sh", "-c", script)
    container.wait_until(lambda: container.named("tail"), "the worker's child")
    (worker,) = container.wait_until(lambda: container.named("sleep"), "the worker")
    os.kill(worker, signal.SIGKILL)
    container.wait_until(lambda: not container.named("tail"), "its end")
    assert container.exit_code is None


def test_bad_input_keeps_its_exit_code(agent):
    assert "no-such.json" in agent("no-such.json").wait_exit(2)


def test_a_signal_is_not_lost_before_the_agent_has_handlers(agent, work):
    """The kernel would drop it for process 1, and the container would have to be killed."""
    os.mkfifo(work / "pipe.json")
    (work / "pipe.json").chmod(0o666)
    container = agent("/work/pipe.json")
    with (work / "pipe.json").open("w"):
        container.signal(signal.SIGTERM)
        container.wait_exit(128 + signal.SIGTERM)


def test_process_one_does_not_show_the_secret(agent):
    secret = "0123456789abcdef-secret"
    container = agent("--no-python", "sleep", "1000", ELASTIC_SECRET=secret, OTHER="kept")
    container.wait_until(lambda: container.named("sleep"), "the worker")
    shown = Path(f"/proc/{container.pid}/environ").read_text()
    assert "OTHER=kept" in shown
    assert secret not in shown


def test_one_ctrl_c_on_a_terminal_counts_once(scratch):
    need_namespaces()
    keyboard, terminal = pty.openpty()
    command = ["unshare", "--pid", "--mount-proc", "--kill-child", "setsid", "--ctty"]
    command += [BIN / "elastic-agent", "--work-dir", scratch, "--no-python", "sleep", "1000"]
    with (scratch / "log").open("w") as log:
        process = subprocess.Popen(command, stdin=terminal, stderr=log, env=environment())
    try:
        wait_for(lambda: "sleep" in map(name_of, descendants(process.pid)), "the worker")
        # Two signals often merge into one, so the output alone would seldom show a second.
        init, *others = descendants(process.pid)
        assert os.tcgetpgrp(keyboard) == init
        assert init not in map(os.getpgid, others)
        os.write(keyboard, b"\x03")
        assert process.wait(PATIENCE_S) == 75
    finally:
        process.kill()
        process.wait()
        os.close(keyboard)
        os.close(terminal)
    assert "SIGINT" in (scratch / "log").read_text()
    assert "interrupted again" not in (scratch / "log").read_text()
