"""The option `n_variables` of the sparse PLS family, and the soft threshold that enforces it."""

from collections.abc import Mapping
from itertools import product
from typing import Annotated

import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from covary import per_view
from covary.specs import Auto, PerView

type FoldCount = Annotated[int, Field(ge=2)] | Auto
type VariableCounts = PerView[PositiveInt | Auto | list[PositiveInt] | None]
type _Counts = Annotated[list[PositiveInt], Field(min_length=1)]
type VariableGrid = _Counts | dict[str, _Counts] | None

# The candidates for "auto", besides the view's width. They ascend, so a tie picks the smallest.
_COUNT_GRID = (1, 2, 5, 10, 20, 50, 100, 200, 500)
_TIE_TOLERANCE = 1e-9  # copies of a column are selected together, whatever their rounding


def make_count_candidates(
    n_variables: VariableCounts,
    widths: Mapping[str, int],
    n_components: int,
    variable_grid: VariableGrid = None,
) -> Tensor:
    """Expand `n_variables` to shape (n_candidates, n_views, n_components).

    There is one candidate unless a view has `"auto"`. All such views then step through the default
    grid together, or take every combination of the counts in `variable_grid`.

    Raises:
        ValueError: If a count exceeds its view's width, or a list is not `n_components` long.
    """
    requested = per_view(n_variables, list(widths), "n_variables")
    grids = _make_grids({v: widths[v] for v in widths if requested[v] == "auto"}, variable_grid)
    candidate_count = max(map(len, grids.values()), default=1)
    candidates = torch.empty(candidate_count, len(widths), n_components, dtype=torch.int64)
    for index, (view, counts) in enumerate(requested.items()):
        if counts == "auto":
            candidates[:, index] = torch.tensor(grids[view]).clamp_max(widths[view])[:, None]
            continue
        if isinstance(counts, list) and len(counts) != n_components:
            raise ValueError(
                f"n_variables has {len(counts)} counts for the view {view!r}, and n_components is "
                f"{n_components}. Give one count, or one for each component."
            )
        candidates[:, index] = torch.tensor(counts or widths[view])
        if candidates[:, index].max() > widths[view]:
            raise ValueError(
                f"n_variables={counts} is more than the {widths[view]} columns of the view "
                f"{view!r}. Give a count for each view, as a dict."
            )
    return candidates


def _make_grids(widths: Mapping[str, int], variable_grid: VariableGrid) -> dict[str, list[int]]:
    """Return each candidate's count for each tuned view. `widths` has only those views."""
    if variable_grid is None:
        max_width = max(widths.values(), default=1)
        return {view: [*(c for c in _COUNT_GRID if c < max_width), max_width] for view in widths}
    if not widths:
        raise ValueError("variable_grid has the candidates of n_variables='auto'. Set that too.")
    lists = (
        variable_grid if isinstance(variable_grid, dict) else dict.fromkeys(widths, variable_grid)
    )
    if lists.keys() != widths.keys():
        raise ValueError(
            f"variable_grid names {list(lists)}, and the views with n_variables='auto' are "
            f"{list(widths)}. Give a list for each of those."
        )
    settings = list(product(*(sorted(set(counts)) for counts in lists.values())))
    return {view: [setting[index] for setting in settings] for index, view in enumerate(lists)}


def soft_threshold(values: Tensor, counts: Tensor) -> Tensor:
    """Shrink each row by the largest magnitude that is not among its `counts` largest.

    Args:
        values: Shape (..., width).
        counts: Broadcastable to (...).
    """
    width = values.shape[-1]
    is_dense = counts[..., None] >= width
    if not (max_count := int(counts.masked_fill(counts >= width, 0).max())):
        return values
    magnitudes = values.abs()
    indices = (counts.clamp_max(max_count) - 1).expand(values.shape[:-1])[..., None]
    smallest_selected = magnitudes.topk(max_count).values.gather(-1, indices)
    is_selected = is_dense | (magnitudes >= smallest_selected * (1 - _TIE_TOLERANCE))
    threshold = magnitudes.masked_fill(is_selected, 0).amax(-1, keepdim=True)
    return (magnitudes - threshold).clamp_min_(0).copysign_(values)


def normalize_vectors(vectors: Tensor, min_norm: Tensor | float = 0.0) -> Tensor:
    """Scale the last axis to unit norm, or to 0 where its norm is at most `min_norm`."""
    norms = torch.linalg.vector_norm(vectors, dim=-1, keepdim=True)
    return vectors * norms.reciprocal().masked_fill_(norms <= min_norm, 0)
