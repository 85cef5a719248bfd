"""Simulated views whose rows are dependent, incomplete or not alike, for the calibration study."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import cycle
from math import pi, sqrt

import numpy as np
from scipy.signal import lfilter

import covary

type NoiseSampler = Callable[[int], np.ndarray]
"""Draws a matrix with the given number of independent columns."""

SIGNAL_COLUMN_COUNT = 4


@dataclass(frozen=True)
class Sample:
    """The arguments of one fit."""

    views: covary.Views
    sample_weight: np.ndarray | None = None
    missing: str = "error"


def simulate_sample(
    scenario: str,
    n_rows: int,
    widths: tuple[int, ...],
    signal: float,
    rng: np.random.Generator,
    *,
    is_skewed: bool = False,
    shares_scales: bool = True,
) -> Sample:
    """Draw views that share one factor, on the first `SIGNAL_COLUMN_COUNT` columns of each.

    Args:
        scenario: One of `SCENARIOS`.
        n_rows: The number of rows.
        widths: Each view's number of columns.
        signal: The factor's loading. With 0, the views are uncorrelated.
        rng: The source of random numbers.
        is_skewed: Whether the factor has a third moment, which a tensor method needs.
        shares_scales: Under `"unequal variance"`, whether a row has one scale in all views. That
            is a real dependence, which a nonlinear method can find.
    """
    side, sample_weight, missing = {}, None, "error"

    def draw_normal(width: int) -> np.ndarray:
        return rng.normal(size=(n_rows, width))

    draw_noise: NoiseSampler = draw_normal
    if scenario == "unequal groups":
        groups = np.r_[np.zeros(n_rows // 5, int), 1 + np.arange(n_rows - n_rows // 5) // 2]
        side["group"] = groups

        def draw_noise(width: int) -> np.ndarray:
            return rng.normal(size=(groups.max() + 1, width))[groups] + 0.3 * draw_normal(width)

    elif scenario == "duplicates":
        originals = rng.permutation(n_rows) // 2

        def draw_noise(width: int) -> np.ndarray:
            return draw_normal(width)[originals]

    elif scenario == "AR(1)":

        def draw_noise(width: int) -> np.ndarray:
            innovations = rng.normal(size=(n_rows + 100, width))
            return np.asarray(lfilter([0.51**0.5], [1, -0.7], innovations, axis=0)[100:])

    elif scenario == "heavy tails":

        def draw_noise(width: int) -> np.ndarray:
            return draw_normal(width) / np.sqrt(rng.chisquare(3, (n_rows, 1)) / 3)

    factor = draw_noise(1)
    if is_skewed:
        factor = (abs(factor) - abs(factor).mean()) / sqrt(1 - 2 / pi)
    signal *= 2 if scenario == "sparse counts" else 1  # rare counts carry little information
    views = [draw_noise(w) + signal * factor * (np.arange(w) < SIGNAL_COLUMN_COUNT) for w in widths]
    if scenario == "sparse counts":
        views = [rng.poisson(0.05 * np.exp(view).clip(max=200)).astype(float) for view in views]
    elif scenario == "unequal variance":
        scales = rng.lognormal(0, 0.7, (1 if shares_scales else len(views), n_rows, 1))
        views = [scale * view for scale, view in zip(cycle(scales), views)]
    elif scenario == "missing blocks":
        missing, missing_views = "impute", rng.integers(2 * len(views), size=n_rows)
        for index, view in enumerate(views):
            view[missing_views == index] = np.nan
    elif scenario == "weights":
        sample_weight = rng.lognormal(0, 1, n_rows)
    elif scenario == "confounds":
        side["confounds"] = age = draw_normal(1)
        views = [view + age for view in views]
    return Sample(covary.Views(views, side), sample_weight, missing)


SCENARIOS = (
    "independent",
    "unequal groups",
    "duplicates",
    "AR(1)",
    "missing blocks",
    "heavy tails",
    "sparse counts",
    "unequal variance",
    "weights",
    "confounds",
)
