import numpy as np
import pytest
import torch
from cases import (
    CLOSED_FORM,
    METHODS,
    assert_same_codes,
    make_fast_model,
    make_two_factor_data,
    parametrize_methods,
)

import covary

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
X, Y, LABEL = make_two_factor_data()


@parametrize_methods(CLOSED_FORM)
def test_closed_form_fits_agree_with_the_cpu(name):
    fits = [make_fast_model(name, device=device).fit([X, Y]) for device in ("cpu", "cuda")]
    assert_same_codes(fits[0], [X, Y], fits[1], [X, Y], atol=1e-5)


@parametrize_methods(METHODS)
def test_a_model_from_the_gpu_runs_on_the_cpu(name, tmp_path):
    model = make_fast_model(name).fit([torch.tensor(X, device="cuda"), Y], LABEL)
    assert model.fitted_.device.type == "cuda"
    model.save(tmp_path / "model.safetensors")
    loaded = covary.load(tmp_path / "model.safetensors", custom=[type(model)], device="cpu")
    assert_same_codes(model, [X, Y], loaded, [X, Y], atol=1e-3)
    np.testing.assert_allclose(loaded.predict(X), model.predict(X), atol=1e-3)


@pytest.mark.parametrize("optimizer", ["stochastic", "lbfgs", "noi"])
def test_training_reaches_the_exact_correlations(optimizer):
    model = covary.DCCA(2, encoders="linear", optimizer=optimizer, device="cuda", random_state=0)
    exact = covary.CCA(2, device="cpu").fit(X, Y).correlations_
    np.testing.assert_allclose(model.fit(X, Y).correlations_, exact, atol=0.02)


@pytest.mark.parametrize("encoder", ["mlp", "recurrent"])
def test_codes_do_not_depend_on_the_callers_matmul_precision(encoder):
    model = make_fast_model("dcca", encoders=encoder, device="cuda").fit([X, Y])
    expected, original = model.transform(X), torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("medium")
    try:
        np.testing.assert_array_equal(model.transform(X), expected)
    finally:
        torch.set_float32_matmul_precision(original)


@pytest.mark.parametrize("optimizer", ["stochastic", "noi"])
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_a_cuda_graph_trains_as_eager_steps_do(optimizer, precision):
    encoders = {"name": "mlp", "hidden": [16], "dropout": 0.1}
    options = {"name": optimizer, "epochs": 4, "batch_size": 20, "precision": precision}
    eager, replayed = (
        covary.DCCA(
            2,
            encoders=encoders,
            optimizer=options | {"cuda_graph": cuda_graph},
            device="cuda",
            random_state=0,
        ).fit([X, Y])
        for cuda_graph in (False, True)
    )
    assert_same_codes(eager, [X, Y], replayed, [X, Y], atol=1e-4)


@pytest.mark.parametrize("cuda_graph", [False, True])
def test_a_diverged_run_names_its_step(cuda_graph):
    optimizer = {"algorithm": "sgd", "learning_rate": 1e30, "cuda_graph": cuda_graph}
    with pytest.raises(covary.DivergenceError, match=r"step \d+ \(epoch"):
        covary.DCCA(2, optimizer=optimizer, device="cuda", random_state=0).fit([X, Y])


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "float16", "float32", ">f8"])
def test_a_tall_fit_of_any_dtype_agrees_with_the_cpu(dtype):
    views = covary.testing.sample_views(40_000, (300, 250)).values()
    views = [np.abs(view).round().astype(dtype) for view in views]
    fits = [covary.CCA(3, device=device).fit(views) for device in ("cpu", "cuda")]
    np.testing.assert_allclose(fits[1].correlations_, fits[0].correlations_, atol=1e-6)


def test_small_input_stays_on_the_cpu(tmp_path):
    model = covary.CCA(2).fit([X, Y])
    model.save(tmp_path / "model.safetensors")
    assert model.fitted_.device.type == "cpu"
    assert covary.load(tmp_path / "model.safetensors").fitted_.device.type == "cpu"


def test_an_exported_rnn_can_be_backpropagated_on_cudnn():
    module = (
        make_fast_model("dcca", encoders="recurrent", device="cuda").fit([X, Y]).to_module().cuda()
    )
    module(rows := torch.tensor(X, device="cuda", requires_grad=True)).square().sum().backward()
    assert rows.grad.any()
