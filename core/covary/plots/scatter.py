"""Scatter plots of rows, coloured by a class or a number."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from covary.data.side import align_side_column
from covary.data.views import Views
from covary.plots.layout import MAX_VECTOR_POINTS, add_legend, get_series_style

MAX_SCATTER_ROWS = 5000  # Further points would only overlap.
MIN_SCATTER_ROWS = 3  # Two points always have a correlation of ±1.
_MAX_LEGEND_CLASSES = 15


def resolve_color_values(views: Views, color: Any) -> np.ndarray | None:
    """Return a value for each row, from an array, a side column's name or else `label`."""
    if color is None:
        labels = views.side.get("label")
        return labels.ravel() if labels is not None and labels.size == len(views) else None
    if isinstance(color, str):
        if color not in views.side:
            raise ValueError(
                f"color={color!r} is not among the side columns {list(views.side)}. Name one, or "
                "pass a value for each row."
            )
        color = views.side[color]
    values = align_side_column("color", color, len(views), views.index)
    if values.size != len(views):
        raise ValueError(f"color must have one value per row, not the shape {values.shape}.")
    return values.ravel()


def sample_rows(views: Views, max_rows: int = MAX_SCATTER_ROWS) -> tuple[Views, np.ndarray]:
    """Sample at most `max_rows` rows with a fixed seed. Return them and their sorted indices."""
    indices = np.sort(np.random.default_rng(0).permutation(len(views))[:max_rows])
    return (views[indices] if len(indices) < len(views) else views), indices


def get_observed_mask(codes: list[np.ndarray]) -> np.ndarray:
    """Return the mask of the rows that have finite codes in every view."""
    return np.isfinite(np.hstack(codes)).all(axis=1)


def draw_scatter(ax: Axes, points: np.ndarray, color_values: np.ndarray | None) -> None:
    """Draw `points` of shape (n, 2), with a legend for classes or a colour bar for numbers."""
    area = np.clip(4000 / len(points), 5, 28)
    rasterized = len(points) > MAX_VECTOR_POINTS
    style: dict[str, Any] = {"s": area, "alpha": 0.8, "linewidths": 0, "rasterized": rasterized}
    x, y = points.T
    if color_values is None:
        ax.scatter(x, y, **style)
        return
    column = pd.Series(color_values).infer_objects()
    is_numeric = column.dtype.kind in "fiu"
    if is_numeric and column.nunique() > _MAX_LEGEND_CLASSES:
        collection = ax.scatter(x, y, c=column, plotnonfinite=True, **style)
        collection.set_cmap(collection.get_cmap().with_extremes(bad="0.7"))
        ax.figure.colorbar(collection, ax=ax)
        return
    most_frequent = column.value_counts().index[:_MAX_LEGEND_CLASSES]
    classes = sorted(most_frequent, key=None if is_numeric else str)
    handles = [
        ax.scatter(x[mask], y[mask], **style, **get_series_style(index))
        for index, mask in enumerate(column.isin([name]) for name in classes)
    ]
    if (other_mask := ~column.isin(classes)).any():
        handles.append(ax.scatter(x[other_mask], y[other_mask], color="0.75", zorder=0, **style))
        classes.append("other or unknown")
    add_legend(ax, handles, classes, markerscale=6 / area**0.5)
