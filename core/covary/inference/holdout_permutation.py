"""The randomization test of any model, on the codes of rows that its fit has not seen."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from covary.data.overlap import exclude_training_rows
from covary.inference.context import InferenceContext, get_batch_sizes, make_component_table
from covary.inference.exchangeability import (
    Design,
    Exchange,
    has_many_groups,
    make_no_variance_error,
    sum_by_index,
)
from covary.inference.matching import correlate_codes, standardize_codes
from covary.inference.randomization import Randomization, SignFlips, compute_p_values
from covary.inference.splits import iter_half_splits

_TIE_TOLERANCE = 1e-9
_MIN_RESIDUAL_STD = 1e-5  # of standardized codes; float32 encoders round more finely than this


@dataclass(frozen=True)
class _TestSet:
    """The codes of unseen rows, shape (views, n_rows, components), and their confounds."""

    design: Design
    codes: Tensor
    confounds: Tensor


def select_unseen_rows(context: InferenceContext) -> InferenceContext:
    """Raise `ValueError` if the rows include training rows or groups; drop incidental copies."""
    fingerprint = context.model.fitted_.fingerprint
    if fingerprint is not None:
        indices = exclude_training_rows(context.rows, fingerprint, "unseen=True").indices
        context = context if indices is None else context.take(indices)
    if context.is_training_set():  # older model files and streamed fits have no fingerprint
        raise ValueError(
            f"unseen=True needs a model that was fitted on other rows, but these "
            f"{len(context.rows)} rows are its training rows. Pass other rows, or omit unseen."
        )
    return context


def run_holdout_test(
    context: InferenceContext,
    exchange: Exchange,
    unseen: bool,
    n_splits: int,
    n_permutations: int,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """Test, in row k, that component k's codes are uncorrelated, given all earlier codes.

    The weights are fixed on the tested rows, so no tuning can bias the test. The statistic is
    averaged over the splits, and compared with the null distribution of a single split. That is
    its own distribution if the splits agree perfectly, and is wider than it otherwise.
    """
    _check_testable(context, exchange)
    test_sets = list(_iter_test_sets(context, exchange, unseen, n_splits, rng))
    draw_counts = np.bincount(np.arange(n_permutations) % len(test_sets), minlength=len(test_sets))
    pairs, correlations, counts = context.judged_pairs, [], []
    # Under the null hypothesis of a supervised model, the views stay related to each other.
    view_count = len(test_sets[0].codes)
    permuted_views = range(view_count - 1 if context.is_supervised else 1, view_count)
    relations: list[Sequence[tuple[int, ...]]] = [pairs]
    if context.is_joint:
        relations.append([tuple(range(view_count))])
    for component in range(context.model.n_components_):
        observed, randomized, split_correlations = [], [], []
        for test_set, draw_count in zip(test_sets, draw_counts, strict=True):
            randomizations = _make_randomizations(test_set, component)
            statistics = torch.stack(
                [
                    _compute_statistics(each, relations, permuted_views, int(draw_count), rng)
                    for each in randomizations
                ]
            )
            observed.append(statistics[:, :1])
            randomized.append(statistics[:, 1:])
            residuals = torch.stack(randomizations[0].residuals)
            ones = torch.ones_like(residuals[..., 0])
            split_correlations.append(float(correlate_codes(residuals, ones[0], ones, pairs)))
        threshold = torch.stack(observed).mean(0) - _TIE_TOLERANCE
        counts.append((torch.cat(randomized, dim=1) >= threshold).sum(1).tolist())
        correlations.append(np.mean(split_correlations))
    p_values = compute_p_values(np.array(counts), n_permutations)
    table = make_component_table({"correlation": correlations, "p_value": p_values})
    table.attrs = {"method": "unseen rows", "n_splits": len(test_sets)}
    return table


def _check_testable(context: InferenceContext, exchange: Exchange) -> None:
    if context.confounds.shape[1] and not context.model.fitted_.network.layout.is_linear:
        raise ValueError(
            "Confounds affect the codes of a nonlinear model in ways that no regression removes, "
            "so the p-values would be too small. Remove the confounds from the views before "
            "fitting and omit the side column 'confounds', or test a linear model."
        )
    rows = np.arange(len(context.rows))
    model_codes = context.compute_codes()
    test_set = _make_test_set(context, exchange, model_codes, rows, rows)
    basis = test_set.design.compute_basis(test_set.confounds)
    subjects = [*(f"the view {view!r}" for view in context.model.encoders_), "the labels"]
    # A factor model may give a view no component at all. Its p-values are then 1.
    has_codes = [*model_codes.flatten(1).any(1).tolist(), True]
    for subject, codes, is_encoded in zip(subjects, test_set.codes, has_codes, strict=False):
        residual_std = test_set.design.compute_residuals(codes, basis).std(0).max()
        if is_encoded and residual_std < _MIN_RESIDUAL_STD:
            raise make_no_variance_error(subject)


def _iter_test_sets(
    context: InferenceContext,
    exchange: Exchange,
    unseen: bool,
    n_splits: int,
    rng: np.random.Generator,
) -> Iterator[_TestSet]:
    """Yield the held-out codes of each split. With `unseen`, only class means need a split."""
    codes, units = context.compute_codes(), context.units
    if unseen and not context.is_supervised:
        rows = np.arange(len(context.rows))
        yield _make_test_set(context, exchange, codes, rows, rows)
        return
    if exchange == "within" and units.within_groups and not has_many_groups(context):
        units = units.within_groups  # the test removes what the rows of a group have in common
    for train, test in iter_half_splits(units, n_splits, rng):
        if not unseen:
            try:
                codes = context.compute_codes(context.refit(train))
            except ValueError as error:
                raise ValueError(
                    f"This model is tested by fitting copies on half of the rows, which failed. "
                    f"{error} Or pass rows that the model has not seen, with unseen=True."
                ) from error
        yield _make_test_set(context, exchange, codes, train, test)


def _make_test_set(
    context: InferenceContext,
    exchange: Exchange,
    codes: Tensor,
    train: np.ndarray,
    test: np.ndarray,
) -> _TestSet:
    weights, groups = context.rows.counts, context.groups
    train_weights = torch.zeros_like(weights)
    train_weights[train] = weights[train]
    codes = standardize_codes(codes, train_weights, context.get_observed_masks())
    if context.is_supervised:
        codes = context.append_label_codes(codes, train)
    strata: np.ndarray = np.zeros(len(test), np.int64) if groups is None else groups[test]
    design, blocks = Design.from_context(context, exchange, test), []
    masks = context.get_observed_masks(context.is_supervised)[:, test, None]
    for block, mask in zip(codes[:, test], masks, strict=True):
        # A row that lacks the view gets its stratum's mean, and so a residual of 0.
        row_weights = weights[test, None] * mask
        means = sum_by_index(row_weights * block, strata) / sum_by_index(row_weights, strata)
        blocks.append(design.merge_rows(block.where(mask, means.nan_to_num()[strata])))
    return _TestSet(design, torch.stack(blocks), design.merge_rows(context.confounds[test]))


def _make_randomizations(test_set: _TestSet, component: int) -> list[Randomization]:
    """Prepare one component's codes, with unit norm, given the confounds and all earlier codes."""
    design, codes = test_set.design, test_set.codes
    basis = design.compute_basis(torch.cat([test_set.confounds, *codes[..., :component]], dim=1))
    return [
        replace(each, residuals=[(block / block.norm()).nan_to_num() for block in each.residuals])
        for each in design.make_randomizations(list(codes[..., component, None]), basis)
    ]


