import math

import numpy as np
import pytest
import torch

import covary

VIEWS = list(np.random.default_rng(0).normal(size=(2, 30, 2)))


class Climb(covary.Objective):
    """Has `als` maximise a function of one number, by the given step from the given starts."""

    starts: list[float]
    step: object
    height: object

    def build(self, layout):
        return _Climb(self, layout)


class _Climb(covary.Loss):
    def __init__(self, options, layout):
        super().__init__()
        self.options, self.ridges = options, dict.fromkeys(layout.widths, 0.0)

    def alternate(self, whitened, n_components, iterate):
        def sweep(factors):
            point = self.options.step(factors[0].item())
            return [torch.tensor(point, dtype=torch.float64)], self.options.height(point)

        starts = torch.tensor(self.options.starts, dtype=torch.float64)
        iterate(lambda index: [starts[index]], sweep, restart=len(starts) > 1)
        return [torch.eye(rank, n_components, dtype=torch.float64) for rank in whitened.ranks]


def run_als(starts, rate=0.5, height=lambda x: math.cos(x) + 2, **options):
    objective = Climb(starts=starts, step=lambda x: x - rate * math.sin(x), height=height)
    optimizer = {"name": "als", "restarts": len(starts), **options}
    return covary.Model(1, encoders="identity", objective=objective, optimizer=optimizer).fit(VIEWS)


def test_the_best_start_wins():
    model = run_als([math.pi, 1.0, -math.pi])  # the outer two are stuck at the bottom
    assert model.converged_
    assert model.history_["loss"].iloc[-1] == pytest.approx(-3)


def test_momentum_saves_sweeps_and_never_raises_the_loss():
    plain, fast = (run_als([2.0], 0.02, momentum=on).history_["loss"] for on in (False, True))
    assert len(fast) < len(plain) / 3
    assert fast.is_monotonic_decreasing
    assert fast.iloc[-1] == pytest.approx(-3, abs=1e-10)


def test_running_out_of_sweeps_is_reported():
    model = run_als([2.0], sweeps=3)
    assert model.converged_ is False
    assert model.history_["epoch"].tolist() == [1, 2, 3]


def test_a_fit_that_is_not_finite_is_an_error():
    with pytest.raises(ValueError, match="Sweep 1 of als gave a fit of nan"):
        run_als([1.0], height=lambda x: math.nan)


@pytest.mark.parametrize(
    ("encoders", "objective", "error_message"),
    [
        ("identity", "mcca", r"SupportsALS \(alternate\).*'exact'"),
        ("mlp", "maxvar", "cannot train"),
    ],
)
def test_refusals_name_what_would_do(encoders, objective, error_message):
    with pytest.raises(ValueError, match=error_message):
        covary.Model(1, encoders=encoders, objective=objective, optimizer="als").fit(VIEWS)
