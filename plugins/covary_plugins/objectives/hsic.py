"""A penalty on dependence among a view's components."""

from collections.abc import Sequence

import torch
from torch import Tensor

from covary import BatchObjective
from covary.numerics import whiteners
from covary.specs import Positive
from covary_plugins.objectives.covariance import compute_moments

# The midpoint rule on the kernel's spectrum, in units of 1/width. It gives the kernel to 1e-4
# between codes that are up to eight widths apart.
_FREQUENCIES = 0.25 + 0.5 * torch.arange(8, dtype=torch.float64)
_EPSILON = 1e-12  # gives a constant unit zero dependence
_EIGENVALUE_JITTER = 1e-9  # separates equal eigenvalues, where eigh's gradient is NaN


class HSIC(BatchObjective):
    """Penalises statistical dependence between the components of each view.

    The loss is Σ_views Σₖ<ₗ HSIC(fₖ, fₗ) / √(HSIC(fₖ, fₖ)·HSIC(fₗ, fₗ)), on standardised
    components.

    HSIC is tr(K̃L̃)/N² for centred Gaussian kernels (Gretton, Bousquet, Smola and Schölkopf 2005).
    A pair contributes between 0 (independent) and 1 (identical). Fixed Fourier features make the
    cost linear in the rows. Add it to a term that couples the views, such as `cca` or
    `correlation`. The sum has local minima, so compare a few seeds by their held-out loss.

    Args:
        width: The kernel's bandwidth, in standard deviations. A smaller value detects finer
            dependence.
        canonical: Add the same sum for the batch's canonical variates. A CCA head returns those,
            and can rotate independent outputs, such as a source's two tails, into dependent codes.
            Turn it off under `head=None`.
    """

    min_views = 1
    width: Positive = 1.0
    canonical: bool = True

    def loss(self, *codes: Tensor) -> Tensor:
        """Compute the scalar loss."""
        variates = _compute_canonical_variates(codes) if self.canonical and len(codes) > 1 else []
        return torch.stack([self._compute_dependence(view) for view in (*codes, *variates)]).sum()

    def _compute_dependence(self, codes: Tensor) -> Tensor:
        """Sum the normalised HSIC over pairs of columns of `codes`."""
        # Use the batch's statistics: with fixed ones, shrinking the codes would evade the penalty.
        standardized = (codes - codes.mean(0)) * (codes.var(0, correction=0) + 1e-60).rsqrt()
        frequencies = _FREQUENCIES.to(codes.device)
        angles = standardized[:, :, None] * frequencies / self.width
        amplitudes = (-frequencies.square() / 2).softmax(0).sqrt()
        features = torch.cat([amplitudes * angles.cos(), amplitudes * angles.sin()], dim=2)
        features = (features - features.mean(0)).flatten(1)
        block_shape = 2 * [codes.shape[1], 2 * len(amplitudes)]
        blocks = (features.T @ features / len(codes)).view(block_shape)
        hsic = blocks.square().sum((1, 3))
        scales = (hsic.diagonal() + _EPSILON).rsqrt()
        return (scales[:, None] * hsic * scales).triu(1).sum()


def _compute_canonical_variates(codes: Sequence[Tensor]) -> list[Tensor]:
    """Project each view on its directions of greatest correlation with the other views."""
    views = {str(index): view - view.mean(0) for index, view in enumerate(codes)}
    moments = compute_moments(views)
    maps = whiteners(moments, dict.fromkeys(views, "auto"))
    whitened, variates = moments.projected(maps), []
    for name, view in views.items():
        cross = torch.cat([whitened.covariance(name, other) for other in views if other != name], 1)
        jitter = _EIGENVALUE_JITTER * torch.arange(len(cross)).to(cross).diag()
        variates.append(view @ maps[name] @ torch.linalg.eigh(cross @ cross.T + jitter)[1])
    return variates
