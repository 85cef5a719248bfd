"""A penalty on encoders that lose rank."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from covary import Batch, Layout, Loss, Objective, Stats
from covary.numerics import whiten
from covary_plugins.objectives.covariance import compute_moments

# Corr(X, A) has no gradient, and only decides the sign of the difference. Once a view is this many
# times as wide as its codes, that sign is certain, and whitening it would dominate the cost.
_MAX_WIDTH_RATIO = 4


class NoiseRegularisation(Objective):
    """Penalises encoders that lose rank, by comparing their outputs on data and on noise.

    The loss is Σ_views |Corr(f(X), f(A)) − Corr(X, A)|, with A standard normal noise of the shape
    of X.

    NR-DCCA's term (He, Du, Xu and Ma 2024), to be added to `cca`; on its own it learns nothing.
    Corr is the root of the sum of squared canonical correlations, which is invariant under
    full-rank linear maps. For a view over four times as wide as its codes, Corr(X, A) is taken as
    its root mean square at full rank, min(columns, N − 1)/√(N − 1).

    The noise passes through the encoders in evaluation mode, without dropout or batch-norm updates.

    The term does not stop `cca` from losing a shared direction early in training, so minibatch
    training starts with a warm-up on `infonce`. `optimizer={"warmup": None}` is the paper's method.
    """

    min_views = 1
    default_warmup = "infonce"

    def check(self, layout: Layout) -> None:
        """Raise `ValueError` if the encoder modules are not available."""
        super().check(layout)
        if any(isinstance(module, nn.Identity) for module in layout.modules.values()):
            raise ValueError(
                "noise_regularisation runs the encoders on noise. Pass encoders= to as_loss."
            )
        if raw_views := [name for name, view in layout.views.items() if view.is_raw]:
            raise ValueError(
                f"noise_regularisation needs numeric rows, and {raw_views[0]!r} is a raw view."
            )

    def build(self, layout: Layout) -> Loss:
        """Build the loss module for `layout`."""
        return _NoiseInvarianceLoss(layout)


class _NoiseInvarianceLoss(Loss):
    """Runs each encoder on fresh noise for every batch."""

    splittable = False  # chance correlations depend on the size of the batch

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.encoders = layout.modules  # in a plain dict, so that they are saved only once
        self.min_rows = max(layout.widths.values()) + 1

    def statistics(self, batch: Batch) -> Stats:
        differences, degrees_of_freedom = {}, len(batch) - 1
        for view, encoder in self.encoders.items():
            rows, codes = batch.inputs[view], batch.codes[view]
            dtype = next(encoder.parameters(), batch.outputs[view]).dtype
            noise, column_count = torch.randn_like(rows, dtype=dtype), rows[0].numel()
            input_correlation: Tensor | float = (
                min(column_count, degrees_of_freedom) / degrees_of_freedom**0.5
            )
            if column_count <= _MAX_WIDTH_RATIO * codes.shape[1]:
                input_correlation = _compute_correlation_norm(rows, noise)
            with _use_eval_mode(encoder):
                differences[view] = (
                    _compute_correlation_norm(codes, encoder(noise)) - input_correlation
                ).abs()
        return differences


def _compute_correlation_norm(left: Tensor, right: Tensor) -> Tensor:
    """Compute the root of the sum of the squared canonical correlations."""
    views = {"left": left.flatten(1).double(), "right": right.flatten(1).double()}
    return whiten(compute_moments(views), dict.fromkeys(views, "auto")).covariance(*views).norm()


@contextmanager
def _use_eval_mode(encoder: nn.Module) -> Iterator[None]:
    """Put the encoder in evaluation mode, and restore each submodule's mode on exit."""
    modes = {module: module.training for module in encoder.modules()}
    # cuDNN cannot backpropagate through an RNN in evaluation mode, so only disable its dropout.
    rnn_dropout = {module: module.dropout for module in modes if isinstance(module, nn.RNNBase)}
    encoder.eval()
    for rnn in rnn_dropout:
        rnn.train().dropout = 0.0
    try:
        yield
    finally:
        for rnn, dropout in rnn_dropout.items():
            rnn.dropout = dropout
        for module, mode in modes.items():
            module.training = mode
