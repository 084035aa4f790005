"""Against real PyTorch, which runs the scripts in tests/oracle."""

import json
import shutil

import pytest
from harness import BIN, local_events, run
from oracles import needs_pytorch, oracle
from tensors import SAMPLES, export, inspect, read

pytestmark = needs_pytorch


def train_one_step(folder, *arguments):
    """As elastic-train, but leaves in `folder` what the oracle needs to break ties as we did."""
    recorder = BIN.parent / "tests/recorder"
    return run(recorder, *arguments, "--threads", 1, RECORDING=folder / "recording").stderr


def test_whatever_pytorch_saves_is_read_and_written_back(tmp_path):
    cases = oracle("save_variety.py", tmp_path)
    assert len(cases) > 60
    for name, case in cases.items():
        path, copy = tmp_path / f"{name}.saved", tmp_path / f"{name}.pt"
        result = run("elastic-ckpt", "export", *case["options"], path, copy, expect=case["code"])
        assert case["says"] in result.stderr + result.stdout, name
        warns = "changed nothing" in case["says"]
        assert ("warning" in result.stderr) == warns, result.stderr
        if case["facts"]:
            assert inspect(path, *case["options"]).items() >= case["facts"].items(), name
        if case["code"] == 0:
            assert export(path, *case["options"]) == read(path.with_suffix(".expected")), name
    for sample in SAMPLES.glob("*.pth"):
        run("elastic-ckpt", "export", sample, tmp_path / f"{sample.name}.pt")
        run("elastic-ckpt", "export", sample, tmp_path / f"{sample.name}.safetensors")
        (tmp_path / f"{sample.name}.safetensors").rename(tmp_path / f"{sample.name}.expected")
    assert oracle("load_exports.py", tmp_path) == len(list(tmp_path.glob("*.pt")))


@pytest.mark.slow
def test_pytorch_goes_on_from_our_export_with_our_logits(tmp_path, job, data, finished):
    for name in ("a.pt", "a.safetensors"):
        run("elastic-ckpt", "export", finished, tmp_path / name)
    run("elastic-ckpt", "export", "--optimizer", finished, tmp_path / "training.pt")
    theirs = oracle("convnet.py", "load", data, tmp_path)
    ours = run(BIN.parent / "tests/logits", job, "--load", finished).stdout.split()
    assert list(map(float, ours)) == pytest.approx(theirs["logits"], abs=2e-5)
    evaluation = local_events(finished)("evaluation")[-1]
    assert evaluation["top1"] == theirs["top1"]
    assert evaluation["loss"] == pytest.approx(theirs["loss"], rel=1e-5)
    assert read(tmp_path / "as_loaded") == export(finished, "--optimizer")


@pytest.mark.slow
def test_a_wrapped_convnet_scores_alike_on_1_and_3_nodes_and_trains_on(tmp_path, data, cluster):
    theirs = oracle("convnet.py", "save", data, tmp_path)
    assert theirs["top1"] > 50
    whole = tmp_path / "whole.pt"
    assert inspect(whole)["wrappers"] == "module.module."
    alone = run("elastic-agent", cluster.job, "--evaluate", "--load", whole, cwd=tmp_path).stdout
    assert f"top1 {theirs['top1']:.2f}%" in alone
    options = ["--nodes", 3, "--resume", whole, "--epochs-done", 2]
    for node in [cluster.start(*options) for _ in range(3)]:
        node.wait_exit()
        (evaluation,) = node.events("evaluation")
        assert node.events("generation")[0]["world"] == 3
        assert evaluation["top1"] == theirs["top1"]
        assert evaluation["loss"] == pytest.approx(theirs["loss"], rel=1e-5)

    # One step on the same 64 samples shows that the momentum and the schedule's place came along.
    settings = {"epochs": 4, "batch.global": 64, "data.train_limit": 64, "schedule.per": "epoch"}
    work = tmp_path / "resumed"
    train = ["elastic-train", cluster.job, "--work-dir", work, "--set", json.dumps(settings)]
    report = train_one_step(tmp_path, *train[1:], "--resume", tmp_path / "training.pt")
    print(oracle("convnet.py", "sgd", data, tmp_path))
    assert "so it has finished 3 (its scheduler agrees)" in report
    assert "warning" not in report
    run("elastic-ckpt", "diff", "--tolerance", 1e-6, work, tmp_path / "next.pt")
    run("elastic-ckpt", "diff", "--tolerance", 1e-4, work, tmp_path / "training.pt", expect=1)

    for name, words in {
        "rmsprop": "no momentum for 8 parameters, as its optimizer (RMSprop) is not of the job's",
        "groups": "is 0.05 in the job, which is what counts, but 0.5 in parameter group 1 of",
        "head-first": "loaded the momentum of 8 parameters",
    }.items():
        shutil.rmtree(work)
        assert words in run(*train, "--resume", tmp_path / name, "--epochs-done", 0).stderr


@pytest.mark.slow
def test_adamw_goes_to_pytorch_and_back(tmp_path, job, data):
    settings = json.loads(job.read_text()) | {"schedule": {"name": "constant"}}
    settings["optimizer"] = {"name": "adamw", "lr": 1e-3, "betas": [0.8, 0.9], "eps": 1e-4}
    adamw = tmp_path / "adamw.json"
    adamw.write_text(json.dumps(settings))
    theirs = tmp_path / "training.pt"

    def train(work, epochs, *options):
        small = json.dumps({"epochs": epochs, "batch.global": 64, "data.train_limit": 64})
        words = [adamw, "--work-dir", tmp_path / work, "--set", small, *options]
        return train_one_step(tmp_path, *words)

    def assert_pytorch_takes_that_step(work, number):
        taken = oracle("convnet.py", "adamw", data, tmp_path)
        print(taken["ties"])
        assert taken["steps"] == [number] * 8
        run("elastic-ckpt", "diff", "--tolerance", 2e-5, tmp_path / work, theirs)

    train("ours", 1)
    run("elastic-ckpt", "export", "--optimizer", tmp_path / "ours", theirs)
    train("ours", 2)
    assert_pytorch_takes_that_step("ours", 2)
    report = train("resumed", 3, "--resume", theirs, "--epochs-done", 2)
    assert "loaded the momentum of 8 parameters" in report
    assert "warning" not in report
    assert_pytorch_takes_that_step("resumed", 3)
