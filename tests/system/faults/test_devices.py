"""Bad data and faulty devices, and telling one from the other."""

import re
import time

import pytest
from harness import (
    assert_unbroken,
    checkpoints,
    exported,
    local_events,
    on_both_devices,
    run,
    wait_for,
)


def admit(toy, members, **fault):
    """Adds a node to members that are held at a step. It has their state when this returns."""
    count = len(members) + 1
    node = toy.start("--nodes", f"{count - 1}:{count}", **fault)
    for each in [*members, node]:
        each.wait_event("generation", world=count)
    # An agent logs a generation before its worker has read it, so one step may not be enough.
    for patience_s in (1, 2, 4, 8):
        toy.hold_after(members[0].step + 1)
        until = time.monotonic() + patience_s
        wait_for(lambda t=until: node.events("restored") or time.monotonic() > t, "the join")
        if node.events("restored"):
            break
    node.wait_event("restored")
    return node


def start_with(toy, count, **fault):
    """Nodes that are held after an early step; the last has joined then, and has the fault."""
    toy.hold_after(1)
    sound = [toy.start("--nodes", f"{count - 1}:{count}") for _ in range(count - 1)]
    sound[0].wait_event("step")
    return [*sound, admit(toy, sound, **fault)]


def finish(toy, sound):
    toy.release()
    for node in sound:
        node.wait_exit()
        assert_unbroken(node)


def blamed(node):
    return {(event["kind"], event["node"]) for event in node.events("corruption")}


def train_alone(toy, name, expect=0):
    work = toy.folder / name
    return work, run(toy.programs / "elastic-train", toy.job, "--work-dir", work, expect=expect)


@on_both_devices
@pytest.mark.parametrize("count", [2, 3])
def test_a_device_that_gives_nans_is_named_and_costs_no_bit(toy, count, device):
    toy.configure(epochs=1)
    *sound, faulty = start_with(toy, count, TOY_NAN_FROM=20)
    finish(toy, sound)
    assert all(blamed(node) == {("not_finite", faulty.name)} for node in sound)
    assert "a NaN or an infinity" in faulty.wait_event("worker_exited")["reason"]
    faulty.wait_exit()
    assert len(faulty.events("quarantined", node=faulty.name, seconds=3600)) == 1
    toy.check_results(epochs=1)


def test_a_lone_worker_computes_a_passing_nan_again(toy):
    toy.configure(epochs=1)
    node = toy.start(TOY_NAN_ONCE_AT=20)
    finish(toy, [node])
    assert blamed(node) == {("not_finite", node.name)}
    toy.check_results(epochs=1)


def test_bad_data_is_saved_before_and_named_alike_at_any_world_size(toy):
    toy.configure(epochs=1, nan_at=20, every_steps=8, keep=1)
    nodes = [toy.start("--nodes", 3) for _ in range(3)]
    _, alone = train_alone(toy, "alone", expect=3)
    (samples,) = re.findall(r"in micro-batch 1 \(samples(?: \d+,?){4}\);", alone.stderr)
    for node in nodes:
        node.wait_exit(3)
        assert samples in node.wait_event("error")["message"]
        assert not blamed(node)
    steps = [int(path.name.split("-")[1]) for path in checkpoints(toy.work)]
    assert len(steps) == 2  # the earlier one is not pruned
    assert steps[-1] == 19


def test_skipped_steps_are_the_same_through_faults_and_at_any_world_size(toy):
    toy.configure(epochs=1, nan_at=20, more_nans=2, skip_nonfinite=3)
    first, second, victim = start_with(toy, 3)
    toy.hold_after(20)
    victim.wait_event("step", step=20)
    victim.kill_worker()
    finish(toy, [first, second])
    work, _ = train_alone(toy, "alone")
    assert [e["step"] for e in local_events(work)("step", skipped=True)] == [20, 21, 22]
    assert exported(toy.work) == exported(work) != exported(toy.reference(1))


