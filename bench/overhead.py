"""What an undisturbed step of the Python package costs beside DistributedDataParallel over Gloo.

Usage: overhead.py [STEPS]. Two nodes of one thread train two copies of each example, one copy under
either system, a step of each in turn. So both see the same machine at the same moment.
"""

import contextlib
import importlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
EXAMPLES = ("resnet", "language_model")
NODES = 2
WARM_UP = 3


def ddp_steps(example, options, rank, folder):
    """Takes a step each time it is advanced, with the same micro-batches and DDP's best options."""
    import torch
    import torch.distributed as dist
    from torch.utils.data import DataLoader, DistributedSampler

    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=NODES)
    train_set, model, optimizer, scheduler = example.build(options, torch.device("cpu"))
    model = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    count = options.global_batch // options.micro_batch // NODES
    sampler = DistributedSampler(train_set)
    loader = DataLoader(train_set, options.micro_batch, sampler=sampler, drop_last=True)
    batches = (batch for _ in range(options.epochs + 1) for batch in loader)
    while True:
        yield
        optimizer.zero_grad()
        for index in range(count):
            with model.no_sync() if index < count - 1 else contextlib.nullcontext():
                (example.loss_of(model, next(batches)) / count).backward()
        optimizer.step()
        scheduler.step()


def elastic_steps(example, options):
    """Yields once a step is complete, so what the top of the loop costs counts too."""
    import elastic_train
    import torch

    train_set, model, optimizer, scheduler = example.build(options, torch.device("cpu"))
    sizes = {key: getattr(options, key) for key in ("global_batch", "micro_batch", "epochs")}
    job = elastic_train.Job(model, optimizer, scheduler, dataset=train_set, drop_last=True, **sizes)
    for step in job:
        for batch in step:
            loss = example.loss_of(model, batch)
            loss.backward()
            step.record(loss=loss)
        if step.commit():
            optimizer.step()
            scheduler.step()
            yield job


def work(name, steps, folder):
    import torch.distributed as dist

    example = importlib.import_module(name)
    options = example.parse(["--epochs", "100"])
    ours = elastic_steps(example, options)
    job = next(ours)
    systems = {"ours": ours, "ddp": ddp_steps(example, options, job.rank, folder)}
    next(systems["ddp"])
    seconds = {system: [] for system in systems}
    for _ in range(WARM_UP + int(steps)):
        for system in ("ddp", "ours"):
            dist.barrier()
            begun = time.perf_counter()
            next(systems[system])
            dist.barrier()
            seconds[system].append(time.perf_counter() - begun)
    if job.rank == 0:
        Path(folder, "seconds.json").write_text(json.dumps(seconds))
    dist.destroy_process_group()
    job.finish()
    next(ours, None)


def measure(build, name, steps):
    variables = os.environ | {
        "PYTHON_EXEC": sys.executable,
        "PYTHONPATH": f"{ROOT}/python:{ROOT}/examples/pytorch",
        "ELASTIC_LIBRARY": f"{build}/lib/libelastic.so",
        "GLOO_SOCKET_IFNAME": "lo",
    }
    with tempfile.TemporaryDirectory() as folder, open(f"{folder}/log", "w+") as log:
        command = [build / "bin/elastic-agent", "--nodes", str(NODES), "--device", "cpu"]
        command += ["--work-dir", f"{folder}/work", "--in-place", "--max-restarts", "0"]
        command += ["--join-timeout", "60", __file__, "--work", name, str(steps), folder]
        nodes = [subprocess.Popen(command, env=variables, stderr=log) for _ in range(NODES)]
        if [node.wait() for node in nodes] != [0] * NODES:
            sys.exit(Path(log.name).read_text())
        seconds = json.loads(Path(folder, "seconds.json").read_text())
    return seconds["ours"][WARM_UP:], seconds["ddp"][WARM_UP:]


def main(steps="60"):
    print("| Example | Our step | DDP's step | Ratio, median | Its quartiles |")
    print("| --- | --- | --- | --- | --- |")
    for name in EXAMPLES:
        ours, ddp = measure(ROOT / "build", name, int(steps))
        low, middle, high = statistics.quantiles(a / b for a, b in zip(ours, ddp, strict=True))
        times = " | ".join(f"{statistics.median(each) * 1000:,.0f} ms" for each in (ours, ddp))
        print(f"| `{name}.py` | {times} | {middle:.2f} | {low:.2f} to {high:.2f} |", flush=True)


if __name__ == "__main__":
    work(*sys.argv[2:]) if sys.argv[1:2] == ["--work"] else main(*sys.argv[1:])
