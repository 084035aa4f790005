"""Usage: whole_models.py ELASTIC_CKPT. Saves models in the current folder, as PyTorch,
transformers, peft and our package do. Each export must be the whole state dict, or say why not.
"""

import collections
import dataclasses
import enum
import multiprocessing
import os
import subprocess
import sys
import warnings
from pathlib import Path

import elastic_train
import numpy as np
import peft
import pytest
import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp
import transformers
from torch import distributed, nn
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_state_dict
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Shard, distribute_tensor


def ckpt(*arguments, code=0):
    done = subprocess.run([sys.argv[1], *arguments], capture_output=True, text=True)
    assert done.returncode == code, (arguments, done.stdout, done.stderr)
    assert "warning" not in done.stderr, done.stderr
    return done.stdout + done.stderr


def spelt(value):
    """Equal only for values of the same types and bits."""
    if isinstance(value, torch.Tensor):
        if value.is_quantized:
            return value.qscheme(), spelt(value.int_repr()), spelt(value.dequantize())
        dense = value.to_dense().resolve_conj().contiguous().flatten()
        return value.layout, value.dtype, value.shape, dense.view(torch.uint8).tolist()
    if isinstance(value, dict):
        return type(value), {key: spelt(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value), [spelt(item) for item in value]
    return type(value), sorted(value) if isinstance(value, set | frozenset) else repr(value)


def assert_exports(source, state, *options, weights_only=True):
    ckpt("export", *options, source, "out.pt")
    exported = torch.load("out.pt", weights_only=weights_only)
    assert spelt(dict(exported)) == spelt(dict(state)), source
    assert f"identical: {len(state)} " in ckpt("diff", *options, source, "out.pt")
    assert ckpt("verify", *options, source).startswith("ok")
    return exported


def assert_refused(source, *words):
    for command in ("export", source, "no.pt"), ("diff", source, source), ("verify", source):
        message = ckpt(*command, code=2)
        assert all(word in message for word in words), message
    assert not Path("no.pt").exists()


def assert_not_in_safetensors(source, name):
    assert f"cannot hold {name} " in ckpt("export", source, "no.safetensors", code=2)
    assert not Path("no.safetensors").exists()


def saved(state, name="a.pt", **options):
    torch.save(state, name, **options)
    return name


def element_types():
    every_byte = torch.arange(256, dtype=torch.uint8).view(4, 64)
    for name in "float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu", "float4_e2m1fn_x2":
        state = {"a.weight": torch.ones(2), "a.scale": every_byte.view(getattr(torch, name))}
        safetensors.torch.save_file(state, "a.safetensors")
        assert_exports("a.safetensors", state)
        ckpt("export", saved(state), "out.safetensors")
        assert spelt(safetensors.torch.load_file("out.safetensors")) == spelt(state)
        if "float8" in name:
            wide = saved({key: value.double() for key, value in state.items()}, "b.pt")
            ckpt("diff", "--tolerance", "1e-300", "a.pt", wide)
        state["a.scale"] = (every_byte ^ 0x10).view(getattr(torch, name))
        ckpt("diff", "--tolerance", "1e-9", "a.safetensors", saved(state), code=1)
    real, whole = saved({"a.b": torch.ones(1)}), saved({"a.b": torch.ones(1) + 1j}, "b.pt")
    ckpt("diff", "--tolerance", "0.5", real, whole, code=1)


def odd_tensors():
    def kinds(x):
        scales, zeros = torch.tensor([0.1, 0.2]), torch.tensor([0, 1])
        return [
            x.to_sparse(),
            x.to_sparse_csr(),
            torch.quantize_per_tensor(x, 0.1, 0, torch.qint8),
            torch.quantize_per_channel(x, scales, zeros, 0, torch.quint8),
            x.to(torch.complex128).t(),
            x.to(torch.complex32),
            (x * 1j).conj(),
            x.view([1] * 7 + [2, 2]),
            (x, [x]),
        ]

    for odd, other in zip(kinds(torch.eye(2)), kinds(2 * torch.eye(2)), strict=True):
        state = {"a.weight": torch.ones(2), "odd": odd}
        assert_exports(saved(state), state)
        assert_not_in_safetensors("a.pt", "odd")
        assert "odd: differs" in ckpt("diff", "a.pt", saved(state | {"odd": other}, "b.pt"), code=1)
    layers = nn.Sequential(nn.LayerNorm(2), nn.Linear(2, 2), nn.LSTM(2, 2))
    model = torch.ao.quantization.quantize_dynamic(layers)
    state = model[:2].state_dict()
    legacy = saved(state, _use_new_zipfile_serialization=False)
    model[:2].load_state_dict(assert_exports(legacy, state))
    assert_refused(saved(model), "1._packed_params", "packed")
    ckpt("export", saved(model.state_dict()), "out.pt")
    other = torch.ao.quantization.quantize_dynamic(nn.Sequential(*layers[:2], nn.LSTM(2, 2)))
    other.load_state_dict(torch.load("out.pt", weights_only=False))
    assert torch.equal(other(torch.eye(2)[None])[0], model(torch.eye(2)[None])[0])
    mixed = {"a.weight": torch.ones(2), "b.weight": torch.empty(2, device="meta")}
    assert_refused(saved(mixed), "b.weight (it is on the meta device")
    assert "unreadable  b.weight" in ckpt("inspect", "a.pt")
    ckpt("export", "--key", "a", "a.pt", "out.pt")


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.plain, self.listed = nn.LSTM(2, 2), torch.rand(2), [torch.rand(2)]
        self.register_buffer("scale", torch.rand(2))

    def forward(self, x):
        return self.cell(x)[0] * self.scale + self.plain + self.listed[0]


def torchscript():
    for module in torch.jit.script(Recurrent()), torch.jit.trace(Recurrent(), torch.eye(2)):
        module.save("a.pt")
        assert_exports("a.pt", Recurrent().state_dict() | module.state_dict())
    quantized = torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.Linear(2, 2)))
    torch.jit.script(quantized).save("a.pt")
    assert_refused("a.pt", "0._packed_params._packed_params (it is packed")


