"""Fitting each view's scaler as its encoder and the option `scale` require."""

from collections.abc import Mapping
from functools import reduce

import torch

from covary.data.adaptive_scaling import detect_count_row_norm, detect_outlier_limits
from covary.data.confound_imputation import fit_confound_imputation
from covary.data.confounds import CONFOUNDS
from covary.data.rows import Rows
from covary.data.scaling import COLUMN_SCALINGS, ColumnStatistics, Scaling
from covary.estimator.config import Scale
from covary.network.network import Network

_INDEX_SAMPLE_ROWS = 256


def set_count_row_norms(network: Network, rows: Rows, scales: Mapping[str, Scale]) -> None:
    """Make the scalers of views of sparse counts normalize their rows, under `scale=True`."""
    for name, scaler in rows.scalers.items():
        is_shared = name in network.shared or name in network.shared.values()
        if scales[name] is not True or is_shared or not scaler.is_affine:
            continue
        if _select_scaling(network, rows, name, True) in COLUMN_SCALINGS:
            scaler.row_norm = detect_count_row_norm(rows, name)


def fit_view_scalers(
    network: Network, rows: Rows, scales: Mapping[str, Scale]
) -> dict[str, list[int]]:
    """Fit the scalers, and return by view any columns that are NaN in every row."""
    views = {name: view for name, view in network.layout.views.items() if not view.is_raw}
    statistics = {name: rows.compute_column_statistics(name) for name in views}
    owners = {name: (network.shared.get(name, name), view.shape) for name, view in views.items()}
    clippable: dict[str, Scaling] = {}
    for name, columns in statistics.items():
        scaler, scale = rows.scalers[name], scales[name]
        scaling = _select_scaling(network, rows, name, scale)
        scaler.fit(name, columns, scaling, bool(scale))
        # Shared weights need one map, so that equal rows of two views get equal outputs.
        if len(group := [other for other in views if owners[other] == owners[name]]) > 1:
            if any(scales[other] != scale for other in group):
                raise ValueError(f"The views {group} share an encoder, so need one value of scale.")
            mean, std = scaler.mean, scaler.spread
            pooled = reduce(ColumnStatistics.__add__, (statistics[other] for other in group))
            scaler.fit(name, pooled, scaling, bool(scale))
            scaler.mean, scaler.spread = mean, std
        elif scale and scaling in ("robust", "bounded") and scaler.is_affine:
            clippable[name] = scaling
    for name, scaling in clippable.items():  # this reads `rows.order`, which needs every scaler
        scaler = rows.scalers[name]
        scaler.limits = detect_outlier_limits(rows, name, statistics[name])
        if scaler.limits is not None:
            scaler.fit(name, rows.compute_column_statistics(name), scaling, True)
    if rows.impute and CONFOUNDS in rows.side:
        fit_confound_imputation(rows)
    return {
        name: (columns.count == 0).nonzero()[:, 0].tolist()
        for name, columns in statistics.items()
        if rows.impute and not columns.count.all()
    }


def _select_scaling(network: Network, rows: Rows, name: str, scale: Scale) -> Scaling:
    if network.input_dtypes.get(name) == torch.int64:
        sample = rows.read_unscaled(name, slice(_INDEX_SAMPLE_ROWS))
        if scale == "standard" or sample.frac().nan_to_num().any():
            raise ValueError(
                f"The encoder of the view {name!r} looks its input up in an embedding, so it needs "
                "whole numbers, and scale cannot be 'standard' for it."
            )
    if isinstance(scale, str):
        return scale
    if name in network.unscaled_views:
        return "none"
    layout = network.layout
    return (
        layout.encoders[name].scaling(layout.views[name]) if name in layout.encoders else "bounded"
    )
