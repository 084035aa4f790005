"""What these tests need from the machine. Without it they are skipped, but never in CI."""

import os
import shutil
import subprocess

import pytest
from harness import ROOT

KUBERNETES = os.environ.get("ELASTIC_TEST_KUBERNETES", ROOT / "build-kubernetes/bin")


def need(condition, what):
    if not condition:
        assert not os.environ.get("CI"), f"CI must have {what}"
        pytest.skip(f"needs {what}")


def program(name):
    found = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
    need(found, name)
    return found


def kubernetes_program(name):
    found = shutil.which(name, path=KUBERNETES)
    need(found, f"{name}, which ./run test-deploy installs")
    return found


def need_namespaces():
    program("bwrap")
    attempt = subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True)
    need(attempt.returncode == 0, "the right to create namespaces")
