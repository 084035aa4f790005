"""Draining, and the terminal."""

import os
import pty
import signal
import subprocess

import pytest
from harness import (
    BIN,
    assert_unbroken,
    environment,
    exported,
    local_events,
    on_both_devices,
    run,
    stop_process,
    wait_for,
)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1])
@pytest.mark.threads
def test_a_drained_node_leaves_at_a_step_boundary(toy, number):
    leaver, stayer = toy.start_group(2, "--nodes", "1:2")
    leaver.signal(number)
    leaver.wait_exit(75)
    assert "the job goes on" in leaver.output
    stayer.wait_training(1)
    assert stayer.events("step", world=1)[0]["step"] == leaver.step + 1
    assert f"left on {number.name}" in stayer.events("generation")[-1]["reason"]
    assert_unbroken(stayer)
    toy.check_against_reference()


@on_both_devices
def test_when_all_drain_the_next_run_starts_at_their_last_step(toy):
    nodes = toy.start_group(3, "--nodes", "2:3")
    nodes[0].wait_training(3)
    for node in nodes:
        node.signal(signal.SIGTERM)
    for node in nodes:
        node.wait_exit(75)
    assert any("To resume, run the same command again" in node.output for node in nodes)
    last = max(node.step for node in nodes)
    (successor,) = toy.start_group(1)
    assert successor.events("restored", source="checkpoint", step=last)
    toy.check_against_reference()


@pytest.mark.slow
def test_when_all_drain_a_save_may_take_most_of_the_grace_time(cluster, reference):
    options = ["--nodes", 2, "--set", "checkpoint.every_steps=0", "--hang-timeout", 1]
    cluster.hold_after(16)
    nodes = cluster.start_group(2, *options)
    for node in nodes:
        node.arm("save-writing slow")
    for node in nodes:
        node.signal(signal.SIGTERM)
    cluster.release()
    for node in nodes:
        node.wait_exit(75)
        assert len(node.worker_pids) == 1
    successor = cluster.start()
    successor.wait_exit()
    assert successor.events("step")[0]["step"] == max(node.step for node in nodes) + 1
    assert exported(cluster.work) == reference


def test_the_last_holder_saves_even_without_etcd(toy, etcd):
    etcd.start_empty()
    lost, holder = toy.start_group(2, "--nodes", "1:2", "--etcd", etcd.url)
    holder.wait_training(2)
    etcd.kill()
    lost.kill()
    toy.check_against_reference()
    assert holder.events("checkpoint", step=holder.step)


def test_a_worker_that_overruns_the_grace_time_is_killed(toy):
    toy.hold_after(5)
    node = toy.start("--grace", 0.2)
    node.wait_event("step", step=5)
    stop_process(node.worker_pids[-1])
    node.signal(signal.SIGTERM)
    node.wait_exit(75)
    assert "grace time" in node.output


def test_a_second_ctrl_c_exits_at_once(toy):
    toy.hold_after(5)
    node = toy.start("--grace", 3600)
    node.wait_event("step", step=5)
    node.signal(signal.SIGINT)
    node.wait_output("Ctrl-C again")
    node.signal(signal.SIGINT)
    node.wait_exit(75)


@pytest.mark.threads
def test_a_lone_trainer_saves_on_sigterm_and_resumes(tmp_path, job, reference):
    work = tmp_path / "work"
    command = [BIN / "elastic-train", job, "--work-dir", work, "--threads", "1"]
    with subprocess.Popen(command, env=environment()) as trainer:
        wait_for(lambda: local_events(work)("step"), "the first step")
        trainer.terminate()
    assert trainer.returncode == 75
    run("elastic-train", job, "--work-dir", work)
    assert [event["step"] for event in local_events(work)("step")] == list(range(1, 33))
    assert exported(work) == reference


@pytest.mark.slow
def test_progress_is_one_line_on_a_terminal_and_plain_lines_elsewhere(tmp_path, job):
    command = [BIN / "elastic-agent", job, "--set", "epochs=1", "--work-dir"]
    plain = run(*command, tmp_path / "plain").stderr
    assert "\r" not in plain
    assert "\033" not in plain
    assert "step 16/16" in plain

    reader, terminal = pty.openpty()
    drawn = b""
    with subprocess.Popen([*command, tmp_path / "drawn"], stderr=terminal, env=environment()):
        os.close(terminal)
        try:
            while block := os.read(reader, 4096):
                drawn += block
        except OSError:  # how a terminal says that its last writer has gone
            pass
    os.close(reader)
    redraws = [part for part in drawn.split(b"\r") if b"images/s" in part]
    assert redraws
    assert not any(b"\n" in part for part in redraws)
