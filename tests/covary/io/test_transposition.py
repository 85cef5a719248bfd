"""Tables that store features in rows and samples in columns."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import covary
from covary.io.reading import read_views

SAMPLES = [f"S{index}" for index in range(12)]
RNA, LIPID = (
    pd.DataFrame(np.random.default_rng(count).normal(size=(12, count)), SAMPLES).add_prefix(prefix)
    for prefix, count in {"g": 5, "l": 3}.items()
)
FIELD_FORMATS = {
    "featureCounts": '# Program:featureCounts v2.0.1; Command:"featureCounts" "-a" "genes.gtf"\n'
    "Geneid\tChr\tStart\tEnd\tStrand\tLength\tS1\tS2\n"
    "101\t1\t11\t90\t+\t80\t1\t2\n102\tX;X\t5;9\t7;20\t-;-\t15\t3\t4\n",
    "QIIME": "# Constructed from biom file\n#OTU ID\tS1\tS2\ttaxonomy\n"
    "101\t1.0\t2.0\tk__Bacteria; p__A\n102\t3.0\t4.0\tk__Bacteria; p__B\n",
    "GEO": '!Series_title\t"Mice, fed"\n\n!Sample_title\t"one"\t"two"\n!series_matrix_table_begin\n'
    '"ID_REF"\t"S1"\t"S2"\n101\t1\t2\n102\t3\t4\n!series_matrix_table_end\n',
}

pytestmark = pytest.mark.filterwarnings("ignore:.*(as a title|left out)")


@pytest.mark.parametrize("content", FIELD_FORMATS.values(), ids=FIELD_FORMATS)
def test_field_formats_are_transposed(content):
    Path("counts.txt").write_text(content)
    with pytest.warns(UserWarning, match="features in rows"):
        inferred = read_views("counts.txt")
    for views in (inferred, read_views("counts.txt", transpose=True)):
        assert (list(views.index), views.columns["counts"]) == (["S1", "S2"], ["101", "102"])
        assert_array_equal(views["counts"], [[1, 3], [2, 4]])


@pytest.mark.parametrize("corner", [None, "name"])
@pytest.mark.parametrize("is_lipid_transposed", [False, True])
def test_files_that_align_only_when_transposed_are_read_so(corner, is_lipid_transposed):
    RNA.T.to_csv("rna.csv", index_label=corner)
    (LIPID[::-1].T if is_lipid_transposed else LIPID[::-1]).to_csv("lipid.csv")
    with pytest.warns(UserWarning, match="features in rows"):
        views = read_views(["rna.csv", "lipid.csv"])
    assert_array_equal(views["rna"], RNA)
    assert_array_equal(views["lipid"], LIPID)


@pytest.mark.parametrize("id_name", [None, "gene"])
def test_files_that_share_both_axes_are_ambiguous(id_name):
    RNA.T.to_csv("rna.csv", index_label=id_name)
    (2 * RNA).T[1:].to_csv("protein.csv", index_label=id_name)
    with pytest.raises(ValueError, match=r"transpose=False.*transpose=True"):
        read_views(["rna.csv", "protein.csv"], id=id_name)
    views = read_views(["rna.csv", "protein.csv"], id=id_name, transpose=True)
    assert_array_equal(views["protein"], 2 * RNA.iloc[:, 1:])


def test_a_named_sample_id_or_default_row_numbers_fix_the_orientation():
    for name in ("before", "after"):
        RNA.to_csv(f"{name}.csv", index_label="mouse")
        RNA.reset_index(drop=True).to_csv(f"{name}.tsv", sep="\t")
    assert_array_equal(read_views(["before.csv", "after.csv"], id="mouse")["after"], RNA)
    assert_array_equal(read_views(["before.tsv", "after.tsv"])["after"], RNA)


@pytest.mark.filterwarnings("ignore:.*features in rows")
@pytest.mark.parametrize("transpose", [None, True])
@pytest.mark.parametrize("is_sheet_transposed", [False, True])
def test_a_sample_sheet_is_read_in_either_orientation(transpose, is_sheet_transposed):
    RNA.T.to_csv("rna.csv", index_label="gene")
    (2 * RNA).T.to_csv("protein.csv", index_label="gene")
    sheet = pd.DataFrame({"subtype": list("aab") * 4}, SAMPLES)[::-1]
    (sheet.T if is_sheet_transposed else sheet).to_csv("sheet.csv", index_label="sample")
    paths = ["rna.csv", "protein.csv", "sheet.csv"]
    views = read_views(paths, id="sample", label="subtype", transpose=transpose)
    assert_array_equal(views["rna"], RNA)
    assert list(views.side["label"]) == list("aab") * 4


def test_a_model_s_feature_names_orient_a_single_file():
    model = covary.CCA(1, ridge=0.5).fit({"rna": RNA, "lipid": LIPID})
    LIPID.T[::-1].to_csv("new.csv", index_label="species")
    with pytest.warns(UserWarning, match="features in rows"):
        assert_array_equal(read_views("new.csv", like=model)["lipid"], LIPID)


def test_drop_names_features_or_columns_of_the_file():
    RNA.T.assign(length=100).to_csv("rna.csv")
    views = read_views("rna.csv", transpose=True, drop=["length", "g0"])
    assert_array_equal(views["rna"], RNA.iloc[:, 1:])


def test_feature_names_may_be_the_last_column():
    RNA.T.assign(name=RNA.columns).to_csv("rna.csv", index=False)
    assert read_views("rna.csv", transpose=True).columns["rna"] == list(RNA)


def test_a_matrix_without_names_is_transposed():
    Path("x.csv").write_text("1,2,3\n4,5,6\n")
    views = read_views("x.csv", header=False, transpose=True)
    assert (views.index, views.columns["x"]) == (None, None)
    assert_array_equal(views["x"], [[1, 4], [2, 5], [3, 6]])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (",S1,S2\na,1,2\nb,3,#REF!\n", "line 3, column 'S2': '#REF!'"),
        (",S1,S2,Total\na,1,2,3\nb,3,4,7\n", "drop='Total'"),
    ],
)
def test_an_error_gives_the_location_in_the_file(content, message):
    Path("x.csv").write_text(content)
    with pytest.raises(ValueError, match=message):
        read_views("x.csv", transpose=True)
