"""Faults that would take every holder of the state, which is saved first."""

import os
import re
import signal

import pytest
from harness import assert_unbroken, checkpoints, run

NAMED = re.compile(r"while computing micro-batch 3 \(samples(?: \d+,?){4}\) of step \d+")


def saved_step(toy):
    return int(checkpoints(toy.work)[-1].name.split("-")[1])


def assert_sound(toy):
    """What was saved leads to an undisturbed run's weights, once the program is mended."""
    epochs = saved_step(toy) // 50 + 1
    toy.finish_alone(epochs)
    toy.check_results(epochs)


@pytest.mark.parametrize("poison", ["error", "abort"])
@pytest.mark.parametrize("count", [1, 3])
def test_a_failure_on_all_ranks_at_once_loses_no_step(toy, count, poison):
    toy.configure(epochs=1, poison_at=20, poison=poison, all_poisoned=True)
    nodes = [toy.start("--nodes", count, "--max-restarts", 0) for _ in range(count)]
    for node in nodes:
        node.wait_exit(1)
        assert "of step 20" in node.wait_event("error")["message"]
    assert saved_step(toy) == 19
    assert_sound(toy)


@pytest.mark.parametrize("effect", ["error", "abort"])
@pytest.mark.parametrize("count", [1, 3])
def test_so_does_one_after_a_commit_that_returned_false(toy, count, effect):
    toy.configure(epochs=1, after_retry=effect)  # the gradients of step 7 are far out of bounds
    nodes = [toy.start("--nodes", count, "--max-restarts", 0) for _ in range(count)]
    for node in nodes:
        node.wait_exit(1)
    assert saved_step(toy) == 6
    assert_sound(toy)


@pytest.mark.parametrize(
    ("moments", "saved"),
    [("BEFORE BEFORE BEFORE", 20), ("AFTER BEFORE AFTER", 20), ("AFTER AFTER", None)],
)
def test_a_commit_is_taken_back_only_where_nothing_was_applied(toy, moments, saved):
    toy.configure(epochs=1)
    options = ("--nodes", len(moments.split()), "--max-restarts", 0)
    nodes = [toy.start(*options, **{f"TOY_FAIL_{moment}": 21}) for moment in moments.split()]
    for node in nodes:
        node.wait_exit(1)
    if saved is None:
        assert not checkpoints(toy.work)
        return
    assert saved_step(toy) == saved
    assert_sound(toy)


def test_taking_a_commit_back_costs_the_other_ranks_no_step(toy):
    toy.hold_after(10)
    options = ("--nodes", "1:2", "--max-restarts", 0)
    sound, failing = toy.start(*options), toy.start(*options, TOY_FAIL_BEFORE=300)
    for node in (sound, failing):
        node.wait_event("generation", world=2)
    toy.release()
    failing.wait_exit(1)
    sound.wait_training(1)
    assert_unbroken(sound)
    toy.check_against_reference()


@pytest.mark.parametrize(("poison", "code"), [("error", 1), ("abort", -signal.SIGABRT)])
def test_so_does_one_without_an_agent(toy, poison, code):
    toy.configure(epochs=1, poison_at=20, poison=poison)
    result = run(toy.programs / "elastic-train", toy.job, "--work-dir", toy.work, expect=code)
    assert "step 19 is saved" in result.stderr
    assert_sound(toy)


@pytest.mark.parametrize("poison", ["kill", "abort", pytest.param("hang", marks=pytest.mark.slow)])
@pytest.mark.parametrize("count", [2, 4])
def test_a_poison_micro_batch_never_takes_the_last_holder_before_a_save(toy, count, poison):
    toy.configure(epochs=1_000_000, poison=poison)
    toy.variables["TOY_POISON"] = toy.folder / "poison"
    hangs = ("--hang-timeout", 2) if poison == "hang" else ()
    nodes = toy.start_group(count, "--nodes", f"1:{count}", "--max-restarts", 0, *hangs)
    toy.variables["TOY_POISON"].touch()
    for node in nodes:
        node.wait_exit(1)
    assert saved_step(toy) == max(node.step for node in nodes)
    named = [node for node in nodes if NAMED.search(node.events("error")[0]["message"])]
    assert len(named) >= count - 1  # nobody suspects the step before its first victim
    assert_sound(toy)


def test_a_worker_saves_before_the_step_that_killed_its_predecessor(toy):
    toy.configure(epochs=1, poison_at=20, poison="kill")
    node = toy.start("--max-restarts", 2)
    node.wait_exit(1)
    assert NAMED.search(node.wait_event("error")["message"])
    assert saved_step(toy) == 19
    assert_sound(toy)


def test_the_last_holder_saves_before_it_is_ended_as_hung(toy):
    toy.configure(epochs=1, poison_at=20, poison="hang")
    node = toy.start("--hang-timeout", 2, "--max-restarts", 0)
    node.wait_exit(1)
    message = node.wait_event("error")["message"]
    assert "made no progress" in message
    assert NAMED.search(message)
    assert saved_step(toy) == 19
    assert_sound(toy)


@pytest.mark.parametrize("micro_seconds", [2, 1000])
def test_a_step_that_outlasts_the_grace_period_is_given_up(toy, micro_seconds):
    toy.configure(epochs=1, slow_seconds=micro_seconds)
    node = toy.start("--grace", 8, TOY_SLOW_FROM=20)
    node.wait_output("the toy is slow")
    node.signal(signal.SIGTERM)
    node.wait_exit(75)
    assert node.wait_event("left")["step"] == saved_step(toy) == 19
    assert_sound(toy)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1, signal.SIGINT])
def test_a_signal_to_every_process_of_a_program_with_no_handler(toy, number):
    nodes = toy.start_group(2, "--nodes", 2)
    for node in nodes:
        os.kill(node.worker_pids[-1], number)
    for node in nodes:
        node.signal(number)
    for node in nodes:
        node.wait_exit(75)
        assert not node.events("worker_exited")
    assert saved_step(toy) == max(node.step for node in nodes)
