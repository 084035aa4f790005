"""The best checkpoint, and the other occasions for a save."""

import json
import shutil

import pytest
from harness import assert_unbroken, checkpoints, exported, local_events, run, wait_for
from storage_faults import steps_on_disk


def best_of(events):
    """The first evaluation with the highest score, which for the toy is its loss."""
    return max(events("evaluation"), key=lambda event: event["loss"])


def export(folder, *arguments, expect=0):
    out = folder / "out.safetensors"
    result = run("elastic-ckpt", "export", *arguments, out, expect=expect)
    return result.stderr if expect else out.read_bytes()


def train(toy, **job):
    toy.configure(**job)
    return run(toy.programs / "elastic-train", toy.job, "--work-dir", toy.work)


def test_pruning_spares_it_and_a_resume_remembers_it(toy):
    for epochs in range(1, 9):
        train(toy, epochs=epochs, every_steps=20, keep=1, keep_best=True)
    best = best_of(local_events(toy.work))
    assert best["step"] < 400
    assert steps_on_disk(toy.work) == [best["step"], 400]
    rows = [line.split() for line in run("elastic-ckpt", "list", toy.work).stdout.splitlines()]
    assert [row[-2] for row in rows[1:]] == ["finished", "best,finished"]
    for options, step in (((), 400), (("--best",), best["step"])):
        found = json.loads(run("elastic-ckpt", "inspect", "--json", *options, toy.work).stdout)
        assert (found["step"], found["run"]["best"]["epoch"]) == (step, best["step"] // 50)
    assert export(toy.folder, "--best", toy.work) == exported(toy.reference(best["step"] // 50))

    for wrong in (checkpoints(toy.work)[0], toy.job):
        assert "among a work folder's" in export(toy.folder, "--best", wrong, expect=2)
    assert "usage" in export(toy.folder, "--best", "--step", 400, toy.work, expect=2)
    shutil.rmtree(checkpoints(toy.work)[0])
    assert f"after step {best['step']}" in export(toy.folder, "--best", toy.work, expect=2)


def test_without_keep_best_it_is_pruned(toy):
    train(toy, epochs=8, every_steps=50, keep=1)
    assert steps_on_disk(toy.work) == [400]


@pytest.mark.parametrize("stage", ["save-writing", "save-written"])
def test_its_save_is_taken_again_if_a_writer_dies(toy, stage):
    toy.configure(epochs=2, keep=0, keep_best=True)
    toy.hold_after(40)
    lost, survivor = toy.start_group(2, "--nodes", "1:2", "--heartbeat-timeout", 3600)
    order = lost.arm(f"{stage} hang")
    toy.release()
    wait_for(lambda: not order.exists(), stage)
    lost.kill()
    survivor.wait_exit()
    assert_unbroken(survivor)
    assert export(toy.folder, "--step", 50, toy.work) == exported(toy.reference(1))


@pytest.mark.slow
def test_its_save_is_not_skipped_on_a_slow_disk(toy):
    toy.configure(epochs=2, every_steps=45, keep=0, keep_best=True)
    toy.hold_after(40)
    node = toy.start()
    node.wait_event("step")
    order = node.arm("save-writing slow")
    toy.release()
    node.wait_event("step", step=51)
    order.unlink()
    assert steps_on_disk(toy.work)[:2] == [45, 50]
    node.wait_exit()


def test_training_goes_on_if_it_cannot_be_saved(toy):
    toy.configure(epochs=2, keep_best=True)
    toy.hold_after(40)
    nodes = toy.start_group(2, "--nodes", 2)
    shutil.rmtree(toy.work / "checkpoints", ignore_errors=True)
    (toy.work / "checkpoints").write_text("in the way")
    toy.hold_after(60)
    for node in nodes:
        node.wait_event("step", step=60)
        assert "without a checkpoint of step 50" in node.output
    (toy.work / "checkpoints").unlink()
    toy.release()
    for node in nodes:
        node.wait_exit()


def test_saves_by_epoch(toy):
    train(toy, epochs=5, every_epochs=2, keep=0, micro_seconds=0.0001)
    # A periodic save may be skipped, but never the first.
    assert steps_on_disk(toy.work) in ([100, 200, 250], [100, 250])


def test_saves_by_time_are_agreed_by_the_group(toy):
    toy.configure(epochs=1_000_000, every_seconds=0.1, keep=0)
    first, _ = toy.start_group(2, "--nodes", 2)
    first.wait_until(lambda: len(checkpoints(toy.work)) >= 3, "three checkpoints")
    saved = checkpoints(toy.work)[:3]
    assert all(len(list(folder.glob("*.lmdb"))) == 2 for folder in saved)
    toy.check_against_reference()


@pytest.mark.slow
def test_the_built_in_trainer_evaluates_it_and_starts_from_it(tmp_path, job):
    work = tmp_path / "work"
    small = (job, "--set", "data.train_limit=200", "--set", "checkpoint.keep=1", "--work-dir", work)
    run("elastic-train", *small)
    best = max(local_events(work)("evaluation"), key=lambda event: event["top1"])
    ruin = ("--set", "epochs=3", "--set", "optimizer.weight_decay=100", "--accept-changes")
    run(
        "elastic-train",
        *small,
        *ruin,
        "--set",
        "optimizer.lr=0.01",
        "--set",
        "schedule.name=constant",
    )
    last = local_events(work)("evaluation")[-1]
    assert last["top1"] < best["top1"]
    for program in ("elastic-train", "elastic-agent"):
        assert f"top1 {best['top1']:.2f}%" in run(program, *small, "--evaluate", "--best").stdout
    assert f"top1 {last['top1']:.2f}%" in run("elastic-train", *small, "--evaluate").stdout

    other = (*small, "--work-dir", tmp_path / "other")
    run("elastic-train", *other, "--resume", work, "--best")
    assert local_events(tmp_path / "other")("restored")[0]["step"] == best["step"]
    assert "--best needs" in run("elastic-train", *small, "--best", expect=2).stderr
    result = run("elastic-train", *small, "--resume", work, "--best", expect=2)
    assert "another --work-dir" in result.stderr
