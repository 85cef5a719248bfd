"""Files as researchers distribute them, through `fit` and `transform`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import covary


def test_life_cycle_savings_gives_r_s_cancor(covary_command, data_directory):
    path = data_directory / "textbook/LifeCycleSavings.csv"
    covary_command("fit --method cca --view pop=pop* --view oec=sr,dpi,ddpi", path)
    covary_command("transform cca.safetensors -o codes.csv", path)
    codes = pd.read_csv("codes.csv", index_col="Contry")
    correlations = [codes[f"pop_component{n}"].corr(codes[f"oec_component{n}"]) for n in range(2)]
    assert_allclose(correlations, [0.8247966112, 0.3652761515], rtol=0, atol=5e-11)
    assert codes.index[0] == "Australia"


def test_mmreg_gives_ucla_s_values(covary_command, data_directory):
    views = "--view psych=Control..Motivation --view school=Read..Sex"
    covary_command(
        f"fit --method cca --n-components 3 {views}", data_directory / "textbook/mmreg.csv"
    )
    model = covary.load("cca.safetensors")
    assert_allclose(model.correlations_, [0.4640861, 0.1675092, 0.1039911], rtol=0, atol=5e-8)
    loadings = model.loadings_["psych"]["component0"].abs()
    assert_allclose(loadings, [0.9040463, 0.0208433, 0.5671511], rtol=0, atol=5e-8)


def test_nutrimouse_gives_the_fit_of_its_data_frames(covary_command, data_directory):
    paths = sorted((data_directory / "nutrimouse").glob("*.csv"))
    covary_command("fit --method cca --label diet --group genotype --set ridge=0.1", *paths)
    frames = {v: pd.read_csv(data_directory / f"nutrimouse/{v}.csv") for v in ("gene", "lipid")}
    direct = covary.CCA(ridge=0.1).fit(frames)
    assert_allclose(covary.load("cca.safetensors").correlations_, direct.correlations_, rtol=1e-10)


# The numbers of rows and of classes, and each view's number of features.
BENCHMARKS = {
    "3-sources": (169, 6, [3560, 3631, 3068]),
    "BBCSport": (544, 5, [3183, 3203]),
    "MSRC-v5": (210, 7, [24, 576, 512, 256, 254]),
    "Handwritten_fea": (2000, 10, [216, 76, 64, 6, 240, 47]),
}


@pytest.mark.parametrize("name", BENCHMARKS)
def test_matlab_benchmarks(covary_command, data_directory, name):
    path, (row_count, class_count, widths) = data_directory / f"mat/{name}.mat", BENCHMARKS[name]
    views = covary.read_views(path)
    assert [view.shape for view in views.values()] == [(row_count, width) for width in widths]
    assert len(np.unique(views.side["label"])) == class_count

    covary_command("fit --method gcca --set ridge=1", path)
    last = views.names[-1]
    covary_command("transform gcca.safetensors -o codes.npy", f"{path}:{last}")
    expected = covary.load("gcca.safetensors").encode(views)[last]
    assert_allclose(np.load("codes.npy"), expected, atol=1e-12)


def test_tcga_is_read_as_r_saves_it_and_transposed(data_directory, tmp_path):
    paths = [
        data_directory / f"omics/tcga_train_{name}.csv" for name in ("mrna", "mirna", "subtype")
    ]
    frames = [pd.read_csv(path, index_col=0) for path in paths]
    frames[0].T.to_csv(tmp_path / "tcga_train_mrna.tsv", sep="\t")
    with pytest.warns(UserWarning, match="features in rows"):
        mixed = covary.read_views([tmp_path / "tcga_train_mrna.tsv", *paths[1:]], label="subtype")
    for views in (covary.read_views(paths, label="subtype"), mixed):
        assert_allclose(views["tcga_train_mrna"], frames[0], rtol=1e-14)
        assert_allclose(views["tcga_train_mirna"], frames[1], rtol=1e-14)
        assert list(views.side["label"]) == list(frames[2]["subtype"])
