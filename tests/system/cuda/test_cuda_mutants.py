"""Breaks the product's CUDA code on purpose, one line at a time, to show that the double notices.

tests/double has a test of each rule on its own. These show that the rules reach the real code.
"""

import json
import pickle
import shlex
import shutil
import subprocess
from typing import NamedTuple

import pytest
from harness import BIN, DOUBLE_LIBRARY, DOUBLE_MODULES, ROOT, TOY_BIN, checkpoints, exported, run

pytestmark = [pytest.mark.slow, pytest.mark.needs("cuda")]

BUILD = BIN.parent
OPS, SUMS, NCCL = "trainer/backend/cuda/", "trainer/core/sum/cuda/", "trainer/comm/cuda/"
SHORT = ["--set", "epochs=1", "--set", "data.train_limit=198", "--set", "data.test_limit=8"]
SHORT += ["--set", "checkpoint.every_steps=1", "--set", "batch.micro=32"]
COMMUNICATOR = NCCL + "communicator.c"
SUITES = {
    "operations": [BUILD / "tests/test_backend_cuda"],
    "sums": [BUILD / "tests/test_device", "cuda"],
}
WRONG, CRASH = "a wrong answer", "a segmentation fault"


@pytest.fixture
def device():
    return "cuda"


class Mutant(NamedTuple):
    file: str
    old: str
    new: str
    symptom: str  # a rule of the double's, WRONG or CRASH
    scenario: str = "alone"


