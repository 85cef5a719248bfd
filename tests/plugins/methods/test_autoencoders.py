"""SplitAE, CorrAE, DistAE and BimodalAE."""

import numpy as np
import pytest
from cases import compute_pearson, make_two_factor_data, standardize
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import covary
from covary import testing

X, Y, _ = make_two_factor_data()
PRESETS = {
    "splitae": covary.SplitAE,
    "bimodalae": covary.BimodalAE,
    "corrae": covary.CorrAE,
    "distae1": covary.DistAE,
    "distae2": lambda *args, **options: covary.DistAE(*args, variant=2, **options),
}
LBFGS = {"name": "lbfgs", "epochs": 25}


@pytest.fixture(scope="module")
def digits():
    return covary.load_dataset("noisy_digits", pairs_per_image=1, flat=False)


@pytest.mark.parametrize("name", PRESETS)
def test_each_conforms_under_lbfgs(name):
    testing.check_method(PRESETS[name](optimizer=LBFGS))


def test_the_second_distae_conforms_under_minibatches():
    testing.check_method(covary.DistAE(variant=2, optimizer={"epochs": 60}))


@pytest.mark.parametrize("name", PRESETS)
def test_each_learns_the_digits_from_images(name, digits):
    encoders, optimizer = {"name": "mlp", "hidden": [32]}, {"epochs": 15, "batch_size": 100}
    model = PRESETS[name](10, encoders=encoders, optimizer=optimizer, decoders="linear")
    model.set_params(random_state=0).fit(digits.train)
    classifier = LinearDiscriminantAnalysis().fit(
        model.transform(digits.train), digits.train.side["label"]
    )
    # Ten random projections of the pixels score about 0.6.
    assert classifier.score(model.transform(digits.tune), digits.tune.side["label"]) > 0.7


def test_linear_splitae_is_reduced_rank_regression():
    model = covary.SplitAE(2, encoders="linear", optimizer="lbfgs", random_state=0).fit([X, Y])
    x, targets = standardize(X), standardize(np.c_[X, Y])
    explained = np.linalg.svdvals(x @ np.linalg.lstsq(x, targets)[0])[:2] ** 2 / len(x)
    assert model.score([X, Y]) == pytest.approx(explained.sum() - targets.shape[1], rel=1e-4)


def test_splitae_encodes_its_first_view_only():
    model = covary.SplitAE(encoders={"x": "linear"}, optimizer=LBFGS, random_state=0)
    assert list(model.fit({"x": X, "y": Y}).encode({"x": X, "y": Y})) == ["x"]
    with pytest.raises(ValueError, match="'y' has no encoder"):
        model.transform({"y": Y})
    with pytest.raises(ValueError, match="first view only"):
        covary.SplitAE(encoders=["mlp", "mlp"]).fit([X, Y])


@pytest.mark.parametrize("name", ["bimodalae", "corrae", "distae1"])
def test_no_head_whitens_the_codes(name):
    model = PRESETS[name](2, optimizer=LBFGS, random_state=0).fit([X, Y])
    for view, outputs in model.encode([X, Y], head=False).items():
        variances = np.linalg.eigvalsh(np.cov(model.encode([X, Y])[view].T))
        np.testing.assert_allclose(variances, np.linalg.eigvalsh(np.cov(outputs.T)))


@pytest.mark.parametrize("name", ["bimodalae", "distae1", "distae2"])
def test_codes_of_either_view_lie_in_one_space(name):
    views = [X[:, :2], X[:, :2] @ [[0, -2], [1, 1]]]
    model = PRESETS[name](2, encoders="linear", optimizer="lbfgs", random_state=0).fit(views)
    f, g = model.encode(views).values()
    assert np.abs(f - g).max() < 0.01 * f.std(0).min()
    np.testing.assert_allclose(model.correlations_, compute_pearson(f, g))


def test_reconstruction_weight_scales_its_term():
    optimizer = {"name": "lbfgs", "epochs": 1}
    for preset, term in [(covary.CorrAE, "correlation"), (covary.DistAE, "relative_distance")]:
        record = preset(reconstruction_weight=3, optimizer=optimizer).fit([X, Y]).history_.iloc[0]
        assert record["loss"] == pytest.approx(record[term] + 3 * record["reconstruction"])


def test_distae_has_two_variants():
    with pytest.raises(ValueError, match="1 or 2, not 3"):
        covary.DistAE(variant=3).fit([X, Y])
