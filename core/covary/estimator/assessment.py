"""Gathering the evidence for a verdict: from unseen rows, from folds or from the training rows."""

from collections.abc import Callable
from dataclasses import replace
from math import sqrt

import numpy as np
from torch import Tensor

from covary.data.arrays import is_in_memory
from covary.data.rows import Rows
from covary.estimator.fitted_state import FittedState
from covary.estimator.verdict import Verdict, compute_verdict
from covary.solvers.records import LABEL, Evidence
from covary.solvers.scoring import encode_labels, score_codes

MAX_COPIED_ENTRIES = 2**16
"""A deferred verdict keeps its own copy of input up to this size."""

_MAX_EVIDENCE_ROWS = 100_000
_MAX_LABEL_ROWS = 10_000  # enough to estimate each class's mean code


def assess_on_rows(
    fitted: FittedState, rows: Rows, train: Rows, pairs: list[tuple[str, str]], loss: object
) -> Evidence:
    """Score the final codes on unseen `rows`. Labels are scored by their mean code in `train`."""

    def compute_codes(selection: Rows) -> dict[str, Tensor]:
        features = fitted.encode_rows(selection)
        return {view: features.materialize_view(view) for view in features.widths}

    codes = compute_codes(rows)
    if any(LABEL in pair for pair in pairs):
        labeled = np.flatnonzero((train.side["label"] >= 0).cpu())
        train = train.take(labeled[:: len(labeled) // _MAX_LABEL_ROWS + 1])
        codes[LABEL] = encode_labels(compute_codes(train), train, rows)
    return score_codes([(codes, rows)], pairs, loss, next(iter(codes.values())).shape[1])[0]


def assess_on_training_rows(
    fitted: FittedState, rows: Rows, pairs: list[tuple[str, str]]
) -> Verdict:
    """Judge the training correlations, with a noise level estimated from a sample of the rows."""
    total_count, views = len(rows), fitted.network.layout.views
    if rows.units.kind == "rows" and not rows.observed and rows.weights is None:
        indices = rows.get_spread_sample()
        rows = rows if isinstance(indices, slice) else rows.take(indices)
    elif total_count > _MAX_EVIDENCE_ROWS:  # whole units, since a part would hide their dependence
        rows = rows.take(
            np.sort(np.argsort(rows.units.indices, kind="stable")[:_MAX_EVIDENCE_ROWS])
        )
    codes = fitted.encode_rows(rows)
    # The largest singular value of p × q noise is about √p + √q standard errors, in each pair.
    roots = {view: sqrt(views[view].n_columns) for view in codes.widths}
    evidence = Evidence(
        fitted.components.correlations,
        {view: codes.materialize_view(view) for view in codes.widths},
        rows.normalized_weights,
        rows.observed,
        rows.units,
        pairs,
        optimism=sum(roots[a] + roots[b] for a, b in pairs) / sqrt(len(pairs)),
        total_count=total_count,
    )
    return compute_verdict(evidence)


def defer_assessment(
    score_folds: Callable[[], Evidence | None],
    rows: Rows,
    fitted: FittedState,
    order: Tensor,
    search_size: int,
    selection_bias: Tensor | float,
) -> Verdict | Callable[[], Verdict | None] | None:
    """Cross-validate a fit that needed no folds itself, on first use if that is safe.

    Searches and resamples never read the verdict, and so do not pay for it. Until then the model
    refers to the caller's arrays. Files may close and other processes exit, so those cannot wait.
    """
    assert fitted.fingerprint is not None
    can_wait = rows.shard is None and all(map(is_in_memory, rows.views.values()))
    hashes = fitted.fingerprint.hashes

    def compute_fold_verdict() -> Verdict | None:
        if can_wait and not np.isin(hashes, _hash_all_rows(rows)).all():
            return None  # the caller has overwritten the arrays
        try:
            evidence = score_folds()
        except ValueError:  # the options, such as ridge=0, are not valid for fewer rows
            return None
        if evidence is None:
            return None
        evidence = evidence.select_components(order).add_selection_bias(selection_bias)
        return compute_verdict(replace(evidence, search_size=search_size))

    return compute_fold_verdict if can_wait else compute_fold_verdict()


def _hash_all_rows(rows: Rows) -> np.ndarray:
    return Rows(rows.views, rows.scalers, rows.device).compute_hashes()
