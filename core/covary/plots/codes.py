"""Scatter plots of codes."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from covary.data.views import Views
from covary.estimator.method import Method
from covary.plots.layout import LITERAL_TEXT, create_panels, format_label
from covary.plots.scatter import (
    MIN_SCATTER_ROWS,
    draw_scatter,
    get_observed_mask,
    resolve_color_values,
    sample_rows,
)
from covary.plots.validation import select_view_names, validate_component, validate_component_pair

_PANEL_SIZE = (5.8, 4.4)


def view_against_view(
    model: Method,
    views: Any,
    component: int = 0,
    *,
    pair: Sequence[str] | None = None,
    color: Any = None,
    ax: Axes | None = None,
) -> Figure:
    """Plot one component's codes in one view against its codes in another view.

    The title gives the Pearson correlation of the points. At most 5,000 rows are drawn, sampled
    with a fixed seed. Rows that lack either view are omitted.

    Args:
        model: A fitted model.
        views: The rows to plot, in any form that `model.encode` accepts.
        component: The component's index, from 0.
        pair: The names of the two views. The default is the first two that have encoders.
        color: A side column's name, or values of shape (n_samples,). The default is the side
            column `label`, if there is one.
        ax: The axes to draw on. The default is a new figure.

    Returns:
        The figure.

    Raises:
        ValueError: If `component`, `pair` or `color` is invalid, or fewer than 3 rows have both
            views.
    """
    component = validate_component(model, component)
    views = model.prepare_views(views)
    encoded_views = model.fitted_.get_encoded_views(views)
    pair = encoded_views[:2] if pair is None else list(pair)
    if len(pair) != 2 or any(name not in encoded_views for name in pair):
        raise ValueError(
            f"pair must name two of the given views that have encoders, {encoded_views}, not "
            f"{pair}."
        )
    codes, color_values = _sample_codes(model, views, pair, color)
    points = np.stack([view_codes[:, component] for view_codes in codes], axis=1)
    figure, (ax,) = create_panels(1, _PANEL_SIZE, ax)
    draw_scatter(ax, points, color_values)
    title = f"Component {component}"
    if np.ptp(points, axis=0).all():  # The correlation of constant codes is undefined.
        title += f": r = {np.corrcoef(points.T)[0, 1]:.2f}"
    ax.set_title(title)
    ax.set_xlabel(format_label(pair[0]), **LITERAL_TEXT)
    ax.set_ylabel(format_label(pair[1]), **LITERAL_TEXT)
    return figure


def code_map(
    model: Method,
    views: Any,
    components: tuple[int, int] = (0, 1),
    *,
    view: str | None = None,
    method: Literal["components", "tsne"] = "components",
    color: Any = None,
    ax: Axes | None = None,
) -> Figure:
    """Plot one view's codes in two dimensions.

    At most 5,000 rows are drawn, sampled with a fixed seed. Rows that lack the view are omitted.

    Args:
        model: A fitted model with at least two components.
        views: The rows to plot, in any form that `model.encode` accepts.
        components: The indices of the components on the x and y axes, for `method="components"`.
        view: The view to encode. The default is the first given view that has an encoder.
        method: `"components"` plots two components, and `"tsne"` a t-SNE embedding of all.
        color: A side column's name, or values of shape (n_samples,). The default is the side
            column `label`, if there is one.
        ax: The axes to draw on. The default is a new figure.

    Returns:
        The figure.

    Raises:
        ValueError: If `components`, `view`, `method` or `color` is invalid, or fewer than 3 rows
            have the view.
    """
    if method not in ("components", "tsne"):
        raise ValueError(f"method must be 'components' or 'tsne', not {method!r}.")
    pair = validate_component_pair(model, components)
    views = model.prepare_views(views)
    view = select_view_names(view, model.fitted_.get_encoded_views(views))[0]
    (codes,), color_values = _sample_codes(model, views, [view], color)
    figure, (ax,) = create_panels(1, _PANEL_SIZE, ax)
    if method == "tsne":
        draw_scatter(ax, _embed_tsne(codes), color_values)
        ax.set(xticks=[], yticks=[], xlabel=f"t-SNE of {codes.shape[1]} components")
    else:
        draw_scatter(ax, codes[:, pair], color_values)
        ax.set(xlabel=f"Component {pair[0]}", ylabel=f"Component {pair[1]}")
    ax.set_title(format_label(view), **LITERAL_TEXT)
    return figure


def _sample_codes(
    model: Method, views: Views, view_names: Sequence[str], color: Any
) -> tuple[list[np.ndarray], np.ndarray | None]:
    """Return the codes and colour values of the sampled rows that have all of `view_names`."""
    color_values = resolve_color_values(views, color)
    sample, row_indices = sample_rows(views.only(*view_names))
    codes = [
        model.fitted_.compute_observed_codes(sample, name).cpu().numpy() for name in view_names
    ]
    observed_mask = get_observed_mask(codes)
    if observed_mask.sum() < MIN_SCATTER_ROWS:
        raise ValueError(
            f"This plot needs at least {MIN_SCATTER_ROWS} rows that have the views "
            f"{list(view_names)}, not {observed_mask.sum()}. Pass more rows."
        )
    if color_values is not None:
        color_values = color_values[row_indices][observed_mask]
    return [view_codes[observed_mask] for view_codes in codes], color_values


def _embed_tsne(codes: np.ndarray) -> np.ndarray:
    from sklearn.manifold import TSNE  # Slow to import, and rarely needed.

    # t-SNE uses 3 * perplexity neighbours of each row. Its default perplexity is 30.
    perplexity = min(30, (len(codes) - 1) / 3)
    return TSNE(perplexity=perplexity, max_iter=500, random_state=0).fit_transform(codes)
