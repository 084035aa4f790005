"""The bundle for a GPU host, and the gpu-check in it."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from harness import BIN, DOUBLE_MODULES, KEEP_MEMORY, PATIENCE_S, ROOT, environment, wait_for
from needed_tools import PYTORCH

pytestmark = [pytest.mark.slow, pytest.mark.needs("cuda", "patchelf")]

PACK = ROOT / "scripts/gpu_bundle.sh"
GLIBC = re.compile(r"(ld-linux.*|lib(c|m|dl|rt|pthread|resolv))\.so")
NVIDIA = re.compile(r"lib(cuda|cublas|cudnn|nccl|nv)")
HOST_FIRST = {"libstdc++.so.6", "libgcc_s.so.1", "libz.so.1"}
WHEELS = {
    "libcudart.so.13": "cu13",
    "libcublas.so.13": "cu13",
    "libcublasLt.so.13": "cu13",
    "libcudnn.so.9": "cudnn",
    "libnccl.so.2": "nccl",
}
STAGES = {
    "machine": "host cudnn",
    "arithmetic": "operations sums repeat-fp32 repeat-tf32 repeat-bf16 networks sanitizer",
    "python": "side-stream syncs ranks full-card",
    "speed": "kernels throughput eager transformers recovery",
    "faults": "chaos overlap staged mixed nccl",
    "leaks": "cycles",
    "compile": "compiled",
}
CHECKS = " ".join(STAGES.values()).split()
NEED_PYTORCH = [*STAGES["python"].split(), "eager", "transformers", "compiled"]
ON_DOUBLE = {
    "ELASTIC_MODULE_PATH": DOUBLE_MODULES,
    "CUDA_VISIBLE_DEVICES": 0,
    # Huge pages would blur the resident memory, in which the cycles look for leaks.
    "GLIBC_TUNABLES": KEEP_MEMORY.replace("hugetlb=1", "hugetlb=0"),
}
HANG = "cudnnBackendExecute@1=hang"


@pytest.fixture(scope="module")
def archive(made_once):
    def pack(folder):
        subprocess.run([PACK, BIN.parent, folder / "bundle.tar.gz"], check=True, timeout=PATIENCE_S)

    return made_once("archive", pack) / "bundle.tar.gz"


@pytest.fixture(scope="module")
def bundle(archive, tmp_path_factory):
    folder = tmp_path_factory.mktemp("with a space")
    subprocess.run(["tar", "xf", archive, "-C", folder], check=True)
    return folder / "elastic-train-gpu"


@pytest.fixture(scope="module")
def bare_path(tmp_path_factory):
    """A PATH with bash, ldd, tar, gzip and some of coreutils: no Python, etcd, grep or sed."""
    folder = tmp_path_factory.mktemp("path")
    names = "bash ldd tar gzip cat dirname head ls mkdir mktemp mv nproc readlink rm sha256sum"
    names += " sort tail tee timeout wc"
    for name in names.split():
        (folder / name).symlink_to(shutil.which(name))
    return folder


@pytest.fixture(autouse=True)
def no_hints(monkeypatch):
    for name in ("LD_LIBRARY_PATH", "VIRTUAL_ENV", "CONDA_PREFIX"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def start_check(bundle, bare_path, tmp_path):
    def start(*arguments, top=bundle, **variables):
        return subprocess.Popen(
            [top / "gpu-check", "--logs", tmp_path / "the logs", *map(str, arguments)],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env=environment(**{"PATH": bare_path, "STARTED_BY": tmp_path} | variables),
        )

    yield start
    wait_for(lambda: not descendants(tmp_path), "everything that gpu-check started to end")


@pytest.fixture
def check(start_check):
    def run(*arguments, expect, **variables):
        process = start_check(*arguments, **variables)
        output = process.communicate()[0]  # it has a time limit of its own
        assert process.returncode == expect, output
        assert "command not found" not in output
        return output

    return run


def descendants(tmp_path):
    """The command lines of the processes that inherited this test's environment."""
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        try:
            if f"STARTED_BY={tmp_path}".encode() in (entry / "environ").read_bytes().split(b"\0"):
                found.append((entry / "cmdline").read_text())
        except OSError:
            continue
    return found


