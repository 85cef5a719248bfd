"""A recurrent network for sequences."""

from math import prod
from typing import Any, Literal, Self

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pad_sequence, unpack_sequence

from covary import Encoder, Rows, ViewInfo
from covary.specs import Auto
from covary_plugins.encoders.auto_options import resolve_auto_options

_SAMPLE_SIZE = 2000  # sequences from which a raw view's channels are standardized


class Recurrent(Encoder):
    """An LSTM or GRU, followed by a linear layer on its last state and its mean state.

    A row has the shape (steps, channels) or (steps,). Each channel is standardised over all rows
    and steps. Give sequences of different lengths as a `RawView` of arrays; the fitted model then
    takes any length. Or pad their ends with NaN and fit with `missing="impute"`.

    Args:
        cell: `"lstm"` (Hochreiter and Schmidhuber 1997) or `"gru"` (Cho et al. 2014).
        units: Size of the hidden state. `"auto"` is 32 to 128, growing with the number of rows.
        layers: Number of stacked recurrent layers.
        bidirectional: Whether a second network reads each sequence in reverse.
        width: Number of outputs. `"auto"` is `n_components`.
    """

    accepts_raw = True
    cell: Literal["lstm", "gru"] = "lstm"
    units: PositiveInt | Auto = "auto"
    layers: PositiveInt = 1
    bidirectional: bool = False
    width: PositiveInt | Auto = "auto"

    def settle(self, view: ViewInfo) -> Self:
        """Resolve `units` and `width`."""
        unit_count = max(32, min(128, 16 * round(view.n_rows**0.5 / 24)), 2 * view.n_components)
        return resolve_auto_options(self, units=unit_count, width=view.n_components)

    def build(self, view: ViewInfo) -> "_SequenceEncoder":
        """Build an RNN for each direction, and the readout."""
        shape = view.item_shape if view.is_raw else view.shape
        if not shape:
            raise ValueError(
                f"The encoder recurrent needs the items of the raw view {view.name!r} to be arrays "
                "of shape (steps, channels) or (steps,)."
            )
        stacks = [self._build_rnn(prod(shape[1:])) for _ in range(1 + self.bidirectional)]
        readout = nn.Linear(2 * int(self.units) * len(stacks), int(self.width))
        if view.is_raw:
            return _RaggedSequenceEncoder(stacks, readout, (1, *shape[1:]))
        return _SequenceEncoder(stacks, readout, shape)

    def initialize(self, module: "_SequenceEncoder", view: ViewInfo, rows: Rows) -> None:
        """Compute the affine map from per-column scaling to per-channel standardisation.

        The rows arrive with each step scaled separately, which preserves their precision but
        distorts the shape of a sequence.
        """
        if isinstance(module, _RaggedSequenceEncoder):
            module.fit_scaling(rows.take(rows.draw(_SAMPLE_SIZE)), view.name)
            return
        statistics = rows.compute_column_statistics(view.name)
        factor = rows.scalers[view.name].factor
        counts, mean, variance, factor = (  # each (n_steps, n_channels)
            values.reshape(module.gain.shape)
            for values in (statistics.count, statistics.mean, statistics.variance, factor)
        )
        step_weights = counts / counts.sum(0).clamp_min(1)
        offset = (mean - (step_weights * mean).sum(0)) * (counts > 0)
        std = (step_weights * (variance + offset**2)).sum(0).sqrt()
        inverse_std = torch.where(std > 1e-12 * mean.abs().amax(0), 1 / std, 0)
        module.gain.copy_(torch.where(factor > 0, inverse_std / factor, 0))
        module.offset.copy_(offset * inverse_std)

    def mirror(self, module: nn.Module, view: ViewInfo, width: int) -> nn.Module:
        """Build a recurrent decoder."""
        readout = nn.Linear(int(self.units), prod(view.shape[1:]))
        return _SequenceDecoder(self._build_rnn(width), readout, view.shape[0])

    def _build_rnn(self, channel_count: int) -> nn.Module:
        rnn_type = nn.LSTM if self.cell == "lstm" else nn.GRU
        return rnn_type(channel_count, int(self.units), self.layers, batch_first=True)


class _RecurrentModule(nn.Module):
    """Keeps its RNNs in training mode, since cuDNN cannot backpropagate through one in eval mode.

    The RNNs have no dropout, so their mode does not affect their output.
    """

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for module in self.modules():
            if isinstance(module, nn.RNNBase):
                module.train()
        return self


