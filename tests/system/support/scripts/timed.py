"""A job without an end in sight, whose runs have a time limit."""

import elastic_train
import torch

torch.manual_seed(0)
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
options = {"global_batch": 4, "micro_batch": 1, "max_steps": 10**9, "max_seconds": 3}
for step in elastic_train.Job(model, optimizer, dataset=torch.randn(20, 4), **options):
    for inputs in step:
        model(inputs).square().mean().backward()
    if step.commit():
        optimizer.step()
