"""The model and the data of gpu-check's Python scripts."""

from typing import NamedTuple

import elastic_train
import torch
from torch import nn
from torch.nn import functional

DEVICE = torch.device("cuda", 0) if torch.cuda.is_available() else torch.device("cpu")
HEAD_WIDTH = 64


class Size(NamedTuple):
    width: int
    depth: int
    vocabulary: int
    context: int
    micro_batch: int
    micro_batches: int
    dropout: float = 0

    @property
    def global_batch(self):
        return self.micro_batch * self.micro_batches


SIZES = {
    "tiny": Size(128, 2, 256, 16, 2, 6, dropout=0.1),
    "124M": Size(768, 12, 50304, 1024, 16, 4),
    "1B": Size(2048, 18, 50304, 1024, 8, 8),
}


class Block(nn.Module):
    def __init__(self, size):
        super().__init__()
        width = size.width
        self.attention_in = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.attention_out = nn.Linear(width, width)
        self.perceptron = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, 4 * width),
            nn.GELU(),
            nn.Linear(4 * width, width),
            nn.Dropout(size.dropout),
        )

    def forward(self, hidden):
        heads = self.attention_in(hidden).unflatten(2, (3, -1, HEAD_WIDTH)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(*heads, is_causal=True)
        hidden = hidden + self.attention_out(attended.transpose(1, 2).flatten(2))
        return hidden + self.perceptron(hidden)


class Model(nn.Module):
    """Shaped as GPT-2, with a tied head. It returns the loss."""

    def __init__(self, size):
        super().__init__()
        self.tokens = nn.Embedding(size.vocabulary, size.width)
        self.positions = nn.Embedding(size.context, size.width)
        self.blocks = nn.Sequential(*(Block(size) for _ in range(size.depth)))
        self.norm = nn.LayerNorm(size.width)
        for embedding in (self.tokens, self.positions):
            nn.init.normal_(embedding.weight, std=0.02)

    def forward(self, window):
        with torch.autocast(DEVICE.type, torch.bfloat16, enabled=DEVICE.type == "cuda"):
            hidden = self.blocks(self.tokens(window[:, :-1]) + self.positions.weight)
            logits = functional.linear(self.norm(hidden), self.tokens.weight)
            return functional.cross_entropy(logits.flatten(0, 1), window[:, 1:].flatten())


def build(size, steps):
    """A model, its optimizer, and that many steps of tokens by Zipf's law."""
    torch.manual_seed(0)
    draws = torch.rand(steps * size.global_batch, size.context + 1)
    with DEVICE:
        model = Model(size)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    return model, optimizer, (size.vocabulary**draws).long() - 1


def job_for(size, model, optimizer, windows, **options):
    return elastic_train.Job(
        model,
        optimizer,
        dataset=windows,
        global_batch=size.global_batch,
        micro_batch=size.micro_batch,
        **options,
    )
