"""The figures of an experiment. Importing this module requires matplotlib."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from covary.experiments.config import ExperimentConfig, FigureConfig, ResultTableConfig, RowConfig
from covary.experiments.experiment import Experiment
from covary.experiments.records import Result
from covary.serialization.atomic import write_atomically

# Nine markers cycle against matplotlib's ten colours, which gives 90 distinct styles.
_MARKERS = "osD^vP<X>"


def write_figures(
    experiment: Experiment,
    config: ExperimentConfig,
    results: Sequence[Result],
    output_directory: Path,
) -> None:
    """Write the figure of each table, and those of `experiment.figures`, as PNG files."""
    completed = [result for result in results if result.records]
    figures = experiment.figures(completed)
    for key, table in config.tables.items():
        table_results = [result for result in completed if result.table == key]
        if table.figure and table_results:
            rows = config.get_table_rows(key)
            figures[key] = _plot_table(table, table.figure, rows, table_results)
        else:  # An existing file would be stale: it shows earlier settings.
            (output_directory / f"{key}.png").unlink(missing_ok=True)
    for name, figure in figures.items():
        if config.quick:
            figure.suptitle("Quick run: not the result", color="firebrick")
        with write_atomically(output_directory / f"{name}.png") as temporary_path:
            figure.savefig(temporary_path, dpi=100)


def _plot_table(
    table: ResultTableConfig,
    options: FigureConfig,
    rows: dict[str, RowConfig],
    results: list[Result],
) -> Figure:
    if invalid_rows := [result.row for result in results if not result.scores(options.y)]:
        raise ValueError(
            f"figure.y is {options.y!r}, but the row {invalid_rows[0]!r} has no such score."
        )
    figure = Figure(figsize=(8.5, 4.5), layout="constrained")
    ax = figure.subplots()
    ax.set(title=table.title, xlabel=options.x_label, ylabel=options.y_label)
    if options.x == "row":
        ax.set_yscale("log" if options.log else "linear")
        _plot_by_row(ax, table, rows, results, options.y)
    else:
        ax.set_xscale("log" if options.log else "linear")
        plot_series = _plot_against_sweep if options.x == "sweep" else _plot_against_time
        for index, name in enumerate(table.rows):
            if row_results := [result for result in results if result.row == name]:
                scores = _get_scaled_scores(table, row_results, options.y)
                style = {"label": name, "color": f"C{index}"}
                plot_series(ax, row_results, scores, style, _MARKERS[index % len(_MARKERS)])
    if options.x == "sweep":
        ticks = list(dict.fromkeys(_get_x_value(r) for r in results if r.value is not None))
        ax.set_xticks(ticks, map(str, ticks))
        ax.minorticks_off()
    ax.grid(alpha=0.3)
    figure.legend(loc="outside right center", frameon=False)
    return figure


def _plot_by_row(
    ax: Axes,
    table: ResultTableConfig,
    rows: dict[str, RowConfig],
    results: list[Result],
    score_name: str,
) -> None:
    """Plot the score of each fold or seed, their mean, and the published value."""
    scores = _get_scaled_scores(table, results, score_name)
    positions = np.arange(len(results))
    label = "Each fold" if any(result.folds for result in results) else "Each seed"
    ax.plot(positions.repeat(list(map(len, scores))), np.hstack(scores), ".", c="grey", label=label)
    ax.plot(list(map(np.mean, scores)), "_", ms=24, mew=2.5, c="C0", label="Mean")
    published = np.array([rows[result.row].published.get(score_name, np.nan) for result in results])
    if not np.isnan(published).all():
        ax.plot(positions + 0.2, published, "D", fillstyle="none", c="C1", label=table.published_as)
    ax.set_xticks(positions, [result.name for result in results], rotation=30, ha="right")


def _plot_against_sweep(
    ax: Axes, results: list[Result], scores: list[np.ndarray], style: dict[str, Any], marker: str
) -> None:
    """Plot mean scores, with error bars of one standard deviation over the folds or seeds."""
    if results[0].value is None:
        ax.axhline(scores[0].mean(), linestyle="--", **style)
        return
    x_values = list(map(_get_x_value, results))
    stds = [values.std(ddof=int(len(values) > 1)) for values in scores]
    ax.errorbar(x_values, list(map(np.mean, scores)), stds, marker=marker, capsize=3, **style)


def _plot_against_time(
    ax: Axes, results: list[Result], scores: list[np.ndarray], style: dict[str, Any], marker: str
) -> None:
    """Plot the first seed's negated tuning loss by epoch or, without epochs, its score."""
    records = [result.records[0] for result in results]
    if len(records) == 1 and records[0].curve:
        seconds, losses = np.transpose(records[0].curve)
        ax.plot(seconds, -losses, **style)
    else:
        durations = [record.seconds for record in records]
        ax.plot(durations, [values[0] for values in scores], marker, **style)


def _get_scaled_scores(
    table: ResultTableConfig, results: list[Result], score_name: str
) -> list[np.ndarray]:
    return [table.multiplier * np.array(result.scores(score_name)) for result in results]


def _get_x_value(result: Result) -> Any:
    """Return the swept value if it is a number, or else its text as a category."""
    return result.value if isinstance(result.value, int | float) else str(result.value)
