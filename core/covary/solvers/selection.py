"""Hyperparameter selection: splitting the rows, scoring candidates and searching the ridges."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import ceil

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from covary.base.loss import Loss
from covary.base.spec import Ridge
from covary.data.rows import Rows
from covary.linalg.decompositions import most_components
from covary.linalg.moments import Moments
from covary.linalg.whitening import Eigendecomposition
from covary.network.features import Features
from covary.solvers.records import LABEL, Evidence, SolverInput
from covary.solvers.scoring import encode_labels, estimate_selection_bias, score_codes
from covary.solvers.whitening import EigenWhitener, Solver

# Multiples of a view's mean eigenvalue. The largest comes first, and so wins a tie.
RIDGE_GRID: tuple[float, ...] = tuple(np.logspace(3, -3, 10).tolist())
_GRID_STRIDE = 3  # the score is smooth in the ridge, so steps of 100× locate its peak
# In a sequential search, a score within this fraction of the best does not count as a decrease.
_PLATEAU_TOLERANCE = 0.002
_FOLD_COUNT = 5
_MIN_ROWS_TO_SPLIT = 2 * _FOLD_COUNT
_MIN_POOLED_UNITS = 150  # folds are added until this many sampling units have been held out
# A smooth score over ridges, widths or epochs varies like about this many independent ones.
SEARCH_SIZE = 3
# After subtracting moments, a column with this fraction of its variance has only rounding error.
_MIN_VARIANCE_FRACTION = 1e-12


@dataclass(frozen=True)
class Split:
    """Rows to fit on and rows to score on.

    Attributes:
        train: The features to fit on.
        validation: The features to score on, with any confounds removed by `train`'s regression.
        make_inner_splits: Splits `train` into folds, for nested cross-validation.
    """

    train: Features
    validation: Features
    make_inner_splits: Callable[[], list["Split"]] = list


def has_given_folds(rows: Rows, fold_count: int) -> bool:
    """Tell whether each group is one fold, so that none has to be drawn."""
    return rows.units.kind == "groups" and rows.units.count == fold_count


def make_fold_masks(rows: Rows, fold_count: int | None = None) -> list[np.ndarray]:
    """Return the validation mask of each fold to use; none if the rows or units are too few."""
    if fold_count is not None:
        if fold_count > rows.units.count:
            raise ValueError(
                f"{fold_count} folds cannot be made of {rows.units.count} {rows.units.kind}."
            )
        folds = rows.units.indices if has_given_folds(rows, fold_count) else rows.folds(fold_count)
        return [folds == fold for fold in range(fold_count)]
    if len(rows) < _MIN_ROWS_TO_SPLIT or not (folds := rows.folds(_FOLD_COUNT)).any():
        return []
    fold_count = ceil(_FOLD_COUNT * _MIN_POOLED_UNITS / max(rows.compute_effective_count(), 1))
    return [folds == fold for fold in range(min(fold_count, folds.max() + 1))]


def make_splits(
    solver_input: SolverInput, needs_moments: bool, fold_count: int | None = None
) -> list[Split]:
    """Split at the rows that training held out, or at the validation rows, or into folds.

    Confounds are regressed out within each split. One regression on all rows would tie the
    validation residuals to the others, and wide noise would then reach correlations near 1.
    """
    features, residualizer = solver_input.features, solver_input.residualizer

    def make_inner_splits(train: Features, unadjusted: Features | None) -> list[Split]:
        inner = replace(
            solver_input,
            features=train,
            unadjusted=unadjusted,
            validation=None,
            validation_mask=None,
            fold_moments=(),
        )
        return make_splits(inner, needs_moments)

    if solver_input.validation_mask is not None:
        masks = [solver_input.validation_mask]
    elif solver_input.validation:
        inner_splits = partial(make_inner_splits, features, solver_input.unadjusted)
        return [Split(features, solver_input.validation, inner_splits)]
    else:
        masks = make_fold_masks(features.rows, fold_count)
    source, units, splits = solver_input.unadjusted or features, features.rows.units, []
    for index, mask in enumerate(masks):
        excluded = mask if solver_input.validation_mask is not None else units.add_neighbors(mask)
        train, validation = (
            source.take(np.flatnonzero(~excluded)),
            source.take(np.flatnonzero(mask)),
        )
        unadjusted = train if residualizer else None
        if residualizer:
            regression, train = residualizer.residualize(train)
            validation = regression.compute_residuals(validation)
        elif needs_moments:
            if solver_input.fold_moments:
                validation = replace(validation, known_moments=solver_input.fold_moments[index])
            removed = validation if excluded is mask else source.take(np.flatnonzero(excluded))
            train = replace(
                train, known_moments=_subtract_moments(features.moments, removed.moments)
            )
        splits.append(Split(train, validation, partial(make_inner_splits, train, unadjusted)))
    return splits


def score_candidates(
    solver_input: SolverInput,
    splits: Sequence[Split],
    weights: Sequence[Sequence[Mapping[str, Tensor]]],
    loss: Loss,
    n_components: int,
) -> list[Evidence]:
    """Score each candidate on the pooled validation rows of all splits.

    Args:
        solver_input: The input that was split.
        splits: The splits.
        weights: For each split and each candidate, the weights by view. Components that a split
            cannot support may be left out.
        loss: The loss, which may have its own component score.
        n_components: The number of components of each candidate.
    """
    is_supervised = any(LABEL in pair for pair in solver_input.pairs)
    folds = [
        (_compute_codes(split, candidates, n_components, is_supervised), split.validation.rows)
        for split, candidates in zip(splits, weights, strict=True)
    ]
    uses_folds = solver_input.validation_mask is None and not solver_input.validation
    results = score_codes(folds, solver_input.pairs, loss, n_components, clip_outliers=True)
    return [replace(result, is_cross_validated=uses_folds) for result in results]


def score_ridges(
    solver_input: SolverInput,
    candidates: Sequence[Mapping[str, float]],
    splits: Sequence[Split],
    decompositions: Sequence[Eigendecomposition],
    loss: Loss,
    solver: Solver,
    approximate: bool = False,
) -> list[Evidence]:
    """Solve with each set of ridges on each split, sharing its decomposition, and score them."""
    n_components = solver_input.layout.n_components
    weights: list[list[dict[str, Tensor]]] = []
    for split, decomposition in zip(splits, decompositions, strict=True):
        count = min(n_components, most_components(decomposition.ranks.values()))
        empty = [decomposition.moments.joint.new_zeros(r, 0) for r in decomposition.ranks.values()]
        whiteners = (EigenWhitener(decomposition, split.train, r, approximate) for r in candidates)
        weights.append([w.weights(solver(w, count) if count else empty) for w in whiteners])
    return score_candidates(solver_input, splits, weights, loss, n_components)


def make_ridge_candidates(
    requested: Mapping[str, Ridge], units: Mapping[str, float], multiples: Sequence[float]
) -> list[dict[str, float]]:
    """Replace `"auto"` by each multiple of the view's unit. Without any there is one candidate."""
    return [
        {v: float(multiple * units[v] if r == "auto" else r) for v, r in requested.items()}
        for multiple in (multiples if "auto" in requested.values() else (1.0,))
    ]


