import json
import sys

import numpy as np
import pytest
import torch
from cases import make_dataframes, make_fast_model, make_two_factor_data

import covary

runtime = pytest.importorskip("onnxruntime")
pytest.importorskip("onnxscript")


def make_trained_model(encoder, **options):
    optimizer = {"name": "stochastic", "epochs": 1}
    return covary.Model(2, encoders=encoder, optimizer=optimizer, random_state=0, **options)


MODELS = {
    "identity": lambda: make_fast_model("cca", missing="impute"),
    "kernel": lambda: make_fast_model("kcca"),
    "fourier": lambda: make_fast_model("fkcca"),
    "trained nystrom": lambda: make_trained_model({"name": "nystrom", "rank": 20}),
    "nonnegative": lambda: make_trained_model("nonnegative"),
    "mlp": lambda: make_trained_model({"name": "mlp", "hidden": [8]}, missing="drop"),
    "cnn": lambda: make_trained_model({"name": "cnn", "channels": [4], "hidden": 8}),
}


@pytest.mark.parametrize("kind", MODELS)
def test_onnxruntime_gives_the_models_codes_for_any_batch(kind, tmp_path):
    x, y, _ = make_two_factor_data(60)
    images = y.reshape(-1, 2, 2) + 1e9
    model = MODELS[kind]().fit({"a": x, "b": images})
    model.to_onnx(tmp_path / "b.onnx", "b")
    if model.missing != "error":
        images[1, 0, 0] = np.nan
    session, codes = runtime.InferenceSession(tmp_path / "b.onnx"), model.encode({"b": images})["b"]
    for batch_size in (1, 2, 60):
        (actual,) = session.run(["codes"], {"rows": images[:batch_size]})
        np.testing.assert_allclose(actual, codes[:batch_size], atol=1e-4)
    assert [path.name for path in tmp_path.iterdir()] == ["b.onnx"]


def test_the_file_names_its_columns_and_no_source_file(tmp_path):
    gene, lipid, _ = make_dataframes()
    covary.CCA(2).fit({"gene": gene, "lipid": lipid}).to_onnx(path := tmp_path / "gene.onnx")
    metadata = runtime.InferenceSession(path).get_modelmeta().custom_metadata_map
    assert (metadata["view"], json.loads(metadata["columns"])) == ("gene", list("abcde"))
    assert b'.py"' not in path.read_bytes()


def test_a_python_kernel_is_refused_and_the_existing_file_is_kept(tmp_path):
    from sklearn.metrics.pairwise import laplacian_kernel

    (path := tmp_path / "model.onnx").write_text("old")
    model = covary.KCCA(2, kernel=laplacian_kernel).fit(make_two_factor_data(40)[:2])
    with pytest.raises(ValueError, match="its kernel is a Python function"):
        model.to_onnx(path)
    assert path.read_text() == "old"


class BatchCenteringLinear(torch.nn.Linear):
    def forward(self, rows):
        return super().forward(rows - rows.mean(0))


def test_an_encoder_that_mixes_rows_is_refused(tmp_path):
    model = make_trained_model([BatchCenteringLinear(5, 2), "linear"]).fit(
        make_two_factor_data(60)[:2]
    )
    with pytest.raises(ValueError, match="must depend on it alone"):
        model.to_onnx(tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_a_missing_library_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(ImportError, match=r"covary\[onnx\]"):
        covary.CCA(2).fit(make_two_factor_data()[:2]).to_onnx(tmp_path / "model.onnx")
