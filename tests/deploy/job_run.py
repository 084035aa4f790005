"""What a test sees of a Kubernetes Job and its pods, and what it does to them."""

import functools
from types import SimpleNamespace

from containers import frozen
from harness import EventLog, assert_unbroken


class Run:
    def __init__(self, kubelet, name):
        self.kubelet, self.namespace, self.name = kubelet, kubelet.namespace, name
        self.logs = {}

    def agents(self, count):
        def found():
            pods = self.kubelet.running("agent")
            return len(pods) == count and pods

        return self.kubelet.wait_for(found, f"{count} running agents")

    def toolbox(self):
        return self.kubelet.wait_for(lambda: self.kubelet.running("toolbox"), "the toolbox")[-1]

    def events(self, pod, kind, **fields):
        (work,) = (mount.source for mount in pod.mounts if mount.target == "/work")
        path = work / self.name / f"events/{pod.name}.jsonl"
        return self.logs.setdefault(path, EventLog(path, from_start=True))(kind, **fields)

    def wait_event(self, pod, kind, after=0, **fields):
        def found():
            ended = pod.container.exit_code is not None
            events = [e for e in self.events(pod, kind, **fields) if e["generation"] > after]
            assert events or not ended, pod.container.output
            return events

        return self.kubelet.wait_for(found, f"{kind} {fields} on {pod.name}")[-1]

    def assert_unbroken(self, pod):
        events = functools.partial(self.events, pod)
        pids = [event["pid"] for event in events("worker_started")]
        assert_unbroken(SimpleNamespace(events=events, worker_pids=pids))

    def held(self):
        containers = [pod.container for pod in self.kubelet.running("agent")]
        return frozen([pid for c in containers for pid in c.named("elastic-train")])

    def replace_etcd(self, members):
        """Evicts one of its pods, and waits until the next, at another address, is ready."""

        def ready():
            return {pod for pod in self.kubelet.running("etcd") if pod.ready}

        self.kubelet.wait_for(lambda: len(ready()) == members, "a ready etcd")
        if members > 1:
            budget = f"poddisruptionbudgets/{self.name}-etcd"
            self.wait_status(budget, lambda status: status["disruptionsAllowed"], "etcd's budget")
        old = min(ready(), key=lambda pod: pod.name)
        self.namespace.evict(old.name)
        self.kubelet.wait_for(lambda: len(ready() - {old}) == members, "etcd's new pod")

    def wait_status(self, path, condition, what):
        def found():
            status = self.namespace.get(path)["status"]
            return condition(status) and status

        return self.kubelet.wait_for(found, what)

    def wait_end(self, job=None):
        """Returns the Job's last condition, and its status."""

        def endings(status):
            return [c for c in status.get("conditions", []) if c["type"] in ("Complete", "Failed")]

        status = self.wait_status(f"jobs/{job or self.name}", endings, "the Job's end")
        return endings(status)[0], status

    def weights(self, source):
        toolbox = self.toolbox()
        toolbox.exec("elastic-ckpt", "export", source, "/tmp/model.safetensors")
        return (toolbox.folder / "tmp/model.safetensors").read_bytes()
