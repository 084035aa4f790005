"""Choosing a device, and training the ConvNet on the CUDA path over the double."""

import json
import shutil
from pathlib import Path

import pytest
from harness import (
    DOUBLE_LIBRARY,
    DOUBLE_MODULES,
    checkpoints,
    exported,
    local_events,
    run,
    trace_of,
)

SHORT = ["--set", "epochs=1", "--set", "data.train_limit=198", "--set", "data.test_limit=8"]
pytestmark = pytest.mark.needs("cuda")


@pytest.fixture
def device():
    return "cuda"


def train(job, work, *options, **variables):
    return run("elastic-train", job, "--work-dir", work, *options, **variables)


def losses(work):
    return [event["loss"] for event in local_events(work)("step")]


@pytest.mark.parametrize("program", ["elastic-train", "elastic-agent"])
@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"ELASTIC_MODULE_PATH": "", "CUDA_VISIBLE_DEVICES": ""}, ("NVIDIA driver", "no GPU")),
        ({"ELASTIC_MODULE_PATH": "/nowhere"}, ("this build has no CUDA support",)),
        ({"CUDA_DOUBLE_GPUS": 0}, ("the NVIDIA driver sees no GPU",)),
        ({"CUDA_VISIBLE_DEVICES": "7"}, ('no GPU within CUDA_VISIBLE_DEVICES="7"',)),
        ({"CUDA_DOUBLE_CAPABILITY": 70}, ("compute capability 7.0",)),
    ],
)
def test_without_a_gpu_cuda_is_refused_and_auto_says_why(tmp_path, job, program, variables, cause):
    command = [program, job, "--work-dir", tmp_path / "work", *SHORT]
    refusal = run(*command, "--device", "cuda", expect=2, **variables).stderr
    assert any(text in refusal for text in cause)
    assert not (tmp_path / "work").exists()
    output = run(*command, **variables).stderr
    assert output.count("computing on the CPU") == 1
    assert ("warning" in output) == ("CUDA_DOUBLE_CAPABILITY" in variables)
    assert refusal.partition("cannot use CUDA: ")[2] in output


@pytest.mark.parametrize("program", ["elastic-train", "elastic-agent"])
def test_a_failed_gpu_is_no_reason_to_use_the_cpu(tmp_path, job, program):
    command = [program, job, "--work-dir", tmp_path / "work", *SHORT]
    refusal = run(*command, expect=2, CUDA_DOUBLE_FAULTS="cudaGetDeviceCount@1=error").stderr
    assert "GPU or its driver has failed" in refusal
    assert "--device cpu" in refusal
    assert not (tmp_path / "work").exists()


def test_a_gpus_run_goes_on_on_the_cpu_only_if_asked(tmp_path, job):
    options = ["--work-dir", tmp_path / "work", *SHORT, "--set", "schedule.name=constant"]
    options += ["--set", "data.train_limit=8"]
    run("elastic-train", job, *options)
    options += ["--set", "epochs=2"]
    for program in ("elastic-train", "elastic-agent"):
        assert "was on a GPU" in run(program, job, *options, expect=2, CUDA_DOUBLE_GPUS=0).stderr
    run("elastic-train", job, *options, "--device", "cpu")
    assert len(losses(tmp_path / "work")) == 2


def test_a_gpu_without_its_libraries_is_a_warning(tmp_path, job):
    modules = shutil.copytree(DOUBLE_MODULES, tmp_path / "modules")
    (modules / "cuda-ops.so").write_bytes(b"not a library")
    variables = {"ELASTIC_MODULE_PATH": modules, "LD_LIBRARY_PATH": DOUBLE_LIBRARY}
    output = train(job, tmp_path / "work", "--check", **variables).stderr
    assert "warning: computing on the CPU, although there is a GPU" in output
    assert str(modules / "cuda-ops.so") in output


