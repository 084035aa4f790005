"""Other data or arguments are another job; another copy of the same data is not."""

import dataclasses
import random
import sys
from functools import partial
from pathlib import Path

import elastic_train
import numpy
import pytest
import torch
from elastic_train import _launch
from elastic_train._loader import Source
from PIL import Image
from torch.utils.data import ConcatDataset, Subset, TensorDataset
from toys import job_of, network, points, train


class Made:
    def __init__(self, sample, length=500):
        self.sample, self.length = sample, length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.sample(index)


def fingerprint(dataset):
    dataset = Made(dataset) if callable(dataset) else dataset
    return Source(dataset, None, None).fingerprints()["data.train_fingerprint"]


def noise(index, shape=(3, 8, 8)):
    return torch.randn(shape, generator=torch.Generator().manual_seed(index))


def test_other_samples_have_another_fingerprint():
    record = dataclasses.make_dataclass("Record", ["image"])
    variants = [
        lambda i: (noise(i), i % 10),
        lambda i: (noise(i), (i + 1) % 10),
        lambda i: (noise(i + 1), i % 10),
        lambda i: (noise(i) * 1.1, i % 10),
        lambda i: (noise(i) + 0.1, i % 10),
        lambda i: (noise(i).flip(0), i % 10),
        lambda i: (noise(i + (i > 480)), i % 10),
    ]
    kinds = [
        lambda i: {"text": f"line {i} of a/b"},
        lambda i: {"ids": [i, 2], "more": {"x": None}},
        lambda i: [[i, 2], [3]],
        lambda i: [[0.5, i], [3, 4]],
        lambda i: [1, f"word {i}"],
        lambda i: f"/data/{i}.jpg",
        lambda i: Image.new("L", (2, 2), i % 256),
        lambda i: record(noise(i).bfloat16()),
        lambda i: numpy.array([f"{i}"]),
        lambda i: b"%d" % i,
        lambda i: 0.5 * (i % 7),
    ]
    variants += [partial(lambda k, n, i: k(i + n), kind, n) for kind in kinds for n in (0, 1)]
    assert len(set(map(fingerprint, variants))) == len(variants)


def test_one_corrected_label_among_many_is_noticed():
    dataset = Made(noise, 5000)
    dataset.targets = [0] * 5000
    before = fingerprint(dataset)
    dataset.targets[1234] = 1
    assert fingerprint(dataset) != before

    labels = torch.zeros(5000, dtype=torch.long)
    part = Subset(TensorDataset(torch.zeros(5000, 2), labels), range(4000))
    before = fingerprint(part)
    labels[4321] = 1
    assert fingerprint(part) == before
    labels[1234] = 1
    assert fingerprint(part) != before


def holding(**attributes):
    dataset = Made(noise, 5000)
    vars(dataset).update(attributes)
    return dataset


@pytest.mark.parametrize(
    "make",
    [
        lambda labels: TensorDataset(labels.float()),
        lambda labels: TensorDataset(torch.nn.functional.one_hot(labels)),
        lambda labels: holding(y=list(labels.numpy())),
        lambda labels: holding(labels=[f"class {label}" for label in labels.tolist()]),
        lambda labels: holding(samples=[("a.jpg", label) for label in labels.tolist()]),
        lambda labels: holding(subset=Subset(TensorDataset(labels), range(5000))),
        lambda labels: Subset(ConcatDataset(2 * [TensorDataset(labels)]), range(5000, 9000)),
        lambda labels: ConcatDataset([Subset(TensorDataset(labels), r) for r in ([], range(5000))]),
        lambda labels: [("text", label) for label in labels.tolist()],
    ],
)
def test_however_the_labels_are_kept(make):
    labels = torch.arange(5000) % 10
    before = fingerprint(make(labels))
    assert fingerprint(make(labels.clone())) == before
    labels[1234] += 1
    assert fingerprint(make(labels)) != before


def test_what_may_differ_between_nodes_leaves_it_alone():
    def on_a_node(root, rounding):
        own = numpy.random.default_rng()

        def sample(index):
            seeded = noise(index) * random.random() + numpy.random.rand() + torch.rand(())
            return {
                "augmented": torch.nextafter(seeded, rounding(seeded)),
                "unseeded": noise(index).flip(0) if own.random() < 0.5 else noise(index),
                "file": (f"{root}/{index}.jpg", Path(root, "a.png")),
                "handle": object(),
            }

        return fingerprint(sample)

    reference = on_a_node("/data", lambda values: values)
    assert on_a_node("/mnt/my copy", torch.zeros_like) == reference
    assert on_a_node("data", lambda values: noise(1) * 9) == reference


def test_other_data_does_not_find_the_job_finished():
    def make(train_set, test_set):
        scores = {"test_dataset": test_set, "evaluate": lambda _: {"one": 1}}
        return job_of(network(), dataset=train_set, **scores)

    inputs, labels = points().tensors
    train(make(points(), Subset(points(), range(5))))
    with pytest.raises(elastic_train.Error, match=r"data\.train_fingerprint"):
        train(make(TensorDataset(inputs, -labels), Subset(points(), range(5))))
    with pytest.raises(elastic_train.Error, match=r"data\.test_fingerprint"):
        train(make(points(), Subset(points(), range(1, 6))))
    assert train(make(TensorDataset(inputs.clone(), labels), Subset(points(), range(5)))) == []


def test_other_arguments_do_not_find_the_job_finished(monkeypatch):
    def run(line, epochs=2):
        monkeypatch.setattr(sys, "argv", ["train.py", *line.split()])
        return train(job_of(network(), epochs=epochs, ignored_arguments=["--tag"]))

    run("--dropout 0.1 --data-dir /a --tag x --epochs 2")
    with pytest.raises(elastic_train.Error, match=r"dropout: 0\.5 here, 0\.1 there"):
        run("--dropout 0.5 --data-dir /a --tag x --epochs 2")
    assert run("--epochs 3 --tag y --data-dir /b --dropout=0.1", epochs=3) == [7, 8, 9]


def test_a_raised_number_of_steps_trains_on_or_is_another_job(monkeypatch):
    def run(steps, **options):
        monkeypatch.setattr(sys, "argv", ["train.py", "--steps", str(steps)])
        job = job_of(network(), **options)
        return train(job, after=lambda step: step.number == steps and job.finish())

    assert [run(2), run(2), run(4)] == [[1, 2], [], [3, 4]]
    with pytest.raises(elastic_train.Error, match=r"arguments\.steps"):
        run(3)
    assert run(50) == [5, 6]
    with pytest.raises(elastic_train.Error, match=r"arguments\.steps"):
        run(100)
    assert run(100, epochs=3) == [7, 8, 9]


def test_only_the_scripts_own_arguments_count(monkeypatch):
    def arguments(line):
        monkeypatch.setattr(sys, "argv", line.split())
        return _launch.arguments()

    monkeypatch.setitem(sys.modules, "ipykernel", object())
    assert arguments("/lib/ipykernel_launcher.py -f /run/kernel-1.json") == []
    assert arguments("/bin/pytest -x") == arguments("/lib/pytest/__main__.py -v") == []
    assert arguments("train.py --kernel 3") == ["--kernel", "3"]
