"""Tells one data set from another by a few of its samples, for peers and checkpoints to compare.

Copies of one data set must get the same fingerprint. So random augmentation is seeded, a field that
differs between two readings is left out, a path counts only by its last part, and floats count only
by a coarse sketch, as processors round differently.
"""

import dataclasses
import hashlib
import math
import os
import random
import re
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from numbers import Real
from typing import Any

import numpy
import torch
from torch.utils.data import ConcatDataset, Subset, TensorDataset

from . import _numerics

_SAMPLES = 32
_DEEPEST = 8  # levels of containers within a sample
_MOST_FLOATS = 1 << 16  # of one array; a longer one is thinned out
# Floats that differ by a share d of their size get another sketch about 500 d times in one: nearly
# always for another normalization, and about once in 20,000 times for another rounding.
_BUCKETS = 32
_LEVELS = 32
_LABELS = ("targets", "labels", "_labels", "target", "label", "y", "Y")
_MOST_WIDE_LABELS = 1 << 22  # numbers in a table; a larger one is slow, and more likely the inputs
_PATH = re.compile(r"(/|\.\.?/|~/|\w+://)[^\n]*|\S*/\S*")

Read = Callable[[Sequence[int]], Any]


class _Field:
    """One entry of the samples, such as all their images or all their labels."""

    def __init__(self) -> None:
        self._exact = hashlib.blake2b(digest_size=8)
        # Unlike NumPy's newer generators, this one gives the same numbers in every release.
        self._weights = numpy.random.RandomState(0)
        self._sums = numpy.zeros(_BUCKETS)
        self._energy = 0.0
        self._floats = 0

    def add(self, value: Any, depth: int = 0) -> None:
        if isinstance(value, torch.Tensor):
            if (array := _as_array(value)) is not None:
                self._add_array(array, 0)
        elif isinstance(value, os.PathLike):
            self._note(os.path.basename(os.fsdecode(value)))
        elif isinstance(value, str):
            self._note(_steady_text(value))
        elif isinstance(value, bytes | bytearray):
            self._exact.update(value)
        elif isinstance(value, int) or value is None:
            self._note(value)
        elif depth == _DEEPEST:
            return
        elif isinstance(value, float) or hasattr(value, "__array_interface__"):  # PIL's images too
            self._add_array(numpy.asarray(value), depth)
        elif (numbers := _as_numbers(value)) is not None:
            self._add_array(numbers, depth)
        elif isinstance(value, list | tuple):
            self._note(len(value))
            for item in value:
                self.add(item, depth + 1)
        elif depth <= 1 or isinstance(value, Mapping):  # deeper objects could lead anywhere
            for name, item in _entries(value):
                self._note(name)
                self.add(item, depth + 1)

    def digest(self) -> str:
        scale = math.sqrt(self._energy / _BUCKETS)
        sketch = []
        if 0 < scale < math.inf:
            sketch = [round(_LEVELS * x) for x in (math.log2(scale), *(self._sums / scale))]
        return f"{self._exact.hexdigest()} {sketch}"

    def _note(self, value: object) -> None:
        self._exact.update(ascii(value).encode() + b"\0")

    def _add_array(self, array: Any, depth: int) -> None:
        self._note(array.shape)
        if array.dtype.kind in "biu":
            self._exact.update(array.astype("<i8").tobytes())
        elif array.dtype.kind in "fc":
            thinned = array.ravel()[:: array.size // _MOST_FLOATS | 1]
            self._add_floats((thinned.real + thinned.imag).astype(numpy.float64))
        else:
            self.add(array.tolist(), depth + 1)

    def _add_floats(self, values: Any) -> None:
        values = numpy.nan_to_num(values, nan=0, posinf=0, neginf=0)
        weighted = values * self._weights.uniform(-1, 1, len(values))
        buckets = (self._floats + numpy.arange(len(values))) % _BUCKETS
        self._sums += numpy.bincount(buckets, weighted, _BUCKETS)
        self._energy += float(numpy.square(values).sum())
        self._floats += len(values)


def _steady_text(text: str) -> str:
    return os.path.basename(text) if _PATH.fullmatch(text) else str(text)


def _as_array(tensor: torch.Tensor) -> Any:
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
        return None
    tensor = tensor.detach().cpu().resolve_conj().resolve_neg()
    is_narrow = tensor.is_floating_point() and tensor.dtype.itemsize < 4
    return (tensor.float() if is_narrow else tensor).numpy()


def _as_numbers(value: Any) -> Any:
    """A list of numbers, also a nested one, as an array; else None. It may be a whole image."""
    first = value
    while isinstance(first, list) and first:
        first = first[0]
    if not isinstance(first, int | float):
        return None
    try:
        numbers = numpy.array(value, numpy.float64)
        is_whole = isinstance(first, int) and (numbers == numbers.round()).all()
        return numpy.array(value, numpy.int64) if is_whole else numbers
    except (TypeError, ValueError, OverflowError):
        return None


def _entries(value: Any) -> Iterator[tuple[str, Any]]:
    """Of a mapping, or of a record such as a dataclass. Anything else has none."""
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif callable(getattr(value, "to_dict", None)):  # graphs, and rows of data frames
        value = value.to_dict()
    elif not isinstance(value, Mapping):
        value = {k: v for k, v in getattr(value, "__dict__", {}).items() if k[:1] != "_"}
    return iter(sorted(((str(key), item) for key, item in value.items()), key=lambda e: e[0]))


def _split(sample: Any) -> list[tuple[str, Any]]:
    if isinstance(sample, tuple):
        return [(str(index), item) for index, item in enumerate(sample)]
    if isinstance(sample, Mapping) or dataclasses.is_dataclass(sample):
        return list(_entries(sample))
    return [("", sample)]


def _digests(read: Read, indices: Sequence[int]) -> set[tuple[str, str]]:
    fields: dict[str, _Field] = defaultdict(_Field)
    for index in indices:
        _numerics.seed("fingerprint", index)
        samples = read([index])
        # `__getitems__` may have collated them already.
        for name, value in _split(samples[0] if isinstance(samples, list) else samples):
            fields[name].add(value)
    return {(name, field.digest()) for name, field in fields.items()}


def _as_column(values: Any) -> Any:
    """As an array of numbers, or None."""
    if isinstance(values, list | tuple) and values and isinstance(values[0], str):
        texts = (_steady_text(str(text)).encode(errors="replace") for text in values)
        return numpy.array([*map(zlib.crc32, texts)])
    if isinstance(values, list | tuple) and values and isinstance(values[0], Real):
        values = numpy.array(values, numpy.float64) if _are_real(values) else None
    if isinstance(values, torch.Tensor) and not values.is_nested and not values.is_meta:
        values = _as_array(values) if _may_be_labels(values.shape) else None
    if not isinstance(values, numpy.ndarray) or values.dtype.kind not in "biuf":
        return None
    return numpy.asarray(values) if _may_be_labels(values.shape) else None


def _may_be_labels(shape: Sequence[int]) -> bool:
    return math.prod(shape[1:]) == 1 or math.prod(shape) <= _MOST_WIDE_LABELS


def _are_real(values: Sequence[Any]) -> bool:
    return all(issubclass(kind, Real) for kind in set(map(type, values)))


def _label_columns(dataset: Any) -> list[Any]:
    """A few corrected labels would slip through the samples, but many data sets list them all."""
    if isinstance(dataset, Subset):
        indices = numpy.asarray(dataset.indices, numpy.int64)
        return [column[indices] for column in _label_columns(dataset.dataset)]
    if isinstance(dataset, ConcatDataset):
        places = zip(*map(_label_columns, dataset.datasets), strict=False)
        alike = (parts for parts in places if len({part.shape[1:] for part in parts}) == 1)
        return [*map(numpy.concatenate, alike)]
    known = getattr(dataset, "__dict__", {})
    candidates = [known.get(name) for name in _LABELS]
    if isinstance(dataset, TensorDataset):
        candidates += dataset.tensors
    for rows in (dataset, known.get("samples")):
        if type(rows) is list and all(isinstance(row, tuple) and len(row) == 2 for row in rows):
            candidates.append([label for _, label in rows])
    columns = [c for c in map(_as_column, candidates) if c is not None]
    columns = [column for column in columns if column.shape[:1] == (len(dataset),)]
    for inner in (known.get("dataset"), known.get("subset")):  # as a wrapper with a transform has
        if inner is not dataset and isinstance(inner, Sized) and len(inner) == len(dataset):
            columns += _label_columns(inner)
    return columns


def _exact_if_whole(column: Any) -> Any:
    """Labels for binary cross-entropy are floats, and the sketch would miss a few of those."""
    is_whole = column.dtype.kind == "f" and numpy.array_equal(column, column.round())
    fits = is_whole and float(numpy.abs(column).max(initial=0)) < 2**63
    return column.astype(numpy.int64) if fits else column


def fingerprint(dataset: Any, read: Read) -> str:
    """`read` gives the data set's samples of those indices."""
    length, draw = len(dataset), random.Random(0).random
    count = min(length, _SAMPLES)
    edges = [part * length // count for part in range(count + 1)]
    indices = [edges[i] + int(draw() * (edges[i + 1] - edges[i])) for i in range(count)]
    labels = _Field()
    labels.add(tuple(map(_exact_if_whole, _label_columns(dataset))))
    steady = sorted(_digests(read, indices) & _digests(read, indices))
    return hashlib.blake2b(ascii((steady, labels.digest())).encode(), digest_size=8).hexdigest()
