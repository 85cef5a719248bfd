"""The objective of sparse PLS discriminant analysis, for one view or several."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
import torch
from pydantic import PositiveInt
from torch import Tensor

from covary import Features, Layout, Loss, Objective, Result, Rows
from covary.capabilities import Projection, Split
from covary.specs import NonNegative, Positive
from covary_plugins.objectives.connections import Connections, build_connection_matrix
from covary_plugins.objectives.covariance_factors import (
    LABEL,
    check_label_block,
    compute_factors,
    is_tall,
)
from covary_plugins.objectives.discriminant import Discriminant, HeldoutLogits, read_labels
from covary_plugins.objectives.sparse_ascent import SparseAscent, SparseComponents
from covary_plugins.objectives.variable_counts import (
    FoldCount,
    VariableCounts,
    VariableGrid,
    make_count_candidates,
)

# Training codes overstate the separation of the classes, so no factor on the logits exceeds 1.
_CONFIDENCE_GRID = np.logspace(0, -3, 19).tolist()
# A view's weight changes the predicted classes, so only its order of magnitude is selected.
_VIEW_WEIGHT_GRID = (1.0, 0.1, 0.01, 0.001)


class PLSDA(Objective):
    """Finds sparse components of each view that separate the classes in the side column `label`.

    Each component maximises Σⱼ cov(Xⱼaⱼ, Yb) + Σ_{j<k} cⱼₖ·cov(Xⱼaⱼ, Xₖaₖ) over unit vectors,
    where Y holds the standardized class indicators. The method `PLSDA` describes the options.

    Args:
        n_variables: The number of variables that each component selects.
        variable_grid: The counts to try for `"auto"`: one list, or a dict of lists by view.
        connections: c: one value for every pair of views, a matrix, or a dict by name.
        n_folds: The number of folds, or `"auto"`.
        tolerance: Stop when no weight changes by more than this in a sweep.
        sweeps: The maximum number of sweeps per component.
    """

    n_variables: VariableCounts = None
    variable_grid: VariableGrid = None
    connections: NonNegative | Connections = 0.1
    n_folds: FoldCount = "auto"
    tolerance: Positive = 1e-8
    sweeps: PositiveInt = 1000

    min_views, side, reads_present = 1, (LABEL,), True

    def check(self, layout: Layout) -> None:
        """Raise `ValueError` if there are no labels."""
        if LABEL not in layout.side:
            raise ValueError(
                "The objective plsda requires y to be passed, but the target y is None. Give the "
                "classes as y, or as the side column 'label'."
            )
        super().check(layout)

    def build(self, layout: Layout) -> Loss:
        """Build the loss module for `layout`."""
        check_label_block(layout)
        views = list(layout.widths)
        matrix = 1 - np.eye(len(views) + 1)
        if isinstance(self.connections, float):
            matrix[:-1, :-1] *= self.connections
        else:
            matrix[:-1, :-1] = build_connection_matrix(self.connections, views)
        ascent = SparseAscent(matrix.tolist(), "horst", self.tolerance, self.sweeps, True)
        return _PLSDALoss(self, layout, ascent)


class _PLSDALoss(Loss):
    """Extracts the components, and classifies by a discriminant of all views' codes."""

    directions: Tensor  # all views' features × components
    class_means: Tensor  # all views' codes × classes
    class_covariance: Tensor
    view_weights: Tensor
    confidence: Tensor  # the factor on all logits
    confusion: Tensor  # true × predicted classes, on held-out rows

    def __init__(self, options: PLSDA, layout: Layout, ascent: SparseAscent) -> None:
        super().__init__()
        self.widths, self.ascent, self.class_count = layout.widths, ascent, layout.side[LABEL]
        self.needs_moments, self.fold_count = is_tall(layout), options.n_folds
        self.connections = list(combinations([*layout.widths, LABEL], 2))
        self.count_grid = make_count_candidates(
            options.n_variables, layout.widths, layout.n_components, options.variable_grid
        )
        self.counts = self.count_grid[-1]
        self.classes: list[Any] = []
        for name in ("directions", "class_means", "class_covariance", "view_weights", "confusion"):
            self.register_buffer(name, torch.zeros(0, dtype=torch.float64))
        self.register_buffer("confidence", torch.ones((), dtype=torch.float64))

    def get_extra_state(self) -> list[Any]:
        return self.classes

    def set_extra_state(self, state: list[Any]) -> None:
        self.classes = state

    def get_max_components(self, ranks: Mapping[str, int]) -> int:
        return max(ranks.values())

    def cross_validate(
        self, features: Features, splits: Sequence[Split], n_components: int
    ) -> list[Projection]:
        """Tune on `splits`, and measure that whole procedure by repeating it inside each one."""
        rows = features.rows
        is_labeled = (rows.side[LABEL] >= 0).cpu().numpy()
        self.classes = sorted(set(read_labels(rows)[is_labeled].tolist()))
        if len(self.classes) < 2:
            raise ValueError(f"The usable rows have only the class {self.classes}. Give two.")
        self.count_grid = self.count_grid[..., :n_components]
        self.counts, self.view_weights = self._tune_views(splits, rows.device)
        projections, logits = [], []
        for split in splits:
            counts, view_weights = self._tune_views(split.make_inner_splits(), rows.device)
            solution = self._solve_folds(
                [split.train], counts[None], self.ascent.loosen_tolerance()
            )
            weights = [each[0] for each in solution.weights]
            projections.append(Projection(self._name_weights(weights)))
            train, validation = self._encode_split(split, weights)
            discriminant = self._fit_discriminant(split.train, train).discount_views(view_weights)
            logits.append(discriminant.compute_logits(torch.cat(validation, dim=-1))[0])
        if splits:
            heldout = HeldoutLogits(torch.cat(logits), self._describe_validation_rows(splits)[0])
            self.confidence = heldout.select_factor(logits[0].new_tensor(_CONFIDENCE_GRID))[1]
            self.confusion = heldout.compute_confusion()
        return projections

    def project(self, features: Features, n_components: int) -> Projection:
        solution = self._solve_folds([features], self.counts[None], self.ascent)
        weights = [each[0] for each in solution.weights]
        self.directions = torch.cat([each[0, 0].T for each in solution.directions])
        codes = self._encode_split(Split(features, features), weights)[0]
        discriminant = self._fit_discriminant(features, codes).discount_views(self.view_weights)
        self.class_means, self.class_covariance = discriminant.means[0], discriminant.covariance[0]
        message = f"not converged after {self.ascent.max_sweeps} sweeps"
        result = Result(
            "converged" if solution.converged else message, converged=solution.converged
        )
        return Projection(self._name_weights(weights), result=result, is_ordered=True)

    def align_components(self, order: Tensor, signs: Tensor) -> None:
        self.directions = self.directions * signs
        signs = signs.repeat(len(self.widths))
        self.class_means = signs[:, None] * self.class_means
        self.class_covariance = signs[:, None] * self.class_covariance * signs

    def get_selection_weights(self, view: str) -> Tensor:
        return self.directions.split(list(self.widths.values()))[list(self.widths).index(view)]

    def compute_logits(self, codes: Mapping[str, Tensor]) -> Tensor:
        """Classify by the views whose codes are not NaN. A row with none has NaN logits."""
        absent = torch.full_like(next(iter(codes.values())), torch.nan)
        joint = torch.cat([codes.get(view, absent) for view in self.widths], dim=1)
        logits = Discriminant(self.class_means, self.class_covariance).compute_logits(joint)
        return (self.confidence * logits).masked_fill(joint.isnan().all(1, keepdim=True), torch.nan)

    def summarize(self) -> list[Any]:
        if not len(self.confusion):
            return []
        confusion = self.confusion.cpu().numpy()
        with np.errstate(invalid="ignore"):  # a class may have no held-out row
            recalls = confusion.diagonal() / confusion.sum(1)
        names = [str(name) for name in self.classes]
        table = pd.DataFrame(confusion, columns=[f"as {name}" for name in names])
        table = table.map(lambda weight: f"{weight:.6g}")
        table.insert(0, "class", names)
        table["recall"] = [f"{recall:.1%}" for recall in recalls]
        text = (
            f"Held-out accuracy {confusion.trace() / confusion.sum():.1%}. Balanced accuracy "
            f"{np.nanmean(recalls):.1%}, where chance is {1 / len(names):.1%}."
        )
        return [text, table]

    def _tune_views(self, splits: Sequence[Split], device: torch.device) -> tuple[Tensor, Tensor]:
        """Select each view's counts by its own balanced error, and weight it by its log loss.

        Every view must classify well alone, since the others may be absent at prediction.
        """
        factors = torch.tensor(_VIEW_WEIGHT_GRID, dtype=torch.float64, device=device)
        if not splits:
            return self.count_grid[-1], factors[0].repeat(len(self.widths))
        trains = [split.train for split in splits]
        weights = self._solve_folds(trains, self.count_grid, self.ascent.loosen_tolerance()).weights
        logits = []
        for index, split in enumerate(splits):
            train, validation = self._encode_split(split, [each[index] for each in weights])
            class_weights = self._weight_classes(split.train.rows)
            discriminants = [Discriminant.from_codes(codes, class_weights) for codes in train]
            logits.append(
                torch.stack(list(map(Discriminant.compute_logits, discriminants, validation)))
            )
        class_weights, observed = self._describe_validation_rows(splits)
        heldout = HeldoutLogits(torch.cat(logits, dim=2), (class_weights * observed)[:, None])
        errors = heldout.compute_balanced_error().nan_to_num().round(decimals=9)  # views × settings
        losses, view_weights = heldout.select_factor(factors)
        best = losses.where(errors == errors.amin(1, keepdim=True), torch.inf).argmin(1).tolist()
        views = list(range(len(self.widths)))
        view_weights = view_weights[views, best]
        return self.count_grid[best, views], view_weights / view_weights.max()

    def _solve_folds(
        self, folds: Sequence[Features], counts: Tensor, ascent: SparseAscent
    ) -> SparseComponents:
        factors = [compute_factors(fold, self.needs_moments, self.class_count) for fold in folds]
        for blocks in factors:
            blocks[-1] = (blocks[-1] / blocks[-1].norm(dim=0)).nan_to_num()
        return ascent.extract_components(factors, counts)

    def _encode_split(
        self, split: Split, weights: Sequence[Tensor]
    ) -> tuple[list[Tensor], list[Tensor]]:
        """Return each view's training and validation codes, standardized on the training rows."""
        train_codes, validation_codes = [], []
        for view, view_weights in zip(self.widths, weights, strict=True):
            train, validation = (
                _encode_view(f, view, view_weights) for f in (split.train, split.validation)
            )
            row_weights = split.train.rows.counts * split.train.rows.get_observed_mask(view)
            row_weights = (row_weights / row_weights.sum()).nan_to_num()[None]
            mean = row_weights @ train.nan_to_num()
            scale = (
                (row_weights @ (train - mean).nan_to_num().square()).rsqrt().nan_to_num(posinf=0)
            )
            train_codes.append((train - mean) * scale)
            validation_codes.append((validation - mean) * scale)
        return train_codes, validation_codes

    def _fit_discriminant(self, features: Features, codes: list[Tensor]) -> Discriminant:
        return Discriminant.from_codes(torch.cat(codes, -1), self._weight_classes(features.rows))

    def _describe_validation_rows(self, splits: Sequence[Split]) -> tuple[Tensor, Tensor]:
        """Return the pooled rows' class weights, and their masks as views × rows × 1."""
        selections = [split.validation.rows for split in splits]
        masks = [torch.cat([r.get_observed_mask(v) for r in selections]) for v in self.widths]
        class_weights = torch.cat([self._weight_classes(rows) for rows in selections])
        return class_weights, torch.stack(masks)[..., None]

    def _weight_classes(self, rows: Rows) -> Tensor:
        """Put each row's sample weight in its class's column. Classes are matched by value."""
        index_by_class = {name: index for index, name in enumerate(self.classes)}
        indices = np.array([index_by_class.get(name, -1) for name in read_labels(rows)])
        indicators = indices[:, None] == np.arange(len(self.classes))
        return torch.from_numpy(indicators).to(rows.device) * rows.counts[:, None]

    def _name_weights(self, weights: Sequence[Tensor]) -> dict[str, Tensor]:
        """Return the first setting's weights by view, as features × components."""
        return {view: each[0].T for view, each in zip(self.widths, weights, strict=True)}


def _encode_view(features: Features, view: str, weights: Tensor) -> Tensor:
    """Apply settings × components × features weights, giving settings × rows × components.

    A row that lacks the view gets NaN.
    """
    codes = features.materialize_view(view, weights.flatten(0, 1).T)
    codes = codes.where(features.rows.get_observed_mask(view)[:, None], torch.nan)
    return codes.unflatten(1, weights.shape[:2]).transpose(0, 1)
