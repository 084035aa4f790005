"""The CPU Dockerfile's steps, on a bare Debian. That also tests the Debian package."""

import shutil
import signal
import socket
import subprocess
import urllib.parse
import urllib.request

import pytest
from containers import Mount, frozen
from dockerfile import Builder, instructions
from harness import ROOT, EventLog
from needs import need_namespaces, program

DOCKER = ROOT / "deploy/docker"


def debian_mirror():
    """The one that this machine's apt uses, or None if that is not set up for Debian 12."""
    command = ["apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)"]
    command += ["Release: bookworm", "Component: main"]
    return next(iter(subprocess.check_output(command, text=True).split()), None)


def bootstrap(root, mirror):
    """What the image debian:12-slim is made of, with its settings for dpkg and services."""
    command = [program("debootstrap"), "--variant=minbase", "bookworm", root]
    command += [mirror] if mirror else []  # or else it has a default
    # Its mounts then go with it, however it ends.
    command = ["unshare", "--mount", *command]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    shutil.rmtree(root / "var/cache/apt/archives")
    (root / "etc/dpkg/dpkg.cfg.d/speed").write_text("force-unsafe-io\n")
    (root / "etc/apt/apt.conf.d/speed").write_text('Acquire::Languages "none";\n')
    (root / "usr/sbin/policy-rc.d").write_text("#!/bin/sh\nexit 101\n")
    (root / "usr/sbin/policy-rc.d").chmod(0o755)
    if proxy := urllib.request.getproxies().get("http"):
        (root / "etc/apt/apt.conf.d/proxy").write_text(f'Acquire::http::Proxy "{proxy}";\n')
    return root


@pytest.fixture
def in_memory(scratch):
    """On a disk, writing and deleting the roots' files can take as long as all the rest."""
    need_namespaces()
    folder = scratch / "roots"
    folder.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4g", "roots", folder], check=True)
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.fixture
def image(in_memory):
    mirror = debian_mirror()
    host = urllib.parse.urlsplit(mirror or "").hostname
    if host and "http" not in urllib.request.getproxies():
        try:
            socket.gethostbyname(host)
        except OSError:
            pytest.skip("needs a network, for Debian's packages")
    bases = {"debian:12-slim": bootstrap(in_memory / "base", mirror)}
    return Builder(ROOT, bases, in_memory).build(DOCKER / "cpu.Dockerfile")


def test_the_image_trains_through_a_kill_as_an_ordinary_user(image, start):
    assert image.user[0] != 0
    assert not image.path("/usr/bin/gcc").exists()
    work = image.path(".")
    mounts = [Mount(work, image.cwd), Mount(image.path("/tmp"), "/tmp")]

    def run(*command):
        return start(command, root=image.root, user=image.user, cwd=image.cwd, mounts=mounts)

    job = ["/usr/share/elastic-train/examples/fashion-mnist.json"]
    job += ["--set", "data.train_limit=2048", "--set", "data.test_limit=64"]
    job += ["--set", "batch.global=64"]
    agent = [*image.entrypoint, *job, "--work-dir", "group", "--threads", "1"]
    # The first has the private etcd in its container, so it is the other that dies.
    survivor = run(*agent, "--nodes", "1:2", "--node-id", "survivor")
    events = EventLog(work / "group/events/survivor.jsonl")
    survivor.wait_until(lambda: events("step"), "a step")
    (worker,) = survivor.named("elastic-train")
    with frozen([worker]):
        victim = run(*agent, "--nodes", "1:2", "--node-id", "victim")
        victim.wait_until(lambda: events("generation", world=2), "a seat")
    survivor.wait_until(lambda: events("step", world=2), "a step of both")
    victim.signal(signal.SIGKILL)
    survivor.wait_exit()
    assert events("step")[-1]["world"] == 1
    assert len(events("worker_started")) == 1

    run("elastic-train", *job, "--work-dir", "alone").wait_exit()
    for name in ("group", "alone"):
        run("elastic-ckpt", "export", name, f"{name}.safetensors").wait_exit()
    assert (work / "group.safetensors").read_bytes() == (work / "alone.safetensors").read_bytes()
    assert (work / "group.safetensors").stat().st_uid == image.user[0]


def test_the_cuda_dockerfile_has_the_steps_of_the_one_that_is_run():
    def words(name):
        steps = [step for step in instructions(DOCKER / name) if step[0] not in ("ARG", "FROM")]
        return [word for step in steps for word in " ".join(step).split()]

    extra = {"--allow-change-held-packages", "--allow-downgrades", "g++"}
    extra |= {"libnccl2=${NCCL}", "libnccl-dev=${NCCL}", "libibverbs1", "ibverbs-providers"}
    cuda = [word for word in words("cuda.Dockerfile") if word not in extra]
    assert cuda == [word.replace("CUDA=OFF", "CUDA=ON") for word in words("cpu.Dockerfile")]
