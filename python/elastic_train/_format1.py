"""Reads the first format of the state.

It keyed an optimizer's state by position, and its checkpoints have no schedulers' settings.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from . import _schedule
from ._recipe import Recipe


def _tensor_names(packed: Any) -> Iterator[str]:
    match packed:
        case ["tensor", [str(name), _]] | ["array" | "number", str(name)]:
            yield name
        case list():
            for item in packed:
                yield from _tensor_names(item)


def names_by_position(
    part: str, packed: Any, ours: list[str], renamed: Mapping[str, str]
) -> dict[int, str]:
    """Whose state each position was: its tensors are named PART/PARAMETER/KEY.

    `ours` is the present order, for a state without tensors. `renamed` has today's name for each
    parameter's name of that time.
    """
    found = dict(enumerate(ours))
    _, entries = dict(packed[1]).get("state", ("dict", []))
    for index, state in entries:
        path = next(_tensor_names(state), "").removeprefix(f"{part}/")
        while path and path not in renamed:
            path = path.rpartition("/")[0]
        if path:
            found[index] = renamed[path]
    return found


def unapplied_changes(in_force: Mapping[str, Any], recipe: Recipe) -> dict[str, Any]:
    """An accepted change was then recorded in the manifest, but not applied."""
    return {key: old for key, old in in_force.items() if recipe.settings.get(key, old) != old}


def schedule_changes(saved: Mapping[str, Any], recipe: Recipe) -> dict[str, tuple[Any, Any]]:
    """Winds the script's schedulers to where the saved ones were, and compares.

    Returns the present and the saved value of each setting that differs. The schedulers and the
    rates are left as they were wound, so load the state afterwards.
    """
    found: dict[str, tuple[Any, Any]] = {}
    for name in filter(recipe.can_wind, recipe.optimizers):
        reached = {s: _schedule.position_in(saved.get(s, {})) for s in recipe.schedulers_of(name)}
        if not all(isinstance(position, int) for position in reached.values()):
            continue
        groups = zip(recipe.optimizers[name].param_groups, recipe.first_groups(name), strict=True)
        for group, first in groups:
            group.update(first)
        for s in reached:
            recipe.schedulers[s].load_state_dict(recipe.first_state(s))
        _schedule.wind([(recipe.schedulers[s], position) for s, position in reached.items()])
        for s in reached:
            found |= {recipe.setting(s, k): v for k, v in _differences(recipe, s, saved[s]).items()}
    return found


def _differences(recipe: Recipe, name: str, saved: Any) -> dict[str, tuple[Any, Any]]:
    scheduler = recipe.schedulers[name]
    states = scheduler.state_dict(), saved
    here, there = map(_schedule.settings_in, states)
    if any(hasattr(member, "lr_lambdas") for member in _schedule.family(scheduler)):
        here["lr_lambda"], there["lr_lambda"] = (
            "a rate of " + ", ".join(f"{float(rate):.6g}" for rate in state["_last_lr"])
            for state in states
        )
    return {k: (here[k], there[k]) for k in here if there.get(k, here[k]) != here[k]}
