"""Where the tensors of a peer's state arrive, so that a joiner never has two copies of it.

A module's tensors arrive in their own memory. All others arrive in tensors that then become the
state. The bytes are row-major, so those of another layout are put in order afterwards, one by one.
"""

import collections
from collections.abc import Callable, Mapping, Sequence

import torch

from . import _memory

Tensors = Mapping[str, torch.Tensor]


def _storage(tensor: torch.Tensor) -> object:
    return tensor.device, tensor.untyped_storage().data_ptr()


def _form(tensor: torch.Tensor) -> object:
    return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype


def _row_major(tensor: torch.Tensor) -> torch.Tensor:
    """Over the memory of a dense one."""
    return _memory.in_memory_order(tensor).view(tensor.shape)


class Landing:
    def __init__(
        self,
        fixed: Tensors,
        replaced: Tensors,
        device: torch.device,
        device_for: Callable[[str], torch.device],
    ) -> None:
        """This rank's tensors so far: those that loading copies into, and those that it replaces
        and that nothing else refers to. The library's memory is `device`."""
        self._devices, self._device_for = (device, _memory.CPU), device_for
        forms = collections.defaultdict(set)
        for tensor in fixed.values():
            forms[_storage(tensor)].add(_form(tensor))
        self._fixed = {
            name: tensor.detach()
            for name, tensor in fixed.items()
            if _memory.is_dense(tensor)
            if tensor.is_contiguous() or len(forms[_storage(tensor)]) == 1
        }
        self._unplaced = fixed.keys() - self._fixed.keys()
        users = collections.Counter(map(_storage, (*fixed.values(), *replaced.values())))
        self._new = {
            name: _row_major(tensor)
            for name, tensor in replaced.items()
            if _memory.is_dense(tensor) and users[_storage(tensor)] == 1
        }

    def place(self, name: str, dtype: torch.dtype, shape: Sequence[int]) -> torch.Tensor | None:
        """After a transfer that broke off, the next one gets the same memory."""
        found = self._fixed.get(name, self._new.get(name))
        if found is not None and (found.dtype, found.shape) == (dtype, tuple(shape)):
            return found if found.device in self._devices else None
        self._new.pop(name, None)
        is_taken = name in self._fixed or name in self._unplaced
        # An optimizer keeps its scalars on other devices than the rest.
        if is_taken or not shape or (device := self._device_for(name)) not in self._devices:
            return None
        self._new[name] = torch.empty(shape, dtype=dtype, device=device)
        return self._new[name]

    def settle(self, *groups: dict[str, torch.Tensor]) -> None:
        """Takes what the library hands over, and puts the tensors that have arrived in its place.
        A state that has come another way, as from a checkpoint, stays as it is."""
        fixed, new, self._fixed, self._new = self._fixed, self._new, {}, {}
        ordered = set()
        for given in groups:
            for name, view in given.items():
                tensor = fixed.get(name, new.get(name))
                if tensor is None or not tensor.numel() or tensor.data_ptr() != view.data_ptr():
                    continue
                if not tensor.is_contiguous() and _storage(tensor) not in ordered:
                    ordered.add(_storage(tensor))
                    tensor.copy_(view.clone())
                given[name] = (self._fixed if name in fixed else self._new)[name] = tensor

    def keep(self, name: str, strides: list[int] | None) -> torch.Tensor | None:
        """Once it has settled: that tensor, unless it is the library's and has to be copied."""
        if (tensor := self._new.pop(name, None)) is None:
            return self._fixed.get(name)
        if strides is None:
            return tensor
        order = sorted(range(tensor.dim()), key=lambda dim: -strides[dim])
        wanted = torch.empty_permuted(tensor.shape, order, device="meta").stride()
        return tensor.as_strided(tensor.shape, wanted).copy_(tensor.clone()).detach()
