import numpy as np
import pytest
from sklearn.svm import SVC

from covary_plugins.evaluations.hinge import fit_svm_path

pytestmark = pytest.mark.filterwarnings("error")


def compute_objective(plane, rows, signs, penalty):
    slack = 1 - signs * (rows @ plane[:-1] + plane[-1])
    return plane[:-1] @ plane[:-1] / 2 + penalty * slack.clip(0).sum()


@pytest.mark.parametrize(
    ("n_rows", "n_columns", "separation", "positive_fraction"),
    [(400, 5, 1, 0.5), (400, 5, 8, 0.5), (400, 3, 2, 0.05), (30, 80, 0.2, 0.5)],
    ids=["overlapping", "separable", "unbalanced", "wide"],
)
def test_the_objective_is_as_low_as_libsvms(n_rows, n_columns, separation, positive_fraction):
    signs = np.where(np.arange(n_rows) < positive_fraction * n_rows, 1.0, -1.0)
    noise = np.random.default_rng(0).standard_normal((n_rows, n_columns))
    rows = noise + separation * signs[:, None] / 2
    shift = 3  # only b may change with it, which it would not if b were penalised
    penalties = [1e-3, 0.1, 1, 30]
    for penalty, plane in zip(penalties, fit_svm_path(rows + shift, signs, penalties), strict=True):
        oracle = SVC(kernel="linear", C=penalty, tol=1e-6).fit(rows, signs)
        oracle_objective = compute_objective(
            np.append(oracle.coef_, oracle.intercept_), rows, signs, penalty
        )
        assert compute_objective(plane, rows + shift, signs, penalty) <= oracle_objective * (
            1 + 1e-5
        )
        np.testing.assert_allclose(plane[:-1], oracle.coef_[0], atol=1e-2)


def test_two_points_give_their_perpendicular_bisector():
    planes = fit_svm_path(np.array([[3.0, 1.0], [7.0, 1.0]]), np.array([-1.0, 1.0]), [100])
    np.testing.assert_allclose(planes, [[0.5, 0, -2.5]], atol=1e-4)


def test_classes_with_identical_rows_predict_the_majority_class():
    rows = np.tile(np.random.default_rng(0).standard_normal((60, 2)), (3, 1))
    planes = fit_svm_path(rows, np.repeat([1.0, -1.0, -1.0], 60), [1e-3, 1, 30])
    np.testing.assert_allclose(planes, [[0, 0, -1]] * 3, atol=1e-4)
