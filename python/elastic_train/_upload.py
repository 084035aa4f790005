"""Puts batches on a device, without waiting for what it is computing."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping, MutableMapping
from copy import copy
from typing import Any, NamedTuple

import torch

from ._memory import is_dense


class Upload(NamedTuple):
    batch: Any
    in_flight: list[torch.Tensor]


class Uploader:
    """A GPU gets them on a stream of their own, so that a copy runs beside the last micro-batch."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None  # type: ignore[no-untyped-call]

    def start(self, batch: Any) -> Upload:
        in_flight: list[torch.Tensor] = []

        def move(tensor: torch.Tensor) -> torch.Tensor:
            if self._stream is None or (pinned := _pinned(tensor)) is None:
                return tensor.to(self._device)
            with torch.cuda.stream(self._stream):
                in_flight.append(pinned.to(self._device, non_blocking=True))
            return in_flight[-1]

        is_there = self._device.type == "cpu"
        return Upload(batch if is_there else _moved(batch, self._device, move), in_flight)

    def finish(self, upload: Upload) -> Any:
        """The batch, for use on the current stream."""
        if self._stream is not None and upload.in_flight:
            current = torch.cuda.current_stream(self._device)
            current.wait_stream(self._stream)
            for tensor in upload.in_flight:
                tensor.record_stream(current)  # or a later upload could take its memory too early
        return upload.batch

    def move(self, batch: Any) -> Any:
        return self.finish(self.start(batch))


def _pinned(tensor: torch.Tensor) -> torch.Tensor | None:
    """Pinning keeps the strides. It fails for an expanded tensor, and a slice with gaps would be
    packed into pageable memory on its way."""
    is_plain = tensor.layout == torch.strided and not (tensor.is_nested or tensor.is_quantized)
    if not tensor.is_cpu or not is_plain:
        return None
    return (tensor if is_dense(tensor) else tensor.clone()).pin_memory()


def _moved(batch: Any, device: torch.device, move: Callable[[torch.Tensor], torch.Tensor]) -> Any:
    if isinstance(batch, torch.Tensor):
        return move(batch)
    if callable(getattr(batch, "to", None)):
        return batch.to(device, non_blocking=True) if _can_go_on(batch.to) else batch.to(device)
    if dataclasses.is_dataclass(batch) and not isinstance(batch, type):
        fields = {f.name: getattr(batch, f.name) for f in dataclasses.fields(batch) if f.init}
        return dataclasses.replace(batch, **_moved(fields, device, move))
    if isinstance(batch, Mapping):
        moved = copy(batch) if isinstance(batch, MutableMapping) else {}
        moved.update({key: _moved(value, device, move) for key, value in batch.items()})
        return moved
    if isinstance(batch, list | tuple):
        items = [_moved(item, device, move) for item in batch]
        return type(batch)(*items) if hasattr(batch, "_fields") else type(batch)(items)
    return batch


def _can_go_on(to: Callable[..., Any]) -> bool:
    """Whether it takes `non_blocking`, as that of Hugging Face's batches does."""
    return inspect.ismethod(to) and "non_blocking" in inspect.signature(to).parameters
