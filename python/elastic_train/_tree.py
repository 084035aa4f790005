"""Splits a state dict into named tensors and JSON, and puts it together again.

Pickle would run whatever a checkpoint told it to, and does not give equal bytes for equal values,
which the check that replicas agree relies on. Anything but a JSON scalar is [kind, content].
"""

import collections
import enum
from collections.abc import Callable, Mapping
from typing import Any

import numpy
import torch

Keep = Callable[[str, list[int] | None], torch.Tensor | None]  # by a tensor's name and strides

_SEQUENCES = {"list": list, "tuple": tuple, "set": set, "size": torch.Size}
_MAPPINGS = {"dict": dict, "ordered": collections.OrderedDict, "counter": collections.Counter}
_KINDS: dict[type, str] = {kind: name for name, kind in (_SEQUENCES | _MAPPINGS).items()}


def _is_code(value: object) -> bool:
    """Such a value comes from the script, which every rank has."""
    is_function = callable(value) and hasattr(value, "__qualname__")
    return is_function or isinstance(value, torch.dtype | torch.device)


class Packer:
    def __init__(self, aliases: Mapping[str, str], lazy: tuple[str, ...] = ()) -> None:
        """A tensor is named by its path, in which `aliases` replace some beginnings. Below the
        `lazy` ones its kind of device is noted too, as a newcomer may not have made it yet."""
        self.tensors: dict[str, torch.Tensor] = {}
        self._aliases, self._lazy = aliases, lazy

    def pack(self, value: Any, path: str) -> Any:
        path = self._aliases.get(path, path)
        if value is None or type(value) in (bool, int, float, str):
            return value
        if isinstance(value, torch.Tensor):
            place = [value.device.type] if path.startswith(self._lazy) and not value.is_cpu else []
            return ["tensor", [self._keep(value, path), _unusual_strides(value), *place]]
        if isinstance(value, numpy.ndarray | numpy.generic) and value.dtype.kind in "biuf":
            kind = "array" if isinstance(value, numpy.ndarray) else "number"
            return [kind, self._keep(torch.from_numpy(numpy.array(value)), path)]
        if isinstance(value, Mapping):
            pairs = [[self.pack(k, path), self.pack(v, f"{path}/{k}")] for k, v in value.items()]
            return [_KINDS.get(type(value), "dict"), pairs]
        if type(value) in _KINDS or isinstance(value, collections.deque):
            # The order of a set of strings differs from process to process.
            items = sorted(value, key=repr) if isinstance(value, set) else value
            packed = [self.pack(item, f"{path}/{i}") for i, item in enumerate(items)]
            if isinstance(value, collections.deque):
                return ["deque", [packed, value.maxlen]]
            return [_KINDS[type(value)], packed]
        if isinstance(value, bytes):
            return ["bytes", value.hex()]
        if isinstance(value, enum.Enum):
            return ["enum", value.name]
        if _is_code(value):
            return ["code", None]
        raise TypeError(
            f"{path} is a {type(value).__name__}, which cannot be sent to other ranks or saved; "
            "keep state in tensors, arrays, numbers, strings, and containers of those"
        )

    def _keep(self, tensor: torch.Tensor, name: str) -> str:
        while name in self.tensors:
            name += "'"
        self.tensors[name] = tensor
        return name


def _unusual_strides(tensor: torch.Tensor) -> list[int] | None:
    """Kernels may round differently for another layout, so a copy must have the same."""
    if tensor.layout != torch.strided or tensor.is_contiguous():
        return None
    return list(torch.empty_like(tensor, device="meta").stride())


def _child(ours: Any, key: Any) -> Any:
    if isinstance(ours, Mapping):
        return ours.get(key)
    return ours[key] if isinstance(ours, list | tuple) and key in range(len(ours)) else None


def _copy(tensor: torch.Tensor, strides: list[int] | None, device: torch.device) -> torch.Tensor:
    if strides is None:
        return tensor.to(device, copy=True)
    order = sorted(range(tensor.dim()), key=lambda dim: -strides[dim])
    return torch.empty_permuted(tensor.shape, order, dtype=tensor.dtype, device=device).copy_(
        tensor
    )


class Unpacker:
    def __init__(
        self, tensors: Mapping[str, torch.Tensor], device: torch.device, keep: Keep | None = None
    ) -> None:
        """Copies the tensors, but for those that `keep` gives. `device` is the model's."""
        self._tensors, self._device, self._keep = tensors, device, keep

    def unpack(self, packed: Any, ours: Any) -> Any:
        """`ours` is this rank's value so far, which gives devices and code."""
        if not isinstance(packed, list):
            return packed
        kind, content = packed
        if kind in _MAPPINGS:
            result = _MAPPINGS[kind]()
            if isinstance(ours, collections.defaultdict):
                result = collections.defaultdict(ours.default_factory)
            for packed_key, item in content:
                key = self.unpack(packed_key, None)
                result[key] = self.unpack(item, _child(ours, key))
            return result
        if kind in _SEQUENCES:
            items = [self.unpack(item, _child(ours, i)) for i, item in enumerate(content)]
            return _SEQUENCES[kind](items)
        match kind:
            case "tensor":
                return self._tensor(ours, *content)
            case "array" | "number":
                array = self._tensors[content].cpu().numpy().copy()
                return array if kind == "array" else array[()]
            case "deque":
                return collections.deque(self.unpack(["list", content[0]], None), content[1])
            case "bytes":
                return bytes.fromhex(content)
            case "enum" if isinstance(ours, enum.Enum):
                return type(ours)[content]
            case "code" if _is_code(ours):
                return ours
        raise ValueError(
            f"its state holds a value ({kind}) where this script has none of that kind"
        )

    def _tensor(
        self, ours: Any, name: str, strides: list[int] | None, kind: str = "cpu"
    ) -> torch.Tensor:
        kept = self._keep(name, strides) if self._keep else None
        source = self._tensors[name] if kept is None else kept
        if isinstance(ours, torch.Tensor):
            device = ours.device
        elif kind == "cpu":
            device = torch.device("cpu") if kept is None else kept.device
        else:
            device = self._device if source.is_cpu else source.device
        return _copy(source, strides, device) if kept is None else kept.to(device)


class Frozen:
    """A copy of a state. Unlike a deep copy, it does not copy what a method is bound to."""

    def __init__(self, value: Any, path: str) -> None:
        packer = Packer({})
        self._packed, self._original = packer.pack(value, path), value
        self._tensors = {name: t.detach().clone() for name, t in packer.tensors.items()}

    def thaw(self) -> Any:
        return Unpacker(self._tensors, torch.device("cpu")).unpack(self._packed, self._original)
