"""The example jobs, shortened with --set: under faults, on the CUDA path, and in a dry run."""

import json
import re

import pytest
from harness import ROOT, EventLog, exported, local_events, run
from pictures import write_cifar, write_folder
from tensors import export, write

EXAMPLES = ROOT / "examples"
RECIPES = ["cifar10-convnet", "cifar10-densenet121", "imagenet-resnet50", "cifar10-dla"]
RECIPES += ["linear-probe", "own-network"]

SMALL_CROPS = {
    "data.train_transforms": [{"op": "random_resized_crop", "size": 40}, {"op": "flip"}],
    "data.test_transforms": [{"op": "resize", "size": 44}, {"op": "center_crop", "size": 40}],
}


def train(job, work, settings, *options, **variables):
    command = ["elastic-train", job, "--work-dir", work, "--set", json.dumps(settings)]
    return run(*command, *options, **variables)


def pretrained(folder, name):
    """Stands in for weights from ImageNet."""
    job = folder / "pretraining.json"
    data = {"path": "cifar", "train_limit": 4}
    job.write_text(json.dumps({"model": {"name": name, "classes": 1000}, "data": data}))
    settings = {"optimizer.lr": 0, "checkpoint.keep_best": False, "seed": 7}
    train(job, folder / "pretraining", settings, "--device", "cpu")
    return export(folder / "pretraining")


def shorten(name, folder, steps=3):
    """Writes what the example reads, and gives the settings for one short epoch on it."""
    write_cifar(folder / "cifar", train=4 * steps + 4, test=3)
    settings = {"data.path": str(folder / "cifar"), "model.classes": 10, "epochs": 1}
    settings |= {"batch.global": 4, "batch.micro": 2, "optimizer.lr": 0.001}
    settings |= {"data.train_limit": 4 * steps}
    weights = folder / "weights.safetensors"
    if name == "cifar10-densenet121":
        settings["model.weights"] = str(write(weights, pretrained(folder, "densenet121")))
        # Batch norm over two samples of one pixel would make the gradients explode.
        larger = [{"op": "resize", "size": 64}]
        settings |= {"data.train_transforms": larger, "data.test_transforms": larger}
    if name == "linear-probe":
        encoder = pretrained(folder, "resnet18")
        moco = {f"module.encoder_{x}.{key}": encoder[key] for x in "qk" for key in encoder}
        settings |= SMALL_CROPS | {"model.weights": str(write(weights, moco))}
    if name == "imagenet-resnet50":
        write_folder(folder / "imagenet", train=2 * steps, test=1)
        (folder / "imagenet/val").rename(folder / "imagenet/val_label")
        settings |= SMALL_CROPS | {"data.path": str(folder / "imagenet")}
    return settings


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "device"), [*((name, "cpu") for name in RECIPES), ("own-network", "cuda")]
)
def test_a_recipe_keeps_its_bits_through_a_kill(tmp_path, name, device):
    # With the minimum at 2 the survivor waits, so the replacement is sure to be healed.
    settings = shorten(name, tmp_path, steps=16)
    options = ["--nodes", 2, "--start", 2, "--faults", "kill-worker", "--every-steps", 2]
    options += ["--max-faults", 1, "--set", json.dumps(settings), "--work-dir", tmp_path / "work"]
    options += ["--device", device, "--force-nccl"]
    assert "PASS" in run("elastic-chaos", EXAMPLES / f"{name}.json", *options, timeout=600).stdout
    logs = [EventLog(path, from_start=True) for path in (tmp_path / "work/events").iterdir()]
    assert any(log("restored", source="peer") for log in logs)


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cuda"])
@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_gives_the_cpus_losses_on_the_cuda_path(tmp_path, name):
    settings = shorten(name, tmp_path) | {"precision": "fp32", "data.test_limit": 1}
    settings |= {"batch": {"global": 3, "micro": 3}, "data.train_limit": 3, "optimizer.lr": 1e-6}
    for device in ("cpu", "cuda"):
        train(EXAMPLES / f"{name}.json", tmp_path / device, settings, "--device", device)
    for kind in ("step", "evaluation"):
        (cpu,), (cuda,) = (local_events(tmp_path / device)(kind) for device in ("cpu", "cuda"))
        assert cuda["loss"] == pytest.approx(cpu["loss"], rel=1e-3)


@pytest.mark.slow
def test_recomputation_changes_no_bit_and_may_be_switched_in_a_run(tmp_path):
    job, settings = EXAMPLES / "cifar10-densenet121.json", shorten("cifar10-densenet121", tmp_path)
    settings |= {"data.train_limit": 4, "checkpoint.keep_best": False, "epochs": 2}
    train(job, tmp_path / "a", settings)
    train(job, tmp_path / "b", settings | {"model.recompute": False, "epochs": 1})
    train(job, tmp_path / "b", settings)
    assert exported(tmp_path / "a") == exported(tmp_path / "b")


