"""Components that use only a few of each view's variables."""

from collections.abc import Iterator, Sequence
from itertools import combinations, product
from math import prod, sqrt
from typing import Any, Literal

import torch
from pydantic import PositiveInt
from torch import Tensor
from torch.nn.functional import pad

from covary import Features, Layout, Loss, Objective, Result, per_view, require_memory
from covary.capabilities import Projection
from covary.specs import Auto, PerView, Positive
from covary_plugins.objectives.subset_selection import (
    estimate_noise_variances,
    solve_subset_weights,
)
from covary_plugins.objectives.thresholding import CovarianceFactor, solve_sparse_weights

_VARIABLE_COUNT_GRID = (1, 2, 5, 10, 20, 50, 100, 200, 500)
_MAX_CANDIDATES = 100  # with more combinations, all views use the same grid index
# (tolerance, max_sweeps). Two digits are enough to compare candidates.
_FINAL_STOPPING, _CANDIDATE_STOPPING = (1e-8, 2000), (1e-2, 25)
_SELECTION_TOLERANCE = 0.25  # in standard errors: about that of a difference of candidates
_MIN_SIGNIFICANT_SCORE = 8.0  # log-likelihood gain of a correlation of four standard errors
# Under penalty="auto", "l0" is tried up to this count, and needs this multiple of "pmd"'s score.
_MAX_SUBSET_COUNT, _MIN_SUBSET_SCORE_RATIO = 50, 1.5
# Factors that have over this fraction of a view's variance can mask a weaker, shared one.
_MAX_FACTOR_FRACTION = 0.5


class SparseCCA(Objective):
    """Finds components that each use a fixed number of each view's variables.

    Maximises Σ_{m≠j} wₘᵀCₘⱼwⱼ with a given number of non-zero weights in each view.

    With t the sum of the other views' codes, `"pmd"` sets w ∝ S(Xᵀt, λ) for the soft threshold S
    (Witten, Tibshirani and Hastie 2009), and `"elastic_net"` minimises ‖t − Xw‖²/2N + l2·‖w‖²/2 +
    λ‖w‖₁ (Waaijenborg, Verselewel de Witt Hamer and Zwinderman 2008). λ is the smallest value that
    leaves `n_variables` nonzero weights. Later components first remove the earlier codes from t, so
    all weights apply to the original columns.

    `"l0"` keeps the columns that matter most in a ridge regression of t, solves CCA on them, and
    repeats. It finds a shared factor that a stronger factor of one view masks, where `"pmd"` fails.

    Args:
        n_variables: The number of nonzero weights per component. `"auto"` selects it on held-out
            rows.
        penalty: `"pmd"`, `"elastic_net"` or `"l0"`. `"auto"` is `"pmd"`, unless `"l0"` is much
            better on held-out rows.
        l2: The elastic net's ridge. `"auto"` is the mean variance times √(columns / rows), or times
            1 if that is less. Where factors have over half of a view's variance and
            `n_samples >= 2 * n_features`, the variance leaves them out, and the search starts from
            the `"l0"` solution.
    """

    n_variables: PerView[PositiveInt | Auto] = "auto"
    penalty: Literal["auto", "pmd", "elastic_net", "l0"] = "auto"
    l2: PerView[Positive | Auto] = "auto"

    def check(self, layout: Layout) -> None:
        """Raise `ValueError` if `l2` is unused, or `n_variables` exceeds a view's width."""
        super().check(layout)
        if self.penalty != "elastic_net" and self.l2 != "auto":
            raise ValueError(
                f"penalty={self.penalty!r} has no l2. Use penalty='elastic_net' with it."
            )
        for view, count in per_view(self.n_variables, list(layout.widths), "n_variables").items():
            if count != "auto" and count > layout.widths[view]:
                raise ValueError(
                    f"n_variables={count} is more than the {layout.widths[view]} columns of the "
                    f"view {view!r}. Give a count for each view, as a list or a dict."
                )

    def build(self, layout: Layout) -> Loss:
        """Build the loss module for `layout`."""
        return _SparseCCALoss(self, layout)


