"""Usage: nested_files.py FOLDER. Saves tensors that are no model's, at several depths of a file.

Prints, for each file and each place in it, what PyTorch reads from there. The weights come first.
"""

import json
import sys
from pathlib import Path

import safetensors.torch
import torch


def layer():
    return {"weight": torch.rand(2, 3), "bias": torch.rand(2)}


def contents():
    shared = torch.rand(20)
    by_columns = torch.arange(24).view(4, 3, 2).permute(2, 1, 0)
    return {
        "one-key.pt": {"anything": layer()},
        "by-columns.pt": {"cube": by_columns},
        "no-dimensions.pt": {"value": torch.tensor(2.5), "none": torch.empty(0)},
        "types.pt": {"flags": shared > 0.5, "count": torch.arange(3), "wide": shared.double()},
        "parameter.pt": {"alone": torch.nn.Parameter(torch.rand(2, 2))},
        "legacy-views.pt": {"front": shared[3:9], "back": shared[7:].view(1, 13)},
        "training.pt": {
            "model_state_dict": layer(),
            "optimizer_state_dict": {"state": {0: {"momentum_buffer": torch.rand(2, 3)}}},
            "epoch": 3,
        },
        "codes.safetensors": {"codes": by_columns.contiguous()},
    }


def describe(tensor):
    values = tensor.detach().double().flatten()
    return {
        "dtype": str(tensor.dtype).removeprefix("torch."),
        "shape": list(tensor.shape),
        "sum": values.sum().item(),
        "checksum": (values * torch.arange(1, len(values) + 1)).sum().item(),
    }


def places(tree, key=""):
    here = {name: describe(value) for name, value in tree.items() if torch.is_tensor(value)}
    found = {key: here} if here else {}
    for name, value in tree.items():
        if isinstance(value, dict):
            found |= places(value, f"{key}/{name}".lstrip("/"))
    return found


def save_and_read(path, content):
    if path.suffix == ".safetensors":
        safetensors.torch.save_file(content, path)
        return safetensors.torch.load_file(path)
    torch.save(content, path, _use_new_zipfile_serialization="legacy" not in path.name)
    return torch.load(path)


if __name__ == "__main__":
    torch.manual_seed(0)
    read = {name: save_and_read(Path(sys.argv[1], name), c) for name, c in contents().items()}
    print(json.dumps({name: places(tree) for name, tree in read.items()}))
