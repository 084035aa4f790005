"""Tests of the Python package as one process. tests/system/python/test_python.py runs them."""

import gc

import pytest
import torch


@pytest.fixture(autouse=True, scope="session")
def hide_pytorchs_objects():
    """Each job looks through all objects, and most of them come from importing PyTorch."""
    torch.optim.SGD([torch.zeros(1)])  # the first optimizer imports much more of it
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return request.param
