"""Usage: package_speed.py SIZE. Times a step of the package, on one rank, beside a plain loop.

Each step has 65,536 tokens, under bf16 autocast and with fused AdamW. The plain loop runs as it
is by default, and then with PyTorch's deterministic algorithms, which the package turns on.
"""

import os
import statistics
import sys
import time
from itertools import islice, pairwise

import torch
from gpt import DEVICE, SIZES, build, job_for

WARM_UP, TIMED = 3, 5
EXIT_SKIPPED = 77


def plain_steps(size, model, optimizer, windows):
    for samples in windows.split(size.global_batch):
        optimizer.zero_grad()
        for batch in samples.split(size.micro_batch):
            if DEVICE.type == "cuda":
                batch = batch.pin_memory().to(DEVICE, non_blocking=True)
            (model(batch) / size.micro_batches).backward()
        optimizer.step()
        yield


def our_steps(size, model, optimizer, windows):
    optimizer.zero_grad()
    for step in job_for(size, model, optimizer, windows, work_dir=f"work-{size.width}"):
        for batch in step:
            loss = model(batch)
            loss.backward()
            step.record(loss=loss)
        if step.commit():
            optimizer.step()
            yield


def step_ms(steps):
    ends = []
    for _ in islice(steps, WARM_UP + TIMED):
        if DEVICE.type == "cuda":
            torch.cuda.synchronize()
        ends.append(time.perf_counter())
    return 1e3 * statistics.median(b - a for a, b in pairwise(ends[WARM_UP - 1 :]))


def main(name):
    size = SIZES[name]
    parts = build(size, WARM_UP + TIMED + 1)
    count = sum(parameter.numel() for parameter in parts[0].parameters())
    # 24 bytes a parameter, and as much again for the activations.
    if DEVICE.type == "cuda" and torch.cuda.mem_get_info()[1] < 48 * count + (16 << 30):
        print(f"note: this GPU is too small for {name}")
        sys.exit(EXIT_SKIPPED)
    plain = step_ms(plain_steps(size, *parts))
    print(f"figure: {plain:.1f} ms a step of {name}, plain loop")
    torch.use_deterministic_algorithms(True)
    deterministic = step_ms(plain_steps(size, *parts))
    print(f"figure: {deterministic:.1f} ms a step of {name}, deterministic plain loop")
    parts[1].zero_grad()
    torch.cuda.empty_cache()
    steps = our_steps(size, *parts)
    ours = step_ms(steps)
    print(f"figure: {ours:.1f} ms a step of {name}, the package")
    print(f"figure: {ours / deterministic:.3f} times the deterministic loop's, {name}", flush=True)
    os._exit(0)  # to leave the loop would save gigabytes


if __name__ == "__main__":
    main(sys.argv[1])
