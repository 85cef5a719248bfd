"""The likelihoods that compare a decoder's outputs with a view's rows."""

from typing import Any, Literal, get_args

import torch
from torch import Tensor, nn

from covary import Rows, ViewInfo
from covary.specs import Auto

# Model files store a family as its index here, so append new ones.
type Family = Literal["gaussian", "sigmoid", "bernoulli", "poisson"]
_FAMILIES: tuple[Family, ...] = get_args(Family.__value__)

# Bernoulli needs this fraction of the entries at the two ends of the view's range, and this ratio
# of the columns' variance to that of binary columns with the same means. Handwriting has a ratio of
# 0.4 to 0.8. Counts with a long tail have far less, although most of them are 0.
_MIN_ENDPOINT_FRACTION, _MIN_VARIANCE_RATIO = 0.5, 0.3
# Whole numbers with fewer zeros may be ratings or measurements, and are close to Gaussian anyway.
_MIN_POISSON_ZERO_FRACTION = 0.5
_DETECTION_ROW_COUNT = 256
_MIN_INITIAL_MEAN = 1e-3  # keeps the offset of a constant column finite
_MAX_LOG_RATE = 30.0  # keeps a Poisson rate finite in float32


class Likelihood(nn.Module):
    """The distribution of one view's entries, given its decoder's outputs.

    A Gaussian's targets are the scaled columns. Those of the other families are the view's own
    values, which `"sigmoid"` and `"bernoulli"` map from the view's range to [0, 1].

    Attributes:
        family: The distribution. Until `initialize` is called, `"auto"` gives `"gaussian"`.
        coefficients: Shape (3, n_columns), or `None` for a Gaussian: the gain and intercept from
            scaled columns to targets, and an offset of the outputs that makes 0 predict the mean.
    """

    capturable = True
    coefficients: Tensor | None
    family_index: Tensor | None

    def __init__(self, family: Family | Auto, view: ViewInfo) -> None:
        super().__init__()
        self.view, self.is_automatic = view, family == "auto"
        identity = torch.tensor([[1.0], [0.0], [0.0]]).repeat(1, view.n_columns)
        self._set_family("gaussian" if family == "auto" else family, identity)

    @property
    def is_bounded(self) -> bool:
        """Whether the outputs are logits of targets in [0, 1]."""
        return self.family in ("sigmoid", "bernoulli")

    @property
    def has_variance(self) -> bool:
        """Whether the deviance is a squared error, so that the density also needs a variance."""
        return self.family in ("gaussian", "sigmoid")

    def initialize(self, rows: Rows) -> None:
        """Resolve `"auto"`, and fit `coefficients` to the training rows.

        Raises:
            ValueError: If the family is `"poisson"` and the view has a negative value.
        """
        if self.family == "gaussian" and not self.is_automatic:
            return
        name = self.view.name
        columns = rows.compute_column_statistics(name)
        low, high = float(columns.low.min()), float(columns.high.max())
        origin, extent = (0.0, 1.0) if 0 <= low <= high <= 1 else (low, high - low)
        family = self.family
        if self.is_automatic:
            means = (columns.mean - origin) / extent
            variance_ratio = columns.variance.sum() / extent**2 / (means * (1 - means)).sum()
            family = _detect_family(rows, name, low, high, float(variance_ratio))
        if family == "poisson":
            if low < 0:
                raise ValueError(
                    f"The likelihood 'poisson' needs non-negative counts, and the view {name!r} "
                    f"has the value {low:g}. Use 'gaussian' for it."
                )
            origin, extent = 0.0, 1.0
        scaler = rows.scalers[name]
        intercept = (scaler.undo(torch.zeros_like(scaler.mean)).flatten() - origin) / extent
        gain = (1 / (scaler.factor * extent)).where(scaler.factor > 0, 0).flatten()
        means = ((columns.mean - origin) / extent).clamp_min(_MIN_INITIAL_MEAN)
        offset = means.log() if family == "poisson" else means.logit(_MIN_INITIAL_MEAN)
        self._set_family(family, torch.stack([gain, intercept, offset]).float())

    def compute_targets(self, scaled_rows: Tensor) -> Tensor:
        """Convert flat, scaled rows to targets. Values outside the support are clipped to it."""
        if self.coefficients is None:
            return scaled_rows
        gain, intercept, _ = self.coefficients
        return (scaled_rows * gain + intercept).clamp(0, 1 if self.is_bounded else None)

    def compute_deviance(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Compute twice each entry's negative log-likelihood, less that of a perfect prediction.

        With `has_variance`, this is the squared error.
        """
        if self.has_variance:
            return (self._compute_mean(outputs) - targets).square()
        if self.family == "poisson":
            predictor = self._compute_predictor(outputs)
            return 2 * (predictor.exp() - targets * (predictor + 1) + _compute_xlogx(targets))
        negative_entropy = _compute_xlogx(targets) + _compute_xlogx(1 - targets)
        return 2 * (self.compute_negative_log_likelihood(outputs, targets) + negative_entropy)

    def compute_negative_log_likelihood(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Compute each entry's negative log-likelihood, for a family without `has_variance`."""
        predictor = self._compute_predictor(outputs)
        if self.family == "poisson":
            return predictor.exp() - targets * predictor + (targets + 1).lgamma()
        targets = targets.to(predictor.dtype).expand_as(predictor)
        return nn.functional.binary_cross_entropy_with_logits(predictor, targets, reduction="none")

    def predict_scaled_rows(self, outputs: Tensor) -> Tensor:
        """Compute the expected flat, scaled rows."""
        if self.coefficients is None:
            return outputs
        gain, intercept, _ = self.coefficients
        return (self._compute_mean(outputs).double() - intercept) / gain.where(gain > 0, 1)

    def _compute_predictor(self, outputs: Tensor) -> Tensor:
        assert self.coefficients is not None
        predictor = outputs + self.coefficients[2]
        return predictor if self.is_bounded else predictor.clamp_max(_MAX_LOG_RATE)

    def _compute_mean(self, outputs: Tensor) -> Tensor:
        if self.coefficients is None:
            return outputs
        predictor = self._compute_predictor(outputs)
        return predictor.sigmoid() if self.is_bounded else predictor.exp()

    def _set_family(self, family: Family, coefficients: Tensor) -> None:
        """Set the family and its buffers. A Gaussian has none, so it adds nothing to a file."""
        self.family, is_gaussian = family, family == "gaussian"
        index = torch.tensor(_FAMILIES.index(family), device=coefficients.device)
        self.register_buffer("family_index", None if is_gaussian else index)
        self.register_buffer("coefficients", None if is_gaussian else coefficients)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        index = state_dict.get(prefix + "family_index")
        if index is not None and self.coefficients is None:
            self._set_family(_FAMILIES[int(index)], state_dict[prefix + "coefficients"].clone())
        super()._load_from_state_dict(state_dict, prefix, *args)


def _compute_xlogx(values: Tensor) -> Tensor:
    """Compute x·log(x), which is 0 at 0. `torch.xlogy` is not vectorised on a CPU."""
    return values * values.clamp_min(torch.finfo(values.dtype).tiny).log()


def _detect_family(rows: Rows, view: str, low: float, high: float, variance_ratio: float) -> Family:
    """Select the family for a view whose values range from `low` to `high`."""
    values = rows.read_unscaled(view, rows.order[:_DETECTION_ROW_COUNT])
    is_whole = values.frac() == 0
    if (limits := rows.scalers[view].limits) is not None:  # a clipped count need not be whole
        is_whole |= values == limits[1]
    observed_mask = ~values.isnan()
    low_fraction, high_fraction = (
        float((values == end).sum() / observed_mask.sum()) for end in (low, high)
    )
    is_saturated = low_fraction + high_fraction >= _MIN_ENDPOINT_FRACTION
    if is_saturated and variance_ratio >= _MIN_VARIANCE_RATIO:
        return "bernoulli"
    is_sparse = low == 0 and low_fraction >= _MIN_POISSON_ZERO_FRACTION
    return "poisson" if is_sparse and is_whole[observed_mask].all() else "gaussian"
