"""What a script's own failures, and its NaNs, leave behind."""

import os
import signal

import elastic_train
import pytest
import torch
from torch import nn
from toys import assert_same_bits, job_of, network, points, squared_error, train


def with_batch_norm():
    return network(nn.BatchNorm1d(6))


def undisturbed():
    model = with_batch_norm()
    train(job_of(model, work_dir="undisturbed"))
    return model.state_dict()


def fail_in_step_3(fail):
    """After a forward pass, which has moved the batch norm's statistics."""
    done = []

    def loss_of(model, batch):
        loss = squared_error(model, batch)
        if len(done) == 2:
            fail(model)
        return loss

    train(job_of(with_batch_norm()), loss_of, done.append)


def assert_resumes_at(number):
    model = with_batch_norm()
    assert train(job_of(model))[0] == number
    assert_same_bits(model.state_dict(), undisturbed())


def test_an_exception_within_a_step_saves_the_one_before():
    with pytest.raises(KeyError):
        fail_in_step_3(lambda _: {}["a bug"])
    assert_resumes_at(3)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_so_does_a_crash():
    if (child := os.fork()) == 0:
        try:
            signal.signal(signal.SIGABRT, signal.SIG_DFL)  # pytest has a handler
            with torch.autograd.set_multithreading_enabled(False):
                fail_in_step_3(lambda _: os.abort())
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGABRT
    assert_resumes_at(3)


def test_so_does_one_in_an_evaluation():
    model, done = with_batch_norm(), []

    def evaluate(batch):
        return {"loss": {}["a bug"] if done else squared_error(model, batch)}

    with pytest.raises(KeyError):
        train(job_of(model, test_dataset=points(), evaluate=evaluate), after=done.append)
    model = with_batch_norm()
    job = job_of(
        model, test_dataset=points(), evaluate=lambda batch: {"loss": squared_error(model, batch)}
    )
    assert train(job)[0] == 4
    assert_same_bits(model.state_dict(), undisturbed())


@pytest.mark.parametrize(("has_changed", "resumed"), [(False, 4), (True, 1)])
def test_one_after_an_evaluation_does_unless_the_state_has_changed(has_changed, resumed):
    def job_with(after_evaluation):
        model, counts = with_batch_norm(), {"evaluations": 0}
        job = job_of(
            model,
            test_dataset=points(),
            evaluate=lambda batch: {"loss": squared_error(model, batch)},
            after_evaluation=lambda _: after_evaluation(counts),
            extra={"counts": counts},
        )
        return job, counts

    def count(counts):
        counts["evaluations"] += 1

    def fail(counts):
        counts["evaluations"] += has_changed
        raise KeyError

    with pytest.raises(KeyError):
        train(job_with(fail)[0])
    job, counts = job_with(count)
    assert train(job)[0] == resumed
    assert counts == {"evaluations": 2}
    assert_same_bits(job.parts[0].state_dict(), undisturbed())


def test_and_one_after_a_commit_that_returned_false():
    model = with_batch_norm()
    job = job_of(model)

    def log_every_attempt():
        for step in job:
            for batch in step:
                loss = squared_error(model, batch)
                (loss * (1e20 if step.number == 3 else 1)).backward()  # which needs new bounds
                step.record(loss=loss)
            if step.commit():
                job.parts[1].step()
            if step.number > 1:
                print(step.metrics["loss"])

    with pytest.raises(KeyError):
        log_every_attempt()
    assert_resumes_at(3)


@pytest.mark.parametrize("connect", [os.pipe, os.openpty])
@pytest.mark.parametrize("is_committed", [False, True])
def test_a_signal_that_also_ends_the_reader_of_its_output_loses_no_step(connect, is_committed):
    reader, writer = connect()
    done = []

    def hang_up_once():
        if len(done) == 2:
            os.close(reader)
            signal.raise_signal(signal.SIGHUP)
            done.append(None)

    def loss_of(model, batch):
        if not is_committed:
            hang_up_once()
        return squared_error(model, batch)

    def log(step):
        if is_committed:
            hang_up_once()
        os.write(1, b"a line")
        done.append(step)

    usual, handler = os.dup(1), signal.signal(signal.SIGHUP, signal.SIG_DFL)
    os.dup2(writer, 1)
    try:
        with pytest.raises(SystemExit) as left:
            train(job_of(with_batch_norm()), loss_of, log)
    finally:
        os.dup2(usual, 1)
        os.close(usual)
        os.close(writer)
        signal.signal(signal.SIGHUP, handler)
    assert left.value.code == 75
    assert_resumes_at(done[-1].number + 1)


@pytest.mark.parametrize("alias", ["detach", "data"])
def test_weights_that_the_step_has_moved_are_not_saved(alias):
    def perturb_and_fail(model):
        weight = model[0].weight
        (weight.data if alias == "data" else weight.detach())[2] += 0.001
        raise KeyError

    with pytest.raises(KeyError):
        fail_in_step_3(perturb_and_fail)
    assert_resumes_at(1)


def with_a_bad_sample():
    data = points()
    data.tensors[0][13] = torch.nan
    return data


def test_a_nan_names_its_samples():
    with pytest.raises(elastic_train.Error, match=r"\(samples (\d+, )*13\b") as failure:
        train(job_of(network(), dataset=with_a_bad_sample()))
    assert failure.value.code == 3


def test_a_skipped_step_changes_nothing():
    model, skipped = with_batch_norm(), []
    job = job_of(model, dataset=with_a_bad_sample(), skip_nonfinite=2)
    for step in job:
        before = {name: value.clone() for name, value in model.state_dict().items()}
        for batch in step:
            squared_error(model, batch).backward()
        if step.commit():
            job.parts[1].step()
        elif step.skipped:
            skipped.append(step.epoch)
            assert_same_bits(model.state_dict(), before)
    assert skipped == [1, 2]
    assert all(value.isfinite().all() for value in model.state_dict().values())
