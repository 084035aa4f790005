"""From the death of one node in three to the first step that the other two commit."""

import functools
import statistics
from collections.abc import Iterator

from contenders import TORCHRUN, Contenders, torchft_if_installed
from harness import OURS, Bench, Comparison, in_turns
from pauses import Pause, kill_pause
from workload import CONVNET

NODES = 3


def _kills(contenders: Contenders, name: str) -> list[Pause]:
    # Each of torchrun's takes seconds, and so does the return of its victim.
    count = 1 if name == TORCHRUN else contenders.bench.rounds(8)
    with contenders.fleet(name, CONVNET, NODES - 1, NODES) as fleet:
        return [kill_pause(fleet, NODES) for _ in range(count)]


def run(bench: Bench) -> Iterator[Comparison]:
    peers = [TORCHRUN, *torchft_if_installed()]
    with Contenders(bench) as contenders:
        turns = {name: functools.partial(_kills, contenders, name) for name in [OURS, *peers]}
        rounds = in_turns(turns, bench.rounds(4))
    kills = {name: [kill for some in rounds[name] for kill in some] for name in rounds}
    step_ms = {name: statistics.median(kill.step_ms for kill in kills[name]) for name in kills}
    for peer in peers:
        yield Comparison(
            f"Kill to the first committed step, {NODES} nodes, {CONVNET.title}",
            "ms",
            {name: [kill.pause_ms for kill in kills[name]] for name in (OURS, peer)},
            notes=[f"a step of {name} takes {step_ms[name]:.0f} ms" for name in (OURS, peer)],
        )
