"""Reads and writes safetensors files without any library, and runs elastic-ckpt on them."""

import json
import struct
import tempfile
from pathlib import Path
from typing import NamedTuple

from harness import DATA, run

SAMPLES = DATA / "pytorch"
CODES = {"F64": "d", "F32": "f", "F16": "e", "I64": "q", "I32": "i", "BOOL": "?"}


class Tensor(NamedTuple):
    dtype: str
    shape: list
    data: bytes

    @property
    def values(self):
        if self.dtype == "BF16":
            pairs = (self.data[i : i + 2] for i in range(0, len(self.data), 2))
            return [struct.unpack("<f", b"\0\0" + pair)[0] for pair in pairs]
        return [value for (value,) in struct.iter_unpack("<" + CODES[self.dtype], self.data)]


def floats(*values, dtype="F32"):
    return Tensor(dtype, [len(values)], struct.pack(f"<{len(values)}{CODES[dtype]}", *values))


def read(path):
    content = Path(path).read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(content[8:start])
    header.pop("__metadata__", None)
    return {
        name: Tensor(
            t["dtype"], t["shape"], content[slice(*(start + n for n in t["data_offsets"]))]
        )
        for name, t in header.items()
    }


def framed(header):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text


def write(path, tensors):
    header, end = {}, 0
    for name, (dtype, shape, data) in tensors.items():
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [end, end + len(data)]}
        end += len(data)
    path.write_bytes(framed(header) + b"".join(tensor.data for tensor in tensors.values()))
    return path


def export(source, *options, **variables):
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder) / "out.safetensors"
        run("elastic-ckpt", "export", *options, source, out, **variables)
        return read(out)


def inspect(source, *options):
    return json.loads(run("elastic-ckpt", "inspect", "--json", *options, source).stdout)
