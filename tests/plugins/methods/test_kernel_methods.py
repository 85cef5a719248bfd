import numpy as np
import pytest
from cases import assert_same_codes, compute_pearson, make_two_factor_data, standardize
from numpy.testing import assert_allclose
from sklearn.metrics.pairwise import laplacian_kernel, polynomial_kernel, rbf_kernel
from sklearn.preprocessing import KernelCenterer

import covary

X, Y = map(standardize, make_two_factor_data(150)[:2])
NEW_ROWS = np.random.default_rng(1).normal(size=(20, 5))
KERNELS = [
    ("rbf", lambda a, b: rbf_kernel(a, b, gamma=1 / (2 * 2.0**2))),
    ("polynomial", polynomial_kernel),
    (laplacian_kernel, laplacian_kernel),
]


@pytest.mark.parametrize(("kernel", "function"), KERNELS)
def test_kcca_solves_its_eigenproblem_and_transforms_new_rows(kernel, function):
    ridge, centerer = 0.01, KernelCenterer().fit(function(X, X))
    kx, ky = centerer.transform(function(X, X)), KernelCenterer().fit_transform(function(Y, Y))
    shift = len(X) * ridge * np.eye(len(X))
    values, vectors = np.linalg.eig(
        np.linalg.solve(kx + shift, ky) @ np.linalg.solve(ky + shift, kx)
    )
    a = vectors[:, np.argsort(-values.real)[:2]].real
    expected = compute_pearson(kx @ a, ky @ np.linalg.solve(ky + shift, kx @ a))
    order = np.argsort(-expected)

    model = covary.KCCA(2, kernel=kernel, width=2.0, ridge=ridge).fit(X, Y)
    assert_allclose(model.correlations_, expected[order], atol=1e-8)
    codes = centerer.transform(function(NEW_ROWS, X)) @ a[:, order] / (kx @ a[:, order]).std(0)
    assert_allclose(abs(model.transform(NEW_ROWS)), abs(codes), atol=1e-6)


@pytest.mark.parametrize("ridge", [0, 0.1])
def test_a_linear_kernel_is_cca(ridge):
    model = covary.KCCA(3, kernel="linear", ridge=ridge).fit(X, Y)
    assert_same_codes(covary.CCA(3, ridge=ridge).fit(X, Y), [NEW_ROWS], model, [NEW_ROWS])


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_precomputed_kernel_is_its_function(dtype):
    function = KERNELS[0][1]
    model = covary.KCCA(2, kernel=["precomputed", "rbf"], width=2.0, ridge=0.01)
    model.fit(function(X, X).astype(dtype), Y)
    direct = covary.KCCA(2, width=2.0, ridge=0.01).fit(X, Y)
    assert_allclose(
        abs(model.transform(function(NEW_ROWS, X))), abs(direct.transform(NEW_ROWS)), atol=1e-5
    )


@pytest.mark.parametrize(
    ("options", "view", "message"),
    [
        ({"kernel": "precomputed"}, X, "must be square"),
        ({"kernel": "precomputed"}, 1 - rbf_kernel(X), "similarities, not distances"),
        ({"kernel": "precomputed"}, rbf_kernel(X)[::-1], "not symmetric"),
        ({"kernel": lambda a, b: np.sum(a * b)}, X, "takes matrices"),
        ({"kernel": "gauss"}, X, "kernel='gauss'"),
        ({"width": 0}, X, "width=0"),
    ],
)
def test_bad_kernels_are_refused(options, view, message):
    with pytest.raises(ValueError, match=message):
        covary.KCCA(**options).fit(view, view)


def test_full_rank_nystrom_is_exact_and_approximations_approach_it():
    options = {"n_components": 2, "width": 2.0, "ridge": 0.01}
    exact = covary.KCCA(**options).fit(X, Y)
    assert_same_codes(exact, [NEW_ROWS], covary.NKCCA(rank=150, **options).fit(X, Y), [NEW_ROWS])
    for method, ranks in ((covary.NKCCA, (10, 40, 140)), (covary.FKCCA, (30, 500, 20_000))):
        fits = [method(rank=rank, **options).fit(X, Y) for rank in ranks]
        errors = [
            abs(abs(fit.transform(NEW_ROWS)) - abs(exact.transform(NEW_ROWS))).mean()
            for fit in fits
        ]
        assert errors[0] > errors[1] > errors[2]
        assert errors[2] < 0.03


@pytest.mark.parametrize("method", [covary.KCCA, covary.NKCCA, covary.FKCCA])
def test_defaults_find_a_relation_that_cca_cannot(method):
    rng = np.random.default_rng(0)
    x = rng.uniform(-3, 3, size=(700, 2))
    y = np.c_[np.cos(3 * x[:, 0]), rng.normal(size=700)] + 0.1 * rng.normal(size=(700, 2))
    model = method(1).fit(x[:400], y[:400])
    assert model.score(x[400:], y[400:]) > 0.9
    assert covary.CCA(1).fit(x[:400], y[:400]).score(x[400:], y[400:]) < 0.2
    assert model.width_["view0"] < 1  # well below the median distance of about 1.8


def test_an_exact_kernel_beyond_memory_is_refused_before_a_row_is_read():
    unread = np.broadcast_to(np.nan, (2_000_000, 3))
    with pytest.raises(ValueError, match=r"2,000,000 rows would need about .* GB.*NKCCA"):
        covary.KCCA().fit(unread, unread)
