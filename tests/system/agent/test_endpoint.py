"""Command lines that name a host and no etcd."""

import http.client
import json
import os
import socket
import ssl

import pytest
from harness import (
    BIN,
    PATIENCE_S,
    Node,
    assert_unbroken,
    free_port,
    processes_naming,
    run,
    wait_for,
)
from network import Network, listeners, may_create_namespaces
from test_in_place import ToyProgram

SECRET = "correct horse battery staple"


def is_served(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def etcd_listeners(work):
    (pid,) = (pid for pid, argv in processes_naming(work).items() if argv[0] == "etcd")
    return listeners(pid)


def assert_closed(port):
    """A client that lacks a certificate gets no answer, with TLS or without."""
    trusting = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    trusting.check_hostname, trusting.verify_mode = False, ssl.CERT_NONE
    trusting.maximum_version = ssl.TLSVersion.TLSv1_2  # which gives its reason in the handshake
    raw = socket.create_connection(("127.0.0.1", port), PATIENCE_S)
    with raw, pytest.raises(ssl.SSLError, match="alert"):
        trusting.wrap_socket(raw)
    plain = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE_S)
    plain.request("POST", "/v3/kv/range", '{"key": "AA=="}')
    with pytest.raises(ConnectionResetError):
        plain.getresponse()


def test_a_given_secret_closes_the_etcd_and_is_all_that_others_need(plain, tmp_path):
    port = free_port()
    options = ("--nnodes", "1:2", "--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{port}")
    host = plain.start(*options, ELASTIC_SECRET=SECRET)
    plain.running([host])
    assert etcd_listeners(plain.work) == [("127.0.0.1", port)]
    assert_closed(port)

    options += ("--rdzv-conf", "is_host=0", "--work-dir", plain.work / "elsewhere")
    ctl = ("elastic-ctl", "status", "--json", "--etcd", f"127.0.0.1:{port}", "--job-id", "none")
    wrong = {"ELASTIC_SECRET": SECRET.upper()}
    without, stranger = plain.start(*options), plain.start(*options, **wrong)
    without.wait_output("if it is closed with a secret")
    stranger.wait_exit(2)
    assert "closed with another secret" in stranger.output
    assert not without.worker_pids
    without.kill()
    for variables in ({}, wrong):
        assert "--secret-file or ELASTIC_SECRET" in run(*ctl, expect=2, **variables).stderr

    (tmp_path / "secret").write_text(f"\N{BYTE ORDER MARK}{SECRET}\r\n", "utf-8")
    other = plain.start(*options, "--secret-file", tmp_path / "secret")
    other.events.path = plain.work / f"elsewhere/events/{other.name}.jsonl"
    plain.running([host, other])
    host.kill()  # the keeper stays for the other node, which it too must ask etcd about
    plain.running([other])
    status = json.loads(run(*ctl, "--secret-file", tmp_path / "secret").stdout)
    assert [node["name"] for node in status["nodes"]] == [other.name]
    plain.finish(other)


def test_a_node_with_a_secret_does_not_use_an_etcd_without_one(plain):
    options = ("--nnodes", "1:2", "--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{free_port()}")
    host = plain.start(*options)
    plain.running([host])
    late = plain.start(*options, "--rdzv-conf", "is_host=0", ELASTIC_SECRET=SECRET)
    late.wait_output("if its host was given no secret")
    assert "joined" not in late.output
    late.kill()
    plain.finish(host)


@pytest.mark.parametrize("kind", ["job file", "script"])
def test_the_work_folders_secret_closes_it_too(toy, tmp_path, kind):
    """A script has that secret only once it has turned out to use libelastic."""
    job = toy if kind == "job file" else ToyProgram(tmp_path)
    job.nodes = toy.nodes
    port = free_port()
    options = ("--nnodes", "2:3", "--rdzv-backend=c10d", f"--rdzv-endpoint=localhost:{port}")
    guest = (*options, "--rdzv-conf", "is_host=0")
    first = job.start(*guest)
    job.start(*options)
    first.wait_training(2)
    wait_for(lambda: "--client-cert-auth" in str(processes_naming(job.work)), "etcd to be closed")
    late = job.start(*guest)
    late.wait_training(3)
    assert_closed(port)
    assert not [node for node in job.nodes if node.events("evicted")]
    assert_unbroken(late)
    run("elastic-ctl", "stop", "--work-dir", job.work)
    for node in job.nodes:
        node.wait_exit(3)


def test_a_stop_outlasts_the_hosts_etcd_until_resume(toy):
    options = ("--nnodes", "1:2", "--rdzv-backend=c10d", f"--rdzv-endpoint=localhost:{free_port()}")
    (node,) = toy.start_group(1, *options)
    run("elastic-ctl", "stop", "--work-dir", toy.work)
    node.wait_exit(3)
    wait_for(lambda: not processes_naming(toy.work), "the etcd to end")
    toy.start(*options).wait_exit(3)
    wait_for(lambda: not processes_naming(toy.work), "the etcd to end")
    assert "no longer holds the stop" in run("elastic-ctl", "resume", "--work-dir", toy.work).stdout
    again = toy.start(*options)
    again.wait_event("step", step=node.step + 1)
    again.process.terminate()
    again.wait_exit(75)


