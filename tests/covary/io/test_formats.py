"""The binary formats, each written here by its own library."""

import sys
from pathlib import Path

import anndata
import h5py
import mudata
import numpy as np
import openpyxl
import pandas as pd
import pytest
import rdata
from numpy.testing import assert_array_equal
from scipy import sparse
from scipy.io import savemat

import covary
from covary import registry
from covary.io.reading import read_views
from covary_plugins.readers import anndata_files

X, Y = np.split(np.random.default_rng(0).normal(size=(6, 5)), [3], axis=1)
LABELS = np.array([1, 2, 1, 3, 2, 3])


def make_matlab_cell(*entries):
    array = np.empty((1, len(entries)), object)
    for index, entry in enumerate(entries):
        array[0, index] = entry
    return array


def to_dense(view):
    return view.toarray() if sparse.issparse(view) else view[:]


def test_npy_is_memory_mapped():
    np.save("x.npy", X)
    np.save("classes.npy", LABELS)
    views = read_views(["x.npy", "classes.npy"], label="classes")
    assert isinstance(views["x"], np.memmap)
    assert_array_equal(views["x"], X)
    assert_array_equal(views.side["label"], LABELS)


@pytest.mark.parametrize(("save", "path"), [(np.save, "x.npy"), (np.savez, "x.npz")])
def test_pickles_are_refused(save, path):
    save(path, np.array([{"a": 1}], object))
    with pytest.raises(ValueError, match=r"(?i)Cannot read x\.np.*object"):
        read_views(path)


def test_npz_gives_its_arrays_or_the_one_picked():
    np.savez("both.npz", X=X, Y=Y, y=LABELS)
    views = read_views("both.npz")
    assert views.names == ["X", "Y"]
    assert_array_equal(views.side["label"], LABELS)
    assert_array_equal(read_views({"lipid": "both.npz:Y"})["lipid"], Y)
    with pytest.raises(ValueError, match=r"no 'Z'\. It holds X, Y, y"):
        read_views("both.npz:Z")
    with pytest.raises(ValueError, match="pick it after a colon"):
        read_views({"lipid": "both.npz"})


def test_sparse_npz_stays_sparse():
    sparse.save_npz("x.npz", sparse.csr_array(X))
    assert_array_equal(read_views("x.npz")["x"].toarray(), X)


def test_hdf5_is_read_lazily_and_joined_by_its_ids():
    with h5py.File("x.h5", "w") as file:
        file["train/x"], file["mouse"], file["version"] = X, list("abcdef"), 2
    pd.DataFrame(Y, pd.Index(list("abcdef"), name="mouse"), ["p", "q"])[::-1].to_csv("y.csv")
    views = read_views(["x.h5", "y.csv"], id="mouse")
    assert isinstance(views["train/x"], h5py.Dataset)
    assert_array_equal(views["train/x"][:], X)
    assert_array_equal(views["y"], Y)


def test_parquet_ids_join_those_of_a_text_file():
    pd.DataFrame({"id": [7, 8], "a": [0.5, 1.5], "kind": ["u", "v"]}).to_parquet("x.parquet")
    pd.DataFrame({"b": [3.0, 2.0]}, ["8", "7"]).to_parquet("y.parquet")
    with pytest.warns(UserWarning, match="label='kind'"):
        read_views("x.parquet", id="id")
    views = read_views(["x.parquet", "y.parquet"], id="id", label="kind")
    assert list(views.index) == ["7", "8"]
    assert_array_equal(views["y"], [[2], [3]])


def test_h5ad_provides_names_side_columns_and_obsm():
    obs = pd.DataFrame({"type": pd.Categorical(list("uvuvuv"))}, list("abcdef"))
    var = pd.DataFrame(index=["g1", "g2", "g3"])
    anndata.AnnData(sparse.csr_matrix(X), obs, var, obsm={"protein": Y}).write_h5ad("rna.h5ad")
    views = read_views(["rna.h5ad", "rna.h5ad:protein"], label="type")
    assert views.columns == {"rna": ["g1", "g2", "g3"], "protein": None}
    assert_array_equal(views["rna"].toarray(), X)
    assert_array_equal(views["protein"], Y)
    assert (list(views.index), list(views.side["label"])) == (list("abcdef"), list("uvuvuv"))


