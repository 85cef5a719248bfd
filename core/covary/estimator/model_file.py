"""The model file's schema. Each key is written out here, so renaming code cannot change a file."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from os import PathLike
from typing import Any

import torch

from covary.base.codec import Packer, Unpacker
from covary.base.parts import Encoder, Result, StopReason, ViewInfo
from covary.data.confounds import ConfoundEncoder
from covary.data.overlap import TrainingFingerprint
from covary.data.views import Schema
from covary.estimator.fitted_state import FittedState, SufficientStatistics
from covary.estimator.migrations import migrate_from_version_1
from covary.estimator.verdict import Verdict
from covary.linalg.moments import Moments
from covary.network.network import Network, restore_state
from covary.network.residualization import ConfoundRegression
from covary.serialization import container
from covary.solvers.components import Components
from covary.utils.device import fork_seeded_rng


@dataclass(frozen=True)
class _Record:
    """A class's stored form: its attribute for each key, and the record of any nested value."""

    cls: type
    attributes: Mapping[str, str]
    nested: Mapping[str, "_Record"] | None = None

    def to_stored(self, value: Any) -> dict[str, Any]:
        stored = {key: getattr(value, attribute) for key, attribute in self.attributes.items()}
        for key, record in (self.nested or {}).items():
            if (inner := stored.pop(key)) is not None:
                stored[key] = record.to_stored(inner)
        return stored

    def from_stored(self, stored: Mapping[str, Any]) -> Any:
        nested = self.nested or {}
        values = {k: nested[k].from_stored(v) if k in nested else v for k, v in stored.items()}
        return self.cls(**{self.attributes[key]: value for key, value in values.items()})


def _define_record(cls: type, /, nested: Any = None, **attributes: str) -> _Record:
    return _Record(cls, attributes, nested)


_SCHEMA = _define_record(
    Schema,
    {"confounds": _define_record(ConfoundEncoder, names="names", categories="categories")},
    shapes="shapes",
    columns="columns",
    vectors="vectors",
    confounds="confounds",
    is_pair="is_pair",
)
_COMPONENTS = _define_record(
    Components,
    {
        "confounding": _define_record(
            ConfoundRegression,
            centre="mean",
            slopes="coefficients",
            classes="classes",
            feature_means="feature_means",
        )
    },
    weights="weights",
    biases="biases",
    covariance="covariance",
    cross="cross",
    correlations="correlations",
    confounding="confound_regression",
)
_VIEW = _define_record(
    ViewInfo,
    name="name",
    shape="shape",
    n_rows="n_rows",
    n_components="n_components",
    trained="trained",
    is_integer="is_integer",
    item_shape="item_shape",
)
_MOMENTS = _define_record(
    Moments, widths="widths", joint_mean="joint_mean", joint="joint", count="count"
)
_STATISTICS = _define_record(
    SufficientStatistics,
    {"moments": _MOMENTS},
    n_rows="n_rows",
    moments="moments",
    unit_count="unit_count",
    rounding_variances="rounding_variances",
    is_weighted="is_weighted",
)
_VERDICT = _define_record(
    Verdict,
    holds="holds",
    source="source",
    unit_count="unit_count",
    unit_kind="unit_kind",
    correlations="correlations",
    pair_correlations="pair_correlations",
    label_correlations="label_correlations",
    joint_z_scores="joint_z_scores",
)
_RESULT = _define_record(Result, reason="message", history="history", converged="converged")
# The network's module lists, by their prefix in the file. A plugin's own keys follow the index.
_MODULE_LISTS = {
    "scaler_list": "scaler_list",
    "encoder_list": "encoder_list",
    "loss_list": "loss_list",
}
_SCALER_BUFFERS = {
    "shift": "shift",
    "factor": "factor",
    "mean": "mean",
    "spread": "spread",
    "row_norm": "row_norm",
    "limits": "limits",
    "confound_coefficients": "confound_coefficients",
}


@dataclass(frozen=True)
class ModelFile:
    """The content of a model file.

    Attributes:
        method: The estimator's class, or `None` for `Model`.
        params: Its constructor arguments.
        output_container: The value given to `set_output`, if any.
        fitted: The fitted state. Its `statistics` are stored if they are set.
    """

    method: type | None
    params: dict[str, Any]
    output_container: str | None
    fitted: FittedState


