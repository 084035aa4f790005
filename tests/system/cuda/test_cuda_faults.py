"""What NCCL and a GPU can do to a group, played by the double with the toy worker."""

import signal

import pytest
from harness import assert_unbroken, exported, run, trace_of, wait_for

pytestmark = pytest.mark.needs("cuda")


@pytest.fixture
def device():
    return "cuda"


def start_pair_and_victim(toy, faults, **variables):
    """The victim's first worker has the faults. Its calls are counted from when it joins."""
    toy.variables |= variables
    pair = toy.start_group(2, "--nodes", "2:3")
    once = toy.folder / "once"
    victim = toy.start("--nodes", "2:3", CUDA_DOUBLE_FAULTS=faults, CUDA_DOUBLE_ONCE=once)
    victim.wait_output("CUDA double: fault")
    return pair, victim


def finish_unharmed(toy, survivors, victim, workers):
    victim.wait_until(lambda: len(victim.worker_pids) == workers, f"{workers} workers")
    victim.wait_training(3)
    for node in survivors:
        assert_unbroken(node)
        assert node.events("communicator")[-1]["via"] == "nccl"
    toy.check_against_reference()
    assert len(victim.worker_pids) == workers


@pytest.mark.parametrize("call", ["ncclReduceScatter@9", "ncclAllGather@9", "ncclBroadcast@1"])
def test_garbage_from_a_failed_collective_is_never_applied(toy, call):
    pair, victim = start_pair_and_victim(toy, f"{call}=error")
    for node in pair:
        node.wait_output("finished with garbage")
    finish_unharmed(toy, pair, victim, workers=1)


def test_a_joiner_does_not_take_on_garbage(toy):
    pair = [toy.start("--nodes", "2:3", CUDA_DOUBLE_FAULTS="ncclBroadcast@2=error") for _ in "ab"]
    pair[0].wait_training(2)
    joiner = toy.start("--nodes", "2:3")
    joiner.wait_output("ncclBroadcast finished with garbage")
    finish_unharmed(toy, pair, joiner, workers=1)


@pytest.mark.parametrize("call", ["ncclCommInitRankConfig@1", "ncclReduceScatter@9"])
def test_a_silent_hang_among_live_ranks_ends_at_the_deadline(toy, call):
    pair, victim = start_pair_and_victim(toy, f"{call}=hang", ELASTIC_NCCL_TIMEOUT=2)
    wait_for(lambda: any("ELASTIC_NCCL_TIMEOUT" in n.output for n in toy.nodes), "the deadline")
    finish_unharmed(toy, pair, victim, workers=1)


@pytest.mark.parametrize("silent", [0, 1])
@pytest.mark.parametrize(
    "call",
    ["ncclCommInitRankConfig@1", "ncclBroadcast@1", "ncclReduceScatter@9", "ncclAllGather@9"],
)
def test_a_rank_dies_inside_nccl(toy, call, silent):
    pair, victim = start_pair_and_victim(toy, f"{call}=die", CUDA_DOUBLE_SILENT_DEATH=silent)
    finish_unharmed(toy, pair, victim, workers=2)


def test_an_abort_that_overruns_ends_the_worker(toy):
    faults = "ncclAllGather@9=error,ncclCommAbort@1=hang"
    pair, victim = start_pair_and_victim(toy, faults, ELASTIC_NCCL_ABORT_TIMEOUT=2)
    finish_unharmed(toy, pair, victim, workers=2)
    assert "aborting NCCL (ELASTIC_NCCL_ABORT_TIMEOUT) has taken more than 2 s" in victim.output


@pytest.mark.parametrize("call", ["el_launch_accumulate@30", "ncclAllGather@9", "ncclBroadcast@1"])
def test_a_sticky_error_ends_the_worker(toy, call):
    pair, victim = start_pair_and_victim(toy, f"{call}=sticky")
    finish_unharmed(toy, pair, victim, workers=2)
    assert "the GPU failed" in victim.output
    assert "cudaErrorIllegalAddress" in victim.output


def test_a_worker_that_has_abandoned_too_many_initialisations_is_replaced(toy):
    pair = toy.start_group(2, "--nodes", "2:3")
    faults = "ncclCommInitRankConfig@1=error,ncclCommInitRankConfig@2=error"
    variables = {"CUDA_DOUBLE_FAULTS": faults, "CUDA_DOUBLE_ONCE": toy.folder / "once"}
    victim = toy.start("--nodes", "2:3", ELASTIC_NCCL_INIT_LIMIT=2, **variables)
    finish_unharmed(toy, pair, victim, workers=2)
    assert "2 initialisations of NCCL were abandoned" in victim.output


def test_if_every_worker_wears_out_at_once_no_step_is_lost(toy):
    """They all count the same failures. The job has no periodic save to fall back on."""
    pair, victim = start_pair_and_victim(
        toy, "ncclCommInitRankConfig@1=error", ELASTIC_NCCL_INIT_LIMIT=1
    )
    for node in (*pair, victim):
        node.wait_until(lambda node=node: len(node.worker_pids) == 2, "a second worker")
    victim.wait_training(3)
    for node in pair:
        steps = [event["step"] for event in node.events("step")]
        assert steps == sorted(set(steps))
        assert node.events("restored")[-1]["step"] > 0
    toy.check_against_reference()


