"""The closed-form solution."""

from covary.base.parts import Optimizer, Result
from covary.solvers.protocols import SupportsClosedForm, SupportsProjection
from covary.training.problem import Problem


class Exact(Optimizer):
    """Solves an objective that has a closed form or a solver of its own, on fixed encoders."""

    trains = False
    requires = (SupportsClosedForm, SupportsProjection)

    def run(self, problem: Problem) -> Result:
        """Fit the head."""
        return problem.solve(problem.terms[0].loss)
