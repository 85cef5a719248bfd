"""Centering and scaling of columns."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from covary.linalg.moments import Moments

type Scaling = Literal["standard", "robust", "bounded", "pooled", "none"]
COLUMN_SCALINGS = ("standard", "robust", "bounded")

# Under "bounded" scaling no training value exceeds this magnitude. Normal columns stay within it
# and are simply standardized; a pixel that is nonzero in one row of 50,000 would reach 224.
BOUND = 5.0
# A column whose range is below this fraction of its mean varies only by rounding error.
_RELATIVE_ROUNDING = 4 * torch.finfo(torch.float64).eps
_MAX_VARIANCE = 1e300
_OPTIONAL_BUFFERS = ("row_norm", "limits", "confound_coefficients")  # stored only if they are set
_DECIMAL_POWERS = 10.0 ** np.arange(8)


@dataclass(frozen=True)
class ColumnStatistics:
    """Each column's total weight, mean, variance, minimum and maximum, ignoring NaN."""

    count: Tensor
    mean: Tensor
    variance: Tensor
    low: Tensor
    high: Tensor

    @classmethod
    def from_chunks(
        cls, chunks: Iterable[tuple[Tensor, Tensor | None]], allow_nan: bool
    ) -> "ColumnStatistics":
        """Accumulate chunks of rows, each with its weights or `None`. The rows are overwritten."""
        total = None
        for rows, weights in chunks:
            chunk = cls._from_chunk(rows.flatten(1), weights, allow_nan)
            total = chunk if total is None else total + chunk
        assert total is not None
        return total

    @classmethod
    def _from_chunk(
        cls, rows: Tensor, weights: Tensor | None, allow_nan: bool
    ) -> "ColumnStatistics":
        weights = rows.new_ones(len(rows)) if weights is None else weights
        if allow_nan:
            missing_mask = rows.isnan()
            count = weights @ (~missing_mask).to(rows.dtype)
            low = rows.masked_fill_(missing_mask, torch.inf).amin(0)
            high = rows.masked_fill_(missing_mask, -torch.inf).amax(0)
            rows.masked_fill_(missing_mask, 0)
        else:
            count, low, high = weights.sum().expand(rows.shape[1]), rows.amin(0), rows.amax(0)
        mean = (weights @ rows / count).nan_to_num()
        rows -= mean
        if allow_nan:
            rows.masked_fill_(missing_mask, 0)
        return cls(count, mean, (weights @ rows.square_() / count).nan_to_num(), low, high)

    def __add__(self, other: "ColumnStatistics") -> "ColumnStatistics":
        count = self.count + other.count
        fraction, difference = (other.count / count).nan_to_num(), other.mean - self.mean
        variance = self.variance.lerp(other.variance, fraction)
        variance += fraction * (1 - fraction) * difference**2
        low, high = self.low.minimum(other.low), self.high.maximum(other.high)
        return ColumnStatistics(count, self.mean + fraction * difference, variance, low, high)

    def to(self, device: torch.device | str) -> "ColumnStatistics":
        """Copy the statistics to a device."""
        return ColumnStatistics(*(getattr(self, field.name).to(device) for field in fields(self)))

    @cached_property
    def constant(self) -> Tensor:
        """Whether each column is constant, up to rounding error."""
        return self.high - self.low <= _RELATIVE_ROUNDING * self.mean.abs()


