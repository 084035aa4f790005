"""Usage: convnet.py load|save|sgd|adamw DATA FOLDER. The example's ConvNet, in PyTorch."""

import gzip
import json
import sys
from pathlib import Path

import safetensors.torch
import ties
import torch
from torch import distributed, nn
from torch.nn import functional

SAMPLES = 64  # in a step that ours must match


class ConvNet(nn.Module):
    def __init__(self, channels=1):
        super().__init__()
        self.conv1 = nn.Conv2d(channels, 50, 5)
        self.conv2 = nn.Conv2d(50, 100, 5)
        self.fc1 = nn.Linear(2500, 300)
        self.fc2 = nn.Linear(300, 10)

    def forward(self, x):
        x = functional.max_pool2d(self.conv1(x), 2).relu()
        x = functional.max_pool2d(self.conv2(x), 2).relu()
        return self.fc2(self.fc1(x.flatten(1)).relu())


def read_split(data, split):
    def read(name, offset):
        content = bytearray(gzip.decompress((data / f"{split}-{name}-ubyte.gz").read_bytes()))
        return torch.frombuffer(content, dtype=torch.uint8, offset=offset)

    images = functional.pad(read("images-idx3", 16).view(-1, 1, 28, 28) / 255, [2] * 4)
    return (images - 0.286) / 0.353, read("labels-idx1", 8).long()


@torch.no_grad()
def score(model, data):
    images, labels = read_split(data, "t10k")
    logits = model(images)
    top1 = 100 * (logits.argmax(1) == labels).sum().item() / len(labels)
    loss = functional.cross_entropy(logits, labels).item()
    return {"top1": top1, "loss": loss, "logits": logits.flatten().tolist()}


def step(model, optimizer, images, labels):
    optimizer.zero_grad()
    functional.cross_entropy(model(images), labels).backward()
    optimizer.step()


def load(data, folder):
    scores = []
    training = torch.load(folder / "training.pt")
    for weights in (
        torch.load(folder / "a.pt"),
        torch.load(folder / "a.pt", mmap=True),
        safetensors.torch.load_file(folder / "a.safetensors"),
        training["state_dict"],
    ):
        model = ConvNet()
        model.load_state_dict(weights, strict=True)
        scores.append(score(model, data))
    assert all(other == scores[0] for other in scores)

    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    optimizer.load_state_dict(training["optimizer"])
    assert optimizer.param_groups[0]["momentum"] == 0.9
    momentum = {
        f"optimizer/{name}/momentum_buffer": optimizer.state[parameter]["momentum_buffer"]
        for name, parameter in model.named_parameters()
    }
    safetensors.torch.save_file(model.state_dict() | momentum, folder / "as_loaded")
    step(model, optimizer, *read_split(data, "t10k"))
    return scores[0]


def save_other_optimizers(folder, images, labels):
    model = ConvNet()
    *body, weight, bias = model.parameters()
    groups = [{"params": body}, {"params": [weight, bias], "lr": 0.5}]
    for name, optimizer in {
        "rmsprop": torch.optim.RMSprop(model.parameters(), lr=0, momentum=0.9),
        "groups": torch.optim.SGD(groups, lr=0.05, momentum=0.9),
        "head-first": torch.optim.SGD([weight, bias, *body], momentum=0.9),
    }.items():
        step(model, optimizer, images, labels)
        torch.save(model.state_dict() | {"optimizer": optimizer.state_dict()}, folder / name)


def step_like_ours(model, optimizer, data, folder):
    """The step of which folder/recording holds ours. Returns the ties that it had."""
    images, labels = (values[:SAMPLES] for values in read_split(data, "train"))
    (ours,) = ties.recorded_steps(folder / "recording", SAMPLES)
    optimizer.zero_grad()
    with ties.BrokenAsIn(ours, images) as broken:
        logits = model(images)
    functional.cross_entropy(logits, labels).backward()
    optimizer.step()
    return [str(tie) for tie in broken.ties]


def sgd(data, folder):
    """Takes one step on from what `save` left."""
    training = torch.load(folder / "training.pt")
    model = nn.ModuleDict({"module": ConvNet()})
    model.load_state_dict(training["model"])
    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    optimizer.load_state_dict(training["optimizer"])
    found = step_like_ours(model.module, optimizer, data, folder)
    torch.save(model.state_dict(), folder / "next.pt")
    return {"ties": found}


def adamw(data, folder):
    """Takes one step on from training.pt, and saves itself there with old, plain step counts."""
    training = torch.load(folder / "training.pt")
    model = ConvNet()
    model.load_state_dict(training["state_dict"])
    optimizer = torch.optim.AdamW(model.parameters(), lr=1)
    optimizer.load_state_dict(training["optimizer"])
    found = step_like_ours(model, optimizer, data, folder)
    saved = optimizer.state_dict()
    saved["state"] = {k: v | {"step": int(v["step"])} for k, v in saved["state"].items()}
    steps = [state["step"] for state in saved["state"].values()]
    training = {"state_dict": model.state_dict(), "optimizer": saved, "epoch": steps[0]}
    torch.save(training, folder / "training.pt")
    return {"steps": steps, "ties": found}


def save(data, folder):
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    model = nn.parallel.DistributedDataParallel(ConvNet())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9, weight_decay=1e-4)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 4)
    images, labels = read_split(data, "train")
    for _ in range(3):
        for batch in zip(images[:512].split(64), labels[:512].split(64), strict=True):
            step(model, optimizer, *batch)
        scheduler.step()
    torch.save(nn.parallel.DistributedDataParallel(model), folder / "whole.pt")
    parts = {"model": model, "optimizer": optimizer, "scheduler": scheduler}
    training = {key: part.state_dict() for key, part in parts.items()}
    torch.save(training | {"epoch": 2}, folder / "training.pt")
    save_other_optimizers(folder, images[:2], labels[:2])
    scores = score(model, data)
    distributed.destroy_process_group()
    return scores


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_num_threads(1)
    action = {"load": load, "save": save, "sgd": sgd, "adamw": adamw}[sys.argv[1]]
    print(json.dumps(action(*map(Path, sys.argv[2:]))))
