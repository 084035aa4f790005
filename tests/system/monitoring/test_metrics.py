"""The CSV of each rank, the text log and the TensorBoard file."""

import csv
import json
import os
import re
import shutil
import signal
import subprocess

import pytest
from catch_ups import STEPS, VARIABLES, CatchUp
from harness import (
    BIN,
    PATIENCE_S,
    ROOT,
    checkpoints,
    exported,
    local_events,
    on_both_devices,
    processes_naming,
    run,
    wait_for,
)
from needed_tools import TENSORBOARD

needs_tensorboard = pytest.mark.needs("tensorboard")
TINY = ("--set", "data.train_limit=70", "--set", "data.test_limit=8")


def rows(work, rank=0):
    with (work / f"metrics/rank-{rank}.csv").open() as file:
        return list(csv.DictReader(file))


def assert_clean_curves(finished, *works):
    """Each has every step of the undisturbed run once, in order, and with that run's values."""
    script = ROOT / "tests/oracle/read_tensorboard.py"
    command = [TENSORBOARD, script, *(work / "tensorboard" for work in works)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S)
    assert result.returncode == 0, result.stderr
    steps, tests = local_events(finished)("step"), local_events(finished)("evaluation")
    expected = {f"train/{name}": [(e["step"], e[name]) for e in steps] for name in ("loss", "lr")}
    expected["train/top1"] = [(int(row["step"]), float(row["top1"])) for row in rows(finished)]
    for name in ("loss", "top1", "top5"):
        expected[f"test/{name}"] = [(event["step"], event[name]) for event in tests]
    for curves in json.loads(result.stdout):
        assert curves.keys() == expected.keys()
        for tag, points in curves.items():
            numbers, values, times = zip(*points, strict=True)
            assert list(numbers) == [step for step, _ in expected[tag]], tag
            assert list(values) == pytest.approx([value for _, value in expected[tag]], rel=1e-5)
            assert list(times) == sorted(times)
            assert times[0] > 1e9


@on_both_devices
def test_the_csv_and_the_log_tell_what_the_events_do(finished, device):
    steps, table = local_events(finished)("step"), rows(finished)
    assert [(int(row["epoch"]), int(row["batch"])) for row in table] == [
        (epoch, batch) for epoch in (1, 2) for batch in range(1, 17)
    ]
    for row, event in zip(table, steps, strict=True):
        samples = 10 if event["epoch_end"] else 66
        assert (float(row["loss"]), float(row["lr"])) == (event["loss"], event["lr"])
        assert 0 <= float(row["top1"]) <= float(row["top5"]) <= 100
        speed = samples / float(row["batch_time_s"])
        assert float(row["samples_per_s"]) == pytest.approx(speed, rel=0.01, abs=0.1)
        assert row["gpu_utilization"] == ""
        assert int(row["memory_reserved"]) > 1e6 if device == "cpu" else not row["memory_reserved"]
    assert float(table[-2]["top1"]) > 25

    log = (finished / "logs/local.log").read_text()
    lines = re.findall(r"step (\d+)  loss ([\d.]+)", log)
    assert lines == [(str(e["step"]), f"{e['loss']:.4f}") for e in steps[9::10]]
    assert re.findall(r"epoch (\d)/2  trained in [\d.]+ s\n", log) == ["1", "2"]
    tests = local_events(finished)("evaluation")
    best = max(tests, key=lambda event: event["top1"])
    verdict = f"best {best['top1']:.2f}% in epoch {best['step'] // 16}\n"
    assert f"samples 100  best {tests[0]['top1']:.2f}% in epoch 1\n" in log
    assert log.endswith(f"finished after step 32  {verdict}")


@pytest.mark.parametrize("device", ["cuda"])
def test_a_gpus_figures_come_from_nvml_by_its_bus_id(tmp_path, job):
    for name in ("libcuda.so.1", "libnvidia-ml.so.1"):
        shutil.copy(BIN.parent / "tests/libdriver_stand_in.so", tmp_path / name)
    run("elastic-train", job, *TINY, "--work-dir", tmp_path, LD_LIBRARY_PATH=tmp_path)
    found = {(row["gpu_utilization"], row["memory_reserved"]) for row in rows(tmp_path)}
    assert found == {("87", str(87 << 26))}


