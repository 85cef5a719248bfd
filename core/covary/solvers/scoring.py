"""Scoring candidate solutions on held-out rows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from covary.base.capabilities import SupportsComponentScore
from covary.data.rows import Rows
from covary.data.sampling_units import SamplingUnits
from covary.solvers.heldout_codes import pool_folds
from covary.solvers.records import LABEL, Evidence

_MAX_UNITS_WITH_BIAS = 2000  # with more, selection adds under 0.02 to a correlation of noise
# In standard errors of a difference between scores. A lower value has less bias and more variance.
_SELECTION_TEMPERATURE = 0.25
_MAX_DEFICIT_Z_SCORE = 2.0  # a candidate further below the best has no part in the selection


def score_codes(
    folds: Sequence[tuple[Mapping[str, Tensor], Rows]],
    pairs: list[tuple[str, str]],
    loss: object,
    n_components: int,
    clip_outliers: bool = False,
) -> list[Evidence]:
    """Pool the held-out codes of several folds, and score each candidate.

    Args:
        folds: For each fold, its rows and their codes by view, with all candidates side by side.
        pairs: The pairs of views that the model is judged on.
        loss: The loss, which may have its own component score.
        n_components: The number of components of each candidate.
        clip_outliers: As in `pool_folds`.
    """
    weights = torch.cat([rows.counts for _, rows in folds])
    weights, codes, observed = weights / weights.sum(), {}, {}
    for view in folds[0][0]:
        masks = [
            rows.side["label"] >= 0 if view == LABEL else rows.get_observed_mask(view)
            for _, rows in folds
        ]
        fold_weights = [rows.counts * mask for (_, rows), mask in zip(folds, masks, strict=True)]
        codes[view] = pool_folds([each[view] for each, _ in folds], fold_weights, clip_outliers)
        observed[view] = torch.cat(masks)

    def correlate(pairs: Sequence[tuple[str, str]]) -> Tensor:
        values = []
        for a, b in pairs:
            shared = weights * observed[a] * observed[b]
            # A fold may flip a component in all views at once, which leaves products unchanged.
            ab, aa, bb = (shared @ (codes[i] * codes[j]) for i, j in ((a, b), (a, a), (b, b)))
            values.append(ab / (aa * bb).sqrt())
        return torch.stack(values).nanmean(0).nan_to_num()

    views = [view for view in codes if view != LABEL]
    all_pairs = list(combinations(views, 2))
    correlations = correlate(all_pairs or pairs)  # a single view has only the labels
    judged = correlations if pairs == all_pairs else correlate(pairs)
    scorer = loss if isinstance(loss, SupportsComponentScore) and LABEL not in codes else None
    units, results = _concatenate_units([rows.units for _, rows in folds]), []
    for start in range(0, len(correlations), n_components):
        columns = slice(start, start + n_components)
        candidate = {view: block[:, columns] for view, block in codes.items()}
        scores = scorer.merit(list(candidate.values()), weights) if scorer else judged[columns]
        results.append(
            Evidence(
                correlations[columns],
                candidate,
                weights,
                observed,
                units,
                pairs,
                score=round(float(scores.sum()), 9),
                fold_count=len(folds),
                is_joint=scorer is not None and len(views) > 2,
            )
        )
    return results


def encode_labels(train_codes: Mapping[str, Tensor], train: Rows, rows: Rows) -> Tensor:
    """Give each of `rows` its class's mean training code, averaged over the views."""
    labels, codes = train.side["label"], torch.stack(list(train_codes.values())).mean(0)
    # Matched by value, since each set of rows numbers its classes separately.
    classes = _number_classes_jointly(train, rows)
    weights = train.counts * (labels >= 0)
    train_classes, row_classes = (
        torch.from_numpy(classes).to(codes.device).split([len(train), len(rows)])
    )
    sums = codes.new_zeros(int(classes.max()) + 1, codes.shape[1] + 1)
    sums.index_add_(
        0, train_classes, weights[:, None] * torch.nn.functional.pad(codes, (0, 1), value=1)
    )
    return (sums[:, :-1] / sums[:, -1:]).nan_to_num()[row_classes]


def compute_gain_z_score(candidate: Evidence, baseline: Evidence) -> float:
    """Compute by how many standard errors `candidate` outscores `baseline` on the same rows."""
    influences = _compute_influences([candidate, baseline])[1].sum(2)
    error = float((influences[:, 0] - influences[:, 1]).norm())
    return (candidate.score - baseline.score) / error if error else 0.0


def estimate_selection_bias(candidates: Sequence[Evidence]) -> Tensor | float:
    """Estimate by how much selecting the best candidate raises its held-out correlations.

    By Stein's lemma, that is the covariance of their sampling errors times the derivative of the
    choice with respect to the scores. A softmax stands in for the choice, which has no derivative.
    """
    first = candidates[0]
    if len(candidates) < 2 or first.is_joint or first.units.count > _MAX_UNITS_WITH_BIAS:
        return 0.0
    correlations, influences = _compute_influences(candidates)
    if first.fold_count > 1:  # two folds each train on the other, which doubles the variance
        influences = influences * 2**0.5
    scores, totals = correlations.sum(1), influences.sum(2)
    errors = (totals - totals[:, scores.argmax(), None]).norm(dim=0)
    is_close = scores.max() - scores <= _MAX_DEFICIT_Z_SCORE * errors
    scores, totals, influences = scores[is_close], totals[:, is_close], influences[:, is_close]
    error = (2 * totals.var(1, correction=0).sum()).sqrt()
    temperature = (_SELECTION_TEMPERATURE * error).clamp_min(1e-12)
    probabilities = (scores / temperature).softmax(0)
    gradients = probabilities * (totals - (totals @ probabilities)[:, None]) / temperature
    return torch.einsum("uc,uck->k", gradients, influences)


def _compute_influences(candidates: Sequence[Evidence]) -> tuple[Tensor, Tensor]:
    """Compute the correlations over the judged pairs, and each unit's part in their errors.

    Returns:
        Shapes (n_candidates, n_components) and (n_units, n_candidates, n_components).
    """
    first, codes = candidates[0], {}
    weights = first.weights
    for view in first.codes:
        block = torch.cat([each.codes[view] for each in candidates], dim=1)
        codes[view] = (block / (weights @ block.square()).sqrt()).nan_to_num()
    total, correlations = torch.zeros_like(block), torch.zeros_like(block[0])
    for a, b in first.pairs:
        products, squares = codes[a] * codes[b], (codes[a].square() + codes[b].square()) / 2
        total += products - weights @ products * squares
        correlations += weights @ products / len(first.pairs)
    total *= weights[:, None] / len(first.pairs)
    indices = torch.from_numpy(first.units.indices).to(total.device)
    sums = total.new_zeros(first.units.count, total.shape[1]).index_add_(0, indices, total)
    return correlations.view(len(candidates), -1), sums.view(len(sums), len(candidates), -1)


def _number_classes_jointly(*selections: Rows) -> np.ndarray:
    values = [rows.get_side_values("label") for rows in selections]
    return np.asarray(pd.factorize(np.concatenate(values, dtype=object), use_na_sentinel=False)[0])


def _concatenate_units(parts: Sequence[SamplingUnits]) -> SamplingUnits:
    within_groups = [part.within_groups for part in parts if part.within_groups]
    return replace(
        parts[0],
        labels=np.concatenate([part.labels for part in parts]),
        within_groups=_concatenate_units(within_groups) if within_groups else None,
    )
