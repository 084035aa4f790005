"""Which evaluation is the best, and metrics that are no numbers."""

import json
import math
from pathlib import Path

import pytest
from elastic_train._evaluation import is_best_lowest
from toys import assert_same_bits, job_of, network, points, squared_error, train


def best_step(**options):
    """Of evaluations after steps 3, 6, 9 and 12."""
    losses, done = [5, 2, 1, math.nan, 3], [0]
    job = job_of(
        network(),
        epochs=4,
        test_dataset=points(),
        evaluate=lambda _: {"val_loss": losses[done[0] // 3], "top1": -abs(done[0] - 9)},
        keep_best=True,
        keep=1,
        **options,
    )
    train(job, after=lambda step: done.insert(0, step.number))
    manifests = sorted(Path("work/checkpoints").glob("*/manifest.json"))
    runs = [json.loads(path.read_text())["run"] for path in manifests]
    assert runs[-1]["best"]["step"] == runs[0]["step"]
    return runs[0]["step"]


@pytest.mark.parametrize(
    ("options", "step"),
    [
        ({}, 6),
        ({"best_is": "highest"}, 12),
        ({"best": "top1"}, 9),
        ({"best": "top1", "best_is": "lowest"}, 3),
    ],
)
def test_the_best_checkpoint(options, step):
    assert best_step(**options) == step


def test_the_direction_follows_from_the_name():
    assert all(map(is_best_lowest, ["Loss", "top1_error", "perplexity", "val/mse", "WER", "ppl"]))
    assert not any(map(is_best_lowest, ["accuracy", "answer_f1", "bleu", "neg_loss", "confidence"]))


def test_a_recorded_nan_changes_nothing_else(device):
    plain, model, seen = network().to(device), network().to(device), []
    train(job_of(plain, work_dir="plain"))
    job = job_of(model, metrics=["loss", "one"])
    for step in job:
        for batch in step:
            squared_error(model, batch).backward()
            step.record(loss={2: math.nan, 3: math.inf}.get(step.number, 0.5), one=1)
        if step.commit():
            job.parts[1].step()
            seen.append((math.isnan(step.metrics["loss"]), step.metrics["one"]))
    assert seen == [(number in (2, 3), 1) for number in range(1, 7)]
    assert_same_bits(model.state_dict(), plain.state_dict())