def test_only_gpu_workers_load_cuda(cluster):
    def loads_cuda(pid):
        return "cuda" in Path(f"/proc/{pid}/maps").read_text().replace(str(cluster.folder), "")

    for options, expected in ((["--device", "cpu"], False), ([], True)):
        node = cluster.start("--nodes", 3, "--allow-unlike", *options, ELASTIC_JOIN_TIMEOUT=0)
        node.wait_output("waiting")
        assert not loads_cuda(node.process.pid)
        assert loads_cuda(node.worker_pids[0]) == expected


def test_a_node_has_one_worker_for_each_visible_gpu(cluster, reference):
    node = cluster.start(CUDA_DOUBLE_GPUS=4, CUDA_VISIBLE_DEVICES="3,0,1")
    node.wait_exit()
    assert node.output.count("computing with CUDA: found 3 GPUs") == 1
    assert len(node.worker_pids) == 3
    # NCCL refuses two ranks on one GPU.
    assert [event["via"] for event in node.events("communicator")] == ["nccl"]
    assert len(node.events("step", world=3)) == 32
    assert exported(cluster.work) == reference


def test_workers_that_share_a_gpu_fall_back_to_tcp(cluster, reference):
    nodes = [cluster.start("--nodes", 2, NCCL_HOSTID="one machine") for _ in range(2)]
    for node in nodes:
        node.wait_exit()
        assert "slower than NCCL: two workers share a GPU" in node.output
        assert [event["via"] for event in node.events("communicator")] == ["tcp"]
    assert exported(cluster.work) == reference


def test_cpu_and_gpu_workers_train_together_and_keep_equal_replicas(cluster):
    on_gpu, on_cpu = (
        cluster.start("--nodes", 2, "--allow-unlike", "--device", name) for name in ("cuda", "cpu")
    )
    on_gpu.wait_exit()
    on_cpu.wait_exit()
    assert "both CPU and GPU workers" in on_gpu.output
    assert on_cpu.events("mixed_numerics")
    assert on_gpu.events("finished")[0]["digest"] == on_cpu.events("finished")[0]["digest"]


@pytest.mark.parametrize(("first", "second"), [("cpu", "cuda"), ("cuda", "cpu")])
def test_a_checkpoint_moves_between_devices(tmp_path, job, first, second):
    """Weights and momentum both arrive, or the losses would part by far more than rounding."""
    options = [*SHORT, "--set", "schedule.name=constant", "--set", "epochs=2"]
    stays, moves = tmp_path / "stays", tmp_path / "moves"
    train(job, stays, *options, "--device", first)
    train(job, moves, *options, "--device", first, "--set", "epochs=1")
    train(job, moves, *options, "--device", second)
    assert local_events(moves)("restored", source="checkpoint", step=3)
    assert losses(moves) == pytest.approx(losses(stays), rel=1e-5)
    assert exported(moves) != exported(stays)
    # A finished job is loaded onto the device and read back for its digest.
    train(job, stays, *options, "--device", second)
    assert len({event["digest"] for event in local_events(stays)("finished")}) == 1


def test_a_save_beside_training_holds_its_own_step(tmp_path, job):
    options = [*SHORT, "--set", "schedule.name=constant"]
    train(job, tmp_path / "short", *options)
    train(
        job, tmp_path / "long", *options, "--set", "epochs=2", "--set", "checkpoint.every_steps=3"
    )
    assert exported(checkpoints(tmp_path / "long")[0]) == exported(tmp_path / "short")


def test_tf32_changes_the_bits_on_a_gpu_only(tmp_path, job):
    def weights(name, device, precision):
        train(job, tmp_path / name, *SHORT, "--device", device, "--set", f"precision={precision}")
        return exported(tmp_path / name)

    assert weights("a", "cuda", "tf32") == weights("b", "cuda", "tf32")
    assert exported(tmp_path / "a") != weights("c", "cuda", "fp32")
    assert losses(tmp_path / "a") == pytest.approx(losses(tmp_path / "c"), rel=1e-3)
    assert weights("d", "cpu", "tf32") == weights("e", "cpu", "fp32")
    manifest = json.loads((checkpoints(tmp_path / "a")[-1] / "manifest.json").read_text())
    assert all(part in manifest["run"]["numerics"] for part in ("sm_90", "cuDNN 9", "tf32"))


