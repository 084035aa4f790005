"""With WRONG_FROM, this worker's gradients are slightly wrong from that step on."""

import os

import elastic_train
import torch
from torch import nn

WRONG_FROM = float(os.environ.get("WRONG_FROM", "inf"))

torch.manual_seed(0)
points = torch.utils.data.TensorDataset(torch.randn(84, 4), torch.randn(84, 1))
model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 1))
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.95)
job = elastic_train.Job(
    model,
    optimizer,
    scheduler,
    dataset=points,
    global_batch=12,
    micro_batch=4,
    epochs=4,
    num_workers=0,
    save_every_steps=4,
    cross_check_every=10,
    roll_back=True,
)
for step in job:
    for inputs, targets in step:
        loss = nn.functional.mse_loss(model(inputs), targets)
        (loss * (1.01 if step.number >= WRONG_FROM else 1)).backward()
        step.record(loss=loss)
    if step.commit():
        optimizer.step()
        scheduler.step()
