"""Awkward tables and containers, for every registered method."""

import pickle

import anndata
import numpy as np
import pandas as pd
import polars
import pytest
import torch
from cases import (
    METHODS,
    RIDGED,
    assert_same_codes,
    get_fixed_options,
    make_dataframes,
    make_fast_model,
    make_two_factor_data,
    parametrize_methods,
)
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone

import covary

LEFT, RIGHT, LABEL = make_dataframes(60)


@pytest.fixture(scope="module", params=METHODS)
def model(request):
    return make_fast_model(request.param).fit({"left": LEFT, "right": RIGHT}, LABEL)


def fit_model(model, views, label=LABEL, **options):
    return clone(model).set_params(**options).fit(views, label)


def test_rows_are_matched_by_label(model):
    views = {"left": LEFT, "right": RIGHT.sample(frac=1, random_state=0)}
    other = fit_model(model, views, LABEL[::-1])
    assert_same_codes(model, {"left": LEFT, "right": RIGHT}, other, views, atol=0)


@pytest.mark.parametrize(
    ("right", "message"),
    [
        (RIGHT.rename({"m3": "other"}), r"1 only in 'left', such as 'm3'.*'other'"),
        (RIGHT.iloc[2:], r"60 rows.*58 rows.*'m0', 'm1'"),
        (RIGHT.rename({"m3": "m4"}), r"1 row labels of the view 'right' repeat, such as 'm4'"),
        (RIGHT.to_numpy()[1:], r"'left': 60, 'right': 59"),
        (RIGHT.assign(diet="fish"), r"'diet' of the view 'right'.*get_dummies"),
        (RIGHT.assign(diet=pd.Categorical(LABEL)), r"'diet' of the view 'right'"),
        (RIGHT.assign(mouse_id=range(100, 160)), r"'mouse_id'.*set_index"),
        (RIGHT.assign(x=RIGHT.x.drop("m7")), r"'right' has NaN in row 'm7', column 'x'.*missing="),
        (RIGHT.assign(y=RIGHT.y / (RIGHT.index != "m2")), r"'right' has -?inf in row 'm2'"),
    ],
    ids=["renamed", "short", "repeated", "unequal", "text", "categorical", "id", "nan", "inf"],
)
def test_faults_are_named(model, right, message):
    with pytest.raises(ValueError, match=message):
        fit_model(model, {"left": LEFT, "right": right})


def test_columns_are_matched_by_name(model):
    assert_allclose(model.transform(LEFT[list("ecabd")].assign(more=1.0)), model.transform(LEFT))
    with pytest.raises(ValueError, match="lacks 1 of its training columns: 'c'"):
        model.transform(LEFT.drop(columns="c"))
    with pytest.raises(ValueError, match="NaN in row 'm1', column 'a'"):
        model.transform(LEFT.assign(a=LEFT.a.drop("m1")))


def test_a_view_alone_gets_its_own_encoder(model):
    both = model.encode({"right": RIGHT, "left": LEFT})
    if "right" not in both:
        with pytest.raises(ValueError, match="'right' has no encoder"):
            model.transform({"right": RIGHT})
        return
    for alone in ({"right": RIGHT}, [None, RIGHT]):
        assert_allclose(model.transform(alone), both["right"])
    with pytest.raises(ValueError, match="name it"):
        model.transform(RIGHT)


def test_one_row_is_its_row_of_the_batch(model):
    assert_allclose(model.transform(LEFT.iloc[[5]]), model.transform(LEFT)[[5]], atol=1e-4)


def test_results_are_labelled(model):
    assert list(model.loadings_["right"].index) == list("wxyz")
    codes = model.encode({"left": LEFT})["left"]
    expected = [[np.corrcoef(LEFT[c], code)[0, 1] for code in codes.T] for c in LEFT]
    assert_allclose(model.loadings_["left"], expected, atol=1e-5)


@parametrize_methods(RIDGED)
def test_options_by_view_are_matched_by_name(name):
    views = {"left": LEFT, "right": RIGHT}
    by_place = make_fast_model(name, ridge=[0.5, 0.01]).fit(views)
    by_name = make_fast_model(name, ridge={"right": 0.01, "left": 0.5}).fit(views)
    assert by_name.ridge_ == by_place.ridge_ == {"left": 0.5, "right": 0.01}
    assert_same_codes(by_place, views, by_name, views, atol=0)
    with pytest.raises(ValueError, match="names the view 'rigth'"):
        make_fast_model(name, ridge={"rigth": 0.01, "left": 0.5}).fit(views)


def read_only(x, _):
    x = x.copy()
    x.flags.writeable = False
    return x


def save_and_map(x, directory):
    np.save(directory / "x.npy", x)
    return np.load(directory / "x.npy", mmap_mode="r")


CONTAINERS = {
    "csr": lambda x, _: sparse.csr_matrix(x),
    "csc": lambda x, _: sparse.csc_array(x),
    "coo": lambda x, _: sparse.coo_array(x),
    "uint8": lambda x, _: x.astype(np.uint8),
    "bool": lambda x, _: x.astype(bool),
    "float16": lambda x, _: x.astype(np.float16),
    "big-endian": lambda x, _: x.astype(">f8"),
    "read-only": read_only,
    "strided": lambda x, _: np.asfortranarray(np.repeat(x, 2, 0)[::-1])[::-2],
    "memory-mapped": save_and_map,
    "lists": lambda x, _: x.tolist(),
    "torch": lambda x, _: torch.tensor(x, requires_grad=True),
    "bfloat16": lambda x, _: torch.tensor(x, dtype=torch.bfloat16),
    "torch sparse": lambda x, _: torch.tensor(x).to_sparse(),
    "nullable": lambda x, _: pd.DataFrame(x).astype("Int64"),
    "polars": lambda x, _: polars.DataFrame(x),
    "anndata": lambda x, _: anndata.AnnData(sparse.csr_matrix(x)),
}


@parametrize_methods(METHODS)
def test_every_container_gives_the_dense_result_and_is_left_unchanged(name, tmp_path):
    x, y, label = make_two_factor_data(40)
    x = (x > 0).astype(float)  # values that every type holds exactly
    options = get_fixed_options(name)
    expected = make_fast_model(name, **options).fit([x, y], label).transform(x)
    for kind, convert in CONTAINERS.items():
        converted = convert(x, tmp_path)
        before = None if "torch" in kind or kind == "bfloat16" else pickle.dumps(converted)
        actual = make_fast_model(name, **options).fit([converted, y], label).transform([converted])
        assert_allclose(actual, expected, atol=1e-9, err_msg=kind)
        if before is None:
            assert torch.equal(converted.to_dense().double(), torch.tensor(x)), kind
        elif kind not in ("nullable", "anndata"):  # pandas caches lookups inside its indexes
            assert pickle.dumps(converted) == before, kind


def test_sparse_views_are_made_dense_only_a_chunk_at_a_time(monkeypatch):
    heights, toarray = [], sparse.csr_array.toarray
    monkeypatch.setattr(
        sparse.csr_array, "toarray", lambda x: heights.append(x.shape[0]) or toarray(x)
    )
    x = sparse.random_array((60_000, 200), density=0.01, rng=0, format="csr")
    model = covary.CCA(2).fit([x[:, :120], x[:, 100:]])
    assert_allclose(model.correlations_, 1)
    assert max(heights, default=0) < 20_000
