"""Soft CCA: a distance between the views, and a penalty in place of whitening."""

from itertools import combinations

import torch
from torch import Tensor, nn

from covary import Layout, Loss, MomentLoss, Moments, Objective
from covary.specs import NonNegative, Share
from covary_plugins.objectives.soft_whitening import standardize_moments, zero_diagonal


class StochasticDecorrelation(Objective):
    """Soft CCA: minimises the distance between views, with a decorrelation penalty.

    The loss is mean‖f − g‖² + λ Σ_{k≠l} (h(corr(fₖ, fₗ)) + h(corr(gₖ, gₗ))) on standardised codes
    (Chang, Xiang and Hospedales 2018), where h is a smoothed absolute value. With more than two
    views, it is the mean over pairs. Minibatch training starts with a warm-up on `infonce`, unless
    `optimizer={"warmup": None}`.

    Args:
        decorrelation: λ. The paper also divides its gradient by the number of batches in the
            average; here `memory` does not change the relative weight of the terms.
        smoothing: δ. h(c) is c²/2δ for |c| < δ, and |c| − δ/2 beyond. The paper's is 0, whose
            gradient has its full size even for a correlation that is only sampling noise. That
            noise erases the weakest shared directions.
        memory: The paper's α. The gradient uses h′ at a running average of each correlation,
            and each step retains this fraction of the average. The default is 0 because the average
            lags at AdamW's default learning rate. Validation rows and `lbfgs` use no average.
    """

    equal_widths = True
    default_warmup = "infonce"
    decorrelation: NonNegative = 0.5
    smoothing: NonNegative = 0.3
    memory: Share = 0.0

    def build(self, layout: Layout) -> Loss:
        """Build the loss module for `layout`."""
        return _SoftCCALoss(self, layout)


class _SoftCCALoss(MomentLoss):
    """Keeps a running average of each view's off-diagonal correlations."""

    running: Tensor

    def __init__(self, options: StochasticDecorrelation, layout: Layout) -> None:
        super().__init__(layout)
        self.decorrelation, self.memory = options.decorrelation, options.memory
        self.smoothing = options.smoothing
        self.min_rows = 2  # nothing is inverted
        width = max(self.widths.values())
        self.register_buffer("running", torch.zeros(len(self.widths), width, width).double())
        # Dropout layers are in training mode only when the loss may be stochastic, so not during a
        # line search. This one is read only for its mode.
        self.mode_probe = nn.Dropout(0)

    def of_moments(self, moments: Moments) -> Tensor:
        moments = standardize_moments(moments)
        within_view = torch.stack(
            [zero_diagonal(moments.covariance(view)) for view in moments.views]
        )
        estimates = within_view.detach()
        if self.mode_probe.training:  # runs once per batch, not per chunk
            estimates = self.running.lerp_(estimates, 1 - self.memory)
        pairs = combinations(moments.views, 2)
        cross = torch.stack([moments.covariance(*pair).diagonal() for pair in pairs]).mean(0)
        derivatives = (
            (estimates / self.smoothing).clamp(-1, 1) if self.smoothing else estimates.sign()
        )
        # This is h(c) if the estimate is c itself, and its gradient in c is `derivatives`.
        penalties = derivatives * (within_view - self.smoothing / 2 * derivatives)
        return 2 * ((1 - cross).sum() + self.decorrelation * penalties.mean(0).sum())
