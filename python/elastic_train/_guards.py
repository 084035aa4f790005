"""Refuses early what would otherwise fail late, or train something else than the script says."""

import contextlib
import gc
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import torch
from torch import nn

from . import _schedule
from ._feed import Feed
from ._session import refusal
from ._sums import Sums

_NO_ACCUMULATION = "the job accumulates by itself, over the micro-batches of global_batch"


def _may_hold_scheduler(part: object) -> bool:
    is_pytorchs = type(part).__module__ == torch.optim.lr_scheduler.__name__
    return not is_pytorchs and not isinstance(part, dict | nn.Module | torch.optim.Optimizer)


def check_script(optimizers: Iterable[torch.optim.Optimizer], parts: Iterable[object]) -> None:
    """These things are never handed to the job, so they have to be looked for.

    A scheduler of one of `optimizers` must be among `parts`. Nothing that the job has refers to a
    scheduler or a GradScaler, so short of patching PyTorch only the garbage collector knows them.
    """
    accelerate = sys.modules.get("accelerate.state")
    if accelerate and (steps := accelerate.GradientState().num_steps) > 1:
        raise ValueError(
            f"remove the Accelerator's gradient_accumulation_steps={steps}, which would divide the "
            f"loss and drop updates: {_NO_ACCUMULATION}"
        )
    ours = {id(optimizer) for optimizer in optimizers}
    given = [member for part in parts for member in _schedule.family(part)]
    may_hold_one = any(map(_may_hold_scheduler, given))
    objects = gc.get_objects()
    sought = torch.GradScaler | _schedule.Scheduler
    kinds = {kind for kind in set(map(type, objects)) if issubclass(kind, sought)}
    for candidate in [candidate for candidate in objects if type(candidate) in kinds]:
        if isinstance(candidate, torch.GradScaler) and candidate.is_enabled():
            raise ValueError(
                "GradScaler is not supported: it lets gradients overflow on purpose, and an "
                "infinity ends the job. Use torch.autocast with torch.bfloat16, which needs none."
            )
        is_known = may_hold_one or any(candidate is part for part in given)
        if not is_known and id(getattr(candidate, "optimizer", None)) in ours:
            raise ValueError(
                f"give the optimizer's {type(candidate).__name__} to the Job as its scheduler, or "
                "it would start over on each resume and on each new node. If the loop does not "
                "use it, pass check_schedule=False."
            )


def check_schedule_length(schedulers: Mapping[str, Any], epochs: int) -> None:
    """Before the loop. Whatever a scheduler counts, it steps at least once an epoch."""
    for name, scheduler in schedulers.items():
        start = _schedule.position(scheduler)
        if start == 0 and _schedule.runs_out(scheduler, epochs):
            raise ValueError(_too_short(name, scheduler, f"{epochs} epochs"))


def check_schedule_pace(schedulers: Mapping[str, Any], done: int, total: int) -> None:
    """Only the loop shows whether a scheduler counts steps or epochs."""
    for name, scheduler in schedulers.items():
        counts_steps = done > 0 and _schedule.position(scheduler) == done
        if counts_steps and _schedule.runs_out(scheduler, total):
            raise refusal(_too_short(name, scheduler, f"{total} steps"))


def _positions(schedulers: Mapping[str, Any]) -> list[Any]:
    return [_schedule.position(scheduler) for scheduler in schedulers.values()]


def refuse_steps_within(batches: Iterator[Any], schedulers: Mapping[str, Any]) -> Iterator[Any]:
    """Gives those micro-batches. How many a rank has depends on the number of nodes."""
    before = _positions(schedulers)
    for batch in batches:
        yield batch
        if _positions(schedulers) != before:
            raise RuntimeError("scheduler.step() belongs after step.commit(), not in a micro-batch")


def _too_short(name: str, scheduler: Any, length: str) -> str:
    return (
        f"the {name}, a {type(scheduler).__name__}, would run out and raise an error before the "
        f"job's {length} are over. Make it that long; an epoch has ceil(len(dataset) / "
        "global_batch) steps. If the script stops stepping it in time, pass check_schedule=False."
    )


def batch_norms(model: nn.Module) -> dict[str, nn.Module]:
    kind = nn.modules.batchnorm._BatchNorm
    return {name: layer for name, layer in model.named_modules() if isinstance(layer, kind)}


