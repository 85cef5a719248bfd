"""Expectation–maximisation (EM) for probabilistic CCA."""

from dataclasses import dataclass, replace
from math import inf, log, pi

import torch
from torch import Tensor

from covary import Moments, Result, StopReason
from covary.numerics import gram, leading_eigenvectors, leading_singular_vectors, whiteners
from covary_plugins.objectives.pcca_data import TrainingData

_LOADING_UPDATES = 10  # per sweep; they are cheap relative to a pass over the rows


@dataclass(frozen=True)
class GaussianModel:
    """A Gaussian whose covariance is unconstrained within a view, and WWᵀ between views."""

    moments: Moments
    loadings: Tensor

    @classmethod
    def from_loadings(cls, moments: Moments, loadings: Tensor) -> "GaussianModel":
        """Combine the mean and within-view covariances of `moments` with the loadings W."""
        joint = loadings @ loadings.T
        for view, columns in moments.spans.items():
            joint[columns, columns] = moments.covariance(view)
        return cls(Moments(moments.widths, moments.joint_mean, joint), loadings)

    @classmethod
    def from_maxvar(cls, moments: Moments, n_components: int) -> "GaussianModel":
        """Return the maximum-likelihood model for two views, and an initial one for more."""
        maps, n_views = whiteners(moments, dict.fromkeys(moments.views, 0.0)), len(moments.views)
        values, vectors = leading_eigenvectors(moments.projected(maps).joint, n_components)
        vectors = vectors * ((values - 1).clamp_min(1e-12) * n_views / (n_views - 1)).sqrt()
        blocks = [
            moments.covariance(view) @ (maps[view] @ vectors[columns])
            for view, columns in moments.spans.items()
        ]
        return cls.from_loadings(moments, torch.cat(blocks))

    def run_m_step(self, moments: Moments) -> "GaussianModel":
        """Return a model under which `moments` are at least as likely."""
        if len(moments.views) == 2:
            return self.from_maxvar(moments, self.loadings.shape[1])
        model = self
        # Parameter-expanded EM over z: its covariance is estimated, then absorbed into W.
        for _ in range(_LOADING_UPDATES):
            coefficients = model._compute_posterior_coefficients()
            cross = moments.joint @ coefficients
            second_moment = coefficients.T @ (cross - model.loadings)
            second_moment.diagonal().add_(1)
            root = torch.linalg.cholesky(second_moment, upper=True)
            loadings = torch.linalg.solve_triangular(root, cross, upper=True, left=False)
            model = self.from_loadings(moments, loadings)
        return model

    def rotate_loadings(self) -> "GaussianModel":
        """Rotate z so that WᵀΣ⁻¹W, and so WᵀΨ⁻¹W, is diagonal and in descending order."""
        axes = torch.linalg.eigh(self.loadings.T @ self._compute_posterior_coefficients())[1]
        return GaussianModel(self.moments, self.loadings @ axes.flip(1))

    def compute_weights(self) -> dict[str, Tensor]:
        """Compute Σₘ⁻¹Wₘ for each view, which maps its centred rows to E[z | xₘ]."""
        return {
            view: torch.linalg.solve(self.moments.covariance(view), self.loadings[columns])
            for view, columns in self.moments.spans.items()
        }

    def _compute_posterior_coefficients(self) -> Tensor:
        """Compute Σ⁻¹W, which maps the centred rows of all views to E[z | x]."""
        return torch.cholesky_solve(self.loadings, torch.linalg.cholesky(self.moments.joint))


