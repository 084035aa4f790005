"""The agent against etcd with TLS, accounts, several members, outages and a full disk."""

import itertools
import os
import select
import shutil
import socket
import subprocess
import time
from pathlib import Path

import pytest
from etcd_rigs import PASSWORD, Authority, Member, Server, as_of_3_6, b64, relay
from harness import TOY_BIN, Node, Toy, assert_unbroken, free_port, run, wait_for

LEASE_S = 10
OUTAGE_S = float(os.environ.get("ELASTIC_TEST_OUTAGE_S", LEASE_S + 1))
PATIENT = ("--nodes", "1:4", "--heartbeat-timeout", 3600)


@pytest.fixture
def own():
    """Kills, after the test, whatever was passed through it."""
    owned = []
    yield lambda thing: owned.append(thing) or thing
    for thing in owned:
        thing.kill()


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path / "authority")


@pytest.fixture
def login(tmp_path):
    path = tmp_path / "password"
    path.write_text(PASSWORD + "\n")
    return ("--etcd-user", "trainer", "--etcd-password-file", path)


def assert_refused(toy, options, message, **variables):
    node = toy.start(*options, **variables)
    node.wait_exit(2)
    assert message in node.output
    assert PASSWORD not in node.output
    assert not node.worker_pids


def change_members(toy, survivor, options, **variables):
    """One node joins and dies, and `survivor` trains through both."""
    world = survivor.events("step")[-1]["world"]
    joiner = toy.start(*options, **variables)
    joiner.wait_training(world + 1)
    joiner.kill()
    survivor.wait_training(world)
    assert_unbroken(survivor)


def test_tls_and_a_password_that_shows_nowhere(toy, own, tmp_path, authority, login):
    etcd = own(Member(tmp_path, authority=authority, auth_token_ttl=1))
    etcd.start().wait_ready().enable_accounts()
    options = (*PATIENT, "--etcd", etcd.url, *authority.options())
    secrets = {"ELASTIC_ETCD_PASSWORD": PASSWORD, "ELASTIC_SECRET": PASSWORD}
    node = toy.start(*options, "--etcd-user", "trainer", **secrets)
    node.wait_training(1)
    children = Path(f"/proc/{node.process.pid}/task/{node.process.pid}/children").read_text()
    assert str(node.worker_pids[0]) in children.split()
    for pid, name in itertools.product(
        [node.process.pid, *children.split()], ["environ", "cmdline"]
    ):
        assert PASSWORD.encode() not in Path(f"/proc/{pid}/{name}").read_bytes()

    log = etcd.folder / "log"
    toy.hold_after(0)
    wait_for(lambda: "invalid auth token" in log.read_text(), "the agent's token to expire")
    toy.release()
    change_members(toy, node, (*options, *login), ELASTIC_SECRET=PASSWORD)
    steer = ("elastic-ctl", "checkpoint", "--work-dir", toy.work, *authority.options())
    assert "is saved" in run(*steer, *login).stdout
    assert "--etcd-user" in run(*steer, expect=2).stderr
    toy.check_against_reference()
    assert PASSWORD not in node.output + node.events.path.read_text()


def test_certificates_and_the_password_are_renewed_on_disk(toy, own, tmp_path, authority, login):
    etcd = own(Member(tmp_path, authority=authority)).start().wait_ready().enable_accounts()
    options = (*PATIENT, "--etcd", etcd.url, *authority.options(), *login)
    first, _ = toy.start_group(2, *options)

    etcd.kill()
    etcd.authority = Authority(tmp_path / "next-authority")
    etcd.start().wait_ready().call("auth/user/changepw", name="trainer", password="another")
    first.wait_output("waiting for etcd")
    first.wait_training(2)
    shutil.copytree(etcd.authority.folder, authority.folder, dirs_exist_ok=True)
    login[-1].write_text("another")
    first.wait_output("etcd is answering")
    change_members(toy, first, options)


