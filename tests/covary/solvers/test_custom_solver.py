"""The protocol for losses that find their own weights, through one that a user might write."""

import numpy as np
import pytest
import torch
from cases import assert_same_codes, compute_pearson, make_two_factor_data

import covary
from covary.solvers.protocols import Projection


class Screen(covary.Objective):
    """The leading singular vectors of the cross-covariance, among the strongest columns."""

    max_views = 2
    counts: tuple[int, ...] = (3,)
    by_rows: bool = False

    def build(self, layout):
        return Screened(self)


class Screened(covary.Loss, covary.capabilities.Preprocessor):
    def __init__(self, options):
        super().__init__()
        self.counts, self.n_candidates = options.counts, len(options.counts)
        self.needs_moments = not options.by_rows
        self.register_buffer("count", torch.tensor(self.counts[0]))

    def candidates(self, features, n_components):
        return (self.among(features, n_components, count) for count in self.counts)

    def choose(self, scores, errors):
        self.count.fill_(self.counts[best := int(scores.argmax())])
        return best

    def project(self, features, n_components):
        return self.among(features, n_components, int(self.count))

    def among(self, features, n_components, count):
        a, b = features.widths
        if self.needs_moments:
            cross = features.moments.covariance(a, b)
        else:
            x, y, weights = (
                features.materialize_view(a),
                features.materialize_view(b),
                features.normalized_weights,
            )
            cross = (x - weights @ x).T * weights @ y
        selected = cross.norm(dim=1).topk(count).indices
        left, _, right = torch.linalg.svd(cross[selected], full_matrices=False)
        weights = cross.new_zeros(len(cross), n_components).index_copy(
            0, selected, left[:, :n_components]
        )
        return Projection({a: weights, b: right[:n_components].T}, {}, covary.Result("screened"))

    def impute(self, view, rows):
        return rows.nan_to_num(1.0)


def make_screening_model(n_components=2, missing="error", **options):
    objective = Screen(**options)
    return covary.Model(n_components, encoders="identity", objective=objective, missing=missing)


def make_planted_views(n_rows, seed=0):
    """Two of 60 columns carry the signal."""
    rng = np.random.default_rng(seed)
    x, y = rng.normal(size=(n_rows, 60)), rng.normal(size=(n_rows, 3))
    y[:, 0] += 2 * (x[:, 0] + x[:, 1])
    return [x, y]


def test_zeros_stay_exact_and_the_components_get_the_usual_form():
    views = list(make_two_factor_data()[:2])
    model = make_screening_model().fit(views)
    assert (model.weights_["view0"] != 0).sum(0).tolist() == [3, 3]
    left, right = model.encode(views).values()
    np.testing.assert_allclose(left.std(0), 1)
    np.testing.assert_allclose(compute_pearson(left, right), model.correlations_)
    assert model.correlations_[0] > model.correlations_[1]
    assert "screened" in model.summary()
    covary.testing.check_objective(Screen())


@pytest.mark.parametrize("by_rows", [False, True])
def test_candidates_are_chosen_on_rows_that_they_did_not_see(by_rows, tmp_path):
    views, options = make_planted_views(80), {"counts": (60, 2, 1), "by_rows": by_rows}
    model = make_screening_model(1, **options).fit(views)
    assert np.flatnonzero(model.weights_["view0"]).tolist() == [0, 1]
    assert 0.8 < model.heldout_correlations_[0] < model.correlations_[0]
    shuffled = make_screening_model(1, **options).fit([view[::-1] for view in views])
    np.testing.assert_allclose(shuffled.heldout_correlations_, model.heldout_correlations_)
    model.save(tmp_path / "model")
    (loss,) = covary.load(tmp_path / "model", custom=[Screen]).losses_.values()
    assert loss.count == 2

    other = make_planted_views(50, seed=1)
    model = make_screening_model(1, **options).fit(views, validation=other)
    np.testing.assert_allclose(model.heldout_correlations_, model.correlations(other))


def test_weights_count_as_repeated_rows():
    views, times = list(make_two_factor_data()[:2]), np.arange(200) % 3
    weighted = make_screening_model(by_rows=True).fit(views, sample_weight=times)
    assert_same_codes(
        make_screening_model().fit([v.repeat(times, 0) for v in views]), views, weighted, views
    )


@pytest.mark.parametrize("by_rows", [False, True])
def test_more_components_than_the_ranks_allow_are_refused(by_rows):
    x, y, _ = make_two_factor_data()
    with pytest.raises(ValueError, match="at most 2 are possible"):
        make_screening_model(3, by_rows=by_rows).fit([x, np.tile(y[:, :2], 6)])


def test_a_loss_may_impute_missing_values():
    x, y, _ = make_two_factor_data()
    x[::7, 1] = np.nan
    model = make_screening_model(missing="impute", counts=(5,)).fit([x, y])
    filled = np.where(np.isnan(x), np.nanmean(x, 0) + np.nanstd(x, 0), x)
    np.testing.assert_allclose(model.transform(x), model.transform(filled))
    np.testing.assert_allclose(model.to_module()(torch.tensor(x)), model.transform(filled))
    np.testing.assert_allclose(model.correlations_, model.correlations([filled, y]))


class Trim(Screen):
    def build(self, layout):
        return Trimmed(self)


class Trimmed(Screened):
    def select_rows(self, features):
        return features.materialize_view("view0").abs().amax(1) < 5


def test_a_loss_may_screen_rows_out_of_the_whole_fit(tmp_path):
    x, y, _ = make_two_factor_data()
    x[0], x[1:3] = np.nan, 1000
    model = covary.Model(2, encoders="identity", objective=Trim(), missing="drop").fit([x, y])
    model.save(tmp_path / "model")
    loaded = covary.load(tmp_path / "model", custom=[Trim])
    assert np.flatnonzero(loaded.outliers_).tolist() == [1, 2]
    assert_same_codes(make_screening_model().fit([x[3:], y[3:]]), [x[3:]], loaded, [x[3:]])


def test_with_no_gradient_it_cannot_train_encoders():
    with pytest.raises(ValueError, match=r"has no gradient.*'exact'"):
        covary.Model(2, objective=Screen()).fit(list(make_two_factor_data()[:2]))
