"""Image folders and CIFAR: against torchvision, with bad files, and under faults."""

import json
import shutil
import struct
import subprocess

import pytest
from harness import (
    BIN,
    SHARED,
    Cluster,
    assert_unbroken,
    exported,
    local_events,
    run,
    wait_for,
)
from oracles import needs_pytorch, oracle
from pictures import png, write_folder

SAMPLES = BIN.parent / "tests/samples"
BAD = {
    "train/blue/003.png": "it is a truncated PNG",
    "train/green/000.png": "it is empty",
    "train/green/001.png": "it looks like a web page",
    "train/red/019.png": "it is not a JPEG, PNG, WebP, BMP, TIFF or PPM image",
    "val/red/001.png": "it is a link that leads nowhere",
}


@pytest.fixture
def job(tmp_path):
    """Epochs of 5 steps, on an image folder with five bad files."""
    root = tmp_path / "images"
    write_folder(root, train=20, test=4)
    cut, empty, page, text, link = (root / name for name in BAD)
    cut.write_bytes(cut.read_bytes()[:200])
    empty.write_bytes(b"")
    page.write_text("<html>404</html>")
    text.write_text("no image")
    link.unlink()
    link.symlink_to("gone")
    normalize = {"op": "normalize", "mean": 0.5, "std": 0.25}
    data = {
        "path": "images",
        "loader_threads": 3,
        "train_transforms": [{"op": "random_resized_crop", "size": 16}, {"op": "flip"}, normalize],
        "test_transforms": [
            {"op": "resize", "size": 18},
            {"op": "center_crop", "size": 16},
            normalize,
        ],
    }
    settings = {"model": {"name": "convnet"}, "data": data, "batch": {"global": 14, "micro": 3}}
    path = tmp_path / "job.json"
    path.write_text(json.dumps(settings | {"epochs": 3}))
    return path


@pytest.mark.slow
@needs_pytorch
def test_order_pixels_and_transforms_are_torchvisions(tmp_path):
    found = oracle("images.py", SAMPLES, tmp_path)
    assert len(found["decoding"]) > 30
    for name, levels in found["decoding"].items():
        # Pillow brings its own libjpeg, which may be another version.
        assert levels <= (1.001 if name.endswith(("jpg", "jpeg")) else 0), name
    assert found["transforms"] == dict.fromkeys(found["transforms"], 0)
    assert found["cifar-10"] == found["cifar-100"] == {"levels": 0, "digests": 1}
    # Two sets of 3,000 draws from one distribution are this far apart once in 1,000 times.
    assert max(found["random"].values()) < 0.05


@needs_pytorch
def test_tiff_and_netpbm_give_pillows_pixels(tmp_path):
    found = oracle("tiff_and_netpbm.py", SAMPLES, tmp_path)
    assert len(found) > 40
    assert not {name: levels for name, levels in found.items() if levels > ("jpeg" in name)}


def test_an_awkward_folder_gives_torchvisions_samples_less_the_litter(tmp_path):
    # In ImageFolder's order: by code point, and a folder's own files before its subfolders'.
    pictures = ["Dog/UPPER.PNG", "Dog/a.png", "cat/really_png.JPEG", "fire truck/wide (1).png"]
    pictures += ["vêtements/grey_16_bits.png", "鳥/すずめ.png", "鳥/2024/spring/nested.png"]
    classes = ["Dog", "cat", "fire truck", "vêtements", "鳥"]
    files = {name: png(1, 1, [bytes([10 * n, 0, 0])]) for n, name in enumerate(pictures, 1)}
    # Pillow would clip this one, where we scale.
    files[pictures[4]] = png(1, 1, [(50 * 257).to_bytes(2, "big")], depth=16, colour=0)
    files["cat/.ipynb_checkpoints/copy-checkpoint.png"] = files[pictures[2]]
    litter = [".DS_Store", "._cat", "cat/.DS_Store", "cat/._really_png.JPEG", "Dog/Thumbs.db"]
    files |= dict.fromkeys([*litter, "鳥/notes.txt", ".ipynb_checkpoints/a.ipynb"], b"\0\5\26\7")
    for name, content in files.items():
        path = tmp_path / "awkward" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    data = {"path": "awkward", "max_bad_images": 0}
    data["train_transforms"] = [{"op": "center_crop", "size": 1}]
    job = tmp_path / "job.json"
    job.write_text(json.dumps({"model": {"name": "convnet"}, "data": data}))
    output = subprocess.run([SAMPLES, job, "train", "1"], capture_output=True, check=True).stdout
    records = struct.iter_unpack("if8x", output.partition(b"\n")[2])
    assert [(label, round(255 * red)) for label, red in records] == [
        (classes.index(name.partition("/")[0]), 10 * n) for n, name in enumerate(pictures, 1)
    ]


