"""The chart and the plain manifests, under a real control plane and the stand-in kubelet."""

import json
import os
import shutil
import signal
import subprocess

import pytest
from containers import Mount
from control_plane import ApiError, ControlPlane, Namespace, make_certificate
from harness import ROOT
from job_run import Run
from kubelet import Kubelet
from needs import kubernetes_program, program
from network import HUB

CHART = ROOT / "deploy/helm/elastic-train"
PLAIN = ROOT / "deploy/kubernetes"
DRY_RUN = ["apply", "--dry-run=server", "--validate=strict"]

EVERY_OTHER_VALUE = {
    "image": {"repository": "example.org/train", "tag": "1", "pullSecrets": ["registry"]},
    "agents": {
        "gpus": 4,
        "resources": {"limits": {"cpu": 16}},
        "args": ["--max-restarts", "5"],
        "script": ["/app/train.py", "--lr", "0.1", "--fresh"],
        "env": [{"name": "NCCL_DEBUG", "value": "WARN"}],
        "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}],
        "volumeMounts": [{"name": "data", "mountPath": "/data", "readOnly": True}],
        "podAnnotations": {"prometheus.io/scrape": "true"},
        "priorityClassName": "low",
        "nodeSelector": {"pool": "gpu"},
        "tolerations": [{"key": "spot", "operator": "Exists"}],
        "affinity": {"nodeAffinity": {}},
    },
    "storage": {"existingClaim": "runs"},
    "secret": {"existing": "mine"},
    "etcd": {"members": 3, "image": "etcd:3", "className": "ssd", "nodeSelector": {"a": "b"}},
    "networkPolicy": {"httpFrom": [{"namespaceSelector": {"matchLabels": {"team": "watch"}}}]},
    "ipv6": True,
    "userId": None,
}
FEWEST_OBJECTS = {
    "agents": {"count": 1, "min": 1},
    "job": {"existingConfigMap": "mine"},
    "storage": {"mode": "perPod", "className": "local"},
    "etcd": {"existing": {"endpoints": ["http://a:2379", "http://b:2379"]}},
    **{part: {"enabled": False} for part in ("toolbox", "disruptionBudget", "networkPolicy")},
}


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    folder = tmp_path_factory.mktemp("control-plane")
    made = ControlPlane(folder)
    try:
        made.start()
        yield made
    finally:
        made.close()
        shutil.rmtree(folder)


@pytest.fixture
def namespace(plane):
    return Namespace(plane)


@pytest.fixture
def kubelet(namespace, network, scratch):
    program("curl")
    made = Kubelet(namespace, network, scratch)
    yield made
    made.close()


def assert_kept(namespace, claim):
    metadata = namespace.get(f"persistentvolumeclaims/{claim}")["metadata"]
    assert not {"deletionTimestamp", "ownerReferences"} & set(metadata)


def render(namespace, values, name="train", expect=0):
    command = ["template", name, CHART, "--kube-version", "1.31.0", "--values", "-"]
    return namespace.helm(*command, stdin=json.dumps(values), expect=expect)


@pytest.mark.parametrize(
    "values", [{}, EVERY_OTHER_VALUE, FEWEST_OBJECTS], ids=["default", "all", "least"]
)
def test_the_chart_is_valid_and_restricted(namespace, values):
    namespace.kubectl(*DRY_RUN, "-f", "-", stdin=render(namespace, values, "a" * 45))


def test_helm_lint_accepts_the_chart(namespace):
    namespace.helm("lint", "--strict", "--kube-version", "1.31.0", CHART)


def test_spares_do_not_let_all_members_with_disks_of_their_own_be_evicted(namespace):
    values = {"agents": {"count": 4, "min": 2, "max": 2}}
    assert "minAvailable: 2" in render(namespace, values)
    assert "minAvailable: 3" in render(namespace, values | {"storage": {"mode": "perPod"}})


