"""An agent's probes and metrics."""

import contextlib
import json
import os
import re
import shutil
import signal
import socket
import subprocess
from urllib.parse import urlsplit

import pytest
from harness import DATA, ROOT, free_port, wait_for
from network import Network, may_create_namespaces
from web import AWKWARD, HTTP, get, url_of

RULES = ROOT / "deploy/prometheus/alerts.yml"
needs_promtool = pytest.mark.needs("promtool")


def promtool(*words, text=None):
    done = subprocess.run(["promtool", *words], input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def samples(node):
    """By name and the labels that follow the node's own."""
    pattern = r'^elastic_train_(\w+){job_id="(?:\\.|[^"])*",node_id="(?:\\.|[^"])*"(.*)} (\S+)$'
    found = re.findall(pattern, get(node, "metrics")[1], re.MULTILINE)
    return {name + labels: float(value) for name, labels, value in found}


def wait_probe(node, code):
    node.wait_until(lambda: get(node, "readyz")[0] == code, f"/readyz to give {code}")
    assert get(node, "healthz") == (200, "ok\n")


@pytest.mark.threads
def test_a_node_is_healthy_throughout_and_ready_while_it_holds_state_or_stands_by(toy, etcd):
    options = ("--nodes", 2, "--etcd", etcd.url, *HTTP)
    first = toy.start(*options)
    wait_probe(first, 503)
    etcd.start_empty()
    first.wait_output("waiting for more nodes")
    wait_probe(first, 503)
    second = toy.start(*options)
    wait_probe(second, 200)
    spare = toy.start(*options)
    wait_probe(spare, 200)
    assert not spare.events("generation")
    assert json.loads(get(spare, "dashboard.json")[1])["step"] > 0
    spare.kill()
    second.kill()
    first.wait_until(lambda: json.loads(get(first, "status")[1])["state"] == "waiting", "the wait")
    wait_probe(first, 200)  # it holds the state, so a disruption budget must count it
    first.signal(signal.SIGTERM)
    first.wait_exit(75)


@needs_promtool
def test_the_metrics_follow_a_run_with_a_kill(toy):
    toy.configure(epochs=1_000_000, every_steps=50)
    options = ("--nodes", "1:2", "--job-id", AWKWARD)
    node = toy.start(*options, *HTTP, name=AWKWARD)
    node.wait_training(1)
    victim = toy.start(*options)
    node.wait_training(2)
    victim.kill()
    node.wait_training(1)
    toy.hold_after(last := (node.step // 50 + 10) * 50 + 25)
    node.wait_until(lambda: samples(node).get("step") == last, "the metrics to catch up")
    now = samples(node)
    steps = node.events("step")
    assert now["steps_total"] == len(steps)
    assert now["samples_total"] == sum(step["samples"] for step in steps)
    assert now["loss"] == pytest.approx(steps[-1]["loss"])
    assert now['nodes,role="member"'] == now["recoveries_total"] == now["etcd_up"] == 1
    assert now['pause_seconds_count,cause="join"'] == 1
    after = next(i for i, step in enumerate(steps) if step["generation"] == steps[-1]["generation"])
    gap = steps[after]["time"] - steps[after - 1]["time"]
    assert 0 <= now['pause_seconds_sum,cause="recovery"'] <= gap + 0.5
    assert 0 < now["goodput_ratio"] <= 1
    assert now["checkpoint_step"] % 50 == 0 < now["checkpoint_age_seconds"]
    text = get(node, "metrics")[1]
    assert f"node_id={json.dumps(AWKWARD)}" in text
    promtool("check", "metrics", text=text)
    names = {"elastic_train_" + key.partition(",")[0] for key in now}
    assert set(re.findall(r"elastic_train_\w+", RULES.read_text())) <= names


@needs_promtool
def test_the_alert_rules_fire_for_a_sick_job_only():
    promtool("check", "rules", RULES)
    promtool("test", "rules", DATA / "alerts-test.yml")


def test_it_is_read_only_and_idle_clients_hold_up_nothing(toy):
    (node,) = toy.start_group(1, *HTTP)
    assert get(node, "", method="POST")[0] == 405
    assert get(node, "../.locks/secret")[0] == 404
    assert get(node, "", method="HEAD") == (200, "")
    address = urlsplit(url_of(node))
    idle = [socket.create_connection((address.hostname, address.port)) for _ in range(8)]
    idle[0].sendall(b"GET /metrics HTTP/1.1\r\nHost:")
    idle[1].sendall(bytes(range(256)))
    wait_for(lambda: get(node, "readyz")[0] == 200, "readiness")
    node.wait_training(1)
    node.signal(signal.SIGTERM)
    node.wait_exit(75)
    for client in idle:
        client.close()


OPEN, GUARDED = ("healthz", "readyz", "metrics"), ("", "status", "dashboard.json", "other")


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_other_machines_get_only_probes_and_metrics_without_the_token(toy):
    if not may_create_namespaces():
        assert not os.environ.get("CI"), "CI must be able to create network namespaces"
        pytest.skip("needs the right to create network namespaces")
    with contextlib.closing(Network()) as network:
        host = network.add_host()

        def curl(caller, address, path, *options):
            command = ["curl", "-s", "--noproxy", "*", "-w", "%{http_code}", *options]
            command.append(f"http://{address}:9400/{path}")
            text = subprocess.run([*caller.prefix, *command], capture_output=True, text=True).stdout
            return int(text[-3:]), text[:-3]

        def outside(path, *options):
            return curl(network.hub, host.address, path, *options)

        node = toy.start("--http", ":9400", prefix=host.prefix)
        node.wait_until(lambda: outside("readyz")[0] == 200, "readiness")
        for path in OPEN:
            code, text = outside(path)
            assert code == 200
            assert str(toy.folder) not in text
        assert [outside(path)[0] for path in GUARDED] == [401] * 4
        assert outside("status", "-H", "Host: localhost")[0] == 401
        # As a service mesh's proxy calls, and as a forwarded port does.
        mesh = ("--interface", "127.0.0.6", "-H", "Host: localhost")
        assert curl(host, host.address, "status", *mesh)[0] == 401
        assert curl(host, "localhost", "status")[0] == 200

        path = toy.work / ".locks/http-token"
        token, secret = path.read_text(), (toy.work / ".locks/secret").read_text()
        assert path.stat().st_mode & 0o777 == 0o600
        assert str(path) in node.output
        assert token not in node.output
        assert outside("dashboard.json", "--oauth2-bearer", token)[0] == 200
        # A browser is asked for it only where it would not cross the network in clear.
        browser = ("--anyauth", "--user", f"anyone:{token}")
        assert outside("", *browser)[0] == 401
        for safe in ("X-Forwarded-Proto: https", "Forwarded: proto=https", "Host: localhost"):
            assert outside("", *browser, "-H", safe)[0] == 200
        for wrong in (token[:-1], token + "0", secret):
            assert outside("status", "--oauth2-bearer", wrong)[0] == 401


def test_another_name_or_a_proxy_needs_the_token_on_loopback_too(toy, tmp_path):
    token, path = "a token of the user's own", tmp_path / "token"
    path.write_text(token + "\n")
    (node,) = toy.start_group(1, *HTTP, "--http-token-file", path)
    for host in ("localhost:8000", "[::1]:8000", "127.0.0.1"):
        assert get(node, "", headers={"Host": host})[0] == 200
    strangers = [{"Host": name} for name in ("example.invalid:80", "127.0.0.1.invalid", "[", "")]
    for headers in (*strangers, {"X-Forwarded-For": "10.99.0.1"}):
        assert get(node, "", headers=headers)[0] == 401
        assert get(node, "", headers=headers | {"Authorization": "Basic ="})[0] == 401
        assert get(node, "", headers=headers | {"Authorization": f"Bearer {token}"})[0] == 200

    for secret in [(path, "--secret-file", path), (toy.work / ".locks/secret",)]:
        same = toy.start(*HTTP, "--http-token-file", *secret)
        same.wait_exit(2)
        assert "holds the job's secret" in same.output


def test_a_bad_or_busy_address_is_refused(toy):
    with socket.create_server(("127.0.0.1", port := free_port())):
        for address, complaint in [
            ("9400", "expected ADDR:PORT"),
            ("127.0.0.1:65536", "expected ADDR:PORT"),
            ("name:9400", "is not an IP address"),
            (f"localhost:{port}", "already in use"),
        ]:
            node = toy.start("--http", address)
            node.wait_exit(2)
            assert f"--http {address}: " in node.output
            assert complaint in node.output
