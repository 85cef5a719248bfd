"""The ridge regression that predicts a whole view where the factors predict it worse.

Weak factors that the fit drops, and dependence between single columns, can together carry much of
what one view says about another.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from covary import Rows
from covary.numerics import principal_axes
from covary_plugins.objectives.gfa_model import ViewModel

# The penalty is a ratio of prior variances, so one that is selected on a sample suits all rows.
_MIN_SELECTION_ROWS, _MAX_SELECTION_ROWS = 10, 200
_MAX_WIDE_ROWS = 3000  # bounds the size of the eigendecomposition
_PENALTY_GRID = np.logspace(-4, 2, 31)  # multiples of the mean eigenvalue
_MAX_ERROR_RATIO = 0.99  # the regression's error over the factors', above which it is not used
_VIEW_EMPHASIS = 4.0  # a candidate multiplies the prior variance of one view's coefficients by this


class ViewRegression(nn.Module):
    """Predicts one view from all others, as `sources @ axes @ coefficients + intercepts`.

    Its buffers are empty unless generalized cross-validation (GCV) prefers it to the factors.
    """

    axes: Tensor
    coefficients: Tensor
    intercepts: Tensor

    def __init__(self, target: str) -> None:
        super().__init__()
        self.target = target
        for name in ("axes", "coefficients", "intercepts"):
            self.register_buffer(name, torch.zeros(0, dtype=torch.float64))

    @property
    def is_selected(self) -> bool:
        """Whether the regression replaces the factors' prediction."""
        return len(self.intercepts) > 0

    def forward(self, views: Mapping[str, Tensor]) -> Tensor:
        """Predict the target from complete, scaled rows of all views, in the order of `fit`."""
        sources = torch.cat([rows for view, rows in views.items() if view != self.target], 1)
        return torch.addmm(self.intercepts, sources @ self.axes, self.coefficients)

    def fit(
        self,
        read_views: Callable[[np.ndarray], dict[str, Tensor]],
        models: Mapping[str, ViewModel],
        rows: Rows,
        weights: Tensor,
    ) -> None:
        """Select and fit the regression on the rows that have every view.

        Args:
            read_views: Returns the scaled views at these row indices, without NaN.
            models: Each view's fitted parameters.
            rows: The training rows.
            weights: Each row's multiplier in the likelihood.
        """
        is_complete = torch.stack([*map(rows.get_observed_mask, rows.scalers)]).all(0)
        indices = rows.order[is_complete.cpu().numpy()[rows.order]]
        # GCV needs independent rows, so the sample has one from each sampling unit.
        sample = indices[~pd.Index(rows.units.labels[indices]).duplicated()][:_MAX_SELECTION_ROWS]
        if len(sample) < _MIN_SELECTION_ROWS:
            return
        sources = read_views(sample)
        target = sources.pop(self.target)
        kernels = torch.stack([_compute_kernel(block) for block in sources.values()])
        target_kernel = _compute_kernel(target)
        factor_error, _ = _select_penalty(_compute_factor_kernel(sources, models), target_kernel)
        emphases = kernels.new_ones(1, len(kernels))
        results = [_select_penalty(kernels.sum(0), target_kernel)]
        if results[0][0] >= _MAX_ERROR_RATIO * factor_error:
            return
        if len(kernels) > 1:
            emphases = torch.cat([emphases, 1 + (_VIEW_EMPHASIS - 1) * emphases[0].diag()])
            results += [
                _select_penalty(k, target_kernel) for k in torch.tensordot(emphases[1:], kernels, 1)
            ]
        best = results.index(min(results))
        widths = torch.tensor([block.shape[1] for block in sources.values()], device=rows.device)
        scales = emphases[best].sqrt().repeat_interleave(widths)
        indices = indices[:_MAX_WIDE_ROWS] if len(scales) > _MAX_WIDE_ROWS else indices
        self._solve_ridge(read_views(indices), weights[indices], scales, results[best][1])

    def _solve_ridge(
        self, views: dict[str, Tensor], weights: Tensor, scales: Tensor, penalty: float
    ) -> None:
        """Solve on the principal axes of the sources, whose columns are multiplied by `scales`."""
        target = views.pop(self.target)
        sources, roots = torch.cat([*views.values()], 1), weights.sqrt()[:, None]
        source_mean, target_mean = (weights @ each / weights.sum() for each in (sources, target))
        design = (sources - source_mean) * roots * scales
        if len(design) < design.shape[1]:
            variances, row_axes = principal_axes(design @ design.T)
            axes = design.T @ row_axes * variances.rsqrt()
        else:
            variances, axes = principal_axes(design.T @ design)
        self.axes = scales[:, None] * axes
        cross = (design @ axes).T @ ((target - target_mean) * roots)
        self.coefficients = cross / (variances + penalty)[:, None]
        self.intercepts = target_mean - source_mean @ self.axes @ self.coefficients

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        for name, empty in self.named_buffers():  # earlier model files have no regression
            self._buffers[name] = state_dict.setdefault(prefix + name, empty).to(empty, copy=True)
        super()._load_from_state_dict(state_dict, prefix, *args)


def _compute_kernel(rows: Tensor) -> Tensor:
    centered = rows - rows.mean(0)
    return centered @ centered.T


def _compute_factor_kernel(
    sources: Mapping[str, Tensor], models: Mapping[str, ViewModel]
) -> Tensor:
    """Compute the kernel of one principal component for each factor that is active in `sources`.

    The columns are scaled to unit noise, so these components estimate the factors. The fitted
    factors themselves have seen the target, and their GCV error would be too low.
    """
    whitened = [block * models[view].linearized[1].rsqrt() for view, block in sources.items()]
    variances, axes = principal_axes(_compute_kernel(torch.cat(whitened, 1)))
    count = int(torch.cat([models[view].loadings for view in sources]).any(0).sum())
    return axes[:, :count] * variances[:count] @ axes[:, :count].T


def _select_penalty(kernel: Tensor, target_kernel: Tensor) -> tuple[float, float]:
    """Return the least GCV error of kernel ridge regression, and the penalty that gives it."""
    variances, axes = torch.linalg.eigh(kernel)
    penalties = kernel.new_tensor(_PENALTY_GRID)[:, None] * variances.mean()
    shrinkage = (penalties / (variances.clamp_min(0) + penalties)).nan_to_num(1)
    squared_errors = shrinkage.square() @ (target_kernel @ axes * axes).sum(0)
    # The intercept uses one of the residual degrees of freedom.
    error, index = (squared_errors / (shrinkage.sum(1) - 1).square()).min(0)
    return float(error), float(penalties[index])
