"""Other optimizer settings and schedules are refused, and applied once they are accepted."""

import functools
import itertools

import elastic_train
import pytest
import torch
from torch import optim
from torch.optim import lr_scheduler as schedules
from toys import assert_same_bits, job_of, network, train, train_until


def linear_decay(step, *, steps):
    return max(0.0, 1 - step / steps)


def warm_then_cosine(optimizer, steps):
    parts = [schedules.LinearLR(optimizer), schedules.CosineAnnealingLR(optimizer, steps - 2)]
    return schedules.SequentialLR(optimizer, parts, [2])


def chained(optimizer, steps):
    parts = [schedules.ExponentialLR(optimizer, 0.9), schedules.PolynomialLR(optimizer, steps)]
    return schedules.ChainedScheduler(parts)


BY_LENGTH = {
    "cosine": schedules.CosineAnnealingLR,
    "one cycle": lambda o, steps: schedules.OneCycleLR(o, 0.1, steps),
    "closure": lambda o, steps: schedules.LambdaLR(o, lambda step: 1 - step / steps),
    "partial": lambda o, n: schedules.LambdaLR(o, functools.partial(linear_decay, steps=n)),
    "sequential": warm_then_cosine,
    "chained": chained,
}


def job_with(schedule=None, kind=optim.SGD, epochs=2, accept=False, work="work", **options):
    model = network()
    optimizer = kind(model.parameters(), **({"lr": 0.1} | options))
    scheduler = schedule and schedule(optimizer, 3 * epochs)
    return job_of(model, optimizer, scheduler, epochs=epochs, accept_changes=accept, work_dir=work)


def options_by_step(job):
    """Those that each update was made with."""
    optimizer, seen = job.parts[1], []

    def note(*_):
        seen.append({key: optimizer.param_groups[0][key] for key in optimizer.defaults})

    optimizer.register_step_pre_hook(note)
    return dict(zip(train(job), seen, strict=True))


def assert_goes_on_as_if_it_had_been_so(first_step, **options):
    resumed = options_by_step(job_with(accept=True, **options))
    whole = options_by_step(job_with(work="whole", **options))
    assert resumed == {step: whole[step] for step in whole if step >= first_step}


@pytest.mark.parametrize("key", BY_LENGTH)
def test_a_schedule_that_follows_the_epochs(key):
    train_until(job_with(BY_LENGTH[key]), 4)
    with pytest.raises(elastic_train.Error, match=r"schedule\.(1\.)?(T_max|total_|lr_lambda)"):
        train(job_with(BY_LENGTH[key], epochs=3))
    assert_goes_on_as_if_it_had_been_so(5, schedule=BY_LENGTH[key], epochs=3)
    assert train(job_with(BY_LENGTH[key], epochs=3)) == []


def steps(optimizer, _length):
    return schedules.StepLR(optimizer, 2, 0.5)


def warm_up(optimizer, _length):
    return schedules.LambdaLR(optimizer, lambda step: min(1, (step + 1) / 4))


@pytest.mark.parametrize("schedule", [steps, warm_up])
def test_a_schedule_that_does_not_follow_the_epochs_just_goes_on(schedule):
    train(job_with(schedule))
    further, whole = job_with(schedule, epochs=3), job_with(schedule, epochs=3, work="whole")
    assert train(further) == [7, 8, 9]
    train(whole)
    assert_same_bits(further.parts[0].state_dict(), whole.parts[0].state_dict())


@pytest.mark.filterwarnings("ignore:.*(starts anew|has no use)")
@pytest.mark.parametrize(
    ("before", "after", "key"),
    [
        ({}, {"lr": 0.3, "weight_decay": 0.01}, "optimizer.lr: 0.3 here, 0.1 there"),
        ({"momentum": 0.9, "nesterov": True}, {"momentum": 0.9}, "optimizer.nesterov"),
        ({"schedule": steps}, {"schedule": steps, "lr": 0.3}, "optimizer.lr"),
        ({"schedule": steps}, {"schedule": steps, "weight_decay": 0.1}, "optimizer.weight_decay"),
        ({"schedule": steps}, {"schedule": warm_up}, "scheduler: "),
        ({"schedule": steps}, {}, "scheduler: "),
        ({"schedule": steps, "momentum": 0.9}, {"schedule": steps, "kind": optim.Adam}, "Adam"),
        ({"kind": optim.Adam}, {"kind": optim.Adam, "amsgrad": True}, "optimizer.amsgrad"),
    ],
)
def test_other_settings(before, after, key):
    train_until(job_with(**before), 3)
    with pytest.raises(elastic_train.Error, match=key) as error:
        train(job_with(**after))
    assert error.value.code == 2
    assert_goes_on_as_if_it_had_been_so(4, **after)


def test_an_accepted_rate_keeps_the_moments_and_what_a_plateau_has_done():
    def make(rate, patience):
        model = network()
        optimizer = optim.Adam(model.parameters(), rate)
        plateau = schedules.ReduceLROnPlateau(optimizer, factor=0.5, patience=patience)
        job = job_of(model, optimizer, plateau, accept_changes=True)
        job.parts = model, optimizer, None
        return job, optimizer, plateau

    job, earlier, plateau = make(0.1, 0)
    train_until(job, 3, after=lambda step: plateau.step(step.number))
    job, optimizer, plateau = make(0.3, 5)
    loop = iter(job)
    next(loop)
    loop.close()
    assert optimizer.param_groups[0]["lr"] == 0.3 / 4
    assert (plateau.patience, plateau.best, plateau.last_epoch) == (5, 1, 3)
    assert_same_bits(optimizer.state_dict()["state"], earlier.state_dict()["state"])


def test_a_rate_that_is_a_tensor():
    train_until(job_with(steps, optim.Adam, lr=torch.tensor(0.5)), 3)
    job = job_with(steps, optim.Adam, accept=True, lr=torch.tensor(0.25))
    train(job)
    assert job.parts[1].param_groups[0]["lr"] == 0.25 / 8


def test_a_lambda_with_a_hidden_state_is_refused():
    calls = itertools.count(1)
    with pytest.raises(ValueError, match="keeps a state of its own"):
        train(job_with(lambda o, _: schedules.LambdaLR(o, lambda _: 1 / next(calls))))