def write_model_file(content: ModelFile, path: str | PathLike[str]) -> None:
    """Write a model file atomically."""
    fitted, packer = content.fitted, Packer()
    network, statistics = fitted.network, fitted.statistics
    state = network.state_dict()
    header: dict[str, Any] = {
        "method": content.method,
        "params": content.params,
        "container": content.output_container,
        "schema": _SCHEMA.to_stored(fitted.schema),
        "network": {_rename_state_key(key, to_file=True): value for key, value in state.items()},
        "components": _COMPONENTS.to_stored(fitted.components),
        "ridges": fitted.ridges,
        "missing": fitted.missing,
        "result": _RESULT.to_stored(fitted.result),
        "verdict": fitted.verdict and _VERDICT.to_stored(fitted.verdict),
        "is_weighted": fitted.is_weighted,
        "covariance_error": fitted.covariance_error,
        "unobserved_columns": fitted.unobserved_columns,
        "row_hashes": fitted.fingerprint and torch.from_numpy(fitted.fingerprint.hashes.view("i8")),
        "sums": statistics and _STATISTICS.to_stored(statistics),
    }
    if fitted.outliers is not None:
        header["outliers"] = fitted.outliers
    # Parts list every option, so that later changes of the defaults cannot change the model.
    parts = {
        "views": {name: _VIEW.to_stored(view) for name, view in network.layout.views.items()},
        "encoders": network.layout.encoders,
        "objectives": network.objectives,
        "side": network.layout.side,
        "flexible": network.layout.flexible,
        "shared": network.shared,
        "widths": network.layout.widths,
    }
    packed = packer.pack(header) | {"blueprint": packer.pack(parts, complete=True)}
    container.write(path, "model", packed, packer.tensors)


def read_model_file(
    path: str | PathLike[str], custom: Iterable[Any], device: torch.device
) -> ModelFile:
    """Read a model file onto a device. `custom` supplies the user's own classes and modules."""
    packed, tensors = container.read(path, "model")
    tensors = {name: tensor.to(device) for name, tensor in tensors.items()}
    with fork_seeded_rng(0, device):  # building modules draws random numbers
        header = Unpacker(tensors, custom).unpack(packed)
        if "verdict" not in header:
            migrate_from_version_1(header)
        parts = header["blueprint"]
        network = Network(
            {name: _VIEW.from_stored(view) for name, view in parts["views"].items()},
            {name: Encoder.parse(encoder) for name, encoder in parts["encoders"].items()},
            parts["objectives"],
            parts["side"],
            parts["flexible"],
            shared=parts.get("shared"),
            widths=parts.get("widths"),
        )
    state = {_rename_state_key(k, to_file=False): v for k, v in header["network"].items()}
    restore_state(network.to(device).eval(), state)
    result, sums, hashes = (
        _RESULT.from_stored(header["result"]),
        header["sums"],
        header["row_hashes"],
    )
    if result.message in StopReason:
        result.reason = StopReason(result.message)
    fitted = FittedState(
        _SCHEMA.from_stored(header["schema"]),
        network,
        _COMPONENTS.from_stored(header["components"]),
        header["ridges"],
        header["missing"],
        result,
        sums and _STATISTICS.from_stored(sums),
        header.get("outliers"),
        header["is_weighted"],
        header["covariance_error"],
        header["unobserved_columns"],
        None if hashes is None else TrainingFingerprint(hashes.cpu().numpy().view("u8")),
        header["verdict"] and _VERDICT.from_stored(header["verdict"]),
    )
    return ModelFile(header["method"], header["params"], header["container"], fitted)


def _rename_state_key(key: str, to_file: bool) -> str:
    lists, buffers = (
        {new: old for old, new in names.items()} if to_file else names
        for names in (_MODULE_LISTS, _SCALER_BUFFERS)
    )
    prefix, index, name = key.split(".", 2)
    is_scaler = (lists[prefix] if to_file else prefix) == "scaler_list"
    return f"{lists[prefix]}.{index}.{buffers[name] if is_scaler else name}"
