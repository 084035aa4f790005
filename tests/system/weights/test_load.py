"""--load and --resume from files."""

import pytest
from harness import checkpoints, local_events, on_both_devices, run
from tensors import SAMPLES, Tensor, export, floats, inspect, read, write

pytestmark = pytest.mark.slow
STILL = ["--set", "optimizer.lr=0", "--set", "data.train_limit=66", "--set", "epochs=1"]


@pytest.fixture
def train(tmp_path, job):
    def call(*options, expect=0, work="work"):
        command = ["elastic-train", job, "--work-dir", tmp_path / work, *options]
        return run(*command, expect=expect).stderr

    return call


@on_both_devices
def test_load_says_what_it_took_and_renews_the_head(tmp_path, train, finished):
    trained = export(finished)
    stored = trained | {"fc2.weight": Tensor("F32", [1, 300], bytes(1200))}
    stored["conv1.bias"] = floats(*range(50), dtype="F16")
    stored = {f"module.net.{name}": tensor for name, tensor in stored.items()}
    path = write(tmp_path / "a.safetensors", stored | {"module.loss.scale": floats(1)})
    report = train("--load", path, *STILL)
    assert "loaded 6 of the model's 8 tensors, from under net., converted from F16" in report
    assert "left out 3: net.fc2.weight, net.fc2.bias, loss.scale" in report
    assert "newly initialised 2: fc2.weight, fc2.bias" in report
    train(*STILL, work="new")
    head = {name: tensor for name, tensor in export(tmp_path / "new").items() if "fc2" in name}
    assert export(tmp_path / "work") == trained | head | {"conv1.bias": floats(*range(50))}
    for start in ("--resume", path), ("--load", path, "--evaluate"):
        assert "fc2.weight: F32 [10, 300] in the model" in train(*start, expect=2, work="other")


def test_our_own_checkpoint_loads_under_a_new_head(train, finished):
    assert "newly initialised 2" in train("--load", finished, "--set", "model.classes=12", *STILL)


def test_anything_else_is_refused_unless_it_is_allowed(tmp_path, train, finished):
    refusal = train("--load", SAMPLES / "ddp_whole_object.pt", expect=2)
    assert "conv1.weight: F32 [50, 1, 5, 5] in the model, F32 [4, 3, 5, 5] there" in refusal
    stored = export(finished) | {"conv1.weight": floats(1), "conv3.weight": floats(1)}
    path = write(tmp_path / "a.safetensors", stored)
    refusal = train("--load", path, "--allow-mismatch", "conv1", expect=2)
    assert "conv3.weight: missing in the model" in refusal
    assert not checkpoints(tmp_path / "work")
    report = train("--set", f"model.weights={path}", "--set", "model.allow_mismatch=conv*", *STILL)
    assert "newly initialised 1: conv1.weight" in report
    assert "need --load or --resume" in train("--key", "model", expect=2)
    assert "needs --resume" in train("--load", path, "--epochs-done", 1, expect=2)


def test_a_resume_from_an_export_goes_on_as_the_run_did(tmp_path, train, cluster):
    train("--set", "checkpoint.every_epochs=1", "--set", "checkpoint.keep=0", work="first")
    path = tmp_path / "epoch.pt"
    run("elastic-ckpt", "export", "--optimizer", "--step", 16, tmp_path / "first", path)
    for node in [cluster.start("--nodes", 2, "--resume", path) for _ in range(2)]:
        node.wait_exit()
        assert "its step count agrees" in node.output
        # On a busy machine a rank may really lag, and each such event comes with one warning.
        assert len(node.warnings) == len(node.events("straggler")), node.warnings
        assert node.events("step")[0]["step"] == 17
    # An export lacks the scales of the fixed-point sums, on which the last bits depend.
    run("elastic-ckpt", "diff", "--tolerance", 1e-4, cluster.work, tmp_path / "first")


def test_a_resume_says_what_it_lacks_and_obeys_the_user(tmp_path, train, finished):
    path = write(tmp_path / "a.safetensors", export(finished))
    assert "stores no epoch" in train("--resume", path, expect=2)
    report = train("--resume", path, "--epochs-done", 0, *STILL, work="start")
    assert "no momentum for 8 parameters, as it holds no optimizer" in report
    assert "Raise epochs" in train("--resume", path, "--epochs-done", 3, expect=2)
    train("--resume", path, "--epochs-done", 1)
    assert local_events(tmp_path / "work")("step")[0]["step"] == 17
    assert "began with --resume" in train("--resume", path, "--epochs-done", 0, expect=2)
    refusal = train("--resume", finished, "--epochs-done", 1, expect=2, work="other")
    assert "is resumed whole" in refusal


def test_export_picks_a_step(tmp_path, finished):
    oldest, out = checkpoints(finished)[0], tmp_path / "a.safetensors"
    step = inspect(oldest)["step"]
    result = run("elastic-ckpt", "export", "--step", step, "--optimizer", finished, out)
    assert "begins that epoch again" in result.stderr
    assert read(out).items() > export(oldest).items()
    assert inspect(finished, "--step", step)["step"] == step
    run("elastic-ckpt", "diff", oldest, out)
    run("elastic-ckpt", "diff", finished, out, expect=1)
    refusal = run("elastic-ckpt", "export", "--step", 1, finished, out, expect=2).stderr
    assert "no checkpoint of step 1; it has: 32, " in refusal
