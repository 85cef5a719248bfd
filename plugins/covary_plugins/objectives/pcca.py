"""The likelihood of views that share a Gaussian latent variable."""

from collections.abc import Iterator
from typing import Any

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn.functional import normalize

from covary import Columns, Features, Layout, Loss, Moments, Objective, per_view, require_memory
from covary.capabilities import Preprocessor, Projection
from covary.numerics import principal_axes, require_apart
from covary.specs import NonNegative, PerView, Ridge
from covary_plugins.objectives.conditioning import (
    compute_conditional_mean,
    compute_low_rank_conditional_mean,
)
from covary_plugins.objectives.pcca_data import TrainingData
from covary_plugins.objectives.pcca_em import (
    GaussianModel,
    compute_closed_form_weights,
    fit_mean,
    has_closed_form,
    run_em,
)

_RIDGE_GRID = (100.0, 10.0, 3.0, 1.0, 0.3, 0.1, 0.03, 0.01)  # multiples of a view's mean variance
# (tolerance, max_sweeps) of a candidate, which starts from the previous candidate's solution.
_CANDIDATE_STOPPING = 1e-2, 10


class ProbabilisticCCA(Objective):
    """Maximises the likelihood of xₘ = Wₘz + μₘ + εₘ, with z ~ N(0, I) and εₘ ~ N(0, Ψₘ).

    Each Ψₘ is a full covariance (Bach and Jordan 2005). Missing entries are integrated out by EM.
    A view's codes are E[z | its observed entries], on the axes that make WᵀΨ⁻¹W diagonal. Without
    missing entries, a view with more columns than rows is fitted in the span of its rows.

    Args:
        ridge: r, added to each view's expected 1/N covariance, which subtracts r·tr(Σ⁻¹)/2 from
            the mean log-likelihood. With ten paired rows per column, `"auto"` is the mean variance
            times the number of missing entries per row, divided by N. With fewer it is selected
            on held-out rows, and rows that have only one view then inform only the means.
        sweeps: The maximum number of EM iterations.
        tolerance: Stop when an iteration adds less than this to the mean log-likelihood.
    """

    reads_present = True
    ridge: PerView[Ridge] = "auto"
    sweeps: PositiveInt = 1000
    tolerance: NonNegative = 1e-7

    def build(self, layout: Layout) -> Loss:
        """Build the loss module for `layout`."""
        return _LikelihoodLoss(self, layout)


class _ViewBasis(nn.Module):
    """The basis of one view's model coordinates: its row space or, if empty, its columns."""

    vectors: Tensor  # columns × rank, orthonormal
    residual_variance: Tensor  # the model's variance in every direction orthogonal to `vectors`

    def __init__(self) -> None:
        super().__init__()
        for name in ("vectors", "residual_variance"):
            self.register_buffer(name, torch.zeros(0, dtype=torch.float64))
        self.register_load_state_dict_pre_hook(_default_missing_buffers)

    @property
    def is_reduced(self) -> bool:
        return self.vectors.ndim == 2

    def map_to_columns(self, matrix: Tensor) -> Tensor:
        return self.vectors @ matrix if self.is_reduced else matrix

    def compute_factor(self, covariance: Tensor) -> Tensor:
        """Return F such that the covariance of the columns is FFᵀ + residual_variance·I."""
        # The basis vectors are principal axes, so `covariance` is diagonal.
        return self.vectors * (covariance.diagonal() - self.residual_variance).clamp_min(0).sqrt()


def _default_missing_buffers(
    module: nn.Module, state: dict[str, Any], prefix: str, *_: Any
) -> None:
    """Accept a model file without bases, whose coordinates are then the columns."""
    for name, buffer in module.named_buffers():
        state.setdefault(prefix + name, buffer)


