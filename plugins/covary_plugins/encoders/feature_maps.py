"""The base classes of the encoders `kernel`, `nystrom` and `fourier`."""

from typing import Self

import torch
from torch import Tensor, nn

from covary import Encoder, Rows, Scaling, ViewInfo
from covary.specs import Auto, Positive
from covary_plugins.encoders.auto_options import select_distance_scaling

_STRETCH_CANDIDATES = (1.0, 0.5, 2.0, 0.25)  # a tie goes to the first
_MEDIAN_SAMPLE_SIZE = 500
# Above this rank an approximate kernel uses float32, which halves time and memory. Its rounding
# error is far below the approximation error.
_LARGE_RANK = 4096


class FeatureMap(Encoder):
    """Fixed features whose inner products equal or approximate a kernel.

    Under a gradient optimizer, a trained linear layer maps them to `n_components` outputs.

    Args:
        width: Bandwidth s of the RBF kernel exp(−‖a − b‖²/2s²). `"auto"` is `stretch` times the
            median distance between rows.
        stretch: Factor on the automatic width. With `"auto"`, a closed-form fit selects ¼, ½, 1
            or 2 on held-out rows, and other fits use 1.
    """

    width: Positive | Auto = "auto"
    stretch: Positive | Auto = "auto"

    def scaling(self, view: ViewInfo) -> Scaling:
        """Standardise the columns, with bounded scaling for a wide view."""
        return select_distance_scaling(view)

    def candidates(self) -> list[Self]:
        """Return a variant for each candidate `stretch`, unless the bandwidth is fixed."""
        if self.width == self.stretch == "auto":
            return [self.replace(stretch=stretch) for stretch in _STRETCH_CANDIDATES]
        return [self]

    def compute_width(self, rows: Rows, view: ViewInfo) -> float:
        """Return `width`, or compute it by the median heuristic if it is `"auto"`."""
        if self.width != "auto":
            return self.width
        distances = torch.pdist(rows.read(view.name, rows.order[:_MEDIAN_SAMPLE_SIZE]).flatten(1))
        nonzero = distances[distances > 0]  # most pairs of a categorical view may be equal
        median = float(nonzero.median()) if len(nonzero) else 1.0
        return median * (1.0 if self.stretch == "auto" else self.stretch)


class BasisExpansion(nn.Module):
    """Maps rows to basis functions, then to features, then through an optional trained readout.

    The buffers are filled after construction, so they keep `dtype` regardless of the network's.

    Args:
        view: The view to encode.
        rank: Number of basis functions.
        *buffer_names: Buffers to register in addition to `width`.
    """

    width: Tensor

    def __init__(self, view: ViewInfo, rank: int, *buffer_names: str) -> None:
        super().__init__()
        self.readout = nn.Linear(rank, view.n_components) if view.trained else None
        self.out_features = view.n_components if view.trained else rank
        is_large = _LARGE_RANK < rank < view.n_rows and not view.trained
        self.dtype = torch.float32 if is_large else torch.float64
        for name in ("width", *buffer_names):
            self.register_buffer(name, torch.empty(0))

    def compute_basis(self, rows: Tensor) -> Tensor:
        """Evaluate the basis functions, giving a tensor of shape (n_rows, rank)."""
        raise NotImplementedError

    def compute_features(self, basis: Tensor) -> Tensor:
        """Convert values of the basis functions to features."""
        return basis

    def compute_basis_weights(self, feature_weights: Tensor) -> Tensor:
        """Convert weights on the features to the equivalent weights on the basis functions."""
        return feature_weights

    def forward(self, rows: Tensor) -> Tensor:
        """Return the features or, if there is a readout, its outputs."""
        basis = self.compute_basis(rows.flatten(1).to(self.dtype))
        if self.readout is None:
            return self.compute_features(basis)
        weights = self.compute_basis_weights(self.readout.weight.T.double())
        return (basis @ weights).float() + self.readout.bias
