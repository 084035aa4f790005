"""What can be found out about a learning-rate scheduler, and how to wind one forward."""

import copy
import functools
import inspect
import warnings
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from torch.optim.lr_scheduler import LRScheduler, OneCycleLR, ReduceLROnPlateau, SequentialLR

from . import _numerics
from ._settings import brief, digest

Scheduler = LRScheduler | ReduceLROnPlateau

# Entries of the state dicts of PyTorch's schedulers.
_CHANGING = {"last_epoch", "best", "num_bad_epochs", "cooldown_counter", "T_cur", "T_i", "_last_lr"}
_INTERNAL = {"_step_count", "_is_initial", "_get_lr_called_within_step", "mode_worse"}
_COMPARED_OTHERWISE = {"base_lrs", "lr_lambdas", "_schedulers"}
_IN_SOME_RELEASES = {"verbose", "default_min_lr", "anneal_func"}
_NO_SETTINGS = _CHANGING | _INTERNAL | _COMPARED_OTHERWISE | _IN_SOME_RELEASES

# Each of the first steps, and then 1% further each time, up to about ten million.
_PROBES = (*range(100), *(round(100 * 1.01**power) for power in range(1160)))
_OUT_OF_RANGE = (LookupError, ArithmeticError, AssertionError, ValueError)


def family(scheduler: Any) -> Iterator[Any]:
    """It, and those that it is made of."""
    yield scheduler
    for child in getattr(scheduler, "_schedulers", ()):
        yield from family(child)


def settings_in(state: Mapping[str, Any]) -> dict[str, Any]:
    """Of a scheduler's state dict."""
    found = {str(key): brief(value) for key, value in state.items() if key not in _NO_SETTINGS}
    for index, child in enumerate(state.get("_schedulers", ())):
        found |= {f"{index}.{key}": value for key, value in settings_in(child).items()}
    return found


def settings_of(scheduler: Any) -> dict[str, Any]:
    """Of one that has yet to step."""
    found = settings_in(scheduler.state_dict())
    members = list(family(scheduler))
    if len(members) > 1:
        found["parts"] = brief([type(member).__name__ for member in members[1:]])
    functions = [f for member in members for f in getattr(member, "lr_lambdas", ())]
    if functions:
        curves = {id(function): _curve(function) for function in _distinct(functions)}
        found["lr_lambda"] = "a curve " + digest([curves[id(f)] for f in functions])
    return found


def _distinct(functions: Sequence[Any]) -> list[Any]:
    return list({id(function): function for function in functions}.values())


def _spare(function: Callable[[int], float]) -> Callable[[int], float]:
    """A callable object may have a state, which is saved with the scheduler's."""
    is_code = inspect.isroutine(function) or isinstance(function, functools.partial)
    return function if is_code else copy.deepcopy(function)


def _curve(function: Callable[[int], float]) -> str:
    """A closure hides its settings, such as the number of steps, so it is known by its values."""

    def trace() -> list[str]:
        _numerics.seed("schedule")
        spare, values = _spare(function), []
        for step in _PROBES:
            try:
                values.append(f"{float(spare(step)):.5g}")
            except Exception:  # it need not be defined beyond the job's end
                values.append("")
        return values

    values = trace()
    if values != trace():
        raise ValueError(
            "the scheduler's lr_lambda keeps a state of its own, which a resumed run would lack; "
            "compute the factor from the argument alone"
        )
    return digest(values)


def position_in(state: Mapping[str, Any]) -> Any:
    """How often a scheduler has stepped, by its state dict; None if that does not say."""
    if "last_epoch" not in state and state.get("_schedulers"):
        return position_in(state["_schedulers"][0])
    return state.get("last_epoch")


def position(scheduler: Any) -> Any:
    return next((m.last_epoch for m in family(scheduler) if hasattr(m, "last_epoch")), None)


def can_wind(scheduler: Any) -> bool:
    """Whether its rates follow from the number of its steps alone."""
    if not isinstance(scheduler, LRScheduler) or position(scheduler) is None:
        return False
    arguments = inspect.signature(scheduler.step).parameters.values()
    required = [a for a in arguments if a.default is a.empty and a.kind == a.POSITIONAL_OR_KEYWORD]
    return not required


def wind(targets: Sequence[tuple[Any, int]]) -> None:
    """Steps each scheduler up to its position. Those that share an optimizer take turns."""
    counts = [(scheduler, int(target - position(scheduler))) for scheduler, target in targets]
    most = max((count for _, count in counts), default=0)
    _numerics.seed("schedule")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that the optimizer has not stepped
        for turn in range(most):
            for scheduler, count in counts:
                if (turn + 1) * count // most > turn * count // most:
                    scheduler.step()


def runs_out(scheduler: Any, end: int) -> bool:
    """Whether stepping it up to that position would raise an error."""
    if isinstance(scheduler, OneCycleLR):
        return bool(end > scheduler.total_steps)
    if isinstance(scheduler, SequentialLR):
        starts = [0, *scheduler._milestones]
        stops = [*(milestone - 1 for milestone in scheduler._milestones), end]
        phases = list(zip(scheduler._schedulers, starts, stops, strict=True))
        reached = phases[: bisect_right(starts, end)]
        return any(runs_out(child, min(stop, end) - start) for child, start, stop in reached)
    try:
        for function in _distinct(getattr(scheduler, "lr_lambdas", ())):
            _spare(function)(end)
    except _OUT_OF_RANGE:
        return True
    return any(runs_out(child, end) for child in getattr(scheduler, "_schedulers", ()))