def run_em(
    data: TrainingData,
    ridges: dict[str, float],
    n_components: int,
    tolerance: float,
    max_sweeps: int,
    model: GaussianModel | None = None,
) -> tuple[GaussianModel, float, Result]:
    """Run EM, starting from `model` if one is given.

    Returns:
        The model, its mean log-likelihood, and a result with each sweep's penalised loss.
    """
    moments, regularization = data.moments, data.compute_regularization(ridges)
    # Each dimension outside a row space adds log(variance) to log |Σ|, and 1/2 to the penalty.
    residual_log_determinant = residual_penalty = 0.0
    for view, variance in data.compute_residual_variances(ridges).items():
        residual_log_determinant += data.count_residual_dimensions(view) * log(variance)
        residual_penalty += data.count_residual_dimensions(view) / 2
    if model and data.patterns:
        moments = _run_e_step(data, model)[0]
    result, previous_loss = Result(f"not converged after {max_sweeps} sweeps", converged=False), inf
    for sweep in range(1, max_sweeps + 1):
        moments = replace(moments, joint=moments.joint + regularization.diag())
        model = (
            model.run_m_step(moments) if model else GaussianModel.from_maxvar(moments, n_components)
        )
        moments, log_likelihood, precisions = _run_e_step(data, model)
        log_likelihood -= residual_log_determinant / 2
        penalty = float(regularization * data.nonzero_variance @ precisions) / 2 + residual_penalty
        loss = penalty - log_likelihood
        result.history.append({"epoch": sweep, "loss": loss})
        if has_closed_form(data):
            result = Result(history=result.history, converged=True, reason=StopReason.CLOSED_FORM)
            break
        if previous_loss - loss < tolerance:
            result = Result(f"converged after {sweep} sweeps", result.history, converged=True)
            break
        previous_loss = loss
    assert model is not None
    return model.rotate_loadings(), log_likelihood, result


def fit_mean(
    data: TrainingData, model: GaussianModel, tolerance: float, max_sweeps: int
) -> tuple[GaussianModel, float]:
    """Run EM on the model's mean alone, and return the model and its mean log-likelihood."""
    moments, previous = data.moments, -inf
    for _ in range(max_sweeps):
        model = replace(model, moments=replace(model.moments, joint_mean=moments.joint_mean))
        moments, log_likelihood, _ = _run_e_step(data, model)
        if log_likelihood - previous < tolerance:
            break
        previous = log_likelihood
    return model, log_likelihood


def has_closed_form(data: TrainingData) -> bool:
    """Return whether the data is two complete views, whose solution is that of CCA."""
    return data.patterns is None and len(data.moments.views) == 2


def compute_closed_form_weights(
    data: TrainingData, ridges: dict[str, float], n_components: int
) -> dict[str, Tensor]:
    """Compute the weights of two complete views up to scale, without the model's likelihood."""
    joint = data.moments.joint + data.compute_regularization(ridges).diag()
    maps = whiteners(replace(data.moments, joint=joint), dict.fromkeys(ridges, 0.0))
    left, right = data.moments.views
    cross = maps[left].T @ data.moments.covariance(left, right) @ maps[right]
    vectors = leading_singular_vectors(cross, n_components)
    return {left: maps[left] @ vectors[0], right: maps[right] @ vectors[1]}


def _run_e_step(data: TrainingData, model: GaussianModel) -> tuple[Moments, float, Tensor]:
    """Return the expected complete-data moments, the mean log-likelihood, and diag(Σ⁻¹)."""
    factor = torch.linalg.cholesky(model.moments.joint)
    precision, moments = torch.cholesky_inverse(factor), data.moments
    log_determinant, scatter = 2 * factor.diagonal().log().sum(), moments.joint
    if data.patterns:
        mean = model.moments.joint_mean
        imputed, missing_covariance, missing_log_determinant = data.patterns.compute_conditionals(
            data.rows - mean, precision, data.row_weights
        )
        mean_shift = data.row_weights @ imputed
        scatter = gram(imputed.mul_(data.row_weights.sqrt()[:, None]))
        log_determinant = log_determinant - missing_log_determinant
        joint = (scatter + missing_covariance).addr_(mean_shift, mean_shift, alpha=-1)
        moments = Moments(moments.widths, mean + mean_shift, joint)
    observed_count = sum(fractions.sum() for fractions in data.observed_fractions.values())
    deviance = log_determinant + (scatter * precision).sum() + log(2 * pi) * observed_count
    return moments, -float(deviance) / 2, precision.diagonal()
