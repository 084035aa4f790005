"""Uses an installation as an ordinary user does, far from the checkout."""

import os
import pwd
import shutil
import subprocess
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

from harness import (
    BIN,
    PATIENCE_S,
    ROOT,
    Cluster,
    Scripted,
    assert_unbroken,
    environment,
    exported,
    local_events,
)
from oracles import PYTHON

PROGRAMS = sorted(path.name for path in BIN.glob("elastic-*"))
USER = pwd.getpwnam("nobody") if os.getuid() == 0 else pwd.getpwuid(os.getuid())
HOLD = "step-voted hang"  # after the first step, so that the job cannot end before the kill


def output_of(*command, cwd=None, umask=-1, **variables):
    result = subprocess.run(
        list(map(str, command)),
        capture_output=True,
        text=True,
        cwd=cwd,
        umask=umask,
        env=environment(**variables),
        timeout=10 * PATIENCE_S,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@contextmanager
def public_folder():
    """Others may not enter pytest's own."""
    with tempfile.TemporaryDirectory(prefix="elastic-install-") as name:
        folder = Path(name).resolve()
        folder.chmod(0o755)
        yield folder


def publish(folder):
    """The URL of a new repository with the working tree as it is, committed or not."""
    repository = folder / "elastic-train.git"
    output_of("git", "init", "--bare", repository)
    git = ["git", "--git-dir", repository, "--work-tree", ROOT, "-c", "commit.gpgsign=false"]
    output_of(*git, "add", "--all", cwd=ROOT)
    output_of(*git, "-c", "user.name=test", "-c", "user.email=", "commit", "-m", "Test", cwd=ROOT)
    return repository.as_uri()


class Home:
    """The user's folder, in which commands run with none of the tests' environment."""

    def __init__(self, path, prefix):
        self.path, self.prefix = path, prefix
        self.examples = prefix / "share/elastic-train/examples"
        self.become = []
        if os.getuid() == 0:
            ids = [f"--reuid={USER.pw_uid}", f"--regid={USER.pw_gid}", "--clear-groups"]
            self.become = ["setpriv", *ids]
        self.become += ["env", "--ignore-environment", "--chdir", path, f"HOME={path}"]
        self.become += [f"PATH={prefix}/bin:/usr/local/bin:/usr/bin:/bin", "CUDA_VISIBLE_DEVICES="]
        self.make(path)

    @staticmethod
    def make(folder):
        folder.mkdir()
        os.chown(folder, USER.pw_uid, USER.pw_gid)
        return folder

    def run(self, *command):
        return output_of(*self.become, *command)

    def start(self, cluster, *options, **variables):
        cluster.programs = self.prefix / "bin"
        variables["ELASTIC_FAULT_DIR"] = cluster.folder
        prefix = [*self.become, *(f"{name}={value}" for name, value in variables.items())]
        return cluster.start("--nodes", 2, *options, prefix=prefix)

    def outlive(self, victim, cluster, *options):
        """Trains beside a node that has the order HOLD, kills it, and finishes with a third."""
        survivor = self.start(cluster, *options)
        survivor.wait_event("step", world=2)
        worker = Path(f"/proc/{survivor.worker_pids[0]}")
        assert worker.stat().st_uid == USER.pw_uid != 0
        assert mapped_library(worker).is_relative_to(self.prefix)
        victim.kill()
        newcomer = self.start(cluster, *options)
        for node in (survivor, newcomer):
            node.wait_exit()
        assert newcomer.events("restored", source="peer")
        assert_unbroken(survivor)


def mapped_library(process):
    lines = (process / "maps").read_text().splitlines()
    (path,) = {line.split(maxsplit=5)[5] for line in lines if "libelastic" in line}
    return Path(path)


def check_contents(prefix):
    """What every installation has. Debian's package compresses the man pages."""
    assert "elastic-agent" in PROGRAMS
    for folder in ("bin", "share/man/man1", "share/bash-completion/completions"):
        assert sorted(path.name.split(".")[0] for path in (prefix / folder).iterdir()) == PROGRAMS
    doc = prefix / "share/doc/elastic-train"
    assert {"README.md", "LICENSE"} <= set(os.listdir(doc))
    assert sorted(os.listdir(doc / "docs")) == sorted(os.listdir(ROOT / "docs"))
    for example in ("fashion-mnist.json", "pytorch/ddp.py", "scenarios/bad-night.json"):
        assert (prefix / "share/elastic-train/examples" / example).is_file()


def check_main_job(home, data, reference):
    """The installed example job, cut down as the fixture `job` is."""
    own_data = shutil.copytree(data, home.path / "data")
    own_data.chmod(0o755)
    settings = [f"data.path={own_data}", "batch.global=66", "batch.micro=8"]
    options = [f"--set={setting}" for setting in (*settings, "batch.drop_last=false")]
    folder = home.make(home.path / "main-job")
    with closing(Cluster(folder, home.examples / "fashion-mnist.json")) as cluster:
        victim = home.start(cluster, *options)
        victim.wait_event("worker_started")
        victim.arm(HOLD).chmod(0o644)
        home.outlive(victim, cluster, *options)
    home.run("elastic-ckpt", "export", cluster.work, "model.safetensors")
    assert (home.path / "model.safetensors").read_bytes() == reference


def check_c_example(home):
    """Built through pkg-config it trains alone; built through CMake, in a group with a kill."""
    source = home.examples / "c"
    assert len((source / "circle.c").read_text().splitlines()) < 100
    (description,) = home.prefix.glob("lib*/**/pkgconfig/elastic.pc")
    pkg_config = ["env", f"PKG_CONFIG_PATH={description.parent}", "pkg-config", "elastic"]
    flags = home.run(*pkg_config, "--cflags", "--libs").split()
    flags.append("-Wl,-rpath," + home.run(*pkg_config, "--variable=libdir").strip())
    home.run("cc", source / "circle.c", *flags, "-lm", "-o", "circle")
    home.run("./circle", 3)
    alone = home.path / "runs/circle"
    losses = [event["loss"] for event in local_events(alone)("step")]
    assert losses[-1] < losses[0] / 2

    home.run("cmake", "-S", source, "-B", "build", "-G", "Ninja")  # PATH leads it to the prefix
    home.run("cmake", "--build", "build")
    folder = home.make(home.path / "c-job")
    # A program is only started once there is a group, so it has to take its order itself.
    launch = 'echo "$ORDER" >"$ELASTIC_FAULT_DIR/$$" && exec build/circle 3'
    with closing(Scripted(folder, "sh", "-c", launch)) as cluster:
        home.outlive(home.start(cluster, "--no-python", ORDER=HOLD), cluster, "--no-python")
    assert exported(cluster.work) == exported(alone)


def check_python_package(site, library, cwd):
    """It trains with that library, which finds its CUDA module if there is one."""
    script = """if True:
        import elastic_train, torch
        from elastic_train import _library as c
        model = torch.nn.Linear(1, 1)
        optimizer = torch.optim.SGD(model.parameters())
        for step in elastic_train.Job(model, optimizer, dataset=range(4), global_batch=2):
            print(len(list(step)), step.commit())
        why = c.Error()
        print(c.load()._name, c.load().elastic_has_cuda(why), why.message)
    """
    output = output_of(PYTHON, "-c", script, cwd=cwd, PYTHONPATH=site)
    assert output.startswith(f"1 True\n1 True\n{library} ")
    module = library.parent / "elastic-train/cuda-sums.so"
    assert ("no CUDA support" in output) != module.exists()
    assert (site / "elastic_train/py.typed").exists()
