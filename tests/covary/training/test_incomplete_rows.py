"""Training on rows that lack whole views."""

from itertools import combinations

import numpy as np
import pytest
import torch
from cases import compute_dense_cca, compute_pearson
from numpy.testing import assert_allclose
from torch import nn
from torch.nn.utils import parameters_to_vector

import covary

COMPLETE = dict(covary.testing.sample_views(240, widths=(5, 4, 3)))
NAMES = list(COMPLETE)


def remove_views(views, patterns):
    """Give row i only the views whose indices are in `patterns[i % len(patterns)]`."""
    incomplete = {name: rows.copy() for name, rows in views.items()}
    for index, rows in enumerate(incomplete.values()):
        for offset, pattern in enumerate(patterns):
            if index not in pattern:
                rows[offset :: len(patterns)] = np.nan
    return incomplete


def get_mask(views, *names):
    return np.all([~np.isnan(views[name][:, 0]) for name in names], axis=0)


PAIRS_ONLY = remove_views(COMPLETE, [(0, 1), (0, 1), (0, 2), (1, 2)])
MIXED = remove_views(COMPLETE, [(0, 1, 2), (0, 1), (0, 2), (1, 2), (0,), (2,)])
TWO_VIEWS = remove_views({name: COMPLETE[name] for name in NAMES[:2]}, [(0, 1), (0,), (1,)])


class FinalLoss:
    """Records the loss over all rows, and its gradient at two chunk sizes."""

    def covary_train_end(self, run):
        problem, self.gradients = run.problem, []
        self.value = problem.evaluate(problem.rows, 1000)["loss"]
        for problem.chunk_size in (7, 1000):
            problem.network.zero_grad()
            problem.backward(problem.terms)
            self.gradients.append(parameters_to_vector(p.grad for p in problem.parameters()))


def make_model(objective, encoders="linear", **optimizer):
    optimizer = {"name": "stochastic", "epochs": 1, "holdout": 0} | optimizer
    parts = {"encoders": encoders, "objective": objective, "optimizer": optimizer}
    return covary.Model(2, **parts, missing="impute", random_state=0)


def fit_loss(objective, views, encoders="linear"):
    model = make_model(objective, encoders).fit(views, callbacks=[final := FinalLoss()])
    assert_allclose(*final.gradients, rtol=1e-3, atol=1e-5)
    return model, model.encode(views, head=False), final.value


class SquaredDistance(covary.RowObjective):
    def loss(self, *codes):
        return torch.stack([(f - g).square().sum(1) for f, g in combinations(codes, 2)]).mean(0)


class Product(covary.RowObjective):
    pairwise = False

    def loss(self, *codes):
        return torch.stack(codes).prod(0).sum(1)


def test_a_row_objective_uses_the_rows_of_each_pair():
    _, codes, loss = fit_loss(SquaredDistance(), MIXED)
    errors = [(codes[a] - codes[b])[get_mask(MIXED, a, b)] for a, b in combinations(NAMES, 2)]
    assert loss == pytest.approx(np.square(np.vstack(errors)).sum(1).mean(), rel=1e-5)


def test_a_loss_of_all_views_uses_the_complete_rows_or_is_refused():
    _, codes, loss = fit_loss(Product(), MIXED)
    products = np.prod(list(codes.values()), axis=0).sum(1)
    assert loss == pytest.approx(products[get_mask(MIXED, *NAMES)].mean(), rel=1e-5)
    with pytest.raises(ValueError, match="all the views that it compares, and 0 of the 240"):
        make_model("tensor").fit(PAIRS_ONLY)


class SquaredCorrelations(covary.MomentObjective):
    def loss(self, moments):
        whitened = covary.numerics.whiten(moments, dict.fromkeys(moments.views, 0.0))
        return -sum(whitened.covariance(*p).square().sum() for p in combinations(moments.views, 2))


def test_joint_moments_have_the_canonical_correlations_of_each_pairs_rows():
    _, codes, loss = fit_loss(SquaredCorrelations(), MIXED)
    correlations = [
        compute_dense_cca(*(codes[view][get_mask(MIXED, *pair)] for view in pair))[0]
        for pair in combinations(NAMES, 2)
    ]
    assert loss == pytest.approx(-np.square(correlations).sum(), rel=1e-4)


def test_a_pair_of_views_with_no_shared_row_is_linked_through_a_third():
    model = make_model("maxvar", epochs=60, learning_rate=0.1)
    model.fit(remove_views(COMPLETE, [(0, 1), (1, 2)]))
    assert_allclose(model.correlations(COMPLETE), covary.GCCA(2).fit(COMPLETE).correlations_, 0.05)


