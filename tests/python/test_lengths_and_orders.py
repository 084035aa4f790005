"""How long a job is, when it evaluates, and in which order it takes its samples."""

import json
import time
from pathlib import Path

import elastic_train
import pytest
import torch
from toys import (
    SAMPLES,
    assert_same_bits,
    job_of,
    network,
    points,
    squared_error,
    train,
    train_until,
)


def job_with(**options):
    return job_of(network(), **({"epochs": None} | options))


def events(kind):
    lines = Path("work/events/local.jsonl").read_text().splitlines()
    return [event for event in map(json.loads, lines) if event["event"] == kind]


@pytest.mark.parametrize(
    ("options", "steps"),
    [
        ({}, 3),
        ({"max_steps": 7}, 7),
        ({"max_steps": 7, "epochs": 2}, 6),
        ({"max_steps": 4, "epochs": 2}, 4),
    ],
)
def test_the_job_ends_at_the_first_of_its_limits(options, steps):
    totals = set()
    assert train(job_with(**options), after=lambda s: totals.add(s.total)) == [*range(1, steps + 1)]
    assert totals == {steps}


@pytest.mark.parametrize(
    ("first", "then"),
    [
        ({"max_steps": 4}, {"max_steps": 8}),
        ({"max_steps": 4, "epochs": 5}, {"max_steps": 8, "epochs": 5}),
        ({"epochs": 1}, {"max_steps": 8}),
        ({"max_steps": 4}, {"max_steps": 8, "epochs": 3}),
        ({"max_steps": 4, "epochs": 50}, {"max_steps": 8}),
    ],
)
def test_raising_max_steps_continues_a_finished_job_and_lowering_it_is_refused(first, then):
    whole, rest = job_with(work_dir="whole", **then), job_with(**then)
    train(whole)
    done = train(job_with(**first))
    assert done + train(rest) == [*range(1, 9)]
    assert_same_bits(rest.parts[0].state_dict(), whole.parts[0].state_dict())
    assert train(job_with(**then)) == []
    with pytest.raises(elastic_train.Error, match="max_steps"):
        train(job_with(**(then | {"max_steps": 6})))


def test_max_steps_can_give_way_to_epochs_that_last_longer():
    train(job_with(max_steps=4))
    assert train(job_with(epochs=2)) == [5, 6]


@pytest.mark.parametrize(
    ("first", "then", "differences"),
    [
        ({"epochs": 5}, {"max_steps": 8}, ["max_steps: 8 here, nothing there"]),
        ({"max_steps": 8}, {"max_steps": 6}, ["max_steps: 6 here, 8 there"]),
        ({"max_steps": 8}, {"max_steps": 8, "epochs": 2}, ["epochs: 2 here, nothing there"]),
    ],
)
def test_limits_that_end_the_job_sooner_are_refused_as_they_were_given(first, then, differences):
    train_until(job_with(**first), 3)
    with pytest.raises(elastic_train.Error) as refusal:
        train(job_with(**then))
    assert str(refusal.value).splitlines()[1:-1] == differences


def test_raising_max_steps_continues_a_job_that_was_finished_early():
    job = job_with(max_steps=4, epochs=5)
    assert train(job, after=lambda _: job.finish()) == [1]
    assert train(job_with(max_steps=5, epochs=5)) == [2, 3, 4, 5]


def test_a_schedule_of_max_steps_is_long_enough_and_a_shorter_one_is_refused():
    def job_scheduled(steps):
        model = network()
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, steps)
        return job_of(model, optimizer, scheduler, epochs=None, max_steps=8, work_dir=f"w{steps}")

    assert len(train(job_scheduled(8))) == 8
    with pytest.raises(elastic_train.Error, match="8 steps"):
        train(job_scheduled(5))


