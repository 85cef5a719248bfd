import numpy as np
import pytest
import torch
from cases import METHODS, make_fast_model, make_two_factor_data, parametrize_methods

import covary


@parametrize_methods(METHODS)
def test_the_module_gives_the_models_codes_at_a_large_offset(name):
    x, y, label = make_two_factor_data(60)
    views = {"a": x + 1e9, "b": y}
    model = make_fast_model(name, device="cpu").fit(views, label)  # where the module runs
    for view, codes in model.encode(views).items():
        actual = model.to_module(view, unadjusted=True)(torch.from_numpy(views[view]))
        np.testing.assert_allclose(actual.numpy(), codes, atol=1e-8)


@pytest.mark.parametrize("missing", ["drop", "impute"])
def test_missing_values_are_treated_as_in_the_model(missing):
    x, y, _ = make_two_factor_data()
    x[3, 1] = np.nan
    model = covary.CCA(2, missing=missing).fit([x, y])
    actual = model.to_module()(torch.from_numpy(x)).numpy()
    np.testing.assert_allclose(actual, model.transform(x), atol=1e-10)
    assert np.isnan(actual[3]).all() == (missing == "drop")


def test_training_the_module_does_not_change_the_model():
    x, y, _ = make_two_factor_data(60)
    model, state = make_fast_model("dcca").fit([x, y]), torch.get_rng_state()
    before, module = model.transform(x), model.to_module().requires_grad_().train()
    assert torch.equal(torch.get_rng_state(), state)
    module(torch.from_numpy(x).float()).square().mean().backward()
    torch.optim.SGD(module.parameters(), lr=0.1).step()
    assert not np.allclose(module.eval()(torch.from_numpy(x)).detach(), before)
    np.testing.assert_array_equal(model.transform(x), before)


def test_a_vector_is_a_column_and_other_shapes_are_refused():
    x, y, _ = make_two_factor_data()
    model = covary.CCA(1).fit([x[:, 0], y])
    actual = model.to_module()(torch.from_numpy(x[:, 0]))
    np.testing.assert_allclose(actual, model.encode([x[:, 0]])["view0"], atol=1e-10)
    with pytest.raises(ValueError, match=r"have shape \(4,\), not \(1,\)"):
        model.to_module("view1")(torch.ones(7, 1))


def test_a_view_without_an_encoder_is_refused():
    with pytest.raises(ValueError, match=r"encoded views \['view0'\]"):
        make_fast_model("splitae").fit(make_two_factor_data(60)[:2]).to_module("view1")


class DropoutLSTM(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = torch.nn.LSTM(1, 3, num_layers=2, dropout=0.5, batch_first=True)

    def forward(self, rows):
        return self.lstm(rows[..., None])[0].mean(1)


@pytest.mark.parametrize("make_encoder", [DropoutLSTM, lambda: "recurrent"])
def test_rnns_run_in_the_mode_that_cudnn_can_differentiate(make_encoder):
    x, y, _ = make_two_factor_data(60)
    model = make_fast_model("dcca", encoders=[make_encoder(), "linear"], optimizer__warmup=None)
    module, modes = model.fit([x, y]).to_module(), []
    rnn = next(each for each in module.modules() if isinstance(each, torch.nn.RNNBase))
    rnn.register_forward_pre_hook(lambda rnn, _: modes.append(rnn.training))
    codes = module(rows := torch.tensor(x, requires_grad=True))
    codes.square().sum().backward()
    assert modes == [True]
    assert rows.grad.any()
    np.testing.assert_allclose(codes.detach(), model.encode({"view0": x})["view0"], atol=1e-4)
    module.train()
    assert rnn.dropout == (0.5 if make_encoder is DropoutLSTM else 0)
