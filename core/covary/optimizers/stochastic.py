"""Gradient steps on the objective of each minibatch."""

from covary.optimizers.minibatch import Minibatch
from covary.training.problem import Problem


class Stochastic(Minibatch):
    """Gradient descent on the objective of each large minibatch (Wang et al., section 2.2).

    `batch_size="auto"` is 500 rows, or five per dimension of the widest code if that is more,
    because a batch has to estimate the codes' covariances.
    """

    def get_default_batch_size(self, problem: Problem) -> int:
        """Return a batch size large enough to estimate the codes' covariances."""
        return max(500, 5 * max(term.loss.min_rows for term in problem.terms))
