"""The variational posteriors of group factor analysis: of the factors, and of a view's loadings."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from math import log, pi

import torch
from torch import Tensor

from covary_plugins.objectives.gfa_likelihoods import GAUSSIAN, Likelihood

# A Gaussian column keeps this fraction of its variance as noise. Duplicated columns would
# otherwise make the likelihood unbounded.
_MIN_NOISE_FRACTION = 1e-3


@dataclass(frozen=True)
class FactorPosterior:
    """q(z) of every row. Rows with the same pattern of data share one covariance.

    Attributes:
        means: Shape (n_rows, n_factors).
        covariances: Shape (n_patterns, n_factors, n_factors).
        patterns: Each row's index into `covariances`.
    """

    means: Tensor
    covariances: Tensor
    patterns: Tensor

    def sum_covariances(self, row_weights: Tensor) -> Tensor:
        """Compute the weighted sum of the rows' covariances."""
        totals = row_weights.new_zeros(len(self.covariances))
        totals.index_add_(0, self.patterns, row_weights)
        return torch.tensordot(totals, self.covariances, 1)


@dataclass(frozen=True)
class Message:
    """What one view contributes: a row's expected log-likelihood is hᵀz − zᵀPz/2 + constant.

    Attributes:
        linear: h, shape (n_rows, n_factors).
        precision: P, shape (n_rows, n_factors, n_factors), or one matrix for all observed rows.
        bound: The weighted sum of the constants, plus the entropy of the loadings' posterior.
    """

    linear: Tensor
    precision: Tensor
    bound: Tensor


class LoadingPosterior(ABC):
    """q(W, μ) of one view, with a flat prior on the intercepts μ.

    Attributes:
        likelihood: The view's likelihood.
        observed_rows: Whether each row has the view.
        variances: Each column's variance, on the scale of the linear predictor.
        dispersion: Each column's noise variance, or negative binomial shape.
        loadings: E[W], shape (n_features, n_factors).
        loading_variances: The posterior variance of each entry of W.
        intercepts: E[μ], shape (n_features,).
        second_moment: E[WᵀW].
    """

    likelihood: Likelihood
    observed_rows: Tensor
    variances: Tensor
    dispersion: Tensor
    loadings: Tensor
    loading_variances: Tensor
    intercepts: Tensor
    second_moment: Tensor

    @abstractmethod
    def standardize_predictor(self) -> Tensor:
        """Return standardized estimates of the linear predictor, with 0 at missing entries."""

    @abstractmethod
    def update_loadings(self, factors: FactorPosterior, prior_precisions: Tensor) -> Message:
        """Update q(W, μ) and then the dispersion, given each factor's prior precision in W."""


class CompleteGaussianPosterior(LoadingPosterior):
    """For a Gaussian view that each row has in full or not at all.

    One eigendecomposition gives every column's posterior, so a sweep is two products with the rows.
    """

    def __init__(self, values: Tensor, observed_rows: Tensor, row_weights: Tensor) -> None:
        """Center `values`, of shape (n_rows, n_features), on the observed rows."""
        self.likelihood, self.observed_rows = GAUSSIAN, observed_rows
        self.row_weights = row_weights * observed_rows
        self.row_count = self.row_weights.sum()
        self.column_means = self.row_weights @ values / self.row_count
        self.centered = (values - self.column_means).mul_(observed_rows[:, None])
        self.variances = self.row_weights @ self.centered.square() / self.row_count
        self.dispersion = self.variances

    def standardize_predictor(self) -> Tensor:
        """Return the standardized columns."""
        return self.centered * self.variances.rsqrt()

    def update_loadings(self, factors: FactorPosterior, prior_precisions: Tensor) -> Message:
        """Update q(W, μ) and then the noise variances."""
        row_count, noise = self.row_count, self.dispersion
        factor_mean = self.row_weights @ factors.means / row_count
        deviations = factors.means - factor_mean
        weighted = deviations.T * self.row_weights
        scatter = weighted @ deviations + factors.sum_covariances(self.row_weights)
        # These axes make the prior precision the identity, and `scatter` diagonal.
        prior_std = prior_precisions.rsqrt()[:, None]
        eigenvalues, axes = torch.linalg.eigh(prior_std * scatter * prior_std.T)
        axes = prior_std * axes
        cross = (weighted @ self.centered).T @ axes
        variances = (1 + eigenvalues / noise[:, None]).reciprocal()
        means = cross * variances / noise[:, None]
        self.loadings, self.loading_variances = means @ axes.T, variances @ axes.square().T
        self.intercepts = self.column_means - self.loadings @ factor_mean
        self.second_moment = self.loadings.T @ self.loadings + axes * variances.sum(0) @ axes.T

        total = row_count * self.variances + noise  # `noise` is the intercept's uncertainty
        errors = total - 2 * (means * cross).sum(1) + (means.square() + variances) @ eigenvalues
        self.dispersion = (errors / row_count).maximum(_MIN_NOISE_FRACTION * self.variances)
        scaled = self.loadings / self.dispersion[:, None]
        precision = self.loadings.T @ scaled
        precision += axes * (self.dispersion.reciprocal() @ variances) @ axes.T
        linear = (self.centered @ scaled).addr_(
            self.observed_rows.double(), precision @ factor_mean
        )

        constant = row_count * (self.dispersion.log() + log(2 * pi)) + total / self.dispersion
        constant = constant.sum() + row_count * factor_mean @ precision @ factor_mean
        log_determinant = (variances * prior_std.T**2).log().sum() + (noise / row_count).log().sum()
        return Message(linear, precision, (log_determinant - constant) / 2)


