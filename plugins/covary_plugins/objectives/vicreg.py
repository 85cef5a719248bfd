"""Variance, invariance and covariance regularisation."""

from torch import Tensor

from covary import Moments
from covary.specs import NonNegative
from covary_plugins.objectives.soft_whitening import PairObjective, zero_diagonal

_EPSILON = 1e-4  # keeps the gradient of the square root finite at zero variance


class VICReg(PairObjective):
    """Minimises the distance between views, with variance and covariance penalties.

    The loss is λ·mean‖f − g‖²/L + μ·(v(f) + v(g))/2 + ν·(c(f) + c(g)), for codes of width L.

    v = meanₖ max(0, 1 − √(Σₖₖ + 10⁻⁴)) and c = Σ_{k≠l} Σₖₗ²/L, with Σ a view's 1/N covariance.
    Bardes, Ponce and LeCun 2022. With more than two views, the mean over pairs.

    Args:
        invariance: λ, the weight of the distance between views.
        variance: μ, the weight of the hinge on each component's standard deviation.
        covariance: ν, the weight of the off-diagonal covariances. The paper's 25, 25 and 1 are for
            codes with thousands of dimensions. With them, low-dimensional codes duplicate their
            strongest component.
    """

    invariance: NonNegative = 1.0
    variance: NonNegative = 1.0
    covariance: NonNegative = 1.0

    def compute_pair_loss(self, moments: Moments, left: str, right: str) -> Tensor:
        """Compute the loss of the views `left` and `right`."""
        covariances = moments.covariance(left), moments.covariance(right)
        distance = (covariances[0] + covariances[1] - 2 * moments.covariance(left, right)).trace()
        total = self.invariance * (
            distance + (moments.mean(left) - moments.mean(right)).square().sum()
        )
        for matrix in covariances:
            variance_penalty = (1 - (matrix.diagonal() + _EPSILON).sqrt()).relu().sum()
            covariance_penalty = zero_diagonal(matrix).square().sum()
            total = (
                total + self.variance * variance_penalty / 2 + self.covariance * covariance_penalty
            )
        return total / len(covariances[0])
