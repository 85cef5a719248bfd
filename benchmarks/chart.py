"""Plot each job's latest speedup: python -m benchmarks.chart [results.jsonl] [chart.png]."""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure


def plot_speedups(
    results_path: str = "benchmarks/results.jsonl", image_path: str = "benchmarks/results.png"
) -> None:
    """Save a bar chart of the speedups over cca-zoo. Runs with `--baseline` are excluded."""
    records = map(json.loads, Path(results_path).read_text(encoding="utf-8").splitlines())
    speedups = {
        record["job"]: record["ratio"] for record in records if "baseline" not in record["sides"]
    }
    job_names = sorted(speedups, key=speedups.__getitem__)
    ratios = [speedups[name] for name in job_names]
    figure = Figure(figsize=(7, 0.3 * len(job_names) + 1), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(job_names, [ratio - 1 for ratio in ratios], left=1)
    labels = [f"{ratio:.2g}×" if ratio < 10 else f"{ratio:.0f}×" for ratio in ratios]
    axes.bar_label(bars, labels, padding=2, label_type="edge")
    axes.set(xscale="log", xlabel="speedup over the peer's fastest configuration")
    axes.set_xlim(min(1, *ratios) / 2, 2 * max(1, *ratios))
    axes.xaxis.set_major_formatter("{x:g}")
    figure.savefig(image_path, dpi=100)


if __name__ == "__main__":
    plot_speedups(*sys.argv[1:])
