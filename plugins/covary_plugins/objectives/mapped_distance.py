"""The error of predicting one view's codes from another's."""

import torch
from torch import Tensor, nn

from covary import Batch, Layout, Loss, Objective, Stats


class MappedDistance(Objective):
    """Minimises the error of predicting the first view's codes linearly from another's.

    The loss is (1/N) Σ ‖f − A·g − b‖², where f is the first view's code and A and b are learned:
    the term of DistAE-2 (Wang, Arora, Livescu and Bilmes 2016, section 2.5). With more than two
    views, each other view has its own A and b, and the errors are averaged. With `head="auto"` the
    codes are f and A·g, which lie in one space. Constant codes minimise the loss, so combine it
    with a term such as `reconstruction`.
    """

    def build(self, layout: Layout) -> Loss:
        """Build the loss module for `layout`."""
        return _MappedDistanceLoss(layout.widths)


class _MappedDistanceLoss(Loss):
    """Holds one learned affine map for each view but the first."""

    def __init__(self, widths: dict[str, int]) -> None:
        super().__init__()
        self.first_view, *self.other_views = widths
        width = widths[self.first_view]
        # Each is Aᵀ. A random start could be nearly singular, and hide a direction of g.
        self.maps = nn.ParameterList(torch.eye(widths[view], width) for view in self.other_views)
        self.offsets = nn.ParameterList(torch.zeros(width) for _ in self.other_views)

    def statistics(self, batch: Batch) -> Stats:
        residuals = [
            batch.codes[self.first_view] - batch.codes[view] @ matrix.double() - offset
            for view, matrix, offset in zip(self.other_views, self.maps, self.offsets, strict=True)
        ]
        return {"error": torch.stack(residuals).square().sum(2).mean()}

    def alignment(self) -> dict[str, Tensor]:
        return dict(zip(self.other_views, self.maps, strict=True))