class _LikelihoodLoss(Loss, Preprocessor):
    """Fits the model by EM, selects its ridge, and imputes from it."""

    mean: Tensor  # of the columns
    covariance: Tensor  # this and `loadings` are in the coordinates of `bases`
    loadings: Tensor
    observed: Tensor  # each column's fraction of observed rows; 0 for a constant column
    log_likelihood: Tensor

    def __init__(self, options: ProbabilisticCCA, layout: Layout) -> None:
        super().__init__()
        self.options, self.widths = options, layout.widths
        self.needs_moments = max(layout.widths.values()) <= layout.n_rows
        self.ridges = per_view(options.ridge, list(layout.widths), "ridge")
        self.imputed_views = [
            view for view, module in layout.modules.items() if isinstance(module, Columns)
        ]
        is_ridge_fixed = layout.is_textbook or "auto" not in self.ridges.values()
        self.n_candidates = 1 if is_ridge_fixed else len(_RIDGE_GRID)
        self.ridge_multiple: float | None = None
        for name in ("mean", "covariance", "loadings", "observed", "log_likelihood"):
            self.register_buffer(name, torch.zeros(0, dtype=torch.float64))
        self.bases = nn.ModuleList(_ViewBasis() for _ in layout.widths)

    def project(self, features: Features, n_components: int) -> Projection:
        data = all_data = TrainingData(features, self.imputed_views)
        if (selected := self._select_covariance_rows(features)) is not features:
            features, data = selected, TrainingData(selected, self.imputed_views, reduce=False)
        multiple = self.ridge_multiple or data.missing_per_row / len(features)
        ridges = self._resolve_ridges(data, multiple)
        if sum(self.widths.values()) >= len(features):  # with more rows the likelihood is bounded
            unregularized = [view for view, ridge in ridges.items() if not ridge]
            ranks = {v: len(principal_axes(data.moments.covariance(v))[0]) for v in unregularized}
            require_apart(ranks, len(features))
        model, log_likelihood, result = run_em(
            data, ridges, n_components, self.options.tolerance, self.options.sweeps
        )
        if data is not all_data:
            data = all_data
            model, log_likelihood = fit_mean(
                data, model, self.options.tolerance, self.options.sweeps
            )
        self.mean = torch.cat([data.means.get(view, model.moments.mean(view)) for view in ridges])
        self.covariance, self.loadings = model.moments.joint, model.loadings
        self.observed = torch.cat([data.observed_fractions[view] for view in ridges])
        self.log_likelihood = self.mean.new_tensor([log_likelihood])
        self.bases = nn.ModuleList(_ViewBasis() for _ in ridges).to(self.mean.device)
        for view, variance in data.compute_residual_variances(ridges).items():
            basis = self._get_basis(view)
            basis.vectors = data.row_spaces[view].compute_basis()
            basis.residual_variance = self.mean.new_tensor([variance])
        return Projection(self._compute_weights(), ridges, result)

    def candidates(self, features: Features, n_components: int) -> Iterator[Projection]:
        data = TrainingData(self._select_covariance_rows(features), self.imputed_views)
        model, solutions = None, []
        for multiple in _RIDGE_GRID:
            ridges = self._resolve_ridges(data, multiple)
            if has_closed_form(data):
                solutions.append(compute_closed_form_weights(data, ridges, n_components))
            else:
                model = run_em(data, ridges, n_components, *_CANDIDATE_STOPPING, model)[0]
                solutions.append(model.compute_weights())
        # One pass over the wide rows maps all candidates.
        stacked = data.map_to_columns(
            {view: torch.cat([weights[view] for weights in solutions], 1) for view in self.widths}
        )
        for weights in zip(*(w.chunk(len(solutions), 1) for w in stacked.values()), strict=True):
            yield Projection(dict(zip(stacked, weights, strict=True)))

    def choose(self, scores: Tensor, errors: Tensor) -> int:
        best_index = int(scores.argmax()) if scores.any() else _RIDGE_GRID.index(1.0)
        self.ridge_multiple = _RIDGE_GRID[best_index]
        return best_index

    def impute(self, view: str, rows: Tensor) -> Tensor:
        """Replace each NaN by its conditional mean, given the row's other entries in this view."""
        mean, basis = self.get_mean(view), self._get_basis(view)
        covariance = self._get_model().moments.covariance(view)
        if basis.is_reduced:
            factor, variance = basis.compute_factor(covariance), basis.residual_variance
            expected = compute_low_rank_conditional_mean(rows - mean, factor, variance)
        else:
            expected = compute_conditional_mean(rows - mean, covariance)
        return torch.where(rows.isnan(), expected + mean, rows)

    def get_mean(self, view: str) -> Tensor:
        """Return μ on the view's scaled columns."""
        return self.mean.split(list(self.widths.values()))[list(self.widths).index(view)]

    def compute_loadings(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """Compute each view's W on its scaled columns, with the order and signs of `weights`."""
        cosines = self.loadings.new_zeros(self.loadings.shape[1], self.loadings.shape[1])
        for view, unsorted in self._compute_weights().items():
            left, right = (normalize(w, dim=0, eps=1e-300) for w in (unsorted, weights[view]))
            cosines += left.T @ right
        order = cosines.abs().argmax(0, keepdim=True)
        loadings = self.loadings[:, order[0]] * cosines.gather(0, order).sign()
        return {
            view: self._get_basis(view).map_to_columns(loadings[coordinates])
            for view, coordinates in self._get_model().moments.spans.items()
        }

    def compute_noise_covariance(self, view: str) -> Tensor:
        """Compute Ψ on the view's scaled columns, of shape (n_features, n_features)."""
        moments, basis = self._get_model().moments, self._get_basis(view)
        covariance = moments.covariance(view)
        loadings = basis.map_to_columns(self.loadings[moments.spans[view]])
        if basis.is_reduced:
            require_memory(
                8 * 3 * self.widths[view] ** 2,
                f"The noise covariance of the view {view!r}, with {self.widths[view]:,} columns,",
                "Fit fewer columns to read noise_.",
                covariance.device,
            )
            factor = basis.compute_factor(covariance)
            covariance = factor @ factor.T
            covariance.diagonal().add_(basis.residual_variance)
        return covariance.addmm(loadings, loadings.T, alpha=-1)

    def _select_covariance_rows(self, features: Features) -> Features:
        """Drop the rows that have one view, if the others are so few that a ridge is selected.

        The ridge acts on every row's imputed entries. Unpaired rows would multiply its effect on
        the covariance between views, and no ridge would then match the fit of the pairs alone.
        """
        if self.n_candidates == 1 or not features.rows.observed:
            return features
        view_counts = torch.stack([*map(features.rows.get_observed_mask, self.widths)]).sum(0)
        indices = (view_counts > 1).nonzero()[:, 0].cpu().numpy()
        return features.take(indices) if 1 < len(indices) < len(features) else features

    def _get_basis(self, view: str) -> _ViewBasis:
        basis = self.bases[list(self.widths).index(view)]
        assert isinstance(basis, _ViewBasis)
        return basis

    def _get_model(self) -> GaussianModel:
        """Return the fitted model of the centred coordinates."""
        widths = {
            view: basis.vectors.shape[1] if (basis := self._get_basis(view)).is_reduced else width
            for view, width in self.widths.items()
        }
        zero_mean = torch.zeros_like(self.covariance[0])
        return GaussianModel(Moments(widths, zero_mean, self.covariance), self.loadings)

    def _compute_weights(self) -> dict[str, Tensor]:
        """Compute each view's weights on its scaled columns."""
        weights = self._get_model().compute_weights()
        return {view: self._get_basis(view).map_to_columns(weights[view]) for view in weights}

    def _resolve_ridges(self, data: TrainingData, multiple: float) -> dict[str, float]:
        """Replace each `"auto"` ridge by `multiple` times the view's mean variance."""
        return {
            view: multiple * data.mean_variances[view] if ridge == "auto" else ridge
            for view, ridge in self.ridges.items()
        }
