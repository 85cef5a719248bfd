"""Missing entries in models that remove confounds."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import covary


def mask_entries(arrays, rng):
    """Remove 70% of the entries from the same third of the rows of every view."""
    is_incomplete = rng.random((len(arrays[0]), 1)) < 1 / 3
    return [np.where(is_incomplete & (rng.random(a.shape) < 0.7), np.nan, a) for a in arrays]


def make_confounded_noise(n_rows, widths):
    rng = np.random.default_rng(0)
    age = rng.normal(size=(n_rows, 1))
    arrays = [3 * age + rng.normal(size=(n_rows, width)) for width in widths]
    return mask_entries(arrays, rng), age


@pytest.mark.parametrize("method", [covary.CCA, covary.PLS, covary.RobustCCA])
@pytest.mark.parametrize(("n_rows", "widths"), [(400, (6, 5)), (80, (60, 50))])
def test_entries_missing_in_the_same_rows_do_not_restore_a_confound(method, n_rows, widths):
    arrays, age = make_confounded_noise(2 * n_rows, widths)
    views = covary.Views(arrays, {"confounds": age})
    model = method(1, missing="impute").fit(views[:n_rows])
    assert model.summary().n_suggested == 0
    assert abs(model.correlations(views[n_rows:])[0]) < 3 / n_rows**0.5


def test_a_missing_entry_is_its_columns_regression_on_the_confounds(tmp_path):
    arrays, age = make_confounded_noise(200, (4, 3))
    is_paired = ~np.any([np.isnan(array).all(1) for array in arrays], axis=0)
    arrays, age = [array[is_paired] for array in arrays], age[is_paired]
    design, weights = np.c_[age, age**2, np.ones(len(age))], np.linspace(1, 3, len(age))
    filled = [array.copy() for array in arrays]
    for column in (column for array in filled for column in array.T):
        mask, roots = np.isnan(column), weights**0.5 * ~np.isnan(column)
        solution = np.linalg.lstsq(design * roots[:, None], np.nan_to_num(column) * roots)[0]
        column[mask] = design[mask] @ solution
    views, completed = (covary.Views(a, {"confounds": design}) for a in (arrays, filled))
    covary.CCA(2, missing="impute").fit(views, sample_weight=weights).save(tmp_path / "m")
    expected = covary.CCA(2).fit(completed, sample_weight=weights).transform(completed)
    assert_allclose(abs(covary.load(tmp_path / "m").transform(views)), abs(expected), atol=1e-8)


def test_a_new_study_is_imputed_from_its_own_means():
    rng, study = np.random.default_rng(0), np.arange(600) // 150
    arrays = [rng.normal(size=(600, 5)) + 20 * rng.normal(size=(4, 5))[study] for _ in range(2)]
    views = covary.Views(mask_entries(arrays, rng), {"center_within": study})
    model = covary.CCA(1, missing="impute").fit(views[:450], validation=views[450:])
    codes = model.encode(views[450:])
    assert all(np.nanstd(block) < 1.3 for block in codes.values())
    assert abs(model.correlations(views[450:])[0]) < 0.25
    assert_allclose(model.heldout_correlations_, model.correlations(views[450:]))
