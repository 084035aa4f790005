"""Nodes that keep failing are kept out, unless the job needs them."""

import json
import os
import re
import signal

import pytest
from harness import assert_unbroken, run, wait_for
from plain_nodes import Plain
from web import HTTP, get

LONG = ("--quarantine", 10_000)  # no term ends within a test


def crash(node, number=signal.SIGABRT, local_rank=0):
    pid = node.events("worker_started", local_rank=local_rank)[-1]["pid"]
    os.kill(pid, number)
    node.wait_event("worker_exited", pid=pid)


def crash_and_return(node, world, **how):
    joins = len(node.events("restored"))
    crash(node, **how)
    node.wait_until(lambda: len(node.events("restored")) > joins, "its new worker")
    node.wait_training(world)


def ctl(toy, *words):
    return run("elastic-ctl", *words, "--work-dir", toy.work).stdout


def roles(toy):
    nodes = json.loads(ctl(toy, "status", "--json"))["nodes"]
    return {node["name"]: node["role"] for node in nodes}


def test_a_second_crash_keeps_a_node_out_for_all_to_see_until_the_job_ends(toy):
    toy.configure(epochs=1)
    toy.hold_after(0)
    *sound, sick = [toy.start("--nodes", "2:3", *LONG, *HTTP) for _ in range(3)]
    for node in (*sound, sick):
        node.wait_event("generation", world=3)
    toy.hold_after(20)
    sick.wait_event("step", step=20)
    crash(sick, signal.SIGALRM)  # on SIGABRT it would wait for the others' vote
    sick.wait_until(lambda: len(sick.events("generation", world=3)) > 1, "a new seat")
    for node in sound:
        node.wait_event("generation", generation=sick.events("generation")[-1]["generation"])
    toy.hold_after(45)
    sick.wait_event("step", step=45)
    crash(sick, signal.SIGALRM)
    for node in (*sound, sick):
        event = node.wait_event("quarantined", node=sick.name)
        assert "signal 14" in event["reason"]
        assert event["seconds"] >= 5000
    assert roles(toy)[sick.name] == "quarantined"
    assert f"node {sick.name} is quarantined for another" in ctl(toy, "status")
    for node, metric in ((sick, "quarantined{.*"), (sound[0], 'nodes{.*role="quarantined"')):
        wait_for(lambda n=node, m=metric: re.search(f"_{m}}} 1\n", get(n, "metrics")[1]), metric)
    assert get(sick, "readyz")[0] == 503
    toy.release()
    for node in (*sound, sick):
        node.wait_exit()
    assert sick.step == 45
    for node in sound:
        assert_unbroken(node)
        assert len(node.events("quarantined")) == 1
    toy.check_results(epochs=1)


def test_the_term_for_a_hang_is_a_multiple_of_the_hang_timeout(toy):
    sound, sick = toy.start_group(2, "--nodes", "1:2", "--hang-timeout", 2)
    crash_and_return(sick, 2)
    sick.arm("step-begun hang")
    assert sound.wait_event("quarantined", node=sick.name)["seconds"] >= 40 * 2
    sound.wait_training(1)
    assert_unbroken(sound)


def test_kills_from_outside_do_not_count(toy):
    sound, victim = toy.start_group(2, "--nodes", "1:2", *LONG)
    for _ in range(3):
        crash_and_return(victim, 2, number=signal.SIGKILL)
    crash_and_return(victim, 2)
    assert not sound.events("quarantined")


def test_those_of_the_out_of_memory_killer_do(toy):
    counters = toy.folder / "vmstat"
    counters.write_text("pgfault 9\noom_kill 3\n")
    mount = 'mount --bind "$0" /proc/vmstat && exec "$@"'
    prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, counters]
    (sound,) = toy.start_group(1, "--nodes", "1:2", *LONG)
    sick = toy.start("--nodes", "1:2", *LONG, prefix=prefix)
    sick.wait_training(2)
    crash_and_return(sick, 2, number=signal.SIGKILL)
    assert "memory" not in sick.output
    counters.write_text("pgfault 9\noom_kill 4\n")
    crash_and_return(sick, 2, number=signal.SIGKILL)
    counters.write_text("pgfault 9\noom_kill 5\n")
    crash(sick, signal.SIGKILL)
    assert "lack of memory" in sound.wait_event("quarantined", node=sick.name)["reason"]
    sound.wait_training(1)


@pytest.mark.parametrize(("effect", "reason"), [("abort", "signal 6"), ("hang", "for 2 s")])
def test_failed_joins_count(toy, effect, reason):
    options = ("--nodes", "1:2", "--hang-timeout", 2, *LONG)
    (sound,) = toy.start_group(1, *options)
    sick = toy.start(*options, TOY_JOIN=effect)
    assert reason in sound.wait_event("quarantined", node=sick.name)["reason"]
    sound.wait_training(1)
    assert sick.step == 0
    assert_unbroken(sound)


