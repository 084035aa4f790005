"""Files that are truncated, foreign, absurd or hostile, and files that are merely large."""

import gzip
import io
import os
import pickle
import resource
import struct
import subprocess
import tarfile
import zipfile

import pytest
from harness import BIN, PATIENCE_S, environment, run
from tensors import SAMPLES, export, framed

MIB = 1 << 20
SANITIZED = b"libasan" in (BIN / "elastic-ckpt").read_bytes()


def capped(*arguments, memory, seconds=20):
    """Runs elastic-ckpt with a cap on its address space and on its CPU time."""

    def set_limits():
        resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
        if not SANITIZED:  # which reserves terabytes
            resource.setrlimit(resource.RLIMIT_AS, (memory, memory))

    command = [BIN / "elastic-ckpt", *arguments]
    options = {"capture_output": True, "text": True, "timeout": PATIENCE_S}
    return subprocess.run(command, env=environment(), preexec_fn=set_limits, **options)


def zipped(entries, method=zipfile.ZIP_STORED):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w", method) as archive:
        for name, content in entries.items():
            archive.writestr(name, content)
    return out.getvalue()


def archive(body, method=zipfile.ZIP_STORED, stored=16):
    return zipped({"a/data.pkl": b"\x80\x02" + body + b".", "a/data/0": bytes(stored)}, method)


def plain(value):
    """The instructions that push a value, which leave the memo alone."""
    out = io.BytesIO()
    pickler = pickle.Pickler(out, 2)
    pickler.fast = True
    pickler.dump(value)
    return out.getvalue()[2:-1]


def tensor(shape=(4,), strides=(1,), first=0, key="0"):
    storage = b"(" + plain("storage") + b"ctorch\nFloatStorage\n" + plain(key) + b"NNtQ"
    arguments = storage + plain(first) + plain(shape) + plain(strides)
    return b"ctorch._utils\n_rebuild_tensor_v2\n(" + arguments + b"tR"


def state_dict(**facts):
    return b"}" + plain("a.weight") + tensor(**facts) + b"s"


def doubling(inner, wrap, times):
    """Each level holds the one before twice."""
    return inner + b"q\x000" + (wrap(b"h\x00", b"h\x00") + b"q\x000") * times + b"h\x00"


def module(left, right):
    children = b"}(" + plain("a") + left + plain("b") + right + b"u"
    return b"cm\nM\n)\x81}" + plain("_modules") + children + b"sb"


def views_in_reverse(count, each):
    items = (plain(f"a.{i}") + tensor(first=(count - 1 - i) * each) + b"s" for i in range(count))
    return archive(b"}" + b"".join(items), DEFLATE, 4 * count * each)


def tarred():
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w") as tar:
        tar.addfile(tarfile.TarInfo("model.pth"))
    return out.getvalue()


def entry(shape, end):
    return {"w": {"dtype": "F32", "shape": shape, "data_offsets": [0, end]}}


LEGACY = b"".join(pickle.dumps(value, 2) for value in (0x1950A86A20F9469CFC6C, 1001, {}))
DEFLATE = zipfile.ZIP_DEFLATED
CASES = {
    "it is empty": lambda: b"",
    "Git LFS pointer": lambda: (
        b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n"
    ),
    "HTML": lambda: b"\n<!DOCTYPE html><title>429</title>",
    "JSON text": lambda: b'{"error":{"message": "no such entry"}}',
    "it is text": lambda: b"Entry not found",
    "gzip": lambda: gzip.compress(b"weights"),
    "not a PyTorch or safetensors file": lambda: bytes(4096),
    "a plain pickle": lambda: pickle.dumps({"weights": list(range(9))}),
    "no data.pkl": lambda: zipped({"arr_0.npy": b""}),
    "tar archive without": tarred,
    "holds no tensors": lambda: archive(plain({"epoch": 3})),
    "pickle protocol 6": lambda: archive(b"\x80\x06N"),
    "is no instruction": lambda: archive(b"\xff"),
    "a value is missing": lambda: archive(b"R"),
    "a reference leads nowhere": lambda: archive(b"h\x07"),
    "a huge number": lambda: archive(b"Nr\xff\xff\xff\xff"),
    "4611686018427387904 more bytes": lambda: archive(b"\x8e" + struct.pack("<Q", 1 << 62)),
    "nested too deep": lambda: archive(b"(" * 9 * MIB, DEFLATE),
    "nested more than 100000 deep": lambda: archive(b"N" + b"\x85" * 9 * MIB, DEFLATE),
    "unless nested more than 64 deep": lambda: archive(state_dict() + b"\x85" * 5000),
    "exceed 256 MiB": lambda: archive(b"]0" * 9 * MIB, DEFLATE),
    "parts": lambda: archive(module(doubling(module(b"N", b"N"), module, 60), tensor())),
    "lie outside the 16 stored": lambda: archive(state_dict(shape=(1 << 40,))),
    "tensor a.weight claims 16 bytes": lambda: archive(state_dict(first=1)),
    "claims 12 bytes that lie outside": lambda: archive(state_dict(shape=(3,), strides=(1 << 62,))),
    "absurd for a file of": lambda: archive(state_dict(shape=(1 << 40,), strides=(0,))),
    "exceed 256 TiB": lambda: archive(state_dict(shape=(1 << 62, 4), strides=(0, 0))),
    "may add at most 256 MiB": lambda: archive(
        state_dict(shape=(1 << 14, 1 << 13), strides=(1, 1)), stored=4 * MIB
    ),
    "views that overlap": lambda: archive(
        state_dict(shape=(2000, 2000), strides=(526, 526)), DEFLATE, 9 * MIB
    ),
    "against a compressed storage": lambda: views_in_reverse(2000, 2000),
    "instructions and arguments": lambda: archive(b"N0" * 33 * MIB, DEFLATE),
    "more than 67108864": lambda: archive(b"I" + b"1" * 65 * MIB, DEFLATE),
    "make no sense": lambda: archive(state_dict(strides=(-1,))),
    'storage "1" is missing': lambda: archive(state_dict(key="1")),
    "claims 9223372036854775808 elements": lambda: (
        LEGACY + state_dict() + b"." + plain(["0"]) + b"." + struct.pack("<Q", 1 << 63)
    ),
    "header claims 4611686018427387904 bytes": lambda: struct.pack("<Q", 1 << 62) + b"{}",
    "header is nested": lambda: framed(b'{"w":' + b"[" * MIB),
    "header has more than": lambda: framed(b'{"w":[' + b"{}," * 9 * MIB),
    "header is damaged": lambda: framed(b'{"w": }'),
    "claims 4398046511104 bytes at byte": lambda: framed(entry([1 << 40], 1 << 42)),
    "its shape needs 4 bytes": lambda: framed(entry([1], 8)) + bytes(8),
    "shape is not a list of sizes": lambda: framed(entry([-1], 4)) + bytes(4),
    "tensors claim 4 bytes, but it has 8": lambda: framed(entry([1], 4)) + bytes(8),
}


