"""Sparse block coordinate ascent, for many folds and settings at once.

It is the solver of `PLSDA` and of sparse `RGCCA`. It reads factors F of the covariance, FᵀF, and
deflates them implicitly, so that all settings of a fold share one matrix product.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from covary.numerics import leading_eigenvectors
from covary_plugins.objectives.block_ascent import (
    Scheme,
    compute_criterion,
    compute_scheme_derivative,
)
from covary_plugins.objectives.variable_counts import normalize_vectors, soft_threshold

_RELATIVE_TOLERANCE = 1e-10  # what deflation leaves below this fraction is rounding error
_EXTRA_PROBES = 4
_CANDIDATE_TOLERANCE, _CANDIDATE_SWEEPS = 1e-3, 20  # sufficient to compare settings


@dataclass(frozen=True)
class SparseComponents:
    """The solution for each fold and setting.

    Attributes:
        directions: By view, the sparse unit weights on the deflated view, of shape
            (n_folds, n_settings, n_components, width).
        weights: The same codes' weights on the view before deflation.
        criteria: The value of the criterion, shape (n_folds, n_settings, n_components).
        converged: Whether every component converged.
    """

    directions: list[Tensor]
    weights: list[Tensor]
    criteria: Tensor
    converged: bool


@dataclass(frozen=True)
class SparseAscent:
    """Maximises Σⱼₖ connectionsⱼₖ·g(cov(Xⱼaⱼ, Xₖaₖ)) over soft-thresholded unit vectors aⱼ.

    Attributes:
        connections: A symmetric matrix over the views, and then any outcome block.
        scheme: The function g.
        tolerance: Stop when no weight changes by more than this in a sweep.
        max_sweeps: The maximum number of sweeps per component.
        deflates_outcome: Replace the outcome by the mean of its residuals on each view's code.
    """

    connections: Sequence[Sequence[float]]
    scheme: Scheme
    tolerance: float
    max_sweeps: int
    deflates_outcome: bool = False

    def loosen_tolerance(self) -> "SparseAscent":
        """Return this solver with the looser stopping rule for folds."""
        return replace(self, tolerance=_CANDIDATE_TOLERANCE, max_sweeps=_CANDIDATE_SWEEPS)

    def extract_components(
        self, folds: Sequence[Sequence[Tensor]], counts: Tensor
    ) -> SparseComponents:
        """Extract components in order, regressing each view on its code before the next.

        Args:
            folds: For each fold, the factor of each block, shape (any height, width).
            counts: The numbers of nonzero weights, shape (n_settings, n_views, n_components).
                A block after the views is the outcome, which is dense.
        """
        factors = [pad_sequence(list(f), batch_first=True) for f in zip(*folds, strict=True)]
        setting_count, view_count, component_count = counts.shape
        counts = counts.to(factors[0].device)
        views = [_DeflatedView(factor, setting_count) for factor in factors[:view_count]]
        has_outcome = len(factors) > view_count
        probes = factors[-1].mT if has_outcome else self._make_probes(factors, component_count)
        probes = probes[:, None].expand(-1, setting_count, -1, -1)  # folds × settings × r × height
        criteria, converged = [], True
        for index in range(component_count):
            codes = [self._initialize_code(views, probes, has_outcome)] * len(factors)
            directions, is_converged = self._update_codes(views, probes, codes, counts[:, :, index])
            stacked = torch.stack(codes, dim=2)
            covariances = stacked @ stacked.mT
            connections = stacked.new_tensor(self.connections)
            criteria.append(compute_criterion(self.scheme, connections, covariances))
            converged &= is_converged
            signs = torch.ones_like(covariances[..., :view_count, :1])
            if self.scheme != "horst":  # signs are arbitrary, so make views correlate positively
                between = covariances[..., :view_count, :view_count].tril(-1)
                signs = signs.copysign(torch.linalg.eigh(between).eigenvectors[..., -1:])
            for view, direction, sign in zip(views, directions, signs.unbind(2), strict=True):
                view.deflate_code(sign * direction)
            if self.deflates_outcome:
                bases = torch.stack([view.bases[:, :, -1] for view in views], dim=2)
                probes = probes - probes @ bases.mT @ bases / view_count
        return SparseComponents(
            [view.directions for view in views],
            [view.weights for view in views],
            torch.stack(criteria, dim=-1),
            converged,
        )

    def _make_probes(self, factors: list[Tensor], component_count: int) -> Tensor:
        """Return the leading eigenvectors of Σ cⱼₖ·GⱼGₖ, for G = FFᵀ: codes that views share."""
        grams = torch.stack([factor @ factor.mT for factor in factors], dim=1)
        count = min(component_count + _EXTRA_PROBES, grams.shape[-1])
        shared = self._sum_connected_products(grams)
        return torch.stack([leading_eigenvectors(matrix, count)[1].T for matrix in shared])

    def _sum_connected_products(self, matrices: Tensor) -> Tensor:
        """Compute Σ cⱼₖ·AⱼAₖᵀ for matrices A along the third last axis."""
        connections = matrices.new_tensor(self.connections)
        partners = torch.einsum("jk,...kab->...jab", connections, matrices)
        return (matrices @ partners.mT).sum(-3)

    def _initialize_code(
        self, views: list["_DeflatedView"], probes: Tensor, has_outcome: bool
    ) -> Tensor:
        """Combine the probes into the code that covaries most with the deflated views."""
        gradients = [view.multiply_left(probes) for view in views]
        if has_outcome:
            scores = torch.stack([gradient @ gradient.mT for gradient in gradients]).sum(0)
        else:
            images = [view.multiply_right(g) for view, g in zip(views, gradients, strict=True)]
            scores = self._sum_connected_products(torch.stack(images, dim=2))
        return (torch.linalg.eigh(scores).eigenvectors[..., -1:] * probes).sum(2)

    def _update_codes(
        self, views: list["_DeflatedView"], outcome: Tensor, codes: list[Tensor], counts: Tensor
    ) -> tuple[list[Tensor], bool]:
        """Update `codes` in place, and return the views' directions and whether they converged."""
        directions = [codes[0].new_zeros(()) for _ in views]
        for _ in range(self.max_sweeps):
            changes = []
            for index, row in enumerate(self.connections):
                target = torch.zeros_like(codes[index])
                for code, weight in zip(codes, row, strict=True):
                    if weight and self.scheme == "horst":
                        target.add_(code, alpha=weight)
                    elif weight:
                        covariance = (codes[index] * code).sum(-1, keepdim=True)
                        target += weight * compute_scheme_derivative(self.scheme, covariance) * code
                target = normalize_vectors(target)[:, :, None]
                if index == len(views):
                    codes[index] = (normalize_vectors(target @ outcome.mT) @ outcome)[:, :, 0]
                    continue
                view = views[index]
                gradient = normalize_vectors(view.multiply_left(target)[:, :, 0], view.min_norm)
                direction = normalize_vectors(soft_threshold(gradient, counts[:, index]))
                changes.append((direction - directions[index]).abs().max())
                directions[index] = direction
                codes[index] = view.multiply_right(direction[:, :, None])[:, :, 0]
            if torch.stack(changes).max() <= self.tolerance:
                return directions, True
        return directions, False