def test_evaluations_come_every_so_many_steps_and_at_each_end():
    evaluate = lambda batch: {"loss": squared_error(job.parts[0], batch)}  # noqa: E731
    job = job_with(max_steps=7, evaluate_every_steps=2, test_dataset=points(), evaluate=evaluate)
    train(job)
    assert [event["step"] for event in events("evaluation")] == [2, 3, 4, 6, 7]


def test_max_seconds_saves_and_leaves_and_the_next_run_goes_on():
    done = []
    with pytest.raises(SystemExit) as left:
        train(job_with(max_steps=10**9, max_seconds=0.3), after=lambda s: done.append(s.number))
    assert left.value.code == 75
    loop = iter(job_with(max_steps=10**9))
    assert next(loop).number == len(done) + 1
    loop.close()


def order_of(**options):
    taken = []

    def loss_of(model, batch):
        return model(batch[:, None].float().expand(-1, 4)).mean()

    job = job_with(dataset=torch.arange(SAMPLES), epochs=2, **options)
    model, optimizer, _ = job.parts
    for step in job:
        samples = []
        for batch in step:
            samples += [] if step.is_repeat else batch.tolist()
            loss_of(model, batch).backward()
        if step.commit():
            optimizer.zero_grad()
            taken += samples
    return taken


def test_without_shuffling_each_epoch_has_the_data_sets_order():
    assert order_of(shuffle=False) == 2 * [*range(SAMPLES)]


def test_samples_are_drawn_by_their_weights():
    weights = torch.zeros(SAMPLES).index_fill(0, torch.tensor([3, 20]), 0.5)
    order = order_of(sample_weights=weights)
    assert (len(order), set(order)) == (2 * SAMPLES, {3, 20})


def test_steps_have_samples_of_like_length():
    lengths = [index % 3 * 100 + index for index in range(SAMPLES)]
    order = order_of(sample_lengths=lengths, global_batch=2)
    assert sorted(order) == sorted(2 * [*range(SAMPLES)])
    ranks = [sorted(lengths).index(lengths[index]) for index in order]
    assert all(a // 8 == b // 8 for a, b in zip(ranks[::2], ranks[1::2], strict=True))


@pytest.mark.parametrize(
    "other", [{}, {"shuffle": False}, {"sample_weights": [2] + [1] * (SAMPLES - 1)}]
)
def test_a_resume_in_another_order_is_refused(other):
    train(job_with(sample_weights=[1] * SAMPLES))
    with pytest.raises(elastic_train.Error, match=r"data\.order"):
        train(job_with(epochs=2, **other))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_steps": 0}, "max_steps must be"),
        ({"max_seconds": -1}, "max_seconds is -1"),
        ({"evaluate_every_steps": 5}, "needs a test_dataset"),
        ({"shuffle": False, "sample_lengths": [1] * SAMPLES}, "only one of"),
        ({"sample_weights": [1, 2]}, "each of 22 samples"),
        ({"sample_weights": [0] * SAMPLES}, "add up to 0"),
        ({"sample_weights": [1] * (SAMPLES - 1) + [-1]}, "sample 21 has -1"),
        ({"sample_lengths": [0.5] * SAMPLES}, "whole numbers"),
    ],
)
def test_bad_options_are_refused_by_name(options, message):
    with pytest.raises((ValueError, elastic_train.Error), match=message):
        train(job_with(**options))


def test_a_value_recorded_after_the_commit_reaches_the_event():
    norms = []

    def record(step):
        norm = torch.nn.utils.clip_grad_norm_(job.parts[0].parameters(), 1e9)
        step.record(grad_norm=norm)
        assert step.metrics.keys() == {"loss", "grad_norm"}
        norms.append(norm.item())

    job = job_with()
    train(job, after=record)
    assert [event["grad_norm"] for event in events("step")] == pytest.approx(norms)


def test_a_recorded_value_does_not_replace_a_field_of_the_event():
    began = time.time()
    train(job_with(), after=lambda step: step.record(time=0.25, step=7))
    assert [event["step"] for event in events("step")] == [1, 2, 3]
    assert all(event["time"] >= began for event in events("step"))
