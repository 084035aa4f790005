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
def test_a_suite_runs(suite, comparisons):
    command = [PYTHON, ROOT / "bench/compare.py", "--quick", "--build", BIN.parent, suite]
    result = subprocess.run(
        command, capture_output=True, text=True, env=environment(), timeout=PATIENCE_S
    )
    assert result.returncode == 0, result.stderr
    assert len(re.findall(r"Elastic Train is [\d.,]+ times as good", result.stdout)) == comparisons


def test_the_plot_compares_with_the_best_peer_and_marks_a_miss():
    samples = {"Elastic Train": [1, 2, 9], "slow": [8], "<quick>": [3]}
    rows = [["time", "ms", samples, False, goal] for goal in (1.5, 1.6, None)]
    script = (
        "import json, sys, harness, plot;"
        "print(plot.draw([harness.Comparison(*row) for row in json.load(sys.stdin)]))"
    )
    drawing = subprocess.check_output(
        [sys.executable, "-c", script], cwd=ROOT / "bench", input=json.dumps(rows), text=True
    )
    shapes = list(ElementTree.fromstring(drawing))
    assert [shape.text for shape in shapes if shape.text][-4:] == ["time: <quick>", "1.50"] * 2
    bars = [shape.get("fill") for shape in shapes if shape.get("height") == "11"]
    assert bars == ["#2a7ab0", "#d9822b"]
