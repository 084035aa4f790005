"""Nodes come and go. The toy worker's job never ends by itself, so no test races against it."""

import os
import random
import shutil
import signal

import pytest
from harness import (
    assert_unbroken,
    checkpoints,
    free_port,
    is_running,
    local_events,
    on_both_devices,
    processes_naming,
    wait_for,
)

NEVER_SILENT = ("--heartbeat-timeout", 3600)


def kill_private_etcd(toy):
    (pid,) = (pid for pid, argv in processes_naming(toy.work).items() if argv[0] == "etcd")
    os.kill(pid, signal.SIGKILL)


@on_both_devices
@pytest.mark.threads
def test_a_joiner_copies_the_state_from_a_peer(toy):
    (first,) = toy.start_group(1, "--nodes", "1:2")
    first.wait_event("step", step=10)
    second = toy.start("--nodes", "1:2")
    second.wait_training(2)
    assert second.events("step")[0]["step"] == second.events("restored")[0]["step"] + 1
    assert_unbroken(second)
    first.kill()
    second.wait_training(1)
    toy.check_against_reference()


@on_both_devices
def test_the_first_of_two_nodes_dies(toy):
    first = toy.start("--nodes", "1:2")
    first.wait_training(1)
    second = toy.start("--nodes", "1:2")
    second.wait_training(2)
    first.kill()
    second.wait_training(1)
    assert_unbroken(second)
    toy.check_against_reference()


@on_both_devices
def test_two_nodes_die_at_once(toy):
    nodes = toy.start_group(6, "--nodes", "2:8", *NEVER_SILENT)
    nodes[0].signal(signal.SIGKILL)
    nodes[1].kill()
    nodes[0].kill()
    for node in nodes[2:]:
        node.wait_training(4)
        assert_unbroken(node)
    toy.check_against_reference()


def test_a_killed_agent_takes_its_workers_with_it(toy):
    node = toy.start("--nproc-per-node", 2)
    node.wait_training(2)
    node.kill()
    wait_for(lambda: not any(map(is_running, node.worker_pids)), "the workers to die")


@on_both_devices
def test_a_killed_worker_is_replaced(toy):
    victim, survivor = toy.start_group(2, "--nodes", "1:2", "--max-restarts", 1)
    for count in (2, 3, 4):
        victim.kill_worker()
        victim.wait_until(lambda n=count: len(victim.worker_pids) == n, "a new worker")
        victim.wait_training(2)
    assert_unbroken(survivor)
    assert any("killed by signal 9" in e["reason"] for e in survivor.events("generation"))
    toy.check_against_reference()


@on_both_devices
def test_below_the_minimum_survivors_save_wait_and_go_on_from_memory(toy):
    lost, survivor = toy.start_group(2, "--nodes", "2:3")
    survivor.wait_training(2)
    lost.kill()
    survivor.wait_event("waiting", nodes=1)
    assert survivor.wait_event("checkpoint")["step"] == survivor.step
    toy.start("--nodes", "2:3").wait_training(2)
    assert not survivor.events("step", world=1)
    assert_unbroken(survivor)
    toy.check_against_reference()


def test_a_spare_waits_and_then_takes_a_seat(toy):
    lost, survivor = toy.start_group(2, "--nodes", "1:2")
    spare = toy.start("--nodes", "1:2")
    spare.wait_event("spare")
    survivor.wait_training(2)
    assert not spare.events("step")
    lost.kill()
    spare.wait_training(2)
    assert_unbroken(survivor)
    toy.check_against_reference()


def test_members_spares_and_latecomers_all_exit_0_at_the_end(toy):
    toy.configure(epochs=2)
    toy.hold_after(60)
    nodes = toy.start_group(2, "--nodes", 2)
    nodes.append(toy.start("--nodes", 2))
    nodes[-1].wait_event("spare")
    toy.release()
    for node in nodes:
        node.wait_exit()
    nodes.append(toy.start("--nodes", 2))
    nodes[-1].wait_exit()
    assert "already finished" in nodes[-1].output
    assert len({node.events("finished", step=100)[0]["digest"] for node in nodes}) == 1
    toy.check_results(epochs=2)


def test_survivors_finish_the_last_step_below_the_minimum(toy):
    toy.configure(epochs=1)
    toy.hold_after(49)
    lost, survivor = toy.start_group(2, "--nodes", 2)
    survivor.wait_event("step", step=49)
    lost.kill()
    toy.release()
    survivor.wait_exit()
    toy.check_results(epochs=1)


