"""Files, pipes and terminals that block, fail or vanish cost lines, and nothing else."""

import contextlib
import fcntl
import json
import os
import pty
import re
import shutil
import signal
import subprocess
import sys
import termios
from struct import pack

import pytest
from harness import (
    BIN,
    PATIENCE_S,
    EventLog,
    checkpoints,
    environment,
    processes_naming,
    run,
    wait_for,
)
from old_runs import write_events

# Lets a script take turns with its test, through files in the current folder.
TURNS = """
import os, sys, time
def turn(name):
    sys.stdout.flush()
    open(name + ".reached", "w").close()
    while not os.path.exists(name):
        time.sleep(0.01)
"""


def fill(fd):
    os.set_blocking(fd, False)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(fd, b"\n" * 4096)
    os.set_blocking(fd, True)


@pytest.fixture
def full_pipe():
    reader, writer = os.pipe()
    fill(writer)
    yield writer
    os.close(reader)
    os.close(writer)


@pytest.fixture
def broken_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    yield writer
    os.close(writer)


@pytest.fixture
def launch(tmp_path):
    """Starts an agent for a script, as node a."""
    with contextlib.ExitStack() as stack:

        def start(code, *options, **streams):
            command = [BIN / "elastic-agent", "--work-dir", tmp_path / "work", "--node-id", "a"]
            command += [*options, "--no-python", sys.executable, "-c", TURNS + code]
            agent = subprocess.Popen(command, cwd=tmp_path, env=environment(), **streams)
            stack.enter_context(agent)
            stack.callback(agent.kill)
            return agent

        yield start
    wait_for(lambda: not processes_naming(tmp_path), "the private etcd to end")


@pytest.fixture
def events(tmp_path):
    return EventLog(tmp_path / "work/events/a.jsonl")


def await_turn(folder, name):
    wait_for((folder / f"{name}.reached").exists, f"the script to reach {name}")


def saved_step(toy):
    return max((int(path.name.split("-")[1]) for path in checkpoints(toy.work)), default=0)


def test_a_blocked_events_file_holds_up_neither_training_nor_a_signal(toy):
    path = toy.work / "events/n0.jsonl"
    path.parent.mkdir(parents=True)
    os.mkfifo(path)
    with path.open("r+b", buffering=0) as fifo:
        fill(fifo.fileno())
        toy.hold_after(10)
        blocked, other = toy.start("--nodes", 2), toy.start("--nodes", 2)
        other.wait_event("step", step=10, world=2)
        toy.release()
        other.wait_event("step", step=200, world=2)
        blocked.signal(signal.SIGTERM)
        blocked.wait_exit(75)
    assert "the last events were not written" in blocked.output


def test_a_purged_events_folder_is_made_again(toy):
    toy.hold_after(10)
    (node,) = toy.start_group(1)
    node.wait_event("step", step=10)
    shutil.rmtree(toy.work / "events")
    toy.hold_after(20)
    node.wait_event("step", step=20)
    assert [event["step"] for event in node.events("step")] == list(range(1, 21))


def test_events_that_a_full_disk_refused_are_counted(toy):
    toy.hold_after(10)
    (node,) = toy.start_group(1)
    node.wait_event("step", step=10)
    path = toy.work / "events/n0.jsonl"
    path.rename(toy.folder / "kept")
    path.symlink_to("/dev/full")
    toy.hold_after(20)
    wait_for(lambda: "No space left on device" in node.output, "the warning")
    (toy.folder / "kept").replace(path)
    toy.hold_after(30)
    node.wait_event("step", step=30)
    lost = node.wait_event("output_lost", output="events")["lines"]
    assert lost + len(node.events("step")) == 30
    node.wait_output(f"events are being written again; {lost} line")


@pytest.mark.parametrize("console", ["full_pipe", "broken_pipe"])
@pytest.mark.parametrize("program", ["elastic-train", "elastic-agent"])
def test_a_job_finishes_whatever_its_console_does(toy, program, console, request):
    toy.configure(epochs=1)
    fd = request.getfixturevalue(console)
    command = [toy.programs / program, toy.job, "--work-dir", toy.work]
    subprocess.run(command, stdout=fd, stderr=fd, env=environment(), timeout=PATIENCE_S, check=True)
    assert saved_step(toy) == 50


