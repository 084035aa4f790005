"""Programs that know nothing of us, and are restarted whenever the nodes change."""

import os
import signal

import pytest
from harness import SCRIPTS, Scripted, is_running, wait_for

NO_BUDGET = ("--max-restarts", 0)
AT_ONCE = ("--rdzv-conf", "last_call_timeout=0")
TOGETHER = ("--rdzv-conf", "last_call_timeout=600")


def column(notes, name):
    return [int(note[name]) for note in notes]


def test_unlike_nodes_get_consecutive_ranks_and_spares_exit_0(plain):
    large = plain.start("--nodes", 2, "--nproc-per-node", 3)
    large.wait_output("joined job")
    small = plain.start("--nodes", 2)
    notes = plain.running([large, small], world=4)
    assert column(notes, "RANK") == [2, 3]
    assert column(notes, "GROUP_RANK") == [0, 1]
    assert column(notes, "LOCAL_WORLD_SIZE") == [3, 1]
    spare = plain.start("--nodes", 2)
    spare.wait_event("spare")
    plain.finish(large, small, spare)
    assert [len(node.worker_pids) for node in (large, small, spare)] == [3, 1, 0]
    assert all(node.events("finished") for node in (large, small, spare))


@pytest.mark.parametrize("fault", ["kill", "raise"])
def test_only_the_node_that_failed_first_pays(plain, fault):
    """With "raise" its peers end before it does, and only its error file tells."""
    nodes = plain.group(3, "--nodes", 3)
    ports = set(column(plain.running(nodes), "MASTER_PORT"))
    for starts, culprit in enumerate([nodes[1], nodes[0], nodes[1]], start=2):
        if fault == "kill":
            culprit.kill_worker()
        else:
            plain.order(fault, culprit)
        notes = plain.running(nodes, starts=starts)
        assert column(notes, "RANK") == [0, 1, 2]
        (port,) = set(column(notes, "MASTER_PORT"))
        assert port not in ports
        ports = {port}
    assert column(notes, "TORCHELASTIC_RESTART_COUNT") == [1, 2, 0]
    assert ("ValueError: no luck)" in nodes[1].output) == (fault == "raise")
    plain.finish(*nodes)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGSTOP])
def test_the_first_nodes_going_costs_the_others_nothing(plain, number):
    first, *others = plain.group(3, "--nodes", "2:3", *TOGETHER, *NO_BUDGET)
    first.signal(number)
    if number == signal.SIGSTOP:
        first.kill_worker()  # so that the others' workers fail long before anyone knows why
    assert column(plain.running(others), "TORCHELASTIC_RESTART_COUNT") == [0, 0]
    assert first.name in others[0].events("generation")[-1]["reason"]
    plain.finish(*others)


def test_joins_that_come_together_cause_one_free_restart(plain):
    options = ("--nodes", "1:3", *TOGETHER, *NO_BUDGET)
    nodes = plain.group(3, *options)
    assert [len(node.worker_pids) for node in nodes] == [1, 1, 1]
    first = nodes[0]
    for node in nodes[1:]:
        node.kill()
    plain.running([first])  # a loss waits for nobody
    starts = len(first.worker_pids)
    second = plain.start(*options)
    second.wait_output("joined job")
    third = plain.start(*options)
    plain.running([first, second, third])
    assert len(first.worker_pids) == starts + 1
    plain.finish(first, second, third)


def test_a_join_is_free_and_waits_until_the_earlier_workers_have_saved(plain):
    options = ("--nodes", "2:3", "--grace", 600, *NO_BUDGET)
    nodes = plain.group(2, *options)
    (plain.notes / "slow-to-stop").touch()
    joiner = plain.start(*options)
    assert plain.signal_of(nodes[0].worker_pids[0]) == "SIGTERM"
    joiner.wait_event("generation")
    assert not joiner.worker_pids
    (plain.notes / "slow-to-stop").unlink()
    plain.running([*nodes, joiner])
    plain.finish(*nodes, joiner)


def test_workers_that_do_not_stop_are_killed_after_the_grace_time(plain):
    options = ("--nodes", "1:2", "--shutdown-timeout", 0.2, *AT_ONCE, *NO_BUDGET)
    (first,) = plain.group(1, *options)
    (plain.notes / "slow-to-stop").touch()
    second = plain.start(*options)
    plain.running([first, second])
    assert "did not stop within the grace time" in first.output
    plain.finish(first, second)


