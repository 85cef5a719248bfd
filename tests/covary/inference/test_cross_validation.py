import numpy as np
import pytest
from cases import compute_dense_cca, make_two_factor_data
from numpy.testing import assert_allclose
from sklearn.model_selection import GroupKFold, KFold, LeaveOneOut

import covary

X, Y, _ = make_two_factor_data()


def test_leave_one_out_equals_the_dense_formula():
    x, y, codes = X[:40], Y[:40, :1], []
    for train, row in LeaveOneOut().split(x):
        _, left, right = compute_dense_cca(x[train], y[train])
        pairs = (x, left), (y, right)
        codes.append([(view[row[0]] - view[train].mean(0)) @ w[:, 0] for view, w in pairs])
    a, b = np.transpose(codes)
    for cv in ("loo", 40, LeaveOneOut()):
        table = covary.cross_validate(covary.CCA(1), [x, y], cv=cv)
        assert_allclose(table.heldout, a @ b / np.sqrt((a @ a) * (b @ b)))


def test_components_are_followed_when_a_fold_swaps_them():
    shared, left, right = np.random.default_rng(0).normal(size=(3, 600, 2))
    strengths = np.repeat([[4, 1], [0.7, 1.5]], [400, 200], axis=0)
    views = covary.Views([shared * strengths + left, shared * strengths + right])
    table = covary.cross_validate(covary.CCA(2), views, cv=[(range(400, 600), range(400))])
    assert table.training[0] < table.training[1]
    assert table.heldout[0] > 0.85 > 0.65 > table.heldout[1]


@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
def test_groups_are_held_out_whole():
    noise, group = np.random.default_rng(0).normal(size=(2, 40, 12)), np.arange(40).repeat(4)
    noise = noise[:, group] + 0.1 * np.random.default_rng(1).normal(size=(2, 160, 12))
    model, views = covary.CCA(1), covary.Views(list(noise), {"group": group})
    for cv in (5, GroupKFold(4)):
        assert covary.cross_validate(model, views, cv=cv).heldout[0] < 0.4
    with pytest.raises(ValueError, match="a group on both sides"):
        covary.cross_validate(model, views, cv=KFold(4, shuffle=True, random_state=0))
    assert not model.__sklearn_is_fitted__()


@pytest.mark.parametrize(
    ("cv", "message"),
    [
        (1, "two folds or more"),
        (13, "of 12 rows"),
        ("all", "cv must be"),
        ([([0, 1], [99])], "below 12"),
        (2, "Fold 0, with 6 training rows"),
    ],
)
def test_invalid_folds_raise(cv, message):
    with pytest.raises(ValueError, match=message):
        covary.cross_validate(covary.CCA(ridge=0), [X[:12], Y[:12]], cv=cv)


def test_duplicated_rows_give_the_result_of_single_rows():
    model, copies = covary.CCA(2, ridge=0.1), [X.repeat(2, 0), Y.repeat(2, 0)]
    assert_allclose(covary.cross_validate(model, copies), covary.cross_validate(model, [X, Y]))
    with pytest.raises(ValueError, match="copies of a row on both sides"):
        covary.cross_validate(model, copies, cv=KFold(2, shuffle=True, random_state=0))


def test_serially_dependent_rows_need_contiguous_folds():
    model, views = covary.CCA(1, ridge=0.1), [X.cumsum(0), Y.cumsum(0)]
    table = covary.cross_validate(model, views, cv=KFold(4))
    assert table.attrs["unit_kind"] == "blocks of consecutive rows"
    with pytest.raises(ValueError, match="neighboring rows on both sides"):
        covary.cross_validate(model, views, cv=KFold(4, shuffle=True, random_state=0))


def test_integer_weights_equal_repeated_rows():
    model, weights = covary.CCA(2, ridge=0.1), 1 + np.arange(200) % 3
    expected = covary.cross_validate(model, [X.repeat(weights, 0), Y.repeat(weights, 0)])
    assert_allclose(covary.cross_validate(model, [X, Y], sample_weight=weights), expected)


def test_confounds_are_removed_even_if_the_model_was_fitted_without_them():
    age, *noise = np.random.default_rng(0).normal(size=(3, 300, 4))
    arrays = [2 * age[:, :1] + each for each in noise]
    model, views = covary.PLS(1).fit(arrays), covary.Views(arrays, {"confounds": age[:, 0]})
    assert covary.cross_validate(model, arrays).heldout[0] > 0.9
    assert abs(covary.cross_validate(model, views).heldout[0]) < 0.2


def test_supervised_model_is_scored_against_its_labels():
    labels, model = X[:, 0] > np.median(X[:, 0]), covary.RGCCA(1, supervised=True, ridge=1.0)
    actual, permuted = (
        covary.cross_validate(model, covary.Views([X, Y], {"label": each})).heldout[0]
        for each in (labels, np.random.default_rng(0).permutation(labels))
    )
    assert permuted < 0.15 < 0.4 < actual


def test_one_row_that_is_extreme_in_both_views_does_not_decide_the_correlation():
    for seed in range(4):
        x, y = np.random.default_rng(seed).normal(size=(2, 200, 5))
        x[0] = y[0] = 50
        assert abs(covary.cross_validate(covary.CCA(1), [x, y]).heldout[0]) < 0.3
