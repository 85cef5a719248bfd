import numpy as np
import pytest
from scipy.linalg import orthogonal_procrustes
from scipy.spatial.distance import pdist
from scipy.stats import ortho_group

import covary


def make_rotated_views(row_count, width=6):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(row_count, width)) * np.linspace(1, 4, width) + 5
    return x, x @ ortho_group.rvs(width, random_state=0) + 0.5 * rng.normal(size=x.shape)


def test_rotation_and_codes_match_scipy():
    x, y = make_rotated_views(80)
    expected, _ = orthogonal_procrustes(x - x.mean(0), y - y.mean(0))
    model = covary.Procrustes().fit(x, y)
    np.testing.assert_allclose(model.rotation_, expected, atol=1e-10)
    left, right = model.encode([x, y]).values()
    residuals = (x - x.mean(0)) @ expected - (y - y.mean(0))
    np.testing.assert_allclose(*np.linalg.norm([left - right, residuals], axis=2), atol=1e-10)
    np.testing.assert_allclose(pdist(left), pdist(x), atol=1e-10)


@pytest.mark.parametrize(
    ("row_count", "y_width", "n_components", "expected_count"),
    [(80, 30, 4, 4), (80, 12, None, 12), (20, 30, None, 19), (10, 30, None, 9)],
)
def test_fewer_components_are_the_leading_singular_vectors(
    row_count, y_width, n_components, expected_count
):
    x, y = make_rotated_views(row_count, 30)
    y = y[:, :y_width]
    left, _, right = np.linalg.svd((x - x.mean(0)).T @ (y - y.mean(0)))
    model = covary.Procrustes(n_components).fit([x, y])
    assert model.n_components_ == expected_count
    expected = left[:, :expected_count] @ right[:expected_count]
    np.testing.assert_allclose(model.rotation_, expected, atol=1e-8)


def test_partial_fit_gives_the_same_unscaled_codes():
    x, y = make_rotated_views(80)
    model = covary.Procrustes().partial_fit([x[:4], y[:4]]).partial_fit([x[4:], y[4:]])
    expected = covary.Procrustes().fit([x, y]).transform(x)
    np.testing.assert_allclose(model.transform(x), expected, atol=1e-8)


def test_three_views_are_refused():
    x, y = make_rotated_views(80)
    with pytest.raises(ValueError, match="takes 2 views, not 3"):
        covary.Procrustes().fit([x, y, x])