def write_workbook(**sheets):
    book = openpyxl.Workbook()  # its first sheet stays empty
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save("book.xlsx")


def test_each_sheet_is_a_view():
    gene = [["Genes"], [], [None, "id", "a"], [None, "007", 1.234], [], [None, 7, 2]]
    write_workbook(gene=gene, lipid=[["id", "b", "c"], [7, "2,5", 1.234], ["007", "1.000,5"]])
    with pytest.warns(UserWarning, match="title"):
        views = read_views("book.xlsx", id="id", decimal={"lipid": ","})
    assert_array_equal(views["gene"], [[1.234], [2]])
    assert_array_equal(views["lipid"], [[1000.5, np.nan], [2.5, 1.234]])


def test_sheets_of_notes_are_skipped_or_dropped():
    write_workbook(notes=[["Read me"]], gene=[["a"], [1], [2]], mice=[["diet"], ["sun"], ["fish"]])
    with pytest.warns(UserWarning, match="'notes'"):
        views = read_views("book.xlsx", label="diet")
    assert (views.names, list(views.side["label"])) == (["gene"], ["sun", "fish"])
    write_workbook(notes=[["Version", 2]], gene=[["a"], [1], [2]])
    assert_array_equal(read_views("book.xlsx", drop="notes")["book"], [[1], [2]])


def test_an_error_cell_is_not_taken_for_a_missing_value():
    write_workbook(only=[["a", "b"], [1, 2], [3, "#DIV/0!"]])
    with pytest.raises(ValueError, match=r"book\.xlsx, row 3, column 'b': '#DIV/0!'"):
        read_views("book.xlsx")


MATLAB = {
    "named sparse variables": {"a": sparse.csc_array(X), "b": Y, "truth": LABELS[:, None]},
    "transposed sparse cell": {
        "data": make_matlab_cell(sparse.csc_array(X.T), sparse.csc_array(Y.T)),
        "truelabel": make_matlab_cell(LABELS, LABELS),
    },
    "cell": {
        "X": make_matlab_cell(X, Y).T,
        "y": LABELS,
        "names": make_matlab_cell("one", "two"),
        "k": 3,
    },
    "one view transposed": {"X": X.T, "Y": Y, "gt": LABELS},
    "struct": {"s": {"a": X, "b": Y, "labels": LABELS}},
}


@pytest.mark.parametrize("variables", MATLAB.values(), ids=MATLAB)
def test_matlab_layouts(variables):
    savemat("m.mat", variables)
    views = read_views("m.mat")
    assert_array_equal(np.hstack([to_dense(view) for view in views.values()]), np.hstack([X, Y]))
    assert_array_equal(views.side["label"], LABELS)


