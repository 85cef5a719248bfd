"""Linear algebra on tensors, for plugins. Nothing here depends on models."""

from covary.data.arrays import read as read_rows
from covary.linalg.decompositions import (
    leading_eigenvectors,
    leading_singular_vectors,
    most_components,
    principal_axes,
    require_apart,
    unitless_axes,
)
from covary.linalg.moments import Moments, gram
from covary.linalg.polar import sum_singular_values
from covary.linalg.whitening import (
    Eigendecomposition,
    inverse_root,
    regularised,
    whiten,
    whiteners,
)

__all__ = [
    "Eigendecomposition",
    "Moments",
    "gram",
    "inverse_root",
    "leading_eigenvectors",
    "leading_singular_vectors",
    "most_components",
    "principal_axes",
    "read_rows",
    "regularised",
    "require_apart",
    "sum_singular_values",
    "unitless_axes",
    "whiten",
    "whiteners",
]
