"""Steps that are out of the ordinary on one rank, and are no fault."""

import time

import pytest
from harness import assert_unbroken, exported, local_events, on_both_devices, wait_for


@on_both_devices
def test_an_infinite_loss_on_one_rank_is_recorded_as_null_by_all(toy):
    toy.configure(epochs=2, infinite_loss_at=50)
    nodes = [toy.start("--nodes", 2) for _ in range(2)]
    for node in nodes:
        node.wait_exit()
    reference = toy.reference(2)
    assert exported(toy.work) == exported(reference)
    for kind in ("step", "evaluation"):
        expected = {event["step"]: event["loss"] for event in local_events(reference)(kind)}
        for node in nodes:
            losses = {event["step"]: event["loss"] for event in node.events(kind)}
            assert losses == expected | {50: None}


@pytest.mark.parametrize("device", ["cuda"])
def test_nccls_deadline_does_not_run_while_a_rank_is_at_work(toy):
    deadline_s = 2
    toy.variables["ELASTIC_NCCL_TIMEOUT"] = deadline_s
    toy.configure(epochs=1)
    own_gate = toy.folder / "own-gate"
    own_gate.write_text("3")
    nodes = [toy.start("--nodes", 2), toy.start("--nodes", 2, TOY_GATE=own_gate)]
    nodes[0].wait_event("step", step=3)
    held = time.monotonic()
    wait_for(lambda: time.monotonic() - held > deadline_s + 1, "the deadline to pass")
    own_gate.unlink()
    for node in nodes:
        node.wait_exit()
        assert_unbroken(node)
        assert [event["via"] for event in node.events("communicator")] == ["nccl"]