def results(output):
    return dict(re.findall(r"^  (\S+) +(passed|failed|skipped|incomplete)\b", output, re.MULTILINE))


def brought_back(folder):
    """The JSON file's verdict and its checks by name, and the archive's files by name."""
    summary = json.loads((folder / "gpu-check.json").read_text())
    with tarfile.open(folder / "gpu-check.tar.gz") as packed:
        files = {m.name[2:]: packed.extractfile(m).read() for m in packed if m.isfile()}
    return summary["verdict"], {each["name"]: each for each in summary["checks"]}, files


def libraries_of(path, **variables):
    listing = subprocess.check_output(["ldd", path], text=True, env=environment(**variables))
    return dict(re.findall(r"\t(\S+) => (.*?)(?: \(0x\w+\))?$", listing, re.MULTILINE))


def elf_files(bundle):
    files = (path for path in bundle.rglob("*") if path.is_file() and not path.is_symlink())
    return [path for path in files if path.read_bytes().startswith(b"\x7fELF")]


def copy_with(bundle, tmp_path, name, script):
    """A copy of the bundle in which a shell script stands in for one program."""
    top = shutil.copytree(bundle, tmp_path / "copy", copy_function=os.link)
    (top / name).unlink()
    (top / name).write_text(f"#!/bin/sh\n{script}\n")
    (top / name).chmod(0o755)
    return top


def install_wheels(site):
    """Lays out links to NVIDIA's libraries as pip does; returns them by name."""
    modules = BIN.parent / "lib/elastic-train"
    real = libraries_of(modules / "cuda-ops.so") | libraries_of(modules / "cuda-sums.so")
    links = {name: site / "nvidia" / wheel / "lib" / name for name, wheel in WHEELS.items()}
    for name, link in links.items():
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(real[name])
    return links


def test_it_is_small_and_holds_nothing_of_nvidia_glibc_or_the_double(archive, bundle):
    assert archive.stat().st_size < 45_000_000
    files = elf_files(bundle)
    assert {"etcd", "elastic-agent", "cuda-ops.so", "test_comm"} <= {path.name for path in files}
    for path in files:
        assert not GLIBC.match(path.name)
        assert not NVIDIA.match(path.name)
        headers = subprocess.check_output(["readelf", "-dSW", path], text=True)
        assert "cuda_double" not in headers
        assert ".symtab" not in headers
    assert "Zalando" in (bundle / "licenses/dataset-fashion-mnist").read_text()


def test_every_other_library_comes_from_the_bundle(bundle):
    fallback = ":".join(str(bundle / "lib/fallback" / name) for name in HOST_FIRST)
    for path in elf_files(bundle):
        if path.name == "etcd":  # it may be static, which ldd refuses
            continue
        for name, file in libraries_of(path, LD_LIBRARY_PATH=fallback).items():
            if not GLIBC.match(name) and not NVIDIA.match(name):
                assert Path(file).resolve().is_relative_to(bundle), f"{name} of {path}"


def test_env_sh_hides_none_of_the_hosts_libraries(bundle):
    script = 'source "$0/env.sh" && echo "$LD_LIBRARY_PATH" && ldd "$(command -v elastic-train)"'
    output = subprocess.check_output(["bash", "-c", script, bundle], text=True, env=environment())
    search_path, *listing = output.splitlines()
    assert str(bundle) not in search_path
    bundled = {line.split()[0] for line in listing if str(bundle) in line}
    assert "libelastic.so.0" in bundled
    assert not bundled & HOST_FIRST


def test_a_build_without_cuda_is_refused(tmp_path):
    result = subprocess.run([PACK, tmp_path, tmp_path / "out"], capture_output=True, text=True)
    assert result.returncode == 1
    assert "has no CUDA modules" in result.stderr


@pytest.mark.parametrize("variables", [{}, ON_DOUBLE | {"CUDA_DOUBLE_GPUS": 0}])
def test_without_a_gpu_everything_is_skipped(check, variables):
    output = check(expect=77, **variables)
    assert results(output) == dict.fromkeys(CHECKS, "skipped")
    assert re.search(r"gpu-check: skipped: .*no (NVIDIA driver|GPU)", output)
    assert "passed" not in output


