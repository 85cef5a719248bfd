"""The types that define a benchmark job. A side is one library in one configuration."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pkgutil import resolve_name
from typing import Any

import numpy as np


class JobUnavailableError(Exception):
    """The job needs a data set or hardware that this machine lacks."""


@dataclass(frozen=True)
class JobData:
    """The input of every side of a job.

    Attributes:
        train: The views to fit, each of shape (n_samples, n_features).
        test: The views whose codes are scored.
        tune: The views on which hyperparameters are selected.
        labels: Class labels, by split name.
        confounds: Confound matrices, by split name.
    """

    train: list[np.ndarray]
    test: list[np.ndarray]
    tune: list[np.ndarray] = field(default_factory=list)
    labels: dict[str, np.ndarray] = field(default_factory=dict)
    confounds: dict[str, np.ndarray] = field(default_factory=dict)


@dataclass(frozen=True)
class Measurement:
    """The result of one call of a side.

    Attributes:
        seconds: The duration of the timed section.
        codes: The codes of each view of `JobData.test`.
        flops: The operation count of the matrix products that the method requires.
        note: Text that is printed beside the figures.
    """

    seconds: float
    codes: list[np.ndarray]
    flops: float = 0
    note: str = ""


type SideFunction = Callable[[JobData], Measurement]


class Peer:
    """A reference to a function of `benchmarks.peers`, which imports only where cca-zoo does.

    Args:
        function_name: The module and the function, such as `"shallow:time_fit"`.
        **arguments: The function's keyword arguments.
    """

    def __init__(self, function_name: str, **arguments: Any) -> None:
        self.function_name = function_name
        self.arguments = arguments

    def import_function(self) -> SideFunction:
        """Import the function and bind its arguments."""
        return partial(resolve_name(f"benchmarks.peers.{self.function_name}"), **self.arguments)


type Side = SideFunction | Peer


@dataclass(frozen=True)
class Job:
    """One problem, as covary and as cca-zoo solve it.

    Attributes:
        title: A one-line description.
        target_speedup: The intended ratio of the fastest peer's time to covary's.
        load_data: Builds the data from a scale in (0, 1].
        covary: covary's side.
        peers: Each configuration of cca-zoo that may be its fastest, by label.
        compute_quality: Scores the test codes. Higher is better.
        dtype: The type in which the machine's peak FLOP/s is measured.
        sufficient_quality: Qualities at or above this value count as equal.
        peer_library: The library of `peers`, if it is not cca-zoo.
    """

    title: str
    target_speedup: float
    load_data: Callable[[float], JobData]
    covary: Side
    peers: dict[str, Peer]
    compute_quality: Callable[[list[np.ndarray], JobData], float]
    dtype: str = "float64"
    sufficient_quality: float = np.inf
    peer_library: str = "cca-zoo"
