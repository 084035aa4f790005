"""How long elastic-ctl status and report take after 2 million steps.

Usage: age.py [NODES...]. Each node's events take 400 MB among the temporary files. They are timed
as one file, as the first release wrote them, and again once an agent has rotated them.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests/system/support"))
from harness import BIN
from old_runs import write_events

STEPS, RUNS, LIMIT_S = 2_000_000, 5, 2
LIVE_STEPS = 170_000  # as many as a file holds just before it is rotated


def measure(*words):
    """The median seconds of CPU time and of the clock."""
    quiet = [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_WRONLY, 0) for fd in (1, 2)]
    cpu, clock = [], []
    for _ in range(RUNS):
        start = time.monotonic()
        pid = os.posix_spawn(words[0], words, os.environ, file_actions=quiet)
        _, status, usage = os.wait4(pid, 0)
        if status != 0:
            sys.exit(f"{words} failed")
        clock.append(time.monotonic() - start)
        cpu.append(usage.ru_utime + usage.ru_stime)
    return statistics.median(cpu), statistics.median(clock)


def show(work, nodes, state):
    """Returns the most CPU time."""
    for path in list(work.glob("events/n0.*")):
        for node in range(1, nodes):
            shutil.copyfile(path, path.with_name(path.name.replace("n0", f"n{node}")))
    most = 0
    for command in (["status"], ["report", work / "report.html"]):
        cpu, clock = measure(BIN / "elastic-ctl", *command, "--work-dir", work)
        print(f"{nodes} node(s), {state}: {command[0]} {cpu:.2f} s of CPU, {clock:.2f} s in all")
        most = max(most, cpu)
    return most


def rotate(work):
    """Leaves the worst case: a history, and a live file that is full."""
    live = work / "events/n0.jsonl"
    lines = live.read_bytes().splitlines(keepends=True)
    live.write_bytes(b"".join(lines[:-LIVE_STEPS]))
    agent = [BIN / "elastic-agent", "--work-dir", work, "--node-id", "n0", "--no-python", "true"]
    subprocess.run(agent, check=True, capture_output=True)
    (work / "events/n0.jsonl.1").unlink()
    # The agent's own events are of today, and so out of place.
    history = work / "events/n0.jsonl.history"
    kept = [line for line in history.read_bytes().splitlines(keepends=True) if b'"step"' in line]
    history.write_bytes(b"".join(kept))
    live.write_bytes(b"".join(lines[-LIVE_STEPS:]))


def main():
    most = 0
    for nodes in map(int, sys.argv[1:] or [1, 4]):
        with tempfile.TemporaryDirectory() as folder:
            work = Path(folder)
            write_events(work / "events/n0.jsonl", STEPS, 2 * STEPS)
            most = max(most, show(work, nodes, "never rotated"))
            rotate(work)
            most = max(most, show(work, nodes, "rotated"))
    print(f"load average {os.getloadavg()[0]:.1f}")
    if most > LIMIT_S:
        sys.exit(f"that is over {LIMIT_S} s")


if __name__ == "__main__":
    main()
