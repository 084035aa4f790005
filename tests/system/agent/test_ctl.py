"""elastic-ctl against running jobs."""

import functools
import json
import re
import shutil
import signal
import subprocess

import pytest
from harness import (
    BIN,
    PATIENCE_S,
    assert_unbroken,
    checkpoints,
    environment,
    free_port,
    is_running,
    processes_naming,
    run,
    wait_for,
)

SPEED = "samples_per_second"


def ctl(cluster, *words, **options):
    return run("elastic-ctl", *words, "--work-dir", cluster.work, **options)


def status(cluster):
    return json.loads(ctl(cluster, "status", "--json").stdout)


def status_when(cluster, condition):
    return wait_for(lambda: condition(now := status(cluster)) and now, "the status to show it")


def saved_steps(cluster):
    return [int(path.name.split("-")[1]) for path in checkpoints(cluster.work)]


def test_status_shows_ranks_spares_progress_and_why_the_group_changed(toy):
    toy.configure(epochs=1_000_000, every_steps=100)
    first = toy.start("--nodes", "1:2", "--nproc-per-node", 4)
    first.wait_training(4)
    victim = toy.start("--nodes", "1:2", "--nproc-per-node", 4)
    first.wait_training(8)
    spare = toy.start("--nodes", "1:2")
    spare.wait_event("spare")
    first.wait_event("checkpoint")
    before = first.step
    now = status_when(toy, lambda s: s["checkpoint"] and s["nodes"][1]["ranks"][0][SPEED])
    nodes = {n["name"]: (n["role"], [r["rank"] for r in n["ranks"]]) for n in now["nodes"]}
    assert nodes == {
        first.name: ("member", [0, 1, 2, 3]),
        victim.name: ("member", [4, 5, 6, 7]),
        spare.name: ("spare", []),
    }
    assert (now["state"], now["world"], now["total_steps"]) == ("training", 8, 50_000_000)
    assert now["step"] >= before > 0
    assert now["samples_per_second"] * now["step_seconds"] == pytest.approx(22, abs=3)
    assert now["seconds_left"] >= (now["total_steps"] - now["step"]) * now["step_seconds"] * 0.999
    assert now["checkpoint"]["step"] % 100 == 0
    assert "only 6 of the workers can be busy" in ctl(toy, "status").stdout

    victim.kill()
    first.wait_training(5)
    # On a busy machine the newcomer may answer in the first node's place, and it saw none of this.
    now = status_when(toy, lambda s: s["counts"]["recovery"]["count"])
    assert f"node {victim.name} died" in " ".join(change["reason"] for change in now["changes"])
    assert now["changes"][-1]["pause_seconds"] > 0
    text = wait_for(lambda: "died" in (said := ctl(toy, "status").stdout) and said, "the text")
    for part in ("training, with 2 nodes and 5 workers", "Time left", "Checkpoint  step"):
        assert part in text


def test_a_frozen_first_node_does_not_keep_the_status_from_the_others(toy):
    first, _ = toy.start_group(2, "--nodes", "1:2", "--heartbeat-timeout", 100)
    first.signal(signal.SIGSTOP)
    assert status(toy)["step"] > 0


def test_watching_goes_on_until_the_job_has_finished(toy):
    toy.configure(epochs=2)
    toy.hold_after(10)
    node = toy.start()
    node.wait_event("step", step=10)
    words = [BIN / "elastic-ctl", "status", "--watch", "--json", "--interval", "0.1"]
    variables = environment(ELASTIC_WORK_DIR=toy.work)
    with subprocess.Popen(words, stdout=subprocess.PIPE, env=variables) as watcher:
        assert [json.loads(watcher.stdout.readline())["step"] for _ in range(2)] == [10, 10]
        toy.release()
        last = json.loads(watcher.communicate(timeout=PATIENCE_S)[0].splitlines()[-1])
    assert (watcher.returncode, last["state"], last["step"]) == (0, "finished", 100)


def test_drain_and_checkpoint_cost_the_others_nothing(toy):
    nodes = toy.start_group(3, "--nodes", "1:3")
    before = nodes[1].step
    assert not checkpoints(toy.work)
    said = ctl(toy, "checkpoint").stdout
    (step,) = saved_steps(toy)
    assert step >= before
    assert f"step {step} is saved in {checkpoints(toy.work)[0]}" in said

    assert "no node m1; the nearest name is n1" in ctl(toy, "drain", "m1", expect=2).stderr
    assert "2 others are ready" in ctl(toy, "drain", nodes[0].name).stdout
    nodes[0].wait_exit(75)
    nodes[1].wait_training(2)
    assert nodes[1].events("generation")[-1]["reason"] == f"node {nodes[0].name} was drained"
    toy.start("--nodes", "1:3", name=nodes[0].name).wait_training(3)
    assert saved_steps(toy) == [step]
    for node in nodes[1:]:
        assert_unbroken(node)
    toy.check_against_reference()


