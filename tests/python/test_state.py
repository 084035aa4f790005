"""A state that is saved and taken on again, by the same code that heals a newcomer."""

import collections
import copy
import enum
import json
import shutil
from pathlib import Path

import elastic_train
import numpy
import pytest
import torch
from torch import nn, optim
from torch.optim import lr_scheduler, swa_utils
from toys import assert_same_bits, job_of, network, points, squared_error, train, train_until


class Noise(optim.Optimizer):
    """Its state has another type than its parameters, and it draws random numbers."""

    def __init__(self, parameters):
        super().__init__(parameters, {"lr": 0.1, "shape": torch.tanh})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for p in group["params"]:
                state = self.state[p]
                state.setdefault("sums", [torch.zeros_like(p, dtype=torch.float64)])
                state["kind"] = "noisy"
                state["sums"][0] += p.grad.double() / 3 + torch.randn_like(p) / 100
                p -= group["lr"] * group["shape"](state["sums"][0] * len(state["kind"]))


def warm_then_steps(optimizer):
    parts = [lr_scheduler.LinearLR(optimizer), lr_scheduler.MultiStepLR(optimizer, [1, 3])]
    return lr_scheduler.SequentialLR(optimizer, parts, [2])


RECIPES = {
    "sgd": (lambda p: optim.SGD(p, 0.1, 0.9, nesterov=True), warm_then_steps),
    "adamw": (optim.AdamW, lambda o: lr_scheduler.OneCycleLR(o, 0.1, total_steps=6)),
    "adam": (lambda p: optim.Adam(p, torch.tensor(0.01), amsgrad=True), lambda o: None),
    "nadam": (optim.NAdam, lambda o: lr_scheduler.LambdaLR(o, lambda n: 1 / (n + 1))),
    "adagrad": (optim.Adagrad, lambda o: lr_scheduler.CosineAnnealingWarmRestarts(o, 2)),
    "rmsprop": (optim.RMSprop, lambda o: lr_scheduler.CyclicLR(o, 0.01, 0.1, 2)),
    "asgd": (optim.ASGD, lambda o: swa_utils.SWALR(o, 0.05)),
    "own": (Noise, lambda o: None),
}


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_run_that_stops_and_resumes_has_the_same_bits(recipe, device):
    def make(work_dir):
        model = network(nn.BatchNorm1d(6), nn.Dropout()).to(device)
        optimizer = RECIPES[recipe][0](model.parameters())
        return job_of(model, optimizer, RECIPES[recipe][1](optimizer), work_dir=work_dir)

    whole = make("whole")
    assert train(whole) == [1, 2, 3, 4, 5, 6]
    train_until(make("cut"), 2)
    train_until(make("cut"), 4)
    rest = make("cut")
    assert train(rest) == [5, 6]
    assert_same_bits(rest.parts[0].state_dict(), whole.parts[0].state_dict())
    # Replicas are compared by their whole state, so even what does not bear on the weights counts.
    stored = [
        sorted(Path(work).glob("checkpoints/*-00000006-*/*.json")) for work in ("whole", "cut")
    ]
    shards = [json.loads(paths[0].read_text())["shards"] for paths in stored]
    assert shards[0] == shards[1]


class Mood(enum.Enum):
    CALM, WILD = 1, 2


class Counting(nn.Linear):
    count = 0

    def get_extra_state(self):
        return {"count": self.count}

    def set_extra_state(self, state):
        self.count = state["count"]


def test_extra_state_of_every_kind(device):
    def make():
        model = network(Counting(6, 6)).to(device)
        scale = torch.ones(1, device=device, requires_grad=True)
        notes = {"mood": Mood.CALM, "tensor": torch.zeros(1, device=device)}
        notes["tally"] = collections.defaultdict(int)
        extra = {"average": swa_utils.AveragedModel(model), "notes": notes}
        optimizer = optim.SGD([*model.parameters(), scale], lr=0.01)
        return job_of(model, optimizer, extra=extra), model, scale, extra

    def update(step):
        extra["average"].update_parameters(model)
        model[1].count += 1
        extra["notes"]["tally"][step.epoch] += 1
        extra["notes"].update(copy.deepcopy(values))

    values = {
        "mood": Mood.WILD,
        1: (float("inf"), None, b"\xff", "\udc80", 2**70, {"b", "a"}),
        "1": collections.deque([[1.5]], 3),
        "number": numpy.float32(0.1),
    }
    layout = torch.arange(24.0).view(1, 2, 3, 4).contiguous(memory_format=torch.channels_last)
    job, model, scale, extra = make()
    extra["notes"].update(tensor=layout.to(device), empty=torch.zeros(0, 3), array=numpy.eye(2))
    train_until(job, 4, lambda m, batch: squared_error(m, batch) * scale.sum(), update)
    before = model.state_dict(), scale, extra["average"].state_dict()

    job, model, scale, extra = make()
    steps = iter(job)
    assert next(steps).number == 5
    steps.close()
    assert_same_bits((model.state_dict(), scale, extra["average"].state_dict()), before)
    assert (model[1].count, scale.item() != 1) == (4, True)
    notes = extra["notes"]
    assert {key: notes[key] for key in values} == values
    assert (type(notes["number"]), notes["1"].maxlen) == (numpy.float32, 3)
    assert (notes["tally"][1], notes["tally"][9]) == (3, 0)
    assert (notes["tensor"].stride()[1:], notes["tensor"].device.type) == (
        layout.stride()[1:],
        device,
    )
    assert_same_bits(notes["tensor"].cpu(), layout)
    assert (notes["empty"].shape, notes["array"].tolist()) == ((0, 3), [[1, 0], [0, 1]])