def assumed_order():
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    groups = [{"params": [p for p in model.parameters() if p.dim() == dims]} for dims in (2, 1)]
    optimizer = torch.optim.SGD(groups, momentum=0.9)
    model(torch.ones(2)).sum().backward()
    optimizer.step()
    source = saved({"model": model.state_dict(), "optimizer": optimizer.state_dict()})
    for copy in "a.safetensors", "b.safetensors":
        ckpt("export", "--optimizer", source, copy)
        assert safetensors.safe_open(copy, "pt").metadata()["parameter_order"] == "assumed"
        source = copy


def class_names():
    state = nn.Linear(2, 2).state_dict()
    state.class_names = ["cat", "größer"]
    assert assert_exports(saved(state), state).class_names == state.class_names


def files_without_values():
    state = nn.Linear(2, 2).state_dict()
    with torch.serialization.skip_data():
        saved(state)
    assert_refused("a.pt", "skip_data")
    assert "no checksums" not in ckpt("verify", saved(state))
    torch.serialization.set_crc32_options(False)
    assert "no checksums" in ckpt("verify", saved({"a.bias": torch.zeros(2)}))
    torch.serialization.set_crc32_options(True)
    average = {"weight": torch.rand(9)}
    path = Path(saved({"model": state, "model_ema": average}))
    assert "not compared: model_ema in A" in ckpt("diff", path, saved(state, "b.pt"))
    path.write_bytes(path.read_bytes().replace(average["weight"].numpy().tobytes(), bytes(36)))
    assert "fails its checksum" in ckpt("verify", path, code=2)


