"""One attempt at one training step."""

from collections.abc import Callable, Iterator
from typing import Any

import torch

from . import _library as c
from ._gradients import Gradients
from ._session import Session
from ._sums import Sums
from ._weight import Number

_OUTSIDE = "backward() must be called within the loop over the step's micro-batches"


def _detached(value: Number) -> Number:
    return value.detach() if isinstance(value, torch.Tensor) else value


class Step:
    """Iterate over it for this rank's micro-batches, of which there may be none; then commit."""

    number: int
    """From 1, over the whole job."""
    total: int
    """The number of the job's last step."""
    epoch: int
    """From 1."""
    ends_epoch: bool
    samples: int
    """Over all ranks."""
    committed: bool | None
    """None until `commit` has been called."""
    skipped: bool
    """The commit has passed over this step, under `skip_nonfinite`, and it does not come again."""
    metrics: dict[str, float]
    """Once committed: each recorded metric's mean over all ranks, by samples or by weights."""

    def __init__(
        self,
        task: c.Task,
        session: Session,
        sums: Sums,
        gradients: Gradients,
        batches: Iterator[Any],
        on_commit: Callable[["Step"], None],
    ) -> None:
        self.number, self.total, self.samples = task.step, task.total_steps, task.samples
        self.epoch, self.ends_epoch = task.epoch, task.step_in_epoch == task.steps_per_epoch
        self.committed, self.skipped, self.metrics = None, False, {}
        self._session, self._sums, self._on_commit = session, sums, on_commit
        self._gradients = gradients
        self._batches: Iterator[Any] | None = batches
        self._recorded: dict[str, Number] | None = None  # while a micro-batch is out

    def __iter__(self) -> Iterator[Any]:
        if self._batches is None:
            raise RuntimeError("a step's micro-batches can be gone through only once")
        batches, self._batches = self._batches, None
        self._sums.refuse_gradients(_OUTSIDE)
        self._sums.begin()  # only now, as a schedule may set a buffer at the top of the loop
        for batch in batches:
            self._recorded = {}
            with self._gradients.taking():
                yield batch
            self._sums.harvest(self._session, self._gradients, self._recorded)
            self._recorded = None

    @property
    def is_repeat(self) -> bool:
        """The present micro-batch is not summed, as in a cross-check. Compute it as any other."""
        return self._recorded is not None and self._session.is_repeat()

    def weigh(self, weight: Number) -> None:
        """Gives this micro-batch that weight in the gradient and the metrics, in place of its
        samples: say, the number of tokens that its loss is the mean of. 0 leaves it out."""
        if self._recorded is None:
            raise RuntimeError("weigh() must be called within the loop over the micro-batches")
        if self._gradients.has_any():
            raise RuntimeError("weigh() must be called before the micro-batch's backward()")
        self._session.weigh(weight)

    def record(self, **means: Number) -> None:
        """Notes this micro-batch's means, under names that are among the job's `metrics`.

        After a commit, it adds values of any name, such as the gradient's norm, to `metrics` and to
        the step's event.
        """
        if self.committed:
            values = {name: float(_detached(value)) for name, value in means.items()}
            self._session.report(values)
            self.metrics |= values
            return
        if self._recorded is None:
            raise RuntimeError("record() must be called within a micro-batch, or after a commit")
        for name, value in means.items():
            if name not in self._sums.metrics:
                raise ValueError(f"to record {name}, add it to Job(metrics={self._sums.metrics})")
            if isinstance(value, torch.Tensor) and value.numel() != 1:
                raise ValueError(f"{name} must be one number, the mean over the micro-batch")
        self._recorded.update(means)

    def commit(self) -> bool:
        """Sums over all ranks, and votes.

        True: `.grad` holds the mean over the global batch, the buffers have moved, and every rank
        must now make the same update. False: change nothing. The step comes again, unless it was
        `skipped`.
        """
        if self.committed is not None:
            raise RuntimeError("commit() has already been called for this step")
        if self._batches is not None or self._recorded is not None:
            raise RuntimeError("go through all of the step's micro-batches before commit()")
        self._sums.refuse_gradients(_OUTSIDE)
        self.committed = self._session.commit()
        if self.committed:
            self.metrics = self._sums.install(self._session.results)
            self._on_commit(self)
        else:
            self.skipped = self._session.was_skipped()
        return self.committed
