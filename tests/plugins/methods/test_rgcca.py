import numpy as np
import pandas as pd
import pytest
from cases import assert_same_codes, compute_pearson, make_two_factor_data, standardize
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from sklearn.cross_decomposition import PLSCanonical
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.exceptions import ConvergenceWarning

import covary
from covary.testing import sample_views

X, Y, LABEL = make_two_factor_data()
THREE_VIEWS = dict(zip("abc", map(standardize, sample_views(80, (4, 3, 3)).values()), strict=True))
CONNECTIONS = [[0, 1, 0.2], [1, 0, 2], [0.2, 2, 0]]


@pytest.mark.parametrize("scheme", ["horst", "factorial", "centroid"])
def test_two_views_without_a_ridge_give_cca(scheme):
    model = covary.RGCCA(4, scheme=scheme).fit(X, Y)
    assert_same_codes(covary.CCA(4).fit(X, Y), [X, Y], model, [X, Y], atol=1e-8)


@pytest.mark.parametrize("widths", [(5, 4), (70, 50)])
def test_an_infinite_ridge_gives_canonical_pls(widths, tmp_path):
    x, y = sample_views(40, widths).values()
    covary.RGCCA(3, ridge=np.inf).fit(x, y).save(tmp_path / "model")
    expected = PLSCanonical(3, algorithm="svd").fit(x, y).transform(x, y)
    order = np.argsort(-compute_pearson(*expected))
    actual = covary.load(tmp_path / "model").encode([x, y]).values()
    assert_allclose(
        [abs(compute_pearson(a, b[:, order])) for a, b in zip(actual, expected, strict=True)], 1
    )


def maximize_by_bfgs(views, taus, g):
    """Return the codes that maximise the paper's criterion, by BFGS from random starts."""
    boundaries = np.cumsum([view.shape[1] for view in views])

    def compute_codes(flat):
        return np.array(
            [
                view @ a / np.sqrt((1 - tau) * (view @ a).var() + tau * a @ a)
                for view, a, tau in zip(views, np.split(flat, boundaries[:-1]), taus, strict=True)
            ]
        )

    def compute_loss(flat):
        view_codes = compute_codes(flat)
        return -(CONNECTIONS * g(view_codes @ view_codes.T / view_codes.shape[1])).sum()

    starts = np.random.default_rng(0).normal(size=(3, boundaries[-1]))
    return compute_codes(
        min((minimize(compute_loss, start) for start in starts), key=lambda run: run.fun).x
    )


@pytest.mark.parametrize(
    ("scheme", "g"), [("horst", np.positive), ("factorial", np.square), ("centroid", np.abs)]
)
def test_each_component_is_the_maximum_on_the_deflated_views(scheme, g):
    model = covary.RGCCA(2, connections=CONNECTIONS, scheme=scheme, ridge=[0, 1, np.inf]).fit(
        THREE_VIEWS
    )
    views, actual = list(THREE_VIEWS.values()), model.encode(THREE_VIEWS).values()
    assert model.converged_
    for index in range(2):
        best = maximize_by_bfgs(views, [0, 0.5, 1], g)
        agreement = [compute_pearson(a[:, index], b) for a, b in zip(actual, best, strict=True)]
        assert_allclose(np.abs(agreement), 1, atol=1e-7)
        views = [v - np.outer(z, z @ v) / (z @ z) for v, z in zip(views, best, strict=True)]


def test_only_factors_of_connected_views_are_found():
    rng = np.random.default_rng(0)
    chain, shortcut = rng.normal(size=(2, 500))
    factors = {"a": [chain, 4 * shortcut], "b": [chain, 0 * chain], "c": [chain, 4 * shortcut]}
    views = {n: np.transpose(f) + 0.6 * rng.normal(size=(500, 2)) for n, f in factors.items()}
    for connections, truth in [({"b": ["a", "c"]}, chain), ({"a": {"c": 9, "b": 1}}, shortcut)]:
        codes = covary.RGCCA(1, connections=connections).fit(views).encode(views)
        assert abs(compute_pearson(codes["a"][:, 0], truth)) > 0.8


def test_the_verdict_judges_only_the_connected_pairs():
    a, b, c = np.random.default_rng(0).normal(size=(3, 400, 1))
    views = {"a": a, "b": b, "c": a + c / 2}  # only a and c are related
    chain = covary.RGCCA(1, connections={"b": ["a", "c"]}).fit(views)
    assert chain.losses_["rgcca"].connections == [("a", "b"), ("b", "c")]
    assert chain.summary().n_suggested == 0
    assert covary.RGCCA(1, connections={"a": ["b", "c"]}).fit(views).summary().n_suggested == 1


def test_the_label_block_gives_each_views_discriminant_and_is_not_needed_again():
    label = np.where(LABEL % 2, "ill", "well").astype(object)
    model = covary.RGCCA(2, supervised=True).fit([X, Y], label)
    for view, codes in zip((X, Y), model.encode([X, Y]).values(), strict=True):
        fisher = LinearDiscriminantAnalysis().fit_transform(view, label)
        assert_allclose(np.sort(abs(compute_pearson(codes, fisher))), [0, 1], atol=1e-8)
    assert model.converged_
    assert model.correlations([X, Y]).min() > 0.5  # the second is what the views still share

    label[:60] = None
    model = covary.RGCCA(1, supervised=True).fit([X, Y], label)
    fisher = LinearDiscriminantAnalysis().fit(X[60:], label[60:].astype(str)).transform(X)
    assert abs(compute_pearson(model.transform(X), fisher)) > 0.97