def test_a_gpu_that_cannot_be_used_is_a_failure(check):
    output = check(expect=1, CUDA_DOUBLE_CAPABILITY=70, **ON_DOUBLE)
    assert re.search("gpu-check: failed: .*compute capability 7.0", output)


@pytest.mark.longest
def test_everything_passes_over_the_double_which_is_not_called_a_gpu(check, tmp_path):
    options = ["--out", tmp_path / "out", "--seconds", 5500]  # its own limits are for a GPU host
    output = check(*options, expect=0, ELASTIC_SET="epochs=0", **ON_DOUBLE)
    expected = dict.fromkeys(CHECKS, "passed")
    expected |= dict.fromkeys(["sanitizer", *NEED_PYTORCH], "skipped")
    assert results(output) == expected
    assert "gpu-check: passed on a test double, not a GPU: only 17 of 25 checks" in output
    assert "images/s" not in output
    assert len(list((tmp_path / "out").iterdir())) == 2
    verdict, checks, files = brought_back(tmp_path / "out")
    assert verdict == "passed"
    assert [(name, each["result"]) for name, each in checks.items()] == list(expected.items())
    assert not any(each["figures"] for each in checks.values())
    assert files["throughput.log"].count(b" images/s ResNet-50") == 3
    assert re.search(rb"figure: \d+ ms from a kill", files["recovery.log"])
    # ResNet-50 has 23 shapes of convolution, each with three passes at two precisions.
    rows = files["cudnn/engines.csv"].splitlines()[1:]
    assert len({tuple(row.split(b",")[:9]) for row in rows}) == 23 * 3 * 2
    assert not [name for name in files if re.search("safetensors|checkpoints/|etcd/", name)]
    logs = tmp_path / "the logs"
    assert str(logs) in output
    assert results((logs / "summary.txt").read_text()) == results(output)
    assert "100 cycles after the warm-up" in (logs / "cycles.log").read_text()
    # Only then does the number of steps that the job needs not depend on the GPU's speed.
    faults = json.loads((logs / "chaos/result.json").read_text())["faults"]
    assert [fault["nodes_after"] for fault in faults] == [2, 2, 2]


@pytest.mark.needs("pytorch")
def test_the_packages_checks_run_on_the_cpu_beside_the_double(check, tmp_path):
    output = check(
        "--seconds",
        980,
        "ranks",
        "transformers",
        "syncs",
        expect=0,
        PYTHON_EXEC=PYTORCH,
        **ON_DOUBLE,
    )
    assert results(output) == {"ranks": "passed", "transformers": "passed", "syncs": "skipped"}
    files = brought_back(tmp_path / "the logs")[2]
    faults = json.loads(files["ranks/result.json"])["faults"]
    assert [(f["kind"], f["nodes_after"]) for f in faults] == [("kill-node", 2), ("join", 3)]
    assert files["transformers.log"].count(b"figure: ") == 4


def test_stages_are_chosen_by_name_and_run_in_their_own_order(check):
    output = check("leaks", "sums", "machine", expect=77)
    assert list(results(output)) == ["host", "cudnn", "sums", "cycles"]
    assert "unknown argument" in check("20", expect=2)


def test_figures_and_any_remark_come_back_as_json(check, bundle, tmp_path):
    """The double is hidden here, by an ldd that says nothing."""
    script = r"""echo 'figure: 2.5 GB/s a "kernel"'; echo 'figure: inf GB/s b'
        printf 'note: \\ "\t\377\n'"""
    top = copy_with(bundle, tmp_path, "tests/kernel_speeds", script)
    (top / "bin/ldd").symlink_to(shutil.which("true"))
    assert "2.5 GB/s" in check("kernels", top=top, expect=0, **ON_DOUBLE)
    kernels = brought_back(tmp_path / "the logs")[1]["kernels"]
    assert kernels["note"] == '\\ "??'
    assert kernels["figures"] == [
        {"name": 'a "kernel"', "value": 2.5, "unit": "GB/s"},
        {"name": "b", "value": None, "unit": "GB/s"},
    ]


