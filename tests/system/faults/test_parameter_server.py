"""`reduce: parameter-server` gives the bits of all-reduce, whatever becomes of rank 0."""

import signal

import pytest
from harness import assert_unbroken, exported, on_both_devices, run

SERVER = ("--set", "reduce=parameter-server")


@on_both_devices
def test_one_rank_0_after_another_dies(toy):
    toy.configure(epochs=1_000_000, parameter_server=True)
    first, second, last = toy.start_group(3, "--nodes", "1:3")
    first.kill()
    last.wait_training(2)
    second.arm("step-summed kill")
    second.wait_until(lambda: len(second.worker_pids) == 2, "a new worker")
    second.wait_training(2)
    assert_unbroken(last)
    toy.check_against_reference()


@pytest.mark.parametrize("device", ["cuda"])
@pytest.mark.parametrize("fault", ["error", "die"])
@pytest.mark.slow
def test_rank_0_fails_inside_nccl(toy, fault):
    toy.configure(epochs=1_000_000, parameter_server=True)
    faults = {"CUDA_DOUBLE_FAULTS": f"ncclReduce@9={fault}", "CUDA_DOUBLE_ONCE": toy.folder / "1"}
    server = toy.start("--nodes", "1:2", **faults)
    server.wait_training(1)
    other = toy.start("--nodes", "1:2")
    server.wait_output("CUDA double: fault")
    assert other.events("generation")[0]["members"][0] == server.name
    other.wait_until(lambda: len(other.events("communicator", via="nccl")) > 1, "a new NCCL")
    other.wait_training(2)
    assert_unbroken(other)
    toy.check_against_reference()


def test_the_members_must_agree_on_it(toy):
    toy.start("--nodes", "1:2").wait_training(1)
    toy.configure(epochs=1_000_000, parameter_server=True)
    odd = toy.start("--nodes", "1:2")
    odd.wait_exit(2)
    assert 'reduce: "parameter-server" here, "all-reduce"' in odd.output


@pytest.mark.slow
def test_a_used_work_folder_switches_to_it_without_accept_changes(cluster, job, reference):
    cluster.hold_after(31)
    begun = cluster.start()
    begun.wait_event("checkpoint")
    begun.signal_all(signal.SIGKILL)
    begun.kill()
    cluster.release()
    first, second = (cluster.start("--nodes", 2, *SERVER) for _ in range(2))
    for node in (first, second):
        node.wait_exit()
    assert first.events("step", world=2)
    assert exported(cluster.work) == reference
    assert "already finished" in run("elastic-train", job, "--work-dir", cluster.work).stderr
