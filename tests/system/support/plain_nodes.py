"""Agents that run scripts/plain.py."""

import json

from harness import SCRIPTS, Scripted, wait_for


class Plain(Scripted):
    def __init__(self, folder):
        self.notes = folder / "work/notes"
        self.notes.mkdir(parents=True)
        super().__init__(folder, SCRIPTS / "plain.py", self.notes)

    def note(self, node):
        """The environment of the node's newest worker, once that has met the others."""
        pids = node.worker_pids
        path = self.notes / f"{pids[-1] if pids else None}.json"
        return json.loads(path.read_text()) if path.exists() else None

    def running(self, nodes, world=None, starts=None):
        """Waits until these nodes' workers have met, and returns their environments."""

        def met(node):
            if starts and len(node.worker_pids) < starts:
                return None
            note = self.note(node)
            return note if note and int(note["WORLD_SIZE"]) == (world or len(nodes)) else None

        return [node.wait_until(lambda n=node: met(n), "its workers to meet") for node in nodes]

    def group(self, count, *options, **variables):
        """Starts nodes, and returns them by rank once they run."""
        nodes = [self.start(*options, **variables) for _ in range(count)]
        ranks = [int(note["RANK"]) for note in self.running(nodes)]
        return [nodes[ranks.index(rank)] for rank in range(count)]

    def order(self, text, node=None):
        draft = self.notes / "order.new"
        draft.write_text(text)
        draft.replace(self.notes / f"{node.worker_pids[-1] if node else 'all'}.order")

    def signal_of(self, pid):
        path = self.notes / f"{pid}.signal"
        return wait_for(lambda: path.exists() and path.read_text(), "the worker to be signalled")

    def finish(self, *nodes):
        self.order("finish")
        for node in nodes:
            node.wait_exit()
