"""Validation of the plotting functions' arguments."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

from covary.estimator.method import Method


def validate_component(model: Method, component: Any) -> int:
    """Return `component` as an index of one of the model's components."""
    if not isinstance(component, Integral) or not 0 <= int(component) < model.n_components_:
        raise ValueError(
            f"The model has no component {component!r}. Choose from 0 to "
            f"{model.n_components_ - 1}, or fit with a larger n_components."
        )
    return int(component)


def validate_component_pair(model: Method, components: Any) -> list[int]:
    """Return `components` as a list of two component indices."""
    if not hasattr(components, "__len__") or len(components) != 2:
        raise ValueError(f"components must be two indices, such as (0, 1), not {components!r}.")
    return [validate_component(model, component) for component in components]


def validate_components(model: Method, components: Any) -> list[int]:
    """Return `components` as a list of component indices. `None` is all of them."""
    if components is None:
        return list(range(model.n_components_))
    if not hasattr(components, "__len__") or not len(components):
        raise ValueError(f"components must be indices, such as [0, 1], not {components!r}.")
    return [validate_component(model, component) for component in components]


def select_view_names(view: str | None, available_views: Sequence[str]) -> list[str]:
    """Return `[view]`, or all of `available_views` if `view` is `None`."""
    if view is not None and view not in available_views:
        raise ValueError(f"view must be one of {list(available_views)}, not {view!r}.")
    return list(available_views) if view is None else [view]


def check_count(name: str, value: Any, minimum: int = 1) -> None:
    """Check that the argument `name` is an integer of at least `minimum`."""
    if not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"{name} must be an integer >= {minimum}, not {value!r}.")


def check_intervals(model: Method, intervals: Any) -> None:
    """Check that `intervals` is `None`, or a bootstrap result with the model's shapes."""
    if intervals is None:
        return
    tables = getattr(intervals, "loadings", None)
    # A bootstrap table has three columns for each component: the estimate and its two bounds.
    expected = {name: (len(table), 3 * table.shape[1]) for name, table in model.loadings_.items()}
    if not isinstance(tables, dict) or {n: t.shape for n, t in tables.items()} != expected:
        raise ValueError("intervals must be the result of covary.bootstrap for this model.")


def get_numeric_views(model: Method) -> list[str]:
    """Return the model's views that have columns, which a raw view does not."""
    return [name for name in model.views_ if name not in model.fitted_.network.raw_views]


def select_numeric_view_names(
    model: Method, view: str | None, names: list[str] | None = None
) -> list[str]:
    """Select as `select_view_names` does, among `names` or the model's, without raw views."""
    selected = select_view_names(view, names or model.views_)
    if numeric_views := [name for name in selected if name in get_numeric_views(model)]:
        return numeric_views
    raise ValueError(f"The views {selected} are raw views, so they have no columns to plot.")
