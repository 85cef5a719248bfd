"""A metric-learning loss on pairs of labelled rows."""

from math import comb

import torch
from torch import Tensor
from torch.nn.functional import softplus

from covary import Batch, Layout, Loss, Objective, Stats, require_memory
from covary.specs import Positive
from covary_plugins.objectives.labels import check_class_count

# Matrices of labelled rows × labelled rows that a view holds for the gradient.
_MATRICES_PER_VIEW = 6


class PairMargin(Objective):
    """Pulls rows of the same class together, and pushes rows of different classes apart.

    The loss is Σₘ mean g(y·(1 − ‖zᵢ − zⱼ‖²)), over the pairs of labelled rows that each view has.

    y is +1 within a class and −1 across, and g(t) = log(1 + e^(−ρt))/ρ is a smooth hinge (Luo, Wen
    and Tao 2016). Rows whose `label` is unknown are left out.

    Args:
        sharpness: ρ. A smaller value still penalises pairs that satisfy the margin, and so discards
            more of the directions that the few labelled rows do not vary in.
    """

    min_views = 1
    side = ("label",)
    reads_present = True
    sharpness: Positive = 30.0

    def check(self, layout: Layout) -> None:
        """Raise `ValueError` unless the labelled rows contain at least two classes."""
        super().check(layout)
        check_class_count(layout, self.label())

    def build(self, layout: Layout) -> Loss:
        """Build the loss module for `layout`."""
        return _SmoothHingeLoss(self.sharpness)


class _SmoothHingeLoss(Loss):
    """The softplus hinge over all pairs of labelled rows."""

    splittable = False  # pairs span chunks
    min_rows = 2

    def __init__(self, sharpness: float) -> None:
        super().__init__()
        self.sharpness = sharpness

    def statistics(self, batch: Batch) -> Stats:
        labels, losses = batch.side["label"], {}
        if labels.ndim > 1:
            raise ValueError(f"pair_margin needs one label per row, not {labels.shape[1]}.")
        labelled_count = int((labels >= 0).sum())
        require_memory(
            8 * _MATRICES_PER_VIEW * len(batch.codes) * labelled_count**2,
            f"Comparing all pairs of {labelled_count:,} labelled rows",
            "Mark some labels as unknown with −1, or use the optimizer 'stochastic'.",
            labels.device,
        )
        for view, codes in batch.codes.items():
            labelled_mask = (labels >= 0) & batch.present.get(view, True)
            losses[view] = self._compute_view_loss(codes[labelled_mask], labels[labelled_mask])
        return losses

    def _compute_view_loss(self, codes: Tensor, labels: Tensor) -> Tensor:
        squared_norms = codes.square().sum(1)
        excess = squared_norms[:, None] + squared_norms - 2 * codes @ codes.T - 1
        same_class = labels[:, None] == labels
        hinges = softplus(torch.where(same_class, excess, -excess), self.sharpness)
        return hinges.triu(1).sum() / max(comb(len(codes), 2), 1)
