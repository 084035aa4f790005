"""Sums that travel in 32 bits leave each tensor's Adam update within 1e-4 of a float64 sum's.

The gradient's own error would hide the harm, as Adam divides each value by its own magnitude. So a
second pair of moments follows the float64 sums of the very same micro-batches' gradients.
Run with -s to see the errors.
"""

import itertools
import json
import math
from pathlib import Path
from pydoc_data.topics import topics

import elastic_train
import huggingface_hub
import peft
import pytest
import torch
import transformers
from torch import nn

LIMIT = 1e-4
BETAS, EPSILON = (0.9, 0.999), 1e-8
TEXT = "\n".join(topics[name] for name in sorted(topics))  # Python's language reference
WIDTH = 128


class Reference:
    """Of one parameter. It sees each gradient on its way, and leaves `.grad` alone."""

    def __init__(self, parameter):
        self.parameter, self.errors = parameter, []
        self.total = torch.zeros(parameter.numel(), dtype=torch.float64)
        self.moments = torch.zeros(2, parameter.numel())
        parameter.register_hook(self.add)

    def add(self, gradient):
        for total, piece in pieces(self.total, gradient):
            total += piece

    def compare(self, state, micro_batches):
        """After the optimizer's step."""
        correction = math.sqrt(1 - BETAS[1] ** state["step"].item())
        error = size = 0.0
        everything = pieces(self.total, *self.moments, state["exp_avg"], state["exp_avg_sq"])
        for total, first, second, their_first, their_second in everything:
            mean = (total / micro_batches).float()
            first.lerp_(mean, 1 - BETAS[0])
            second.mul_(BETAS[1]).addcmul_(mean, mean, value=1 - BETAS[1])
            exact = first / second.sqrt().add_(EPSILON * correction)
            miss = their_first / their_second.sqrt().add_(EPSILON * correction) - exact
            error, size = error + miss.dot(miss).item(), size + exact.dot(exact).item()
        self.errors.append(math.sqrt(error / size) if error else 0.0)


def pieces(*tensors):
    """That stay in the cache."""
    return zip(*(tensor.reshape(-1).split(1 << 16) for tensor in tensors), strict=True)


class Outcome:
    def __init__(self, references, recomputed):
        self.worst = {name: max(r.errors) for name, r in references.items() if r.errors}
        self.recomputed = recomputed
        self.narrow = {}  # after each step that was saved
        for path in Path("work/checkpoints").glob("step-*/manifest.json"):
            manifest = json.loads(path.read_text())
            grids = manifest["run"]["grids"].items()
            self.narrow[manifest["step"]] = {name for name, (_, narrow) in grids if narrow}

    def check(self, dense, *, wide=(), recomputed=(), unsettled=()):
        """In `unsettled` steps, a dense tensor may be wide."""
        name = max(self.worst, key=self.worst.get)
        print(f"\nworst: {self.worst[name]:.1e} for {name}; recomputed: {self.recomputed}")
        assert self.worst[name] < LIMIT, name
        assert dense
        assert self.narrow.keys() - set(unsettled)
        for step, narrow in self.narrow.items():
            assert step in unsettled or set(dense) <= narrow, step
            assert narrow.isdisjoint(wide), step
        assert self.recomputed == list(recomputed)


