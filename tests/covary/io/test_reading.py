"""Naming views, giving columns their roles, and joining files."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy.io import savemat

import covary
from covary.io.reading import read_views


@pytest.fixture(autouse=True)
def csv_files(working_directory):
    write_csv_files(
        left="id,a,b,diet\n007,1,2,sun\n7,3,4,fish\nNA,5,6,sun\n",
        right="c,id\n30,NA\n10,007\n20,7\n",
    )


def write_csv_files(**files):
    for stem, content in files.items():
        Path(f"{stem}.csv").write_text(content, "utf-8")


def test_ids_join_files_as_text():
    views = read_views(["left.csv", "right.csv"], id="id", label="diet")
    assert views.names == ["left", "right"]
    assert (views.index.name, list(views.index)) == ("id", ["007", "7", "NA"])
    assert_array_equal(views["right"], [[10], [20], [30]])
    assert list(views.side["label"]) == ["sun", "fish", "sun"]


def test_an_accent_joins_however_it_is_stored():
    write_csv_files(x=",a\nZoe\u0308,1\nAl,2\n", y=",b\nAl,20\nZo\u00eb,10\n")
    assert_array_equal(read_views(["x.csv", "y.csv"])["y"], [[10], [20]])


def test_ids_that_differ_are_refused_or_joined_on_request():
    write_csv_files(right="c,id\n10,007\n40,new\n")
    options = {"id": "id", "label": "diet"}
    with pytest.raises(ValueError, match="only in 'right', such as 'new'"):
        read_views(["left.csv", "right.csv"], **options)
    views = read_views(["left.csv", "right.csv"], join="outer", **options)
    assert_array_equal(views["right"][:], [[10], [np.nan], [np.nan], [40]])
    assert list(views.side["label"][:3]) == ["sun", "fish", "sun"]
    assert list(read_views(["left.csv", "right.csv"], join="inner", **options).index) == ["007"]


def test_a_file_of_side_columns_is_joined_and_is_no_view():
    write_csv_files(meta="id,site,age\nNA,07,3\n7,7,2\n007,07,1\n")
    views = read_views(
        ["left.csv", "meta.csv"], id="id", drop="diet", group="site", side={"confounds": "age"}
    )
    assert views.names == ["left"]
    assert list(views.side["group"]) == ["07", "7", "07"]
    assert_array_equal(views.side["confounds"], [1, 2, 3])


def test_options_apply_per_file():
    write_csv_files(right="made,today\n1,007\n2,7\n3,NA\n")
    views = read_views(
        {"x": "left.csv", "y": "right.csv"},
        id={"*": "id", "y": "@2"},
        drop="diet",
        skip_rows={"right": 1},
        header={"right.csv": False},
    )
    assert_array_equal(views["y"], [[1], [2], [3]])
    assert views.columns == {"x": ["a", "b"], "y": None}


@pytest.mark.parametrize("columns", [["g1", "g2"], "g1..g2", "g*", ["@2", "@-3"], ["G1", "G2"]])
def test_one_table_splits_into_views(columns):
    write_csv_files(both="name,g1,g2,l1,l2\nx,1,2,3,4\ny,5,6,7,8\n")
    views = read_views("both.csv", views={"gene": columns, "lipid": ["l2", "l1"]})
    assert views.columns == {"gene": ["g1", "g2"], "lipid": ["l2", "l1"]}
    assert_array_equal(views["gene"], [[1, 2], [5, 6]])
    assert_array_equal(views["lipid"], [[4, 3], [8, 7]])


BOTH_PATHS = ["left.csv", "right.csv"]


@pytest.mark.parametrize(
    ("paths", "options", "message"),
    [
        (BOTH_PATHS, {"id": "idd"}, "no ID column 'idd'. Among the names: id"),
        (BOTH_PATHS, {"id": "id", "label": "deit"}, "column 'deit'. Among the names: diet"),
        (BOTH_PATHS, {"id": "id", "drop": [0]}, "'@1'"),
        (BOTH_PATHS, {"id": "id", "label": "@1", "drop": "diet"}, "disagree about the label"),
        (BOTH_PATHS, {"views": {"x": "a", "y": "c"}}, "'id' differs.*id='id'"),
        (BOTH_PATHS, {"views": {"x": ["a", "c"]}}, "different tables"),
        (BOTH_PATHS, {"views": {"x": "a..b", "y": "b"}}, "'b' is in both"),
        (BOTH_PATHS, {"skip_rows": {"middle": 1}}, "'middle', which is no file"),
        (BOTH_PATHS, {"sep": "::"}, "sep='::'"),
        (["right.csv", "right.csv"], {"id": "id"}, "would both be the view 'right'"),
        ("right.csv", {"id": "id", "drop": "c"}, "no view"),
        ("right.csv:c", {}, "no named parts"),
        (".", {}, "is a directory"),
    ],
)
def test_invalid_arguments_are_named_in_the_error(paths, options, message):
    with pytest.raises(ValueError, match=message):
        read_views(paths, **options)


def test_a_numeric_id_is_marked_for_the_model_to_refuse():
    write_csv_files(x="subject_id,a\n3,0.5\n1,0.25\n")
    assert read_views("x.csv").identifiers == {"x": "subject_id"}


def test_empty_rows_never_shift_one_file_against_another():
    write_csv_files(x="a,b\n1,1\n,\n3,3\n9,9\n", y="c\n1\n2\n\n9\n")
    with pytest.raises(ValueError, match="empty_rows='missing'"):
        read_views(["x.csv", "y.csv"])
    views = read_views(["x.csv", "y.csv"], empty_rows="missing")
    assert_array_equal(views["x"][:, 0], [1, np.nan, 3, 9])
    assert_array_equal(views["y"][:, 0], [1, 2, np.nan, 9])
    with pytest.warns(UserWarning, match="1 empty row"):
        assert len(read_views("x.csv")) == 3


def fit_model(**columns):
    rng = np.random.default_rng(0)
    views = {
        view: pd.DataFrame(rng.normal(size=(30, len(names))), columns=names)
        if names
        else rng.normal(size=(30, 2))
        for view, names in columns.items()
    }
    return covary.CCA(1, ridge=0.1).fit(views)


class TestMatchingAModel:
    @pytest.fixture(autouse=True)
    def two_named_views(self):
        self.model = fit_model(gene=["a", "b"], lipid=["c"])

    def test_by_columns_in_any_order_with_the_id_carried(self):
        write_csv_files(new="mouse,c,b,a\n007,3,2,1\n")
        views = read_views("new.csv", like=self.model)
        assert views.names == ["gene", "lipid"]
        assert_array_equal(views["gene"], [[1, 2]])
        assert list(views.index) == ["007"]

    def test_the_only_column_that_could_be_an_id_joins_the_files(self):
        views = read_views(["left.csv", "right.csv"], drop="diet", like=self.model)
        assert_array_equal(views["lipid"], [[10], [20], [30]])

    def test_by_stem_or_by_name(self):
        model = fit_model(image=None, sound=None)
        np.save("image.npy", np.ones((3, 2)))
        assert read_views("image.npy", like=model).names == ["image"]
        assert read_views({"sound": "image.npy"}, like=model).names == ["sound"]

    def test_the_model_s_width_orients_a_matlab_matrix(self):
        savemat("gene.mat", {"x": np.ones((2, 5))})
        assert read_views("gene.mat", like=self.model)["gene"].shape == (5, 2)

    def test_unused_columns_are_reported(self):
        with pytest.warns(UserWarning, match="does not use these columns of left.csv: diet"):
            read_views("left.csv", like=self.model)

    def test_nothing_is_matched_by_position_or_against_its_columns(self):
        np.save("x.npy", np.ones((3, 2)))
        write_csv_files(gene="c\n1\n", lipid="d\n1\n")
        for path, message in {
            "x.npy": "which of the model's views",
            "gene.csv": "has the columns of 'lipid'",
            "lipid.csv": "lacks the column 'c'",
        }.items():
            with pytest.raises(ValueError, match=message):
                read_views(path, like=self.model)

    def test_views_with_the_same_columns_need_a_name(self):
        twins = fit_model(before=["c"], after=["c"])
        with pytest.raises(ValueError, match="before, after"):
            read_views("right.csv", id="id", like=twins)
        assert read_views({"after": "right.csv"}, id="id", like=twins).names == ["after"]
