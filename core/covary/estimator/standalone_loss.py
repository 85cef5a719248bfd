"""An objective as a torch loss module, for use in a custom training loop."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any, ClassVar

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from covary.base.loss import Batch, Term
from covary.base.parts import Custom, Encoder, Layout, Objective, ViewInfo
from covary.base.spec import Spec, validate_options
from covary.data.side import CATEGORICAL, get_side_size
from covary.estimator.config import Recipe
from covary.network.network import build_terms, get_trainable_parameters


class _LossConfig(Spec):
    n_components: PositiveInt | None = None
    widths: list[PositiveInt] | None = None
    shapes: list[PositiveInt | list[PositiveInt]] = []  # noqa: RUF012  pydantic copies defaults
    side: dict[str, PositiveInt] = {}  # noqa: RUF012
    encoders: list[nn.Module] = []  # noqa: RUF012

    @classmethod
    def label(cls) -> str:
        return "as_loss"


class _AffineEncoder(Custom):
    linear: ClassVar[bool] = True


def as_loss(
    objective: Any,
    n_components: int | None = None,
    *,
    widths: Sequence[int] | None = None,
    shapes: Sequence[int | Sequence[int]] = (),
    side: Mapping[str, int] | None = None,
    encoders: Sequence[nn.Module] = (),
    **options: Any,
) -> nn.Module:
    """Build a module that computes an objective from a batch of each view's codes.

    Call it as `loss(z1, z2, …)`, with `inputs=[x1, x2, …]` if it reconstructs them, and with any
    side columns by name, as in `label=classes`.

    Args:
        objective: Any form that `Model` takes: a name, a typed object, or several terms.
        n_components: The number of components in the loss. `None` is the smallest code width.
        widths: The width of each view's codes. A loss with parameters requires them, so that its
            parameters exist before the optimizer is created.
        shapes: The shape of one row of each input, for objectives with decoders.
        side: The number of classes or columns of each side column. Required with `widths`.
        encoders: Your `nn.Linear` encoders, for objectives that are functions of their weights.
        **options: Options of the objective, if it has one term.

    Returns:
        A module that maps one tensor of shape (n_samples, width) per view to a float64 scalar.

    Raises:
        ValueError: If an option is invalid or ambiguous, or the objective has no gradient. Checks
            that need the widths are deferred to the first call when `widths` is `None`.

    Example:
        >>> z = torch.randn(100, 3, generator=torch.Generator().manual_seed(0))
        >>> round(as_loss("cca", ridge=0)(z, 2 * z + 1).item(), 3)
        -3.0
    """
    terms = validate_options(Recipe, {"objective": objective}).objectives()
    if options and len(terms) > 1:
        raise ValueError(
            f"The option {next(iter(options))!r} could belong to any term. Give each its own, as "
            "in {'cca': {'ridge': 1e-4}, 'infonce': {'weight': 0.5}}."
        )
    config = {"n_components": n_components, "widths": widths, "shapes": shapes, "side": side or {}}
    terms = [terms[0].replace(**options)] if options else terms
    return StandaloneLoss(terms, validate_options(_LossConfig, config | {"encoders": encoders}))


class StandaloneLoss(nn.Module):
    """A weighted sum of terms, built at once if the widths are known, else at the first call."""

    def __init__(self, objectives: list[Objective], config: _LossConfig) -> None:
        super().__init__()
        self.objectives, self.config = objectives, config
        self.terms: list[Term] = []
        if config.widths is not None:
            required = [name for objective in objectives for name in objective.side_columns()]
            if missing := [name for name in required if name not in config.side]:
                raise ValueError(
                    f"With widths, also give the number of classes or columns of {missing[0]!r}, "
                    f"as in side={{{missing[0]!r}: 10}}."
                )
            self._set_terms(config, self._build_terms(config))

    def forward(self, *codes: Tensor, inputs: Sequence[Tensor] = (), **side: Tensor) -> Tensor:
        """Compute the loss on one batch.

        Args:
            *codes: For each view, a tensor of shape (n_samples, width).
            inputs: Each view's rows, for objectives that reconstruct them.
            **side: The side columns that the objective reads, each with n_samples rows.

        Returns:
            A float64 scalar.

        Raises:
            ValueError: If the shapes or side columns differ from those expected.
        """
        widths = self._validate_arguments(codes, inputs, side)
        if not self.terms:
            self._build_from_batch(widths, inputs, side, codes[0].device)
        if widths != self.config.widths:
            raise ValueError(
                f"This loss is for codes of widths {self.config.widths}, not {widths}. Call "
                "as_loss again for other widths."
            )
        expected = [prod(_normalize_shape(shape)) for shape in self.config.shapes]
        if (actual := [prod(rows.shape[1:]) for rows in inputs]) != expected:
            raise ValueError(
                f"This loss is for inputs of {expected} columns, not {actual}. Give as_loss their "
                "shapes=, and pass inputs= at each call."
            )
        for name in side.keys() - set(CATEGORICAL):
            side[name] = side[name].double().reshape(len(codes[0]), -1)
        batch = Batch(_key_by_view(codes), _key_by_view(inputs), side)
        return torch.stack(
            [t.weight * _evaluate_term(t, batch) for t in self.terms if t.weight]
        ).sum()

    def _validate_arguments(
        self, codes: Sequence[Tensor], inputs: Sequence[Tensor], side: dict[str, Tensor]
    ) -> list[int]:
        if not codes or not all(isinstance(z, Tensor) and z.ndim == 2 for z in codes):
            raise ValueError("Pass one tensor of rows × width for each view, as in loss(z1, z2).")
        expected = sorted(
            {name for objective in self.objectives for name in objective.side_columns()}
        )
        if sorted(side) != expected or not all(isinstance(v, Tensor) for v in side.values()):
            raise ValueError(
                f"This loss reads the side columns {expected}, and got {sorted(side)}. Pass "
                "each as a tensor by name, as in loss(z1, z2, label=classes)."
            )
        if len(set(row_counts := [len(rows) for rows in (*codes, *inputs, *side.values())])) > 1:
            raise ValueError(
                f"The tensors have {row_counts} rows. Pass the same rows of each view."
            )
        return [z.shape[1] for z in codes]

    def _build_from_batch(
        self,
        widths: list[int],
        inputs: Sequence[Tensor],
        side: dict[str, Tensor],
        device: torch.device,
    ) -> None:
        # The first batch may contain only one of several classes.
        side_sizes = {
            name: max(get_side_size(name, column), 2) if name in CATEGORICAL else column[0].numel()
            for name, column in side.items()
        }
        shapes = self.config.shapes or [list(rows.shape[1:]) for rows in inputs]
        config = self.config.replace(
            widths=widths, shapes=shapes, side=side_sizes | self.config.side
        )
        terms = self._build_terms(config)
        if trainable := [term.name for term in terms if get_trainable_parameters([term.loss])]:
            raise ValueError(
                f"The objective {trainable[0]} has parameters, which must exist before your "
                f"optimizer does. Give as_loss widths={widths}{f', shapes={shapes}' * bool(shapes)}"
                ", and optimize loss.parameters() too."
            )
        self._set_terms(config, terms)
        self.to(device).train(self.training)

    def _set_terms(self, config: _LossConfig, terms: list[Term]) -> None:
        self.config, self.terms = config, terms
        self.losses = nn.ModuleList(term.loss for term in terms)

    def _build_terms(self, config: _LossConfig) -> list[Term]:
        terms = build_terms(self.objectives, _build_layout(config))
        if no_gradient := [term.name for term in terms if not term.loss.has_gradient]:
            raise ValueError(
                f"The objective {no_gradient[0]} has no gradient, which as_loss needs. Try 'cca'."
            )
        return terms


def _build_layout(config: _LossConfig) -> Layout:
    widths = config.widths or []
    modules = config.encoders or [nn.Identity() for _ in widths]
    if not widths or len(modules) != len(widths) or 0 < len(config.shapes) < len(widths):
        raise ValueError(f"Give one width, encoder and shape for each view; widths={widths}.")
    component_count = config.n_components or min(widths)
    if component_count > max(widths):
        raise ValueError(
            f"n_components={component_count} is too many for widths {widths}. Leave it out."
        )
    shapes = config.shapes or [
        module.in_features if isinstance(module, nn.Linear) else width
        for module, width in zip(modules, widths, strict=True)
    ]
    # The number of training rows is unknown here, and is given as 0.
    views = {
        n: ViewInfo(n, _normalize_shape(shape), 0, component_count, True)
        for n, shape in _key_by_view(shapes).items()
    }
    encoders: dict[str, Encoder] = {
        name: (_AffineEncoder if isinstance(module, nn.Linear) else Custom)(module=module)
        for name, module in _key_by_view(modules).items()
    }
    return Layout(
        component_count, views, encoders, _key_by_view(modules), _key_by_view(widths), config.side
    )


def _evaluate_term(term: Term, batch: Batch) -> Tensor:
    batch = batch.first(term.batch_size or len(batch))
    if len(batch) < term.loss.min_rows:
        raise ValueError(
            f"The objective {term.name} needs batches of {term.loss.min_rows} rows or more, not "
            f"{len(batch)}. Use a larger batch, and drop_last=True in the DataLoader."
        )
    try:
        return term.loss(batch)
    except KeyError as error:
        if batch.inputs or error.args[0] not in batch.outputs:
            raise
        raise ValueError(
            f"The objective {term.name} reads the views' rows. Give as_loss their shapes=, and "
            "call loss(z1, z2, inputs=[x1, x2])."
        ) from None


def _key_by_view(values: Sequence[Any]) -> dict[str, Any]:
    return {f"view{index}": value for index, value in enumerate(values)}


def _normalize_shape(shape: int | list[int]) -> tuple[int, ...]:
    return (shape,) if isinstance(shape, int) else tuple(shape) or (1,)