# fmt: off
MUTANTS = {
    "the host reads device memory": Mutant(
        OPS + "backend.c", "EL_CUDA_TRY(el_cuda_copy(",
        "memcpy(host, from, bytes); EL_CUDA_TRY(el_cuda_copy(", CRASH),
    "compute does not wait for the images": Mutant(
        OPS + "image_feed.c", "cuEventSynchronize(feed->arrived)", "0", WRONG),
    "images overwrite those that are still in use": Mutant(
        OPS + "image_feed.c", "cuStreamWaitEvent(feed->stream, feed->emptied[turn], 0)", "0", WRONG,
        "many"),
    "a pinned slot is reused too early": Mutant(
        OPS + "upload_ring.c", "cuEventSynchronize(ring->emptied[slot])", "0", WRONG, "operations"),
    "a matrix is not transposed": Mutant(
        OPS + "linear.c", "CUBLAS_OP_N, CUBLAS_OP_T, i, o, n", "CUBLAS_OP_N, CUBLAS_OP_N, i, o, n",
        WRONG),
    "the filter is flipped": Mutant(
        OPS + "engines.c", "CUDNN_CROSS_CORRELATION", "CUDNN_CONVOLUTION", WRONG, "operations"),
    "cuBLAS uses TF32 unasked": Mutant(
        OPS + "linear.c", "precision == EL_TF32", "precision != EL_BF16", WRONG, "operations"),
    "cuDNN uses TF32 unasked": Mutant(
        OPS + "engines.c", "return precision == EL_FP32;", "return false;", WRONG, "operations"),
    "cuBLAS may sum in bf16": Mutant(
        OPS + "lane.c", "CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION", "CUBLAS_DEFAULT_MATH",
        "math-type", "operations"),
    "cuDNN may sum in bf16": Mutant(
        OPS + "engines.c", "note == CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION", "false",
        "math-type"),
    "a convolution is not deterministic": Mutant(
        OPS + "engines.c", "note == CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC", "false", "determinism"),
    "a kernel overruns": Mutant(
        OPS + "transpose.c", "(uint32_t)op->spec.batch", "(uint32_t)op->spec.batch + 100000",
        "bounds"),
    "cuDNN gets no stream": Mutant(
        OPS + "lane.c", "cudnnSetStream(lane->dnn, stream)", "CUDNN_STATUS_SUCCESS",
        "default-stream"),
    "a gradient lies in cuDNN's workspace": Mutant(
        OPS + "convolution.c", "scratch + gradient_offset(op)", "scratch", "overlap"),
    "a workspace is misaligned": Mutant(
        OPS + "lane.c", "lane->blas_workspace, EL_BLAS_WORKSPACE_BYTES)",
        "(char *)lane->blas_workspace + 4, EL_BLAS_WORKSPACE_BYTES / 2)", "alignment"),
    "memory is freed under queued work": Mutant(
        OPS + "image_feed.c", "cuEventRecord(feed->emptied[turn], feed->compute.stream)",
        "cuMemFree_v2((uintptr_t)feed->buffers[turn])", "free-in-use"),
    "a graph lacks the libraries' work": Mutant(
        OPS + "recorder.c", "el_cuda_lane_use_stream(lane, lane->capturing, err)",
        "(lane->queue.stream = lane->capturing, EL_OK)", WRONG),
    "a capture waits": Mutant(
        OPS + "recorder.c", "status = work(user, err);",
        "status = el_cuda_wait(&lane->queue, err);", "capture"),
    "new memory is taken for zero": Mutant(
        "trainer/cuda/queue.c", "stream, memory, 0, bytes)", "stream, memory, 0, 1)", WRONG),
    "a download is not waited for": Mutant(
        OPS + "backend.c", '"downloading");\n    return el_cuda_wait(&lane->queue, err);',
        '"downloading"); return EL_OK;', WRONG, "operations"),
    "a save does not wait for the update": Mutant(
        SUMS + "device.c", "el_cuda_order(self->queue.stream,", "el_cuda_order(self->gpu->fetches,",
        WRONG, "sums"),
    "a save does not wait for its bytes": Mutant(
        SUMS + "device.c", "if (idle) return EL_OK;", "return EL_OK;", WRONG, "sums"),
    "a leading dimension is short": Mutant(
        OPS + "linear.c", "CUBLAS_OP_N ? m : k", "CUBLAS_OP_N ? m : k - 1", "shape"),
    "a block is too large": Mutant(
        "trainer/cuda/queue.c", "1, 1, EL_BLOCK_THREADS,", "1, 1, 2048,", "launch"),
    "the saver's thread sets no GPU": Mutant(
        SUMS + "device.c", "EL_TRY(enter(self, err));\n    for (;;)", "for (;;)", "current-gpu"),
    "pinned memory is freed as device memory": Mutant(
        "trainer/cuda/queue.c", "cuMemFreeHost(memory)", "cuMemFree_v2((uintptr_t)memory)", "free"),
    "a stream is destroyed twice": Mutant(
        SUMS + "device.c", "el_cuda_stream_destroy(gpu->fetches);",
        "el_cuda_stream_destroy(gpu->main.queue.stream);", "handle"),
    "an initialisation blocks": Mutant(
        COMMUNICATOR, "config.blocking = 0", "config.blocking = 1", "nccl-blocking", "group"),
    "a config is not initialised": Mutant(
        COMMUNICATOR, "= EL_NCCL_DEFAULT_CONFIG", "= {0}", "nccl-config", "group"),
    "NCCL_COMM_BLOCKING is left alone": Mutant(
        NCCL + "variables.c", 'unsetenv("NCCL_COMM_BLOCKING") == 0', "true",
        "nccl-environment", "group"),
    "an id is used again": Mutant(
        COMMUNICATOR, "el_nccl_id id;\n    EL_TRY(", "static el_nccl_id id; static int "
        "uses; if (!uses++) EL_TRY(", "nccl-id-reuse", "group"),
    "a collective does not wait for the initialisation": Mutant(
        COMMUNICATOR, "EL_TRY(el_comm_finish(&self->base, wait, err));", "",
        "nccl-in-progress", "group"),
    "the stream is asked before the call is on it": Mutant(
        COMMUNICATOR, "EL_TRY(is_settled(self, done, err));", "if (!strstr(self->call, "
        '"Init")) return el_cuda_is_idle(self->nccl->queue.stream, done, err); '
        "EL_TRY(is_settled(self, done, err));", "blocking", "group"),
    "the host blocks on a collective": Mutant(
        COMMUNICATOR, "el_cuda_is_idle(self->nccl->queue.stream, done, err)",
        "el_cuda_wait(&self->nccl->queue, err)", "blocking", "group"),
    "gradients are summed as floats": Mutant(
        COMMUNICATOR, ": EL_NCCL_UINT64;", ": 8;", "nccl-float-sum", "group"),
    "an all-gather is not properly in place": Mutant(
        COMMUNICATOR, " + self->links->rank * chunk_bytes", "", "nccl-overlap", "group"),
    "ranks disagree about the root": Mutant(
        COMMUNICATOR, "(int)root", "(int)self->links->rank", "nccl-disagreement", "group"),
    "a handle is used after its abort": Mutant(
        COMMUNICATOR, "(void)el_cuda_wait(", "(void)ncclCommAbort(self->handle); "
        "(void)el_cuda_wait(", "nccl-handle", "group"),
    "a sum is applied without the vote": Mutant(
        "trainer/core/job.c", "EL_TRY(el_job_vote(job, ballot, task->sums->count, err));",
        "(void)el_job_vote(job, ballot, task->sums->count, err);", WRONG, "group"),
    "a fence is not signalled": Mutant(
        SUMS + "device.c", "cuEventRecord(fence, self->queue.stream)", "0", WRONG,
        "sums"),
    "a fence holds up the wrong stream": Mutant(
        SUMS + "device.c", "cuStreamWaitEvent(self->queue.stream,",
        "cuStreamWaitEvent(self->gpu->main.queue.stream,", WRONG, "sums"),
    "a bucket does not wait for its last addend": Mutant(
        "trainer/core/sum/arrivals.c", "queue->await_fence(queue, arrivals->items[index].fence);",
        "", WRONG, "overlap"),
    "the fallback copies on the caller's stream": Mutant(
        "trainer/core/group/staged.c", ".device = device->side", ".device = device", WRONG,
        "overlap"),
    "the last bucket is not waited for": Mutant(
        "trainer/core/group/exchange.c", "return el_device_wait(exchange->queue, err);",
        "return EL_OK;", WRONG, "overlap"),
    "NCCL runs on the caller's stream": Mutant(
        SUMS + "device.c", "gpu->side.queue, host", "gpu->main.queue, host", WRONG, "group"),
}
# fmt: on