def test_the_count_of_skipped_steps_outlasts_a_restart(toy):
    toy.configure(epochs=1, nan_at=20, more_nans=2, skip_nonfinite=2)
    for _ in range(2):
        _, result = train_alone(toy, "alone", expect=3)
        assert "after 2 skipped steps (skip_nonfinite): step 22 gave a NaN" in result.stderr
    toy.configure(epochs=1, nan_at=20, more_nans=2, skip_nonfinite=3)
    resumed, _ = train_alone(toy, "alone")
    assert exported(resumed) == exported(train_alone(toy, "unbroken")[0])


@on_both_devices
def test_a_newcomer_that_is_wrong_by_one_bit_never_has_a_step_committed(toy, device):
    toy.configure(epochs=1)
    *sound, faulty = start_with(toy, 3, TOY_WRONG_FROM=1)
    finish(toy, sound)
    for node in sound:
        assert blamed(node) == {("gradient", faulty.name)}
        assert {event["in_doubt_from"] for event in node.events("corruption")} == {None}
    toy.check_results(epochs=1)


def test_a_device_that_goes_wrong_is_found_at_the_next_check(toy):
    toy.configure(epochs=1, cross_check_every=10)
    *sound, faulty = start_with(toy, 3, TOY_WRONG_FROM=25)
    finish(toy, sound)
    for node in sound:
        first = node.events("corruption")[0]
        assert (first["node"], first["step"], first["in_doubt_from"]) == (faulty.name, 30, 21)
        assert "IN DOUBT FROM STEP 21" in node.output


def test_a_first_check_vouches_for_a_step_that_is_computed_again_with_new_bounds(toy):
    toy.configure(epochs=1, poison_at=7, poison="error")
    train_alone(toy, "work", expect=1)  # saves step 6, and the gradients of step 7 are far larger
    toy.configure(epochs=1, cross_check_every=10)
    nodes = [toy.start("--nodes", 3), toy.start("--nodes", 3)]
    toy.start("--nodes", 3, TOY_WRONG_FROM=8)
    assert nodes[0].wait_event("corruption")["in_doubt_from"] == 8


def test_of_two_nodes_the_one_that_cannot_repeat_itself_is_wrong(toy):
    toy.configure(epochs=1, cross_check_every=10)
    sound, faulty = start_with(toy, 2, TOY_ERRATIC_FROM=10)
    finish(toy, [sound])
    assert blamed(sound) == {("gradient", faulty.name)}
    toy.check_results(epochs=1)


def test_two_nodes_that_each_stick_to_their_result_are_reported_once_and_stay(toy):
    toy.configure(epochs=1, cross_check_every=10)
    nodes = start_with(toy, 2, TOY_WRONG_FROM=25)
    finish(toy, nodes)
    for node in nodes:
        (event,) = node.events("corruption")
        assert (event["node"], event["in_doubt_from"]) == (None, 21)


@pytest.mark.parametrize("varies", ["always", "by rank"])
def test_a_program_that_is_not_deterministic_is_told_so_once(toy, varies):
    toy.configure(epochs=1, cross_check_every=5, varies=varies)
    toy.hold_after(20)
    nodes = [toy.start("--nodes", "3:4") for _ in range(3)]
    nodes[0].wait_event("step", step=20)
    late = admit(toy, nodes)
    finish(toy, [*nodes, late])
    assert [len(node.events("nondeterministic")) for node in [*nodes, late]] == [1, 1, 1, 0]
    assert not any(map(blamed, [*nodes, late]))


def test_a_process_whose_first_result_differs_is_not_blamed(toy):
    toy.configure(epochs=1, varies="at first")
    nodes = [toy.start("--nodes", 6) for _ in range(6)]  # so each has one micro-batch
    finish(toy, nodes)
    assert not any(blamed(node) or node.events("nondeterministic") for node in nodes)


def test_unlike_nodes_are_not_compared(toy):
    toy.configure(epochs=1, cross_check_every=1)
    options = ("--nodes", 3, "--allow-unlike")
    nodes = [toy.start(*options), toy.start(*options)]
    nodes.append(toy.start(*options, TOY_NUMERICS="other", TOY_WRONG_FROM=1))
    finish(toy, nodes)
    assert not any(blamed(node) or node.events("nondeterministic") for node in nodes)
