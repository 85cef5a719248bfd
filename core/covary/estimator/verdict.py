"""Which components are beyond chance.

The statistic is the sum, over sampling units, of the products of paired codes, divided by the root
of their sum of squares. It is self-normalized, so heavy tails, sparse counts, unequal variances and
dependence within a unit all reduce it by as much as they add noise.
"""

from dataclasses import dataclass
from itertools import combinations
from math import sqrt
from typing import Literal

import numpy as np
import torch
from scipy.special import ndtri

from covary.data.sampling_units import FEW_GROUPS, SamplingUnits
from covary.solvers.records import LABEL, Evidence

_ALPHA = 0.04
_MIN_Z_SCORE = 3.0
# Folds share training rows, which inflates the null standard deviation by up to √2.
_POOLED_FOLDS_INFLATION = 1.3
# Above the expected largest singular value of noise, this margin is exceeded under 1% of the time.
_IN_SAMPLE_MARGIN = 1.25
_MAX_STANDARD_CODE, _WINSORIZING_ROUNDS = 2.0, 3
_MAX_COMPONENT_CORRELATION = 0.9  # above this, a component repeats an earlier one


@dataclass(frozen=True)
class Verdict:
    """Whether each component is beyond chance, and the figures behind that.

    Attributes:
        holds: For each component, whether it is.
        source: `"folds"` of the training rows; `"validation"` rows that the fit did not use; or
            the `"training"` rows themselves, allowing for the optimism of the fit.
        unit_count: The number of sampling units counted.
        unit_kind: What they are.
        correlations: Each component's held-out correlation, unless `source` is `"training"`.
        pair_correlations: The same for each pair of views, shape (views, views, components).
        label_correlations: For a supervised model, the held-out correlation with the labels.
        joint_z_scores: For a tensor model, the z-score of the product of all views' codes.
    """

    holds: list[bool]
    source: Literal["folds", "validation", "training"]
    unit_count: int
    unit_kind: str
    correlations: list[float] | None = None
    pair_correlations: list[list[list[float]]] | None = None
    label_correlations: list[float] | None = None
    joint_z_scores: list[float] | None = None


def compute_verdict(evidence: Evidence) -> Verdict:
    """Test each component of `evidence`, in order."""
    weights, units = evidence.weights.cpu().numpy(), evidence.units
    masks = {view: mask.cpu().numpy() for view, mask in evidence.observed.items()}
    codes = {view: block.cpu().numpy() for view, block in evidence.codes.items()}
    sample = _Sample(codes, masks, weights, units, evidence.fold_count, np.zeros(len(weights), int))
    correlations, z_scores = sample.test_pairs(evidence.pairs)
    views, unit_kind = [view for view in codes if view != LABEL], str(units.kind)
    if evidence.optimism is not None:
        # The sample's z-score is scaled to all rows, whose correlation is known exactly.
        error = np.divide(correlations, z_scores, out=np.ones_like(z_scores), where=z_scores != 0)
        z_scores = np.sqrt(evidence.total_count / len(weights)) / error
        variances = np.min([weights @ codes[view] ** 2 for view in views], axis=0)
        is_represented = variances > 0.25  # if not, the component lies in a few rows elsewhere
        z_scores *= evidence.correlations.cpu().numpy() * is_represented
        holds = z_scores > evidence.optimism + _IN_SAMPLE_MARGIN
        unit_count = round(units.count * evidence.total_count / len(weights))
        return Verdict(holds.tolist(), "training", unit_count, unit_kind)

    bounded = {view: _winsorize_codes(block, weights) for view, block in sample.codes.items()}
    bounded = _remove_repetitions(bounded, weights, views)
    samples = [
        _Sample(bounded, masks, weights, units, evidence.fold_count, np.zeros_like(units.indices))
    ]
    if units.within_groups is not None and units.count < FEW_GROUPS:
        samples.append(
            _Sample(bounded, masks, weights, units.within_groups, units.count, units.indices)
        )
        unit_kind += f" and the {units.within_groups.count:,} {units.within_groups.kind} in them"
    z_scores = np.max([each.test_pairs(evidence.pairs)[1] for each in samples], axis=0)
    joint_z_scores = None
    if evidence.is_joint:
        joint_z_scores = np.max([each.test_product() for each in samples], axis=0)
        z_scores = np.maximum(z_scores, joint_z_scores)
    bias = torch.as_tensor(evidence.selection_bias).cpu().numpy()
    view_bias = bias * (LABEL not in codes or len(views) == 1)
    pair_correlations = np.ones((len(views), len(views), len(z_scores)))
    for i, j in combinations(range(len(views)), 2):
        pair_correlations[[i, j], [j, i]] = sample.test_pairs([(views[i], views[j])])[0] - view_bias
    return Verdict(
        _apply_thresholds(z_scores, evidence.fold_count, evidence.search_size),
        "folds" if evidence.is_cross_validated else "validation",
        units.count,
        unit_kind,
        (evidence.correlations.cpu().numpy() - view_bias).clip(-1, 1).tolist(),
        pair_correlations.clip(-1, 1).tolist(),
        (correlations - bias).clip(-1, 1).tolist() if LABEL in codes else None,
        None if joint_z_scores is None else joint_z_scores.tolist(),
    )


