"""The others' longest step while a third node joins over 1 Gbit/s.

Three nodes may share two cores. So the model sleeps where a GPU would compute, the joiner has built
its model before the measuring begins, and it runs at a low priority until it has a share.
"""

import dataclasses
import itertools
import statistics
from collections.abc import Iterator
from dataclasses import dataclass

import shaped
from harness import OURS, Bench, Comparison
from pauses import gaps_ms
from shaped import NODES, WARM_UP, ShapedFleet, Training

# Six micro-batches divide evenly among two nodes and among three.
TRANSFORMER = Training(
    width=512, depth=6, context=8, micro_batches=6, fused=True, pinned=True, joiner_niceness=10
)
TENFOLD = dataclasses.replace(TRANSFORMER, width=1024, depth=15)
# A node's sleep in a step, over the time that DDP's bytes take on its link. This leaves the links
# about half idle.
SLEEP_OVER_SENDING = 1
CALM_STEPS = 4


@dataclass(frozen=True)
class Join:
    usual_ms: float  # on two nodes, just before
    longest_calm_ms: float
    sent_bytes: float  # in a usual step
    steps_ms: list[float]  # from the release to the joiner's third step with a share
    learning_events: int


def _with_sleep(training: Training) -> Training:
    sending_s = 32 * training.parameters / (1e9 * training.gbits)
    own = training.micro_batches / NODES
    return dataclasses.replace(training, sleep_s=SLEEP_OVER_SENDING * sending_s / own)


def _slowest_ms(nodes: list[list[dict]]) -> list[float]:
    return [max(gaps) for gaps in zip(*map(gaps_ms, nodes), strict=False)]


def _join(fleet: ShapedFleet, warm_up: int) -> Join:
    holders, joiner = fleet.nodes[:], fleet.prepare_joiner()
    calm = [steps[warm_up - 1 :] for steps in fleet.next_steps(warm_up + CALM_STEPS)]
    fleet.join(joiner)
    calm_ms = [gap for steps in calm for gap in gaps_ms(steps)]
    first = holders[0].steps().index(calm[0][-1])
    join = Join(
        usual_ms=statistics.median(calm_ms),
        longest_calm_ms=max(calm_ms),
        sent_bytes=statistics.median(b["sent"] - a["sent"] for a, b in itertools.pairwise(calm[0])),
        steps_ms=_slowest_ms([node.steps()[first:] for node in holders]),
        learning_events=len(fleet.agent_events(joiner, "learning")),
    )
    fleet.kill(joiner)
    return join


def _note(join: Join, training: Training) -> str:
    busy = 8 * join.sent_bytes / (1e6 * training.gbits * join.usual_ms)
    steps = ", ".join(f"{step_ms / join.usual_ms:.2f}" for step_ms in join.steps_ms)
    return (
        f"a usual step takes {join.usual_ms:,.0f} ms, with the links {1 - busy:.0%} idle, and "
        f"those of the join {steps} times that, with {join.learning_events} `learning` events"
    )


def _compare(bench: Bench, training: Training, rounds: int) -> Comparison:
    training = _with_sleep(training).sized_for(bench)
    with shaped.start(bench, training) as fleet:
        joins = [_join(fleet, 1 if index else WARM_UP) for index in range(bench.rounds(rounds))]
    samples = {
        OURS: [max(join.steps_ms) / join.usual_ms for join in joins],
        "the longest undisturbed step": [join.longest_calm_ms / join.usual_ms for join in joins],
    }
    measure = f"Longest step while a node joins, {training.title}, {training.gbits} Gbit/s"
    return Comparison(measure, "usual steps", samples, notes=[_note(j, training) for j in joins])


def run(bench: Bench) -> Iterator[Comparison]:
    yield _compare(bench, TRANSFORMER, rounds=3)


def run_tenfold(bench: Bench) -> Iterator[Comparison]:
    yield _compare(bench, TENFOLD, rounds=1)