class EntrywisePosterior(LoadingPosterior):
    """For any likelihood and any missing entries. Each column has a covariance of its own."""

    def __init__(
        self, values: Tensor, observed: Tensor, row_weights: Tensor, likelihood: Likelihood
    ) -> None:
        """Take `values` and the mask `observed`, both of shape (n_rows, n_features)."""
        self.likelihood, self.observed, self.row_weights = likelihood, observed, row_weights
        self.values, self.observed_rows = values.where(observed, 0), observed.any(1)
        self.entry_weights = row_weights[:, None] * observed
        self.variances = self._compute_column_means(self._center_predictor().square())
        self.dispersion = self.variances if likelihood is GAUSSIAN else self.variances.reciprocal()
        predictor = likelihood.estimate_predictor(self.values)
        self._update_sites(predictor, torch.zeros_like(predictor))

    def standardize_predictor(self) -> Tensor:
        """Return standardized estimates of the linear predictor."""
        return self._center_predictor() * self.variances.rsqrt()

    def update_loadings(self, factors: FactorPosterior, prior_precisions: Tensor) -> Message:
        """Update q(W, μ), and then the dispersion and each entry's quadratic bound."""
        pad = torch.nn.functional.pad
        design = pad(factors.means, (0, 1), value=1.0)  # μ is the loading of a constant factor
        design_moments = pad(factors.covariances[factors.patterns], (0, 1, 0, 1))
        design_moments.baddbmm_(design[:, :, None], design[:, None])
        row_weights = self.row_weights[:, None]
        precisions = torch.tensordot((row_weights * self.site_precisions).T, design_moments, 1)
        covariances, log_determinants = invert_precisions(
            precisions + pad(prior_precisions, (0, 1)).diag()
        )
        means = (covariances @ ((row_weights * self.site_linear).T @ design)[:, :, None])[:, :, 0]
        moments = covariances.baddbmm(means[:, :, None], means[:, None])
        self.loadings, self.intercepts = means[:, :-1], means[:, -1]
        self.loading_variances = covariances.diagonal(dim1=1, dim2=2)[:, :-1]
        self.second_moment = moments.sum(0)[:-1, :-1]

        mean, mean_square = design @ means.T, design_moments.flatten(1) @ moments.flatten(1).T
        variance = (mean_square - mean.square()).clamp_min_(0)
        self.dispersion = self.likelihood.update_dispersion(
            self.values, mean, variance, self.dispersion, self.entry_weights
        )
        if self.likelihood is GAUSSIAN:
            self.dispersion = self.dispersion.maximum(_MIN_NOISE_FRACTION * self.variances)
        self._update_sites(mean, variance)

        constants = self.likelihood.compute_bound(self.values, mean, variance, self.dispersion)
        constants = (constants * self.observed).addcmul_(self.site_linear, mean, value=-1)
        constants = constants.addcmul_(self.site_precisions, mean_square, value=0.5).sum(1)
        linear = self.site_linear @ means
        precision = torch.tensordot(self.site_precisions, moments, 1)
        constants += linear[:, -1] - precision[:, -1, -1] / 2
        return Message(
            linear[:, :-1] - precision[:, :-1, -1],
            precision[:, :-1, :-1],
            self.row_weights @ constants + log_determinants.sum() / 2,
        )

    def _update_sites(self, mean: Tensor, variance: Tensor) -> None:
        sites = self.likelihood.compute_sites(self.values, mean, variance, self.dispersion)
        self.site_precisions, self.site_linear = (site * self.observed for site in sites)

    def _center_predictor(self) -> Tensor:
        predictor = self.likelihood.estimate_predictor(self.values)
        return (predictor - self._compute_column_means(predictor)) * self.observed

    def _compute_column_means(self, entries: Tensor) -> Tensor:
        return (self.entry_weights * entries).sum(0) / self.entry_weights.sum(0)


def invert_precisions(precisions: Tensor) -> tuple[Tensor, Tensor]:
    """Return the inverse of each positive definite matrix, and the inverse's log determinant."""
    factors = torch.linalg.cholesky(precisions)
    identity = torch.ones_like(factors[0, 0]).diag()
    roots = torch.linalg.solve_triangular(factors, identity, upper=False)
    return roots.mT @ roots, -2 * factors.diagonal(dim1=1, dim2=2).log().sum(1)
