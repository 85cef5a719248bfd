"""The summary of a fit."""

from html import escape

import numpy as np
import pandas as pd

from covary.estimator.fitted_state import FittedState

# These keep the text to one screen.
_DESCRIBED_COMPONENTS, _LEADING_VARIABLES, _MAX_NAME_LENGTH, _MAX_TABLE_ROWS = 3, 3, 24, 20
_MAX_LINE_LENGTH = 100
_LISTED_VARIABLES = 5


class Summary(str):
    """Text that prints as it stands, and shows as tables in a notebook.

    Attributes:
        table: A row for each component: its `training` correlation; if rows were held out, its
            `heldout` one; and whether it `holds`, meaning that it is beyond chance.
        variance: A row for each component and view: the fraction of the view's variance that its
            own code has `explained`, and the `redundancy`, that of another view's code.
        n_suggested: The minimum number of components that includes all that hold out, or `None`
            if there was nothing to judge them on.
    """

    table: pd.DataFrame
    variance: pd.DataFrame
    n_suggested: int | None
    _blocks: list[str | pd.DataFrame]

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        blocks = [
            "".join(f"<p>{escape(line)}</p>" for line in block.splitlines())
            if isinstance(block, str)
            else block.to_html(index=False, border=0, escape=True)
            for block in self._blocks
        ]
        # The classes keep MathJax from reading names with dollar signs as formulas.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(blocks)}</div>'


def build_summary(name: str, fitted: FittedState) -> Summary:
    """Build the summary of a fitted model of the class `name`."""
    table, variance = _build_correlation_table(fitted), _build_variance_table(fitted)
    suggested = None
    if "holds" in table:
        suggested = int(np.flatnonzero(table["holds"]).max(initial=-1)) + 1
    blocks: list[str | pd.DataFrame] = [_format_heading(name, fitted)]
    if len(table):
        blocks += [_format_correlations(table), _format_recommendation(table, fitted, suggested)]
    blocks += [block for term in fitted.network.terms for block in term.loss.summarize()]
    if len(variance):
        blocks.append(_format_variance(variance, fitted))
    if len(selection := _format_selection(fitted)):
        blocks.append(selection)
    summary = Summary(
        "\n\n".join(b if isinstance(b, str) else _format_text_table(b) for b in blocks)
    )
    summary.table, summary.variance, summary.n_suggested = table, variance, suggested
    summary._blocks = blocks
    return summary


def _format_heading(name: str, fitted: FittedState) -> str:
    layout = fitted.network.layout
    views = ", ".join(
        f"{view} (raw items)" if info.is_raw else f"{view} ({info.n_columns:,} columns)"
        for view, info in layout.views.items()
    )
    heading = f"{name} on {layout.n_rows:,} rows of {views}: {fitted.result.message}."
    if fitted.is_weighted:
        heading += "\nRows are weighted by sample_weight."
    if fitted.outliers is not None:
        heading += f"\nLeft out as outliers: {int(fitted.outliers.sum()):,} more rows."
    if fitted.components.confound_regression is not None:
        heading += "\nCorrelations are partial ones, with the confounds removed."
    for view, scaler in fitted.network.scalers.items():
        if scaler.row_norm is not None:
            heading += f"\n{view} holds sparse counts: its rows are rescaled to equal norms."
        if scaler.limits is not None:
            column_count = int(scaler.limits.isfinite().any(0).sum())
            heading += f"\nGross outliers are clipped in {column_count:,} of the columns of {view}."
    ridges = ", ".join(f"{view} {ridge:.3g}" for view, ridge in fitted.ridges.items())
    return f"{heading}\nRidge: {ridges}." if ridges else heading


def _build_correlation_table(fitted: FittedState) -> pd.DataFrame:
    table = pd.DataFrame({"training": fitted.components.correlations.cpu().numpy()})
    if (verdict := fitted.verdict) is not None:
        columns = {
            "heldout": verdict.correlations,
            "heldout_label": verdict.label_correlations,
            "joint_z": verdict.joint_z_scores,
            "holds": verdict.holds,
        }
        if not len(table):  # a single view is correlated with the labels alone
            table, columns["heldout"] = pd.DataFrame(index=range(len(verdict.holds))), None
        table = table.assign(**{name: c for name, c in columns.items() if c is not None})
    return table.rename_axis("component")


def _format_recommendation(table: pd.DataFrame, fitted: FittedState, suggested: int | None) -> str:
    if (verdict := fitted.verdict) is None or suggested is None:
        return (
            "No rows were held out, so there is no verdict: these correlations may be chance.\n"
            "Pass validation= to fit. After partial_fit, call significance on new rows, with "
            "unseen=True."
        )
    count, kind = f"{verdict.unit_count:,}", verdict.unit_kind
    basis = {
        "validation": f"{count} unseen {kind}",
        "folds": f"{count} {kind}, each unseen by its fit",
        "training": f"{count} {kind} of the training data, allowing for overfitting",
    }[verdict.source]
    if verdict.label_correlations is not None:
        basis += ", judged by the labels"
    outcome = "are beyond chance" if verdict.source == "training" else "held out"
    if not suggested:
        return f"Warning: nothing held out. On {basis}, no correlation is beyond chance."
    advice = f"Keep the first {suggested}." if suggested < len(table) else "There may be more."
    finding = f"{table['holds'].sum()} of {len(table)} components {outcome} on {basis}."
    return (" " if len(finding + advice) < _MAX_LINE_LENGTH else "\n").join([finding, advice])


