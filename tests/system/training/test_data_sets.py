"""What the built-in trainer refuses to train on or to resume, and what it scores."""

import json
import shutil
import struct

import pytest
from harness import exported, local_events, run
from pictures import write_cifar, write_folder


@pytest.fixture
def job(tmp_path):
    """A linear model, on 4 training and 4 test images in each of 3 classes."""
    write_folder(tmp_path / "images", train=4, test=4)
    size = [{"op": "resize", "size": [4, 4]}]
    settings = {
        "model": {"layers": [{"op": "flatten"}, {"name": "fc", "op": "linear"}]},
        "data": {"path": "images", "train_transforms": size, "test_transforms": size},
        "batch": {"global": 6, "micro": 3},
        "epochs": 2,
    }
    path = tmp_path / "job.json"
    path.write_text(json.dumps(settings))
    return path


def train(job, *options, work="work", expect=0, **keys):
    """A key is written as data__path."""
    changes = json.dumps({key.replace("__", "."): value for key, value in keys.items()})
    options = ["--work-dir", job.parent / work, "--threads", 1, "--set", changes, *options]
    done = run("elastic-train", job, *options, expect=expect)
    return done.stdout + done.stderr


def write_idx(folder, labels):
    folder.mkdir()
    images = struct.pack(">4I", 0x803, len(labels), 2, 2) + bytes(4 * len(labels))
    (folder / "train-images-idx3-ubyte").write_bytes(images)
    (folder / "train-labels-idx1-ubyte").write_bytes(
        struct.pack(">2I", 0x801, len(labels)) + labels
    )


def test_one_class_is_refused_in_every_format(tmp_path, job):
    def refusal(**keys):
        return train(job, "--check", expect=2, **keys)

    shutil.copytree(tmp_path / "images/train", tmp_path / "deep/train/photos")
    assert 'only one class, "photos"' in refusal(data__path=str(tmp_path / "deep"))
    (tmp_path / "images/labels.txt").write_text("train/red/000.png 3\ntrain/red/001.png 3\n")
    assert "all of one class" in refusal(data__train_labels="labels.txt", data__test_dir=False)

    write_idx(tmp_path / "idx", bytes([1, 1, 0]))
    idx = {"data__path": str(tmp_path / "idx"), "data__test_dir": False}
    assert "one class; raise data.train_limit" in refusal(data__train_limit=2, **idx)
    train(job, "--check", **idx)
    train(job, "--check", data__train_limit=1, **idx)

    write_cifar(tmp_path / "cifar", 10, 1)
    for path in (tmp_path / "cifar").iterdir():
        path.write_bytes(b"\7" * 3073)
    assert "all of one class" in refusal(data__path=str(tmp_path / "cifar"))


def test_a_job_can_have_no_test_set(tmp_path, job):
    write_idx(tmp_path / "idx", bytes([1, 1, 0]))
    write_cifar(tmp_path / "cifar", 10, 1)
    (tmp_path / "cifar/test_batch.bin").unlink()
    for name in ("images", "idx", "cifar"):
        data = {"data__path": str(tmp_path / name)}
        assert "warning" not in train(job, "--set", "data.test_dir=false", work=f"w-{name}", **data)
        events = local_events(tmp_path / f"w-{name}")
        assert events("step")
        assert not events("evaluation")
    assert '"test_dir": false' in train(job, "--dry-run", data__test_dir=False)
    both = {"data__test_dir": False, "data__test_labels": "val.csv"}
    assert "but data.test_dir is false" in train(job, expect=2, **both)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_bad_test_images_score_as_if_they_were_not_there(tmp_path, job, device):
    val, cut = tmp_path / "images/val", tmp_path / "images/cut"
    shutil.copy(val / "red/000.png", val / "green/003.png")  # so that one answer is wrong
    shutil.copytree(val, cut)
    for name in ("blue/000.png", "blue/001.png", "blue/002.png", "green/001.png"):
        (val / name).write_bytes(b"")
        (cut / name).unlink()
    assert "samples 8 (4 left out)" in train(job, "--device", device, epochs=9)
    train(job, "--device", device, epochs=9, work="without", data__test_dir="cut")
    ours, without = (local_events(tmp_path / w)("evaluation")[-1] for w in ("work", "without"))
    assert ours["top1"] == without["top1"] == 87.5
    assert ours["loss"] == pytest.approx(without["loss"], rel=1e-6)
    assert ours["left_out"] == 4
    for path in val.glob("*/*"):
        path.write_bytes(b"")
    assert "every test image is bad" in train(job, "--evaluate", expect=2)


