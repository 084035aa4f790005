"""What a training micro-batch leaves behind, on its way into the exact sums and back out.

The sums are, in order: the gradients, the changes of the buffers, the metrics, and a vector that
says which gradients and metrics there were.
"""

from collections.abc import Mapping, Sequence

import torch
from torch import nn

from . import _library as c
from ._buffers import group_buffers
from ._gradients import Gradients, length_of
from ._scratch import Passes, Scratch
from ._session import Session, Sum
from ._weight import Number


def _gradient_for(parameter: torch.Tensor, mean: torch.Tensor) -> torch.Tensor:
    """In the parameter's own type and layout; a view of `mean` where that has them."""
    if parameter.is_complex():
        mean = torch.complex(mean[0::2], mean[1::2])
    mean = mean.view(parameter.shape)
    if (mean.dtype, mean.device, mean.stride()) == (
        parameter.dtype,
        parameter.device,
        parameter.stride(),
    ):
        return mean
    return torch.empty_like(parameter).copy_(mean)


def add_numbers(session: Session, index: int, values: Sequence[Number | None]) -> None:
    numbers = (None if value is None else torch.as_tensor(value).detach() for value in values)
    session.add_all((index + offset, number, [1]) for offset, number in enumerate(numbers))


class Sums:
    def __init__(
        self, model: nn.Module, parameters: Mapping[str, torch.Tensor], metrics: Sequence[str]
    ) -> None:
        self.metrics = list(metrics)
        self.tasks_begun = 0
        self._all = dict(parameters)
        self._trained = {name: p for name, p in parameters.items() if p.requires_grad}
        self._buffers = list(group_buffers(model))
        self._model, self._scratch = model, Scratch(model)
        self.passes = Passes(self._copy_scratch)
        self.declared = [Sum(name, length_of(p)) for name, p in self._trained.items()]
        for group in self._buffers:
            named = zip(group.names, group.lengths, strict=True)
            self.declared += [Sum(name, length, c.SAMPLE_MEAN) for name, length in named]
        self.declared += [Sum(f"the {name}", 1, c.METRIC_MEAN) for name in metrics]
        self.declared.append(Sum("what was there", 2 * len(self._trained) + len(metrics)))

    def trained(self) -> list[torch.Tensor]:
        return list(self._trained.values())

    def begin(self) -> None:
        """Before a task's micro-batches, each of which starts from the buffers as they are now."""
        self.passes.undo()
        for group in self._buffers:
            group.remember()
        self._scratch = self._copy_scratch()
        self.tasks_begun += 1

    def versions(self) -> list[int]:
        """Of the parameters; each rises with any change that autograd can see."""
        return [parameter._version for parameter in self._all.values()]

    def totals(self) -> list[torch.Tensor]:
        """Of the trained parameters. They show a change through `.data`, which no version does."""
        return [p.detach().sum(dtype=p.dtype) for p in self._trained.values()]

    def _copy_scratch(self) -> Scratch:
        return Scratch(self._model, self._scratch)

    def watch_passes(self) -> None:
        """Until the next `begin`."""
        self.passes.watch(self._scratch.owners())

    def clear_gradients(self) -> None:
        for parameter in self._all.values():
            parameter.grad = None

    def restore_buffers(self) -> None:
        for group in self._buffers:
            group.restore()
        self._scratch.restore()

    def refuse_gradients(self, why: str) -> None:
        for name, parameter in self._all.items():
            if parameter.grad is not None:
                raise RuntimeError(f"{name} has a gradient, but {why}")

    def harvest(
        self, session: Session, gradients: Gradients, recorded: Mapping[str, Number]
    ) -> None:
        """Adds the micro-batch's part of every sum, and puts the model back as it was."""
        used, sparse = gradients.add_rest()
        self.refuse_gradients("was frozen when the loop began; freeze it only within the loop")
        index = len(self._trained)
        for group in self._buffers:
            session.add(index, group.change(), group.lengths)
            index += len(group.lengths)
        self.restore_buffers()
        add_numbers(session, index, [recorded.get(name) for name in self.metrics])
        present = used + sparse + [name in recorded for name in self.metrics]
        session.add(len(self.declared) - 1, torch.tensor(present), [len(present)])

    def install(self, results: torch.Tensor) -> dict[str, float]:
        """Gives the model the committed means, and returns those of the metrics."""
        count = len(self._trained)
        lengths = [declared.length for declared in self.declared[:count]]
        lengths += [sum(group.lengths) for group in self._buffers]
        lengths.append(len(self.metrics) + self.declared[-1].length)
        *means, tail = torch.split(results[: sum(lengths)], lengths)
        numbers = tail.tolist()
        values, shares = numbers[: len(self.metrics)], numbers[len(self.metrics) :]
        for index, parameter in enumerate(self._trained.values()):
            if shares[index] > 0:
                gradient = _gradient_for(parameter, means[index])
                parameter.grad = gradient.to_sparse(1) if shares[count + index] > 0 else gradient
        for group, change in zip(self._buffers, means[count:], strict=True):
            group.move(change)
        recorded = zip(self.metrics, values, shares[2 * count :], strict=True)
        return {name: value / share for name, value, share in recorded if share > 0}
