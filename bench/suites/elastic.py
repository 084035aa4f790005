"""What two nodes of one thread lose beside one process of two, for us and for DDP over Gloo."""

import contextlib
import dataclasses
import functools
import signal
import statistics
import time
from collections.abc import Iterator

from contenders import processes_naming
from fleet import wait_for
from harness import GLOO_SETTINGS, OURS, Bench, Comparison, in_turns
from pauses import gaps_ms
from trainers import Trainer, Work, first_cores, start_ours, start_torch, torch_command, write_job

WORK = Work("ResNet-18", "resnet18", batch=256, micro=64)
DDP = "DDP over Gloo"


def _each_core() -> list[set[int]]:
    cores = sorted(first_cores(2))
    return [{cores[0]}, {cores[-1]}]


def _our_nodes(bench: Bench) -> Trainer:
    folder = bench.scratch / f"nodes-{time.monotonic_ns()}"
    command = [bench.build / "bin/elastic-agent", write_job(bench.scratch, WORK), "--nodes", 2]
    command += ["--device", "cpu", "--threads", 1, "--work-dir", folder]
    commands = [[*command, "--node-id", name] for name in "ab"]
    return Trainer(commands, folder / "events/a.jsonl", _each_core())


def _their_ranks(bench: Bench) -> Trainer:
    stem = bench.scratch / f"ddp-{time.monotonic_ns()}"
    half = dataclasses.replace(WORK, batch=WORK.batch // 2, micro=WORK.batch // 2)
    logs = [stem.with_suffix(f".{rank}") for rank in range(2)]
    group = {"init_method": stem.as_uri(), "world_size": 2}
    commands = [
        torch_command(half, log, channels_last=True, ddp=group | {"rank": rank})
        for rank, log in enumerate(logs)
    ]
    return Trainer(commands, logs[0], _each_core(), **GLOO_SETTINGS)


def _step_ms(bench: Bench, trainer: Trainer) -> float:
    """Lets it take a turn, and stops it."""
    warm_up, count = (0, 2) if bench.quick else (2, 10)
    before = len(trainer.events("step"))
    trainer.signal(signal.SIGCONT)
    wait_for(lambda: len(trainer.events("step")) >= before + count, f"{count} steps")
    trainer.signal(signal.SIGSTOP)
    return statistics.median(gaps_ms(trainer.events("step")[before + warm_up :]))


def _our_nodes_step_ms(bench: Bench) -> float:
    """These start anew for each turn, since agents that are stopped lose their leases."""
    with _our_nodes(bench) as trainer:
        step_ms = _step_ms(bench, trainer)
    wait_for(lambda: not processes_naming(bench.scratch / "nodes"), "etcd to end")
    return step_ms


def run(bench: Bench) -> Iterator[Comparison]:
    starters = {
        (OURS, 1): lambda: start_ours(bench, WORK, 2),
        (DDP, 1): lambda: start_torch(bench, WORK, 2, channels_last=True, micro=WORK.batch),
        (DDP, 2): lambda: _their_ranks(bench),
    }
    turns = {(OURS, 2): functools.partial(_our_nodes_step_ms, bench)}
    with contextlib.ExitStack() as stack:
        for key, start in starters.items():
            trainer = stack.enter_context(start())
            trainer.step_seconds(0)
            turns[key] = functools.partial(_step_ms, bench, trainer)
        steps = in_turns(turns, bench.rounds(5))
    ratios = {
        name: [100 * two / one for one, two in zip(steps[name, 1], steps[name, 2], strict=True)]
        for name in (OURS, DDP)
    }
    notes = [
        f"{name}: {statistics.median(steps[name, 1]):.0f} ms in one process, "
        f"{statistics.median(steps[name, 2]):.0f} ms in two"
        for name in ratios
    ]
    measure = f"A step on 2 nodes of 1 thread, against 1 process of 2, {WORK.title}"
    yield Comparison(measure, "%", ratios, notes=notes)
