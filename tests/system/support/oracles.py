"""Runs the scripts in tests/oracle, under the Python that has PyTorch."""

import json
import subprocess

import pytest
from harness import BIN, KEEP_MEMORY, PATIENCE_S, ROOT, environment
from needed_tools import PYTORCH as PYTHON

needs_pytorch = pytest.mark.needs("pytorch")
# For a script that uses PyTorch, and the Python package of this checkout and build.
WITH_PYTORCH = {
    "PYTHON_EXEC": PYTHON,
    "PYTHONPATH": ROOT / "python",
    "ELASTIC_LIBRARY": BIN.parent / "lib/libelastic.so",
    "GLOO_SOCKET_IFNAME": "lo",
    "GLIBC_TUNABLES": KEEP_MEMORY,
}


def oracle(script, *arguments):
    command = [PYTHON, ROOT / "tests/oracle" / script, *arguments]
    variables = environment(GLOO_SOCKET_IFNAME="lo", GLIBC_TUNABLES=KEEP_MEMORY)
    result = subprocess.run(
        command, capture_output=True, text=True, env=variables, timeout=3 * PATIENCE_S
    )
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)
