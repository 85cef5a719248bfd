import numpy as np
import pandas as pd
import pytest
import torch
from cases import make_dataframes, make_fast_model, make_two_factor_data
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import covary
from covary.inference.context import InferenceContext
from covary.inference.exchangeability import Design
from covary.inference.randomization import Permutations
from covary.inference.stepwise import count_exceedances

X, Y, _ = make_two_factor_data()
GROUP = np.arange(200) % 20
NOISE = np.random.default_rng(0).normal(size=(200, 60))


def test_classical_tests_match_r(data_directory):
    table = pd.read_csv(data_directory / "textbook" / "mmreg.csv")
    views = [table.iloc[:, :3], table.iloc[:, 3:]]
    wilks, pillai, hotelling = (
        covary.significance(covary.CCA(3), views, test) for test in ("wilks", "pillai", "hotelling")
    )
    assert_allclose(wilks.statistic, [0.7543611, 0.9614300, 0.9891858], atol=1e-7)
    assert_allclose(wilks.F, [11.715733, 2.944459, 2.164612], atol=1e-6)
    assert_allclose(wilks.p_value, [7.4976e-28, 0.0029051, 0.0910922], rtol=2e-5)
    assert_allclose(pillai.statistic, [0.2542494, 0.0388735, 0.0108142], atol=1e-7)
    assert_allclose(hotelling.statistic, [0.3142974, 0.0398018, 0.0109324], atol=1e-7)


@pytest.mark.parametrize("test", ["wilks", "pillai", "hotelling"])
def test_with_one_column_each_is_the_f_test_of_a_regression(test):
    y, x, confounds = NOISE[:, 0], NOISE[:, 1:4], NOISE[:, 4:6]
    reduced = np.c_[np.ones(200), confounds]
    without, full = (np.linalg.lstsq(design, y)[1][0] for design in (reduced, np.c_[reduced, x]))
    expected = stats.f.sf((without - full) / 3 / (full / 194), 3, 194)
    views = covary.Views([np.c_[x, x[:, 0]], y], {"confounds": confounds})
    assert_allclose(covary.significance(covary.CCA(), views, test).p_value, [expected])


@pytest.mark.parametrize(
    ("model", "views", "cause"),
    [
        (covary.CCA(ridge=0.1), [X, Y], "a ridge"),
        (covary.CCA(ridge=0), [X[:15], Y[:15]], "too few rows"),
        (covary.MCCA(), [X, Y, NOISE[:, :3]], "two-view linear CCA"),
        (covary.CCA(), covary.Views([X, Y], {"group": GROUP}), "independent rows"),
        (covary.CCA(), [X.repeat(2, 0), Y.repeat(2, 0)], "200 of 400 are distinct"),
        (covary.CCA(), [X.cumsum(0), Y.cumsum(0)], "consecutive rows"),
        (covary.CCA(missing="impute"), [np.where(X > 2, np.nan, X), Y], "imputed"),
    ],
)
def test_classical_tests_are_refused_where_they_fail(model, views, cause):
    with pytest.raises(ValueError, match=f"{cause}.*test='permutation'"):
        covary.significance(model, views, "wilks")


def test_permutation_agrees_with_the_exact_test_of_one_correlation():
    x, y = NOISE[:, 0], NOISE[:, 1] + 0.1 * NOISE[:, 0]
    actual = covary.significance(covary.CCA(), [x, y], n_permutations=4999, random_state=0)
    expected = stats.pearsonr(x, y).pvalue
    assert abs(actual.p_value[0] - expected) < 3 * np.sqrt(expected * (1 - expected) / 4999)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_cholesky_count_equals_count_from_singular_values(dtype):
    left, right = torch.from_numpy(NOISE[:, :3]), torch.from_numpy(NOISE[:, 3:9])
    permutations = Permutations([left, right], np.zeros(200, int), np.zeros(0, int))
    orders = permutations.draw_orders(100, np.random.default_rng(0))
    observed = float(torch.linalg.svdvals(left[orders].mT @ right)[:, 0].sort().values[70])
    assert count_exceedances(permutations, observed, 100, np.random.default_rng(0), dtype) == 30


