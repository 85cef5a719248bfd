import numpy as np
import pandas as pd
import pytest
import torch
from cases import assert_same_codes, compute_dense_cca, make_two_factor_data, standardize
from numpy.testing import assert_allclose
from sklearn.cross_decomposition import PLSCanonical
from sklearn.linear_model import ElasticNet

import covary
from covary_plugins.objectives.subset_selection import solve_subset_weights
from covary_plugins.objectives.thresholding import CovarianceFactor

parametrize_penalties = pytest.mark.parametrize("penalty", ["pmd", "elastic_net"])
parametrize_shapes = pytest.mark.parametrize("shape", [(300, (30, 20)), (60, (400, 150))])


def make_sparse_factor_views(n_rows, widths, counts=(10, 5, 5), strengths=(1.5, 1.1), seed=0):
    """Return views in which factor k loads on the k-th block of `count` columns of each view."""
    rng = np.random.default_rng(seed)
    factors, views = rng.normal(size=(n_rows, len(strengths))) * strengths, []
    for width, count in zip(widths, counts, strict=False):
        view, signal = rng.normal(size=(n_rows, width)), np.repeat(factors, count, axis=1)
        view[:, : signal.shape[1]] += signal * rng.choice([-1, 1], signal.shape[1])
        views.append(standardize(view))
    return views


def get_supports(model):
    return [[np.flatnonzero(w).tolist() for w in view.T] for view in model.weights_.values()]


def make_expected_supports(counts, n_factors=2):
    return [[list(range(k * c, (k + 1) * c)) for k in range(n_factors)] for c in counts]


def normalize(vector):
    return vector / np.linalg.norm(vector, axis=0)


def soft_threshold(values, count):
    return np.sign(values) * np.maximum(abs(values) - np.sort(abs(values))[-count - 1], 0)


@parametrize_penalties
@pytest.mark.parametrize(
    ("n_rows", "widths"), [(1000, (40, 30)), (150, (2000, 300)), (200, (60, 40, 30))]
)
def test_a_planted_support_is_found(penalty, n_rows, widths):
    counts = [10, 5, 5][: len(widths)]
    model = covary.SparseCCA(2, n_variables=counts, penalty=penalty).fit(
        make_sparse_factor_views(n_rows, widths)
    )
    assert get_supports(model) == make_expected_supports(counts)
    assert model.converged_


@parametrize_penalties
def test_each_views_count_is_found_on_held_out_rows(penalty):
    model = covary.SparseCCA(2, penalty=penalty).fit(
        make_sparse_factor_views(200, (300, 100), strengths=(1.2, 0.9))
    )
    assert model.n_variables_ == {"view0": 10, "view1": 5}
    assert model.summary().n_suggested == 2


@pytest.mark.parametrize("n_variables", ["auto", 10])
@pytest.mark.parametrize(
    ("n_rows", "widths", "strength"),
    [(200, (30, 30), 3), (500, (20, 40), 10), (300, (20, 30, 25), 5)],
)
def test_a_strong_factor_of_each_view_does_not_mask_the_shared_one(
    n_rows, widths, strength, n_variables
):
    rng = np.random.default_rng(1)
    views = [
        view + strength * rng.normal(size=(len(view), 1)) * rng.normal(size=view.shape[1])
        for view in make_sparse_factor_views(n_rows + 1000, widths, (3, 3, 3), strengths=[1.0])
    ]
    train, test = [view[:n_rows] for view in views], [view[n_rows:] for view in views]
    model = covary.SparseCCA(1, n_variables=n_variables).fit(train)
    assert model.correlations(test)[0] > covary.MCCA(1).fit(train).correlations(test)[0] - 0.03
    assert all(abs(weights).argmax() < 3 for weights in model.weights_.values())
    assert model.summary().n_suggested == 1


@pytest.mark.parametrize("strength", [3, 10])
def test_a_strong_factor_of_each_view_does_not_mask_the_shared_one_from_the_elastic_net(strength):
    rng = np.random.default_rng(1)
    views = [
        view + strength * rng.normal(size=(len(view), 1)) * rng.normal(size=view.shape[1])
        for view in make_sparse_factor_views(1300, (20, 20), (3, 3), strengths=[1.0])
    ]
    train, test = [view[:300] for view in views], [view[300:] for view in views]
    model = covary.SparseCCA(1, penalty="elastic_net").fit(train)
    assert model.correlations(test)[0] > covary.CCA(1).fit(train).correlations(test)[0] - 0.03


def test_l0_finds_planted_supports_and_solves_cca_on_them():
    views = make_sparse_factor_views(5000, (40, 30))
    model = covary.SparseCCA(2, n_variables=[10, 5], penalty="l0").fit(views)
    assert get_supports(model) == make_expected_supports((10, 5))
    expected = compute_dense_cca(views[0][:, :10], views[1][:, :5])[0][0]
    assert_allclose(model.correlations_[0], expected, atol=1e-6)


def test_an_extra_component_neither_splits_the_factor_nor_validates():
    model = covary.SparseCCA(2).fit(
        make_sparse_factor_views(200, (300, 100), (20, 10), strengths=[1.0])
    )
    assert [view[0] for view in get_supports(model)] == [
        view[0] for view in make_expected_supports((20, 10))
    ]
    assert model.summary().n_suggested == 1