@on_both_devices
@pytest.mark.threads
def test_a_long_evaluation_survives_a_join_and_a_kill(toy):
    toy.configure(epochs=1, evaluation_seconds=0.4)
    lost, survivor = toy.start_group(2, "--nodes", "1:3")
    survivor.wait_event("step", step=50)
    joiner = toy.start("--nodes", "1:3")
    joiner.wait_event("restored", source="peer", step=50)
    assert not survivor.events("evaluation")
    lost.kill()
    for node in (survivor, joiner):
        node.wait_exit()
        assert [event["counted"] for event in node.events("evaluation")] == [101]
    toy.check_results(epochs=1)


@on_both_devices
def test_a_frozen_node_is_left_behind_and_rejoins(toy):
    frozen, *others = toy.start_group(3, "--nodes", "2:3")
    frozen.signal_all(signal.SIGSTOP)
    others[0].wait_training(2)
    assert f"node {frozen.name} was silent" in others[0].events("generation")[-1]["reason"]
    frozen.signal_all(signal.SIGCONT)
    frozen.wait_event("evicted")
    # The others first: on waking, a node may still log the step that all had voted for.
    others[0].wait_training(3)
    frozen.wait_training(3)
    assert len(frozen.worker_pids) == 1
    for node in others:
        assert_unbroken(node)
        assert not node.events("evicted")
    toy.check_against_reference()


@on_both_devices
def test_a_node_id_in_use_is_refused_until_its_holder_dies(toy):
    holder, other = toy.start_group(2, "--nodes", "1:3", *NEVER_SILENT)
    rival = toy.start("--nodes", "1:3", name=holder.name)
    rival.wait_exit(2)
    assert "--node-id" in rival.output
    holder.wait_training(2)
    assert_unbroken(holder)
    for _ in range(5):
        holder.kill()
        holder = toy.start("--nodes", "1:3", *NEVER_SILENT, name=holder.name)
        holder.wait_training(2)
    assert_unbroken(other)
    toy.check_against_reference()


def test_a_joiner_with_other_settings_is_told_the_difference(toy):
    (member,) = toy.start_group(1, "--nodes", "1:2")
    toy.configure(epochs=7)
    joiner = toy.start("--nodes", "1:4")
    joiner.wait_exit(2)
    assert "epochs: 7 here, 1000000 there" in joiner.output
    assert '--nodes: "1:4" here, "1:2" there' in joiner.output
    member.wait_training(1)
    assert len(member.events("generation")) == 1


def test_other_numerics_join_only_if_allowed_and_are_recorded(toy):
    (member,) = toy.start_group(1, "--nodes", "1:2")
    unlike = toy.start("--nodes", "1:2", TOY_NUMERICS="another kind")
    unlike.wait_exit(2)
    assert 'numerics: "another kind" here' in unlike.output
    assert "--allow-unlike" in unlike.output
    assert len(member.events("generation")) == 1
    allowed = toy.start("--nodes", "1:2", "--allow-unlike", TOY_NUMERICS="another kind")
    allowed.wait_training(2)
    allowed.kill_worker()
    allowed.wait_until(lambda: len(allowed.events("restored")) == 2, "its new worker")
    member.wait_event("mixed_numerics")
    assert "replayed" in member.output


def test_a_work_folder_in_use_is_refused_to_another_job(toy):
    (member,) = toy.start_group(1)
    intruder = toy.start("--job-id", "other", "--fresh")
    intruder.wait_exit(2)
    assert "is in use by job" in intruder.output
    member.wait_training(1)
    assert not (toy.work / "earlier").exists()


def test_the_join_timeout(toy):
    node = toy.start("--nodes", 2, "--join-timeout", 1.5)
    node.wait_exit(75)
    assert "--join-timeout" in node.output
    assert not node.events("step")


def test_agents_wait_for_etcd_and_pass_over_a_dead_endpoint(toy, etcd):
    urls = f"http://127.0.0.1:{free_port()},{etcd.url}"
    proxy = f"http://127.0.0.1:{free_port()}"
    nodes = [toy.start("--nodes", 2, "--etcd", urls, http_proxy=proxy) for _ in range(2)]
    nodes[0].wait_output("waiting for etcd")
    etcd.start_empty()
    nodes[1].wait_training(2)
    toy.check_against_reference()