def select_ridges(
    candidates: Sequence[dict[str, float]],
    evaluate: Callable[[list[dict[str, float]]], list[Evidence]],
    sequential: bool = False,
) -> tuple[dict[str, float], Evidence]:
    """Search candidates, ordered from the largest ridge down, for the best held-out score.

    By default it scores every third one, and then the neighbors of the best until none is better.
    With `sequential`, for solvers that warm-start, it scores them in order until the score falls.
    """
    count, results = len(candidates), dict[int, Evidence]()
    pending = [0] if sequential else list(range(0, count, _GRID_STRIDE if count > 3 else 1))
    while pending:
        results |= zip(pending, evaluate([candidates[i] for i in pending]), strict=True)
        best = max(sorted(results), key=lambda index: results[index].score)
        neighbors = [best - 1, best + 1]
        if sequential:
            decrease = results[best].score - results[pending[0]].score
            is_falling = decrease > _PLATEAU_TOLERANCE * abs(results[best].score)
            neighbors = [] if is_falling else [pending[0] + 1]
        pending = [index for index in neighbors if 0 <= index < count and index not in results]
    bias = estimate_selection_bias(list(results.values()))
    evidence = replace(results[best], search_size=min(count, SEARCH_SIZE), selection_bias=bias)
    return candidates[best], evidence


def _subtract_moments(total: Moments, part: Moments) -> Moments:
    remainder = total - part
    varies = remainder.joint.diagonal() > _MIN_VARIANCE_FRACTION * total.joint.diagonal()
    # Multiplying by the mask could leave −0.0, whose reciprocal is −∞.
    remainder.joint.masked_fill_(~(varies & varies[:, None]), 0)
    return remainder


def _compute_codes(
    split: Split, candidates: Sequence[Mapping[str, Tensor]], n_components: int, with_labels: bool
) -> dict[str, Tensor]:
    """Return all candidates' validation codes side by side, scaled as on the training rows."""
    codes, train_codes, train = {}, {}, split.train
    for view in split.validation.widths:
        padded = [pad(c[view], (0, n_components - c[view].shape[1])) for c in candidates]
        weights = torch.cat(padded, dim=1)
        if train.known_moments is None or with_labels:
            block = train.materialize_view(view, weights)
            block -= train.normalized_weights @ block
            scales = (train.normalized_weights @ block.square()).rsqrt().nan_to_num(posinf=0)
            train_codes[view] = block * scales
        else:
            variances = (train.known_moments.covariance(view) @ weights * weights).sum(0)
            scales = variances.rsqrt().nan_to_num(posinf=0)
        codes[view] = split.validation.materialize_view(view, weights) * scales
    if with_labels:
        codes[LABEL] = encode_labels(train_codes, train.rows, split.validation.rows)
    return codes
