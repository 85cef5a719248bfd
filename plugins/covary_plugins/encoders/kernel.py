"""The exact kernel."""

from typing import Self

import torch

from covary import Rows, ViewInfo, require_memory
from covary_plugins.encoders.landmarks import LandmarkFeatures, LandmarkMap

_PEAK_MATRIX_COUNT = 5  # (n_rows, n_rows) matrices held at once by the smallest two-view fit


class Kernel(LandmarkMap):
    """Features whose inner products equal the kernel exactly: every training row is a landmark.

    Memory is quadratic in the number of rows. It takes the options of `LandmarkMap` and
    `FeatureMap`: `kernel`, `degree`, `coef0`, `width` and `stretch`.
    """

    def get_landmark_count(self, view: ViewInfo) -> int:
        """Return the number of training rows."""
        return view.n_rows

    def settle(self, view: ViewInfo) -> Self:
        """Reject a view that is too large for host memory, before any row is read."""
        _check_memory(view)
        return self

    def initialize(self, module: LandmarkFeatures, view: ViewInfo, rows: Rows) -> None:
        """Check the memory of the fit's device, and store the landmarks."""
        _check_memory(view, rows.device)
        super().initialize(module, view, rows)


def _check_memory(view: ViewInfo, device: torch.device | None = None) -> None:
    """Raise a `ValueError` if the kernel matrices do not fit on `device`. `None` is the host."""
    require_memory(
        8 * _PEAK_MATRIX_COUNT * view.n_rows**2,
        f"An exact kernel on {view.n_rows:,} rows",
        "Use NKCCA, KTCCA with a rank, or the encoder 'nystrom'.",
        device=device,
    )
