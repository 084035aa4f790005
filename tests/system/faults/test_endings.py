"""Faults at the end of a job, and joiners at awkward moments."""

import json
import signal
import socket
import threading
from base64 import b64encode

import pytest
from harness import assert_unbroken, run, wait_for


@pytest.mark.parametrize("moment", ["last step", "evaluation", "save-writing", "save-written"])
@pytest.mark.parametrize("rank", [0, 2])
def test_the_job_finishes_once_whenever_a_node_dies(toy, moment, rank):
    toy.configure(epochs=1, evaluation_seconds=0.1 if moment == "evaluation" else 0)
    toy.hold_after(49)
    nodes = toy.start_group(3, "--nodes", 3, "--max-restarts", 0)
    victim = nodes.pop(rank)
    victim.wait_event("step", step=49)
    if moment != "evaluation":
        victim.arm("step-summed kill" if moment == "last step" else f"{moment} kill")
    toy.release()
    if moment == "evaluation":
        victim.wait_event("step", step=50)
    else:
        victim.wait_event("worker_exited")
    victim.kill()
    for node in nodes:
        node.wait_exit()
        assert len(node.events("finished")) == len(node.events("evaluation")) == 1
        assert_unbroken(node)
    toy.check_results(epochs=1)


def test_a_finish_that_is_heard_only_after_its_step_is_saved_is_saved_too(toy):
    toy.configure(epochs=2, keep=1)
    delay = toy.folder / "delay"
    delay.touch()
    options = ("--nodes", 2, "--heartbeat-timeout", 1)
    other, finisher = toy.start(*options), toy.start(*options, TOY_FINISH=delay)
    finisher.wait_output("the toy has finished")
    finisher.signal(signal.SIGSTOP)
    other.wait_event("checkpoint", step=50)  # as it waits for a second node
    finisher.signal(signal.SIGCONT)
    delay.unlink()
    for node in (other, finisher):
        node.wait_exit()
        assert node.events("finished", step=50)
    (saved,) = toy.work.glob("checkpoints/step-*")
    assert json.loads((saved / "manifest.json").read_text())["run"]["finished"]
    run(toy.programs / "elastic-train", toy.job, "--work-dir", toy.work)
    assert list(toy.work.glob("checkpoints/step-*")) == [saved]


def test_a_node_joins_while_a_save_is_under_way(toy):
    toy.configure(epochs=1_000_000, every_steps=1)
    first, second = toy.start_group(2, "--nodes", "2:3")
    order = second.arm("save-writing hang")
    wait_for(lambda: not order.exists(), "the save to stick")
    joiner = toy.start("--nodes", "2:3")
    joiner.wait_training(3)
    assert joiner.events("restored", source="peer")
    second.kill()
    joiner.wait_event("checkpoint")
    assert_unbroken(first)
    toy.check_against_reference()


def answer_as_a_stranger(listener):
    """Enough for a watcher to see that somebody is alive here."""
    while True:
        try:
            connection, _ = listener.accept()
        except OSError:
            return
        with connection:
            connection.recv(48, socket.MSG_WAITALL)
            connection.send(bytes(48))


def test_a_node_of_another_protocol_version_is_told_so(toy, etcd):
    """The job's only node is played by the test, from a real one's key."""
    etcd.start_empty()
    model = toy.start("--etcd", etcd.url, "--nodes", "1:2")
    model.wait_training(1)
    ((name, key),) = ((name, key) for name, key in etcd.keys().items() if "/nodes/" in name)
    model.kill()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=answer_as_a_stranger, args=[listener], daemon=True).start()
        key["port"] = listener.getsockname()[1]
        ours, key["settings"]["protocol version"] = key["settings"]["protocol version"], 99
        fields = {"key": name, "value": json.dumps(key)}
        etcd.post("v3/kv/put", {k: b64encode(v.encode()).decode() for k, v in fields.items()})
        joiner = toy.start("--etcd", etcd.url, "--nodes", "1:2")
        joiner.wait_exit(2)
        listener.shutdown(socket.SHUT_RDWR)
    assert f"protocol version: {ours} here, 99 there" in joiner.output