def _compute_statistics(
    randomization: Randomization,
    relations: list[Sequence[tuple[int, ...]]],
    permuted_views: range,
    draw_count: int,
    rng: np.random.Generator,
) -> Tensor:
    """Compute Σs / √Σs² as observed, and then for each draw, where s sums a unit's products.

    Codes can be uncorrelated and still large on the same rows, and permuting the plain correlation
    then rejects too often (DiCiccio and Romano 2017).

    A relation lists the sets of views whose codes are multiplied. The largest statistic over the
    `relations` is returned.
    """

    def sum_products(blocks: list[Tensor]) -> Tensor:
        """Return shape (n_rows, n_draws, n_relations)."""
        totals = [
            reduce(torch.add, (reduce(torch.mul, (blocks[v] for v in views)) for views in relation))
            for relation in relations
        ]
        return torch.stack(torch.broadcast_tensors(*totals), dim=2)

    def studentize_sums(products: Tensor) -> Tensor:
        if isinstance(randomization, SignFlips):
            sums = sum_by_index(products.flatten(1), randomization.unit_indices)
            products = sums.unflatten(1, products.shape[1:])
        return (products.sum(0) / products.norm(dim=0)).nan_to_num().amax(1)

    blocks = randomization.residuals
    observed = sum_products(blocks)
    statistics = [studentize_sums(observed)]
    for batch_size in get_batch_sizes(draw_count, len(observed) * len(blocks)):
        if isinstance(randomization, SignFlips):
            products = randomization.randomize_rows(observed[:, 0], batch_size, rng)
        else:
            permuted = list(blocks)
            for view in permuted_views:
                permuted[view] = randomization.randomize_rows(blocks[view], batch_size, rng)[..., 0]
            products = sum_products(permuted)
        statistics.append(studentize_sums(products))
    return torch.cat(statistics)
