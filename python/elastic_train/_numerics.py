"""Makes a micro-batch's result depend on nothing but the state and that micro-batch."""

import ctypes
import hashlib
import os
import random
import struct
import sys
import warnings

import numpy
import torch
import torch.utils.deterministic

# PyTorch reads it at its first matrix product, which may come before the Job.
os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")


def pin(device: torch.device, model: torch.nn.Module) -> str:
    """Returns what else decides the bits on this machine."""
    # Kernels split their sums by the number of threads.
    torch.set_num_threads(1)
    numerics = f"PyTorch {torch.__version__}, {torch.backends.cpu.get_cpu_capability()}"
    if not all(parameter.is_contiguous() for parameter in model.parameters()):
        numerics += ", channels last"  # or another layout, which the replicas' checksums follow
    if device.type != "cuda":
        return numerics
    torch.backends.cudnn.benchmark = False
    if not torch.are_deterministic_algorithms_enabled():
        torch.use_deterministic_algorithms(True)
        # That would cost a pass over every new tensor, and only shows reads of unwritten memory.
        torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    gpu = torch.cuda.get_device_properties(device)
    cudnn = torch.backends.cudnn.version()  # type: ignore[no-untyped-call]
    return (
        f"{numerics}, {gpu.name} ({gpu.multi_processor_count} multiprocessors), cuDNN {cudnn}, "
        f"cuBLAS {cublas_version()}, TF32 for {tf32_uses()}"
    )


def cublas_version() -> str:
    """Of the library that PyTorch has loaded, which need not be the one that it was built with."""
    major = (torch.version.cuda or "").partition(".")[0]
    try:
        cublas = ctypes.CDLL(f"libcublas.so.{major}", os.RTLD_NOLOAD)
    except OSError:
        return "built in"
    numbers = [ctypes.c_int() for _ in range(3)]
    if any(cublas.cublasGetProperty(i, ctypes.byref(n)) for i, n in enumerate(numbers)):
        return "unknown"
    return ".".join(str(number.value) for number in numbers)


def tf32_uses() -> str:
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    if hasattr(cudnn, "conv"):  # from 2.9 on, where the older switches raise once these are set
        switches = {"matmul": matmul, "conv": cudnn.conv, "rnn": cudnn.rnn}
        uses = {name: switch.fp32_precision == "tf32" for name, switch in switches.items()}
    else:
        uses = {"matmul": matmul.allow_tf32, "conv": cudnn.allow_tf32, "rnn": cudnn.allow_tf32}
    return "+".join(name for name, is_on in uses.items() if is_on) or "nothing"


class Hazards:
    """Warns of the ways in which PyTorch picks a GPU's kernels by more than their arguments."""

    _EVERY = 100  # steps

    def __init__(self, device: torch.device) -> None:
        self._device, self._steps = device, 0

    def look(self) -> None:
        """After each step. Python shows each warning once."""
        is_due = self._steps % self._EVERY == 0
        self._steps += 1
        if self._device.type != "cuda" or not is_due:
            return
        if torch.cuda.memory_stats(self._device).get("num_ooms"):
            _warn("an allocation on the GPU has failed, and cuDNN then takes another algorithm")
        if torch.__version__ < "2.10" and "torch._inductor.compile_fx" in sys.modules:
            _warn("before PyTorch 2.10, torch.compile picks some kernels by timing them")


def _warn(cause: str) -> None:
    warnings.warn(f"{cause}, so another run may not give the same bits", stacklevel=1)


def seed(*key: object, device: torch.device | None = None) -> None:
    """Seeds torch, NumPy and random; and the generator of `device`, if that is a GPU."""
    # Each gets its own seed: with the same, NumPy and random would draw the same numbers.
    digest = hashlib.blake2b(repr(key).encode(), digest_size=24).digest()
    for_torch, for_random, *for_numpy = struct.unpack("<QQII", digest)
    torch.default_generator.manual_seed(for_torch)
    if device is not None and device.type == "cuda":
        torch.cuda.manual_seed_all(for_torch)
    numpy.random.seed(for_numpy)
    random.seed(for_random)
