"""Comparisons as text: for the terminal, and as the manual's Markdown table."""

import importlib.metadata
import os
import platform
import re
import statistics
import subprocess
from collections.abc import Mapping
from pathlib import Path

from harness import OURS, Comparison

PACKAGES = {"torch": "PyTorch", "torchvision": "torchvision", "torchft": "torchft"}


def describe_machine() -> str:
    lscpu = subprocess.check_output(["lscpu"], text=True, env=os.environ | {"LC_ALL": "C"})
    processor = re.search(r"Model name:\s*(.*)", lscpu)[1]
    vectors = [name for name in ("avx2", "avx512f", "avx512_bf16") if name in lscpu.split()]
    memory_kib = int(re.search(r"MemTotal:\s*(\d+)", Path("/proc/meminfo").read_text())[1])
    etcd = subprocess.check_output(["etcd", "--version"], text=True).split()[2]
    installed = {package.name: package.version for package in importlib.metadata.distributions()}
    software = [platform.freedesktop_os_release()["PRETTY_NAME"], f"etcd {etcd}"]
    software += [f"{title} {installed[n]}" for n, title in PACKAGES.items() if n in installed]
    return (
        f"{len(os.sched_getaffinity(0))} cores of {processor} "
        f"({', '.join([platform.machine(), *vectors])}), "
        f"{memory_kib / 2**20:.0f} GiB of memory; {', '.join(software)}"
    )


def _figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:.3g}"


def _spread(comparison: Comparison, name: str) -> str:
    median = f"{_figure(comparison.median(name))} {comparison.unit}".replace(" %", "%")
    if len(comparison.samples[name]) < 2:
        return median
    low, _, high = statistics.quantiles(comparison.samples[name], method="inclusive")
    return f"{median} ({_figure(low)} to {_figure(high)})"


def describe(comparison: Comparison) -> str:
    lines = [comparison.measure]
    for name, samples in comparison.samples.items():
        lines.append(f"  {name:<42}{_spread(comparison, name)}, of {len(samples)}")
    lines.append(f"  ratio to {comparison.best_peer}: {comparison.advantage:.2f}")
    return "\n".join([*lines, *(f"  {note}" for note in comparison.notes)])


def _row(suite: str, comparison: Comparison) -> str:
    peer = comparison.best_peer
    cells = [f"`{suite}`", comparison.measure, _spread(comparison, OURS), peer]
    cells += [_spread(comparison, peer), f"{comparison.advantage:.2f}"]
    cells.append(", ".join(str(len(comparison.samples[name])) for name in (OURS, peer)))
    return f"| {' | '.join(cells)} |"


def table(machine: str, suites: Mapping[str, list[Comparison]]) -> str:
    """A row for each comparison, against its best peer, and then their notes."""
    rows = [(name, comparison) for name, some in suites.items() for comparison in some]
    lines = [
        f"Measured on {machine}.",
        "",
        f"Figures are medians, with quartiles in brackets. A ratio above 1 favours {OURS}.",
        "",
        f"| Suite | Measure | {OURS} | Peer | Its figure | Ratio | Samples |",
        "| --- " * 7 + "|",
        *(_row(*row) for row in rows),
        "",
        *(f"- {c.measure}: {'; '.join(c.notes)}." for _, c in rows if c.notes),
    ]
    return "\n".join(lines) + "\n"
