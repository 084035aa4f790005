"""Nodes that share no disk: checkpoint.replicas, restoring from parts, and gathering them."""

import json
import shutil
import signal
import time

import pytest
from harness import (
    BIN,
    Toy,
    assert_unbroken,
    checkpoints,
    contents,
    exported,
    on_both_devices,
    run,
    wait_for,
)
from storage_faults import (
    STAGES,
    flip_bit,
    kill_all_at,
    leftovers,
    mark_as_other_lmdb,
    steps_on_disk,
)


class Disks(Toy):
    """A toy job in which each node is given a work folder by name."""

    def __init__(self, folder, etcd):
        super().__init__(folder)
        self.variables["ELASTIC_SECRET"] = "the same on every node"
        self.etcd, self.runs, self.roots = etcd, 0, folder / "disks"

    def disk(self, name):
        return self.roots / name

    def join(self, disk, *options):
        self.work = self.disk(disk)
        return self.start("--etcd", self.etcd.url, "--job-id", f"run{self.runs}", *options)

    def launch(self, disks, nodes=None):
        """Starts a node on each disk, under a job id that no dead node's lease can hold up."""
        self.runs += 1
        return [self.join(disk, "--nodes", nodes or len(disks)) for disk in disks]

    def train(self, disks, epochs, *options, **job):
        """Runs to the end, whose checkpoint is never skipped; returns the nodes."""
        self.configure(**{"epochs": epochs, "replicas": 2} | job)
        self.runs += 1
        nodes = [self.join(disk, "--nodes", len(disks), *options) for disk in disks]
        for node in nodes:
            node.wait_exit()
        return nodes

    def check(self, disks, epochs):
        assert exported(self.gathered(disks)) == exported(self.reference(epochs))

    def gathered(self, disks):
        out = self.folder / f"whole-{self.runs}"
        run("elastic-ckpt", "gather", *map(self.disk, disks), out)
        return out

    def close(self):
        self.work = self.roots
        super().close()


@pytest.fixture
def disks(tmp_path, etcd):
    etcd.start_empty()
    made = Disks(tmp_path, etcd)
    yield made
    made.close()


def shards(work):
    """Those of the newest checkpoint, by file name."""
    return {path.name: path for path in checkpoints(work)[-1].glob("*.lmdb")}


def restored_steps(nodes):
    return {e["step"] for node in nodes for e in node.events("restored", source="checkpoint")}


@on_both_devices
def test_fewer_nodes_restart_from_the_replicas_after_a_disk_is_wiped(disks):
    disks.train("abc", 1)
    assert [len(shards(disks.disk(name))) for name in "abc"] == [2, 2, 2]
    shutil.rmtree(disks.disk("b"))
    assert restored_steps(disks.train("ac", 2)) == {50}
    disks.check("a", 2)


@pytest.mark.slow
def test_the_built_in_trainer_resumes_from_parts_with_the_same_bits(disks, job, reference):
    disks.job, disks.programs = job, BIN
    options = ("--set", "checkpoint.replicas=1", "--set", "checkpoint.keep=0", "--nodes", 2)
    for node in [disks.join(disk, *options) for disk in "ab"]:
        node.wait_exit()
    for disk in "ab":
        assert len(shards(disks.disk(disk))) == 1
        for folder in checkpoints(disks.disk(disk))[1:]:
            shutil.rmtree(folder)
    disks.runs += 1
    nodes = [disks.join(disk, *options) for disk in "ba"]
    for node in nodes:
        node.wait_exit()
    assert restored_steps(nodes) == {5}
    assert exported(disks.gathered("ab")) == reference


def test_several_workers_on_a_node_and_nodes_that_share_a_folder(disks):
    disks.configure(epochs=1, replicas=2, every_steps=5, keep=1)
    workers = {"a": 3, "b": 1, "c": 2}
    nodes = [disks.join(d, "--nodes", 3, "--nproc-per-node", n) for d, n in workers.items()]
    for node in nodes:
        node.wait_exit()
    kept = sorted(name for disk in "abc" for name in shards(disks.disk(disk)))
    assert kept == sorted(2 * [f"shard-{i:05}-of-00006.lmdb" for i in range(6)])
    assert [steps_on_disk(disks.disk(name)) for name in "abc"] == [[50]] * 3

    nodes = disks.train("aac", 2, every_steps=5, keep=1)
    assert restored_steps(nodes) == {50}
    assert not any(node.events("checkpoint_failed") for node in nodes)
    assert [steps_on_disk(disks.disk(name)) for name in "ac"] == [[100]] * 2
    assert run("elastic-ckpt", "verify", disks.disk("a")).stdout.startswith("ok")
    disks.check("a", 2)