def test_a_changed_password_does_not_stop_a_group(toy, own, tmp_path, login):
    etcd = own(Member(tmp_path)).start().wait_ready().enable_accounts()
    toy.configure(epochs=1_000_000, every_steps=100)  # each save asks etcd whether it may prune
    first, _ = toy.start_group(2, "--nodes", 2, "--etcd", etcd.url, *login)
    etcd.call("auth/user/changepw", name="trainer", password="another")
    first.wait_output("wrong user or password")
    first.wait_training(2)
    assert_unbroken(first)


def test_what_waiting_cannot_mend_is_refused_with_the_remedy(toy, own, tmp_path, authority, login):
    etcd = own(Member(tmp_path, authority=authority)).start().wait_ready().enable_accounts()
    other = Authority(tmp_path / "other")
    url, tls = ("--etcd", etcd.url), authority.options()
    named = authority.options(authority.issue("named", "/CN=trainer"))
    mismatched = authority.options((authority.client[0], other.client[1]))
    for options, message in [
        ((*url, *tls), "give --etcd-user"),
        ((*url, *tls, *login, "--etcd-user", "nobody"), "wrong user or password"),
        ((*url, *tls, *login, "--etcd-user", "reader"), "may read and write the prefix"),
        ((*url, *named, *login), "give an --etcd-cert without one"),
        ((*url, *other.options(), *login), "give its authority as --etcd-cacert"),
        ((*url, *login), "give its authority as --etcd-cacert"),
        ((*url, *tls[:2], *login), "give --etcd-cert and --etcd-key"),
        ((*url, *authority.options(other.client), *login), "from its own authority"),
        ((*url, *mismatched, *login), "a matching pair"),
        ((*url, *tls, "--etcd-cacert", login[-1]), "must be a PEM certificate"),
    ]:
        assert_refused(toy, options, message)


def test_plain_http_to_a_tls_port_is_waited_for_with_the_remedy(toy, own, tmp_path, authority):
    """That looks just like a proxy whose etcd has yet to start."""
    etcd = own(Member(tmp_path, authority=authority)).start().wait_ready()
    node = toy.start("--etcd", f"http://127.0.0.1:{etcd.port}")
    node.wait_output("if it speaks TLS, write https://")
    node.process.terminate()
    node.wait_exit(75)


def test_options_that_cannot_work_are_refused_at_once(toy, tmp_path, authority, login):
    url = ("--etcd", f"127.0.0.1:{free_port()}")
    for options, message in [
        ((*url, *authority.options()), "would not use the certificates"),
        ((*url, "--etcd-cert", authority.client[0]), "--etcd-cert and --etcd-key go together"),
        ((*url, "--etcd-cacert", tmp_path / "missing"), f"cannot read {tmp_path}/missing"),
        ((*url, "--etcd-user", "trainer"), "go together"),
        ((*url, "--etcd-user", f"trainer:{PASSWORD}"), "takes a name alone"),
        ((*url, *login, "--etcd-password-file", "/dev/null"), "/dev/null: a password is"),
        ((*url, f"--etcd-password={PASSWORD}"), "--etcd-password-file"),
        (login, "give --etcd"),
    ]:
        assert_refused(toy, options, message)


def test_a_password_goes_over_plain_http_to_loopback_only(toy, login):
    """In a network of its own, so that nothing is reached if that should fail."""
    alone = ["unshare", "--net", *(["--map-root-user"] if os.getuid() else [])]
    if subprocess.run([*alone, "true"]).returncode:
        pytest.skip("may not make a namespace")
    refused = ["10.99.0.1:2379", "https://10.99.0.1,http://etcd.invalid", "127.0.0.1.invalid"]
    taken = ["localhost:1", "http://127.0.0.9:1", "[::1]:1", "https://10.99.0.1"]
    for urls in refused + taken:
        node = toy.start("--etcd", urls, *login, "--join-timeout", 0.01, prefix=alone)
        node.wait_exit(2 if urls in refused else 75)
        assert ("in clear; give that etcd TLS" in node.output) == (urls in refused)