class _DeflatedView:
    """A view's factor without each setting's earlier codes. Tensors are folds × settings × ...."""

    def __init__(self, factor: Tensor, setting_count: int) -> None:
        self.factor = factor
        fold_count, height, width = factor.shape
        self.min_norm = _RELATIVE_TOLERANCE * factor.square().sum((1, 2), keepdim=True).sqrt()
        self.bases = factor.new_zeros(fold_count, setting_count, 0, height)  # orthonormal codes
        self.directions = factor.new_zeros(fold_count, setting_count, 0, width)
        self.weights = self.basis_weights = self.directions

    def multiply_left(self, codes: Tensor) -> Tensor:
        """Multiply codes, shape (..., r, height), by the deflated factor."""
        return _multiply_by_fold(self._project_out(codes), self.factor)

    def multiply_right(self, directions: Tensor) -> Tensor:
        """Compute the codes of directions, shape (..., r, width), on the deflated factor."""
        return self._project_out(_multiply_by_fold(directions, self.factor.mT))

    def deflate_code(self, direction: Tensor) -> None:
        """Record a component, and regress the view on its code."""
        direction = direction[:, :, None]
        raw_code = _multiply_by_fold(direction, self.factor.mT)
        weights = direction - raw_code @ self.bases.mT @ self.basis_weights
        code = self._project_out(raw_code)
        norm = torch.linalg.vector_norm(code, dim=-1, keepdim=True)
        scale = norm.reciprocal().masked_fill_(norm <= self.min_norm[..., None], 0)
        self.directions = torch.cat([self.directions, direction * (scale > 0)], dim=2)
        self.weights = torch.cat([self.weights, weights * (scale > 0)], dim=2)
        self.bases = torch.cat([self.bases, code * scale], dim=2)
        self.basis_weights = torch.cat([self.basis_weights, weights * scale], dim=2)

    def _project_out(self, codes: Tensor) -> Tensor:
        return codes - codes @ self.bases.mT @ self.bases if self.bases.shape[2] else codes


def _multiply_by_fold(vectors: Tensor, matrices: Tensor) -> Tensor:
    """Multiply all settings' vectors by their fold's matrix, without copying that per setting."""
    return (vectors.flatten(1, 2) @ matrices).unflatten(1, vectors.shape[1:3])