@pytest.mark.parametrize(("group_count", "randomization_count"), [(20, 2), (4, 4)])
def test_randomizations_keep_the_weighted_residual_products(group_count, randomization_count):
    groups, weights = np.arange(200) // (200 // group_count), 1.0 + np.arange(200) % 3
    views = covary.Views([X.cumsum(0), Y.cumsum(0)], {"group": groups})
    context = InferenceContext.from_arguments(covary.CCA(), views, weights, "test")
    design = Design.from_context(context, "within")
    values, nuisance = (design.merge_rows(torch.from_numpy(c)) for c in (X, NOISE[:, :3]))
    randomizations = design.make_randomizations([values], design.compute_basis(nuisance))
    scales = np.sqrt(weights / weights.mean())[:, None]
    regressors = np.c_[np.eye(group_count)[groups], NOISE[:, :3]] * scales
    expected = X * scales - regressors @ np.linalg.lstsq(regressors, X * scales)[0]
    assert len(randomizations) == randomization_count
    for randomization in randomizations:
        (residuals,) = randomization.residuals
        assert_allclose(residuals.T @ residuals, expected.T @ expected, atol=1e-9)
    fixed_indices = randomizations[0].fixed_indices
    assert_allclose(randomizations[0].residuals[0][fixed_indices], np.zeros((3, 5)), atol=1e-12)
    for order in randomizations[0].draw_orders(3, np.random.default_rng(0)).numpy():
        assert_array_equal(groups[order], groups)
        assert_array_equal(order[fixed_indices], fixed_indices)
        assert_array_equal(np.sort(order), np.arange(200))


def test_duplicated_rows_give_the_result_of_single_rows():
    views = [NOISE[:40, :30], NOISE[:40, 30:]]
    model = covary.CCA(2, ridge=1.0)
    expected = covary.significance(model, views, random_state=0)
    actual = covary.significance(model, [view.repeat(2, 0) for view in views], random_state=0)
    assert_allclose(actual, expected)


def test_weights_select_the_rows_that_are_tested():
    views, weights = [X, np.r_[Y[:100], NOISE[:100, :4]]], np.repeat([0.001, 1], 100)
    model = covary.CCA(1, ridge=0).fit(views, sample_weight=weights)
    table = covary.significance(model, views, sample_weight=weights, random_state=0)
    assert_allclose(table.correlation, model.correlations_)
    assert table.p_value[0] > 0.05
    assert covary.significance(model, views, sample_weight=weights[::-1]).p_value[0] == 0.001


@pytest.mark.parametrize("name", ["significance", "bootstrap", "cross_validate"])
def test_missing_weights_and_misspelled_side_columns_raise(name):
    function = getattr(covary, name)
    with pytest.raises(ValueError, match=f"{name} needs sample_weight"):
        function(covary.CCA().fit([X, Y], sample_weight=GROUP + 1), [X, Y])
    with pytest.raises(ValueError, match="Name it 'group'"):
        function(covary.CCA().fit([X, Y]), covary.Views([X, Y], {"groups": GROUP}))


def test_unseen_rows_of_training_groups_raise():
    views = covary.Views([X, Y], {"group": GROUP})
    with pytest.raises(ValueError, match="80 of its 80 rows share a group"):
        covary.significance(covary.CCA().fit(views[:120]), views[120:], unseen=True)


@pytest.mark.parametrize("method", [covary.CCA, covary.PLS, covary.SparseCCA])
def test_view_constant_within_groups_is_tested_between_them(method):
    groups = np.random.default_rng(0).integers(60, size=200)
    views = covary.Views([X[groups] + NOISE[:, :5], Y[groups]], {"group": groups})
    with pytest.raises(ValueError, match=r"view 'view1'.*exchange='between'"):
        covary.significance(method(1), views)
    options = {} if method is covary.CCA else {"n_splits": 2}
    table = covary.significance(method(1), views, exchange="between", random_state=0, **options)
    assert table.p_value[0] < 0.05


