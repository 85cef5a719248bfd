"""The objective of partial least squares regression."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
import torch
from pydantic import PositiveInt
from torch import Tensor

from covary import Features, Layout, Loss, Objective, Result, per_view
from covary.capabilities import Projection, Split
from covary.specs import PerView, Positive
from covary_plugins.objectives.covariance_factors import compute_factors, is_tall
from covary_plugins.objectives.kernel_pls import KernelPLS, PLSComponents
from covary_plugins.objectives.variable_counts import (
    FoldCount,
    VariableCounts,
    make_count_candidates,
)

_CANDIDATE_TOLERANCE, _CANDIDATE_SWEEPS = 1e-3, 20  # sufficient to compare counts
_MAX_SUMMARY_ROWS = 20


class PLSRegression(Objective):
    """Finds the components of the other views that best predict one view.

    Each component maximises cov(Xw, Yc) over unit vectors, where X is the other views side by
    side. X and Y are then regressed on Xw. The method `PLSRegression` describes the options.

    Args:
        target: The name of the view Y. `None` is the last view.
        n_variables: The number of variables that each component selects from a predictor view.
        n_folds: The number of folds, or `"auto"`.
        rescale_folds: Give each fold's training columns the variances of all rows, so that a fold
            equals a separate fit with `scale=True`.
        tolerance: Stop a sparse component when no weight changes by more than this in a sweep.
        sweeps: The maximum number of sweeps per sparse component.
    """

    target: str | None = None
    n_variables: VariableCounts = None
    n_folds: FoldCount = "auto"
    rescale_folds: PerView[bool] = True
    tolerance: Positive = 1e-8
    sweeps: PositiveInt = 1000

    def build(self, layout: Layout) -> Loss:
        """Build the loss module for `layout`."""
        views = list(layout.widths)
        if self.target not in (None, *views):
            raise ValueError(f"target must be one of the views {views}, not {self.target!r}.")
        return _PLSRegressionLoss(self, layout, self.target or views[-1])


@dataclass(frozen=True)
class _FoldErrors:
    """Weighted sums of squares on validation rows, for each column of the target.

    Attributes:
        residual: Shape (n_settings, n_components, n_targets), with that many components.
        total: Around the training mean, shape (n_targets,).
    """

    residual: Tensor
    total: Tensor


class _PLSRegressionLoss(Loss):
    """Extracts the components, and computes Q² for each number of them."""

    directions: Tensor  # all predictors' features × components
    code_scales: Tensor  # predictor views × components
    q2: Tensor  # components × the target's columns

    def __init__(self, options: PLSRegression, layout: Layout, target: str) -> None:
        super().__init__()
        self.options, self.target = options, target
        self.widths = {view: width for view, width in layout.widths.items() if view != target}
        views = list(layout.widths)
        self.connections = [
            (view, target) if views.index(view) < views.index(target) else (target, view)
            for view in self.widths
        ]
        self.count_grid = make_count_candidates(
            options.n_variables, self.widths, layout.n_components
        )
        self.counts, self.needs_moments = self.count_grid[-1], is_tall(layout)
        if options.n_folds != "auto" or len(self.count_grid) > 1 or not layout.is_textbook:
            self.fold_count = options.n_folds
        for name in ("directions", "code_scales", "q2"):
            self.register_buffer(name, torch.zeros(0, dtype=torch.float64))

    def get_max_components(self, ranks: Mapping[str, int]) -> int:
        return sum(ranks[view] for view in self.widths)

    def cross_validate(
        self, features: Features, splits: Sequence[Split], n_components: int
    ) -> list[Projection]:
        """Compute Q². Any tuning is repeated inside each split, so that Q² is not optimistic."""
        self.count_grid = self.count_grid[..., :n_components]
        variances, views = self._make_solver(features).variances, [*self.widths, self.target]
        is_rescaled = per_view(self.options.rescale_folds, list(features.widths), "rescale_folds")
        blocks = variances.split([features.widths[view] for view in views])
        variances = torch.cat([b * is_rescaled[v] for v, b in zip(views, blocks, strict=True)])
        self.counts, projections, errors = self._tune_counts(splits, variances), [], []
        for split in splits:
            is_tuned = len(self.count_grid) > 1
            counts = self._tune_counts(split.make_inner_splits() if is_tuned else [], variances)
            solution = self._make_solver(split.train, variances).extract_components(
                counts[None], self.options.tolerance, self.options.sweeps
            )
            projections.append(Projection(self._name_weights(solution, features)))
            errors.append(self._compute_errors(split, solution))
        if splits:
            self.q2 = _compute_q2(errors)[0]
        return projections

    def project(self, features: Features, n_components: int) -> Projection:
        solver, options = self._make_solver(features), self.options
        counts = self.counts[None, :, :n_components]
        solution = solver.extract_components(counts, options.tolerance, options.sweeps)
        self.directions = solution.directions[0].T
        self.code_scales = solver.compute_view_deviations(solution.weights[0])
        result = None
        if solution.is_sparse:
            message = (
                "converged"
                if solution.converged
                else f"not converged after {options.sweeps} sweeps"
            )
            result = Result(message, converged=solution.converged)
        return Projection(self._name_weights(solution, features), result=result, is_ordered=True)

    def align_components(self, order: Tensor, signs: Tensor) -> None:
        self.directions = self.directions * signs

    def get_selection_weights(self, view: str) -> Tensor | None:
        blocks = self.directions.split(list(self.widths.values()))
        return dict(zip(self.widths, blocks, strict=True)).get(view)

    def get_code_scales(self) -> dict[str, Tensor]:
        return dict(zip(self.widths, self.code_scales, strict=True))

    def summarize(self) -> list[Any]:
        if not len(self.q2):
            return []
        q2 = self.q2.nanmean(1).nan_to_num().tolist()
        text = (
            f"Held-out Q² of {self.target}, as the mean over its columns, is highest with "
            f"n_components={q2.index(max(q2)) + 1}: {max(q2):.4f}."
        )
        rows = [(str(count), f"{value:.4f}") for count, value in enumerate(q2, 1)]
        return [text, pd.DataFrame(rows[:_MAX_SUMMARY_ROWS], columns=["n_components", "Q²"])]

    def _tune_counts(self, splits: Sequence[Split], variances: Tensor) -> Tensor:
        """Return the counts with the highest mean Q²; with no splits, the densest."""
        if len(self.count_grid) == 1 or not splits:
            return self.count_grid[-1]
        errors = []
        for split in splits:
            solution = self._make_solver(split.train, variances).extract_components(
                self.count_grid, _CANDIDATE_TOLERANCE, _CANDIDATE_SWEEPS
            )
            errors.append(self._compute_errors(split, solution))
        scores = _compute_q2(errors)[:, -1].nanmean(1).nan_to_num().round(decimals=9)
        return self.count_grid[int(scores.argmax())]

    def _make_solver(self, features: Features, variances: Tensor | None = None) -> KernelPLS:
        """Prepare the predictors and then the target, rescaled to any given `variances`."""
        views, widths = [*self.widths, self.target], list(self.widths.values())
        if not self.needs_moments:
            factors = dict(zip(features.widths, compute_factors(features, False), strict=True))
            return KernelPLS(torch.cat([factors[v] for v in views], 1), True, widths, variances)
        moments = features.moments
        covariance = moments.joint
        if views != moments.views:
            blocks = [torch.cat([moments.covariance(a, b) for b in views], 1) for a in views]
            covariance = torch.cat(blocks)
        return KernelPLS(covariance, False, widths, variances)

    def _name_weights(self, solution: PLSComponents, features: Features) -> dict[str, Tensor]:
        """Return the first setting's weights by view, as features × components."""
        blocks = solution.weights[0].T.split(list(self.widths.values()))
        weights = dict(zip(self.widths, blocks, strict=True))
        weights[self.target] = solution.target_weights[0].T
        return {view: weights[view] for view in features.widths}

    def _compute_errors(self, split: Split, solution: PLSComponents) -> _FoldErrors:
        """Predict the validation rows with 1, 2, ... components, skipping imputed entries."""
        train, validation, rows = split.train, split.validation, split.validation.rows
        if self.needs_moments and not rows.impute:
            return self._compute_errors_from_moments(split, solution)

        def compute_centered(view: str, weights: Tensor | None = None) -> Tensor:
            if self.needs_moments:
                mean = train.moments.mean(view)
            else:
                mean = train.normalized_weights @ train.materialize_view(view)
            offset = mean if weights is None else mean @ weights
            return validation.materialize_view(view, weights) - offset

        blocks = solution.weights.flatten(0, 1).T.split(list(self.widths.values()))
        scores = torch.stack(list(map(compute_centered, self.widths, blocks))).sum(0)
        scores = scores.unflatten(1, solution.weights.shape[:2])  # rows × settings × components
        targets, missing_mask = compute_centered(self.target), rows.get_missing_mask(self.target)
        weights = rows.counts[:, None] * (True if missing_mask is None else ~missing_mask)
        residuals, sums = targets[:, None], []
        for score, loadings in zip(scores.unbind(2), solution.loadings.unbind(1), strict=True):
            residuals = residuals - score[:, :, None] * loadings
            sums.append((weights[:, None] * residuals.square()).sum(0))
        return _FoldErrors(torch.stack(sums, dim=1), (weights * targets.square()).sum(0))

    def _compute_errors_from_moments(self, split: Split, solution: PLSComponents) -> _FoldErrors:
        """Expand Σ(y − Σₖtₖqₖ)² in the validation rows' second moments about the training mean."""
        moments, weights, loadings = split.validation.moments, solution.weights, solution.loadings
        offset, target = moments.joint_mean - split.train.moments.joint_mean, self.target
        columns = moments.spans[target]
        parts = [weights[..., : columns.start], torch.zeros_like(loadings)]
        weights = torch.cat([*parts, weights[..., columns.start :]], dim=-1)
        cross = weights @ moments.joint + (weights @ offset)[..., None] * offset
        scores = cross @ weights.mT  # settings × components × components
        terms = loadings * ((scores.tril() + scores.tril(-1)) @ loadings - 2 * cross[..., columns])
        total = moments.covariance(target).diagonal() + offset[columns].square()
        count = split.validation.rows.counts.sum()
        return _FoldErrors(count * (total + terms.cumsum(1)), count * total)


def _compute_q2(errors: Sequence[_FoldErrors]) -> Tensor:
    """Pool the folds, giving settings × components × columns; NaN for a constant column."""
    residual = torch.stack([fold.residual for fold in errors]).sum(0)
    return 1 - residual / torch.stack([fold.total for fold in errors]).sum(0)
