"""Running again on a used work folder, and starting from a checkpoint."""

import json
import os
import shutil
import struct

import pytest
from harness import checkpoints, contents, exported, local_events, run


@pytest.fixture
def used(tmp_path, finished):
    return shutil.copytree(finished, tmp_path / "work")


def test_exports_hold_the_plain_models_names(reference):
    (length,) = struct.unpack("<Q", reference[:8])
    header = json.loads(reference[8 : 8 + length])
    header.pop("__metadata__", None)
    layers = ("conv1", "conv2", "fc1", "fc2")
    assert set(header) == {f"{layer}.{part}" for layer in layers for part in ("weight", "bias")}
    assert header["conv2.weight"]["shape"] == [100, 50, 5, 5]


def test_old_checkpoints_are_pruned(finished):
    assert len(local_events(finished)("checkpoint")) > 3
    best = max(local_events(finished)("evaluation"), key=lambda event: event["top1"])["step"]
    newest = [event["step"] for event in local_events(finished)("checkpoint")][-3:]
    assert len(list((finished / "checkpoints").iterdir())) == len({best, *newest})
    run("elastic-ckpt", "verify", finished)


@pytest.mark.slow
def test_the_defaults_need_no_options(tmp_path, job, reference):
    shutil.copy(job, tmp_path / "job.json")
    assert "joined job job-" in run("elastic-agent", cwd=tmp_path).stderr
    assert exported(tmp_path / "runs/job") == reference


def test_changed_settings_are_refused_with_the_ways_out(job, used):
    before = contents(used / "checkpoints")
    changes = ("--set", "optimizer.lr=0.1", "--set", "epochs=3")
    message = run("elastic-agent", job, "--work-dir", used, *changes, expect=2).stderr
    assert "optimizer.lr: 0.1 here, 0.05 there" in message
    assert "--accept-changes" in message
    assert "--fresh" in message
    assert contents(used / "checkpoints") == before
    run("elastic-train", job, "--work-dir", used, *changes, "--accept-changes")
    assert local_events(used)("finished")[-1]["step"] == 48


@pytest.mark.slow
def test_raising_the_epochs_equals_a_longer_run(tmp_path, job):
    constant = (job, "--set", "schedule.name=constant", "--work-dir")
    run("elastic-train", *constant, tmp_path / "raised", "--set", "epochs=1")
    run("elastic-agent", *constant, tmp_path / "raised")
    run("elastic-train", *constant, tmp_path / "whole")
    assert exported(tmp_path / "raised") == exported(tmp_path / "whole")


def test_fresh_moves_the_earlier_run_aside(job, used, reference):
    run("elastic-agent", job, "--work-dir", used, "--fresh", "--set", "epochs=1")
    (earlier,) = (used / "earlier").iterdir()
    assert exported(earlier) == reference
    assert exported(used) != reference


@pytest.mark.parametrize("program", ["elastic-agent", "elastic-train"])
def test_fresh_starts_from_a_checkpoint_elsewhere(job, used, finished, reference, program):
    run(program, job, "--work-dir", used, "--fresh", "--resume", checkpoints(finished)[0])
    (earlier,) = (used / "earlier").iterdir()
    moved = {"checkpoints", "events", "logs", "metrics", "tensorboard"}
    assert {path.name for path in earlier.iterdir()} == moved
    assert exported(used) == reference
    assert not list((used / ".locks").glob("rehearsal-*"))


def test_set_adds_to_its_variable(job, used):
    variable = json.dumps({"seed": 7, "optimizer": {"lr": 0.1}, "batch.global": 10})
    options = ("--work-dir", used, "--set", "seed=8")
    message = run("elastic-agent", job, *options, expect=2, ELASTIC_SET=variable).stderr
    for difference in ("seed: 8 here", "optimizer.lr: 0.1 here", "batch.global: 10 here"):
        assert difference in message


def test_the_job_file_is_read_once(cluster, tmp_path, job, data, reference):
    """It is a named pipe here, so a second reader would wait for ever."""
    (tmp_path / "images").symlink_to(data)
    cluster.job = tmp_path / "job.json"
    os.mkfifo(cluster.job)
    cluster.hold_after(0)
    node = cluster.start()
    cluster.job.write_text(job.read_text().replace(str(data), "images"))
    node.wait_event("worker_started")
    node.kill_worker()
    cluster.release()
    node.wait_exit()
    assert len(node.worker_pids) == 2
    assert exported(cluster.work) == reference


def test_resume_is_only_a_starting_point(tmp_path, job, used, reference):
    source = checkpoints(used)[0]
    command = ("elastic-agent", job, "--work-dir", tmp_path / "new", "--resume")
    run(*command, source)
    assert exported(tmp_path / "new") == reference
    shutil.rmtree(source)
    assert "already finished" in run(*command, source).stderr
    assert "began with --resume" in run(*command, used, expect=2).stderr


def test_load_takes_only_the_weights(tmp_path, job, finished):
    work = tmp_path / "new"
    run("elastic-train", job, "--work-dir", work, "--load", finished, "--set", "epochs=1")
    first = local_events(work)("step")[0]
    assert first["step"] == 1
    assert first["loss"] < 0.75 * local_events(finished)("step")[0]["loss"]


def test_evaluate_scores_the_path_given_and_saves_nothing(tmp_path, job, finished):
    options = ("--evaluate", "--load", finished, "--nodes", 2, "--work-dir", tmp_path)
    output = run("elastic-agent", job, *options).stdout
    expected = local_events(finished)("evaluation")[-1]
    assert f"top1 {expected['top1']:.2f}%" in output
    assert local_events(tmp_path)("evaluation")[0]["loss"] == expected["loss"]
    assert not (tmp_path / "checkpoints").exists()


def test_a_damaged_final_checkpoint_is_trained_again(job, used, reference):
    (shard,) = checkpoints(used)[-1].glob("*.lmdb")
    shard.write_bytes(shard.read_bytes()[:10000])
    assert str(shard) in run("elastic-agent", job, "--work-dir", used).stderr
    assert exported(used) == reference


def test_with_every_checkpoint_damaged_no_node_starts_afresh(cluster, used):
    for folder in checkpoints(used):
        (folder / "manifest.json").unlink()
    before = contents(used / "checkpoints")
    for node in [cluster.start("--nodes", 2) for _ in range(2)]:
        node.wait_exit(2)
        assert "damaged" in node.output
        assert len(node.worker_pids) == 1
        assert not node.events("step")
    assert before.items() <= contents(used / "checkpoints").items()


def test_training_outlives_failed_saves_but_a_failed_last_save_is_no_success(toy):
    toy.configure(epochs=1, every_steps=10)
    toy.hold_after(5)
    nodes = toy.start_group(2, "--nodes", 2)
    nodes[0].wait_event("step")
    shutil.rmtree(toy.work / "checkpoints")
    (toy.work / "checkpoints").write_text("a file where the folder should be")
    toy.release()
    for node in nodes:
        node.wait_exit(1)
        assert node.step == 50
        assert len(node.worker_pids) == 1
    # The first failure cancels the other node's write, which may not have begun.
    failed = {event["step"] for node in nodes for event in node.events("checkpoint_failed")}
    assert {10, 50} <= failed
