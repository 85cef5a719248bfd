"""The types that the methods of a `covary.Experiment` subclass receive."""

from covary.experiments.records import Record, Result
from covary.experiments.trial import Trial

__all__ = ["Record", "Result", "Trial"]
