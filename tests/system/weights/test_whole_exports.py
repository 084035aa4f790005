"""An export is the whole model, with exactly its state dict's keys, or an error."""

import itertools
import json
import os
import shutil
import subprocess

import pytest
from harness import BIN, PATIENCE_S, ROOT, environment, run
from oracles import PYTHON, WITH_PYTORCH, needs_pytorch
from tensors import SAMPLES, Tensor, export, floats, framed, inspect, read, write

TENSORS = {"module.weight": floats(1), "b.weight": floats(2, 3), "b.bias": floats(4)}
WHERE = {"module.weight": "one", "b.weight": "two", "b.bias": "two"}


@needs_pytorch
def test_whatever_pytorch_transformers_and_peft_save_is_exported_whole(tmp_path):
    # Python loads a sanitized libelastic late. The exporter, which is under test, starts with ASan.
    asan = os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"
    result = subprocess.run(
        [PYTHON, ROOT / "tests/oracle/whole_models.py", BIN / "elastic-ckpt"],
        capture_output=True,
        text=True,
        cwd=tmp_path,
        env=environment(**WITH_PYTORCH, HF_HUB_OFFLINE=1, ASAN_OPTIONS=asan),
        timeout=5 * PATIENCE_S,
    )
    assert "every export is whole" in result.stdout, result.stderr


@pytest.fixture
def index(tmp_path):
    path = tmp_path / "model/model.safetensors.index.json"
    path.parent.mkdir()
    for file in set(WHERE.values()):
        write(path.parent / file, {k: v for k, v in TENSORS.items() if WHERE[k] == file})
    path.write_text(json.dumps({"weight_map": WHERE}))
    return path


def refusal(*arguments):
    return run("elastic-ckpt", *arguments, expect=2).stderr


def test_an_index_is_read_as_an_editor_saves_it_with_its_tied_names(index):
    text = json.dumps({"metadata": {"c.weight": "b.weight"}, "weight_map": WHERE}, indent=2)
    index.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert export(index.parent) == TENSORS | {"c.weight": TENSORS["b.weight"]}
    assert "no checksums" in run("elastic-ckpt", "verify", index).stdout


def test_shards_may_be_pytorch_files(index):
    for file in set(WHERE.values()):
        unlisted = {f"extra.{file}": floats(0)}
        shard = write(index.with_name("shard"), read(index.with_name(file)) | unlisted)
        run("elastic-ckpt", "export", shard, index.with_name(f"{file}.bin"))
    index.unlink()
    where = {name: f"{file}.bin" for name, file in WHERE.items()}
    index.with_name("pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": where}))
    assert export(index.parent) == TENSORS | {"extra.one": floats(0), "extra.two": floats(0)}
    assert "it is the source" in refusal("export", index.parent, index.with_name("two.bin"))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"b.bias": "one"}, "puts b.bias in one, which lacks it"),
        ({"c": "two"}, "puts c in two, which lacks it"),
        ({"c": "three"}, "three is missing"),
        ({"c": "model.safetensors.index.json"}, "another index"),
        ({"c": "../model/two"}, "no file within its folder"),
        ({"c": "a/../../model/two"}, "no file within its folder"),
        ({"c": "/dev/null"}, "no file within its folder"),
        ({"c": 7}, "no file within its folder"),
        ({f"c{i}": str(i) for i in range(999)}, "more than 960 shards"),
    ],
)
def test_an_index_that_its_shards_do_not_bear_out_is_refused(index, change, cause):
    index.write_text(json.dumps({"weight_map": WHERE | change}))
    assert cause in refusal("inspect", index.parent)


def test_one_file_of_a_split_model_is_not_taken_for_it(index, tmp_path):
    assert f"give its index, {index}" in refusal("inspect", index.with_name("one"))
    whole = ["fold-1-of-5.pt", "model-00001-of-00001.bin", "a/consolidated.00.pth"]
    parts = ["b/model-00002-of-00003.safetensors", "consolidated.00.pth", "consolidated.01.pth"]
    parts += ["mp_rank_00/model_optim_rng.pt", "mp_rank_01/model_optim_rng.pt"]
    parts += ["zero_pp_rank_0_model_states.pt", "shard-00001-model-00001-of-00001.safetensors"]
    parts += ["stages/mp_rank_00_000/model_optim_rng.pt"]
    for name in whole + parts:
        (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
        shutil.copy(SAMPLES / "bare_state_dict.pt", tmp_path / name)
    for name in whole:
        inspect(tmp_path / name)
    for name in *parts, "b":
        assert "shard of a split model" in refusal("inspect", tmp_path / name)


@pytest.mark.parametrize(
    "odd", [("F6_E2M3", [4], b"abc"), ("F4", [2, 1], b"a"), ("U8", [1] * 9, b"a")]
)
def test_a_tensor_that_we_cannot_read_is_never_passed_over(tmp_path, odd):
    path = write(tmp_path / "a", {"a.weight": floats(1), "b.scale": Tensor(*odd)})
    for command in ("export", path, tmp_path / "out.pt"), ("diff", path, path), ("verify", path):
        assert f"cannot read b.scale ({odd[0]} of shape" in refusal(*command)
    assert export(path, "--key", "a") == {"weight": floats(1)}


def test_class_names_go_along_with_the_keys_unchanged(tmp_path):
    names = ["cat", 'größer, "x"']
    header = {"__metadata__": {"class_names": json.dumps(names)}}
    header["a.weight"] = {"dtype": "U8", "shape": [0], "data_offsets": [0, 0]}
    paths = [tmp_path / name for name in ("a", "b.pt", "c.safetensors")]
    paths[0].write_bytes(framed(header))
    for source, copy in itertools.pairwise(paths):
        run("elastic-ckpt", "export", source, copy)
        assert inspect(copy)["class_names"] == names
        assert list(export(copy)) == ["a.weight"]