@pytest.mark.parametrize("how", ["signal", "drain", "stop"])
def test_a_node_in_quarantine_leaves_when_it_is_told_to(toy, how):
    sound, sick = toy.start_group(2, "--nodes", "1:2", *LONG)
    crash_and_return(sick, 2)
    crash(sick)
    sound.wait_event("quarantined", node=sick.name)
    if how == "signal":
        sick.signal(signal.SIGTERM)
    else:
        ctl(toy, *([how, sick.name] if how == "drain" else [how]))
    sick.wait_exit(3 if how == "stop" else 75)
    assert_unbroken(sound)


@pytest.mark.slow
def test_a_node_comes_back_after_each_term_and_in_the_end_gives_up(toy):
    sound, sick = toy.start_group(2, "--nodes", "1:2", "--quarantine", 1.5)
    while sick.process.poll() is None:
        crash(sick)
        step = sick.step
        wait_for(lambda s=step: sick.process.poll() is not None or sick.step > s, "its return")
    sick.wait_exit(1)
    assert "keeps failing" in sick.wait_event("error")["message"]
    terms = sound.events("quarantined", node=sick.name)
    assert len(terms) >= 5
    for term in terms[:-1]:
        back = min(e["time"] for e in sick.events("restored") if e["time"] > term["time"])
        assert back > term["time"] + term["seconds"] / 2 - 1
    sound.wait_training(1)
    assert_unbroken(sound)


def test_a_node_in_quarantine_stands_in_for_the_minimum_and_as_the_last_holder(toy):
    options = ("--nodes", "2:3", "--heartbeat-timeout", 1, *LONG)
    first, second, sick = toy.start_group(3, *options)
    for _ in range(2):
        for node in (sick, first):
            node.wait_training(3)
        sick.signal_all(signal.SIGSTOP)
        first.wait_training(2)
        sick.signal_all(signal.SIGCONT)
    assert "was paused" in first.wait_event("quarantined", node=sick.name)["reason"]
    second.signal(signal.SIGTERM)
    second.wait_exit(75)
    sick.wait_training(2)
    first.kill()
    sick.wait_event("waiting")
    late = [toy.start(*options) for _ in range(2)]
    names = {node.name for node in late}
    late[0].wait_until(
        lambda: any(set(e["members"]) == names for e in late[0].events("generation")), "a group"
    )
    late[0].wait_training(2)
    assert not late[0].events("restored", source="checkpoint")
    assert len(sick.worker_pids) == 1
    toy.check_against_reference()


@pytest.mark.parametrize("alone", [False, True])
def test_of_several_workers_the_sound_ones_stay_only_if_their_node_is_needed(toy, alone):
    options = ("--nodes", "1:2", *LONG)
    world = 2 if alone else 3
    sick = toy.start(*options, "--nproc-per-node", 2)
    other = sick if alone else toy.start(*options)
    sick.wait_event("step", world=world)
    crash_and_return(sick, world, local_rank=1)
    crash(sick, local_rank=1)
    assert "worker 1" in other.wait_event("quarantined", node=sick.name)["reason"]
    other.wait_training(1)
    assert roles(toy)[sick.name] == ("member" if alone else "quarantined")
    assert len(sick.events("worker_started", local_rank=0)) == 1
    toy.check_against_reference()


def test_a_wrong_device_stays_out_through_a_restart_and_below_the_minimum(toy, etcd):
    etcd.start_empty()
    options = ("--nodes", "2:3", "--etcd", etcd.url, "--join-timeout", 0)
    first, second = toy.start_group(2, *options)
    faulty = toy.start(*options, name="faulty", TOY_NAN_FROM=1)
    assert first.wait_event("quarantined", node="faulty")["seconds"] == 3600
    wait_for(lambda: "/faults" in " ".join(etcd.keys()), "the record")
    faulty.signal(signal.SIGTERM)
    faulty.wait_exit(75)
    again = toy.start(*options[:-1], 3, name="faulty")
    assert "NaN" in again.wait_event("quarantined", node="faulty")["reason"]
    second.kill()
    first.wait_event("waiting")
    again.wait_exit(75)  # as there is no job to come back to
    assert not again.events("generation")
    mended = toy.start(*options, "--quarantine", 0, name="faulty")
    mended.wait_training(2)
    toy.check_against_reference()


@pytest.mark.slow
def test_a_plain_programs_node_that_keeps_freezing_is_kept_out(tmp_path):
    plain = Plain(tmp_path)
    try:
        sound, sick = plain.group(2, "--nodes", "1:2", "--heartbeat-timeout", 1, *LONG)
        for _ in range(2):
            plain.running([sound, sick])
            sick.signal_all(signal.SIGSTOP)
            plain.running([sound])
            sick.signal_all(signal.SIGCONT)
        sound.wait_event("quarantined", node=sick.name)
        plain.running([sound])
        plain.finish(sound, sick)
    finally:
        plain.close()
