"""The Nyström approximation."""

from pydantic import PositiveInt

from covary import ViewInfo
from covary_plugins.encoders.landmarks import LandmarkMap


class Nystrom(LandmarkMap):
    """Kernel features with random training rows as landmarks (Williams and Seeger 2001).

    It also takes the options of `LandmarkMap` and `FeatureMap`: `kernel`, `degree`, `coef0`,
    `width` and `stretch`.

    Args:
        rank: Number of landmarks. If `n_samples <= rank`, the kernel is exact.
    """

    rank: PositiveInt = 1000

    def get_landmark_count(self, view: ViewInfo) -> int:
        """Return `rank`, or the number of training rows if that is smaller."""
        return min(self.rank, view.n_rows)
