"""The networks, optimizers and schedules against PyTorch's, and pretrained weights in use."""

import json
import re

import pytest
from harness import BIN, FASHION_MNIST, ROOT, local_events, run
from oracles import needs_pytorch, oracle
from pictures import write_cifar, write_fashion_as_cifar
from tensors import export

pytestmark = [needs_pytorch, pytest.mark.slow]

# docs/models.md says what each of these measures.
TOLERANCES = {
    "logits": 1e-5,
    "loss": 1e-5,
    "gradients": 5e-5,
    "statistics": 2e-6,
    "weights": 2e-6,
    "movement": 5e-3,
}
ADAMW = {"name": "adamw", "lr": 1e-3, "betas": [0.8, 0.99], "eps": 1e-6, "weight_decay": 0.1}
NESTEROV = {"name": "sgd", "lr": 1e-3, "momentum": 0.8, "nesterov": True, "weight_decay": 0.1}
SMALL = [
    {"model": {"name": "convnet"}, "optimizer": NESTEROV, "batch": {"global": 5, "micro": 1}},
    {"model": {"name": "custom"}, "optimizer": NESTEROV | {"clip_norm": 0.1}},
    {
        "model": {"name": "custom", "freeze": ["fixed"]},
        "batch": {"global": 5, "micro": 1},
        "loss": {"label_smoothing": 0.2},
        "optimizer": ADAMW | {"clip_norm": 0.1},
    },
]
PRETRAINED = "hf:timm/resnet18.a1_in1k"


def plain(*names, size=40):
    """At 32x32 the last batch norms would see 5 values, which magnifies rounding."""
    return [{"model": {"name": name}, "size": size} for name in names]


@pytest.mark.parametrize(
    ("device", "cases"),
    [
        ("cpu", SMALL + plain("resnet18", "resnet34", "resnet50")),
        ("cpu", plain("resnet101", "resnet152")),
        ("cpu", plain("simple_dla", size=28) + plain("resnet18_cifar", "resnet50_cifar", size=12)),
        ("cpu", [{"model": {"name": "densenet121", "recompute": True}, "size": 64}]),
        ("cuda", SMALL),
    ],
    ids=lambda value: value if isinstance(value, str) else value[-1]["model"]["name"],
)
def test_three_steps_are_pytorchs(tmp_path, cases):
    results = oracle("parity.py", BIN, tmp_path, json.dumps(cases))
    for case, errors in zip(cases, results, strict=True):
        print(case["model"], errors)
        assert all(errors[what] < limit for what, limit in TOLERANCES.items())


def write_job(folder, **settings):
    write_cifar(folder, train=10, test=2)
    path = folder / "job.json"
    path.write_text(json.dumps({"data": {"path": "."}} | settings))
    return path


def test_initial_weights_are_drawn_as_pytorch_draws_them(tmp_path):
    job = write_job(tmp_path, optimizer={"lr": 0}, checkpoint={"keep_best": False})
    names = ["convnet", "resnet18", "densenet121", "simple_dla"]
    for name in names:
        model = json.dumps({"model": {"name": name, "classes": 10}})
        run("elastic-train", job, "--work-dir", tmp_path / name, "--set", model)
        run("elastic-ckpt", "export", tmp_path / name, tmp_path / f"{name}.safetensors")
    distances = oracle("initial.py", *tmp_path.glob("*.safetensors"))
    assert all(distances[name] < 2.5 for name in names), distances


def test_schedules_are_pytorchs(tmp_path):
    layers = [{"op": "global_avg_pool"}, {"op": "linear"}]
    job = write_job(
        tmp_path, model={"layers": layers}, batch={"global": 4}, optimizer={"lr": 0.1}, epochs=8
    )
    for number, (schedule, rates) in enumerate(oracle("schedules.py")):
        work = tmp_path / str(number)
        run("elastic-train", job, "--work-dir", work, "--set", f"schedule={json.dumps(schedule)}")
        ours = [event["lr"] for event in local_events(work)("step")]
        assert ours == pytest.approx(rates, rel=1e-8), schedule


def test_a_pretrained_resnet_gives_pytorchs_logits_and_learns_a_new_task(tmp_path):
    cache = {"ELASTIC_CACHE_DIR": tmp_path / "cache"}
    fetched = run("elastic-ckpt", "inspect", PRETRAINED, expect=None, **cache)
    if fetched.returncode != 0:
        assert re.search("the download failed|the server answered", fetched.stderr), fetched.stderr
        pytest.skip(f"needs the network: {fetched.stderr}")
    (weights,) = (path for path in (tmp_path / "cache").iterdir() if path.suffix != ".origin")
    sample = tmp_path / "sample"
    write_fashion_as_cifar(sample, FASHION_MNIST, train=1024, test=500)
    job = ROOT / "examples/linear-probe.json"
    imagenet = {"data.path": str(sample), "data.test_limit": 4, "model.classes": 1000}
    ours = run(BIN.parent / "tests/logits", job, "--load", weights, "--set", json.dumps(imagenet))
    theirs = oracle("pretrained.py", weights, sample / "test_batch.bin")
    assert list(map(float, ours.stdout.split())) == pytest.approx(theirs, abs=5e-5)

    normalize = {"op": "normalize", "mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
    transforms = [{"op": "resize", "size": 64}, normalize]

    given = export(weights)

    def learn(name, **settings):
        data = {"path": str(sample)}
        settings |= {
            "data": data | {"train_transforms": transforms, "test_transforms": transforms},
            "batch": {"global": 32},
            "schedule.per": "step",
            "epochs": 1,
        }
        options = ["--load", PRETRAINED, "--work-dir", tmp_path / name]
        run("elastic-train", job, *options, "--set", json.dumps(settings), **cache)
        top1 = local_events(tmp_path / name)("evaluation")[-1]["top1"]
        print(name, top1)
        learnt = export(tmp_path / name)
        return top1, {name for name in given if learnt[name] != given[name]}

    top1, changed = learn("probe", optimizer={"lr": 0.01})
    assert top1 > 60
    assert changed == {"fc.weight", "fc.bias"}
    adamw = {"name": "adamw", "lr": 3e-3, "momentum": None}
    top1, changed = learn("fine-tuned", optimizer=adamw, model={"freeze": None})
    assert top1 > 60
    assert changed == given.keys()
