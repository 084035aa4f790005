import json
import shutil

import pytest
from containers import Container
from harness import ROOT, exported, run
from needs import need_namespaces
from network import Network


@pytest.fixture(autouse=True)
def no_gpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


@pytest.fixture(scope="session")
def job(tmp_path_factory):
    """The example job, cut to 128 small steps."""
    settings = json.loads((ROOT / "examples/fashion-mnist.json").read_text())
    settings["data"] |= {"train_limit": 3072, "test_limit": 64}
    settings |= {"batch": {"global": 24, "micro": 8}, "epochs": 1}
    settings["schedule"] = {"name": "constant"}  # so that a test may raise the epochs
    path = tmp_path_factory.mktemp("job") / "job.json"
    path.write_text(json.dumps(settings))
    path.chmod(0o644)
    return path


@pytest.fixture(scope="session")
def reference(job):
    """That job's weights, from one undisturbed process."""
    run("elastic-train", job, "--work-dir", job.parent / "work", "--device", "cpu")
    return exported(job.parent / "work")


@pytest.fixture
def scratch(tmp_path):
    """Removed even if the test fails, as each etcd leaves 120 MB. The logs are printed instead."""
    yield tmp_path
    shutil.rmtree(tmp_path)


@pytest.fixture
def network():
    need_namespaces()
    made = Network()
    yield made
    made.close()


@pytest.fixture
def start(scratch, network):
    """Starts containers, by default on one host that has only its own network, and ends them."""
    started = []

    def start(command, **options):
        log = scratch / f"container-{len(started)}.log"
        started.append(Container(command, log, **({"host": network.hub} | options)))
        return started[-1]

    yield start
    for container in started:
        container.close()
