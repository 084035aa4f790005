"""One shared work folder, on a disk that is interrupted, damaged, full, slow or remote."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest
from harness import assert_unbroken, checkpoints, contents, exported, run, wait_for
from storage_faults import STAGES, flip_bit, kill_all_at, leftovers, steps_on_disk


def train(toy, nodes, **job):
    toy.configure(**job)
    started = [toy.start("--nodes", nodes) for _ in range(nodes)]
    for node in started:
        node.wait_exit()
    return started


@pytest.mark.parametrize("stage", STAGES)
def test_every_process_dies_at_one_stage_of_a_save(toy, stage):
    toy.finish_alone(1)
    toy.configure(epochs=2, keep=1)
    toy.hold_after(55)
    nodes = toy.start_group(2, "--nodes", 2)
    kill_all_at(toy, nodes, stage, victims=nodes, workers_in=toy.work)
    complete = 100 if stage == "save-pruning" else 50
    assert steps_on_disk(toy.work) == [complete]
    assert leftovers(toy.work)
    run("elastic-ckpt", "verify", toy.work)

    (node,) = train(toy, 1, epochs=3, keep=1)
    assert node.events("restored", source="checkpoint", step=complete)
    assert not leftovers(toy.work)
    toy.check_results(3)


def truncate(path):
    os.truncate(path, path.stat().st_size // 2)


@pytest.mark.parametrize("spoil", [truncate, Path.unlink, flip_bit])
@pytest.mark.parametrize("pattern", ["*.lmdb", "manifest.json"])
def test_a_spoilt_file_is_named_and_the_checkpoint_before_is_used(toy, spoil, pattern):
    toy.finish_alone(1)
    toy.finish_alone(2)
    (path,) = checkpoints(toy.work)[-1].glob(pattern)
    spoil(path)
    toy.configure(epochs=3)
    said = run(toy.programs / "elastic-train", toy.job, "--work-dir", toy.work).stderr
    assert str(path) in said
    assert "resuming after step 50 " in said
    toy.check_results(3)


def mounted(toy, *arguments):
    """A command prefix that mounts a file system on the checkpoints, for that command alone."""
    folder = toy.work / "checkpoints"
    folder.mkdir(parents=True)
    script = f'mount {" ".join(arguments)} none "$0" && exec "$@"'
    prefix = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c", script, folder]
    if subprocess.run([*prefix, "true"], capture_output=True).returncode != 0:
        pytest.skip("this machine allows no mount namespace")
    return prefix


def as_seen_by(node, path):
    return Path(f"/proc/{node.process.pid}/root") / path.relative_to("/")


def test_a_full_disk_stops_no_training_spoils_no_checkpoint_and_is_no_success(toy):
    toy.configure(epochs=1, every_steps=10, keep=1)
    toy.hold_after(15)
    node = toy.start(prefix=mounted(toy, "-t tmpfs -o size=256k"))
    node.wait_event("checkpoint", step=10)
    # The descriptor keeps the file system in reach after the node has gone.
    descriptor = os.open(as_seen_by(node, toy.work / "checkpoints"), os.O_RDONLY)
    try:
        disk = Path(f"/proc/{os.getpid()}/fd/{descriptor}")
        (saved,) = disk.glob("step-*")
        before = contents(saved)
        with pytest.raises(OSError, match="No space"):
            (disk / "ballast").write_bytes(bytes(1 << 20))
        toy.release()
        node.wait_exit(1)
        assert list(disk.glob("step-*")) == [saved]
        assert contents(saved) == before
    finally:
        os.close(descriptor)
    assert node.step == 50
    assert node.events("checkpoint_failed", step=50)
    assert "WAS NOT SAVED" in node.output
    assert len(node.worker_pids) == 1


def test_on_a_slow_disk_saves_are_skipped_and_each_holds_its_own_step(toy):
    toy.configure(epochs=1_000_000, every_steps=1, keep=0)
    toy.hold_after(1)
    nodes = toy.start_group(2, "--nodes", 2)
    for node in nodes:
        node.wait_event("step", step=1)

    nodes[1].arm("save-writing slow")
    toy.release()
    nodes[0].wait_until(lambda: len(nodes[0].events("checkpoint")) > 3, "three slow saves")
    for node in nodes:
        node.signal(signal.SIGTERM)
    for node in nodes:
        node.wait_exit(75)
    steps = steps_on_disk(toy.work)
    assert len(steps) < steps[-1]

    # The toy's blob takes in every step, so only a true state leads on to the reference's.
    epochs = steps[-1] // 50 + 1
    reference = exported(toy.reference(epochs))
    for folder in reversed(checkpoints(toy.work)[1:4]):
        for later in checkpoints(toy.work):
            if later.name > folder.name:
                later.rename(toy.folder / later.name)
        toy.finish_alone(epochs)
        assert exported(toy.work) == reference


def test_a_save_that_never_ends_is_the_only_one_in_memory(toy):
    toy.configure(epochs=1_000_000, every_steps=1)
    stuck, other = toy.start_group(2, "--nodes", 2)
    stuck.wait_event("checkpoint")
    order = stuck.arm("save-writing hang")
    wait_for(lambda: not order.exists(), "the save to begin")
    step, saved = other.step, steps_on_disk(toy.work)
    other.wait_until(lambda: other.step > step + 100, "a hundred more steps")
    assert len(leftovers(toy.work)) == 1
    assert steps_on_disk(toy.work) == saved


def test_survivors_keep_the_state_and_train_on_while_listing_the_checkpoints_hangs(toy):
    nodes = toy.start_group(4, "--nodes", "1:4", "--hang-timeout", 2)
    for node in nodes:
        node.wait_training(4)
    orders = {node.name: node.arm("store-listing hang") for node in nodes}
    nodes.pop().kill()
    for node in nodes:
        node.wait_training(3)

    # The rank that is stuck in its listing stays, and is not waited for a second time.
    (stuck,) = [node for node in nodes if not orders[node.name].exists()]
    assert "does not answer; going on with the state in memory" in stuck.output
    for node in nodes:
        assert_unbroken(node)
        if node is not stuck:
            node.kill()
    stuck.wait_training(1)
    assert_unbroken(stuck)
    stuck.signal(signal.SIGTERM)
    stuck.wait_exit(75)
    assert steps_on_disk(toy.work)[-1] == stuck.step


def test_lmdb_never_opens_a_file_on_a_file_system_that_is_not_known_to_be_local(toy):
    toy.configure(epochs=1, every_steps=10)
    toy.hold_after(15)
    node = toy.start(prefix=mounted(toy, "-t ramfs"))
    node.wait_event("checkpoint", step=10)
    node.wait_event("step", step=15)
    order = node.arm("save-writing hang")
    toy.release()
    wait_for(lambda: not order.exists(), "the save to begin")
    maps = Path(f"/proc/{node.worker_pids[-1]}/maps").read_text()
    assert "memfd:shard" in maps
    assert ".lmdb" not in maps

    node.kill_worker()
    node.wait_event("restored", source="checkpoint", step=10)
    node.wait_exit()
    toy.finish_alone(1)  # outside the namespace the folder is empty, so this is the reference
    whole = json.loads(run("elastic-ckpt", "inspect", "--json", toy.work).stdout)
    assert node.events("finished", digest=whole["digest"])
