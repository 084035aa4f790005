"""The bytes and the time of an undisturbed step over shaped links, beside DDP's and torchft's."""

import dataclasses
import statistics
from collections.abc import Iterator, Mapping

import shaped
from harness import KEEP_MEMORY, OURS, Bench, Comparison
from shaped import DDP, NODES, WARM_UP, Training

TRANSFORMER = Training(width=384, depth=6, context=128, micro_batch=8, pinned=True)
VOCABULARIES = {
    "dense layers only": 0,
    "with an embedding of 256 tokens": 256,
    "with an embedding of 12,288 tokens": 12288,  # its share of the parameters is GPT-2's
}


def _rounds(bench: Bench, training: Training, count: int) -> list[list[dict]]:
    """Of each node, after the warm-up."""
    training = dataclasses.replace(training, systems=[OURS, *shaped.peers()])
    with shaped.start(bench, training, **KEEP_MEMORY) as fleet:
        return [rounds[WARM_UP:] for rounds in fleet.next_steps(WARM_UP + bench.rounds(count))]


def _compare(measure: str, unit: str, samples: Mapping[str, list[float]]) -> Comparison:
    notes = []
    for name in [OURS, *(peer for peer in samples if peer not in (OURS, DDP))]:
        ratios = [a / b for a, b in zip(samples[name], samples[DDP], strict=True)]
        notes.append(f"{name} takes {statistics.median(ratios):.3f} times DDP's")
        if len(ratios) > 1:
            low, _, high = statistics.quantiles(ratios, method="inclusive")
            notes[-1] += f" ({low:.3f} to {high:.3f})"
    return Comparison(measure, unit, samples, notes=notes, yardstick=DDP)


def run_bytes(bench: Bench) -> Iterator[Comparison]:
    for title, vocabulary in list(VOCABULARIES.items())[: 1 if bench.quick else None]:
        training = dataclasses.replace(TRANSFORMER, vocabulary=vocabulary, micro_batch=1, gbits=10)
        training = training.sized_for(bench)
        nodes = _rounds(bench, training, 5)
        samples = {
            name: [
                statistics.mean(step["sent"][name] for step in steps) / training.parameters
                for steps in zip(*nodes, strict=True)
            ]
            for name in sorted(nodes[0][0]["sent"])
        }
        measure = f"Sent in a step by each of {NODES} nodes, {training.title}, {title}"
        yield _compare(measure, "bytes a parameter", samples)


def _time(bench: Bench, gbits: float) -> Comparison:
    training = dataclasses.replace(TRANSFORMER, gbits=gbits).sized_for(bench)
    rounds = _rounds(bench, training, 16)[0]
    names = sorted(rounds[0]["seconds"])
    samples = {name: [1e3 * each["seconds"][name] for each in rounds] for name in names}
    return _compare(f"A step on {NODES} nodes, {training.title}, {gbits} Gbit/s", "ms", samples)


def run_slow_links(bench: Bench) -> Iterator[Comparison]:
    yield _time(bench, 1)


def run_fast_links(bench: Bench) -> Iterator[Comparison]:
    yield _time(bench, 10)
