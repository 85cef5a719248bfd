"""Block coordinate ascent for RGCCA, on blocks whose constraint is the unit sphere."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Literal

import torch
from torch import Tensor

from covary.numerics import leading_eigenvectors

type Scheme = Literal["horst", "factorial", "centroid"]

_START_COUNT = 4  # leading eigenvectors tried as initial directions
# Sufficient to compare initialisations or ridges: the largest step of a direction in one sweep.
APPROXIMATE_TOLERANCE = 1e-2
# Covariance left by deflation below this fraction of the largest initial one is rounding error.
_RELATIVE_TOLERANCE = 1e-9


@dataclass(frozen=True)
class BlockAscent:
    """Maximises Σⱼₖ connectionsⱼₖ·g(aⱼᵀKⱼₖaₖ) over unit vectors aⱼ, one block at a time."""

    connections: Tensor
    block_widths: Sequence[int]
    n_views: int  # a further block holds the labels, and is never deflated
    scheme: Scheme
    tolerance: float
    max_sweeps: int

    @property
    def block_slices(self) -> list[slice]:
        """The coordinates of each block in the joint covariance."""
        ends = zip(self.block_widths, accumulate(self.block_widths), strict=True)
        return [slice(end - width, end) for width, end in ends]

    def extract_components(
        self, joint: Tensor, taus: Sequence[float], n_components: int
    ) -> tuple[Tensor, bool]:
        """Return the blocks' stacked weights, and whether every component converged.

        Deflation regresses a view on its code, and so takes that code's variance out of the
        constraint, which becomes I − (1 − τ)·PPᵀ for loadings P.
        """
        membership = torch.block_diag(*(joint.new_ones(width, 1) for width in self.block_widths))
        deflation_scales = membership @ joint.new_tensor([1 - tau for tau in taus]).sqrt()
        codes = loadings = joint.new_zeros(len(joint), 0)  # one column per view and deflation
        component_weights, converged, threshold = [], True, None
        for index in range(n_components):
            axes, scales = self._compute_inverse_root(deflation_scales[:, None] * loadings)
            constrained = _apply_congruence(joint, axes * scales, axes)
            block_norms = (membership.T @ constrained.square() @ membership).sqrt()
            block_norms.fill_diagonal_(0)
            threshold = _RELATIVE_TOLERANCE * block_norms.max() if threshold is None else threshold
            direction, component_converged = self._maximize_criterion(
                constrained, membership, self._get_active_connections(block_norms > threshold)
            )
            direction = direction + axes * scales @ (axes.T @ direction)
            weights = direction - codes @ (loadings.T @ direction)  # on the undeflated blocks
            component_weights.append(weights)
            converged &= component_converged
            if len(component_weights) == n_components:
                break

            # Do not deflate a view's last dimension: later components of wider views need it.
            deflated_views = [j for j in range(self.n_views) if index + 1 < self.block_widths[j]]
            view_directions = direction[:, None] * membership[:, deflated_views]
            view_loadings = joint @ view_directions * membership[:, deflated_views]
            inverse_std = (view_directions * view_loadings).sum(0).rsqrt().nan_to_num(posinf=0)
            joint = _apply_congruence(
                joint, -view_directions * inverse_std, view_loadings * inverse_std
            )
            new_codes = weights[:, None] * membership[:, deflated_views] * inverse_std
            codes = torch.cat([codes, new_codes], dim=1)
            loadings = torch.cat([loadings, view_loadings * inverse_std], dim=1)
        return torch.stack(component_weights, dim=1), converged

    def _compute_inverse_root(self, loadings: Tensor) -> tuple[Tensor, Tensor]:
        """Return Q and s such that I + Q·diag(s)·Qᵀ is the pseudo-inverse root of I − PPᵀ."""
        axes, singular_values, _ = torch.linalg.svd(loadings, full_matrices=False)
        eigenvalues = 1 - singular_values.square()
        return axes, eigenvalues.rsqrt().where(eigenvalues > _RELATIVE_TOLERANCE, 0) - 1

    def _get_active_connections(self, has_covariance: Tensor) -> Tensor:
        """Drop connections without covariance, and connect isolated views to all other views."""
        connections, views = self.connections * has_covariance, slice(self.n_views)
        disconnected = ~connections[views].any(1, keepdim=True)
        connections[views, views] += disconnected * has_covariance[views, views]
        return connections

    def _maximize_criterion(
        self, joint: Tensor, membership: Tensor, connections: Tensor
    ) -> tuple[Tensor, bool]:
        """Maximise from the leading eigenvectors. For two blocks the first one is optimal."""
        start_count = 1 if len(self.block_widths) == 2 else min(_START_COUNT, len(joint))
        connected_covariance = joint * (membership @ (connections + connections.T) @ membership.T)
        _, starts = leading_eigenvectors(
            connected_covariance, start_count, rough=self.tolerance >= APPROXIMATE_TOLERANCE
        )
        starts = (starts / (membership @ (membership.T @ starts.square()).sqrt())).nan_to_num()
        if start_count > 1:
            self._update_vectors(joint, connections, starts, APPROXIMATE_TOLERANCE)
            block_vectors = membership.T[:, :, None] * starts  # blocks × coordinates × starts
            covariances = torch.einsum("jds,kds->sjk", block_vectors, joint @ block_vectors)
            starts = starts[
                :, [int(compute_criterion(self.scheme, connections, covariances).argmax())]
            ]
        converged = self._update_vectors(joint, connections, starts, self.tolerance)
        if self.scheme != "horst":  # signs are arbitrary, so make the views correlate positively
            block_vectors = (membership * starts)[:, : self.n_views]
            between = (block_vectors.T @ joint @ block_vectors).fill_diagonal_(0)
            flipped = torch.linalg.eigh(between).eigenvectors[:, -1] < 0
            starts = starts - 2 * block_vectors[:, flipped].sum(1, keepdim=True)
        return starts[:, 0], converged

    def _update_vectors(
        self, joint: Tensor, connections: Tensor, vectors: Tensor, tolerance: float
    ) -> bool:
        """Update `vectors` in place to the normalised gradient, and return whether converged.

        For a convex g, such a step never decreases the criterion.
        """
        block_slices, weights = self.block_slices, connections.tolist()
        for _ in range(self.max_sweeps):
            previous = vectors.clone()
            for block_slice, row in zip(block_slices, weights, strict=True):
                gradient = torch.zeros_like(vectors[block_slice])
                for other_slice, weight in zip(block_slices, row, strict=True):
                    if weight:
                        cross_product = joint[block_slice, other_slice] @ vectors[other_slice]
                        covariance = (vectors[block_slice] * cross_product).sum(0)
                        derivative = compute_scheme_derivative(self.scheme, covariance)
                        gradient += weight * derivative * cross_product
                norms = gradient.norm(dim=0)
                vectors[block_slice] = (gradient / norms).where(norms > 0, vectors[block_slice])
            if (vectors - previous).norm(dim=0).max() <= tolerance:
                return True
        return False


def compute_criterion(scheme: Scheme, connections: Tensor, covariances: Tensor) -> Tensor:
    """Compute Σⱼₖ connectionsⱼₖ·g(covariancesⱼₖ), over the last two axes."""
    power = 2 if scheme == "factorial" else 1
    values = covariances if scheme == "horst" else covariances.abs() ** power
    return (connections * values).sum((-2, -1))


def compute_scheme_derivative(scheme: Scheme, covariance: Tensor) -> Tensor | float:
    """Return g′(covariance), up to a constant factor."""
    if scheme == "centroid":
        return torch.where(covariance < 0, -1.0, 1.0)
    return covariance if scheme == "factorial" else 1.0


def _apply_congruence(matrix: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """Return Tᵀ·matrix·T for T = I + left·rightᵀ."""
    half = torch.addmm(matrix, matrix @ left, right.T)
    return half.addmm_(right, left.T @ half)
