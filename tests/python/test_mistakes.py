"""Each mistake that would silently break the promise is an error that says what to do."""

import ctypes
import os
import re
import signal
import subprocess
import sys
from concurrent.futures import BrokenExecutor
from pathlib import Path

import elastic_train
import pytest
import torch
from elastic_train import _library, _session
from torch import nn
from toys import job_of, network, points, squared_error, train, train_until


def no_commit(step, model, optimizer):
    list(step)


def early_commit(step, model, optimizer):
    next(iter(step))
    step.commit()


def two_commits(step, model, optimizer):
    list(step)
    step.commit()
    step.commit()


def two_passes(step, model, optimizer):
    list(step)
    list(step)


def early_update(step, model, optimizer):
    for _ in step:
        optimizer.step()


def late_backward(step, model, optimizer):
    list(step)
    model[0].weight.sum().backward()
    step.commit()


def thaw(step, model, optimizer):
    model[0].bias.requires_grad_(True)
    for batch in step:
        squared_error(model, batch).backward()


def unknown_metric(step, model, optimizer):
    for _ in step:
        step.record(top1=1)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (no_commit, "ended without commit"),
        (early_commit, "go through all"),
        (two_commits, "already been called"),
        (two_passes, "only once"),
        (early_update, "only if step.commit"),
        (late_backward, "0.weight has a gradient, but backward"),
        (thaw, "0.bias has a gradient, but was frozen"),
        (unknown_metric, "to record top1"),
    ],
)
def test_in_the_loop(body, cause):
    model = network()
    model[0].bias.requires_grad_(False)
    job = job_of(model)
    with pytest.raises((RuntimeError, ValueError), match=cause):  # noqa: PT012
        for step in job:
            body(step, model, job.parts[1])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"dataset": torch.utils.data.DataLoader(points())}, "needs a length and an index"),
        ({"dataset": []}, "the length of dataset"),
        ({"global_batch": -1}, "global_batch must be"),
        ({"epochs": 1.5}, "epochs must be"),
        ({"extra": {"best": 0.0}}, "extra/best is a float"),
        ({"extra": {"a": {"b": object()}}}, "extra/a/b is a object"),
        ({"extra": {"a": {"b": torch.eye(2).to_sparse()}}}, "a checkpoint cannot hold"),
        ({"test_dataset": points()}, "give both"),
        ({"test_dataset": points(), "evaluate": lambda batch: 1.0}, "must return a dict"),
        ({"test_dataset": points(), "evaluate": lambda batch: {"a": batch[0]}}, "one number"),
    ],
)
def test_in_the_arguments(options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        train(job_of(network(), **options), after=lambda _: pytest.fail("refused too late"))


def test_a_lazy_module_must_have_run():
    with pytest.raises(ValueError, match="run a lazy module once"):
        job_of(nn.LazyLinear(1))


def test_a_grad_scaler_is_refused_unless_it_is_off():
    scaler = torch.GradScaler("cpu", enabled=False)
    assert train(job_of(network()))
    scaler = torch.GradScaler("cpu")
    with pytest.raises(ValueError, match="GradScaler is not supported"):
        train(job_of(network()))
    scaler._enabled = False  # it lives on in the traceback


def test_a_nan_ends_the_job_and_names_the_tensor():
    with pytest.raises(
        elastic_train.Error, match="step 1 gave a NaN or an infinity for 0"
    ) as error:
        train(job_of(network()), lambda model, batch: squared_error(model, batch) * torch.nan)
    assert error.value.code == 3


class Failing(torch.utils.data.TensorDataset):
    def __getitem__(self, index):
        if index == 5:
            self.fail()
        return super().__getitem__(index)


@pytest.mark.parametrize(
    ("fail", "error"), [(lambda: 1 / 0, ZeroDivisionError), (lambda: os._exit(1), BrokenExecutor)]
)
def test_a_loaders_failure_comes_out_of_the_loop(fail, error):
    dataset = Failing(*points().tensors)
    dataset.fail = fail
    with pytest.raises((error, OSError, EOFError) if error is BrokenExecutor else error):
        train(job_of(network(), dataset=dataset, num_workers=1))


def test_an_exception_as_a_callback_begins_is_not_lost(monkeypatch):
    """That is where a signal handler's exception lands. The state was then not taken on."""
    train_until(job_of(network()), 2)
    saved = sorted(Path("work/checkpoints").iterdir())
    monkeypatch.setattr(_session.Session, "_adopt", lambda *_: sys.exit("from a handler"))
    with pytest.raises(SystemExit, match="from a handler"):
        train(job_of(network()))
    assert sorted(Path("work/checkpoints").iterdir()) == saved


def test_a_scripts_own_signal_handler_stays():
    caught = []
    signal.signal(signal.SIGUSR1, lambda *_: caught.append(1))
    try:
        steps = train(job_of(network()), after=lambda _: signal.raise_signal(signal.SIGUSR1))
    finally:
        signal.signal(signal.SIGUSR1, signal.SIG_DFL)
    assert len(steps) == len(caught) == 6
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_the_structures_are_the_headers():
    claims = []
    structures = [s for s in ctypes.Structure.__subclasses__() if s.__module__ == _library.__name__]
    assert _library.Config in structures
    for ours in structures:
        theirs = "elastic" + re.sub("[A-Z]", r"_\g<0>", ours.__name__).lower()
        claims.append(f"sizeof({theirs}) == {ctypes.sizeof(ours)}")
        for name, _ in ours._fields_:
            field = getattr(ours, name)
            claims.append(f"offsetof({theirs}, {name}) == {field.offset}")
            claims.append(f"sizeof((({theirs} *)0)->{name}) == {field.size}")
    for name, value in vars(_library).items():
        if name.isupper() and isinstance(value, int) and name != "MESSAGE_BYTES":
            claims.append(f"ELASTIC_{name} == {value}")
    source = "".join(f'_Static_assert({claim}, "");\n' for claim in claims)
    header = Path(__file__).parents[2] / "trainer/core/include/elastic.h"
    command = ["gcc", "-fsyntax-only", "-include", header, "-x", "c", "-"]
    subprocess.run(command, input=source, text=True, check=True)
