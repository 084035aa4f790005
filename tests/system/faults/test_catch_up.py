"""A joiner that is a learner for some steps, and whatever may happen meanwhile."""

import json
import shutil
import signal
import time
from pathlib import Path

import pytest
from catch_ups import STEPS, VARIABLES, CatchUp, give_order, wait_struck
from harness import (
    UNDER_ASAN,
    UNDER_TSAN,
    assert_unbroken,
    checkpoints,
    exported,
    local_events,
    on_both_devices,
    processes_naming,
    run,
    wait_for,
)
from web import HTTP, get


def start_holders(toy, count, *options, step=15, **job):
    """They wait after that step, which like the next few needs only one round."""
    toy.configure(epochs=1_000_000, layers=3, **job)
    toy.variables |= VARIABLES | {"ELASTIC_NODES": f"{count}:4"}
    toy.hold_after(step)
    nodes = {node.name: node for node in [toy.start(*options) for _ in range(count)]}
    for node in nodes.values():
        members = node.wait_event("generation", nodes=count)["members"]
        node.wait_event("step", step=step)
    return [nodes[name] for name in members]


def saved_steps(toy):
    return [int(path.name.split("-")[1]) for path in checkpoints(toy.work)]


@on_both_devices
@pytest.mark.threads
@pytest.mark.parametrize("holders", [1, 2])
def test_the_others_train_while_a_joiner_learns(toy, holders):
    nodes = start_holders(toy, holders)
    catch_up = CatchUp(toy, nodes[-1])
    catch_up.release()
    learner, steps = catch_up.learner, catch_up.learnt()
    learner.wait_until(lambda: learner.step > steps[-1] + 1, "a step of its own")

    assert len(steps) == STEPS
    told = [(learner.name, step, behind) for behind, step in enumerate(steps, 1)]
    for node in [*nodes, learner]:
        said = [(e["node"], e["step"], e["behind"]) for e in node.events("learning")]
        assert said == (told if node in (nodes[0], learner) else [])
        assert node.output.count(f"node {learner.name} is catching up") == len(said) // STEPS
    assert all(nodes[0].events("step", step=step, world=holders + 1) for step in steps)
    replaying, working = learner.events("step")[:2]
    assert (replaying["step"], replaying["micro_batches"]) == (steps[-1] + 1, 0)
    assert working["micro_batches"] > 0
    for node in [*nodes, learner]:
        assert_unbroken(node)
    toy.check_against_reference()
    assert not any(node.warnings for node in toy.nodes)


def test_the_others_do_not_wait_for_the_replay_of_a_single_step(toy):
    toy.variables["TOY_SLOW_FROM"] = 18  # which only has it say so
    (donor,) = start_holders(toy, 1)
    learner = toy.start()
    replay = give_order(toy, learner.process.pid, "replaying block")
    donor.wait_event("generation", nodes=2)
    time.sleep(0.3)  # beside so long a step 16, the state needs only step 17
    toy.release()
    wait_struck(toy, learner.worker_pids[-1])
    donor.wait_output("the toy is slow")
    replay.unlink()
    learner.wait_training(2)
    toy.check_against_reference()


