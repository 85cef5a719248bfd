"""Which rows count as independent, and what follows for the ridge and for validation rows."""

import pickle

import numpy as np
import pandas as pd
import pytest
from cases import make_two_factor_data
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import covary
from covary.data.sampling_units import SamplingUnits, find_sampling_units, hash_rows


def find_units(views, groups=None):
    return find_sampling_units(np.stack([hash_rows(v) for v in views], axis=1), views, groups)


def sample_autoregression(rng, coefficient, shape):
    return lfilter([1], [1, -coefficient], rng.normal(size=shape), axis=0)


@given(seed=st.integers(0, 999), copy_count=st.integers(2, 12))
def test_copies_of_a_row_form_one_unit(seed, copy_count):
    rng = np.random.default_rng(seed)
    originals = rng.permutation(30 * copy_count) % 30
    units = find_units([rng.normal(size=(30, width))[originals] for width in (3, 2)])
    assert units.count == 30
    assert len(set(zip(units.indices, originals, strict=True))) == 30


def test_equal_rows_of_a_contingency_table_are_independent():
    rng = np.random.default_rng(0)
    assert find_units([np.eye(10)[rng.integers(10, size=600)] for _ in "xy"]).kind == "rows"


@pytest.mark.parametrize("coefficient", [0.6, 0.9, 1.0])
def test_serial_dependence_needs_two_views(coefficient):
    rng = np.random.default_rng(0)
    x, y = (sample_autoregression(rng, coefficient, (200, 6)) for _ in "xy")
    units = find_units([x, y])
    assert units.kind == "blocks of consecutive rows"
    assert (np.diff(units.assign_folds(5, rng.permutation(200))) >= 0).all()
    assert find_units([x, rng.permutation(y)]).kind == "rows"


@pytest.mark.parametrize("class_size", [20, 50])
def test_rows_sorted_by_class_are_independent(class_size):
    rng = np.random.default_rng(0)
    views = [rng.normal(size=(4, 30)).repeat(class_size, 0) for _ in "xy"]
    views = [view + rng.normal(size=view.shape) for view in views]
    assert find_units(views).kind == "rows"
    assert covary.CCA(3).fit(views).summary().n_suggested == 3


def test_groups_that_share_a_copied_row_are_merged():
    views = [np.random.default_rng(width).normal(size=(60, width)) for width in (3, 2)]
    for view in views:
        view[59] = view[0]
    units = find_units(views, np.arange(60) // 3)
    assert (units.count, units.labels[0]) == (19, units.labels[59])


def test_the_effective_count_is_kishs():
    units = SamplingUnits(np.array([0, 0, 0, 1, 2]), "groups")
    assert units.compute_effective_count() == pytest.approx(25 / 11)
    assert units.compute_effective_count(np.array([1, 1, 1, 3, 3])) == pytest.approx(3)


@pytest.mark.parametrize("case", ["groups", "pairs", "copies", "many copies", "weights"])
def test_the_ridge_counts_units_and_not_rows(case):
    rng = np.random.default_rng(0)
    units = np.arange(9000 if case == "many copies" else 900) % 30
    views = [rng.normal(size=(30, width))[units] for width in (30, 25)]
    side, sample_weight = {"group": units} if case == "groups" else {}, None
    if "copies" not in case:
        views = [view + rng.normal(size=view.shape) for view in views]
    if case == "pairs":
        views[0][:435], views[1][465:] = np.nan, np.nan
    if case == "weights":
        sample_weight = np.where(np.arange(900) < 30, 1, 1e-6)
    model = covary.CCA(1, missing="impute" if case == "pairs" else "error")
    model.fit(covary.Views(views, side), sample_weight=sample_weight)
    assert min(model.ridge_.values()) > 0
    assert model.summary().n_suggested == 0


def test_a_ridge_that_helps_is_kept_above_three_rows_per_column():
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(3400, 20))
    views = [factors @ rng.normal(size=(20, 60)) + 5 * rng.normal(size=(3400, 60)) for _ in "xy"]
    train, test = [view[:400] for view in views], [view[400:] for view in views]
    automatic, textbook = (covary.CCA(20, ridge=ridge).fit(train) for ridge in ("auto", 0))
    assert automatic.correlations(test).sum() > 1.05 * textbook.correlations(test).sum()


def test_a_correlation_holds_within_a_few_sites():
    x, y, _ = make_two_factor_data(150)
    summary = covary.CCA(1).fit(covary.Views([x, y], {"group": np.arange(150) % 4})).summary()
    assert summary.n_suggested == 1
    assert "4 groups and the 150 rows in them" in summary


@pytest.mark.parametrize("model", [covary.CCA(1), covary.KCCA(1), covary.DCCA(1)], ids=repr)
def test_validation_must_not_share_rows_or_groups_with_training(model):
    views = covary.testing.sample_views(120)
    with pytest.raises(ValueError, match="3 of its 43 rows are also training rows"):
        model.fit(views[:80], validation=views[77:])
    grouped = covary.Views(views, {"group": [f"mouse{i // 3}" for i in range(120)]})
    with pytest.raises(ValueError, match=r"1 of its 40 rows share a group .* 'mouse26'"):
        model.fit(grouped[:80], validation=grouped[80:])


def test_discrete_rows_may_recur_in_validation():
    rng = np.random.default_rng(0)
    x = rng.integers(2, size=(400, 3)).astype(float)
    views = covary.Views([x, np.where(rng.random((400, 3)) < 0.2, 1 - x, x)])
    model = covary.CCA(1).fit(views[:300], validation=views[300:])
    assert_allclose(model.heldout_correlations_, model.correlations(views[300:]))


@pytest.mark.parametrize("name", ["groups", "Group", "confounders", "labels", "sample_weight"])
def test_a_misspelled_side_column_is_rejected(name):
    x, y, label = make_two_factor_data()
    with pytest.raises(ValueError, match=f"Nothing reads the side column '{name}'"):
        covary.CCA().fit(covary.Views([x, y], {name: label}))


def test_a_deferred_verdict_needs_no_data_later():
    x, y = (pd.DataFrame(view).to_numpy(copy=True) for view in make_two_factor_data(60)[:2])
    expected = covary.CCA(2, ridge=0.1).fit(x, y).summary()
    model, first_row = covary.CCA(2, ridge=0.1).fit(x, y), x[0].tobytes()
    x[:] = 0
    assert first_row not in pickle.dumps(model)
    assert model.summary() == expected
    assert expected.n_suggested


def test_few_distinct_rows_are_all_held_out_in_turn():
    views = [rows.repeat(11, 0) for rows in np.random.default_rng(0).normal(size=(2, 30, 50))]
    model = covary.KCCA(1, width=10.0).fit(views)
    assert model.converged_
    assert "On 30 distinct rows" in model.summary()
