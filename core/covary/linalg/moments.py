"""Means and covariances of several views side by side."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, combinations

import numpy as np
import torch
from torch import Tensor

from covary.linalg.symmetric_product import add_batched_strips_, add_by_syrk_

type Chunk = tuple[Mapping[str, Tensor], Tensor | None]
"""Each view's rows, and their weights or `None`."""

# Columns of one strip of a symmetric product: enough for full speed, few enough to waste little.
_STRIP_WIDTH = 128
# From this size, SciPy's symmetric product repays the 50 ms that a switch between its threads and
# torch's can take. Some OpenBLAS releases crash on far wider results.
_MIN_SYRK_FLOPS, _MAX_SYRK_WIDTH = 1.5e10, 8192
_CHUNKS_PER_MERGE = 64
_MIN_VARIANCE = torch.finfo(torch.float64).tiny ** 0.25


def gram(rows: Tensor) -> Tensor:
    """Compute rowsᵀ·rows, evaluating each off-diagonal block once."""
    if rows.shape[1] <= 2 * _STRIP_WIDTH:
        return rows.T @ rows
    return _mirror_upper_(_add_upper_(rows.new_zeros(rows.shape[1], rows.shape[1]), rows))


def _add_upper_(total: Tensor, rows: Tensor, prefers_syrk: bool = False) -> Tensor:
    """Add rowsᵀ·rows to `total`, in the strips that cover its upper triangle."""
    width = rows.shape[1]
    is_large = prefers_syrk or len(rows) * width**2 >= _MIN_SYRK_FLOPS
    if not rows.is_cpu:
        add_batched_strips_(total, rows, _STRIP_WIDTH)
    elif is_large and width <= _MAX_SYRK_WIDTH and not rows.requires_grad and rows.itemsize >= 4:
        add_by_syrk_(total, rows, _STRIP_WIDTH)
    elif width <= _STRIP_WIDTH:
        total.add_(rows.T @ rows)
    else:
        for start in range(0, width, _STRIP_WIDTH):
            strip = slice(start, start + _STRIP_WIDTH)
            total[strip, start:] += rows[:, strip].T @ rows[:, start:]
    return total


def _mirror_upper_(upper: Tensor) -> Tensor:
    for stop in range(_STRIP_WIDTH, len(upper), _STRIP_WIDTH):
        strip = slice(stop - _STRIP_WIDTH, stop)
        upper[stop:, strip] = upper[strip, stop:].T
    return upper