def _build_variance_table(fitted: FittedState) -> pd.DataFrame:
    """Σⱼ cov(columnⱼ, code)² / var(code), over Σⱼ var(columnⱼ), on the scaled columns.

    With another view's code, that is Stewart and Love's (1968) redundancy.
    """
    components, tables = fitted.components, {}
    encoded = list(components.weights)
    for view, scaler in fitted.network.scalers.items():
        fractions = components.cross[view].square().sum(1) / components.covariance.diagonal()
        fractions = (fractions / (scaler.spread * scaler.factor).square().sum()).nan_to_num(0, 0, 0)
        by_code = pd.DataFrame(fractions.view(len(encoded), -1).T.cpu().numpy(), columns=encoded)
        others = by_code.drop(columns=view, errors="ignore").mean(axis=1)
        tables[view] = pd.DataFrame({"explained": by_code.get(view, np.nan), "redundancy": others})
    variance = pd.concat(tables, names=["view", "component"]).swaplevel()
    variance = variance.drop(list(fitted.network.raw_views), level="view")  # they have no columns
    return variance.iloc[np.argsort(variance.index.get_level_values(0), kind="stable")]


def _format_correlations(table: pd.DataFrame) -> pd.DataFrame:
    cells = table.reset_index().map(lambda x: f"{x:.4f}" if isinstance(x, float) else str(x))
    if len(cells) > _MAX_TABLE_ROWS:
        cells.iloc[_MAX_TABLE_ROWS - 2] = "..."
        cells = cells.iloc[[*range(_MAX_TABLE_ROWS - 1), -1]]
    return cells.rename(columns={"training": "correlation"})


def _format_variance(variance: pd.DataFrame, fitted: FittedState) -> pd.DataFrame:
    first = variance.loc[variance.index.get_level_values(0) < _DESCRIBED_COMPONENTS]
    described = first.map(lambda fraction: "" if np.isnan(fraction) else f"{fraction:.1%}")
    leading = {view: _format_leading_variables(fitted, view) for view in fitted.network.scalers}
    described["leading variables (loading)"] = [leading[view][k] for k, view in first.index]
    return described.reset_index().astype(str)


def _format_selection(fitted: FittedState) -> pd.DataFrame:
    """List the variables of each view in which a component leaves out some that vary."""
    records = []
    for view, encoder in fitted.network.layout.encoders.items():
        if not encoder.linear:
            continue
        magnitudes, names = fitted.get_selection_weights(view).abs().T, fitted.schema.columns[view]
        counts = magnitudes.count_nonzero(1)
        if not (
            (counts > 0) & (counts < fitted.network.scalers[view].factor.count_nonzero())
        ).any():
            continue
        for index, count in enumerate(counts[:_DESCRIBED_COMPONENTS].tolist()):
            largest = magnitudes[index].topk(min(count, _LISTED_VARIABLES)).indices.tolist()
            listed = [_format_column_name(names, column) for column in largest]
            listed += ["..."] * (count > _LISTED_VARIABLES)
            records.append((str(index), view, str(count), ", ".join(listed)))
    records.sort(key=lambda record: record[0])
    return pd.DataFrame(records, columns=["component", "view", "count", "selected variables"])


def _format_leading_variables(fitted: FittedState, view: str) -> list[str]:
    """For each described component, the view's variables with the largest loadings."""
    names, lines = fitted.schema.columns[view], []
    for loadings in fitted.loadings(view).T[:_DESCRIBED_COMPONENTS]:
        largest = loadings.abs().topk(min(_LEADING_VARIABLES, len(loadings))).indices.tolist()
        lines.append(
            ", ".join(f"{_format_column_name(names, n)} ({loadings[n]:+.2f})" for n in largest)
        )
    return lines


def _format_column_name(names: list[str | int] | None, index: int) -> str:
    """Shorten a column's name at its end, or else at its start, unless that makes it ambiguous."""
    if not names:
        return f"column {index}"
    name, length = str(names[index]), _MAX_NAME_LENGTH - 3
    if len(name) > _MAX_NAME_LENGTH:
        others = {str(other) for other in names} - {name}
        if not any(other.startswith(name[:length]) for other in others):
            name = f"{name[:length]}..."
        elif not any(other.endswith(name[-length:]) for other in others):
            name = f"...{name[-length:]}"
    return "".join(c if c.isprintable() else " " for c in name) or f"column {index}"


def _format_text_table(table: pd.DataFrame) -> str:
    """Names flush left, and numbers flush right."""
    columns = []
    for title, cells in table.items():
        pad = str.ljust if title.startswith(("view", "leading", "selected", "class")) else str.rjust
        width = max(map(len, [title, *cells]))
        columns.append([pad(cell, width) for cell in (title, *cells)])
    return "\n".join("  ".join(row).rstrip() for row in zip(*columns, strict=True))
