"""Line plots of correlations by component and of losses by epoch."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from covary.estimator.method import Method
from covary.plots.layout import add_legend, create_panels, get_series_style
from covary.plots.validation import check_intervals

_PANEL_SIZE = (6.4, 3.4)
_GRID_PANEL_SIZE = (3.6, 3)


def correlations(
    model: Method,
    views: Any = None,
    *,
    intervals: Any = None,
    sample_weight: Any = None,
    ax: Axes | None = None,
) -> Figure:
    """Plot each component's correlation on the training rows and on any held-out rows.

    Args:
        model: A fitted model.
        views: Additional rows, whose correlations are drawn as another series.
        intervals: The result of `covary.bootstrap` for this model, drawn as bars.
        sample_weight: A weight for each row of `views`. A model fitted with weights needs it.
        ax: The axes to draw on. The default is a new figure.

    Returns:
        The figure.

    Raises:
        ValueError: If only one view has an encoder, or `intervals` does not match the model.
    """
    if not len(model.correlations_):
        raise ValueError(
            "Only one view has an encoder, so the model has no correlations. Use code_map instead."
        )
    check_intervals(model, intervals)
    if views is not None:
        model.fitted_.check_sample_weight(sample_weight, "a plot of given rows")
    elif sample_weight is not None:
        raise ValueError("sample_weight applies to the rows of views. Pass views, or omit it.")
    series = {
        "training": model.correlations_,
        "held out": model.heldout_correlations_,
        "given rows": None
        if views is None
        else model.correlations(views, sample_weight=sample_weight),
    }
    figure, (ax,) = create_panels(1, _PANEL_SIZE, ax)
    components = np.arange(model.n_components_)
    handles: dict[str, Any] = {}
    ax.axhline(0, color="0.6", linewidth=0.8)
    for index, (label, values) in enumerate(series.items()):
        if values is not None:
            handles[label] = ax.plot(components, values, markersize=5, **get_series_style(index))[0]
    if intervals is not None:
        bounds = intervals.correlations
        bars = ax.vlines(components, bounds["low"], bounds["high"], "C0", linewidth=6, alpha=0.25)
        handles["bootstrap interval"] = bars
    ax.set(xlabel="Component", ylabel="Correlation", xlim=(-0.5, len(components) - 0.5))
    ax.set_ylim(top=1.04)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    add_legend(ax, list(handles.values()), list(handles))
    return figure


def learning_curves(model: Method) -> Figure:
    """Plot the training and held-out loss by epoch.

    A loss with several terms gets an additional panel for each term.

    Args:
        model: A model that was fitted by an iterative optimizer.

    Returns:
        The figure.

    Raises:
        ValueError: If `model.history_` has no loss, as after a closed-form fit.
    """
    history = model.history_
    if "loss" not in history:
        raise ValueError(
            f"This {type(model).__name__} was solved without epochs, so it has no learning curve. "
            "Use correlations instead."
        )
    term_names = [term.name for term in model.fitted_.network.terms if term.name in history]
    # For each panel title, the column of `history` that each legend label shows.
    panels = {"Loss": {"training": "loss", "held out": "heldout_loss"}}
    if len(term_names) > 1:
        panels |= {name: {"training": name} for name in term_names}
    figure, axes = create_panels(len(panels), _GRID_PANEL_SIZE if len(panels) > 1 else _PANEL_SIZE)
    for ax, (title, columns) in zip(axes, panels.items(), strict=True):
        series = {label: history[column] for label, column in columns.items() if column in history}
        lines = [ax.plot(history["epoch"], values, marker=".")[0] for values in series.values()]
        ax.set_xlabel("Epoch")
        ax.set_ylabel(title, parse_math=False)
        ax.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        if ax is axes[0]:
            add_legend(ax, lines, list(series), loc="upper right")
    return figure