@pytest.mark.parametrize("console", ["full_pipe", "broken_pipe"])
def test_a_workers_own_printing_is_not_held_up(launch, console, request):
    code = "for i in range(100000): print(i)\nsys.exit('last words')"
    agent = launch(code, stdout=request.getfixturevalue(console), stderr=subprocess.PIPE)
    said = agent.communicate(timeout=PATIENCE_S)[1].decode()
    assert agent.returncode == 1
    assert said.index("last words") < said.index("worker 0 exited with code 1")
    assert "lines of standard output were lost" in said


def test_what_overflows_the_queue_is_counted(launch, events, tmp_path):
    code = "for i in range(40000): os.write(1, b'%999d\\n' % i)\nturn('end')\nprint('the end')"
    agent = launch(code, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    await_turn(tmp_path, "end")
    first = agent.stdout.readline(), *(agent.stdout.readline() for _ in range(16000))
    assert [int(line) for line in first] == list(range(16001))
    (lost,) = wait_for(lambda: events("output_lost", output="stdout"), "the event")
    (tmp_path / "end").touch()
    *rest, last = agent.stdout.read().splitlines()
    assert agent.wait(PATIENCE_S) == 0
    assert last == b"the end"
    assert len(first) + len(rest) + lost["lines"] == 40000
    assert f"{lost['lines']} lines of standard output were lost" in agent.stderr.read().decode()


def test_a_terminal_stays_one_and_keeps_the_order_of_both_streams(launch):
    reader, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, pack("4H", 33, 111, 0, 0))
    code = "print(os.isatty(1), os.isatty(2), *os.get_terminal_size())\n"
    code += "for i in range(200): os.write(1 + i % 2, b'<%d>\\n' % i)"
    agent = launch(code, stdout=terminal, stderr=terminal)
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError):  # how a terminal says that its last writer has gone
        while block := os.read(reader, 4096):
            shown += block
    os.close(reader)
    assert agent.wait(PATIENCE_S) == 0
    assert b"True True 111 33\r\n" in shown
    assert re.findall(rb"<(\d+)>\r\n", shown) == [b"%d" % i for i in range(200)]


@pytest.mark.parametrize("trouble", ["full", "blocked"])
def test_a_log_file_that_fails_neither_stops_a_worker_nor_its_echo(launch, tmp_path, trouble):
    code = "turn('print')\nfor i in range(50000): print(i)"
    agent = launch(code, "--tee", "1", stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    await_turn(tmp_path, "print")
    (log,) = wait_for(lambda: list(tmp_path.glob("work/logs/*/*/0/stdout.log")), "the log")
    log.unlink()
    log.symlink_to("/dev/full") if trouble == "full" else os.mkfifo(log)
    (tmp_path / "print").touch()
    shown, said = agent.communicate(timeout=PATIENCE_S)
    assert agent.returncode == 0
    assert shown.decode().splitlines() == [f"[default0]:{i}" for i in range(50000)]
    assert b"workers' logs" in said


def test_a_long_events_file_is_rotated_and_still_told_whole(toy):
    def report():
        run("elastic-ctl", "report", "--work-dir", toy.work, toy.folder / "r.html")
        page = (toy.folder / "r.html").read_text()
        return json.JSONDecoder().raw_decode(page, page.index('{"job"'))[0]

    path = toy.work / "events/old.jsonl"
    write_events(path, 180_000, 200_000)
    before, size = report(), path.stat().st_size
    toy.hold_after(0)
    node = toy.start(name="old")
    history = path.with_name("old.jsonl.history")
    wait_for(lambda: history.exists() and path.with_name("old.jsonl.1").exists(), "the rotation")
    node.wait_event("generation")
    after = report()
    assert after["counts"]["steps"] == before["counts"]["steps"] == 180_000
    assert after["timeline"]["checkpoints"] == before["timeline"]["checkpoints"]
    assert len(after["timeline"]["loss"]) == len(before["timeline"]["loss"]) > 256
    for point, earlier in zip(after["timeline"]["loss"], before["timeline"]["loss"], strict=True):
        assert point == pytest.approx(earlier)
    assert history.stat().st_size + path.stat().st_size < size / 20
