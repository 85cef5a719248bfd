"""A block Davidson iteration: solve on a few directions of each view, then add better ones."""

from collections.abc import Mapping
from itertools import cycle, islice

import torch
from torch import Tensor

from covary.linalg.decompositions import most_components
from covary.linalg.moments import Moments
from covary.linalg.whitening import Eigendecomposition
from covary.solvers.protocols import SupportsIterativeSolve
from covary.solvers.regressions import Regression
from covary.solvers.whitening import CholeskyWhitener, EigenWhitener, Whitened

# Extra components, so that convergence does not depend on a small eigengap.
_OVERSAMPLING = 4
# A view is restarted at about this many directions, within these numbers of blocks. More directions
# save few rounds, and a round's cost grows with their cube. It keeps a third, of the best.
_MAX_DIRECTIONS, _MIN_BLOCKS, _MAX_BLOCKS = 256, 4, 16
_MAX_ROUNDS = 300
# A view may take no part in a component. Its error is then relative to this fraction of the best.
_MIN_RELATIVE_VARIANCE = 1e-4


def get_subspace_sizes(n_components: int) -> tuple[int, int]:
    """Return how many directions a round adds to a view, and at how many the view is restarted."""
    size = n_components + _OVERSAMPLING
    return size, size * min(max(_MAX_DIRECTIONS // size, _MIN_BLOCKS), _MAX_BLOCKS)


class DavidsonSubspace:
    """A few directions of each view, orthonormal in its penalty so that a ridge is unchanged."""

    def __init__(
        self,
        regressions: Mapping[str, Regression],
        loss: SupportsIterativeSolve,
        n_components: int,
        weights: Tensor,
    ) -> None:
        self.regressions, self.loss = regressions, loss
        self.n_components = n_components
        self.block_size, self.max_directions = get_subspace_sizes(n_components)
        self.directions = {view: weights.new_zeros(r.size, 0) for view, r in regressions.items()}
        self.penalized = dict(self.directions)
        self.codes = {
            view: weights.new_zeros(0, len(weights)) for view in regressions
        }  # directions × rows
        self.set_weights(weights)

    def set_weights(self, weights: Tensor) -> None:
        """Set the rows' normalized weights. A row with zero weight is held out."""
        self.weights = weights
        for codes in self.codes.values():
            codes -= (codes @ weights)[:, None]
        self.products = {
            (a, b): self.codes[a] * weights @ self.codes[b].T
            for a in self.codes
            for b in self.codes
        }

    @property
    def moments(self) -> Moments:
        """The moments of the directions' codes."""
        rows = [torch.cat([self.products[a, b] for b in self.codes], dim=1) for a in self.codes]
        joint = torch.cat(rows)
        widths = {view: len(codes) for view, codes in self.codes.items()}
        return Moments(widths, joint.new_zeros(len(joint)), joint)

    def converge(
        self, ridges: Mapping[str, float], tolerance: float, noise_count: int = 0
    ) -> float:
        """Add directions until each view's codes are their target's regression. Return the error.

        The `noise_count` slowest components are improved too, but need not converge.
        """
        for view, regression in self.regressions.items():
            regression.factorize(ridges[view], self.weights)
        start = torch.randn(len(self.weights), self.block_size, dtype=torch.float64).to(
            self.weights
        )
        for view in self.codes:
            if not len(self.codes[view]):
                self._expand_view(view, start - self.weights @ start, ridges[view], 0)
                start = self.codes[view].T if len(self.codes[view]) == self.block_size else start
        errors = dict.fromkeys(self.codes, torch.inf)
        max_blocks = self.max_directions // self.block_size
        if not all(map(len, self.codes.values())):
            return 0.0
        for view in islice(cycle(list(errors)), _MAX_ROUNDS * len(errors)):
            if len(self.codes[view]) > self.max_directions:
                self._restart_subspace(self.solve(ridges, max_blocks // 3 * self.block_size))
            solution = self.solve(ridges, self.block_size)
            codes = [(solution[v].T @ self.codes[v]).T for v in self.codes]
            target = self.loss.targets(codes)[list(errors).index(view)]
            relative_errors = self._expand_view(view, target, ridges[view], tolerance)[
                : self.n_components
            ]
            errors[view] = float(
                relative_errors.kthvalue(max(1, len(relative_errors) - noise_count)).values
            )
            if max(errors.values()) <= tolerance:
                break
        return max(errors.values())

    def solve(self, ridges: Mapping[str, float], count: int) -> dict[str, Tensor]:
        """Solve within the subspace, as coefficients on each view's directions."""
        moments = self.moments
        whitened: Whitened = (cholesky := CholeskyWhitener(moments, None, ridges))
        if not cholesky.is_well_conditioned:
            whitened = EigenWhitener(Eigendecomposition(moments), None, ridges)
        count = min(count, most_components(whitened.ranks))
        return whitened.weights(self.loss.solve(whitened, count))

    def _expand_view(self, view: str, target: Tensor, ridge: float, tolerance: float) -> Tensor:
        """Add the directions that the target's regression lacks, and return the relative errors."""
        regression, codes, covariance = (
            self.regressions[view],
            self.codes[view],
            self.products[view, view],
        )
        weights = self.weights[:, None]
        cross = codes @ (weights * target)
        coefficients = torch.linalg.solve(
            covariance.diagonal_scatter(covariance.diagonal() + ridge), cross
        )
        errors = weights * (target - (coefficients.T @ codes).T)
        shrinkage = ridge * self.directions[view] @ coefficients
        step, step_codes, penalized = regression.compute_correction(errors, shrinkage)
        gains = (errors * step_codes).sum(0) - (shrinkage * penalized).sum(0)
        explained = (coefficients * cross).sum(0)
        floor = _MIN_RELATIVE_VARIANCE * explained.max()
        relative_errors = (gains.abs() / explained.clamp_min(floor)).sqrt().nan_to_num(0, torch.inf)
        unconverged = relative_errors > tolerance / 2
        self._add_directions(
            view, step[:, unconverged], step_codes[:, unconverged], penalized[:, unconverged]
        )
        return relative_errors

    def _add_directions(
        self, view: str, directions: Tensor, codes: Tensor, penalized: Tensor
    ) -> None:
        inverse_norms = (directions * penalized).sum(0).rsqrt().nan_to_num(0, 0)
        directions, penalized = directions * inverse_norms, penalized * inverse_norms
        codes = ((codes - self.weights @ codes) * inverse_norms).T
        # The codes are long, so both passes are applied to them at once.
        mixing = torch.ones_like(inverse_norms).diag()
        removed = mixing.new_zeros(len(self.codes[view]), len(mixing))
        for _ in range(2):  # one pass is not enough if the new directions nearly lie in the span
            overlap = self.penalized[view].T @ directions
            directions = directions - self.directions[view] @ overlap
            penalized = penalized - self.penalized[view] @ overlap
            values, vectors = torch.linalg.eigh(directions.T @ penalized)
            is_independent = values > self.regressions[view].epsilon ** (2 / 3)
            coefficients = vectors[:, is_independent] * values[is_independent].rsqrt()
            directions, penalized = directions @ coefficients, penalized @ coefficients
            mixing, removed = mixing @ coefficients, (removed + overlap) @ coefficients
        codes = (mixing.T @ codes).addmm_(removed.T, self.codes[view], alpha=-1)
        self.directions[view] = torch.cat([self.directions[view], directions], dim=1)
        self.penalized[view] = torch.cat([self.penalized[view], penalized], dim=1)
        self.codes[view] = torch.cat([self.codes[view], codes])
        weighted_codes = codes * self.weights
        for other, other_codes in self.codes.items():
            border, existing = weighted_codes @ other_codes.T, self.products[view, other]
            if other == view:
                existing = torch.cat([existing, border[:, : len(existing)].T], dim=1)
            self.products[view, other] = torch.cat([existing, border])
            self.products[other, view] = self.products[view, other].T

    def _restart_subspace(self, solution: dict[str, Tensor]) -> None:
        """Keep the span of these components, and the latest directions, as LOBPCG does."""
        bases = {}
        for view, best in solution.items():
            latest = best.new_ones(len(best)).diag()[:, -2 * self.block_size :]
            bases[view] = coefficients = torch.linalg.qr(torch.cat([best, latest], dim=1)).Q
            self.directions[view] = self.directions[view] @ coefficients
            self.penalized[view] = self.penalized[view] @ coefficients
            self.codes[view] = coefficients.T @ self.codes[view]
        self.products = {(a, b): bases[a].T @ p @ bases[b] for (a, b), p in self.products.items()}
