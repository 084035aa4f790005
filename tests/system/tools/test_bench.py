"""The benchmarks still run. Their figures are not judged here."""

import json
import re
import runpy
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from harness import BIN, PATIENCE_S, ROOT, environment
from network import may_create_namespaces
from oracles import PYTHON, needs_pytorch


def run_quickly(suite, results, prefix=()):
    command = [*prefix, PYTHON, ROOT / "bench/compare.py", "--quick", "--build", BIN.parent, suite]
    command += ["--results", results]
    return subprocess.run(
        command, capture_output=True, text=True, env=environment(), timeout=PATIENCE_S
    )


@needs_pytorch
@pytest.mark.slow
@pytest.mark.parametrize(
    ("suite", "comparisons"), [("growth", 2), ("memory", 1), ("exchange", 1), ("jpeg", 2)]
)
def test_a_suite_runs_and_fills_the_table(tmp_path, suite, comparisons):
    result = run_quickly(suite, tmp_path)
    assert result.returncode == 0, result.stderr
    assert len(re.findall(r"ratio to .*: [\d.]+", result.stdout)) == comparisons
    table = (tmp_path / "performance.md").read_text()
    assert re.match(r"Measured on \d+ cores of .*PyTorch \d", table)
    assert table.count(f"\n| `{suite}` |") == comparisons


def over_shaped_links(suite, results):
    """The samples of each of its comparisons."""
    if not may_create_namespaces():
        pytest.skip("cannot create network namespaces")
    result = run_quickly(suite, results)
    assert result.returncode == 0, result.stderr
    comparisons = json.loads((results / f"{suite}.json").read_text())["comparisons"]
    assert (results / "performance.md").read_text().count(f"\n| `{suite}` |") == len(comparisons)
    return [comparison["samples"] for comparison in comparisons]


@needs_pytorch
@pytest.mark.slow
def test_the_interfaces_count_the_bytes_that_ddp_is_known_to_send(tmp_path):
    (samples,) = over_shaped_links("bytes", tmp_path)
    assert samples["DDP over Gloo"] == [pytest.approx(4, rel=0.25)]
    assert samples["DDP with its bf16 hook"] == [pytest.approx(2, rel=0.25)]
    assert samples["Elastic Train"][0] >= 4


@needs_pytorch
@pytest.mark.slow
@pytest.mark.parametrize(("suite", "comparisons"), [("peaks", 6), ("join-1g", 1)])
def test_a_node_joins_over_shaped_links(tmp_path, suite, comparisons):
    found = over_shaped_links(suite, tmp_path)
    assert [samples["Elastic Train"][0] > 0 for samples in found] == [True] * comparisons


@needs_pytorch
def test_a_suite_says_that_it_may_not_make_namespaces(tmp_path):
    nobody = ["unshare", "--user"]
    if subprocess.run([*nobody, "true"], capture_output=True).returncode:
        pytest.skip("cannot create a user namespace")
    result = run_quickly("step-1g", tmp_path, nobody)
    assert result.returncode == 1
    assert "need the right to make network namespaces" in result.stderr
    assert "Traceback" not in result.stderr


def test_the_calculated_figures_agree_with_a_case_worked_by_hand():
    names = runpy.run_path(str(ROOT / "bench/calculate.py"))
    model = names["Model"]("1B", parameters=1e9, wide=1e8)
    assert names["ddp_sent_bytes"](model, 8) == 7e9
    assert names["our_sent_bytes"](model, 8) == 7.35e9
    assert names["our_sent_bytes"](model, 1) == 0
    assert names["sending_s"](7e9, 400) == 0.14
    assert names["ddp_device_bytes"](model) == 16e9
    assert names["our_device_bytes"](model) == 24.048e9
    assert names["holder_share_bytes"](model, 8) == 1.5e9
    assert names["join_bytes_a_step"](model) == 3e9
    assert names["backlog_bytes"](model) == 12e9


def test_the_manual_has_the_calculated_tables():
    tables = subprocess.check_output([sys.executable, ROOT / "bench/calculate.py"], text=True)
    assert tables in (ROOT / "docs/performance.md").read_text()
    too_large = [line.split()[1] for line in tables.splitlines() if "does not fit" in line]
    assert too_large == ["7B"]


def render(expression):
    """With `rows`: a time, in which we are ahead of the best peer, and a rate."""
    samples = {"Elastic Train": [1, 2, 9], "slow": [8], "<quick>": [3]}
    rows = [["time", "ms", samples, False, ["a note"]], ["rate", "images/s", samples, True]]
    script = (
        "import json, sys, harness, plot, report;"
        "rows = [harness.Comparison(*row) for row in json.load(sys.stdin)];"
        f"print({expression})"
    )
    return subprocess.check_output(
        [sys.executable, "-c", script], cwd=ROOT / "bench", input=json.dumps(rows), text=True
    )


def test_the_plot_and_the_table_compare_with_the_best_peer():
    texts = [
        shape.text for shape in ElementTree.fromstring(render("plot.draw(rows)")) if shape.text
    ]
    assert texts[-4:] == ["time: <quick>", "1.50", "rate: slow", "0.25"]
    lines = render("report.table('a machine', {'s': rows})").splitlines()
    assert "| `s` | time | 2 ms (1.5 to 5.5) | <quick> | 3 ms | 1.50 | 3, 1 |" in lines
    assert "| `s` | rate | 2 images/s (1.5 to 5.5) | slow | 8 images/s | 0.25 | 3, 1 |" in lines
    assert "- time: a note." in lines
