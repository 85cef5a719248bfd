"""Plots of loadings: the correlations of each view's columns with the components."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle

from covary.estimator.method import Method
from covary.plots.layout import (
    LITERAL_TEXT,
    MAX_VECTOR_POINTS,
    add_legend,
    create_panels,
    format_label,
    get_series_style,
)
from covary.plots.selection import format_view_title, get_selection_mask
from covary.plots.validation import (
    check_count,
    check_intervals,
    select_numeric_view_names,
    validate_component,
    validate_component_pair,
)

# Both are in data coordinates, in which the circle's radius is 1.
_LABEL_OFFSET = 1.12
_LABEL_HEIGHT = 0.085


class _PointLabel(NamedTuple):
    x: float
    y: float
    name: object
    color: str


def correlation_circle(
    model: Method,
    components: tuple[int, int] = (0, 1),
    *,
    view: str | None = None,
    top: int = 20,
    ax: Axes | None = None,
) -> Figure:
    """Plot every column at its loadings on two components, within the unit circle.

    Of a sparse view, only the columns that either component selects are drawn.

    Args:
        model: A fitted model with at least two components.
        components: The indices of the components on the x and y axes.
        view: The view to plot. The default is all views.
        top: The number of columns to label, divided equally between the views. The columns
            farthest from the origin are labelled.
        ax: The axes to draw on. The default is a new figure.

    Returns:
        The figure.

    Raises:
        ValueError: If `components`, `view` or `top` is invalid.
    """
    pair = validate_component_pair(model, components)
    view_names = select_numeric_view_names(model, view)
    check_count("top", top, minimum=0)
    figure, (ax,) = create_panels(1, (8, 5.2), ax)
    for radius, linestyle in ((1, "-"), (0.5, ":")):
        ax.add_patch(Circle((0, 0), radius, fill=False, color="0.6", linestyle=linestyle))
    ax.plot([-1, 1, np.nan, 0, 0], [0, 0, np.nan, -1, 1], color="0.85", linewidth=0.8, zorder=0)
    handles, labels = [], []
    for index, name in enumerate(view_names):
        table = get_loading_table(model, name).iloc[get_selection_mask(model, name, pair), pair]
        x, y = table.to_numpy().T
        style = get_series_style(model.views_.index(name))
        if len(table) > MAX_VECTOR_POINTS:  # Translucent and behind, so narrow views stay visible.
            style |= {"s": 5, "alpha": 0.35, "zorder": 1, "rasterized": True}
        else:
            style |= {"s": 18, "zorder": 2}
        handles.append(ax.scatter(x, y, linewidths=0, **style))
        label_count = top // len(view_names) + (index < top % len(view_names))
        farthest = np.argsort(-np.hypot(x, y), kind="stable")[:label_count]
        labels += [_PointLabel(x[i], y[i], table.index[i], style["color"]) for i in farthest]
    _draw_margin_labels(ax, [label for label in labels if label.x < 0], side=-1)
    _draw_margin_labels(ax, [label for label in labels if label.x >= 0], side=1)
    ticks = [-1, -0.5, 0, 0.5, 1]
    ax.set(xlim=(-2.1, 2.1), ylim=(-1.1, 1.1), xticks=ticks, yticks=ticks, aspect="equal")
    ax.set(xlabel=f"Loading on component {pair[0]}", ylabel=f"Loading on component {pair[1]}")
    add_legend(ax, handles, view_names, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=4)
    return figure


def loadings(
    model: Method,
    component: int = 0,
    *,
    intervals: Any = None,
    view: str | None = None,
    top: int = 12,
    ax: Axes | None = None,
) -> Figure:
    """Plot the largest absolute loadings on one component, in a panel for each view.

    Of a sparse view, only the columns that the component selects are drawn.

    Args:
        model: A fitted model.
        component: The component's index, from 0.
        intervals: The result of `covary.bootstrap` for this model, drawn as bars.
        view: The view to plot. The default is all views.
        top: The number of columns to draw for each view.
        ax: The axes to draw on, if there is only one panel. The default is a new figure.

    Returns:
        The figure.

    Raises:
        ValueError: If `component`, `view` or `top` is invalid, `intervals` does not match the
            model, or `ax` is given for several views.
    """
    component = validate_component(model, component)
    view_names = select_numeric_view_names(model, view)
    check_count("top", top)
    check_intervals(model, intervals)
    tables = {name: get_loading_table(model, name) for name in view_names}
    height = 1.1 + 0.2 * min(top, max(map(len, tables.values())))
    figure, axes = create_panels(len(view_names), (3.9, height), ax)
    for panel, (name, table) in zip(axes, tables.items(), strict=True):
        values = table.to_numpy()[:, component]
        style = get_series_style(model.views_.index(name))
        indices = np.argsort(-np.abs(values), kind="stable")
        indices = indices[get_selection_mask(model, name, [component])[indices]][:top]
        indices = indices[np.argsort(values[indices])]
        positions = np.arange(len(indices))
        panel.axvline(0, color="0.6", linewidth=0.8)
        if intervals is not None:
            bounds = intervals.loadings[name][f"component{component}"].iloc[indices]
            panel.hlines(positions, bounds["low"], bounds["high"], color=style["color"], alpha=0.6)
        panel.scatter(values[indices], positions, 24, zorder=2, **style)
        tick_labels = map(format_label, table.index[indices])
        panel.set_yticks(positions, tick_labels, fontsize="small", **LITERAL_TEXT)
        panel.grid(axis="y", color="0.93")
        panel.set(xlim=(-1.05, 1.05), xlabel=f"Loading on component {component}", axisbelow=True)
        panel.set_title(format_view_title(model, name, component), **LITERAL_TEXT)
    return figure


def get_loading_table(model: Method, view: str) -> pd.DataFrame:
    """Return a view's loadings, indexed by column name or, without names, by position."""
    values = model.fitted_.loadings(view).cpu().numpy()
    return pd.DataFrame(values, model.feature_names_[view])


def _draw_margin_labels(ax: Axes, labels: list[_PointLabel], side: int) -> None:
    """Draw labels without overlap in the left (`side=-1`) or right (`side=1`) margin."""
    if not labels:
        return
    labels = sorted(labels, key=lambda label: label.y)
    # Labels do not overlap if `heights - offsets` is non-decreasing. The mean of the upper and
    # lower monotone envelopes satisfies that, and stays close to each point's own height.
    offsets = min(_LABEL_HEIGHT, 2 / len(labels)) * np.arange(len(labels))
    targets = np.array([label.y for label in labels]) - offsets
    monotone = (np.maximum.accumulate(targets) + np.minimum.accumulate(targets[::-1])[::-1]) / 2
    heights = np.clip(monotone, -1, 1 - offsets[-1]) + offsets
    style: dict[str, Any] = {"fontsize": 8, "ha": "left" if side > 0 else "right", "va": "center"}
    line_end = side * (_LABEL_OFFSET - 0.02)
    for (x, y, name, color), height in zip(labels, heights, strict=True):
        ax.plot([x, line_end], [y, height], color=color, linewidth=0.5, alpha=0.5)
        text = format_label(name)
        ax.text(side * _LABEL_OFFSET, height, text, color=color, **style, **LITERAL_TEXT)