def test_only_the_same_data_resumes_a_run_wherever_it_lies(tmp_path, job):
    def write_labels(folder, rows):
        (folder / "train.csv").write_text("".join(f"{path},{name}\n" for path, name in rows))

    images, moved = tmp_path / "images", tmp_path / "moved"
    rows = [(path.relative_to(images), path.parent.name) for path in images.glob("train/*/*")]
    write_labels(images, rows)
    train(job, data__train_labels="train.csv")
    train(job, work="by-folders")
    assert exported(tmp_path / "work") == exported(tmp_path / "by-folders")

    shutil.move(images, moved)
    keys = {"data__path": str(moved), "data__train_labels": "train.csv", "epochs": 3}
    # The last of one class becomes the first of the next, so the files keep their order.
    write_labels(moved, [(p, "green" if p.match("blue/003.png") else name) for p, name in rows])
    assert "data.fingerprint" in train(job, expect=2, **keys)
    write_labels(moved, rows[::-1])
    assert "resuming after step 4" in train(job, **keys)


def test_an_export_is_not_resumed_on_other_classes_unasked(tmp_path, job):
    train(job)
    run("elastic-ckpt", "export", "--optimizer", tmp_path / "work", tmp_path / "a.pt")
    resume = ("--resume", tmp_path / "a.pt")
    train(job, *resume, work="same", epochs=3)
    for part in "train", "val":
        (tmp_path / "images" / part / "red").rename(tmp_path / "images" / part / "amber")
    assert "trained on other classes" in train(job, *resume, work="other", epochs=3, expect=2)
    train(job, *resume, "--accept-changes", work="other", epochs=3)


def test_a_cosine_keeps_its_length_unless_a_change_is_accepted(tmp_path, job):
    def rates(work):
        return [event["lr"] for event in local_events(tmp_path / work)("step")[::2]]

    train(job, schedule__name="cosine")
    shutil.copytree(tmp_path / "work", tmp_path / "stretched")
    longer = {"schedule__name": "cosine", "epochs": 3}
    assert "schedule.length" in train(job, expect=2, **longer)
    train(job, schedule__epochs=2, **longer)
    assert rates("work") == pytest.approx([0.05, 0.025, 0])
    train(job, "--accept-changes", work="stretched", **longer)
    assert rates("stretched") == pytest.approx([0.05, 0.025, 0.0125])


SGD = {"lr": 0.01, "momentum": 0.5, "nesterov": True, "weight_decay": 0.1, "clip_norm": 0.01}
ADAMW = {"lr": 0.01, "betas": [0.5, 0.5], "eps": 0.1, "weight_decay": 0.1, "clip_norm": 0.01}


@pytest.mark.parametrize(
    ("first", "changes"),
    [({"momentum": 0.9}, SGD), ({"name": "adamw"}, ADAMW | {"name": "sgd"})],
    ids=["sgd", "adamw"],
)
def test_each_accepted_change_of_the_optimizer_is_applied(tmp_path, job, first, changes):
    train(job, optimizer=first)
    weights = set()
    for name, change in {"none": {}, **{key: {key: changes[key]} for key in changes}}.items():
        shutil.copytree(tmp_path / "work", tmp_path / name)
        train(job, "--accept-changes", work=name, optimizer=first | change, epochs=3)
        weights.add(exported(tmp_path / name))
    assert len(weights) == len(changes) + 1