@pytest.mark.parametrize("kind", ["own", "split", "shared"])
def test_reconstruction_uses_every_row_that_has_the_view(kind):
    encoders = ["linear", None if kind == "split" else "linear"]
    objective = {"reconstruction": {"shared": kind == "shared"}}
    model, codes, loss = fit_loss(objective, TWO_VIEWS, encoders)
    codes = {v: np.where(get_mask(TWO_VIEWS, v)[:, None], z, np.nan) for v, z in codes.items()}
    expected = 0
    for view, decoder in zip(TWO_VIEWS, model.losses_["reconstruction"].decoders, strict=True):
        sources = [codes[view if kind == "own" else "view0"]]
        if kind == "shared":
            sources = [*codes.values(), np.nanmean(list(codes.values()), axis=0)]
        targets = (TWO_VIEWS[view] - np.nanmean(TWO_VIEWS[view], 0)) / np.nanstd(TWO_VIEWS[view], 0)
        decoded = decoder(torch.tensor(np.stack(sources)).float()).detach().numpy()
        expected += np.nanmean(np.square(decoded - targets).sum(2))
    assert loss == pytest.approx(expected, rel=1e-4)


def test_the_variational_bound_omits_the_views_that_a_row_lacks():
    model, _, loss = fit_loss({"variational": {"noise": 1.0}}, TWO_VIEWS, ["linear", None])
    elbo, network = model.losses_["variational"], model.fitted_.network
    rows = {v: network.scalers[v](torch.tensor(x)).float() for v, x in TWO_VIEWS.items()}
    rows = {view: x[get_mask(TWO_VIEWS, "view0")] for view, x in rows.items()}
    mean = network.encode("view0", rows["view0"])
    log_variance = elbo.spreads[0](mean) - 4
    bounds = (mean.square() + log_variance.expm1() - log_variance).sum(1) / 2
    for sign in (-1, 1):
        for decoder, x in zip(elbo.decoders, rows.values(), strict=True):
            errors = (decoder(mean + sign * (log_variance / 2).exp()) - x).square()
            bounds = bounds + (errors + np.log(2 * np.pi)).nansum(1) / 4
    assert loss == pytest.approx(bounds.mean().item(), rel=1e-4)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "optimizer",
    [
        {"epochs": 40, "learning_rate": 0.1},
        {"name": "lbfgs", "epochs": 20},
        {"name": "noi", "epochs": 20, "learning_rate": 0.05},
    ],
    ids=["stochastic", "lbfgs", "noi"],
)
def test_dgcca_learns_without_one_complete_row(optimizer):
    complete = dict(covary.testing.sample_views(1500, widths=(5, 4, 3)))
    views = remove_views(complete, [(0, 1), (0, 2), (1, 2)])
    model = covary.DGCCA(2, encoders="linear", optimizer=optimizer, random_state=0)
    model.set_params(missing="impute").fit(views)
    expected = covary.GCCA(2).fit(complete).correlations_
    assert_allclose(model.correlations(complete), expected, atol=0.02)
    assert_allclose(model.correlations(views), model.correlations_, atol=1e-5)
    assert (model.heldout_correlations_ > 0.6).all()


def test_the_head_is_cca_of_the_paired_rows_and_loadings_use_a_views_own():
    model = make_model(["cca", "reconstruction"], "mlp", epochs=5).fit(TWO_VIEWS)
    paired = {view: rows[get_mask(TWO_VIEWS, *TWO_VIEWS)] for view, rows in TWO_VIEWS.items()}
    expected = compute_dense_cca(*model.encode(paired, head=False).values())[0]
    assert_allclose(model.correlations_, expected, atol=1e-4)
    rows = TWO_VIEWS["view0"][get_mask(TWO_VIEWS, "view0")]
    codes = model.transform(rows)
    assert_allclose([codes.mean(0), codes.std(0)], [[0, 0], [1, 1]], atol=1e-5)
    assert_allclose(model.loadings_["view0"][:, 0], compute_pearson(rows, codes[:, :1]), atol=1e-5)


def test_no_component_holds_for_unrelated_views():
    noise = dict(zip(NAMES, np.random.default_rng(0).normal(size=(3, 600, 6)), strict=True))
    model = covary.DGCCA(2, missing="impute", optimizer={"epochs": 20}, random_state=0)
    model.fit(remove_views(noise, [(0, 1), (0, 2), (1, 2), (0,)]))
    assert not any(model.fitted_.verdict.holds)


def test_batch_norm_sees_only_the_rows_that_have_the_view():
    encoder = nn.Sequential(nn.BatchNorm1d(5, momentum=1.0), nn.Linear(5, 2))
    model = make_model(["cca", "reconstruction"], [encoder, "linear"]).fit(TWO_VIEWS)
    assert_allclose(model.encoders_["view0"][0][0].running_var, 160 / 159, rtol=1e-4)


def test_a_batch_without_paired_rows_still_trains_the_other_terms():
    views = remove_views({name: COMPLETE[name] for name in NAMES[:2]}, [(0, 1)] + [(0,), (1,)] * 3)
    for name in ("stochastic", "noi"):
        model = make_model(["cca", "reconstruction"], name=name, batch_size=24, epochs=5)
        errors = model.fit(views).history_["reconstruction"]
        assert errors.iloc[-1] < errors.iloc[0]
    with pytest.raises(ValueError, match="larger batch_size, of 21"):
        make_model(["cca", "reconstruction"], batch_size=10).fit(views)


def test_check_objective_fails_a_loss_that_ignores_the_masks_that_it_claims_to_read():
    class Unmasked(SquaredDistance):
        reads_present = True

    with pytest.raises(AssertionError, match="views that a row lacks"):
        covary.testing.check_objective(Unmasked)