@parametrize_shapes
def test_pmd_ends_at_wittens_fixed_point(shape):
    x, y = make_sparse_factor_views(*shape)
    u, v = map(normalize, covary.SparseCCA(2, n_variables=[14, 3]).fit([x, y]).weights_.values())
    for (a, weights), (b, other_weights), count in (((x, u), (y, v), 14), ((y, v), (x, u), 3)):
        assert_allclose(
            weights[:, 0],
            normalize(soft_threshold(a.T @ b @ other_weights[:, 0], count)),
            atol=1e-6,
        )
        first, second = normalize(a @ weights[:, :1]), normalize(b @ other_weights[:, :1])
        cross = (a - first @ first.T @ a).T @ (b - second @ second.T @ b)
        assert_allclose(
            weights[:, 1], normalize(soft_threshold(cross @ other_weights[:, 1], count)), atol=1e-6
        )


@parametrize_shapes
def test_the_elastic_net_is_scikit_learns(shape):
    x, y = make_sparse_factor_views(*shape)
    model = covary.SparseCCA(1, n_variables=[14, 7], penalty="elastic_net", l2=0.2).fit([x, y])
    u, v = (w[:, 0] for w in model.weights_.values())
    for rows, weights, target in ((x, u, y @ v), (y, v, x @ u)):
        # On the support Xᵀt/N = c·(C + l2)w + λ·sign(w), which gives λ.
        support, gradient = weights != 0, rows.T @ (rows @ weights) / len(x) + 0.2 * weights
        design = np.c_[gradient, np.sign(weights)][support]
        l1 = np.linalg.lstsq(design, (rows.T @ target / len(x))[support])[0][1]
        net = ElasticNet(l1 + 0.2, l1_ratio=l1 / (l1 + 0.2), tol=1e-12).fit(rows, target)
        assert_allclose(normalize(weights), normalize(net.coef_), atol=1e-6)


def test_with_every_variable_the_penalties_give_pls_and_cca():
    x, y = map(standardize, make_two_factor_data()[:2])
    pmd = covary.SparseCCA(2, n_variables=[5, 4]).fit([x, y])
    expected = PLSCanonical(2, algorithm="svd").fit(x, y).x_weights_
    assert_allclose(abs(normalize(pmd.weights_["view0"])), abs(expected), atol=1e-6)
    net = covary.SparseCCA(2, n_variables=[5, 4], penalty="elastic_net", l2=1e-6).fit([x, y])
    assert_allclose(net.correlations_, compute_dense_cca(x, y)[0][:2], atol=1e-5)


@parametrize_penalties
def test_wide_views_ignore_the_order_of_rows_and_columns(penalty):
    (x, y), rng = make_sparse_factor_views(50, (1500, 15)), np.random.default_rng(1)
    rows, columns = rng.permutation(50), rng.permutation(1500)
    reference = covary.SparseCCA(2, penalty=penalty).fit([x, y])
    model = covary.SparseCCA(2, penalty=penalty).fit([x[rows][:, columns], y[rows]])
    assert_same_codes(reference, [x, y], model, [x[:, columns], y])


def test_copies_of_a_column_are_kept_together():
    x, y, _ = make_two_factor_data()
    reference = covary.SparseCCA(1, n_variables=1).fit([x, y])
    doubled = covary.SparseCCA(1, n_variables=1).fit([np.c_[x, x], y])
    assert doubled.n_variables_ == {"view0": 2, "view1": 1}
    assert_allclose(doubled.correlations_, reference.correlations_)


def test_errors_suggest_valid_options():
    views = dict(zip("ab", make_two_factor_data(), strict=False))
    with pytest.raises(ValueError, match="more than the 4 columns of the view 'b'"):
        covary.SparseCCA(n_variables=5).fit(views)
    with pytest.raises(ValueError, match="penalty='elastic_net'"):
        covary.SparseCCA(l2=0.1).fit(views)


@parametrize_penalties
def test_a_few_genes_and_lipids_tell_the_genotypes_of_nutrimouse_apart(penalty, data_directory):
    gene, lipid, genotype = (
        pd.read_csv(data_directory / "nutrimouse" / f"{name}.csv")
        for name in ("gene", "lipid", "genotype")
    )
    model = covary.SparseCCA(2, n_variables=[10, 5], penalty=penalty).fit([gene, lipid])
    assert [(w != 0).sum().tolist() for w in model.weights_.values()] == [[10, 10], [5, 5]]
    explained = (
        compute_dense_cca(model.transform(gene), (genotype == "wt").to_numpy(float))[0][0] ** 2
    )
    assert explained > 0.5  # chance is 2 / 39
    assert covary.SparseCCA(2, penalty=penalty).fit([gene, lipid]).summary().n_suggested == 2


def test_l0_gives_zero_weights_where_no_variance_is_left():
    column = torch.tensor([[1.0], [0.0]], dtype=torch.float64)
    data = CovarianceFactor([column, column], column.new_ones(2), column.new_zeros(1, 2))
    for weights in solve_subset_weights(data, [(1, 1)], n_components=2, row_count=10):
        assert (weights[0, 0] != 0).tolist() == [True, False]
