"""A micro-batch's weight in the means, such as the number of its tokens that have a label."""

from collections.abc import Mapping
from typing import Any

import torch

Number = float | torch.Tensor

_HEAVIEST = 2**32
_IGNORE_INDEX = -100


class Weight:
    """A GPU's number is read only at the first gradient, when the GPU has more work queued."""

    def __init__(self, value: Number) -> None:
        number = value.detach() if isinstance(value, torch.Tensor) else _as_tensor(value)
        if number.numel() != 1:
            raise ValueError("weigh() takes one number, for the whole micro-batch")
        self._number = number.to("cpu", non_blocking=number.is_cuda)
        self._copied = None
        if number.is_cuda:
            self._copied = torch.cuda.current_stream(number.device).record_event()
        else:
            self.read()

    def read(self) -> float:
        if self._copied is not None:
            self._copied.synchronize()
        value = float(self._number)
        if not 0 <= value <= _HEAVIEST:
            raise ValueError(f"weigh() takes a number from 0 to 2**32, not {value}")
        return value


def _as_tensor(value: float) -> torch.Tensor:
    return torch.tensor(value, dtype=torch.float64, device="cpu")


def labels_of(batch: Any) -> torch.Tensor | None:
    labels = batch.get("labels") if isinstance(batch, Mapping) else None
    is_indices = isinstance(labels, torch.Tensor) and labels.dtype in (torch.int64, torch.int32)
    return labels if is_indices else None


def holds_ignored(labels: torch.Tensor | None) -> bool:
    """As Hugging Face's collators mark padding and prompts."""
    return labels is not None and bool((labels == _IGNORE_INDEX).any())


def advice(call: str) -> str:
    return (
        "this batch's labels hold -100, so its loss is a mean over some of its tokens. Averaging "
        "such means by samples is not the mean over all tokens. For a causal language model add\n"
        f'    {call}((batch["labels"][:, 1:] != -100).sum())\n'
        "before the forward pass, and for other models the same without [:, 1:]. To weigh by "
        f'samples all the same, add {call}(len(batch["labels"])).'
    )
