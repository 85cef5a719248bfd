"""Synthetic views for examples and conformance checks."""

from collections.abc import Sequence

import numpy as np

from covary.data.views import Views


def sample_views(n_rows: int = 200, widths: Sequence[int] = (5, 4), seed: int = 0) -> Views:
    """Generate views that share two skewed latent factors.

    Args:
        n_rows: The number of rows.
        widths: The number of columns of each view.
        seed: The seed of NumPy's generator.

    Returns:
        The views `view0`, `view1`, …, each of shape (n_rows, width). The side column `label` has
        four classes given by the factors' signs, and `confounds` is constant, so that every method
        accepts it.
    """
    rng = np.random.default_rng(seed)
    factors = rng.gamma(4, 0.5, size=(n_rows, 2)) - 2
    views = []
    for width in widths:
        axes = np.linalg.qr(rng.normal(size=(max(width, 2), 2))).Q[:width].T
        views.append(factors * [3, 2] @ axes + rng.normal(size=(n_rows, width)))
    label = (factors > 0) @ [1, 2]
    return Views(views, {"label": label, "confounds": np.zeros((n_rows, 2))})
