"""Hosts of a test's own: network namespaces on a bridge, which end with the test's processes."""

import subprocess
from pathlib import Path

from harness import wait_for

HUB = "10.99.0.254"


def may_create_namespaces():
    return subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode == 0


def listeners(pid):
    """The TCP addresses on which a process listens."""
    own = {path.readlink().name for path in Path(f"/proc/{pid}/fd").iterdir() if path.exists()}
    found = []
    for table in ("tcp", "tcp6"):
        for line in Path(f"/proc/{pid}/net/{table}").read_text().splitlines()[1:]:
            _, local, _, state, *rest = line.split()
            if state == "0A" and f"socket:[{rest[5]}]" in own:
                host, port = local.split(":")
                found.append((".".join(map(str, bytes.fromhex(host)[::-1])), int(port, 16)))
    return found


class Host:
    """A namespace that lasts until its keeper's input is closed."""

    def __init__(self, address):
        self.address = address
        self.keeper = subprocess.Popen(["unshare", "--net", "cat"], stdin=subprocess.PIPE)
        ours, theirs = Path("/proc/self/ns/net"), Path(f"/proc/{self.keeper.pid}/ns/net")
        wait_for(lambda: theirs.readlink() != ours.readlink(), "a new network namespace")
        self.prefix = ["nsenter", f"--net={theirs}"]
        self.ip("link set lo up")
        self.mend()

    def ip(self, *commands):
        self.feed(["ip", "-batch", "-"], "\n".join(commands))

    def feed(self, command, text):
        subprocess.run([*self.prefix, *command], input=text + "\n", text=True, check=True)

    def block(self, others, direction="both", verdict="drop"):
        """Stops packets that come `in` from those addresses, go `out` to them, or both."""
        addresses = "{" + ", ".join(others) + "}"
        rules = {"in": f"incoming ip saddr {addresses}", "out": f"outgoing ip daddr {addresses}"}
        for name, rule in rules.items():
            if direction in (name, "both"):
                self.feed(["nft", "-f", "-"], f"add rule ip cuts {rule} {verdict}")

    def block_port(self, port, verdict="drop"):
        self.feed(["nft", "-f", "-"], f"add rule ip cuts incoming tcp dport {port} {verdict}")

    def mend(self):
        script = """flush ruleset
            add table ip cuts
            add chain ip cuts incoming { type filter hook input priority 0; }
            add chain ip cuts outgoing { type filter hook output priority 0; }"""
        self.feed(["nft", "-f", "-"], script)

    def close(self):
        self.keeper.communicate()


class Network:
    """The hub is where etcd runs."""

    def __init__(self):
        self.hub = Host(HUB)
        # Without an address of its own, a bridge takes on a new port's, and hosts that have cached
        # the old one cannot reach it for half a minute.
        bridge = "link add hub address 02:00:00:00:00:fe type bridge"
        self.hub.ip(bridge, f"addr add {HUB}/24 dev hub", "link set hub up")
        self.hosts = []

    def add_host(self):
        number = len(self.hosts) + 1
        host = Host(f"10.99.0.{number}")
        self.hosts.append(host)
        self.hub.ip(
            f"link add port{number} type veth peer name eth netns {host.keeper.pid}",
            f"link set port{number} master hub up",
        )
        host.ip(f"addr add {host.address}/24 dev eth", "link set eth up")
        return host

    def close(self):
        for host in (*self.hosts, self.hub):
            host.close()
