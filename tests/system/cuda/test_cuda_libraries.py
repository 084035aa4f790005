"""What the modules ask of NVIDIA's libraries, and of which versions."""

import re
import shutil
from pathlib import Path

import pytest
from harness import BIN, DOUBLE_LIBRARY, DOUBLE_MODULES, ROOT, run, trace_of
from network import may_create_namespaces

pytestmark = pytest.mark.needs("cuda")

REAL_MODULES = BIN.parent / "lib/elastic-train"
PTX = ROOT / "trainer/core/sum/cuda/kernels.ptx"


@pytest.fixture
def device():
    return "cuda"


@pytest.fixture
def toy(toy):
    toy.variables |= {"CUDA_DOUBLE_TRACE": toy.folder / "trace"}
    return toy


def calls_of(node, *names):
    calls = trace_of(node.log.with_name("trace"), node.worker_pids[0])
    return [call for call in calls if call[2:] and call[0] in names]


def from_toolkit(variable):
    cache = (BIN.parent / "CMakeCache.txt").read_text()
    return Path(re.search(f"^{variable}:FILEPATH=(.*)", cache, re.MULTILINE)[1])


def test_the_real_modules_find_every_symbol_in_nvidias_libraries(tmp_path):
    """The toolkit has a library with the driver's symbols."""
    (tmp_path / "libcuda.so.1").symlink_to(from_toolkit("CUDA_cuda_driver_LIBRARY"))
    needs = {"probe": "cudart", "sums": "cuda nccl", "ops": "cuda cudart cublas cudnn"}
    for module, libraries in needs.items():
        path = REAL_MODULES / f"cuda-{module}.so"
        found = run("/usr/bin/ldd", "--function-relocs", path, LD_LIBRARY_PATH=tmp_path)
        assert not re.search("undefined|not found|_stub", found.stdout + found.stderr)
        for name in ("cuda", "cudart", "nccl", "cublas", "cudnn", "cuda_double"):
            assert (f"lib{name}.so" in found.stdout) == (name in libraries.split())


@pytest.mark.parametrize("architecture", [75, 90, 120])
def test_the_ptx_assembles_and_rounds_as_the_host_does(tmp_path, architecture):
    ptxas = from_toolkit("CUDAToolkit_NVCC_EXECUTABLE").with_name("ptxas")
    run(ptxas, f"--gpu-name=sm_{architecture}", "--warning-as-error", PTX, "-o", tmp_path / "out")
    # An operation that names its rounding is never fused with another.
    arithmetic = set(
        re.findall(r"\b(?:add|sub|mul|div|fma|mad|cvt)\.\S*f(?:32|64)\S*", PTX.read_text())
    )
    assert arithmetic == {
        "cvt.f64.f32",
        "cvt.rn.f32.f64",
        "cvt.rn.f64.s64",
        "cvt.rni.s64.f64",
        "mul.rn.f64",
    }


def test_the_real_sums_take_whichever_driver_and_nccl_they_find(toy):
    modules = shutil.copytree(DOUBLE_MODULES, toy.folder / "modules")
    shutil.copy(REAL_MODULES / "cuda-sums.so", modules)
    for name in ("libcuda.so.1", "libnccl.so.2"):
        (modules / name).symlink_to(DOUBLE_LIBRARY / "libcuda_double.so")
    toy.variables |= {"ELASTIC_MODULE_PATH": modules, "CUDA_DOUBLE_DRIVER": 12000}
    toy.variables |= {"LD_LIBRARY_PATH": f"{modules}:{DOUBLE_LIBRARY}", "CUDA_DOUBLE_NCCL": 22703}
    nodes = [toy.start("--nodes", 2) for _ in range(2)]
    nodes[0].wait_training(2)
    assert [event["via"] for event in nodes[0].events("communicator")] == ["nccl"]
    toy.check_against_reference()


def test_a_driver_from_before_cuda_12_is_refused(tmp_path, job):
    command = ["elastic-train", job, "--work-dir", tmp_path / "work", "--device", "cuda"]
    refusal = run(*command, expect=2, CUDA_DOUBLE_DRIVER=11080).stderr
    assert "the NVIDIA driver supports CUDA 11.8, but 12.0 is needed" in refusal


