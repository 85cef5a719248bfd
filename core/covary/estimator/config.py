"""The options of a fit: as the user gives them, and resolved for particular views."""

import tomllib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from math import prod
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import torch
from pydantic import NonNegativeInt, PositiveInt, field_validator

from covary.base.parts import Encoder, Objective, Optimizer, SharedEncoder, ViewInfo
from covary.base.spec import PerView, Spec, is_named, per_view, validate_options
from covary.data.alignment import Join
from covary.data.arrays import is_integer, is_raw
from covary.data.confounds import CONFOUNDS, ConfoundEncoder, has_varying_confounds
from covary.data.missing import Missing
from covary.data.raw_view import get_item_shape
from covary.data.rows import Rows, select_usable_rows
from covary.data.scaling import Scaler
from covary.data.shard import Shard
from covary.data.side import check_side_names, encode_side_column, get_side_size
from covary.data.views import Schema, Views
from covary.distributed import collectives
from covary.estimator.device_choice import is_faster_on_cpu
from covary.network.network import EXAMPLE_ROWS, Network, get_trainable_parameters
from covary.optimizers.als import ALS
from covary.optimizers.exact import Exact
from covary.utils.device import fork_seeded_rng, select_device

OUTPUTS = ("first", "concat", "mean")
_DEFAULT_COMPONENT_COUNT = 2

type Scale = bool | Literal["none", "standard"]


@dataclass(kw_only=True, eq=False, repr=False)
class CommonOptions:
    """The arguments of every method. `Method` documents them, and `Recipe` validates them."""

    n_components: PositiveInt | None = field(default=None, kw_only=False)
    scale: PerView[Scale] = True
    missing: Missing = "error"
    output: str = "first"
    random_state: NonNegativeInt | np.random.RandomState | np.random.Generator | None = None
    device: str | torch.device = "auto"
    verbose: bool | Literal["auto"] = "auto"
    distributed: bool = False


@dataclass(kw_only=True, eq=False, repr=False)
class ModelOptions(CommonOptions):
    """The further arguments of `Model`."""

    encoders: Any = "automatic"
    objective: Any = "cca"
    optimizer: Any = "auto"
    head: Any = "auto"
    checkpoint: Path | str | None = None


class Recipe(Spec, ModelOptions):
    """The arguments of `Model`, validated. A TOML recipe has the same keys."""

    @field_validator("head", mode="before")
    @classmethod
    def _parse_none(cls, value: Any) -> Any:
        return None if _is_none(value) else value

    @classmethod
    def read(cls, path: str | PathLike[str]) -> Self:
        """Read a TOML file.

        Raises:
            ValueError: If it is not valid TOML, or an option is invalid.
        """
        try:
            options = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
        except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
            raise ValueError(f"The recipe {path} is not valid TOML: {error}") from None
        return validate_options(cls, options)

    @property
    def join(self) -> Join:
        """How labelled rows are matched across views."""
        return get_join_mode(self.missing)

    def encoders_for(self, views: Sequence[str]) -> dict[str, Encoder]:
        """Parse the encoder of each of these views that has one."""
        parts = per_view(self.encoders, views, "encoders")
        encoders = {v: Encoder.parse(part) for v, part in parts.items() if not _is_none(part)}
        if not encoders:
            raise ValueError("No view has an encoder. Give one at least, such as 'mlp'.")
        return encoders

    def objectives(self) -> list[Objective]:
        """Parse the terms of the loss."""
        terms = _parse_terms(self.objective)
        if not any(term.weight for term in terms):
            raise ValueError("The objective needs a term with a weight above 0, such as 'cca'.")
        return terms

    def seed(self, trained: bool) -> int:
        """Return the fit's seed. Without a `random_state`, only a `trained` model's varies."""
        if isinstance(self.random_state, int):
            return self.random_state
        if self.random_state is None and not trained:
            return 0
        return int(np.random.default_rng(self.random_state).integers(2**31))