def test_gpus_choose_the_image_the_device_and_the_limit(namespace):
    """The overlay must come to the same pod as the chart."""

    def agent(*source, stdin=None):
        made = json.loads(namespace.kubectl(*DRY_RUN, *source, "-o", "json", stdin=stdin))
        (job,) = (item for item in made["items"] if item["kind"] == "Job")
        (container,) = job["spec"]["template"]["spec"]["containers"]
        return container | {"env": {entry["name"]: entry for entry in container["env"]}}

    chart = agent("-f", "-", stdin=render(namespace, {"agents": {"gpus": 1}}, "elastic-train"))
    assert chart["image"].endswith("-cuda")
    assert chart["env"]["ELASTIC_DEVICE"]["value"] == "cuda"
    assert chart["resources"]["limits"] == {"cpu": "2", "nvidia.com/gpu": "1"}
    assert agent("-k", PLAIN / "cuda") == chart

    rdma = {"capabilities": ["IPC_LOCK", "SYS_NICE"], "resources": {"limits": {"rdma/ib": 1}}}
    manifests = render(namespace, {"agents": {"gpus": 1} | rdma}, "rdma")
    assert "restricted" in namespace.kubectl(*DRY_RUN, "-f", "-", stdin=manifests, expect=1)
    chart = agent("--namespace", "default", "-f", "-", stdin=manifests)
    assert chart["securityContext"]["capabilities"]["add"] == rdma["capabilities"]
    assert chart["resources"]["limits"] == {"cpu": "2", "nvidia.com/gpu": "1", "rdma/ib": "1"}


@pytest.mark.parametrize(
    ("agents", "complaint"),
    [
        ({"env": [{"name": "A", "valeu": "b"}]}, "valeu"),
        ({"volumes": [{"name": "host", "hostPath": {"path": "/data"}}]}, "restricted"),
    ],
)
def test_that_validation_notices_mistakes(namespace, agents, complaint):
    manifests = render(namespace, {"agents": agents})
    assert complaint in namespace.kubectl(*DRY_RUN, "-f", "-", stdin=manifests, expect=1)


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"agents": {"cuont": 4}}, "cuont"),
        ({"agents": {"min": 9, "count": 9}}, "above agents.max"),
        ({"agents": {"count": 1}}, "would never start"),
        ({"agents": {"args": ["--fresh"]}}, "start the job over"),
        ({"agents": {"args": ["--fresh=true"]}}, "start the job over"),
        ({"agents": {"script": ["--grace", "9", "--fresh", "a.py"]}}, "start the job over"),
        ({"etcd": {"existing": {"endpoints": ["a:2379"], "user": "me"}}}, "a:2379 in clear"),
        ({"agents": {"env": [{"name": "ELASTIC_FRESH", "value": "1"}]}}, "start the job over"),
        ({"agents": {"gpus": 8}}, "raise agents.resources"),
        ({"job": {"file": "job.json"}}, "--set-file"),
        ({"job": {"file": "{}"}, "agents": {"script": ["a.py"]}}, "only one of"),
        ({"storage": {"mode": "perPod", "existingClaim": "a"}}, "storage.mode=shared"),
        ({"etcd": {"members": 2}}, "members"),
        ({"etcd": {"existing": {"user": "me"}}}, "etcd.existing.endpoints"),
    ],
)
def test_the_chart_refuses_bad_values(namespace, values, complaint):
    assert complaint in render(namespace, values, expect=1)


def test_the_plain_manifests_and_the_versions_have_not_drifted(tmp_path):
    helm = os.path.dirname(kubernetes_program("helm"))
    variables = os.environ | {"PATH": f"{helm}:{os.environ['PATH']}"}
    subprocess.run([PLAIN / "generate.sh", tmp_path], env=variables, check=True)
    made = {path.name: path.read_text() for path in tmp_path.iterdir()}
    kept = {path.name: path.read_text() for path in (PLAIN / "cpu").iterdir()}
    del kept["kustomization.yaml"]
    assert kept == made, "run deploy/kubernetes/generate.sh"
    assert made["job.json"] == (ROOT / "examples/fashion-mnist.json").read_text()
    version = (ROOT / "CMakeLists.txt").read_text().partition("ElasticTrain VERSION ")[2].split()[0]
    assert f'"elastic-train:{version}"' in made["agents.yaml"]


