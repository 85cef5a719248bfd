"""The optimizer of nonparametric CCA, for the encoder `neighbours`."""

from dataclasses import dataclass, replace
from math import isqrt
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from covary import Moments, Optimizer, Problem, Result, Rows
from covary.capabilities import SupportsClosedForm
from covary.specs import Share
from covary_plugins.encoders.smoother import Nearest, Smoother, compute_row_hashes
from covary_plugins.optimizers.density_ratio import DensityRatio

_TOLERANCE, _CANDIDATE_TOLERANCE = 1e-7, 1e-3  # the second is for comparing candidates
_MIN_NEIGHBOURS = 8
_MIN_IMPROVEMENT = 1e-9  # a smaller gain is rounding error
# Up to this many rows × neighbours, a decomposition takes seconds. 32 is allowed regardless.
_MAX_EDGES, _MIN_GRID_MAXIMUM = 4_000_000, 32


class Spectral(Optimizer):
    """Fits two `neighbours` encoders from the SVD of WˣWʸ (Michaeli, Wang and Livescu 2016).

    Wˣ and Wʸ hold the views' kernel weights, normalised by rows and by columns. A first fit without
    the validation rows selects the number of neighbours and is scored on them. The final fit uses
    every row.

    Args:
        balance: Rescale the product until its rows and columns have equal sums, as the true density
            ratio's do. The pair that is dropped is then exactly constant. `False` is the paper's
            algorithm as printed.
        holdout: The fraction of rows held out when `fit` gets no `validation`.
    """

    trains = False
    balance: bool = True
    holdout: Share = 0.2

    def check(self, problem: Problem) -> None:
        """Raise `ValueError` unless the problem is `cca` on two `neighbours` encoders."""
        modules = problem.layout.modules.values()
        if [isinstance(module, Smoother) for module in modules] != [True, True]:
            raise ValueError(
                "The optimizer spectral needs two views, each with the encoder 'neighbours'. "
                "Otherwise use the optimizer 'exact' or 'stochastic'."
            )
        if [term.name for term in problem.terms] != ["cca"]:
            raise ValueError(
                "The optimizer spectral solves the objective 'cca' alone. For others, use the "
                "optimizer 'stochastic'."
            )

    @torch.no_grad()
    def run(self, problem: Problem) -> Result:
        """Select the neighbour count, fit the encoders' tables, and solve the head."""
        problem.hold_out(self.holdout)
        rows, validation_mask, heldout = problem.rows, problem.validation_mask, None
        train_mask = np.ones(len(rows), dtype=bool) if validation_mask is None else ~validation_mask
        candidate_counts = _list_candidate_counts(len(rows))
        graphs = {
            view: _NeighbourGraph.from_problem(problem, view, train_mask, candidate_counts[0])
            for view in problem.layout.widths
        }
        validation_rows = (
            problem.validation
            if validation_mask is None
            else rows.take(np.flatnonzero(validation_mask))
        )
        if all(graph.requested_count for graph in graphs.values()):
            candidate_counts = candidate_counts[:1]
        neighbour_count = candidate_counts[len(candidate_counts) // 2]
        if validation_rows is not None:
            neighbour_count = self._select_neighbour_count(
                graphs, rows, train_mask, validation_rows, candidate_counts
            )
        if validation_mask is not None:
            heldout = _solve_head(problem, graphs).heldout
            graphs = {view: graph.add_remaining_anchors() for view, graph in graphs.items()}
        converged = self._fit_tables(
            graphs, rows, np.ones_like(train_mask), neighbour_count, _TOLERANCE
        )
        # The tables now include the validation rows, so report the earlier held-out score.
        problem.head = replace(_solve_head(problem, graphs), heldout=heldout)
        for graph in graphs.values():
            graph.module.numbers = {}
        counts = " and ".join(str(len(graph.module.slots)) for graph in graphs.values())
        status = "solved" if converged else "not converged"
        return Result(f"{status} with {counts} neighbours", [], converged)

    def _select_neighbour_count(
        self,
        graphs: dict[str, "_NeighbourGraph"],
        rows: Rows,
        train_mask: np.ndarray,
        validation_rows: Rows,
        candidate_counts: list[int],
    ) -> int:
        """Hill-climb on the validation score from the middle candidate, and keep the best fit."""
        nearest = {view: graph.search_rows(validation_rows) for view, graph in graphs.items()}
        modules = [graph.module for graph in graphs.values()]
        scores: dict[int, float] = {}
        best = middle = len(candidate_counts) // 2
        for indices in (range(middle, len(candidate_counts)), range(middle - 1, -1, -1)):
            for index in indices if best == middle else ():
                self._fit_tables(
                    graphs, rows, train_mask, candidate_counts[index], _CANDIDATE_TOLERANCE
                )
                codes = {view: graph.module.smooth(nearest[view]) for view, graph in graphs.items()}
                scores[index] = float(
                    Moments.of([(codes, validation_rows.weights)]).correlations().sum()
                )
                if index != best and scores[index] < scores[best] + _MIN_IMPROVEMENT:
                    break
                best, states = index, [(m.slots, m.mass, m.values.data) for m in modules]
        for module, state in zip(modules, states, strict=True):
            module.slots, module.mass, module.values.data = state
        return candidate_counts[best]

    def _fit_tables(
        self,
        graphs: dict[str, "_NeighbourGraph"],
        rows: Rows,
        train_mask: np.ndarray,
        neighbour_count: int,
        tolerance: float,
    ) -> bool:
        """Fit the encoders' tables on the rows in `train_mask`, and return whether converged."""
        for graph in graphs.values():
            graph.set_neighbour_count(neighbour_count)
        pairs = torch.stack([graph.point_indices[train_mask] for graph in graphs.values()])
        row_weights = rows.counts[train_mask]
        kernels = [graph.module.kernel(graph.nearest) for graph in graphs.values()]
        ratio = DensityRatio(
            [(w.double(), n) for w, n in kernels], pairs, row_weights / row_weights.sum()
        )
        modules = [graph.module for graph in graphs.values()]
        tables, converged = ratio.compute_tables(modules[0].out_features, self.balance, tolerance)
        for module, (mass, values) in zip(modules, tables, strict=True):
            module.mass = mass
            module.values.data = pad(values, (0, 0, 0, len(module.values) - len(values)))
        return converged


@dataclass(frozen=True)
class _NeighbourGraph:
    """One view's points with their nearest `anchors`, the points of the training rows."""

    view: str
    module: Smoother
    requested_count: int | None  # `None` if the count is to be selected
    point_indices: Tensor  # the point of each row
    anchors: Tensor
    nearest: Nearest

    @classmethod
    def from_problem(
        cls, problem: Problem, view: str, train_mask: np.ndarray, max_count: int
    ) -> "_NeighbourGraph":
        """Search each point's nearest neighbours among the rows in `train_mask`."""
        module, rows = problem.layout.modules[view], problem.rows
        assert isinstance(module, Smoother)
        is_automatic = dict(problem.layout.encoders[view])["neighbours"] == "auto"
        requested_count = None if is_automatic else len(module.slots)
        keys = (
            key
            for row_slice in rows.iter_chunk_slices()
            for key in compute_row_hashes(rows.read(view, row_slice))
        )
        point_indices = torch.tensor([module.numbers[key] for key in keys], device=rows.device)
        anchors = point_indices[train_mask].unique()
        nearest = module.search(module.points, requested_count or max_count, anchors)
        return cls(view, module, requested_count, point_indices, anchors, nearest)

    def set_neighbour_count(self, neighbour_count: int) -> None:
        """Set the encoder's neighbour count, unless the user requested one."""
        neighbour_count = min(self.requested_count or neighbour_count, len(self.module.points))
        self.module.slots = self.module.slots.new_zeros(neighbour_count)

    def search_rows(self, rows: Rows) -> Nearest:
        """Search the nearest anchors of other rows."""
        queries = torch.cat(
            [
                self.module.compute_coordinates(rows.read(self.view, row_slice))
                for row_slice in rows.iter_chunk_slices()
            ]
        )
        return self.module.search(queries, self.nearest[0].shape[1] - 1, self.anchors)

    def add_remaining_anchors(self) -> "_NeighbourGraph":
        """Return the graph with every point as an anchor, searching only the new ones."""
        neighbour_count, all_points = len(self.module.slots), self.point_indices.unique()
        if not len(new_points := all_points[~torch.isin(all_points, self.anchors)]):
            return self
        new_neighbours = self.module.search(self.module.points, neighbour_count, new_points)
        distances, point_indices = (
            torch.cat(pair, 1) for pair in zip(self.nearest, new_neighbours, strict=True)
        )
        distances, order = distances.topk(neighbour_count + 1, largest=False)
        return replace(
            self, anchors=all_points, nearest=(distances, point_indices.gather(1, order))
        )


class _CachedEncoder(nn.Module):
    """Wraps an encoder, and returns cached codes for training rows to avoid a second search."""

    def __init__(self, graph: _NeighbourGraph) -> None:
        super().__init__()
        self.module, self.codes = graph.module, graph.module.smooth(graph.nearest)

    def forward(self, rows: Tensor) -> Tensor:
        point_indices = [self.module.numbers.get(key, -1) for key in compute_row_hashes(rows)]
        return self.module(rows) if -1 in point_indices else self.codes[point_indices]


def _solve_head(problem: Problem, graphs: dict[str, _NeighbourGraph]) -> Any:
    """Solve the CCA head on the cached codes, and return it."""
    loss, encoders = problem.terms[0].loss, problem.network.encoders
    assert isinstance(loss, SupportsClosedForm)
    encoders.update({view: _CachedEncoder(graph) for view, graph in graphs.items()})
    problem.solve(loss, loss.solve)
    encoders.update({view: graph.module for view, graph in graphs.items()})
    return problem.head


def _list_candidate_counts(n_rows: int) -> list[int]:
    """List the neighbour counts to try, each half of the previous one."""
    max_count = min(n_rows // 4, 8 * isqrt(n_rows), max(_MAX_EDGES // n_rows, _MIN_GRID_MAXIMUM))
    halves = [max_count >> step for step in range(max_count.bit_length())]
    return [
        neighbour_count for neighbour_count in halves if neighbour_count >= _MIN_NEIGHBOURS
    ] or [max(max_count, 2)]
