"""One view's preprocessing, encoder and head as a single torch module."""

from contextlib import nullcontext
from copy import deepcopy
from typing import Any, Self, cast

import torch
from torch import Tensor, nn

from covary.base.capabilities import KernelFeatureMap
from covary.estimator.fitted_state import FittedState
from covary.utils.device import disable_tf32


class ViewModule(nn.Module):
    """Imputation, scaling, the encoder and the head of one view, copied from a fitted model.

    Scaling and the head are in float64, so that large offsets lose no precision. A row with NaN
    gets NaN codes, unless the model imputes.
    """

    mean: Tensor
    shift: Tensor
    factor: Tensor

    def __init__(self, fitted: FittedState, view: str) -> None:
        super().__init__()
        self.view, self.shape = view, tuple(fitted.schema.shapes[view])
        self.imputes, self.is_raw = fitted.missing == "impute", view in fitted.network.raw_views
        self.encoder_dtype = fitted.network.input_dtypes.get(view, fitted.network.dtype)
        scaler = fitted.network.scalers[view]
        for name in ("mean", "shift", "factor"):
            self.register_buffer(name, getattr(scaler, name).clone())
        self.conditioner = None if scaler.is_affine else deepcopy(scaler)
        self.encoder = deepcopy(fitted.network.encoders[view])
        self.imputer = deepcopy(fitted.network.get_imputer(view)) if self.imputes else None
        if isinstance(self.encoder, KernelFeatureMap):
            _convert_flag_buffers(self.encoder)
        weights, bias = fitted.components.weights[view], fitted.components.biases[view]
        self.head = nn.Linear(len(weights), len(bias), device="meta")  # draws no random numbers
        self.head.weight = nn.Parameter(weights.T.clone(memory_format=torch.contiguous_format))
        self.head.bias = nn.Parameter(bias.clone())
        self._rnn_dropout = {
            name: module.dropout
            for name, module in self.encoder.named_modules()
            if isinstance(module, nn.RNNBase)
        }

    def train(self, mode: bool = True) -> Self:
        """Set training or evaluation mode.

        cuDNN cannot backpropagate through an RNN in evaluation mode, so RNNs stay in training mode
        and have their dropout set to 0 instead, which gives the same outputs.
        """
        super().train(mode)
        for name, dropout in self._rnn_dropout.items():
            rnn = cast(nn.RNNBase, self.encoder.get_submodule(name))
            rnn.train().dropout = dropout if mode else 0.0
        return self

    def forward(self, rows: Any) -> Tensor:
        """Encode a batch.

        Args:
            rows: Shape (n_samples, *row_shape), in the view's original units. For a raw view,
                the result of its `collate_fn`.

        Returns:
            Float64 codes of shape (n_samples, n_components).

        Raises:
            ValueError: If the rows have another shape.
        """
        if self.is_raw:
            return self._encode_inputs(rows)
        rows = rows[:, None] if rows.ndim == 1 and self.shape == (1,) else rows
        if tuple(rows.shape[1:]) != self.shape:
            raise ValueError(
                f"Rows of the view {self.view!r} have shape {self.shape}, not "
                f"{tuple(rows.shape[1:])}. Pass a batch; one row is row[None]."
            )
        rows = rows.double()
        missing_mask = rows.isnan()
        if self.conditioner is not None:
            rows = self.conditioner.condition(rows)
        scaled = (torch.where(missing_mask, self.mean, rows) - self.shift) * self.factor
        if self.imputer is not None:
            scaled = self.imputer.impute(
                self.view, scaled.masked_fill(missing_mask, torch.nan).flatten(1)
            )
        codes = self._encode_inputs(scaled.to(self.encoder_dtype))
        if self.imputes:
            return codes
        return codes.masked_fill(missing_mask.flatten(1).any(1, keepdim=True), torch.nan)

    def _encode_inputs(self, inputs: Any) -> Tensor:
        # Changes to global settings cannot be traced.
        with nullcontext() if torch.compiler.is_compiling() else disable_tf32():
            outputs = self.encoder(inputs)
        row_count = outputs.shape[0] if self.is_raw else inputs.shape[0]
        return self.head(outputs.reshape(row_count, self.head.in_features).double())


def build_view_module(fitted: FittedState, view: str | None) -> ViewModule:
    """Build a frozen CPU module in evaluation mode. `view=None` is the first encoded view."""
    encoded = list(fitted.network.encoders)
    if view is not None and view not in encoded:
        raise ValueError(f"view must be one of the encoded views {encoded}, not {view!r}.")
    module = ViewModule(fitted, encoded[0] if view is None else view)
    return module.cpu().requires_grad_(False).eval()


def _convert_flag_buffers(module: nn.Module) -> None:
    """Replace scalar boolean buffers by Python bools, since exporters cannot branch on tensors."""
    for name, buffer in list(module.named_buffers(recurse=False)):
        if buffer.dtype == torch.bool and not buffer.ndim:
            delattr(module, name)
            setattr(module, name, bool(buffer))
