"""The linear head that follows trained encoders."""

from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from covary.base.loss import Loss
from covary.base.parts import Layout, Objective
from covary.network.preprocessing import find_preprocessors
from covary.optimizers.als import ALS, ALSSolver
from covary.optimizers.exact import Exact
from covary.solvers.records import SolverOutput
from covary.training.incomplete_rows import find_paired_rows
from covary.training.problem import Problem

_HEAD_PROTOCOLS = (*Exact.requires, *ALS.requires)


def select_head_loss(head: Any, problem: Problem) -> Loss | None:
    """Return the loss that defines the head, or `None` to use the encoders' outputs unchanged."""
    layout = problem.layout
    if not layout.trained and head != "auto":
        raise ValueError("A closed-form optimizer finds the head itself. Leave head='auto'.")
    terms = [t for t in problem.terms if t.weight and find_preprocessors([t.loss], "residualize")]
    loss = _find_own_head([*terms, *problem.terms], layout) if head == "auto" else None
    if loss is None:
        loss = _build_head_loss(_get_default_head(problem) if head == "auto" else head, problem)
    if terms and not find_preprocessors([loss], "residualize"):
        raise ValueError(
            f"The objective {terms[0].name} removes confounds and this head would not, so its "
            "correlations would be the confounded ones. Leave head='auto'."
        )
    return loss


def fit_head(problem: Problem, loss: Loss | None) -> bool:
    """Set `problem.head` after training, and return whether its codes are to be standardized."""
    problem.network.eval()
    if loss is not None and isinstance(loss, _HEAD_PROTOCOLS):
        paired = _select_paired_rows(problem) if problem.rows.observed else problem
        paired.solve(loss, None if isinstance(loss, Exact.requires) else ALSSolver(ALS(), loss))
        if paired is not problem and paired.head:  # means and loadings use all of a view's rows
            problem.head = replace(paired.head, features=problem.network.encode_rows(problem.rows))
        return True
    maps = {view: torch.eye(width) for view, width in problem.layout.widths.items()}
    _set_fixed_head(problem, maps | ({} if loss is None else loss.alignment() or {}))
    return False


def set_fallback_head(problem: Problem) -> None:
    """Set a head that needs no solver: it selects each encoder's first `n_components` outputs."""
    widths = problem.layout.widths
    count = min(problem.layout.n_components, *widths.values())
    _set_fixed_head(problem, {view: torch.eye(width, count) for view, width in widths.items()})


def _set_fixed_head(problem: Problem, maps: dict[str, torch.Tensor]) -> None:
    weights = {view: m.detach().to(problem.device, torch.float64) for view, m in maps.items()}
    problem.head = SolverOutput(weights, {}, problem.network.encode_rows(problem.rows))


def _select_paired_rows(problem: Problem) -> Problem:
    """Copy `problem` without the rows that have one view, which say nothing about any pair."""
    indices = np.flatnonzero(find_paired_rows(problem.layout, problem.rows).cpu())
    paired = copy(problem)
    paired.rows = problem.rows.take(indices)
    if problem.validation_mask is not None:
        paired.validation_mask = problem.validation_mask[indices]
    return paired


def _find_own_head(terms: list[Any], layout: Layout) -> Loss | None:
    for term in terms:
        if (alignment := term.loss.alignment()) is not None:
            _check_code_widths(
                layout.widths | {v: m.shape[1] for v, m in alignment.items()}, layout
            )
        if alignment is not None or isinstance(term.loss, _HEAD_PROTOCOLS):
            return term.loss
    return None


def _get_default_head(problem: Problem) -> str | None:
    """Return the head that an objective declares, or else the one for the number of views."""
    layout = problem.layout
    declared = (
        objective.default_head for objective in problem.network.objectives if objective.weight
    )
    head = next((head for head in declared if head != "auto"), "auto")
    if head == "auto" or (head is None and not _has_code_widths(layout.widths, layout)):
        return {1: None, 2: "cca"}.get(len(layout.widths), "maxvar")
    return head


def _build_head_loss(head: Any, problem: Problem) -> Loss | None:
    if head is None:
        _check_code_widths(problem.layout.widths, problem.layout)
        return None
    objective = Objective.parse(head)
    objective.check(problem.layout)
    loss = objective.build(problem.layout).to(problem.device)
    if not isinstance(loss, _HEAD_PROTOCOLS):
        raise ValueError(f"{objective.label()} defines no head. Use 'cca', 'maxvar' or None.")
    return loss


def _has_code_widths(widths: dict[str, int], layout: Layout) -> bool:
    is_requested_width = layout.flexible or layout.n_components in widths.values()
    return is_requested_width and len(set(widths.values())) == 1


def _check_code_widths(widths: dict[str, int], layout: Layout) -> None:
    if not _has_code_widths(widths, layout):
        raise ValueError(
            "With no head the codes are the encoders' outputs, so each must be "
            f"n_components={layout.n_components} wide, not {widths}."
        )
