"""What every suite of the comparison shares: its settings, taking turns, and its results."""

import statistics
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

ROOT = Path(__file__).resolve().parents[1]
PEERS = ROOT / "bench/peers"
OURS = "Elastic Train"

# Without these, glibc gives each large tensor fresh pages, which costs PyTorch up to a third.
KEEP_MEMORY = {
    "GLIBC_TUNABLES": "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=0x400000000"
    ":glibc.malloc.hugetlb=1"
}
GLOO_SETTINGS = KEEP_MEMORY | {"GLOO_SOCKET_IFNAME": "lo"}

Sample = TypeVar("Sample")


class Unavailable(Exception):
    """This machine, or this user, cannot run a suite."""


@dataclass(frozen=True)
class Bench:
    """What a suite is given."""

    build: Path  # the programs are in its bin/, and those only for measuring in its bench/
    scratch: Path  # an empty folder of the suite's own, on the build's disk
    quick: bool  # as little work as shows that the suite runs; the figures mean nothing

    def rounds(self, usual: int) -> int:
        return 1 if self.quick else usual


@dataclass
class Comparison:
    """One measure, with the samples of each contender. A peer may also be a yardstick."""

    measure: str
    unit: str
    samples: Mapping[str, list[float]]  # by contender, with OURS among them
    higher_is_better: bool = False
    notes: list[str] = field(default_factory=list)
    yardstick: str | None = None  # the peer to compare with, even if another is better

    def median(self, contender: str) -> float:
        return statistics.median(self.samples[contender])

    @property
    def best_peer(self) -> str:
        peers = [name for name in self.samples if name != OURS]
        return self.yardstick or (max if self.higher_is_better else min)(peers, key=self.median)

    @property
    def advantage(self) -> float:
        """How many times better our median is than the best peer's."""
        ours, theirs = self.median(OURS), self.median(self.best_peer)
        above, below = (ours, theirs) if self.higher_is_better else (theirs, ours)
        return above / below if below else float("inf")


def in_turns(
    contenders: Mapping[str, Callable[[], Sample]], rounds: int
) -> dict[str, list[Sample]]:
    """Calls each once a round, so that all meet the same drift in the machine's speed."""
    names = list(contenders)
    samples: dict[str, list[Sample]] = {name: [] for name in names}
    for index in range(rounds):
        first = index % len(names)
        for name in names[first:] + names[:first]:
            samples[name].append(contenders[name]())
    return samples
