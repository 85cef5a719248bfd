"""The base of presets that need only the covariance of the columns."""

from typing import Any, Self

from covary.data.views import Schema, to_views
from covary.estimator.config import get_join_mode
from covary.estimator.incremental import IncrementalState
from covary.estimator.method import Method


class StreamingMethod(Method):
    """A preset of `identity` encoders and an objective of second moments. It has `partial_fit`."""

    def partial_fit(self, views: Any, y: Any = None, *, sample_weight: Any = None) -> Self:
        """Add rows. The result is that of one `fit` on all the rows so far.

        No rows are held out, so the summary has no verdict. While there are too few rows to do
        without a ridge, `ridge="auto"` is n_features / n_samples times a view's mean eigenvalue.

        Args:
            views: As in `fit`, with every view.
            y: As in `fit`.
            sample_weight: A weight for each row, shape (n_samples,).

        Returns:
            This estimator.

        Raises:
            ValueError: If an earlier `fit` kept no moments to continue from.
        """
        views, state = to_views(views, y, get_join_mode(self.missing)), self._state
        statistics = None if state is None else state.statistics
        if state is not None and statistics is None and not isinstance(state, IncrementalState):
            raise ValueError(
                "This model kept no running sums: it was saved after fit, imputed values, "
                "rescaled sparse counts, or has more columns than rows. Use partial_fit from "
                "the first rows on."
            )
        schema = Schema.from_views(views) if state is None else state.schema
        views = schema.align_to_schema(views, type(self).__name__)
        parts = state.parts if isinstance(state, IncrementalState) else ()
        state = IncrementalState(self.recipe(list(schema.shapes)), schema, statistics, parts)
        self._state = state.add_rows(views, sample_weight)
        return self
