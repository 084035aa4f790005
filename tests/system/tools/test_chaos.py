"""elastic-chaos on the toy worker: every kind of fault, scenarios, and the reports."""

import json
import os
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest
from harness import BIN, ROOT, environment, processes_naming, wait_for

CHAOS = BIN.parent / "tests/soak/elastic-chaos"
SCENARIOS = ROOT / "examples/scenarios"
CUTS = {"cut-peers", "cut-etcd", "cut-both", "cut-one-way", "cut-link"}
KINDS = CUTS | {
    *("kill-worker", "kill-node", "join", "kill-all", "drain", "freeze-node", "freeze-all"),
    *("hang-worker", "straggler", "flip-bit", "crash-step", "crash-recovery", "crash-save"),
    *("damage-checkpoint", "disk-full", "etcd-kill-leader", "etcd-pause", "etcd-restart-empty"),
    *("freeze-store", "poison-batch", "nan-device", "wrong-device", "wrong-newcomer"),
    *("no-memory", "block-output", "flap-node", "crash-exchange", "crash-donor", "crash-learner"),
}
# Runs a command with no right to make a network namespace, as root too.
POWERLESS = ["unshare", "--user", "--map-root-user", "sh", "-c"]
POWERLESS += ['echo 0 >/proc/sys/user/max_net_namespaces && exec "$@"', "sh"]


def succeeds(*command):
    return subprocess.run(command, capture_output=True).returncode == 0


def can_cut():
    tools = all(
        shutil.which(name, path="/usr/sbin:" + os.environ["PATH"]) for name in ("ip", "nft")
    )
    return tools and (succeeds("unshare", "-n", "true") or succeeds("unshare", "-rn", "true"))


def command(folder, *options, epochs=20, every_steps=10, **keys):
    job = folder / "<job> & co.json"
    job.write_text(json.dumps({"epochs": epochs, "every_steps": every_steps} | keys))
    files = ["--work-dir", folder / "work", "--json", folder / "result.json"]
    return [str(word) for word in (CHAOS, job, *files, *options)]


def chaos(folder, *options, expect=0, prefix=(), **job):
    words = [*prefix, *command(folder, *options, **job)]
    done = subprocess.run(words, capture_output=True, text=True, env=environment(), timeout=600)
    assert done.returncode == expect, done.stdout + done.stderr
    return done.stdout + done.stderr


def result_in(folder):
    return json.loads((folder / "result.json").read_text())


def scenario(folder, faults):
    path = folder / "scenario.json"
    path.write_text(faults if isinstance(faults, str) else json.dumps(faults))
    return path


@pytest.mark.longest
def test_a_short_soak_with_every_kind_of_fault(tmp_path):
    options = ["--faults", "all", "--rounds", 1, "--every-steps", 5, "--survivor", "--nodes", "3:4"]
    options += ["--etcd-members", 3, "--heartbeat-timeout", 1.5, "--hang-timeout", 3]
    chaos(tmp_path, *options, "--html", tmp_path / "page.html", epochs=130)

    result = result_in(tmp_path)
    assert {f["kind"] for f in result["faults"]} == (KINDS if can_cut() else KINDS - CUTS)
    assert all(f["noticed"] and f["whole_after_ms"] for f in result["faults"])
    assert result["checks"]["flat_usage"]["passed"]
    assert result["survivor"]["worker"]["descriptors"]["late"] > 3
    assert not processes_naming(tmp_path)

    text = (tmp_path / "page.html").read_text()
    assert text == (tmp_path / "work/report.html").read_text()
    assert "<script" not in text
    assert "href" not in text
    assert "src=" not in text
    page = ElementTree.fromstring(text)
    assert page.findtext("head/title").endswith("<job> & co.json")
    assert [svg.get("aria-label") for svg in page.iter("svg")] == ["Timeline", "Loss", "Pauses"]
    assert len(list(page.iter("circle"))) == len(result["faults"])


