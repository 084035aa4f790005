"""Usage: tools.py install NAME... | tools.py lock [NAME...]

Installs the tools that the tests, the linters and the benchmarks use, each set into build-NAME.
Only `lock` resolves versions. It lists every file of a set with its SHA-256 in
scripts/locks/PLATFORM/NAME.lock, and `install` takes exactly those.
"""

import asyncio
import json
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import rattler


@dataclass(frozen=True)
class Tools:
    conda: str  # from conda-forge, which has programs, and PyTorch without CUDA
    pypi: str = ""
    imports: str = ""  # shows that they work, and compiles them before a test has to wait for that


TORCH = "python=3.12 pip pytorch-cpu=2.13 torchvision pillow=12.3 numpy safetensors"
HUGGING_FACE = "transformers peft accelerate"
TOOLS = {
    # The oracle. Pillow 13 rounds some resizes differently (docs/data.md).
    "torch": Tools(f"{TORCH} pytest", HUGGING_FACE, "torchvision, peft"),
    # The two ends of what pyproject.toml claims. The newest is the build that users get.
    "torch-oldest": Tools(
        "python=3.10 pip pytorch-cpu=2.3.0 torchvision numpy=1.23 safetensors pytest",
        imports="torchvision",
    ),
    "torch-newest": Tools(
        "python=3.14 pip",
        f"torch==2.16.0 torchvision numpy safetensors pytest {HUGGING_FACE}",
        "torchvision, peft",
    ),
    # Later releases of OpenTelemetry lack the LoggingHandler that torchft imports.
    "torchft": Tools(
        TORCH,
        "torchft==0.2.0 opentelemetry-sdk==1.39.0 opentelemetry-exporter-otlp-proto-http==1.39.0",
        "torchft",
    ),
    "tensorboard": Tools("python=3.12 pip", "tensorboard", "tensorboard.backend.event_processing"),
    "kubernetes": Tools(
        "kubernetes-server=1.34 kubernetes-client=1.34 kubernetes-helm=4 docker-compose"
    ),
    # The oldest compiler for CUDA 12, whose PTX every driver since then takes.
    "nvrtc": Tools("cuda-nvrtc=12.0"),
    "linters": Tools("python=3.12 pip", "ruff==0.17.8 mypy==2.5.0"),
}

ROOT = Path(__file__).resolve().parents[1]
PLATFORM = rattler.Subdir.current()
LOCKS = ROOT / "scripts/locks" / str(PLATFORM)
CHANNEL = rattler.Channel("conda-forge")
# A lock must suit every machine, so it is not resolved for this one's GPU, processor or libc.
SYSTEM = [
    rattler.GenericVirtualPackage(
        rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
    )
    for name, version in {"__unix": "0", "__linux": "4.18", "__glibc": "2.28"}.items()
]


def say(text: str) -> None:
    print(f"run: {text}", file=sys.stderr, flush=True)


def python(prefix: Path, *words: str | Path) -> str:
    command = [prefix / "bin/python", "-I", *words]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def pip_install(prefix: Path, *words: str | Path) -> str:
    options = ["--quiet", "--disable-pip-version-check", "--root-user-action=ignore"]
    return python(prefix, "-m", "pip", "install", *options, "--only-binary=:all:", *words)


def conda_record(path: str, sha256: str) -> rattler.RepoDataRecord:
    """`path` is SUBDIR/NAME-VERSION-BUILD.conda, or the same with .tar.bz2."""
    subdir, file = path.split("/")
    name, version, build = file.removesuffix(".conda").removesuffix(".tar.bz2").rsplit("-", 2)
    package = rattler.PackageRecord(
        name, version, rattler.BuildString(build), 0, subdir, sha256=bytes.fromhex(sha256)
    )
    return rattler.RepoDataRecord(package, file, CHANNEL.base_url + path, CHANNEL.base_url)


def conda_install(prefix: Path, records: list[rattler.RepoDataRecord]) -> None:
    asyncio.run(rattler.install(records, prefix, show_progress=False))


def install(name: str) -> None:
    path, prefix = LOCKS / f"{name}.lock", ROOT / f"build-{name}"
    if not path.exists():
        sys.exit(f"run: error: {name} has no lock for {PLATFORM}; `./run lock {name}` writes one")
    text = path.read_text()
    # The installed files hold their own path, so a checkout that has moved installs them again.
    stamp, wanted = prefix / ".installed", f"{prefix}\n{text}"
    if stamp.exists() and stamp.read_text() == wanted:
        return
    say(f"installing {path.relative_to(ROOT)} into {prefix.name}/")
    if prefix.exists():
        shutil.rmtree(prefix)
    rows = [line.split() for line in text.splitlines() if not line.startswith("#")]
    conda_install(prefix, [conda_record(*row) for source, *row in rows if source == "conda"])
    wheels = [f"{pin} --hash=sha256:{sha256}\n" for source, pin, sha256 in rows if source == "pypi"]
    if wheels:
        requirements = prefix / "requirements.txt"
        requirements.write_text("".join(wheels))
        pip_install(prefix, "--no-deps", "--no-compile", "--require-hashes", "-r", requirements)
    if TOOLS[name].imports:
        python(prefix, "-c", f"import {TOOLS[name].imports}")
    # Gigabytes that are still being written would stall the tests' own writes, and etcd with them.
    os.sync()
    stamp.write_text(wanted)


def resolve_wheels(records: list[rattler.RepoDataRecord], requirements: list[str]) -> list[str]:
    """What pip would add to those conda packages."""
    with tempfile.TemporaryDirectory() as folder:
        conda_install(Path(folder), records)
        report = json.loads(pip_install(Path(folder), "--dry-run", "--report=-", *requirements))
    return [
        f"pypi {wheel['metadata']['name'].lower()}=={wheel['metadata']['version']} "
        + wheel["download_info"]["archive_info"]["hashes"]["sha256"]
        for wheel in report["install"]
    ]


def lock(name: str) -> None:
    tools, path = TOOLS[name], LOCKS / f"{name}.lock"
    records = asyncio.run(rattler.solve([CHANNEL], tools.conda.split(), virtual_packages=SYSTEM))
    rows = [f"conda {r.subdir}/{r.file_name} {r.sha256.hex()}" for r in records]
    if tools.pypi:
        rows += resolve_wheels(records, tools.pypi.split())
    heading = f"# Written by `./run lock {name}`, from the list in scripts/tools.py."
    LOCKS.mkdir(exist_ok=True)
    path.write_text("\n".join([heading, *sorted(rows), ""]))
    say(f"wrote {path.relative_to(ROOT)}")


def main(command: str, *names: str) -> None:
    if unknown := [name for name in names if name not in TOOLS]:
        sys.exit(f"run: error: {unknown[0]} is none of {', '.join(TOOLS)}")
    for name in names or TOOLS:
        {"install": install, "lock": lock}[command](name)


if __name__ == "__main__":
    main(*sys.argv[1:])
