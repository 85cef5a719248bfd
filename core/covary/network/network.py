"""Every module of a model: scalers, encoders and losses."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from covary.base.capabilities import KernelFeatureMap
from covary.base.loss import Term
from covary.base.parts import Custom, Encoder, Layout, Objective, ViewInfo
from covary.data.arrays import RowIndex
from covary.data.items import copy_to_device
from covary.data.rows import FrozenFeatures, Rows
from covary.data.scaling import Scaler
from covary.linalg.moments import Moments
from covary.network.features import Features, Source
from covary.network.preprocessing import Preprocessor, find_preprocessors
from covary.network.user_modules import (
    find_index_dtype,
    flatten_layers,
    has_frozen_input_layer,
    is_frozen,
    set_frozen_modules_to_eval,
)

RAW_BATCH_SIZE = 256  # items encoded at once outside training, since their size is unknown
EXAMPLE_ROWS = 3


class Columns(nn.Flatten):
    """The module of the `identity` encoder. With it, a fit can work from covariances alone."""

    def __init__(self, view: ViewInfo) -> None:
        super().__init__()
        self.out_features = view.n_columns


class Network(nn.Module):
    """A model's modules. Fitting and loading build it alike, without reading data.

    Args:
        views: Every view's description.
        encoders: The settled encoder of each view that has one.
        objectives: The terms of the loss.
        side: The sizes of the side columns that are read.
        flexible: Whether fewer components than requested are acceptable.
        scalers: Scalers to share; by default, new ones.
        unit_count: The effective number of sampling units, if it is known.
        shared: For each view that uses the module of an earlier view, the name of that view.
        examples: For each raw view, a collated batch of `EXAMPLE_ROWS` items.
        widths: The output widths of a saved model, which has no examples.

    Attributes:
        input_dtypes: By view, the dtype that its encoder takes, if it may differ from `dtype`.
        index_views: The views whose rows are indices into an embedding.
        unscaled_views: Those views, and the ones that enter a user's frozen layer.
    """

    def __init__(
        self,
        views: dict[str, ViewInfo],
        encoders: dict[str, Encoder],
        objectives: list[Objective],
        side: dict[str, int],
        flexible: bool = False,
        scalers: Mapping[str, Scaler] | None = None,
        unit_count: float | None = None,
        *,
        shared: Mapping[str, str] | None = None,
        examples: Mapping[str, Any] | None = None,
        widths: Mapping[str, int] | None = None,
    ) -> None:
        super().__init__()
        first_view = next(iter(views.values()))
        # Closed-form fits are exact to float64. Trained weights gain nothing from it.
        self.dtype = torch.float32 if first_view.trained else torch.float64
        self.objectives = objectives
        self.scalers = dict(scalers or {name: Scaler(view.shape) for name, view in views.items()})
        self.shared, self.raw_views = dict(shared or {}), {n for n in views if views[n].is_raw}
        self.index_views: set[str] = set()
        self.input_dtypes: dict[str, torch.dtype] = {}
        self.unscaled_views: set[str] = set()
        self.encoders: dict[str, nn.Module] = {}
        for name, encoder in encoders.items():
            self._build_encoder(encoder, views[name])
        widths = {
            name: widths[name] if widths else self._measure_width(views[name], examples or {})
            for name in encoders
        }
        self.layout = Layout(
            first_view.n_components,
            views,
            encoders,
            self.encoders,
            widths,
            side,
            flexible,
            unit_count,
        )
        self.terms = build_terms(objectives, self.layout)
        self.preprocessors = [t.loss for t in self.terms if isinstance(t.loss, Preprocessor)]
        # Lists, not dicts: torch restricts the names of submodules, and views may have any.
        self.scaler_list = nn.ModuleList(self.scalers.values())
        self.encoder_list = nn.ModuleList(self.encoders.values())
        self.loss_list = nn.ModuleList(term.loss for term in self.terms)

    @property
    def is_identity(self) -> bool:
        """Whether the features are the scaled columns themselves."""
        return all(isinstance(self.encoders.get(view), Columns) for view in self.scalers)

    def get_preprocessors(self, stage: str) -> list[Preprocessor]:
        """Return the losses that implement the `Preprocessor` method named `stage`."""
        return find_preprocessors(self.preprocessors, stage) if self.preprocessors else []

    def get_imputer(self, view: str) -> Preprocessor | None:
        """Return the loss that imputes this view's missing values, if there is one."""
        if not isinstance(self.encoders.get(view), Columns):
            return None
        return next(iter(self.get_preprocessors("impute")), None)

    def train(self, mode: bool = True) -> Self:
        """Set the mode. The encoders' frozen submodules always stay in evaluation mode."""
        super().train(mode)
        if mode:
            set_frozen_modules_to_eval(self.encoder_list)
        return self

    def cast_inputs(self, view: str, inputs: Any) -> Any:
        """Convert scaled rows to the dtype that the encoder takes. A raw batch is unchanged."""
        if view in self.raw_views:
            return inputs
        if inputs.dtype == torch.bfloat16 and torch.is_autocast_enabled(inputs.device.type):
            return inputs
        return inputs.to(self.input_dtypes.get(view, self.dtype))

    def encode(self, view: str, rows: Any) -> Tensor:
        """Run one view's encoder on what `Rows.read_inputs` gives. The shape is (n_rows, width)."""
        if isinstance(rows, FrozenFeatures):
            layers = flatten_layers(self.encoders[view])[rows.layer_count :]
            return nn.Sequential(*layers)(rows.values.clone()).reshape(len(rows.values), -1)
        outputs = self.encoders[view](self.cast_inputs(view, rows))
        return outputs.reshape(len(outputs if view in self.raw_views else rows), -1)

    def encode_rows(
        self, rows: Rows, known_moments: Moments | None = None, is_fitted: bool = True
    ) -> Features:
        """Return the rows' features, lazily. Until the losses are fitted, none of them imputes."""

        @torch.no_grad()
        def compute(rows: Rows, view: str, indices: RowIndex) -> Tensor:
            if view in self.raw_views:
                return self._encode_items(rows, view, indices)
            scaled = rows.read_inputs(view, indices)
            if is_fitted and rows.impute and (imputer := self.get_imputer(view)):
                missing_mask = rows.get_missing_mask(view, indices)
                if missing_mask is not None and missing_mask.any():
                    with_nan = scaled.flatten(1).masked_fill(missing_mask, torch.nan)
                    scaled = imputer.impute(view, with_nan)
            return self.encode(view, scaled).to(torch.float64)

        widths = {view: width for view, width in self.layout.widths.items() if view in rows.views}
        return Features(rows, widths, compute, {}, known_moments, self._fold_kernel_factor)

    def _fold_kernel_factor(self, view: str, weights: Tensor) -> Source | None:
        """Apply a kernel's factor to the few columns of `weights`, and not to every row."""
        module = self.encoders[view]
        if self.layout.trained or not isinstance(module, KernelFeatureMap) or module.exposed:
            return None
        if (factor := module.kernel_factor()).dtype != weights.dtype:
            return None
        merged = torch.linalg.solve_triangular(factor, weights, upper=True)
        return lambda rows, _, at: module.compute_basis(rows.read(view, at).flatten(1)) @ merged

    def _encode_items(self, rows: Rows, view: str, indices: RowIndex) -> Tensor:
        selection = rows.take(np.arange(len(rows))[indices])
        local_rows, width = selection.get_local_rows(), self.layout.widths[view]
        features = torch.empty(len(local_rows), width, dtype=torch.float64, device=rows.device)
        for start in range(0, len(local_rows), RAW_BATCH_SIZE):
            chunk = slice(start, start + RAW_BATCH_SIZE)
            block = self.encode(view, local_rows.read_inputs(view, chunk))
            if block.shape != features[chunk].shape or not block.isfinite().all():
                raise ValueError(
                    f"The encoder of the raw view {view!r} must give {width} finite values for "
                    f"each item, but gave shape {tuple(block.shape)} with "
                    f"{int((~block.isfinite()).sum())} that are not finite."
                )
            features[chunk] = block
        return selection.all_gather_rows(features)

    def _build_encoder(self, encoder: Encoder, view: ViewInfo) -> None:
        name, is_custom = view.name, isinstance(encoder, Custom)
        module = self.encoders[self.shared[name]] if name in self.shared else encoder.build(view)
        self.encoders[name] = module
        if view.is_raw or isinstance(module, Columns):  # raw items keep their dtype
            return
        dtype = self.dtype
        if is_custom and is_frozen(module) and next(module.parameters()).dtype == torch.float32:
            dtype = torch.float32  # a pretrained network gives its own features
        self.input_dtypes[name] = dtype
        module.to(dtype)
        embeddings = (m for m in module.modules() if isinstance(m, nn.Embedding | nn.EmbeddingBag))
        if is_custom or any(embeddings):
            if index_dtype := find_index_dtype(module.to("cpu").eval(), view, dtype):
                self.input_dtypes[name] = index_dtype
                self.index_views.add(name)
            if index_dtype or (is_custom and has_frozen_input_layer(module, view, dtype)):
                self.unscaled_views.add(name)

    def _measure_width(self, view: ViewInfo, examples: Mapping[str, Any]) -> int:
        module = self.encoders[view.name]
        if isinstance(width := getattr(module, "out_features", None), int):
            return width
        module.to("cpu").eval()
        if view.is_raw:
            return self._measure_raw_width(view.name, examples[view.name])
        try:
            with torch.no_grad():
                return self.encode(view.name, torch.zeros(2, *view.shape)).shape[1]
        except (RuntimeError, AttributeError, IndexError) as error:
            raise ValueError(
                f"The encoder of the view {view.name!r} must map rows of shape {view.shape} to "
                f"one tensor, but failed: {error}"
            ) from error

    @torch.no_grad()
    def _measure_raw_width(self, view: str, example: Any) -> int:
        requirement = (
            f"The encoder of the raw view {view!r} must map the result of collate_fn, here a "
            f"{type(example).__name__}, to one tensor with a row for each item"
        )
        try:
            outputs = self.encoders[view](copy_to_device(example, torch.device("cpu")))
        except (RuntimeError, AttributeError, IndexError, TypeError, KeyError) as error:
            raise ValueError(f"{requirement}, but failed: {error}") from error
        if not isinstance(outputs, Tensor) or outputs.shape[:1] != (EXAMPLE_ROWS,):
            actual = tuple(outputs.shape) if isinstance(outputs, Tensor) else type(outputs).__name__
            raise ValueError(f"{requirement}, but gave {actual} for {EXAMPLE_ROWS} items.")
        return outputs[0].numel()


def build_terms(objectives: Sequence[Objective], layout: Layout) -> list[Term]:
    """Check and build each objective, giving the terms distinct names."""
    terms: dict[str, Term] = {}
    for objective in objectives:
        objective.check(layout)
        name = objective.label()
        if name in terms or name == "loss":
            name = f"{name}_{len(terms)}"
        loss = objective.build(layout)
        terms[name] = Term(
            name, loss, objective.weight, objective.batch_size, objective.reads_present
        )
    return list(terms.values())


def get_trainable_parameters(modules: Iterable[nn.Module]) -> list[nn.Parameter]:
    """Return each parameter that requires a gradient, once even if modules share it."""
    parameters = {id(p): p for module in modules for p in module.parameters() if p.requires_grad}
    return list(parameters.values())


def restore_state(module: nn.Module, state: Mapping[str, Any]) -> None:
    """Call `load_state_dict`, first giving buffers their saved sizes, which depend on the data."""
    for name, buffer in module.named_buffers():
        if name in state and state[name].shape != buffer.shape:
            buffer.data = torch.empty_like(state[name], device=buffer.device)
    module.load_state_dict(state)
