"""--resume of a PyTorch file takes only what the file, or else the user, has settled."""

import json
import shutil

from harness import run
from oracles import needs_pytorch, oracle
from tensors import export, read


@needs_pytorch
def test_an_open_order_or_epoch_needs_an_option(tmp_path, job):
    settings = json.loads(job.read_text()) | {"epochs": 1}
    settings["model"] = {"layers": oracle("numbered_optimizers.py", tmp_path), "classes": 10}
    settings["data"] |= {"train_limit": 8, "test_limit": 8}
    (tmp_path / "job.json").write_text(json.dumps(settings))
    work = tmp_path / "work"

    def resume(name, *options, expect=0):
        shutil.rmtree(work, ignore_errors=True)
        start = ["--work-dir", work, "--resume", tmp_path / name, *options]
        return run("elastic-train", tmp_path / "job.json", *start, expect=expect).stderr

    def state(name, *options):
        """The file has finished the job's one epoch, so its state is saved as it was loaded."""
        resume(name, "--epochs-done", 1, *options)
        return export(work, "--optimizer")

    def refusal(name, *options):
        return resume(name, "--epochs-done", 1, *options, expect=2)

    assert "give --epochs-done 2" in resume("named", expect=2)
    expected = read(tmp_path / "expected")
    assert state("one-group") == state("named") == expected
    assert "--optimizer-state in-order" in refusal("by-decay")
    assert state("by-decay", "--optimizer-state", "in-order") == expected
    assert "--optimizer-state zero" in refusal("reversed")
    assert "--optimizer-state zero" in refusal("reversed", "--optimizer-state", "in-order")
    assert "expected in-order or zero" in refusal("reversed", "--optimizer-state", "sorted")
    for name, tensor in state("reversed", "--optimizer-state", "zero").items():
        assert not any(tensor.data) if name.startswith("optimizer/") else tensor == expected[name]
