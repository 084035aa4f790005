"""Saves that have no memory for a copy, and last saves that fail or hang."""

import resource
import shutil

import pytest
from harness import assert_unbroken, on_both_devices, run, wait_for
from storage_faults import steps_on_disk


def start_held(toy, count, **variables):
    toy.hold_after(5)
    nodes = [toy.start("--nodes", count, **variables) for _ in range(count)]
    for node in nodes:
        node.wait_event("step", step=5)
    return nodes


@on_both_devices
@pytest.mark.parametrize("replicas", [0, 2])
def test_with_no_memory_for_a_copy_the_live_state_is_saved(toy, replicas, device):
    toy.configure(epochs=1, every_steps=10, keep=0, replicas=replicas)
    nodes = start_held(toy, 3)
    for node in nodes[1:]:
        node.arm("copy-allocating fail")
    toy.release()
    for node in nodes:
        node.wait_exit()
        assert_unbroken(node)
        assert not node.events("checkpoint_failed")
    assert [node.output.count("memory for a copy") for node in nodes] == [0, 1, 1]
    toy.check_results(epochs=1)

    # The toy's blob takes in every step, so only a true state leads on to the reference's.
    assert steps_on_disk(toy.work)[0] == 10
    for later in sorted(toy.work.glob("checkpoints/step-*"))[1:]:
        later.rename(toy.folder / later.name)
    toy.finish_alone(epochs=1)
    toy.check_results(epochs=1)


def test_a_last_holder_with_no_memory_to_send_its_state_saves_it(toy):
    toy.configure(epochs=1)
    toy.hold_after(20)
    holder = toy.start("--nodes", "1:2")
    holder.wait_event("step", step=20)
    holder.arm("header-allocating fail")
    joiner = toy.start("--nodes", "1:2")
    holder.wait_event("generation", world=2)
    toy.release()
    for node in (holder, joiner):
        node.wait_exit()
    assert "out of memory while describing the state" in holder.output
    assert joiner.events("restored")[0]["step"] >= 20
    toy.check_results(epochs=1)


def test_a_last_save_outlasts_a_passing_error(toy):
    toy.configure(epochs=1)
    nodes = start_held(toy, 2)
    folder = toy.work / "checkpoints"
    shutil.rmtree(folder, ignore_errors=True)
    folder.write_text("in the way")
    toy.release()
    wait_for(lambda: any(node.events("checkpoint_failed", step=50) for node in nodes), "a failure")
    folder.unlink()
    for node in nodes:
        node.wait_exit()
    run("elastic-ckpt", "verify", toy.work)
    toy.check_results(epochs=1)


def by_rank(nodes):
    members = nodes[0].events("generation")[-1]["members"]
    return sorted(nodes, key=lambda node: members.index(node.name))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ranks", "stage"), [([0], "save-publishing"), ([1], "save-writing"), ([0, 2], "store-called")]
)
def test_a_healthy_node_makes_the_last_save_if_others_mounts_hang(toy, ranks, stage):
    toy.configure(epochs=1, every_steps=20 if stage == "store-called" else 0)
    nodes = by_rank(start_held(toy, 3, ELASTIC_LAST_SAVE_SECONDS=10))
    for rank in ranks:
        nodes[rank].arm(f"{stage} block")
    toy.release()
    for node in nodes:
        node.wait_exit()
        assert_unbroken(node)
    assert steps_on_disk(toy.work) == [50]
    toy.check_results(epochs=1)


@pytest.mark.slow
def test_a_healthy_node_makes_the_last_save_if_another_cannot_write(toy):
    toy.configure(epochs=1)
    healthy, sick = by_rank(start_held(toy, 2))
    resource.prlimit(sick.worker_pids[-1], resource.RLIMIT_FSIZE, (0, 0))
    toy.release()
    for node in (healthy, sick):
        node.wait_exit()
        assert_unbroken(node)
    assert sick.events("checkpoint_failed", step=50)
    assert "so this one saves all of it" in healthy.output
    toy.check_results(epochs=1)


@pytest.mark.slow
def test_a_last_save_that_hangs_is_no_success(toy):
    toy.configure(epochs=1)
    nodes = start_held(toy, 2, ELASTIC_LAST_SAVE_SECONDS=1)
    for node in nodes:
        node.arm("save-writing hang")
    toy.release()
    for node in nodes:
        node.wait_exit(1)
    assert any("step 50 could not be saved" in node.output for node in nodes)
    assert steps_on_disk(toy.work) == []
