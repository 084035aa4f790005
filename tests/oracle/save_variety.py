"""Usage: save_variety.py FOLDER. Saves models in the many ways that people do.

For each case it writes NAME.saved, and NAME.expected with the tensors that an export must have. It
prints the options, the exit code, the words and the facts of `inspect` that go with each.
"""

import argparse
import collections
import dataclasses
import datetime
import io
import json
import pickle
import shutil
import struct
import sys
import tarfile
import zipfile
from pathlib import Path
from unittest import mock

import numpy as np
import safetensors.torch
import torch
import torchvision
from torch import distributed, nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.nn.parallel import DistributedDataParallel

FOLDER = Path(sys.argv[1])
TORCHSCRIPT = Path(__file__).parents[1] / "data/torchscript"
CASES = {}
Pair = collections.namedtuple("Pair", ["model", "epoch"])


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Linear(4, 4, bias=False))
        self.module = nn.Linear(4, 2)
        self.register_buffer("scale", torch.rand(2))
        self.register_buffer("cache", torch.rand(2), persistent=False)
        self.plain = torch.rand(2)

    def forward(self, x):
        return self.module(self.body(x)) * self.scale


class Subclass(DistributedDataParallel):
    pass


class ParallelAdapter(nn.Module):
    def __init__(self, gate):
        super().__init__()
        self.module, self.gate = nn.Linear(2, 2), gate


class Tagged(torch.Tensor):
    pass


class Settings(dict):
    pass


@dataclasses.dataclass
class Snapshot:
    weights: dict
    note: str = "é"


def expect(name, tensors, *options, says="", code=0, facts=None):
    CASES[name] = {"options": options, "says": says, "code": code, "facts": facts}
    dense = {
        k: v.as_subclass(torch.Tensor).detach().contiguous().clone() for k, v in tensors.items()
    }
    safetensors.torch.save_file(dense, FOLDER / f"{name}.expected")
    return FOLDER / f"{name}.saved"


def case(name, saved, tensors, *options, legacy=False, protocol=2, **outcome):
    path = expect(name, tensors, *options, **outcome)
    torch.save(saved, path, pickle_protocol=protocol, _use_new_zipfile_serialization=not legacy)
    return path


def clutter():
    loop = []
    loop.append(loop)
    return {
        "args": argparse.Namespace(lr=np.float64(0.1), out=Path("runs"), tags={"a", frozenset()}),
        "best_acc1": torch.tensor(56.25),
        "rng": [torch.get_rng_state(), np.random.get_state(), np.zeros(9000)],
        "other": [
            datetime.datetime.now(),
            2**200,
            -(2**40),
            b"\xff" * 3000,
            bytearray(2),
            1j,
            loop,
        ],
        "types": [torch.device("cuda"), torch.float16, torch.Size([1]), len, range(3), Net],
        "history": collections.deque([0.5] * 3000),
        "counts": collections.Counter({(1, 2): 3}),
    }


def protocols(net, weights):
    for protocol in range(1, 6):
        for legacy in (False, True):
            how, name = {"protocol": protocol, "legacy": legacy}, f"{protocol}-{legacy}"
            training = clutter() | {"model": nn.DataParallel(net).state_dict()}
            if protocol == 1:
                del training["other"][4]
            case(f"dict-{name}", Settings(training), weights, **how)
            case(f"whole-{name}", Subclass(nn.DataParallel(net)), weights, **how)


def element_types():
    names = "float64 float32 float16 bfloat16 int64 int32 int16 int8 uint8 bool complex64"
    values = torch.rand(3, 5) * 100
    typed = {name: values.to(getattr(torch, name)).t() for name in names.split()}
    case("types-legacy", typed, typed, legacy=True)
    names = "uint16 uint32 uint64 float8_e4m3fn float8_e5m2"
    typed |= {name: values.to(getattr(torch, name))[1:, ::2] for name in names.split()}
    case("types", typed, typed)
    case_of_safetensors = expect("types-safetensors", typed)
    case_of_safetensors.write_bytes(case_of_safetensors.with_suffix(".expected").read_bytes())


def views():
    big, small = torch.rand(1500, 2000), torch.rand(2, 3, 4, 5)
    tensors = {
        "transposed": big.t(),
        "column": big[:, 7],
        "sparse_grid": big[3::7, 5::11].t(),
        "permuted": big.view(30, 50, 40, 50).permute(2, 0, 3, 1)[1:],
        "windows": big.flatten().unfold(0, 3, 900_000),
        "channels_last": small.contiguous(memory_format=torch.channels_last),
        "expanded": small[0, :, :1].expand(3, 9, 5),
        "scalar": small[1, 2, 3, 4],
        "empty": small[:, :0],
        "parameter": nn.Parameter(small),
        "subclass": small.as_subclass(Tagged),
        "größe": small.clone(),
    }
    tensors["parameter"].note = tensors["größe"].note = "an attribute"
    case("views", tensors, tensors)
    case("views-legacy", tensors, tensors, legacy=True)


