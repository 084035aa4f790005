"""The ConvNet on real images ends with the same bytes, however it is run."""

import json
import signal
from pathlib import Path

import pytest
from harness import (
    PATIENCE_S,
    ROOT,
    EventLog,
    assert_unbroken,
    checkpoints,
    exported,
    local_events,
    on_both_devices,
    run,
)


@on_both_devices
@pytest.mark.threads
@pytest.mark.slow_in_asan
def test_two_threads(tmp_path, job, reference):
    run("elastic-train", job, "--work-dir", tmp_path / "work", "--threads", 2)
    assert exported(tmp_path / "work") == reference


@on_both_devices
@pytest.mark.slow_in_asan
def test_another_seed_gives_other_weights(tmp_path, job, reference):
    run("elastic-train", job, "--work-dir", tmp_path / "work", "--set", "seed=1")
    assert exported(tmp_path / "work") != reference


@on_both_devices
@pytest.mark.parametrize(
    "size", [3, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2, 5, 8))]
)
def test_group(cluster, reference, size, device):
    nodes = [cluster.start("--nodes", size) for _ in range(size)]
    for node in nodes:
        node.wait_exit()
        assert [event["step"] for event in node.events("step", world=size)] == list(range(1, 33))
        assert [event["samples"] for event in node.events("evaluation")] == [100, 100]
        assert bool(node.events("communicator", via="nccl")) == (device == "cuda" and size > 1)
    assert len({node.events("finished")[0]["digest"] for node in nodes}) == 1
    assert len(list(checkpoints(cluster.work)[-1].glob("*.lmdb"))) == size
    assert exported(cluster.work) == reference


@on_both_devices
@pytest.mark.threads
def test_nodes_with_different_workers_and_threads(cluster, reference):
    twin = cluster.start("--nodes", 2, "--nproc-per-node", 2)
    other = cluster.start("--nodes", 2, "--threads", 2)
    twin.wait_exit()
    other.wait_exit()
    assert twin.events("step", world=3)
    assert_unbroken(twin)
    assert len(twin.events("evaluation")) == 2
    assert len(twin.events("finished")) == 1
    assert exported(cluster.work) == reference


@on_both_devices
@pytest.mark.parametrize("victim", ["first node", "last node", "first worker"])
@pytest.mark.slow_in_asan
def test_survivors_carry_on(cluster, reference, victim):
    cluster.hold_after(20)
    # The long heartbeat timeout, which also lengthens the lease, leaves only one way to notice.
    nodes = cluster.start_group(3, "--nodes", "2:3", "--heartbeat-timeout", 3600)
    lost = nodes.pop(-1 if victim == "last node" else 0)
    if victim == "first worker":
        lost.kill_worker()
    else:
        lost.kill()
    cluster.release()
    for node in nodes:
        node.wait_exit()
        assert_unbroken(node)
        assert node.events("step", world=2)
        assert any(f"node {lost.name} " in e["reason"] for e in node.events("generation")[1:])
    assert exported(cluster.work) == reference


@on_both_devices
@pytest.mark.parametrize("damaged", [False, True])
@pytest.mark.slow_in_asan
def test_all_killed_then_resumed_on_other_nodes(cluster, reference, damaged):
    cluster.hold_after(31)
    nodes = [cluster.start("--nodes", 3) for _ in range(3)]
    nodes[0].wait_until(lambda: len(checkpoints(cluster.work)) >= 2, "two checkpoints")
    for node in nodes:
        node.signal_all(signal.SIGKILL)
    for node in nodes:
        node.kill()
    *_, older, newest = checkpoints(cluster.work)
    shard = sorted(newest.glob("*.lmdb"))[1]
    if damaged:
        content = bytearray(shard.read_bytes())
        content[len(content) // 2] ^= 1
        shard.write_bytes(content)
    step = json.loads(((older if damaged else newest) / "manifest.json").read_text())["step"]

    cluster.release()
    successors = [cluster.start("--nodes", 2) for _ in range(2)]
    for node in successors:
        node.wait_exit()
        assert node.events("restored", source="checkpoint", step=step)
        assert node.events("step")[0]["step"] == step + 1
    assert any(str(shard) in node.output for node in successors) == damaged
    assert exported(cluster.work) == reference


@on_both_devices
@pytest.mark.slow
def test_chaos_passes_with_every_kind_of_fault(tmp_path, job, device):
    result = tmp_path / "result.json"
    kinds = ["kill-worker", "kill-node", "join", "kill-all"]
    options = ["--nodes", "2:8", "--start", 3, "--faults", ",".join(kinds), "--every-steps", 5]
    options += ["--max-faults", 4, "--set", "epochs=10", "--json", result]
    options += ["--device", device, "--force-nccl"]
    output = run("elastic-chaos", job, *options, "--work-dir", tmp_path / "w", timeout=600).stdout
    assert "PASS" in output
    assert sorted(f["kind"] for f in json.loads(result.read_text())["faults"]) == sorted(kinds)
    logs = [EventLog(path, from_start=True) for path in (tmp_path / "w/events").iterdir()]
    used = {event["via"] for log in logs for event in log("communicator")}
    assert used == ({"nccl"} if device == "cuda" else set())


@pytest.mark.slow
def test_chaos_fails_if_no_fault_lands(tmp_path, job):
    options = ["--every-steps", 1000, "--set", "epochs=1", "--work-dir", tmp_path / "work"]
    assert "FAIL" in run("elastic-chaos", job, *options, expect=1).stdout


@pytest.mark.slow
@pytest.mark.longest
def test_the_example_reaches_its_accuracy(tmp_path):
    """The README's figure, from the whole example. `./run accuracy` runs this alone."""
    job = ROOT / "examples/fashion-mnist.json"
    run("elastic-train", job, "--work-dir", tmp_path, timeout=15 * PATIENCE_S)
    last = local_events(tmp_path)("evaluation")[-1]
    print(f"top1 {last['top1']:.2f}%")
    assert last["samples"] == 10000
    assert last["top1"] >= 88.5


@pytest.mark.slow
def test_bf16_on_the_cpu(cluster, tmp_path, job, reference):
    options = ["--set", "precision=bf16"]
    run("elastic-train", job, "--work-dir", tmp_path / "alone", "--threads", 2, *options)
    for node in [cluster.start("--nodes", 3, *options) for _ in range(3)]:
        node.wait_exit()
    assert exported(cluster.work) == exported(tmp_path / "alone")
    rounds = "avx512_bf16" in Path("/proc/cpuinfo").read_text()
    assert (exported(cluster.work) != reference) == rounds
