"""Going back to a checkpoint from before the steps of a device that was wrong."""

import json

import pytest
from harness import checkpoints, exported, run

JOB = {"epochs": 1, "cross_check_every": 10}


def start_three(toy, wrong_from):
    toy.hold_after(0)
    options = ("--nodes", "2:3")
    nodes = [toy.start(*options), toy.start(*options)]
    nodes.append(toy.start(*options, TOY_WRONG_FROM=wrong_from))
    for node in nodes:
        node.wait_event("generation", world=3)
    return nodes


def run_of(toy):
    return json.loads(run("elastic-ckpt", "inspect", "--json", toy.work).stdout)["run"]


def assert_has_the_references_bits(toy):
    assert exported(toy.work) == exported(toy.reference(1))
    assert run_of(toy)["in_doubt_from"] == 0


@pytest.mark.parametrize("replicas", [0, 2])
def test_the_group_goes_back_in_place_and_ends_with_the_references_bits(toy, replicas):
    toy.configure(**JOB, roll_back=True, every_steps=9, keep=1, replicas=replicas)
    *sound, _ = start_three(toy, 25)
    toy.release()
    for node in sound:
        node.wait_exit()
        assert len(node.worker_pids) == 1
        (restored,) = node.events("restored", source="checkpoint")
        assert restored["step"] <= 20
    assert_has_the_references_bits(toy)
    assert run_of(toy)["rollbacks"] == [restored["step"]]


def test_with_no_other_checkpoint_it_goes_back_to_the_first_step(toy):
    toy.configure(**JOB, roll_back=True)
    *sound, _ = start_three(toy, 25)
    toy.release()
    for node in sound:
        node.wait_exit()
        assert node.events("restored", source="checkpoint", step=1)
    assert_has_the_references_bits(toy)


def test_a_run_in_doubt_says_so_and_can_be_rolled_back_at_a_restart(toy):
    toy.finish_alone(1)
    toy.configure(**JOB | {"epochs": 2}, every_steps=7, keep=0)
    *sound, faulty = start_three(toy, 75)
    toy.release()
    for node in sound:
        node.wait_exit()
    faulty.kill()
    assert exported(toy.work) != exported(toy.reference(2))
    assert "finished,in-doubt" in run("elastic-ckpt", "list", toy.work).stdout
    assert "in doubt    from step 71" in run("elastic-ckpt", "inspect", toy.work).stdout

    # The second run saves step 72 as it fails, and the third must prefer that to step 100.
    tainted = [path for path in checkpoints(toy.work) if int(path.name.split("-")[1]) > 70]
    toy.configure(**JOB | {"epochs": 3}, roll_back=True, keep=1, poison_at=73, poison="error")
    command = (toy.programs / "elastic-train", toy.job, "--work-dir", toy.work)
    assert "going back to the checkpoint of step" in run(*command, expect=1).stderr
    toy.configure(**JOB | {"epochs": 3}, keep=1)
    assert "resuming after step 72 " in run(*command).stderr
    assert exported(toy.work) == exported(toy.reference(3))
    assert all(path.exists() for path in tainted)
    listed = run("elastic-ckpt", "list", toy.work)
    assert f"not listed: {len(tainted)} checkpoint" in listed.stderr


def test_with_nothing_to_go_back_to_it_says_so_and_goes_on(toy):
    toy.configure(**JOB, roll_back=True)
    toy.hold_after(5)
    toy.start("--nodes", "1:3", TOY_WRONG_FROM=1).wait_event("step", step=5)  # alone, unchecked
    sound = [toy.start("--nodes", "1:3") for _ in range(2)]
    for node in sound:
        node.wait_event("generation", world=3)
    toy.release()
    for node in sound:
        node.wait_exit()
        assert "no usable checkpoint from before step 1 " in node.output
    assert run_of(toy)["in_doubt_from"] == 1
