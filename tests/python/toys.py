"""Small jobs, and the loop that trains them."""

import signal

import elastic_train
import pytest
import torch
from torch import nn
from torch.utils._pytree import tree_leaves

SAMPLES = 22


def points():
    generator = torch.Generator().manual_seed(1)
    inputs = torch.randn(SAMPLES, 4, generator=generator)
    return torch.utils.data.TensorDataset(inputs, inputs.sum(1, keepdim=True))


def network(*middle):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 6), *middle, nn.Tanh(), nn.Linear(6, 1))


def job_of(model, optimizer=None, scheduler=None, **options):
    optimizer = optimizer or torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    options = {"dataset": points(), "global_batch": 8, "micro_batch": 3, "epochs": 2} | options
    job = elastic_train.Job(model, optimizer, scheduler, **({"work_dir": "work"} | options))
    job.parts = model, optimizer, scheduler
    return job


def squared_error(model, batch):
    return (model(batch[0]) - batch[1]).square().mean()


def train(job, loss_of=squared_error, after=None):
    """Returns the numbers of the steps that it committed."""
    model, optimizer, scheduler = job.parts
    numbers = []
    for step in job:
        for batch in step:
            loss = loss_of(model, batch)
            loss.backward()
            step.record(loss=loss)
        if step.commit():
            for part in tree_leaves([optimizer, scheduler or []]):
                part.step()
            numbers.append(step.number)
            if after:
                after(step)
    return numbers


def train_until(job, number, loss_of=squared_error, after=None):
    def leave(step):
        if after:
            after(step)
        if step.number == number - 1:  # ranks learn of it in the next step's vote
            signal.raise_signal(signal.SIGTERM)

    with pytest.raises(SystemExit) as left:
        train(job, loss_of, leave)
    assert left.value.code == 75


def assert_same_bits(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0, equal_nan=True)