def test_a_gateway_that_is_off_is_refused_unless_another_member_may_serve(toy, own, tmp_path):
    closed = own(Member(tmp_path, "closed", enable_grpc_gateway=False)).start()
    assert_refused(toy, ("--etcd", closed.url), "enable-grpc-gateway: true")
    later = own(Member(tmp_path, "later"))
    node = toy.start("--etcd", f"{closed.url},{later.url}")
    node.wait_output("waiting for etcd")
    later.start()
    node.wait_training(1)


def test_an_endpoint_that_only_hangs_up_is_waited_for(toy, own):
    def hang_up(*_):
        raise ConnectionResetError

    node = toy.start("--etcd", own(Server(hang_up)).url, "--join-timeout", 1.5)
    node.wait_exit(75)
    assert "TLS; write" not in node.output


def test_a_user_is_no_obstacle_where_etcd_has_no_accounts_yet(toy, own, tmp_path, login):
    etcd = own(Member(tmp_path)).start()
    options = (*PATIENT, "--etcd", etcd.url, *login)
    (node,) = toy.start_group(1, *options)
    etcd.enable_accounts()
    change_members(toy, node, options)


@pytest.mark.slow
def test_three_members_lose_their_leader_stop_and_come_back_empty(toy, own, tmp_path):
    members = [own(Member(tmp_path, f"etcd-{i}")) for i in range(3)]
    for member in members:
        member.start(*members)
    leader = wait_for(
        lambda: next((m for m in members if m.wait_ready().leads()), None), "a leader"
    )
    members.sort(key=lambda member: member is not leader)
    options = ("--nodes", "1:4", "--etcd", ",".join(member.url for member in members))
    first, _ = toy.start_group(2, *options)

    leader.kill()
    first.wait_training(2)
    change_members(toy, first, options)

    before = first.events("generation")[-1]["generation"]
    for member in members:
        member.kill()
    # The gate spares the machine a long run at full speed: ten steps are let through a second.
    deadline = time.monotonic() + OUTAGE_S
    while time.monotonic() < deadline:
        step = first.step + 1
        toy.hold_after(step)
        first.wait_event("step", step=step, world=2)
        time.sleep(0.1)
    assert "an unchanged group trains on meanwhile" in first.output

    for member in members:
        member.wipe()
        member.start(*members)
    first.wait_until(
        lambda: any(e["generation"] > before for e in first.events("generation", world=2)),
        "the group to be entered in etcd again",
    )
    toy.release()
    change_members(toy, first, options)
    toy.check_against_reference()


def test_a_watch_that_begins_in_compacted_history_is_begun_again(toy, own, tmp_path):
    etcd = own(Member(tmp_path)).start().wait_ready()
    replies, watches = [], itertools.count()

    def answer(path, headers, body):
        if path == "/v3/watch" and next(watches) < 2:
            etcd.call("kv/put", key=b64("/elsewhere"))
            etcd.compact()
        return relay(etcd, path, headers, body, lambda line: replies.append(line) or line)

    (node,) = toy.start_group(1, *PATIENT, "--etcd", own(Server(answer)).url)
    wait_for(lambda: str(replies).count("compact_revision") == 2, "two cancelled watches")
    change_members(toy, node, (*PATIENT, "--etcd", etcd.url))


def test_a_full_etcd_is_named_and_waited_for(toy, own, tmp_path):
    etcd = own(Member(tmp_path, quota_backend_bytes=1 << 20)).start()
    options = (*PATIENT, "--etcd", etcd.url)
    first, second = toy.start_group(2, *options)
    ballast = {"key": b64("/ballast"), "value": b64("x" * 200_000)}
    wait_for(lambda: etcd.post("kv/put", ballast).get("code") == 8, "etcd to fill")

    joiner = toy.start(*options)
    joiner.wait_output("it is full (NOSPACE); run etcdctl compact")
    first.wait_training(2)
    second.kill()
    first.wait_output("it is full (NOSPACE)")

    revision = etcd.call("kv/deleterange", key=ballast["key"])["header"]["revision"]
    etcd.call("kv/compaction", revision=revision, physical=True)
    member = etcd.call("maintenance/status")["header"]["member_id"]
    etcd.post("maintenance/defragment", {})
    etcd.post("maintenance/alarm", {"action": "DEACTIVATE", "memberID": member, "alarm": "NOSPACE"})
    joiner.wait_training(2)
    first.wait_output("etcd is answering")
    assert_unbroken(first)


