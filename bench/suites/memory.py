"""A worker's peak resident memory, beside that of PyTorch with the same micro-batches."""

from collections.abc import Iterator

from contenders import processes_naming
from fleet import memory_mb, wait_for
from harness import OURS, Bench, Comparison
from trainers import Trainer, Work, first_cores, start_torch, write_job


def _ours(bench: Bench, work: Work) -> float:
    """Under an agent, where it makes room for a peer's state, and through a save."""
    folder = bench.scratch / "node"
    command = [bench.build / "bin/elastic-agent", write_job(bench.scratch, work), "--nodes", 1]
    command += ["--device", "cpu", "--threads", 1, "--work-dir", folder, "--node-id", "a"]
    command += ["--set", "checkpoint.every_steps=2"]
    with Trainer([command], folder / "events/a.jsonl", [first_cores(1)]) as trainer:
        wait_for(lambda: trainer.events("checkpoint"), "a checkpoint")
        peak = memory_mb(trainer.events("worker_started")[0]["pid"], "VmHWM")
    wait_for(lambda: not processes_naming(folder), "etcd to end")
    return peak


def _theirs(bench: Bench, work: Work) -> float:
    # Memory that glibc is told to keep would count against PyTorch.
    with start_torch(bench, work, 1, {}, channels_last=True) as trainer:
        for _ in range(2):  # its momentum appears only at the end of the first step
            trainer.step_seconds(0)
        return memory_mb(trainer.processes[0].pid, "VmHWM")


def run(bench: Bench) -> Iterator[Comparison]:
    batch = 2 if bench.quick else 32
    work = Work("ResNet-50", "resnet50", 32 if bench.quick else 224, 1000, batch, batch)
    samples = {OURS: [_ours(bench, work)], "PyTorch channels_last": [_theirs(bench, work)]}
    yield Comparison(f"Peak memory, ResNet-50, micro-batch {work.micro}", "MB", samples)
