from itertools import product

import numpy as np
import pytest
import torch
from cases import compute_dense_cca, make_two_factor_data
from numpy.testing import assert_allclose

import covary


@pytest.mark.parametrize(("n_views", "batch_size"), [(2, 2), (3, 3)])
def test_the_mean_over_every_possible_batch_is_the_populations_loss(n_views, batch_size):
    population = np.random.default_rng(0).normal(size=(n_views, 4, 2)).cumsum(0) + 1
    centred = population - population.mean(1, keepdims=True)
    cross_traces = [(f * g).mean(0).sum() for f, g in product(centred, centred) if (f != g).any()]
    second = np.mean([f.T @ f / 4 for f in population], axis=0)
    loss, codes = covary.as_loss("eckart_young"), torch.tensor(population)
    actual = [loss(*codes[:, list(rows)]) for rows in product(range(4), repeat=batch_size)]
    assert np.mean(actual) == pytest.approx(
        (second**2).sum() - 2 * np.mean(cross_traces), rel=1e-12
    )


def test_a_term_with_a_smaller_batch_corrects_for_its_own_rows():
    views = covary.testing.sample_views(40)
    optimizer_options = {"name": "stochastic", "epochs": 1, "holdout": 0}
    batch_sizes = []

    class RecordingObjective(covary.Objective):
        def build(self, layout):
            loss = covary.objectives.EckartYoung().build(layout)
            compute_statistics = loss.statistics
            loss.statistics = lambda batch: (
                batch_sizes.append(batch.n_pooled) or compute_statistics(batch)
            )
            return loss

    terms = [RecordingObjective(batch_size=5), RecordingObjective(batch_size=40)]
    covary.Model(2, encoders="linear", objective=terms, optimizer=optimizer_options).fit(views)
    assert batch_sizes == [5, 40]


def test_batches_of_four_rows_reach_the_canonical_correlations():
    x, y, _ = make_two_factor_data()
    optimizer_options = {"name": "stochastic", "batch_size": 4, "epochs": 8, "learning_rate": 0.02}
    model = covary.Model(
        2, encoders="linear", objective="eckart_young", optimizer=optimizer_options
    )
    model.set_params(random_state=0).fit([x, y])
    assert_allclose(model.correlations_, compute_dense_cca(x, y)[0][:2], atol=0.01)
