"""The bytes of the state, for the checksum in each step's vote.

It covers what a state dict would, in an order that is the same on every rank. But it names nothing,
copies nothing that is dense, and asks only an unusual module or optimizer for its state dict.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from . import _optimizer
from ._model import parameters_of
from ._tree import Packer

_MODULE_METHODS = ("state_dict", "_save_to_state_dict", "get_extra_state")


def has_usual_state(optimizer: Optimizer) -> bool:
    """A wrapper such as Lookahead never calls Optimizer.__init__, and so has no tables of hooks."""
    return getattr(optimizer.state_dict, "__func__", None) is Optimizer.state_dict and not (
        optimizer._optimizer_state_dict_pre_hooks or optimizer._optimizer_state_dict_post_hooks
    )


class Inventory:
    def __init__(self, names: _optimizer.Names) -> None:
        self._names = names
        self._tensors: list[torch.Tensor] = []
        # Tied parameters count once. Memory that an update has shared is not shared on a joiner.
        self._listed: set[int] = set()
        self._values: list[object] = []
        self._packer = Packer({})
        self._usual_kinds: dict[type, bool] = {}

    def tensors(self) -> list[torch.Tensor]:
        return [*self._tensors, *self._packer.tensors.values()]

    def text(self) -> bytes:
        """Of all that is no tensor."""
        return repr(self._values).encode()

    def add(self, name: str, part: Any) -> None:
        """A module, an optimizer, a dict, or anything with a state dict."""
        if isinstance(part, nn.Module):
            self._add_module(name, part)
        elif isinstance(part, Optimizer):
            self._add_optimizer(name, part)
        else:
            self._add_value(name, part if isinstance(part, dict) else part.state_dict())

    def _add_value(self, name: str, value: Any) -> None:
        self._values.append(self._packer.pack(value, name))

    def _is_usual(self, module: nn.Module) -> bool:
        kind = type(module)
        if kind not in self._usual_kinds:
            same = (getattr(kind, name) is getattr(nn.Module, name) for name in _MODULE_METHODS)
            self._usual_kinds[kind] = all(same)
        is_hooked = module._state_dict_hooks or module._state_dict_pre_hooks
        return self._usual_kinds[kind] and not is_hooked and "state_dict" not in vars(module)

    def _add_module(self, name: str, module: nn.Module) -> None:
        if not self._is_usual(module):
            # The layout of extra state is up to set_extra_state, and may differ on a peer.
            parameters = {parameter.data_ptr() for parameter in module.parameters()}
            for key, value in module.state_dict().items():
                if isinstance(value, torch.Tensor):
                    is_parameter = value.data_ptr() in parameters
                    self._tensors.append(value if is_parameter else value.contiguous())
                else:
                    self._add_value(f"{name}/{key}", value)
            return
        for _, parameter in module._parameters.items():
            if parameter is not None and id(parameter) not in self._listed:
                self._tensors.append(parameter)
                if id(parameter) in self._names:
                    self._listed.add(id(parameter))
        for key, buffer in module._buffers.items():
            if buffer is not None and key not in module._non_persistent_buffers_set:
                self._tensors.append(buffer)
        for _, child in module._modules.items():
            if child is not None:
                self._add_module(name, child)

    def _add_optimizer(self, name: str, optimizer: Optimizer) -> None:
        if not has_usual_state(optimizer):
            self._add_value(name, _optimizer.state_of(optimizer, self._names))
            return
        ids = map(id, parameters_of(optimizer))
        names = dict(zip(ids, _optimizer.ordered_names(optimizer, self._names), strict=True))
        entries = {names.get(id(key)) or str(key): entry for key, entry in optimizer.state.items()}
        for owner in sorted(entries):
            entry = entries[owner]
            self._values.append(owner)
            for key, value in entry.items() if isinstance(entry, Mapping) else [("", entry)]:
                if isinstance(value, torch.Tensor) and type(key) is str:
                    self._values.append(key)
                    self._tensors.append(value)
                else:
                    self._add_value(f"{name}/{owner}", {key: value})
        self._add_value(name, [_optimizer.options_of(group) for group in optimizer.param_groups])
