"""Going back to a checkpoint from before the steps of a device that was wrong."""

import json
import time

import pytest
from harness import checkpoints, exported, processes_naming, run, wait_for

JOB = {"epochs": 1, "cross_check_every": 10}
# Steps 1 and 50 are sure to be saved, as training waits for both. The checks are in 30 and 60.
TWO_SAVES = {"epochs": 2, "cross_check_every": 30, "keep_best": True, "keep": 1, "roll_back": True}


def start_three(toy, wrong_from, options=("--nodes", "2:3"), faulty_leads=False):
    """Returns two sound nodes, of which the first is the older, and the faulty one."""
    toy.hold_after(0)
    started = {}
    for name in ("faulty", "a", "b") if faulty_leads else ("a", "b", "faulty"):
        fault = {"TOY_WRONG_FROM": wrong_from} if name == "faulty" else {}
        started[name] = toy.start(*options, name=name, **fault)
        started[name].wait_output("joined job")
    nodes = [started[name] for name in ("a", "b", "faulty")]
    for node in nodes:
        node.wait_event("generation", world=3)
    return nodes


def train_until(toy, nodes, step):
    toy.hold_after(step)
    for node in nodes:
        node.wait_event("step", step=step)


def stop_before_the_verdict(toy, replicas=0, faulty_leads=False):
    """Returns the sound nodes by their next ranks, and the faulty one, which has spoilt step 50."""
    toy.configure(**TWO_SAVES, replicas=replicas)
    *sound, faulty = start_three(toy, 35, faulty_leads=faulty_leads)
    train_until(toy, [*sound, faulty], 59)
    return sound, faulty


def release_until_struck(toy, orders):
    toy.release()
    wait_for(lambda: not any(order.exists() for order in orders), "the fault point")


def wait_for_a_new_worker(nodes):
    """Of the last node, in a generation of all."""
    nodes[-1].wait_until(lambda: len(nodes[-1].worker_pids) > 1, "a new worker")
    left = nodes[-1].events("worker_exited")[0]["time"]
    for node in nodes:
        node.wait_until(
            lambda n=node: any(e["time"] > left for e in n.events("generation", world=len(nodes))),
            "a generation with the new worker",
        )


def release_once_blamed(toy, node, step, times=1):
    """An agent logs a generation before its worker has read it, so the job goes on slowly."""
    began = time.monotonic()

    def has_blamed():
        toy.hold_after(step + int(5 * (time.monotonic() - began)))
        return len(node.events("corruption")) >= times

    node.wait_until(has_blamed, "a verdict")
    toy.release()


def run_of(toy):
    return json.loads(run("elastic-ckpt", "inspect", "--json", toy.work).stdout)["run"]


def assert_has_the_references_bits(toy, epochs=1):
    assert exported(toy.work) == exported(toy.reference(epochs))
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


@pytest.mark.parametrize(
    ("rank", "moment"),
    [
        (0, "recovery-connected"),  # it has the verdict, and has read nothing
        (0, "recovery-copying"),  # it alone has gone back
        (1, "recovery-copying"),
        (0, "save-publishing"),  # both have, and no checkpoint says so
    ],
)
def test_a_survivor_is_killed_while_the_group_goes_back(toy, rank, moment):
    sound, _ = stop_before_the_verdict(toy)
    release_until_struck(toy, [sound[rank].arm(f"{moment} kill")])
    for node in sound:
        node.wait_exit()
    assert [len(node.worker_pids) for node in sound] == [2 - rank, 1 + rank]
    assert_has_the_references_bits(toy, 2)


@pytest.mark.parametrize("moment", ["recovery-compared", "recovery-copying"])
def test_a_node_joins_while_the_group_goes_back(toy, moment):
    sound, _ = stop_before_the_verdict(toy)
    order = sound[0].arm(f"{moment} block")
    toy.release()
    wait_for((toy.folder / "struck").exists, moment)
    joiner = toy.start("--nodes", "2:3")
    for node in (*sound, joiner):
        node.wait_until(
            lambda n=node: any(joiner.name in e["members"] for e in n.events("generation")),
            "a generation with the joiner",
        )
    order.unlink()
    for node in (*sound, joiner):
        node.wait_exit()
        assert len(node.worker_pids) == 1
    assert run_of(toy)["rollbacks"] == [1]
    assert_has_the_references_bits(toy, 2)


@pytest.mark.parametrize(
    ("moment", "replicas"), [("recovery-connected", 0), ("save-writing", 0), ("save-writing", 2)]
)
def test_a_restart_goes_back_if_every_node_is_lost_before_the_next_save(toy, moment, replicas):
    sound, faulty = stop_before_the_verdict(toy, replicas, faulty_leads=True)
    release_until_struck(toy, [node.arm(f"{moment} hang") for node in sound])
    faulty.wait_event("worker_exited")
    for node in toy.nodes:
        node.kill()
    wait_for(lambda: not processes_naming(toy.work), "the workers and etcd to end")
    assert "in-doubt" in run("elastic-ckpt", "list", toy.work).stdout
    assert "in doubt    from step 31" in run("elastic-ckpt", "inspect", toy.work).stdout
    for node in [toy.start("--nodes", 2) for _ in range(2)]:
        node.wait_exit()
    assert_has_the_references_bits(toy, 2)


def test_a_faulty_node_that_comes_back_is_found_again_and_costs_no_bit(toy):
    toy.configure(**TWO_SAVES)
    nodes = start_three(toy, 35, ("--nodes", "2:3", "--quarantine", 0))
    toy.hold_after(60)
    wait_for_a_new_worker(nodes)
    release_once_blamed(toy, nodes[0], 60, times=2)
    for node in nodes[:2]:
        node.wait_exit()
        assert "STAYS IN DOUBT" not in node.output
    assert_has_the_references_bits(toy, 2)


@pytest.mark.parametrize("lost", ["its worker", "every node"])
def test_a_device_answers_for_the_steps_of_its_earlier_worker(toy, lost):
    toy.configure(**TWO_SAVES)
    nodes = start_three(toy, 35)
    train_until(toy, nodes, 55)
    if lost == "its worker":
        nodes[-1].kill_worker()
        wait_for_a_new_worker(nodes)
    else:
        for node in nodes:
            node.kill()
        wait_for(lambda: not processes_naming(toy.work), "the workers and etcd to end")
        nodes = start_three(toy, 35)
    release_once_blamed(toy, nodes[0], 55 if lost == "its worker" else 50)
    for node in nodes[:2]:
        node.wait_exit()
        assert node.events("corruption")[0]["in_doubt_from"] == 31
    assert_has_the_references_bits(toy, 2)


def test_the_checkpoint_for_a_device_that_has_left_outlasts_the_others_checks(toy):
    toy.configure(**JOB | {"epochs": 2}, roll_back=True, every_steps=4, keep=1)
    *sound, faulty = start_three(toy, 15)
    train_until(toy, [*sound, faulty], 18)
    faulty.kill()
    train_until(toy, sound, 75)
    again = toy.start("--nodes", "2:3", name=faulty.name, TOY_WRONG_FROM=15)
    again.wait_event("generation", world=3)
    release_once_blamed(toy, sound[0], 75)
    for node in sound:
        node.wait_exit()
        assert node.events("corruption")[0]["in_doubt_from"] == 11
    assert_has_the_references_bits(toy, 2)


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