def _apply_thresholds(z_scores: np.ndarray, fold_count: int, search_size: int) -> list[bool]:
    """Spend α/2, α/6, α/12, … on the components since the last one that held."""
    holds, rank = [], 1
    inflation = _POOLED_FOLDS_INFLATION if fold_count > 1 else 1.0
    for z_score in z_scores:
        threshold = -inflation * ndtri(_ALPHA / (rank * (rank + 1) * search_size))
        holds.append(bool(z_score > max(threshold, _MIN_Z_SCORE)))
        rank = 1 if holds[-1] else rank + 1
    return holds


class _Sample:
    """Codes centered within strata and standardized, with 0 in the rows that lack a view."""

    def __init__(
        self,
        codes: dict[str, np.ndarray],
        masks: dict[str, np.ndarray],
        weights: np.ndarray,
        units: SamplingUnits,
        mean_count: int,
        strata: np.ndarray,
    ) -> None:
        self.weights, self.units, self.codes = weights, units, {}
        self.masks = {view: masks.get(view, np.ones(len(weights))) for view in codes}
        self.degrees_fraction = max(1 - mean_count / len(weights), 0)  # left after centering
        for view, block in codes.items():
            view_weights = (weights * self.masks[view])[:, None]
            means = _divide_or_zero(
                _sum_by(strata, view_weights * block), _sum_by(strata, view_weights)
            )
            centered = (block - means[strata]) * self.masks[view][:, None]
            varies = weights @ centered**2 > 1e-16 * (weights @ block**2)
            self.codes[view] = centered * varies

    def test_pairs(self, pairs: list[tuple[str, str]]) -> tuple[np.ndarray, np.ndarray]:
        """Return each component's mean correlation over `pairs`, and its z-score."""
        terms, null_variance, pair_count = np.zeros_like(next(iter(self.codes.values()))), 0.0, 0
        for a, b in pairs:
            if (weights := self.weights * self.masks[a] * self.masks[b]).any():
                left, right = self.codes[a], self.codes[b]
                norms = np.sqrt((weights @ left**2) * (weights @ right**2))
                terms += _divide_or_zero(weights[:, None] * left * right, norms)
                null_variance += np.square(weights / weights.sum()).sum()
                pair_count += 1
        correlations = terms.sum(0) / max(pair_count, 1)
        # For independent normal rows the products' mean square is 1 + 2r², and z is then r·√n.
        z_scores = self._self_normalize(terms) * np.sqrt(1 + 2 * correlations**2)
        limit = np.abs(terms.sum(0)) / sqrt(null_variance or 1)
        return correlations, np.clip(z_scores, -limit, limit) * sqrt(self.degrees_fraction)

    def test_product(self) -> np.ndarray:
        """Return the z-score of the product of all views' codes, which pairs may not show."""
        product = np.prod(list(self.codes.values()), axis=0)
        return self._self_normalize(self.weights[:, None] * product) * sqrt(self.degrees_fraction)

    def _self_normalize(self, terms: np.ndarray) -> np.ndarray:
        return _divide_or_zero(
            terms.sum(0), np.linalg.norm(_sum_by(self.units.indices, terms), axis=0)
        )


def _winsorize_codes(codes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Clip centered codes, so that a few extreme rows do not decide the test or mask the others."""
    for _ in range(_WINSORIZING_ROUNDS):
        limit = _MAX_STANDARD_CODE * np.sqrt(weights @ codes**2)
        codes = codes.clip(-limit, limit)
    return codes


def _remove_repetitions(
    codes: dict[str, np.ndarray], weights: np.ndarray, views: list[str]
) -> dict[str, np.ndarray]:
    """Replace each component that repeats an earlier one by its residual on all earlier ones."""
    roots = np.sqrt(weights)[:, None]
    normalized = [
        _divide_or_zero(roots * codes[v], np.sqrt(weights @ codes[v] ** 2)) for v in views
    ]
    similarities = np.triu(np.mean([abs(block.T @ block) for block in normalized], axis=0), 1)
    residuals = {view: block.copy() for view, block in codes.items()}
    for index in np.flatnonzero(similarities.max(0) > _MAX_COMPONENT_CORRELATION):
        for view, block in codes.items():
            earlier, column = block[:, :index], block[:, [index]]
            coefficients = np.linalg.lstsq(roots * earlier, roots * column)[0]
            residuals[view][:, [index]] = column - earlier @ coefficients
    return residuals


def _sum_by(indices: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.stack([np.bincount(indices, column) for column in values.T], axis=1)


def _divide_or_zero(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return numerator / np.where(denominator > 0, denominator, np.inf)
