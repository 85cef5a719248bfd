"""Plots of observed rows and their predictions."""

from math import prod
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from covary.data.arrays import read
from covary.estimator.method import Method
from covary.estimator.prediction import predict_view
from covary.plots.layout import (
    LITERAL_TEXT,
    MAX_PANEL_COLUMNS,
    MAX_VECTOR_POINTS,
    add_legend,
    create_figure,
    create_panels,
    format_label,
)
from covary.plots.scatter import sample_rows
from covary.plots.validation import check_count, select_numeric_view_names

_RGB_CHANNEL_COUNT = 3
_MAX_TICK_LABELS = 25  # More column names do not fit under a panel.
_INCHES_PER_CHARACTER = 0.06


def reconstructions(
    model: Method,
    views: Any,
    view: str | None = None,
    *,
    rows: int = 6,
    shape: tuple[int, ...] | None = None,
) -> Figure:
    """Plot rows of one view, with their predictions from each given view that has an encoder.

    Rows with an image shape are drawn as images. Other rows are standardised with the training
    statistics, and drawn by column or, above 25 columns, as predicted against observed values.

    Args:
        model: A fitted model.
        views: The rows to sample from, in any form that `model.encode` accepts.
        view: The view to reconstruct. The default is the first given view.
        rows: The number of rows to draw, sampled with a fixed seed.
        shape: The image shape of a flat row: `(height, width)`, optionally with 3 colour channels
            first or last.

    Returns:
        The figure.

    Raises:
        ValueError: If `view` or `rows` is invalid, or `shape` is not an image shape with the
            view's number of columns.
    """
    check_count("rows", rows)
    fitted, views = model.fitted_, model.prepare_views(views)
    view = select_numeric_view_names(model, view, views.names)[0]
    sample, row_indices = sample_rows(views, rows)
    series = {"observed": read(sample[view], slice(None)).cpu().numpy()}
    for source in fitted.get_encoded_views(sample):
        series[f"from {source}"] = predict_view(fitted, sample.only(source), view).reshape(
            series["observed"].shape
        )
    labels = list(series)
    values = np.stack(list(series.values()))  # (n_series, n_rows, *row_shape)
    column_count = values[0, 0].size
    if shape is not None and not (_is_image_shape(shape) and prod(shape) == column_count):
        raise ValueError(
            f"shape={shape} is not an image shape for the {column_count} columns of the view "
            f"{view!r}. Give (height, width), optionally with 3 colour channels first or last."
        )
    if _is_image_shape(shape := shape or values.shape[2:]):
        figure = _plot_images(values.reshape(*values.shape[:2], *shape), labels)
    else:
        scaler = fitted.network.scalers[view]
        mean, std = scaler.mean.cpu().numpy(), scaler.spread.cpu().numpy()
        standardized = (values - mean) / np.where(std > 0, std, np.inf)
        standardized = standardized.reshape(*values.shape[:2], -1)
        row_labels = row_indices if sample.index is None else sample.index
        if column_count <= _MAX_TICK_LABELS:
            figure = _plot_by_column(standardized, labels, row_labels, model.feature_names_[view])
        else:
            figure = _plot_against_observed(standardized, labels, row_labels)
    figure.suptitle(format_label(view), **LITERAL_TEXT)
    return figure


def _is_image_shape(shape: tuple[int, ...]) -> bool:
    sizes = [size for size in shape if size > 1]
    return len(sizes) == 2 or (len(sizes) == 3 and _RGB_CHANNEL_COUNT in (sizes[0], sizes[-1]))


def _plot_images(values: np.ndarray, labels: list[str]) -> Figure:
    """Draw `values` of shape (n_series, n_rows, *image_shape), scaled to the observed range."""
    observed = values[0][np.isfinite(values[0])]
    minimum, value_range = (observed.min(), np.ptp(observed) or 1) if len(observed) else (0, 1)
    normalized = ((values - minimum) / value_range).clip(0, 1)
    figure = create_figure(1.1 * values.shape[1] + 1.2, 1.1 * len(labels) + 0.4)
    grid = figure.subplots(*values.shape[:2], squeeze=False)
    for label, axes, images in zip(labels, grid, normalized, strict=True):
        for ax, row in zip(axes, images, strict=True):
            image = row.squeeze()
            if image.ndim == 3 and image.shape[-1] != _RGB_CHANNEL_COUNT:
                image = np.moveaxis(image, 0, -1)
            ax.imshow(image, cmap="gray", vmin=0, vmax=1, interpolation="nearest")
            ax.set(xticks=[], yticks=[])
        axes[0].set_ylabel(format_label(label), rotation=0, ha="right", va="center", **LITERAL_TEXT)
    return figure


def _plot_by_column(
    values: np.ndarray, labels: list[str], row_labels: Any, column_names: Any
) -> Figure:
    """Draw `values` of shape (n_series, n_rows, n_columns) by column, in a panel for each row."""
    column_count = values.shape[2]
    tick_labels = [format_label(name) for name in column_names or range(column_count)]
    height = 2.4 + _INCHES_PER_CHARACTER * max(map(len, tick_labels))
    figure, axes = create_panels(len(row_labels), (3.4, height))
    for ax, row_label, series in zip(axes, row_labels, values.swapaxes(0, 1), strict=True):
        lines = ax.plot(series[0], "o", color="0.25", markersize=3)
        lines += ax.plot(series[1:].T, ".-", linewidth=1, markersize=3)
        ax.set_title(f"Row {format_label(row_label)}", fontsize="medium", **LITERAL_TEXT)
        ax.set_xticks(range(column_count), tick_labels, rotation=90, size=7, **LITERAL_TEXT)
    axes[0].set_ylabel("Standardised value")
    add_legend(axes[:MAX_PANEL_COLUMNS][-1], lines, labels)
    return figure


def _plot_against_observed(values: np.ndarray, labels: list[str], row_labels: Any) -> Figure:
    """Draw predicted against observed values, with a panel for each row and a point per column."""
    figure, axes = create_panels(len(row_labels), (3.4, 2.9))
    rasterized = values.shape[2] > MAX_VECTOR_POINTS
    marker_size = 1 if rasterized else 4
    style: dict[str, Any] = {"markersize": marker_size, "alpha": 0.6, "rasterized": rasterized}
    for ax, row_label, series in zip(axes, row_labels, values.swapaxes(0, 1), strict=True):
        lines = ax.plot(series[0], series[1:].T, ".", **style)
        ax.axline((0, 0), slope=1, color="0.6", linewidth=0.8)
        ax.set_title(f"Row {format_label(row_label)}", fontsize="medium", **LITERAL_TEXT)
        ax.set_xlabel("Observed, standardised")
    axes[0].set_ylabel("Predicted")
    add_legend(axes[:MAX_PANEL_COLUMNS][-1], lines, labels[1:], markerscale=8 / marker_size)
    return figure
