"""Waits that no new generation would end: etcd is away, or all ranks wait for each other."""

import signal

import pytest
from harness import assert_unbroken, checkpoints, wait_for


@pytest.fixture
def without_etcd(toy, etcd):
    """Starts a group, and freezes etcd until the test thaws it."""
    etcd.start_empty()

    def start(count, *options):
        nodes = toy.start_group(count, "--etcd", etcd.url, "--heartbeat-timeout", 1, *options)
        etcd.process.send_signal(signal.SIGSTOP)
        return nodes

    return start


def saved_steps(toy):
    return [int(path.name.split("-")[1]) for path in checkpoints(toy.work)]


def lone_saves(nodes):
    return sum(node.output.count("by itself") for node in nodes)


@pytest.mark.parametrize("fault", ["killed", pytest.param("frozen", marks=pytest.mark.slow)])
def test_survivors_save_once_while_etcd_is_away_and_then_train_on(toy, etcd, without_etcd, fault):
    toy.configure(epochs=1_000_000, keep=1)
    toy.finish_alone(epochs=1)
    toy.configure(epochs=1_000_000, keep=1, accept_changes=True)
    *survivors, lost = without_etcd(3, "--nodes", "2:3")
    lost.signal_all(signal.SIGSTOP)
    if fault == "killed":
        lost.kill_worker()
        lost.kill()
    step = survivors[0].wait_event("checkpoint")["step"]
    assert step == survivors[0].step
    # The second survivor's turn comes, and it finds the first one's checkpoint.
    survivors[1].wait_output(f"step {step} is saved")
    assert lone_saves(survivors) == 1
    assert saved_steps(toy) == [50, step]  # nothing is pruned without etcd's word
    lost.kill()
    etcd.process.send_signal(signal.SIGCONT)
    for node in survivors:
        node.wait_training(2)
        assert len(node.worker_pids) == 1
        assert {event["step"] for event in node.events("restored", source="checkpoint")} <= {50}
    toy.check_against_reference()


@pytest.mark.slow
def test_a_signal_ends_the_wait_for_a_frozen_member_in_time_to_save(toy, without_etcd):
    survivor, lost = without_etcd(2, "--nodes", 2, "--grace", 5)
    lost.signal_all(signal.SIGSTOP)
    survivor.signal(signal.SIGTERM)
    survivor.wait_exit(75)
    assert saved_steps(toy) == [survivor.step]


def test_the_join_timeout_does_not_end_a_holder_that_cannot_save(toy):
    holder, lost = toy.start_group(2, "--nodes", 2, "--join-timeout", 3)
    folder = toy.work / "checkpoints"
    folder.rmdir()
    folder.touch()
    lost.kill()
    holder.wait_output("staying beyond --join-timeout")
    folder.unlink()
    folder.mkdir()
    toy.start("--nodes", 2)
    holder.wait_training(2)
    assert_unbroken(holder)


def stray(node):
    order = node.arm("step-begun stray")
    wait_for(lambda: not order.exists(), "the rank to stray")


QUICK = ("--hang-timeout", 4, "--heartbeat-timeout", 1)


def test_a_deadlocked_group_is_rebuilt_and_nobody_is_replaced(toy):
    first, second = nodes = toy.start_group(2, "--nodes", 2, *QUICK)
    stray(second)
    first.wait_output(f"node {second.name} waits for a stray collective")
    assert f"node {first.name} waits for the other ranks' sums" in first.output
    for node in nodes:
        node.wait_training(2)
        assert_unbroken(node)
    toy.check_against_reference()


@pytest.mark.slow
def test_a_group_that_keeps_deadlocking_saves_and_says_what_its_ranks_wait_for(toy):
    _, second = nodes = toy.start_group(2, "--nodes", 2, *QUICK)
    for _ in range(3):
        stray(second)
    for node in nodes:
        node.wait_exit(1)
        message = node.wait_event("error")["message"]
        assert f"deadlocked 3 times after step {node.step}" in message
        assert f"node {second.name} waits for a stray collective" in message
    assert saved_steps(toy) == [second.step]