def test_a_linear_probe_trains_and_keeps_momentum_for_the_head_alone(tmp_path):
    settings = shorten("linear-probe", tmp_path)
    report = train(EXAMPLES / "linear-probe.json", tmp_path / "work", settings).stderr
    assert "fc.weight" in report
    given, ours = export(tmp_path / "pretraining"), export(tmp_path / "work", "--optimizer")
    head = {"fc.weight", "fc.bias"}
    assert {name for name in given if ours[name] != given[name]} == head
    assert ours.keys() - given.keys() == {f"optimizer/{name}/momentum_buffer" for name in head}


@pytest.mark.slow
def test_a_probe_renews_a_head_that_fits_and_evaluates_what_it_has_learnt(tmp_path):
    job, work = EXAMPLES / "linear-probe.json", tmp_path / "work"
    settings = shorten("linear-probe", tmp_path) | {"model.classes": 1000, "epochs": 2}

    def score(*options):
        train(job, work, settings, "--evaluate", *options)
        return local_events(work)("evaluation")[-1]["loss"]

    untrained = score()
    assert "newly initialised 2: fc.weight" in train(job, work, settings).stderr
    learnt = local_events(work)("evaluation")[1:]
    assert score() == learnt[-1]["loss"] != untrained
    assert score("--best") == max(learnt, key=lambda event: event["top1"])["loss"]


def test_a_probe_without_its_encoder_is_warned_of(tmp_path):
    job, settings = EXAMPLES / "linear-probe.json", shorten("own-network", tmp_path)
    missing = settings | {"model.weights": str(tmp_path / "nope")}
    assert "there is no file" in train(job, tmp_path, missing, "--dry-run").stderr
    none = settings | {"model.weights": None}
    assert "keep their random weights" in train(job, tmp_path, none, "--check").stderr


def test_the_best_score_does_not_outlast_its_test_set(tmp_path):
    job, work = EXAMPLES / "own-network.json", tmp_path / "work"
    settings = shorten("own-network", tmp_path) | {"optimizer.lr": 0, "schedule.epochs": 3}
    train(job, work, settings)
    assert "in epoch 1" in train(job, work, settings | {"epochs": 2}).stderr
    changed = settings | {"epochs": 3, "data.test_limit": 1}
    assert "in epoch 3" in train(job, work, changed, "--accept-changes").stderr
    assert export(work, "--best") == export(work)


@pytest.mark.parametrize("program", ["elastic-train", "elastic-agent"])
def test_a_dry_run_prints_a_job_file_that_trains_alike(tmp_path, program):
    job, settings = EXAMPLES / "own-network.json", shorten("own-network", tmp_path)
    settings["optimizer.lr"] = 0.030000000000000002
    options = [
        "--set",
        json.dumps(settings),
        "--set",
        "data.path=cifar",
        "--dry-run",
        "--threads",
        2,
    ]
    printed = run(program, job, *options, cwd=tmp_path).stdout
    assert not (tmp_path / "runs").exists()
    assert re.search(r"// block\.depthwise +conv +32x16x16 +320\n", printed)
    assert re.search(r"with 2 threads\n(//.*\n)+// +total +[\d.]+ MiB", printed)
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere/job.json").write_text(printed)
    train(tmp_path / "elsewhere/job.json", tmp_path / "a", {})
    train(job, tmp_path / "b", settings)
    assert exported(tmp_path / "a") == exported(tmp_path / "b")
    assert "already finished" in train(job, tmp_path / "a", settings).stderr


@pytest.mark.parametrize("name", RECIPES)
def test_an_example_says_how_many_ranks_it_keeps_busy(tmp_path, name):
    job = EXAMPLES / f"{name}.json"
    write_cifar(tmp_path, train=500, test=1)
    settings = {"data": {"path": str(tmp_path), "train_dir": None, "test_dir": None}}
    printed = train(job, tmp_path / "work", settings | {"model.weights": None}, "--dry-run").stdout
    (busy,) = re.findall(r"can be busy, over all nodes: (\d+)", printed)
    assert f"It can keep {busy} ranks busy" in job.read_text()


def test_batch_norm_never_sees_a_lone_value(tmp_path):
    write_cifar(tmp_path, train=10, test=1)
    layers = [{"op": "global_avg_pool"}, {"name": "norm", "op": "batch_norm"}, {"op": "linear"}]
    job = tmp_path / "job.json"
    job.write_text(json.dumps({"model": {"layers": layers}, "data": {"path": "."}}))
    train(job, tmp_path / "joined", {"batch": {"global": 10, "micro": 3}})
    for batch in ({"micro": 1}, {"global": 3}):
        assert "norm" in train(job, tmp_path / "refused", {"batch": batch}, expect=2).stderr
    train(job, tmp_path / "dropped", {"batch": {"global": 3, "drop_last": True}})
