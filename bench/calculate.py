"""Prints the manual's calculated tables, for clusters and models that were never measured.

Usage: calculate.py. The model is fp32, with AdamW, and each GPU is a rank with a link of its own.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

GPUS = (8, 64, 1024)
LINK_GBITS = (25, 400)
GPU_BYTES = 80e9

# In bytes for each parameter. A ring sends each value twice: as a partial sum, and as the result.
DDP_SENT, NARROW_SENT, WIDE_SENT = 4 + 4, 4 + 4, 8 + 4
STATE = 12  # the weights, and AdamW's two moments
GRADIENT = 4
SUMS = 12  # they include the mean gradient
SCRATCH_BYTES = 48e6  # of the sums, whatever the model
JOIN_STEPS = 4  # over which the state is sent
BACKLOG_STEPS = 3  # whose results a joiner may have to keep


@dataclass(frozen=True)
class Model:
    name: str
    parameters: float
    wide: float  # the parameters in embeddings, tied heads and small tensors


# The embeddings of GPT-2 and GPT-2 XL; then 32,000 tokens and a head, at widths of 3,200 and 4,096.
MODELS = (
    Model("124M", 124e6, 39e6),
    Model("1.5B", 1.5e9, 83e6),
    Model("3B", 3e9, 205e6),
    Model("7B", 7e9, 262e6),
)


def ddp_sent_bytes(model: Model, gpus: int) -> float:
    """By each rank in a step."""
    return DDP_SENT * model.parameters * (gpus - 1) / gpus


def our_sent_bytes(model: Model, gpus: int) -> float:
    narrow = model.parameters - model.wide
    return (NARROW_SENT * narrow + WIDE_SENT * model.wide) * (gpus - 1) / gpus


def sending_s(size_bytes: float, gbits: float) -> float:
    return 8 * size_bytes / (1e9 * gbits)


def ddp_device_bytes(model: Model) -> float:
    return (STATE + GRADIENT) * model.parameters


def our_device_bytes(model: Model) -> float:
    return (STATE + SUMS) * model.parameters + SCRATCH_BYTES


def holder_share_bytes(model: Model, holders: int) -> float:
    return STATE * model.parameters / holders


def join_bytes_a_step(model: Model) -> float:
    """On each link of the ring."""
    return STATE * model.parameters / JOIN_STEPS


def backlog_bytes(model: Model) -> float:
    return BACKLOG_STEPS * GRADIENT * model.parameters


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def _size(size_bytes: float) -> str:
    unit, name = (1e9, "GB") if size_bytes >= 1e9 else (1e6, "MB")
    return f"{_figure(size_bytes / unit)} {name}"


def _on_device(size_bytes: float, model: Model) -> str:
    verdict = "" if size_bytes < GPU_BYTES else ": **does not fit**"
    return f"{size_bytes / model.parameters:.1f}, or {_size(size_bytes)}{verdict}"


def _step_rows() -> Iterator[list[str]]:
    for model in MODELS:
        for gpus in GPUS:
            sent = our_sent_bytes(model, gpus), ddp_sent_bytes(model, gpus)
            row = [model.name if gpus == GPUS[0] else "", f"{gpus:,}"]
            row.append("{} ({})".format(*map(_size, sent)))
            for gbits in LINK_GBITS:
                row.append("{} ms ({})".format(*(_figure(1e3 * sending_s(s, gbits)) for s in sent)))
            yield [*row, _size(holder_share_bytes(model, gpus))]


def _model_rows() -> Iterator[list[str]]:
    for model in MODELS:
        yield [
            model.name,
            f"{model.wide / model.parameters:.0%}",
            f"{our_sent_bytes(model, 2) / ddp_sent_bytes(model, 2):.2f}",
            _on_device(our_device_bytes(model), model),
            _on_device(ddp_device_bytes(model), model),
            _size(join_bytes_a_step(model)),
            _size(backlog_bytes(model)),
        ]


def _table(heads: Sequence[str], rows: Iterator[list[str]]) -> str:
    lines = (f"| {' | '.join(row)} |" for row in (heads, ["---"] * len(heads), *rows))
    return "\n".join(line.replace("|  |", "| |") for line in lines)


def tables() -> str:
    step = ["Parameters", "GPUs", "Sent by a rank in a step (DDP)"]
    step += [f"At {gbits} Gbit/s (DDP)" for gbits in LINK_GBITS]
    step.append("A holder's share in a join")
    model = ["Parameters", "Wide", "Bytes sent, over DDP's", "Bytes a parameter on a GPU", "DDP's"]
    model += [f"A join adds to each of {JOIN_STEPS} steps", "The joiner's backlog, at most"]
    return f"{_table(step, _step_rows())}\n\n{_table(model, _model_rows())}"


if __name__ == "__main__":
    print(tables())
