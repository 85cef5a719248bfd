"""Matrices F with FᵀF equal to the covariance of the views and of their class indicators."""

from itertools import product

import torch
from torch import Tensor

from covary import Features, Layout, Moments, require_memory
from covary.numerics import principal_axes

LABEL = "label"


def is_tall(layout: Layout) -> bool:
    """Tell whether the covariance of all features is smaller than their rows."""
    return layout.n_rows >= sum(layout.widths.values())


def check_label_block(layout: Layout) -> None:
    """Raise `ValueError` unless the labels can act as a block named `"label"`."""
    if LABEL in layout.widths:
        raise ValueError("In a supervised model, no view can be named 'label'. Rename it.")
    class_count = layout.side[LABEL]
    if not 2 <= class_count <= max((layout.n_rows or torch.inf) / 2, 2):  # `as_loss` has no rows
        raise ValueError(
            f"The labels have {class_count} classes in {layout.n_rows} rows. Give two "
            "or more classes of several rows each; pass a continuous, numeric outcome as a view."
        )


def append_label_block(features: Features, class_count: int) -> Moments:
    """Return the moments with a last block of centred class indicators, 0 for unknown labels."""
    moments, block = features.moments, _encode_indicators(features, class_count)
    weighted = features.normalized_weights[:, None] * block
    cross = block.new_zeros(len(moments.joint), class_count)
    for (view, columns), row_slice in product(moments.spans.items(), features.iter_chunk_slices()):
        cross[columns] += features.compute(view, row_slice).T @ weighted[row_slice]
    joint = torch.cat(
        [torch.cat([moments.joint, cross], dim=1), torch.cat([cross.T, block.T @ weighted], dim=1)]
    )
    return Moments({**moments.widths, LABEL: class_count}, joint.new_zeros(len(joint)), joint)


def compute_factors(features: Features, from_moments: bool, class_count: int = 0) -> list[Tensor]:
    """Compute each view's columns of F, and then the labels' if `class_count` is not 0.

    F is a root of the moments, or else the centred rows times the roots of their weights.
    """
    if from_moments:
        moments = append_label_block(features, class_count) if class_count else features.moments
        stds = moments.joint.diagonal().clamp_min(0).sqrt()
        scales = stds.reciprocal().nan_to_num(posinf=0)
        variances, axes = principal_axes(scales[:, None] * moments.joint * scales)
        return list(((axes * variances.sqrt()).T * stds).split(list(moments.widths.values()), 1))
    require_memory(
        8 * 8 * len(features) * sum(features.widths.values()),  # the rows, and those of the folds
        f"A PLS model of {len(features):,} rows with {features.widths} features",
        "Drop low-variance columns, or use fewer rows.",
        features.rows.device,
    )
    blocks = [features.materialize_view(view) for view in features.widths]
    blocks += [_encode_indicators(features, class_count)] if class_count else []
    weights = features.normalized_weights
    return [(block - weights @ block).mul_(weights.sqrt()[:, None]) for block in blocks]


def _encode_indicators(features: Features, class_count: int) -> Tensor:
    labels, weights = features.rows.side[LABEL], features.normalized_weights
    if labels.ndim > 1:
        raise ValueError(f"The labels have shape {tuple(labels.shape)}. Give one class per row.")
    block = (labels[:, None] == torch.arange(class_count, device=labels.device)).to(weights)
    frequencies = (weights @ block / (weights @ block).sum()).nan_to_num()
    return (block - frequencies) * (labels >= 0)[:, None]
