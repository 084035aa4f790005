"""A job without an end in sight, whose runs have a time limit."""

import os
import time
from pathlib import Path

import elastic_train
import torch

torch.manual_seed(0)
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
options = {"global_batch": 4, "micro_batch": 1, "max_steps": 10**9, "max_seconds": 3}
# Both nodes' clocks are to start together, however long each took to import PyTorch.
folder = Path(os.environ["STARTING_LINE"])
(folder / f"ready.{os.getpid()}").touch()
while len(list(folder.glob("ready.*"))) < 2:
    time.sleep(0.01)
for step in elastic_train.Job(model, optimizer, dataset=torch.randn(20, 4), **options):
    for inputs in step:
        model(inputs).square().mean().backward()
    if step.commit():
        optimizer.step()
