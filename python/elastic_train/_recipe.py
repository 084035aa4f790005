"""The optimizers and schedulers as the script made them.

Their settings are part of their saved state. So where the script has other settings than a
checkpoint, and the user has accepted that, loading it as it is would undo the change.
"""

import re
from collections.abc import Mapping
from typing import Any

from torch.optim import Optimizer

from . import _optimizer, _schedule, _settings
from ._tree import Frozen

Changes = Mapping[str, Any]  # the old value of each setting that differs

# An optimizer lays out its state for these at its first step.
_NEED_STATE = ("amsgrad", "centered", "momentum")


class Recipe:
    def __init__(
        self,
        optimizers: Mapping[str, Optimizer],
        schedulers: Mapping[str, Any],
        names: _optimizer.Names,
    ) -> None:
        self.optimizers, self.schedulers = optimizers, schedulers
        self._groups = {
            name: Frozen([_optimizer.options_of(group) for group in optimizer.param_groups], name)
            for name, optimizer in optimizers.items()
        }
        self._states = {name: Frozen(s.state_dict(), name) for name, s in schedulers.items()}
        self.settings: dict[str, Any] = {}
        for name, optimizer in optimizers.items():
            self.settings |= _settings.of_optimizer(name, optimizer)
        self.settings["optimizer.parameters"] = _settings.of_groups(optimizers.values(), names)
        self._schedule_keys: dict[str, set[str]] = {}
        for name, scheduler in schedulers.items():
            own = {self.setting(name, k): v for k, v in _schedule.settings_of(scheduler).items()}
            self._schedule_keys[name] = set(own)
            self.settings |= own

    @staticmethod
    def setting(scheduler: str, key: str) -> str:
        return f"schedule.{key}" if scheduler == "scheduler" else f"schedule.{scheduler}.{key}"

    def first_groups(self, optimizer: str) -> Any:
        return self._groups[optimizer].thaw()

    def first_state(self, scheduler: str) -> Any:
        return self._states[scheduler].thaw()

    def schedulers_of(self, optimizer: str) -> list[str]:
        """One that does not name its optimizer may be anyone's."""
        ours = self.optimizers[optimizer].param_groups
        found = {name: getattr(s, "optimizer", None) for name, s in self.schedulers.items()}
        return [name for name, o in found.items() if getattr(o, "param_groups", ours) is ours]

    def can_wind(self, optimizer: str) -> bool:
        names = self.schedulers_of(optimizer)
        return bool(names) and all(_schedule.can_wind(self.schedulers[name]) for name in names)

    def revise(
        self, saved: dict[str, Any], ours: Mapping[str, Any], changes: Changes
    ) -> list[tuple[Any, int]]:
        """Puts the script's settings into the `saved` states. `ours` are the present ones.

        Returns the schedulers that start over, each with the position to wind it to once the states
        are loaded. The rates are then those that the script would have had by this step.
        """
        targets = []
        for name in self.optimizers:
            if "param_groups" not in ours[name]:
                continue
            has_new_rates = self._revise_optimizer(name, saved, ours[name], changes)
            schedulers = self.schedulers_of(name)
            keys = {key for s in schedulers for key in self._schedule_keys[s]}
            others = {s for s in changes if re.fullmatch(r"scheduler\d*", s)} - set(self.schedulers)
            is_replaced = bool(changes.keys() & schedulers or (others and not schedulers))
            if not (has_new_rates or is_replaced or changes.keys() & keys):
                continue
            if is_replaced or self.can_wind(name):
                targets += self._start_over(name, saved)
                continue
            for s in saved.keys() & schedulers:
                _revise_scheduler(saved[s], self.first_state(s), self.setting(s, ""), changes)
        return targets

    def _revise_optimizer(
        self, name: str, saved: dict[str, Any], ours: dict[str, Any], changes: Changes
    ) -> bool:
        """Returns whether that bears on the rates."""
        groups, defaults = self.first_groups(name), self.optimizers[name].defaults
        if name not in saved:
            saved[name] = ours | {"param_groups": groups}
            return True
        state = saved[name]
        if "optimizer.parameters" in changes:  # Adagrad has a state from the start
            state["state"] = ours["state"] | state["state"]
        if len(state["param_groups"]) != len(groups):
            state["param_groups"] = groups
            return True
        has_new_rates = False
        for index, (group, first) in enumerate(zip(state["param_groups"], groups, strict=True)):
            for key, value in first.items():
                setting = _settings.name_option(name, index, key, defaults)
                if setting not in changes:
                    continue
                if key in _NEED_STATE and value and not group.get(key):
                    state["state"] = ours["state"]
                has_new_rates |= key == "lr" or key not in defaults
                is_scaled = key == "lr" and isinstance(changes[setting], int | float)
                group[key] = _scaled(group[key], changes[setting], first) if is_scaled else value
        return has_new_rates

    def _start_over(self, name: str, saved: dict[str, Any]) -> list[tuple[Any, int]]:
        defaults = self.optimizers[name].defaults
        for group, first in zip(saved[name]["param_groups"], self.first_groups(name), strict=True):
            group |= {key: v for key, v in first.items() if key == "lr" or key not in defaults}
        targets = []
        for s in self.schedulers_of(name):
            reached = _schedule.position_in(saved.get(s, {}))
            saved[s] = self.first_state(s)
            if reached is not None and _schedule.can_wind(self.schedulers[s]):
                targets.append((self.schedulers[s], reached))
        return targets


def _scaled(rate: Any, old_base: float, first: Mapping[str, Any]) -> Any:
    """A rate that the script or a plateau has lowered stays lower by the same factor."""
    base = first.get("initial_lr", first["lr"])
    return base * (float(rate) / old_base) if old_base and base is not None else first["lr"]


def _revise_scheduler(
    saved: dict[str, Any], first: Mapping[str, Any], prefix: str, changes: Changes
) -> None:
    saved |= {k: v for k, v in first.items() if f"{prefix}{k}" in changes or k == "base_lrs"}
    children = zip(saved.get("_schedulers", ()), first.get("_schedulers", ()), strict=False)
    for index, (child, first_child) in enumerate(children):
        _revise_scheduler(child, first_child, f"{prefix}{index}.", changes)
