"""Images a second in one process, beside PyTorch's."""

import contextlib
import dataclasses
import functools
import timeit
from collections.abc import Iterator

import torch
from harness import OURS, Bench, Comparison, in_turns
from peers.torch_training import build_model
from torch.utils.flop_counter import FlopCounterMode
from trainers import Trainer, Work, first_cores, start_ours, start_torch

USUAL = (
    Work("ConvNet", "convnet"),
    Work("ResNet-18", "resnet18"),
    Work("DenseNet-121", "densenet121"),
    Work("ResNet-50", "resnet50", side=224, classes=1000, batch=8, micro=4),
)
ALL = (*USUAL, Work("SimpleDLA", "simple_dla", batch=32, micro=16))
TURN_S = 0.7


def flops_per_image(work: Work) -> float:
    """As PyTorch counts them: every product of the textbook's convolution, padding included."""
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        model = build_model(work.model, work.classes)
        model(torch.empty(2, 3, work.side, work.side)).sum().backward()
    return counter.get_total_flops() / 2


@functools.cache
def peak_flops(precision: str) -> float:
    """One core's best in a matrix product or a convolution. PyTorch's BLAS is slow on some."""
    torch.set_num_threads(1)
    dtype = torch.bfloat16 if precision == "bf16" else torch.float
    matrix = torch.rand(1536, 1536, dtype=dtype)
    images = torch.rand(8, 128, 34, 34, dtype=dtype).contiguous(memory_format=torch.channels_last)
    filters = torch.rand(128, 128, 3, 3, dtype=dtype)
    rates = []
    for kernel in (lambda: matrix @ matrix, lambda: torch.conv2d(images, filters)):
        with FlopCounterMode(display=False) as counter:
            kernel()
        rates.append(counter.get_total_flops() / min(timeit.repeat(kernel, number=1, repeat=20)))
    return max(rates)


def eager_variants(work: Work) -> dict[str, dict]:
    """PyTorch may take the batch whole, or in our micro-batches if that suits the cache better."""
    return {
        f"PyTorch {layout}, {micro} at a time": {"channels_last": last, "micro": micro}
        for layout, last in (("eager", False), ("channels_last", True))
        for micro in (work.batch, work.micro)
    }


def compare(bench: Bench, work: Work, cores: int, compiles: bool) -> Comparison:
    def speed(trainer: Trainer) -> float:
        return work.batch / trainer.step_seconds(0 if bench.quick else TURN_S)

    with contextlib.ExitStack() as stack:

        def warmed_up(trainer: Trainer) -> Trainer:
            stack.enter_context(trainer).step_seconds(0)
            return trainer

        variants = eager_variants(work)
        eager = {n: warmed_up(start_torch(bench, work, cores, **v)) for n, v in variants.items()}
        # One turn is too few to tell two close variants apart, so both go on.
        ranked = sorted(eager, key=lambda name: speed(eager[name]), reverse=True)
        finalists = {OURS: warmed_up(start_ours(bench, work, cores))}
        finalists |= {name: eager[name] for name in ranked[:2]}
        if compiles:
            compiled = start_torch(bench, work, cores, **variants[ranked[0]], compile=True)
            finalists["PyTorch compile"] = warmed_up(compiled)
        turns = {name: functools.partial(speed, trainer) for name, trainer in finalists.items()}
        samples = in_turns(turns, bench.rounds(5))

    title = f"Training {work.title}, {work.precision}, {cores} core{'s' * (cores > 1)}"
    result = Comparison(title, "images/s", samples, higher_is_better=True)
    rate, peak = result.median(OURS) * flops_per_image(work) / cores, peak_flops(work.precision)
    result.notes.append(f"worth {rate / peak:.0%} of a core's peak of {peak / 1e9:.0f} GFLOP/s")
    return result


def run(bench: Bench) -> Iterator[Comparison]:
    for work in USUAL[: 1 if bench.quick else None]:
        yield compare(bench, work, len(first_cores(2)), compiles=False)


def run_all(bench: Bench) -> Iterator[Comparison]:
    """Also in bf16, on one core, and beside torch.compile, which takes minutes for each."""
    precisions = ["fp32"]
    if torch.cpu._is_avx512_bf16_supported():
        precisions.append("bf16")
    else:
        print("This processor has no bfloat16 instructions, so bf16 is not measured.\n")
    for precision in precisions:
        for work in ALL[: 1 if bench.quick else None]:
            for cores in range(1, len(first_cores(1 if bench.quick else 2)) + 1):
                each = dataclasses.replace(work, precision=precision)
                yield compare(bench, each, cores, compiles=not bench.quick)
