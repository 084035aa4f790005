"""Takes each large gradient from its parameter as soon as the backward pass has made it.

So there is never a second set of gradients, and buckets leave while the pass goes on. A gradient is
*held* in its own part of the results, which are idle, and added to its sum after the micro-batch.
In a micro-batch that the exchange overlaps, it is *added* at once. The bits are the same.

A script that uses `.grad` within a micro-batch gets all gradients back, and no more are taken.
"""

import contextlib
import threading
from collections.abc import Iterator, Sequence
from functools import partial

import torch
from torch import nn

from ._session import Session

_LEAST_LARGE_COUNT = 1 << 14  # the library sends smaller sums last
_FIT_IN_A_FLOAT = (torch.float32, torch.bfloat16, torch.float16)
_ATTRIBUTES = ("grad", "_grad")
_get_gradient = torch.Tensor.grad.__get__  # type: ignore[union-attr]
_set_gradient = torch.Tensor.grad.__set__  # type: ignore[union-attr]


def length_of(parameter: torch.Tensor) -> int:
    """Of its sum."""
    return parameter.numel() * (2 if parameter.is_complex() else 1)


def _flat(gradient: torch.Tensor) -> torch.Tensor:
    dense = gradient.detach().to_dense() if gradient.layout != torch.strided else gradient
    return torch.view_as_real(dense.resolve_conj()) if dense.is_complex() else dense


def _can_take(parameter: torch.Tensor, device: torch.device) -> bool:
    """Of any other class, a use of `.grad` would go unnoticed."""
    is_usual = type(parameter) is nn.Parameter and parameter.dtype in _FIT_IN_A_FLOAT
    return is_usual and parameter.device == device and parameter.numel() >= _LEAST_LARGE_COUNT


class _Slot:
    """Of one large parameter."""

    def __init__(self, index: int, parameter: torch.Tensor, results: torch.Tensor) -> None:
        self.index, self.parameter = index, parameter
        # In the parameter's type, so that a second gradient is added as autograd would add it.
        self.room = results.view(parameter.dtype)[: parameter.numel()].view(parameter.shape)
        self.passes = 0  # that have reached it in this micro-batch
        self.most_passes = 0  # in any earlier one
        self.is_held = self.is_added = False


