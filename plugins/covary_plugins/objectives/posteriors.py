"""Gaussian posteriors over codes, and the networks that give those of private codes."""

from copy import deepcopy
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from covary import ViewInfo
from covary_plugins.objectives.decoders import build_small_network

type PrivateEncoder = Literal["auto"] | nn.Module

# Start with a small variance: if early samples were mostly noise, decoders would ignore them.
_LOG_VARIANCE_OFFSET = -4.0


class Posterior(NamedTuple):
    """A normal distribution with independent components, for each row."""

    mean: Tensor
    log_variance: Tensor

    @classmethod
    def from_outputs(cls, outputs: Tensor) -> "Posterior":
        """Split a network's outputs into means and, up to a constant, log-variances."""
        outputs = outputs.to(torch.promote_types(outputs.dtype, torch.float32))
        mean, log_variance = outputs.chunk(2, dim=1)
        return cls(mean, log_variance + _LOG_VARIANCE_OFFSET)

    def compute_kl_divergence(self) -> Tensor:
        """Compute each row's KL(q ‖ N(0, I))."""
        mean, log_variance = self.mean.double(), self.log_variance.double()
        return (mean.square() + log_variance.expm1() - log_variance).sum(1) / 2

    def sample(self, stochastic: bool) -> Tensor:
        """Return samples × rows × width: one random sample, or the two sigma points μ ± σ."""
        std = (self.log_variance / 2).exp()
        deviations = torch.randn_like(std)[None] * std if stochastic else torch.stack([std, -std])
        return self.mean + deviations


def build_private_encoder(
    choice: PrivateEncoder, view: ViewInfo, width: int, linear: bool
) -> nn.Module:
    """Build a module from a view's scaled rows to `width` means and `width` log-variances."""
    if not isinstance(choice, nn.Module):
        return nn.Sequential(nn.Flatten(), build_small_network(view.n_columns, 2 * width, linear))
    module = deepcopy(choice).to("cpu", torch.float32).eval()
    requirement = (
        f"The private encoder of the view {view.name!r} must map rows of shape {view.shape} to "
        f"{width} means and {width} log-variances"
    )
    try:
        with torch.no_grad():
            shape = tuple(module(torch.zeros(2, *view.shape)).shape)
    except (RuntimeError, ValueError, TypeError, IndexError, AttributeError) as error:
        raise ValueError(f"{requirement}, but failed: {error}") from error
    if shape != (2, 2 * width):
        raise ValueError(f"{requirement}, but two rows gave {shape}. Change its last layer.")
    return module
