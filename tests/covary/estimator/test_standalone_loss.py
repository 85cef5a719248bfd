import pytest
import torch
from cases import (
    compute_dense_cca,
    make_tied_correlation_data,
    make_two_factor_data,
    parametrize_methods,
)
from torch import nn

import covary
from covary import registry

CODES = [torch.from_numpy(view) for view in make_tied_correlation_data()]


def test_the_loss_is_the_known_sum_of_correlations():
    assert covary.as_loss("cca", ridge=0)(*CODES).item() == pytest.approx(-2.4)
    assert covary.as_loss("cca", 1, ridge=0, weight=2)(*CODES).item() == pytest.approx(-1.2)
    with torch.autocast("cpu"):
        actual = covary.as_loss("cca", ridge=0)(*(view.float() for view in CODES))
    assert actual.item() == pytest.approx(-2.4)


def test_terms_are_summed():
    loss = covary.as_loss({"cca": {"ridge": 0}, "infonce": {"weight": 0.5}})
    expected = -2.4 + 0.5 * covary.objectives.InfoNCE().loss(*CODES).item()
    assert loss(*CODES).item() == pytest.approx(expected)


def test_a_custom_loop_reaches_the_closed_form():
    torch.manual_seed(0)
    x, y, _ = make_two_factor_data()
    left, right = nn.Linear(5, 2).double(), nn.Linear(4, 2).double()
    loss = covary.as_loss("cca", ridge=0)
    parameters = [*left.parameters(), *right.parameters()]
    optimizer = torch.optim.LBFGS(parameters, max_iter=200, line_search_fn="strong_wolfe")

    def closure():
        optimizer.zero_grad()
        (value := loss(left(torch.from_numpy(x)), right(torch.from_numpy(y)))).backward()
        return value.detach()

    optimizer.step(closure)
    assert -closure().item() == pytest.approx(compute_dense_cca(x, y)[0][:2].sum(), abs=1e-5)


@parametrize_methods(registry.names("objectives"))
def test_every_objective_passes_a_gradient_to_the_encoders(name):
    torch.manual_seed(0)
    x, y, label = make_two_factor_data(40)
    inputs, encoders = [torch.tensor(v).float() for v in (x, y)], [nn.Linear(5, 3), nn.Linear(4, 3)]
    side = dict.fromkeys(registry.find("objectives", name).side, torch.tensor(label))
    sizes = {column: int(label.max()) + 1 if column == "label" else 1 for column in side}
    options = {"widths": [3, 3], "shapes": [5, 4], "encoders": encoders, "side": sizes}
    if name in (
        "pls",
        "pls_regression",
        "plsda",
        "procrustes",
        "rgcca",
        "sparse_cca",
        "pcca",
        "gfa",
    ):  # these have a solver and no gradient
        with pytest.raises(ValueError, match="has no gradient"):
            covary.as_loss(name, **options)
        return
    loss = covary.as_loss(name, **options)
    codes = [encoder(rows) for encoder, rows in zip(encoders, inputs, strict=True)]
    loss(*codes, inputs=inputs, **side).backward()
    for encoder in encoders:
        assert encoder.weight.grad.isfinite().all()
        assert encoder.weight.grad.any()
    assert not set(loss.parameters()) & set(nn.ModuleList(encoders).parameters())


def test_parameters_exist_before_the_first_call():
    loss = covary.as_loss("reconstruction", widths=[2], shapes=[5, [2, 2]], decoders="linear")
    assert sum(parameter.numel() for parameter in loss.parameters()) == 3 * 5 + 3 * 4


def test_a_first_batch_of_one_class_is_accepted():
    loss, codes = covary.as_loss("pair_margin"), torch.zeros(4, 2)
    assert loss(codes, label=torch.zeros(4, dtype=torch.int64)).item() == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: covary.as_loss("cca", ridgee=1), "not among its options"),
        (lambda: covary.as_loss(["cca", "infonce"], ridge=1), "could belong to any term"),
        (lambda: covary.as_loss("cca", 5)(*CODES), "too many"),
        (lambda: covary.as_loss("cca")(CODES), "one tensor of rows × width"),
        (lambda: covary.as_loss("cca")(CODES[0], CODES[1][:9]), r"\[64, 9\] rows"),
        (lambda: covary.as_loss("cca")(CODES[0][:4], CODES[1][:4]), "5 rows or more"),
        (lambda: covary.as_loss("cca")(*CODES, *CODES), "takes 2 views"),
        (lambda: covary.as_loss("cca", widths=[2, 2])(*CODES), r"widths \[2, 2\], not \[4, 4\]"),
        (lambda: covary.as_loss("mapped_distance")(*CODES), r"widths=\[4, 4\]"),
        (lambda: covary.as_loss("pair_margin")(*CODES), "label=classes"),
        (lambda: covary.as_loss("pair_margin", widths=[4]), "number of classes"),
        (lambda: covary.as_loss("reconstruction", widths=[4])(CODES[0].float()), "inputs="),
        (lambda: covary.as_loss("reconstruction", widths=[4], shapes=[9])(CODES[0]), "inputs="),
    ],
)
def test_misuse_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