def test_bf16_repeats_its_bits(tmp_path, job):
    options = [*SHORT, "--device", "cuda", "--set", "precision=bf16"]
    train(job, tmp_path / "a", *options)
    train(job, tmp_path / "b", *options)
    train(job, tmp_path / "c", *options, "--set", "precision=tf32")
    assert exported(tmp_path / "a") == exported(tmp_path / "b") != exported(tmp_path / "c")
    assert losses(tmp_path / "a") == pytest.approx(losses(tmp_path / "c"), rel=1e-2)
    manifest = json.loads((checkpoints(tmp_path / "a")[-1] / "manifest.json").read_text())
    assert "bf16" in manifest["run"]["numerics"]


ODD_LAYERS = [
    {"name": "stem", "op": "conv", "channels": 5, "size": 1, "stride": 2},
    {"name": "fixed", "op": "batch_norm"},
    {"name": "x", "op": "relu"},
    {"name": "twice", "op": "add", "inputs": ["x", "x"]},
    {"name": "norm", "op": "batch_norm"},
    {"op": "add", "inputs": ["norm", "twice"]},
    {"name": "y", "op": "relu"},
    {"name": "drop", "op": "dropout", "p": 0.3},
    {"op": "concat", "inputs": ["drop", "x", "y"]},
    {"op": "global_avg_pool"},
    {"op": "batch_norm"},
    {"op": "relu"},
    {"op": "linear"},
]


def test_graphs_are_replayed_to_the_same_bits_through_a_join_a_kill_and_repeats(
    tmp_path, job, cluster
):
    model = {"name": None, "layers": ODD_LAYERS, "freeze": ["fixed"]}
    options = ["--set", json.dumps({"model": model, "precision": "bf16"})]
    options += ["--set", "schedule.name=constant", "--set", "data.test_limit=20"]
    elastic = [*options, "--nodes", "1:3", "--set", "epochs=100000"]
    elastic += ["--set", "cross_check_every=2", "--set", "model.recompute=true"]
    first = cluster.start(*elastic)
    first.wait_event("evaluation")
    others = [cluster.start(*elastic) for _ in range(2)]
    for _ in range(4):
        first.wait_training(3)
    others[0].kill()
    for _ in range(4):
        first.wait_training(2)
    together = {event["step"]: event["loss"] for event in first.events("step")}
    assert len(first.worker_pids) == len(others[1].worker_pids) == 1
    cluster.close()
    train(job, tmp_path / "alone", *options, "--set", f"epochs={max(together) // 16 + 1}")
    assert together.items() <= dict(enumerate(losses(tmp_path / "alone"), 1)).items()


def test_bf16_is_refused_on_a_gpu_without_it(tmp_path, job):
    options = [*SHORT, "--device", "cuda", "--set", "precision=bf16"]
    output = train(job, tmp_path, *options, expect=2, CUDA_DOUBLE_CAPABILITY=75).stderr
    assert "bf16, which needs compute capability 8.0, but GPU 0 (CUDA double) has 7.5" in output


def test_lack_of_device_memory_names_the_remedy(tmp_path, job):
    options = [*SHORT, "--set", "batch.global=1000", "--set", "data.train_limit=1000"]
    memory = {"CUDA_DOUBLE_MEMORY": 100 << 20}
    output = train(job, tmp_path, *options, "--set", "batch.micro=1000", expect=1, **memory).stderr
    assert "out of GPU memory" in output
    assert "lower batch.micro (now 1000)" in output
    train(job, tmp_path, *options, "--set", "batch.micro=100", **memory)


def test_an_engine_that_refuses_gives_way_to_the_next_that_suits(tmp_path, job):
    """Of the mock's engines for fp32, the first refuses anyway, and the third is its fallback."""
    train(job, tmp_path / "a", *SHORT, CUDA_DOUBLE_FAULTS="cudnnBackendFinalize@2=error")
    faults = "cudnnBackendFinalize@1+=error"
    refusal = train(job, tmp_path / "b", *SHORT, expect=2, CUDA_DOUBLE_FAULTS=faults)
    assert "layer conv1: cuDNN has no deterministic engine" in refusal.stderr


