"""Evaluating a loss on rows that lack whole views: each group of views uses the rows that have it.

The number of rows in a group differs between chunks. So its statistics are multiplied by its
fraction of the chunk, which makes them means over all rows, and are divided by the pooled fraction.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import torch
from torch import Tensor

from covary.base.loss import Batch, Loss, Stats, Term
from covary.base.parts import Layout, MomentLoss
from covary.data.rows import Rows
from covary.linalg.moments import Moments
from covary.linalg.whitening import regularised, whiten

type ViewGroup = tuple[str, ...]


def mask_terms(terms: Sequence[Term], layout: Layout, rows: Rows) -> list[Term]:
    """Return terms that ignore the views that some of `rows` lack; the same terms if none does."""
    if not rows.observed:
        return list(terms)
    return [
        term
        if term.reads_present
        else replace(term, loss=_mask_loss(term.loss, layout), reads_present=True)
        for term in terms
    ]


def compute_usable_fraction(term: Term, layout: Layout, rows: Rows) -> float:
    """Compute the fraction of `rows` in the best observed group of views that `term` compares."""
    if term.reads_present or not rows.observed or not len(rows):
        return 1.0
    masks = (
        torch.stack([rows.get_observed_mask(view) for view in group]).all(0)
        for group in _mask_loss(term.loss, layout).groups
        if len(group) > 1
    )
    return max(float(mask.double().mean()) for mask in masks)


def find_paired_rows(layout: Layout, rows: Rows) -> Tensor:
    """Return the mask of rows that have two encoded views, or the only one."""
    view_counts = torch.stack([rows.get_observed_mask(view) for view in layout.widths]).sum(0)
    return view_counts >= min(2, len(layout.widths))


def _mask_loss(loss: Loss, layout: Layout) -> "_MaskedLoss":
    pairs: list[ViewGroup] = list(combinations(layout.widths, 2))
    if pairs and _reads_only_moments(loss):
        needs_joint = len(pairs) > 1 and not loss.pairwise
        singles: list[ViewGroup] = [(view,) for view in layout.widths if needs_joint]
        return _MaskedMomentLoss(loss, singles + pairs)
    return _MaskedLoss(loss, pairs if loss.pairwise and pairs else [tuple(layout.views)])


def _reads_only_moments(loss: Loss) -> bool:
    return type(loss).statistics is MomentLoss.statistics and type(loss).value is MomentLoss.value


class _MaskedLoss(Loss):
    """The mean of a loss over groups of views, each on its own rows and weighted by their count."""

    def __init__(self, loss: Loss, groups: list[ViewGroup]) -> None:
        super().__init__()
        self.loss: Any = loss
        self.groups, self.splittable, self.min_rows = groups, loss.splittable, loss.min_rows

    def statistics(self, batch: Batch) -> Stats:
        stats, fractions = {}, []
        for index, group in enumerate(self.groups):
            indices = torch.stack([batch.get_mask(view) for view in group]).all(0).nonzero()[:, 0]
            fractions.append(fraction := len(indices) / len(batch))
            if self.splittable and not fraction:
                indices = indices.new_zeros(1)  # of weight 0: all processes must have the same keys
            if self.splittable or len(indices) >= self.min_rows:
                subset = _select_rows(batch, group, indices)
                for key, mean in self._compute_group_statistics(subset).items():
                    stats[f"{index}/{key}"] = fraction * mean
        # A zero that depends on the codes, so that a batch with no usable rows has a gradient.
        zero = 0 * torch.cat(list(batch.codes.values()), dim=1).sum()
        return stats | {
            "fractions": zero + zero.new_tensor(fractions),
            "rows": zero + batch.n_pooled,
        }

    def value(self, stats: Stats) -> Tensor:
        means, total = self._split_statistics(stats, self.min_rows), 0 * stats["rows"]
        fractions = dict(zip(self.groups, stats["fractions"].tolist(), strict=True))
        total_fraction = sum(fractions[group] for group in means)
        for group, group_stats in means.items():
            weight = fractions[group] / total_fraction
            total = total + weight * self._compute_group_value(group, group_stats)
        return total

    def _compute_group_statistics(self, batch: Batch) -> Stats:
        stats: Stats = self.loss.statistics(batch)
        return stats

    def _compute_group_value(self, group: ViewGroup, stats: Stats) -> Tensor:
        value: Tensor = self.loss.value(stats)
        return value

    def _split_statistics(self, stats: Stats, min_rows: int) -> dict[ViewGroup, Stats]:
        """Return the means over its own rows of each group that has at least `min_rows`."""
        means, row_count = {}, stats["rows"].item()
        for index, fraction in enumerate(stats["fractions"].tolist()):
            if round(fraction * row_count) >= min_rows:
                means[self.groups[index]] = {
                    key.removeprefix(f"{index}/"): mean / fraction
                    for key, mean in stats.items()
                    if key.startswith(f"{index}/")
                }
        return means


class _MaskedMomentLoss(_MaskedLoss):
    """A loss of moments. For three or more views, the joint ones are assembled from the pairs'.

    A view's mean and covariance come from its own rows. A pair's canonical correlations come from
    the rows that have both. Its raw cross-covariance would not do: with variances from other rows,
    an encoder could raise the correlation above 1 by shrinking those rows' codes.
    """

    def value(self, stats: Stats) -> Tensor:
        if len(self.groups[0]) == 2:  # each pair has a loss of its own
            return super().value(stats)
        widths, zero = self.loss.widths, 0 * stats["rows"]
        means = self._split_statistics(stats, max(widths.values()) + 1)
        moments = {group: self._to_moments(group, each) for group, each in means.items()}
        # A view with too few rows in this batch gets the identity as its covariance, and a pair 0.
        blocks = {
            (a, b): (zero + (a == b)) * torch.eye(widths[a], widths[b]).to(zero)
            for a in widths
            for b in widths
        }
        centers = {view: zero.expand(width) for view, width in widths.items()}
        factors = {}
        for group, each in moments.items():  # single views come first
            if len(group) == 1:
                (view,) = group
                centers[view], blocks[view, view] = each.joint_mean, each.joint
                factors[view] = torch.linalg.cholesky(regularised(each.joint, "auto"))
            else:
                a, b = group
                correlation = whiten(each, {a: "auto", b: "auto"}).covariance(a, b)
                blocks[a, b] = factors[a] @ correlation @ factors[b].T
                blocks[b, a] = blocks[a, b].T
        joint = torch.cat([torch.cat([blocks[a, b] for b in widths], dim=1) for a in widths])
        value: Tensor = self.loss.of_moments(Moments(widths, torch.cat([*centers.values()]), joint))
        return value

    def _compute_group_statistics(self, batch: Batch) -> Stats:
        return Moments.statistics(batch.codes)

    def _compute_group_value(self, group: ViewGroup, stats: Stats) -> Tensor:
        value: Tensor = self.loss.of_moments(self._to_moments(group, stats))
        return value

    def _to_moments(self, group: ViewGroup, stats: Stats) -> Moments:
        return Moments.from_statistics(stats, {view: self.loss.widths[view] for view in group})


def _select_rows(batch: Batch, views: ViewGroup, indices: Tensor) -> Batch:
    return Batch(
        {view: batch.outputs[view][indices] for view in views if view in batch.outputs},
        _SelectedInputs(batch.inputs, views, indices),
        {name: column[indices] for name, column in batch.side.items()},
        whole=round(batch.n_pooled * len(indices) / len(batch)),
    )


class _SelectedInputs(Mapping[str, Tensor]):
    """Some rows of some views' inputs, which are copied only if a loss reads them."""

    def __init__(self, inputs: Mapping[str, Tensor], views: ViewGroup, indices: Tensor) -> None:
        self.inputs, self.views, self.indices = inputs, views, indices

    def __getitem__(self, view: str) -> Tensor:
        return self.inputs[view][self.indices]

    def __iter__(self) -> Iterator[str]:
        return iter(self.views)

    def __len__(self) -> int:
        return len(self.views)