@pytest.mark.parametrize("block_scaling", ["none", "inertia", "eigenvalue"])
@pytest.mark.parametrize("scheme", ["horst", "factorial", "centroid"])
def test_selecting_every_variable_gives_the_dense_model(scheme, block_scaling):
    options = {"connections": CONNECTIONS, "scheme": scheme, "block_scaling": block_scaling}
    dense = covary.RGCCA(2, ridge=np.inf, **options).fit(THREE_VIEWS)
    sparse = covary.RGCCA(2, n_variables=[4, 3, 3], **options).fit(THREE_VIEWS)
    assert_same_codes(dense, THREE_VIEWS, sparse, THREE_VIEWS)
    assert_allclose(sparse.criterion_, dense.criterion_)


@pytest.mark.parametrize(("block_scaling", "reduce"), [("inertia", np.sum), ("eigenvalue", np.max)])
def test_block_scaling_divides_each_view_and_the_criterion_sums_the_pairs(block_scaling, reduce):
    options = {"connections": CONNECTIONS, "ridge": np.inf, "scale": False}
    views = {n: v / reduce(np.linalg.eigvalsh(v.T @ v / 80)) ** 0.5 for n, v in THREE_VIEWS.items()}
    expected = covary.RGCCA(1, **options).fit(views)
    actual = covary.RGCCA(1, block_scaling=block_scaling, **options).fit(THREE_VIEWS)
    assert_same_codes(expected, views, actual, THREE_VIEWS)
    codes = np.hstack([views[n] @ w / np.linalg.norm(w) for n, w in expected.weights_.items()])
    assert_allclose(actual.criterion_, (CONNECTIONS * (codes.T @ codes / 80) ** 2).sum())


@pytest.mark.parametrize("widths", [(5, 4), (70, 50)])
def test_the_optimal_tau_is_schafer_and_strimmers(widths):
    views, expected = sample_views(40, widths), []
    for view in views.values():
        z = standardize(view) * np.sqrt(39 / 40)
        products = (z[:, :, None] * z[:, None])[:, ~np.eye(z.shape[1], dtype=bool)]
        variance = 40 / 39**3 * np.square(products - products.mean(0)).sum()
        expected.append(min(1, variance / np.square(products.sum(0) / 39).sum()))
    model = covary.RGCCA(2, ridge="optimal").fit(views)
    assert_allclose(list(model.tau_.values()), expected)
    assert_same_codes(covary.RGCCA(2, ridge=model.ridge_).fit(views), views, model, views)


@pytest.mark.parametrize("supervised", [False, True])
def test_sparse_components_select_planted_variables(supervised, tmp_path):
    rng = np.random.default_rng(0)
    factor = rng.normal(size=(100, 1))
    views = {name: rng.normal(size=(100, 60)) + 2 * factor * (np.arange(60) < 5) for name in "abc"}
    counts, label = {"a": [5, 2], "b": 5, "c": "auto"}, factor[:, 0] > 0
    model = covary.RGCCA(2, n_variables=counts, supervised=supervised).fit(views, label)
    model.save(tmp_path / "model")
    selected = covary.load(tmp_path / "model").selected_variables_
    assert set(selected["a"][0]) == set(selected["b"][0]) == set(range(5))
    assert set(selected["c"][0][:2]) < set(range(5))
    assert len(selected["a"][1]) == 2


def test_russett_gives_the_r_packages_values(data_directory):
    table = pd.read_csv(data_directory / "omics/russett.csv", index_col=0).drop(columns="demoinst")
    views = {"a": table.iloc[:, :3], "b": table.iloc[:, 3:5], "c": table.iloc[:, 5:]}
    model = covary.RGCCA(2, connections={"c": ["a", "b"]}, ridge=np.inf).fit(views)
    assert_allclose(model.criterion_, [7.742374, 0.204552], atol=1e-6)
    taus = model.set_params(ridge="optimal").fit(views).tau_
    assert_allclose(list(taus.values()), [0.0885, 0.0270, 0.0842], atol=5e-5)


def test_too_few_sweeps_are_reported():
    with pytest.warns(ConvergenceWarning, match="after 1 sweeps"):
        assert covary.RGCCA(1, sweeps=1).fit(THREE_VIEWS).converged_ is False


@pytest.mark.parametrize(
    ("options", "label", "message"),
    [
        ({"connections": [[0, 1], [1, 0]]}, None, "must be 3 × 3"),
        ({"connections": np.triu(CONNECTIONS)}, None, "symmetric"),
        ({"connections": np.ones((3, 3))}, None, "no view to itself"),
        ({"connections": {"a": ["b"]}}, None, "joins 'c' to nothing"),
        ({"connections": {"a": ["b", "d"]}}, None, "names the view 'd'"),
        ({"ridge": 0.1, "n_variables": 2}, None, "needs τ = 1"),
        ({"ridge": np.nan}, None, "ridge=nan"),
        ({"supervised": True}, None, "needs the side column 'label'"),
        ({"supervised": True}, THREE_VIEWS["a"][:, 0], "numeric outcome as a view"),
    ],
)
def test_errors_name_invalid_options(options, label, message):
    with pytest.raises(ValueError, match=message):
        covary.RGCCA(**options).fit(THREE_VIEWS, label)
