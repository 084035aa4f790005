"""A model with gradients that are large enough to leave during the backward pass.

The file `last` in the given folder says after which step to finish. Once there is a file `look`, it
logs a gradient's norm within some ranks' last micro-batches, which changes no result.
"""

import sys
from pathlib import Path

import elastic_train
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

folder = Path(sys.argv[1])
torch.manual_seed(0)
images = torch.utils.data.TensorDataset(torch.randn(2400, 32, 2, 2), torch.randn(2400, 1))
stem = nn.Sequential(nn.Conv2d(32, 128, 2), nn.BatchNorm2d(128), nn.Flatten(), nn.Dropout())
shared = nn.Sequential(nn.Linear(128, 128), nn.Tanh())
head = nn.Sequential(nn.Linear(128, 256), nn.GELU(), nn.Linear(256, 1))
model = nn.Sequential(stem, shared, head).to(memory_format=torch.channels_last)
optimizer = torch.optim.AdamW(model.parameters())
scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.999)
average, notes = torch.optim.swa_utils.AveragedModel(model), {"loss": 0.0}
job = elastic_train.Job(
    model,
    optimizer,
    scheduler,
    dataset=images,
    global_batch=24,
    micro_batch=4,
    epochs=100000,
    extra={"average": average, "notes": notes},
    cross_check_every=3,
)
for step in job:
    computed, looks = 0, (folder / "look").exists()
    for inputs, targets in step:
        hidden = stem(inputs)
        for _ in range(2):  # each has a backward pass of its own
            hidden = checkpoint(shared, hidden, use_reentrant=True)
        loss = nn.functional.mse_loss(head(hidden), targets)
        loss.backward()
        step.record(loss=loss)
        computed += 1
        if looks and step.number % 3 == 1 and computed * job.world == 6:
            print(f"the norm is {head[0].weight.grad.norm()}", flush=True)
    if not step.commit():
        if looks:
            print(f"step {step.number} comes again", flush=True)
        continue
    if computed == 0:
        print(f"replayed step {step.number}", flush=True)
    notes["loss"] += step.metrics["loss"]
    notes["gradient"] = stem[0].weight.grad.clone()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    scheduler.step()
    average.update_parameters(model)
    if (folder / "last").exists() and step.number == int((folder / "last").read_text()):
        job.finish()
