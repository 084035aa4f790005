"""Loads micro-batches, ahead of time if there are loader processes."""

import ctypes
import functools
import os
import signal
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from typing import Any, NamedTuple

import torch
import torch.multiprocessing

from . import _numerics
from ._fingerprint import fingerprint
from ._session import Request

_PR_SET_PDEATHSIG = 1
_AHEAD_PER_WORKER = 2


class Source(NamedTuple):
    train_set: Any
    test_set: Any
    collate: Callable[[list[Any]], Any]

    def load(self, request: Request) -> Any:
        dataset = self.train_set if request.training else self.test_set
        _numerics.seed("load", request.seed)
        return self.collate(_read(dataset, request.samples))

    def fingerprints(self) -> dict[str, str]:
        named = {"data.train_fingerprint": self.train_set, "data.test_fingerprint": self.test_set}
        return {
            key: fingerprint(dataset, functools.partial(_read, dataset))
            for key, dataset in named.items()
            if dataset is not None
        }


def _read(dataset: Any, indices: Sequence[int]) -> Any:
    if getattr(dataset, "__getitems__", None):
        return dataset.__getitems__(list(indices))
    return [dataset[index] for index in indices]


_source: Source  # in a loader process


def _become_loader(source: Source, parent: int) -> None:
    global _source
    _source = source
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))
    if os.getppid() != parent:
        os._exit(1)
    # The terminal signals the whole group, and the step is to be finished.
    for number in (signal.SIGINT, signal.SIGHUP, signal.SIGUSR1):
        signal.signal(number, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    torch.set_num_threads(1)


def _load(request: Request) -> Any:
    return _source.load(request)


def _fingerprints() -> dict[str, str]:
    return _source.fingerprints()


class Loader:
    """Where there are loader processes, only they read samples. A data set may open its file at the
    first reading, and processes that are forked after that would share the file's offset."""

    def __init__(self, source: Source, workers: int) -> None:
        """Forks, so make it before the job is opened: its sockets must close with this process."""
        self.source = source
        self.ahead = _AHEAD_PER_WORKER * workers
        self._pending: dict[Request, Future[Any]] = {}
        self._pool: ProcessPoolExecutor | None = None
        if workers > 0:
            context = torch.multiprocessing.get_context("fork")
            self._pool = ProcessPoolExecutor(
                workers, context, _become_loader, (source, os.getpid())
            )
            self._pool.submit(int).result()

    def fingerprints(self) -> dict[str, str]:
        if self._pool is None:
            return self.source.fingerprints()
        return self._pool.submit(_fingerprints).result()

    def get(self, request: Request, upcoming: Sequence[Request]) -> Any:
        if self._pool is None:
            return self.source.load(request)
        earlier, self._pending = self._pending, {}
        for wanted in dict.fromkeys([request, *upcoming]):
            begun = wanted in earlier
            self._pending[wanted] = (
                earlier.pop(wanted) if begun else self._pool.submit(_load, wanted)
            )
        for unwanted in earlier.values():
            unwanted.cancel()
        return self._pending.pop(request).result()

    def peek(self, request: Request) -> Any:
        """The batch if it has been loaded ahead, or else None."""
        future = self._pending.get(request)
        return future.result() if future and future.done() and not future.exception() else None

    def close(self) -> None:
        if self._pool is not None:
            self._pool.shutdown(wait=False, cancel_futures=True)
