import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import confusion_matrix

import covary

pytest.importorskip("matplotlib")
plots = covary.plots

SAMPLE = covary.testing.sample_views(120, (12, 9))
FRAMES = {
    name: pd.DataFrame(view).add_prefix(f"${name}_")
    for name, view in zip(["gene", "lipid"], SAMPLE.values(), strict=True)
}
LABELS = np.array(list("abcd"))[SAMPLE.side["label"]]


@pytest.fixture(scope="module")
def classifier():
    return covary.PLSDA(2, n_variables=3).fit(FRAMES, LABELS)


def get_tick_labels(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def get_cell_texts(figure):
    return [text.get_text() for text in figure.axes[0].texts]


def test_weights_are_those_of_the_standardized_columns():
    model = covary.CCA(2).fit(FRAMES)
    (ax,) = plots.plot_weights(model, 1, view="gene", top=4).axes
    expected = model.weights_["gene"]["component1"] * FRAMES["gene"].std(ddof=0)
    assert get_tick_labels(ax) == list(expected.abs().nlargest(4).index)
    assert_allclose([bar.get_width() for bar in ax.patches], expected[get_tick_labels(ax)])
    assert ax.get_title() == "gene"


def test_plots_of_a_sparse_model_draw_its_selection(classifier):
    selected = classifier.selected_variables_
    for plot in (plots.plot_weights, plots.loadings):
        (ax,) = plot(classifier, 1, view="gene").axes
        assert set(get_tick_labels(ax)) == set(selected["gene"][1])
        assert ax.get_title() == "gene: 3 of 12 selected"
    expected = {name for components in selected.values() for names in components for name in names}
    for plot in (plots.correlation_circle, plots.plot_correlation_network):
        assert set(get_cell_texts(plot(classifier))) == expected


def test_variance_by_view_shows_the_models_table():
    model = covary.GroupFactorAnalysis(4).fit(FRAMES)
    image = plots.plot_variance_by_view(model).axes[0].images[0]
    assert_allclose(image.get_array(), model.variance_explained_)
    model = covary.CCA(2).fit(FRAMES)
    expected = np.array([(table**2).mean() for table in model.loadings_.values()]).T
    assert_allclose(plots.plot_variance_by_view(model).axes[0].images[0].get_array(), expected)


def test_confusion_counts_held_out_or_given_rows(classifier):
    cells = np.array(get_cell_texts(plots.plot_confusion(classifier)), float)
    assert_allclose(cells, classifier.heldout_confusion_.to_numpy().ravel())
    weights = np.arange(120) % 3
    expected = confusion_matrix(LABELS, classifier.predict(FRAMES), sample_weight=weights)
    figure = plots.plot_confusion(classifier, FRAMES, LABELS, sample_weight=weights)
    assert_allclose(np.array(get_cell_texts(figure), float), expected.ravel())


def test_heat_map_rows_match_their_labels_and_keep_missing_entries(tmp_path):
    frames = FRAMES | {"gene": FRAMES["gene"].drop(index=range(10))}
    model = covary.CCA(2, missing="impute").fit(FRAMES)
    figure = plots.plot_clustered_heat_map(model, frames, top=4, color=LABELS)
    figure.savefig(tmp_path / "map.png")
    (ax,) = (ax for ax in figure.axes if ax.get_xlabel() == "120 rows")
    complete = pd.concat(FRAMES.values(), axis=1)
    standardized = (pd.concat(frames.values(), axis=1) - complete.mean()) / complete.std(ddof=0)
    actual, expected = ax.images[0].get_array().filled(np.nan), standardized[get_tick_labels(ax)].T
    assert_allclose(np.sort(actual), np.sort(expected))


def test_network_edges_are_the_correlations_when_the_codes_span_the_views():
    frames = {name: frame.iloc[:, :3] for name, frame in FRAMES.items()}
    expected = np.corrcoef(*(frame.T for frame in frames.values()))[:3, 3:].ravel()
    figure = plots.plot_correlation_network(covary.CCA(3, ridge=0).fit(frames), threshold=0.2)
    actual = figure.axes[0].collections[0].get_array()
    assert len(actual)
    assert_allclose(np.sort(actual), np.sort(expected[abs(expected) >= 0.2]))


def test_invalid_arguments_are_refused(classifier):
    calls = {
        "predicts no classes": lambda: plots.plot_confusion(covary.CCA().fit(FRAMES)),
        "needs the true classes": lambda: plots.plot_confusion(classifier, FRAMES),
        "Pass views too": lambda: plots.plot_confusion(classifier, y=LABELS),
        "threshold must": lambda: plots.plot_correlation_network(classifier, threshold=2),
        "no component 2": lambda: plots.plot_clustered_heat_map(classifier, FRAMES, [2]),
    }
    for message, call in calls.items():
        with pytest.raises(ValueError, match=message):
            call()
