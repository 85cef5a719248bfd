"""The modules that map codes back to a view's scaled columns."""

from collections.abc import Iterable
from copy import deepcopy
from typing import Any, Literal

import torch
from torch import Tensor, nn

from covary import Layout, Rows, ViewInfo
from covary.specs import Auto
from covary_plugins.encoders.rbm import UnrolledDecoder
from covary_plugins.objectives.likelihoods import Family, Likelihood

type Decoder = Literal["auto", "linear", "mirror"] | nn.Module

# One hidden layer of this width is nonlinear, and cheap relative to a wide view's encoder.
_HIDDEN_WIDTH = 256


def build_decoder(
    choice: Decoder, layout: Layout, source: str, target: str, width: int | None = None
) -> nn.Module:
    """Build a module that maps codes to flattened rows of the view `target`.

    The input width is `width`, or by default that of the encoder of the view `source`.
    """
    encoder, view = layout.encoders[source], layout.views[target]
    if view.is_raw:
        raise ValueError(f"The view {target!r} is a raw view, so it cannot be reconstructed.")
    width = width or layout.widths[source]
    if isinstance(choice, nn.Module):
        return _validate_decoder(deepcopy(choice), width, view)
    if choice == "mirror":
        mirrored = encoder.mirror(layout.modules[source], view, width)
        if mirrored is None:
            raise ValueError(
                f"The encoder {encoder.label()} of the view {source!r} has no mirror image. For "
                f"the view {target!r}, use the decoder 'auto', 'linear' or your own nn.Module."
            )
        if isinstance(mirrored, UnrolledDecoder) and source == target:
            mirrored.encoders.append(layout.modules[source])
        return _validate_decoder(mirrored, width, view)
    return build_small_network(width, view.n_columns, linear=choice == "linear" or encoder.linear)


def build_likelihood(family: Family | Auto, decoder: Decoder, view: ViewInfo) -> Likelihood:
    """Build a view's likelihood. A user's decoder gives scaled rows, unless `family` is given."""
    is_gaussian = family == "auto" and isinstance(decoder, nn.Module)
    return Likelihood("gaussian" if is_gaussian else family, view)


def initialize_decoders(
    decoders: Iterable[nn.Module], likelihoods: Iterable[Any], rows: Rows
) -> None:
    """Fit each view's likelihood to the training rows, and run any pretraining of its decoder."""
    for decoder, likelihood in zip(decoders, likelihoods, strict=True):
        likelihood.initialize(rows)
        for module in decoder.modules():
            if isinstance(module, UnrolledDecoder):
                module.pretrain(rows, likelihood)


def build_small_network(in_features: int, out_features: int, linear: bool) -> nn.Module:
    """Build a linear layer if `linear`, and otherwise an MLP with one hidden layer."""
    if linear:
        return nn.Linear(in_features, out_features)
    return nn.Sequential(
        nn.Linear(in_features, _HIDDEN_WIDTH), nn.GELU(), nn.Linear(_HIDDEN_WIDTH, out_features)
    )


def _validate_decoder(module: nn.Module, width: int, view: ViewInfo) -> nn.Module:
    """Check the module's output shape on two codes, and wrap it to return flat rows."""
    requirement = (
        f"The decoder of the view {view.name!r} must map codes of width {width} to rows of shape "
        f"{view.shape}"
    )
    module.to("cpu", torch.float32).eval()
    try:
        with torch.no_grad():
            rows = module(torch.zeros(2, width))
    except (RuntimeError, ValueError, TypeError, IndexError) as error:
        raise ValueError(f"{requirement}, but failed: {error}") from error
    if not isinstance(rows, Tensor):
        raise ValueError(f"{requirement}, but gave a {type(rows).__name__}. Return one tensor.")
    if (
        rows.shape[:1] != (2,)
        or rows[0].numel() != view.n_columns
        or _has_mismatched_axes(rows[0], view)
    ):
        raise ValueError(
            f"{requirement}, but two codes gave {tuple(rows.shape)}. Change its last layer."
        )
    return _FlattenedDecoder(module)


def _has_mismatched_axes(row: Tensor, view: ViewInfo) -> bool:
    """Return whether both shapes are multidimensional and differ, as in CHW against HWC."""
    actual, expected = ([size for size in shape if size > 1] for shape in (row.shape, view.shape))
    return len(actual) > 1 and len(expected) > 1 and actual != expected


class _FlattenedDecoder(nn.Module):
    """Runs a decoder and flattens each output row."""

    capturable = True

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, codes: Tensor) -> Tensor:
        # The module may work in place, and other terms read the same codes.
        return self.module(codes.clone()).reshape(len(codes), -1)