def test_matlab_7_3():
    with h5py.File("m.mat", "w", userblock_size=512) as file:
        entries = [file.create_dataset(f"#refs#/{n}", data=view) for n, view in enumerate([X, Y])]
        file["X"], file["Y"] = [[entry.ref for entry in entries]], LABELS[None].astype(float)
        for dataset in [*entries, file["X"], file["Y"]]:
            dataset.attrs["MATLAB_class"] = np.bytes_("cell" if dataset.name == "/X" else "double")
    with open("m.mat", "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    views = read_views("m.mat")
    assert views.names == ["X1", "X2"]
    assert_array_equal(views["X2"], Y)
    assert_array_equal(views.side["label"], LABELS)


def test_an_entry_of_a_cell_is_picked_by_its_number():
    savemat("m.mat", MATLAB["cell"])
    views = read_views(["m.mat:X2", "m.mat:y"])
    assert views.names == ["X2"]
    assert_array_equal(views["X2"], Y)
    assert read_views("m.mat:X").names == ["X1", "X2"]


def test_an_ambiguous_orientation_is_refused():
    savemat("m.mat", {"a": X.T, "b": 2 * X.T})
    with pytest.raises(ValueError, match=r"m\.mat:a is 3 × 6.*transpose=True"):
        read_views("m.mat")
    assert_array_equal(read_views("m.mat", transpose=True)["a"], X)
    assert_array_equal(read_views("m.mat", transpose=False)["a"], X.T)


def test_transposing_every_view_without_labels_warns():
    savemat("m.mat", {"a": X.T, "b": Y.T})
    with pytest.warns(UserWarning, match="6 columns are read as the samples"):
        assert_array_equal(read_views("m.mat")["b"], Y)


def test_labels_under_an_unknown_name_do_not_become_a_view():
    savemat("m.mat", {"a": X, "b": Y, "kind": LABELS})
    with pytest.raises(ValueError, match="label='kind'"):
        read_views("m.mat")
    assert read_views("m.mat", label="kind").names == ["a", "b"]


@pytest.mark.parametrize("suffix", [f".{name}" for name in registry.names("readers")])
def test_a_damaged_file_is_refused_by_name(suffix):
    Path(f"broken{suffix}").write_bytes(b"\xff\x00not a table" * 20)
    with pytest.raises(ValueError, match=f"broken{suffix}"):
        read_views(f"broken{suffix}")


def test_a_missing_library_names_the_extra(monkeypatch):
    Path("x.h5").touch()
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(ImportError, match=r"covary\[(files|hdf5)\]"):
        read_views("x.h5")


def test_a_formula_without_a_cached_value_is_named():
    write_workbook(only=[["a", "b"], [1, 2], [3, "=A3*2"]])
    with pytest.raises(ValueError, match="cell B3 holds a formula with no cached value"):
        read_views("book.xlsx")
    assert_array_equal(read_views("book.xlsx", drop="b")["book"], [[1], [3]])
    assert_array_equal(read_views("book.xlsx", skip_footer=1)["book"], [[1, 2]])


def make_anndata(values, prefix):
    var = pd.DataFrame(index=[f"{prefix}{index}" for index in range(values.shape[1])])
    return anndata.AnnData(values, pd.DataFrame(index=list("abcdef")), var)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_matrix])
def test_a_large_h5ad_stays_on_disk_and_fits_alike(convert, monkeypatch):
    make_anndata(convert(X), "g").write_h5ad("rna.h5ad")
    make_anndata(Y, "p")[::-1].copy().write_h5ad("protein.h5ad")
    monkeypatch.setattr(anndata_files, "_MAX_LOADED_BYTES", 0)
    assert isinstance(read_views("rna.h5ad")["rna"], h5py.Dataset | anndata.abc.CSRDataset)
    expected = covary.CCA(1, ridge=0.5).fit(X, Y).correlations_
    for paths in (["rna.h5ad", "protein.h5ad"], ["protein.h5ad", "rna.h5ad"]):
        assert covary.CCA(1, ridge=0.5).fit(read_views(paths)).correlations_ == pytest.approx(
            expected
        )


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_h5mu_modalities_are_aligned_by_their_own_ids():
    data = mudata.MuData({"rna": make_anndata(X, "g"), "adt": make_anndata(Y, "p")[::-1].copy()})
    data.obs["type"] = pd.Series(list("uvuvvv"), list("abcdef"))
    data.write_h5mu("cells.h5mu")
    views = read_views("cells.h5mu", label="type")
    assert views.columns == {"rna": ["g0", "g1", "g2"], "adt": ["p0", "p1"]}
    assert_array_equal(views["adt"], Y)
    assert list(views.side["label"]) == list("uvuvvv")
    assert read_views("cells.h5mu:adt").names == ["adt"]


def test_a_10x_file_gives_a_view_for_each_feature_type():
    counts = np.random.default_rng(0).poisson(1, size=(3, 5))  # features × cells
    with h5py.File("cells.h5", "w") as file:
        for name in ("data", "indices", "indptr", "shape"):
            file[f"matrix/{name}"] = getattr(sparse.csc_array(counts), name)
        file["matrix/barcodes"] = np.array(list("vwxyz"), "S")
        file["matrix/features/id"] = np.array(["E1", "E2", "E3"], "S")
        file["matrix/features/name"] = np.array(["TBCE", "CD3", "TBCE"], "S")
        file["matrix/features/feature_type"] = np.array(["Genes", "Antibodies", "Genes"], "S")
    views = read_views("cells.h5")
    assert views.columns == {"Genes": ["E1", "E3"], "Antibodies": ["CD3"]}
    assert list(views.index) == list("vwxyz")
    assert_array_equal(views["Genes"].toarray(), counts[[0, 2]].T)


