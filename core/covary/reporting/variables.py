"""The report's sections on columns: their loadings, their selection and their associations."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from covary import plots
from covary.data.views import Views
from covary.estimator.method import Method
from covary.plots.selection import get_selection_mask, list_linear_views, select_leading_columns
from covary.plots.validation import get_numeric_views
from covary.plots.variables import get_loading_table
from covary.reporting.markup import Html, render_figure, render_table, render_tag

# These limits keep the page short for any model.
_MAX_LISTED_COLUMNS = 12
_MAX_SELECTED_COLUMNS = 200
_MAX_ASSOCIATED_COLUMNS = 48  # of all views together


def render_loadings(model: Method, components: Sequence[int], intervals: Any) -> Iterator[Html]:
    """Render the variance by view, and the largest loadings on `components`."""
    if not get_numeric_views(model):
        return
    yield render_figure(plots.plot_variance_by_view(model), "Variance explained by view")
    yield render_tag("p", "A loading is a column's correlation with a component.")
    if model.n_components_ > 1:
        yield render_figure(plots.correlation_circle(model), "Correlation circle")
    for component in components:
        figure = plots.loadings(model, component, intervals=intervals)
        yield render_figure(figure, f"The largest loadings on component {component}")
    for view in get_numeric_views(model):
        loadings = get_loading_table(model, view).iloc[:, components]
        order = np.argsort(-np.abs(loadings.to_numpy()).max(1), kind="stable")
        largest = loadings.iloc[order[:_MAX_LISTED_COLUMNS]].add_prefix("component ")
        caption = f"The {len(largest)} leading columns of {view}, out of {len(loadings):,}"
        table = render_table(largest.rename_axis("column").reset_index())
        yield render_tag("details", render_tag("summary", caption), table)


def render_selection(model: Method, components: Sequence[int], intervals: Any) -> Iterator[Html]:
    """Render a sparse model's weights on `components`, and list every component's selection."""
    sparse_views = [
        view
        for view in list_linear_views(model)
        if not all(get_selection_mask(model, view, [i]).all() for i in range(model.n_components_))
    ]
    if not sparse_views:
        return
    yield render_tag(
        "p",
        "The weights apply to the scaled columns.",
        " The frequency is the fraction of bootstrap resamples that select the variable."
        * (intervals is not None),
    )
    for component in components:
        figure = plots.plot_weights(model, component)
        yield render_figure(figure, f"The selected variables of component {component}")
    for view in sparse_views:
        table = _list_selection(model, view, intervals)
        caption = f"The variables selected from {view}"
        if len(table) > _MAX_SELECTED_COLUMNS:
            caption += f": the first {_MAX_SELECTED_COLUMNS} of {len(table):,}"
        yield render_tag(
            "details", render_tag("summary", caption), render_table(table[:_MAX_SELECTED_COLUMNS])
        )


def render_associations(model: Method, views: Views, color: Any) -> Iterator[Html]:
    """Render the heat map and the network of a linear model's leading columns."""
    if list_linear_views(model) != model.views_:
        return
    top, components = (
        max(_MAX_ASSOCIATED_COLUMNS // len(model.views_), 1),
        range(model.n_components_),
    )
    counts = {v: len(select_leading_columns(model, v, components, top)) for v in model.views_}
    if min(len(views), sum(counts[view] for view in views.names)) > 1:
        figure = plots.plot_clustered_heat_map(model, views, top=top, color=color)
        yield render_figure(figure, "Clustered heat map")
    if np.count_nonzero([*counts.values()]) > 1:
        yield render_figure(plots.plot_correlation_network(model, top=top), "Correlation network")


def _list_selection(model: Method, view: str, intervals: Any) -> pd.DataFrame:
    """Return a row for each component and selected variable, largest weight first."""
    weights = model.fitted_.get_selection_weights(view).cpu().numpy()
    components, columns = np.nonzero(weights.T)
    order = np.lexsort((-np.abs(weights[columns, components]), components))
    components, columns = components[order], columns[order]
    names = np.array(model.feature_names_[view] or range(len(weights)), object)
    table = {"component": components, "variable": names[columns]}
    table["weight"] = weights[columns, components]
    if intervals is not None:
        table["frequency"] = intervals.selection_frequency[view].to_numpy()[columns, components]
    return pd.DataFrame(table)
