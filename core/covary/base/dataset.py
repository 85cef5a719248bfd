"""Data sets with fixed splits."""

from abc import abstractmethod
from dataclasses import dataclass

from covary.base.spec import Spec
from covary.data.views import Views


@dataclass(frozen=True)
class Dataset:
    """The training, tuning and test splits of a data set.

    Attributes:
        train: The rows that models are fitted on.
        tune: The rows that hyperparameters are selected on.
        test: The rows that scores are reported on.
        n_components: The number of components that the data set's protocol uses.
        evaluations: The names of the default evaluations.
        lookup: Extra rows of the first view, such as a whole vocabulary. Evaluations select from
            them by a side column, and no model is fitted on them.
        evaluation_train: The rows that evaluations train their classifiers on, if the protocol
            keeps them apart from `train`. No model is fitted on them.
    """

    train: Views
    tune: Views
    test: Views
    n_components: int
    evaluations: tuple[str, ...] = ()
    lookup: Views | None = None
    evaluation_train: Views | None = None

    @property
    def tuning(self) -> bool:
        """Whether `test` has been replaced by `tune`, as it is during model selection.

        An evaluation that has its own test items must not score them while this is true.
        """
        return self.test is self.tune


class DataSource(Spec):
    """Base class of data set plugins. Declare the options as fields, and implement `load`."""

    kind = "datasets"

    @abstractmethod
    def load(self) -> Dataset:
        """Load the data set.

        Returns:
            The splits. Equal options must give equal rows.
        """
