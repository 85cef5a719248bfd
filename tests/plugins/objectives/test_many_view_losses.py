"""`mcca`, `maxvar` and `tensor` as losses for trained encoders."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from cases import make_tied_correlation_data
from scipy.linalg import block_diag, eigh, fractional_matrix_power

import covary
from covary.testing import sample_views

parametrize_objectives = pytest.mark.parametrize("name", ["mcca", "maxvar", "tensor"])
CODES = list(np.random.default_rng(0).exponential(size=(3, 60, 4)).cumsum(0) + 5)
CENTRED = [codes - codes.mean(0) for codes in CODES]


def compute_loss(name, codes, n_components, **options):
    codes = {f"view{index}": torch.as_tensor(view) for index, view in enumerate(codes)}
    widths = {view: rows.shape[1] for view, rows in codes.items()}
    layout = SimpleNamespace(n_components=n_components, widths=widths, encoders={})
    return covary.Objective.parse({"name": name, **options}).build(layout)(covary.Batch(codes))


def test_mcca_is_the_generalised_eigenproblem():
    joint = np.cov(np.hstack(CODES).T, ddof=0)
    within_view = block_diag(*(z.T @ z / 60 for z in CENTRED))
    expected = -eigh(joint - within_view, within_view + 0.3 * np.eye(12))[0][-2:].sum() / 2
    assert compute_loss("mcca", CODES, 2, ridge=0.3).item() == pytest.approx(expected, rel=1e-10)


def test_maxvar_is_the_spectrum_of_the_summed_projections():
    total = sum(z @ np.linalg.solve(z.T @ z + 60 * 0.3 * np.eye(4), z.T) for z in CENTRED)
    expected = -(np.linalg.eigvalsh(total)[-2:] - 1).sum() / 2
    assert compute_loss("maxvar", CODES, 2, ridge=0.3).item() == pytest.approx(expected, rel=1e-10)


def test_tensor_is_the_norm_of_the_dense_unfoldings():
    whitened = [z @ fractional_matrix_power(z.T @ z / 60 + 0.3 * np.eye(4), -0.5) for z in CENTRED]
    tensor = np.einsum("na,nb,nc->abc", *whitened) / 60
    spectra = np.linalg.svdvals([np.moveaxis(tensor, m, 0).reshape(4, 16) for m in range(3)])
    expected = -spectra[:, :2].sum(1).mean()
    assert compute_loss("tensor", CODES, 2, ridge=0.3).item() == pytest.approx(expected, rel=1e-10)


@parametrize_objectives
@pytest.mark.parametrize("scale", [1e-4, 1, 30])
def test_two_views_give_the_cca_loss_and_a_finite_gradient_at_ties(name, scale):
    codes = [
        torch.tensor(scale * view, requires_grad=True) for view in make_tied_correlation_data()
    ]
    value = compute_loss(name, codes, 4)
    assert value.item() == pytest.approx(-2.4, rel=1e-5)
    assert all(gradient.isfinite().all() for gradient in torch.autograd.grad(value, codes))


@parametrize_objectives
def test_components_beyond_the_rank_are_ignored(name):
    x, y = CODES[0][:, 0], CODES[1][:, 0]
    value = compute_loss(name, [x[:, None], y[:, None]], 2, ridge=0)
    assert value.item() == pytest.approx(-np.corrcoef(x, y)[0, 1])


@pytest.mark.parametrize("name", ["mcca", "maxvar"])
def test_training_linear_encoders_reaches_the_closed_form(name):
    views = sample_views(200, (5, 4, 3))
    model = covary.Model(2, encoders="linear", objective=name, optimizer="lbfgs", random_state=0)
    expected = covary.GCCA(2).fit(views).correlations_
    np.testing.assert_allclose(model.fit(views).correlations_, expected, atol=1e-3)


def test_training_on_the_tensor_finds_a_three_way_relation():
    x, y, z = np.random.default_rng(0).choice([-1.0, 1.0], size=(3, 400, 3))
    z[:, 0] = x[:, 0] * y[:, 0]
    model = covary.Model(1, encoders="linear", objective="tensor", optimizer="lbfgs")
    codes = model.set_params(random_state=0).fit([x, y, z]).encode([x, y, z])
    assert np.prod(list(codes.values()), axis=0).mean() > 0.95


def test_codes_too_wide_to_train_on_still_get_a_tensor_head():
    views = list(np.random.default_rng(0).exponential(size=(6, 100, 15)))
    optimizer = {"name": "stochastic", "epochs": 1}
    model = covary.Model(2, encoders={"name": "linear", "width": 15}, optimizer=optimizer)
    with pytest.raises(ValueError, match=r"16,777,216 entries.*head='tensor'"):
        model.set_params(objective="tensor").fit(views)
    model.set_params(objective="maxvar", head="tensor").fit(views)
    assert np.prod(list(model.encode(views).values()), axis=0).mean(0).min() > 0