def test_a_damaged_copy_gives_way_to_its_replica_and_then_to_an_older_checkpoint(disks):
    disks.train("abc", 1)
    disks.train("abc", 2)
    for path in shards(disks.disk("a")).values():
        flip_bit(path)
    flip_bit(checkpoints(disks.disk("b"))[-1] / "manifest.json")
    assert restored_steps(disks.train("abc", 3)) == {100}

    name = "shard-00001-of-00003.lmdb"
    copies = [found[name] for disk in "abc" if name in (found := shards(disks.disk(disk)))]
    flip_bit(copies[0])
    copies[1].unlink()
    nodes = disks.train("abc", 4)
    assert restored_steps(nodes) == {100}
    said = "".join(node.output for node in nodes)
    assert f"{copies[0]} is damaged" in said
    assert f"{copies[1]} is missing" in said
    assert "step 150: no node has a good copy of shard 1 of 3" in said
    disks.check("abc", 4)


def test_a_shard_of_another_lmdb_is_not_passed_over_for_an_older_checkpoint(disks):
    disks.train("ab", 1, replicas=1)
    disks.train("ab", 2, replicas=1)
    mark_as_other_lmdb(*shards(disks.disk("b")).values())
    disks.configure(epochs=3, replicas=1)
    for node in disks.launch("ab"):
        node.wait_exit(2)
        assert "written with another version of LMDB" in node.output
        assert not node.events("step")


def test_a_node_waits_for_the_missing_shards_and_never_starts_afresh(disks):
    disks.train("abc", 1)
    (lacking,) = {0, 1, 2} - {int(name[6:11]) for name in shards(disks.disk("a"))}
    disks.configure(epochs=2, replicas=2)
    before = contents(disks.disk("a") / "checkpoints")
    alone = ("--work-dir", disks.disk("a"))
    said = run(disks.programs / "elastic-train", disks.job, *alone, expect=2).stderr
    assert f"lacks shard {lacking} of 3" in said
    assert "elastic-ckpt gather" in said

    leaver, first = disks.launch("aa", "1:3")
    for node in (leaver, first):
        node.wait_output(f"no node has a good copy of shard {lacking} of 3")
        node.wait_output("waiting up to")
    leaver.signal(signal.SIGTERM)
    leaver.wait_exit(75)
    assert contents(disks.disk("a") / "checkpoints") == before
    second = disks.join("b", "--nodes", "1:3")
    for node in (first, second):
        node.wait_exit()
        assert node.events("step")[0]["step"] == 51
    disks.check("a", 2)


def test_a_finished_job_is_recognised_by_a_group_and_by_a_lone_part(disks):
    digest = disks.train("abc", 1)[0].events("finished")[0]["digest"]
    group = disks.launch("ab")
    disks.runs += 1
    below_the_minimum = disks.join("c", "--nodes", 3)
    shutil.copytree(disks.disk("c") / "checkpoints", disks.disk("d") / "checkpoints")
    for node in [*group, below_the_minimum, *disks.launch("d")]:
        node.wait_exit()
        assert not node.events("step")
        assert [event["digest"] for event in node.events("finished")] == [digest]
    assert "elastic-ckpt gather" in below_the_minimum.output