def build(mutant, folder):
    """Links the mutated file in front of the real one; returns the variables that select it."""
    source = (ROOT / mutant.file).read_text()
    assert source.count(mutant.old) == 1
    (folder / "mutant.c").write_text(source.replace(mutant.old, mutant.new))
    commands = json.loads((BUILD / "compile_commands.json").read_text())
    (command,) = (c["command"] for c in commands if c["file"].endswith("/" + mutant.file))
    words = shlex.split(command)
    words = [
        *words[: words.index("-o")],
        "-w",
        "-o",
        folder / "mutant.o",
        "-c",
        folder / "mutant.c",
    ]
    subprocess.run(words, cwd=BUILD, check=True)

    modules = shutil.copytree(DOUBLE_MODULES, folder / "modules")
    if "cuda" not in mutant.file:
        target, output = "lib/libelastic.so.0", modules / "libelastic.so.0"
        target = str((BUILD / target).resolve().relative_to(BUILD))
    else:
        output = modules / (
            "cuda-sums.so" if mutant.file.startswith((SUMS, NCCL)) else "cuda-ops.so"
        )
        target = f"tests/double-modules/{output.name}"
    steps = run(shutil.which("ninja"), "-C", BUILD, "-t", "commands", target).stdout
    words = shlex.split(steps.splitlines()[-1].split("&&")[1])
    at = words.index("-o")
    words[at + 1 : at + 2] = [output, folder / "mutant.o"]
    subprocess.run(words, cwd=BUILD, check=True)
    return {"ELASTIC_MODULE_PATH": modules, "LD_LIBRARY_PATH": f"{modules}:{DOUBLE_LIBRARY}"}


def play(scenario, job, work, **variables):
    """The program's result, and the weights of its first and last checkpoints if it succeeded."""
    if scenario in SUITES:
        return run(*SUITES[scenario], expect=None, **variables), None
    command = ["elastic-train", job, "--work-dir", work, *SHORT, "--device", "cuda"]
    if scenario == "many":  # micro-batches, between two waits for the GPU
        command += ["--set", "batch.micro=8"]
    if scenario == "overlap":
        # Two of the toy's workers, which share a GPU, and send a layer while they compute the next.
        job = work.with_name("toy.json")
        job.write_text(json.dumps({"epochs": 1, "layers": 2, "layer_seconds": 0.002}))
        command = [TOY_BIN / "elastic-agent", job, "--work-dir", work, "--nproc-per-node", 2]
        command += ["--nodes", 1, "--max-restarts", 0]
        variables |= {"ELASTIC_BUCKET_BYTES": 1 << 16}
    if scenario == "group":
        # One of two workers fails the second step's last collective, so the other gets garbage.
        command = ["elastic-agent", *command[1:], "--max-restarts", 0, "--grace", 1]
        variables |= {"CUDA_DOUBLE_GPUS": 2, "NCCL_COMM_BLOCKING": 1}
        variables |= {"CUDA_DOUBLE_FAULTS": "ncclAllGather@4=error", "CUDA_DOUBLE_ONCE": work}
        command += ["--nodes", 1, "--set", "checkpoint.every_steps=0"]
    result = run(*command, expect=None, **variables)
    if result.returncode != 0:
        return result, None
    return result, [exported(checkpoints(work)[i]) for i in (0, -1)]


def play_unbroken(scenario, job, made_once):
    def make(folder):
        result, weights = play(scenario, job, folder / "work")
        assert result.returncode == 0, result.stderr
        (folder / "weights").write_bytes(pickle.dumps(weights))

    return pickle.loads((made_once(f"unbroken-{scenario}", make) / "weights").read_bytes())


@pytest.mark.parametrize("name", MUTANTS)
def test_the_double_notices(tmp_path, job, made_once, name):
    mutant = MUTANTS[name]
    expected = play_unbroken(mutant.scenario, job, made_once)
    result, weights = play(mutant.scenario, job, tmp_path / "work", **build(mutant, tmp_path))
    output = result.stdout + result.stderr
    if mutant.symptom == CRASH:
        assert result.returncode == -11, output
    elif mutant.symptom != WRONG:
        assert f"CUDA double: rule {mutant.symptom}:" in output
    elif mutant.scenario in SUITES:
        assert "[  FAILED  ]" in output
    else:
        noticed = "gave a NaN" in output or "the replicas differ" in output
        assert noticed or weights not in (None, expected), output
