"""An open elastic_job, with Python's errors and types."""

import contextlib
import ctypes
import json
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from ctypes import byref
from typing import Any, NamedTuple

import torch

from . import _launch, _memory
from . import _library as c
from ._landing import Landing
from ._replica import Replica
from ._weight import Number, Weight

_MOST_COPIED_VALUES = 1 << 22  # that wait as floats for one call, say of bf16 gradients


class Error(SystemExit, Exception):
    """A failure of the job, such as a NaN, or settings that differ from the checkpoint's.

    It has been reported by the time it is raised. Uncaught, it ends the process with the exit code
    that elastic-train would give, and no traceback.
    """

    def __init__(self, message: str, code: int) -> None:
        super().__init__(message)
        self.code = code


def _reported(message: str, status: int) -> Error:
    error = c.Error(status, message.encode(errors="replace")[: c.MESSAGE_BYTES - 1])
    return Error(message, c.load().elastic_fail(byref(error)))


def refusal(message: str) -> Error:
    """For what only the loop reveals. An agent does not restart the script for it."""
    return _reported(message, c.INVALID)


class Sum(NamedTuple):
    name: str
    length: int
    reduction: int = c.MEAN


class Request(NamedTuple):
    """What decides the content of a micro-batch."""

    training: bool
    seed: int
    samples: tuple[int, ...]


def choose_memory(device: torch.device, sums_on_host: bool) -> torch.device:
    """Where the library is to keep the sums of a model on that device."""
    if device.type != "cuda" or sums_on_host:
        return _memory.CPU
    why = c.Error()
    if not c.load().elastic_has_cuda(byref(why)):
        raise refusal(
            f"cannot sum gradients on the GPU: {why.message.decode(errors='replace')}. "
            "Job(sums_on_host=True) sums them on the CPU, which is far slower."
        )
    return device


