from base64 import b64decode
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from cases import make_dataframes, make_fast_model, make_two_factor_data

import covary

matplotlib = pytest.importorskip("matplotlib")


class ParsedPage(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.figure_texts = set(), [], {}
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        if tag == "img":
            media_type, content = dict(attrs)["src"].split(",")
            assert media_type == "data:image/svg+xml;base64"
            texts = ElementTree.fromstring(b64decode(content)).itertext()
            self.figure_texts[dict(attrs)["alt"]] = set(texts)

    def handle_data(self, data):
        self.text.append(data)


def test_wide_report_is_small_and_escapes_names(tmp_path):
    names = ["<script>alert(1)</script>", "$a_$", '"><i>&amp; 基因', "a\0b"]
    _, y, _ = make_two_factor_data(30)
    wide = np.random.default_rng(0).normal(size=(30, 20_000))
    views = {"</title><b>": wide, '"$x$"': pd.DataFrame(y, columns=names)}
    model, initial_rc_params = covary.CCA(2, ridge=1.0).fit(views), dict(matplotlib.rcParams.copy())
    covary.report(model, views, path := tmp_path / "report.html", color=np.resize(names, 30))
    page = ParsedPage(path)
    assert not page.tags & {"script", "b", "i", "link", "a"}
    assert set(names[:3]) <= set(page.text) & page.figure_texts["Correlation circle"]
    assert page.text.count('CCA of </title><b>, "$x$"') == 2  # the title and the heading
    assert path.stat().st_size < 2**20
    assert dict(matplotlib.rcParams.copy()) == initial_rc_params


def test_single_encoder_report_omits_inapplicable_sections(tmp_path):
    x, y, _ = make_two_factor_data(40)
    views = [y.reshape(-1, 2, 2), x[:, 0]]
    covary.report(make_fast_model("splitae", 1).fit(views), views, path := tmp_path / "report.html")
    assert list(ParsedPage(path).figure_texts) == [
        *("Variance explained by view", "The largest loadings on component 0"),
        *("Reconstructions of view0", "Reconstructions of view1", "Learning curves"),
    ]


def test_report_shows_significance_intervals_and_retrieval(tmp_path):
    views = make_two_factor_data(60)[:2]
    model = covary.CCA(1, ridge=0).fit(views)
    significance = covary.significance(model, views, test="wilks")
    intervals = covary.bootstrap(model, views, n_resamples=20, random_state=0)
    path = tmp_path / "report.html"
    covary.report(model, views, path, intervals=intervals, significance=significance)
    page, scores = ParsedPage(path), covary.retrieval_scores(model, views, metric="euclidean")
    assert {f"{significance.p_value.iloc[0]:.1e}", f"{scores.mrr.iloc[0]:.3f}"} <= set(page.text)
    assert "bootstrap interval" in page.figure_texts["Correlation by component"]


def test_report_of_a_sparse_classifier_shows_its_classes_and_selection(tmp_path):
    gene, _, _ = make_dataframes(40)
    views = covary.Views({"gene": gene}, {"label": np.where(gene.iloc[:, 0] > 0, "high", "low")})
    model = covary.PLSDA(1, n_variables=2).fit(views)
    covary.report(model, views, path := tmp_path / "report.html")
    page, selected = ParsedPage(path), set(model.selected_variables_["gene"][0])
    title = f"Given rows: {model.score(views):.1%} correct"
    assert {title, "high", "low"} <= page.figure_texts["Classes of the given rows"]
    for figure in ("The selected variables of component 0", "Clustered heat map"):
        assert page.figure_texts[figure] & set(gene) == selected
    start = page.text.index("The variables selected from gene")
    assert set(page.text[start : page.text.index("Variables")]) & set(gene) == selected


def test_views_without_shared_rows_are_not_compared(tmp_path):
    gene, lipid, _ = make_dataframes(40)
    model = covary.CCA(1, missing="impute").fit({"gene": gene, "lipid": lipid})
    covary.report(model, {"gene": gene[:20], "lipid": lipid[20:]}, path := tmp_path / "report.html")
    assert {"Variables", "Rows", "Retrieval"} & set(ParsedPage(path).text) == {"Variables"}


def test_failed_write_preserves_existing_file(tmp_path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError("No space left on device")

    views = make_two_factor_data(30)[:2]
    (path := tmp_path / "report.html").write_text("old")
    monkeypatch.setattr("covary.reporting.sections.ReportBuilder.render_sections", lambda self: [])
    monkeypatch.setattr("os.fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        covary.report(covary.CCA(1).fit(views), views, path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_invalid_arguments_raise(tmp_path):
    views = make_two_factor_data(30)[:2]
    model, path = covary.CCA(1).fit(views), tmp_path / "report.html"
    with pytest.raises(ValueError, match="does not exist"):
        covary.report(model, views, tmp_path / "absent" / "report.html")
    with pytest.raises(ValueError, match="not fitted"):
        covary.report(covary.CCA(1), views, path)
    with pytest.raises(ValueError, match=r"covary\.load"):
        covary.report("model.safetensors", views, path)
    with pytest.raises(ValueError, match=r"covary\.significance"):
        covary.report(model, views, path, significance=True)


def test_single_encoder_report_shows_significance_and_empty_title(tmp_path):
    views = make_two_factor_data(40)[:2]
    model = make_fast_model("splitae", 1).fit(views)
    significance = pd.DataFrame({"p_value": [0.123]})
    covary.report(model, views, path := tmp_path / "r.html", significance=significance, title="")
    assert {"Correlations", "p_value", "0.123"} <= set(ParsedPage(path).text)
    assert "<h1></h1>" in path.read_text(encoding="utf-8")


def test_color_is_drawn_or_raises_without_scatter_plot(tmp_path):
    x, y, _ = make_two_factor_data(30)
    color, path = np.resize(["treated", "control"], 30), tmp_path / "report.html"
    with pytest.raises(ValueError, match=r"color.*no scatter plot"):
        covary.report(covary.CCA(1).fit([x, y]), {"view0": x}, path, color=color)
    assert not path.exists()
    covary.report(covary.CCA(2).fit([x, y]), {"view0": x}, path, color=color)
    assert set(color) <= ParsedPage(path).figure_texts["The rows on the first two components"]


def test_report_retrieval_uses_group(tmp_path):
    x, y, _ = make_two_factor_data(60)
    model = covary.CCA(2).fit([x, y])
    views = covary.Views([x, y], side={"group": np.arange(60) // 10})
    covary.report(model, views, path := tmp_path / "report.html")
    grouped, ungrouped = (covary.retrieval_scores(model, v).mrr.iloc[0] for v in (views, [x, y]))
    assert grouped > ungrouped + 0.01
    assert f"{grouped:.3f}" in ParsedPage(path).text


def test_report_uses_or_refuses_weights_and_side_columns(tmp_path):
    views, path = make_two_factor_data(60)[:2], tmp_path / "report.html"
    weights = np.arange(60) % 3
    model = covary.CCA(1, ridge=0).fit(views, sample_weight=weights)
    with pytest.raises(ValueError, match="report needs sample_weight"):
        covary.report(model, views, path)
    for name, message in (("groups", "Name it 'group'"), ("confounds", "fitted without")):
        with pytest.raises(ValueError, match=message):
            covary.report(model, covary.Views(views, {name: weights}), path, sample_weight=weights)
    covary.report(model, views, path, sample_weight=weights, color=weights)
    page = ParsedPage(path)
    assert "uses 40 rows" in "".join(page.text)
    # With their weights, the rows reproduce the training correlations.
    assert "given rows" not in page.figure_texts["Correlation by component"]
