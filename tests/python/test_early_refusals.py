"""What would fail late, or drop updates unseen, is refused before anything is saved."""

from pathlib import Path

import elastic_train
import pytest
import torch
from torch import nn, optim
from torch.optim import lr_scheduler as schedules
from torch.utils.data import Subset
from toys import assert_same_bits, job_of, network, points, squared_error, train


def assert_refused_before_a_step_counts(job, cause, kind=elastic_train.Error):
    with pytest.raises(kind, match=cause):
        train(job)
    assert not any('"step"' in path.read_text() for path in Path("work").glob("events/*"))


def test_a_lone_last_sample_is_refused_only_if_batch_norm_cannot_take_it():
    def make(*middle, **options):
        return job_of(network(*middle), global_batch=7, **options)

    assert_refused_before_a_step_counts(make(nn.BatchNorm1d(6)), "norm 1 cannot.*drop_last=True")
    assert len(train(make(nn.BatchNorm1d(6), drop_last=True, work_dir="dropped"))) == 6
    assert len(train(make(nn.BatchNorm1d(6).eval(), work_dir="frozen"))) == 8
    image = nn.Unflatten(1, (3, 2)), nn.BatchNorm1d(3), nn.Flatten()
    assert len(train(make(*image, work_dir="image"))) == 8


def test_an_evaluation_that_fails_on_its_short_last_micro_batch():
    model = network(nn.BatchNorm1d(6, track_running_stats=False))
    scores = {"test_dataset": points(), "evaluate": lambda b: {"loss": squared_error(model, b)}}
    assert_refused_before_a_step_counts(job_of(model, **scores), "more than 1 value", ValueError)


def scheduled(schedule, **options):
    model = network()
    optimizer = optim.SGD(model.parameters(), 0.1)
    return job_of(model, optimizer, schedule(optimizer), **options)


def in_sequence(optimizer, length):
    parts = [schedules.LinearLR(optimizer), schedules.OneCycleLR(optimizer, 0.1, length - 2)]
    return schedules.SequentialLR(optimizer, parts, [2])


@pytest.mark.parametrize(
    "schedule",
    [
        lambda optimizer, length: schedules.OneCycleLR(optimizer, 0.1, length),
        lambda optimizer, length: schedules.LambdaLR(optimizer, lambda n: range(length + 1)[n]),
        in_sequence,
    ],
)
def test_a_schedule_that_would_run_out(schedule):
    short = scheduled(lambda o: schedule(o, 5))
    assert_refused_before_a_step_counts(short, "run out.* 6 steps")
    many_epochs = scheduled(lambda o: schedule(o, 5), epochs=6, work_dir="many")
    assert_refused_before_a_step_counts(many_epochs, "run out.* 6 epochs", ValueError)
    assert len(train(scheduled(lambda o: schedule(o, 6)))) == 6
    with pytest.raises(elastic_train.Error, match=r"run out.* 9 steps"):
        train(scheduled(lambda o: schedule(o, 6), epochs=3))


def test_a_short_schedule_that_counts_epochs_or_is_left_in_time():
    job = scheduled(lambda o: schedules.OneCycleLR(o, 0.1, 2))
    model, optimizer, scheduler = job.parts
    job.parts = model, optimizer, None
    assert len(train(job, after=lambda step: step.ends_epoch and scheduler.step())) == 6
    job = scheduled(lambda o: schedules.OneCycleLR(o, 0.1, 4), check_schedule=False, work_dir="b")
    assert len(train(job, after=lambda step: step.number == 4 and job.finish())) == 4


def test_a_scheduler_that_the_job_does_not_know():
    job = job_of(network())
    job.parts = *job.parts[:2], schedules.StepLR(job.parts[1], 2)
    assert_refused_before_a_step_counts(job, "give the optimizer's StepLR to the Job", ValueError)


def test_a_second_scheduler_that_the_job_does_not_know():
    job = scheduled(lambda o: schedules.StepLR(o, 2))
    job.parts = *job.parts[:2], [job.parts[2], schedules.LinearLR(job.parts[1])]
    assert_refused_before_a_step_counts(job, "give the optimizer's LinearLR to the Job", ValueError)


