"""The model, the data and the optimizer that every system trains over shaped links."""

import time

import torch
from shaped import Training
from torch import nn
from torch.nn import functional

HEAD_WIDTH = 64


class Samples(torch.utils.data.Dataset):
    """Random tokens by Zipf's law, as in a text, or random vectors; each with its successor."""

    def __init__(self, training: Training):
        self._training = training

    def __len__(self) -> int:
        return 1 << 16

    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor]:
        chance, length = torch.Generator().manual_seed(index), self._training.context + 1
        if vocabulary := self._training.vocabulary:
            window = (vocabulary ** torch.rand(length, generator=chance)).long() - 1
        else:
            window = torch.randn(length, self._training.width, generator=chance)
        return window[:-1], window[1:]


class Blocks(nn.Module):
    def __init__(self, training: Training):
        super().__init__()
        width = training.width
        options = {"dropout": 0, "activation": "gelu", "batch_first": True, "norm_first": True}
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(width, width // HEAD_WIDTH, 4 * width, **options)
            for _ in range(training.depth)
        )
        # A backward pass takes twice as long as a forward pass.
        self._forward_s = training.sleep_s / training.depth / 3

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        mask = nn.Transformer.generate_square_subsequent_mask(hidden.shape[1])
        for layer in self.layers:
            hidden = layer(hidden, mask, is_causal=True)
            if self._forward_s:
                time.sleep(self._forward_s)
                hidden.register_hook(lambda _: time.sleep(2 * self._forward_s))
        return hidden


class LanguageModel(nn.Module):
    """Its head is tied to its embedding."""

    def __init__(self, training: Training):
        super().__init__()
        self.tokens = nn.Embedding(training.vocabulary, training.width)
        self.positions = nn.Embedding(training.context, training.width)
        self.blocks = Blocks(training)
        self.norm = nn.LayerNorm(training.width)
        self.head = nn.Linear(training.width, training.vocabulary, bias=False)
        self.head.weight = self.tokens.weight
        for embedding in (self.tokens, self.positions):
            nn.init.normal_(embedding.weight, std=0.02)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.head(self.norm(self.blocks(self.tokens(tokens) + self.positions.weight)))


def build(training: Training) -> tuple[nn.Module, torch.optim.AdamW]:
    torch.manual_seed(0)
    model = LanguageModel(training) if training.vocabulary else Blocks(training)
    assert sum(parameter.numel() for parameter in model.parameters()) == training.parameters
    return model, torch.optim.AdamW(model.parameters(), lr=1e-4, fused=training.fused or None)


def loss_of(model: nn.Module, batch: list[torch.Tensor]) -> torch.Tensor:
    given, following = batch
    if given.is_floating_point():
        return functional.mse_loss(model(given), following)
    return functional.cross_entropy(model(given).flatten(0, 1), following.flatten())
