"""The entry point that validates the report's arguments and writes its file."""

from os import PathLike
from typing import Any

import pandas as pd

from covary import __version__
from covary.estimator.method import Method
from covary.reporting.markup import render_document, render_tag
from covary.serialization.atomic import check_writable, write_atomically


def report(
    model: Method,
    views: Any,
    path: str | PathLike[str],
    *,
    color: Any = None,
    intervals: Any = None,
    significance: pd.DataFrame | None = None,
    title: str | None = None,
    sample_weight: Any = None,
) -> None:
    """Write a self-contained HTML report on a fitted model.

    The report has the model's summary, each plot that applies to it, the largest loadings, the
    selected variables, retrieval scores and the settings. It shows three rows of `views` with their
    labels and, for a linear model, a heat map of the leading columns in up to 1,000 rows.

    Args:
        model: A fitted model.
        views: The rows to show, in any subset of the model's views. With the side column `group`,
            retrieval counts every row of a query's group as correct.
        path: The file to write. An existing file is replaced atomically.
        color: The colours of the scatter plots, as a side column's name or values of shape
            (n_samples,). The default is the side column `label`, if there is one.
        intervals: The result of `covary.bootstrap`, drawn on the correlations and loadings.
        significance: The result of `covary.significance`, shown as a table.
        title: The page's heading. The default names the method and its views.
        sample_weight: A weight for each row, shape (n_samples,), for the correlations on these
            rows. Rows of weight 0 are omitted. A model that was fitted with weights needs it.

    Raises:
        ValueError: If `model` is not a fitted covary model, `path` is not writable, `color`,
            `intervals` or `significance` is invalid, `color` is given and the report has no
            scatter plot, or the rows' weights or side columns do not match the model's.
        ImportError: If matplotlib is not installed.
    """
    # This imports matplotlib, which is optional.
    from covary.reporting.sections import ReportBuilder

    if not isinstance(model, Method):
        raise ValueError(
            f"model must be a covary model, not a {type(model).__name__}. Extract it from any "
            "Pipeline or search, and read a saved model with covary.load."
        )
    if not isinstance(significance, pd.DataFrame | None):
        raise ValueError("significance must be the DataFrame that covary.significance returns.")
    model.fitted_.check_sample_weight(sample_weight, "report")
    check_writable(path)
    sections = ReportBuilder(
        model, views, color, intervals, significance, sample_weight
    ).render_sections()
    if title is None:
        title = f"{type(model).__name__} of {', '.join(model.views_)}"
    footer = render_tag("footer", f"Written by covary {__version__}.")
    document = render_document(title, [*sections, footer])
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(document, encoding="utf-8", errors="replace")