def test_outputs_can_be_turned_off_and_fresh_moves_them_aside(tmp_path, job):
    run("elastic-train", job, *TINY, "--work-dir", tmp_path)
    (tmp_path / "logs/mine.log").touch()
    off = ("metrics.csv=false", "metrics.tensorboard=false", "metrics.log_every_steps=0")
    options = [word for setting in off for word in ("--set", setting)]
    run("elastic-train", job, *TINY, *options, "--work-dir", tmp_path, "--fresh")
    (earlier,) = (tmp_path / "earlier").iterdir()
    for name in ("metrics", "tensorboard"):
        assert any((earlier / name).iterdir())
        assert not (tmp_path / name).exists()
    assert (tmp_path / "logs/mine.log").exists()
    log = (tmp_path / "logs/local.log").read_text()
    assert log.count("finished") == 1
    assert "images/s" not in log


@pytest.mark.parametrize(
    "trouble", ["full", "no folder", pytest.param("frozen", marks=pytest.mark.slow)]
)
def test_a_bad_disk_for_metrics_costs_only_a_warning(tmp_path, job, trouble):
    if trouble == "no folder":
        (tmp_path / "tensorboard").touch()
        said = "Not a directory; training goes on"
    else:
        (tmp_path / "metrics").mkdir()
        table = tmp_path / "metrics/rank-0.csv"
        table.symlink_to("/dev/full") if trouble == "full" else os.mkfifo(table)
        said = "No space left on device; training goes on" if trouble == "full" else "is too slow"
    result = run("elastic-train", job, *TINY, "--work-dir", tmp_path)
    assert result.stderr.count(said) == 1
    assert local_events(tmp_path)("finished")[0]["step"] == 4


@needs_tensorboard
def test_one_curve_through_a_failover_and_a_restore(cluster, finished):
    options = ("--nodes", "2:3", "--heartbeat-timeout", 3600)
    cluster.hold_after(10)
    first, second = cluster.start_group(2, *options)
    # It dies after a commit that it alone could have plotted.
    order = first.arm("step-voted hang")
    cluster.hold_after(31)
    wait_for(lambda: not order.exists(), "the fault")
    first.kill()
    third = cluster.start(*options)
    second.wait_until(lambda: second.step > 17, "the second epoch")
    for node in (second, third):
        node.signal_all(signal.SIGKILL)
        node.kill()
    wait_for(lambda: not processes_naming(cluster.work), "the workers to end")
    for newer in checkpoints(cluster.work)[1:]:
        shutil.rmtree(newer)
    run("elastic-train", cluster.job, "--work-dir", cluster.work)
    assert local_events(cluster.work)("step")[0]["step"] < second.step
    assert_clean_curves(finished, cluster.work)
    assert {row["world"] for row in rows(cluster.work, 1)} == {"2"}
    log = (cluster.work / f"logs/{third.name}.log").read_text()
    assert f"from step {third.events('step')[0]['step']} with 2 workers on 2 nodes" in log


@needs_tensorboard
def test_a_learner_has_the_steps_that_it_has_replayed(cluster, finished, reference):
    cluster.variables |= VARIABLES | {"ELASTIC_BUCKET_BYTES": 1 << 18}
    options = ("--nodes", "1:2", "--set", "checkpoint.every_steps=0")
    cluster.hold_after(3)
    donor = cluster.start(*options)
    donor.wait_event("step", step=3)
    catch_up = CatchUp(cluster, donor, *options)
    cluster.hold_after(12)
    catch_up.release()
    learner, steps = catch_up.learner, catch_up.learnt()
    assert len(steps) == STEPS
    learner.wait_event("step", step=12)
    donor.kill()
    shutil.rmtree(cluster.work / "tensorboard")
    cluster.release()
    learner.wait_exit()
    assert exported(cluster.work) == reference
    assert_clean_curves(finished, cluster.work)
    losses = [(row["step"], row["loss"]) for row in rows(finished)]
    assert [(row["step"], row["loss"]) for row in rows(cluster.work, 1)] == losses[
        steps[0] - 1 : 12
    ]


@needs_tensorboard
@pytest.mark.slow
def test_a_latecomer_on_its_own_disk_has_the_whole_curve(cluster, etcd, finished, reference):
    etcd.start_empty()
    cluster.variables["ELASTIC_SECRET"] = "the same on every node"
    options = ("--etcd", etcd.url, "--job-id", "j", "--set", "checkpoint.replicas=2")
    options += ("--nodes", "2:3", "--heartbeat-timeout", 3600)
    disks = cluster.folder / "disks"

    def join(name):
        cluster.work = disks / name
        return cluster.start(*options, name=name)

    cluster.hold_after(10)
    lost, survivor = join("a"), join("b")
    lost.wait_event("step", step=3)
    lost.kill()
    cluster.release()
    latecomer = join("c")
    cluster.work = disks
    for node in (survivor, latecomer):
        node.wait_exit()
    assert latecomer.events("step")[0]["step"] > 3
    assert exported(disks / "c") == reference
    assert_clean_curves(finished, disks / "b", disks / "c")
