"""A penalty on the size of linear encoders' weights."""

import torch
from torch.nn.functional import smooth_l1_loss

from covary import Batch, Layout, Loss, Objective, Stats
from covary.specs import Positive
from covary_plugins.objectives.linear_maps import check_linear_encoders, extract_affine_map


class Sparsity(Objective):
    """Penalises the L1 norm of the weights of linear encoders.

    The loss is Σₘ ‖Uₘ‖₁ for encoders x ↦ xUₘ + b, smoothed at zero (Nesterov 2005).

    Args:
        smoothing: σ. An entry u contributes u²/2σ if |u| ≤ σ, and |u| − σ/2 otherwise.
    """

    min_views = 1
    reads_present = True  # the loss does not depend on the rows
    smoothing: Positive = 1e-3

    def check(self, layout: Layout) -> None:
        """Raise `ValueError` if any encoder is nonlinear."""
        super().check(layout)
        check_linear_encoders(layout, self.label(), "the optimizer's weight_decay")

    def build(self, layout: Layout) -> Loss:
        """Build the loss module for `layout`."""
        return _SmoothL1Loss(layout, self.smoothing)


class _SmoothL1Loss(Loss):
    """The smoothed L1 norm of each encoder's weight matrix."""

    def __init__(self, layout: Layout, smoothing: float) -> None:
        super().__init__()
        self.layout, self.smoothing = layout, smoothing

    def statistics(self, batch: Batch) -> Stats:
        norms = {}
        for view, outputs in batch.outputs.items():
            matrix, _ = extract_affine_map(self.layout, view, outputs)
            zero = torch.zeros_like(matrix)
            norms[view] = smooth_l1_loss(matrix, zero, reduction="sum", beta=self.smoothing)
        return norms
