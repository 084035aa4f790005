"""Sums that travel in 32 bits, in buckets that leave during the last backward pass."""

import itertools
import re
import subprocess

import pytest
from harness import assert_unbroken, on_both_devices, wait_for

LAYERS, VALUES = 3, 20_011
QUICK = ("--hang-timeout", 4, "--heartbeat-timeout", 1)


def configure(toy, epochs=1_000_000, **job):
    toy.configure(epochs=epochs, layers=LAYERS, layer_values=VALUES, **job)
    toy.variables["ELASTIC_BUCKET_BYTES"] = 50_001  # no multiple of anything


def train_to(toy, nodes, step):
    toy.hold_after(step)
    for node in nodes:
        node.wait_event("step", step=step)


def start_stallable(toy, count, *options):
    """Each stalls in its last backward pass of a step while the file of its name exists."""
    toy.hold_after(3)
    nodes = [toy.start(*options, TOY_STALL=toy.folder / f"n{i}") for i in range(count)]
    train_to(toy, nodes, 3)
    return nodes


@pytest.mark.parametrize(
    ("nodes", "workers", "server"),
    [
        (1, 1, False),
        pytest.param(2, 1, False, marks=pytest.mark.threads),
        (3, 1, False),
        (4, 1, False),
        (3, 1, True),
        (2, 4, False),  # more ranks than micro-batches
    ],
)
def test_the_bits_are_those_of_one_process(toy, nodes, workers, server):
    configure(toy, epochs=1, parameter_server=server)
    for node in [toy.start("--nodes", nodes, "--nproc-per-node", workers) for _ in range(nodes)]:
        node.wait_exit()
        assert len(node.events("step", world=nodes * workers)) == 50
    toy.check_results(1)


def test_gradients_may_be_computed_where_the_results_go(toy):
    """Also those of a repeat, for a cross-check or a NaN, which follows all that the rank sums."""
    bad_data = {"nan_at": 4, "skip_nonfinite": 1}
    configure(toy, in_results=True, **bad_data)
    toy.model |= bad_data
    toy.hold_after(5)
    nodes = [toy.start("--nodes", 2) for _ in range(2)]
    for node in nodes:
        (warning,) = node.wait_until(lambda node=node: node.warnings, "a warning")
        assert "it is skipped" in warning
    train_to(toy, nodes, 5)
    toy.release()
    toy.check_against_reference()


def test_within_a_machine_sums_of_under_a_megabyte_leave_in_buckets(toy):
    toy.configure(epochs=1, layers=LAYERS, layer_values=50_000)
    nodes = start_stallable(toy, 2, "--nodes", 2)
    (toy.folder / nodes[0].name).touch()
    toy.release()
    nodes[0].wait_output("the toy has stalled")


def bytes_received(pid):
    """What has been sent may still be on its way to the counter; what has been read is not."""
    listing = subprocess.run(["ss", "-tinpHO"], capture_output=True, text=True, check=True).stdout
    ours = [line for line in listing.splitlines() if f"pid={pid}," in line]
    return sum(map(int, re.findall(r"bytes_received:(\d+)", "\n".join(ours))))


def test_32_bits_travel_and_a_sum_that_overflows_them_is_sent_again(toy):
    configure(toy, jump_every=5)
    toy.hold_after(0)
    nodes = [toy.start("--nodes", 2) for _ in range(2)]
    counts = []
    for step in range(2, 7):
        train_to(toy, nodes, step)
        counts.append(bytes_received(nodes[0].worker_pids[0]))
    step_3, step_4, step_5, step_6 = (b - a for a, b in itertools.pairwise(counts))
    # Of two ranks, each gets half of the integers and then half of the floats.
    narrow = LAYERS * VALUES * (4 + 4) / 2
    small_sums = 1002 * (8 + 4) / 2
    for usual in (step_3, step_4, step_6):
        assert narrow + small_sums <= usual <= 1.02 * (narrow + small_sums)
    assert step_5 - step_4 == pytest.approx(VALUES * (8 + 4) / 2, rel=0.02)
    toy.release()
    toy.check_against_reference()


@on_both_devices
@pytest.mark.threads
def test_a_rank_dies_between_two_buckets_while_all_are_still_computing(toy):
    configure(toy)
    victim, *survivors = nodes = start_stallable(toy, 3, "--nodes", 3)
    for node in nodes:
        (toy.folder / node.name).touch()
    order = victim.arm("bucket-summed kill")
    toy.release()
    wait_for(lambda: not order.exists(), "a bucket to be summed")
    for node in survivors:
        node.wait_output("the toy has stalled")
    for node in nodes:
        (toy.folder / node.name).unlink()
    victim.wait_training(3)
    assert len(victim.worker_pids) == 2
    for node in survivors:
        assert_unbroken(node)
    toy.check_against_reference()


@on_both_devices
@pytest.mark.parametrize("server", [False, True])
def test_rank_0_dies_before_the_vote_on_a_sum_that_was_sent_again(toy, server):
    configure(toy, parameter_server=server)
    victim, *survivors = toy.start_group(3, "--nodes", "2:3")
    victim.arm("sums-resent kill")
    victim.wait_event("worker_exited")
    victim.wait_training(3)
    for node in survivors:
        assert_unbroken(node)
    toy.check_against_reference()


def test_a_waiting_exchange_thread_does_not_hide_a_hang(toy):
    configure(toy)
    hung, waiting = start_stallable(toy, 2, "--nodes", 2, *QUICK)
    (toy.folder / hung.name).touch()
    toy.release()
    assert "made no progress" in hung.wait_event("worker_exited")["reason"]
    (toy.folder / hung.name).unlink()
    hung.wait_training(2)
    assert_unbroken(waiting)
    assert "all ranks are waiting" not in hung.output + waiting.output
    toy.check_against_reference()


@pytest.mark.slow
def test_a_slow_rank_is_no_deadlock(toy):
    """Its three micro-batches outlast the limit, while its own exchange thread waits too."""
    configure(toy, slow_seconds=2.2)
    toy.hold_after(4)
    nodes = [toy.start("--nodes", 2, *QUICK), toy.start("--nodes", 2, *QUICK, TOY_SLOW_FROM=4)]
    train_to(toy, nodes, 4)
    for node in nodes:
        assert len(node.events("generation")) == 1
        assert not node.warnings


@pytest.mark.parametrize("name", ["ELASTIC_BUCKET_BYTES", "ELASTIC_JOIN_PAUSE_MS"])
def test_a_variable_that_is_no_number_is_refused(toy, name):
    configure(toy)
    node = toy.start("--nodes", 1, **{name: "4M"})
    node.wait_exit(2)
    assert f'{name}: expected a whole number from 0 to 2147483647, not "4M"' in node.output
