"""The module of the encoder `neighbours`: a weighted mean over the nearest training rows."""

from math import isqrt

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from covary import ViewInfo

type Nearest = tuple[Tensor, Tensor]
"""For each query, squared distances in increasing order, and the indices of those points."""

# Scores computed at once: enough for an efficient matrix product, in 32 MB of float32.
_SCORES = 2**23


class Smoother(nn.Module):
    """Maps x to Σₗ k(x, pₗ)·massₗ·valuesₗ / Σₗ k(x, pₗ)·massₗ, over its nearest points pₗ.

    The buffers are filled after construction, so their dtype is independent of the network's.

    Args:
        view: The view to encode.
        width: Bandwidth of the Gaussian kernel k. `None` uses, for each x, the distance to its
            farthest neighbour.
    """

    axes: Tensor  # principal axes, or empty
    points: Tensor  # the distinct training rows, projected onto `axes`
    mass: Tensor  # the weight of each point
    slots: Tensor  # its length is the neighbour count: exporters can read a shape, not a value

    def __init__(self, view: ViewInfo, width: float | None) -> None:
        super().__init__()
        self.width, self.out_features = width, view.n_components
        self.values = nn.Parameter(0.01 * torch.randn(view.n_rows, view.n_components))
        for name in ("axes", "points", "mass", "slots"):
            self.register_buffer(name, torch.empty(0))
        self.numbers: dict[int, int] = {}  # point index by fingerprint; only while fitting

    def forward(self, rows: Tensor) -> Tensor:
        """Return codes of shape (n_rows, n_components)."""
        with torch.autocast(rows.device.type, enabled=False):
            return self.smooth(self.search(self.compute_coordinates(rows), len(self.slots)))

    def compute_coordinates(self, rows: Tensor) -> Tensor:
        """Map scaled rows to the coordinates of `points`."""
        rows = rows.flatten(1).to(self.points.dtype)
        return rows @ self.axes if len(self.axes) else rows

    def search(self, queries: Tensor, neighbour_count: int, among: Tensor | None = None) -> Nearest:
        """Find the `neighbour_count + 1` nearest points to each query.

        Args:
            queries: Tensor of shape (n_queries, n_axes), in the coordinates of `points`.
            neighbour_count: Number of neighbours. One more is returned, to detect ties.
            among: Indices of the points to search. `None` searches all.

        Returns:
            Squared distances and point indices, each of shape (n_queries, neighbour_count + 1).
            If there are too few points, the remaining distances are infinite.
        """
        points = self.points if among is None else self.points[among]
        group_size = max(1, isqrt(len(points) // (neighbour_count + 1)))
        padding = max(-len(points) % group_size, neighbour_count + 1 - len(points))
        offsets = pad(-points.square().sum(1) / 2, (0, padding), value=-torch.inf)
        columns = pad(points, (0, 0, 0, padding)).T
        is_exporting = torch.compiler.is_exporting()
        chunks = [queries] if is_exporting else queries.split(1 + _SCORES // len(offsets))
        chunk_results = [
            _find_top_k(torch.addmm(offsets, chunk, columns), neighbour_count + 1, group_size)
            for chunk in chunks
        ]
        scores, indices = (torch.cat(parts) for parts in zip(*chunk_results, strict=True))
        indices = indices.clamp_max(len(points) - 1)
        distances = (queries.square().sum(1, keepdim=True) - 2 * scores).clamp_min(0)
        return distances, indices if among is None else among[indices]

    def kernel(self, nearest: Nearest) -> tuple[Tensor, Tensor]:
        """Return the unnormalised Gaussian weights and the indices of the neighbours."""
        neighbour_count, (distances, indices) = len(self.slots), nearest
        neighbour_distances = distances[:, :neighbour_count]
        min_distance, next_distance = distances[:, :1], distances[:, neighbour_count, None]
        # Exclude points that tie with the first excluded one, or rounding would choose among them.
        tolerance = torch.finfo(neighbour_distances.dtype).eps ** 0.75 * (
            min_distance + self.points.var(0).sum()
        )
        included_mask = (neighbour_distances < next_distance - tolerance) | (
            neighbour_distances <= min_distance + tolerance
        )
        neighbour_distances = neighbour_distances.where(included_mask, min_distance)
        squared_width = (
            self.width**2 if self.width else neighbour_distances.amax(1, keepdim=True) + tolerance
        )
        weights = ((min_distance - neighbour_distances) / (2 * squared_width)).exp() * included_mask
        return weights, indices[:, :neighbour_count]

    def smooth(self, nearest: Nearest) -> Tensor:
        """Return the weighted mean of `values` over each query's neighbours."""
        weights, indices = self.kernel(nearest)
        weights = weights * self.mass[indices]
        weights = (weights / weights.sum(1, keepdim=True)).to(self.values.dtype)
        return (weights[:, None] @ self.values[indices])[:, 0]


def compute_row_hashes(rows: Tensor) -> list[int]:
    """Return a hash of each row. Equal rows have equal hashes."""
    return [hash(row.tobytes()) for row in (rows + 0.0).cpu().numpy()]  # −0 + 0 is 0


def _find_top_k(scores: Tensor, k: int, group_size: int) -> tuple[Tensor, Tensor]:
    """Compute `topk` faster, by searching only the k column groups with the largest maxima."""
    group_count = scores.shape[1] // group_size
    groups = scores.unflatten(1, (group_size, group_count)).amax(1).topk(k, sorted=False).indices
    starts = group_count * torch.arange(group_size, device=scores.device)
    members = (groups[:, None] + starts[:, None]).flatten(1)
    top_scores, member_indices = scores.gather(1, members).topk(k)
    return top_scores, members.gather(1, member_indices)