def test_a_release_grows_loses_a_pod_and_completes(kubelet, namespace, job, reference):
    values = ["--set-file", f"job.file={job}", "--set", "etcd.members=3,agents.count=2"]
    namespace.helm("install", "train", CHART, *values)
    run = Run(kubelet, "train")
    keeper, victim = run.agents(2)
    run.wait_event(keeper, "step", world=2)

    with run.held():
        namespace.helm("upgrade", "train", CHART, "--reuse-values", "--set", "agents.count=3")
        run.wait_event(keeper, "generation", world=3)
    grown = run.wait_event(keeper, "step", world=3)["generation"]

    with run.held():
        run.replace_etcd(members=3)
        (joiner,) = set(run.agents(3)) - {keeper, victim}
        budget = "poddisruptionbudgets/train"
        run.wait_status(budget, lambda s: s["currentHealthy"] == 3, "three ready pods")
        namespace.evict(victim.name)
        with pytest.raises(ApiError, match="disruption budget"):
            namespace.evict(joiner.name)
        victim.container.wait_output("leaving after this step")
    shrunk = run.wait_event(keeper, "step", after=grown, world=2)["generation"]

    with run.held():
        victim.container.wait_exit(75)
        assert joiner.name in run.toolbox().exec("elastic-ctl", "status")
        # The policy lets the toolbox reach etcd, but not the agents. Code 7 is a refusal.
        run.toolbox().exec("curl", f"http://{keeper.address}:9400/healthz", expect=7)
        run.wait_event(keeper, "generation", after=shrunk, world=3)

    ending, status = run.wait_end()
    assert (ending["type"], status["succeeded"], status.get("failed", 0)) == ("Complete", 3, 0)
    assert run.weights("train") == reference
    run.assert_unbroken(keeper)


def test_a_release_takes_new_settings_only_with_a_new_job_and_pauses(
    kubelet, namespace, scratch, job
):
    values = ["--set-file", f"job.file={job}", "--set", "agents.count=1,agents.min=1"]
    namespace.helm("install", "train", CHART, *values)
    run = Run(kubelet, "train")
    (first,) = run.agents(1)
    run.wait_event(first, "step")
    longer = scratch / "longer.json"
    longer.write_text(json.dumps(json.loads(job.read_text()) | {"epochs": 1000}))
    upgrade = ["upgrade", "train", CHART, "--reuse-values", "--set-file", f"job.file={longer}"]
    with run.held():
        assert "immutable" in namespace.helm(*upgrade, expect=1)
        (volume,) = (v["configMap"] for v in first.spec["volumes"] if v["name"] == "job")
        assert namespace.get(f"configmaps/{volume['name']}")["data"]["job.json"] == job.read_text()
    assert run.wait_end()[0]["type"] == "Complete"

    namespace.kubectl("delete", "job", "train")
    namespace.helm(*upgrade)
    (second,) = run.agents(1)
    run.wait_event(second, "step", step=129)

    resize = ["upgrade", "train", CHART, "--reuse-values", "--set"]
    namespace.helm(*resize, "agents.count=0")
    second.container.wait_exit(75)
    kubelet.wait_for(lambda: not kubelet.running("agent"), "the pod's end")
    namespace.helm(*resize, "agents.count=1")
    (third,) = run.agents(1)
    run.wait_event(third, "step")
    assert run.events(third, "step")[0]["step"] == run.events(second, "step")[-1]["step"] + 1

    namespace.helm("uninstall", "train")
    third.container.wait_exit(75)
    last = run.events(third, "step")[-1]["step"]
    assert list(scratch.glob(f"claims/train-work/train/checkpoints/step-{last:08}-*"))
    assert_kept(namespace, "train-work")