class Gradients:
    def __init__(self, parameters: Sequence[torch.Tensor], session: Session) -> None:
        """The session's first sums are those of `parameters`. Call `close` in the end."""
        self._parameters, self._session = parameters, session
        self._lengths = [length_of(parameter) for parameter in parameters]
        parts = torch.split(session.results[: sum(self._lengths)], self._lengths)
        self._slots = {
            id(parameter): _Slot(index, parameter, parts[index])
            for index, parameter in enumerate(parameters)
            if _can_take(parameter, session.results.device)
        }
        self._lock = threading.RLock()  # autograd has a thread for each device
        self._is_taking = self._is_overlapped = self._may_hold = self._is_given_up = False
        # A backward() within a compiled function would have these compiled too.
        take, get, put = map(torch.compiler.disable, (self._take, self._get, self._put))
        self._watcher = property(get, put, partial(put, gradient=None))
        self._hooks = [
            slot.parameter.register_post_accumulate_grad_hook(take)  # type: ignore[no-untyped-call]
            for slot in self._slots.values()
        ]

    def close(self) -> None:
        self._stop_taking()
        for hook in self._hooks:
            hook.remove()
        self._slots = {}

    @contextlib.contextmanager
    def taking(self) -> Iterator[None]:
        """Around the script's work on a micro-batch, which `add_rest` then completes."""
        if self._is_given_up:
            self.close()
        if self._slots:
            self._is_overlapped = self._session.is_overlapped()
            # The results are arriving while this rank repeats another's micro-batch.
            self._may_hold = not (self._is_overlapped and self._session.is_repeat())
            self._is_taking = True
            # On the class, as another class or a tensor subclass would change what gets compiled.
            for name in _ATTRIBUTES:
                setattr(nn.Parameter, name, self._watcher)
        try:
            yield
        finally:
            self._stop_taking()

    def has_any(self) -> bool:
        """Whether a backward pass has run in this micro-batch."""
        is_taken = any(slot.passes for slot in self._slots.values())
        return is_taken or any(_get_gradient(p) is not None for p in self._parameters)

    def add_rest(self) -> tuple[list[bool], list[bool]]:
        """Leaves no `.grad`. Returns which parameters had a gradient, and which a sparse one."""
        used: list[bool] = []
        sparse: list[bool] = []
        self._session.add_all(self._remove_rest(used, sparse))
        return used, sparse

    def _remove_rest(
        self, used: list[bool], sparse: list[bool]
    ) -> Iterator[tuple[int, torch.Tensor | None, list[int]]]:
        for index, parameter in enumerate(self._parameters):
            gradient, parameter.grad = parameter.grad, None
            is_added = False
            if slot := self._slots.get(id(parameter)):
                gradient, is_added = slot.room if slot.is_held else gradient, slot.is_added
                slot.most_passes = max(slot.most_passes, slot.passes)
                slot.passes, slot.is_held, slot.is_added = 0, False, False
            used.append(is_added or gradient is not None)
            sparse.append(gradient is not None and gradient.is_sparse)
            if not is_added:
                yield index, None if gradient is None else _flat(gradient), [self._lengths[index]]

    def _stop_taking(self) -> None:
        self._is_taking = False
        for name in _ATTRIBUTES:
            if vars(nn.Parameter).get(name) is self._watcher:
                delattr(nn.Parameter, name)

    def _take(self, parameter: torch.Tensor) -> None:
        """No hook knows whether its backward pass is the micro-batch's last. It is taken to be, if
        this parameter has never had more."""
        with self._lock:
            if not self._is_taking or (gradient := _get_gradient(parameter)) is None:
                return
            slot = self._slots[id(parameter)]
            slot.passes += 1
            fits = gradient.dtype == slot.room.dtype and self._session.can_read_now(gradient)
            if gradient.requires_grad or not fits:
                self._give_back()
            elif slot.is_added:
                self._session.retract(slot.index)
                _set_gradient(parameter, None)
            elif slot.is_held or gradient.layout == torch.strided:
                self._put_away(slot, gradient)

    def _put_away(self, slot: _Slot, gradient: torch.Tensor) -> None:
        if slot.is_held:
            gradient = slot.room.add_(gradient)
        is_last = slot.passes == slot.most_passes or self._session.is_rehearsing
        if self._is_overlapped and is_last:
            self._session.add(slot.index, gradient, [gradient.numel()])
            slot.is_held, slot.is_added = False, True
        elif not self._may_hold:
            return
        elif not slot.is_held:
            slot.room.copy_(gradient)
            slot.is_held = True
        _set_gradient(slot.parameter, None)

    def _get(self, parameter: torch.Tensor) -> torch.Tensor | None:
        self._note_use(parameter, None)
        return _get_gradient(parameter)  # type: ignore[no-any-return]

    def _put(self, parameter: torch.Tensor, gradient: torch.Tensor | None) -> None:
        self._note_use(parameter, gradient)
        _set_gradient(parameter, gradient)

    def _note_use(self, parameter: torch.Tensor, given: torch.Tensor | None) -> None:
        """Finding no gradient, as a zero_grad() before the backward pass does, is no use of one."""
        with self._lock:
            if not self._is_taking or not (slot := self._slots.get(id(parameter))):
                return
            is_there = _get_gradient(parameter) is not None
            if is_there or slot.is_held or slot.is_added or given is not None:
                self._give_back()

    def _give_back(self) -> None:
        """One that was added cannot be had again. It gets a stand-in, and the step comes again."""
        self._stop_taking()
        self._is_given_up = True
        with torch.inference_mode(False):
            for slot in self._slots.values():
                if not slot.is_held and not slot.is_added:
                    continue
                values = slot.room
                if slot.is_added:
                    values = torch.empty_like(slot.room, dtype=torch.float32)
                    self._session.retract(slot.index, values)
                taken = torch.empty_like(slot.parameter).copy_(values)
                newer = slot.parameter.grad
                slot.parameter.grad = taken if newer is None else taken + newer
                slot.is_held = False
