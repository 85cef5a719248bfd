"""Whichever way the shapes choose, the answer is that of the plain decomposition."""

import numpy as np
import pytest
from cases import assert_same_codes
from numpy.testing import assert_allclose
from scipy import sparse

import covary
from covary.testing import sample_views


@pytest.fixture
def iterating(monkeypatch):
    """Fits, by iteration at any size."""

    def fit(model, *args, **options):
        with monkeypatch.context() as patch:
            patch.setattr("covary.solvers.dispatch._MIN_ITERATIVE_SIZE", 0)
            patch.setattr("covary.solvers.dispatch._MAX_DIRECT_BYTES", 0)
            patch.setattr("covary.solvers.regressions.SKETCH_ROWS", 100)
            model.fit(*args, **options)
        assert "by iteration" in model.summary()
        assert model.converged_
        return model

    return fit


@pytest.mark.parametrize(
    ("method", "widths", "options"),
    [
        ("CCA", (400, 350), {"ridge": 1.0}),
        ("CCA", (400, 4), {"ridge": [0.1, 1e-3]}),
        ("CCA", (150, 120), {"ridge": 0.01}),
        ("MCCA", (400, 150, 3), {"ridge": 0.5}),
        ("GCCA", (400, 150, 3), {"ridge": 0.5}),
        ("KCCA", (5, 4), {"ridge": 1e-3, "width": 2.0}),
        ("KCCA", (5, 4), {"ridge": 1e-3, "kernel": "linear"}),
        ("NKCCA", (5, 4), {"ridge": 1e-4, "width": 2.0, "rank": 200}),
        ("FKCCA", (5, 4), {"ridge": 1e-4, "width": 2.0, "rank": [200, 500]}),
    ],
)
def test_iteration_gives_the_direct_solution(iterating, method, widths, options):
    views = sample_views(320, widths)
    train, weights = views[:300], np.random.default_rng(0).uniform(0.5, 2, 300)
    direct = getattr(covary, method)(3, **options).fit(train, sample_weight=weights)
    model = iterating(getattr(covary, method)(3, **options), train, sample_weight=weights)
    assert_allclose(model.correlations_, direct.correlations_, atol=1e-6)
    assert_same_codes(direct, views, model, views, atol=1e-4)


@pytest.mark.parametrize("explicit", [False, True])
@pytest.mark.parametrize("model", [covary.KCCA(2, width=2.0), covary.FKCCA(2, width=2.0, rank=300)])
def test_iteration_chooses_as_good_a_ridge(iterating, model, explicit, monkeypatch):
    monkeypatch.setattr("covary.solvers.dispatch._MIN_ITERATIVE_SIZE", 1000)
    views = sample_views(2000)
    train, validation, test = views[:750], views[750:950] if explicit else None, views[950:]
    direct = model.fit(train, validation=validation).score(test)
    assert iterating(model, train, validation=validation).score(test) > direct - 0.02
    assert_allclose(model.heldout_correlations_, model.correlations(test), atol=0.1)


def test_iteration_counts_the_possible_components(iterating):
    with pytest.raises(ValueError, match="at most 4"):
        iterating(covary.KCCA(5, kernel="linear", ridge=0.1), sample_views(100))


@pytest.mark.parametrize("method", [covary.NKCCA, covary.FKCCA])
def test_large_ranks_lose_little_in_float32(iterating, method, monkeypatch):
    views, options = sample_views(900, (12, 10)), {"ridge": 1e-4, "width": 4.0, "rank": 400}
    direct = method(2, **options).fit(views[:700])
    monkeypatch.setattr("covary.solvers.iterative.DOUBLE_ENTRIES", 0)
    monkeypatch.setattr("covary_plugins.encoders.feature_maps._LARGE_RANK", 0)
    model = iterating(method(2, **options), views[:700])
    assert_allclose(model.correlations(views[700:]), direct.correlations(views[700:]), atol=1e-3)


