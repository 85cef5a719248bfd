"""How well linear encoders' weights rebuild the views' covariance tensor."""

from functools import reduce

import torch
from torch import Tensor

from covary import Batch, Layout, Loss, Objective, Stats
from covary_plugins.objectives.linear_maps import check_linear_encoders, extract_affine_map


class TensorFit(Objective):
    """Fits the weights of linear encoders as CP factors of the views' covariance tensor.

    The loss is ‖𝓒 − 𝓘 ×₁U₁ … ×_M U_M‖² − ‖𝓒‖², for encoders x ↦ xUₘ + b (Luo, Wen and Tao 2016).

    𝓒 = mean(x₁ ∘ … ∘ x_M) over the rows that have every view, and 𝓘 is the identity tensor. ‖𝓒‖² is
    constant. Without it the loss is Σₖₗ ∏ₘ (UₘᵀUₘ)ₖₗ − 2 Σₖ mean(∏ₘ xₘᵀuₘₖ), with no tensor.

    Args:
        normalize: Take xₘ/√dₘ and Uₘ√dₘ for a view of dₘ columns, which does not change the codes.
            Standardised rows then have unit length on average, and the loss favours codes whose
            norm does not grow with dₘ, as the fixed margin of `pair_margin` needs.
    """

    equal_widths = True
    reads_present = True
    normalize: bool = True

    def check(self, layout: Layout) -> None:
        """Raise `ValueError` if the widths differ or any encoder is nonlinear."""
        super().check(layout)
        check_linear_encoders(layout, self.label(), "the objective 'tensor'")

    def build(self, layout: Layout) -> Loss:
        """Build the loss module for `layout`."""
        return _TensorResidualLoss(layout, self.normalize)


class _TensorResidualLoss(Loss):
    """The squared CP residual, computed without forming the tensor."""

    def __init__(self, layout: Layout, normalize: bool) -> None:
        super().__init__()
        self.layout, self.normalize = layout, normalize

    def statistics(self, batch: Batch) -> Stats:
        codes, grams = [], []
        for view, outputs in batch.codes.items():
            matrix, offset = extract_affine_map(self.layout, view, outputs)
            codes.append(outputs - offset)
            grams.append(matrix.T @ matrix * (len(matrix) if self.normalize else 1))
        complete_mask = torch.ones_like(codes[0][:, 0])
        for view in batch.present.keys() & batch.codes.keys():
            complete_mask = complete_mask * batch.present[view]
        return {
            "complete_fraction": complete_mask.mean(),
            "inner": (complete_mask * reduce(torch.mul, codes).sum(1)).mean(),
            "norm": reduce(torch.mul, grams).sum(),
        }

    def value(self, stats: Stats) -> Tensor:
        fraction = stats["complete_fraction"]
        # Without a complete row the tensor is undefined, not zero, so the loss is 0.
        return (fraction > 0) * (
            stats["norm"] - 2 * stats["inner"] / fraction.where(fraction > 0, 1)
        )
