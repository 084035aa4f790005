"""All that a rank needs in order to go on: the model, and whatever else has a state dict."""

import json
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.optim import Optimizer
from torch.utils._pytree import tree_leaves

from . import _format1, _memory, _optimizer, _schedule
from ._inventory import Inventory, has_usual_state
from ._landing import Landing
from ._launch import Consent, option
from ._layouts import Layouts
from ._model import Parameters, name_loose, plain_name
from ._recipe import Changes, Recipe
from ._tree import Keep, Packer, Unpacker

_FORMAT = 2  # of the blob, which elastic-ckpt also reads for its "model"


class State(NamedTuple):
    model: dict[str, torch.Tensor]
    others: dict[str, torch.Tensor]
    blob: bytes


class Replica:
    def __init__(
        self,
        model: nn.Module,
        parameters: Parameters,
        parts: Mapping[str, Any],
        recipe: Recipe,
        consent: Consent,
        device: torch.device,
    ) -> None:
        """`parts` are the optimizers, schedulers and extras: dicts, or objects with state dicts."""
        self._model, self._parameters, self._parts = model, parameters, parts
        self._recipe, self._consent, self._device = recipe, consent, device
        self._names = parameters.names()
        self._modules = {name: part for name, part in parts.items() if isinstance(part, nn.Module)}
        self._layouts = Layouts({"model": model} | self._modules, parameters.loose)
        for name, part in parts.items():
            # Loading fills in defaults, so ranks that have loaded would differ from the rest.
            if isinstance(part, Optimizer):
                self._load(name, part, self._state_of(part))

    def describe(self, copy_buffers: bool) -> State:
        """With `copy_buffers`, nothing in the result changes before the next optimizer step."""
        entries = {plain_name(key): value for key, value in self._model.state_dict().items()}
        model = {key: value for key, value in entries.items() if isinstance(value, torch.Tensor)}
        if copy_buffers:
            copies = {id(buffer): buffer.detach().clone() for buffer in self._saved_buffers(model)}
            for key, buffer in self._model.named_buffers(remove_duplicate=False):
                if plain_name(key) in model:
                    model[plain_name(key)] = copies[id(buffer)]
        # So that tensors get names such as optimizer/conv1.weight/exp_avg.
        optimizers = [name for name, part in self._parts.items() if isinstance(part, Optimizer)]
        # An optimizer's own loading puts a parameter's state beside that parameter.
        lazy = [f"{n}/param_groups/" if n in optimizers else f"{n}/" for n in self._parts]
        packer = Packer({f"{name}/state": name for name in optimizers}, ("model/", *lazy))
        tree = {
            "format": _FORMAT,
            "model": packer.pack({k: v for k, v in entries.items() if k not in model}, "model"),
            "loose": packer.pack(self._parameters.loose, "loose"),
            "parts": {n: packer.pack(self._state_of(part), n) for n, part in self._parts.items()},
        }
        if changed := self._layouts.changed():
            tree["strides"] = changed
        others = {name: tensor.detach() for name, tensor in packer.tensors.items()}
        return State(model, others, json.dumps(tree).encode())

    def take_inventory(self) -> Inventory:
        """Of all that `describe` gives."""
        inventory = Inventory(self._names)
        for name, part in (("model", self._model), ("loose", self._parameters.loose)):
            inventory.add(name, part)
        for name, part in self._parts.items():
            inventory.add(name, part)
        return inventory

    def kept_tensors(self) -> list[torch.Tensor]:
        """Those of the inventory, and those that an optimizer's own state dict may only copy."""
        optimizers = [part for part in self._parts.values() if isinstance(part, Optimizer)]
        entries = [list(o.state.values()) for o in optimizers if not has_usual_state(o)]
        kept = [leaf for leaf in tree_leaves(entries) if isinstance(leaf, torch.Tensor)]
        return kept + self.take_inventory().tensors()

    def prepare_landing(self, device: torch.device) -> Landing:
        """For a state that is to replace this one, whatever becomes of its transfer."""
        state = self.describe(copy_buffers=False)
        optimizers = [name for name, part in self._parts.items() if isinstance(part, Optimizer)]
        devices = {
            f"{optimizer}/{name}": parameter.device
            for optimizer in optimizers
            for name, parameter in self._parameters.all().items()
        }

        def below(parts: Sequence[str]) -> dict[str, torch.Tensor]:
            prefixes = tuple(f"{part}/" for part in parts)
            return {name: t for name, t in state.others.items() if name.startswith(prefixes)}

        def device_for(name: str) -> torch.device:
            if name in state.others:
                return state.others[name].device
            return devices.get(name.rpartition("/")[0], _memory.CPU)

        # A dict's tensors, or an optimizer's options, may well be the script's own.
        owned = {n: t for n, t in below(optimizers).items() if n.rpartition("/")[0] in devices}
        return Landing(state.model | below(["loose", *self._modules]), owned, device, device_for)

    def adopt(
        self,
        model: dict[str, torch.Tensor],
        others: dict[str, torch.Tensor],
        blob: bytes | None,
        changes: Changes,
        keep: Keep | None,
    ) -> None:
        """Only the weights, if `blob` is None. Raises ValueError if the state does not fit."""
        if blob is None:
            self._refuse_extra_state()
            self._load_model(model)
            return
        tree = json.loads(blob) if blob.startswith(b'{"format": ') else {}
        if tree.get("format") not in (1, _FORMAT):
            raise ValueError(
                "it is not from this release of elastic_train; --load takes its weights"
            )
        entries = {plain_name(key): value for key, value in self._model.state_dict().items()}
        self._load_model(model | Unpacker(others, self._device).unpack(tree["model"], entries))
        ours = {name: self._state_of(part) for name, part in self._parts.items()}
        unpacker = Unpacker(others, self._device, keep)
        saved = self._unpack_parts(tree["parts"], unpacker, ours, changes)
        loose = unpacker.unpack(tree["loose"], self._parameters.loose)
        if tree["format"] == 1:
            loose = self._name_anew(tree["parts"], saved, loose)
            changes = self._add_unrecorded(changes, tree["settings"], saved)
        self._load_loose(loose)
        targets = self._recipe.revise(saved, ours, changes)
        for name, part in self._parts.items():
            if name in saved:
                self._load(name, part, saved[name])
        self._layouts.follow(tree.get("strides", {}))
        with _fitting("scheduler"):
            _schedule.wind(targets)

    def _refuse_extra_state(self) -> None:
        """The library reads only tensors from a starting point."""
        patterns = [layer + rest for layer in self._consent.mismatches for rest in ("", ".*")]
        left_out = [
            plain_name(key)
            for key, value in self._model.state_dict().items()
            if value is not None and not isinstance(value, torch.Tensor)
            if not any(fnmatchcase(plain_name(key), pattern) for pattern in patterns)
        ]
        if left_out:
            raise ValueError(
                f"only its tensors can be loaded, and not {_show(left_out)}. Call load_state_dict "
                "in the script, or keep the script's value by naming it in "
                f"{option('allow_mismatch')}."
            )

    def _unpack_parts(
        self,
        packed: Mapping[str, Any],
        unpacker: Unpacker,
        ours: Mapping[str, Any],
        changes: Changes,
    ) -> dict[str, Any]:
        if spare := sorted(packed.keys() - ours.keys()):
            warnings.warn(f"the script has no use for the saved {', '.join(spare)}", stacklevel=1)
        saved = {}
        for name, state in ours.items():
            if name not in packed:
                warnings.warn(f"there is no saved {name}, so it starts anew", stacklevel=1)
            elif name in changes and name in self._recipe.optimizers:
                warnings.warn(f"the {name} was {changes[name]}, so it starts anew", stacklevel=1)
            else:
                saved[name] = unpacker.unpack(packed[name], state)
        return saved

    def _name_anew(
        self, packed: Mapping[str, Any], saved: dict[str, Any], loose: Mapping[str, torch.Tensor]
    ) -> dict[str, torch.Tensor]:
        """Converts format 1's optimizers in `saved`, and returns `loose` under today's names."""
        then = name_loose(self._parameters.own, self._recipe.optimizers.values())
        renamed = {name: self._names[id(p)] for name, p in (self._parameters.own | then).items()}
        for name, state in saved.items():
            if isinstance(part := self._parts[name], Optimizer):
                order = _optimizer.ordered_names(part, self._names)
                names = _format1.names_by_position(name, packed[name], order, renamed)
                saved[name] = _optimizer.by_name(state, names)
        return {renamed.get(name, name): value for name, value in loose.items()}

    def _add_unrecorded(
        self, changes: Changes, in_force: Mapping[str, Any], saved: Mapping[str, Any]
    ) -> Changes:
        """Adds those that the manifest of a state of format 1 does not show."""
        changes = {**changes, **_format1.unapplied_changes(in_force, self._recipe)}
        with _fitting("scheduler"):
            found = _format1.schedule_changes(saved, self._recipe)
        if found and not self._consent.changes and changes.keys().isdisjoint(in_force):
            lines = [f"{key}: {here} here, {there} there" for key, (here, there) in found.items()]
            raise ValueError(
                "\n".join(["its schedule differs from the script's:", *lines])
                + f"\nTo go on with the new one add {option('accept_changes')}."
            )
        return changes | {key: there for key, (_, there) in found.items()}

    def _saved_buffers(self, entries: Mapping[str, torch.Tensor]) -> set[torch.Tensor]:
        named = self._model.named_buffers(remove_duplicate=False)
        return {buffer for key, buffer in named if plain_name(key) in entries}

    def _load_model(self, given: Mapping[str, Any]) -> None:
        entries = self._model.state_dict()
        keys = {plain_name(key): key for key in entries}
        needed = {name for name, key in keys.items() if isinstance(entries[key], torch.Tensor)}
        odd = sorted((needed - given.keys()) | (given.keys() - keys.keys()))
        if odd:
            raise ValueError(f"only one of it and the script's model has {_show(odd)}")
        entries.update({keys[name]: value for name, value in given.items()})
        self._load("model", self._model, entries)

    def _load_loose(self, given: Mapping[str, torch.Tensor]) -> None:
        for name, parameter in self._parameters.loose.items():
            if name not in given or given[name].shape != parameter.shape:
                raise ValueError(f"it has nothing that fits {name}")
            parameter.detach().copy_(given[name])

    def _state_of(self, part: Any) -> Any:
        if isinstance(part, Optimizer):
            return _optimizer.state_of(part, self._names)
        return part if isinstance(part, dict) else part.state_dict()

    def _load(self, name: str, part: Any, state: Any) -> None:
        with _fitting(name):
            if isinstance(part, dict):
                part.clear()
                for key, value in state.items():
                    part[key] = value
            elif isinstance(part, Optimizer):
                _optimizer.load(part, state, self._names)
            else:
                part.load_state_dict(state)


@contextmanager
def _fitting(name: str) -> Iterator[None]:
    try:
        yield
    except torch.cuda.OutOfMemoryError:
        raise
    except (LookupError, RuntimeError, ValueError) as cause:
        raise ValueError(f"its {name} does not fit the script's: {cause}") from cause


def _show(names: Sequence[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
