"""Saving and restoring ResNet-50's weights and momentum, which are 205 MB, on one rank."""

import itertools
import os
import shutil
import signal
import subprocess
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import torch
from fleet import wait_for
from harness import OURS, Bench, Comparison, in_turns
from peers.torch_training import build_model
from torch.distributed import checkpoint as dcp
from torch.distributed.checkpoint.staging import DefaultStager, StagingOptions
from trainers import Trainer, Work, first_cores, write_job

WORK = Work("ResNet-50", "resnet50", 32, 1000, 4, 4)
STEPS_BETWEEN_SAVES = 20  # enough for one to finish before the next is due
BARE = "memcpy, and a raw write with fsync"
DCP = "torch.distributed.checkpoint"


@dataclass(frozen=True)
class Save:
    stall_ms: float
    durable_ms: float


def _ms(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return 1e3 * (time.perf_counter() - began)


def _our_save(trainer: Trainer) -> Save:
    """Unlike the others, this one shares the machine with the training that goes on."""
    count = len(trainer.events("checkpoint"))
    trainer.signal(signal.SIGCONT)
    saved = wait_for(lambda: trainer.events("checkpoint")[count:], "a checkpoint")[0]
    trainer.step_seconds(0.3)  # so that it is not stopped while it removes the older ones
    step = trainer.events("step")[saved["step"] - 1]
    return Save(saved["stall_ms"], 1e3 * (saved["time"] - step["time"]))


def _bare_save(source: bytes, copy: memoryview, path: Path) -> Save:
    def write():
        with path.with_suffix(".new").open("wb") as file:
            file.write(copy)
            file.flush()
            os.fsync(file.fileno())

    save = Save(_ms(lambda: copy.__setitem__(slice(None), source)), _ms(write))
    path.with_suffix(".new").replace(path)
    return save


def _their_save(state: dict, stager: DefaultStager, folder: Path) -> Save:
    new = folder.with_suffix(".new")
    began = time.perf_counter()
    future = dcp.async_save(state, checkpoint_id=new, async_stager=stager, no_dist=True)
    stall_ms = 1e3 * (time.perf_counter() - began)
    future.result()
    save = Save(stall_ms, 1e3 * (time.perf_counter() - began))
    shutil.rmtree(folder, ignore_errors=True)
    new.rename(folder)
    return save


def _their_state() -> dict[str, torch.Tensor]:
    model = build_model(WORK.model, WORK.classes)
    momenta = ((f"momentum.{n}", torch.rand_like(p)) for n, p in model.named_parameters())
    return dict(itertools.chain(model.state_dict().items(), momenta))


def _saves(bench: Bench, state: dict, size: int) -> dict[str, list[Save]]:
    """The first of each also makes its buffer.

    All remove the old files only afterwards. Pages that were just freed are much quicker to fill.
    """
    work_dir = bench.scratch / "ours"
    command = [bench.build / "bin/elastic-train", write_job(bench.scratch, WORK), "--threads", 1]
    command += ["--device", "cpu", "--work-dir", work_dir]
    command += ["--set", f"checkpoint.every_steps={STEPS_BETWEEN_SAVES}"]
    source, copy = os.urandom(size), memoryview(bytearray(size))
    stager = DefaultStager(StagingOptions(False, False, False, False))  # it keeps its buffers
    with Trainer([command], work_dir / "events/local.jsonl", [first_cores(2)]) as trainer:
        turns = {
            OURS: lambda: _our_save(trainer),
            BARE: lambda: _bare_save(source, copy, bench.scratch / "bare"),
            DCP: lambda: _their_save(state, stager, bench.scratch / "dcp"),
        }
        return in_turns(turns, 1 + bench.rounds(7))


def run(bench: Bench) -> Iterator[Comparison]:
    warnings.filterwarnings("ignore", "torch.distributed is disabled")
    state = _their_state()
    size = sum(tensor.nbytes for tensor in state.values())
    saves = _saves(bench, state, size)
    title = f"Checkpoint of {size / 1e6:.0f} MB"
    first = ", ".join(f"{saves[name][0].stall_ms:.0f} ms for {name}" for name in (OURS, DCP))
    stalls = {name: [save.stall_ms for save in saves[name][1:]] for name in saves}
    durable = {name: [save.durable_ms for save in saves[name][1:]] for name in saves}
    for peer, yardstick, notes in ((DCP, DCP, [f"the first save: {first}"]), (BARE, "memcpy", [])):
        samples = {OURS: stalls[OURS], yardstick: stalls[peer]}
        yield Comparison(f"{title}: stall", "ms", samples, notes=notes)
    for peer, yardstick in ((DCP, DCP), (BARE, "write and fsync")):
        samples = {OURS: durable[OURS], yardstick: durable[peer]}
        yield Comparison(f"{title}: until durable", "ms", samples)

    command = [bench.build / "bench/restore", bench.scratch / "ours"]
    turns = {
        OURS: lambda: float(subprocess.check_output(command)),
        DCP: lambda: _ms(
            lambda: dcp.load(state, checkpoint_id=bench.scratch / "dcp", no_dist=True)
        ),
    }
    restores = in_turns(turns, bench.rounds(7))
    notes = ["only ours checks a hash"]
    yield Comparison(f"{title}: restore from the page cache", "ms", restores, notes=notes)