def test_a_failed_check_runs_again_with_logs_and_stays_failed(check, bundle, tmp_path):
    script = 'echo "$NCCL_DEBUG ${CUDNN_LOGLEVEL_DBG:-}"; [ "$NCCL_DEBUG" = INFO ]'
    top = copy_with(bundle, tmp_path, "tests/test_device", script)
    check("sums", top=top, expect=1, **ON_DOUBLE)
    verdict, checks, files = brought_back(tmp_path / "the logs")
    assert (verdict, checks["sums"]["result"], checks["sums"]["again"]) == (
        "failed",
        "failed",
        "passed",
    )
    assert (files["sums.log"], files["sums.again.log"]) == (b"WARN \n", b"INFO 2\n")


def test_a_broken_gpu_fails_the_checks_that_it_breaks(check):
    broken = ["operations", "repeat-fp32", "chaos", "throughput"]
    faults = "cudnnBackendExecute@1=sticky"
    output = check("sums", *broken, expect=1, CUDA_DOUBLE_FAULTS=faults, **ON_DOUBLE)
    twice = [*broken, *(f"{name}.again" for name in broken)]
    assert results(output) == dict.fromkeys(twice, "failed") | {"sums": "passed"}
    assert "gpu-check: failed on a test double" in output


def test_runs_that_end_differently_fail(check, bundle, tmp_path):
    top = copy_with(bundle, tmp_path, "bin/elastic-ckpt", 'echo "$2" >"$3"')
    output = check("repeat-tf32", top=top, expect=1, **ON_DOUBLE)
    assert results(output) == {"repeat-tf32": "failed", "repeat-tf32.again": "failed"}
    assert "different weights" in output


def test_a_chaos_run_that_falls_back_to_tcp_fails(check, bundle, tmp_path):
    script = f"""for word; do shift; [ "$word" = --force-nccl ] || set -- "$@" "$word"; done
        exec '{bundle}/bin/elastic-chaos' "$@" """
    top = copy_with(bundle, tmp_path, "bin/elastic-chaos", script)
    output = check("chaos", top=top, expect=1, **ON_DOUBLE)
    assert "did not use NCCL" in output


def test_a_check_that_hangs_is_ended_and_incomplete(check):
    output = check("--seconds", 15, "repeat-fp32", expect=1, CUDA_DOUBLE_FAULTS=HANG, **ON_DOUBLE)
    assert results(output) == {"repeat-fp32": "incomplete"}


def test_an_interruption_ends_all_that_was_started(start_check, tmp_path):
    process = start_check("host", "chaos", CUDA_DOUBLE_FAULTS=HANG, **ON_DOUBLE)
    log = tmp_path / "the logs/chaos/work/logs/reference.log"
    wait_for(lambda: log.exists() and HANG in log.read_text(), "the hang")
    verdict, checks, _ = brought_back(tmp_path / "the logs")
    assert verdict == "incomplete"
    assert [each["result"] for each in checks.values()] == ["passed", "not run"]
    process.send_signal(signal.SIGTERM)
    assert "interrupted" in process.communicate(timeout=PATIENCE_S)[0]
    assert process.returncode == 1
    assert not [line for line in descendants(tmp_path) if line.startswith("timeout")]


@pytest.mark.parametrize("way", ["VIRTUAL_ENV", "CONDA_PREFIX", "PATH"])
def test_nvidias_libraries_are_found_in_pips_wheels(check, bare_path, tmp_path, way):
    venv = tmp_path / "a venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    links = install_wheels(next(venv.glob("lib/python3*/site-packages")))
    output = check(expect=77, **{way: f"{venv}/bin:{bare_path}" if way == "PATH" else venv})
    for name, link in links.items():
        assert f"{name:18} {link}\n" in output


def test_wheels_for_cuda_12_are_passed_over(check, tmp_path):
    site = tmp_path / "venv/lib/python3.12/site-packages"
    links = install_wheels(site)
    (site / "nvidia_cudnn_cu12-9.10.2.21.dist-info").mkdir()
    output = check(expect=77, VIRTUAL_ENV=tmp_path / "venv")
    assert str(links["libnccl.so.2"]) in output
    assert str(links["libcudnn.so.9"]) not in output
