from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

import covary


class RangeSource(covary.DataSource):
    start: int = 0

    def load(self):
        splits = (np.arange(self.start + 10 * n, self.start + 10 * n + 6.0) for n in range(3))
        train, tune, test = (covary.Views({"b": x.reshape(3, 2), "a": -x[:3]}) for x in splits)
        return covary.Dataset(train, tune, test, n_components=1, evaluations=("total",))


class SumEvaluation(covary.Evaluation):
    key: str = "total"

    def measure(self, encode, data):
        return {self.key: encode(data.test).sum()}


class DoublingModel:
    def __init__(self):
        self.encoded_view_names = []

    def encode(self, views):
        self.encoded_view_names.append(views.names)
        return {name: 2 * view for name, view in views.items()}


@pytest.fixture
def data():
    covary.register("range", RangeSource)
    covary.register("total", SumEvaluation)
    yield covary.load_dataset("range")
    covary.registry.unregister("datasets", "range")
    covary.registry.unregister("evaluations", "total")


def test_load_dataset_passes_options(data):
    assert covary.load_dataset("range", start=5).train["b"][0, 0] == 5


def test_unknown_name_or_option_raises_with_suggestions(data):
    with pytest.raises(ValueError, match="Did you mean 'range'"):
        covary.load_dataset("rang")
    with pytest.raises(ValueError, match=r"'begin' is not among its options \(start\)"):
        covary.load_dataset("range", begin=1)


def test_no_model_scores_raw_first_view_with_default_evaluations(data):
    scores = covary.evaluate(None, data)
    assert scores == {"total": sum(range(20, 26))}
    assert type(scores["total"]) is float


def test_only_first_view_is_encoded_and_codes_are_cached(data):
    model = DoublingModel()
    scores = covary.evaluate(model, data, ["total", {"name": "total", "key": "again"}])
    assert scores == dict.fromkeys(["total", "again"], 2 * sum(range(20, 26)))
    assert model.encoded_view_names == [["b"]]


@pytest.mark.parametrize(
    "form", ["total", {"name": "total"}, SumEvaluation, SumEvaluation(), (SumEvaluation(),)]
)
def test_all_evaluation_forms_are_equivalent(data, form):
    assert covary.evaluate(None, data, form) == covary.evaluate(None, data)


def test_split_selects_tuning_rows(data):
    assert covary.evaluate(None, data, split="tune") == {"total": sum(range(10, 16))}
    with pytest.raises(ValueError, match="'test' or 'tune'"):
        covary.evaluate(None, data, split="train")


@pytest.mark.parametrize("view", [np.ones((3, 2, 2), np.uint8), sparse.csr_array(np.ones((3, 4)))])
def test_images_and_sparse_rows_are_converted_to_matrices(data, view):
    class ShapeEvaluation(covary.Evaluation):
        def measure(self, encode, data):
            return dict(zip(["rows", "columns"], encode(data.test).shape, strict=True))

    modified_data = replace(data, test=covary.Views({"b": view}))
    assert covary.evaluate(None, modified_data, ShapeEvaluation) == {"rows": 3, "columns": 4}


def test_codes_are_read_only(data):
    class MutatingEvaluation(covary.Evaluation):
        def measure(self, encode, data):
            encode(data.test)[:] = 0

    with pytest.raises(ValueError, match="read-only"):
        covary.evaluate(None, data, MutatingEvaluation)


def test_duplicate_score_names_and_empty_evaluations_raise(data):
    with pytest.raises(ValueError, match="Two evaluations report 'total'"):
        covary.evaluate(None, data, ["total", "total"])
    with pytest.raises(ValueError, match="no evaluation to run"):
        covary.evaluate(None, replace(data, evaluations=()))


def test_nan_error_names_view_and_row(data):
    data.test["b"][1] = np.nan
    with pytest.raises(ValueError, match=r"view 'b'.*row 1"):
        covary.evaluate(None, data)
