"""Micro-batches that weigh other than their samples."""

import math

import elastic_train
import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from toys import assert_same_bits, job_of, network, squared_error, train

WORDS = 130  # so the head's gradient is large, and taken in the backward pass


def texts():
    generator = torch.Generator().manual_seed(3)
    lengths = torch.empty(22).log_normal_(1.5, 1, generator=generator).long() + 1
    return [torch.randint(WORDS, (length,), generator=generator) for length in lengths]


def collate(rows):
    return {"tokens": pad_sequence(rows, True), "labels": pad_sequence(rows, True, -100)}


def language_model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Embedding(WORDS, 128), nn.Tanh(), nn.Linear(128, WORDS))


def loss_of(model, batch):
    return nn.functional.cross_entropy(model(batch["tokens"]).mT, batch["labels"])


def tokens_in(batch):
    return (batch["labels"] != -100).sum()


def padded_job(model, **options):
    return job_of(model, dataset=texts(), collate_fn=collate, shuffle=False, **options)


@pytest.mark.parametrize("micro_batch", [1, 3, 8])
def test_the_gradient_and_the_loss_are_those_of_one_batch_of_all_tokens(device, micro_batch):
    model = language_model().to(device)
    job = padded_job(model, micro_batch=micro_batch)
    for step in job:
        for batch in step:
            step.weigh(tokens_in(batch))
            loss = loss_of(model, batch)
            loss.backward()
            step.record(loss=loss)
        if not step.commit():
            continue
        first = (step.number - 1) % 3 * 8
        exact = language_model().double()
        exact.load_state_dict(model.state_dict())
        whole = loss_of(exact, collate(texts()[first : first + 8]))
        whole.backward()
        assert step.metrics["loss"] == pytest.approx(whole.item(), rel=1e-6)
        for ours, theirs in zip(model.parameters(), exact.parameters(), strict=True):
            assert (ours.grad.cpu() - theirs.grad).norm() < 1e-6 * theirs.grad.norm()
        job.parts[1].step()
    assert step.number == 6


def test_an_evaluation_is_the_mean_over_all_tokens():
    def evaluate(batch):
        job.weigh(tokens_in(batch))
        return {"loss": loss_of(model, batch)}

    model = language_model()
    job = padded_job(model, epochs=1, test_dataset=texts(), evaluate=evaluate)
    train_weighed(job, tokens_in, loss_of)
    assert job.evaluation["loss"] == pytest.approx(loss_of(model, collate(texts())).item(), 1e-6)
    with pytest.raises(RuntimeError, match="is for `evaluate`"):
        job.weigh(1)


def train_weighed(job, weight_of, loss_of=squared_error):
    """Returns each step's metrics."""
    model, optimizer, _ = job.parts
    metrics = []
    for step in job:
        for batch in step:
            step.weigh(weight_of(batch))
            loss = loss_of(model, batch)
            loss.backward()
            step.record(loss=loss)
        if step.commit():
            optimizer.step()
            metrics.append(step.metrics)
    return metrics


def test_weighing_by_samples_keeps_the_bits():
    plain, weighed = job_of(network(), work_dir="a"), job_of(network(), work_dir="b")
    train(plain)
    train_weighed(weighed, lambda batch: len(batch[0]))
    assert_same_bits(weighed.parts[0].state_dict(), plain.parts[0].state_dict())


@pytest.mark.parametrize("scale", [1e-3, 1 / 3, 2.0**30])
def test_only_the_weights_ratios_count(scale):
    plain, weighed = job_of(network(), work_dir="a"), job_of(network(), work_dir="b")
    train(plain)
    train_weighed(weighed, lambda batch: scale * len(batch[0]))
    torch.testing.assert_close(weighed.parts[0].state_dict(), plain.parts[0].state_dict())


def test_a_weight_of_zero_leaves_out_even_a_nan():
    rows = texts()[:6]
    rows[1] = rows[3] = rows[4] = rows[5] = rows[0].new_empty(0)

    def pad(rows):
        padded = collate([*rows, torch.zeros(40, dtype=torch.long)])
        return {name: values[:-1] for name, values in padded.items()}

    model = language_model()
    expected = loss_of(model, collate([rows[0], rows[2]])).item()
    options = {"shuffle": False, "global_batch": 3, "micro_batch": 1, "epochs": 1}
    job = job_of(model, dataset=rows, collate_fn=pad, **options)
    poisoned = lambda model, batch: loss_of(model, batch) * (1 if tokens_in(batch) else math.nan)  # noqa: E731
    assert train_weighed(job, tokens_in, poisoned) == [{"loss": pytest.approx(expected)}, {}]
    assert all(parameter.isfinite().all() for parameter in model.parameters())


def test_a_job_whose_steps_all_weigh_nothing_is_stopped_and_told_why():
    with pytest.raises(elastic_train.Error, match=r"step 10,.*step\.weigh\(\)"):
        train_weighed(job_of(network(), epochs=5), lambda _: 0)


def test_an_evaluation_that_weighs_nothing_has_no_score():
    def evaluate(batch):
        job.weigh(0)
        return {"loss": 1.0}

    job = job_of(network(), test_dataset=[1, 2], evaluate=evaluate)
    train(job)
    assert math.isnan(job.evaluation["loss"])


def test_buffers_stay_weighted_by_samples():
    def statistics(name, weight_of):
        job = job_of(network(nn.BatchNorm1d(6)), epochs=None, max_steps=1, work_dir=name)
        train_weighed(job, weight_of)
        return dict(job.parts[0].named_buffers())

    by_samples = statistics("a", lambda batch: len(batch[0]))
    assert_same_bits(statistics("b", lambda batch: 7 * (len(batch[0]) == 2)), by_samples)


def test_ignored_labels_without_a_weight_are_refused_with_the_line_to_add():
    with pytest.raises(elastic_train.Error, match=r'step\.weigh\(\(batch\["labels"\]') as refusal:
        train(padded_job(language_model()), loss_of)
    assert refusal.value.code == 2
    model = language_model()
    job = padded_job(model, test_dataset=texts(), evaluate=lambda b: {"loss": loss_of(model, b)})
    with pytest.raises(ValueError, match=r"job\.weigh\("):
        next(iter(job))


@pytest.mark.parametrize("weight", [-1, math.nan, math.inf, 2**33, torch.ones(2)])
def test_a_bad_weight_is_refused(weight):
    with pytest.raises(ValueError, match=r"weigh\(\) takes"):
        train_weighed(job_of(network()), lambda _: weight)


@pytest.mark.parametrize("is_large", [False, True])
def test_a_weight_comes_once_and_before_the_backward_pass(is_large):
    model = nn.Linear(4, 5000 if is_large else 1, bias=False)
    loop = iter(job_of(model))
    step = next(loop)
    with pytest.raises(RuntimeError, match="within the loop"):
        step.weigh(1)
    batches = iter(step)
    batch = next(batches)
    step.weigh(1)
    with pytest.raises(RuntimeError, match="already"):
        step.weigh(1)
    model(batch[0]).sum().backward()
    with pytest.raises(RuntimeError, match="before the micro-batch's backward"):
        step.weigh(1)
    batches.close()
    loop.close()
