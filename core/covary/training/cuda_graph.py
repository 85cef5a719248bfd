"""Replaying the forward and backward pass of a training step as a CUDA graph."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from covary.base.loss import Term
from covary.data.rows import Rows
from covary.training.problem import Problem

type GradientFunction = Callable[[Rows, Sequence[Term]], dict[str, Tensor]]

_EAGER_STEPS = 3  # before a capture, so that libraries have created their handles and workspaces


def find_capture_obstacle(problem: Problem, terms: Sequence[Term], step_count: int) -> str | None:
    """Return why every step cannot run the same kernels on the same memory, or `None`."""
    rows, losses = problem.training, nn.ModuleList(term.loss for term in terms)
    obstacles = {
        "the device is not a CUDA GPU": problem.device.type != "cuda",
        "the fit is distributed": rows.shard is not None,
        "some rows lack a view": bool(rows.observed),
        "the rows are not all cached on the GPU": rows.cache.keys() != set(rows.views.names),
        "frozen features are cached": bool(rows.frozen_features),
        f"a batch exceeds {problem.chunk_size} rows": len(rows) / step_count > problem.chunk_size,
    }
    modules = (*problem.network.encoder_list.modules(), *losses.modules())
    if module := next((repr(type(m).__name__) for m in modules if not _is_capturable(m)), None):
        obstacles[f"the module {module} has hooks, or does not set capturable = True"] = True
    return next((description for description, applies in obstacles.items() if applies), None)


class GraphedGradient:
    """Calls a gradient function, and replays it once a batch size and its terms have recurred.

    The update itself is not captured, so any torch optimizer, schedule and clipping can follow.
    """

    def __init__(
        self, compute_gradient_tensors: GradientFunction, parameters: list[nn.Parameter]
    ) -> None:
        self.compute_gradient_tensors, self.parameters = compute_gradient_tensors, parameters
        self.call_counts: Counter[tuple[int, ...]] = Counter()
        self.replays: dict[tuple[int, ...], Callable[[Rows], dict[str, Tensor]]] = {}

    def __call__(self, batch: Rows, terms: Sequence[Term]) -> dict[str, Tensor]:
        """Set each `.grad`, and return the losses, which the next call may overwrite."""
        key = (len(batch), *map(id, terms))
        self.call_counts[key] += 1
        if self.call_counts[key] <= _EAGER_STEPS:
            return self.compute_gradient_tensors(batch, terms)
        if key not in self.replays:
            self.replays[key] = self._capture_step(batch, terms)
        return self.replays[key](batch)

    def _capture_step(
        self, example: Rows, terms: Sequence[Term]
    ) -> Callable[[Rows], dict[str, Tensor]]:
        assert example.device_indices is not None
        indices = example.device_indices.clone()
        side = {name: column.clone() for name, column in example.side.items()}
        static_batch = replace(example, device_indices=indices, side=side)

        def compute_outputs() -> tuple[dict[str, Tensor], list[Tensor | None]]:
            for parameter in self.parameters:
                parameter.grad = None
            losses = self.compute_gradient_tensors(static_batch, terms)
            return losses, [parameter.grad for parameter in self.parameters]

        replay_graph = capture_graph(compute_outputs, indices.device)

        def replay_step(batch: Rows) -> dict[str, Tensor]:
            assert batch.device_indices is not None
            indices.copy_(batch.device_indices)
            for name, column in side.items():
                column.copy_(batch.side[name])
            losses, gradients = replay_graph()
            for parameter, gradient in zip(self.parameters, gradients, strict=True):
                parameter.grad = gradient
            return losses

        return replay_step


def capture_graph[T](function: Callable[[], T], device: torch.device) -> Callable[[], T]:
    """Record the kernels of `function`, and return a function that runs them."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.device(device), torch.cuda.graph(graph, capture_error_mode="thread_local"):
        outputs = function()

    def replay_graph() -> T:
        graph.replay()
        return outputs

    return replay_graph


def _is_capturable(module: nn.Module) -> bool:
    """Tell whether a module is known to keep no state in Python and to read no tensor's value."""
    if module._forward_hooks or module._forward_pre_hooks or module._backward_hooks:
        return False
    if type(module).__module__.startswith("torch.nn.modules."):
        is_cumulative = isinstance(module, _BatchNorm) and module.momentum is None
        return not is_cumulative and not isinstance(module, nn.RNNBase | nn.Embedding)
    return bool(vars(module).get("capturable", vars(type(module)).get("capturable")))
