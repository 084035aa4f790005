"""The tools that a test may name in the mark `needs`. Any other name is that of a program."""

import importlib.util
import os
import shutil

from harness import DOUBLE_MODULES, ROOT

PYTORCH = os.environ.get("ELASTIC_TEST_TORCH", "none")
TENSORBOARD = os.environ.get("ELASTIC_TEST_TENSORBOARD", "none")
INSTALLER = ROOT / "build-installer/bin/python"
# Whether each is here, and what to say if it is not.
TOOLS = {
    "pytorch": (PYTORCH != "none", "ELASTIC_TEST_TORCH names no PyTorch"),
    "tensorboard": (
        TENSORBOARD != "none",
        "ELASTIC_TEST_TENSORBOARD names no Python with TensorBoard",
    ),
    "cuda": (DOUBLE_MODULES.exists(), "built without the CUDA toolkit"),
    "installer": (INSTALLER.exists(), "./run has not made its installer"),
    "selenium": (importlib.util.find_spec("selenium"), "not installed: selenium"),
}


def why_missing(tool):
    """None if it is here."""
    found, reason = TOOLS.get(tool) or (shutil.which(tool), f"not installed: {tool}")
    return None if found else reason
