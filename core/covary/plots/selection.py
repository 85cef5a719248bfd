"""Plots of weights, and the columns that a sparse model has selected."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from covary.estimator.method import Method
from covary.plots.layout import LITERAL_TEXT, create_panels, format_label
from covary.plots.validation import check_count, select_view_names, validate_component


def plot_weights(
    model: Method,
    component: int = 0,
    *,
    view: str | None = None,
    top: int = 25,
    ax: Axes | None = None,
) -> Figure:
    """Plot the largest nonzero weights of one component, in a panel for each linear view.

    The weights apply to the scaled columns, so they are comparable. The title of a sparse view
    gives the number of columns that the component selects.

    Args:
        model: A fitted model with a linear encoder.
        component: The component's index, from 0.
        view: The view to plot. The default is all views with a linear encoder.
        top: The maximum number of columns to draw for each view.
        ax: The axes to draw on, if there is only one panel. The default is a new figure.

    Returns:
        The figure.

    Raises:
        ValueError: If no encoder is linear, `component`, `view` or `top` is invalid, or `ax` is
            given for several views.
    """
    component = validate_component(model, component)
    check_count("top", top)
    if not (linear_views := list_linear_views(model)):
        raise ValueError("No encoder of this model is linear, so its columns have no weights.")
    columns = {}
    for name in select_view_names(view, linear_views):
        values = model.fitted_.get_selection_weights(name)[:, component].cpu().numpy()
        columns[name] = pd.Series(values, model.feature_names_[name])[values != 0]
    slot_count = max(min(top, max(map(len, columns.values()))), 1)
    figure, axes = create_panels(len(columns), (3.9, 1.2 + 0.2 * slot_count), ax)
    for panel, (name, weights) in zip(axes, columns.items(), strict=True):
        largest = weights.iloc[np.argsort(-np.abs(weights.to_numpy()), kind="stable")[:top]]
        panel.barh(range(len(largest)), largest, 0.7, color=f"C{model.views_.index(name)}")
        panel.axvline(0, color="0.6", linewidth=0.8)
        labels = map(format_label, largest.index)
        panel.set_yticks(range(len(largest)), labels, fontsize="small", **LITERAL_TEXT)
        panel.set(ylim=(slot_count - 0.4, -0.6), xlabel=f"Weight on component {component}")
        panel.set_title(format_view_title(model, name, component), **LITERAL_TEXT)
    return figure


def get_selection_mask(model: Method, view: str, components: Sequence[int]) -> np.ndarray:
    """Mark the columns that any of `components` selects, or all columns if the view is dense."""
    scaler = model.fitted_.network.scalers[view]
    if view in list_linear_views(model):
        is_selected = model.fitted_.get_selection_weights(view) != 0
        counts = is_selected.sum(0)
        if ((counts > 0) & (counts < scaler.factor.count_nonzero())).any():
            return is_selected[:, list(components)].any(1).cpu().numpy()
    return np.ones(scaler.factor.numel(), dtype=bool)


def select_leading_columns(
    model: Method, view: str, components: Sequence[int], count: int
) -> np.ndarray:
    """Return the indices of up to `count` selected columns, by their loadings on `components`."""
    strengths = model.fitted_.loadings(view)[:, list(components)].norm(dim=1).cpu().numpy()
    indices = np.flatnonzero(get_selection_mask(model, view, components) & (strengths > 0))
    return indices[np.argsort(-strengths[indices], kind="stable")[:count]]


def format_view_title(model: Method, view: str, component: int) -> str:
    """Return the view's name and, if it is sparse, how many columns the component selects."""
    mask = get_selection_mask(model, view, [component])
    return format_label(view) + f": {mask.sum():,} of {len(mask):,} selected" * (not mask.all())


def list_linear_views(model: Method) -> list[str]:
    """Return the views that have a linear encoder, and so weights."""
    return [name for name, each in model.fitted_.network.layout.encoders.items() if each.linear]