@pytest.mark.parametrize("unseen", [False, True])
def test_supervised_model_is_tested_against_its_labels(unseen):
    labels, p_values = np.digitize(X[:, 0], np.quantile(X[:, 0], [0.33, 0.67])), []
    for each in (labels, np.random.default_rng(0).permutation(labels)):
        views = covary.Views([X, Y], {"label": each})
        model = covary.RGCCA(1, supervised=True, ridge=1.0).fit(views[:100])
        table = covary.significance(model, views[100:], unseen=unseen, n_splits=4, random_state=0)
        p_values.append(table.p_value[0])
    assert p_values[0] < 0.01 < 0.05 < p_values[1]
    with pytest.raises(ValueError, match="side column 'label'"):
        covary.significance(model, [X, Y])


def test_rgcca_is_tested_on_its_connections_only():
    views = {"a": X, "b": Y, "hub": NOISE[:, :3]}
    options = {"n_splits": 4, "random_state": 0}
    assert covary.significance(covary.RGCCA(1), views, **options).p_value[0] < 0.01
    star = covary.RGCCA(1, connections={"hub": ["a", "b"]})
    assert covary.significance(star, views, **options).p_value[0] > 0.05


def test_rows_that_lack_one_of_three_views_are_tested():
    views = [X.copy(), Y.copy(), X[:, :3] + NOISE[:, :3]]
    for index, view in enumerate(views):
        view[index::3] = np.nan  # no row is complete
    table = covary.significance(covary.MCCA(1, missing="impute"), views, n_splits=2, random_state=0)
    assert (table.attrs["n_rows"], table.p_value[0]) == (200, 0.001)


def test_more_splits_make_the_p_value_depend_less_on_the_seed():
    views, model = [NOISE[:60, :8], NOISE[:60, 8:14]], covary.PLS(1)

    def compute_range(**options):
        tables = (covary.significance(model, views, random_state=s, **options) for s in range(5))
        return np.ptp([table.p_value[0] for table in tables])

    assert compute_range() < compute_range(n_splits=1) / 2


def test_a_ridge_tuned_on_the_rows_does_not_reach_the_test():
    views = [NOISE[:30, :35], NOISE[:30, 35:]]
    tuned, other = covary.CCA(2).fit(views), covary.CCA(2, ridge=77.0).fit(views)
    actual = covary.significance(tuned, views, random_state=0)
    assert actual.equals(covary.significance(other, views, random_state=0))
    fixed = covary.significance(other, views, ridge=other.ridge_, n_permutations=9)
    assert_allclose(np.sort(fixed.correlation), np.sort(other.correlations_))


@pytest.mark.parametrize("side", ["confounds", "group"])
def test_correlation_explained_by_a_side_column_is_not_significant(side):
    cause = 3 * NOISE[GROUP, :1]
    views = covary.Views([NOISE[:, 10:14] + cause, NOISE[:, 14:18] + cause])
    assert covary.significance(covary.CCA(1), views, random_state=0).p_value[0] == 0.001
    views = covary.Views(views, {side: cause if side == "confounds" else GROUP})
    assert covary.significance(covary.CCA(1), views, random_state=0).p_value[0] > 0.05


@pytest.mark.parametrize("name", ["gcca", "kcca", "dcca"])
def test_other_models_are_tested_on_rows_they_have_not_seen(name):
    model = make_fast_model(
        name, 1, **({"encoders": "linear", "optimizer": "lbfgs"} if name == "dcca" else {})
    )
    halved = covary.significance(model, [X, Y], n_permutations=99, random_state=0, n_splits=2)
    assert halved.p_value[0] == 0.01
    model.fit([X[:120], Y[:120]])
    unseen = covary.significance(model, [X[120:], Y[120:]], unseen=True)
    assert_allclose(unseen.correlation, model.correlations([X[120:], Y[120:]]), atol=1e-6)
    for rows, message in ((slice(120), "120 of its 120"), (slice(110, 200), "10 of its 90")):
        with pytest.raises(ValueError, match=message):
            covary.significance(model, [X[rows], Y[rows]], unseen=True)


