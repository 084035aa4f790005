"""A worker that says it is busy is waited for, however long that takes."""

import os
import signal

import pytest
from harness import assert_unbroken


@pytest.mark.slow
def test_a_busy_worker_outlasts_the_hang_timeout_and_a_regroup(toy, tmp_path):
    flag, options = tmp_path / "busy", ("--nodes", "2:3", "--hang-timeout", 3)
    busy = toy.start(*options, TOY_BUSY=flag)
    waiting, hung = toy.start(*options), toy.start(*options)
    for node in (busy, waiting, hung):
        node.wait_training(3)
    flag.touch()
    busy.wait_output("the toy is busy")
    # It falls silent later than the busy one, so its end shows that the timeout has passed.
    os.kill(hung.worker_pids[0], signal.SIGSTOP)
    assert "made no progress" in hung.wait_event("worker_exited")["reason"]
    hung.wait_until(lambda: len(hung.worker_pids) == 2, "a new worker")
    flag.unlink()
    hung.wait_training(3)
    for node in (busy, waiting):
        assert_unbroken(node)
        assert len(node.worker_pids) == 1
    toy.check_against_reference()
