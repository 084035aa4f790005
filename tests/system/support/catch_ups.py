"""Brings a catch-up about, and holds it still."""

import time

from harness import wait_for

STEPS = 4  # of a catch-up that nothing ends early
VARIABLES = {"ELASTIC_BUCKET_BYTES": 32768, "ELASTIC_JOIN_PAUSE_MS": 0}


def give_order(cluster, name, order):
    draft = cluster.folder / "draft.order"
    draft.write_text(order)
    return draft.replace(cluster.folder / str(name))


def wait_struck(cluster, pid):
    """Waits until that worker has run into an order, and forgets all that have."""
    struck = cluster.folder / "struck"
    wait_for(lambda: struck.exists() and str(pid) in struck.read_text().split(), "a fault point")
    struck.unlink()


class CatchUp:
    """Starts a joiner, and stops `donor` as the first step of the catch-up begins.

    The group must be waiting at the cluster's gate. It takes a step or two more before the join.
    """

    def __init__(self, cluster, donor, *options, **variables):
        self.cluster, self.donor, self.worker = cluster, donor, donor.worker_pids[-1]
        began = time.monotonic()
        first_piece = give_order(cluster, donor.process.pid, "recovery-copying block")
        self.order = donor.arm("catching-up block")
        self.learner = cluster.start(*options, **variables)
        self.generation = self.learner.wait_event("generation")["generation"]
        donor.wait_event("generation", generation=self.generation)
        cluster.release()
        wait_struck(cluster, self.worker)
        # The group holds this piece's time against the last step's, which has waited at the gate.
        time.sleep(0.2 + (time.monotonic() - began) / 4)
        first_piece.unlink()
        wait_struck(cluster, self.worker)

    def advance(self):
        """To the donor's next round."""
        voted = give_order(self.cluster, self.donor.process.pid, "step-voted block")
        self.order.unlink()
        wait_struck(self.cluster, self.worker)
        self.order = self.donor.arm("catching-up block")
        voted.unlink()
        wait_struck(self.cluster, self.worker)

    def learn_a_step(self):
        """Or two, unless the toy computes the first of them twice."""
        for _ in range(2):
            self.advance()
        self.learner.wait_event("learning")

    def release(self):
        self.order.unlink()

    def learnt(self):
        """Waits until the learner is level; returns the steps that it has followed as one."""
        level = self.learner.wait_event("restored", generation=self.generation)
        steps = [e["step"] for e in self.learner.events("learning", generation=self.generation)]
        assert steps == list(range(level["step"] - len(steps) + 1, level["step"] + 1))
        return steps
