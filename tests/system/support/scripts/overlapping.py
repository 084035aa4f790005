"""A model with gradients that are large enough to leave during the backward pass.

From step 46 on it reads a gradient that has already left, if there is one.
"""

import os

import elastic_train
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

torch.manual_seed(0)
images = torch.utils.data.TensorDataset(torch.randn(240, 32, 2, 2), torch.randn(240, 1))
stem = nn.Sequential(nn.Conv2d(32, 128, 2), nn.BatchNorm2d(128), nn.Flatten(), nn.Dropout())
shared = nn.Sequential(nn.Linear(128, 128), nn.Tanh())
head = nn.Sequential(nn.Linear(128, 256), nn.GELU(), nn.Linear(256, 1))
model = nn.Sequential(stem, shared, head).to(memory_format=torch.channels_last)
model.register_buffer("table", torch.arange(6.0).view(2, 3))
optimizer = torch.optim.AdamW(model.parameters())
scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.999)
average, notes = torch.optim.swa_utils.AveragedModel(model), {"loss": 0.0}
if "COLUMN_MAJOR" in os.environ:  # equal to the other ranks', but not in the order of its bytes
    model.table = model.table.T.contiguous().T
job = elastic_train.Job(
    model,
    optimizer,
    scheduler,
    dataset=images,
    global_batch=24,
    micro_batch=4,
    epochs=5,
    extra={"average": average, "notes": notes},
    cross_check_every=3,
)
for step in job:
    computed = 0
    for inputs, targets in step:
        step.weigh(targets.relu().sum())  # a fraction, and now and then 0
        hidden = stem(inputs)
        for _ in range(2):  # each has a backward pass of its own
            hidden = checkpoint(shared, hidden, use_reentrant=True)
        loss = nn.functional.mse_loss(head(hidden), targets)
        loss.backward()
        step.record(loss=loss)
        computed += not step.is_repeat
        if step.number >= 46 and job._session.is_overlapped():
            assert head[0].weight.grad.norm() > 0
    if not step.commit():
        print(f"step {step.number} comes again", flush=True)
        continue
    if computed == 0:
        print(f"replayed step {step.number} after a loss of {loss.item()}", flush=True)
    notes["loss"] += step.metrics["loss"]
    notes["gradient"] = stem[0].weight.grad.clone()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    scheduler.step()
    average.update_parameters(model)
