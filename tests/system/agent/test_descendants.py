"""Whatever a worker starts ends with it, and nothing else does."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from harness import TOY_BIN, is_running, processes_naming, wait_for

# Each child can be found in only one way, and writes its pid once it has got into that state.
WRAPPER = """#!/bin/sh
note='echo $$ >> "$0"; exec sleep 600'
if [ -n "$ELASTIC_AGENT_FD" ]; then
    list="{folder}/children-$$"
    (env -i sh -c "$note" "$list" &) 3>&-                                  # by its session
    (setsid sh -c "$note" "$list" &) 3>&-                                  # by its environment
    (setsid sh -c 'env -i setsid sh -c "$1" "$0"; :' "$list" "$note" &) 3>&-  # by its parent
fi
exec "{worker}" "$@"
"""


@pytest.fixture
def parents(toy, tmp_path):
    """The toy, with workers that have children."""
    toy.programs = tmp_path / "bin"
    toy.programs.mkdir()
    shutil.copy(TOY_BIN / "elastic-agent", toy.programs)
    wrapper = toy.programs / "elastic-train"
    wrapper.write_text(WRAPPER.format(folder=tmp_path, worker=TOY_BIN / "elastic-train"))
    wrapper.chmod(0o755)
    return toy


def children_of(toy, worker):
    path = toy.folder / f"children-{worker}"
    wait_for(lambda: path.exists() and path.read_text().count("\n") == 3, "three children")
    pids = [int(line) for line in path.read_text().split()]
    assert all(map(is_running, pids))
    return pids


def janitor_of(node):
    pid = node.process.pid
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    (janitor,) = (c for c in children if Path(f"/proc/{c}/comm").read_text() == "elastic-janitor\n")
    return int(janitor)


def wait_gone(pids):
    wait_for(lambda: not any(map(is_running, pids)), "the descendants to die")


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM], ids=["kill", "term"])
def test_an_agent_takes_its_descendants_with_it_and_no_others(parents, number):
    victim = parents.start("--nodes", "1:2")  # and so the one that starts the private etcd
    victim.wait_training(1)
    survivor = parents.start("--nodes", "1:2")
    survivor.wait_training(2)
    doomed = [janitor_of(victim), *victim.worker_pids, *children_of(parents, *victim.worker_pids)]
    spared = children_of(parents, *survivor.worker_pids)
    spared += [pid for pid, argv in processes_naming(parents.work).items() if argv[0] == "etcd"]
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:
        victim.signal(number)
        wait_gone(doomed)
        survivor.wait_training(1)
        assert len(spared) == 4
        assert all(map(is_running, [*spared, bystander.pid]))


def test_a_killed_worker_takes_its_children_with_it_and_not_its_siblings(parents):
    node = parents.start("--nproc-per-node", 2)
    node.wait_training(2)
    victim, sibling = node.worker_pids
    doomed, spared = children_of(parents, victim), children_of(parents, sibling)
    os.kill(victim, signal.SIGKILL)
    wait_gone(doomed)
    assert "signal 9" in node.wait_event("worker_exited", pid=victim)["reason"]
    node.wait_until(lambda: len(node.worker_pids) == 3, "another worker")
    spared += children_of(parents, node.worker_pids[-1])
    node.wait_training(2)
    assert all(map(is_running, spared))


def test_a_node_trains_on_without_its_janitor(toy):
    node = toy.start("--nproc-per-node", 2)
    node.wait_training(2)
    janitor = janitor_of(node)
    os.kill(janitor, signal.SIGKILL)
    wait_gone([janitor])
    node.kill_worker()
    node.wait_output("the janitor was killed")
    toy.check_against_reference()
