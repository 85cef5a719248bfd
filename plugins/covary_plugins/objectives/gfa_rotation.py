"""The change of basis that maximizes the variational bound of group factor analysis.

Replacing the loadings W by WR and the factors Z by ZR⁻ᵀ leaves the likelihood unchanged. Only the
priors separate shared factors from private ones, and coordinate updates follow them very slowly,
so each sweep optimizes R directly. With the prior variances at their optima, R minimizes

    Σₘ Dₘ log|diag(RᵀCₘR)| + Σ_g N_g log|diag(R⁻¹C_gR⁻ᵀ)| − 2(D − N) log|R|,

where Cₘ = E[WₘᵀWₘ] for a view of Dₘ columns, and C_g = E[Z_gᵀZ_g] for a group of N_g rows.
"""

import torch
from torch import Tensor

_MAX_STEPS, _MAX_HALVINGS = 8, 8
# Two factors of equal strength in every view can be rotated freely, so their Hessian is singular.
_DAMPING = 1e-3


def optimize_basis(
    loading_moments: Tensor,
    column_counts: Tensor,
    factor_moments: Tensor,
    row_counts: Tensor,
    tolerance: float,
) -> Tensor:
    """Find R by Newton steps, with a 2 × 2 block of the Hessian for each pair of factors.

    Args:
        loading_moments: Cₘ, shape (n_views, n_factors, n_factors).
        column_counts: Dₘ, shape (n_views,).
        factor_moments: C_g, shape (n_groups, n_factors, n_factors).
        row_counts: N_g, shape (n_groups,).
        tolerance: Stop when a step adds less than this to the bound.

    Returns:
        R, scaled so that each factor has a mean square of 1.
    """
    column_count, row_count = column_counts.sum(), row_counts.sum()

    def compute_loss(basis: Tensor) -> tuple[float, Tensor, Tensor]:
        inverse = torch.linalg.inv_ex(basis).inverse
        loadings, factors = basis.T @ loading_moments @ basis, inverse @ factor_moments @ inverse.T
        loss = column_counts @ _get_diagonals(loadings).log().sum(1)
        loss += row_counts @ _get_diagonals(factors).log().sum(1)
        loss -= 2 * (column_count - row_count) * torch.linalg.slogdet(basis).logabsdet
        return float(loss) / 2, loadings, factors

    basis = torch.ones_like(loading_moments[0, 0]).diag()
    loss, loadings, factors = compute_loss(basis)
    for _ in range(_MAX_STEPS):
        loading_gradient, loading_curvature = _compute_derivatives(loadings, column_counts)
        factor_gradient, factor_curvature = _compute_derivatives(factors, row_counts)
        gradient = loading_gradient - factor_gradient.T
        curvature = (1 + _DAMPING) * (loading_curvature + factor_curvature.T)
        coupling = column_count + row_count
        step = (coupling * gradient.T - curvature.T * gradient).fill_diagonal_(0)
        step /= curvature * curvature.T - coupling**2
        for halving_count in range(_MAX_HALVINGS):
            candidate = basis + basis @ step / 2**halving_count
            if (result := compute_loss(candidate))[0] < loss:
                break
        else:
            break
        gain, basis, (loss, loadings, factors) = loss - result[0], candidate, result
        if gain < tolerance:
            break
    return basis * (factors.sum(0).diagonal() / row_count).sqrt()


def _get_diagonals(matrices: Tensor) -> Tensor:
    return matrices.diagonal(dim1=1, dim2=2)


def _compute_derivatives(moments: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
    """Differentiate one sum of the loss in the multiple of factor i that is added to factor j."""
    diagonals = _get_diagonals(moments)
    precisions = counts[:, None] / diagonals
    return (moments * precisions[:, None]).sum(0), diagonals.T @ precisions
