"""What the library needs to know about a data set, as fields of its config."""

import ctypes
from typing import Any

import numpy
import torch
from torch.utils.data import Subset

from . import _library as c


def class_fields(dataset: Any) -> dict[str, Any]:
    """From `classes`, as torchvision's data sets have it."""
    while isinstance(dataset, Subset):
        dataset = dataset.dataset
    names = getattr(dataset, "classes", None)
    if not isinstance(names, list | tuple) or not names or {*map(type, names)} != {str}:
        return {}
    encoded = (name.encode(errors="replace") for name in names)
    return {"class_names": c.strings(encoded), "class_count": len(names)}


def order_fields(samples: int, shuffle: bool, weights: Any, lengths: Any) -> dict[str, Any]:
    if (not shuffle) + (weights is not None) + (lengths is not None) > 1:
        raise ValueError("give only one of shuffle=False, sample_weights and sample_lengths")
    if weights is not None:
        table = _for_each_sample("sample_weights", weights, samples)
        return {"sample_weights": table.ctypes.data_as(ctypes.POINTER(ctypes.c_double))}
    if lengths is not None:
        table = _for_each_sample("sample_lengths", lengths, samples)
        if not numpy.all((table >= 0) & (table < 2**32) & (table == table.round())):
            raise ValueError("sample_lengths must be whole numbers, from 0 to 2**32 - 1")
        words = table.astype(numpy.uint32)
        return {"sample_lengths": words.ctypes.data_as(ctypes.POINTER(ctypes.c_uint32))}
    return {"in_order": not shuffle}


def _for_each_sample(name: str, numbers: Any, samples: int) -> Any:
    if isinstance(numbers, torch.Tensor):
        numbers = numbers.detach().to("cpu", torch.float64).numpy()
    table = numpy.array(numbers, dtype=numpy.float64)
    if table.shape != (samples,):
        raise ValueError(
            f"{name} has the shape {table.shape}, but needs a number for each of {samples} samples"
        )
    return table
