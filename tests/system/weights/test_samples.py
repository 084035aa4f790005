"""Files that others saved, against what PyTorch reads from them."""

import json
import shutil

import pytest
from harness import DATA, SHARED, TOY_BIN, exported, local_events, run
from oracles import needs_pytorch, oracle
from tensors import SAMPLES, export, floats, inspect, write

EXPECTED = json.loads((SAMPLES / "expected.json").read_text())
PUBLIC = SHARED / "public-checkpoints"
TYPES = {"float32": "F32", "float64": "F64", "float16": "F16", "bfloat16": "BF16"}
TYPES |= {"int64": "I64", "bool": "BOOL"}


def assert_tensors(tensors, expected):
    assert tensors.keys() == expected.keys()
    for name, facts in expected.items():
        values = tensors[name].values
        assert tensors[name][:2] == (TYPES[facts["dtype"]], facts["shape"]), name
        assert sum(values) == pytest.approx(facts["sum"], rel=1e-9, abs=1e-9), name
        checksum = sum(value * position for position, value in enumerate(values, 1))
        assert checksum == pytest.approx(facts["checksum"], rel=1e-9, abs=1e-9), name


@pytest.mark.parametrize("name", EXPECTED)
def test_a_sample_gives_what_pytorch_reads(tmp_path, name):
    expected, path = EXPECTED[name], SAMPLES / name
    assert_tensors(export(path), expected["tensors"])
    facts = inspect(path)
    assert facts["key"] == expected["weights_key"]
    assert facts["wrappers"] == expected["prefix"]
    assert facts["epoch"] == expected["epoch"]
    stored = {t["name"]: t["stored_as"] for t in facts["tensors"] if t["role"] == "model"}
    assert stored == {key: tensor["stored_as"] for key, tensor in expected["tensors"].items()}
    run("elastic-ckpt", "verify", path)
    run("elastic-ckpt", "export", path, tmp_path / "plain.pt")
    assert export(tmp_path / "plain.pt") == export(path)
    if "backbone" in expected:
        backbone = {key: expected["tensors"][old] for key, old in expected["backbone"].items()}
        assert_tensors(export(path, "--backbone"), backbone)


@pytest.mark.parametrize("name", [name for name in EXPECTED if EXPECTED[name]["has_optimizer"]])
def test_an_optimizer_survives_both_formats(tmp_path, name):
    expected, path = EXPECTED[name]["optimizer"], SAMPLES / name
    slots = {f"optimizer/{k}/momentum_buffer": v for k, v in expected["momentum_buffers"].items()}
    for copy in (tmp_path / "a.safetensors", tmp_path / "b.pt"):
        run("elastic-ckpt", "export", "--optimizer", path, copy)
        path = copy
        (group,) = inspect(path)["param_groups"]
        for key in ("params", "lr", "momentum", "weight_decay", "nesterov"):
            assert group[key] == expected[key]
        assert inspect(path)["epoch"] == EXPECTED[name]["epoch"]
        assert_tensors(export(path, "--optimizer"), EXPECTED[name]["tensors"] | slots)


@needs_pytorch
def test_tensors_are_found_at_any_depth(tmp_path):
    files = oracle("nested_files.py", tmp_path)
    assert len(files) >= 8
    for name, places in files.items():
        assert_tensors(export(tmp_path / name), next(iter(places.values())))
        for key, expected in places.items():
            assert_tensors(export(tmp_path / name, "--key", key or "/"), expected)


@pytest.mark.skipif(not PUBLIC.exists(), reason="needs the shared files of other projects")
def test_files_from_other_projects():
    for name, facts in json.loads((PUBLIC / "expected.json").read_text()).items():
        places = {}
        for path, tensor in facts["tensors"].items():
            key, _, rest = path.rpartition("/")
            places.setdefault(key, {})[rest] = tensor
        assert_tensors(export(PUBLIC / name), next(iter(places.values())))
        for key, expected in places.items():
            assert_tensors(export(PUBLIC / name, "--key", key or "/"), expected)