def test_a_scenario_from_windows_is_played_as_written(tmp_path):
    text = (SCENARIOS / "bad-night.json").read_text()
    typed = "// A bad night\n" + text.rstrip("]\n") + ", /* the end */\n] # of it\n"
    typed = typed.replace("{", '{"worker": null, ')
    path = scenario(tmp_path, "\ufeff" + typed.replace("\n", "\r\n"))
    options = ["--scenario", path, "--nodes", "2:5", "--start", 4, "--heartbeat-timeout", 1.5]
    chaos(tmp_path, *options, epochs=40)
    faults = result_in(tmp_path)["faults"]
    for asked, done in zip(json.loads(text), faults, strict=True):
        assert done["kind"] == asked["fault"]
        assert done["victim"] == asked.get("node", done["victim"])
        assert (done["point"], done["peer"]) == (asked.get("point"), asked.get("peer"))
        assert done["step"] >= asked.get("step", 0)
        assert done["whole_after_ms"] >= 1000 * asked.get("seconds", 0)
    assert faults[-1]["nodes_after"] == 2


def test_a_short_job_is_held_until_its_faults_have_landed(tmp_path):
    """Its 100 steps would be over in less time than the first fault waits."""
    faults = [{"fault": "join", "after_seconds": 2}, {"fault": "freeze-node"}, {"fault": "drain"}]
    options = ["--scenario", scenario(tmp_path, faults), "--heartbeat-timeout", 1.5]
    assert "held back" in chaos(tmp_path, *options, epochs=2)
    assert [f["kind"] for f in result_in(tmp_path)["faults"]] == [f["fault"] for f in faults]


@pytest.mark.parametrize("layers", [0, 2])
def test_kills_land_within_an_exchange_and_a_catch_up(tmp_path, layers):
    points = [("crash-exchange", "sums-resent" if layers else "bucket-summed")]
    points += [("crash-donor", "catching-up")]
    points += [("crash-learner", "catching-up" if layers else "replaying")]
    path = scenario(tmp_path, [{"fault": kind, "point": point} for kind, point in points])
    output = chaos(tmp_path, "--scenario", path, epochs=4, layers=layers)
    assert "setting ELASTIC_JOIN_PAUSE_MS=0" in output
    assert [(f["kind"], f["point"]) for f in result_in(tmp_path)["faults"]] == points


def test_a_flip_between_two_nodes_sends_them_back_to_a_checkpoint(tmp_path):
    chaos(
        tmp_path, "--scenario", scenario(tmp_path, [{"fault": "flip-bit"}]), "--nodes", 2, epochs=4
    )
    assert "no majority" in result_in(tmp_path)["faults"][0]["noticed"]


def test_a_poison_micro_batch_that_kills_both_holders_costs_no_step(tmp_path):
    path = scenario(tmp_path, [{"fault": "poison-batch", "step": 20}])
    chaos(tmp_path, "--scenario", path, "--nodes", "1:2", epochs=2, every_steps=0)
    (fault,) = result_in(tmp_path)["faults"]
    assert fault["peer"]  # a second worker died, so the step before had to be saved
    assert fault["noticed"]


def test_a_quarantined_node_is_replaced_and_keeps_its_number(tmp_path):
    faults = [{"fault": kind, "node": "node-2"} for kind in ("flap-node", "nan-device", "drain")]
    chaos(tmp_path, "--scenario", scenario(tmp_path, faults), epochs=3)
    victims = [fault["victim"] for fault in result_in(tmp_path)["faults"]]
    assert victims == ["node-2", "node-2-2", "node-2-3"]


def test_a_kill_after_a_freeze_of_all_nodes_is_not_put_down_to_the_freeze(tmp_path):
    path = scenario(tmp_path, [{"fault": "freeze-all"}, {"fault": "kill-worker"}])
    chaos(tmp_path, "--scenario", path, "--heartbeat-timeout", 1.5, epochs=2)
    assert "left behind" not in (tmp_path / "work/logs/node-1.log").read_text()


@pytest.mark.slow
def test_a_hang_that_is_not_noticed_fails_the_run(tmp_path):
    options = ["--faults", "hang-worker", "--every-steps", 5, "--hang-timeout", 1000]
    chaos(tmp_path, *options, "--stall-timeout", 8, expect=1, epochs=4)
    assert "was not noticed" in result_in(tmp_path)["checks"]["faults_noticed"]["finding"]
    assert not processes_naming(tmp_path)


