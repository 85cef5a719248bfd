"""The Barlow Twins objective."""

from torch import Tensor

from covary import Moments
from covary.specs import NonNegative
from covary_plugins.objectives.soft_whitening import (
    PairObjective,
    standardize_moments,
    zero_diagonal,
)


class BarlowTwins(PairObjective):
    """Pushes the cross-correlation matrix of two views towards the identity.

    The loss is Σₖ (1 − Cₖₖ)² + λ Σ_{k≠l} Cₖₗ², where Cₖₗ = corr(fₖ, gₗ) for codes f and g (Zbontar,
    Jing, Misra, LeCun and Deny 2021). With more than two views, it is the mean over pairs.

    Args:
        redundancy: λ. The paper's 0.005 is for codes with thousands of dimensions. With that value,
            low-dimensional codes duplicate their strongest component.
    """

    redundancy: NonNegative = 1.0

    def loss(self, moments: Moments) -> Tensor:
        """Compute the loss on the standardised codes."""
        return super().loss(standardize_moments(moments))

    def compute_pair_loss(self, moments: Moments, left: str, right: str) -> Tensor:
        """Compute the loss of two views from standardised moments."""
        cross = moments.covariance(left, right)
        redundancy_penalty = zero_diagonal(cross).square().sum()
        return (1 - cross.diagonal()).square().sum() + self.redundancy * redundancy_penalty
