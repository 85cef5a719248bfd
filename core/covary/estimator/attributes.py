"""The attributes of a fitted estimator."""

from math import prod
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from covary.base.parts import StopReason
from covary.estimator.base import Estimator
from covary.estimator.summary import Summary, build_summary


class FittedAttributesMixin(Estimator):
    """The attributes of a fitted estimator."""

    @property
    def views_(self) -> list[str]:
        """The names of the training views."""
        return list(self.fitted_.schema.shapes)

    @property
    def feature_names_(self) -> dict[str, list[str | int] | None]:
        """Each view's column names, or `None` where it had none."""
        return dict(self.fitted_.schema.columns)

    @property
    def n_components_(self) -> int:
        """The number of components."""
        return next(iter(self.fitted_.components.weights.values())).shape[1]

    @property
    def correlations_(self) -> np.ndarray:
        """Each component's correlation on the training rows, as the mean over pairs of views."""
        return _to_array(self.fitted_.components.correlations)

    @property
    def heldout_correlations_(self) -> np.ndarray | None:
        """The same on rows held out, or `None` if none were."""
        verdict = self.fitted_.verdict
        return (
            None
            if verdict is None or verdict.correlations is None
            else np.array(verdict.correlations)
        )

    @property
    def weights_(self) -> dict[str, Any]:
        """By view, the weights, shape (n_features, n_components).

        For a linear model, codes = (rows − training mean) @ weights, in the columns' own units.
        The rows of a view in `row_norms_` are first rescaled to that norm. For any other model,
        these are the head's weights on the encoder's outputs.
        """
        fitted = self.fitted_
        return {
            view: self.label_matrix(fitted.weights(view), view if encoder.linear else None)
            for view, encoder in fitted.network.layout.encoders.items()
        }

    @property
    def row_norms_(self) -> dict[str, float]:
        """For each view of sparse counts, the Euclidean norm to which its rows are rescaled."""
        norms = {view: scaler.row_norm for view, scaler in self.fitted_.network.scalers.items()}
        return {view: float(norm) for view, norm in norms.items() if norm is not None}

    @property
    def selected_variables_(self) -> dict[str, list[list[str | int]]]:
        """By linear view and component, the names or indices of the columns with nonzero weights.

        The largest weight on the scaled columns comes first.
        """
        return self.fitted_.list_selected_variables()

    @property
    def loadings_(self) -> dict[str, Any]:
        """By view, the correlation of each column with the view's own codes."""
        return {view: self.label_matrix(self.fitted_.loadings(view), view) for view in self.views_}

    @property
    def ridge_(self) -> dict[str, float]:
        """By view, the ridge of the head. It is empty if the model has no head."""
        return dict(self.fitted_.ridges)

    @property
    def outliers_(self) -> np.ndarray | None:
        """For each training row, whether a robust method excluded it; `None` for other methods."""
        outliers = self.fitted_.outliers
        return None if outliers is None else _to_array(outliers)

    @property
    def history_(self) -> pd.DataFrame:
        """A row for each epoch or sweep: the loss, its terms, the held-out loss and the seconds."""
        return pd.DataFrame(self.fitted_.result.history)

    @property
    def converged_(self) -> bool | None:
        """Whether the optimizer met its test of convergence; `None` if it has none."""
        return self.fitted_.result.converged

    @property
    def interrupted_(self) -> bool:
        """Whether Ctrl-C ended the training, leaving the best model so far."""
        return self.fitted_.result.reason is StopReason.INTERRUPTED

    @property
    def encoders_(self) -> dict[str, Any]:
        """By view, the fitted torch module, which maps scaled rows to the head's input."""
        return dict(self.fitted_.network.encoders)

    @property
    def losses_(self) -> dict[str, Any]:
        """By objective's name, the fitted torch module, which holds what that term has learned."""
        return {term.name: term.loss for term in self.fitted_.network.terms}

    @property
    def device_(self) -> torch.device:
        """The device of the model's tensors."""
        return self.fitted_.device

    @property
    def n_features_in_(self) -> int:
        """The columns of the first view: those of a bare matrix."""
        return prod(next(iter((self._state or self.fitted_).schema.shapes.values())))

    @property
    def feature_names_in_(self) -> np.ndarray:
        """Their names, if they had any."""
        names = next(iter(self.feature_names_.values()))
        if not names or not all(isinstance(name, str) for name in names):
            raise AttributeError("The first view's columns had no names.")
        return np.array(names, dtype=object)

    def summary(self) -> Summary:
        """Summarize the fit, without needing the data.

        It shows the correlations, which components hold out, the ridge, the variance explained
        and the leading variables.
        """
        return build_summary(type(self).__name__, self.fitted_)

    def label_matrix(self, matrix: Tensor, view: str | None) -> Any:
        """Convert a columns × components tensor to an array, or a DataFrame if `view` has names."""
        names = self.feature_names_[view] if view is not None else None
        if names is None:
            return _to_array(matrix)
        columns = [f"component{index}" for index in range(matrix.shape[1])]
        return pd.DataFrame(_to_array(matrix), index=names, columns=columns)


def _to_array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy().copy()