class Scaler(nn.Module):
    """The map rows ↦ (rows − shift)·factor, in float64 so that large offsets lose no precision.

    Rows pass through `condition` as they are read, so all other attributes describe its result.

    Attributes:
        row_norm: For sparse counts, the Euclidean norm that each row is rescaled to; else `None`.
        limits: For a view with gross outliers, the lower and upper clipping limits; else `None`.
        confound_coefficients: For a model that imputes and removes confounds, each column's
            regression on them, shape (n_confounds + 1, n_features); else `None`.
        shift: What is subtracted from each column.
        factor: What each column is then multiplied by; 0 for one that was constant in training.
        mean: Each training column's mean, before scaling.
        spread: Its standard deviation.
    """

    row_norm: Tensor | None
    limits: Tensor | None
    confound_coefficients: Tensor | None
    shift: Tensor
    factor: Tensor
    mean: Tensor
    spread: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.shape = shape
        self._set_buffers(*torch.zeros(4, *shape, dtype=torch.float64))
        self._buffers.update(dict.fromkeys(_OPTIONAL_BUFFERS))

    @property
    def is_affine(self) -> bool:
        """Whether `condition` leaves rows unchanged."""
        return self.row_norm is None and self.limits is None

    def condition(self, rows: Tensor) -> Tensor:
        """Apply any row normalization or clipping. NaN stays NaN, and a row of zeros stays zero."""
        if self.row_norm is not None:
            missing_mask = rows.isnan()
            fractions = 1 - missing_mask.to(rows.dtype).mean(1, keepdim=True)
            squares = rows.masked_fill(missing_mask, 0).square().sum(1, keepdim=True)
            rows = rows * (self.row_norm * (fractions / squares.where(squares > 0, 1)).sqrt())
        if self.limits is not None:
            low, high = self.limits
            rows = torch.where(rows < low, low, torch.where(rows > high, high, rows))
        return rows

    def fit(self, view: str, statistics: ColumnStatistics, scaling: Scaling, scale: bool) -> None:
        """Set the map from the training columns. `view` names them in error messages."""
        shift = mean = statistics.mean
        divisor = std = statistics.variance.sqrt().masked_fill(statistics.constant, 0)
        _check_variance(view, std)
        if scaling == "none":
            shift = torch.zeros_like(mean)
        elif scaling == "pooled":
            shift = mean.mean().expand_as(mean)
            divisor = (statistics.variance + (mean - shift) ** 2).mean().sqrt().expand_as(mean)
        elif self.row_norm is not None:  # rare columns keep their small variance
            divisor = std.square().mean().sqrt().expand_as(std)
        elif scaling == "bounded":
            divisor = std.maximum((statistics.high - mean).maximum(mean - statistics.low) / BOUND)
        factor = 1 / divisor if scale and scaling != "none" else torch.ones_like(divisor)
        if scaling in COLUMN_SCALINGS:  # nothing was learned about a constant column
            factor = factor.masked_fill(statistics.constant, 0)
        self._set_buffers(*torch.stack([shift, factor, mean, std]).view(4, *self.shape))

    def forward(self, rows: Tensor) -> Tensor:
        """Scale rows."""
        return (rows - self.shift) * self.factor

    def predict_entries(self, confounds: Tensor | None) -> Tensor:
        """Return what replaces NaN: the regression on the rows' confounds, or else the mean."""
        if confounds is None or (coefficients := self.confound_coefficients) is None:
            return self.mean
        return torch.addmm(coefficients[-1], confounds, coefficients[:-1]).view(-1, *self.shape)

    def apply_(self, rows: Tensor, impute: bool, confounds: Tensor | None = None) -> Tensor:
        """Scale rows, overwriting them. With `impute`, NaN is replaced first."""
        if impute:
            rows = torch.where(rows.isnan(), self.predict_entries(confounds), rows)
        return rows.sub_(self.shift).mul_(self.factor)

    def undo(self, scaled: Tensor) -> Tensor:
        """Map scaled rows back to the columns' own units."""
        return torch.where(self.factor > 0, scaled / self.factor + self.shift, self.mean)

    def _set_buffers(self, shift: Tensor, factor: Tensor, mean: Tensor, std: Tensor) -> None:
        self._buffers.update(shift=shift, factor=factor, mean=mean, spread=std)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        for name in _OPTIONAL_BUFFERS:
            saved = state_dict.get(prefix + name)
            self._buffers[name] = None if saved is None else saved.to(self.mean, copy=True)
        super()._load_from_state_dict(state_dict, prefix, *args)


def fit_scalers_to_moments(
    scalers: Mapping[str, Scaler], moments: Moments, centered_views: Iterable[str] = ()
) -> Moments:
    """Standardize each view, or only center it, and return the moments of the scaled columns."""
    mean, std = moments.joint_mean, moments.joint.diagonal().clamp_min(0).sqrt_()
    is_constant = std <= _RELATIVE_ROUNDING / 2 * mean.abs()
    factor = std.reciprocal()
    for view in centered_views:
        factor[moments.spans[view]] = 1
    factor.masked_fill_(is_constant, 0)
    buffers = torch.stack([mean, factor, mean, std.masked_fill_(is_constant, 0)])
    for view, columns in moments.spans.items():
        _check_variance(view, std[columns])
        scalers[view]._set_buffers(*buffers[:, columns].reshape(4, *scalers[view].shape))
    return moments.scaled(factor)


def estimate_rounding_variances(rows: np.ndarray) -> np.ndarray | None:
    """Estimate the variance of each column's decimal rounding error, from a sample of rows.

    It is 0 for a column of whole numbers or of unrounded values. `None` means 0 for all.
    """
    finest = rows[0] * _DECIMAL_POWERS[-1]
    if (np.abs(finest - np.rint(finest)) > 1e-3).all() and (rows[0] != rows[0].astype("f4")).all():
        return None  # the first row alone shows that nothing was rounded
    shifted = rows[:, :, None] * _DECIMAL_POWERS
    # The tolerance admits decimals that were stored in float32.
    tolerance = np.minimum(2e-7 * np.abs(shifted), 0.1)
    is_rounded = (np.abs(shifted - np.rint(shifted)) <= tolerance).all(0)
    decimals = is_rounded.argmax(1)
    return np.where(decimals > 0, 100.0**-decimals / 12, 0) if decimals.any() else None


def _check_variance(view: str, std: Tensor) -> None:
    largest_std = float(std.max())
    if not largest_std:
        raise ValueError(
            f"Every column of the view {view!r} is constant, so it shares nothing. Leave it out."
        )
    if not largest_std < _MAX_VARIANCE**0.5:
        raise ValueError(
            f"The view {view!r} has a column variance above {_MAX_VARIANCE:.0e}, which would "
            "overflow float64. Rescale the view before calling fit."
        )