def test_wrappers_leave_no_trace(tmp_path):
    plain = network()
    train(job_of(plain, work_dir="plain"))
    inner = network()
    inner[0] = torch.compile(inner[0], backend="eager")
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        wrapped = torch.compile(nn.parallel.DistributedDataParallel(inner), backend="eager")
        train_until(job_of(wrapped), 3)
    finally:
        torch.distributed.destroy_process_group()
    resumed = network()
    assert train(job_of(resumed)) == [4, 5, 6]
    assert_same_bits(resumed.state_dict(), plain.state_dict())


def test_a_finished_job_gives_its_weights_and_more_epochs_go_on():
    first, again, further, whole = (network() for _ in range(4))
    train(job_of(first))
    assert train(job_of(again)) == []
    assert_same_bits(again.state_dict(), first.state_dict())
    assert train(job_of(further, epochs=3)) == [7, 8, 9]
    train(job_of(whole, epochs=3, work_dir="whole"))
    assert_same_bits(further.state_dict(), whole.state_dict())


def test_finish_ends_a_job_early_with_an_evaluation():
    def make(**options):
        return job_of(network(), test_dataset=points(), evaluate=lambda _: {"one": 1}, **options)

    job = make()
    assert train(job, after=lambda step: step.number == 2 and job.finish()) == [1, 2]
    assert job.evaluation == {"one": 1}
    assert train(make()) == []
    job = make(epochs=9, after_evaluation=lambda _: job.finish())
    assert train(job) == [3]


def test_a_model_of_another_shape_is_refused_even_if_changes_are_accepted():
    train_until(job_of(network()), 2)
    wider = nn.Sequential(nn.Linear(4, 7), nn.Tanh(), nn.Linear(7, 1))
    with pytest.raises(elastic_train.Error, match="its model does not fit the script's"):
        train(job_of(wider, accept_changes=True))


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("name", ["0.weight", "1.weight"])
def test_a_file_with_one_of_two_tied_names_fills_both(name, layout, device):
    model = nn.Sequential(*(nn.Conv2d(2, 2, 3, bias=False) for _ in range(2)))
    model.to(device, memory_format=layout)
    model[1].weight = model[0].weight
    values = torch.arange(36.0).view(2, 2, 3, 3)
    torch.save({name: values}, "tied.pt")
    steps = iter(job_of(model, load="tied.pt"))
    next(steps)
    steps.close()
    assert model[1].weight is model[0].weight
    assert_same_bits(model[0].weight.cpu(), values)


def test_load_does_not_silently_leave_out_extra_state():
    train(job_of(network(Counting(6, 6)), work_dir="old"))
    torch.save(network(Counting(6, 6)).state_dict(), "old.pt")
    for source in ("old", "old.pt"):
        options = {"load": source, "work_dir": f"from-{source}"}
        with pytest.raises(elastic_train.Error, match=r"(?s)1\._extra_state.* in allow_mismatch"):
            train(job_of(network(Counting(6, 6)), **options))
        assert train(job_of(network(Counting(6, 6)), allow_mismatch="*._extra_state", **options))


def test_load_takes_a_wrapped_file_and_resume_refuses_it():
    source = network()
    nn.init.constant_(source[0].weight, 0.25)
    torch.save({"model": nn.DataParallel(source).state_dict(), "epoch": 1}, "old.pt")
    model = network()
    steps = iter(job_of(model, load="old.pt"))
    assert next(steps).number == 1
    steps.close()
    assert_same_bits(model.state_dict(), source.state_dict())
    with pytest.raises(elastic_train.Error, match="take only the weights with --load"):
        train(job_of(network(), resume="old.pt"))


def stored_job(work_dir):
    """What made tests/data/python-format-1, by train_until(stored_job(...), 2)."""
    model = network()
    optimizer = optim.AdamW(model.parameters(), 0.1)
    scheduler = lr_scheduler.MultiStepLR(optimizer, [1, 4])
    return job_of(model, optimizer, scheduler, work_dir=work_dir)


def test_a_checkpoint_of_the_first_release_resumes():
    shutil.copytree(Path(__file__).parents[1] / "data/python-format-1", "old/checkpoints")
    old, new = stored_job("old"), stored_job("new")
    assert train(old) == [3, 4, 5, 6]
    train(new)
    # Its first steps may have been rounded by another kind of processor.
    weights = [job.parts[0].state_dict() for job in (old, new)]
    torch.testing.assert_close(*weights, rtol=1e-3, atol=1e-4)