@pytest.mark.parametrize(
    ("faults", "message"),
    [
        ('[{"fault": "join"}\n{"fault": "drain"}]', "line 2"),
        ({"fault": "join"}, "expected a list of 1 to 10000 faults"),
        ([{"fault": "drain"}, {"falt": 1}], 'fault 2: unknown key "falt"; did you mean "fault"?'),
        ([{"fault": "freze-node"}], "did you mean freeze-node?"),
        ([{"fault": "drain", "seconds": 1}], 'drain takes no "seconds"'),
        ([{"fault": "drain", "step": "7"}], '"step" must be a whole number from 1'),
        ([{"fault": "drain", "step": 7, "after_steps": 1}], "give only one of"),
        ([{"fault": "crash-save", "point": "save-writen"}], "did you mean save-written?"),
        ([{"fault": "drain", "node": "node-2"}] * 2, '("node-1", "node-3"), not "node-2"'),
        ([{"fault": "drain"}, {"fault": "cut-link"}], "needs 3 nodes, and the job has 2"),
        ([{"fault": "drain"}, {"fault": "flap-node"}], "needs 3 nodes, and the job has 2"),
        ([{"fault": "drain"}, {"fault": "crash-learner"}], "needs 3 nodes, and the job has 2"),
        ([{"fault": "join"}] * 2, "fault 2: the job is full"),
    ],
)
def test_a_bad_scenario_is_refused_before_anything_runs(tmp_path, faults, message):
    path = scenario(tmp_path, faults)
    output = chaos(tmp_path, "--scenario", path, expect=2)
    assert f"{path}: " in output
    assert message in output
    assert not (tmp_path / "work").exists()


def test_a_fault_that_is_named_and_impossible_is_refused(tmp_path):
    assert "--etcd-members 3" in chaos(tmp_path, "--faults", "etcd-kill-leader", expect=2)
    assert "needs 3 nodes" in chaos(tmp_path, "--faults", "cut-link", "--nodes", 2, expect=2)
    output = chaos(tmp_path, "--faults", "crash-save", expect=2, epochs=1, every_steps=0)
    assert "saves too seldom" in output


def test_a_job_that_ends_within_its_rounds_fails(tmp_path):
    options = ["--faults", "kill-worker,drain", "--rounds", 1, "--every-steps", 1000]
    chaos(tmp_path, *options, expect=1, epochs=1)
    assert "the job ended before" in result_in(tmp_path)["checks"]["faults_noticed"]["finding"]


def test_a_report_replaces_neither_an_input_nor_a_special_file(tmp_path):
    path = scenario(tmp_path, [{"fault": "join"}])
    os.mkfifo(tmp_path / "fifo")
    (tmp_path / "link").symlink_to(path)
    for name in ("fifo", "link"):
        assert "is not a regular file" in chaos(tmp_path, "--html", tmp_path / name, expect=2)
    for given in (path, command(tmp_path)[1]):
        assert "is an input" in chaos(tmp_path, "--scenario", path, "--json", given, expect=2)


def test_cuts_need_the_right_to_make_a_network(tmp_path):
    prefix = POWERLESS if can_cut() else []
    if not succeeds(*prefix, "true"):
        pytest.skip("that right cannot be given up here")
    options = ["--scenario", SCENARIOS / "bad-switch.json"]
    output = chaos(tmp_path, *options, expect=2, prefix=prefix)
    assert "cannot inject cut-both: it needs a private network" in output
    options = ["--faults", "all", "--max-faults", 1, "--every-steps", 5]
    assert "leaving out cut-link" in chaos(tmp_path, *options, prefix=prefix)


def test_the_private_network_dies_with_the_tool(tmp_path):
    if not can_cut():
        pytest.skip("no network namespace can be made here")
    words = command(tmp_path, "--scenario", SCENARIOS / "bad-switch.json", epochs=40)
    with subprocess.Popen(words, env=environment(), stdout=subprocess.DEVNULL) as tool:
        try:
            wait_for(lambda: any(tmp_path.glob("work/checkpoints/step-*")), "the first save")
            spaces = {Path(f"/proc/{pid}/ns/net").readlink() for pid in processes_naming(tmp_path)}
        finally:
            tool.kill()
    assert len(spaces) == 4
    assert Path("/proc/self/ns/net").readlink() not in spaces
    wait_for(lambda: not processes_naming(tmp_path), "every process to die")


def test_a_script_that_cannot_keep_the_promise_is_refused(tmp_path):
    words = [CHAOS, "--work-dir", tmp_path / "work", "--no-python", "true", "--nodes"]
    done = subprocess.run(words, capture_output=True, text=True, env=environment(), timeout=600)
    assert done.returncode == 2
    assert "true finished no job of elastic_train or libelastic" in done.stderr