@pytest.mark.parametrize("call", ["ncclCommInitRankConfig@1", "ncclReduceScatter@1"])
def test_a_group_whose_nccl_never_works_goes_on_over_tcp(toy, call):
    pair = toy.start_group(2, "--nodes", "2:3")
    broken = toy.start("--nodes", "2:3", CUDA_DOUBLE_FAULTS=f"{call}+=error")
    broken.wait_training(3)
    assert "NCCL keeps failing" in broken.events("communicator")[-1]["reason"]
    broken.kill()
    for node in pair:
        node.wait_training(2)
        assert node.events("communicator")[-1]["via"] == "nccl"
        assert_unbroken(node)
    assert len(broken.worker_pids) == 1
    toy.check_against_reference()


@pytest.mark.slow
def test_nccl_is_tried_again_after_a_rest(toy):
    faults = ",".join(f"ncclCommInitRankConfig@{n}=error" for n in (1, 2, 3))
    pair, victim = start_pair_and_victim(toy, faults, ELASTIC_NCCL_TIMEOUT=1)
    victim.wait_event("communicator", via="tcp")
    victim.wait_event("communicator", via="nccl")
    finish_unharmed(toy, pair, victim, workers=1)


@pytest.mark.parametrize("call", ["ncclCommInitRankConfig@1", "ncclReduceScatter@9"])
@pytest.mark.slow
def test_nodes_that_are_stopped_while_nccl_hangs_still_save(toy, call):
    start_pair_and_victim(toy, f"{call}=hang")
    toy.check_against_reference()


@pytest.mark.slow
def test_a_worker_that_cannot_reach_its_gpu_is_tried_again(tmp_path, cluster, reference):
    spent = tmp_path / "once.0"
    spent.touch()
    fault = {
        "CUDA_DOUBLE_FAULTS": "cudaGetDeviceCount@1=error",
        "CUDA_DOUBLE_ONCE": tmp_path / "once",
    }
    node = cluster.start("--nodes", 2, **fault)
    node.wait_output("waiting for more nodes")
    spent.unlink()
    node.kill_worker()
    node.wait_output("cannot use CUDA any more")
    cluster.start("--nodes", 2).wait_exit()
    node.wait_exit()
    assert exported(cluster.work) == reference


def test_nccls_variables_that_would_break_a_rebuild_are_overridden(toy):
    toy.variables |= {"NCCL_COMM_BLOCKING": 1, "NCCL_COMM_ID": "127.0.0.1:1"}
    assert toy.start_group(2, "--nodes", 2)[0].events("communicator", via="nccl")


def test_a_bad_limit_is_refused_by_name(tmp_path, job):
    options = ["--work-dir", tmp_path, "--device", "cuda", "--check"]
    result = run("elastic-train", job, *options, expect=2, ELASTIC_NCCL_TIMEOUT="1m")
    assert (
        'ELASTIC_NCCL_TIMEOUT: expected a number from 0.001 to 1000000, not "1m"' in result.stderr
    )


def passed_through_host(calls):
    """Whether a state was copied to the host between the first initialisation and the first sum."""
    names = [call[0] for call in calls]
    during = calls[names.index("ncclCommInitRankConfig") : names.index("ncclReduceScatter")]
    return any(c[2:3] == ["device>pageable"] and int(c[3]) > 1000 for c in during)


def test_a_joiner_whose_gpu_is_full_takes_the_state_on_the_host(toy):
    """The toy gives its weights no place, so the library needs room for them."""
    trace = toy.folder / "trace"
    toy.variables |= {"CUDA_DOUBLE_TRACE": trace, "ELASTIC_NCCL_RESERVE_MIB": 0}
    first = toy.start("--nodes", "1:2")
    first.wait_training(1)
    allocations = [call[0] for call in trace_of(trace, first.worker_pids[0])].count("cudaMalloc")
    joiner = toy.start("--nodes", "1:2", CUDA_DOUBLE_FAULTS=f"cudaMalloc@{allocations + 1}=error")
    joiner.wait_training(2)
    assert "CUDA double: fault" in joiner.output
    assert len(joiner.worker_pids) == 1
    # The toy itself would read them from the device on its own stream, which is the first.
    calls = [call for call in trace_of(trace, joiner.worker_pids[0]) if call[1:2] != ["1"]]
    assert passed_through_host(calls)
    toy.check_against_reference()


def test_a_joiner_gets_the_state_from_device_to_device(cluster):
    trace = cluster.folder / "trace"
    cluster.variables |= {"CUDA_DOUBLE_TRACE": trace, "ELASTIC_NCCL_RESERVE_MIB": 0}
    options = ["--nodes", "1:2", "--set", "epochs=1000", "--set", "model.classes=2000"]
    first = cluster.start(*options)
    first.wait_training(1)
    allocations = [call[0] for call in trace_of(trace, first.worker_pids[0])].count("cudaMalloc")
    joiner = cluster.start(*options)
    joiner.wait_training(2)
    joiner.wait_training(2)
    for node in (first, joiner):
        node.signal(signal.SIGTERM)
    for node in (first, joiner):
        node.wait_exit(75)
        calls = trace_of(trace, node.worker_pids[0])
        names = [call[0] for call in calls]
        assert names.count("cudaMalloc") == allocations + (node is joiner)
        assert names.count("ncclBroadcast") == 2  # the state is larger than one piece
        assert not passed_through_host(calls)

    # Had the copy gone wrong, the joiner's micro-batches would have changed these losses.
    cluster.work = cluster.folder / "alone"
    reference = cluster.start(*options)
    for event in joiner.events("step"):
        assert reference.wait_event("step", step=event["step"])["loss"] == event["loss"]
