"""How a state arrives from a peer, and what the checksum of a step covers.

These call the callbacks as the library does. tests/system/python has the same with real peers.
"""

import ctypes
from collections import OrderedDict

import pytest
import torch
from elastic_train import _library as c
from elastic_train import _memory
from elastic_train._replica import Replica
from elastic_train._session import Session
from torch import nn, optim
from toys import assert_same_bits, job_of, points, train


class Tagged(nn.Linear):
    tag = "new"

    def get_extra_state(self):
        return {"tag": self.tag}

    def set_extra_state(self, state):
        self.tag = state["tag"]


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(2, 2, 2), nn.Conv2d(2, 2, 2)
        self.norm, self.head = nn.BatchNorm2d(2), Tagged(2, 1)
        self.to(memory_format=torch.channels_last)
        self.second.weight = self.first.weight

    def forward(self, inputs):
        images = inputs.repeat(1, 2).view(-1, 2, 2, 2)
        return self.head(self.norm(self.first(images) * self.second(images)).flatten(1))


class Rank:
    """A process that has trained for so many steps, and whose job is still open."""

    def __init__(self, steps, kind=optim.AdamW, order=1):
        torch.manual_seed(steps)
        self.model, self.scale = Network(), torch.ones(3, requires_grad=True)
        self.optimizer = kind([*self.model.parameters(), self.scale][::order], lr=0.1)
        self.scheduler = optim.lr_scheduler.ExponentialLR(self.optimizer, 0.9)
        self.average = optim.swa_utils.AveragedModel(self.model)
        self.constant = torch.zeros(2, 3)
        self.notes = {"best": self.constant, "steps": []}
        extra = {"average": self.average, "notes": self.notes}
        job = job_of(self.model, self.optimizer, self.scheduler, extra=extra, work_dir=f"{steps}")
        self.loop = iter(job)
        while (step := next(self.loop)).number <= steps:
            for inputs, _ in step:
                (self.model(inputs) * self.scale).square().mean().backward()
            if step.commit():
                self.update(step.number)
        self.session = job._session

    def update(self, number):
        self.optimizer.step()
        self.scheduler.step()
        self.average.update_parameters(self.model)
        self.model.head.tag = f"step {number}"
        self.notes["best"] = torch.randn(5, 4).t()[:, ::2]  # neither row-major nor dense
        self.notes["steps"].append(number)

    def call(self, callback, *arguments):
        self.session._call(lambda error: callback(None, *arguments, error))

    def describe(self):
        state = c.State()
        self.call(self.session._callbacks["callbacks"].describe, state)
        return state

    def saved_bytes(self):
        state = self.describe()
        tensors = state.tensors[: state.tensor_count]
        found = {t.name: _memory.view(t, _memory.CPU).tolist() for t in tensors}
        return found, ctypes.string_at(state.blob, state.blob_bytes)

    def listed_bytes(self):
        spans, count = ctypes.POINTER(c.Span)(), ctypes.c_size_t()
        self.call(self.session._callbacks["list_bytes"], spans, count)
        return [ctypes.string_at(span.data, span.bytes) for span in spans[: count.value]]

    def receive(self, state, is_cut_short=False):
        """Returns where each tensor was placed."""
        tensors, places = (c.Tensor * state.tensor_count)(), {}
        for index, sent in enumerate(state.tensors[: state.tensor_count]):
            tensors[index] = sent
            tensor = tensors[index]
            tensor.data = None
            self.call(self.session._callbacks["place"], tensor)
            places[tensor.name.decode()] = tensor.data
            size = _memory.view(sent, _memory.CPU).nbytes
            if tensor.data is None:
                tensor.data = sent.data
            elif is_cut_short:
                ctypes.memset(tensor.data, 0xFF, size)
            else:
                ctypes.memmove(tensor.data, sent.data, size)
        if not is_cut_short:
            self.adopt(c.State(tensors, len(tensors), state.blob, state.blob_bytes))
        return places

    def adopt(self, state):
        self.call(self.session._callbacks["callbacks"].adopt, state, False)


@pytest.fixture
def start():
    ranks = []
    yield lambda *arguments, **options: ranks.append(Rank(*arguments, **options)) or ranks[-1]
    for rank in reversed(ranks):
        rank.loop.close()


class Wrapper(optim.Optimizer):
    """As timm's Lookahead, which leaves out Optimizer.__init__."""

    def __init__(self, parameters, lr):
        self._optimizer_step_pre_hooks = OrderedDict()
        self._optimizer_step_post_hooks = OrderedDict()
        self.inner = optim.AdamW(parameters, lr)
        self.param_groups, self.defaults = self.inner.param_groups, self.inner.defaults
        self.state = {}

    def step(self):
        self.inner.step()

    def state_dict(self):
        return self.inner.state_dict()

    def load_state_dict(self, state):
        self.inner.load_state_dict(state)
        self.param_groups = self.inner.param_groups