def test_the_reply_shapes_of_3_6(toy, own, tmp_path, login):
    etcd = own(Member(tmp_path)).start().wait_ready().enable_accounts()
    spoiled = set()

    def answer(path, headers, body):
        if "Authorization" in headers and path not in spoiled:
            spoiled.add(path)
            headers["Authorization"] = "expired.1"
        return relay(etcd, path, headers, body, as_of_3_6)

    url = ("--etcd", own(Server(answer)).url)
    assert_refused(toy, url, "give --etcd-user")
    (node,) = toy.start_group(1, *PATIENT, *url, *login)
    for lease in etcd.call("lease/leases")["leases"]:
        etcd.call("lease/revoke", ID=lease["ID"])
    node.wait_event("evicted")
    change_members(toy, node, (*PATIENT, *url, *login))
    assert {"/v3/kv/txn", "/v3/watch"} <= spoiled

    lost = own(Server(lambda *_: (404, {}, [b'{"code":5,"message":"Not Found"}'])))
    assert_refused(toy, ("--etcd", lost.url), "no v3 JSON gateway")


@pytest.mark.parametrize("part", ["body", "headers", "token"])
def test_an_answer_without_bounds_is_cut_off(toy, own, login, part):
    answers = {
        "body": lambda *_: (200, {}, itertools.repeat(b" " * (1 << 20))),
        "headers": lambda *_: (200, {f"X-{i}": "x" * 4000 for i in range(20)}, []),
        "token": lambda *_: (200, {}, [b'{"header":{},"token":"%s"}' % (b"x" * 5000)]),
    }
    node = toy.start("--etcd", own(Server(answers[part])).url, *login)
    node.wait_output("no usable token" if part == "token" else "its answer is too large")


def test_neither_a_proxy_nor_a_host_name_that_does_not_resolve_matters(toy):
    unshare = ["unshare", "--uts", *(["--map-root-user"] if os.getuid() else [])]
    if subprocess.run([*unshare, "true"]).returncode:
        pytest.skip("may not make a namespace")
    rename = 'hostname no-such-host.invalid && exec "$@"'
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        url = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        names = ["http_proxy", "https_proxy", "all_proxy"]
        variables = dict.fromkeys(names + [name.upper() for name in names], url)
        variables |= {"no_proxy": "", "NO_PROXY": "", **toy.variables}
        for name in ("a", "b"):
            command = [*unshare, "sh", "-c", rename, "sh", TOY_BIN / "elastic-agent", toy.job]
            command += ["--work-dir", toy.work, "--nodes", "2", "--node-id", name]
            toy.nodes.append(Node(name, command, toy.work, toy.folder / f"{name}.log", variables))
        toy.nodes[0].wait_training(2)
        assert list(toy.work.glob(".locks/etcd-no-such-host*"))
        toy.check_against_reference()
        assert not select.select([proxy], [], [], 0)[0]


def test_two_jobs_on_one_etcd_do_not_see_each_other(toy, etcd, tmp_path):
    etcd.start_empty()
    options = ("--nodes", "1:4", "--etcd", etcd.url)
    first, _ = toy.start_group(2, *options, "--job-id", "job")
    generations = len(first.events("generation"))
    (tmp_path / "other").mkdir()
    other = Toy(tmp_path / "other")
    try:
        # It has the same node ids, a job id that starts with the first, a death, and an end.
        other.configure(epochs=2)
        other.hold_after(20)
        survivor, victim = (other.start(*options, "--job-id", "job0") for _ in range(2))
        survivor.wait_event("generation", world=2)
        victim.kill()
        other.release()
        survivor.wait_exit()
        other.check_results(epochs=2)
    finally:
        other.close()
    first.wait_training(2)
    assert len(first.events("generation")) == generations
    toy.check_against_reference()
