"""Nodes that freeze, workers that hang or lag, and replicas that change by themselves."""

import os
import signal
import time

import pytest
from harness import assert_unbroken, checkpoints, on_both_devices, stop_process, wait_for


def test_a_frozen_node_commits_and_deletes_nothing_on_waking(toy):
    toy.configure(epochs=1_000_000, every_steps=10, keep=3)
    frozen, *others = toy.start_group(3, "--nodes", "1:3", "--heartbeat-timeout", 1)
    frozen.signal_all(signal.SIGSTOP)
    others[0].wait_training(2)
    left_at = others[0].step

    def later_saves():
        return [event for event in others[0].events("checkpoint") if event["step"] > left_at + 50]

    others[0].wait_until(lambda: len(later_saves()) >= 3, "several saves")
    # Their agents live on, so the woken node gets no group of its own, in which it would save.
    for node in others:
        stop_process(node.worker_pids[0])
    kept = checkpoints(toy.work)[-3:]
    assert len(kept) == 3
    frozen.signal_all(signal.SIGCONT)
    evicted = frozen.wait_event("evicted")
    frozen.wait_until(
        lambda: any(e["time"] > evicted["time"] for e in frozen.events("generation", world=3)),
        "a seat",
    )
    assert checkpoints(toy.work)[-3:] == kept
    for node in others:
        os.kill(node.worker_pids[0], signal.SIGCONT)
    frozen.wait_training(3)
    assert not [e for e in frozen.events("step") if left_at < e["step"] <= left_at + 50]
    toy.check_against_reference()


def test_a_newer_checkpoint_wins_over_a_woken_nodes_memory(toy):
    toy.configure(epochs=1_000_000, every_steps=10)
    frozen, *others = toy.start_group(3, "--nodes", "2:3", "--heartbeat-timeout", 1)
    frozen.signal_all(signal.SIGSTOP)
    others[0].wait_training(2)
    stale = others[0].step
    others[0].wait_until(
        lambda: any(e["step"] > stale for e in others[0].events("checkpoint")), "a save"
    )
    for node in others:
        node.kill()
    newcomer = toy.start("--nodes", "2:3")
    frozen.signal_all(signal.SIGCONT)
    newcomer.wait_training(2)
    assert frozen.wait_event("restored", source="checkpoint")["step"] > stale
    assert newcomer.events("step")[0]["step"] > stale
    assert len(frozen.worker_pids) == 1
    toy.check_against_reference()


@pytest.mark.slow
def test_when_every_node_is_frozen_past_all_timeouts_nobody_is_given_up(toy):
    timeouts = ["--heartbeat-timeout", 1, "--hang-timeout", 5, "--join-timeout", 8]
    nodes = toy.start_group(3, "--nodes", "3", *timeouts)
    for node in nodes:
        node.signal_all(signal.SIGSTOP)
    time.sleep(11)  # the fault itself: longer than the lease too
    for node in nodes:
        node.signal_all(signal.SIGCONT)
    for node in nodes:
        node.wait_event("evicted")
    resumed = time.time()
    for node in nodes:
        node.wait_until(lambda n=node: n.events("step")[-1]["time"] > resumed + 4, "lasting work")
        assert_unbroken(node)
        assert not node.events("waiting")
    toy.check_against_reference()


@on_both_devices
@pytest.mark.parametrize("point", ["step-begun", "step-summed", "frozen"])
@pytest.mark.threads
def test_a_hung_worker_is_replaced_and_not_those_that_wait_for_it(toy, point):
    *others, hung = toy.start_group(3, "--nodes", "2:3", "--hang-timeout", 3)
    if point == "frozen":
        os.kill(hung.worker_pids[0], signal.SIGSTOP)
    else:
        hung.arm(f"{point} hang")
    assert "made no progress for 3 s" in hung.wait_event("worker_exited")["reason"]
    hung.wait_training(3)
    for node in others:
        assert_unbroken(node)
        assert f"node {hung.name} lost a worker, which made no" in str(node.events("generation"))
    toy.check_against_reference()


def test_a_stall_of_every_rank_at_once_costs_no_step(toy):
    nodes = toy.start_group(3, "--nodes", 3, "--hang-timeout", 2)
    toy.hold_after(nodes[0].step + 200)
    for node in nodes:
        node.wait_output("so it gets 20 s")
    toy.release()
    for node in nodes:
        node.wait_training(3)
        assert_unbroken(node)


def test_a_lone_worker_that_hangs_is_replaced(toy):
    toy.configure(epochs=1_000_000, every_steps=10)
    (node,) = toy.start_group(1, "--hang-timeout", 2)
    node.wait_event("checkpoint")
    node.arm("step-begun hang")
    node.wait_event("restored", source="checkpoint")
    assert "made no progress for 2 s" in node.output