def test_a_key_may_go_on_into_a_layer():
    moco = SAMPLES / "moco.pth"
    tensors = export(moco, "--key", "moco_state/encoder_k")
    assert tensors["conv1.weight"] == export(moco)["encoder_k.conv1.weight"]
    assert tensors == export(moco, "--key", "moco_state.encoder_k.")
    refusal = run("elastic-ckpt", "inspect", "--key", "model", moco, expect=2).stderr
    assert "no tensors under --key model; it has some under: moco_state" in refusal


def test_inspect_shows_what_it_found():
    text = run("elastic-ckpt", "inspect", SAMPLES / "compile_dataparallel_net.pth").stdout
    for line in ("key         net", "wrappers    _orig_mod.module.", "epoch       7"):
        assert line in text
    assert "\nconv1.weight " in text


def test_export_loses_nothing(tmp_path):
    source = shutil.copy(SAMPLES / "ddp_state_optimizer.pt", tmp_path / "a.pt")
    (tmp_path / "link.pt").symlink_to(source)
    refusal = run("elastic-ckpt", "export", tmp_path / "link.pt", source, expect=2).stderr
    assert "it is the source" in refusal
    refusal = run("elastic-ckpt", "export", "--optimizer", SAMPLES / "fp16.pt", source, expect=2)
    assert "holds no optimizer" in refusal.stderr
    assert source.read_bytes() == (SAMPLES / "ddp_state_optimizer.pt").read_bytes()


def test_diff_says_whether_and_where(tmp_path):
    def diff(a, b, *options, expect):
        paths = write(tmp_path / "a", a), write(tmp_path / "b", b)
        return run("elastic-ckpt", "diff", *options, *paths, expect=expect).stdout

    nan = float("nan")
    a = {"w": floats(1, 2, 3, nan)._replace(shape=[2, 2]), "x": floats(0)}
    assert diff(a, {f"module.{k}": v for k, v in a.items()}, expect=0) == "identical: 2 tensors\n"
    b = a | {"w": floats(1.25, 2, 3.5, nan)._replace(shape=[2, 2])}
    assert "w: 2 of 4 values differ, by at most 0.5, at [1, 0]: 3 in A, 3.5 in B" in diff(
        a, b, expect=1
    )
    assert "1 of 4" in diff(a, b, "--tolerance", 0.3, expect=1)
    assert "equal within" in diff(a, b, "--tolerance", 0.5, expect=0)
    assert "x: 1 of 1" in diff(a, a | {"x": floats(-0.0)}, expect=1)
    assert "by at most inf" in diff(a, a | {"x": floats(nan)}, "--tolerance", 9, expect=1)
    halved = a | {"x": floats(0, dtype="F16")}
    assert "x: F32 [1] in A, F16 [1] in B" in diff(a, halved, expect=1)
    diff(a, halved, "--tolerance", 1e-9, expect=0)
    text = diff(a, {"w": floats(1), "y": floats(1)}, expect=1)
    assert "x: F32 [1] in A, missing in B\ny: missing in A" in text
    assert text.endswith("different: 3 of 3 tensors\n")
    big = [{"n": floats(2**60 + i, dtype="I64")} for i in (0, 1)]
    diff(*big, expect=1)
    run("elastic-ckpt", "diff", tmp_path / "a", tmp_path / "none", expect=2)


def test_format_version_1_still_opens(tmp_path):
    assert exported(DATA / "format-1") == (DATA / "format-1.safetensors").read_bytes()
    run("elastic-ckpt", "verify", DATA / "format-1")
    assert inspect(DATA / "format-1")["digest"] == "1d14ee42b69261a719d32822948fb836"

    job, work = tmp_path / "toy.json", tmp_path / "work"
    job.write_text('{"epochs": 2}')

    shutil.copytree(DATA / "format-1", work / "checkpoints/step-00000050-04686c18f2c955")
    run(TOY_BIN / "elastic-train", job, "--work-dir", work)
    assert local_events(work)("step")[0]["step"] == 51
    assert local_events(work)("mixed_numerics", step=50)  # by the grids alone; the toy names none
    run(TOY_BIN / "elastic-train", job, "--work-dir", tmp_path / "whole")
    assert not local_events(tmp_path / "whole")("mixed_numerics")
    assert exported(work) == exported(tmp_path / "whole")
