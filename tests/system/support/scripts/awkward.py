"""A model with all that is hard to keep equal between ranks, and steps of a few milliseconds."""

import contextlib
import os
import random
import sys
from pathlib import Path

import elastic_train
import numpy
import torch
from torch import nn

CLASSES = int(os.environ.get("AWKWARD_CLASSES", 4))


class Noisy(torch.utils.data.Dataset):
    def __len__(self):
        return 100

    def __getitem__(self, index):
        noise = torch.randn(3, 6, 6) * random.random() + numpy.random.rand()
        return noise + index % CLASSES, index % CLASSES


class Awkward(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 5, 3), nn.BatchNorm2d(5), nn.Dropout(), nn.Flatten())
        self.squeeze, self.head = nn.Linear(80, 4), nn.Linear(4, 4)
        self.again, self.rare, self.unused = nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 4)
        self.again.weight = self.head.weight
        self.register_buffer("peak", torch.ones(()), persistent=False)

    def forward(self, images):
        self.peak = self.peak.maximum(images.max())  # as dynamic RoPE keeps its longest input
        hidden = self.again(self.squeeze(self.stem(images))) / self.peak
        return self.head(self.rare(hidden) if self.training and random.random() < 0.02 else hidden)


def loss_of(batch):
    with torch.autocast("cpu", torch.bfloat16):
        return nn.functional.cross_entropy(model(batch[0]), batch[1])


torch.manual_seed(0)
model = Awkward().to(memory_format=torch.channels_last)
average = torch.optim.swa_utils.AveragedModel(model)
parameters = list(model.parameters())
random.SystemRandom().shuffle(parameters)  # as a set does
optimizer = torch.optim.AdamW(parameters, lr=0.01)
plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.9, patience=0)
last_step = Path(sys.argv[1])  # once this exists, it says after which step to finish
job = elastic_train.Job(
    model,
    optimizer,
    plateau,
    dataset=Noisy(),
    global_batch=14,
    micro_batch=5,
    epochs=100000,
    num_workers=1,
    test_dataset=torch.utils.data.Subset(Noisy(), range(23)),
    evaluate=lambda batch: {"gain": -loss_of(batch)},
    after_evaluation=lambda scores: plateau.step(-scores["gain"]),
    extra={"average": average},
    save_every_steps=50,
)
for step in job:
    for batch in step:
        loss = loss_of(batch)
        loss.backward()
        step.record(loss=loss)
    if step.commit():
        optimizer.step()
        average.update_parameters(model)
        if step.number % 5 == 0:
            model.head.bias.data += 0.1 * average.module.head.bias.data * torch.rand(())
        if step.number % 3 == 0 and job.rank == 1:
            with torch.no_grad(), job.busy() if step.number % 2 else contextlib.nullcontext():
                model.eval()(torch.full((1, 3, 6, 6), 99.0))
            model.train()
        if last_step.exists() and step.number == int(last_step.read_text()):
            job.finish()
torch.save(model.state_dict(), f"{last_step}.{job.rank}.pt")
