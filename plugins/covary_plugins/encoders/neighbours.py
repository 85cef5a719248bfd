"""An encoder whose codes are local means over the training rows."""

from math import isqrt

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor
from torch.nn.functional import normalize

from covary import Encoder, Rows, Scaling, ViewInfo
from covary.numerics import gram, leading_eigenvectors
from covary.specs import Auto, Positive
from covary_plugins.encoders.auto_options import select_distance_scaling
from covary_plugins.encoders.smoother import Smoother, compute_row_hashes

_DEFAULT_AXIS_COUNT, _PCA_SAMPLE_SIZE = 50, 5000
# Above both of these the search uses float32, which halves its time. With that many columns,
# distances between neighbours are far above float32's rounding error.
_LARGE_ROWS, _LARGE_COLUMNS = 4096, 20


class Neighbours(Encoder):
    """The Gaussian-weighted mean of a table of codes, over the nearest distinct training rows.

    The optimizer `spectral` solves for the table, and a gradient optimizer trains it.

    Args:
        neighbours: Number of neighbours. With `"auto"`, the optimizer `spectral` selects it on
            held-out rows, and others use the square root of the number of distinct rows.
        width: Bandwidth s of the weights exp(−‖a − b‖²/2s²). `"auto"` is, for each row, the
            distance to its farthest neighbour, so that an outlier is never isolated.
        pca: Number of principal axes on which distances are measured. `"auto"` is 50.
    """

    neighbours: PositiveInt | Auto = "auto"
    width: Positive | Auto = "auto"
    pca: PositiveInt | Auto = "auto"

    def scaling(self, view: ViewInfo) -> Scaling:
        """Standardise the columns, with bounded scaling for a wide view."""
        return select_distance_scaling(view)

    def build(self, view: ViewInfo) -> Smoother:
        """Build the module, with empty buffers."""
        return Smoother(view, None if self.width == "auto" else self.width)

    def initialize(self, module: Smoother, view: ViewInfo, rows: Rows) -> None:
        """Store the distinct training rows, projected onto their principal axes."""
        hashes = [
            row_hash
            for row_slice in rows.iter_chunk_slices()
            for row_hash in compute_row_hashes(rows.read(view.name, row_slice))
        ]
        index_by_hash = {hashes[index]: index for index in rows.order}
        distinct_rows = rows.take(np.array(list(index_by_hash.values())))
        point_count = len(distinct_rows)
        axis_count = min(view.n_columns, _DEFAULT_AXIS_COUNT if self.pca == "auto" else self.pca)
        is_large = point_count > _LARGE_ROWS and axis_count > _LARGE_COLUMNS
        dtype = torch.float32 if is_large else torch.float64
        module.points = module.points.to(dtype)

        def read_points(subset: Rows) -> Tensor:
            chunks = (subset.read(view.name, row_slice) for row_slice in subset.iter_chunk_slices())
            return torch.cat([module.compute_coordinates(chunk) for chunk in chunks])

        if axis_count < view.n_columns:
            sample = read_points(distinct_rows.take(np.arange(min(point_count, _PCA_SAMPLE_SIZE))))
            module.axes = _compute_principal_axes(sample.double(), axis_count).to(dtype)
        module.points = read_points(distinct_rows)
        module.numbers = {row_hash: index for index, row_hash in enumerate(index_by_hash)}
        module.mass = module.points.new_ones(point_count)
        neighbour_count = isqrt(point_count) if self.neighbours == "auto" else self.neighbours
        module.slots = module.mass.new_zeros(min(neighbour_count, point_count))


def _compute_principal_axes(centred: Tensor, axis_count: int) -> Tensor:
    """Compute up to `axis_count` principal axes, as columns, from the smaller Gram matrix."""
    if len(centred) >= centred.shape[1]:
        return leading_eigenvectors(gram(centred), axis_count)[1]
    variances, row_weights = leading_eigenvectors(gram(centred.T), axis_count)
    return normalize(centred.T @ row_weights[:, variances > 1e-12 * variances[0]], dim=0, eps=0)
