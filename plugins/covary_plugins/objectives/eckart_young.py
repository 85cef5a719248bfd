"""The Eckart–Young objective."""

import torch
from torch import Tensor

from covary import Batch, Layout, Loss, Objective, Stats


class EckartYoung(Objective):
    """A CCA loss without whitening, which small minibatches estimate without bias.

    The loss is −2 tr C + ‖V‖², where C is the mean of Cov(f, g) over pairs of views and V is the
    mean of E[ffᵀ] over views (Chapman, Wells and Aguila 2024). Its minimum is −Σₖ ρₖ², at codes
    that span the top canonical components; with more than two views, those of `mcca`. The paper
    centres V. Here the loss drives the codes' mean to zero instead, which gives the same minimum.

    ‖V‖² is estimated from all pairs of distinct rows, so the loss and its gradient are unbiased for
    any batch size of at least 2. Batch norm couples rows, which introduces bias.
    """

    equal_widths = True

    def build(self, layout: Layout) -> Loss:
        """Build the loss module for `layout`."""
        return _EckartYoungLoss()


class _EckartYoungLoss(Loss):
    """The U-statistic of the loss over pairs of distinct rows."""

    min_rows = 2
    pairwise = True

    def statistics(self, batch: Batch) -> Stats:
        codes = torch.stack(list(batch.codes.values()), dim=1)  # rows × views × width
        flat, row_products = codes.flatten(0, 1), codes @ codes.mT
        return {
            "rows": codes.new_full((), batch.n_pooled),
            "mean": codes.mean(0),
            "products": row_products.mean(0),
            "second": flat.T @ flat / len(flat),
            "self_pairs": row_products.square().mean(),  # the i = j terms of ‖V‖²
        }

    def value(self, stats: Stats) -> Tensor:
        n, mean = stats["rows"], stats["mean"]
        traces = stats["products"] - mean @ mean.T  # tr Cov for each pair of views
        mean_cross_trace = (traces.sum() - traces.trace()) / (len(mean) * (len(mean) - 1))
        return (
            n * (stats["second"].square().sum() - 2 * mean_cross_trace) - stats["self_pairs"]
        ) / (n - 1)
