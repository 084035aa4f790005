"""What a forward pass may change outside the state dict: buffers with persistent=False, and the
plain attributes of their modules. Dynamic RoPE keeps its frequencies and its longest input so.

No peer or checkpoint gets these. So they are put back after each micro-batch, or the next one's
result would depend on which rank computed which.
"""

import contextlib
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeGuard

import torch
from torch import nn
from torch.nn.modules.module import _global_forward_hooks, _global_forward_pre_hooks

_SMALL_BYTES = 1 << 16
_HOOK_ID = -1  # a registered hook gets a new one each time, for which torch.compile would recompile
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
        self._contents: dict[int, tuple[Any, Any]] = {}
        lent = earlier._values if earlier else {}
        for _, attributes, buffers in self._modules:
            plain = [v for name, v in attributes.items() if _is_plain(name)] if buffers else []
            for value in (*buffers.values(), *plain):
                if _is_container(value):
                    self._contents[id(value)] = value, value.copy()
                elif _has_values(value):
                    known = lent.get(id(value))
                    is_current = known is not None and known.is_current()
                    self._values[id(value)] = known if known and is_current else _Values(value)

    def restore(self) -> None:
        for module, attributes, buffers in self._modules:
            if buffers or module._non_persistent_buffers_set:
                _rebind(module, attributes, buffers)
        for key in self._contents.keys() | self._values.keys():
            self._refill(key)

    def owners(self) -> list[nn.Module]:
        return [module for module, _, buffers in self._modules if buffers]

    def restore_entries(self, module: nn.Module, names: Iterable[str]) -> None:
        attributes, buffers = next(entry[1:] for entry in self._modules if entry[0] is module)
        for name in names:
            if name in buffers:
                module._buffers[name] = buffers[name]
                self._refill(id(buffers[name]))
            elif name in attributes:
                vars(module)[name] = attributes[name]
                self._refill(id(attributes[name]))
            else:
                delattr(module, name)

    def _refill(self, key: int) -> None:
        if key in self._values:
            self._values[key].restore()
        elif key in self._contents:
            container, contents = self._contents[key]
            container.clear()
            (container.extend if isinstance(container, list) else container.update)(contents)


class Passes:
    """Undoes what forward passes between the micro-batches change, as when one rank generates text.

    What the script itself sets there, such as a temperature, stays.
    """

    def __init__(self, copy: Callable[[], Scratch]) -> None:
        self._copy = copy
        # A module's own hooks would go into each copy and pickle that the script makes of it.
        self._hooks = (_global_forward_pre_hooks, self._enter), (_global_forward_hooks, self._leave)
        warnings.filterwarnings(
            "ignore", "Using `torch.compile.module.` when there are global hooks"
        )
        self._owners: dict[int, nn.Module] = {}  # by id, as not every module has a hash
        self._first: Scratch | None = None  # from before the first pass
        self._before: dict[nn.Module, dict[str, _Mark]] = {}
        self._left: dict[nn.Module, dict[str, _Mark]] = {}  # of the entries that passes changed

    def watch(self, owners: Iterable[nn.Module]) -> None:
        self.undo()
        self._owners = {id(module): module for module in owners}
        if self._owners:
            for hooks, hook in self._hooks:
                hooks[_HOOK_ID] = hook

    def undo(self) -> None:
        """Also ends the watch."""
        for hooks, _ in self._hooks:
            hooks.pop(_HOOK_ID, None)
        for module, left in self._left.items():
            now = _marks(module)
            assert self._first is not None
            self._first.restore_entries(module, [n for n in left if left[n] == now.get(n)])
        self._owners, self._first, self._before, self._left = {}, None, {}, {}

    @contextlib.contextmanager
    def aside(self) -> Iterator[None]:
        """All that changes within this is undone, also by the script itself."""
        owners = self._owners.values()
        self.undo()
        scratch = self._copy()
        try:
            yield
        finally:
            scratch.restore()
            self.watch(owners)

    def _watched(self, called: nn.Module) -> list[nn.Module]:
        """Compiled code is seen only from its wrapper."""
        if torch.compiler.is_compiling():
            return []
        modules = called.modules() if "_orig_mod" in called._modules else [called]
        return [module for module in modules if id(module) in self._owners]

    def _enter(self, called: nn.Module, *_: object) -> None:
        for module in self._watched(called):
            self._first = self._first or self._copy()
            self._before[module] = _marks(module)

    def _leave(self, called: nn.Module, *_: object) -> None:
        for module in self._watched(called):
            before, left = self._before[module], self._left.setdefault(module, {})
            left |= {name: m for name, m in _marks(module).items() if m != before.get(name)}


class _Mark:
    """Equal to a later one if nothing shows that the entry has changed."""

    def __init__(self, value: Any) -> None:
        self._value = value
        self._state: object = len(value) if _is_container(value) else None
        if _has_values(value):
            self._state = _version(value), _form(value)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Mark):
            return False
        return self._value is other._value and self._state == other._state


def _marks(module: nn.Module) -> dict[str, _Mark]:
    plain = {name: value for name, value in vars(module).items() if _is_plain(name)}
    return {name: _Mark(value) for name, value in (plain | _unsaved_buffers(module)).items()}


def _is_container(value: object) -> TypeGuard[list[Any] | dict[Any, Any] | set[Any]]:
    return type(value) in (list, dict, set)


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
