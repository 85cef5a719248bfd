"""The matrices of linear encoders, for objectives that are written in terms of them."""

import torch
from torch import Tensor

from covary import Layout


def check_linear_encoders(layout: Layout, objective_name: str, alternative: str) -> None:
    """Raise `ValueError`, suggesting `alternative`, if any encoder is nonlinear."""
    for view, encoder in layout.encoders.items():
        if not encoder.linear:
            raise ValueError(
                f"The objective {objective_name} needs linear encoders, and that of the view "
                f"{view!r} is {encoder.label()}. Use 'nonnegative' or 'linear', or {alternative}."
            )


def extract_affine_map(layout: Layout, view: str, reference: Tensor) -> tuple[Tensor, Tensor]:
    """Return U and b of the view's encoder x ↦ xU + b, in float64 on `reference`'s device.

    U is computed as the module's Jacobian, so any parametrisation works. That takes one input row
    per output, instead of one per column.
    """
    module, info = layout.modules[view], layout.views[view]
    dtype = next(module.parameters(), reference).dtype
    origin = reference.new_zeros(layout.widths[view], *info.shape, dtype=dtype).requires_grad_()
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad(), torch.autocast(reference.device.type, enabled=False):
        offsets = module(origin).flatten(1)
        (jacobian,) = torch.autograd.grad(offsets.trace(), origin, create_graph=create_graph)
    return jacobian.flatten(1).T.double(), offsets[0].double()