def test_c10d_goes_on_when_the_hosts_agent_dies_and_cleans_up(plain, tmp_path):
    port = free_port()
    options = ("--nnodes", "1:2", "--rdzv_backend=c10d", f"--rdzv_endpoint=localhost:{port}")
    options += ("--rdzv_id", 7)
    host = plain.start(*options, "--rdzv-conf", "last_call_timeout=600")
    host.wait_output("serving the job's etcd")
    elsewhere = tmp_path / "work/elsewhere"
    other = plain.start(*options, "--rdzv-conf", "is_host=0", "--work-dir", elsewhere)
    other.events.path = elsewhere / "events/n1.jsonl"
    assert plain.running([host, other])[1]["TORCHELASTIC_RUN_ID"] == "7"
    host.kill()
    plain.running([other])
    starts = len(other.worker_pids)
    other.kill_worker()
    plain.running([other], starts=starts + 1)
    plain.finish(other)
    wait_for(lambda: not is_served(port), "the etcd to end")


def test_static_ranks_as_kubeflow_passes_them(plain):
    variables = {"PET_NNODES": 3, "PET_MASTER_ADDR": "127.0.0.1", "PET_MASTER_PORT": free_port()}
    nodes = {}
    for rank in (2, 0, 1):
        nodes[rank] = plain.start(PET_NODE_RANK=rank, PET_NPROC_PER_NODE=2, **variables)
        nodes[rank].wait_output("joined job")
    notes = plain.running(list(nodes.values()), world=6)
    assert [note["GROUP_RANK"] for note in notes] == ["2", "0", "1"]
    nodes[0].kill()
    nodes[0] = plain.start(PET_NODE_RANK=0, PET_NPROC_PER_NODE=2, **variables)
    assert plain.running([nodes[0]], world=6)[0]["RANK"] == "1"
    plain.finish(*nodes.values())


def test_an_etcd_backend_names_a_real_etcd(plain, etcd):
    etcd.start_empty()
    endpoint = etcd.url.removeprefix("http://")
    options = ("--rdzv-backend", "etcd-v2", "--rdzv-endpoint", endpoint, "--rdzv-id", "night")
    nodes = plain.group(2, "--nnodes", 2, *options, "--rdzv-conf", "protocol=http, join_timeout=99")
    assert etcd.keys()["/elastic-train/night/generation"]["number"] == 1
    plain.finish(*nodes)


def test_a_host_that_never_comes_ends_in_the_join_timeout(plain):
    options = ("--nnodes", 2, "--rdzv-endpoint", f"127.0.0.1:{free_port()}")
    node = plain.start(*options, "--rdzv-conf", "is_host=false,join_timeout=0.5")
    node.wait_exit(75)
    assert "without etcd at" in node.output


def test_real_hosts_of_which_one_resolves_its_own_name_to_loopback(plain, tmp_path):
    """They share no folder, and so no secret either."""
    if not may_create_namespaces():
        assert not os.environ.get("CI"), "CI must be able to create network namespaces"
        pytest.skip("needs the right to create network namespaces")
    network = Network()
    try:
        hosts = [network.add_host(), network.add_host()]
        for index, meaning in enumerate(["127.0.1.1", hosts[0].address]):
            work, names = plain.work / str(index), tmp_path / f"hosts-{index}"
            names.write_text(f"{meaning} head\n")
            script = f'mount --bind {names} /etc/hosts && exec "$@"'
            prefix = [*hosts[index].prefix, "unshare", "--mount", "sh", "-c", script, "sh"]
            options = ("--nnodes", 2, "--rdzv-backend", "c10d", "--rdzv-endpoint", "head")
            node = plain.start(*options, "--work-dir", work, prefix=prefix)
            node.events.path = work / f"events/{node.name}.jsonl"
        addresses = {note["MASTER_ADDR"] for note in plain.running(plain.nodes)}
        assert addresses in [{host.address} for host in hosts]
        assert ["serving" in node.output for node in plain.nodes] == [True, False]
        assert etcd_listeners(plain.work) == [(hosts[0].address, 29400)]
        plain.finish(*plain.nodes)
    finally:
        network.close()


def test_a_second_holder_of_a_static_rank_is_refused(plain, tmp_path):
    words = ["--nnodes", 2, "--node-rank", 0, "--master-port", free_port(), plain.job, plain.notes]
    command = [BIN / "elastic-agent", "--work-dir", plain.work, *map(str, words)]
    first = Node("node-0", command, plain.work, tmp_path / "first.log", plain.variables)
    plain.nodes.append(first)
    first.wait_output("joined job")
    second = run("elastic-agent", "--work-dir", tmp_path / "other", *words, expect=2)
    assert "node-0" in second.stderr
