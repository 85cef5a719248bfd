"""Tests that the benchmark harness runs without cca-zoo. They assert nothing about timings."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def run_benchmarks(*arguments):
    command = [sys.executable, "-m", "benchmarks", *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def test_baseline_with_the_same_interpreter_gives_the_same_quality(tmp_path):
    output_path = tmp_path / "results.jsonl"
    result = run_benchmarks(
        "cca_small", "--repeats", "1", "--baseline", sys.executable, "--output", output_path
    )
    assert result.returncode == 0, result.stderr
    sides = json.loads(output_path.read_text())["sides"]
    assert list(sides) == ["covary", "baseline"]
    assert 1 < sides["covary"]["quality"] < 2  # the sum of two strong correlations
    assert sides["baseline"]["quality"] == pytest.approx(sides["covary"]["quality"])