def refuse_lone_sample(model: nn.Module, feed: Feed) -> Iterator[Any]:
    """Gives the feed's micro-batches, for a job whose epochs end in a step of one sample.

    A batch norm that gets a whole image can train on that, and one that gets a single value for
    each channel cannot. Only a forward pass shows which kind the model has.
    """
    values: dict[str, int] = {}  # for each channel

    def measure(name: str, layer: Any, inputs: Any) -> None:
        if inputs and (layer.training or layer.running_mean is None):
            values[name] = inputs[0].numel() // layer.num_features

    for batch in feed.batches(True):
        with contextlib.ExitStack() as hooks:
            for name, layer in batch_norms(model).items():
                hooks.enter_context(layer.register_forward_pre_hook(partial(measure, name)))
            yield batch
        for name in (name for name, count in values.items() if count == feed.samples):
            raise refusal(
                f"the last step of each epoch would have a single sample, on which the batch norm "
                f"{name} cannot train; pass drop_last=True"
            )
        values.clear()


class Untouched:
    """The state as a task begins, which is saved if the script then fails."""

    def __init__(self, sums: Sums, schedulers: Mapping[str, Any]) -> None:
        self._sums, self._schedulers = sums, schedulers
        self._tasks_begun, self._marks = sums.tasks_begun, self._mark()
        self._totals = sums.totals()

    def _mark(self) -> object:
        return self._sums.versions(), _positions(self._schedulers)

    def rewind(self) -> None:
        """A script may move the weights within a micro-batch and put them back, as SAM does, or an
        evaluation of their moving average."""
        totals = zip(self._totals, self._sums.totals(), strict=True)
        is_same = all(torch.equal(then.nan_to_num(), now.nan_to_num()) for then, now in totals)
        if self._mark() != self._marks or not is_same:
            raise RuntimeError("the script has changed the weights or the schedule within the step")
        if self._sums.tasks_begun != self._tasks_begun:
            self._sums.restore_buffers()


def refuse_to_rewind() -> None:
    """A script that is refused for the way it trains is to leave no checkpoint of that."""
    raise RuntimeError("the script drops gradients")


class Update:
    """What a script does with a committed gradient."""

    def __init__(self, parameters: Iterable[torch.Tensor]) -> None:
        self.is_settled = False  # by an optimizer's step, or by the job's end
        self._versions = [(p, p._version) for p in parameters if p.grad is not None]

    def was_dropped(self) -> bool:
        if self.is_settled or any(p._version != version for p, version in self._versions):
            return False
        return any(p.grad is not None and p.grad.to_dense().any() for p, _ in self._versions)


class DroppedUpdates:
    """Tells a leftover `if (i + 1) % k == 0:` around optimizer.step() from a rare skip.

    Unlike PyTorch, the job clears `.grad` at each step, so such a wrapper loses gradients. It drops
    one of the first two, and at least every other one from wherever it starts.
    """

    _FIRST_STEPS = 2
    _WINDOW = 8

    def __init__(self) -> None:
        self._recent: list[int] = []

    def note(self, number: int, total: int) -> None:
        """At the end of that step, and so before it is saved."""
        self._recent = [*(n for n in self._recent if n > number - self._WINDOW), number]
        cause = f"optimizer.step() was not called for step {number}, whose gradient"
        mark = "To skip an update on purpose, or after one by hand, call optimizer.zero_grad()."
        is_early = number <= self._FIRST_STEPS and total > 1  # one step accumulates nothing
        if is_early or 2 * len(self._recent) >= self._WINDOW:
            raise refusal(
                f"{cause} would be lost. Remove the script's own gradient accumulation, also any "
                f"division of the loss: {_NO_ACCUMULATION}. {mark}"
            )
        warnings.warn(f"{cause} is dropped. {mark}", stacklevel=1)


class EmptySteps:
    """Tells a script whose gradients never reach the job from one that skips a few steps."""

    _LIMIT = 10

    def __init__(self) -> None:
        self._count = 0

    def note(self, number: int, parameters: Iterable[torch.Tensor]) -> None:
        """After that step's commit."""
        wanted = [p for p in parameters if p.requires_grad]
        is_empty = bool(wanted) and all(p.grad is None for p in wanted)
        self._count = self._count + 1 if is_empty else 0
        if self._count >= self._LIMIT:
            raise refusal(
                f"no parameter got a gradient in the {self._LIMIT} steps up to step {number}, so "
                "nothing is being trained. Call backward() in each micro-batch, and check that "
                "step.weigh() does not get 0 for all of them. Replaying a CUDA graph of backward() "
                "does not set .grad; use torch.cuda.make_graphed_callables instead."
            )
