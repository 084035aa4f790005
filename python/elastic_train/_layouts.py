"""The memory layouts of parameters and buffers, which load_state_dict does not carry over.

An update may change one: after `p.data = torch.linalg.qr(p).Q` it is column-major. A peer needs
that too, as kernels may round differently for it, and a step's checksum reads memory in order.
"""

from collections.abc import Iterator, Mapping

import torch
from torch import nn

from . import _memory
from ._model import plain_name

Strides = dict[str, list[int]]  # by a tensor's name


def _strides(tensor: torch.Tensor) -> list[int]:
    """Of a dense copy."""
    dense = tensor if tensor.is_contiguous() else torch.empty_like(tensor, device="meta")
    return list(dense.stride())


def _saved_tensors(part: str, model: nn.Module) -> Iterator[tuple[str, torch.Tensor]]:
    for path, module in model.named_modules():
        for key, tensor in (*module._parameters.items(), *module._buffers.items()):
            if tensor is None or key in module._non_persistent_buffers_set:
                continue
            if tensor.layout == torch.strided and tensor.dim() > 1:
                yield f"{part}/{plain_name(f'{path}.{key}').lstrip('.')}", tensor


class Layouts:
    def __init__(self, modules: Mapping[str, nn.Module], loose: Mapping[str, torch.Tensor]) -> None:
        self._modules, self._loose = modules, loose
        self._first = {name: _strides(tensor) for name, tensor in self._tensors()}

    def changed(self) -> Strides:
        """Since the loop began. The others are the script's choice, also on a resume."""
        now = {name: _strides(tensor) for name, tensor in self._tensors()}
        return {name: strides for name, strides in now.items() if strides != self._first.get(name)}

    def follow(self, changed: Strides) -> None:
        """Takes what `changed` gave for the state that has just been loaded."""
        wanted = self._first | changed
        for name, tensor in self._tensors():
            strides = wanted.get(name, [])
            if len(strides) != tensor.dim() or strides == _strides(tensor):
                continue
            # Loading may have resized it.
            if _memory.is_dense(torch.empty_strided(tensor.shape, strides, device="meta")):
                tensor.data = tensor.new_empty_strided(tensor.shape, strides).copy_(tensor.detach())

    def _tensors(self) -> Iterator[tuple[str, torch.Tensor]]:
        yield from self._loose.items()
        for part, model in self._modules.items():
            yield from _saved_tensors(part, model)