@dataclass(frozen=True)
class ResolvedConfig:
    """A recipe resolved for particular views, before any row is read.

    Attributes:
        recipe: The user's options.
        schema: The views' shapes and names.
        device: This process's device.
        encoders: The encoder of each view that has one.
        objectives: The terms of the loss.
        optimizer: The optimizer, with `"auto"` resolved.
        side: The sizes of the side columns that are read, as in `Layout`.
        scales: Each view's value of `scale`.
        shared: For each view that uses the module of an earlier view, the name of that view.
        examples: For each raw view, a collated batch of its first items.
        integer_views: The views that have an integer dtype.
    """

    recipe: Recipe
    schema: Schema
    device: torch.device
    encoders: dict[str, Encoder]
    objectives: list[Objective]
    optimizer: Optimizer
    side: dict[str, int]
    scales: dict[str, Scale]
    shared: dict[str, str]
    examples: dict[str, Any]
    integer_views: set[str]

    @classmethod
    def from_recipe(
        cls, recipe: Recipe, schema: Schema, views: Views | None = None, shard: Shard | None = None
    ) -> Self:
        """Parse the parts. `views`, if given, supplies the side columns and the row count."""
        names = list(schema.shapes)
        is_supervised = len(names) == 1 and any(
            each.min_views == 1 and "label" in each.side_columns() for each in recipe.objectives()
        )
        if len(names) < 2 and not is_supervised:
            raise ValueError(
                f"Fitting needs two views or more, not {names}. Pass a list or dict of views; "
                "with one matrix it requires y to be passed, but the target y is None."
            )
        encoders, shared = _unwrap_shared_encoders(recipe.encoders_for(names), schema)
        objectives, scales = recipe.objectives(), per_view(recipe.scale, names, "scale")
        arrays = dict(shard.local_views if shard else views or {})
        integer_views = {name for name, view in arrays.items() if is_integer(view)}
        examples = {
            name: _load_example(name, view, encoders.get(name), scales[name])
            for name, view in arrays.items()
            if is_raw(view)
        }
        check_output(recipe.output, list(encoders))
        part = {"name": recipe.optimizer} if isinstance(recipe.optimizer, str) else recipe.optimizer
        is_automatic = isinstance(part, Mapping) and part.get("name", "auto") == "auto"
        optimizer = Exact() if is_automatic else Optimizer.parse(part)
        heads = [] if recipe.head in ("auto", None) else [Objective.parse(recipe.head)]
        side, columns = {}, {} if views is None else views.side
        read_names = [name for each in objectives + heads for name in each.side_columns()]
        used_names = ["group", *read_names]
        if columns:
            check_side_names(columns.keys() - set(read_names))
            used_names += [CONFOUNDS] * has_varying_confounds(columns)
        for name in used_names:
            if name == CONFOUNDS and name in columns:
                confound_encoder = ConfoundEncoder.of(columns[name])
                schema = replace(schema, confounds=confound_encoder)
                side[name] = confound_encoder.width
            elif name in columns:
                side[name] = get_side_size(name, encode_side_column(name, columns[name]))
        device = select_device(recipe.device)
        if recipe.distributed:
            device = collectives.init_process_group(device)
        inputs = scales, shared, examples, integer_views
        config = cls(recipe, schema, device, encoders, objectives, optimizer, side, *inputs)
        if is_automatic:
            name = config._find_closed_form_optimizer(len(views or ())) or "stochastic"
            config = replace(config, optimizer=Optimizer.parse({**part, "name": name}))
        config = replace(config, optimizer=_apply_default_warmup(config.optimizer, objectives))
        is_free = recipe.device == "auto" and device.type == "cuda" and not recipe.distributed
        is_on_host = not any(getattr(view, "is_cuda", False) for view in arrays.values())
        if is_free and views is not None and is_on_host and config._is_small(len(views)):
            config = replace(config, device=torch.device("cpu"))
        if CONFOUNDS in side and CONFOUNDS not in read_names and not config.is_linear_closed_form:
            raise ValueError(
                "The side column 'confounds' is given, and this model cannot remove them: only "
                "linear closed-form methods and the objective 'partial_cca' do. Use one of those, "
                "or leave the column out."
            )
        return config

    @property
    def is_linear_closed_form(self) -> bool:
        """Whether every encoder is linear and none is trained."""
        return not self.optimizer.trains and all(e.linear for e in self.encoders.values())

    def build_network(
        self,
        n_rows: int,
        scalers: Mapping[str, Scaler] | None = None,
        flexible: bool = False,
        unit_count: float | None = None,
    ) -> Network:
        """Build the modules on the CPU. With `flexible`, fewer components are acceptable."""
        requested = self.recipe.n_components
        component_count = requested or _DEFAULT_COMPONENT_COUNT
        if not requested and any(objective.full_width for objective in self.objectives):
            component_count = min(max(n_rows - 1, 1), *map(prod, self.schema.shapes.values()))
        views = {
            name: ViewInfo(
                name,
                shape,
                n_rows,
                component_count,
                self.optimizer.trains,
                name in self.integer_views,
                get_item_shape(self.examples[name]) if name in self.examples else None,
            )
            for name, shape in self.schema.shapes.items()
        }
        encoders = {name: encoder.settle(views[name]) for name, encoder in self.encoders.items()}
        flexible = flexible or requested is None
        return Network(
            views,
            encoders,
            self.objectives,
            self.side,
            flexible,
            scalers,
            unit_count,
            shared=self.shared,
            examples=self.examples,
        )

    def select_rows(
        self,
        views: Views,
        shard: Shard | None,
        scalers: Mapping[str, Scaler],
        sample_weight: Any = None,
    ) -> Rows:
        """Select the rows that this model can use."""
        min_views = None
        trains = self.optimizer.trains
        if CONFOUNDS not in self.side and (trains or self.is_linear_closed_form):
            min_views = 2  # a row with one view says nothing about any pair
        reads_present = [each.reads_present for each in self.objectives if each.weight]
        if CONFOUNDS not in self.side and (any(reads_present) if trains else all(reads_present)):
            min_views = 1
        return select_usable_rows(
            views,
            scalers,
            self.device,
            self.recipe.missing,
            min_views=min_views,
            side=self.side,
            sample_weight=sample_weight,
            shard=shard,
            coding=self.schema.confounds,
        )

    def _is_small(self, n_rows: int) -> bool:
        if self.examples:
            return False
        with fork_seeded_rng(0, torch.device("cpu")), suppress(ValueError):
            return is_faster_on_cpu(self.build_network(n_rows))
        return False  # the fit raises this error again, after its other checks

    def _find_closed_form_optimizer(self, n_rows: int) -> str | None:
        try:
            with fork_seeded_rng(0, torch.device("cpu")):
                network = self.build_network(n_rows)
        except ValueError:  # trained encoders may work; if not, building them raises this again
            return None
        if get_trainable_parameters([network]) or len(network.terms) > 1:
            return None
        loss = network.terms[0].loss
        return next((o.label() for o in (Exact, ALS) if isinstance(loss, o.requires)), None)


