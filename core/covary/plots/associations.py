"""Plots of the leading columns of all views together: a clustered heat map, and a network."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PathCollection
from matplotlib.colors import Normalize, to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.path import Path
from scipy.cluster.hierarchy import dendrogram, linkage

from covary.estimator.method import Method
from covary.plots.layout import (
    LITERAL_TEXT,
    add_legend,
    create_figure,
    create_panels,
    format_label,
    get_series_style,
)
from covary.plots.scatter import resolve_color_values, sample_rows
from covary.plots.selection import select_leading_columns
from covary.plots.validation import check_count, validate_components

_MAX_HEAT_MAP_ROWS = 1000  # more would be narrower than a pixel
_MAX_STANDARD_SCORE = 3
_RANK_TOLERANCE = 0.01
_CLASS_COLORS = (
    "#332288",
    "#88ccee",
    "#ddcc77",
    "#aa4499",
    "#44aa99",
    "#999933",
    "#882255",
    "#000000",
)


def plot_clustered_heat_map(
    model: Method,
    views: Any,
    components: Sequence[int] | None = None,
    *,
    top: int = 15,
    color: Any = None,
) -> Figure:
    """Plot the standardized leading columns of each view, with rows and columns clustered.

    Both are clustered by Ward's method, in which a missing entry counts as the mean. The values
    are the given ones: they keep the effect of any confounds.

    Args:
        model: A fitted model.
        views: Any of its views. At most 1,000 rows are drawn, at random.
        components: The components whose columns are drawn. The default is all.
        top: The maximum number of columns of each view: those with the largest loadings, among
            those that a sparse model selects.
        color: A side column's name, or a class for each row, drawn as a strip above the map. The
            default is the side column `label`.

    Returns:
        The figure.

    Raises:
        ValueError: If an argument is invalid, or fewer than two rows or columns would be drawn.
    """
    views = model.prepare_views(views)
    columns = _list_columns(model, views.names, components, top)
    classes = resolve_color_values(views, color)
    views, row_indices = sample_rows(views, _MAX_HEAT_MAP_ROWS)
    if min(len(views), len(columns)) < 2:
        raise ValueError(
            f"A heat map needs 2 rows and 2 columns, not {len(views)} and {len(columns)}."
        )
    rows, blocks = model.fitted_.rows(views), []
    for name, indices in columns.groupby("view", sort=False)["column"]:
        scaler = model.fitted_.network.scalers[str(name)]
        standardized = (rows.read_unscaled(str(name), slice(None)) - scaler.mean) / scaler.spread
        blocks.append(standardized.flatten(1).cpu().numpy()[:, indices])
    matrix = np.hstack(blocks).T  # the columns run down the page, where their names fit

    height = max(0.14 * len(columns), 1.5)
    figure = create_figure(9, height + 1.7)
    grid = figure.add_gridspec(
        3, 3, width_ratios=(1, 0.15, 6), height_ratios=(0.8, 0.15, height), wspace=0, hspace=0
    )
    row_order = _draw_dendrogram(figure.add_subplot(grid[0, 2]), matrix.T, "top")
    column_order = _draw_dendrogram(figure.add_subplot(grid[2, 0]), matrix, "left")
    columns, ax = columns.iloc[column_order], figure.add_subplot(grid[2, 2])
    options: dict[str, Any] = {"aspect": "auto", "origin": "lower", "interpolation": "nearest"}
    norm = Normalize(-_MAX_STANDARD_SCORE, _MAX_STANDARD_SCORE)
    image = ax.imshow(matrix[column_order][:, row_order], "RdBu_r", norm, **options)
    ax.yaxis.tick_right()
    ax.set_yticks(range(len(columns)), columns["label"], fontsize=8, **LITERAL_TEXT)
    ax.set(xticks=[], xlabel=f"{len(views):,} rows", facecolor="0.6")  # missing entries are clear
    figure.colorbar(
        image, ax=ax, label="Standard score", extend="both", shrink=min(2.5 / height, 1)
    )

    legend = {name: f"C{model.views_.index(name)}" for name in views.names}
    strip = figure.add_subplot(grid[2, 1])
    strip.imshow([[to_rgb(legend[name])] for name in columns["view"]], **options)
    strip.set_axis_off()
    entries = [*legend.items()]
    if classes is not None:
        strip = figure.add_subplot(grid[1, 2])
        entries += _draw_class_strip(strip, pd.Series(classes[row_indices][row_order]))
    handles = [Patch(color=each) for _, each in entries]
    position = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.25 / height), "ncols": 6}
    add_legend(ax, handles, [name for name, _ in entries], **position)
    return figure


def plot_correlation_network(
    model: Method,
    components: Sequence[int] | None = None,
    *,
    threshold: float = 0.5,
    top: int = 15,
    ax: Axes | None = None,
) -> Figure:
    """Plot the leading columns on a circle, and join those of different views that correlate.

    The correlation is the part that passes through the codes: the covariance of two standardized
    columns' regressions on all views' codes. It uses the weights and confounds of the fit.

    Args:
        model: A fitted model with two views or more.
        components: The components whose columns and codes are used. The default is all.
        threshold: The smallest absolute correlation to draw, in [0, 1].
        top: The maximum number of columns of each view: those with the largest loadings, among
            those that a sparse model selects.
        ax: The axes to draw on. The default is a new figure.

    Returns:
        The figure.

    Raises:
        ValueError: If an argument is invalid, or the model has one view.
    """
    if len(model.views_) < 2:
        raise ValueError(f"A network joins two views or more, and the model has {model.views_}.")
    if not 0 <= threshold <= 1:
        raise ValueError(f"threshold must be in [0, 1], not {threshold!r}.")
    columns = _list_columns(model, model.views_, components, top)
    correlations = _compute_correlations(model, columns, validate_components(model, components))
    view_indices = columns["view"].map(model.views_.index).to_numpy(int)
    # One empty position separates each view from the next.
    angles = (
        2 * np.pi * (np.arange(len(columns)) + view_indices) / (len(columns) + len(model.views_))
    )
    points = np.c_[np.cos(angles), np.sin(angles)]
    pairs = np.argwhere(
        (np.abs(correlations) >= threshold) & (view_indices[:, None] < view_indices)
    )
    pairs = pairs[np.argsort(np.abs(correlations[*pairs.T]))]  # the strongest are drawn on top

    figure, (ax,) = create_panels(1, (8, 7), ax)
    codes = [Path.MOVETO, Path.CURVE3, Path.CURVE3]
    curves = [Path([a, (a + b) / 8, b], codes) for a, b in points[pairs]]
    edges = PathCollection(
        curves, facecolors="none", linewidths=1, cmap="RdBu_r", norm=Normalize(-1, 1)
    )
    edges.set_array(correlations[*pairs.T])
    ax.add_collection(edges)
    figure.colorbar(edges, ax=ax, shrink=0.4, label=f"Correlation, where |r| ≥ {threshold:g}")
    handles = []
    for index in range(len(model.views_)):
        x, y = points[view_indices == index].T
        handles.append(ax.scatter(x, y, 30, zorder=2, **get_series_style(index)))
    for (x, y), angle, label in zip(points, np.degrees(angles), columns["label"], strict=True):
        style: dict[str, Any] = {
            "rotation": angle + 180 * (x < 0),
            "ha": "right" if x < 0 else "left",
        }
        ax.text(
            1.05 * x,
            1.05 * y,
            label,
            size=8,
            va="center",
            rotation_mode="anchor",
            **style,
            **LITERAL_TEXT,
        )
    limit = 1.1 + 0.035 * max(map(len, columns["label"]), default=0)
    ax.set(xlim=(-limit, limit), ylim=(-limit, limit), aspect="equal")
    ax.set_axis_off()
    add_legend(ax, handles, model.views_, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=4)
    return figure


def _list_columns(
    model: Method, view_names: Sequence[str], components: Sequence[int] | None, top: int
) -> pd.DataFrame:
    """Return the `view`, the `column` index and the `label` of each column to draw."""
    check_count("top", top)
    components = validate_components(model, components)
    records = [
        (
            view,
            index,
            format_label(names[index] if (names := model.feature_names_[view]) else index),
        )
        for view in view_names
        for index in select_leading_columns(model, view, components, top)
    ]
    return pd.DataFrame(records, columns=["view", "column", "label"])


def _compute_correlations(
    model: Method, columns: pd.DataFrame, components: list[int]
) -> np.ndarray:
    fitted, blocks = model.fitted_, []
    slices = map(fitted.components.get_code_slice, fitted.components.weights)
    code_indices = [each.start + component for each in slices for component in components]
    for view, scaler in fitted.network.scalers.items():
        cross = (
            fitted.components.cross[view][code_indices] / (scaler.spread * scaler.factor).flatten()
        )
        blocks.append(cross[:, columns["column"][columns["view"] == view].tolist()])
    cross, covariance = (
        torch.cat(blocks, dim=1),
        fitted.components.covariance[code_indices][:, code_indices],
    )
    # Covariances over different rows need not be consistent, so near-duplicate codes count once.
    inverse = torch.linalg.pinv(covariance, rtol=_RANK_TOLERANCE, hermitian=True)
    return (cross.T @ inverse @ cross).clamp(-1, 1).cpu().numpy()


def _draw_dendrogram(ax: Axes, matrix: np.ndarray, orientation: str) -> list[int]:
    """Cluster the rows of `matrix`, draw their tree, and return the order of its leaves."""
    tree = dendrogram(linkage(np.nan_to_num(matrix), "ward"), no_plot=True)
    segments = np.stack([tree["icoord"], tree["dcoord"]], axis=2)
    span, depth = (0, 10 * len(matrix)), 1.02 * segments[..., 1].max() or 1  # leaves are 10 apart
    if orientation == "top":
        ax.set(xlim=span, ylim=(0, depth))
    else:
        segments = segments[..., ::-1]
        ax.set(xlim=(depth, 0), ylim=span)
    ax.add_collection(LineCollection(list(segments), colors="0.3", linewidths=0.6), autolim=False)
    ax.set_axis_off()
    return list(tree["leaves"])


def _draw_class_strip(ax: Axes, classes: pd.Series) -> list[tuple[Any, str]]:
    """Draw a cell for each row in its class's color, and return the legend's names and colors."""
    names = sorted(classes.value_counts().index[: len(_CLASS_COLORS)], key=str)
    colors = dict(zip(names, _CLASS_COLORS, strict=False))
    ax.imshow(
        [[to_rgb(colors.get(c, "0.85")) for c in classes]], aspect="auto", interpolation="nearest"
    )
    ax.set_axis_off()
    return [*colors.items(), *[("other or unknown", "0.85")] * (not classes.isin(names).all())]
