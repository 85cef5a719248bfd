import numpy as np
import pytest
import torch
from cases import compute_dense_cca, standardize
from numpy.testing import assert_allclose
from scipy.stats import kurtosis
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import KernelCenterer

import covary
from covary.testing import sample_views

THREE_VIEWS = sample_views(150, (5, 4, 3))


@pytest.mark.parametrize(("deep", "linear"), [("DMCCA", "MCCA"), ("DGCCA", "GCCA")])
def test_linear_networks_reach_the_closed_form(deep, linear):
    model = getattr(covary, deep)(2, encoders="linear", optimizer="lbfgs", random_state=0)
    assert_allclose(
        model.fit_transform(THREE_VIEWS),
        getattr(covary, linear)(2).fit_transform(THREE_VIEWS),
        atol=0.01,
    )


@pytest.mark.parametrize("rank", [None, 150])
def test_kgcca_regresses_the_top_eigenvectors_of_the_summed_smoothers(rank):
    views = [standardize(view) for view in THREE_VIEWS.values()]
    kernels = [KernelCenterer().fit_transform(rbf_kernel(view, gamma=1 / 8)) for view in views]
    smoothers = [np.linalg.solve(k + 150 * 0.01 * np.eye(150), k) for k in kernels]
    shared = np.linalg.eigh(sum(smoothers))[1][:, :-3:-1]
    actual = covary.KGCCA(2, width=2.0, ridge=0.01, rank=rank).fit(views).encode(views)
    for smoother, codes in zip(smoothers, actual.values(), strict=True):
        assert_allclose(abs(codes), abs(standardize(smoother @ shared)), atol=1e-5)


def test_heavy_tails_of_two_views_is_mardias_kurtosis_scaled():
    rows = THREE_VIEWS["view0"] - THREE_VIEWS["view0"].mean(0)
    distances = (rows @ np.linalg.inv(np.cov(rows.T, bias=True)) * rows).sum(1)
    actual = covary.as_loss("heavy_tails")(torch.tensor(rows), torch.tensor(3 * rows + 1))
    assert actual.item() == pytest.approx((distances**2).mean() / (5 + 15), rel=1e-4)


def test_dtcca_codes_are_heavy_tailed_only_without_the_penalty():
    shared, *noise = np.random.default_rng(0).normal(size=(4, 300, 1))
    views, kurtoses = [shared + error / 4 for error in noise], []
    optimizer_options = {"epochs": 60, "learning_rate": 0.03, "warmup": None, "holdout": 0}
    for options in ({}, {"tail_weight": 0}):
        model = covary.DTCCA(
            1, encoders={"name": "mlp", "hidden": [16]}, optimizer=optimizer_options
        )
        codes = model.set_params(random_state=0, **options).fit_transform(views)
        kurtoses.append(kurtosis(codes).max())
        assert options or model.correlations_[0] > 0.7
    assert kurtoses[0] < 10 < kurtoses[1]  # 10 is the kurtosis of a code that picks one row in 15


def test_vcca_keeps_a_weak_factor_where_too_much_fixed_noise_collapses():
    shared, a, b = np.random.default_rng(0).normal(size=(3, 400, 1))
    views, code_stds = [shared + a, shared + b], []
    for noise in ("auto", 1.5):
        model = covary.VCCA(1, noise=noise, encoders="linear", optimizer="lbfgs", random_state=0)
        code_stds.append(model.fit_transform(views).std())
        if noise == "auto":  # the model holds the true density, so the bound can reach it
            rho = compute_dense_cca(*views)[0][0]
            expected = -np.log(2 * np.pi * np.e) - np.log(1 - rho**2) / 2
            assert model.score(views) == pytest.approx(expected, abs=0.03)
    assert code_stds[0] > 0.5 > 0.15 > code_stds[1]


def test_private_codes_recover_view_specific_factors():
    rng = np.random.default_rng(0)
    shared, *private_factors = rng.normal(size=(3, 400, 1))
    views = [
        np.c_[shared, 2 * h] @ rng.normal(size=(2, 6)) + rng.normal(size=(400, 6)) / 5
        for h in private_factors
    ]
    model = covary.VCCA(1, n_private=1, encoders="linear", optimizer="lbfgs", random_state=0)
    actual = [model.fit_transform(views), *model.encode_private(views).values()]
    for codes, truth in zip(actual, [shared, *private_factors], strict=True):
        assert compute_dense_cca(codes, truth)[0][0] > 0.95
    with pytest.raises(ValueError, match="no private codes"):
        model.set_params(n_private=0, optimizer={"epochs": 1}).fit(views).encode_private(views)
