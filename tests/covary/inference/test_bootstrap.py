import numpy as np
import pytest
import torch
from cases import make_dataframes, make_fast_model, make_two_factor_data
from numpy.testing import assert_allclose

import covary
from covary.inference.context import InferenceContext
from covary.inference.matching import compute_similarities, match_components, standardize_codes
from covary.inference.resamples import refit_cca_batch, refit_sequentially

X, Y, _ = make_two_factor_data()
NOISE = np.random.default_rng(0).normal(size=(30, 110))


def test_result_is_labeled_and_contains_the_estimates():
    views = dict(zip(("left", "right"), make_dataframes()[:2], strict=True))
    model = covary.CCA(2).fit(views)
    intervals = covary.bootstrap(model, views, n_resamples=50, random_state=0)
    assert list(intervals.correlations) == ["estimate", "low", "high"]
    assert_allclose(intervals.correlations.estimate, model.correlations_)
    for view, table in intervals.loadings.items():
        assert table.xs("estimate", axis=1, level=1).equals(model.loadings_[view])
        assert intervals.weights[view].xs("estimate", axis=1, level=1).equals(model.weights_[view])
    again = covary.bootstrap(covary.CCA(2), views, n_resamples=50, random_state=0)
    assert again.loadings["left"].equals(intervals.loadings["left"])
    assert "95% intervals from 50 resamples" in repr(intervals)


@pytest.mark.parametrize(
    ("views", "options"),
    [
        ([np.c_[X, X[:, 0], np.arange(200) == 3], Y], {}),
        ([X * [1e-6, 1, 1, 1, 1e6], Y + 1e6], {"scale": False}),
        ([NOISE[:, :60], NOISE[:, 60:70]], {}),
        ([NOISE[:, :60] * 3, NOISE[:, 60:]], {"scale": False, "ridge": [2.0, 0.5]}),
    ],
)
def test_batched_refits_equal_sequential_refits(views, options):
    n, rng = len(views[0]), np.random.default_rng(0)
    weights = rng.uniform(1, 2, n)
    context = InferenceContext.from_arguments(covary.CCA(2, **options), views, weights, "test")
    counts = torch.from_numpy(rng.multinomial(n, [1 / n] * n, 4)).double()
    batched, sequential = refit_cca_batch(context, counts), refit_sequentially(context, counts)
    row_weights, masks = counts * context.rows.counts, context.get_observed_masks()
    codes, expected = (
        standardize_codes(r.codes, row_weights, masks) for r in (batched, sequential)
    )
    order, signs = match_components(compute_similarities(codes, expected, row_weights, masks))
    for fit in range(4):
        assert_allclose(codes[fit][..., order[fit]] * signs[fit], expected[fit], atol=1e-6)
        for view in context.views.names:
            loadings = batched.loadings[view][fit][:, order[fit]] * signs[fit]
            assert_allclose(loadings, sequential.loadings[view][fit], atol=1e-6)
            columns = context.rows.read_unscaled(view, slice(None))
            actual = (columns - columns[0]) @ batched.weights[view][fit][:, order[fit]] * signs[fit]
            reference = (columns - columns[0]) @ sequential.weights[view][fit]
            assert_allclose(actual, reference, atol=1e-5)


def test_with_many_rows_the_interval_is_fishers():
    shared, left, right = np.random.default_rng(0).normal(size=(3, 2000))
    intervals = covary.bootstrap(covary.CCA(), [shared + left, shared + right], random_state=0)
    estimate, low, high = np.arctanh(intervals.correlations.loc[0])
    assert_allclose([estimate - low, high - estimate], 1.96 / np.sqrt(1997), rtol=0.1)


def test_wide_noise_is_not_given_a_correlation():
    intervals = covary.bootstrap(covary.CCA(1), [NOISE[:, :60], NOISE[:, 60:]], random_state=0)
    assert intervals.correlations.low[0] < 0 < 0.8 < intervals.correlations.estimate[0]


@pytest.mark.parametrize("side", [None, {"group": np.arange(200).repeat(3)}])
def test_duplicated_rows_give_the_intervals_of_single_rows(side):
    expected = covary.bootstrap(covary.CCA(1), [X, Y], n_resamples=30, random_state=0)
    copies = covary.Views([X.repeat(3, 0), Y.repeat(3, 0)], side)
    actual = covary.bootstrap(covary.CCA(1), copies, n_resamples=30, random_state=0)
    assert_allclose(actual.correlations, expected.correlations)
    assert_allclose(actual.loadings["view1"], expected.loadings["view1"], atol=1e-6)


