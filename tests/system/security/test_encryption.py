"""What someone between two hosts can see and do. The hosts are namespaces of the test's own."""

import os
import signal
import subprocess
import sys

import pytest
from harness import SCRIPTS, Etcd, Scripted, assert_unbroken, exported, wait_for
from network import HUB, Network, may_create_namespaces
from oracles import WITH_PYTORCH, needs_pytorch

RELAY_PORT, MARK = 9000, 1
WEIGHT_BYTES = 4 * 1001
HEARTBEAT_BYTES = 23  # one byte, as a record of TLS


class Site:
    """Two hosts, with a relay in the way of every call that a node on the first one makes."""

    def __init__(self, cluster, folder):
        self.cluster, self.wire = cluster, folder / "wire"
        self.wire.mkdir()
        self.network = Network()
        self.first, self.second = self.network.add_host(), self.network.add_host()
        self.etcd = Etcd(folder, HUB, self.network.hub.prefix)
        self.etcd.start_empty()
        command = [
            sys.executable,
            SCRIPTS / "relay.py",
            RELAY_PORT,
            MARK,
            self.wire,
        ]
        self.relay = subprocess.Popen(
            [*self.first.prefix, *map(str, command)], stdout=subprocess.PIPE
        )
        assert self.relay.stdout.readline()
        hosts = f"{{{self.first.address}, {self.second.address}}}"
        rules = f"""add table ip relay
            add chain ip relay calls {{ type nat hook output priority 0; }}
            add rule ip relay calls ip daddr {hosts} meta mark != {MARK} \
                ip protocol tcp redirect to :{RELAY_PORT}"""
        self.first.feed(["nft", "-f", "-"], rules)

    def start(self, host, **variables):
        options = ["--nodes", "2:3", "--etcd", self.etcd.url]
        return self.cluster.start(*options, prefix=host.prefix, **variables)

    def recordings(self):
        return [path.read_bytes() for path in self.wire.glob("*.wire")]

    def flip(self, least_bytes, most_bytes):
        draft = self.wire / "draft"
        draft.write_text(f"{least_bytes} {most_bytes}")
        order = draft.replace(self.wire / "flip")
        wait_for(lambda: not order.exists(), "the relay to change a byte")

    def close(self):
        self.relay.kill()
        self.relay.communicate()
        self.etcd.kill()
        self.network.close()


@pytest.fixture
def site(toy, tmp_path):
    if not may_create_namespaces():
        assert not os.environ.get("CI"), "CI must be able to create network namespaces"
        pytest.skip("needs the right to create network namespaces")
    made = Site(toy, tmp_path)
    yield made
    made.close()


def test_weights_can_be_read_on_the_way_within_a_host_and_not_between_hosts(toy, site):
    holder, other = site.start(site.first), site.start(site.second)
    for host, readable in ((site.second, False), (site.first, True)):
        # Left alone, the holder saves the very weights that it then sends to a joiner.
        holder.wait_training(2)
        other.signal(signal.SIGTERM)
        other.wait_exit(75)
        holder.wait_until(lambda: holder.events("checkpoint", step=holder.step), "its save")
        step, weights = holder.step, exported(toy.work)[-WEIGHT_BYTES:]
        other = site.start(host)
        other.wait_event("restored", source="peer", step=step)
        pieces = [weights[at : at + 16] for at in range(16, WEIGHT_BYTES - 32, 400)]
        recordings = site.recordings()
        assert max(map(len, recordings)) > WEIGHT_BYTES
        assert {any(piece in wire for wire in recordings) for piece in pieces} == {readable}


def test_a_byte_that_is_changed_on_the_way_changes_no_result(toy, site):
    nodes = [site.start(site.first), site.start(site.second)]
    nodes[0].wait_training(2)
    generations = len(nodes[0].events("generation"))

    connections = len(site.recordings())
    site.flip(HEARTBEAT_BYTES, HEARTBEAT_BYTES)
    wait_for(lambda: len(site.recordings()) > connections, "the watcher to call again")
    nodes[0].wait_training(2)
    assert len(nodes[0].events("generation")) == generations

    site.flip(WEIGHT_BYTES // 4, 1 << 16)  # only sums are as long
    nodes[0].wait_until(lambda: len(nodes[0].events("generation")) > generations, "a new group")
    for node in nodes:
        node.wait_training(2)
        assert_unbroken(node)
    assert any("was altered on the way" in node.output for node in nodes)
    toy.check_against_reference()


def test_a_host_with_another_secret_is_refused(site):
    nodes = [site.start(host, ELASTIC_SECRET="a" * 16) for host in (site.first, site.second)]
    nodes[0].wait_training(2)
    stranger = site.start(site.network.add_host(), ELASTIC_SECRET="b" * 16)
    stranger.wait_exit(2)
    assert "the same --secret-file" in stranger.output
    assert not stranger.events("restored")
    nodes[0].wait_training(2)
    assert len(nodes[0].events("generation")) == 1


@needs_pytorch
@pytest.mark.slow
def test_a_script_trains_over_tls_beside_its_own_use_of_openssl(site, tmp_path):
    script = tmp_path / "train.py"
    own_use = "import ssl; context = ssl.create_default_context()\n"
    script.write_text(own_use + (SCRIPTS / "awkward.py").read_text())
    site.cluster = Scripted(tmp_path, script, tmp_path / "last", **WITH_PYTORCH)
    try:
        nodes = [site.start(site.first), site.start(site.second)]
        nodes[0].wait_training(2)
        site.flip(WEIGHT_BYTES // 4, 1 << 16)
        wait_for(lambda: any("was altered" in node.output for node in nodes), "the warning")
        for node in nodes:
            node.wait_event("step", generation=2)
            assert_unbroken(node)
    finally:
        site.cluster.close()
