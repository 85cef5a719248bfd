from itertools import combinations

import numpy as np
import pytest
import torch
from cases import compute_pearson, make_tied_correlation_data, make_two_factor_data

import covary

CODES = np.random.default_rng(0).normal(size=(3, 50, 4)).cumsum(0) + 5


def compute_loss(*codes, **options):
    chunk = {f"view{index}": torch.tensor(view) for index, view in enumerate(codes)}
    return covary.objectives.Correlation(**options).loss(covary.Moments.of([(chunk, None)])).item()


def test_the_loss_is_the_dense_formula():
    f, g = CODES[:2] - CODES[:2].mean(1, keepdims=True)
    expected = -((f * g).mean(0) / np.sqrt((f.var(0) + 0.1) * (g.var(0) + 0.3))).sum()
    assert compute_loss(*CODES[:2], ridge=[0.1, 0.3]) == pytest.approx(expected, rel=1e-12)


def test_many_views_give_the_mean_over_pairs():
    expected = -np.mean([compute_pearson(f, g).sum() for f, g in combinations(CODES, 2)])
    assert compute_loss(*CODES, ridge=0) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("scale", [1e-4, 1, 30])
def test_loss_equals_cca_on_uncorrelated_components_at_any_scale(scale):
    f, g = make_tied_correlation_data()
    assert compute_loss(scale * f, g) == pytest.approx(-2.4, rel=1e-5)


def test_correlation_alone_duplicates_the_first_canonical_pair():
    views = list(make_two_factor_data()[:2])
    model = covary.Model(2, encoders="linear", objective="correlation", optimizer="lbfgs")
    model.set_params(head=None, random_state=0).fit(views)
    np.testing.assert_allclose(model.correlations_, covary.CCA().fit(views).correlations_[0], 1e-4)
