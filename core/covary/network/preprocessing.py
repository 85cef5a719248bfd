"""Preprocessing steps between the input rows and the solver."""

from collections.abc import Iterable

from torch import Tensor

from covary.network.features import Features
from covary.network.residualization import ConfoundRegression, regress_on_confounds


class Preprocessor:
    """A mixin for a loss that preprocesses the data. Override the stages that it needs."""

    def select_rows(self, features: Features) -> Tensor:
        """Return a boolean mask of the training rows to keep, shape (n_rows,).

        The fit then starts again on those rows, with new scalers and a new loss, and records the
        others in `outliers_`.
        """
        raise NotImplementedError

    def impute(self, view: str, rows: Tensor) -> Tensor:
        """Fill in the NaN of flat, scaled float64 rows, in place of the column means.

        It is called once the loss is fitted, for views with the `identity` encoder. A row may be
        all NaN.
        """
        raise NotImplementedError

    def residualize(self, features: Features) -> tuple[ConfoundRegression, Features]:
        """Fit a regression of the features on the confounds, and return it with the residuals.

        It is called for each fold and for all rows. The head is fitted to the residuals, and the
        regression is then removed from every code.
        """
        raise NotImplementedError


class Residualizer(Preprocessor):
    """Removes the side column `confounds` by least squares."""

    def residualize(self, features: Features) -> tuple[ConfoundRegression, Features]:
        """Regress the features on the confounds."""
        return regress_on_confounds(features)


def find_preprocessors(candidates: Iterable[object], stage: str) -> list[Preprocessor]:
    """Return the candidates that implement the `Preprocessor` method named `stage`."""
    return [
        candidate
        for candidate in candidates
        if isinstance(candidate, Preprocessor)
        and getattr(type(candidate), stage) is not getattr(Preprocessor, stage)
    ]
