"""The sigmoid contrastive objective."""

from itertools import combinations

import torch
from pydantic import FiniteFloat
from torch import Tensor, nn
from torch.nn.functional import logsigmoid, normalize

from covary import Layout, Loss
from covary.specs import Positive
from covary_plugins.objectives.contrastive import Contrastive, ContrastiveLoss


class SigLIP(Contrastive):
    """Logistic loss of classifying each pair of rows in the batch as positive or negative.

    The loss is −(1/n) Σᵢⱼ log σ(zᵢⱼ (cos(fᵢ, gⱼ)/τ + b)), where zᵢⱼ is 1 for a positive pair and −1
    otherwise (Zhai, Mustafa, Kolesnikov and Beyer 2023). With more than two views, it is the mean
    over pairs.

    It has no head by default, because whitening would change the cosines that it trained.

    Args:
        temperature: τ, which divides the cosine similarities; if it is learned, its initial value.
        bias: b; if it is learned, its initial value. It offsets the excess of negative pairs.
        learn_temperature: Train τ. It stays above `min(0.01, temperature / 2)`, and its fitted
            value is `model.losses_["siglip"].temperature`.
        learn_bias: Train b. Its fitted value is `model.losses_["siglip"].bias`.
        positives: `"row"` is the same row of the other view. `"group"` adds the rows with the same
            value in the side column `group`. `"auto"` is `"group"` if that column is given,
            its groups average at most 50 rows, and the objective is not a warm-up.
    """

    temperature: Positive = 0.1
    bias: FiniteFloat = -10.0
    learn_temperature: bool = True
    learn_bias: bool = True

    def loss(  # type: ignore[override]
        self,
        *codes: Tensor,
        positive_mask: Tensor | None = None,
        temperature: Tensor | None = None,
        bias: Tensor | None = None,
    ) -> Tensor:
        """Compute the scalar loss. `positive_mask` has the shape (n_rows, n_rows)."""
        if positive_mask is None:
            positive_mask = torch.eye(len(codes[0]), dtype=torch.bool, device=codes[0].device)
        losses = []
        for left, right in combinations([normalize(view) for view in codes], 2):
            logits = left / (self.temperature if temperature is None else temperature) @ right.T
            logits = logits + (self.bias if bias is None else bias)
            losses.append(-logsigmoid(logits.where(positive_mask, -logits)).sum(1).mean())
        return torch.stack(losses).mean()

    def build(self, layout: Layout) -> Loss:
        """Build the loss module for `layout`."""
        return _SigmoidLoss(self, layout)


class _SigmoidLoss(ContrastiveLoss):
    def __init__(self, objective: SigLIP, layout: Layout) -> None:
        super().__init__(objective, layout)
        self.bias = nn.Parameter(torch.tensor(objective.bias), requires_grad=objective.learn_bias)

    def get_learned_values(self) -> dict[str, Tensor]:
        return super().get_learned_values() | {"bias": self.bias.double()}