class Stateful(nn.Linear):
    def __init__(self, extra):
        super().__init__(2, 2)
        self.extra = extra

    def get_extra_state(self):
        return self.extra

    def set_extra_state(self, extra):
        self.extra = extra


@dataclasses.dataclass
class Calibration:
    scale: torch.Tensor


class Mode(enum.Enum):
    FAST = 1


class Command:
    def __reduce__(self):
        return os.system, ("true",)


PLAIN_EXTRAS = [
    None,
    0.3,
    torch.arange(3),
    {"a.weight": torch.rand(3, 2).t(), "b.weight": torch.rand(1), "c.weight": [torch.rand(())]},
    {"text": 'é"\0' * 2000, "bytes": bytes(range(256)) * 9, 7: True, (1, 2): [(), [], {}]},
    [float("inf"), -float("inf"), float("nan"), -0.0, 1e-320, -3, 2**40, 2**63, -(2**100)],
    [collections.OrderedDict(a=1), collections.Counter("aab"), {1, 2}, torch.Size([2, 3])],
]
NUMPY_EXTRAS = [np.float32(0.5), np.eye(2, dtype=bool), collections.deque([np.arange(3)], 5)]


def holding(extras):
    return nn.Sequential(*map(Stateful, extras))


def extra_state():
    model = holding([*PLAIN_EXTRAS, torch.float16, torch.device("cpu"), bytearray(b"\xff"), 1j])
    state = model.state_dict()
    for protocol in range(2, 6):
        wrapped = saved({"model": nn.DataParallel(model).state_dict()}, pickle_protocol=protocol)
        assert list(assert_exports(wrapped, state)) == list(state)
    assert_not_in_safetensors("a.pt", "0._extra_state")
    assert_exports("a.pt", model[3].state_dict(), "--key", "model/3")
    model[1].extra = 0.4
    assert "1._extra_state: differs" in ckpt(
        "diff", "a.pt", saved(model.state_dict(), "b.pt"), code=1
    )
    state = holding([*NUMPY_EXTRAS, Calibration(torch.rand(2))]).state_dict()
    assert_exports(saved(state), state, weights_only=False)
    assert_refused(saved(holding([Command()]).state_dict()), "0._extra_state", "posix.system")
    loop = []
    loop.append(loop)
    assert_refused(saved(holding([loop]).state_dict()), "0._extra_state", "holds itself")


def train(model, work_dir, loss, rate=0.1, **options):
    optimizer = torch.optim.SGD([p for p in model.parameters() if p.requires_grad], lr=rate)
    sizes = {"epochs": 1, "global_batch": 2, "micro_batch": 2}
    job = elastic_train.Job(
        model, optimizer, dataset=torch.eye(2), work_dir=work_dir, **sizes, **options
    )
    for step in job:
        for batch in step:
            loss(batch).backward()
        if step.commit():
            optimizer.step()


def python_checkpoints():
    for name, extras in {"plain": PLAIN_EXTRAS, "numpy": NUMPY_EXTRAS, "enum": [Mode.FAST]}.items():
        model = holding(extras)
        train(model, name, lambda batch, model=model: model(batch).sum())
        if name == "enum":
            assert "0._extra_state (it holds a member" in ckpt("export", name, "no.pt", code=2)
            continue
        assert_exports(name, model.state_dict(), weights_only=name == "plain")
        assert_not_in_safetensors(name, "0._extra_state")
        ckpt("diff", name, saved(model.state_dict()))
    source, other = holding([0.3]), holding([0.4])
    with pytest.raises(elastic_train.Error, match=r"0\._extra_state: "):
        train(other, "refused", None, load=saved(source.state_dict()))
    options = {"rate": 0, "load": "a.pt", "allow_mismatch": ["*._extra_state"]}
    train(other, "allowed", lambda batch: other(batch).sum(), **options)
    assert torch.equal(other[0].weight, source[0].weight)
    # A layer that is named like a head, in a checkpoint of our own.
    head = nn.ModuleDict({"fc": Stateful(0.3)})
    train(head, "head", lambda batch: head.fc(batch).sum())
    with pytest.raises(elastic_train.Error, match=r"fc\._extra_state: "):
        train(head, "refused-too", None, load="head")


