"""The encoders' outputs for some rows, computed a chunk at a time."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations
from math import prod

import numpy as np
import torch
from torch import Tensor

from covary.data.arrays import RowIndex, get_row_shape, iter_chunk_slices
from covary.data.rows import MIN_ROWS, Rows
from covary.data.shard import all_reduce_moments
from covary.linalg.moments import Moments

type Source = Callable[[Rows, str, RowIndex], Tensor]

MAX_CACHED_ENTRIES = 2**25  # 256 MB
_MIN_WIDE_FEATURES, _WIDE_CHUNK_COLUMNS = 2048, 512  # the latter gives chunks of 4,096 rows


@dataclass(frozen=True)
class Features:
    """Each view's feature matrix for some rows, stored or computed on demand.

    A loss reads `moments`; or `materialize_view(view)` with `normalized_weights`; or
    `compute(view, chunk)` for each of `iter_chunk_slices()`. All three cover every process's rows,
    and none may be overwritten.

    Attributes:
        rows: The rows, with their side columns and missing-value masks.
        widths: Each view's number of features.
        source: Computes one view's features for some rows; `None` if they are in `blocks`.
        blocks: By view, the stored features, shape (n_rows, width).
        known_moments: The moments, if they have been computed already.
        fold_weights: For a view whose features end in a large linear map: takes the view and
            weights, and returns a cheaper `source` of their product. It may return `None`.
    """

    rows: Rows
    widths: dict[str, int]
    source: Source | None
    blocks: Mapping[str, Tensor] = field(default_factory=dict)
    known_moments: Moments | None = None
    fold_weights: Callable[[str, Tensor], Source | None] | None = None

    @classmethod
    def from_blocks(cls, rows: Rows, blocks: Mapping[str, Tensor]) -> "Features":
        """Wrap matrices that have been computed already."""
        return cls(rows, {view: block.shape[1] for view, block in blocks.items()}, None, blocks)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def normalized_weights(self) -> Tensor:
        """The rows' sample weights, scaled to sum to 1."""
        return self.rows.normalized_weights

    def compute(self, view: str, indices: RowIndex) -> Tensor:
        """Return one view's float64 features for some rows."""
        return self.source(self.rows, view, indices) if self.source else self.blocks[view][indices]

    def iter_chunk_slices(self) -> Iterator[slice]:
        """Yield row slices whose features take about 16 MB."""
        return self.rows.iter_chunk_slices(sum(self.widths.values()))

    def materialize_view(self, view: str, weights: Tensor | None = None) -> Tensor:
        """Return one view's features for all rows, multiplied by `weights` if given."""
        if self.source is None:
            return self.blocks[view] if weights is None else self.blocks[view] @ weights
        local, input_width = self.get_local_rows(), prod(get_row_shape(self.rows.views[view]))
        width = self.widths[view]
        shape = (len(local), width if weights is None else weights.shape[1])
        matrix = torch.empty(shape, dtype=torch.float64, device=self.rows.device)
        folded = (
            self.fold_weights(view, weights) if self.fold_weights and weights is not None else None
        )
        for chunk in iter_chunk_slices(len(local), max(width, input_width), width != input_width):
            block = (folded or self.source)(local.rows, view, chunk)
            matrix[chunk] = block if weights is None or folded else block @ weights
        return self.rows.all_gather_rows(matrix)

    def cache_if_small(self) -> "Features":
        """Return the same features, computed once and stored if they take at most 256 MB."""
        if self.source is None or len(self) * sum(self.widths.values()) > MAX_CACHED_ENTRIES:
            return self
        blocks = {view: self.materialize_view(view) for view in self.widths}
        return replace(self, source=None, blocks=blocks)

    def take(self, indices: np.ndarray) -> "Features":
        """Select some of the rows."""
        blocks = {view: block[indices] for view, block in self.blocks.items()}
        return replace(self, rows=self.rows.take(indices), blocks=blocks, known_moments=None)

    def get_local_rows(self) -> "Features":
        """Select the rows that this process holds."""
        if self.rows.shard is None:
            return self
        return replace(self.take(self.rows.local_indices), rows=self.rows.get_local_rows())

    def apply_weights(self, weights: Mapping[str, Tensor]) -> "Features":
        """Multiply each view's features by its matrix."""
        widths, source = {view: weights[view].shape[1] for view in self.widths}, self.source
        if source is None or len(self) * sum(widths.values()) <= MAX_CACHED_ENTRIES:
            blocks = {view: self.materialize_view(view, weights[view]) for view in widths}
            return Features.from_blocks(self.rows, blocks)
        return Features(self.rows, widths, lambda rows, v, at: source(rows, v, at) @ weights[v])

    def mask_missing_views(self) -> "Features":
        """Center each view on the rows that have it, and set it to 0 in the others.

        Each view is rescaled so that its covariance over all rows equals that over its own rows.
        A pair of views then contributes through the rows that have both, in proportion to them.
        """
        offsets, factors = {}, {}
        for view in (view for view in self.widths if view in self.rows.observed):
            weights = self.normalized_weights * self.rows.observed[view]
            sums = (weights[c] @ self.compute(view, c) for c in self.iter_chunk_slices())
            offsets[view], factors[view] = sum(sums) / weights.sum(), weights.sum().rsqrt()
        source = self.source
        assert source is not None

        def compute(rows: Rows, view: str, indices: RowIndex) -> Tensor:
            block = source(rows, view, indices)
            if view not in offsets:
                return block
            return (block - offsets[view]) * (rows.observed[view][indices, None] * factors[view])

        return Features(self.rows, self.widths, compute)

    @cached_property
    def moments(self) -> Moments:
        """The weighted mean and covariance of all views' features."""
        if self.known_moments is not None:
            return self.known_moments
        if self.rows.shard:
            local = self.get_local_rows()
            local_moments = local.moments if local else None
            return all_reduce_moments(local_moments, self.widths, self.rows.device)
        # Every chunk updates the whole covariance, so a large one needs large chunks.
        width = sum(self.widths.values())
        is_wide = width >= max(_MIN_WIDE_FEATURES, self.rows.n_columns // 2)
        chunks = (
            iter_chunk_slices(len(self), _WIDE_CHUNK_COLUMNS)
            if is_wide
            else self.iter_chunk_slices()
        )
        return Moments.of(
            (
                {view: self.compute(view, chunk) for view in self.widths},
                self.rows.get_weights(chunk),
            )
            for chunk in chunks
        )

    def correlations(self) -> Tensor:
        """Compute each column's correlation, averaged over pairs of views on their shared rows."""
        if not self.rows.observed:
            return self.moments.correlations()
        pairs = []
        for a, b in combinations(self.widths, 2):
            shared = self.rows.get_observed_mask(a) & self.rows.get_observed_mask(b)
            if shared.sum() >= MIN_ROWS:
                pair = replace(self, widths={view: self.widths[view] for view in (a, b)})
                pairs.append(pair.take(np.flatnonzero(shared.cpu())).moments.correlations())
        return torch.stack(pairs).mean(0)
