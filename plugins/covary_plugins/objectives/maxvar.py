"""The MAXVAR objective of generalised CCA."""

from collections.abc import Sequence

import torch
from torch import Tensor

from covary import Layout, Loss, MomentLoss, Moments, Objective, Whitened, per_view
from covary.capabilities import Factors, Iterate
from covary.numerics import leading_eigenvectors, most_components, whiten
from covary.specs import PerView, Ridge

# Oversampling, so that convergence does not depend on one small eigenvalue gap.
_EXTRA_COMPONENTS = 4


class MaxVar(Objective):
    """Finds shared variables that every view predicts.

    Minimises Σₘ ‖z − Xₘhₘ‖² over the hₘ and a shared z of unit variance (Kettenring 1971).

    That minimum is M − λ for M views, where λ is an eigenvalue of the whitened views' joint
    covariance. The loss is −Σₖ (λₖ − 1)/(M − 1) over the top `n_components`, which for two views
    without a ridge is the loss `cca`.

    Args:
        ridge: r, added to the diagonal of each view's 1/N covariance: one value, or a list or dict
            with one per view. `"auto"` is 1e-6 of the mean variance during training; a closed-form
            fit selects it as the method `CCA` does.
    """

    ridge: PerView[Ridge] = "auto"

    def build(self, layout: Layout) -> Loss:
        """Build the loss module for `layout`."""
        return _MaxVarLoss(layout, per_view(self.ridge, list(layout.widths), "ridge"))


class _MaxVarLoss(MomentLoss):
    """The leading eigenvalues of the whitened joint covariance."""

    def __init__(self, layout: Layout, ridges: dict[str, Ridge]) -> None:
        super().__init__(layout)
        self.ridges = ridges
        self.n_components = min(layout.n_components, most_components(self.widths.values()))

    def of_moments(self, moments: Moments) -> Tensor:
        # Eigenvalues, unlike eigenvectors, have finite gradients where they repeat.
        values = torch.linalg.eigvalsh(whiten(moments, self.ridges).joint)
        return -self._sum_correlations(values[-self.n_components :])

    def solve(self, whitened: Whitened, n_components: int) -> Factors:
        _, vectors = leading_eigenvectors(whitened.joint(), n_components, whitened.approximate)
        return list(vectors.split(whitened.ranks))

    def targets(self, codes: Sequence[Tensor]) -> Sequence[Tensor]:
        return [torch.stack(list(codes)).sum(0)] * len(codes)

    def alternate(self, whitened: Whitened, n_components: int, iterate: Iterate) -> Factors:
        """Regress each view on the mean of all codes, and repeat (Vía, Santamaría and Pérez 2007).

        In whitened coordinates those regressions are one product with the joint covariance. In
        place of the authors' deflation, a sweep then takes the best components within the span of
        the regressions and the last two solutions. That keeps them orthogonal and sorted, and
        reduces the sweep count to about its square root.
        """
        joint, ranks = whitened.joint(), whitened.ranks
        block_size = min(n_components + _EXTRA_COMPONENTS, len(joint))

        def initialize(start_index: int) -> Factors:
            initial = torch.randn(len(joint), block_size, dtype=joint.dtype).to(joint.device)
            return list(torch.cat([initial, joint @ initial], dim=1).split(ranks))

        def sweep(factors: Factors) -> tuple[Factors, float]:
            subspace = torch.cat(factors)  # the solution, its regressions, the previous one
            basis = torch.linalg.qr(subspace).Q
            products = joint @ basis
            values, rotation = torch.linalg.eigh(basis.T @ products)
            values, rotation = values[-block_size:].flip(0), rotation[:, -block_size:].flip(1)
            ritz_vectors, regressed = basis @ rotation, products @ rotation
            # λ converges twice as fast as its vector. Subtracting the residual norm makes the
            # stopping test track the vector.
            lower_bounds = values - (regressed - ritz_vectors * values).norm(dim=0)
            subspace = torch.cat([ritz_vectors, regressed, subspace[:, :block_size]], dim=1)
            fit = float(self._sum_correlations(lower_bounds[:n_components]))
            return list(subspace.split(ranks)), fit

        return [factor[:, :n_components] for factor in iterate(initialize, sweep, restart=False)]

    def _sum_correlations(self, eigenvalues: Tensor) -> Tensor:
        """Convert eigenvalues to mean pairwise correlations, and sum them."""
        return (eigenvalues - 1).sum() / (len(self.widths) - 1)
