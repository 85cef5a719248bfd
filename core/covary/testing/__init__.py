"""Conformance checks for plugins. Each raises `AssertionError` and describes the failure."""

from covary.testing.experiments import check_dataset, check_evaluation
from covary.testing.models import check_encoder, check_method, check_optimizer
from covary.testing.objectives import check_objective
from covary.testing.samples import sample_views

__all__ = [
    "check_dataset",
    "check_encoder",
    "check_evaluation",
    "check_method",
    "check_objective",
    "check_optimizer",
    "sample_views",
]
