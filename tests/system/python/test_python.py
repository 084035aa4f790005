"""The Python package, in real processes. tests/python has the tests that need only one."""

import json
import os
import signal
import subprocess

import pytest
from harness import (
    PATIENCE_S,
    ROOT,
    SCRIPTS,
    Node,
    Scripted,
    assert_unbroken,
    environment,
    exported,
    local_events,
    processes_naming,
    run,
    wait_for,
)
from oracles import PYTHON, WITH_PYTORCH, needs_pytorch

pytestmark = [needs_pytorch, pytest.mark.slow]
EXAMPLES = ROOT / "examples/pytorch"
HUGGING_FACE = "tests/python/test_hugging_face.py"
ACCURACY = "tests/python/test_accuracy.py"
AWKWARD = SCRIPTS / "awkward.py"
OVERLAPPING = SCRIPTS / "overlapping.py"
MISCOUNTING = SCRIPTS / "miscounting.py"


def python(*words, cwd=None):
    result = subprocess.run(
        [PYTHON, *words],
        capture_output=True,
        text=True,
        cwd=cwd,
        env=environment(**WITH_PYTORCH),
        timeout=5 * PATIENCE_S,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def run_tests(tmp_path, *chosen):
    options = ["-q", "-p", "no:cacheprovider", "--basetemp", tmp_path / "t"]
    if os.environ.get("CI") == "true":
        options += ["-p", "tests.strict_skips"]
    assert " passed" in python("-m", "pytest", *chosen, *options, cwd=ROOT)


def test_as_one_process(tmp_path, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    run_tests(tmp_path, "tests/python", "--ignore", HUGGING_FACE, "--ignore", ACCURACY)


def test_with_hugging_face(tmp_path):
    run_tests(tmp_path, HUGGING_FACE)


def test_adams_update_is_as_accurate_as_with_a_float64_sum(tmp_path):
    run_tests(tmp_path, ACCURACY)


def test_an_awkward_model_keeps_its_bits_through_faults_and_ctrl_c(tmp_path):
    last_step = tmp_path / "last"
    cluster = Scripted(tmp_path, AWKWARD, last_step, **WITH_PYTORCH)
    try:
        first = cluster.start("--nodes", "1:3")
        first.wait_training(1)
        double = cluster.start("--nodes", "1:3", "--nproc-per-node", 2)
        spare = cluster.start("--nodes", "1:3")
        first.wait_training(4)  # one more than there are micro-batches
        stale = cluster.start("--nodes", "1:3", AWKWARD_CLASSES=3)
        stale.wait_exit(2)
        assert "data.train_fingerprint" in stale.output
        evaluations = len(spare.events("evaluation"))
        spare.wait_until(lambda: len(spare.events("evaluation")) > evaluations, "an evaluation")
        first.kill()
        spare.wait_training(3)
        double.signal(signal.SIGTERM)
        double.wait_exit(75)
        spare.wait_training(1)
        spare.signal(signal.SIGINT)
        spare.wait_exit(75)
        for node in (first, double, spare):
            assert_unbroken(node)
            assert not node.events("corruption")
        assert not list(tmp_path.glob("last.*")), "code after the loop ran too early"
        last_step.write_text(str(spare.step + 20))
        again = [cluster.start("--nodes", 2) for _ in range(2)]
        for node in again:
            node.wait_exit()
    finally:
        cluster.close()

    # Alone, and stopped on the way as a terminal does it: by a signal to the whole group.
    work = tmp_path / "runs/awkward"
    words = ["setsid", "env", "--default-signal", "-C", tmp_path, PYTHON, AWKWARD]
    alone = Node("local", [*words, last_step], work, tmp_path / "alone.log", WITH_PYTORCH)
    alone.wait_event("step")
    os.killpg(alone.process.pid, signal.SIGINT)
    alone.wait_exit(75)
    assert "is saved in runs/awkward" in alone.output
    assert "Traceback" not in alone.output
    wait_for(lambda: not processes_naming(last_step), "the loader to end")
    python(AWKWARD, last_step, cwd=tmp_path)

    assert exported(cluster.work) == exported(work)
    run("elastic-ckpt", "diff", tmp_path / "last.1.pt", work)
    for kind, field in (("step", "loss"), ("step", "lr"), ("evaluation", "gain")):
        expected = {event["step"]: event[field] for event in local_events(work)(kind)}
        for node in cluster.nodes:
            assert all(event[field] == expected[event["step"]] for event in node.events(kind))
    evaluations = len(local_events(work)("evaluation"))
    run("elastic-agent", "--evaluate", AWKWARD, last_step, cwd=tmp_path, **WITH_PYTORCH)
    assert len(local_events(work)("evaluation")) == evaluations + 1


def test_overlap_learners_and_a_late_look_at_a_gradient_keep_the_bits(tmp_path):
    small = {"ELASTIC_BUCKET_BYTES": 1 << 16, "ELASTIC_JOIN_PAUSE_MS": 0}
    cluster = Scripted(tmp_path, OVERLAPPING, **small, **WITH_PYTORCH)
    try:
        cluster.hold_after(0)
        for world, last_step in ((1, 10), (2, 30), (3, 50)):
            layout = {"COLUMN_MAJOR": 1} if world == 3 else {}
            node = cluster.start("--nodes", "1:3", "--in-place", **layout)
            cluster.nodes[0].wait_event("generation", world=world)
            cluster.hold_after(last_step)
            node.wait_event("step", step=last_step, world=world)
        for node in cluster.nodes:
            node.wait_exit()
    finally:
        cluster.close()

    first, *joiners = cluster.nodes
    for node in cluster.nodes:
        assert_unbroken(node)
        assert not node.events("corruption")
        assert node.output.count("step 46 comes again") == 1
    for joiner in joiners:
        assert first.events("learning", node=joiner.name)
        assert "replayed step" in joiner.output
    assert "step 46 comes again" not in python(OVERLAPPING, cwd=tmp_path)
    reference = tmp_path / "runs/overlapping"
    assert exported(cluster.work) == exported(reference)
    expected = {event["step"]: event["loss"] for event in local_events(reference)("step")}
    for node in cluster.nodes:
        assert all(event["loss"] == expected[event["step"]] for event in node.events("step"))


def test_at_max_seconds_all_nodes_leave_together_and_the_last_step_is_saved(tmp_path):
    cluster = Scripted(tmp_path, SCRIPTS / "timed.py", STARTING_LINE=tmp_path, **WITH_PYTORCH)
    try:
        nodes = [cluster.start("--nodes", 2, "--in-place") for _ in range(2)]
        for node in nodes:
            node.wait_exit(75)
    finally:
        cluster.close()
    (last_step,) = {node.step for node in nodes}
    assert any(node.events("checkpoint", step=last_step) for node in nodes)
    for node in nodes:
        assert_unbroken(node)
        assert "max_seconds" in node.output


def test_a_rollback_takes_back_the_model_optimizer_scheduler_and_data_order(tmp_path):
    cluster = Scripted(tmp_path, MISCOUNTING, **WITH_PYTORCH)
    try:
        cluster.hold_after(0)
        options = ("--nodes", "2:3", "--in-place")
        sound = [cluster.start(*options) for _ in range(2)]
        faulty = cluster.start(*options, WRONG_FROM=13)
        for node in cluster.nodes:
            node.wait_event("generation", world=3)
        cluster.release()
        for node in sound:
            node.wait_exit()
    finally:
        cluster.close()

    python(MISCOUNTING, cwd=tmp_path)
    reference = tmp_path / "runs/miscounting"
    expected = [(e["step"], e["loss"], e["lr"]) for e in local_events(reference)("step")]
    for node in sound:
        assert len(node.worker_pids) == 1
        assert node.events("corruption", node=faulty.name, step=20, in_doubt_from=11)
        (restored,) = node.events("restored", source="checkpoint")
        steps = [(e["step"], e["loss"], e["lr"]) for e in node.events("step")]
        again = expected[restored["step"] :]
        assert steps[-len(again) :] == again
        spoilt = steps[-len(again) - 1]
        assert spoilt[0] == 19
        assert spoilt not in expected
    assert exported(cluster.work) == exported(reference)


@pytest.mark.parametrize(
    "example",
    [
        "resnet.py --epochs 5 --samples 256 --global-batch 16 --micro-batch 4",
        "language_model.py --epochs 8 --samples 256 --global-batch 16 --micro-batch 4 --depth 3",
    ],
    ids=["resnet", "language_model"],
)
def test_an_example_passes_chaos_on_1_to_4_nodes(tmp_path, example):
    faults = [{"fault": "kill-node", "node": f"node-{n}", "after_steps": 2} for n in (1, 2, 3)]
    faults.append({"fault": "join", "after_steps": 2})
    faults.append({"fault": "kill-worker", "node": "node-4", "after_steps": 2})
    (tmp_path / "faults.json").write_text(json.dumps(faults))
    script, *arguments = example.split()
    options = ["--nodes", "1:4", "--start", 4, "--scenario", "faults.json", "--json", "result.json"]
    words = [*options, EXAMPLES / script, *arguments]
    run("elastic-chaos", *words, cwd=tmp_path, timeout=5 * PATIENCE_S, **WITH_PYTORCH)
    checks = json.loads((tmp_path / "result.json").read_text())["checks"]
    assert all(checks[name]["passed"] for name in ("weights", "losses", "workers"))
    lines = [line for path in tmp_path.glob("runs/*/events/*") for line in path.open()]
    worlds = {event["world"] for event in map(json.loads, lines) if event["event"] == "step"}
    assert worlds == {1, 2, 3, 4}
