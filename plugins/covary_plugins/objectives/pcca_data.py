"""The training rows of probabilistic CCA, with complete wide views reduced to their row space.

Outside the span of its centred rows a view has no sample variance, so there the model's covariance
is the ridge times the identity, and only the coordinates inside that span need fitting.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from covary import Features, Moments, require_memory
from covary.numerics import gram, principal_axes
from covary_plugins.objectives.conditioning import MissingPatterns

# Added to each column's variance, as a fraction of it, so that collinear columns have a density.
_VARIANCE_FLOOR = 1e-9


@dataclass(frozen=True)
class RowSpace:
    """The orthonormal basis `centred`ᵀ·`coefficients` of the span of a view's centred rows."""

    centred: Tensor  # rows × columns
    coefficients: Tensor  # rows × rank
    coordinates: Tensor  # rows × rank: the centred rows in the basis

    @classmethod
    def from_centred(cls, centred: Tensor, row_weights: Tensor) -> "RowSpace":
        """Compute the principal axes of weighted, centred rows from their Gram matrix."""
        products, sqrt_weights = gram(centred.T), row_weights.sqrt()[:, None]
        variances, vectors = principal_axes(sqrt_weights * products * sqrt_weights.T)
        coefficients = sqrt_weights * vectors * variances.rsqrt()
        return cls(centred, coefficients, products @ coefficients)

    def map_to_columns(self, matrix: Tensor) -> Tensor:
        """Multiply the basis by a matrix with one row per basis vector."""
        return ((self.coefficients @ matrix).T @ self.centred).T

    def compute_basis(self) -> Tensor:
        """Form the basis, of shape (n_features, rank)."""
        return self.centred.T @ self.coefficients


class TrainingData:
    """What the likelihood needs of the rows.

    Attributes:
        moments: In the model's coordinates: a view's row space if it has one, else its columns.
        row_spaces: By name, the views that were reduced.
        means: By name, the column means of those views.
        observed_fractions: By view, each column's fraction of observed rows; 0 if it is constant.
        mean_variances: By view, the mean variance of the observed entries of its columns.
        nonzero_variance: Marks the coordinates that vary.
        patterns: The missing entries of `rows`, or `None` if there are none.
    """

    def __init__(self, features: Features, imputed_views: list[str], reduce: bool = True) -> None:
        """Read the features, with NaN in `imputed_views` as missing; `reduce` allows row spaces."""
        self.row_weights = features.normalized_weights
        self.row_spaces: dict[str, RowSpace] = {}
        self.means: dict[str, Tensor] = {}
        self.observed_fractions: dict[str, Tensor] = {}
        self.patterns: MissingPatterns | None = None
        masks = {view: features.rows.get_missing_mask(view) for view in imputed_views}
        missing = {view: mask for view, mask in masks.items() if mask is not None and mask.any()}
        if missing:
            self._read_incomplete(features, missing)
        elif reduce and max(features.widths.values()) > len(features):
            self._read_wide(features)
        else:
            self.moments = features.moments
        self.nonzero_variance = self.moments.joint.diagonal() > 0
        observed = self.nonzero_variance.double()
        if self.patterns:
            observed -= self.row_weights @ self.patterns.missing_mask.double()
        self.missing_per_row = float((self.nonzero_variance.double() - observed).sum())
        self.mean_variances: dict[str, float] = {}
        for view, columns in self.moments.spans.items():
            count = self.observed_fractions.setdefault(view, observed[columns]).sum()
            self.mean_variances[view] = float(
                (self.moments.covariance(view).trace() / count).nan_to_num(1)
            )

    def compute_regularization(self, ridges: dict[str, float]) -> Tensor:
        """Return what is added to the variance of each coordinate: its ridge and its floor."""
        amounts = _VARIANCE_FLOOR * self.moments.joint.diagonal()
        for view, columns in self.moments.spans.items():
            amounts[columns] += ridges[view]
        for view, variance in self.compute_residual_variances(ridges).items():
            amounts[self.moments.spans[view]] = variance
        # A constant column gets unit variance, which adds nothing to log |Σ|.
        return amounts.where(self.nonzero_variance, 1)

    def compute_residual_variances(self, ridges: dict[str, float]) -> dict[str, float]:
        """Return, for each reduced view, the model's variance outside its row space."""
        return {
            view: ridges[view] + _VARIANCE_FLOOR * self.mean_variances[view]
            for view in self.row_spaces
        }

    def count_residual_dimensions(self, view: str) -> float:
        """Count the dimensions of a reduced view's non-constant columns outside its row space."""
        return float(self.observed_fractions[view].sum()) - self.moments.widths[view]

    def map_to_columns(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """Convert each view's weights from the model's coordinates to its columns."""
        spaces = self.row_spaces.items()
        return weights | {view: space.map_to_columns(weights[view]) for view, space in spaces}

    def _read_incomplete(self, features: Features, masks: dict[str, Tensor]) -> None:
        """Hold all rows and columns: imputed rows can lie in any direction."""
        column_count = sum(features.widths.values())
        require_memory(
            8 * column_count * (8 * column_count + 4 * len(features)),
            f"Probabilistic CCA with missing values in {features.widths} features",
            "Use fewer features, missing='drop', or CCA(missing='impute').",
            features.rows.device,
        )
        self.moments = features.moments
        self.rows = torch.cat([*map(features.materialize_view, features.widths)], dim=1)
        missing_mask = torch.zeros_like(self.rows, dtype=torch.bool)
        for view, mask in masks.items():
            missing_mask[:, self.moments.spans[view]] = mask
        self.patterns = MissingPatterns(missing_mask & (self.moments.joint.diagonal() > 0))

    def _read_wide(self, features: Features) -> None:
        """Reduce each view with more columns than rows to its row space."""
        row_count, widths = len(features), features.widths
        coordinate_count = sum(min(width, row_count) for width in widths.values())
        require_memory(
            8 * (3 * row_count * sum(widths.values()) + 8 * coordinate_count**2),
            f"Probabilistic CCA of {row_count:,} rows with {widths} features",
            "Use fewer rows or features, or CCA.",
            features.rows.device,
        )
        blocks = {}
        for view, width in widths.items():
            blocks[view] = rows = features.materialize_view(view)
            if width > row_count:
                self.observed_fractions[view] = (rows.amax(0) > rows.amin(0)).double()
                self.means[view] = self.row_weights @ rows
                space = RowSpace.from_centred(rows - self.means[view], self.row_weights)
                self.row_spaces[view], blocks[view] = space, space.coordinates
        self.moments = Moments.of([(blocks, self.row_weights)])
