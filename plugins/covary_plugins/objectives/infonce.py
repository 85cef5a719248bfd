"""The InfoNCE contrastive objective."""

from itertools import combinations
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn.functional import normalize

from covary_plugins.objectives.contrastive import Contrastive


class InfoNCE(Contrastive):
    """Contrastive cross-entropy of matching each row to its positives within the batch.

    The loss is −meanᵢ mean_{p ∈ P(i)} log(exp(sᵢₚ) / Σⱼ exp(sᵢⱼ)) with sᵢⱼ = cos(fᵢ, gⱼ)/τ,
    averaged over both directions (van den Oord, Li and Vinyals 2018; Khosla et al. 2020). P(i) is
    the set of positives of row i. With more than two views, the loss is the mean over pairs.

    It has no head by default, because whitening would change the cosines that it trained.

    Args:
        temperature: τ, which divides the cosine similarities; if it is learned, its initial value.
        learn_temperature: Train τ, as CLIP does. It stays above `min(0.01, temperature / 2)`, and
            its fitted value is `model.losses_["infonce"].temperature`.
        positives: `"row"` is the same row of the other view. `"group"` adds the rows with the same
            value in the side column `group`. `"auto"` is `"group"` if that column is given,
            its groups average at most 50 rows, and the objective is not a warm-up.
    """

    capturable: ClassVar[bool] = True

    def loss(  # type: ignore[override]
        self,
        *codes: Tensor,
        positive_mask: Tensor | None = None,
        temperature: Tensor | None = None,
    ) -> Tensor:
        """Compute the scalar loss. `positive_mask` is symmetric, of shape (n_rows, n_rows)."""
        losses = []
        for left, right in combinations([normalize(view) for view in codes], 2):
            logits = left / (self.temperature if temperature is None else temperature) @ right.T
            log_normalizer = (logits.logsumexp(0) + logits.logsumexp(1)) / 2
            if positive_mask is None:
                positive_logits = logits.diagonal()
            else:  # rows of one group have equal counts, so both directions have this mean
                positive_logits = (logits * positive_mask).sum(1) / positive_mask.sum(1)
            losses.append((log_normalizer - positive_logits).mean())
        return torch.stack(losses).mean()
