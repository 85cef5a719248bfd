"""Computing the output of an encoder's frozen leading layers once for a whole fit."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from covary.data.arrays import is_raw
from covary.data.items import call_detecting_draws
from covary.data.raw_view import ItemView
from covary.data.rows import FrozenFeatures, Rows
from covary.network.network import RAW_BATCH_SIZE, Network
from covary.network.user_modules import flatten_layers, is_frozen
from covary.utils.memory import can_cache

_PROBE_ROWS = 4


@torch.no_grad()
def cache_frozen_features(network: Network, rows: Rows) -> Rows:
    """Return the rows with the features of each frozen encoder whose input is not augmented."""
    local_rows, cached = rows.get_local_rows(), {}
    for name, module in network.encoders.items():
        view, layers = local_rows.views[name], flatten_layers(module)
        if not len(local_rows) or not (is_raw(view) or any(map(is_frozen, layers))):
            continue
        if isinstance(view, ItemView) and (view.source.is_augmented() or _is_varying_stream(view)):
            continue
        read = partial(_read_inputs, network, local_rows, name)
        layer_count, sample = _find_fixed_layers(network, layers, read(slice(_PROBE_ROWS)))
        has_work = is_raw(view) or any(map(is_frozen, layers[:layer_count]))
        if sample is None or not has_work:
            continue
        if not can_cache(len(local_rows.views) * sample[0].nbytes, rows.device):
            continue
        values = sample.new_zeros(len(local_rows.views), sample.shape[1])
        indices = np.arange(len(values)) if local_rows.indices is None else local_rows.indices
        for start in range(0, len(indices), RAW_BATCH_SIZE):
            chunk = slice(start, start + RAW_BATCH_SIZE)
            values[indices[chunk]] = nn.Sequential(*layers[:layer_count])(read(chunk))
        cached[name] = FrozenFeatures(values, layer_count)
    return replace(rows, frozen_features=cached) if cached else rows


def _is_varying_stream(view: ItemView) -> bool:
    return getattr(view.source.reader.items, "varies", False)


def _read_inputs(network: Network, rows: Rows, view: str, indices: slice) -> object:
    return network.cast_inputs(view, rows.read_inputs(view, indices))


def _find_fixed_layers(
    network: Network, layers: list[nn.Module], inputs: object
) -> tuple[int, Tensor | None]:
    """Count the leading layers that are a fixed map to one vector a row, and return its output."""
    layer_count, sample = 0, None
    network.train()
    for index, layer in enumerate(layers):
        is_updated = any(m.training and hasattr(m, "running_mean") for m in layer.modules())
        if is_updated or any(parameter.requires_grad for parameter in layer.parameters()):
            break
        inputs, has_drawn = call_detecting_draws(partial(layer, inputs))
        if has_drawn:
            break
        if isinstance(inputs, Tensor) and inputs.ndim == 2 and inputs.is_floating_point():
            layer_count, sample = index + 1, inputs
    network.eval()
    return layer_count, sample