@pytest.mark.parametrize("cause", CASES)
def test_a_bad_file_gets_one_line_that_names_it_and_the_cause(tmp_path, cause):
    path = tmp_path / "bad"
    path.write_bytes(CASES[cause]())
    result = capped("export", path, tmp_path / "out.pt", memory=400 * MIB)
    assert result.returncode == 2, result.stderr
    assert result.stderr.startswith(f"elastic-ckpt: error: {path}: ")
    assert cause in result.stderr.removeprefix(f"elastic-ckpt: error: {path}")
    assert result.stderr.count("\n") == 1
    assert os.listdir(tmp_path) == ["bad"]


@pytest.mark.parametrize("name", ["ddp_whole_object.pt", "legacy_format.pt", "ddp.safetensors"])
def test_a_file_cut_anywhere_is_called_truncated(tmp_path, name):
    content, path = (SAMPLES / name).read_bytes(), tmp_path / "cut"
    for length in [*range(20, len(content), len(content) // 12), len(content) - 1]:
        path.write_bytes(content[:length])
        assert "it is truncated" in run("elastic-ckpt", "inspect", path, expect=2).stderr


@pytest.mark.parametrize("name", ["bare_state_dict.pt", "shared_storage_offsets.pt"])
def test_a_flipped_bit_is_found_and_the_old_output_stays(tmp_path, name):
    content = bytearray((SAMPLES / name).read_bytes())
    content[content.index(export(SAMPLES / name)["fc1.weight"].data)] ^= 1
    path, out = tmp_path / "flipped", tmp_path / "out.pt"
    path.write_bytes(content)
    out.write_text("before")
    assert "fails its checksum" in run("elastic-ckpt", "export", path, out, expect=2).stderr
    assert out.read_text() == "before"
    run("elastic-ckpt", "verify", path, expect=2)


def test_a_pickle_runs_nothing_and_its_cycles_end(tmp_path):
    mark, path = tmp_path / "mark", tmp_path / "hostile.pt"
    command = b"cos\nsystem\n" + plain((f"touch {mark}",)) + b"R"
    cycle = b"]q\x01h\x01a"
    lists = doubling(b"]", lambda left, right: left + right + b"\x86", 60)
    path.write_bytes(archive(b"(" + command + cycle + lists + state_dict() + b"t"))
    assert list(export(path)) == ["a.weight"]
    assert not mark.exists()


def test_many_wrappers_go_in_one_pass(tmp_path):
    empty = {"dtype": "U8", "shape": [0], "data_offsets": [0, 0]}
    path = tmp_path / "a.safetensors"
    path.write_bytes(framed({"module." * 50 + f"a.{i}": empty for i in range(2000)}))
    assert list(export(path)) == [f"a.{i}" for i in range(2000)]


def test_names_cannot_drive_a_terminal(tmp_path):
    path = tmp_path / "a.pt"
    path.write_bytes(
        archive(b"}" + plain("\x1b[2J\nkey") + b"}" + plain("\x1b.\nw") + tensor() + b"ss")
    )
    text = run("elastic-ckpt", "inspect", path).stdout
    assert "key         ?[2J?key\n" in text
    assert "\n?.?w " in text


def test_a_pipe_is_refused_without_waiting(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert "a pipe" in run("elastic-ckpt", "inspect", tmp_path / "pipe", expect=2).stderr


@pytest.mark.slow
def test_converting_2_gib_takes_memory_for_one_tensor(tmp_path):
    each, count = 64 * MIB, 33
    offsets = {f"w{i}": [i * each, (i + 1) * each] for i in range(count)}
    header = {k: {"dtype": "U8", "shape": [each], "data_offsets": v} for k, v in offsets.items()}
    first, second = tmp_path / "a.safetensors", tmp_path / "b.pt"
    with first.open("wb") as file:
        start = file.write(framed(header))
        for name, (_, end) in offsets.items():
            file.seek(start + end - len(name))
            file.write(name.encode())
    try:
        assert capped("export", first, second, memory=each + 48 * MIB).returncode == 0
        assert capped("verify", second, memory=each + 48 * MIB).returncode == 0
        assert "identical: 33" in capped("diff", first, second, memory=3 * each).stdout
        assert "out of memory" in capped("verify", second, memory=each).stderr
    finally:
        second.unlink(missing_ok=True)