def test_with_an_old_nccl_the_gpus_sum_and_tcp_carries(toy):
    nodes = [toy.start("--nodes", 2, CUDA_DOUBLE_NCCL=22105) for _ in range(2)]
    nodes[0].wait_training(2)
    assert "NCCL is older than 2.27" in nodes[0].output + nodes[1].output
    assert not calls_of(nodes[0], "ncclCommInitRankConfig")
    toy.check_against_reference()


def test_our_defaults_for_nccl_give_way_to_its_variables_and_its_files(toy):
    config = toy.folder / "nccl.conf"
    config.write_text("# NCCL_RUNTIME_CONNECT=1\r\nNCCL_SOCKET_IFNAME==ib0\r\n")
    usual = toy.start("--nodes", 2)
    tuned = toy.start("--nodes", 2, NCCL_CONF_FILE=config, NCCL_NVLS_ENABLE=1)
    usual.wait_training(2)
    assert calls_of(usual, "ncclCommInitRankConfig")[0][2:] == ["=lo", "0", "0"]
    assert calls_of(tuned, "ncclCommInitRankConfig")[0][2:] == ["unset", "1", "0"]


def test_a_file_that_nccl_does_not_read_leaves_our_defaults(toy):
    (toy.folder / ".nccl.conf").write_text("NCCL_NVLS_ENABLE=1\n")
    nodes = [toy.start("--nodes", 2, HOME=toy.folder) for _ in range(2)]
    nodes[0].wait_training(2)
    assert calls_of(nodes[0], "ncclCommInitRankConfig")[0][2:] == ["=lo", "0", "0"]


@pytest.mark.parametrize(("interface", "expected"), [("near", "=near"), ("lo", "unset")])
def test_nccl_gets_the_interface_of_the_nodes_address_if_peers_can_reach_it(
    cluster, interface, expected
):
    """Routed networks keep a host's address on `lo`, of which NCCL would take 127.0.0.1."""
    if not may_create_namespaces():
        pytest.skip("needs the right to create network namespaces")
    script = "ip link add near type veth peer name far && ip link set near up && ip link set lo up"
    script += f' && ip address add 10.9.8.7/32 dev {interface} && exec "$@"'
    prefix = ["unshare", "--net", "sh", "-c", script, "sh"]
    cluster.variables |= {"CUDA_DOUBLE_TRACE": cluster.folder / "trace"}
    options = ["--advertise-addr", "10.9.8.7", "--set", "epochs=1000"]
    node = cluster.start(*options, prefix=prefix, CUDA_DOUBLE_GPUS=2)
    node.wait_event("step", world=2)
    assert calls_of(node, "ncclCommInitRankConfig")[0][2] == expected


@pytest.mark.parametrize(("mib", "expected"), [("", 256 << 20), (3, 3 << 20)])
def test_a_lone_worker_holds_memory_for_nccl_and_makes_room_before_it_starts(toy, mib, expected):
    def count_reserves(node):
        return [call[2] for call in calls_of(node, "cudaMalloc")].count(str(expected))

    toy.variables |= {"ELASTIC_NCCL_RESERVE_MIB": mib}
    first = toy.start("--nodes", "1:2")
    first.wait_training(1)
    assert count_reserves(first) == 1
    assert "toy: making room" not in first.output

    joiner = toy.start("--nodes", "1:2")
    first.wait_training(2)
    assert "toy: making room" in first.output
    assert count_reserves(joiner) == 0
    names = [call[0] for call in trace_of(toy.folder / "trace", first.worker_pids[0])]
    assert "cudaFree" in names[: names.index("ncclCommInitRankConfig")][-10:]

    joiner.kill()
    first.wait_training(1)
    assert count_reserves(first) == 2


@pytest.mark.parametrize("world", [2, 3])
def test_no_collective_of_the_sums_is_misaligned(cluster, world):
    """The network's tensors have odd sizes, so some start at odd places, and span buckets."""
    cluster.variables |= {"CUDA_DOUBLE_TRACE": cluster.folder / "trace"}
    options = ["--set", "model.classes=2003", "--set", "epochs=1000"]
    node = cluster.start(*options, CUDA_DOUBLE_GPUS=world, ELASTIC_BUCKET_BYTES=1 << 20)
    node.wait_event("step", step=3)
    calls = calls_of(node, "ncclReduceScatter", "ncclAllGather")
    roll_call, *sums = (call[2:] for call in calls[:-1])
    assert roll_call == ["misaligned", "1"]
    assert len(sums) > 20
    assert {alignment for alignment, _ in sums} == {"aligned"}
