"""Saves a network that has two layers of one shape, with optimizers that order them differently.

Prints the network's layers for a job file. `expected` has the weights and momentum by name.
"""

import json
import sys
from collections import OrderedDict
from pathlib import Path

import safetensors.torch
import torch
from torch import nn

LAYERS = [
    {"name": "a", "op": "conv", "channels": 1, "size": 1},
    {"name": "b", "op": "conv", "channels": 1, "size": 1},
    {"op": "global_avg_pool"},
    {"name": "fc", "op": "linear"},
]
folder = Path(sys.argv[1])
torch.manual_seed(0)
model = nn.Sequential(OrderedDict(a=nn.Conv2d(1, 1, 1), b=nn.Conv2d(1, 1, 1), fc=nn.Linear(1, 10)))
named = list(model.named_parameters())
momentum = {name: torch.rand_like(parameter) for name, parameter in named}
for name, parameter in named:
    parameter.grad = momentum[name].clone()
slots = {f"optimizer/{name}/momentum_buffer": values for name, values in momentum.items()}
safetensors.torch.save_file(model.state_dict() | slots, folder / "expected")

tensors = [parameter for _, parameter in named]
for name, groups in {
    "one-group": [tensors],
    "by-decay": [tensors[0::2], tensors[1::2]],
    "reversed": [tensors[::-1]],
    "named": [named[4::-2], named[5::-2]],
}.items():
    optimizer = torch.optim.SGD([{"params": group} for group in groups], lr=0, momentum=0.9)
    optimizer.step()
    saved = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "epoch": 1}
    torch.save(saved, folder / name)
print(json.dumps(LAYERS))
