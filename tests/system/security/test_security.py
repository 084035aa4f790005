"""Who may talk to a node, and where its secret may be seen."""

import os
import socket
import struct
from pathlib import Path

import pytest
from harness import assert_unbroken, run, wait_for
from network import listeners

SECRET = "correct horse battery staple"


def ports_of(node):
    return listeners(node.process.pid) + listeners(node.worker_pids[-1])


def everything_from(connection):
    """Reads until the other side hangs up."""
    received = b""
    try:
        while piece := connection.recv(4096):
            received += piece
    except ConnectionResetError:
        pass
    return received


def test_a_node_listens_only_on_its_advertised_address(toy):
    node = toy.start("--advertise-addr", "127.0.0.7")
    node.wait_training(1)
    assert [host for host, _ in ports_of(node)] == ["127.0.0.7"] * 2


def test_garbage_and_slow_callers_get_nothing_and_disturb_nothing(toy):
    nodes = toy.start_group(2, "--nodes", "2:3")
    callers = []
    for address in ports_of(nodes[0]):
        for payload in [b"", b"x", os.urandom(48), os.urandom(5000), b"\xff" * 100] * 8:
            callers.append(socket.create_connection(address, timeout=60))
            callers[-1].sendall(payload)
    nodes[0].wait_training(2)
    assert len(nodes[0].events("generation")) == 1
    # A worker looks at its port only when a group forms.
    toy.start("--nodes", "2:3").wait_training(3)
    for caller in callers:
        with caller:
            assert everything_from(caller) == b""
    assert len(nodes[0].events("generation")) == 2
    for node in nodes:
        assert_unbroken(node)
    toy.check_against_reference()


def test_knowing_all_that_etcd_holds_is_not_enough(toy, etcd):
    etcd.start_empty()
    node = toy.start("--etcd", etcd.url)
    node.wait_training(1)
    (key,) = (value for name, value in etcd.keys().items() if "/nodes/" in name)
    with socket.create_connection((key["host"], key["port"]), timeout=60) as caller:
        caller.sendall(b"elbeat\0\0" + struct.pack("<Q", key["instance"]) + bytes(16 + 16))
        challenge = caller.recv(48, socket.MSG_WAITALL)
        assert len(challenge) == 48
        caller.sendall(challenge[16:])  # its own proof, played back
        assert everything_from(caller) == b""


def test_a_node_with_another_secret_is_refused_and_evicts_nobody(toy, tmp_path):
    (tmp_path / "secret").write_text(SECRET + "\n")
    options = ["--nodes", "2:3", "--heartbeat-timeout", 1]
    nodes = [
        toy.start(*options, "--secret-file", tmp_path / "secret"),
        toy.start(*options, ELASTIC_SECRET=SECRET),
    ]
    nodes[0].wait_training(2)
    stranger = toy.start(*options, ELASTIC_SECRET=SECRET.upper())
    stranger.wait_exit(2)
    assert "the same --secret-file" in stranger.output
    assert not stranger.events("restored")
    nodes[0].wait_training(2)
    assert len(nodes[0].events("generation")) == 1


def test_the_secret_is_seen_nowhere(toy, etcd):
    etcd.start_empty()
    node = toy.start("--etcd", etcd.url, ELASTIC_SECRET=SECRET)
    node.wait_training(1)
    worker = Path(f"/proc/{node.worker_pids[0]}")
    places = [worker / "environ", worker / "cmdline", Path(f"/proc/{node.process.pid}/cmdline")]
    assert not [path for path in places if SECRET.encode() in path.read_bytes()]
    assert SECRET not in str(etcd.keys())
    node.process.terminate()
    node.wait_exit(75)
    files = [node.log, *(path for path in toy.work.rglob("*") if path.is_file())]
    assert not [path for path in files if SECRET.encode() in path.read_bytes()]


def test_the_default_secret_is_private_and_new_for_each_work_folder(toy, tmp_path):
    secrets = set()
    for name in ("a", "b"):
        path = tmp_path / name / ".locks/secret"
        toy.start("--work-dir", tmp_path / name)
        wait_for(path.exists, "the secret")
        assert path.stat().st_mode & 0o777 == 0o600
        secrets.add(path.read_text())
    assert len(secrets) == 2


@pytest.mark.parametrize(
    ("content", "cause"), [("short", "16 to 4096 bytes"), (None, "No such file")]
)
def test_a_bad_secret_file_is_refused(tmp_path, job, content, cause):
    path = tmp_path / "secret"
    if content:
        path.write_text(content)
    options = ["--work-dir", tmp_path / "work", "--secret-file", path]
    output = run("elastic-agent", job, *options, expect=2).stderr
    assert str(path) in output
    assert cause in output
