"""Launches of plain programs are told apart, and a lone one behaves as under torchrun."""

import subprocess

import pytest
from harness import BIN, PATIENCE_S, Scripted, environment, free_port, run, wait_for

NOTE_AND_WAIT = 'touch "$0/began-$1"; until [ -e "$0/go" ]; do sleep 0.01; done'


class Sweep(Scripted):
    """Each agent has its own current folder, and names neither itself nor a work folder."""

    def __init__(self, folder, etcd):
        super().__init__(folder, folder / "work/run.sh")
        self.etcd = etcd
        self.work.mkdir()
        self.job.write_text(f"#!/bin/sh\nexec sh -c '{NOTE_AND_WAIT}' {self.work} \"$1\"\n")
        self.job.chmod(0o755)

    def launch(self, argument, *options, folder="."):
        (self.work / folder).mkdir(exist_ok=True)
        words = [BIN / "elastic-agent", "--etcd", self.etcd.url, *options, "--no-python", self.job]
        return self.run(["env", "-C", self.work / folder, *words, argument])

    def began(self, argument):
        wait_for((self.work / f"began-{argument}").exists, f"the run with {argument}")

    def finish(self):
        (self.work / "go").touch()


@pytest.fixture
def sweep(tmp_path, etcd):
    etcd.start_empty()
    made = Sweep(tmp_path, etcd)
    yield made
    made.close()


def test_each_launch_for_one_node_runs_although_they_share_an_etcd(sweep):
    nodes = [sweep.launch(argument) for argument in "abb"]
    for node in nodes:
        node.wait_output("has 1 node")
    sweep.began("a")
    sweep.began("b")
    sweep.finish()
    for node in nodes:
        node.wait_exit()
        assert "spare" not in node.output


def test_other_arguments_do_not_join_a_job_without_a_name(sweep):
    first = sweep.launch("a", "--nodes", "1:2")
    sweep.began("a")
    second = sweep.launch("b", "--nodes", "1:2")
    second.wait_exit(2)
    assert '"b" here, "a" there' in second.output
    assert "--job-id" in second.output
    sweep.finish()
    first.wait_exit()
    assert not (sweep.work / "began-b").exists()


def test_a_spare_reports_success_only_for_its_own_arguments(sweep):
    member = sweep.launch("a", "--job-id", "job")
    sweep.began("a")
    same, other = (sweep.launch(argument, "--job-id", "job") for argument in "ab")
    for spare in (same, other):
        spare.wait_output("waiting as a spare")
    sweep.finish()
    member.wait_exit()
    same.wait_exit()
    other.wait_exit(1)
    assert "no other ran" in other.output


def test_nodes_with_one_host_name_and_their_own_folders_form_a_job(sweep):
    nodes = [sweep.launch(name, "--nodes", "3", "--job-id", "job", folder=name) for name in "abc"]
    for name in "abc":
        sweep.began(name)
    sweep.finish()
    for node in nodes:
        node.wait_exit()
    assert len({path.name for path in sweep.work.glob("*/runs/*/events/*")}) == 3


def test_a_lone_script_that_fails_is_not_run_again(tmp_path):
    script = "echo $TORCHELASTIC_MAX_RESTARTS >> runs.txt; exit 1"
    run("elastic-agent", "--no-python", "sh", "-c", script, cwd=tmp_path, expect=1)
    assert (tmp_path / "runs.txt").read_text() == "0\n"


def test_nor_is_one_whose_etcd_has_been_emptied(sweep):
    node = sweep.launch("a")
    sweep.began("a")
    (sweep.work / "began-a").unlink()
    sweep.etcd.kill()
    sweep.etcd.start_empty()
    node.wait_output("generation 2 has")
    sweep.finish()
    node.wait_exit()
    assert not (sweep.work / "began-a").exists()


@pytest.mark.parametrize("secret", [{}, {"ELASTIC_SECRET": "one for all the runs"}])
def test_a_run_may_follow_another_at_once_on_a_hosted_etcd(toy, secret):
    toy.configure(epochs=1)
    meeting = ("--rdzv-backend", "c10d", "--rdzv-endpoint", f"127.0.0.1:{free_port()}")
    for name in ("work-a", "work-b"):
        toy.work = toy.folder / name
        node = toy.start(*meeting, **secret)
        node.wait_exit()
        assert node.events("step")[0]["step"] == 1


@pytest.mark.parametrize(("nodes", "read"), [("1", "hello"), ("1:2", "")])
def test_only_a_lone_nodes_worker_has_standard_input(tmp_path, nodes, read):
    options = ["--nodes", nodes, "--rdzv-conf", "last_call_timeout=0.1", "--no-python"]
    result = subprocess.run(
        [BIN / "elastic-agent", *options, "cat"],
        input="hello",
        capture_output=True,
        text=True,
        cwd=tmp_path,
        env=environment(),
        timeout=PATIENCE_S,
        check=True,
    )
    assert result.stdout == read
