import importlib
import sys

import numpy as np
import pytest
from cases import make_dataframes, make_fast_model, make_two_factor_data

import covary

matplotlib = pytest.importorskip("matplotlib")
plots = covary.plots


@pytest.fixture(scope="module")
def views():
    gene, lipid, label = make_dataframes(60)
    return covary.Views({"gene": gene, "lipid": lipid}, side={"label": label})


@pytest.fixture(scope="module")
def model(views):
    return covary.CCA(3).fit(views[:45], validation=views[45:])


def get_points(ax):
    return np.concatenate([collection.get_offsets() for collection in ax.collections])


def get_texts(figure):
    return [text for text in figure.findobj(matplotlib.text.Text) if text.get_text()]


def test_correlation_circle_plots_loadings_and_labels_farthest_columns(model):
    (ax,) = plots.correlation_circle(model, (2, 0), top=2).axes
    tables = [table.iloc[:, [2, 0]] for table in model.loadings_.values()]
    np.testing.assert_allclose(get_points(ax), np.concatenate(tables))
    assert {text.get_text() for text in ax.texts} == {(t**2).sum(axis=1).idxmax() for t in tables}


def test_loadings_and_intervals_match_tick_labels(model, views):
    intervals = covary.bootstrap(model, views[:45], n_resamples=20, random_state=0)
    (ax,) = plots.loadings(model, 1, view="lipid", top=3, intervals=intervals).axes
    names, table = [label.get_text() for label in ax.get_yticklabels()], model.loadings_["lipid"]
    assert set(names) == set(table["component1"].abs().nlargest(3).index)
    bars, collection = ax.collections
    np.testing.assert_allclose(collection.get_offsets()[:, 0], table.loc[names, "component1"])
    bounds = intervals.loadings["lipid"]["component1"].loc[names, ["low", "high"]]
    np.testing.assert_allclose(np.array(bars.get_segments())[:, :, 0], bounds)


def test_scatter_plots_draw_codes_by_class(model, views):
    codes, labels = model.encode(views), views.side["label"]
    paired = np.c_[codes["gene"][:, 1], codes["lipid"][:, 1]]
    expected_points = {
        plots.view_against_view(model, views, 1): paired,
        plots.code_map(model, views, view="lipid"): codes["lipid"][:, :2],
    }
    for figure, expected in expected_points.items():
        for collection, label in zip(figure.axes[0].collections, np.unique(labels), strict=True):
            np.testing.assert_allclose(collection.get_offsets(), expected[labels == label])


def test_missing_and_rare_color_values_are_still_drawn(model, views):
    names = np.array([None, *(f"class {index}" for index in range(59))])
    for color in (names, np.r_[np.nan, np.arange(59.0)]):
        ax = plots.code_map(model, views, color=color).axes[0]
        assert np.isfinite(get_points(ax)).all(axis=1).sum() == 60
    assert len(get_points(plots.code_map(model, views[:9], method="tsne").axes[0])) == 9


def test_curves_match_fitted_attributes(model, views):
    _, training, heldout, additional = plots.correlations(model, views[:30]).axes[0].lines
    np.testing.assert_allclose(training.get_ydata(), model.correlations_)
    np.testing.assert_allclose(heldout.get_ydata(), model.heldout_correlations_)
    np.testing.assert_allclose(additional.get_ydata(), model.correlations(views[:30]))
    deep = make_fast_model("dccae").fit(views[:40], validation=views[40:])
    lines = [line.get_ydata() for ax in plots.learning_curves(deep).axes for line in ax.lines]
    expected = deep.history_[["loss", "heldout_loss", "cca", "reconstruction"]]
    np.testing.assert_allclose(np.transpose(lines), expected)


def test_reconstructions_show_observed_and_predicted_rows(model, views):
    row, gene = views[:1], views["gene"][:45]
    series = [row["gene"], *(model.predict(row.only(name), "gene") for name in views.names)]
    lines = [line.get_ydata() for line in plots.reconstructions(model, row).axes[0].lines]
    np.testing.assert_allclose(lines, (np.concatenate(series) - gene.mean(0)) / gene.std(0))
    figure = plots.reconstructions(model, row, "lipid", shape=(2, 2))
    image = row["lipid"].reshape(2, 2)
    expected = (image - image.min()) / np.ptp(image)
    np.testing.assert_allclose(figure.axes[0].images[0].get_array(), expected)


def test_names_are_drawn_literally_and_global_state_is_unchanged():
    x, y, _ = make_dataframes(30)
    special_names, initial_rc_params = (
        ["$a_$", "_hidden", r"$\nope$", "<b>&amp;"],
        dict(matplotlib.rcParams.copy()),
    )
    y.columns = special_names
    views = covary.Views(
        {special_names[2]: y, special_names[0]: x}, side={"label": np.resize(special_names, 30)}
    )
    model = covary.CCA(2).fit(views)
    figures = [plots.correlation_circle(model), plots.loadings(model)]
    figures += [plots.view_against_view(model, views), plots.code_map(model, views)]
    for figure in [*figures, plots.reconstructions(model, views, rows=1)]:
        assert figure._repr_png_().startswith(
            b"\x89PNG"
        )  # Parsing a name as a formula would raise.
        assert set(special_names) <= {text.get_text() for text in get_texts(figure)}
        assert figure.canvas.manager is None  # Not registered with pyplot.
    assert dict(matplotlib.rcParams.copy()) == initial_rc_params


def test_plot_draws_on_supplied_axes(model):
    figure = matplotlib.figure.Figure()
    left, right = figure.subplots(1, 2)
    assert plots.loadings(model, view="gene", ax=right) is figure
    assert (len(left.collections), len(get_points(right))) == (0, 5)
    with pytest.raises(ValueError, match="Select one view"):
        plots.loadings(model, ax=left)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, v: plots.correlation_circle(m, (0, 3)), "no component 3"),
        (lambda m, v: plots.correlation_circle(m, 1), "two indices"),
        (lambda m, v: plots.loadings(m, view="liver"), "not 'liver'"),
        (lambda m, v: plots.loadings(m, top=0), "top must be"),
        (lambda m, v: plots.loadings(m, intervals=m.loadings_), "covary.bootstrap"),
        (lambda m, v: plots.learning_curves(m), "without epochs"),
        (lambda m, v: plots.view_against_view(m, v.only("gene")), "pair must name two"),
        (lambda m, v: plots.code_map(m, v, color="diet"), "side columns"),
        (lambda m, v: plots.code_map(m, v, color=[1, 2]), "for 60 rows"),
        (lambda m, v: plots.code_map(m, v, method="umap"), "method must be"),
        (lambda m, v: plots.code_map(m, v[:2]), "at least 3 rows"),
        (lambda m, v: plots.reconstructions(m, v, shape=(2, 2)), "5 columns"),
        (
            lambda m, v: plots.correlations(
                make_fast_model("splitae").fit(make_two_factor_data(60)[:2])
            ),
            "one view",
        ),
    ],
)
def test_invalid_arguments_raise(model, views, call, message):
    with pytest.raises(ValueError, match=message):
        call(model, views)


def test_missing_matplotlib_error_names_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    monkeypatch.delitem(sys.modules, "covary.plots")
    with pytest.raises(ImportError, match=r"covary\[plots\]"):
        importlib.import_module("covary.plots")
