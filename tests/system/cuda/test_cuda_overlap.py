"""Buckets that travel on a second stream while the ranks still compute, over the mock."""

import time

import pytest
from harness import assert_unbroken, exported, trace_of, wait_for

pytestmark = pytest.mark.needs("cuda")


@pytest.fixture
def device():
    return "cuda"


@pytest.fixture
def toy(toy):
    """Each layer fills a bucket and a part of another, and takes long enough for one to leave."""
    toy.job_keys = {"epochs": 1_000_000, "layers": 2, "layer_seconds": 0.005}
    toy.configure(**toy.job_keys)
    toy.variables |= {"ELASTIC_BUCKET_BYTES": 1 << 16, "CUDA_DOUBLE_TRACE": toy.folder / "trace"}
    return toy


def calls_of(node):
    return [call for call in trace_of(node.log.with_name("trace"), node.worker_pids[0]) if call[1:]]


def count_calls(node, name):
    return sum(call[0] == name for call in calls_of(node))


def side_stream(calls):
    """The number of the one stream that has the highest priority."""
    priorities = [call[3] for call in calls if call[0].startswith("cudaStreamCreate")]
    assert priorities.count("-5") == 1
    return str(priorities.index("-5") + 1)


def has_overlapped(node):
    """Whether an addend was queued after a bucket had left, and before the host next waited."""
    calls = calls_of(node)
    side, is_exchanging = side_stream(calls), False
    for name, stream, *_ in calls:
        if name == "el_launch_accumulate" and is_exchanging:
            return True
        if stream == side and name == "cudaStreamWaitEvent":
            is_exchanging = True
        if stream != side and name == "cudaStreamSynchronize":
            is_exchanging = False
    return False