def test_images_that_cannot_stay_bytes_travel_as_floats_to_the_same_bits(tmp_path, job):
    def trained(name, last):
        steps = (
            f'[{{"op": "pad", "pixels": 2}}, {{"op": "normalize", "mean": 0.3, "std": 0.4}}{last}]'
        )
        options = [
            "--set",
            f"data.train_transforms={steps}",
            "--set",
            f"data.test_transforms={steps}",
        ]
        train(job, tmp_path / name, *SHORT, *options, CUDA_DOUBLE_TRACE=tmp_path / f"{name}-trace")
        names = {call[0] for call in trace_of(tmp_path / f"{name}-trace")}
        return losses(tmp_path / name), "el_launch_scale" in names

    as_bytes, as_floats = trained("a", ""), trained("b", ', {"op": "center_crop", "size": 18}')
    assert as_bytes == (as_floats[0], True)
    assert not as_floats[1]


def test_a_step_allocates_nothing_and_waits_only_at_its_end(tmp_path, job):
    options = [*SHORT, "--set", "data.train_limit=396", "--set", "checkpoint.every_steps=1"]
    train(job, tmp_path / "work", *options, CUDA_DOUBLE_TRACE=tmp_path / "trace")
    calls = trace_of(tmp_path / "trace")
    updates = [i for i, call in enumerate(calls) if call[0] == "el_launch_update"]
    compute = calls[updates[0]][1]
    steady = calls[updates[len(updates) // 3] : updates[-1]]
    assert not [c for c in steady if any(word in c[0] for word in ("alloc", "Free", "Create"))]

    # From a micro-batch's graph to its last sum, the host only queues work.
    names = [c[0] for c in steady if c[0] != "cudaStreamQuery" or c[1] == compute]
    marks = {
        "cuGraphLaunch": "(",
        "el_launch_accumulate": "+",
        "el_launch_convert": ".",
    }
    waits = {"cudaStreamSynchronize", "cudaEventSynchronize", "cudaStreamQuery"}
    story = "".join("w" if name in waits else marks.get(name, "") for name in names)
    assert story.count("(") == story.count("(++") > 0
    # Between micro-batches it waits for free slots to upload into, but never for the stream.
    # In each of the window's three steps, it waits for the peaks, the review and the loss.
    assert names.count("cudaStreamSynchronize") == 3 * 3

    copies = {(c[2], c[1] == compute) for c in steady if c[0] == "cudaMemcpyAsync"}
    assert copies == {
        ("pinned>device", False),  # the images
        ("pinned>device", True),  # their labels
        ("device>pinned", False),
        ("device>pageable", True),  # the peaks, the review's counts and the loss
    }


@pytest.mark.parametrize("action", ["error", "sticky"])
@pytest.mark.slow
def test_no_failed_call_goes_unnoticed(tmp_path, job, action):
    """Fails each kind of call at its first use and in the middle of its uses."""
    options = [*SHORT, "--set", "data.train_limit=24", "--set", "batch.global=8"]
    options += ["--set", "checkpoint.every_steps=1", "--device", "cuda"]
    train(job, tmp_path / "reference", *options, CUDA_DOUBLE_TRACE=tmp_path / "trace")
    names = [call[0] for call in trace_of(tmp_path / "trace")]
    faults = {f"{n}@{at}={action}" for n in names for at in (1, (names.count(n) + 1) // 2)}
    assert len(faults) > 50
    for fault in sorted(faults):
        work = tmp_path / fault
        result = train(job, work, *options, expect=None, CUDA_DOUBLE_FAULTS=fault)
        assert result.returncode in (0, 1, 2), fault + result.stderr
        assert "Sanitizer" not in result.stderr
        if result.returncode != 0:
            assert "error: " in result.stderr
            train(job, work, *options)
        assert exported(work) == exported(tmp_path / "reference"), fault