@pytest.mark.parametrize("kind", [optim.AdamW, optim.Adagrad, Wrapper])
def test_a_state_stays_where_it_arrives_also_at_the_second_try(start, kind):
    donor, joiner = start(3, kind), start(0, kind, order=-1)
    before = joiner.optimizer.state.get(joiner.model.first.weight, {}).get("sum")
    first_places = joiner.receive(donor.describe(), is_cut_short=True)
    places = joiner.receive(donor.describe())
    assert places == first_places
    assert joiner.saved_bytes() == donor.saved_bytes()
    assert joiner.listed_bytes() == donor.listed_bytes()

    live = joiner.session._replica.describe(copy_buffers=False)
    for name, tensor in (live.model | live.others).items():
        assert tensor.dim() == 0 or tensor.data_ptr() == places[name], name
    assert before is None or before.data_ptr() == places["optimizer/first.weight/sum"]
    assert not joiner.constant.any()


class Rotating(nn.Module):
    def __init__(self):
        super().__init__()
        self.basis = torch.eye(3)

    def get_extra_state(self):
        return self.basis

    def set_extra_state(self, state):
        self.basis = state.clone()


def test_a_layout_that_an_update_has_changed_arrives_too_and_can_be_taken_back(start):
    donor, joiner, behind = start(3), start(0), start(1)
    for rank in (donor, joiner, behind):
        rank.model.rotating = Rotating()
    donor.model.rotating.basis = torch.linalg.qr(torch.randn(3, 3)).Q  # column-major
    for model in (donor.model, donor.average.module):
        model.first.weight.data = model.first.weight.data.contiguous()
    joiner.receive(donor.describe())
    assert joiner.model.second.weight.is_contiguous()
    assert joiner.listed_bytes() == donor.listed_bytes()
    assert joiner.saved_bytes() == donor.saved_bytes()
    joiner.adopt(behind.describe())
    assert joiner.listed_bytes() == behind.listed_bytes()


def test_tensors_that_share_memory_only_on_the_donor_have_the_same_checksum(start):
    donor, joiner = start(3), start(0)
    donor.model.norm.running_mean = donor.model.norm.running_var
    donor.average.module.first.bias.data = donor.average.module.second.bias.data
    joiner.receive(donor.describe())
    assert joiner.listed_bytes() == donor.listed_bytes()


def test_a_checkpoint_may_follow_a_transfer_that_broke_off(start):
    donor, joiner = start(3), start(0)
    joiner.receive(donor.describe(), is_cut_short=True)
    joiner.adopt(donor.describe())
    expected = donor.saved_bytes()
    assert joiner.listed_bytes() == donor.listed_bytes()
    for entry in donor.optimizer.state.values():
        entry["exp_avg"].zero_()
    assert joiner.saved_bytes() == expected


def test_the_checksum_covers_every_tensor_that_is_saved(start):
    rank = start(3)
    live = rank.session._replica.describe(copy_buffers=False)
    for name, tensor in (live.model | live.others).items():
        before = rank.listed_bytes()
        tensor[(-1,) * tensor.dim()] += 1
        assert rank.listed_bytes() != before, name


def test_and_all_that_is_no_tensor(start):
    rank = start(3)
    entry = rank.optimizer.state[rank.scale]
    changes = [
        lambda: rank.optimizer.param_groups[0].update(betas=(0.9, 0.5)),
        lambda: entry.update(count=1),
        lambda: entry.update(count=2),
        lambda: entry.update(renamed=entry.pop("exp_avg_sq")),
        lambda: rank.optimizer.state.update(overall=7),
        lambda: setattr(rank.scheduler, "gamma", 0.5),
        lambda: setattr(rank.model.head, "tag", "other"),
        lambda: rank.notes["steps"].append(0),
        lambda: setattr(rank.model.norm, "running_var", torch.zeros(2)),
        lambda: rank.model.norm.register_buffer("late", torch.ones(1)),
        lambda: rank.model._register_state_dict_hook(lambda _, state, *__: state.update(more=1)),
        lambda: rank.optimizer.register_state_dict_post_hook(lambda _, state: state.update(more=1)),
    ]
    for index, change in enumerate(changes):
        before = rank.listed_bytes()
        change()
        assert rank.listed_bytes() != before, index


def test_a_commit_asks_for_no_state_dict(monkeypatch):
    calls, commit = [], Session.commit

    def watched_commit(session):
        with monkeypatch.context() as patch:
            patch.setattr(Replica, "describe", None)
            return commit(session)

    listed = Session._list_bytes
    monkeypatch.setattr(Session, "_list_bytes", lambda *given: calls.append(1) or listed(*given))
    monkeypatch.setattr(Session, "commit", watched_commit)
    assert train(job_of(Network(), test_dataset=points(), evaluate=lambda _: {"one": 1}))
    assert len(calls) == 2  # a lone rank has a checksum only for its evaluations


def test_the_results_are_given_back_in_the_end():
    job = job_of(Network())
    train(job)
    assert_same_bits(job._session.results, torch.empty(0))
