"""A trained linear map without negative weights."""

from typing import Self

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn.functional import normalize, one_hot

from covary import Encoder, Rows, ViewInfo
from covary.specs import Auto
from covary_plugins.encoders.auto_options import resolve_auto_options

# Enough rows to estimate which columns are correlated.
_SAMPLE_SIZE = 1000
# The clusters are only an initialisation, and change little after this many iterations.
_KMEANS_ITERATIONS = 5
# Breaks the symmetry between outputs of one cluster, whose gradients would otherwise stay equal.
_JITTER = 0.01


class Nonnegative(Encoder):
    """The linear map x ↦ xU with U ≥ 0.

    The optimizer `projected` sets negative weights to zero after each step. Under any other, U
    is the absolute value of the trained parameter, so the constraint also holds.

    Args:
        width: Number of outputs. `"auto"` is `n_components`.
    """

    linear = True
    width: PositiveInt | Auto = "auto"

    def settle(self, view: ViewInfo) -> Self:
        """Resolve `width`."""
        return resolve_auto_options(self, width=view.n_components)

    def build(self, view: ViewInfo) -> nn.Module:
        """Build the linear layer."""
        return _NonnegativeLinear(view.n_columns, int(self.width))

    @torch.no_grad()
    def initialize(self, module: "_NonnegativeLinear", view: ViewInfo, rows: Rows) -> None:
        """Initialise each output as the sum of a cluster of similar columns.

        Distances are then nearly Euclidean. Random positive weights would make every output
        nearly the same sum of all columns.
        """
        sample, weight = rows.sample(view.name, _SAMPLE_SIZE).flatten(1), module.weight
        cluster_count = min(module.out_features, view.n_columns)
        membership = _cluster_columns(sample.T, cluster_count)[
            :, torch.arange(module.out_features) % cluster_count
        ]
        weight.copy_(normalize(normalize(membership, dim=0) + _JITTER * weight, dim=0))
        squared_distance = 2 * (sample @ weight.to(sample)).var(0, correction=0).sum()
        if squared_distance > 0:  # the initial distance between rows is about 1, in any units
            module.gain.copy_(squared_distance.rsqrt())


def _cluster_columns(columns: Tensor, cluster_count: int) -> Tensor:
    """Return one-hot k-means clusters, (n_columns, n_clusters), from farthest-point seeds."""
    squared_norms = columns.square().sum(1)
    seeds, distances = [], (columns - columns.mean(0)).square().sum(1)
    for _ in range(cluster_count):
        # Compared in float32, so that float64 rounding error does not break ties.
        seeds.append(seed := distances.float().argmax())
        distances = distances.minimum(
            squared_norms + squared_norms[seed] - 2 * columns @ columns[seed]
        )
    centroids = columns[torch.stack(seeds)]
    for _ in range(_KMEANS_ITERATIONS):
        membership = one_hot(torch.cdist(columns, centroids).argmin(1), cluster_count).to(columns)
        centroids = membership.T @ columns / membership.sum(0).clamp_min(1)[:, None]
    return membership


class _NonnegativeLinear(nn.Module):
    """Multiplies rows by `gain * abs(weight)`."""

    gain: Tensor  # keeps the trained weights at the scale that learning rates expect

    def __init__(self, column_count: int, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.rand(column_count, width) / column_count**0.5)
        self.out_features = width
        self.register_buffer("gain", torch.ones(()))

    def forward(self, rows: Tensor) -> Tensor:
        # Unlike `abs`, this has a non-zero gradient at 0, so a projected weight can grow again.
        matrix = torch.where(self.weight < 0, -self.weight, self.weight)
        return rows.flatten(1) @ (self.gain * matrix)

    def project(self) -> None:
        """Set the negative weights to zero."""
        self.weight.data.clamp_min_(0)