def test_saves_go_on_through_a_join_and_a_death(disks):
    disks.configure(epochs=1_000_000, replicas=2, every_steps=1, keep=1)
    nodes = disks.launch("ab", "1:3")

    def wait_save(world):
        nodes[0].wait_training(world)
        step = nodes[0].step
        nodes[0].wait_until(
            lambda: any(e["step"] > step for e in nodes[0].events("checkpoint")), "a save"
        )

    wait_save(2)
    nodes.append(disks.join("c", "--nodes", "1:3"))
    wait_save(3)
    nodes.pop(1).kill()
    wait_save(2)
    for node in nodes:
        node.signal(signal.SIGTERM)
    for node in nodes:
        node.wait_exit(75)
        assert not node.events("checkpoint_failed")
    assert_unbroken(nodes[0])
    last = max(node.step for node in nodes)
    assert restored_steps(disks.train("ac", last // 50 + 2, accept_changes=True)) == {last}
    disks.check("c", last // 50 + 2)


def test_a_passing_error_with_the_only_copy_of_a_shard_does_not_refuse_the_restart(disks):
    disks.train("ab", 1, replicas=1)
    (shard,) = checkpoints(disks.disk("b"))[-1].glob("*.lmdb")
    kept = shard.rename(disks.folder / "kept")
    shard.symlink_to(shard.name)  # which gives an error even to root
    disks.configure(epochs=2, replicas=1)
    nodes = disks.launch("ab")
    nodes[1].wait_output("Too many levels of symbolic links")
    kept.replace(shard)
    for node in nodes:
        node.wait_exit()
        assert node.events("restored", step=50)
    disks.check("ab", 2)


def test_while_one_disk_fails_no_save_counts_and_the_other_disks_do_not_fill(disks):
    disks.train("abc", 1)
    disks.configure(epochs=1_000_000, replicas=2, every_steps=10, keep=1)
    disks.hold_after(55)
    nodes = disks.launch("abc")
    for node in nodes:
        node.wait_event("step")
    folder = disks.disk("b") / "checkpoints"
    folder.rename(disks.folder / "unplugged")
    folder.write_text("a file where the folder should be")
    disks.release()
    nodes[1].wait_until(lambda: len(nodes[1].events("checkpoint_failed")) > 5, "failed saves")
    assert not any(node.events("checkpoint") for node in nodes)
    for name in "ac":
        assert steps_on_disk(disks.disk(name)) == [50]
        assert len(leftovers(disks.disk(name))) < 4


@pytest.mark.parametrize("stage", STAGES)
def test_every_process_dies_at_one_stage_of_a_save(disks, stage):
    disks.train("abc", 1)
    disks.configure(epochs=2, replicas=2, keep=1)
    disks.hold_after(55)
    nodes = disks.launch("abc")
    kill_all_at(disks, nodes, stage, victims=nodes[:1], workers_in=disks.roots)
    if stage != "save-pruning":
        assert all(50 in steps_on_disk(disks.disk(name)) for name in "abc")
        assert not any(node.events("checkpoint") for node in nodes)
    published = {step for name in "abc" for step in steps_on_disk(disks.disk(name))}
    assert restored_steps(disks.train("abc", 3, keep=1)) == {max(published)}
    assert not any(leftovers(disks.disk(name)) for name in "abc")
    disks.check("abc", 3)


def test_parts_are_described_as_parts_and_gathered_into_a_whole(disks):
    disks.train("abc", 1)
    disks.train("abc", 2)
    a, b, out = disks.disk("a"), disks.disk("b"), disks.folder / "out"
    listing = run("elastic-ckpt", "list", a).stdout
    assert listing.count(" 2/3 ") == listing.count("final-part ") == 2
    assert run("elastic-ckpt", "verify", a).stdout.startswith("part ")
    assert "shards on other nodes: " in run("elastic-ckpt", "inspect", a).stdout
    manifest = json.loads(run("elastic-ckpt", "inspect", "--json", a).stdout)
    assert [shard["file"] for shard in manifest["shards"] if "elsewhere" not in shard] == sorted(
        shards(a)
    )
    assert (
        "elastic-ckpt gather"
        in run("elastic-ckpt", "export", a, f"{out}.safetensors", expect=2).stderr
    )
    assert "no folder has a good copy" in run("elastic-ckpt", "gather", a, out, expect=2).stderr
    assert "exists" in run("elastic-ckpt", "gather", a, b, expect=2).stderr
    assert not list(disks.folder.glob("out*"))

    # As if the node had been stopped just before it published its part.
    newest = checkpoints(b)[-1]
    (newest / "manifest.json").unlink()
    newest.rename(newest.with_name(f".partial-{newest.name}"))
    disks.check("ab", 2)

    (only_on_a,) = set(shards(a)) - {path.name for path in leftovers(b)[0].iterdir()}
    flip_bit(shards(a)[only_on_a])
    assert "FAILED" in run("elastic-ckpt", "verify", a, expect=2).stdout
    assert "step 50" in run("elastic-ckpt", "gather", a, b, out).stdout
    assert run("elastic-ckpt", "verify", out).stdout.startswith("ok")


def test_every_disk_spares_its_part_of_the_best_checkpoint(disks):
    nodes = disks.train("abc", 8, every_steps=20, keep=1, keep_best=True)
    best = max(nodes[0].events("evaluation"), key=lambda event: event["loss"])["step"]
    for disk in "abc":
        assert steps_on_disk(disks.disk(disk)) == [best, 400]
    run("elastic-ckpt", "gather", "--best", *map(disks.disk, "bc"), disks.folder / "best")
    assert exported(disks.folder / "best") == exported(disks.reference(best // 50))


def test_a_joiner_with_other_replicas_is_refused(disks):
    disks.configure(epochs=1_000_000, replicas=2)
    (member,) = disks.launch("a", "1:2")
    member.wait_training(1)
    disks.configure(epochs=1_000_000)
    joiner = disks.join("b", "--nodes", "1:2")
    joiner.wait_exit(2)
    assert "checkpoint.replicas: 0 here, 2" in joiner.output
    member.wait_training(1)


def test_without_replicas_separate_disks_are_noticed_at_the_start(disks):
    nodes = disks.launch("ab")
    (refused,) = wait_for(lambda: [n for n in nodes if n.process.poll() is not None], "a refusal")
    refused.wait_exit(2)
    assert "set checkpoint.replicas" in refused.output
    assert not any(node.events("step") for node in nodes)


def test_without_replicas_a_joiner_on_another_disk_is_refused_and_the_job_goes_on(disks):
    members = disks.launch("aa", "2:3")
    members[0].wait_training(2)
    joiner = disks.join("b", "--nodes", "2:3")
    joiner.wait_exit(2)
    assert "does not share its work folder" in joiner.output
    assert not joiner.events("restored")
    for member in members:
        member.wait_training(2)
        assert_unbroken(member)
    assert not list(disks.disk("a").glob("checkpoints/.mark-*"))


def test_without_replicas_the_disk_that_holds_the_run_wins(disks):
    disks.train("aa", 1, replicas=0)
    disks.configure(epochs=1_000_000)
    disks.runs += 1
    odd = disks.join("b", "--nodes", 3)
    odd.wait_output("waiting for more nodes")
    others = [disks.join("a", "--nodes", 3) for _ in "12"]
    odd.wait_exit(2)
    assert all(node.process.poll() is None for node in others)


def test_as_nodes_go_one_by_one_the_last_has_a_whole_checkpoint(disks):
    disks.configure(epochs=1_000_000, replicas=2)
    last, *others = nodes = disks.launch("abcd")
    for node in nodes:
        node.wait_training(4)
    for saves, node in enumerate(others, 1):
        node.kill()
        last.wait_until(lambda n=saves: len(last.events("checkpoint")) >= n, "another save")
    last.signal(signal.SIGTERM)
    last.wait_exit(75)
    manifest = json.loads((disks.gathered("a") / "manifest.json").read_text())
    assert manifest["step"] == last.held_step


def start_behind_an_incomplete_end(disks, epochs):
    """The disks hold step 50, and most of the end at step 100."""
    disks.train("abc", 1)
    disks.train("abc", 2)
    for name in "abc":
        if lost := shards(disks.disk(name)).get("shard-00001-of-00003.lmdb"):
            lost.unlink()
    disks.configure(epochs=epochs, replicas=2)
    disks.hold_after(70)
    nodes = disks.launch("abc")
    for node in nodes:
        node.wait_event("step", step=70)
    disks.etcd.process.send_signal(signal.SIGSTOP)
    return nodes


def test_a_part_of_an_end_that_was_gone_back_from_does_not_end_the_job(disks):
    *survivors, lost = start_behind_an_incomplete_end(disks, 2)
    lost.kill()
    disks.release()
    time.sleep(4)  # the fault itself: no group for longer than a part is given
    disks.etcd.process.send_signal(signal.SIGCONT)
    survivors.append(disks.join("c", "--nodes", 3))
    for node in survivors:
        node.wait_exit()
    assert survivors[0].step == 100
    disks.check("abc", 2)


def test_the_last_holder_saves_although_its_disk_shows_a_later_part(disks):
    last, *others = start_behind_an_incomplete_end(disks, 100)
    for node in others:
        node.kill()
    disks.release()
    last.signal(signal.SIGTERM)
    last.wait_exit(75)
    assert 70 in steps_on_disk(disks.disk("a"))


def test_a_last_save_that_never_counted_is_taken_again(disks):
    disks.configure(epochs=1, replicas=1)
    disks.hold_after(49)
    survivor, lost = disks.launch("ab")
    lost.wait_event("step", step=49)
    order = lost.arm("save-publishing hang")
    disks.release()
    wait_for(lambda: not order.exists() and checkpoints(disks.disk("a")), "half of the save")
    disks.etcd.process.send_signal(signal.SIGSTOP)
    lost.kill()
    time.sleep(1.5)  # the fault itself: no group for a few looks at the disk
    disks.etcd.process.send_signal(signal.SIGCONT)
    survivor.wait_exit()
    disks.check("a", 1)


@pytest.mark.slow
def test_a_disk_that_holds_up_all_saves_is_named(disks):
    disks.configure(epochs=1_000_000, replicas=2, every_steps=10)
    other, stuck = disks.launch("ab")
    stuck.wait_event("checkpoint")
    stuck.arm("save-writing hang")
    stuck.wait_output("no other is saved meanwhile")
    assert "meanwhile" not in other.output
