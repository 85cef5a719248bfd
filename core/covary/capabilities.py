"""Optional interfaces of losses and encoder modules. A class gains one by having its methods."""

from covary.base.capabilities import (
    KernelFeatureMap,
    SupportsComponentScore,
    SupportsDecoding,
    SupportsNOI,
    SupportsPosterior,
)
from covary.network.preprocessing import Preprocessor, Residualizer
from covary.solvers.protocols import (
    Iterate,
    Projection,
    SupportsALS,
    SupportsClosedForm,
    SupportsIterativeSolve,
    SupportsProjection,
)
from covary.solvers.selection import Split
from covary.solvers.whitening import Factors

__all__ = [
    "Factors",
    "Iterate",
    "KernelFeatureMap",
    "Preprocessor",
    "Projection",
    "Residualizer",
    "Split",
    "SupportsALS",
    "SupportsClosedForm",
    "SupportsComponentScore",
    "SupportsDecoding",
    "SupportsIterativeSolve",
    "SupportsNOI",
    "SupportsPosterior",
    "SupportsProjection",
]