class _SparseCCALoss(Loss):
    """Solves for sparse weights, and selects the variable counts on held-out rows."""

    ridge_grid = ()

    def __init__(self, options: SparseCCA, layout: Layout) -> None:
        super().__init__()
        views = list(layout.widths)
        self.l2 = per_view(options.l2, views, "l2") if options.penalty == "elastic_net" else None
        self.needs_moments = layout.n_rows >= 2 * sum(layout.widths.values())
        requested = per_view(options.n_variables, views, "n_variables")
        grids = [
            sorted({min(grid_count, width) for grid_count in _VARIABLE_COUNT_GRID})
            if count == "auto"
            else [count]
            for count, width in zip(requested.values(), layout.widths.values(), strict=True)
        ]
        # Only these are fitted. Any other candidate takes each view's weights from one of them.
        self.fitted_settings = [
            tuple(grid[min(index, len(grid) - 1)] for grid in grids)
            for index in range(max(map(len, grids)))
        ]
        use_all_combinations = prod(map(len, grids)) <= _MAX_CANDIDATES
        self.settings = (
            sorted(product(*grids), key=prod) if use_all_combinations else self.fitted_settings
        )
        self.uses_subsets, self.subset_settings = options.penalty == "l0", []
        if options.penalty == "auto":  # these candidates follow those of `settings`
            first, *others = self.fitted_settings
            self.subset_settings = [first] + [
                setting
                for setting, count in zip(others, _VARIABLE_COUNT_GRID[1:], strict=False)
                if count <= _MAX_SUBSET_COUNT
            ]
        self.n_candidates = len(self.settings) + len(self.subset_settings)
        self.selected_setting = self.settings[0]

    def project(self, features: Features, n_components: int) -> Projection:
        weights, ridges, converged = self._solve_components(
            self._read_views(features),
            features,
            [self.selected_setting],
            n_components,
            *_FINAL_STOPPING,
        )
        counts = ", ".join(map(str, self.selected_setting))
        message = f"{'converged' if converged else 'not converged'}, with {counts} variables"
        message += " and penalty='l0'" * self.uses_subsets
        view_weights = {view: block[0] for view, block in weights.items()}
        return Projection(view_weights, ridges, Result(message, converged=converged))

    def candidates(self, features: Features, n_components: int) -> Iterator[Projection]:
        data = self._read_views(features)
        weights = self._solve_components(
            data, features, self.fitted_settings, n_components, *_CANDIDATE_STOPPING
        )[0]
        grids = list(zip(*self.fitted_settings, strict=True))
        for setting in self.settings:
            indices = [grid.index(count) for grid, count in zip(grids, setting, strict=True)]
            indices = [max(indices)] * len(indices) if setting in self.fitted_settings else indices
            yield Projection(
                {v: weights[v][index] for v, index in zip(weights, indices, strict=True)}
            )
        if self.subset_settings:
            blocks = solve_subset_weights(data, self.subset_settings, n_components, len(features))
            for solution in zip(*blocks, strict=True):
                yield Projection(dict(zip(features.widths, solution, strict=True)))

    def merit(self, codes: Sequence[Tensor], row_weights: Tensor) -> Tensor:
        """Compute the Gaussian log-likelihood that each component adds to the previous ones.

        A sum of correlations would be sensitive to noise components, and would reward two
        components that split the variables of one factor.
        """
        orthonormal_codes = []
        for view in codes:
            weighted = (view - row_weights @ view) * row_weights.sqrt()[:, None]
            basis, triangular = torch.linalg.qr(weighted)
            basis = basis * triangular.diagonal().sign() * (triangular.diagonal().abs() > 1e-8)
            orthonormal_codes.append(pad(basis, (0, view.shape[1] - basis.shape[1])))
        r = torch.stack([(a * b).sum(0) for a, b in combinations(orthonormal_codes, 2)]).mean(0)
        signed_gain = -r.sign() * (1 - r.square()).clamp_min(1e-12).log()
        return signed_gain / (2 * row_weights.square().sum())

    def choose(self, scores: Tensor, errors: Tensor) -> int:
        """Select the sparsest candidate whose score is within tolerance of the best."""
        scores, subset_scores = scores.split([len(self.settings), len(self.subset_settings)])
        required = _MIN_SUBSET_SCORE_RATIO * scores.max().clamp_min(0) + _MIN_SIGNIFICANT_SCORE
        if (subset_scores > required).any():
            index = _find_sparsest_index(subset_scores)
            self.uses_subsets, self.selected_setting = True, self.subset_settings[index]
            return len(self.settings) + index
        fitted_mask = torch.tensor([setting in self.fitted_settings for setting in self.settings])
        # On noise, the maximum over all combinations would look significant.
        if scores[fitted_mask].max() < _MIN_SIGNIFICANT_SCORE:
            scores = scores.where(fitted_mask, -torch.inf)
        best_index = _find_sparsest_index(scores)
        if not scores.any():  # too few rows to hold out: use the middle of the grid
            best_index = self.settings.index(self.fitted_settings[len(self.fitted_settings) // 2])
        self.selected_setting = self.settings[best_index]
        return best_index

    def _read_views(self, features: Features) -> CovarianceFactor:
        """Return a factor of the joint covariance: from the moments, or the rows themselves."""
        widths = features.widths
        if self.needs_moments:
            return CovarianceFactor.from_covariance(features.moments.joint, list(widths.values()))
        require_memory(
            8 * 4 * len(features) * sum(widths.values()),
            f"Sparse CCA of {len(features):,} rows with {widths} features",
            "Drop low-variance columns, or use fewer rows.",
            features.rows.device,
        )
        views = [features.materialize_view(view) for view in widths]
        return CovarianceFactor.from_rows(views, features.normalized_weights)

    def _solve_components(
        self,
        data: CovarianceFactor,
        features: Features,
        counts: Sequence[tuple[int, ...]],
        n_components: int,
        tolerance: float,
        max_sweeps: int,
    ) -> tuple[dict[str, Tensor], dict[str, float], bool]:
        """Return the weights for each setting in `counts`, the ridges, and whether converged."""
        widths = features.widths
        if self.uses_subsets:
            weights = solve_subset_weights(data, counts, n_components, len(features))
            return dict(zip(widths, weights, strict=True)), {}, True
        ridges, initial_weights = dict[str, float](), None
        if self.l2:
            ridges, has_strong_factors = self._resolve_ridges(self.l2, data, len(features))
            if has_strong_factors:  # the default start would lie along them
                initial_weights = solve_subset_weights(data, counts, n_components, len(features))
        variable_counts = torch.tensor(counts, device=data.sqrt_weights.device)
        weights, converged = solve_sparse_weights(
            data,
            variable_counts,
            list(ridges.values()) or None,
            n_components,
            tolerance,
            max_sweeps,
            initial_weights,
        )
        return dict(zip(widths, weights, strict=True)), ridges, converged

    def _resolve_ridges(
        self, requested: dict[str, Any], data: CovarianceFactor, row_count: int
    ) -> tuple[dict[str, float], bool]:
        """Return the elastic net's ridges, and whether a view has strong factors."""
        ridges, has_strong_factors = dict(requested), False
        noise_variances = estimate_noise_variances(data, row_count) if self.needs_moments else None
        for index, (view, rows) in enumerate(zip(requested, data.views, strict=True)):
            mean = data.mean_direction[0] * data.sqrt_weights @ rows
            variances = data.sqrt_weights.square() @ rows.square() - mean.square()
            width = max(1, int((variances > 0).sum()))
            variance = float(variances.sum()) / width
            if noise_variances and noise_variances[index] < (1 - _MAX_FACTOR_FRACTION) * variance:
                variance, has_strong_factors = noise_variances[index], True
            if requested[view] == "auto":  # about the sampling error in the eigenvalues
                ridges[view] = variance * min(1, sqrt(width / row_count))
        return ridges, has_strong_factors


def _find_sparsest_index(scores: Tensor) -> int:
    """Return the index of the first score that is within tolerance of the best."""
    best_score = float(scores.max())
    threshold = best_score - _SELECTION_TOLERANCE * sqrt(2 * max(best_score, 0))
    return int((scores >= threshold).nonzero()[0])
