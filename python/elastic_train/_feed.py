"""Hands out this rank's micro-batches."""

from collections.abc import Iterator
from concurrent.futures import BrokenExecutor
from typing import Any

import torch

from . import _numerics, _weight
from ._loader import Loader
from ._session import Request, Session, refusal
from ._upload import Upload, Uploader


class Feed:
    def __init__(
        self, session: Session, loader: Loader, device: torch.device, uploader: Uploader
    ) -> None:
        self._uploader = uploader
        self._ahead: dict[Request, Upload] = {}
        self._session, self._loader, self._device = session, loader, device
        self._leaving = self._has_trained = False
        self.samples = 0  # of the micro-batch that is out
        self._labels: torch.Tensor | None = None  # likewise, as they were loaded

    def leave(self) -> None:
        self._leaving = True
        self._session.leave()

    def batches(self, training: bool) -> Iterator[Any]:
        """Each comes on its device, with the generators seeded for it."""
        while request := self._session.take(training):
            self._has_trained |= training
            yield self._load(request)
            if not self._session.is_weighed and _weight.holds_ignored(self._labels):
                raise refusal(_weight.advice("step.weigh" if training else "job.weigh"))
        # A joiner's first steps may have none, and after a commit many a script prints its `loss`.
        if training and not self._has_trained and not self._leaving:
            self._has_trained = True
            with self._session.rehearse() as request:
                yield self._load(request)
        self._upload_ahead()

    def _upload_ahead(self) -> None:
        """A commit waits for the device, which would then idle during the next step's first copy.
        Later copies start while it is still busy with the micro-batch before."""
        for request in self._session.foresee(min(self._loader.ahead, 1)):
            if request not in self._ahead and (batch := self._loader.peek(request)) is not None:
                self._ahead = {request: self._uploader.start(batch)}

    def _load(self, request: Request) -> Any:
        try:
            batch = self._loader.get(request, self._session.foresee(self._loader.ahead))
        except (BrokenExecutor, OSError, EOFError):
            # Slurm and systemd signal the loaders too, and the step is still to be saved.
            if not self._leaving:
                raise
            batch = self._loader.source.load(request)
        self._labels = _weight.labels_of(batch)
        ahead, self._ahead = self._ahead.get(request), {}
        batch = self._uploader.finish(ahead or self._uploader.start(batch))
        _numerics.seed("compute", request.seed, device=self._device)
        self.samples = len(request.samples)
        return batch
