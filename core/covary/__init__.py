"""Multi-view representation learning. Names load on first use, so importing is instant."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_HOMES = {
    "data.views": ["Views"],
    "data.raw_view": ["RawView"],
    "estimator.standalone_loss": ["as_loss"],
    "network.features": ["Features"],
    "utils.optional": ["import_optional", "MissingExtraError"],
    "utils.errors": ["Argument", "ArgumentError"],
    "utils.memory": ["require_memory"],
    "network.network": ["Columns"],
    "training.problem": ["Problem"],
    "data.rows": ["Rows"],
    "training.run": ["Run", "DivergenceError"],
    "training.stepper": ["Stepper"],
    "estimator.deep": ["DeepMethod"],
    "estimator.method": ["Method"],
    "estimator.model": ["Model", "load"],
    "estimator.streaming": ["StreamingMethod"],
    "base.dataset": ["DataSource", "Dataset"],
    "base.evaluation": ["Evaluation"],
    "experiments.evaluation": ["load_dataset", "evaluate"],
    "io.input_file": ["InputFile"],
    "io.reader": ["Reader", "AnnotatedMatrix"],
    "io.reading": ["read_views"],
    "io.writing": ["write_table"],
    "estimator.config": ["Recipe"],
    "registry": ["register", "hookimpl", "plugin_manager"],
    "inference.bootstrap": ["bootstrap"],
    "inference.cross_validation": ["cross_validate"],
    "inference.significance": ["significance"],
    "solvers.whitening": ["Whitened"],
    "base.loss": ["Batch", "Loss", "Stats"],
    "linalg.moments": ["Moments"],
    "base.parts": [
        "Encoder",
        "SharedEncoder",
        "Objective",
        "Optimizer",
        "Layout",
        "ViewInfo",
        "Result",
        "StopReason",
        "MomentLoss",
    ],
    "data.scaling": ["Scaling"],
    "reporting.page": ["report"],
    "experiments.experiment": ["Experiment"],
    "experiments.reproduce": ["reproduce"],
    "inference.retrieval": ["retrieval_scores"],
    "base.simple_objectives": ["RowObjective", "MomentObjective", "BatchObjective"],
    "base.spec": ["PerView", "Ridge", "Spec", "per_view"],
}
_HOME_OF = {name: home for home, exported in _HOMES.items() for name in exported}
_MODULES = (
    *("encoders", "objectives", "optimizers"),
    *("capabilities", "numerics", "plots", "registry", "reproduction", "specs", "testing"),
)


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"covary.{name}")
    if name in _HOME_OF:
        return getattr(import_module(f"covary.{_HOME_OF[name]}"), name)
    if name.startswith("_"):
        raise AttributeError(f"module 'covary' has no attribute {name!r}")
    kind = "methods" if name[0].isupper() else "functions"
    return import_module("covary.registry").find_class(kind, name)


def __dir__() -> list[str]:
    entries = import_module("covary.registry").entries
    plugins = [entry.path[1] for kind in ("methods", "functions") for entry in entries(kind)]
    return [*_HOME_OF, *_MODULES, *plugins]
