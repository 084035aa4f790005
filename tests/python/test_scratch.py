"""What a forward pass changes outside the state dict does not outlast its micro-batch."""

import torch
from torch import nn
from toys import job_of, points, squared_error, train

LARGE = 1 << 15


class Forgetful(nn.Linear):
    def __init__(self):
        super().__init__(4, 1)
        for name, value in {
            "rebound": torch.zeros(()),
            "small": torch.zeros(2),
            "large": torch.zeros(LARGE),
            "resized": torch.zeros(1),
            "expanded": torch.zeros(1).expand(3),
            "cache": None,
        }.items():
            self.register_buffer(name, value, persistent=False)
        self.calls, self.lengths, self.plain = 0, [], torch.zeros(1)
        self.child = nn.Module()

    def traces(self):
        buffers = {name: buffer.tolist() for name, buffer in self.named_buffers()}
        return buffers, self.calls, list(self.lengths), self.plain.item(), hasattr(self, "late")

    def forward(self, inputs):
        assert self.traces() == self.clean
        self.rebound = self.rebound + 1
        self.small.data += 1
        self.large[5] = 1
        self.resized.data = self.resized.new_ones(2)
        self.expanded[0] = 1
        self.cache = self.late = inputs
        self.child.register_buffer("lazy", inputs, persistent=False)
        self.calls += 1
        self.lengths.append(len(inputs))
        self.plain += 1
        return super().forward(inputs)


def test_every_forward_pass_finds_the_module_as_the_script_left_it(device):
    model = Forgetful().to(device)
    model.expanded = torch.zeros(1, device=device).expand(3)
    model.clean = model.traces()

    def after(step):
        with job.busy():
            model(torch.ones(1, 4, device=device))
        assert model.traces() == model.clean
        model.large.add_(1)
        model.calls = step.number
        model.clean = model.traces()

    scores = {"test_dataset": points(), "evaluate": lambda b: {"loss": squared_error(model, b)}}
    job = job_of(model, **scores)
    assert len(train(job, after=after)) == model.calls == model.large[0] == 6
    assert model.traces() == model.clean


def test_a_pass_between_the_steps_is_undone_but_not_what_the_script_sets():
    model = Forgetful()
    model.temperature = 0

    def forward(inputs):
        model.rebound, model.late = model.rebound + 1, inputs
        model.large[5] += 1
        model.lengths.append(len(inputs))
        model.calls += 1
        return nn.Linear.forward(model, inputs)

    def stray():
        model(torch.ones(1, 4))
        model.temperature += 1
        model(torch.ones(1, 4))
        model.calls = 0

    model.forward, clean = forward, model.traces()
    scores = {"test_dataset": points(), "evaluate": lambda _: {"loss": 1}}
    for step in job_of(model, **scores, after_evaluation=lambda _: stray()):
        stray()
        for batch in step:
            assert model.traces() == clean
            squared_error(model, batch).backward()
        step.commit()
        model.zero_grad()
        stray()
    assert (model.traces(), model.temperature) == (clean, 2 * 6 + 2)


def test_a_compiled_pass_between_the_steps_is_undone_and_compiled_once():
    class Counting(nn.Linear):
        def forward(self, inputs):
            self.count.add_(1)
            return super().forward(inputs)

    model, graphs = Counting(4, 1), []
    model.register_buffer("count", torch.zeros(()), persistent=False)
    compiled = torch.compile(nn.Sequential(model), backend=lambda g, _: graphs.append(g) or g)
    train(job_of(model), after=lambda _: compiled(torch.ones(1, 4)))
    assert (model.count, len(graphs)) == (0, 1)


def test_a_large_constant_is_copied_once():
    class Count(torch.overrides.TorchFunctionMode):
        copies = 0

        def __torch_function__(self, function, types, arguments=(), options=None):
            if function.__name__ in ("to", "clone", "copy_") and arguments[0].numel() == LARGE:
                self.copies += 1
            return function(*arguments, **(options or {}))

    model = nn.Linear(4, 1)
    model.register_buffer("mask", torch.ones(LARGE), persistent=False)
    with Count() as count:
        train(job_of(model))
    assert count.copies == 1
