"""What --accept-changes lets through is also applied."""

from harness import local_events, run
from tensors import export


def test_a_new_rate_applies_from_the_next_step(tmp_path, job):
    tiny = ["data.train_limit=8", "data.test_limit=8", "schedule.name=constant"]
    command = ["elastic-train", job, "--work-dir", tmp_path, *(f"--set={each}" for each in tiny)]
    run(*command, "--set", "epochs=1")
    before = export(tmp_path)
    run(*command, "--set", "optimizer.lr=0", "--accept-changes")
    assert [event["lr"] for event in local_events(tmp_path)("step")] == [0.05, 0]
    assert export(tmp_path) == before
