"""A trained linear map."""

from typing import Self

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from covary import Encoder, Rows, ViewInfo
from covary.numerics import Moments
from covary.specs import Auto
from covary_plugins.encoders.auto_options import resolve_auto_options

# Whitening costs n_columns² per row. Above this it takes more time than it saves in training.
_MAX_WHITENED_COLUMNS = 2048
_SAMPLE_SIZE = 20_000


class Linear(Encoder):
    """The affine map x ↦ xW + b.

    W is trained in whitened coordinates, where correlated columns do not slow convergence.
    Whitening is skipped if `n_features > 2048` or `n_samples < 3 * n_features`.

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
        return _WhitenedLinear(view.n_columns, int(self.width))

    def initialize(self, module: "_WhitenedLinear", view: ViewInfo, rows: Rows) -> None:
        """Estimate the whitening matrix from a sample of the rows."""
        if view.n_columns <= min(_MAX_WHITENED_COLUMNS, len(rows) / 3):
            sample = rows.sample(view.name, _SAMPLE_SIZE).flatten(1)
            variances, eigenvectors = torch.linalg.eigh(Moments.of([({"": sample}, None)]).joint)
            # Directions below float32's precision are rounding error, and must not be amplified.
            inverse_stds = torch.where(variances > 1e-9 * variances[-1], variances.rsqrt(), 0)
            module.whitener = (eigenvectors * inverse_stds @ eigenvectors.T).to(module.layer.weight)

    def mirror(self, module: nn.Module, view: ViewInfo, width: int) -> nn.Module:
        """Build a linear decoder."""
        return nn.Linear(width, view.n_columns)


class _WhitenedLinear(nn.Module):
    """A linear layer on inputs that are multiplied by `whitener`, unless that is empty."""

    capturable = True
    whitener: Tensor

    def __init__(self, column_count: int, width: int) -> None:
        super().__init__()
        self.layer, self.out_features = nn.Linear(column_count, width), width
        self.register_buffer("whitener", torch.empty(0))

    def forward(self, rows: Tensor) -> Tensor:
        weight = self.layer.weight @ self.whitener if len(self.whitener) else self.layer.weight
        return nn.functional.linear(rows.flatten(1), weight, self.layer.bias)
