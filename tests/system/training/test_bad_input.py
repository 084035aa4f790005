"""Bad input gets one message and exit 2, with no restarts and nothing lost."""

import gzip
import json
import os
import shutil
import subprocess

import pytest
from harness import checkpoints, contents, run

PROGRAMS = ["elastic-agent", "elastic-train", "elastic-ckpt", "elastic-chaos"]
IMAGES = "train-images-idx3-ubyte.gz"


@pytest.fixture
def refused(tmp_path, finished):
    """Runs a program on a used work folder, expecting a refusal; returns the message."""
    work = shutil.copytree(finished, tmp_path / "work")
    before = contents(work)

    def check(program, *arguments, **variables):
        result = run(program, "--work-dir", work, *arguments, expect=2, **variables)
        assert result.stderr.count("error:") == 1, result.stderr
        assert f"{program}: error:" in result.stderr
        assert "starting another" not in result.stderr
        assert before.items() <= contents(work).items()
        return result.stderr

    return check


@pytest.mark.parametrize("program", PROGRAMS)
def test_help_version_and_man_page(program):
    assert "Examples:" in run(program, "--help").stdout
    assert run(program, "--version").stdout.startswith(f"{program} (Elastic Train) ")
    assert run(program, "--man").stdout.startswith(f".TH {program} 1")


@pytest.mark.skipif(not shutil.which("groff"), reason="groff is not installed")
@pytest.mark.parametrize("program", PROGRAMS)
def test_man_page_fits_a_terminal(program):
    command = ["groff", "-man", "-Tascii", "-P-cbou", "-ww"]
    page = subprocess.run(command, input=run(program, "--man").stdout.encode(), capture_output=True)
    assert not page.stderr
    assert max(map(len, page.stdout.splitlines())) <= 80


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--noodes 2", "did you mean --nodes?"),
        ("--nodes 8:2", "--nodes: expected N or MIN:MAX"),
        ("--nodes 0", "--nodes: expected N or MIN:MAX"),
        ("--nodes", "--nodes: needs a value"),
        ("--threads many", "--threads: expected a whole number"),
        ("--grace -1", "--grace: expected a number"),
        ("--node-id ../up", "--node-id"),
        ("--etcd ftp://127.0.0.1", "--etcd"),
        ("--advertise-addr 0.0.0.0", "--advertise-addr"),
        ("--advertise-addr localhost", "not an IP address"),
        ("--device tpu", "--device"),
        ("--device cuda", "CUDA"),
        ("--set optimizer.lrr=1", "optimizer.lr"),
        ("--set epochs", "--set"),
        ("--set {epochs}", "--set: column"),
        ("--resume a --load b", "--load"),
        ("another.json", "one job file"),
    ],
)
def test_bad_flag(refused, job, options, cause):
    assert cause in refused("elastic-agent", job, "--fresh", *options.split())


def test_bad_variable(refused, job):
    assert "ELASTIC_NODES: expected" in refused("elastic-agent", job, ELASTIC_NODES="two")


@pytest.mark.parametrize("program", ["elastic-agent", "elastic-train"])
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda text: text[:-1], "line 1"),
        (lambda text: text.replace('"momentum"', '"momentun"'), "optimizer.momentum"),
        (lambda text: text.replace('"epochs": 2', '"epochs": "two"'), "epochs"),
        (lambda text: text.replace("convnet", "convent"), "convnet"),
        (lambda text: "", "bad.json"),
    ],
)
def test_bad_job_file(refused, tmp_path, job, program, change, cause):
    bad = tmp_path / "bad.json"
    bad.write_text(change(job.read_text()))
    message = refused(program, bad, "--fresh")
    assert str(bad) in message
    assert cause in message


def test_missing_job_file(refused, tmp_path):
    assert "nowhere.json: No such file" in refused("elastic-agent", tmp_path / "nowhere.json")


@pytest.mark.parametrize(
    "damage",
    [
        lambda packed: b"",
        lambda packed: b"<html>Not found</html>",
        lambda packed: packed[: len(packed) // 2],
        lambda packed: packed[:-6] + b"\0\0" + packed[-4:],
        lambda packed: gzip.decompress(packed)[:-1],
    ],
    ids=["empty", "foreign", "cut", "checksum", "short"],
)
@pytest.mark.parametrize("fresh", ["--fresh=0", "--fresh"])
def test_bad_data_file(refused, tmp_path, job, data, damage, fresh):
    copy = shutil.copytree(data, tmp_path / "data")
    (copy / IMAGES).write_bytes(damage((copy / IMAGES).read_bytes()))
    options = ("--set", f"data.path={json.dumps(str(copy))}", "--nproc-per-node", 2, fresh)
    assert str(copy / IMAGES) in refused("elastic-agent", job, *options)


def test_missing_starting_point(tmp_path, job):
    options = ("--work-dir", tmp_path / "work", "--resume", tmp_path / "nowhere")
    assert "nowhere" in run("elastic-agent", job, *options, expect=2).stderr


def test_work_folder_that_is_a_file(job):
    assert "work folder" in run("elastic-agent", job, "--work-dir", job, expect=2).stderr


@pytest.mark.parametrize("program", ["elastic-agent", "elastic-train"])
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--load {work}/nope", "nope"),
        ("--set model.weights={work}/nope", "nope"),
        ("--load {other} --set model.channels=3", "do not fit"),
        ("--resume {other} --set seed=7", "seed: 7 here"),
        ("--load {work}", "another --work-dir"),
        ("--resume {work}/events/../checkpoints/", "another --work-dir"),
        ("--set model.weights={work}/checkpoints/{last}", "another --work-dir"),
    ],
)
def test_fresh_with_a_bad_starting_point(refused, tmp_path, job, finished, program, options, cause):
    names = {"work": tmp_path / "work", "other": finished, "last": checkpoints(finished)[-1].name}
    words = [word.format(**names) for word in options.split()]
    assert cause in refused(program, job, "--fresh", *words)


@pytest.mark.parametrize("name", ["SET", "LOAD", "RESUME", "FRESH", "EVALUATE"])
def test_chaos_refuses_variables_that_only_one_run_would_obey(tmp_path, job, name):
    result = run("elastic-chaos", job, expect=2, cwd=tmp_path, **{f"ELASTIC_{name}": "1"})
    assert f"ELASTIC_{name} would change" in result.stderr


def test_a_private_etcd_that_does_not_start_is_quoted(tmp_path, job):
    etcd = tmp_path / "etcd"
    etcd.write_text("#!/bin/sh\necho starting\necho no space left >&2\nexit 1\n")
    etcd.chmod(0o755)
    path = f"{tmp_path}:{os.environ['PATH']}"
    message = run("elastic-agent", job, expect=1, cwd=tmp_path, PATH=path).stderr
    assert "ends with:\n  no space left\n" in message
