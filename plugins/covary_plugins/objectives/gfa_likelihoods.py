"""The likelihoods of group factor analysis, each with a quadratic lower bound in its predictor η.

Arguments have shape (n_rows, n_features), except `dispersion`, which has one entry per feature.
`mean` and `variance` are those of η under the variational posterior.
"""

from abc import ABC, abstractmethod
from math import log, pi
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import softplus

type LikelihoodName = Literal["gaussian", "bernoulli", "count"]

# The factors by which one sweep may change a negative binomial's shape r, besides 1.
_SHAPE_STEPS = (0.5, 0.9, 1 / 0.9, 2.0)
_SUPPORT_TOLERANCE = 1e-6  # scaling and unscaling a whole number leaves rounding error


class Likelihood(ABC):
    """The distribution of one entry, given its linear predictor η and its column's dispersion.

    Attributes:
        support: The values that an entry may have, for error messages.
    """

    support: str

    @abstractmethod
    def find_invalid(self, values: Tensor) -> Tensor:
        """Mark the values outside the support. NaN is not marked."""

    @abstractmethod
    def estimate_predictor(self, values: Tensor) -> Tensor:
        """Estimate η from each value alone, to start a fit."""

    @abstractmethod
    def compute_bound(
        self, values: Tensor, mean: Tensor, variance: Tensor, dispersion: Tensor
    ) -> Tensor:
        """Compute a lower bound on each entry's expected log-likelihood."""

    @abstractmethod
    def compute_sites(
        self, values: Tensor, mean: Tensor, variance: Tensor, dispersion: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return (ω, κ) such that the bound is the expectation of κη − ωη²/2 + constant."""

    @abstractmethod
    def compute_moments(self, predictor: Tensor, dispersion: Tensor) -> tuple[Tensor, ...]:
        """Return an entry's expected value, its derivative in η, and the entry's variance."""

    def update_dispersion(
        self, values: Tensor, mean: Tensor, variance: Tensor, dispersion: Tensor, weights: Tensor
    ) -> Tensor:
        """Return a dispersion that does not lower the bound, weighted by entry with `weights`."""
        return dispersion


class _Gaussian(Likelihood):
    """N(η, dispersion). Its bound is exact."""

    support = "finite numbers"

    def find_invalid(self, values: Tensor) -> Tensor:
        return values.isinf()

    def estimate_predictor(self, values: Tensor) -> Tensor:
        return values

    def compute_bound(
        self, values: Tensor, mean: Tensor, variance: Tensor, dispersion: Tensor
    ) -> Tensor:
        squared_errors = (values - mean).square() + variance
        return -(squared_errors / dispersion + dispersion.log() + log(2 * pi)) / 2

    def compute_sites(
        self, values: Tensor, mean: Tensor, variance: Tensor, dispersion: Tensor
    ) -> tuple[Tensor, Tensor]:
        return dispersion.reciprocal().expand_as(values), values / dispersion

    def compute_moments(self, predictor: Tensor, dispersion: Tensor) -> tuple[Tensor, ...]:
        return predictor, torch.ones_like(predictor), dispersion.expand_as(predictor)

    def update_dispersion(
        self, values: Tensor, mean: Tensor, variance: Tensor, dispersion: Tensor, weights: Tensor
    ) -> Tensor:
        return (weights * ((values - mean).square() + variance)).sum(0) / weights.sum(0)


class _Bernoulli(Likelihood):
    """P(1) = sigmoid(η), under the bound of Jaakkola and Jordan (2000)."""

    support = "0 and 1"

    def find_invalid(self, values: Tensor) -> Tensor:
        return values.abs().minimum((values - 1).abs()) > _SUPPORT_TOLERANCE

    def estimate_predictor(self, values: Tensor) -> Tensor:
        return 4 * values - 2

    def compute_bound(
        self, values: Tensor, mean: Tensor, variance: Tensor, dispersion: Tensor
    ) -> Tensor:
        return values * mean - _compute_softplus_bound(mean, variance)

    def compute_sites(
        self, values: Tensor, mean: Tensor, variance: Tensor, dispersion: Tensor
    ) -> tuple[Tensor, Tensor]:
        return _compute_softplus_curvature(mean, variance), values - 0.5

    def compute_moments(self, predictor: Tensor, dispersion: Tensor) -> tuple[Tensor, ...]:
        variance = predictor.sigmoid() * (-predictor).sigmoid()
        return predictor.sigmoid(), variance, variance


class _NegativeBinomial(Likelihood):
    """Counts with mean μ = exp(η) and variance μ + μ²/r, where r is the dispersion.

    The log-likelihood is yψ − (y + r)·softplus(ψ) + constant with ψ = η − log r, so the bound of
    the Bernoulli likelihood applies.
    """

    support = "whole numbers ≥ 0"

    def find_invalid(self, values: Tensor) -> Tensor:
        return (values - values.round().clamp_min(0)).abs() > _SUPPORT_TOLERANCE

    def estimate_predictor(self, values: Tensor) -> Tensor:
        return (values.clamp_min(0) + 0.5).log()

    def compute_bound(
        self, values: Tensor, mean: Tensor, variance: Tensor, dispersion: Tensor
    ) -> Tensor:
        logits, trials = mean - dispersion.log(), values + dispersion
        constant = trials.lgamma() - dispersion.lgamma() - (values + 1).lgamma()
        return constant + values * logits - trials * _compute_softplus_bound(logits, variance)

    def compute_sites(
        self, values: Tensor, mean: Tensor, variance: Tensor, dispersion: Tensor
    ) -> tuple[Tensor, Tensor]:
        values, offset = values.clamp_min(0), dispersion.log()
        precision = (values + dispersion) * _compute_softplus_curvature(mean - offset, variance)
        return precision, (values - dispersion) / 2 + precision * offset

    def compute_moments(self, predictor: Tensor, dispersion: Tensor) -> tuple[Tensor, ...]:
        rate = predictor.exp()
        return rate, rate, rate + rate.square() / dispersion

    def update_dispersion(
        self, values: Tensor, mean: Tensor, variance: Tensor, dispersion: Tensor, weights: Tensor
    ) -> Tensor:
        shapes = torch.stack([dispersion * step for step in (1, *_SHAPE_STEPS)])
        bounds = [(weights * self.compute_bound(values, mean, variance, r)).sum(0) for r in shapes]
        return shapes.gather(0, torch.stack(bounds).argmax(0, keepdim=True))[0]


def _compute_softplus_bound(mean: Tensor, variance: Tensor) -> Tensor:
    """Compute an upper bound on E[softplus(η)], which is tight at η² = E[η²]."""
    root = (mean.square() + variance).sqrt()
    return (mean + root) / 2 + softplus(-root)


def _compute_softplus_curvature(mean: Tensor, variance: Tensor) -> Tensor:
    """Compute the second derivative of that bound's quadratic."""
    root = (mean.square() + variance).sqrt().clamp_min(1e-8)
    return (root / 2).tanh() / (2 * root)


GAUSSIAN = _Gaussian()
LIKELIHOODS: dict[str, Likelihood] = {
    "gaussian": GAUSSIAN,
    "bernoulli": _Bernoulli(),
    "count": _NegativeBinomial(),
}