def test_weights_and_confounds_are_used_as_in_fit():
    age, *noise = np.random.default_rng(0).normal(size=(3, 400, 3))
    weights = np.repeat([1, 0.01], 200)
    arrays = [3 * age * (weights == 1)[:, None] * [1, 0, 0] + each for each in noise]
    model = covary.CCA(1).fit(arrays, sample_weight=weights)
    options = {"n_resamples": 20, "random_state": 0, "sample_weight": weights}
    bounds = covary.bootstrap(model, arrays, **options).correlations
    assert_allclose(bounds.estimate, model.correlations_)
    assert 0.8 < bounds.low[0] < 0.9 < bounds.high[0]
    views = covary.Views(arrays, {"confounds": age[:, 0]})
    bounds = covary.bootstrap(model, views, **options).correlations
    assert bounds.low[0] < 0 < bounds.high[0] < 0.5


def test_selection_frequency_identifies_the_planted_variables():
    shared, *noise = np.random.default_rng(0).normal(size=(3, 100, 12))
    views = [2 * shared[:, :1] * (np.arange(12) < 3) + each for each in noise]
    model = covary.SparseCCA(1, n_variables=3)
    intervals = covary.bootstrap(model, views, n_resamples=20, random_state=0)
    frequencies = intervals.selection_frequency["view0"]["component0"]
    assert frequencies[:3].min() > 0.9 > 0.1 > frequencies[3:].max()
    assert (intervals.weights["view0"]["component0"].low[:3] > 0).all()


@pytest.mark.parametrize(("strengths", "expected"), [([3, 1], []), ([2, 2], [(0, 1)])])
@pytest.mark.parametrize("n_components", [1, 2])
def test_tied_components_are_reported(strengths, expected, n_components):
    shared, left, right = np.random.default_rng(0).normal(size=(3, 500, 2))
    views = [shared * strengths + left, shared * strengths + right]
    intervals = covary.bootstrap(covary.CCA(n_components), views, n_resamples=100, random_state=0)
    assert intervals.tied_components == expected
    assert (intervals.loadings["view0"]["component0"].low.max() < 0) == bool(expected)


@pytest.mark.parametrize("name", ["mcca", "nkcca"])
def test_other_models_are_refitted_and_aligned(name):
    intervals = covary.bootstrap(make_fast_model(name, 1), [X, Y], n_resamples=10, random_state=0)
    leading = intervals.loadings["view0"]["component0"].sort_values("estimate").iloc[-1]
    assert leading.low > 0
    assert intervals.correlations.low[0] > 0.4


@pytest.mark.parametrize(
    ("side", "options", "message"),
    [
        ({}, {"level": 95}, "between 0 and 1"),
        ({}, {"n_resamples": 2}, "n_resamples must be"),
        ({"group": np.arange(200) % 3}, {}, "10 groups"),
    ],
)
def test_invalid_input_raises(side, options, message):
    with pytest.raises(ValueError, match=message):
        covary.bootstrap(covary.CCA(), covary.Views([X, Y], side), **options)


@pytest.mark.parametrize("method", [covary.CCA, covary.MCCA])
def test_resamples_too_small_for_no_ridge_are_refused(method):
    with pytest.raises(ValueError, match=r"A resample.*ridge"):
        covary.bootstrap(method(ridge=0), [X[:12], Y[:12]], random_state=0)


def test_supervised_model_of_one_view_is_resampled_and_tested():
    rng, labels = np.random.default_rng(0), np.arange(90) % 3
    columns = rng.normal(size=(90, 10))
    columns[:, :2] += np.c_[6 * (labels == 0), 3 * (labels == 1)]
    views = covary.Views({"x": columns}, {"label": labels})[rng.permutation(90)]
    model = covary.PLSDA(2, n_variables=1)
    intervals = covary.bootstrap(model, views, n_resamples=10, random_state=0)
    # Component 1 has a weight on the column that component 0 selects, but does not select it.
    assert_allclose(intervals.selection_frequency["x"], np.eye(10, 2))
    assert covary.significance(model, views, n_splits=2, random_state=0).p_value.max() < 0.01
    assert covary.cross_validate(model, views, cv=2).heldout.min() > 0.7
