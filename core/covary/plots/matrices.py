"""Plots of small tables as annotated grids: the variance by view, and a confusion matrix."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from sklearn.base import is_classifier

from covary.data.side import align_sample_weight
from covary.estimator.method import Method
from covary.plots.layout import LITERAL_TEXT, create_panels, format_label
from covary.plots.validation import check_count


def plot_variance_by_view(model: Method, *, top: int = 20, ax: Axes | None = None) -> Figure:
    """Plot the fraction of each view's variance that each component explains.

    It is the model's `variance_explained_` if it has one. Otherwise it is the fraction that the
    view's own code explains or, for a view without an encoder, that the other views' codes do.

    Args:
        model: A fitted model.
        top: The number of leading components to draw.
        ax: The axes to draw on. The default is a new figure.

    Returns:
        The figure.

    Raises:
        ValueError: If `top` is invalid.
    """
    check_count("top", top)
    if (table := getattr(model, "variance_explained_", None)) is None:
        variance = model.summary().variance
        table = variance["explained"].fillna(variance["redundancy"]).unstack("view", sort=False)
    table = table.iloc[:top].rename_axis(index="Component", columns="View")
    size = 2.6 + 0.9 * table.shape[1], 1.5 + 0.3 * len(table)
    figure, (ax,) = create_panels(1, size, ax)
    _draw_grid(ax, table, table, "Variance explained", lambda x: f"{x:.1%}" if x else "–")
    return figure


def plot_confusion(
    model: Any,
    views: Any = None,
    y: Any = None,
    *,
    sample_weight: Any = None,
    ax: Axes | None = None,
) -> Figure:
    """Plot a classifier's rows by true and predicted class, shaded within each true class.

    Args:
        model: A fitted classifier, such as `PLSDA`.
        views: The rows to classify. The default is the model's `heldout_confusion_`.
        y: Their true classes, unless `views` has the side column `label`. Rows without a class or
            without a prediction are left out.
        sample_weight: A weight for each of those rows. A model fitted with weights needs it.
        ax: The axes to draw on. The default is a new figure.

    Returns:
        The figure.

    Raises:
        ValueError: If `model` is not a classifier, or true classes or weights are not given.
    """
    if not is_classifier(model):
        raise ValueError(f"{type(model).__name__} predicts no classes. Use a classifier: PLSDA.")
    if views is not None:
        table, source = _count_predictions(model, views, y, sample_weight), "Given rows"
    elif y is not None or sample_weight is not None:
        raise ValueError("y and sample_weight describe the rows of views. Pass views too.")
    elif (table := getattr(model, "heldout_confusion_", None)) is None:
        raise ValueError("This model held out no rows. Pass views, with their classes as y.")
    else:
        source = "Held-out rows"
    table = table.rename_axis(index="True class", columns="Predicted class")
    figure, (ax,) = create_panels(1, (3 + 0.7 * table.shape[1], 1.8 + 0.55 * len(table)), ax)
    fractions = table.div(table.sum(axis=1), axis=0).fillna(0)
    _draw_grid(ax, table, fractions, "Fraction of the true class", "{:,.6g}".format, limit=1)
    accuracy = np.trace(table.to_numpy()) / table.to_numpy().sum()
    ax.set_title(f"{source}: {accuracy:.1%} correct")
    return figure


def _count_predictions(model: Any, views: Any, y: Any, sample_weight: Any) -> pd.DataFrame:
    """Sum the rows' weights by true and predicted class. Unknown true classes come last."""
    model.fitted_.check_sample_weight(sample_weight, "plot_confusion")
    views = model.prepare_views(views, y)
    if "label" not in views.side:
        raise ValueError(
            "plot_confusion needs the true classes: pass y, or the side column 'label'."
        )
    rows = pd.DataFrame({"true": views.side["label"].ravel(), "predicted": model.predict(views)})
    has_weights = sample_weight is not None
    rows["weight"] = (
        align_sample_weight(sample_weight, len(views), views.index) if has_weights else 1
    )
    if (rows := rows.dropna()).empty:
        raise ValueError("No row of views has both a true class and a prediction.")
    true_classes = pd.Index(model.classes_).union(rows["true"].unique(), sort=False)
    table = rows.pivot_table("weight", "true", "predicted", "sum", fill_value=0)
    return table.reindex(index=true_classes, columns=model.classes_, fill_value=0)


def _draw_grid(
    ax: Axes,
    table: pd.DataFrame,
    fractions: pd.DataFrame,
    legend: str,
    format_cell: Callable[[float], str],
    limit: float | None = None,
) -> None:
    """Draw the cells of `table`, shaded by `fractions` from 0 to `limit` or to their maximum."""
    shades = fractions.to_numpy(float)
    limit = limit or shades.max() or 1
    image = ax.imshow(shades, cmap="Blues", vmin=0, vmax=limit, aspect="auto")
    for (row, column), value in np.ndenumerate(table.to_numpy(float)):
        color = "white" if shades[row, column] > 0.6 * limit else "black"
        ax.text(
            column, row, format_cell(value), color=color, ha="center", va="center", size="small"
        )
    labels = [*map(format_label, table.columns)]
    is_long = max(map(len, labels)) > 8
    rotation: dict[str, Any] = {"rotation": 30, "ha": "right"} if is_long else {}
    ax.set_xticks(range(len(labels)), labels, **rotation, **LITERAL_TEXT)
    ax.set_yticks(range(len(table)), map(format_label, table.index), **LITERAL_TEXT)
    ax.set(xlabel=table.columns.name, ylabel=table.index.name)
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0)
    ax.figure.colorbar(image, ax=ax, label=legend, format=PercentFormatter(1))
