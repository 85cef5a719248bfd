import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.metrics import normalized_mutual_info_score
from sklearn.preprocessing import normalize

import covary


def make_documents(n_rows=150, width=600, topic_count=3):
    """Return two views of word counts with Zipf frequencies and uneven lengths, and the topics."""
    rng = np.random.default_rng(0)
    topics, lengths = rng.integers(topic_count, size=n_rows), rng.lognormal(3.7, 0.9, n_rows)
    views = []
    for _ in range(2):
        rates = rng.lognormal(0, 1.3, (topic_count, width)) / np.arange(5, width + 5)
        rates = rates[topics] * rng.gamma(0.3, size=(n_rows, width))
        views.append(rng.poisson(lengths[:, None] * normalize(rates, "l1")))
    return views, topics


def compute_clustering_nmi(codes, labels):
    clusters = KMeans(len(set(labels)), n_init=10, random_state=0).fit_predict(codes)
    return normalized_mutual_info_score(labels, clusters)


def make_nonlinear_views(n_rows, width=3, seed=0):
    rng = np.random.default_rng(seed)
    x, y = rng.normal(size=(2, n_rows, width))
    y[:, 0] = x[:, 0] + 0.3 * x[:, 0] ** 2 + 0.2 * y[:, 0]
    return [x, y]


@pytest.mark.parametrize("method", ["CCA", "GCCA", "PLS", "KCCA"])
def test_word_counts_cluster_by_topic(method):
    views, topics = make_documents()
    model = getattr(covary, method)(2, output="concat").fit(views)
    assert compute_clustering_nmi(model.transform(views), topics) > 0.6
    assert "view0 holds sparse counts" in str(model.summary())


def test_counts_are_fitted_as_unit_rows_without_column_scaling():
    views, _ = make_documents()
    model = covary.GCCA(2).fit([sparse.csr_array(view) for view in views])
    reference = covary.GCCA(2, scale=False, ridge=0.01).fit([normalize(v) for v in views])
    stds = [normalize(view).var(0).mean() ** 0.5 for view in views]
    fixed = covary.GCCA(2, ridge=[0.01 / std**2 for std in stds]).fit(views)
    assert_allclose(fixed.transform(views), reference.transform(list(map(normalize, views))))
    assert_allclose(model.transform(views), covary.GCCA(2).fit_transform(views), atol=1e-9)
    rows = model.row_norms_["view0"] * normalize(views[0])
    expected = (rows - rows.mean(0)) @ model.weights_["view0"]
    assert_allclose(model.transform(views[0]), expected, atol=1e-9)


def test_other_sparse_views_are_standardized():
    rng, (counts, other) = np.random.default_rng(0), make_documents()[0]
    one_hot = np.eye(200)[rng.geometric(0.05, len(counts))]
    for view in (one_hot, rng.poisson(0.05, counts.shape), counts * rng.random(600), counts + 1):
        assert list(covary.CCA(1, ridge=1.0).fit([view, other]).row_norms_) == ["view1"]
    assert not covary.CCA(1, ridge=1.0, scale="standard").fit([counts, other]).row_norms_
    assert not covary.CCA(1, ridge=1.0).fit(make_documents(1300, 200)[0]).row_norms_


def test_counts_may_lack_entries_and_views():
    views, topics = make_documents()
    views = [view.astype(float) for view in views]
    views[0][:20], views[1][30:60, ::7] = np.nan, np.nan
    model = covary.GCCA(2, missing="impute", output="mean").fit(views)
    assert list(model.row_norms_) == ["view0", "view1"]
    assert compute_clustering_nmi(model.transform(views), topics) > 0.6


@pytest.mark.parametrize(("name", "minimum"), [("BBCSport", 0.75), ("3-sources", 0.5)])
def test_news_articles_cluster_by_topic(name, minimum, data_directory):
    views = covary.read_views(data_directory / "mat" / f"{name}.mat")
    labels = np.asarray(views.side["label"])
    codes = covary.GCCA(len(set(labels))).fit_transform(views)
    assert compute_clustering_nmi(codes, labels) > minimum