def join_processes(recipe: Recipe, views: Views, schema: Schema) -> tuple[Views, Schema, Shard]:
    """Return all processes' rows, the first process's schema, and this process's shard."""
    device = collectives.init_process_group(select_device(recipe.device))
    schema = collectives.broadcast_object(schema)
    shard = Shard.from_views(views, schema, device)
    return shard.get_global_views(), schema, shard


def check_output(output: str, views: list[str]) -> None:
    """Raise `ValueError` unless `output` is a known mode or one of the encoded `views`."""
    if output not in (*OUTPUTS, *views):
        raise ValueError(
            f"output must be 'first', 'concat', 'mean' or one of the encoded views {views}, "
            f"not {output!r}."
        )


def get_join_mode(missing: Missing) -> Join:
    """Return how rows are matched: a row that one view lacks is missing data like any other."""
    return "exact" if missing == "error" else "outer"


def _apply_default_warmup(optimizer: Optimizer, objectives: list[Objective]) -> Optimizer:
    """Set the optimizer's `warmup` to the one that an objective declares, unless it is given."""
    names = [each.default_warmup for each in objectives if each.weight and each.default_warmup]
    if (
        not names
        or "warmup" not in type(optimizer).model_fields.keys() - optimizer.model_fields_set
    ):
        return optimizer
    return optimizer.replace(warmup={"objective": names[0], "required": False})


def _unwrap_shared_encoders(
    encoders: dict[str, Encoder], schema: Schema
) -> tuple[dict[str, Encoder], dict[str, str]]:
    """Return the encoders without `SharedEncoder`, and the view whose module each view reuses."""
    unwrapped, shared, first_views = dict(encoders), {}, dict[int, str]()
    for view, encoder in encoders.items():
        if not isinstance(encoder, SharedEncoder):
            continue
        unwrapped[view] = Encoder.parse(encoder.module)
        if (first := first_views.setdefault(encoder.key, view)) == view:
            continue
        shared[view], shapes = first, (schema.shapes[first], schema.shapes[view])
        if shapes[0] != shapes[1] and not isinstance(encoder.module, torch.nn.Module):
            raise ValueError(
                f"The views {first!r} and {view!r} cannot share the encoder "
                f"{unwrapped[view].label()}, since their rows have the shapes {shapes}."
            )
    return unwrapped, shared


def _load_example(name: str, view: Any, encoder: Encoder | None, scale: Scale) -> Any:
    """Check the options of a raw view, and return a collated batch of its first items."""
    if encoder is None or not encoder.accepts_raw:
        raise ValueError(
            f"The view {name!r} is a raw view, which "
            f"{f'the encoder {encoder.label()} cannot read' if encoder else 'needs an encoder'}. "
            "Give it your own nn.Module, or an encoder for such items, such as 'recurrent' for "
            "sequences."
        )
    if scale == "standard":
        raise ValueError(f"The view {name!r} is a raw view, so scale cannot be 'standard' for it.")
    return view.load_rows(np.arange(EXAMPLE_ROWS) % len(view))


def _is_none(part: Any) -> bool:
    return part is None or part == "none"  # TOML has no None


def _parse_terms(objective: Any) -> list[Objective]:
    if isinstance(objective, list | tuple):
        return [term for part in objective for term in _parse_terms(part)]
    if not isinstance(objective, Mapping) or is_named(objective):
        return [Objective.parse(objective)]
    terms = []
    for name, options in objective.items():
        if not isinstance(options, Mapping | Objective | None):
            raise ValueError(
                f"The objective {name!r} needs a dict of options, such as "
                f"{{'weight': {options!r}}}, not {options!r}."
            )
        part = options if isinstance(options, Objective) else {"name": name, **(options or {})}
        terms.append(Objective.parse(part))
    return terms
