import numpy as np
import pytest
import torch
from scipy.stats import multivariate_normal, norm
from torch import nn

import covary

NOISE = [0.7, 1.3]


def test_at_the_true_posterior_the_bound_is_the_likelihood_of_probabilistic_cca():
    """The second view loads on nothing, so the first alone gives the exact posterior."""
    rng, loadings = np.random.default_rng(0), np.array([[2.0, 0], [0, 1], [0, 0]])
    x, y = rng.normal(size=(4000, 3)), rng.normal(size=(4000, 2))
    variance = 1 / (1 + (loadings**2).sum(0) / NOISE[0] ** 2)
    mean = x @ loadings * variance / NOISE[0] ** 2
    outputs = torch.tensor(np.c_[mean, np.tile(np.log(variance) + 4, (len(x), 1))])
    decoders = [nn.Linear(2, 3, bias=False), nn.Linear(2, 2, bias=False)]
    decoders[0].weight.data, decoders[1].weight.data = torch.tensor(loadings), torch.zeros(2, 2)
    loss = covary.as_loss(
        "variational", 2, widths=[4], shapes=[3, 2], noise=NOISE, decoders=decoders
    ).double()
    marginal = multivariate_normal(cov=loadings @ loadings.T + NOISE[0] ** 2 * np.eye(3))
    expected = -marginal.logpdf(x).mean() - norm(0, NOISE[1]).logpdf(y).sum(1).mean()
    inputs = [torch.tensor(x), torch.tensor(y)]
    assert loss.eval()(outputs, inputs=inputs).item() == pytest.approx(expected, rel=1e-10)
    torch.manual_seed(0)
    assert loss.train()(outputs, inputs=inputs).item() == pytest.approx(expected, abs=0.06)


def test_automatic_noise_gives_the_tightest_bound():
    torch.manual_seed(0)
    codes, rows, losses = torch.randn(30, 2), 2 * torch.randn(30, 3), []
    for noise in ["auto", *np.linspace(1.5, 3, 16)]:
        torch.manual_seed(0)
        loss = covary.as_loss("variational", widths=[2], shapes=[3], noise=noise).eval()
        losses.append(loss(codes, inputs=[rows]).item())
    assert 0 <= min(losses[1:]) - losses[0] < 0.005


def test_private_codes_conform():
    covary.testing.check_objective({"name": "variational", "n_private": 2})


def test_replayed_chunks_draw_the_same_noise():
    """Under a fixed seed, the gradient over chunks is the derivative of the reported loss."""
    gradients = []

    class Probe(covary.optimizers.LBFGS):
        def run(self, problem):
            problem.network.double().train().input_dtypes.clear()
            problem.network.dtype, problem.chunk_size = torch.float64, 7
            bias, losses = problem.network.encoders["view0"].layer.bias, []
            for step in (1e-5, -2e-5, 1e-5):
                bias.data[0] += step
                problem.network.zero_grad()
                torch.manual_seed(0)
                losses.append(problem.backward(problem.terms)["loss"].item())
            gradients.extend([(losses[0] - losses[1]) / 2e-5, bias.grad[0].item()])
            return covary.Result("probed")

    model = covary.VCCA(2, n_private=1, encoders="linear", optimizer=Probe(), random_state=0)
    model.fit(covary.testing.sample_views(30))
    assert gradients[0] == pytest.approx(gradients[1], rel=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"private_encoders": nn.Linear(5, 2)}, "Give n_private"),
        ({"n_private": 2, "private_encoders": nn.Linear(5, 2)}, r"'view0'.*gave \(2, 2\)"),
        ({"n_private": 1, "private_encoders": nn.Linear(5, 2)}, "'view1'.*but failed"),
        ({"encoders": nn.Linear(5, 3)}, "n_components=2 wide"),
        ({"noise": 0}, "noise=0"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        covary.VCCA(2, **options).fit(covary.testing.sample_views(30))
