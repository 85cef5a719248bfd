"""What an optimizer receives. It hides chunks, devices and precision from the optimizer."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from covary import registry
from covary.base.loss import Loss, Term
from covary.base.parts import Layout, Optimizer, Result, StopReason
from covary.data.confounds import CONFOUNDS
from covary.data.redraw import check_repeatable, has_varying_stream, redraw_rows
from covary.data.rows import MIN_ROWS, Rows
from covary.distributed import collectives
from covary.linalg.moments import Moments
from covary.network.frozen_features import cache_frozen_features
from covary.network.network import Network, get_trainable_parameters
from covary.network.preprocessing import Residualizer, find_preprocessors
from covary.solvers.dispatch import solve_head
from covary.solvers.protocols import SupportsProjection
from covary.solvers.records import LABEL, SolverInput, SolverOutput
from covary.solvers.whitening import Solver
from covary.training import gradient
from covary.training.chunks import Chunker, get_training_batch_norms
from covary.training.gradient import WeightedStatistics
from covary.training.incomplete_rows import compute_usable_fraction, mask_terms
from covary.training.sampling import iter_shuffled_batches, split_rows
from covary.utils.device import has_bfloat16_units

type Precision = Literal["auto", "bfloat16", "float32"]

# Smaller networks spend their time outside matrix products, so casting only slows them.
_MIN_BFLOAT16_PARAMETERS = 200_000
_MAX_HELDOUT_ROWS = 10_000  # more would add time and no precision


@dataclass
class Problem:
    """A network, its loss terms, and the rows to fit them to.

    A gradient optimizer calls `hold_out` and `prepare` once, and its `Stepper` iterates over
    `batches`. `Run` calls `start_epoch`, and `Stepper.compute_gradient` calls `backward`.

    Attributes:
        network: The modules.
        rows: All rows given to `fit`.
        validation: The user's validation rows, if any.
        seed: The fit's seed.
        observers: Objects with hook methods, for this fit.
        resume: An earlier `Run.state()` to continue from.
        score_only: Whether only the head's held-out score is needed.
        moments: Those of the features, if they are known already.
        fold_moments: Those of each fold that the loss requests, likewise.
        chunk_size: The number of rows whose activations are in memory at once.
        training: The rows to train on, once `prepare` has run.
        heldout: The rows for early stopping, or `None`.
        validation_mask: Which of `rows` `hold_out` has put in `heldout`.
        head: The result of `solve`.
        model_factory: Creates a fitted estimator for the current weights. `fit` sets it.
    """

    network: Network
    rows: Rows
    validation: Rows | None = None
    seed: int = 0
    observers: list[object] = field(default_factory=list)
    resume: dict[str, Any] | None = None
    score_only: bool = False
    moments: Moments | None = None
    fold_moments: Sequence[Moments] = ()
    chunk_size: int = 4096
    model_factory: Any = None

    def __post_init__(self) -> None:
        self.training, self.heldout = self.rows, self.validation
        self.validation_mask: np.ndarray | None = None
        self.bfloat16 = False
        self.head: SolverOutput | None = None

    @property
    def layout(self) -> Layout:
        """The model's structure."""
        return self.network.layout

    @property
    def terms(self) -> list[Term]:
        """The terms of the loss."""
        return self.network.terms

    @property
    def device(self) -> torch.device:
        """The device of the modules and rows."""
        return self.rows.device

    @cached_property
    def _rnns(self) -> list[nn.RNNBase]:
        return [module for module in self.network.modules() if isinstance(module, nn.RNNBase)]

    @property
    def trained_views(self) -> list[str]:
        """The views whose encoders have trainable parameters."""
        return [v for v, m in self.network.encoders.items() if get_trainable_parameters([m])]

    def parameters(self, extra: Sequence[Term] = ()) -> list[nn.Parameter]:
        """Return the trainable parameters of the network, and of any `extra` terms."""
        return get_trainable_parameters([self.network, *(term.loss for term in extra)])

    def check_requirements(self, optimizer: Optimizer) -> None:
        """Raise `ValueError`, naming what is missing, unless `optimizer` can solve this problem."""
        if unmet := self._find_unmet_requirement(optimizer):
            raise ValueError(f"The optimizer {optimizer.label()} {unmet}. {self._suggest_parts()}")
        if optimizer.trains:
            self._check_training_rows(optimizer.label())
        optimizer.check(self)

    def cache_frozen_features(self) -> None:
        """Compute the features of frozen encoders once, for views that are not augmented."""
        self.training = self.rows = cache_frozen_features(self.network, self.rows)
        if self.validation is not None:
            self.heldout = self.validation = cache_frozen_features(self.network, self.validation)

    def count_usable_rows(self, rows: Rows) -> int:
        """Count the rows that have the views to compare, for the term that has the fewest."""
        fractions = (compute_usable_fraction(term, self.layout, rows) for term in self.terms)
        return round(len(rows) * min(fractions))

    def hold_out(self, fraction: float | Literal["auto"]) -> None:
        """Reserve a fraction of the rows for early stopping, unless validation rows were given.

        `"auto"` is 0.1, or 0 for linear encoders with too many rows to overfit.
        """
        row_count = len(self.rows)
        if fraction == "auto" and self.rows.local_views.has_items and has_varying_stream(self.rows):
            return  # a row cannot be recognized in a later pass
        if fraction == "auto":
            is_safe = self.layout.is_textbook and not self.rows.observed
            fraction = 0 if is_safe else min(0.1, _MAX_HELDOUT_ROWS / row_count)
        if self.validation is not None or not fraction:
            return
        min_rows = max(MIN_ROWS, *(term.loss.min_rows for term in self.terms))
        fraction = max(fraction, min(2 * min_rows / self.count_usable_rows(self.rows), 1 / 3))
        folds = self.rows.folds(min(row_count, 1000))
        mask = folds < max(1, round(fraction * (folds.max() + 1)))
        parts = (self.rows.take(np.flatnonzero(part)) for part in (mask, ~mask))
        if min(map(self.count_usable_rows, parts)) >= min_rows:
            self.validation_mask = mask

    def prepare(self, precision: Precision) -> None:
        """Choose the networks' floating-point format, and scale the rows once for all epochs."""
        if precision == "auto":
            is_large = sum(p.numel() for p in self.parameters()) >= _MIN_BFLOAT16_PARAMETERS
            self.bfloat16 = is_large and has_bfloat16_units(self.device)
        else:
            self.bfloat16 = precision == "bfloat16"
        dtype = torch.bfloat16 if self.bfloat16 else self.network.dtype
        self.training = rows = self.rows.cache_on_device(dtype)
        if self.validation is not None:
            self.heldout = self.validation.cache_on_device(dtype)
        elif self.validation_mask is not None:
            self.training = rows.take(np.flatnonzero(~self.validation_mask))
            self.heldout = rows.take(np.flatnonzero(self.validation_mask))

    def start_epoch(self, deterministic: bool) -> None:
        """Put the modules in training mode.

        Args:
            deterministic: Make the loss a fixed function of each row, as a line search needs.
                Dropout is off, and batch norm keeps the statistics of one early sample.
        """
        self.network.train()
        if not deterministic:
            return
        # Evaluation mode everywhere, since attention and RNNs apply dropout with no dropout layer.
        for module in self.network.modules():
            is_new_norm = isinstance(module, _BatchNorm) and not module.num_batches_tracked
            module.training &= is_new_norm or isinstance(module, Loss)
        if norms := get_training_batch_norms(self.network):
            momenta = [norm.momentum for norm in norms]
            for norm in norms:
                norm.momentum = 1.0
            sample = self.training.take(self.training.draw(self.chunk_size))
            terms = mask_terms(_remove_batch_limits(self.terms), self.layout, sample)
            chunks = self._make_chunks(terms, sample, len(sample))
            gradient.pool_statistics(chunks, 0, self.device)
            for norm, momentum in zip(norms, momenta, strict=True):
                norm.momentum = momentum
                norm.eval()

    def batches(self, size: int) -> Iterator[Rows]:
        """Yield the training rows, shuffled, in batches of at least `size`."""
        if size < 1:
            raise ValueError(f"The batch size must be at least 1, not {size}.")
        is_chunked = self.training.local_views.has_items and self._is_splittable(self.terms)
        chunk_size = self.chunk_size if is_chunked else len(self.training)
        return iter_shuffled_batches(self.training, size, chunk_size)

    def backward(self, terms: Sequence[Term], batch: Rows | None = None) -> dict[str, Tensor]:
        """Accumulate the exact gradient of the weighted loss into each parameter's `.grad`.

        Clear the gradients first.

        Args:
            terms: The loss terms. A term with `batch_size=k` uses the first k rows of `batch`.
            batch: The rows to differentiate over. `None` is all training rows, for every term.

        Returns:
            Scalar tensors keyed by term name, with the weighted sum under `"loss"`.
        """
        if batch is None:
            terms, batch = _remove_batch_limits(terms), self.training
            if batch.local_views.has_items:
                check_repeatable(batch)
                batch = redraw_rows(batch, rereads_streams=False)
        terms, chunk_size = mask_terms(terms, self.layout, batch), self.chunk_size
        if len(batch) > chunk_size and not self._is_splittable(terms):
            chunk_size = len(batch)
        chunks, is_distributed = self._make_chunks(terms, batch, chunk_size), bool(batch.shard)
        with _enable_rnn_gradients(self._rnns):
            loss_values = gradient.backward(terms, chunks, self.device, is_distributed)
        if is_distributed:
            gradients = [p.grad for p in self.parameters(terms) if p.grad is not None]
            collectives.all_reduce_sum_(gradients)
        return loss_values

    @torch.no_grad()
    def evaluate(self, rows: Rows, batch_size: int) -> dict[str, float]:
        """Compute each term, and `"loss"`, on `rows` in evaluation mode.

        Terms that cannot be split over chunks are averaged over batches of `batch_size` rows.
        """
        self.network.eval()
        terms = mask_terms(_remove_batch_limits(self.terms), self.layout, rows)
        batches, chunk_size = [rows], min(self.chunk_size, 1024)
        if not self._is_splittable(terms):
            batches = [*map(rows.take, split_rows(np.arange(len(rows)), batch_size))]
            chunk_size = len(rows)
        results = []
        for batch in batches:
            stats = gradient.pool_statistics(
                self._make_chunks(terms, batch, chunk_size), 0, self.device
            )
            results.append(
                gradient.compute_loss_values(
                    terms, gradient.all_reduce_statistics_(stats) if rows.shard else stats
                )
            )
        return {name: float(np.mean([float(r[name]) for r in results])) for name in results[0]}

    def solve(self, loss: Loss, solver: Solver | None = None) -> Result:
        """Fit the linear head to the encoders as they are, and store it in `head`.

        Args:
            loss: The loss that defines the head.
            solver: Computes directions from whitened views. By default, the loss's own `project`
                or `solve` is used.
        """
        network, rows = self.network, self.rows
        is_fitted = solver is not None or not isinstance(loss, SupportsProjection)
        imputes = rows.impute and bool(network.get_preprocessors("impute"))
        features = network.encode_rows(rows, self.moments, is_fitted)
        residualizers = []
        if CONFOUNDS in self.layout.side:
            is_read = any(CONFOUNDS in each.side_columns() for each in network.objectives)
            residualizers = find_preprocessors([loss], "residualize") or [Residualizer()] * (
                not is_read
            )
        solver_input = SolverInput(
            features.mask_missing_views() if rows.observed and not imputes else features,
            self.layout,
            self.get_judged_pairs(),
            network.encode_rows(self.validation, None, is_fitted) if self.validation else None,
            self.validation_mask,
            self.score_only,
            residualizers[0] if residualizers else None,
            fold_moments=self.fold_moments,
        )
        with torch.set_grad_enabled(is_fitted):
            self.head = solve_head(solver_input, loss, solver)
        if (imputes or rows.observed) and not self.score_only:
            features = network.encode_rows(rows)
            self.head = replace(self.head, features=features, moments=None, codes=None)
        return self.head.result or Result(converged=True, reason=StopReason.CLOSED_FORM)

    def get_judged_pairs(self) -> list[tuple[str, str]]:
        """Return the pairs of views that the losses relate; if supervised, those with `LABEL`."""
        views, pairs = list(self.layout.widths), list[tuple[str, str]]()
        has_labels = "label" in self.rows.side and self.rows.side["label"].ndim == 1
        for objective, term in zip(self.network.objectives, self.terms, strict=True):
            if term.weight and term.loss.connections is not None:
                pairs += term.loss.connections
            elif term.weight and has_labels and "label" in objective.side_columns():
                pairs += [(view, "label") for view in views]
            elif term.weight:
                pairs += combinations(views, 2)
        label_pairs = [(v, LABEL) for p in pairs if set(p) - set(views) for v in p if v in views]
        return list(dict.fromkeys(label_pairs or pairs))

    def _find_unmet_requirement(self, optimizer: Optimizer) -> str | None:
        trained_views, terms, protocols = self.trained_views, self.terms, optimizer.requires
        if optimizer.trains:
            if not trained_views:
                return "has nothing to train: no encoder has parameters"
            if names := [term.name for term in terms if not term.loss.has_gradient]:
                return f"cannot follow the objective {names[0]}, which has no gradient"
        elif protocols and trained_views:
            return f"cannot train the encoder of the view {trained_views[0]!r}"
        elif protocols and len(terms) > 1:
            return "cannot solve a sum of objectives"
        if protocols and not any(isinstance(term.loss, protocols) for term in terms):
            options = [
                f"{p.__name__} ({', '.join(name for name in dir(p) if not name.startswith('_'))})"
                for p in protocols
            ]
            required = " or ".join(options)
            return f"needs the loss of the objective {terms[0].name} to implement {required}"
        return None

    def _suggest_parts(self) -> str:
        """Name the bundled optimizers that can solve this problem, or else suitable encoders."""
        names = []
        for entry in registry.entries("optimizers"):
            with suppress(ValueError):  # a broken plugin, or one that refuses the problem
                optimizer = Optimizer.parse(entry.name)
                if not self._find_unmet_requirement(optimizer):
                    optimizer.check(self)
                    names.append(repr(entry.name))
        if not all(term.loss.has_gradient for term in self.terms):
            return (
                "Use that objective alone, with the optimizer 'exact' and the encoder 'identity'."
            )
        encoders = "" if self.trained_views else ", or the encoder 'linear' or 'mlp'"
        if names:
            return f"Use the optimizer {' or '.join(names)}{encoders}."
        return "Use the optimizer 'stochastic' or 'lbfgs', with the encoder 'linear' or 'mlp'."

    def _check_training_rows(self, optimizer_name: str) -> None:
        if self.rows.weights is not None:
            raise ValueError(
                f"The optimizer {optimizer_name} does not take sample_weight. Use a closed-form "
                "method, or repeat rows."
            )
        for term in self.terms:
            for kind, rows in {"training": self.rows, "validation": self.validation}.items():
                if rows is None:
                    continue
                usable_count = round(len(rows) * compute_usable_fraction(term, self.layout, rows))
                if usable_count < term.loss.min_rows <= len(rows):
                    raise ValueError(
                        f"The objective {term.name} needs {term.loss.min_rows} {kind} rows with "
                        f"all the views that it compares, and {usable_count} of the {len(rows)} "
                        "have them. The objectives 'maxvar' and 'mcca' need only pairs of views."
                    )
                if len(rows) < term.loss.min_rows:
                    raise ValueError(
                        f"The objective {term.name} needs {term.loss.min_rows} {kind} rows for "
                        f"codes of widths {self.layout.widths}, not {len(rows)}. Use more rows or "
                        "narrower codes."
                    )

    def _is_splittable(self, terms: Sequence[Term]) -> bool:
        return all(term.loss.splittable for term in terms) and not get_training_batch_norms(
            self.network
        )

    def _make_chunks(
        self, terms: Sequence[Term], batch: Rows, chunk_size: int
    ) -> list[Callable[[], WeightedStatistics]]:
        return Chunker(self.network, terms, batch, self.bfloat16).split_batch(chunk_size)


@contextmanager
def _enable_rnn_gradients(rnns: Sequence[nn.RNNBase]) -> Iterator[None]:
    """Replace evaluation mode, in which cuDNN has no gradient, by training mode with no dropout."""
    dropouts = {rnn: rnn.dropout for rnn in rnns if not rnn.training}
    for rnn in dropouts:
        rnn.train().dropout = 0.0
    try:
        yield
    finally:
        for rnn, dropout in dropouts.items():
            rnn.eval().dropout = dropout


def _remove_batch_limits(terms: Sequence[Term]) -> list[Term]:
    return [replace(term, batch_size=None) for term in terms]