@pytest.mark.skipif(not SHARED.exists(), reason="needs the shared image folders")
def test_real_images_in_many_encodings_give_torchvisions_samples(tmp_path):
    expected = json.loads((SHARED / "image-folder/expected.json").read_text())["roots"]["awkward"]
    visible = [sample for sample in expected["samples"] if not sample["hidden"]]
    size = [max(sample[side] for sample in visible) for side in ("height", "width")]
    area = size[0] * size[1]
    data = {"path": str(SHARED / "image-folder/awkward"), "max_bad_images": 0}
    data["train_transforms"] = [{"op": "center_crop", "size": size}]
    job = tmp_path / "job.json"
    job.write_text(json.dumps({"model": {"name": "convnet"}, "data": data}))
    output = subprocess.run([SAMPLES, job, "train", "1"], capture_output=True, check=True).stdout
    records = struct.iter_unpack(f"i{area}f{8 * area}x", output.partition(b"\n")[2])
    for sample, (label, *reds) in zip(visible, records, strict=True):
        assert label == sample["class_index"]
        mean = 255 * sum(reds) / sample["width"] / sample["height"]
        if sample["path"].endswith("gray_16bit.png"):
            assert 10 < mean < 0.9 * sample["mean_rgb"][0]  # Pillow clips it, where we scale
        else:
            assert mean == pytest.approx(sample["mean_rgb"][0], abs=0.1), sample["path"]


def assert_each_is_named_once(output):
    lines = [line for line in output.splitlines() if "passing over" in line]
    assert len(lines) == len(BAD), output
    for name, cause in BAD.items():
        assert sum(f"{name}: {cause}" in line for line in lines) == 1, output


@pytest.mark.threads
def test_bad_images_are_named_once_and_passed_over_alike_at_any_size(tmp_path, job, cluster):
    alone = tmp_path / "alone"
    options = ["--set", "data.loader_threads=1", "--threads", 1]
    assert_each_is_named_once(run("elastic-train", job, "--work-dir", alone, *options).stderr)
    assert local_events(alone)("evaluation")[-1]["top1"] == 100
    nodes = [cluster.start("--nodes", 3, "--set", "data.max_bad_images=5") for _ in range(3)]
    for node in nodes:
        node.wait_exit()
    assert_each_is_named_once("".join(node.output for node in nodes))
    assert exported(cluster.work) == exported(alone)
    scores = [
        [(event["top1"], event["loss"], event["left_out"]) for event in events("evaluation")]
        for events in (local_events(alone), nodes[0].events)
    ]
    assert scores[0] == scores[1]


@pytest.mark.needs("cuda")
@pytest.mark.parametrize("device", ["cuda"])
def test_bad_images_are_passed_over_alike_when_they_travel_as_bytes(tmp_path, job, device):
    def score(name):
        options = ["--work-dir", tmp_path / name, "--device", name, "--set", "epochs=1"]
        assert_each_is_named_once(run("elastic-train", job, *options).stderr)
        (event,) = local_events(tmp_path / name)("evaluation")
        return event["loss"], event["left_out"]

    assert score(device) == pytest.approx(score("cpu"), rel=1e-3)