def tiny_llama():
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "vocab_size": 16}
    config = transformers.LlamaConfig(num_hidden_layers=2, num_attention_heads=2, **sizes)
    return transformers.LlamaForCausalLM(config)


def train_llama(model, work_dir, **options):
    train(model, work_dir, lambda batch: model(batch.long()).logits.sum(), rate=0, **options)


def shards():
    model = tiny_llama()
    model.save_pretrained("llama", max_shard_size=2000)
    files = sorted(Path("llama").glob("*.safetensors"))
    assert len(files) > 2
    for source in "llama", "llama/model.safetensors.index.json":
        assert_exports(source, model.state_dict())
    assert_refused(files[0], "one shard", "index.json")
    loaded = transformers.LlamaForCausalLM(model.config)
    train_llama(loaded, "from-shards", load="llama")
    assert spelt(loaded.state_dict()) == spelt(model.state_dict())


def tied_names():
    t = transformers
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": 16}
    ids = {"bos_token_id": 0, "eos_token_id": 0}
    t5 = t.T5Config(d_model=8, d_ff=8, num_layers=1, vocab_size=16)
    known = [
        t.LlamaForCausalLM(t.LlamaConfig(**sizes, intermediate_size=8, tie_word_embeddings=True)),
        t.GPT2LMHeadModel(t.GPT2Config(**sizes, **ids)),
        t.GPT2ForSequenceClassification(t.GPT2Config(**sizes, **ids)),
        t.T5ForConditionalGeneration(t5),
        t.T5EncoderModel(t5),
        t.BertForMaskedLM(t.BertConfig(**sizes)),
        t.BertModel(t.BertConfig(**sizes)),
        t.RobertaForMaskedLM(t.RobertaConfig(**sizes)),
    ]
    for model in known:
        model.save_pretrained(type(model).__name__)
        assert_exports(type(model).__name__, model.state_dict())
    t.RobertaForCausalLM(t.RobertaConfig(**sizes, is_decoder=True)).save_pretrained("unknown")
    assert "names of tied weights" in ckpt("export", "unknown", "no.pt", code=2)
    stored = "unknown/model.safetensors"
    assert_exports(stored, safetensors.torch.load_file(stored))


def adapters():
    def adapted(seed):
        targets = {"target_modules": ["q_proj"], "modules_to_save": ["lm_head"]}
        config = peft.LoraConfig(r=2, use_dora=True, **targets)
        model = peft.get_peft_model(tiny_llama(), config)
        torch.manual_seed(seed)
        for parameter in model.parameters():
            if parameter.requires_grad:
                nn.init.normal_(parameter)
        return model

    model = adapted(1)
    model.peft_config["default"].base_model_name_or_path = "llama"
    for safe in True, False:
        folder = f"adapter-{safe}"
        model.save_pretrained(folder, safe_serialization=safe, save_embedding_layers=False)
        assert_exports(folder, peft.get_peft_model_state_dict(model, save_embedding_layers=False))
    assert "an adapter, without its base model llama" in ckpt("export", folder, "out.pt")
    loaded = adapted(2)
    train_llama(loaded, "from-adapter", load=folder)
    assert spelt(loaded.state_dict()) == spelt(model.state_dict())