def break_disk(work):
    shutil.rmtree(work / "checkpoints", ignore_errors=True)
    (work / "checkpoints").touch()


def test_a_job_that_cannot_save_is_not_stopped_and_a_waiting_one_tries_again(toy):
    survivor, victim = toy.start_group(2, "--nodes", 2)
    break_disk(toy.work)
    assert "the job is not stopped" in ctl(toy, "stop", expect=1).stderr
    survivor.wait_training(2)
    victim.kill()
    since = survivor.wait_event("waiting")["time"]
    failures = functools.partial(survivor.events, "checkpoint_failed")
    survivor.wait_until(lambda: any(e["time"] > since for e in failures()), "a save to fail")
    assert "was not saved: " in ctl(toy, "checkpoint", expect=1).stderr
    (toy.work / "checkpoints").unlink()
    assert "is saved in" in ctl(toy, "checkpoint").stdout
    assert saved_steps(toy)[-1] >= survivor.step


def test_with_disks_of_their_own_any_failure_is_told_and_the_last_holder_spared(toy, etcd):
    etcd.start_empty()
    toy.configure(epochs=1_000_000, replicas=2)
    where = ("--etcd", etcd.url, "--job-id", "job")
    nodes = []
    for disk in ("a", "b"):
        toy.work = toy.folder / disk
        nodes.append(toy.start("--nodes", "1:2", *where, ELASTIC_SECRET="0123456789abcdef"))
        nodes[-1].wait_training(len(nodes))
    run("elastic-ctl", "checkpoint", *where)
    toy.hold_after(held := nodes[0].step + 500)
    nodes[0].wait_event("step", step=held)
    break_disk(toy.work)
    toy.release()
    nodes[0].wait_training(2)
    assert "was not saved" in run("elastic-ctl", "checkpoint", *where, expect=1).stderr
    assert not nodes[0].events("checkpoint_failed")
    run("elastic-ctl", "drain", "n1", *where)
    assert "only node n0 holds" in run("elastic-ctl", "drain", "n0", *where, expect=1).stderr
    run("elastic-ctl", "drain", "n0", "--force", *where)


def test_nobody_exits_before_the_save_and_an_emptied_etcd_is_told_again(toy, etcd):
    etcd.start_empty()
    where = ("--etcd", etcd.url, "--job-id", "job")
    (member,) = toy.start_group(1, *where)
    spare = toy.start(*where)
    spare.wait_event("spare")
    toy.hold_after(held := member.step + 200)
    member.wait_event("step", step=held)
    words = [BIN / "elastic-ctl", "stop", "--force", *where]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as stopper:
        spare.wait_output("stopping the job")
        member.wait_output("stopping the job")
        late = toy.start(*where)
        wait_for(lambda: not is_running(spare.worker_pids[0]), "the spare's worker to leave")
        assert status(toy)["state"] == "stopping"
        assert (spare.process.poll(), late.process.poll()) == (None, None)
        late.kill()
        etcd.kill()
        etcd.start_empty()
        member.wait_event("evicted")
        wait_for(lambda: {"stop", "n0"} <= set(re.split("[/ ]", " ".join(etcd.keys()))), "both")
        toy.release()
        said = stopper.communicate(timeout=PATIENCE_S)[0]
    assert f"step {member.step} is saved" in said
    for node in (member, spare, toy.start(*where)):
        node.wait_exit(3)


def test_a_finished_job_stays_finished(toy, etcd):
    etcd.start_empty()
    toy.configure(epochs=1)
    toy.start("--etcd", etcd.url).wait_exit()
    for verb in ("stop", "checkpoint"):
        assert "has finished" in ctl(toy, verb).stdout
    toy.start("--etcd", etcd.url).wait_exit()


def test_stop_saves_and_ends_every_node_and_later_ones_until_resume(toy, etcd):
    etcd.start_empty()
    where = ["--etcd", etcd.url, "--job-id", "job"]
    options = ["--nodes", "2:3", *where]
    nodes = toy.start_group(3, *options)
    spare = toy.start(*options)
    spare.wait_event("spare")
    said = run("elastic-ctl", "stop", *where).stdout
    for node in [*nodes, spare]:
        node.wait_exit(3)
        assert "elastic-ctl resume" in node.output
    step = saved_steps(toy)[-1]
    assert {node.step for node in nodes} == {step}
    assert f"step {step} is saved" in said
    assert (status(toy)["state"], status(toy)["step"]) == ("stopped", step)

    toy.start(*options, "--fresh").wait_exit(3)
    assert saved_steps(toy)[-1] == step
    assert "may run again" in ctl(toy, "resume").stdout
    assert not re.search("/stop|/orders/", " ".join(etcd.keys()))
    again = toy.start(*options)
    waiting = status_when(toy, lambda s: s["nodes"] and s["nodes"][0]["role"] != "starting")
    assert (waiting["nodes"][0]["role"], waiting["step"]) == ("ready", step)
    assert "nothing to save" in ctl(toy, "checkpoint", expect=1).stderr
    toy.start(*options)
    again.wait_training(2)
    assert again.events("step")[0]["step"] == step + 1
    toy.check_against_reference()


