"""Makes a micro-batch's result depend on nothing but the state and that micro-batch."""

import hashlib
import os
import random
import struct

import numpy
import torch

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
    cudnn = torch.backends.cudnn.version()  # type: ignore[no-untyped-call]
    return f"{numerics}, {torch.cuda.get_device_name(device)}, cuDNN {cudnn}"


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
