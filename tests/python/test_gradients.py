"""Large gradients are taken during the backward pass, and no script can tell.

A lone process has no exchange to overlap, so these tests say that it has one. All else is real.
"""

from copy import deepcopy

import pytest
import torch
from elastic_train import _gradients
from elastic_train._session import Session
from torch import nn
from torch.utils.checkpoint import checkpoint
from toys import assert_same_bits, job_of, squared_error, train

WIDTH = 128  # its square is just large enough


def large_network(device="cpu"):
    torch.manual_seed(0)
    middle = [nn.Linear(WIDTH, WIDTH), nn.Tanh(), nn.Linear(WIDTH, WIDTH)]
    return nn.Sequential(nn.Linear(4, WIDTH), *middle, nn.Linear(WIDTH, 1)).to(device)


def plain(model, batch, _number=0):
    squared_error(model, batch).backward()


def zeroes_first(model, batch, _number):
    model.zero_grad()
    plain(model, batch)


def two_losses(model, batch, _number):
    plain(model, batch)
    model(batch[0]).abs().mean().backward()


def checkpointed(model, batch, _number):
    hidden = model[0](batch[0])
    for _ in range(3):
        hidden = checkpoint(model[1:4], hidden, use_reentrant=True)
    model[4](hidden).square().mean().backward()


def clips(model, batch, _number):
    plain(model, batch)
    nn.utils.clip_grad_norm_(model.parameters(), 0.1)


def clamps(model, batch, _number):
    plain(model, batch)
    model[1].weight._grad.data.clamp_(-1e-3, 1e-3)
    plain(model, batch)


def sam(model, batch, _number):
    plain(model, batch)
    weights = [p.data.clone() for p in model.parameters()]
    for p in model.parameters():
        p.data += 0.05 * p.grad / p.grad.norm()
    model.zero_grad()
    plain(model, batch)
    for p, weight in zip(model.parameters(), weights, strict=True):
        p.data.copy_(weight)


def drops(model, batch, _number):
    plain(model, batch)
    model[1].weight.grad = None
    del model[3].weight.grad


def keeps_its_own(model, batch, _number):
    own = model[3].weight.grad = torch.zeros_like(model[3].weight)
    plain(model, batch)
    own.mul_(0.5)


def has_a_hook(model, batch, _number):
    def halve(parameter):
        parameter.grad.mul_(0.5)

    with model[1].weight.register_post_accumulate_grad_hook(halve):
        two_losses(model, batch, 0)


def looks_in_inference_mode(model, batch, _number):
    plain(model, batch)
    with torch.inference_mode():
        assert model[1].weight.grad.norm() > 0
    plain(model, batch)


def penalises(model, batch, _number):
    plain(model, batch)
    squared_error(model, batch).backward(create_graph=True)
    model[1].weight.grad.square().sum().backward()


def from_step_4(habit):
    return lambda model, batch, number: (habit if number >= 4 else plain)(model, batch, number)


def run(habit, way, model, monkeypatch):
    """Returns the weights, and the numbers of the steps that did not commit."""
    repeated = []
    with monkeypatch.context() as patch:
        if way == "left":
            patch.setattr(_gradients, "_can_take", lambda *_: False)
        if way in ("added", "added in a repeat"):
            patch.setattr(Session, "is_overlapped", lambda _: True)
            patch.setattr(Session, "is_repeat", lambda _: way != "added")
        job = job_of(model, torch.optim.Adam(model.parameters()), work_dir=way)
        for step in job:
            for batch in step:
                habit(model, batch, step.number)
            if step.commit():
                job.parts[1].step()
            else:
                repeated.append(step.number)
    assert "grad" not in vars(nn.Parameter)
    return model.state_dict(), repeated


def count_retractions(habit, make, monkeypatch):
    """By the way that the gradients take, none of which may change the bits."""
    expected, usual = run(habit, "left", make(), monkeypatch)
    counts = []
    for way in ("held", "added", "added in a repeat"):
        weights, repeated = run(habit, way, make(), monkeypatch)
        assert_same_bits(weights, expected)
        counts.append(len(repeated) - len(usual))
    return counts


USES = [clips, clamps, sam, drops, keeps_its_own, has_a_hook, looks_in_inference_mode, penalises]


@pytest.mark.filterwarnings("ignore:Using backward.. with create_graph")
@pytest.mark.parametrize("habit", [plain, zeroes_first, two_losses, checkpointed, *USES])
def test_a_habit_from_the_start_keeps_its_bits_and_costs_no_step(habit, device, monkeypatch):
    assert count_retractions(habit, lambda: large_network(device), monkeypatch) == [0, 0, 0]


@pytest.mark.filterwarnings("ignore:Using backward.. with create_graph")
@pytest.mark.parametrize("habit", [two_losses, clips, sam, has_a_hook, penalises])
def test_one_that_begins_later_costs_one_attempt_if_it_is_too_late(habit, device, monkeypatch):
    counts = count_retractions(from_step_4(habit), lambda: large_network(device), monkeypatch)
    assert counts == [0, 1, 1]


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.table = nn.Embedding(WIDTH, WIDTH, sparse=True)
        self.short = nn.Linear(WIDTH, WIDTH, dtype=torch.bfloat16)
        self.long = nn.Linear(WIDTH, WIDTH, dtype=torch.float64)
        self.image = nn.Conv2d(32, WIDTH, 2).to(memory_format=torch.channels_last)
        self.rare, self.unused = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)

    def forward(self, points):
        hidden = self.table((points[:, 0] * 20).long().abs())
        hidden = self.long(self.short(hidden.bfloat16()).double()).float()
        hidden = self.image(hidden.view(-1, 32, 2, 2)).flatten(1)
        return self.rare(hidden) if points[0, 0] > 0 else hidden