@pytest.mark.parametrize(
    "model",
    [
        covary.KCCA(1),
        covary.FKCCA(1, rank=50),
        covary.NCCA(1),
        covary.DCCA(1, optimizer={"epochs": 15}, random_state=0),
    ],
    ids=lambda model: type(model).__name__,
)
@pytest.mark.parametrize("outliers", [[9999], [-999, -999, 1e6, 99]])
def test_gross_outliers_do_little_harm_to_nonlinear_methods(model, outliers):
    views, test = make_nonlinear_views(200), make_nonlinear_views(500, seed=1)
    views[0][: len(outliers), 0] = outliers
    assert model.fit(views).correlations(test)[0] > 0.85
    assert "clipped in 1 of the columns of view0" in str(model.summary())


def test_an_outlier_is_found_among_many_rows():
    views = make_nonlinear_views(3000)
    views[0][5, 0] = 9999
    assert covary.NKCCA(1, rank=30).fit(views).correlations(make_nonlinear_views(500))[0] > 0.9


def test_the_search_for_outliers_does_not_depend_on_row_order():
    x, y = make_nonlinear_views(1500)
    x = (x > 1.5).astype(float)  # rare enough to be searched, and with many tied rows
    model = covary.NKCCA(1, rank=20, width=2.0, ridge=0.01)
    expected = model.fit([x, y]).transform(x)
    assert_allclose(model.fit([x[::-1], y[::-1]]).transform(x), expected, atol=1e-6)


def test_rare_indicators_skewed_columns_and_linear_methods_are_not_clipped():
    (x, y), rng = make_nonlinear_views(200), np.random.default_rng(1)
    x[:, 1], x[:, 2] = np.arange(200) < 3, rng.lognormal(size=200)
    assert "clipped" not in str(covary.KCCA(1).fit([x, y]).summary())
    x[0, 0] = 9999
    linear = covary.CCA(1, ridge=0.1).fit([x, y])
    kernel = covary.KCCA(1, ridge=0.1, kernel="linear").fit([x, y])
    assert_allclose(kernel.correlations_, linear.correlations_, atol=1e-6)
    assert_allclose(linear.transform(x), (x - x.mean(0)) @ linear.weights_["view0"], atol=1e-9)


@pytest.fixture(params=["counts", "outlier"])
def conditioned_model(request):
    if request.param == "counts":
        views = [view.astype(float) for view in make_documents()[0]]
        views[0][0] = 0
        return covary.CCA(2).fit(views), views[0]
    views = make_nonlinear_views(100)
    views[0][0, 0] = 9999
    return covary.KCCA(2, ridge=0.01).fit(views), views[0]


def test_conditioning_is_saved_and_converted_to_a_module(conditioned_model, tmp_path):
    model, rows = conditioned_model
    model.save(tmp_path / "model.covary")
    assert_allclose(covary.load(tmp_path / "model.covary").transform(rows), model.transform(rows))
    inputs = torch.from_numpy(rows).requires_grad_()
    codes = model.to_module()(inputs)
    assert_allclose(codes.detach(), model.transform(rows), atol=1e-8)
    assert torch.autograd.grad(codes.sum(), inputs)[0].isfinite().all()


def test_conditioning_is_exported_to_onnx(conditioned_model, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    model, rows = conditioned_model
    model.to_onnx(tmp_path / "model.onnx")
    (codes,) = runtime.InferenceSession(tmp_path / "model.onnx").run(None, {"rows": rows})
    assert_allclose(codes, model.transform(rows), atol=1e-6)


def test_partial_fit_rescales_counts_as_fit_does():
    views, _ = make_documents(80, 150)
    expected, streamed = covary.GCCA(2, ridge=1.0).fit(views), covary.GCCA(2, ridge=1.0)
    for rows in np.split(np.arange(80), [1, 30]):
        streamed.partial_fit([view[rows] for view in views])
    assert list(streamed.row_norms_) == ["view0", "view1"]
    assert_allclose(streamed.transform(views), expected.transform(views), atol=1e-9)
    assert "there is no verdict" in streamed.summary()


def test_trained_models_rescale_counts_as_closed_forms_do():
    views, _ = make_documents(80, 150)
    model = covary.DCCA(2, encoders="linear", optimizer={"epochs": 1}, random_state=0).fit(views)
    assert model.row_norms_ == pytest.approx(covary.CCA(2, ridge=1.0).fit(views).row_norms_)
    assert_allclose(model.transform(3 * views[0]), model.transform(views[0]), atol=1e-5)