def test_a_worker_that_waits_for_more_nodes_is_not_hung(toy):
    first, second = toy.start_group(2, "--nodes", "2", "--hang-timeout", 2)
    second.kill()
    first.wait_output("waiting for more nodes")
    since = time.time()
    wait_for(lambda: time.time() > since + 3, "the hang timeout to pass")
    toy.start("--nodes", "2").wait_training(2)
    assert_unbroken(first)


def test_a_slow_rank_is_named_and_gets_less_work_until_it_recovers(toy):
    toy.configure(epochs=1_000_000, micro_seconds=0.005)
    first, slow = toy.start_group(2, "--nodes", 2)
    order = slow.arm("step-computed slow")
    named = first.wait_event("straggler", node=slow.name)
    assert named["slowness"] >= 2
    first.wait_until(lambda: f"rank 1 on node {slow.name} takes" in first.output, "a warning")
    slow.wait_until(lambda: slow.events("step")[-1]["micro_batches"] < 3, "a smaller share")
    first.wait_until(lambda: first.events("step")[-1]["micro_batches"] > 3, "a larger share")
    order.unlink()
    first.wait_event("caught_up", node=slow.name)
    assert len(first.events("generation")) == 1
    toy.check_against_reference()


@on_both_devices
@pytest.mark.parametrize("rank", [0, 2])
@pytest.mark.threads
def test_a_flipped_bit_is_named_and_repaired_from_the_majority(toy, rank):
    nodes = toy.start_group(3, "--nodes", 3)
    nodes[rank].arm("step-begun flip")
    found = nodes[0].wait_event("corruption")
    assert (found["node"], found["rank"]) == (nodes[rank].name, rank)
    assert nodes[rank].wait_event("restored", source="peer")["step"] == found["step"]
    for node in nodes:
        node.wait_training(3)
        assert_unbroken(node)
        assert len(node.events("generation")) == 1
    toy.check_against_reference()


def test_a_worker_that_no_repair_helps_fails_and_the_others_go_on(toy):
    nodes = toy.start_group(2, "--nodes", "2:3")
    odd = toy.start("--nodes", "2:3", "--max-restarts", 0, TOY_ADOPTS_WRONGLY=1)
    odd.wait_exit(1)
    assert "has differed from the majority's 3 times" in odd.output
    for node in nodes:
        node.wait_training(2)
        assert_unbroken(node)
    toy.check_against_reference()


@pytest.mark.parametrize("saves", [True, False])
def test_with_no_majority_all_go_back(toy, saves):
    toy.configure(epochs=1_000_000, every_steps=40 if saves else 0)
    nodes = toy.start_group(2, "--nodes", 2)
    nodes[0].wait_until(
        lambda: nodes[0].step > 100 and (not saves or checkpoints(toy.work)), "work"
    )
    nodes[0].arm("step-begun flip")
    for node in nodes:
        found = node.wait_event("corruption", node=None)
        if saves:
            assert node.wait_event("restored", source="checkpoint")["step"] <= found["step"]
        else:
            node.wait_until(lambda n=node: len(n.events("step", step=1)) == 2, "a new beginning")
        node.wait_until(lambda n=node, f=found: n.step > f["step"], "the lost steps")
        assert len(node.worker_pids) == (1 if saves else 2)
    toy.check_against_reference()


def test_replicas_that_part_at_every_try_fail_the_job(toy):
    toy.configure(epochs=1_000_000, every_steps=10)
    nodes = [toy.start("--nodes", 2), toy.start("--nodes", 2, TOY_STRAY_AT=200)]
    for node in nodes:
        node.wait_exit(3)
        assert "the replicas have parted 3 times after step 200" in node.output
    assert max(int(path.name.split("-")[1]) for path in checkpoints(toy.work)) < 200


@pytest.mark.parametrize(
    ("point", "rank"),
    [("step-summed", 0), ("step-summed", 2), ("vote-half-told", 0), ("step-voted", 1)],
)
def test_a_rank_dies_between_the_sum_and_the_commit(toy, point, rank):
    nodes = toy.start_group(3, "--nodes", "2:3")
    victim = nodes.pop(rank)
    victim.arm(f"{point} kill")
    victim.wait_event("worker_exited")
    victim.wait_training(3)
    for node in nodes:
        assert_unbroken(node)
    toy.check_against_reference()


@pytest.mark.parametrize("point", ["recovery-connected", "recovery-compared", "recovery-copying"])
@pytest.mark.parametrize("rank", [0, 1])
def test_a_rank_dies_during_a_recovery_even_the_one_that_sends(toy, point, rank):
    nodes = toy.start_group(2, "--nodes", "1:3")
    victim = nodes.pop(rank)
    victim.arm(f"{point} kill")
    joiner = toy.start("--nodes", "1:3")
    victim.wait_event("worker_exited")
    joiner.wait_training(3)
    assert_unbroken(nodes[0])
    assert_unbroken(joiner)
    toy.check_against_reference()
