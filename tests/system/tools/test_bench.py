"""The benchmarks still run. Their figures are not judged here."""

import json
import re
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from harness import BIN, PATIENCE_S, ROOT, environment
from oracles import PYTHON, needs_pytorch


@needs_pytorch
@pytest.mark.slow
@pytest.mark.parametrize(
    ("suite", "comparisons"), [("growth", 2), ("memory", 1), ("exchange", 1), ("jpeg", 2)]
)
def test_a_suite_runs_and_fills_the_table(tmp_path, suite, comparisons):
    command = [PYTHON, ROOT / "bench/compare.py", "--quick", "--build", BIN.parent, suite]
    command += ["--results", tmp_path]
    result = subprocess.run(
        command, capture_output=True, text=True, env=environment(), timeout=PATIENCE_S
    )
    assert result.returncode == 0, result.stderr
    assert len(re.findall(r"ratio to .*: [\d.]+", result.stdout)) == comparisons
    table = (tmp_path / "performance.md").read_text()
    assert re.match(r"Measured on \d+ cores of .*PyTorch \d", table)
    assert table.count(f"\n| `{suite}` |") == comparisons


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
