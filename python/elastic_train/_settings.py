"""What decides a job's result, for peers and checkpoints to agree on."""

import hashlib
import math
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy
import torch
from torch import nn
from torch.optim import Optimizer

from ._model import plain_name
from ._optimizer import Names, options_of

_LONGEST = 160  # characters of a value in a message


def plain(value: Any) -> Any:
    """As strict JSON can hold it, and the same in every process."""
    if isinstance(value, torch.Tensor) and value.numel() == 1:
        value = value.item()
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(map(str, value))
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if value is None or (isinstance(value, int) and abs(value) < 2**63):
        return value
    # Such a text has an address in it.
    return type(value).__name__ if " at 0x" in str(value) else str(value)


def digest(value: object) -> str:
    return hashlib.blake2b(repr(value).encode(), digest_size=4).hexdigest()


def brief(value: Any) -> Any:
    """As `plain`, but never null, which stands for a setting that is missing, and never long."""
    if isinstance(value, torch.Tensor | numpy.ndarray):
        value = [f"{number:.5g}" for number in value.flatten().tolist()]
    value = plain(value)
    if len(repr(value)) > _LONGEST:
        return f"a value {digest(value)}"
    return "None" if value is None else value


def of_model(model: nn.Module) -> str:
    forms = [
        (plain_name(name), tuple(value.shape), str(value.dtype))
        for name, value in model.state_dict().items()
        if isinstance(value, torch.Tensor)
    ]
    return f"{len(forms)} tensors, {digest(forms)}"


def name_option(optimizer: str, group: int, key: str, defaults: Collection[str]) -> str:
    """An option that is not the optimizer's own is there for a schedule, as OneCycleLR's max_lr."""
    prefix = f"{optimizer}.group{group}" if group > 0 else optimizer
    if key == "initial_lr":  # the rate before a scheduler changed it
        return f"{prefix}.lr"
    return f"{prefix}.{key}" if key in defaults and key != "name" else f"schedule.{prefix}.{key}"


def _options(group: Mapping[str, Any]) -> dict[str, Any]:
    """Leaves out what is unset, so that an option which a later PyTorch adds is no difference."""
    values = options_of(group)
    values["lr"] = values.pop("initial_lr", group.get("lr"))
    return {key: plain(v) for key, v in values.items() if v is not None and v is not False}


def of_optimizer(name: str, optimizer: Optimizer) -> dict[str, Any]:
    # AdamW has no choice in this one, and lists it only since PyTorch 2.6.
    fixed = "decoupled_weight_decay" if type(optimizer).__name__ == "AdamW" else None
    return {
        name_option(name, index, key, optimizer.defaults): (
            value if key in optimizer.defaults else brief(value)
        )
        for index, group in enumerate(optimizer.param_groups)
        for key, value in _options(group).items()
        if key != fixed
    }


def of_groups(optimizers: Iterable[Optimizer], names: Names) -> str:
    """Which parameter has which options. Order counts for nothing, nor does that of like groups."""
    members = []
    for number, optimizer in enumerate(optimizers):
        options = [_options(group) for group in optimizer.param_groups]
        for group, own in zip(optimizer.param_groups, options, strict=True):
            place = number, options.index(own)
            members += [(names[id(p)], tuple(p.shape), place) for p in group["params"]]
    return f"{len(members)} tensors, {digest(sorted(members))}"