def test_training_goes_on_without_etcd_and_nothing_is_pruned(toy, etcd):
    toy.configure(epochs=1_000_000, every_steps=100)
    etcd.start_empty()
    options = ("--nodes", "1:3", "--etcd", etcd.url)
    first, second = toy.start_group(2, *options)
    etcd.kill()
    first.wait_until(lambda: len(checkpoints(toy.work)) > 5, "checkpoints to pile up")
    before = first.events("generation")[-1]["generation"]
    etcd.start_empty()
    third = toy.start(*options)
    third.wait_training(3)
    assert third.events("step")[-1]["generation"] > before
    first.wait_until(lambda: len(checkpoints(toy.work)) <= 4, "pruning")
    second.kill()
    first.wait_training(2)
    assert len(first.worker_pids) == 1
    assert not first.events("restored", source="checkpoint")


def test_the_private_etcd_is_started_again(toy):
    first, second = toy.start_group(2, "--nodes", "1:3")
    kill_private_etcd(toy)
    second.kill()
    first.wait_training(1)
    toy.start("--nodes", "1:3").wait_training(2)
    assert_unbroken(first)


def test_a_job_id_runs_again_after_its_end(toy, etcd):
    etcd.start_empty()
    for epochs in (1, 2):
        toy.configure(epochs=epochs)
        nodes = [toy.start("--nodes", 2, "--etcd", etcd.url) for _ in range(2)]
        for node in nodes:
            node.wait_exit()
            assert node.events("finished", step=50 * epochs)
    toy.check_results(epochs=2)


def test_a_worker_that_always_fails_ends_only_its_node(toy):
    (member,) = toy.start_group(1, "--nodes", "1:2")
    broken = toy.start("--nodes", "1:2", "--max-restarts", 2, TOY_CRASH_AT=0)
    broken.wait_exit(1)
    assert len(broken.worker_pids) == 3
    assert "the toy was told to fail" in broken.output.splitlines()[-1]
    member.wait_training(1)


def test_a_crash_at_one_step_is_not_retried_for_ever(toy):
    node = toy.start(TOY_CRASH_AT=20)
    node.wait_exit(1)
    assert len(node.worker_pids) == 4


@on_both_devices
def test_a_nan_fails_the_whole_job_and_spares_the_checkpoints(toy):
    toy.configure(epochs=2, every_steps=10, nan_at=11)  # while step 10 is being saved
    toy.hold_after(5)
    nodes = toy.start_group(2, "--nodes", 2)
    nodes.append(toy.start("--nodes", 2))
    nodes[-1].wait_event("spare")
    toy.release()
    for node in nodes:
        node.wait_exit(3)
        assert "step 11 gave a NaN or an infinity for weights" in node.output
        assert len(node.worker_pids) == 1
    toy.finish_alone(epochs=2)
    (restored,) = local_events(toy.work)("restored", source="checkpoint")
    assert restored["step"] == 10
    toy.check_results(epochs=2)


@on_both_devices
@pytest.mark.parametrize("seed", range(int(os.environ.get("STORM_SEEDS", 2))))
@pytest.mark.threads
def test_a_storm_of_faults_that_overlap_with_recoveries_and_saves(toy, seed):
    """Only one node, a random one, is safe at a time. Faults do not wait for recovery."""
    chance = random.Random(seed)
    toy.configure(epochs=1_000_000, every_steps=7)
    options = ("--nodes", "1:4", "--max-restarts", 1000, *NEVER_SILENT)
    live = toy.start_group(4, *options)
    for _ in range(12):
        safe = chance.choice(live)
        safe.wait_training(len(live))
        for _ in range(4):
            victim = chance.choice([node for node in live if node is not safe])
            started = victim.wait_event("worker_started")
            fault = chance.choice(["worker", "node", "drain"])
            if fault == "worker" and is_running(started["pid"]):
                os.kill(started["pid"], signal.SIGKILL)
                victim.wait_event("worker_exited", pid=started["pid"])
                continue
            victim.signal(signal.SIGTERM if fault == "drain" else signal.SIGKILL)
            victim.wait_exit(75 if fault == "drain" else -signal.SIGKILL)
            live[live.index(victim)] = toy.start(*options)
    for node in toy.nodes:
        assert not node.events("restored", source="checkpoint")
    live[0].wait_training(4)
    toy.check_against_reference()


def test_a_node_with_two_workers_logs_each_step_once_even_if_it_reads_them_late(toy):
    toy.configure(epochs=2)
    toy.hold_after(1)
    node = toy.start("--nproc-per-node", 2)
    node.wait_event("step", step=1)  # a generation is logged before the workers are told of it
    node.signal(signal.SIGSTOP)
    toy.release()
    wait_for(lambda: checkpoints(toy.work), "the workers to finish")
    node.signal(signal.SIGCONT)
    node.wait_exit()
    assert [event["step"] for event in node.events("step")] == list(range(1, 101))
    assert [event["step"] for event in node.events("evaluation")] == [50, 100]


