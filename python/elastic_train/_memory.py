"""Tensors as libelastic sees them: dense, row-major, and in host memory or on the job's GPU."""

import contextlib
import ctypes
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from types import SimpleNamespace

import torch

from . import _library as c

_SPELLINGS = {
    "bool": "BOOL",
    "uint8": "U8",
    "uint16": "U16",
    "uint32": "U32",
    "uint64": "U64",
    "int8": "I8",
    "int16": "I16",
    "int32": "I32",
    "int64": "I64",
    "float8_e4m3fn": "F8_E4M3",
    "float8_e5m2": "F8_E5M2",
    "float16": "F16",
    "bfloat16": "BF16",
    "float32": "F32",
    "float64": "F64",
    "complex64": "C64",
}
_NAMES = {getattr(torch, ours): theirs.encode() for ours, theirs in _SPELLINGS.items()}
_DTYPES = {name: dtype for dtype, name in _NAMES.items()}
CPU = torch.device("cpu")
_PLENTY_BYTES = 4 << 30  # for any communicator


def expose(tensors: Mapping[str, torch.Tensor], device: torch.device) -> dict[str, torch.Tensor]:
    """Each tensor itself if the library, whose memory is `device`, can read it; else a copy.

    Tied tensors share their copy, as the library knows them by their address.
    """
    exposed: dict[str, torch.Tensor] = {}
    copies: dict[object, torch.Tensor] = {}
    for name, tensor in tensors.items():
        check(name, tensor)
        flags = tensor.dtype, tensor.is_conj(), tensor.is_neg()
        place = tensor.device, tensor.data_ptr(), tensor.shape, tensor.stride(), flags
        if place not in copies:
            reachable = tensor if tensor.device in (device, CPU) else tensor.cpu()
            copies[place] = reachable.resolve_conj().resolve_neg().contiguous()
        exposed[name] = copies[place]
    return exposed


def check(name: str, tensor: torch.Tensor) -> None:
    if tensor.dtype not in _NAMES or tensor.layout != torch.strided or tensor.dim() > c.MAX_DIMS:
        raise TypeError(
            f"{name} is a {tensor.layout} tensor of {tensor.dtype} with {tensor.dim()} dimensions, "
            "which a checkpoint cannot hold"
        )


def in_memory_order(tensor: torch.Tensor) -> torch.Tensor:
    """A view, which is contiguous if the tensor is dense."""
    strides = tensor.stride()
    return tensor.detach().permute(sorted(range(tensor.dim()), key=lambda dim: -strides[dim]))


def is_dense(tensor: torch.Tensor) -> bool:
    """Whether its memory holds its values and nothing else, in whatever order."""
    if tensor.is_conj() or tensor.is_neg():
        return False
    return tensor.is_contiguous() or in_memory_order(tensor).is_contiguous()


def spans(
    tensors: Iterable[torch.Tensor], device: torch.device, copies: list[torch.Tensor]
) -> list[c.Span]:
    """In memory order. `copies` gets what must outlive the result, as the tensors must."""
    found = []
    for tensor in tensors:
        check("a part of the state", tensor)
        readable = tensor
        if not (tensor.is_cpu or tensor.device == device) or not is_dense(tensor):
            # In the layout that a peer's copy has.
            readable = torch.empty_like(tensor, device=CPU if tensor.device != device else device)
            copies.append(readable.copy_(tensor.detach()))
        found.append(c.Span(readable.data_ptr(), readable.nbytes, memory_of(readable)))
    return found


def as_floats(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Dense and on that device. From pageable memory, the copy would wait for all of its work."""
    is_upload = tensor.is_cpu and device.type == "cuda"
    if is_upload:
        pinned = torch.empty(tensor.shape, dtype=torch.float32, device=CPU, pin_memory=True)
        tensor = pinned.copy_(tensor)
    return tensor.to(device, torch.float32, non_blocking=is_upload).resolve_neg().contiguous()


@contextlib.contextmanager
def in_turn_on(stream: torch.cuda.Stream) -> Iterator[None]:
    """What is queued within follows the current stream's work so far, and precedes its later work.
    So neither reads too early, and the allocator reuses nothing that the other still needs."""
    current = torch.cuda.current_stream(stream.device)
    stream.wait_stream(current)
    try:
        with torch.cuda.stream(stream):
            yield
    finally:
        current.wait_stream(stream)


def make_room(device: torch.device) -> None:
    """NCCL cannot use what PyTorch's cache holds. Filling the cache again costs a slow step."""
    if torch.cuda.mem_get_info(device)[0] < _PLENTY_BYTES:
        torch.cuda.empty_cache()


def memory_of(tensor: torch.Tensor) -> int:
    return c.CUDA if tensor.is_cuda else c.HOST


def form_of(tensor: c.Tensor) -> tuple[torch.dtype, list[int]]:
    return _DTYPES[tensor.dtype], tensor.shape[: tensor.dims]


def describe(name: str, role: int, tensor: torch.Tensor) -> c.Tensor:
    """For a tensor from `expose`, which must outlive the result."""
    memory, shape = memory_of(tensor), tuple(tensor.shape)
    return c.Tensor(
        name.encode(), _NAMES[tensor.dtype], role, memory, len(shape), shape, tensor.data_ptr()
    )


def view(tensor: c.Tensor, device: torch.device) -> torch.Tensor:
    """The library's memory, which is valid only during its callback."""
    dtype, shape = form_of(tensor)
    size = math.prod(shape) * dtype.itemsize
    if size == 0:
        return torch.empty(shape, dtype=dtype)
    if tensor.memory == c.HOST:
        raw = torch.frombuffer((ctypes.c_char * size).from_address(tensor.data), dtype=torch.uint8)
    else:
        interface = {"shape": (size,), "typestr": "|u1", "data": (tensor.data, False), "version": 2}
        raw = torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface), device=device)
    return raw.view(dtype).reshape(shape)


def keep_freed_pages() -> None:
    """Every micro-batch frees its gradients and activations. glibc would return their pages to the
    kernel and fault them in again, which costs more than the exact sum does."""
    trim_threshold, mmap_threshold = -1, -3
    if "malloc" in os.environ.get("GLIBC_TUNABLES", "") or "MALLOC_TRIM_THRESHOLD_" in os.environ:
        return
    if tune := getattr(ctypes.CDLL(None), "mallopt", None):
        tune(mmap_threshold, 32 << 20)  # the most that it allows
        tune(trim_threshold, 2**31 - 1)
