"""The pinned tools that ./run installs."""

import re
import shutil
import subprocess

import pytest
from harness import PATIENCE_S, ROOT
from needed_tools import INSTALLER

LOCKS = ROOT / "scripts/locks"


def test_the_oldest_pytorch_that_is_tested_is_the_oldest_that_is_claimed():
    project = (ROOT / "pyproject.toml").read_text()
    lock = (LOCKS / "linux-64/torch-oldest.lock").read_text()
    claims = {"python": 'requires-python = ">=', "pytorch": '"torch>=', "numpy": '"numpy>='}
    for package, claim in claims.items():
        assert claim + re.search(rf"/{package}-(\d+\.\d+)\.", lock)[1] + '"' in project


@pytest.mark.slow
@pytest.mark.needs("installer")
def test_only_a_changed_lock_installs_again_and_only_what_has_its_hash(tmp_path):
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    lines = (LOCKS / "linux-64/linters.lock").read_text().splitlines()
    zones, certificates = (
        next(line for line in lines if f"noarch/{name}-" in line)
        for name in ("tzdata", "ca-certificates")
    )
    prefix = tmp_path / "build-kubernetes"

    def install(line):
        for lock in tmp_path.glob("scripts/locks/*/kubernetes.lock"):
            lock.write_text(line + "\n")
        command = [INSTALLER, "-I", tmp_path / "scripts/tools.py", "install", "kubernetes"]
        return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S)

    assert install(zones).returncode == 0
    assert (prefix / "share/zoneinfo/UTC").exists()
    again = install(zones)
    assert (again.returncode, again.stderr) == (0, "")

    assert install(certificates).returncode == 0
    assert (prefix / "ssl/cacert.pem").exists()
    assert not (prefix / "share/zoneinfo").exists()

    for _ in range(2):
        forged = install(zones[:-64] + 64 * "0")
        assert forged.returncode != 0
        assert "tzdata" in forged.stderr
        assert not (prefix / "share/zoneinfo/UTC").exists()