def unreadable(weights):
    case("all-meta", Net().to("meta"), {}, says="on the meta device", code=2)
    arrays = {name: tensor.numpy() for name, tensor in weights.items()}
    case("numpy", arrays, {}, says="only NumPy arrays", code=2)
    shutil.copy(TORCHSCRIPT / "frozen.pt", expect("frozen", {}, says="torch.jit.freeze", code=2))


def repack(path, change=lambda name, content: content, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(io.BytesIO(path.read_bytes())) as old, zipfile.ZipFile(path, "w") as new:
        for name in reversed(old.namelist()):
            new.writestr(name, change(name, old.read(name)), method)


def swap_order(name, content):
    if name.endswith("byteorder"):
        return b"big"
    return np.frombuffer(content, "f4").byteswap().tobytes() if "/data/" in name else content


def containers(net, weights):
    for tag in ("cuda:3", "mps", "xla:0"):
        with mock.patch("torch.serialization.location_tag", return_value=tag):
            assert tag.encode() in case(f"tag-{tag[:3]}", weights, weights).read_bytes()
    torch.serialization.set_crc32_options(False)
    case("no-checksums", weights, weights)
    torch.serialization.set_crc32_options(True)
    flat = torch.rand(100_000)
    slices = {"last": flat[-3:], "first": flat[:3], "strided": flat[::999]}
    repack(case("deflated", slices, slices), method=zipfile.ZIP_DEFLATED)
    with mock.patch("zipfile.ZIP64_LIMIT", 0):
        repack(case("zip64", weights, weights))
    path = case("big-endian", slices, slices)
    repack(path, swap_order)
    assert torch.equal(torch.load(path)["last"], slices["last"])
    scripted = safetensors.torch.load_file(TORCHSCRIPT / "script.safetensors")
    shutil.copy(TORCHSCRIPT / "script.pt", expect("script", scripted))
    tied = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    tied[1].weight = tied[0].weight
    safetensors.torch.save_model(tied, expect("tied", tied.state_dict()), {"best": "0.bias"})
    tar_format()


def tar_format():
    """No release that writes it can still be installed, but PyTorch reads it."""
    values = torch.rand(12)
    expected = {"a.weight": values.view(3, 4).t(), "a.bias": values[5:7]}

    def records(*items):
        return b"".join(
            item if isinstance(item, bytes) else pickle.dumps(item, 2) for item in items
        )

    class Pickler(pickle.Pickler):
        def persistent_id(self, value):
            return value.removeprefix("id:") if str(value).startswith("id:") else None

    main = io.BytesIO()
    Pickler(main, 2).dump({"a.weight": "id:3", "a.bias": "id:4"})
    storage = struct.pack("<q", 12) + values.numpy().tobytes()
    members = {
        "storages": records(1, (1, "cpu", torch.FloatStorage), storage, [(2, 1, 4, 8)]),
        "tensors": records(
            2,
            *((3, 1, None), struct.pack("<ii5q", 2, -1, 4, 3, 1, 4, 0)),
            *((4, 2, None), struct.pack("<ii3q", 1, 0, 2, 1, 1)),
        ),
        "pickle": main.getvalue(),
    }
    path = expect("tar", expected)
    with tarfile.open(path, "w", format=tarfile.PAX_FORMAT) as tar:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            info.size, info.mtime = len(content), 0.5
            tar.addfile(info, io.BytesIO(content))
    loaded = torch.load(path, weights_only=False)
    assert all(torch.equal(loaded[name], tensor) for name, tensor in expected.items())


def wrappers(net, weights):
    stack = nn.DataParallel(torch.compile(DistributedDataParallel(torch.compile(net))))
    case("stack", stack.state_dict(), weights, says="module._orig_mod.module._orig_mod.")
    case("stack-whole", torch.compile(nn.DataParallel(net)), weights)
    averaged = torch.optim.swa_utils.AveragedModel(net)
    case("averaged", averaged.state_dict(), weights)
    case("averaged-whole", averaged, weights)
    inner = Net()
    plain = inner.state_dict()
    inner.body[0] = checkpoint_wrapper(inner.body[0])
    inner.body = torch.compile(inner.body)
    case("inner", inner.state_dict(keep_vars=True), plain)
    inner = Net()
    plain = inner.state_dict()
    inner.body = nn.DataParallel(inner.body)
    inner.again, inner.body.module.parent = inner.module, [inner]
    case("inner-whole", inner, plain | inner.module.state_dict(prefix="again."))
    only = nn.Sequential(collections.OrderedDict(module=nn.Linear(2, 2)))
    case("only-layer", DistributedDataParallel(only), only.state_dict())
    traced = torch.fx.symbolic_trace(nn.Sequential(nn.Linear(2, 2)))
    case("fx", traced, traced.state_dict())
    gates = {"layer": nn.Linear(2, 1), "parameter": nn.Parameter(torch.rand(1))}
    for name, gate in (gates | {"buffer": nn.Buffer(torch.rand(1))}).items():
        adapter = ParallelAdapter(gate)
        case(f"adapter-{name}", nn.DataParallel(adapter), adapter.state_dict())


def versions(net, weights):
    """load_exports.py wants the layers' versions of each of these back."""
    mnasnet = torchvision.models.mnasnet0_5(num_classes=2)
    wrapped = nn.DataParallel(torch.compile(nn.ModuleDict({"net": mnasnet}))).state_dict()
    case("versions-mnasnet", {"model": wrapped}, mnasnet.state_dict(), "--key", "model/net")
    case("versions-legacy", nn.DataParallel(net).state_dict(), weights, legacy=True)
    for name, model in ("mnasnet", mnasnet), ("legacy", net):
        (FOLDER / f"versions-{name}.json").write_text(json.dumps(model.state_dict()._metadata))


def places(net, weights):
    other = Net().state_dict()
    case("tuple", (3, weights, {"lr": 1}), weights)
    case("named-tuple", Pair(weights, 3), weights)
    case("dataclass", Snapshot(weights), weights)
    case("nested", {"run": {"best": {"net": net}}}, weights)
    case("tensor", weights["scale"], {"tensor": weights["scale"]})
    case("ema", {"model_ema": other, "model": weights}, weights, says="it also has: model_ema")
    gan = {"generator": weights, "critic/1": other}
    case("gan", gan, {}, says="choose with --key among: generator, critic/1", code=2)
    case("gan-key", gan, other, "--key", "critic/1")
    case("two-usual", {"model": other, "state_dict": weights}, {}, says="--key", code=2)
    parts = {"body": net.body, "module": net.module.state_dict()}
    case("parts", parts, {k: v for k, v in weights.items() if k != "scale"}, "--key", "/")
    lightning = {"state_dict": net.state_dict(prefix="model."), "callbacks": {Net: clutter()}}
    case("lightning", lightning, weights, "--key", "state_dict/model")


def strays(net, weights):
    loss, undotted = torch.rand(1), {"w": torch.rand(2), "b": torch.rand(2)}
    weighted = nn.CrossEntropyLoss(torch.rand(2))
    for name, (saved, expected) in {
        "dotted": ({"model": weights, "best.acc": loss}, weights),
        "unusual": ({"generator": weights, "best.acc": loss}, weights),
        "undotted": ({"state_dict": undotted, "loss": loss}, undotted),
        "metrics": ({"state_dict": undotted, "metrics": {"val.loss": loss}}, undotted),
        "criterion": ({"model": undotted, "criterion": nn.CrossEntropyLoss()}, undotted),
        "no-usual": ({"generator": net, "criterion": nn.CrossEntropyLoss()}, weights),
        "weighted": ({"model": undotted, "criterion": weighted}, undotted),
        "inner": ({"checkpoint": {"generator": weights, "loss": loss}}, weights),
        "params": ({"generator": weights, "params": {"mean": loss}, "weights": [loss]}, weights),
    }.items():
        case(f"stray-{name}", saved, expected)
    flat = weights | {"ema": Net().state_dict()}
    case("stray-ema", flat, weights, says="it also has: ema")


def epochs(net, weights):
    def check(name, saved, *options, epoch=3, step=None, expected=weights):
        case(f"epoch-{name}", saved, expected, *options, facts={"epoch": epoch, "step": step})

    optimizer = torch.optim.SGD(Net().parameters(), momentum=0.9).state_dict()
    check("flat", weights | {"epoch": 3, "step": 30, "optimizer": optimizer}, step=30)
    check("nested", {"checkpoint": {"model": net, "epoch": 3}})
    check("above", {"epoch": torch.tensor(3), "models": [{"net": weights}]})
    both = {"model": Net(), "epoch": 9, "step": 90, "best": {"model": weights, "epoch": 3}}
    check("nearest", both, "--key", "best/model")
    buffers = weights | {"epoch": torch.tensor(3), "step": torch.tensor(3)}
    check("buffers", buffers, epoch=None, expected=buffers)


def backbones():
    def resnet():
        model = torchvision.models.ResNet(torchvision.models.resnet.BasicBlock, [1] * 4)
        del model.layer2, model.layer3, model.layer4
        return model

    online, target, head = resnet(), resnet(), nn.Linear(2, 2)
    expected = {k: v for k, v in online.state_dict().items() if not k.startswith("fc.")}

    def holding(**children):
        return nn.Sequential(collections.OrderedDict(children))

    numbered = nn.Sequential(*list(online.children())[:-1])
    for name, saved in {
        "moco-v3": holding(momentum_encoder=target, base_encoder=online, predictor=head),
        "byol": holding(
            target_encoder=holding(net=target), online_encoder=holding(net=online, projector=head)
        ),
        "numbered": holding(backbone=numbered, projection_head=head),
    }.items():
        case(name, nn.DataParallel(saved).state_dict(), expected, "--backbone")
    pair = {"target_network_state_dict": target, "online_network_state_dict": online}
    case("byol-keys", {k: v.state_dict() for k, v in pair.items()}, expected, "--backbone")
    unknown = {"model": holding(eye=numbered[0], hand=head)}
    says = "--backbone changed nothing"
    case("no-backbone", unknown, unknown["model"].state_dict(), "--backbone", says=says)

    small = holding(conv1=nn.Conv2d(3, 2, 1), bn1=nn.BatchNorm2d(2))
    for stage in range(1, 5):
        small.add_module(f"layer{stage}", nn.Sequential(torchvision.models.resnet.BasicBlock(2, 2)))
    for gap in range(3):
        layers = nn.Sequential(*small[:2], *[nn.ReLU()] * gap, *small[2:], nn.Flatten(), head)
        says = f"left out 2: {gap + 7}.weight, {gap + 7}.bias"
        case(f"numbered-{gap}", layers.state_dict(), small.state_dict(), "--backbone", says=says)
    simclr = holding(f=layers[:-1], g=head).state_dict()
    case("numbered-f", simclr, small.state_dict(), "--backbone", says="left out 2: g.weight")


def with_state(net, optimizer, names=None):
    net(torch.rand(5, 3)).sum().backward()
    optimizer.step()
    names = names or {parameter: name for name, parameter in net.named_parameters()}
    return net.state_dict() | {
        f"optimizer/{names[parameter]}/{slot}": tensor
        for parameter, state in optimizer.state.items()
        for slot, tensor in state.items()
    }


def optimizers():
    def check(name, net, optimizer, names=None, change=lambda state: state):
        expected = with_state(net, optimizer, names)
        saved = {"model": net.state_dict(), "optimizer": change(optimizer.state_dict())}
        case(name, saved, expected, "--optimizer")

    def steps_as_numbers(saved):
        saved["state"] = {k: v | {"step": int(v["step"])} for k, v in saved["state"].items()}
        return saved

    net = Net()
    groups = [{"params": [p for p in net.parameters() if p.dim() == dims]} for dims in (2, 1)]
    net.scale = torch.rand(1)
    check("groups", net, torch.optim.AdamW(groups, lr=np.float64(0.1)))
    check("old-adam", net, torch.optim.Adam(net.parameters()), change=steps_as_numbers)
    norm = net.body[1]
    named = [("body.1.bias", norm.bias), ("body.1.weight", norm.weight)]
    check("named", net, torch.optim.SGD(named, momentum=0.9))
    check("unknowable", net, torch.optim.SGD([norm.bias], momentum=0.9), {norm.bias: "#0"})
    order = [*net.module.parameters(), *net.body.parameters()]
    names = {parameter: name for name, parameter in net.named_parameters()}
    names |= {parameter: f"#{i}" for i, parameter in enumerate(order) if parameter.shape == (4,)}
    check("head-first", net, torch.optim.SGD(order, momentum=0.9), names)
    whole = torch.optim.SGD([norm.bias], momentum=0.9)
    case("whole-optimizer", [whole, net], with_state(net, whole), "--optimizer")

    critic = nn.Linear(3, 7)
    own, other = (torch.optim.SGD(m.parameters(), momentum=0.9) for m in (net, critic))
    with_state(critic, other)
    expected = with_state(net, own)
    saved = {"d": other.state_dict(), "g": own.state_dict(), "model": net.state_dict()}
    case("two-optimizers", saved, expected, "--optimizer")


def main():
    torch.manual_seed(0)
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    net = Net()
    for save in (protocols, containers, wrappers, versions, places, strays, epochs):
        save(net, net.state_dict())
    unreadable(net.state_dict())
    for save in (element_types, views, backbones, optimizers):
        save()
    distributed.destroy_process_group()
    print(json.dumps(CASES))


if __name__ == "__main__":
    main()