def test_gradients_of_every_kind_keep_their_bits(monkeypatch):
    def habit(model, batch, number):
        two_losses(model, batch, number)
        model.table.weight.square().mean().backward()  # dense after sparse
        plain(model, batch)  # and sparse after dense

    assert count_retractions(habit, Mixed, monkeypatch) == [0, 0, 0]


def test_a_gradient_that_is_given_back_is_the_scripts_own(monkeypatch):
    kept = []

    def keep(model, batch, _number):
        plain(model, batch)
        gradient = model.image.weight.grad
        assert gradient.stride() == model.image.weight.stride()
        kept.append((gradient, gradient.clone()))
        model.table.zero_grad()

    run(keep, "held", Mixed(), monkeypatch)
    assert_same_bits(*zip(*kept, strict=True))


@pytest.mark.parametrize("way", ["held", "added"])
def test_a_gradient_is_gone_before_the_next_one_is_made(way, monkeypatch):
    model, found, added = large_network(), [], []
    add = Session.add
    monkeypatch.setattr(Session, "add", lambda s, i, *rest: added.append(i) or add(s, i, *rest))

    def look(_gradient):
        found.append((torch.Tensor.grad.__get__(model[3].weight), list(added)))

    def habit(model, batch, number):
        added.clear()
        zeroes_first(model, batch, number)
        assert model[3].bias.grad is not None  # a small one stays, and may be read

    model[1].weight.register_hook(look)
    run(habit, way, model, monkeypatch)
    assert found[0] == (None, [])
    assert found[1:] == [(None, [4] if way == "added" else [])] * (len(found) - 1)


@pytest.mark.parametrize(("dtype", "calls"), [(torch.float32, [6]), (torch.bfloat16, [3, 3])])
def test_gradients_are_handed_over_together_unless_their_copies_grow_large(
    dtype, calls, monkeypatch
):
    model = nn.Sequential(nn.Linear(4, 2048), nn.Linear(2048, 2048), nn.Linear(2048, 1)).to(dtype)
    sizes, hand_over = [], Session._hand_over
    monkeypatch.setattr(Session, "_hand_over", lambda s, a: sizes.append(len(a)) or hand_over(s, a))
    train(job_of(model, epochs=1, global_batch=22), lambda model, b: model(b[0].to(dtype)).mean())
    assert sizes[: len(calls)] == calls


class Memory:
    last = None

    def state_dict(self):
        return {"last": self.last}

    def load_state_dict(self, state):
        self.last = state["last"]


def test_a_committed_gradient_that_the_state_keeps_outlasts_the_next_micro_batch():
    model, memory, copy = large_network(), Memory(), None
    for step in job_of(model, extra={"memory": memory}):
        for batch in step:
            plain(model, batch)
            assert_same_bits(memory.last, copy)
        if step.commit():
            memory.last, copy = model[1].weight.grad, model[1].weight.grad.clone()
            model.zero_grad()
    assert copy.any()


def test_so_does_one_that_an_optimizer_keeps_and_its_state_dict_only_copies():
    model, copy = large_network(), None
    optimizer = torch.optim.SGD(model.parameters())
    optimizer.register_state_dict_post_hook(lambda _, state: deepcopy(state))
    entry = {}
    for step in job_of(model, optimizer):
        for batch in step:
            plain(model, batch)
            assert_same_bits(entry.get("last"), copy)
        if step.commit():
            entry = optimizer.state[model[1].weight]
            entry["last"], copy = model[1].weight.grad, model[1].weight.grad.clone()
            optimizer.step()
    assert copy.any()


def test_a_repeat_leaves_the_results_to_the_exchange(monkeypatch):
    sessions = []
    check_state = Session.check_state
    monkeypatch.setattr(Session, "check_state", lambda s: sessions.append(s) or check_state(s))

    def habit(model, batch, number):
        before = sessions[-1].results.clone()
        two_losses(model, batch, number)
        assert_same_bits(sessions[-1].results, before)

    run(habit, "added in a repeat", large_network(), monkeypatch)


def test_a_compiled_step_is_compiled_once_and_keeps_its_bits(monkeypatch):
    graphs = []

    def count(graph, _inputs):
        graphs.append(graph)
        return graph.forward

    @torch.compile(backend=count, dynamic=True)
    def compiled(model, inputs):
        model(inputs).square().mean().backward()

    def habit(model, batch, _number):
        compiled(model, batch[0][:2].clone())

    model = large_network()
    expected, repeated = run(habit, "left", model, monkeypatch)
    compiled_before = len(graphs)
    weights = {name: value.clone() for name, value in expected.items()}
    model.load_state_dict(large_network().state_dict())
    assert_same_bits(run(habit, "added", model, monkeypatch), (weights, repeated))
    assert len(graphs) == compiled_before


def test_an_error_in_a_micro_batch_leaves_pytorch_as_it_was(monkeypatch):
    def fail(model, batch, _number):
        plain(model, batch)
        raise KeyError

    model = large_network()
    with pytest.raises(KeyError):
        run(fail, "held", model, monkeypatch)
    assert "grad" not in vars(nn.Parameter)
    model(torch.ones(4)).backward()
    assert torch.Tensor.grad.__get__(model[1].weight) is not None
