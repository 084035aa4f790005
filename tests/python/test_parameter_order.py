"""Optimizer state follows its parameter's name, in whatever order a process lists them."""

import json
import shutil
from pathlib import Path

import elastic_train
import pytest
import torch
from torch import nn, optim
from torch.optim import lr_scheduler
from toys import assert_same_bits, job_of, train, train_until

STORED = Path(__file__).parents[1] / "data/python-format-1-groups"


def shuffled_job(order, work_dir, epochs=2, **options):
    """With order 1, train_until(..., 2) under commit c7410ec made STORED."""
    torch.manual_seed(0)
    model, critic = (nn.Sequential(*(nn.Linear(4, 4) for _ in range(n))) for n in (3, 2))
    weights, biases = ([getattr(m, kind) for m in model][::order] for kind in ("weight", "bias"))
    groups = [{"params": weights}, {"params": biases, "lr": 0.03, "weight_decay": 0}]
    first = optim.AdamW(groups, 0.01)
    second = optim.SGD(list(critic.parameters())[::order], 0.1, momentum=0.9)
    schedulers = [
        lr_scheduler.CosineAnnealingLR(first, 3 * epochs),
        lr_scheduler.LambdaLR(second, lambda step: 1 - step / (3 * epochs)),
    ]
    options |= {"work_dir": work_dir, "epochs": epochs, "extra": {"critic": critic}}
    job = job_of(model, [first, second], schedulers, **options)
    job.both = nn.Sequential(model, critic)
    job.loss_of = lambda _, batch: (job.both(batch[0]) - batch[1]).square().mean()
    return job


def last_shards(work):
    (manifest,) = Path(work).glob("checkpoints/*-00000006-*/manifest.json")
    return json.loads(manifest.read_text())["shards"]


def test_a_resume_in_another_order_has_the_same_bits_and_the_same_state():
    whole, cut, rest = shuffled_job(1, "whole"), shuffled_job(1, "cut"), shuffled_job(-1, "cut")
    train(whole, whole.loss_of)
    train_until(cut, 3, cut.loss_of)
    assert train(rest, rest.loss_of) == [4, 5, 6]
    assert_same_bits(rest.both.state_dict(), whole.both.state_dict())
    # Ranks compare their states byte for byte.
    assert last_shards("cut") == last_shards("whole")


def test_like_groups_may_swap_places_but_a_parameter_may_not_change_its_options():
    def make(order, work_dir, rates=(0.1, 0.1, 0.1)):
        torch.manual_seed(0)
        model = nn.Sequential(*(nn.Linear(4, 4, bias=False) for _ in rates))
        pairs = zip(list(model.parameters())[::order], rates, strict=True)
        optimizer = optim.Adam([{"params": [p], "lr": rate} for p, rate in pairs])
        return job_of(model, optimizer, work_dir=work_dir)

    whole, rest = make(1, "whole"), make(-1, "cut")
    train(whole)
    train_until(make(1, "cut"), 3)
    train(rest)
    assert_same_bits(rest.parts[0].state_dict(), whole.parts[0].state_dict())
    train_until(make(1, "unlike", (0.1, 0.2, 0.3)), 3)
    with pytest.raises(elastic_train.Error, match=r"optimizer\.parameters: "):
        train(make(-1, "unlike", (0.1, 0.2, 0.3)))


@pytest.mark.parametrize("order", [1, -1])
def test_format_1_is_restored_by_name_too(order):
    shutil.copytree(STORED, "old/checkpoints")
    old, new = shuffled_job(1, "old"), shuffled_job(1, "new")
    # That format numbered the parameters outside the model by the optimizer's order.
    for group in old.parts[1][0].param_groups:
        group["params"] = group["params"][::order]
    assert train(old, old.loss_of) == [3, 4, 5, 6]
    train(new, new.loss_of)
    # Its first steps may have been rounded by another kind of processor.
    torch.testing.assert_close(old.both.state_dict(), new.both.state_dict(), rtol=1e-4, atol=1e-5)


def test_raising_the_epochs_does_not_bend_or_ignore_a_schedule_of_format_1():
    shutil.copytree(STORED, "old/checkpoints")
    with pytest.raises(elastic_train.Error, match="T_max: 9 here, 6 there") as error:
        train(shuffled_job(1, "old", epochs=3))
    assert "scheduler1.lr_lambda: a rate of 0.0777778 here" in str(error.value)
    assert "accept_changes=True" in str(error.value)
    old, new = shuffled_job(1, "old", 3, accept_changes=True), shuffled_job(1, "new", 3)
    assert rates_of(old) == rates_of(new)[2:]


def rates_of(job):
    rates = []

    def loss_of(model, batch):
        now = [group["lr"] for optimizer in job.parts[1] for group in optimizer.param_groups]
        if now not in rates:
            rates.append(now)
        return job.loss_of(model, batch)

    train(job, loss_of)
    return rates