def test_a_stop_reaches_a_node_whose_agent_is_deaf_to_it(toy):
    hearing, deaf = toy.start_group(2, "--nodes", 2, "--heartbeat-timeout", 100)
    toy.hold_after(held := hearing.step + 200)
    deaf.wait_event("step", step=held)
    deaf.signal(signal.SIGSTOP)
    assert "gave up waiting" in ctl(toy, "stop", "--force", "--timeout", 0.1, expect=1).stderr
    hearing.wait_output("stopping the job")
    toy.release()
    hearing.wait_exit(3)
    assert saved_steps(toy) == [hearing.step]
    deaf.signal(signal.SIGCONT)
    deaf.wait_exit(3)


def test_with_a_private_etcd_the_same_command_goes_on_after_a_stop(toy):
    nodes = toy.start_group(2, "--nodes", 2)
    assert "To go on, start the agents again" in ctl(toy, "stop").stdout
    again = toy.start()
    again.wait_event("step", step=nodes[0].step + 1)
    again.signal(signal.SIGTERM)
    again.wait_exit(75)
    wait_for(lambda: not processes_naming(toy.work), "the private etcd to end")
    assert (status(toy)["state"], status(toy)["step"]) == ("unfinished", again.step)
    for verb in ("stop", "checkpoint"):
        assert "is not running" in ctl(toy, verb, expect=1).stderr


def test_the_status_names_an_evaluation_by_its_step_as_it_may_come_within_an_epoch(toy):
    events = [
        {"time": 1.0, "event": "step", "step": 500, "epoch": 1, "total_steps": 900},
        {"time": 2.0, "event": "evaluation", "step": 500, "epoch": 0, "loss": 2.5},
    ]
    (toy.work / "events").mkdir(parents=True)
    (toy.work / "events/local.jsonl").write_text("".join(f"{json.dumps(e)}\n" for e in events))
    assert "Evaluation  step 500:  loss 2.5" in ctl(toy, "status").stdout


def test_a_plain_program_can_be_drained_and_stopped_but_not_saved(plain):
    first, second = plain.group(2, "--nodes", "1:2")
    assert [node["role"] for node in status(plain)["nodes"]] == ["member", "member"]
    assert "plain program" in ctl(plain, "checkpoint", expect=2).stderr
    ctl(plain, "drain", first.name)
    first.wait_exit(75)
    plain.running([second])
    ctl(plain, "stop")
    second.wait_exit(3)


def test_the_only_run_is_found_and_a_lone_one_has_a_status(tmp_path, finished):
    shutil.copytree(finished / "events", tmp_path / "runs/only/events")
    text = run("elastic-ctl", "status", cwd=tmp_path).stdout
    assert "Job only: finished" in text
    assert "32 of 32" in text
    (tmp_path / "runs/other/events").mkdir(parents=True)
    assert "--work-dir" in run("elastic-ctl", "status", cwd=tmp_path, expect=2).stderr


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("", "give a command"),
        ("start", 'unknown command "start"'),
        ("drain --work-dir .", "usage: elastic-ctl drain"),
        ("stop --json --work-dir .", "usage: elastic-ctl stop"),
        ("status --work-dir nowhere", "no work folder nowhere"),
        ("status --etcd http://127.0.0.1:1", "--job-id"),
        ("report --work-dir .", "cannot list ./events"),
        ("report --work-dir . weights.pt", "ends in .html"),
    ],
)
def test_a_bad_command_is_refused(tmp_path, words, complaint):
    assert complaint in run("elastic-ctl", *words.split(), cwd=tmp_path, expect=2).stderr
    assert not list(tmp_path.iterdir())


def test_a_mistyped_job_or_etcd_changes_nothing(etcd):
    etcd.start_empty()
    for verb in ("status", "stop"):
        refused = run("elastic-ctl", verb, "--etcd", etcd.url, "--job-id", "typo", expect=2)
        assert "knows no job typo" in refused.stderr
    assert not etcd.keys()
    away = f"http://127.0.0.1:{free_port()}"
    assert away in run("elastic-ctl", "stop", "--etcd", away, "--job-id", "j", expect=1).stderr
