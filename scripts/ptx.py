"""Usage: ptx.py LIBNVRTC [--check]

Compiles the kernels of the sums to the PTX that is kept beside them, so that building the sums
takes no toolkit. A driver loads only PTX that is no newer than itself, so the compiler is that of
CUDA 12.0. With --check it changes nothing, and fails if the file is out of date.
"""

import ctypes
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SOURCE = ROOT / "trainer/core/sum/cuda/kernels.cu"
OUTPUT = SOURCE.with_suffix(".ptx")
OPTIONS = [
    "--gpu-architecture=compute_60",  # Pascal, the oldest with the atomics and the warps we use
    "--fmad=false",  # as -ffp-contract=off
    "--device-as-default-execution-space",
    f"--include-path={ROOT}",
]
INTEGERS = {"8": "char", "16": "short", "32": "int", "64": "long"}
# NVRTC has no C library. What the kernels take from the other headers is built in.
HEADERS = dict.fromkeys(["math.h", "stdbool.h", "stddef.h", "string.h"], "") | {
    "stdint.h": "#pragma once\n#define INT32_MAX 0x7fffffff\ntypedef unsigned long uintptr_t;\n"
    + "".join(
        f"typedef signed {name} int{bits}_t; typedef unsigned {name} uint{bits}_t;\n"
        for bits, name in INTEGERS.items()
    )
}


def texts(items: list[str]) -> "ctypes.Array[ctypes.c_char_p]":
    return (ctypes.c_char_p * len(items))(*(item.encode() for item in items))


def compile_kernels(library: str) -> str:
    nvrtc, program = ctypes.CDLL(library), ctypes.c_void_p()

    def call(name: str, *arguments: object) -> None:
        if status := getattr(nvrtc, name)(*arguments):
            sys.exit(f"run: error: {name} failed with status {status}")

    def read(what: str) -> str:
        size = ctypes.c_size_t()
        call(f"nvrtcGet{what}Size", program, ctypes.byref(size))
        text = ctypes.create_string_buffer(size.value)
        call(f"nvrtcGet{what}", program, text)
        return text.value.decode()

    source = SOURCE.read_bytes(), SOURCE.name.encode()
    headers = len(HEADERS), texts([*HEADERS.values()]), texts([*HEADERS])
    call("nvrtcCreateProgram", ctypes.byref(program), *source, *headers)
    status = nvrtc.nvrtcCompileProgram(program, len(OPTIONS), texts(OPTIONS))
    if (log := read("ProgramLog")) or status:
        sys.exit(f"{log}\nrun: error: {SOURCE.relative_to(ROOT)} does not compile cleanly")
    return f"// Written by `./run ptx`, from {SOURCE.name}.\n{read('PTX').rstrip()}\n"


def main(library: str, *options: str) -> None:
    ptx = compile_kernels(library)
    if "--check" not in options:
        OUTPUT.write_text(ptx)
    elif ptx != OUTPUT.read_text():
        sys.exit(f"run: error: {OUTPUT.relative_to(ROOT)} is out of date; `./run ptx` writes it")


if __name__ == "__main__":
    main(*sys.argv[1:])
