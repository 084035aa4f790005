"""How a job of many real agents on one machine regroups, and what that asks of etcd.

Usage: scale.py [NODES...]. The workers are the tests' toy, whose steps take a second.
"""

import re
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests/system/support"))
from harness import Etcd, Toy

KILLS = 8
LIMIT_S = 2


def requests(etcd):
    """The calls that etcd has had, other than to keep a lease, and those."""
    counts = re.findall(
        r'grpc_server_started_total{grpc_method="(\w+)".*} (\S+)', etcd.post("metrics", None)
    )
    leases = sum(float(count) for method, count in counts if method == "LeaseKeepAlive")
    return sum(float(count) for _, count in counts) - leases, leases


def kill_one(victim, witness, world):
    """Seconds until the witness has the new generation, and until that commits a step."""
    killed = time.time()
    victim.kill()
    step = witness.wait_until(lambda: witness.events("step", world=world), "a step")[-1]
    formed = witness.events("generation", generation=step["generation"])[0]
    first = witness.events("step", generation=step["generation"])[0]
    return formed["time"] - killed, first["time"] - killed


def idle_rate(etcd, witness, seconds=10):
    """Requests a second of an undisturbed job, and the steps in that time."""
    before, step = requests(etcd), witness.step
    time.sleep(seconds)
    after = requests(etcd)
    return [(after[i] - before[i]) / seconds for i in (0, 1)], witness.step - step


def measure(folder, count):
    toy, etcd = Toy(folder), Etcd(folder)
    toy.configure(epochs=1_000_000, micro_seconds=1)
    etcd.start_empty()
    try:
        options = ["--nodes", f"{count - KILLS}:{count}", "--etcd", etcd.url]
        # So many agents that start at once on a few cores can be silent for seconds.
        nodes = [toy.start(*options, "--heartbeat-timeout", 10) for _ in range(count)]
        witness = nodes[-1]
        witness.wait_training(count)
        (others, leases), steps = idle_rate(etcd, witness)
        times, costs = [], []
        # The oldest node, which would propose, and others from all over the tree.
        for kill, victim in enumerate(nodes[: count - 1 : (count - 1) // KILLS][:KILLS]):
            witness.events.seen = [e for e in witness.events.seen if e["event"] != "step"]
            before = requests(etcd)[0]
            times.append(kill_one(victim, witness, count - kill - 1))
            time.sleep(0.5)  # for any request that follows the first step
            costs.append(requests(etcd)[0] - before)
    finally:
        for node in toy.nodes:
            node.kill()
        etcd.kill()
    formed, stepped = zip(*times, strict=True)
    print(
        f"{count:5}  {statistics.median(formed):6.3f} {max(formed):6.3f}  "
        f"{statistics.median(stepped):6.3f} {max(stepped):6.3f}  {statistics.median(costs):8.0f}  "
        f"{leases:8.1f} {others:7.1f} {steps:6}",
        flush=True,
    )
    # Undisturbed, an agent only renews its lease and reads its view again, each at its own pace.
    return max(formed) <= LIMIT_S and max(costs) <= 2 * count and others <= count / 5 and steps > 0


def main():
    print(f"Seconds from SIGKILL of a node, over {KILLS} kills; and etcd's requests.")
    print("        new generation     first step  requests   a second, undisturbed")
    print("nodes  median    max  median    max    a kill    leases  others  steps")
    passed = True
    for count in map(int, sys.argv[1:] or [16, 32, 64, 128]):
        if count <= KILLS:
            return f"a job needs more than {KILLS} nodes"
        with tempfile.TemporaryDirectory() as folder:
            passed &= measure(Path(folder), count)
    return 0 if passed else f"over {LIMIT_S} s to form a generation, or too many requests"


if __name__ == "__main__":
    sys.exit(main())
