"""Has PyTorch break ties as we did, so that a step can be compared on any input.

A ReLU's input may be within rounding of zero, or two values under a max pool within rounding of
each other. Two correct programs can then choose differently, and their gradients differ by a whole
term. Among a million choices that happens often.

So recorder.c writes down what those layers saw. Here PyTorch's own ReLU and pool make their
choices from our values, and apply them to PyTorch's. A choice that PyTorch would have made
otherwise, and that is not a tie, is an error.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

IMAGES, RELU, MAX_POOL = range(3)
# Of the layer's largest input. It is what the logits, which lie behind all layers, may differ by.
ROUNDING = 1e-5


@dataclass(frozen=True)
class Tie:
    """One that we broke in another way than PyTorch would have."""

    layer: int  # among the ReLUs and pools, from 0
    kind: str
    element: list[int]  # of the layer's output
    margin: float  # by which PyTorch's choice won, over the layer's largest input


@dataclass(frozen=True)
class Step:
    """The records of all its micro-batches, joined."""

    images: torch.Tensor
    inputs: list[tuple[int, torch.Tensor]]


def _micro_batches(path: Path) -> list[list[tuple[int, torch.Tensor]]]:
    found = []
    with path.open("rb") as file:
        while (header := np.fromfile(file, np.uint32, 5).tolist()) != []:
            kind, *shape = header
            if kind == IMAGES:
                found.append([])
            values = np.fromfile(file, np.float32, np.prod(shape)).reshape(shape)
            found[-1].append((kind, torch.from_numpy(values)))
    return found


def recorded_steps(path: Path, samples: int) -> Iterator[Step]:
    """Of a job whose steps have that many samples.

    A step whose sums did not fit their fixed point is computed again, to the same bits. It is given
    only once.
    """
    batches, last = [], None
    for batch in _micro_batches(path):
        batches.append(batch)
        if sum(len(each[0][1]) for each in batches) == samples:
            (_, images), *inputs = (
                (records[0][0], torch.cat([values for _, values in records]))
                for records in zip(*batches, strict=True)
            )
            if last is None or not torch.equal(last, inputs[-1][1]):
                yield Step(images, inputs)
            batches, last = [], inputs[-1][1]
    assert not batches


class BrokenAsIn(TorchFunctionMode):
    """A context for one forward pass over `images`, which are among the step's, in any order."""

    def __init__(self, step: Step, images: torch.Tensor):
        super().__init__()
        distances = torch.cdist(images.float().flatten(1), step.images.flatten(1))
        self._rows = distances.argmin(1)
        torch.testing.assert_close(step.images[self._rows], images.float())
        self._inputs = step.inputs
        self._layer = -1
        self.ties: list[Tie] = []

    def __exit__(self, error, *rest):
        super().__exit__(error, *rest)
        assert error or self._layer + 1 == len(self._inputs), "we ran more layers than PyTorch"

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function in (functional.relu, torch.Tensor.relu):
            return self._relu(args[0])
        if function.__name__ == "max_pool2d":
            options = {k: v for k, v in (kwargs or {}).items() if k != "return_indices"}
            return self._max_pool(*args, **options)
        return function(*args, **kwargs or {})

    def _ours(self, kind: int, theirs: torch.Tensor) -> torch.Tensor:
        self._layer += 1
        our_kind, values = self._inputs[self._layer]
        assert our_kind == kind, f"layer {self._layer} is of another kind"
        return values[self._rows].view_as(theirs)

    @torch.no_grad()
    def _judge(self, kind: str, x: torch.Tensor, theirs: torch.Tensor, ours: torch.Tensor) -> None:
        """Both outputs are of PyTorch's `x`, so they differ only by the choices."""
        margins = (theirs - ours) / x.abs().max()
        for element in margins.nonzero().tolist():
            tie = Tie(self._layer, kind, element, margins[tuple(element)].item())
            assert tie.margin < ROUNDING, f"this is no tie: {tie}"
            self.ties.append(tie)

    def _relu(self, x: torch.Tensor) -> torch.Tensor:
        output = x * (self._ours(RELU, x) > 0)
        self._judge("relu", x, x.relu(), output)
        return output

    def _max_pool(self, x: torch.Tensor, *window, **options) -> torch.Tensor:
        ours = self._ours(MAX_POOL, x)
        _, winners = functional.max_pool2d_with_indices(ours, *window, **options)
        output = x.flatten(2).gather(2, winners.flatten(2)).view_as(winners)
        self._judge("max_pool", x, functional.max_pool2d(x, *window, **options), output)
        return output
