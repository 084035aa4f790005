"""Hosts with links of a set speed: network namespaces on a bridge, which end with this process."""

import contextlib
import shutil
import subprocess
from pathlib import Path

from harness import Unavailable

INTERFACE = "eth0"
# More than TCP keeps in flight. A dropped packet would be sent again, and counted twice.
QUEUE_BYTES = 64 << 20
BURST_S = 1e-3


def address_of(host: int) -> str:
    return f"10.88.0.{host + 1}"


def sent_bytes(pid: int | str = "self") -> int:
    """All that has left the host of that process."""
    for line in Path(f"/proc/{pid}/net/dev").read_text().splitlines():
        name, _, counters = line.partition(":")
        if name.strip() == INTERFACE:
            return int(counters.split()[8])
    raise LookupError(f"process {pid} has no interface {INTERFACE}")


def _find(program: str) -> str:
    """An ordinary user's PATH often lacks /usr/sbin."""
    if found := shutil.which(program) or shutil.which(program, path="/usr/sbin"):
        return found
    raise Unavailable(f"shaped links need the program {program}")


class _Namespace:
    """Lasts until its keeper's input is closed."""

    def __init__(self, cleanup: contextlib.ExitStack):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [_find("unshare"), "--net", "sh", "-c", "echo; exec cat"]
        keeper = cleanup.enter_context(subprocess.Popen(command, text=True, **pipes))
        if not keeper.stdout.readline():
            raise Unavailable(
                "shaped links need the right to make network namespaces; run as root, or under "
                f"`unshare --map-root-user` ({keeper.stderr.read().strip()})"
            )
        self.pid = keeper.pid
        self.prefix = [_find("nsenter"), f"--net=/proc/{keeper.pid}/ns/net"]
        self.run("ip link set lo up")

    def run(self, line: str) -> None:
        program, *words = line.split()
        command = [*self.prefix, _find(program), *words]
        result = subprocess.run(command, stderr=subprocess.PIPE, text=True)
        if result.returncode:
            raise Unavailable(f"shaped links need `{line}`, which says: {result.stderr.strip()}")


class Links:
    """A context manager. Each host can send `gbits` a second, and receive as much meanwhile."""

    def __init__(self, gbits: float):
        bits = gbits * 1e9
        self._shaper = (
            f"root tbf rate {bits:.0f} burst {bits / 8 * BURST_S:.0f} limit {QUEUE_BYTES}"
        )
        self._hosts = 0

    def __enter__(self) -> "Links":
        with contextlib.ExitStack() as cleanup:
            self._hub = _Namespace(cleanup)
            self._hub.run("ip link add name hub up type bridge")
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_) -> None:
        self._cleanup.close()

    def add_host(self) -> list[str]:
        """Hosts count from 0. Returns the words that make a command run on the new one."""
        host, port = _Namespace(self._cleanup), f"port{self._hosts}"
        peer = f"peer name {INTERFACE} netns {host.pid}"
        self._hub.run(f"ip link add name {port} master hub up type veth {peer}")
        host.run(f"ip address add {address_of(self._hosts)}/24 dev {INTERFACE}")
        host.run(f"ip link set {INTERFACE} up")
        # A queue shapes only what leaves, so the bridge's end shapes what the host receives.
        host.run(f"tc qdisc add dev {INTERFACE} {self._shaper}")
        self._hub.run(f"tc qdisc add dev {port} {self._shaper}")
        self._hosts += 1
        return host.prefix
