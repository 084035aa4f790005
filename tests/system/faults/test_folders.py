"""The work folder, the store and the starting point may hang or vanish under a running job."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from harness import (
    TOY_BIN,
    Scripted,
    assert_unbroken,
    is_running,
    processes_naming,
    run,
    wait_for,
)

SLOW = {"epochs": 1_000_000, "micro_seconds": 0.002}


def shell(*words):
    return subprocess.run(list(map(str, words)), capture_output=True).returncode == 0


@pytest.fixture
def disk(tmp_path, monkeypatch):
    """`disk(folder)` mounts a file system there. Within `with` on its result, every write hangs."""
    # At exit the leak check must stop every thread, and cannot stop one that hangs in the kernel.
    monkeypatch.setenv("ASAN_OPTIONS", os.environ.get("ASAN_OPTIONS", "") + ":detect_leaks=0")
    mounted = []

    def mount(folder):
        folder.mkdir(parents=True)
        image = tmp_path / "image"
        made = shell("truncate", "-s", "64M", image) and shell("mkfs.ext4", "-q", image)
        if not (made and shell("mount", "-o", "loop", image, folder)):
            pytest.skip("may not mount a loop device")
        mounted.append(folder)

        @contextlib.contextmanager
        def frozen():
            assert shell("fsfreeze", "--freeze", folder)
            try:
                yield
            finally:
                shell("fsfreeze", "--unfreeze", folder)

        return frozen()

    yield mount
    for folder in mounted:
        shell("umount", "--lazy", folder)


@pytest.fixture
def where(etcd):
    etcd.start_empty()
    return "--etcd", etcd.url, "--job-id", "job"


@pytest.fixture
def scripted(toy):
    """The toy as a script. While the file `stalled` is there, new workers hang in the store."""
    start = '[ -e "$0/stalled" ] && echo store-listing hang > "$0/$$"; exec "$@"'
    trainer = (TOY_BIN / "elastic-train", toy.job, "--work-dir", toy.work)
    made = Scripted(toy.folder, "sh", "-c", start, toy.folder, *trainer, **toy.variables)
    made.programs = TOY_BIN
    yield made
    made.close()


SCRIPT = ("--in-place", "--no-python", "--nodes", "1:3")


def is_stuck(pid):
    """Whether a thread waits for a frozen file system, from which no signal wakes it."""
    with contextlib.suppress(OSError):
        waits = [path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/wchan")]
        return any("rwsem" in wait or "sb_start" in wait for wait in waits)
    return False


def files_in(folder):
    return {path for path in folder.rglob("*") if path.is_file()}


def test_a_worker_that_cannot_be_collected_is_replaced(disk, toy):
    frozen = disk(toy.work / "checkpoints")
    toy.configure(**SLOW, every_steps=10)
    options = ("--nodes", "1:3", "--grace", 1, "--hang-timeout", 600)
    # A save that had begun before the freeze might hang on one rank, and keep the others from any.
    toy.hold_after(0)
    nodes = {node.name: node for node in [toy.start(*options) for _ in range(3)]}
    for node in nodes.values():
        members = node.wait_event("generation", world=3)["members"]
    survivor, victim, leaver = (nodes[name] for name in members)
    with frozen:
        toy.release()
        dead = victim.worker_pids[0]
        wait_for(lambda: is_stuck(dead) and is_stuck(leaver.worker_pids[0]), "a save to hang")
        victim.kill_worker()
        assert "signal 9" in victim.wait_event("worker_exited")["reason"]
        victim.wait_event("restored", source="peer")
        victim.wait_training(3)
        leaver.signal(signal.SIGTERM)
        leaver.wait_exit(75)
        survivor.wait_training(2)
        assert is_stuck(dead)
    wait_for(lambda: not Path(f"/proc/{dead}").exists(), "the dead worker to be collected")
    assert_unbroken(survivor)
    toy.check_against_reference()


def test_a_job_trains_and_regroups_in_a_frozen_work_folder(disk, toy, where):
    frozen = disk(toy.work)
    toy.configure(**SLOW)
    survivor, victim, leaver = toy.start_group(3, *where, "--nodes", "1:3", "--grace", 1)

    def step():
        return json.loads(run("elastic-ctl", "status", "--json", *where).stdout)["step"] or 0

    (toy.work / ".locks/knock").touch()  # so that the agents have something to write
    with frozen:
        victim.kill_worker()
        survivor.wait_output("lost a worker")
        before = step()
        leaver.signal(signal.SIGTERM)
        # Its parent can collect it only once its threads are out of the kernel.
        wait_for(lambda: not is_running(leaver.process.pid), "the agent to exit")
        wait_for(lambda: step() > before + 50, "further steps")
    leaver.wait_exit(75)
    victim.wait_training(2)
    assert_unbroken(survivor)
    toy.check_against_reference()


def test_a_signal_ends_an_agent_that_hangs_while_it_starts(toy):
    token = toy.folder / "token"
    os.mkfifo(token)
    node = toy.start("--grace", 0, "--http", "127.0.0.1:0", "--http-token-file", token)
    with token.open("w"):
        node.signal(signal.SIGTERM)
        node.wait_exit(75)
    assert "still waiting for a file" in node.output


def test_a_program_that_cannot_be_started_is_not_tried_again(plain, tmp_path):
    program = tmp_path / "program"
    program.write_text("#!/no/such/interpreter\n")
    program.chmod(0o755)
    words = ("--work-dir", plain.work, "--max-restarts", 3, "--no-python", program)
    output = run("elastic-agent", *words, expect=1).stderr
    assert f"cannot start {program}: No such file" in output
    assert "restarting" not in output


@pytest.mark.threads
def test_a_program_with_no_agent_puts_its_purged_lock_back(toy):
    toy.configure(**SLOW)
    command = [TOY_BIN / "elastic-train", toy.job, "--work-dir", toy.work]
    alone = toy.run(command, "local")
    alone.wait_event("step")
    (toy.work / ".locks").rename(toy.folder / "purged")
    alone.wait_until((toy.work / ".locks/owner.json").exists, "its lock to be back")
    assert "is in use by elastic-train" in run(*command, expect=2).stderr
    alone.wait_training(1)
    toy.check_against_reference()


def test_purged_locks_are_put_back(toy):
    toy.configure(**SLOW)
    (first,) = toy.start_group(1, "--nodes", "1:2", "--fresh")
    locks = toy.work / ".locks"
    needed = ["live", "owner.json", "secret", "signpost.json", "fresh/*", "*.keeper", "*.url"]
    wait_for(lambda: all(list(locks.glob(name)) for name in needed), "the agent's files")
    secret = (locks / "secret").read_bytes()
    locks.rename(toy.folder / "purged")
    shutil.rmtree(toy.folder / "purged")
    wait_for(lambda: all(list(locks.glob(name)) for name in needed), "them to be back")
    assert (locks / "secret").read_bytes() == secret
    assert (locks / "secret").stat().st_mode & 0o777 == 0o600
    assert (
        "in use by job"
        in run(TOY_BIN / "elastic-train", toy.job, "--work-dir", toy.work, expect=2).stderr
    )

    late = toy.start("--nodes", "1:2")
    late.wait_training(2)
    first.signal(signal.SIGTERM)
    first.wait_exit(75)
    late.wait_training(1)
    assert sum(argv[0] == "etcd" for argv in processes_naming(toy.work).values()) == 1
    assert_unbroken(first)
    toy.check_against_reference()


def test_old_locks_are_made_to_look_new(toy):
    toy.configure(**SLOW)
    toy.start_group(1, "--fresh")
    old = files_in(toy.work / ".locks")
    for path in sorted(old, key=lambda path: path.name == "live"):
        os.utime(path, (1, 1))
    wait_for(lambda: all(path.stat().st_mtime > 1 for path in old), "each to be touched")


def test_a_second_job_is_refused_where_locks_do_not_reach_it(toy, where):
    toy.configure(**SLOW, every_steps=10)
    (member,) = toy.start_group(1, *where, "--nodes", "1:2")
    member.wait_event("checkpoint")
    own_lock = toy.folder / "lock-of-another-machine"
    own_lock.touch()
    mount = 'mount --bind "$0" "$1" && shift && exec "$@"'
    elsewhere = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount]
    elsewhere += [own_lock, toy.work / ".locks/live"]

    stranger = toy.start(*where[:2], "--job-id", "other", "--fresh", prefix=elsewhere)
    stranger.wait_exit(2)
    assert "is in use by job job" in stranger.output
    assert not (toy.work / "earlier").exists()

    # The first machine's lock is free once only the other one is left.
    peer = toy.start(*where, "--nodes", "1:2", prefix=elsewhere)
    peer.wait_training(2)
    member.signal(signal.SIGTERM)
    member.wait_exit(75)
    alone = (TOY_BIN / "elastic-train", toy.job, "--work-dir", toy.work)
    assert "is in use by job job" in run(*alone, expect=2).stderr
    toy.check_against_reference()


def test_a_node_stops_if_another_job_has_taken_its_folder(toy, where):
    toy.configure(**SLOW)
    (node,) = toy.start_group(1, *where)
    node.signal_all(signal.SIGSTOP)
    (toy.work / ".locks/live").unlink()
    (toy.work / ".locks/owner.json").unlink()
    toy.start(*where[:2], "--job-id", "other").wait_event("step")
    node.signal_all(signal.SIGCONT)
    node.wait_exit(1)
    assert "job other has taken the work folder" in node.output


def test_new_workers_copy_the_state_while_the_store_hangs(toy, scripted):
    toy.configure(**SLOW)
    (first,) = scripted.start_group(1, *SCRIPT)
    (toy.folder / "stalled").touch()
    late = scripted.start(*SCRIPT)
    late.wait_training(2)
    late.kill_worker()
    late.wait_until(lambda: len(late.events("restored", source="peer")) == 2, "a second copy")
    late.wait_training(2)
    assert_unbroken(first)


@pytest.mark.parametrize("saving", [{}, {"every_steps": 10}], ids=["holders", "checkpoint"])
def test_a_starting_point_that_has_gone_is_not_missed(toy, scripted, saving):
    source, link = toy.reference(1), toy.folder / "latest"
    link.symlink_to(source)
    toy.configure(**SLOW, **saving)
    nodes = scripted.start_group(1, *SCRIPT, "--load", link)
    # Before this, the toy has loaded a tensor that is not yet part of its state.
    nodes[0].wait_event("checkpoint" if saving else "step", step=10)
    nodes.append(scripted.start(*SCRIPT, "--load", link))
    nodes[1].wait_training(2)
    link.unlink()
    shutil.rmtree(source)
    nodes[0].kill_worker()
    nodes[0].wait_event("worker_exited")
    nodes[0].wait_training(2)
    assert_unbroken(nodes[1])
    for node in nodes:
        node.signal(signal.SIGTERM)
    for node in nodes:
        node.wait_exit(75)
    again = scripted.start(*SCRIPT, "--load", link)
    again.wait_event("step")
    assert again.events("restored", source="checkpoint")


def test_a_worker_without_its_starting_point_never_trains_new_weights(toy, scripted):
    source = toy.reference(1)
    toy.configure(**SLOW)
    options = (*SCRIPT[:2], "--job-id", "job", "--max-restarts", 1, "--load", source)
    (member,) = scripted.start_group(1, *options)
    shutil.rmtree(source)
    spare = scripted.start(*options)
    spare.wait_event("spare")
    member.kill()
    spare.wait_exit(2)
    assert "must begin again from its starting point" in spare.output
    assert not spare.events("step")


def test_a_starting_point_may_be_named_by_another_path(tmp_path, job, finished):
    (tmp_path / "latest").symlink_to(finished)
    words = (job, "--work-dir", tmp_path / "work", "--set", "epochs=1")
    words += ("--set", "data.train_limit=66", "--load")
    run("elastic-train", *words, "./latest/", cwd=tmp_path)
    assert "already finished" in run("elastic-train", *words, finished).stderr
    (tmp_path / "latest").unlink()
    assert "already finished" in run("elastic-train", *words, tmp_path / "latest").stderr
    assert "began with --load" in run("elastic-train", *words, tmp_path / "typo", expect=2).stderr


def test_a_save_removes_the_marks_that_kills_have_left(toy):
    stale, in_use = (toy.work / f"checkpoints/.mark-{name}" for name in "ab")
    stale.parent.mkdir(parents=True)
    stale.touch()
    in_use.touch()
    os.utime(stale, (1, 1))
    toy.finish_alone(epochs=1)
    assert list(toy.work.glob("checkpoints/.mark-*")) == [in_use]
