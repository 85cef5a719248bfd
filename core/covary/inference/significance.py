"""Testing which components are beyond chance."""

from typing import Any, Literal

import numpy as np
import pandas as pd

from covary.base.spec import PerView, Ridge, Spec, per_view, validate_options
from covary.estimator.method import Method
from covary.inference.classical import CLASSICAL_TESTS, run_classical_test
from covary.inference.context import InferenceContext, Seed, check_count
from covary.inference.exchangeability import Exchange
from covary.inference.holdout_permutation import run_holdout_test, select_unseen_rows
from covary.inference.imputation import impute_from_nuisance
from covary.inference.stepwise import run_stepwise_test

# Each split costs one fit, and a trained model's takes far longer.
_CLOSED_FORM_SPLITS, _TRAINED_SPLITS = 20, 4


class _Options(Spec):
    test: Literal["permutation", "wilks", "pillai", "hotelling"]
    exchange: Exchange
    ridge: PerView[Ridge]
    unseen: bool


def significance(
    model: Method,
    views: Any,
    test: Literal["permutation", "wilks", "pillai", "hotelling"] = "permutation",
    *,
    n_permutations: int = 999,
    random_state: Seed = None,
    exchange: Exchange = "within",
    ridge: PerView[Ridge] = "auto",
    unseen: bool = False,
    n_splits: int | None = None,
    sample_weight: Any = None,
) -> pd.DataFrame:
    """Compute a p-value for each component, given those before it.

    Two-view linear CCA is tested stepwise on all rows, after Winkler, Renaud, Smith and Nichols
    (2020), "Permutation inference for canonical correlation analysis". Any other model is refitted
    on half of the rows and tested on the other half, over several splits. A supervised model is
    tested against its labels.

    The p-value is (1 + randomizations that do as well) / (1 + n_permutations). It is the larger of
    those from permuting rows and from flipping the signs of sampling units, so it also holds for
    unequal variances, weights, duplicates and serial dependence. It is never below an earlier
    component's.

    Args:
        model: Any model with two encoders or labels, fitted or not. It is not changed.
        views: All its views. The side column `confounds` is regressed out of each, and `group`
            restricts the randomizations.
        test: `"wilks"`, `"pillai"` and `"hotelling"` are for two-view linear CCA with no ridge, on
            independent, unweighted, roughly normal rows, with `n_samples >= 3 * n_features`.
        n_permutations: The number of randomizations of each kind.
        random_state: The seed.
        exchange: Test the relation `"within"` groups, or that `"between"` the groups' means.
        ridge: That of the stepwise test. The model's own may have been tuned on these rows, which
            would make p too small, so `"auto"` derives one from each view's size and variance
            alone. Give another only if it was fixed in advance.
        unseen: The fit saw none of these rows, so test its own components on them.
        n_splits: The number of half-splits of any model but two-view linear CCA. The default is 20
            for a closed form and 4 for a trained model. More make p depend less on the seed.
        sample_weight: A weight for each row, shape (n_samples,). A model that was fitted with
            weights needs it.

    Returns:
        A row for each component, with the `correlation` that was tested and its `p_value`. The
        classical tests add `statistic`, `F`, `df1` and `df2`. `attrs` has `n_rows` and
        `unit_kind`, the kind of sampling unit.

    Raises:
        ValueError: If an argument is invalid or does not apply to this test, the rows violate the
            assumptions of a classical test, `unseen` rows include training rows or groups, or a
            view has no variance left after removing confounds and group means.

    Example:
        >>> import covary
        >>> shared, left, right = np.random.default_rng(0).normal(size=(3, 100, 3))
        >>> views = [left + shared * [2, 0, 0], right + shared * [2, 0, 0]]
        >>> (significance(covary.CCA(2), views, random_state=0).p_value < 0.01).tolist()
        [True, False]
    """
    validate_options(
        _Options, {"test": test, "exchange": exchange, "ridge": ridge, "unseen": unseen}
    )
    check_count("n_permutations", n_permutations, 1)
    caller = "significance with unseen=True" if unseen else "significance"
    context = InferenceContext.from_arguments(model, views, sample_weight, caller, not unseen)
    context = select_unseen_rows(context) if unseen else context
    rng = np.random.default_rng(random_state)
    is_classical = test in CLASSICAL_TESTS
    is_stepwise = not is_classical and not unseen and context.is_two_view_cca
    if ridge != "auto" and not is_stepwise:
        raise ValueError("Only the stepwise permutation test of CCA takes ridge. Omit it.")
    if is_classical and (unseen or exchange != "within"):
        raise ValueError("Only test='permutation' takes unseen and exchange. Omit them.")
    if n_splits is None:
        is_trained = context.model.fitted_.network.layout.trained and not unseen
        n_splits = _TRAINED_SPLITS if is_trained else _CLOSED_FORM_SPLITS
    elif is_classical or is_stepwise or (unseen and not context.is_supervised):
        raise ValueError("This test uses all rows at once, so it takes no n_splits. Omit it.")
    check_count("n_splits", n_splits, 1)

    if is_classical:
        table = run_classical_test(context, test)
    elif is_stepwise:
        ridges = per_view(ridge, context.views.names, "ridge")
        context = impute_from_nuisance(context)
        table = run_stepwise_test(context, ridges, exchange, n_permutations, rng)
    else:
        context = impute_from_nuisance(context)
        table = run_holdout_test(context, exchange, unseen, n_splits, n_permutations, rng)
    table.attrs |= {"n_rows": len(context.rows), "unit_kind": context.units.kind}
    return table
