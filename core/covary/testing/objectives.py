"""Checks of an objective."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector

from covary.base.loss import Batch
from covary.base.parts import Encoder, Objective, ViewInfo
from covary.data.rows import select_usable_rows
from covary.data.scaling import Scaler
from covary.data.side import get_side_size
from covary.data.views import Views
from covary.estimator.model import Model
from covary.network.network import Network
from covary.testing.models import check_saving
from covary.testing.samples import sample_views
from covary.training.problem import Problem
from covary.utils.device import fork_seeded_rng

_CPU = torch.device("cpu")


def check_objective(objective: Any, encoders: Any = "linear") -> None:
    """Check an objective's gradient, and that a model with it saves and loads.

    The gradient must match finite differences, be the same when computed in chunks, and be finite
    when some code dimensions are constant. With `reads_present`, the loss must ignore the views
    that a row lacks. An objective that has a solver and no gradient is fitted with the
    encoder `identity` and the optimizer `exact` instead.

    Args:
        objective: A registered name, a dict of options, or an `Objective` class or instance.
        encoders: One trainable encoder that the objective supports.

    Raises:
        AssertionError: If a check fails.
    """
    objective = Objective.parse(objective)
    widths = (5, 4, 3)[: objective.max_views] + (3,) * max(0, objective.min_views - 3)
    views = sample_views(40, widths)
    if "confounds" in objective.side_columns():
        views = Views(views, {"confounds": np.random.default_rng(0).normal(size=(len(views), 2))})
    with fork_seeded_rng(0, _CPU):
        problem = _build_problem(objective, Encoder.parse(encoders), views)
        optimizer: Any = {"name": "stochastic", "epochs": 2}
        if (loss := problem.terms[0].loss).has_gradient:
            _check_gradient(problem)
            if loss.splittable:
                _check_chunks(problem)
            if objective.reads_present:
                _check_missing_views(problem)
        else:
            encoders, optimizer = "identity", "exact"
    model = Model(2, encoders=encoders, objective=objective, optimizer=optimizer, random_state=0)
    check_saving(model.fit(views), views, [objective, encoders])


def _build_problem(objective: Objective, encoder: Encoder, views: Any) -> Problem:
    """Build a problem entirely in float64, so that rounding does not affect the comparisons."""
    infos = {n: ViewInfo(n, view.shape[1:], len(views), 3, True) for n, view in views.items()}
    scalers = {name: Scaler(info.shape) for name, info in infos.items()}
    rows = select_usable_rows(views, scalers, _CPU, "error", side=objective.side_columns())
    side = {name: get_side_size(name, column) for name, column in rows.side.items()}
    encoders = {name: encoder.settle(info) for name, info in infos.items()}
    network = Network(infos, encoders, [objective], side, scalers=scalers)
    for name, scaler in network.scalers.items():
        scaler.fit(name, rows.compute_column_statistics(name), "standard", scale=True)
    with torch.no_grad():
        network.terms[0].loss.initialize(rows)
        for name, info in infos.items():
            encoders[name].initialize(network.encoders[name], info, rows)
    network.double().eval()
    network.dtype, network.input_dtypes = torch.float64, {}
    return Problem(network, rows)


def _check_gradient(problem: Problem) -> None:
    rows, loss = problem.rows, problem.terms[0].loss
    inputs = {view: rows.read(view, slice(24)) for view in rows.views.names}
    side = {name: column[:24] for name, column in rows.side.items()}

    def compute_loss(*outputs: Tensor) -> Tensor:
        with fork_seeded_rng(0, _CPU):
            batch = Batch(dict(zip(inputs, outputs, strict=True)), inputs, side)
            return loss(batch) + 0 * outputs[0].sum()  # a penalty may not read the codes at all

    outputs = [problem.network.encode(v, x).detach().requires_grad_() for v, x in inputs.items()]
    assert compute_loss(*outputs).shape == (), "The loss must be a scalar."
    assert torch.autograd.gradcheck(compute_loss, outputs, raise_exception=False, fast_mode=True), (
        "The gradient differs from finite differences. Is part of the loss detached, or in float32?"
    )
    dead = [(output.detach() * torch.tensor([1, 0, 0])).requires_grad_() for output in outputs]
    gradients = torch.autograd.grad(compute_loss(*dead), dead, materialize_grads=True)
    assert all(gradient.isfinite().all() for gradient in gradients), (
        "The gradient is not finite when two units of the codes are dead."
    )


@torch.no_grad()
def _check_missing_views(problem: Problem) -> None:
    rows, names, losses = problem.rows, problem.rows.views.names, []
    present = {
        view: torch.arange(len(rows)) % (len(names) + 1) != i for i, view in enumerate(names)
    }
    for filler in (0.0, 3.0):
        inputs = {view: rows.read(view).where(present[view][:, None], filler) for view in names}
        outputs = {view: problem.network.encode(view, inputs[view]) for view in names}
        with fork_seeded_rng(0, _CPU):
            losses.append(problem.terms[0].loss(Batch(outputs, inputs, rows.side, present)))
    assert torch.allclose(*losses), (
        "The loss depends on views that a row lacks. Apply `batch.get_mask(view)`, or leave "
        "`reads_present` false."
    )


def _check_chunks(problem: Problem) -> None:
    results = []
    for chunk_size in (len(problem.rows), 7):
        problem.chunk_size = chunk_size
        problem.network.zero_grad()
        value = problem.backward(problem.terms)["loss"].detach()
        gradients = [
            torch.zeros_like(p) if p.grad is None else p.grad for p in problem.parameters()
        ]
        results.append(torch.cat([value[None], parameters_to_vector(gradients)]).numpy())
    assert np.allclose(results[0], results[1], rtol=1e-8, atol=1e-10), (
        "The loss or its gradient differs between chunks and the whole batch. `statistics` must "
        "return means over rows; otherwise set `splittable = False`."
    )
