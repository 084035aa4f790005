"""What a forward pass may change outside the state dict: buffers with persistent=False, and the
plain attributes of their modules. Dynamic RoPE keeps its frequencies and its longest input so.

No peer or checkpoint gets these. So they are put back after each micro-batch, or the next one's
result would depend on which rank computed which.
"""

from typing import Any, TypeGuard

import torch
from torch import nn

_SMALL_BYTES = 1 << 16
_TORCHS_OWN = frozenset(vars(nn.Module()))


def _version(tensor: torch.Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


def _form(tensor: torch.Tensor) -> object:
    return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype


class _Values:
    """A copy of a tensor's values. A large tensor, such as an attention mask, is copied once, to
    host memory, and copied back only if its version shows a write."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self._tensor, self._data, self._version = tensor, tensor.data, _version(tensor)
        # An expanded tensor cannot be written to as a whole.
        self._target = self._data[tuple(slice(None if s else 1) for s in tensor.stride())]
        self._is_large = self._target.nbytes > _SMALL_BYTES
        self._copy = self._target.to("cpu" if self._is_large else tensor.device, copy=True)

    def is_current(self) -> bool:
        """A write through `.data` leaves the version alone, so it is trusted only to save time."""
        same_form = _form(self._tensor) == _form(self._data)
        return self._is_large and same_form and _version(self._tensor) == self._version

    def restore(self) -> None:
        if self.is_current():
            return
        with torch.inference_mode(self._tensor.is_inference()):
            if _form(self._tensor) != _form(self._data):
                self._tensor.data = self._data
            self._target.copy_(self._copy)
        self._version = _version(self._tensor)


def _is_plain(name: str) -> bool:
    """Hooks stay installed, so a module's note that it has installed them must stay too."""
    return name not in _TORCHS_OWN and "hook" not in name


def _unsaved_buffers(module: nn.Module) -> dict[str, torch.Tensor | None]:
    return {n: b for n, b in module._buffers.items() if n in module._non_persistent_buffers_set}


class Scratch:
    """As it was when this was made."""

    def __init__(self, model: nn.Module, earlier: "Scratch | None" = None) -> None:
        """`earlier` lends its copies of the large tensors that have not changed."""
        # Any module may yet register its first such buffer in a forward pass.
        self._modules = [(m, dict(vars(m)), _unsaved_buffers(m)) for m in model.modules()]
        self._values: dict[int, _Values] = {}
        self._containers: list[tuple[Any, Any]] = []
        lent = earlier._values if earlier else {}
        for _, attributes, buffers in self._modules:
            plain = [v for name, v in attributes.items() if _is_plain(name)] if buffers else []
            for value in (*buffers.values(), *plain):
                if isinstance(value, list | dict | set) and type(value) in (list, dict, set):
                    self._containers.append((value, value.copy()))
                elif _has_values(value):
                    known = lent.get(id(value))
                    is_current = known is not None and known.is_current()
                    self._values[id(value)] = known if known and is_current else _Values(value)

    def restore(self) -> None:
        for module, attributes, buffers in self._modules:
            if buffers or module._non_persistent_buffers_set:
                _rebind(module, attributes, buffers)
        for container, contents in self._containers:
            container.clear()
            (container.extend if isinstance(container, list) else container.update)(contents)
        for values in self._values.values():
            values.restore()


def _has_values(value: object) -> TypeGuard[torch.Tensor]:
    """Of its own: a tensor that requires a gradient is a parameter, or follows from one."""
    if type(value) is not torch.Tensor or value.requires_grad:
        return False
    return value.layout == torch.strided and not value.is_meta and not value.is_nested


def _rebind(
    module: nn.Module, attributes: dict[str, Any], buffers: dict[str, torch.Tensor | None]
) -> None:
    for name in _unsaved_buffers(module).keys() - buffers.keys():
        delattr(module, name)
    module._buffers.update(buffers)
    module._non_persistent_buffers_set.update(buffers)
    now = vars(module)
    for name in filter(_is_plain, now.keys() - attributes.keys()):
        del now[name]
    now.update((name, value) for name, value in attributes.items() if _is_plain(name))