def test_a_state_that_cannot_be_saved_once_the_optimizer_has_made_it():
    job = job_of(network())
    optimizer, weight = job.parts[1], job.parts[0][0].weight
    optimizer.register_step_post_hook(lambda *_: optimizer.state[weight].update(odd=object()))
    assert_refused_before_a_step_counts(job, "optimizer/0.weight/odd is a object", TypeError)


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"best": "top1"}, "but evaluate returns"), ({"best_is": "min"}, '"lowest" or "highest"')],
)
def test_a_best_score_that_there_is_not(options, cause):
    scores = {"test_dataset": Subset(points(), range(2)), "evaluate": lambda _: {"loss": 1}}
    with pytest.raises(ValueError, match=cause):
        train(job_of(network(), **scores, **options))


def train_with(update, **options):
    job = job_of(network(), **({"epochs": 4} | options))
    model, optimizer, _ = job.parts
    for step in job:
        for batch in step:
            squared_error(model, batch).backward()
        if step.commit():
            update(step.number, optimizer)
    return model.state_dict()


@pytest.mark.parametrize(("every", "phase", "refused"), [(2, 0, 1), (100, 0, 1), (2, 1, 2)])
def test_leftover_accumulation(every, phase, refused):
    def update(number, optimizer):
        if number % every == phase:
            optimizer.step()
            optimizer.zero_grad()

    for _ in range(2):  # a checkpoint from just before the refusal is no way around it
        with pytest.raises(elastic_train.Error, match=f"step {refused}, .*own gradient accum"):
            train_with(update, save_every_steps=1)
    mended = train_with(lambda _, optimizer: optimizer.step())
    assert_same_bits(mended, train_with(lambda _, optimizer: optimizer.step(), work_dir="whole"))


@pytest.mark.parametrize(("every", "refused"), [(2, 11), (12, 8)])
def test_accumulation_that_begins_late(every, refused):
    def update(number, optimizer):
        if number <= 4 or number % every == 0:
            optimizer.step()

    with (
        pytest.warns(UserWarning, match="step 5, whose gradient is dropped"),
        pytest.raises(elastic_train.Error, match=f"step {refused}, .*own gradient accum"),
    ):
        train_with(update)


def test_a_job_of_one_step_may_only_look_at_its_gradient():
    model = nn.Linear(1, 1)
    optimizer = optim.SGD(model.parameters(), 0.1)
    job = elastic_train.Job(model, optimizer, dataset=torch.ones(4, 1), global_batch=4)
    steps = iter(job)
    step = next(steps)
    for batch in step:
        model(batch).mean().backward()
    assert step.commit()
    with pytest.warns(UserWarning, match="step 1, whose gradient is dropped"):
        assert not list(steps)


def test_a_rare_skip_needs_no_mark():
    with pytest.warns(UserWarning, match="step 5, whose gradient is dropped"):
        unmarked = train_with(lambda n, o: n % 5 and o.step())
    marked = train_with(lambda n, o: o.step() if n % 5 else o.zero_grad(), work_dir="marked")
    assert_same_bits(unmarked, marked)


def test_updates_that_are_skipped_on_purpose():
    job = job_of(network(), work_dir="a")
    for step in job:
        for batch in step:
            squared_error(job.parts[0], batch).backward()
        if step.commit():
            job.finish()
    untouched = train_with(lambda _, o: o.zero_grad(set_to_none=False), work_dir="b")
    assert_same_bits(untouched, network().state_dict())


@pytest.mark.filterwarnings("error")
def test_an_update_by_hand():
    @torch.no_grad()
    def update(_number, optimizer):
        for parameter in optimizer.param_groups[0]["params"]:
            parameter -= 0.1 * parameter.grad

    assert not train_with(update)["0.bias"].equal(network()[0].bias)


@pytest.mark.filterwarnings("ignore:Detected call of")
def test_a_scheduler_that_steps_with_each_micro_batch():
    job = scheduled(lambda o: schedules.StepLR(o, 2))
    with pytest.raises(RuntimeError, match="belongs after step"):
        train(job, lambda model, batch: job.parts[2].step() or squared_error(model, batch))
