"""Hands out this rank's micro-batches."""

from collections.abc import Iterator
from concurrent.futures import BrokenExecutor
from typing import Any

import torch

from . import _numerics
from ._loader import Loader, to_device
from ._session import Request, Session


class Feed:
    def __init__(
        self, session: Session, loader: Loader, device: torch.device, batch_device: torch.device
    ) -> None:
        self._batch_device = batch_device
        self._session, self._loader, self._device = session, loader, device
        self._leaving = self._has_trained = False
        self.samples = 0  # of the micro-batch that is out

    def leave(self) -> None:
        self._leaving = True
        self._session.leave()

    def batches(self, training: bool) -> Iterator[Any]:
        """Each comes on its device, with the generators seeded for it."""
        while request := self._session.take(training):
            self._has_trained |= training
            yield self._load(request)
        # A joiner's first steps may have none, and after a commit many a script prints its `loss`.
        if training and not self._has_trained and not self._leaving:
            self._has_trained = True
            with self._session.rehearse() as request:
                yield self._load(request)

    def _load(self, request: Request) -> Any:
        try:
            batch = self._loader.get(request, self._session.foresee(self._loader.ahead))
        except (BrokenExecutor, OSError, EOFError):
            # Slurm and systemd signal the loaders too, and the step is still to be saved.
            if not self._leaving:
                raise
            batch = self._loader.source.load(request)
        batch = to_device(batch, self._batch_device)
        _numerics.seed("compute", request.seed, device=self._device)
        self.samples = len(request.samples)
        return batch
