"""The agent in torchrun's place, with real PyTorch."""

import json
import os
import re
import signal
import subprocess

import pytest
from harness import PATIENCE_S, ROOT, SCRIPTS, Scripted, environment, free_port, run
from oracles import PYTHON, WITH_PYTORCH, needs_pytorch

pytestmark = [needs_pytorch, pytest.mark.slow]


def environments(output):
    notes = [json.loads(line) for line in output.splitlines()]
    return sorted(notes, key=lambda note: note["RANK"])


def test_workers_get_torchruns_environment(tmp_path, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    words = ["--nproc_per_node=auto", "--max-restarts", "2", "--role", "r", "--rdzv-id", "id"]
    words += ["--master-addr", "127.0.0.1", "--master-port", str(free_port()), "--log-dir", "logs"]
    words += [SCRIPTS / "show.py", "--gpu=${local_rank}", "$$x", "--help"]
    torchrun = subprocess.run(
        [PYTHON, "-m", "torch.distributed.run", *words],
        capture_output=True,
        text=True,
        cwd=tmp_path,
        env=environment(**WITH_PYTORCH),
        timeout=PATIENCE_S,
    )
    assert torchrun.returncode == 0, torchrun.stderr
    expected = environments(torchrun.stdout)
    # The two count cores differently under a cgroup's limit.
    words[0] = f"--nproc_per_node={len(expected)}"
    actual = environments(run("elastic-agent", *words, cwd=tmp_path, **WITH_PYTORCH).stdout)
    for theirs, ours in zip(expected, actual, strict=True):
        assert ours.pop("TORCHELASTIC_USE_AGENT_STORE") == "False"
        del theirs["TORCHELASTIC_USE_AGENT_STORE"]
        for note in (theirs, ours):
            path = str(tmp_path / note["TORCHELASTIC_ERROR_FILE"])
            note["TORCHELASTIC_ERROR_FILE"] = re.sub(r"/id_\w+/", "/id_*/", path)
        for name in set(ours) - set(theirs):
            assert name.startswith("ELASTIC_")
        # What importing torch has set in torchrun's own process, its workers' import sets too.
        inherited = {name for name in theirs if name.startswith(("KMP_", "_", "TORCHINDUCTOR_"))}
        assert {n: ours.get(n) for n in theirs.keys() - inherited} == {
            n: theirs[n] for n in theirs.keys() - inherited
        }


def test_auto_asks_the_scripts_own_pytorch(tmp_path):
    words = ("--nproc-per-node", "gpu", SCRIPTS / "show.py")
    result = run("elastic-agent", *words, cwd=tmp_path, expect=2, **WITH_PYTORCH)
    assert "PyTorch finds no cuda device" in result.stderr


def test_a_stock_script_finishes_through_a_kill_a_lost_first_node_and_a_join(tmp_path):
    script = ROOT / "examples/pytorch/ddp.py"
    arguments = ("--samples", 3000, "--epochs", 60, "--checkpoint", tmp_path / "work/ddp.pt")
    cluster = Scripted(tmp_path, script, *arguments, **WITH_PYTORCH, OMP_NUM_THREADS=1)

    def epochs(node):
        return [tuple(map(int, m)) for m in re.findall(r"epoch (\d+) on (\d+) ranks", node.output)]

    def wait_epoch(node, world):
        seen = len(epochs(node))
        node.wait_until(lambda: [e for e in epochs(node)[seen:] if e[1] == world], "an epoch")

    try:
        nodes = [cluster.start("--nodes", "2:3") for _ in range(2)]
        wait_epoch(nodes[0], 2)
        nodes[1].kill_worker()
        nodes[0].wait_until(lambda: len(nodes[0].worker_pids) == 2, "a restart")
        wait_epoch(nodes[0], 2)
        os.kill(nodes[0].worker_pids[-1], signal.SIGSTOP)  # or it might finish before the join
        nodes.append(cluster.start("--nodes", "2:3"))
        wait_epoch(nodes[2], 3)
        first = nodes[2].events("generation")[-1]["members"][0]
        survivors = [node for node in nodes if node.name != first]
        next(node for node in nodes if node.name == first).kill()
        wait_epoch(survivors[0], 2)
        assert [node.output.count("restarting the workers") for node in nodes] == [0, 1, 0]
        for node in survivors:
            node.wait_exit()
            assert epochs(node)[-1] == (60, 2)
            assert epochs(node) == sorted(epochs(node), key=lambda pair: pair[0])
    finally:
        cluster.close()
