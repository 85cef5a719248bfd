"""Formatting of results as a DataFrame, and as Markdown tables with the published values."""

import json
from collections.abc import Iterable, Sequence
from statistics import mean, stdev

import pandas as pd

from covary.experiments.config import ExperimentConfig, ResultTableConfig, RowConfig
from covary.experiments.records import Result

QUICK_RUN_NOTICE = (
    "QUICK RUN: few rows and few epochs, to check that it works. This is not the result."
)
_COLUMNS = [
    *("table", "row", "sweep", "fold", "seed", "score", "value", "published"),
    *("seconds", "chosen", "quick"),
]


def build_score_frame(config: ExperimentConfig, results: Sequence[Result]) -> pd.DataFrame:
    """Build a DataFrame with a row for each score of each fit, in the units of its table."""
    lines = []
    for result in results:
        table, row = config.tables[result.table], config.rows[result.table, result.row]
        for fold, fold_result in (result.folds or {None: result}).items():
            for record in fold_result.records:
                fit_key = result.table, result.row, result.value, fold, record.trial["seed"]
                metadata = record.seconds, _format_chosen_settings(fold_result), config.quick
                for name, value in record.scores.items():
                    scaled_value = value * (table.multiplier if name in table.columns else 1)
                    lines.append((*fit_key, name, scaled_value, row.published.get(name), *metadata))
    scores = pd.DataFrame(lines, columns=_COLUMNS)
    return scores if _has_folds(config.rows.values()) else scores.drop(columns="fold")


def format_markdown(config: ExperimentConfig, results: Sequence[Result]) -> str:
    """Format every table. A cell is mean ± standard deviation over folds, or else over seeds."""
    notice = f"**{QUICK_RUN_NOTICE}**" if config.quick else ""
    blocks = [f"# {config.title}", notice, config.note.strip()]
    for key, table in config.tables.items():
        rows = config.get_table_rows(key)
        table_results = [result for result in results if result.table == key]
        is_wide = len(table.columns) == 1 and any(row.sweep for row in rows.values())
        format_table = _format_wide_table if is_wide else _format_long_table
        header, *body = format_table(table, rows, table_results)
        lines = [header, ["---"] * len(header), *body]
        notes = [f"- {name}: {row.note.strip()}" for name, row in rows.items() if row.note]
        notes += [
            f"- {result.name}, chosen on tuning rows: {_format_chosen_settings(result)}"
            for result in table_results
            if result.chosen
        ]
        markdown_table = "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
        blocks += [f"## {table.title}", markdown_table, "\n".join(notes)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _format_long_table(
    table: ResultTableConfig, rows: dict[str, RowConfig], results: list[Result]
) -> list[list[str]]:
    """Format a line for each result, with a column for each score."""
    published_scores = [
        score for score in table.columns if any(score in row.published for row in rows.values())
    ]
    published_headings = [f"{table.published_as}: {table.columns[s]}" for s in published_scores]
    lines = [["Method", *table.columns.values(), *published_headings, *_get_cost_headings(rows)]]
    for result in results:
        measured = [_format_score_cell(table, result, score) for score in table.columns]
        published = [str(rows[result.row].published.get(score, "")) for score in published_scores]
        costs = _format_cost_cells(rows, result.row, [result])
        lines.append([result.name, *measured, *published, *costs])
    return lines


def _format_wide_table(
    table: ResultTableConfig, rows: dict[str, RowConfig], results: list[Result]
) -> list[list[str]]:
    """Format a line for each row, with a column for each swept value.

    A row without a sweep repeats its score in every column.
    """
    (score,) = table.columns
    swept_values = list(dict.fromkeys(str(r.value) for r in results if r.value is not None))
    has_published = any(score in row.published for row in rows.values())
    published_headings = [table.published_as] if has_published else []
    lines = [["Method", *swept_values, *published_headings, *_get_cost_headings(rows)]]
    for name, row in rows.items():
        row_results = [result for result in results if result.row == name]
        cells = {str(r.value): _format_score_cell(table, r, score) for r in row_results}
        measured = [cells.get(value, cells.get("None", "")) for value in swept_values]
        published = [str(row.published.get(score, ""))] if has_published else []
        lines.append([name, *measured, *published, *_format_cost_cells(rows, name, row_results)])
    return lines


def _format_score_cell(table: ResultTableConfig, result: Result, score: str) -> str:
    values = [table.multiplier * value for value in result.scores(score)]
    if result.records and not values:
        available_scores = list(result.records[0].scores)
        raise ValueError(
            f"The table {result.table!r} shows {score!r}; the scores are {available_scores}."
        )
    if len(values) > 1:
        return f"{mean(values):.1f} ± {stdev(values):.1f}"
    return f"{values[0]:.1f}" if values else "not run"


def _has_folds(rows: Iterable[RowConfig]) -> bool:
    return any(row.folds for row in rows)


def _get_cost_headings(rows: dict[str, RowConfig]) -> list[str]:
    headings = ["Seeds", "Seconds a fit"]
    return ["Folds", *headings] if _has_folds(rows.values()) else headings


def _format_cost_cells(
    rows: dict[str, RowConfig], row_name: str, results: list[Result]
) -> list[str]:
    """Format the completed folds and seeds, and the range of the results' mean fit durations."""
    row = rows[row_name]
    fold_results = [fold for result in results for fold in result.folds.values() or [result]]
    seeds = _format_progress(min(len(fold.records) for fold in fold_results), len(row.seeds))
    durations = [mean(record.seconds for record in r.records) for r in results if r.records]
    extremes = [min(durations), max(durations)] if durations and row.trial.method else []
    duration_range = "–".join(dict.fromkeys(f"{seconds:.1f}" for seconds in extremes))
    if not _has_folds(rows.values()):
        return [seeds, duration_range]
    fold_count = sum(map(len, row.folds.values()))
    completed_count = min(len(result.folds) for result in results)
    folds = _format_progress(completed_count, fold_count) if fold_count else ""
    return [folds, seeds, duration_range]


def _format_progress(completed: int, total: int) -> str:
    return str(completed) if completed == total else f"{completed} of {total}"


def _format_chosen_settings(result: Result) -> str:
    return ", ".join(f"{path} = {json.dumps(value)}" for path, value in result.chosen.items())