def train(model, loss_of, samples, *, steps, micro_batches, rate, micro_batch=1, save_every=1):
    trained = {name: p for name, p in model.named_parameters() if p.requires_grad}
    references = {name: Reference(parameter) for name, parameter in trained.items()}
    optimizer = torch.optim.AdamW(trained.values(), rate, BETAS, EPSILON, fused=True)
    global_batch, recomputed = micro_batches * micro_batch, []
    assert len(samples) >= steps * global_batch
    job = elastic_train.Job(
        model,
        optimizer,
        dataset=samples[:: len(samples) // (steps * global_batch)][: steps * global_batch],
        global_batch=global_batch,
        micro_batch=micro_batch,
        cross_check_every=0,
        save_every_steps=save_every,
        save_every_seconds=0,
        keep=0,
        work_dir="work",
    )
    for step in job:
        for reference in references.values():
            reference.total.zero_()
        for batch in step:
            loss_of(batch, step.number).backward()
        if not step.commit():
            recomputed.append(step.number)
            continue
        optimizer.step()
        for reference in references.values():
            if reference.parameter.grad is not None:
                reference.compare(optimizer.state[reference.parameter], micro_batches)
    return Outcome(references, recomputed)


def cut(tokens, length):
    return torch.tensor(tokens[: len(tokens) // length * length]).view(-1, length)


def matrices(model, within):
    return [
        n for n, p in model.named_parameters() if p.requires_grad and p.dim() == 2 and within in n
    ]


@pytest.fixture
def distilgpt2():
    """The model, its loss, and samples."""
    files = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
    try:
        folder = huggingface_hub.snapshot_download("distilbert/distilgpt2", allow_patterns=files)
    except huggingface_hub.errors.LocalEntryNotFoundError as failure:
        pytest.skip(f"needs the network: {failure}")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder).train()
    samples = cut(tokenizer(" ".join(TEXT.split())[:60_000], verbose=False).input_ids, 32)
    return model, lambda tokens, _: model(tokens, labels=tokens).loss, samples


def test_a_fine_tuned_distilgpt2(distilgpt2):
    outcome = train(*distilgpt2, steps=5, micro_batches=4, rate=5e-5, save_every=0)
    outcome.check(matrices(distilgpt2[0], ".h."), wide=["transformer.wte.weight"])


@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
def test_lora_from_its_zero_start(distilgpt2):
    model, loss_of, samples = distilgpt2
    torch.manual_seed(0)
    peft.inject_adapter_in_model(peft.LoraConfig(r=32, target_modules=["c_attn"]), model)
    outcome = train(model, loss_of, samples, steps=6, micro_batches=4, rate=2e-4, save_every=0)
    outcome.check(matrices(model, "lora_"))


def mlp(activation=nn.GELU):
    return nn.Sequential(nn.Linear(WIDTH, 2 * WIDTH), activation(), nn.Linear(2 * WIDTH, WIDTH))


class Experts(nn.Module):
    """Each token goes to one of them. Some get few tokens, and none in many micro-batches."""

    def __init__(self):
        super().__init__()
        self.router, self.experts = nn.Linear(WIDTH, 8), nn.ModuleList(mlp() for _ in range(8))

    def forward(self, hidden):
        weights, choices = self.router(hidden).softmax(-1).max(-1)
        out = torch.zeros_like(hidden)
        for index in choices.unique().tolist():
            out[choices == index] = self.experts[index](hidden[choices == index])
        return out * weights[..., None]


class Block(nn.Module):
    def __init__(self, feed_forward):
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(WIDTH) for _ in range(2))
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.feed_forward = feed_forward

    def forward(self, hidden):
        heads = self.qkv(self.norms[0](hidden)).unflatten(-1, (3, 4, -1)).permute(2, 0, 3, 1, 4)
        mixed = nn.functional.scaled_dot_product_attention(*heads, is_causal=True)
        hidden = hidden + self.out(mixed.transpose(1, 2).flatten(2))
        return hidden + self.feed_forward(self.norms[1](hidden))


class Transformer(nn.Module):
    """Of bytes, with a tied embedding."""

    def __init__(self, feed_forward=mlp, depth=2):
        super().__init__()
        torch.manual_seed(0)
        self.embedding = nn.Parameter(0.02 * torch.randn(256, WIDTH))
        self.positions = nn.Parameter(0.02 * torch.randn(32, WIDTH))
        self.blocks = nn.Sequential(*(Block(feed_forward()) for _ in range(depth)))
        self.norm = nn.LayerNorm(WIDTH)

    def loss(self, tokens, _number=0):
        hidden = self.norm(self.blocks(self.embedding[tokens[:, :-1]] + self.positions))
        return nn.functional.cross_entropy((hidden @ self.embedding.T).mT, tokens[:, 1:])


BYTES = cut(list(" ".join(TEXT.split()).encode()), 33)


@pytest.mark.parametrize("activation", [nn.GELU, nn.ReLU])
def test_a_transformer_from_scratch_on_small_batches(activation):
    model = Transformer(lambda: mlp(activation))
    outcome = train(model, model.loss, BYTES, steps=24, micro_batches=4, rate=1e-3)
    outcome.check(matrices(model, "blocks"))


@pytest.mark.parametrize("activation", [nn.GELU, nn.ReLU])
def test_a_perceptron_from_scratch_on_small_batches(activation):
    torch.manual_seed(0)
    layers = [nn.Linear(4 * WIDTH, 2 * WIDTH), activation(), nn.Linear(2 * WIDTH, WIDTH)]
    layers += [activation(), mlp(activation), activation(), nn.Linear(WIDTH, 256)]
    model = nn.Sequential(nn.Embedding(256, WIDTH // 8), nn.Flatten(), *layers)

    def loss_of(tokens, _number):
        return nn.functional.cross_entropy(model(tokens[:, :-1]), tokens[:, -1])

    outcome = train(model, loss_of, BYTES, steps=48, micro_batches=4, micro_batch=8, rate=1e-3)
    *hidden, _head = matrices(model, "weight")[1:]
    # The head may turn wide: a unit that wakes up has no past, and a rare class a tiny gradient.
    outcome.check(hidden)


def test_a_mixture_of_experts():
    model = Transformer(Experts, depth=1)
    outcome = train(model, model.loss, BYTES, steps=24, micro_batches=4, rate=1e-3)
    chosen = [name for name in matrices(model, "experts") if name in outcome.worst]
    assert len(chosen) > 8
    outcome.check(chosen)


def test_a_loss_spike():
    model, spikes, calls = Transformer(), {6: 30, 18: 10_000}, itertools.count()

    def loss_of(tokens, number):
        """In one micro-batch of the step. The second comes when reviews have become rare."""
        return model.loss(tokens) * (spikes.get(number, 1) if next(calls) % 4 == 0 else 1)

    outcome = train(model, loss_of, BYTES, steps=32, micro_batches=4, rate=1e-3)
    outcome.check(matrices(model, "blocks"), recomputed=[18], unsettled=range(18, 32))


def test_256_micro_batches():
    model = Transformer(depth=1)
    outcome = train(model, model.loss, BYTES, steps=5, micro_batches=256, rate=1e-3)
    outcome.check(matrices(model, "blocks"))
