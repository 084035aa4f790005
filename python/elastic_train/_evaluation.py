"""Scores the model on the test set, shared over the ranks as a step is."""

import contextlib
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import nn

from . import _library as c
from ._session import Session, Sum
from ._sums import Number, Sums, add_numbers

Evaluate = Callable[[Any], Mapping[str, Number]]

# Within a name, and as words of it.
_LOWER_IS_BETTER = re.compile(
    r"loss|error|perplexity|(?<![a-z])(err|ppl|nll|bpc|bpb|r?mse|mae|mape|[wc]er|fid)(?![a-z])"
)


def is_best_lowest(name: str) -> bool:
    is_negated = re.match(r"-|(neg|negative|minus)[ _-]?(loss|error)", name.lower())
    return not is_negated and bool(_LOWER_IS_BETTER.search(name.lower()))


class Evaluation:
    def __init__(
        self, model: nn.Module, sums: Sums, evaluate: Evaluate, trials: Iterable[Any]
    ) -> None:
        """Tries `evaluate` on those batches, as even a rank that gets none must know the names."""
        self._model, self._sums, self._evaluate = model, sums, evaluate
        self.names: list[str] = []
        for batch in trials:
            with self._inference():
                scores = evaluate(batch)
            is_dict = isinstance(scores, Mapping) and all(isinstance(key, str) for key in scores)
            if not is_dict or not scores:
                raise TypeError('evaluate must return a dict of means, such as {"loss": loss}')
            self.names = self.names or list(scores)
            self._check(scores)
        self.declared = [Sum(name, 1, c.METRIC_MEAN) for name in self.names]

    def run(self, session: Session, batches: Iterable[Any]) -> dict[str, float] | None:
        """None if it is not complete yet, and so comes again."""
        self._sums.begin()
        for batch in batches:
            with self._inference():
                scores = self._evaluate(batch)
            self._check(scores)
            add_numbers(session, 0, [scores[name] for name in self.names])
        if not session.commit():
            return None
        return dict(zip(self.names, session.results[: len(self.names)].tolist(), strict=True))

    def _check(self, scores: Mapping[str, Number]) -> None:
        if set(scores) != set(self.names):
            raise ValueError(f"evaluate returned {list(scores)}, but at first {self.names}")
        for name, value in scores.items():
            if torch.as_tensor(value).numel() != 1:
                raise ValueError(f"{name} must be one number, the mean over the micro-batch")

    @contextlib.contextmanager
    def _inference(self) -> Iterator[None]:
        modes = [(module, module.training) for module in self._model.modules()]
        self._model.eval()
        try:
            with torch.no_grad():
                yield
        finally:
            self._model.train(modes[0][1])
            for module, mode in modes:
                module.training = mode
            self._sums.restore_buffers()