def test_a_returning_holder_takes_its_seat_back_from_a_node_that_is_behind(toy):
    options = ("--nodes", 1, "--heartbeat-timeout", 1)
    (holder,) = toy.start_group(1, *options)
    short_gate = toy.folder / "short gate"
    short_gate.write_text("20")
    spare = toy.start(*options, TOY_GATE=short_gate)
    spare.wait_event("spare")
    holder.wait_event("step", step=100)
    holder.signal_all(signal.SIGSTOP)
    spare.wait_event("step", step=20)
    holder.signal_all(signal.SIGCONT)
    holder.wait_until(lambda: len(holder.events("generation")) > 1, "its seat")
    holder.wait_training(1)
    short_gate.unlink()
    assert_unbroken(holder)
    toy.check_against_reference()


def test_a_spare_does_not_take_over_when_etcd_is_emptied(toy, etcd):
    etcd.start_empty()
    (holder,) = toy.start_group(1, "--etcd", etcd.url)
    spare = toy.start("--etcd", etcd.url)
    spare.wait_event("spare")
    etcd.kill()
    holder.signal(signal.SIGSTOP)
    etcd.start_empty()
    spare.wait_event("evicted")
    holder.signal(signal.SIGCONT)
    holder.wait_until(lambda: len(holder.events("generation")) > 1, "a new generation")
    holder.wait_training(1)
    assert not spare.events("step")
    assert_unbroken(holder)


def test_a_node_logs_steps_again_after_a_peer_has_set_it_back(toy):
    first, second = toy.start_group(2, "--nodes", "1:2")
    second.wait_training(2)
    second.wait_until(lambda: second.step > 100, "step 100")
    second.signal_all(signal.SIGSTOP)
    first.kill()
    second.kill_worker()
    toy.hold_after(20)
    alone = toy.start("--nodes", "1:2").wait_event("step", step=20)["generation"]
    second.signal(signal.SIGCONT)
    second.wait_until(lambda: second.events("generation")[-1]["generation"] > alone, "a seat")
    toy.hold_after(50)
    second.wait_until(lambda: second.step == 50, "step 50 again")


@pytest.mark.slow
def test_a_member_without_state_is_released_when_its_peer_falls_silent(toy):
    options = ("--nodes", 2, "--heartbeat-timeout", 1)
    silent = toy.start(*options)
    silent.wait_output("waiting for more nodes: 1 ready")
    os.kill(silent.worker_pids[0], signal.SIGSTOP)
    other = toy.start(*options, "--join-timeout", 5)
    other.wait_event("generation")
    silent.signal(signal.SIGSTOP)
    other.wait_exit(75)
    assert "grace" not in other.output


def test_a_holder_outlives_a_checkpoint_folder_that_cannot_be_listed(toy):
    lost, holder = toy.start_group(2, "--nodes", "1:2")
    holder.wait_training(2)
    shutil.rmtree(toy.work / "checkpoints")
    (toy.work / "checkpoints").symlink_to("checkpoints")
    lost.signal(signal.SIGSTOP)  # so that the survivor is without a group for a while
    lost.kill_worker()
    holder.wait_training(1)
    assert_unbroken(holder)


def test_training_goes_on_if_the_private_etcd_cannot_start_again(toy, tmp_path):
    programs = tmp_path / "programs"
    programs.mkdir()
    (programs / "etcd").symlink_to(shutil.which("etcd"))
    node = toy.start(PATH=programs)
    node.wait_training(1)
    (programs / "etcd").unlink()
    kill_private_etcd(toy)
    node.wait_output("trying again")
    node.wait_training(1)
    toy.check_against_reference()


@on_both_devices
@pytest.mark.threads
def test_saves_go_on_after_a_node_was_away_in_the_middle_of_one(toy):
    toy.configure(epochs=1_000_000, every_steps=1)
    frozen, other = toy.start_group(
        2, "--nodes", "1:2", "--heartbeat-timeout", 1, "--quarantine", 0
    )
    for _ in range(3):
        frozen.signal_all(signal.SIGSTOP)
        other.wait_training(1)
        left_at = other.step
        other.wait_until(
            lambda s=left_at: any(e["step"] > s for e in other.events("checkpoint")), "a save"
        )
        frozen.signal_all(signal.SIGCONT)
        frozen.wait_training(2)
        back_at = frozen.step
        frozen.wait_until(
            lambda s=back_at: any(e["step"] > s for e in frozen.events("checkpoint")), "a save"
        )
    assert not frozen.events("checkpoint_failed")
    toy.check_against_reference()
