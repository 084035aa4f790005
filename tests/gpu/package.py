"""Usage: package.py plain | full-card | side-stream | syncs. gpu-check's tests of the package.

elastic-chaos runs the first two, and judges them. All write to the current folder.
"""

import contextlib
import os
import sys
import threading
import time
import warnings
from pathlib import Path

import torch
from gpt import DEVICE, SIZES, build, job_for

SIZE = SIZES["tiny"]
STEPS = 40
EXIT_SKIPPED = 77
SLEEP_CYCLES = 20_000_000  # about 10 ms of a GPU
LEFT_FREE_BYTES = 128 << 20  # enough for a joiner's sums, and not for two ranks' NCCL


def train(parts, around_step=lambda _: contextlib.nullcontext(), delay=lambda: None, **options):
    model, optimizer, _ = parts
    for step in job_for(SIZE, *parts, **options):
        with around_step(step):
            for batch in step:
                loss = model(batch)
                delay()
                loss.backward()
                step.record(loss=loss)
            if step.commit():
                delay()
                optimizer.step()
    return model.state_dict()


def plain():
    train(build(SIZE, STEPS))


def await_file(name):
    while not Path(name).exists():
        time.sleep(0.01)


def fill_cache():
    """No allocation may fail: PyTorch would empty its cache, and the loop beside this would die."""
    await_file("joiner-ready")
    block = torch.cuda.caching_allocator_alloc(torch.cuda.mem_get_info()[0] - LEFT_FREE_BYTES)
    torch.cuda.caching_allocator_delete(block)
    print(f"the card has {torch.cuda.mem_get_info()[0] >> 20} MiB free")
    Path("filled").touch()


def full_card():
    """Both workers are on one GPU, so the joiner gets all that it needs but NCCL's memory first."""
    parts = build(SIZE, STEPS)
    if "ELASTIC_AGENT_FD" not in os.environ:
        return train(parts)
    try:
        Path("holder").touch(exist_ok=False)
        threading.Thread(target=fill_cache, daemon=True).start()
    except FileExistsError:
        # A spare step loads the kernels that the job will use, and fills the small pools.
        torch.use_deterministic_algorithms(True)
        spare, spare_optimizer, windows = build(SIZE, 1)
        spare(windows[: SIZE.micro_batch].to(DEVICE)).backward()
        spare_optimizer.step()
        del spare, spare_optimizer
        Path("joiner-ready").touch()
        await_file("filled")
    return train(parts)


def side_stream():
    """The delays keep the side stream far behind the one on which the job was opened."""
    side = torch.cuda.Stream()

    @contextlib.contextmanager
    def on_side(_):
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            yield
        torch.cuda.current_stream().wait_stream(side)

    usual = train(build(SIZE, 8), work_dir="usual")
    aside = train(
        build(SIZE, 8), on_side, lambda: torch.cuda._sleep(SLEEP_CYCLES), work_dir="aside"
    )
    if differing := [name for name in usual if not torch.equal(usual[name], aside[name])]:
        sys.exit(f"note: {len(differing)} of {len(usual)} tensors differ")


def syncs():
    """PyTorch reports its own waits. The library makes none outside a commit."""
    model, optimizer, windows = build(SIZE, 4)
    for step in job_for(SIZE, model, optimizer, windows, work_dir="work"):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            for batch in step:
                loss = model(batch)
                loss.backward()
                step.record(loss=loss)
            torch.cuda.set_sync_debug_mode("default")
        if step.commit():
            optimizer.step()
    waits = [w for w in caught if "synchronizing CUDA operation" in str(w.message)]
    print(f"figure: {len(waits) / SIZE.micro_batches:.2f} waits for the GPU in a micro-batch")
    if places := sorted({f"{Path(w.filename).name}:{w.lineno}" for w in waits}):
        sys.exit(f"note: it waits at {', '.join(places)}")


if __name__ == "__main__":
    mode = {f.__name__: f for f in (plain, full_card, side_stream, syncs)}[
        sys.argv[1].replace("-", "_")
    ]
    if mode is not plain and DEVICE.type != "cuda":
        print("note: it needs a GPU")
        sys.exit(EXIT_SKIPPED)
    mode()
