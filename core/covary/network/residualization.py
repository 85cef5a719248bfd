"""The least-squares regression of features on the side column `confounds`."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from covary.data.arrays import RowIndex
from covary.data.confound_imputation import compute_confound_whitener
from covary.data.confounds import CENTER_WITHIN, CONFOUNDS, to_class_names
from covary.data.rows import Rows
from covary.distributed import collectives
from covary.network.features import Features

# A column that keeps less than this fraction of its variance is fully explained.
_MIN_RESIDUAL_FRACTION = 1e-12
# Below this fraction, subtracting covariances would leave too few correct digits.
_MIN_FRACTION_TO_SUBTRACT = 1e-4


@dataclass(frozen=True)
class ConfoundRegression:
    """The model features ≈ their mean + (confounds − mean)·coefficients.

    Attributes:
        mean: The confounds' mean, shape (n_confounds,).
        coefficients: By view, shape (n_confounds, width).
        rank: The rank of the centered confounds: the degrees of freedom that they use.
        classes: The classes of the side column `center_within` whose means were fitted, or `None`
            without that column. The rows of any other class are centered on their own mean.
        feature_means: With `classes`, by view, the mean that every class is moved to.
    """

    mean: Tensor
    coefficients: dict[str, Tensor]
    rank: int = 0
    classes: list[str] | None = None
    feature_means: dict[str, Tensor] = field(default_factory=dict)

    def compute_effect(self, view: str, confounds: Tensor) -> Tensor:
        """Compute what the confounds add to one view's features."""
        return (confounds - self.mean) @ self.coefficients[view]

    def apply_weights(self, weights: dict[str, Tensor]) -> "ConfoundRegression":
        """Return the regression of each view's features times its matrix."""
        coefficients = {view: self.coefficients[view] @ w for view, w in weights.items()}
        means = {view: mean @ weights[view] for view, mean in self.feature_means.items()}
        return replace(self, coefficients=coefficients, feature_means=means)

    def find_new_classes(self, values: np.ndarray) -> pd.Series:
        """Return the name of each value of `center_within`, or NaN if it is in `classes`."""
        names = to_class_names(values)
        return names.mask(names.isin(self.classes or ()))

    def compute_residuals(
        self, features: Features, column_masks: dict[str, Tensor] | None = None
    ) -> Features:
        """Subtract the confounds' effect. Columns that are False in `column_masks` become 0."""
        rows, residuals = features.rows, self._subtract_effect(features, column_masks)
        if self.classes is None or CENTER_WITHIN not in rows.views.side:
            return residuals
        if (names := self.find_new_classes(rows.get_side_values(CENTER_WITHIN))).isna().all():
            return residuals
        blocks = {
            view: center_classes(
                residuals.materialize_view(view), names, rows.counts, self.feature_means[view]
            )
            for view in residuals.widths
        }
        return Features.from_blocks(rows, blocks)

    def _subtract_effect(
        self, features: Features, column_masks: dict[str, Tensor] | None
    ) -> Features:
        def subtract_effect(block: Tensor, view: str, confounds: Tensor) -> Tensor:
            residuals = block - self.compute_effect(view, confounds)
            return residuals if column_masks is None else residuals.mul_(column_masks[view])

        rows, source = features.rows, features.source
        if source is None:
            confounds = rows.side[CONFOUNDS]
            blocks = {v: subtract_effect(b, v, confounds) for v, b in features.blocks.items()}
            return Features.from_blocks(rows, blocks)

        def compute(rows: Rows, view: str, indices: RowIndex) -> Tensor:
            return subtract_effect(source(rows, view, indices), view, rows.side[CONFOUNDS][indices])

        return Features(rows, features.widths, compute)


def center_classes(
    block: Tensor, names: pd.Series, weights: Tensor, target: Tensor | float
) -> Tensor:
    """Shift each named class's rows so that their weighted mean is `target`.

    Rows whose name is NaN are unchanged, and rows of weight 0 do not count in a mean.
    """
    indices, classes = pd.factorize(names)
    indices = torch.from_numpy(indices + 1).to(block.device)
    weighted = torch.nn.functional.pad(block.nan_to_num(), (0, 1), value=1) * weights[:, None]
    sums = block.new_zeros(len(classes) + 1, weighted.shape[1]).index_add_(0, indices, weighted)
    shifts = (target - sums[:, :-1] / sums[:, -1:]).nan_to_num()
    shifts[0] = 0
    return block + shifts[indices]


def regress_on_confounds(features: Features) -> tuple[ConfoundRegression, Features]:
    """Fit the regression in one pass over the rows, and return it with the residuals."""
    rows, local, known = features.rows, features.get_local_rows(), features.known_moments
    mean, whitener = compute_confound_whitener(rows)
    weights = rows.normalized_weights[rows.local_indices, None]
    whitened = (local.rows.side[CONFOUNDS] - mean) @ whitener
    design = torch.cat([weights, whitened * weights], dim=1)
    # By view: each column's mean, its covariances with the whitened confounds, its mean square.
    sums = {v: design.new_zeros(design.shape[1] + 1, w) for v, w in features.widths.items()}
    for chunk in local.iter_chunk_slices():
        for view, total in sums.items():
            block = local.compute(view, chunk)
            total[:-1].addmm_(design[chunk].T, block)
            if known is None:
                total[-1:].addmm_(weights[chunk].T, block.square())
    if rows.shard:
        collectives.all_reduce_sum_(list(sums.values()))

    cross, residual_fractions = {view: total[1:-1] for view, total in sums.items()}, {}
    for view, total in sums.items():
        mean_square = known.covariance(view).diagonal() if known else total[-1]
        variance = mean_square if known else mean_square - total[0].square()
        # This is NaN for a column of zeros.
        residual_fractions[view] = (variance - cross[view].square().sum(0)) / mean_square
    if known and any((f < _MIN_FRACTION_TO_SUBTRACT).any() for f in residual_fractions.values()):
        return regress_on_confounds(replace(features, known_moments=None))
    coefficients = {view: whitener @ block for view, block in cross.items()}
    regression = ConfoundRegression(mean, coefficients, whitener.shape[1])
    if CENTER_WITHIN in rows.views.side:
        classes = sorted(set(to_class_names(rows.get_side_values(CENTER_WITHIN))))
        means = {view: total[0] for view, total in sums.items()}
        regression = replace(regression, classes=classes, feature_means=means)
    column_masks = {view: f > _MIN_RESIDUAL_FRACTION for view, f in residual_fractions.items()}
    residuals = regression.compute_residuals(features, column_masks)
    if known:
        explained = torch.cat(list(cross.values()), dim=1)
        joint = torch.addmm(known.joint, explained.T, explained, alpha=-1)
        residuals = replace(residuals, known_moments=replace(known, joint=joint))
    return regression, residuals
