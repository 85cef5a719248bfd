"""Correlations on rows that each fit has not seen, pooled over the folds."""

from math import sqrt
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from covary.data.sampling_units import FEW_GROUPS
from covary.estimator.method import Method
from covary.inference.context import InferenceContext, Seed, make_component_table
from covary.inference.matching import (
    center_codes,
    center_on_units,
    compute_similarities,
    correlate_codes,
    match_components,
    standardize_codes,
    to_fisher_z,
)
from covary.inference.splits import is_serial, make_cv_splits
from covary.solvers.heldout_codes import clip_dominant_rows

# Centering a fold on its own mean uses up one of its sampling units.
_MIN_UNITS_TO_CENTER = 5
_MIN_VARIANCE = 1e-10  # of standardized codes; less is rounding error
_MIN_DIFFERENCE_Z_SCORE = 4.0  # noise almost never separates two correlations by this much


def cross_validate(
    model: Method, views: Any, *, cv: Any = 5, random_state: Seed = 0, sample_weight: Any = None
) -> pd.DataFrame:
    """Compute each component's correlation on held-out rows (Stone 1974).

    Each fold refits the model, including its scaling, its ridge and its regression on confounds.
    With a and b two views' held-out codes from all folds, centered and scaled within each fold,
    `heldout` is Σwab / √(Σwa²·Σwb²), averaged over the pairs of views that the model relates. For
    a supervised model, b is the mean training code of the row's class. A row with over a tenth of a
    code's variance is clipped, if it is also over 3.5 standard deviations from the mean.

    Args:
        model: Any model with two encoders or labels, fitted or not. It is not changed.
        views: All its views. Sampling units are held out whole: the rows of a `group`, the copies
            of a row, or blocks of a serially dependent sequence.
        cv: A number of folds, `"loo"` to hold out one sampling unit at a time, a scikit-learn
            splitter, or pairs of training and test row indices.
        random_state: The seed that assigns units to a number of folds.
        sample_weight: A weight for each row, shape (n_samples,). A model that was fitted with
            weights needs it.

    Returns:
        A row for each component, with `training`, the mean over folds, and `heldout`. `attrs` has
        `n_rows` and `unit_kind`, the kind of sampling unit.

    Raises:
        ValueError: If `cv` is invalid or divides sampling units, a fold cannot be fitted, or the
            model needs weights or side columns that are not given.

    Example:
        >>> import covary
        >>> shared, left, right = np.random.default_rng(0).normal(size=(3, 300, 3))
        >>> views = [left + shared * [2, 0, 0], right + shared * [2, 0, 0]]
        >>> (cross_validate(covary.CCA(2), views).heldout > 0.5).tolist()
        [True, False]
    """
    context = InferenceContext.from_arguments(model, views, sample_weight, "cross_validate")
    splits = make_cv_splits(context, cv, np.random.default_rng(random_state))
    weights, pairs, reference = context.rows.counts, context.judged_pairs, context.compute_codes()
    view_masks = context.get_observed_masks()
    masks = context.get_observed_masks(context.is_supervised)
    training, heldout = [], []
    for index, (train, test) in enumerate(splits):
        try:
            codes = context.compute_codes(context.refit(train))
        except ValueError as error:
            raise ValueError(
                f"Fold {index}, with {len(train)} training rows, cannot be fitted. {error}"
            ) from error
        train_weights = torch.zeros_like(weights)
        train_weights[train] = weights[train]
        codes = standardize_codes(codes, train_weights, view_masks)
        codes = codes[..., _order_components(context, codes, reference, train_weights)]
        if context.is_supervised:
            codes = context.append_label_codes(codes, train)
            codes = standardize_codes(codes, train_weights, masks)
        training.append(correlate_codes(codes, train_weights, masks, pairs))
        heldout.append(_center_test_codes(context, codes, masks, train_weights, test))
    pooled = np.concatenate([test for _, test in splits])
    sizes = [len(test) for _, test in splits]
    sizes = sizes if min(sizes) >= _MIN_UNITS_TO_CENTER else [len(pooled)]
    clipped = [
        clip_dominant_rows(block, (weights * mask)[pooled].split(sizes))
        for block, mask in zip(torch.cat(heldout, 1), masks, strict=True)
    ]
    columns = {
        "training": torch.stack(training).mean(0),
        "heldout": correlate_codes(torch.stack(clipped), weights[pooled], masks[:, pooled], pairs),
    }
    table = make_component_table({name: column.cpu().numpy() for name, column in columns.items()})
    table.attrs = {"n_rows": len(context.rows), "unit_kind": context.units.kind}
    return table


def _order_components(
    context: InferenceContext, codes: Tensor, reference: Tensor, train_weights: Tensor
) -> np.ndarray:
    """Match a fold's components to the model's, but keep its own order among similar ones.

    The model has seen the held-out rows. Where they could decide its order, following that order
    would favor the first component.
    """
    similarities = compute_similarities(
        codes, reference, train_weights, context.get_observed_masks()
    )
    order = match_components(similarities[None])[0][0].cpu().numpy()
    differences = -np.diff(to_fisher_z(context.model.correlations_))
    is_separated = differences > _MIN_DIFFERENCE_Z_SCORE * sqrt(2 / context.effective_count)
    return np.concatenate(
        [np.sort(run) for run in np.split(order, np.flatnonzero(is_separated) + 1)]
    )


def _center_test_codes(
    context: InferenceContext, codes: Tensor, masks: Tensor, train_weights: Tensor, test: np.ndarray
) -> Tensor:
    """Center a fold's held-out codes on their own mean or, if they are few, the training mean."""
    units = context.units
    # The offset of one of a few groups, or of a stretch of a sequence, would dominate the result.
    has_offset = is_serial(units) or (units.kind == "groups" and units.count < FEW_GROUPS)
    if has_offset or units.take(test).count >= _MIN_UNITS_TO_CENTER:
        centered = center_codes(codes[:, test], context.rows.counts[test], masks[:, test])
        if centered.square().mean((1, 2)).min() > _MIN_VARIANCE:
            return centered
    return center_on_units(codes, train_weights, masks, units)[:, test]