def test_a_program_runs_in_place_of_a_job_file(kubelet, namespace):
    script = 'echo "$RANK/$WORLD_SIZE at $MASTER_ADDR"; until [ -e go ]; do sleep 0.05; done'
    values = {"agents": {"count": 2, "script": ["--no-python", "sh", "-c", script]}}
    namespace.helm("install", "train", CHART, "--values", "-", stdin=json.dumps(values))
    run = Run(kubelet, "train")
    pods = run.agents(2)
    kubelet.wait_for(lambda: all(pod.ready for pod in pods), "ready pods")
    run.toolbox().exec("touch", "go")
    assert run.wait_end()[0]["type"] == "Complete"
    (master,) = (pod for pod in pods if "0/2 at" in pod.container.output)
    assert all(f"/2 at {master.address}\n" in pod.container.output for pod in pods)


def test_plain_manifests_stop_and_go_on(kubelet, namespace, scratch, job, reference):
    overlay = scratch / "overlay"
    shutil.copytree(PLAIN / "cpu", overlay)
    shutil.copy(job, overlay / "job.json")
    secret = ["create", "secret", "generic", "elastic-train", "--from-file=secret=/dev/stdin"]
    namespace.kubectl(*secret, stdin="0123456789abcdef" * 4 + "\n")
    namespace.kubectl("apply", "--validate=strict", "-f", overlay / "storage.yaml")
    namespace.kubectl("apply", "--validate=strict", "-k", overlay)
    run = Run(kubelet, "elastic-train")
    pods = run.agents(3)
    first = run.wait_event(pods[0], "step", world=3)["generation"]

    with run.held():
        run.replace_etcd(members=1)
        run.wait_event(pods[0], "generation", after=first, world=3)
        # Unforced, it would first wait for a checkpoint, which held workers cannot write.
        stop = run.toolbox().run(["elastic-ctl", "stop", "--force"])
        for pod in pods:
            pod.container.wait_output("stop")
    stop.wait_exit()
    ending, _ = run.wait_end()
    assert (ending["type"], ending["reason"]) == ("Failed", "PodFailurePolicy")
    assert [pod.container.exit_code for pod in pods] == [3, 3, 3]
    stopped_at = run.events(pods[0], "step")[-1]["step"]

    run.toolbox().exec("elastic-ctl", "resume")
    namespace.kubectl("delete", "job", "elastic-train")
    namespace.kubectl("apply", "-k", overlay)
    pods = run.agents(3)
    assert run.wait_end()[0]["type"] == "Complete"
    assert min(e["step"] for pod in pods for e in run.events(pod, "step")) == stopped_at + 1
    assert run.weights("elastic-train") == reference
    namespace.kubectl("delete", "--wait=false", "-k", overlay)
    assert_kept(namespace, "elastic-train-work")


OWN_ETCD = f"https://{HUB}:2379"


def provide_etcd_credentials(namespace, folder):
    """Returns the chart's values for them."""
    folder.mkdir()
    make_certificate(folder / "tls", HUB)
    files = {"ca.crt": "tls.crt", "tls.crt": "tls.crt", "tls.key": "tls.key"}
    sources = [f"--from-file={key}={folder / name}" for key, name in files.items()]
    namespace.kubectl("create", "secret", "generic", "etcd", *sources, "--from-literal=password=a")
    secrets = dict.fromkeys(("caSecret", "certSecret", "passwordSecret"), "etcd")
    return {"existing": {"endpoints": [OWN_ETCD], "user": "trainer", **secrets}}


def start_own_etcd(start, folder):
    """One outside the cluster, which needs a client certificate."""
    command = ["etcd", "--data-dir=/etcd/data", "--client-cert-auth", "--key-file=/etcd/tls.key"]
    command += ["--cert-file=/etcd/tls.crt", "--trusted-ca-file=/etcd/tls.crt"]
    command += [f"--listen-client-urls={OWN_ETCD}", f"--advertise-client-urls={OWN_ETCD}"]
    command += ["--listen-peer-urls=http://127.0.0.1:2380"]
    start(command, mounts=[Mount(folder, "/etcd")], user=(0, 0))


