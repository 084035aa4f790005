"""Usage: parity.py BIN FOLDER CASES

Trains each case for three steps with elastic-train in float32, and with PyTorch in float64, from
the same weights on the same five images. Prints how far apart they are. CASES is a JSON list of
settings.
"""

import json
import math
import os
import shutil
import subprocess
import sys
from pathlib import Path

import networks
import ties
import torch
from safetensors.torch import load_file, save_file
from torch import nn

SAMPLES, STEPS = 5, 3


def run(*command, **variables):
    return subprocess.check_output(command, text=True, env=os.environ | variables)


def write_data(folder):
    """In CIFAR's format. The test set is the training set."""
    records = torch.randint(256, (SAMPLES, 1 + 3 * 32 * 32), dtype=torch.uint8)
    records[:, 0] %= 10
    for number, record in enumerate(records, 1):
        (folder / f"data_batch_{number}.bin").write_bytes(record.numpy().tobytes())
    (folder / "test_batch.bin").write_bytes(records.numpy().tobytes())
    return (records[:, 1:].reshape(-1, 3, 32, 32) / 255).double(), records[:, 0].long()


@torch.no_grad()
def condition(model, images):
    """Makes the model one on which float32 and float64 can be compared closely.

    Batch norms get unequal weights, small ones at the end of residual branches, as a trained
    network has, and realistic statistics.
    """
    norms = [module for module in model.modules() if isinstance(module, nn.BatchNorm2d)]
    for norm in norms:
        norm.weight.uniform_(0.5, 1)
        norm.bias.uniform_(0, 0.5)
        norm.momentum = 0.9
    for block in model.modules():
        if hasattr(block, "downsample"):
            getattr(block, "bn3", block.bn2).weight *= 0.2
    model(images.float())
    for norm in norms:
        norm.momentum = 0.1


def step(model, optimizer, job, images, labels, ours):
    """Batch norm sees one micro-batch at a time, and its statistics move once, by their mean.

    Returns the loss, and the ties that were broken as in our step.
    """
    size = job["batch"]["micro"]
    assert size in (1, SAMPLES), "otherwise the order of the samples would matter"
    criterion = nn.CrossEntropyLoss(**job.get("loss", {}))
    optimizer.zero_grad()
    total, moved, broken = 0, [], []
    for some, their_labels in zip(images.split(size), labels.split(size), strict=True):
        buffers = {name: buffer.clone() for name, buffer in model.named_buffers()}
        with ties.BrokenAsIn(ours, some) as choices:
            logits = torch.func.functional_call(model, buffers, some)
        broken += choices.ties
        loss = criterion(logits, their_labels)
        (loss * size / SAMPLES).backward()
        total += loss.item() * size / SAMPLES
        moved.append(buffers)
    for name, buffer in model.named_buffers():
        buffer.copy_(sum(buffers[name] for buffers in moved) / len(moved))
    if limit := job["optimizer"].get("clip_norm"):
        assert nn.utils.clip_grad_norm_(model.parameters(), limit) > limit
    optimizer.step()
    return total, broken


def distance(ours, theirs, floor=1e-30):
    return ((ours - theirs).norm() / theirs.norm().clamp(min=floor)).item()