def resident_bytes(pid):
    fields = dict(line.split(":") for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(fields["RssAnon"].split()[0]) << 10


@pytest.mark.threads
def test_room_for_a_large_share_is_made_before_the_pause_and_given_back(toy):
    share = 33 << 20  # malloc may keep a smaller block
    (donor,) = start_holders(toy, 1, ballast_bytes=share)
    worker = donor.worker_pids[-1]
    usual = resident_bytes(worker)

    def wait_given_back():
        if not (UNDER_ASAN or UNDER_TSAN):
            wait_for(lambda: resident_bytes(worker) < usual + share / 2, "the room to be freed")

    connected = donor.arm("recovery-connected block")
    doomed = toy.start()
    donor.wait_event("generation", nodes=2)
    toy.release()
    wait_struck(toy, worker)
    assert resident_bytes(worker) > usual + 0.9 * share
    doomed.kill()
    wait_for(lambda: len(donor.events("generation", nodes=1)) > 1, "the joiner to be dropped")
    connected.unlink()
    donor.wait_training(1)
    wait_given_back()
    learner = toy.start()
    learner.wait_training(2)
    # At an epoch's end the state is sent at once.
    assert learner.events("learning") or learner.events("restored")[0]["step"] % 50 == 0
    wait_given_back()
    assert_unbroken(donor)
    toy.check_against_reference()


def test_the_status_shows_a_learner(toy):
    (donor,) = start_holders(toy, 1, *HTTP)
    catch_up = CatchUp(toy, donor, *HTTP)
    learner = catch_up.learner
    status = ("elastic-ctl", "status", "--work-dir", toy.work)
    assert f"node {learner.name} is still getting the state" in run(*status).stdout
    assert get(learner, "readyz")[0] == 503
    catch_up.release()
    learner.wait_training(2)
    toy.hold_after(0)
    wait_for(lambda: get(learner, "readyz")[0] == 200, "the learner to be ready")
    shown = run(*status).stdout
    assert f"node {learner.name} joined; caught up during {STEPS} steps" in shown
    assert "still getting" not in shown
    for node in (donor, learner):
        sample = f'node_id="{node.name}"}} {STEPS}'
        wait_for(
            lambda node=node, sample=sample: any(
                "catch_up_steps_total" in line and line.endswith(sample)
                for line in get(node, "metrics")[1].splitlines()
            ),
            "the metric",
        )
    assert json.loads(run(*status, "--json").stdout)["counts"]["catch_up_steps"] == STEPS


@pytest.mark.parametrize("server", [False, True])
def test_a_node_of_two_learners(toy, server):
    (donor,) = start_holders(toy, 1, parameter_server=server)
    catch_up = CatchUp(toy, donor, "--nproc-per-node", 2)
    catch_up.release()
    assert len(catch_up.learnt()) == STEPS
    catch_up.learner.wait_training(3)
    assert {event["local_rank"] for event in catch_up.learner.events("restored")} == {0, 1}
    toy.check_against_reference()


@on_both_devices
def test_a_donor_dies(toy):
    donor, survivor = start_holders(toy, 2)
    catch_up = CatchUp(toy, donor)
    catch_up.learn_a_step()
    donor.kill()
    learner = catch_up.learner
    learner.wait_training(2)
    # Its second try is at once, or a run of faults could keep it a learner for ever.
    assert {event["generation"] for event in learner.events("learning")} == {catch_up.generation}
    assert learner.events("restored")[0]["generation"] > catch_up.generation
    assert_unbroken(survivor)
    assert_unbroken(learner)
    toy.check_against_reference()


def test_half_a_state_is_not_trained_on_when_the_only_donor_dies(toy):
    (donor,) = start_holders(toy, 1, every_steps=10)
    donor.wait_event("checkpoint", step=10)
    catch_up = CatchUp(toy, donor)
    catch_up.learn_a_step()
    donor.kill()
    catch_up.learner.wait_training(1)
    assert [(e["source"], e["step"]) for e in catch_up.learner.events("restored")] == [
        ("checkpoint", 10)
    ]
    toy.check_against_reference()


def test_a_learner_that_has_it_all_outlives_the_only_donor(toy):
    (donor,) = start_holders(toy, 1)
    catch_up = CatchUp(toy, donor)
    learner = catch_up.learner
    replay = learner.arm("replaying block")
    catch_up.release()
    wait_struck(toy, learner.worker_pids[-1])
    donor.kill()
    replay.unlink()
    learner.wait_training(1)
    assert catch_up.learnt()[-1] >= donor.step
    assert_unbroken(learner)
    toy.check_against_reference()


@pytest.mark.parametrize("point", ["recovery-copying", "replaying"])
def test_a_learner_dies(toy, point):
    (donor,) = start_holders(toy, 1)
    catch_up = CatchUp(toy, donor)
    learner = catch_up.learner
    catch_up.learn_a_step()
    learner.arm(f"{point} kill")
    catch_up.release()
    learner.wait_training(2)
    assert len(learner.worker_pids) == 2
    assert_unbroken(donor)
    assert not donor.events("quarantined")
    toy.check_against_reference()


def test_a_learner_that_hangs_is_replaced_and_its_donor_is_not(toy):
    options = ("--hang-timeout", 4)
    (donor,) = start_holders(toy, 1, *options)
    catch_up = CatchUp(toy, donor, *options)
    catch_up.learner.arm("replaying hang")
    catch_up.release()
    catch_up.learner.wait_training(2)
    assert "made no progress" in catch_up.learner.events("worker_exited")[0]["reason"]
    assert_unbroken(donor)
    toy.check_against_reference()


@pytest.mark.parametrize("leaver", ["donor", "learner"])
def test_one_of_the_two_is_drained_and_no_step_is_lost(toy, leaver):
    (donor,) = start_holders(toy, 1)
    catch_up = CatchUp(toy, donor)
    leaves, stays = (donor, catch_up.learner)[:: 1 if leaver == "donor" else -1]
    leaves.signal(signal.SIGTERM)
    leaves.wait_output("leaving after this step")
    catch_up.release()
    leaves.wait_exit(75)
    stays.wait_training(1)
    assert 0 < len(catch_up.learnt()) < STEPS
    assert stays.events("step", step=leaves.events("left")[0]["step"] + 1, world=1)
    assert_unbroken(stays)
    toy.check_against_reference()


def test_the_job_is_stopped(toy):
    (donor,) = start_holders(toy, 1)
    catch_up = CatchUp(toy, donor)
    run("elastic-ctl", "stop", "--force", "--timeout", 0.1, "--work-dir", toy.work, expect=1)
    for node in toy.nodes:
        node.wait_output("stopping the job")
    catch_up.release()
    for node in toy.nodes:
        node.wait_exit(3)
    assert saved_steps(toy) == [donor.step] == catch_up.learnt()[-1:]
    toy.finish_alone(1)
    toy.check_results(1)


def test_a_save_falls_due(toy):
    (donor,) = start_holders(toy, 1, every_steps=19, keep=0)
    catch_up = CatchUp(toy, donor)
    catch_up.release()
    assert catch_up.learnt()[-1] == 19
    catch_up.learner.wait_event("checkpoint", step=19)
    for node in toy.nodes:
        node.kill()
    wait_for(lambda: not processes_naming(toy.work), "the workers to end")
    for newer in checkpoints(toy.work)[1:]:
        shutil.rmtree(newer)
    toy.finish_alone(1)
    assert local_events(toy.work)("step")[0]["step"] == 20
    assert exported(toy.work) == exported(toy.reference(1))


def test_an_epoch_ends(toy):
    (donor,) = start_holders(toy, 1, step=46)
    catch_up = CatchUp(toy, donor)
    catch_up.release()
    assert catch_up.learnt()[-1] == 50
    assert catch_up.learner.wait_event("evaluation", step=50)["counted"] == 101
    catch_up.learner.wait_training(2)
    toy.check_against_reference()


def test_a_step_is_skipped_for_a_nan(toy):
    bad_data = {"nan_at": 20, "skip_nonfinite": 1}
    (donor,) = start_holders(toy, 1, **bad_data)
    toy.model |= bad_data
    catch_up = CatchUp(toy, donor)
    catch_up.release()
    assert catch_up.learnt()[-1] == 19  # it has a say in whether the data is to blame
    for node in toy.nodes:
        node.wait_training(2)
        node.wait_event("step", step=20, skipped=True)
        assert_unbroken(node)
    toy.check_against_reference()


def test_the_only_donor_gives_nans_and_passes_its_state_on(toy):
    (donor,) = start_holders(toy, 1)
    catch_up = CatchUp(toy, donor)
    catch_up.learn_a_step()
    give_order(toy, donor.process.pid, "share-taken nan")
    catch_up.release()
    learner = catch_up.learner
    assert learner.wait_event("corruption")["node"] == donor.name
    learner.wait_training(1)
    assert catch_up.learnt()[-1] == donor.step
    assert_unbroken(learner)
    donor.kill()
    toy.check_against_reference()


def test_a_second_joiner_waits_its_turn(toy):
    (donor,) = start_holders(toy, 1)
    catch_up = CatchUp(toy, donor)
    second = toy.start()
    for node in toy.nodes:
        node.wait_event("generation", nodes=3)
    catch_up.release()
    assert len(catch_up.learnt()) == STEPS
    second.wait_training(3)
    assert second.events("restored")[0]["step"] >= catch_up.learnt()[-1]
    for node in toy.nodes:
        assert_unbroken(node)
    toy.check_against_reference()


def test_without_memory_for_a_share_the_state_is_sent_at_once(toy):
    first, second = start_holders(toy, 2)
    second.arm("copy-allocating fail")
    joiner = toy.start()
    second.wait_event("generation", nodes=3)
    toy.release()
    wait_struck(toy, second.worker_pids[-1])
    joiner.wait_training(3)
    assert joiner.events("restored", source="peer")
    for node in (first, second, joiner):
        assert not node.events("learning")
        assert_unbroken(node)
    toy.check_against_reference()


def test_a_node_does_not_train_alone_below_the_minimum_beside_a_learner(toy):
    holder, leaver = start_holders(toy, 2)
    leaver.signal(signal.SIGTERM)
    toy.release()
    leaver.wait_exit(75)
    holder.wait_event("waiting")
    joiner = toy.start()
    joiner.wait_training(2)
    assert not joiner.events("learning")
    toy.check_against_reference()


def test_a_bit_that_flips_in_a_share_reaches_no_learner(toy):
    (donor,) = start_holders(toy, 1)
    catch_up = CatchUp(toy, donor, "--nproc-per-node", 2)  # who could outvote it
    give_order(toy, donor.process.pid, "recovery-copying flip")
    catch_up.release()
    catch_up.learner.wait_training(3)
    restored = catch_up.learner.events("restored")
    assert min(event["generation"] for event in restored) > catch_up.generation
    assert not donor.events("corruption")
    assert_unbroken(donor)
    toy.check_against_reference()
