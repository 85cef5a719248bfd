"""Random Fourier features."""

from math import pi, sqrt

import torch
from pydantic import PositiveInt
from torch import Tensor

from covary import Rows, ViewInfo
from covary_plugins.encoders.feature_maps import BasisExpansion, FeatureMap

_KEY_SAMPLE_SIZE = 256  # enough rows to distinguish the columns


class Fourier(FeatureMap):
    """The features √(2/M)·cos(wᵀx + b), with w ~ N(0, I/s²) and b ~ U[0, 2π].

    Their inner products converge to the RBF kernel as M grows (Rahimi and Recht 2007).

    Args:
        rank: M, the number of features.
        width: The bandwidth s. `"auto"` is `stretch` times the median distance between rows.
        stretch: Factor on the automatic width. With `"auto"`, a closed-form fit selects ¼, ½, 1
            or 2 on held-out rows, and other fits use 1.
    """

    rank: PositiveInt = 1000

    def build(self, view: ViewInfo) -> "_FourierFeatures":
        """Build the module, with empty buffers."""
        return _FourierFeatures(view, self.rank, "frequencies", "phases")

    def initialize(self, module: "_FourierFeatures", view: ViewInfo, rows: Rows) -> None:
        """Set the bandwidth, and sample the frequencies and phases."""
        # Frequencies are assigned to columns in the order of a key computed from their values, so
        # the features do not depend on the column order or on constant columns.
        sample = rows.sample(view.name, _KEY_SAMPLE_SIZE).flatten(1).to(module.dtype)
        keys = (torch.randn(len(sample)).to(sample) @ sample).round(decimals=9)
        varying_columns = rows.scalers[view.name].spread.flatten().nonzero()[:, 0]
        sorted_columns = varying_columns[keys[varying_columns].argsort(stable=True)]
        module.width = sample.new_tensor([self.compute_width(rows, view)])
        module.phases = 2 * pi * torch.rand(self.rank).to(sample)
        module.frequencies = sample.new_zeros(view.n_columns, self.rank)
        frequencies = torch.randn(len(sorted_columns), self.rank).to(sample) / module.width
        module.frequencies[sorted_columns] = frequencies


class _FourierFeatures(BasisExpansion):
    """The module of `Fourier`."""

    frequencies: Tensor  # (n_columns, rank)
    phases: Tensor  # (rank,)

    def compute_basis(self, rows: Tensor) -> Tensor:
        angles = torch.addmm(self.phases, rows, self.frequencies)
        return angles.cos_().mul_(sqrt(2 / len(self.phases)))