@dataclass(frozen=True)
class Moments:
    """The mean and the 1/N covariance of the views' columns, side by side.

    Attributes:
        widths: Each view's number of columns. Their sum is D.
        joint_mean: The mean, shape (D,).
        joint: The covariance, shape (D, D).
        count: The number of rows, or their total weight.
    """

    widths: Mapping[str, int]
    joint_mean: Tensor
    joint: Tensor
    count: float = 1.0

    @property
    def views(self) -> list[str]:
        """The names of the views."""
        return list(self.widths)

    @cached_property
    def spans(self) -> dict[str, slice]:
        """Each view's slice of the joint columns."""
        stops = zip(self.widths.items(), accumulate(self.widths.values()), strict=True)
        return {view: slice(stop - width, stop) for (view, width), stop in stops}

    def mean(self, view: str) -> Tensor:
        """Return one view's mean, shape (width,)."""
        return self.joint_mean[self.spans[view]]

    def covariance(self, view: str, other: str | None = None) -> Tensor:
        """Return the covariance of `view`, or its cross-covariance with `other`."""
        return self.joint[self.spans[view], self.spans[view if other is None else other]]

    def correlations(self) -> Tensor:
        """Compute the Pearson correlation of column k across views, averaged over pairs of views.

        Returns:
            Shape (width,); the views must be equally wide. A constant column gives 0.
        """
        view_count = len(self.widths)
        blocks = self.joint.reshape(view_count, -1, view_count, len(self.joint) // view_count)
        covariances = blocks.diagonal(dim1=1, dim2=3)  # views × views × width
        min_variance = _MIN_VARIANCE if blocks.dtype == torch.float64 else 1e-9
        scales = covariances.diagonal().T.clamp_min(min_variance).rsqrt()
        correlations = covariances * scales * scales[:, None]
        pairs = [correlations[a, b] for a, b in combinations(range(view_count), 2)]
        return (pairs[0] if len(pairs) == 1 else torch.stack(pairs).mean(0)).clamp(-1, 1)

    @staticmethod
    def statistics(views: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Compute the means over rows from which `from_statistics` recovers the moments."""
        rows = torch.cat(list(views.values()), dim=1)
        return {"first": rows.mean(0), "second": rows.T @ rows / len(rows)}

    @classmethod
    def from_statistics(cls, stats: Mapping[str, Tensor], widths: Mapping[str, int]) -> "Moments":
        """Create moments from the (pooled) result of `statistics`."""
        mean = stats["first"]
        return cls(widths, mean, stats["second"] - torch.outer(mean, mean))

    @classmethod
    def of(cls, chunks: Iterable[Chunk], is_large: bool = False) -> "Moments":
        """Accumulate chunks of rows, each a dict by view with its weights or `None`.

        A chunk is multiplied in its own dtype, around its own center, and summed in float64.
        `is_large` selects a faster kernel, for many chunks that torch does not have to compute.
        """
        accumulator = None
        for views, weights in chunks:
            accumulator = accumulator or _Accumulator(views, is_large)
            accumulator.add_chunk(list(views.values()), weights)
        assert accumulator is not None
        return accumulator.to_moments()

    def __add__(self, other: "Moments") -> "Moments":
        """Pool the moments of two sets of rows."""
        count = self.count + other.count
        fraction, difference = other.count / count, other.joint_mean - self.joint_mean
        joint = self.joint.lerp(other.joint, fraction)
        joint.addr_(difference, difference, alpha=fraction * (1 - fraction))
        return Moments(self.widths, self.joint_mean + fraction * difference, joint, count)

    def __sub__(self, part: "Moments") -> "Moments":
        """Remove the contribution of a subset of the rows."""
        return self + Moments(part.widths, part.joint_mean, part.joint, -part.count)

    def scaled(self, factors: Tensor) -> "Moments":
        """Return the moments of the centered columns times `factors`, shape (D,)."""
        joint = (factors[:, None] * self.joint).mul_(factors)
        return Moments(self.widths, torch.zeros_like(factors), joint, self.count)

    def projected(self, maps: Mapping[str, Tensor]) -> "Moments":
        """Return the moments of each view times its matrix, of shape (width, new width)."""
        spans = self.spans
        half = torch.cat([self.joint[:, span] @ maps[view] for view, span in spans.items()], dim=1)
        joint = torch.cat([maps[view].T @ half[span] for view, span in spans.items()])
        mean = torch.cat([self.joint_mean[span] @ maps[view] for view, span in spans.items()])
        return Moments({view: maps[view].shape[1] for view in spans}, mean, joint, self.count)


class _Accumulator:
    """Running sums. Its memory is allocated once: tensors kept per chunk fragment the heap."""

    def __init__(self, views: Mapping[str, Tensor], is_large: bool) -> None:
        self.widths = {view: block.shape[1] for view, block in views.items()}
        first, width = next(iter(views.values())), sum(self.widths.values())
        self.avoids_torch_threads = is_large and first.is_cpu
        # With a last column of ones, the product also gives the sums of the columns.
        self.buffer = first.new_empty(len(first), width + 1)
        self.products = first.new_zeros(width + 1, width + 1, dtype=torch.float64)
        self.scatter, self.sums = self.products[:-1, :-1], self.products[:-1, -1]
        # For each pending chunk: its center, and its mean relative to that center.
        self.centers, self.offsets = self.scatter.new_empty(2, _CHUNKS_PER_MERGE + 1, width)
        self.counts: list[float] = []

    def add_chunk(self, blocks: list[Tensor], weights: Tensor | None) -> None:
        n_rows, widths = len(blocks[0]), [*self.widths.values()]
        if n_rows > len(self.buffer):
            self.buffer = self.buffer.new_empty(n_rows, self.buffer.shape[1])
        rows = self.buffer[:n_rows]
        # The center is exactly a constant column's value. A median protects float32 from outliers.
        if rows.dtype == torch.float64 and weights is None:
            center = torch.cat([block[0] for block in blocks])
        else:
            sample = torch.cat([block[:5] for block in blocks], dim=1)
            if self.avoids_torch_threads:
                center = torch.from_numpy(np.sort(sample.numpy(), 0)[(len(sample) - 1) // 2])
            else:
                center = sample.median(0).values
        *targets, ones = rows.split_with_sizes([*widths, 1], dim=1)
        for block, part, target in zip(
            blocks, center.split_with_sizes(widths), targets, strict=True
        ):
            if self.avoids_torch_threads:
                with np.errstate(all="ignore"):  # the caller checks the result
                    np.subtract(block.numpy(), part.numpy(), out=target.numpy())
            else:
                torch.sub(block, part, out=target)
        ones.fill_(1)
        count = float(n_rows if weights is None else weights.sum())
        if weights is not None:
            rows *= weights.sqrt()[:, None]
        _add_upper_(self.products, rows, self.avoids_torch_threads and weights is None)
        offset = self.sums / (count or 1)
        self.sums.zero_()
        self.centers[len(self.counts)], self.offsets[len(self.counts)] = center, offset
        self.counts.append(count)
        if len(self.counts) > _CHUNKS_PER_MERGE:
            self._merge_pending()

    def to_moments(self) -> Moments:
        self._merge_pending()
        (count,) = self.counts
        joint = _mirror_upper_(self.scatter) / count
        return Moments(self.widths, self.centers[0] + self.offsets[0], joint, count)

    def _merge_pending(self) -> None:
        """Re-center the scatter on the pooled mean, which then counts as the one pending chunk."""
        centers, offsets = self.centers[: len(self.counts)], self.offsets[: len(self.counts)]
        counts, total = self.scatter.new_tensor(self.counts)[:, None], sum(self.counts)
        self.scatter.addmm_(offsets.T, counts * offsets, alpha=-1)
        mean = centers[0] + offsets[0]
        if len(self.counts) > 1:
            differences = centers + offsets - mean
            shift = (counts * differences).sum(0) / (total or 1)
            differences -= shift
            self.scatter.addmm_(differences.T, counts * differences)
            mean += shift
        self.centers[0], self.offsets[0], self.counts = mean, 0, [total]