class _SequenceEncoder(_RecurrentModule):
    """Maps sequences to codes. `stacks` holds the forward RNN and, optionally, the reverse one."""

    gain: Tensor  # (n_steps, n_channels)
    offset: Tensor

    def __init__(self, stacks: list[nn.Module], readout: nn.Linear, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.stacks, self.readout = nn.ModuleList(stacks), readout
        self.out_features = readout.out_features
        self.register_buffer("gain", torch.ones(shape[0], prod(shape[1:])))
        self.register_buffer("offset", torch.zeros_like(self.gain))

    def forward(self, rows: Tensor) -> Tensor:
        rows = rows.reshape(-1, *self.gain.shape)
        steps = torch.arange(len(self.gain), device=rows.device)[:, None]
        # An imputed entry equals its column's mean, so it is exactly 0 after scaling.
        last_step = (steps * (rows != 0).any(2, keepdim=True)).amax(1, keepdim=True)
        return self._encode_sequences(rows * self.gain + self.offset, last_step)

    def _encode_sequences(self, sequences: Tensor, last_step: Tensor) -> Tensor:
        """Encode (n_rows, n_steps, n_channels), up to each row's `last_step`, (n_rows, 1, 1)."""
        steps = torch.arange(sequences.shape[1], device=sequences.device)[:, None]
        # (n_rows, n_steps, 2): selects the last state, and averages the unpadded states.
        pooling = torch.cat([steps == last_step, (steps <= last_step) / (last_step + 1)], dim=2)
        pooled_states = []
        for direction, rnn in enumerate(self.stacks):
            if direction == 1:
                reversed_steps = (last_step - steps).clamp_min(0)
                sequences = sequences.gather(1, reversed_steps.expand_as(sequences))
            states = _compute_states(rnn, sequences)
            pooled_states.append((pooling.to(states.dtype).mT @ states).flatten(1))
        return self.readout(torch.cat(pooled_states, dim=1))


class _RaggedSequenceEncoder(_SequenceEncoder):
    """Takes a list of sequences, a `PackedSequence`, or a batch that is padded with NaN."""

    def __init__(self, stacks: list[nn.Module], readout: nn.Linear, shape: tuple[int, ...]) -> None:
        super().__init__(stacks, readout, shape)
        self.gain, self.offset = self.gain.double(), self.offset.double()  # for large offsets

    def forward(self, batch: Any) -> Tensor:
        sequences = self._pad_batch(batch)
        steps = torch.arange(sequences.shape[1], device=sequences.device)[:, None]
        last_step = (steps * ~sequences.isnan().all(2, keepdim=True)).amax(1, keepdim=True)
        scaled = sequences * self.gain + self.offset
        return self._encode_sequences(scaled.masked_fill(sequences.isnan(), 0), last_step)

    def fit_scaling(self, rows: Rows, view: str) -> None:
        """Standardize each channel over all steps of `rows`."""
        local_rows = rows.get_local_rows()
        # By sequence and channel: the number of observed steps, their mean and their variance.
        statistics = self.gain.new_zeros(len(local_rows), 3, self.gain.shape[1])
        for chunk in local_rows.iter_chunk_slices():
            batch = self._pad_batch(local_rows.read_inputs(view, chunk))
            means = batch.nanmean(1)
            variances = (batch - means[:, None]).square().nanmean(1)
            statistics[chunk] = torch.stack([(~batch.isnan()).sum(1), means, variances], dim=1)
        counts, means, variances = rows.all_gather_rows(statistics.nan_to_num()).unbind(1)
        weights = counts / counts.sum(0).clamp_min(1)
        mean = (weights * means).sum(0)
        std = (weights * (variances + (means - mean).square())).sum(0).sqrt()
        inverse_std = torch.where(std > 1e-12 * mean.abs(), 1 / std, 0)
        self.gain, self.offset = inverse_std[None], -(mean * inverse_std)[None]

    def _pad_batch(self, batch: Any) -> Tensor:
        """Convert a batch to float64 of shape (n_rows, n_steps, n_channels), padded with NaN."""
        items = unpack_sequence(batch) if isinstance(batch, PackedSequence) else batch
        items = [torch.as_tensor(item, device=self.gain.device).double() for item in items]
        channel_count = self.gain.shape[1]
        for item in items:
            if not item.ndim or not len(item) or prod(item.shape[1:]) != channel_count:
                raise ValueError(
                    f"The encoder recurrent needs sequences of shape (steps, {channel_count}) with "
                    f"one step or more, not {tuple(item.shape)}."
                )
        items = [item.reshape(len(item), channel_count) for item in items]
        return pad_sequence(items, batch_first=True, padding_value=torch.nan)


class _SequenceDecoder(_RecurrentModule):
    """Generates a sequence from a code, which is the input at every step."""

    def __init__(self, stack: nn.Module, readout: nn.Linear, step_count: int) -> None:
        super().__init__()
        self.stack, self.readout, self.step_count = stack, readout, step_count

    def forward(self, codes: Tensor) -> Tensor:
        states = _compute_states(self.stack, codes[:, None].repeat(1, self.step_count, 1))
        return self.readout(states).flatten(1)


def _compute_states(rnn: nn.Module, sequences: Tensor) -> Tensor:
    """Run `rnn` without autocast, since most CPUs have no bfloat16 LSTM kernel."""
    with torch.autocast(sequences.device.type, enabled=False):
        return rnn(sequences.to(next(rnn.parameters()).dtype))[0]
