"""Networks that are cut, between real hosts in namespaces of the test's own."""

import os
import time

import pytest
from harness import Etcd, assert_unbroken, wait_for
from network import HUB, Network, listeners, may_create_namespaces

TIMEOUT_S = 1


@pytest.fixture
def site(toy, tmp_path):
    """Starts nodes that each have a host, and gives them by rank."""
    if not may_create_namespaces():
        assert not os.environ.get("CI"), "CI must be able to create network namespaces"
        pytest.skip("needs the right to create network namespaces")
    network = Network()
    etcd = Etcd(tmp_path, HUB, network.hub.prefix)
    etcd.start_empty()

    def start(count, nodes="2:8", more=()):
        options = ["--nodes", nodes, "--etcd", etcd.url, "--heartbeat-timeout", TIMEOUT_S, *more]
        for _ in range(count):
            host = network.add_host()
            toy.start(*options, prefix=host.prefix).host = host
        for node in toy.nodes:
            node.wait_training(len(toy.nodes))
        by_name = {node.name: node for node in toy.nodes}
        return [by_name[name] for name in toy.nodes[0].events("generation")[-1]["members"]]

    start.network = network
    yield start
    etcd.kill()
    network.close()


def addresses(nodes):
    return [node.host.address for node in nodes]


def members(node):
    return set(node.events("generation")[-1]["members"])


def wait_until_settled(nodes, world):
    """Waits for one generation of `world` to train through several heartbeat timeouts.

    A cycle of eviction and rejoining would never let it. Returns that generation's nodes.
    """

    def settled():
        for node in nodes:
            steps = node.events("step")
            last = steps[-1]
            first = next(step for step in steps if step["generation"] == last["generation"])
            fresh = time.time() - last["time"] < TIMEOUT_S
            if fresh and last["world"] == world and last["time"] - first["time"] > 4 * TIMEOUT_S:
                return [other for other in nodes if other.name in members(node)]
        time.sleep(0.1)
        return None

    return wait_for(settled, f"a lasting group of {world}")


def mend_and_check(toy, nodes):
    for node in nodes:
        node.host.mend()
    for node in nodes:
        node.wait_training(len(nodes))
        assert len(node.worker_pids) == 1
        assert not node.events("restored", source="checkpoint")
    toy.check_against_reference()


@pytest.mark.parametrize("direction", ["both", "in", "out"])
@pytest.mark.slow
def test_a_node_that_is_cut_off_from_its_peers_is_the_one_to_go(toy, site, direction):
    # Rank 0 is the oldest, so it is also the first to have its say.
    lost, *others = nodes = site(4)
    lost.host.block(addresses(others), direction)
    assert wait_until_settled(nodes, 3) == others
    assert f"node {lost.name} is cut off from node" in str(others[0].events("generation"))
    assert "check the network" in lost.events("evicted")[-1]["reason"]
    mend_and_check(toy, nodes)


@pytest.mark.parametrize(
    ("also_peers", "direction"), [(False, "both"), (False, "in"), (True, "both")]
)
@pytest.mark.slow
def test_a_node_that_is_cut_off_from_etcd(toy, site, also_peers, direction):
    lost, *others = nodes = site(3)
    lost.host.block([HUB, *(addresses(others) if also_peers else [])], direction)
    assert wait_until_settled(nodes, 2) == others
    reason = "was silent" if also_peers else "cannot reach etcd"
    assert any(
        f"node {lost.name} " in e["reason"] and reason in e["reason"]
        for e in others[0].events("generation")
    )
    for node in others:
        assert_unbroken(node)
    mend_and_check(toy, nodes)


@pytest.mark.parametrize("verdict", ["drop", "meta l4proto tcp reject with tcp reset"])
@pytest.mark.slow
def test_one_cut_link_costs_one_of_its_ends(toy, site, verdict):
    nodes = site(3)
    nodes[0].host.block(addresses(nodes[1:2]), "in", verdict)
    nodes[1].host.block(addresses(nodes[:1]), "in", verdict)
    assert nodes[2] in wait_until_settled(nodes, 2)
    mend_and_check(toy, nodes)


@pytest.mark.slow
def test_a_cut_link_that_only_the_workers_use_is_found(toy, site):
    # Ranks 3 and 7 are parent and child, and too far apart to be neighbours for heartbeats.
    for count in range(1, 9):
        nodes = site(1, "1:8")
        assert len(nodes) == count
    nodes[3].host.block(addresses(nodes[7:]))
    group = wait_until_settled(nodes, 7)
    assert set(nodes) - set(group) < {nodes[3], nodes[7]}
    mend_and_check(toy, nodes)


@pytest.mark.parametrize("verdict", ["drop", "reject with tcp reset"])
@pytest.mark.slow
def test_a_node_whose_workers_port_is_blocked_is_left_out(toy, site, verdict):
    lost, *others = site(3, more=("--hang-timeout", 4))
    ((_, port),) = listeners(lost.worker_pids[0])
    lost.host.block_port(port, verdict)
    assert "check the network" in lost.wait_event("evicted")["reason"]
    for node in others:
        node.wait_training(2)
    mend_and_check(toy, [lost, *others])


def test_of_two_halves_one_goes_on(toy, site):
    nodes = site(5)
    for node in nodes[:2]:
        node.host.block(addresses(nodes[2:]))
    assert wait_until_settled(nodes, 3) == nodes[2:]
    mend_and_check(toy, nodes)


@pytest.mark.slow
def test_newcomers_that_cannot_reach_the_only_holder_do_not_displace_it(toy, site):
    (holder,) = site(1, "1:3")
    holder.host.block(["10.99.0.2", "10.99.0.3"])
    options = holder.process.args[holder.process.args.index("--nodes") :]
    for _ in range(2):
        host = site.network.add_host()
        toy.start(*options, prefix=host.prefix).host = host
    for node in toy.nodes[1:]:
        node.wait_event("evicted")
    assert wait_until_settled([holder], 1) == [holder]
    assert_unbroken(holder)
    mend_and_check(toy, toy.nodes)
