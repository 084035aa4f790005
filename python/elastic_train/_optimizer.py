"""An optimizer's state by the names of its parameters.

PyTorch numbers them by their place in the groups, and groups that were built from a set have
another order in each process.
"""

import warnings
from collections.abc import Mapping
from typing import Any

import torch
from torch.optim import Optimizer

from ._model import parameters_of

Names = Mapping[int, str]  # by the id of the parameter
_MEMBERS = ("params", "param_names")  # the entries of a group that are no options


def options_of(group: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in group.items() if key not in _MEMBERS}


def _is_usual(state: Mapping[str, Any]) -> bool:
    return "state" in state and "param_groups" in state


def ordered_names(optimizer: Optimizer, names: Names) -> list[str]:
    """An optimizer in `extra` may have parameters that the job does not know."""
    return [names.get(id(p), f"#{i}") for i, p in enumerate(parameters_of(optimizer))]


def by_name(state: dict[str, Any], names: Mapping[Any, str]) -> dict[str, Any]:
    """PyTorch's state dict, made the same for any order within the groups."""
    if not _is_usual(state):
        return state
    entries = [(names.get(key, key), value) for key, value in state["state"].items()]
    return state | {
        "state": dict(sorted(entries, key=lambda entry: str(entry[0]))),
        "param_groups": [options_of(group) for group in state["param_groups"]],
    }


def state_of(optimizer: Optimizer, names: Names) -> dict[str, Any]:
    return by_name(optimizer.state_dict(), dict(enumerate(ordered_names(optimizer, names))))


def load(optimizer: Optimizer, state: dict[str, Any], names: Names) -> None:
    """Takes what `state_of` gave. A parameter that the optimizer no longer has is passed over."""
    if _is_usual(state):
        places = {name: index for index, name in enumerate(ordered_names(optimizer, names))}
        gone = set(names.values()) - places.keys()
        groups = zip(state["param_groups"], optimizer.state_dict()["param_groups"], strict=True)
        state = state | {
            "state": {places.get(k, k): v for k, v in state["state"].items() if k not in gone},
            "param_groups": [
                saved | {key: ours[key] for key in _MEMBERS if key in ours}
                for saved, ours in groups
            ],
        }
    _load_exactly(optimizer, state)


def _load_exactly(optimizer: Optimizer, state: dict[str, Any]) -> None:
    """PyTorch finds each tensor its device, but also casts it to its parameter's type."""
    groups = optimizer.param_groups
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*casts non-step state", FutureWarning)
        optimizer.load_state_dict(state)
    # The script may be holding on to a group.
    for ours, loaded in zip(groups, list(map(dict, optimizer.param_groups)), strict=True):
        ours.clear()
        ours.update(loaded)
    optimizer.param_groups = groups
    for index, parameter in enumerate(parameters_of(optimizer)):
        if index in state.get("state", ()) and parameter in optimizer.state:
            optimizer.state[parameter] = _placed(state["state"][index], optimizer.state[parameter])


def _placed(exact: Any, loaded: Any) -> Any:
    if isinstance(exact, torch.Tensor) and isinstance(loaded, torch.Tensor):
        return exact.to(loaded.device)
    if type(exact) is dict and isinstance(loaded, dict):
        return {key: _placed(exact.get(key, value), value) for key, value in loaded.items()}
    if type(exact) in (list, tuple) and type(loaded) is type(exact):
        return type(exact)(map(_placed, exact, loaded))
    return exact if isinstance(exact, str) else loaded
