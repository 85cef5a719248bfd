import numpy as np
import pytest
import torch

import covary


def build_loss(widths):
    return covary.objectives.MappedDistance().build(covary.Layout(3, {}, {}, {}, widths, {}))


@pytest.mark.parametrize("widths", [{"x": 3, "y": 3}, {"x": 3, "y": 2, "z": 4}])
def test_the_loss_is_the_dense_formula(widths):
    rng, loss = np.random.default_rng(0), build_loss(widths).double()
    for parameter in loss.parameters():
        parameter.data = torch.tensor(rng.normal(size=parameter.shape))
    codes = {view: rng.normal(size=(50, width)) for view, width in widths.items()}
    errors = []
    for (view, matrix), offset in zip(loss.alignment().items(), loss.offsets, strict=True):
        a, b = matrix.detach().numpy().T, offset.detach().numpy()
        errors += [
            ((f - a @ g - b) ** 2).sum() for f, g in zip(codes["x"], codes[view], strict=True)
        ]
    actual = loss(covary.Batch({view: torch.tensor(block) for view, block in codes.items()}))
    assert actual.item() == pytest.approx(np.mean(errors), rel=1e-12)


def test_the_learned_map_is_that_of_least_squares():
    f, g = np.random.default_rng(0).normal(size=(2, 50, 3)) + 1
    loss = build_loss({"x": 3, "y": 3})
    batch = covary.Batch({"x": torch.tensor(f), "y": torch.tensor(g)})
    optimizer = torch.optim.SGD(loss.parameters(), 0.1)
    for _ in range(400):
        optimizer.zero_grad()
        loss(batch).backward()
        optimizer.step()
    expected = np.linalg.lstsq(np.c_[g, np.ones(50)], f)[0][:3]
    np.testing.assert_allclose(loss.alignment()["y"].detach(), expected, atol=1e-5)