def test_a_node_that_keeps_failing_gives_up_and_the_job_goes_on(plain):
    options = ("--nodes", "1:2", "--max-restarts", 1, *TOGETHER)
    good, bad = plain.group(2, *options)
    for starts in (1, 2):
        plain.running([good, bad], starts=starts)
        plain.order("raise", bad)
    bad.wait_exit(1)
    assert "has failed 2 times in a row (--max-restarts is 1); last, worker 0" in bad.output
    assert "ValueError: no luck" in bad.events("error")[0]["message"]
    assert column(plain.running([good]), "TORCHELASTIC_RESTART_COUNT") == [0]
    plain.finish(good)


@pytest.mark.slow
def test_a_script_that_is_simply_wrong_ends_on_every_node(plain):
    plain.order("exit 7")
    nodes = [plain.start("--nodes", 2, *NO_BUDGET) for _ in range(2)]
    for node in nodes:
        node.wait_exit(1)
    failed = [node for node in nodes if "exited with code 7" in node.output]
    assert failed
    # A node whose worker was stopped before it could fail is left waiting for the other.
    for node in set(nodes) - set(failed):
        assert f"node {failed[0].name} gave up, and none took its place" in node.output


def test_a_node_that_has_finished_runs_again_after_a_failure(plain):
    first, second = plain.group(2, "--nodes", 2)
    plain.order("finish", second)
    second.wait_until(lambda: not is_running(second.worker_pids[0]), "its worker to finish")
    first.kill_worker()
    plain.running([first, second], starts=2)
    plain.finish(first, second)


def test_a_job_that_is_finishing_is_not_restarted_for_a_newcomer(plain, etcd):
    etcd.start_empty()
    options = ("--nodes", "2:3", "--etcd", etcd.url, *AT_ONCE)
    first, second = plain.group(2, *options)
    plain.order("finish", second)
    wait_for(
        lambda: any(v.get("finished") for v in etcd.keys().values()),
        "the second node to say that it has finished",
    )
    late = plain.start(*options)
    wait_for(lambda: sum(bool(v.get("workers")) for v in etcd.keys().values()) == 3, "its seats")
    plain.finish(first, second, late)
    assert [len(node.worker_pids) for node in (first, second, late)] == [1, 1, 0]


@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGUSR1"])
def test_a_signal_is_passed_on_as_it_is(plain, name):
    (node,) = plain.group(1, prefix=("env", "--default-signal"))
    node.signal(signal.Signals[name])
    node.wait_exit(75)
    assert plain.signal_of(node.worker_pids[0]) == name
    assert "saved" not in node.output


def test_a_script_under_a_shell_gets_its_time_to_save(tmp_path, plain):
    command = f'"$PYTHON_EXEC" {SCRIPTS / "plain.py"} {plain.notes}; echo over'
    wrapped = Scripted(tmp_path, "sh", "-c", command)
    try:
        (plain.notes / "slow-to-stop").touch()
        node = wrapped.start("--no-python", "--grace", 600)
        pid = int(wait_for(lambda: list(plain.notes.glob("*.json")), "the script")[0].stem)
        node.signal(signal.SIGTERM)
        assert plain.signal_of(pid) == "SIGTERM"
        wait_for(lambda: not is_running(node.worker_pids[0]), "the shell to end")
        second = wrapped.start("--no-python", name="another")
        second.wait_event("worker_started")  # by when the first agent has had many turns
        assert is_running(pid)
        (plain.notes / "slow-to-stop").unlink()
        node.wait_exit(75)
    finally:
        wrapped.close()


def test_workers_die_with_their_agent(plain):
    (node,) = plain.group(1)
    node.kill()
    wait_for(lambda: not is_running(node.worker_pids[0]), "the worker to die")


def test_a_hang_is_silence_on_all_nodes(plain):
    nodes = plain.group(2, "--nodes", 2, "--hang-timeout", 2, PLAIN_TALKS=1)
    nodes[0].wait_until(lambda: nodes[0].output.count("at work\n") > 250, "3 s of rank 0's output")
    assert len(nodes[1].worker_pids) == 1
    os.kill(nodes[0].worker_pids[0], signal.SIGSTOP)
    notes = plain.running(nodes, starts=2)
    assert sum(column(notes, "TORCHELASTIC_RESTART_COUNT")) == 1
    assert "no worker printed anything for 2 s" in nodes[0].events("generation")[-1]["reason"]
    plain.finish(*nodes)


def test_nodes_must_have_one_role(plain):
    (first,) = plain.group(1, "--nodes", "1:2", "--role", "trainer", *AT_ONCE)
    other = plain.start("--nodes", "1:2", "--role", "reader")
    other.wait_exit(2)
    assert '--role: "reader" here, "trainer" there' in other.output
    assert len(first.worker_pids) == 1