def test_rows_and_columns_are_matched_by_name_and_incomplete_rows_are_dropped():
    left, right, _ = make_dataframes()
    expected = covary.significance(covary.CCA(3), [left[5:], right[5:]], "wilks")
    model = covary.CCA(3, missing="drop").fit([left, right[5:]])
    actual = covary.significance(model, [left.iloc[:, ::-1], right[5:][::-1]], "wilks")
    assert_allclose(actual, expected)


def test_nutrimouse(data_directory):
    views = covary.read_views(
        [data_directory / "nutrimouse" / f"{n}.csv" for n in ("gene", "lipid")]
    )
    p_values = covary.significance(covary.CCA(10).fit(views), views, random_state=0).p_value
    assert p_values.is_monotonic_increasing
    assert p_values[1] < 0.01 < 0.05 < p_values[9]


@pytest.mark.parametrize(
    ("side", "options", "message"),
    [
        ({}, {"test": "roy"}, "wilks"),
        ({}, {"n_permutations": 0}, "n_permutations must be"),
        ({}, {"test": "wilks", "ridge": 1.0}, "Only the stepwise"),
        ({}, {"n_splits": 5}, "takes no n_splits"),
        ({}, {"exchange": "between"}, "at least 4 groups"),
        ({"group": GROUP}, {"test": "wilks", "exchange": "between"}, "Only test='permutation'"),
        ({}, {"test": "wilks", "sample_weight": GROUP + 1}, "equally weighted"),
        ({}, {"unseen": True}, "fitted on other rows"),
        ({"confounds": ["a", 1.5] * 100}, {}, "both numbers and text"),
        ({"confounds": np.full(200, np.nan)}, {}, "NaN"),
        ({"confounds": X}, {}, "Nothing is left of the view 'view0'"),
        ({"group": np.arange(200)}, {}, "Every group has one row"),
        ({"group": [None, "a"] * 100}, {}, "one group for every row"),
        ({"group": np.arange(200) < 9}, {"exchange": "between"}, "at least 4 groups"),
        ({"group": GROUP % 5}, {"exchange": "between", "ridge": 0}, "correlate perfectly"),
    ],
)
def test_invalid_input_raises(side, options, message):
    with pytest.raises(ValueError, match=message):
        covary.significance(covary.CCA(), covary.Views([X, Y], side), **options)


def test_models_that_cannot_be_tested_are_refused():
    with pytest.raises(ValueError, match="cannot remove them"):
        covary.significance(
            make_fast_model("kcca"), covary.Views([X, Y], {"confounds": NOISE[:, 0]})
        )
    with pytest.raises(ValueError, match="has an encoder"):
        covary.significance(make_fast_model("splitae", encoders="linear"), [X, Y])
    with pytest.raises(ValueError, match="all the model's views"):
        covary.significance(covary.CCA().fit(X, Y), X)
    with pytest.raises(ValueError, match="must be a covary model"):
        covary.significance([X, Y], covary.CCA())


def test_a_relation_that_no_pair_of_views_shows_is_significant_for_a_tensor_model():
    views = list(np.random.default_rng(0).choice([-1.0, 1.0], size=(3, 300, 3)))
    views = [
        view + 0.1 * np.random.default_rng(i).normal(size=(300, 3)) for i, view in enumerate(views)
    ]
    options = {"n_permutations": 99, "n_splits": 2, "random_state": 0}
    assert covary.significance(covary.TCCA(1, ridge=1.0), views, **options).p_value[0] > 0.05
    views[2][:, 0] = views[0][:, 0] * views[1][:, 0]
    assert covary.significance(covary.TCCA(1, ridge=1.0), views, **options).p_value[0] == 0.01