@pytest.mark.parametrize("weighted", [False, True])
def test_float32_products_are_mended_where_they_are_too_coarse(monkeypatch, weighted):
    x, y = sample_views(5000, (40, 30)).values()
    low_variance = x[:, 1] + 1e-4 * y[:, 0]  # only its difference from a neighbour tells about y
    x = np.c_[x + 1000, x[:, 0] + 1000, np.full(5000, 0.1), low_variance, x[:, 1], 1e-24 * y[:, 1]]
    views = [x.astype(np.float32), y.astype(np.float32)]
    weights = np.random.default_rng(0).uniform(size=5000) if weighted else None
    exact = covary.CCA(5).fit(views, sample_weight=weights)
    monkeypatch.setattr("covary.data.rows._LARGE_PRODUCT_FLOPS", 0)
    mixed = covary.CCA(5).fit(views, sample_weight=weights)
    assert_allclose(mixed.correlations(views), exact.correlations(views), atol=1e-6)
    # At this condition number, float64 moments are themselves 1e-6 from the codes' correlations.
    expected = exact.correlations(views, sample_weight=weights)
    assert_allclose(mixed.correlations_, expected, atol=1e-6)
    assert not np.array_equal(mixed.correlations_, exact.correlations_)


def three_way(n_rows, width):
    """The product of the views' first columns is positive, though no pair of them correlates."""
    views = np.random.default_rng(0).normal(size=(3, n_rows, width))
    views[2, :, 0] = np.sign(views[0, :, 0] * views[1, :, 0])
    return list(views)


@pytest.mark.parametrize("solver", ["joint", "power"])
@pytest.mark.parametrize("formed", [0, 10**6])
def test_tensor_methods_stream_to_the_solution_on_all_rows(monkeypatch, solver, formed):
    views = three_way(3000, 5)
    model = covary.Model(
        1,
        encoders="identity",
        objective={"tensor": {"ridge": 0.1, "solver": solver}},
        optimizer={"name": "als", "tolerance": 1e-12},
    )
    stored = model.fit(views).encode(views)
    monkeypatch.setattr("covary.solvers.whitening._MAX_STORED_ENTRIES", 10_000)
    monkeypatch.setattr("covary.data.arrays._MAX_CHUNK_ROWS", 700)
    monkeypatch.setattr(
        "covary_plugins.objectives.moment_tensor._STREAMED_ENTRIES_A_COLUMN", formed
    )
    for name, codes in model.fit(views).encode(views).items():
        assert_allclose(abs(codes), abs(stored[name]), atol=1e-5)


def test_the_summary_sees_a_relation_that_no_pair_shows():
    views = covary.Views(three_way(1000, 4))
    for validation in (None, views[800:]):
        table = covary.TCCA(1).fit(views[:800], validation=validation).summary().table
        assert abs(table["heldout"][0]) < 0.15
        assert table["holds"][0]


@pytest.mark.parametrize("offset", [0, 1e8])
def test_sparse_products_give_the_dense_result(monkeypatch, offset):
    x = sparse.random_array((4000, 150), density=0.01, rng=0).toarray()
    views = [x[:, :100].copy(), x[:, 100:] + x[:, :50]]
    views[0][:, 0] += offset
    dense = covary.CCA(3).fit(views)
    monkeypatch.setattr("covary.data.rows._LARGE_PRODUCT_FLOPS", 0)
    model = covary.CCA(3).fit([sparse.csr_array(view) for view in views])
    assert_same_codes(dense, views, model, views, atol=1e-6)


@pytest.mark.parametrize("method", [covary.CCA, covary.GCCA])
def test_a_rough_search_does_not_depend_on_the_order_of_rows(method):
    views = sample_views(200, (300, 250))
    fits = [method(3).fit(rows) for rows in (views, views[::-1])]
    assert_allclose(fits[0].heldout_correlations_, fits[1].heldout_correlations_, atol=1e-8)