@pytest.mark.parametrize(
    ("world", "way"), [(2, "nccl"), (3, "nccl"), (2, "tcp"), (3, "parameter server")]
)
def test_overlap_gives_the_bits_of_one_rank(toy, world, way):
    if way == "tcp":
        toy.variables |= {"NCCL_HOSTID": "one machine"}
    toy.configure(**toy.job_keys, parameter_server=way == "parameter server")
    nodes = toy.start_group(world, "--nodes", world)
    for node in nodes:
        node.wait_event("step", step=20)  # the layers have become narrow, and overflowed twice
        node.wait_until(lambda node=node: has_overlapped(node), "a bucket beside the computing")
        assert [e["via"] for e in node.events("communicator")] == [
            "tcp" if way == "tcp" else "nccl"
        ]
        calls = calls_of(node)
        collectives = {c[1] for c in calls if c[0].startswith("nccl") and c[1] != "0"}
        assert collectives == (set() if way == "tcp" else {side_stream(calls)})
        # A free would wait for the pending collective, and so for the slowest rank.
        assert not [c for c in calls[len(calls) // 2 :] if "alloc" in c[0] or "Free" in c[0]]
    toy.model |= {"parameter_server": way == "parameter server"}
    toy.check_against_reference()


@pytest.mark.parametrize(
    "fault",
    [
        "ncclReduceScatter@1=die",
        "ncclAllGather@2=error",  # the first belongs to the initialisation
        pytest.param("ncclReduceScatter@1=hang", marks=pytest.mark.slow),
        "el_launch_convert@1=sticky",
    ],
)
def test_a_newcomers_first_bucket_fails_while_all_compute(toy, fault):
    toy.variables |= {"ELASTIC_NCCL_TIMEOUT": 2} if fault.endswith("hang") else {}
    pair = toy.start_group(2, "--nodes", "2:3")
    once = toy.folder / "once"
    victim = toy.start("--nodes", "2:3", CUDA_DOUBLE_FAULTS=fault, CUDA_DOUBLE_ONCE=once)
    victim.wait_output("CUDA double: fault")
    victim.wait_training(3)
    for node in pair:
        assert_unbroken(node)
        assert node.events("communicator")[-1]["via"] == "nccl"
    assert len(victim.worker_pids) == (2 if fault.endswith(("die", "sticky")) else 1)
    toy.check_against_reference()


def leave_a_bucket_pending(toy):
    """One node does not begin a step, in which the other sends a bucket but gets no further than
    its last addend. Returns the early node and the late one, each with the order that holds it."""
    gate = toy.folder / "last-step"  # the library's; the toy's own comes after a step has begun
    gate.write_text("3")
    early, late = toy.start_group(2, "--nodes", 2)
    for node in (early, late):
        node.wait_event("step", step=3)
    sent = count_calls(early, "ncclReduceScatter")
    orders = early.arm("step-computed block"), late.arm("step-begun block")
    gate.unlink()
    wait_for(lambda: count_calls(early, "ncclReduceScatter") > sent, "a bucket")
    return zip((early, late), orders, strict=True)


def test_a_lost_collective_is_aborted_without_the_training_thread(toy):
    """That thread may be in cudaFree, which returns only once the collective has ended."""
    toy.variables |= {"CUDA_DOUBLE_SILENT_DEATH": 1}
    (early, order), (late, _) = leave_a_bucket_pending(toy)
    aborts = count_calls(early, "ncclCommAbort")
    late.kill_worker()
    wait_for(lambda: count_calls(early, "ncclCommAbort") > aborts, "the abort")
    order.unlink()
    early.wait_training(2)
    assert_unbroken(early)
    toy.check_against_reference()


@pytest.mark.slow
def test_waiting_for_a_slow_rank_does_not_count_toward_nccls_timeout(toy):
    toy.variables |= {"ELASTIC_NCCL_TIMEOUT": 2}
    (early, early_order), (_, late_order) = leave_a_bucket_pending(toy)
    generations = len(early.events("generation"))
    early_order.unlink()
    time.sleep(3)
    late_order.unlink()
    early.wait_training(2)
    assert len(early.events("generation")) == generations
    toy.check_against_reference()


@pytest.mark.parametrize("fault", ["", "ncclBroadcast@3=error"])
def test_the_toy_catches_up_over_nccl(toy, fault):
    toy.variables |= {"ELASTIC_JOIN_PAUSE_MS": 0, "ELASTIC_BUCKET_BYTES": 1 << 15}
    pair = toy.start_group(2, "--nodes", "2:3")
    joiner = toy.start("--nodes", "2:3", CUDA_DOUBLE_FAULTS=fault)
    joiner.wait_event("restored", source="peer")
    joiner.wait_training(3)
    assert "CUDA double: fault" in joiner.output if fault else pair[0].events("learning")
    for node in pair:
        assert_unbroken(node)
    assert len(joiner.worker_pids) == 1
    toy.check_against_reference()


@pytest.mark.slow
def test_the_convnet_catches_up_over_nccl_in_its_own_memory(cluster, reference):
    trace = cluster.folder / "trace"
    cluster.variables |= {"ELASTIC_JOIN_PAUSE_MS": 0, "ELASTIC_BUCKET_BYTES": 1 << 18}
    cluster.hold_after(3)
    first = cluster.start("--nodes", "1:2")
    first.wait_event("step", step=3)
    joiner = cluster.start("--nodes", "1:2", CUDA_DOUBLE_TRACE=trace)
    first.wait_event("generation", world=2)
    cluster.release()
    for node in (first, joiner):
        node.wait_exit()
    assert first.events("learning")
    assert [event["via"] for event in joiner.events("communicator")] == ["nccl"]
    assert exported(cluster.work) == reference

    # The state went straight to its tensors: the side stream wrote it, and no other moved it again.
    calls = calls_of(joiner)
    names = [call[0] for call in calls]
    before_update = calls[names.index("ncclCommInitRankConfig") : names.index("el_launch_update")]
    moves = [c for c in before_update if c[0] == "cudaMemcpyAsync" and int(c[3]) > 1 << 16]
    assert {(c[1], c[2]) for c in moves} == {(side_stream(calls), "device>device")}
