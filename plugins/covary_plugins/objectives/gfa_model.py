"""A fitted group factor model: its parameters by view, and inference for new rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from covary_plugins.objectives.gfa_likelihoods import GAUSSIAN, Likelihood
from covary_plugins.objectives.gfa_posteriors import invert_precisions

_MAX_INFERENCE_STEPS, _INFERENCE_TOLERANCE = 500, 1e-8  # the factors have unit variance


@dataclass(frozen=True)
class ViewModel:
    """One view's parameters. Every tensor has one row per column of the view.

    Attributes:
        likelihood: The view's likelihood.
        loadings: W, shape (n_features, n_factors); 0 for a constant column.
        loading_variances: The posterior variance of each entry of W. It shrinks the estimate of
            a factor whose loadings are poorly determined.
        intercepts: μ. The linear predictor is Wz + μ.
        dispersion: The noise variance, or the negative binomial shape.
        means: The mean of each scaled column.
        shift: The likelihood describes scaled / factor + shift. These two undo the scaling of a
            discrete view, and are 0 and 1 for a Gaussian one.
        factor: See `shift`.
    """

    likelihood: Likelihood
    loadings: Tensor
    loading_variances: Tensor
    intercepts: Tensor
    dispersion: Tensor
    means: Tensor
    shift: Tensor
    factor: Tensor

    @cached_property
    def linearized(self) -> tuple[Tensor, Tensor]:
        """The loadings and noise variances of the scaled columns, to first order about z = 0."""
        _, derivatives, variances = self.likelihood.compute_moments(
            self.intercepts, self.dispersion
        )
        noise = (variances * self.factor.square()).where(self.factor > 0, 1)
        return self.loadings * (derivatives * self.factor)[:, None], noise

    def compute_prior_precisions(self) -> Tensor:
        """Compute each factor's prior precision, 1, plus what the loadings' uncertainty adds."""
        derivatives = self.likelihood.compute_moments(self.intercepts, self.dispersion)[1]
        return (
            1 + ((derivatives * self.factor).square() / self.linearized[1]) @ self.loading_variances
        )

    def compute_variance_fractions(self, factor_variances: Tensor | float = 1.0) -> Tensor:
        """Compute the fraction of the view's modeled variance that is due to each factor."""
        loadings, noise = self.linearized
        signal = loadings.square().sum(0) * factor_variances
        return (signal / (signal.sum(-1, True) + noise @ loadings.any(1).double())).nan_to_num()

    def compute_loading_moments(self) -> Tensor:
        """Compute E[wwᵀ] for each column's loadings w, shape (n_features, n_factors, n_factors)."""
        covariances = self.loading_variances.diag_embed()
        return covariances.baddbmm_(self.loadings[:, :, None], self.loadings[:, None])

    def compute_weights(self) -> Tensor:
        """Compute the map from centered, scaled rows to E[z | view] in the linearized model."""
        loadings, noise = self.linearized
        scaled = loadings / noise[:, None]
        precision = loadings.T @ scaled + self.compute_prior_precisions().diag()
        return scaled @ invert_precisions(precision[None])[0][0]

    def compute_expected_rows(self, factors: Tensor) -> Tensor:
        """Compute the expected scaled rows at these factors."""
        predictor = torch.addmm(self.intercepts, factors, self.loadings.T)
        expected = self.likelihood.compute_moments(predictor, self.dispersion)[0]
        return (expected - self.shift) * self.factor


def check_support(view: str, values: Tensor, likelihood: Likelihood) -> None:
    """Raise `ValueError` if `likelihood` cannot produce one of the unscaled `values`."""
    if (invalid_mask := likelihood.find_invalid(values)).any():
        row, column = invalid_mask.nonzero()[0].tolist()
        raise ValueError(
            f"The view {view!r} has the value {float(values[row, column]):.6g} in column {column} "
            f"(counting from 0), and its likelihood accepts only {likelihood.support}. Pass the "
            "raw values, or use the likelihood 'gaussian'."
        )


def infer_factors(models: Mapping[str, ViewModel], rows: Mapping[str, Tensor]) -> Tensor:
    """Compute E[z | observed entries] under z ~ N(0, I), from scaled rows that may have NaN."""
    values = {view: rows[view] / models[view].factor + models[view].shift for view in rows}
    products = {view: models[view].compute_loading_moments() for view in rows}
    discrete_views = [view for view in rows if models[view].likelihood is not GAUSSIAN]
    for view in discrete_views:
        check_support(view, values[view], models[view].likelihood)

    def add_views(views: list[str], linear: Tensor, precisions: Tensor) -> tuple[Tensor, Tensor]:
        for view in views:
            model = models[view]
            predictor = torch.addmm(model.intercepts, means, model.loadings.T)
            variance = covariances.flatten(1) @ products[view].flatten(1).T
            sites = model.likelihood.compute_sites(
                values[view], predictor, variance, model.dispersion
            )
            curvatures, gradients = (site.masked_fill(values[view].isnan(), 0) for site in sites)
            linear = linear + (gradients - curvatures * model.intercepts) @ model.loadings
            precisions = precisions + torch.tensordot(curvatures, products[view], 1)
        return linear, precisions

    loadings = next(iter(models.values())).loadings
    means = loadings.new_zeros(len(next(iter(rows.values()))), loadings.shape[1])
    covariances = torch.ones_like(means).diag_embed()
    fixed_terms = add_views([v for v in rows if v not in discrete_views], means, covariances)
    for _ in range(_MAX_INFERENCE_STEPS):  # a discrete view's bound depends on the posterior
        linear, precisions = add_views(discrete_views, *fixed_terms)
        covariances = invert_precisions(precisions)[0]
        means, previous = (covariances @ linear[:, :, None])[:, :, 0], means
        if not discrete_views or (means - previous).abs().max() < _INFERENCE_TOLERANCE:
            break
    return means