class Session:
    def __init__(
        self,
        replica: Replica,
        device: torch.device,
        train_sums: Sequence[Sum],
        test_sums: Sequence[Sum],
        fields: Mapping[str, Any],
    ) -> None:
        """`fields` are the other ones of elastic_config."""
        self.rewind: Callable[[], None] = lambda: None
        """Puts the state back as it was when the task began, or raises. If the script fails within
        a task, the library saves that state, from `close` or from a crash's signal handler."""
        self.is_rehearsing = False
        """The micro-batch that is out is not the library's, and adds nothing."""
        self.is_weighed = False
        """The micro-batch that is out has been given a weight."""
        self._weight: Weight | None = None  # that the library has yet to hear of
        self._in_call = False
        self._library = c.load()
        self._replica, self._device = replica, device
        self._job = ctypes.c_void_p()
        self._micro = c.Micro()
        self._longest = fields["micro_batch"] + fields["smallest_micro_batch"]
        self._first_length = min(
            fields[n] for n in ("micro_batch", "global_batch", "train_samples")
        )
        self._failure: BaseException | None = None
        self._described: c.State | None = None
        self._lent: list[object] = []  # what the library may read until the next commit
        self._landing: Landing | None = None
        self._callbacks = {
            "callbacks": c.Callbacks(c.Describe(self._describe), c.Adopt(self._adopt)),
            "place": c.Place(self._place),
            "list_bytes": c.ListBytes(self._list_bytes),
            "make_room": c.MakeRoom(lambda _: _memory.make_room(device)),
        }
        self._option_names = c.OptionNames(
            *(_launch.option(field[0]).encode() for field in c.OptionNames._fields_)
        )
        length = max(sum(s.length for s in sums) for sums in (train_sums, test_sums))
        self.results = torch.zeros(length + c.RESULT_PADDING, dtype=torch.float32, device=device)
        config = c.Config(
            size=ctypes.sizeof(c.Config),
            option_names=self._option_names,
            train_sums=_declare(train_sums),
            train_sum_count=len(train_sums),
            test_sums=_declare(test_sums),
            test_sum_count=len(test_sums),
            results=self.results.data_ptr(),
            **self._callbacks,
            **fields,
        )
        if device.type == "cuda":
            config.memory, config.cuda_device = c.CUDA, device.index
            self._stream = torch.cuda.current_stream(device)
            config.cuda_stream = self._stream.cuda_stream
        self.check_state()
        self._call(self._library.elastic_open, byref(config), byref(self._job))

    def close(self) -> None:
        job, self._job = self._job, ctypes.c_void_p()
        with self._on_own_stream():
            self._library.elastic_close(job)
        self._lent, self._landing, self.results = [], None, self.results.new_empty(0)

    def check_state(self) -> None:
        """So that a state which cannot travel is refused now, and not at the first save."""
        state = self._replica.describe(copy_buffers=False)
        for name, tensor in (*state.model.items(), *state.others.items()):
            _memory.check(name, tensor)

    def next(self) -> c.Task:
        task = c.Task()
        self._call(self._library.elastic_next, self._open_job(), byref(task))
        if self._device == _memory.CPU:  # only a GPU's tensors are still being read
            self._lent.clear()
        return task

    def take(self, training: bool) -> Request | None:
        """This rank's next micro-batch, to which `add` then refers."""
        job, micro = self._open_job(), self._micro
        self.is_weighed, self._weight = False, None
        if not self._library.elastic_take(job, byref(micro)):
            return None
        samples = (self._library.elastic_sample(job, micro, i) for i in range(micro.samples))
        return Request(training, micro.seed, tuple(samples))

    @contextlib.contextmanager
    def rehearse(self) -> Iterator[Request]:
        """In place of `take`: the data set's first micro-batch."""
        self.is_rehearsing, self.is_weighed = True, False
        try:
            yield Request(True, 0, tuple(range(self._first_length)))
        finally:
            self.is_rehearsing = False

    def foresee(self, count: int) -> list[Request]:
        """Up to that many of the micro-batches that are likely to follow."""
        found: list[Request] = []
        guess, samples = c.Foreseen(), (ctypes.c_uint64 * self._longest)()
        job = self._open_job()
        while len(found) < count and self._library.elastic_foresee(job, len(found), guess, samples):
            indices = tuple(samples[: guess.micro.samples])
            found.append(Request(guess.kind == c.TRAIN, guess.micro.seed, indices))
        return found

    def weigh(self, weight: Number) -> None:
        """Of the micro-batch that was last taken."""
        if self.is_weighed:
            raise RuntimeError("weigh() has already been called for this micro-batch")
        self.is_weighed, self._weight = True, Weight(weight)

    def add(self, index: int, values: torch.Tensor | None, lengths: Sequence[int]) -> None:
        """Adds to the sums from `index` on, whose values lie end to end. None is zeros."""
        self.add_all([(index, values, lengths)])

    def add_all(self, parts: Iterable[tuple[int, torch.Tensor | None, Sequence[int]]]) -> None:
        """As `add` for each, but many in one call, which a GPU then does in one launch."""
        addends: list[c.Addend] = []
        floats: list[torch.Tensor] = []  # to be kept until the library has had them
        copied = 0
        for index, values, lengths in parts:
            if self.is_rehearsing:
                continue
            address = 0
            if values is not None:
                if values.numel() != sum(lengths):
                    raise ValueError(f"sum {index} has {values.numel()} values, not {sum(lengths)}")
                floats.append(_memory.as_floats(values, self._device))
                address = floats[-1].data_ptr()
                copied += values.numel() if address != values.data_ptr() else 0
            for offset, length in enumerate(lengths):
                addends.append(c.Addend(index + offset, address or None))
                address += address and 4 * length
            if copied >= _MOST_COPIED_VALUES:
                self._hand_over(addends)
                addends, floats, copied = [], [], 0
        self._hand_over(addends)

    def _hand_over(self, addends: Sequence[c.Addend]) -> None:
        if not addends:
            return
        job = self._open_job()
        if self._weight is not None:
            self._library.elastic_weigh(job, self._micro, self._weight.read())
            self._weight = None
        table = (c.Addend * len(addends))(*addends)
        with self._on_own_stream():
            self._library.elastic_add_all(job, self._micro, table, len(table))

    def commit(self) -> bool:
        committed = ctypes.c_bool()
        self._call(self._library.elastic_commit, self._open_job(), byref(committed))
        self._lent.clear()
        return committed.value

    def was_skipped(self) -> bool:
        return bool(self._library.elastic_skipped(self._open_job()))

    def is_repeat(self) -> bool:
        """Of the micro-batch that was last taken."""
        job = self._open_job()
        return self.is_rehearsing or bool(self._library.elastic_is_repeat(job, self._micro))

    def is_overlapped(self) -> bool:
        """Of the micro-batch that was last taken."""
        job = self._open_job()
        return self.is_rehearsing or bool(self._library.elastic_is_overlapped(job, self._micro))

    def can_read_now(self, values: torch.Tensor) -> bool:
        """Within a backward pass, which may run parts of a model on other streams."""
        if values.device != self._device:
            return False
        return not values.is_cuda or torch.cuda.current_stream(self._device) == self._stream

    def retract(self, index: int, out: torch.Tensor | None = None) -> None:
        """The task will come again. `out` gets that sum over this rank's micro-batches so far."""
        if not self.is_rehearsing:
            address = None if out is None else out.data_ptr()
            with self._on_own_stream():
                self._library.elastic_retract(self._open_job(), index, address)
        elif out is not None:
            out.zero_()

    def release_results(self) -> None:
        """A gradient is a view of the results, so one that the state keeps needs its own copy."""
        memory = self.results.untyped_storage().data_ptr()
        for tensor in self._replica.kept_tensors():
            if tensor.layout == torch.strided and tensor.untyped_storage().data_ptr() == memory:
                tensor.data = tensor.detach().clone()

    def report(self, values: Mapping[str, float]) -> None:
        metrics = (c.Metric * len(values))(*(c.Metric(k.encode(), v) for k, v in values.items()))
        self._call(self._library.elastic_report, self._open_job(), metrics, len(values))

    def finish(self) -> None:
        self._library.elastic_finish(self._open_job())

    @contextlib.contextmanager
    def busy(self) -> Iterator[None]:
        self._library.elastic_busy(self._open_job(), True)
        try:
            yield
        finally:
            if self._job:
                self._library.elastic_busy(self._job, False)

    def leave(self) -> None:
        if self._job:
            self._library.elastic_leave(self._job)

    def _on_own_stream(self) -> contextlib.AbstractContextManager[None]:
        """The library keeps the stream on which the job was opened, and a script may change its."""
        if self._device.type != "cuda" or torch.cuda.current_stream(self._device) == self._stream:
            return contextlib.nullcontext()
        return _memory.in_turn_on(self._stream)

    def _open_job(self) -> ctypes.c_void_p:
        if not self._job:
            raise RuntimeError("the loop over this job has ended")
        return self._job

    def _call(self, function: Callable[..., int], *arguments: object) -> None:
        """Calls a function that may call back, and raises what it or a callback ran into."""
        error = c.Error()
        self._described = None
        usual_hook = sys.unraisablehook

        # A signal handler's exception strikes as a callback begins, before any `try` in it.
        def catch(lost: Any) -> None:
            if "ctypes callback" in (lost.err_msg or ""):
                self._failure = lost.exc_value
            else:
                usual_hook(lost)

        sys.unraisablehook, self._in_call = catch, True
        try:
            with self._on_own_stream():
                status = function(*arguments, byref(error))
        finally:
            sys.unraisablehook, self._in_call = usual_hook, False
            self._described = None
        if self._failure is not None:
            raise self._failure
        if status != c.OK:
            raise _reported(error.message.decode(errors="replace"), error.status)

    def _describe(self, _user: object, out: Any, error: Any) -> int:
        def describe() -> None:
            out[0] = self._described = self._described or self._lend()

        return self._read_state(describe, error)

    def _list_bytes(self, _user: object, out: Any, count: Any, error: Any) -> int:
        def list_bytes() -> None:
            inventory = self._replica.take_inventory()
            text, tensors = ctypes.create_string_buffer(inventory.text()), inventory.tensors()
            copies: list[torch.Tensor] = []
            spans = _memory.spans(tensors, self._device, copies)
            spans.append(c.Span(ctypes.addressof(text), len(text), c.HOST))
            table = (c.Span * len(spans))(*spans)
            self._lent.append((text, tensors, copies, table))
            out[0], count[0] = table, len(table)

        return self._read_state(list_bytes, error)

    def _read_state(self, read: Callable[[], None], error: Any) -> int:
        if self._failure is not None:
            return c.IO
        try:
            if not self._in_call:
                self.rewind()
                self._in_call = True  # for good, as the job is being closed
            read()
        except BaseException as failure:
            return self._fail_callback(failure, error)
        return c.OK

    def _fail_callback(self, failure: BaseException, error: Any) -> int:
        self._failure = failure
        error[0].message = str(failure).encode(errors="replace")[: c.MESSAGE_BYTES - 1]
        return c.IO

    def _lend(self) -> c.State:
        state = self._replica.describe(copy_buffers=self._device.type == "cuda")
        tensors = [
            (name, role, tensor)
            for role, named in ((c.MODEL, state.model), (c.OPTIMIZER, state.others))
            for name, tensor in _memory.expose(named, self._device).items()
        ]
        table = (c.Tensor * len(tensors))(*(_memory.describe(*entry) for entry in tensors))
        blob = ctypes.create_string_buffer(state.blob, len(state.blob))
        self._lent.append((tensors, table, blob))
        return c.State(table, len(tensors), ctypes.addressof(blob), len(blob))

    def _place(self, _user: object, given: Any, error: Any) -> int:
        tensor = given[0]
        try:
            self._landing = self._landing or self._replica.prepare_landing(self._device)
            place = self._landing.place(tensor.name.decode(), *_memory.form_of(tensor))
        except BaseException as failure:
            return self._fail_callback(failure, error)
        if place is not None:
            tensor.data, tensor.memory = place.data_ptr(), _memory.memory_of(place)
        return c.OK

    def _adopt(self, _user: object, given: Any, weights_only: bool, error: Any) -> int:
        state, landing = given[0], self._landing
        self._described = self._landing = None
        try:
            model: dict[str, torch.Tensor] = {}
            others: dict[str, torch.Tensor] = {}
            for tensor in state.tensors[: state.tensor_count]:
                named = model if tensor.role == c.MODEL else others
                named[tensor.name.decode()] = _memory.view(tensor, self._device)
            blob = None if weights_only else ctypes.string_at(state.blob, state.blob_bytes)
            changes = json.loads(state.changed_settings or "{}")
            if landing:
                landing.settle(model, others)
            self._replica.adopt(model, others, blob, changes, landing.keep if landing else None)
        except ValueError as misfit:
            error[0].message = str(misfit).encode(errors="replace")[: c.MESSAGE_BYTES - 1]
            return c.INVALID
        except BaseException as failure:
            self._failure = failure
            return c.IO
        return c.OK


def _declare(sums: Sequence[Sum]) -> "ctypes.Array[c.Sum]":
    return (c.Sum * len(sums))(*(c.Sum(s.name.encode(), s.length, s.reduction) for s in sums))