def test_pods_with_their_own_disks_pause_and_find_them_again(kubelet, namespace, job):
    values = {
        "job": {"file": job.read_text()},
        "agents": {"count": 2, "args": ["--set", "epochs=1000"]},
        "storage": {"mode": "perPod"},
    }
    namespace.helm("install", "train", CHART, "--values", "-", stdin=json.dumps(values))
    run = Run(kubelet, "train")
    pods = run.agents(2)
    run.wait_event(pods[0], "step", world=2)
    resize = ["upgrade", "train", CHART, "--reuse-values", "--set"]
    namespace.helm(*resize, "agents.count=0")
    for pod in pods:
        pod.container.wait_exit(75)
    kubelet.wait_for(lambda: not kubelet.running("agent"), "the pods' end")
    last = max(event["step"] for pod in pods for event in run.events(pod, "step"))

    namespace.helm(*resize, "agents.count=2")
    again, _ = run.agents(2)
    run.wait_event(again, "step")
    assert run.events(again, "step")[0]["step"] == last + 1
    namespace.helm("uninstall", "train")
    for slot in range(2):
        assert_kept(namespace, f"train-work-{slot}")


def test_an_upgrade_does_not_delete_a_job_whose_pods_may_own_their_volumes(namespace):
    namespace.helm("install", "train", CHART)
    upgrade = ["upgrade", "train", CHART, "--set", "storage.mode=perPod"]
    assert "copy the checkpoints out" in namespace.helm(*upgrade, expect=1)


def test_pods_with_their_own_disks_outlast_others_and_only_a_crash_counts(
    kubelet, namespace, start, scratch, job, reference
):
    values = {
        "job": {"file": job.read_text()},
        "agents": {"count": 4, "min": 1},
        "storage": {"mode": "perPod"},
        "etcd": provide_etcd_credentials(namespace, scratch / "etcd"),
    }
    namespace.helm("install", "train", CHART, "--values", "-", stdin=json.dumps(values))
    run = Run(kubelet, "train")
    keeper, crashed, evicted, drained = run.agents(4)
    start_own_etcd(start, scratch / "etcd")  # only now, so that no pod has a head start
    run.wait_event(keeper, "step", world=4)
    with run.held():
        budget = "poddisruptionbudgets/train"
        run.wait_status(budget, lambda s: s["currentHealthy"] == 4, "four ready pods")
        namespace.evict(evicted.name)  # and killed, as at the end of its grace period
        for pod in (evicted, crashed):
            (agent,) = pod.container.named("elastic-agent")
            os.kill(agent, signal.SIGKILL)
            pod.container.wait_exit(137)
        drain = run.toolbox().run(["elastic-ctl", "drain", drained.name])
        drained.container.wait_output("draining")
    drain.wait_exit()
    drained.container.wait_exit(75)

    jobs = [pod.labels["job-name"] for pod in (keeper, crashed, evicted, drained)]
    assert run.wait_end(jobs[0])[0]["type"] == "Complete"
    run.wait_status(f"jobs/{jobs[1]}", lambda status: status.get("failed"), "the crash to count")
    assert [namespace.get(f"jobs/{job}")["status"].get("failed", 0) for job in jobs] == [0, 1, 0, 0]

    earlier = run.toolbox()
    claims = f"toolbox.claims={{{jobs[0].replace('-', '-work-')}}}"
    namespace.helm("upgrade", "train", CHART, "--reuse-values", "--set", claims)
    kubelet.wait_for(lambda: run.toolbox() is not earlier, "a toolbox with that volume")
    run.toolbox().exec("elastic-ckpt", "gather", "/parts/0/train", "whole")
    assert run.weights("whole") == reference
