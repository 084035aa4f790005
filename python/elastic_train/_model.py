"""Finding the plain model inside its wrappers, and its parameters' plain names."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn.parallel import DataParallel, DistributedDataParallel
from torch.utils._pytree import tree_leaves

_INNER_WRAPPERS = ("_orig_mod", "_checkpoint_wrapped_module")


def unwrap(model: nn.Module) -> nn.Module:
    """The wrappers can still be called. DistributedDataParallel's own exchange is switched off."""
    while True:
        if isinstance(model, DistributedDataParallel):
            model.require_backward_grad_sync = model.require_forward_param_sync = False
        if isinstance(model, DistributedDataParallel | DataParallel):
            model = model.module
        elif "_orig_mod" in dict(model.named_children()):
            model = model.get_submodule("_orig_mod")
        else:
            return model


def unwrap_accelerated(part: Any, attribute: str) -> Any:
    """Accelerate's wrappers of optimizers and schedulers only pass calls on."""
    is_wrapper = type(part).__name__ == f"Accelerated{attribute.title()}"
    return getattr(part, attribute) if is_wrapper else part


def plain_name(name: str) -> str:
    return ".".join(part for part in name.split(".") if part not in _INNER_WRAPPERS)


class Parameters(NamedTuple):
    own: dict[str, torch.Tensor]
    """The model's, each tied one once."""
    loose: dict[str, torch.Tensor]
    """Those that only an optimizer has."""

    def all(self) -> dict[str, torch.Tensor]:
        return self.own | self.loose

    def names(self) -> dict[int, str]:
        return {id(parameter): name for name, parameter in self.all().items()}


def name_parameters(
    model: nn.Module, optimizers: Iterable[torch.optim.Optimizer], parts: Iterable[object]
) -> Parameters:
    """Loose parameters are numbered in the order of the modules and dicts among `parts` that have
    them, as an optimizer's order may differ from process to process."""
    own: dict[str, torch.Tensor] = {plain_name(n): p for n, p in model.named_parameters()}
    holders = [list(part.parameters()) if isinstance(part, nn.Module) else part for part in parts]
    found = Parameters(own, name_loose(own, optimizers, tree_leaves(holders)))
    for name, parameter in found.all().items():
        _check(name, parameter)
    return found


def name_loose(
    own: Mapping[str, torch.Tensor],
    optimizers: Iterable[torch.optim.Optimizer],
    order: Sequence[object] = (),
) -> dict[str, torch.Tensor]:
    known = {id(parameter) for parameter in own.values()}
    loose = {id(p): p for o in optimizers for p in parameters_of(o) if id(p) not in known}
    keys = dict.fromkeys(key for key in (*map(id, order), *loose) if key in loose)
    return {f"parameter {index} outside the model": loose[key] for index, key in enumerate(keys)}


def parameters_of(optimizer: torch.optim.Optimizer) -> list[torch.Tensor]:
    """In the order in which its state dict numbers them."""
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def _check(name: str, parameter: torch.Tensor) -> None:
    if isinstance(parameter, nn.UninitializedParameter) or parameter.is_meta:
        raise ValueError(f"{name} has no values yet; run a lazy module once before making the Job")
    if type(parameter).__name__ in ("DTensor", "FlatParameter") or "_fsdp_wrapped_module" in name:
        raise ValueError(f"{name} is sharded, but every rank must hold the whole model")