def test_list_columns_are_expanded_and_selected_by_name():
    pd.DataFrame({"image": list(X), "id": list("abcdef"), "text": [None, *Y[1:]]}).to_parquet(
        "e.parquet"
    )
    views = read_views("e.parquet", id="id", views={"image": "image", "text": "text"})
    assert views.columns["text"] == ["text[0]", "text[1]"]
    assert_array_equal(views["image"], X)
    assert_array_equal(views["text"], np.vstack([[np.nan] * 2, Y[1:]]))
    pd.DataFrame({"tokens": [[1, 2], [3]]}).to_parquet("ragged.parquet")
    with pytest.raises(ValueError, match="'tokens' holds lists of 1 to 2"):
        read_views("ragged.parquet")


def test_a_parquet_directory_is_read_in_the_order_of_its_parts():
    frame = pd.DataFrame({"a": np.arange(12.0) / 7})
    Path("parts/site=x").mkdir(parents=True)
    for index in range(12):
        frame[index : index + 1].to_parquet(f"parts/site=x/part-{index}.parquet", index=False)
    views = read_views("parts", group="site")
    assert_array_equal(views["parts"], frame)
    assert set(views.side["group"]) == {"x"}
    frame.add_prefix("other").to_parquet("parts/site=x/other.parquet")
    with pytest.raises(ValueError, match="different columns"):
        read_views("parts")


R_DIRECTORY = Path(__file__).parent / "data"  # written by R's saveRDS
R_MATRIX = np.array([[1.5, 4], [2, 5], [3, 6.5]])


@pytest.mark.parametrize("name", ["matrix", "sparse"])
def test_an_r_matrix_keeps_its_dimnames_in_either_orientation(name):
    views = read_views(R_DIRECTORY / f"{name}.rds")
    assert (list(views.index), views.columns[name]) == (["s1", "s2", "s3"], ["g1", "g2"])
    assert_array_equal(to_dense(views[name]), R_MATRIX)
    views = read_views(R_DIRECTORY / f"{name}.rds", transpose=True)
    assert (list(views.index), views.columns[name]) == (["g1", "g2"], ["s1", "s2", "s3"])
    assert_array_equal(to_dense(views[name]), R_MATRIX.T)


def test_an_r_data_frame_keeps_missing_values_and_factors():
    views = read_views(R_DIRECTORY / "frame.rds", label="f")
    assert_array_equal(views["frame"], [[1, 0.5, 1], [np.nan, np.nan, 0], [3, 1, np.nan]])
    assert list(views.side["label"][:2]) == ["u", "v"]


def test_an_r_list_gives_a_view_for_each_entry():
    rdata.write_rds("blocks.rds", {"mrna": X, "mirna": Y})
    assert_array_equal(read_views("blocks.rds")["mirna"], Y)
    assert read_views("blocks.rds:mrna").names == ["mrna"]


def test_a_registered_reader_adds_a_format():
    class PairReader(covary.Reader):
        def read(self, file):
            annotations = pd.DataFrame({"kind": LABELS}, list("abcdef"))
            return {"x": covary.AnnotatedMatrix(X, ["p", "q", "r"], annotations), "w": Y}

    Path("data.pair").touch()
    with pytest.raises(ValueError, match=r"The formats are .*\.csv"):
        read_views("data.pair")
    covary.register("pair", PairReader)
    try:
        views, selected = read_views("data.pair", label="kind"), read_views("data.pair:w")
    finally:
        registry.unregister("readers", "pair")
    assert (views.columns, selected.names) == ({"x": ["p", "q", "r"], "w": None}, ["w"])
    assert_array_equal(views.side["label"], LABELS)
