"""Views with more columns than rows, rotated into the space that their rows span."""

from dataclasses import replace

import torch
from torch import Tensor

from covary.data.arrays import iter_chunk_slices
from covary.linalg.decompositions import principal_axes
from covary.linalg.moments import gram
from covary.network.features import Features
from covary.solvers.records import SolverOutput


class RowSpace:
    """A rotation of each wide view. It changes no solution, with or without a ridge."""

    def __init__(self, features: Features) -> None:
        self.original = features = features.cache_if_small()
        self.duals: dict[str, Tensor] = {}  # the rotation is rowsᵀ·dual, which is never formed
        blocks = {}
        for view, width in features.widths.items():
            if width <= len(features):
                blocks[view] = features.materialize_view(view)
                continue
            values, vectors = principal_axes(compute_row_products(features, features, view))
            blocks[view], self.duals[view] = vectors * values.sqrt(), vectors * values.rsqrt()
        self.features = Features.from_blocks(features.rows, blocks)

    def rotate(self, other: Features) -> Features:
        """Apply the rotation to other rows."""
        blocks = {
            view: compute_row_products(other, self.original, view) @ self.duals[view]
            if view in self.duals
            else other.materialize_view(view)
            for view in other.widths
        }
        return Features.from_blocks(other.rows, blocks)

    def unrotate(self, output: SolverOutput) -> SolverOutput:
        """Convert a solution on the rotated features to one on the original features."""
        assert output.features is not None
        weights = output.weights | {
            view: combine_rows(self.original, view, dual @ output.weights[view])
            for view, dual in self.duals.items()
        }
        codes = output.codes or output.features.apply_weights(output.weights)
        return replace(output, weights=weights, features=self.original, moments=None, codes=codes)


def compute_row_products(left: Features, right: Features, view: str) -> Tensor:
    """Compute the inner product of each row of `left` with each row of `right`."""
    products = torch.empty(len(left), len(right), dtype=torch.float64, device=left.rows.device)
    for rows in _get_chunk_slices(left, view):
        block = left.compute(view, rows)
        for columns in _get_chunk_slices(right, view):
            if left is right and columns == rows:
                products[rows, rows] = gram(block.T)
                products[: rows.start, rows] = products[rows, : rows.start].T
                break
            products[rows, columns] = block @ right.compute(view, columns).T
    return products


def combine_rows(features: Features, view: str, coefficients: Tensor) -> Tensor:
    """Compute rowsᵀ·coefficients."""
    chunks = _get_chunk_slices(features, view)
    parts = (coefficients[chunk].T @ features.compute(view, chunk) for chunk in chunks)
    return sum(parts, coefficients.new_zeros(())).T


def _get_chunk_slices(features: Features, view: str) -> list[slice]:
    """Return chunks 16 times the usual size, since each is read once for each of the others."""
    return list(iter_chunk_slices(len(features), features.widths[view] // 16 + 1))