@torch.no_grad()
def worst(ours, theirs):
    """Over all tensors, each relative to its own norm.

    A gradient that cancels to nothing, as before a batch norm, is held to a tenth of the median.
    """
    theirs = {name: tensor.float() for name, tensor in theirs.items()}
    norms = sorted(tensor.norm().item() for tensor in theirs.values()) or [0]
    floor = norms[len(norms) // 2] / 10
    return max((distance(ours[name], theirs[name], floor) for name in theirs), default=0)


def export(programs, work, number):
    (checkpoint,) = work.glob(f"checkpoints/step-*0{number}-*")
    run(programs / "elastic-ckpt", "export", "--optimizer", checkpoint, work / "out.safetensors")
    return load_file(work / "out.safetensors")


def make_optimizer(model, job):
    for name in job["model"].get("freeze", []):
        model.get_submodule(name).eval().requires_grad_(False)
    options = {k: v for k, v in job["optimizer"].items() if k not in ("name", "clip_norm")}
    kind = {"sgd": torch.optim.SGD, "adamw": torch.optim.AdamW}[job["optimizer"]["name"]]
    return kind(model.parameters(), **options)


def compare(programs, folder, job, images, labels):
    model = networks.build(job["model"]["name"])
    condition(model, images)
    start, path, work = folder / "start.safetensors", folder / "job.json", folder / "work"
    save_file(model.state_dict(), start)
    if job["model"]["name"] == "custom":
        job["model"]["layers"] = networks.Custom.LAYERS
    path.write_text(json.dumps(job))
    options = ["--load", start, "--work-dir", work, "--threads", "1"]
    run(programs.parent / "tests/recorder", path, *options, RECORDING=folder / "recording")
    first, *later = ties.recorded_steps(folder / "recording", SAMPLES)
    events = map(json.loads, (work / "events/local.jsonl").read_text().splitlines())
    our_losses = torch.tensor([event["loss"] for event in events if event["event"] == "step"])
    logits = run(programs.parent / "tests/logits", path, "--load", start).split()

    model.double().eval()
    with torch.no_grad():
        errors = {
            "logits": distance(torch.tensor(list(map(float, logits))), model(images).flatten())
        }
    optimizer = make_optimizer(model.train(), job)
    taken = [step(model, optimizer, job, images, labels, first)]
    ours = export(programs, work, 1)
    # After one step, the optimizer's averages are the gradients, or their squares.
    slots = {
        f"optimizer/{name}/{slot}": value
        for name, parameter in model.named_parameters()
        for slot, value in optimizer.state[parameter].items()
    }
    assert ours.keys() == slots.keys() | model.state_dict().keys()
    errors |= {
        "gradients": worst(ours, slots),
        "statistics": worst(ours, dict(model.named_buffers())),
    }
    taken += [step(model, optimizer, job, images, labels, ours) for ours in later]
    losses, broken = zip(*taken, strict=True)
    assert len(losses) == STEPS
    errors["ties"] = [[str(tie) for tie in some] for some in broken]
    errors["loss"] = (our_losses - torch.tensor(losses)).abs().max().item()
    ours, before = export(programs, work, STEPS), load_file(start)
    errors["weights"] = worst(ours, model.state_dict())
    # Weights that hardly move would pass that, whatever the steps did.
    missed, moved = (
        math.hypot(
            *(torch.dist(some[name], value).item() for name, value in model.named_parameters())
        )
        for some in (ours, before)
    )
    errors["movement"] = missed / moved

    listed = json.loads(run(programs / "elastic-ckpt", "inspect", "--json", work))["tensors"]
    assert [t["name"] for t in listed if "/" not in t["name"]] == list(model.state_dict())
    shutil.rmtree(work)
    return errors


def main(programs, folder, cases):
    results = []
    for case in cases:
        torch.manual_seed(0)
        job = {
            "data": {"path": "."},
            "batch": {"global": SAMPLES, "micro": SAMPLES},
            "optimizer": {"name": "sgd", "lr": 1e-4, "momentum": 0.9},
            "epochs": STEPS,
            "checkpoint": {"every_steps": 1, "keep_best": False},
        } | case
        job["model"]["classes"] = 10
        images, labels = write_data(folder)
        size = job.pop("size", 32)
        crop = [{"op": "center_crop", "size": size}]
        job["data"] |= {"train_transforms": crop, "test_transforms": crop}
        images = nn.functional.pad(images, [(size - 32) // 2] * 4)
        results.append(compare(programs, folder, job, images, labels))
    return results


if __name__ == "__main__":
    torch.set_num_threads(1)
    print(json.dumps(main(Path(sys.argv[1]), Path(sys.argv[2]), json.loads(sys.argv[3]))))
