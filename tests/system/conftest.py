import fcntl
import gzip
import json
import os
import shutil
import struct

import pytest
from harness import (
    BIN,
    DOUBLE_MODULES,
    FASHION_MNIST,
    KEEP_MEMORY,
    ROOT,
    UNDER_TSAN,
    Cluster,
    Etcd,
    Toy,
    exported,
    run,
)
from needed_tools import why_missing
from plain_nodes import Plain

FAILED = pytest.StashKey[bool]()
# ThreadSanitizer slows down each pass over the parameters, most of which are fc1's.
NARROW_CONVNET = [
    {"name": "conv1", "op": "conv", "channels": 50, "size": 5},
    {"op": "max_pool", "size": 2},
    {"op": "relu"},
    {"name": "conv2", "op": "conv", "channels": 100, "size": 5},
    {"op": "max_pool", "size": 2},
    {"op": "relu"},
    {"op": "flatten"},
    {"name": "fc1", "op": "linear", "channels": 16},
    {"op": "relu"},
    {"name": "fc2", "op": "linear"},
]


def pytest_itemcollected(item):
    if hasattr(item, "callspec") and item.callspec.params.get("device") == "cuda":
        item.add_marker(pytest.mark.needs("cuda"))


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not item.get_closest_marker("longest"))


def pytest_runtest_setup(item):
    for mark in item.iter_markers("needs"):
        for reason in filter(None, map(why_missing, mark.args)):
            pytest.skip(reason)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item, call):
    """Keeps the folders of failed tests only, as all of them would take over 10 GB."""
    folder = (item.funcargs or {}).get("tmp_path")
    report = (yield).get_result()
    item.stash[FAILED] = item.stash.get(FAILED, False) or report.failed
    if call.when == "teardown" and folder and not item.stash[FAILED]:
        shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def device():
    """Where the programs compute, unless the test has a parameter of this name."""
    return "cpu"


@pytest.fixture(autouse=True)
def machine(device, monkeypatch):
    """Hides any real GPU. For "cuda", the machine has the double's one instead."""
    monkeypatch.delenv("ELASTIC_MODULE_PATH", raising=False)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    if device == "cuda":
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
        monkeypatch.setenv("ELASTIC_MODULE_PATH", str(DOUBLE_MODULES))
        monkeypatch.setenv("GLIBC_TUNABLES", KEEP_MEMORY)


def write_data(folder, stride):
    for split, count in (("train", 1000), ("t10k", 100)):
        images, labels = f"{split}-images-idx3-ubyte.gz", f"{split}-labels-idx1-ubyte.gz"
        with gzip.open(FASHION_MNIST / images) as file:
            pixels = file.read(16 + count * 784)[16:]
        rows = (pixels[start : start + 28 : stride] for start in range(0, len(pixels), 28 * stride))
        header = struct.pack(">4I", 0x803, count, 28 // stride, 28 // stride)
        (folder / images).write_bytes(gzip.compress(header + b"".join(rows)))
        with gzip.open(FASHION_MNIST / labels) as file:
            classes = file.read(8 + count)[8:]
        (folder / labels).write_bytes(gzip.compress(struct.pack(">2I", 0x801, count) + classes))


@pytest.fixture(scope="session")
def made_once(tmp_path_factory):
    """`made_once(name, make)` is a folder that `make(folder)` has filled, in whichever of pytest's
    processes asked first. Do not change it."""
    top = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        top = top.parent

    def made(name, make):
        folder, done = top / name, top / f"{name}.done"
        with (top / f"{name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not done.exists():
                shutil.rmtree(folder, ignore_errors=True)  # what a failed attempt left
                folder.mkdir()
                make(folder)
                done.touch()
        return folder

    return made


@pytest.fixture
def data(made_once, device):
    """The first images of Fashion-MNIST, in files of their own so that workers start quickly.

    The double's arithmetic is slow, so for it they have every other row and column.
    """
    stride = 2 if device == "cuda" else 1
    return made_once(f"data-{device}", lambda folder: write_data(folder, stride))


@pytest.fixture
def job(made_once, device, data):
    """The example job, cut to 2 epochs of 16 steps, with a short last batch and micro-batch."""
    settings = json.loads((ROOT / "examples/fashion-mnist.json").read_text())
    settings["data"]["path"] = str(data)
    if UNDER_TSAN:
        settings["model"] = {"layers": NARROW_CONVNET, "classes": 10}
    settings["batch"] = {"global": 66, "micro": 8}
    settings["checkpoint"] = {"every_steps": 5, "keep": 3}
    text = json.dumps(settings)
    folder = made_once(f"job-{device}", lambda folder: (folder / "job.json").write_text(text))
    return folder / "job.json"


@pytest.fixture
def finished(made_once, device, job):
    """The work folder of that job, trained by one thread of one process. Do not change it."""
    # Every build gives the same bits, and the release build takes a twentieth of TSan's time.
    trainer = (ROOT / "build/bin" if UNDER_TSAN else BIN) / "elastic-train"

    def train(folder):
        run(trainer, job, "--work-dir", folder / "work", "--threads", 1, "--device", device)

    return made_once(f"finished-{device}", train) / "work"


@pytest.fixture
def reference(finished):
    return exported(finished)


@pytest.fixture
def cluster(tmp_path, job):
    made = Cluster(tmp_path, job)
    yield made
    made.close()


@pytest.fixture
def toy(tmp_path):
    made = Toy(tmp_path)
    yield made
    made.close()


@pytest.fixture
def plain(tmp_path):
    made = Plain(tmp_path)
    yield made
    made.close()


@pytest.fixture
def etcd(tmp_path):
    made = Etcd(tmp_path)
    yield made
    made.kill()