def test_an_evaluation_goes_by_the_checkpoints_class_names(tmp_path, job):
    train = ["elastic-train", job, "--work-dir", tmp_path / "work"]
    run(*train)
    shutil.rmtree(tmp_path / "images/train")
    assert 'there is no folder "train"' in run(*train, expect=2).stderr
    assert "top1 100.00%" in run(*train, "--evaluate").stdout
    shutil.rmtree(tmp_path / "images/val/blue")
    assert "top1 100.00%" in run(*train, "--evaluate").stdout
    run("elastic-ckpt", "export", tmp_path / "work", tmp_path / "export.pt")
    export = ["--evaluate", "--load", tmp_path / "export.pt"]
    assert "top1 100.00%" in run(*train, *export).stdout
    (tmp_path / "images/val/green").rename(tmp_path / "images/val/lime")
    for options in (["--evaluate"], ["--evaluate", "--best"], export):
        assert '"lime", which the checkpoint lacks' in run(*train, *options, expect=2).stderr


def test_the_limit_on_bad_images_is_for_the_whole_job(tmp_path, job, cluster):
    alone, limit = tmp_path / "alone", ["--set", "data.max_bad_images=3"]
    message = "that makes 4 bad images, and data.max_bad_images is 3"
    assert message in run("elastic-train", job, "--work-dir", alone, *limit, expect=2).stderr
    nodes = [cluster.start("--nodes", "1:3", *limit) for _ in range(3)]
    for node in nodes:
        node.wait_exit(2)
        assert message in node.output
    assert max(node.step for node in nodes) == len(local_events(alone)("step"))


@pytest.mark.slow
def test_chaos_does_not_change_what_the_loaders_give(tmp_path, job):
    result, kinds = tmp_path / "result.json", ["join", "kill-node", "kill-worker"]
    options = ["--nodes", "1:4", "--start", 2, "--faults", ",".join(kinds), "--every-steps", 4]
    options += ["--rounds", 1, "--threads", 2, "--set", "epochs=16", "--json", result]
    output = run("elastic-chaos", job, *options, "--work-dir", tmp_path / "w", timeout=600).stdout
    assert "PASS" in output
    assert sorted(fault["kind"] for fault in json.loads(result.read_text())["faults"]) == kinds


@pytest.mark.slow
def test_the_group_trains_on_while_a_replacement_lists(tmp_path, job):
    # The agent starts the elastic-train beside it. This one makes a worker hang in its listing.
    programs, wanted = tmp_path / "bin", tmp_path / "wanted"
    programs.mkdir()
    shutil.copy(BIN / "elastic-agent", programs)
    (programs / "elastic-train").write_text(
        f'#!/bin/sh\n[ -e {wanted} ] && mv {wanted} {tmp_path}/$$\nexec {BIN}/elastic-train "$@"\n'
    )
    (programs / "elastic-train").chmod(0o755)
    cluster = Cluster(tmp_path, job, programs)
    try:
        survivor, victim = cluster.start_group(2, "--nodes", "1:2", "--set", "epochs=1000000")
        wanted.write_text("data-listing hang")
        victim.kill_worker()
        victim.wait_until(lambda: len(victim.worker_pids) == 2, "a replacement")
        order = tmp_path / str(victim.worker_pids[-1])
        wait_for(lambda: not wanted.exists() and not order.exists(), "it to hang in its listing")
        survivor.wait_training(world=1)
        generations, step = survivor.events("generation"), survivor.step
        survivor.wait_until(lambda: survivor.step > step + 20, "further steps")
        assert survivor.events("generation") == generations
        victim.kill_worker()
        survivor.wait_training(world=2)
        assert_unbroken(survivor)
    finally:
        cluster.close()
