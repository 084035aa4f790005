"""Bounds what a step asks of a GPU, by the mock's counts, and has the real cuDNN plan for one."""

import csv
import re
from collections import Counter

import pytest
from harness import BIN, ROOT, run, trace_of

pytestmark = [pytest.mark.needs("cuda"), pytest.mark.slow]

# An H100: its memory, 60% of its tensor cores' peak in bf16, and a copy from pinned memory.
MEMORY_BYTES_PER_MS, FLOPS_PER_MS, UPLOAD_BYTES_PER_MS = 3.0e9, 0.6 * 989e9, 50e6
TRANSFORMS = '[{"op": "resize", "size": 224}, {"op": "normalize", "mean": 0.3, "std": 0.4}]'
IMAGE_BYTES = 256 * 3 * 224 * 224
RESNET = {
    "model.name": "resnet50",
    "model.channels": 3,
    "model.classes": 1000,
    "precision": "bf16",
    "epochs": 1,
    "batch.global": 256,
    "batch.micro": 256,
    "data.train_limit": 3 * 256,
    "data.test_limit": 256 + 200,
    "data.train_transforms": TRANSFORMS,
    "data.test_transforms": TRANSFORMS,
    "checkpoint.every_steps": 0,
}
OPTIONS = [word for key, value in RESNET.items() for word in ("--set", f"{key}={value}")]
COUNTING = {"CUDA_DOUBLE_COSTS": 1, "CUDA_DOUBLE_MEMORY": 80 << 30}
WAITS = ("cudaStreamSynchronize", "cudaEventSynchronize")


@pytest.fixture
def device():
    return "cuda"


@pytest.fixture
def calls(job, made_once):
    def make(folder):
        command = ["elastic-train", job, "--work-dir", folder / "work", *OPTIONS]
        run(*command, CUDA_DOUBLE_TRACE=folder / "trace", **COUNTING)

    return trace_of(made_once("resnet50-costs", make) / "trace")


@pytest.fixture
def step(calls):
    """The second, from one upload of images to the next. The first records the graphs."""
    starts = [i for i, call in enumerate(calls) if call[2:] == ["pinned>device", str(IMAGE_BYTES)]]
    return calls[starts[1] : starts[2]]


def test_the_floor_of_resnet_50_is_at_most_36_ms_for_256_images(step):
    """Each kernel takes the longer of its bytes and its arithmetic, and nothing overlaps."""
    times = Counter()
    for _, _, name, moved, flops in (call for call in step if call[0] == "cost"):
        times[name] += max(int(moved) / MEMORY_BYTES_PER_MS, int(flops) / FLOPS_PER_MS)
    uploaded = sum(int(call[3]) for call in step if call[2:3] == ["pinned>device"])
    times["uploads"] = uploaded / UPLOAD_BYTES_PER_MS
    print(f"{times.total():.1f} ms:", {name: round(ms, 2) for name, ms in times.most_common()})
    assert uploaded == IMAGE_BYTES + 256 * 4
    # 4.09 G multiply-adds an image, in three passes, but for the stem's input gradient.
    flops = sum(int(call[4]) for call in step if call[0] == "cost")
    assert flops == pytest.approx(256 * 2 * (3 * 4.09e9 - 0.118e9), rel=0.01)
    assert times.total() <= 36


def test_a_step_of_resnet_50_has_few_launches_and_few_waits(step):
    names = Counter(call[0] for call in step)
    print(names)
    launches = {name: n for name, n in names.items() if re.match("el_launch|cudnn|cublas", name)}
    # Of its 270 sums, a launch takes up to 68.
    assert launches.keys() == {
        f"el_launch_{k}" for k in ("scale", "accumulate", "convert", "update")
    }
    assert launches["el_launch_accumulate"] <= 7
    assert launches["el_launch_convert"] == launches["el_launch_update"] == 4
    assert names["cuGraphLaunch"] <= 4
    assert names["cudaMemsetAsync"] <= 3
    assert names["cost"] <= 750
    # For the images, a slot for the labels, the peaks and the loss.
    assert sum(names[wait] for wait in WAITS) <= 4
    assert not [name for name in names if re.search("alloc|Free|Create|Capture|Instant", name)]


def test_a_dry_run_counts_what_is_allocated_on_the_gpu(job, calls):
    report = run("elastic-train", job, *OPTIONS, "--dry-run", **COUNTING).stdout
    mib = {name: float(size) for name, size in re.findall(r"//   (.*?) +([\d.]+) MiB", report)}
    sizes = [int(call[2]) for call in calls if call[0] == "cudaMalloc"]
    assert mib["workspace of cuDNN and others"] > 100
    # The workspace grows in a few steps, and the optimizer has a lane of its own.
    assert mib["total"] == pytest.approx(sum(sizes) / 2**20, abs=48)


@pytest.mark.slow_in_asan
def test_the_real_cudnn_has_a_deterministic_plan_for_every_convolution():
    table = run(BIN.parent / "tests/cudnn_engines", ROOT / "tests/gpu/h100.json", "--all").stdout
    rows = list(csv.DictReader(table.splitlines()))
    counts = Counter((row["precision"], row["pass"]) for row in rows)
    assert len(counts) == 9
    assert min(counts.values()) == max(counts.values()) > 100
    assert {row["tensor_cores"] for row in rows if row["precision"] == "fp32"} == {"0"}
    assert max(int(row["workspace"]) for row in rows if row["precision"] == "bf16") < 256 << 20
