"""Scores the model on the test set, shared over the ranks as a step is."""

import contextlib
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import nn

from . import _library as c
from ._session import Session, Sum
from ._sums import Sums, add_numbers
from ._weight import Number, Weight, advice, holds_ignored, labels_of

Evaluate = Callable[[Any], Mapping[str, Number]]

# Within a name, and as words of it.
_LOWER_IS_BETTER = re.compile(
    r"loss|error|perplexity|(?<![a-z])(err|ppl|nll|bpc|bpb|r?mse|mae|mape|[wc]er|fid)(?![a-z])"
)


def is_best_lowest(name: str) -> bool:
    is_negated = re.match(r"-|(neg|negative|minus)[ _-]?(loss|error)", name.lower())
    return not is_negated and bool(_LOWER_IS_BETTER.search(name.lower()))


class Evaluation:
    def __init__(self, model: nn.Module, sums: Sums, evaluate: Evaluate) -> None:
        self._model, self._sums, self._evaluate = model, sums, evaluate
        self.names: list[str] = []
        self.declared: list[Sum] = []
        self.weigh: Callable[[Number], None] | None = None  # while `evaluate` runs

    def try_on(self, trials: Iterable[Any]) -> None:
        """Even a rank that gets no micro-batch must know the names."""
        for batch in trials:
            weights: list[Number] = []
            needs_weight = holds_ignored(labels_of(batch))
            with self._inference(weights.append):
                scores = self._evaluate(batch)
            for weight in weights:
                Weight(weight).read()
            if needs_weight and not weights:
                raise ValueError(advice("job.weigh"))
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
            with self._inference(session.weigh):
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
    def _inference(self, weigh: Callable[[Number], None]) -> Iterator[None]:
        modes = [(module, module.training) for module in self._model.modules()]
        self._model.eval()
        self.weigh = weigh
        try:
            with torch.no_grad():
                yield
        finally:
            self.weigh = None
            self._model.train(modes[0][1])
            for module, mode in modes:
                module.training = mode
            self._sums.restore_buffers()