def save_as_rank(rank):
    distributed.init_process_group("gloo", f"file://{Path.cwd()}/store", rank=rank, world_size=2)
    torch.manual_seed(0)
    model = fully_shard(nn.Sequential(nn.Linear(3, 5), nn.BatchNorm1d(5), nn.Linear(5, 1)))
    optimizer = torch.optim.AdamW(model.parameters())
    model(torch.rand(4, 3)).exp().sum().backward()
    optimizer.step()
    weights, moments = get_state_dict(model, optimizer)
    dcp.save({"app": {"model": weights, "optim": moments}, "epoch": 3}, checkpoint_id="fsdp")
    flat = get_state_dict(
        model, optimizer, options=StateDictOptions(flatten_optimizer_state_dict=True)
    )
    dcp.save(weights | {"optimizer": flat[1]}, checkpoint_id="flat")
    torch.save(weights, f"rank-{rank}.pt")
    whole = get_state_dict(model, optimizer, options=StateDictOptions(full_state_dict=True))
    cube, mesh = torch.rand(3, 5, 7).bfloat16(), model[0].weight.device_mesh
    cuts = {f"cut.{dim}": distribute_tensor(cube, mesh, [Shard(dim)]) for dim in range(3)}
    dcp.save(cuts, checkpoint_id="cuts")
    torch.save([*whole, dict.fromkeys(cuts, cube)], f"whole-{rank}.pt")
    distributed.destroy_process_group()


def two_ranks():
    ranks = [
        multiprocessing.get_context("fork").Process(target=save_as_rank, args=[r]) for r in (0, 1)
    ]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join()
        assert rank.exitcode == 0
    weights, moments, cuts = torch.load("whole-0.pt")
    for source, state in ("fsdp", weights), ("flat", weights), ("cuts/.metadata", cuts):
        assert_exports(source, state)
    assert "epoch       3" in ckpt("inspect", "fsdp")
    ckpt("export", "--optimizer", "fsdp", "out.safetensors")
    exported = safetensors.torch.load_file("out.safetensors")
    for name, slots in moments["state"].items():
        assert spelt({slot: exported[f"optimizer/{name}/{slot}"] for slot in slots}) == spelt(slots)
    loaded = nn.Sequential(nn.Linear(3, 5), nn.BatchNorm1d(5), nn.Linear(5, 1))
    train(loaded, "from-fsdp", lambda _: loaded[0].bias.sum(), rate=0, load="fsdp")
    assert spelt(dict(loaded.state_dict())) == spelt(dict(weights))

    assert_refused("rank-0.pt", "DTensor")
    assert_refused("fsdp/__0_0.distcp", "one shard of a torch.distributed.checkpoint")
    second = Path("flat/__1_0.distcp")
    moment = moments["state"]["0.weight"]["exp_avg_sq"][-1].numpy().tobytes()
    second.write_bytes(second.read_bytes().replace(moment, bytes(len(moment))))
    assert "fails its checksum" in ckpt("verify", "flat", code=2)
    second.write_bytes(second.read_bytes()[:-1])
    assert_refused("flat", "__1_0.distcp is truncated")
    second.unlink()
    assert_refused("flat", "__1_0.distcp is missing")
    Path("flat/.metadata").unlink()
    assert_refused("flat", "must have the .metadata")


def one_process():
    model = holding([{"threshold": 0.3, "counts": [torch.ones(2), "é" * 2000]}, None])
    optimizer = torch.optim.SGD(model.parameters(), momentum=0.9)
    model(torch.ones(2)).sum().backward()
    optimizer.step()
    state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
    dcp.save(state, checkpoint_id="alone", no_dist=True)
    assert_exports("alone", model.state_dict())
    ckpt("export", "--optimizer", "alone", "out.pt")
    assert spelt(torch.load("out.pt")["optimizer"]["state"]) == spelt(state["optimizer"]["state"])


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    # two_ranks forks, so it goes before anything starts a thread.
    for check in (
        two_ranks,
        one_process,
        element_types,
        odd_tensors,
        files_without_values,
        assumed_order,
    ):
        check()
    for check in (torchscript, class_names, extra_state, python_checkpoints):
        check()
    for check in (shards, tied_names, adapters):
        check()
    print("every export is whole")
