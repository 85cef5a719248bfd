"""Plots of a fitted model. Each function returns a matplotlib figure, and none uses pyplot."""

from covary.utils.optional import import_optional

import_optional("matplotlib", "plots", "Plotting")

from covary.plots.associations import (  # noqa: E402
    plot_clustered_heat_map,
    plot_correlation_network,
)
from covary.plots.codes import code_map, view_against_view  # noqa: E402
from covary.plots.curves import correlations, learning_curves  # noqa: E402
from covary.plots.matrices import plot_confusion, plot_variance_by_view  # noqa: E402
from covary.plots.reconstruction import reconstructions  # noqa: E402
from covary.plots.selection import plot_weights  # noqa: E402
from covary.plots.variables import correlation_circle, loadings  # noqa: E402

__all__ = [
    "code_map",
    "correlation_circle",
    "correlations",
    "learning_curves",
    "loadings",
    "plot_clustered_heat_map",
    "plot_confusion",
    "plot_correlation_network",
    "plot_variance_by_view",
    "plot_weights",
    "reconstructions",
    "view_against_view",
]
