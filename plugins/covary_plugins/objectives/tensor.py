"""The correlation of all views at once."""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import pad

from covary import Batch, Layout, Loss, Moments, Objective, Stats, Whitened, per_view
from covary.capabilities import Factors, Iterate
from covary.numerics import leading_singular_vectors, whiteners
from covary.specs import PerView, Ridge
from covary_plugins.objectives.cp import Deflation, initialize_by_pruning, run_als_sweep
from covary_plugins.objectives.moment_tensor import (
    DenseContraction,
    build_contraction,
    build_streaming_contraction,
    compute_moment_tensor,
)

# Training forms and decomposes the codes' tensor at every step: at this size, for about a second.
_MAX_TRAINED_ENTRIES = 2**22


class TensorCorrelation(Objective):
    """Maximises the higher-order correlation of all views at once.

    The components are the rank-r CP decomposition of 𝓜 = mean(x₁ ∘ … ∘ x_M) ×₁ C̃₁₁^-½ … ×_M
    C̃_MM^-½.

    Luo, Tao, Ramamohanarao, Xu and Wen 2015, with C̃ₘₘ = Cₘₘ + rI. The optimizer `als` finds it
    without forming 𝓜, unless that is cheaper.

    For trained encoders the loss is minus the sum of the top `n_components` singular values of 𝓜
    unfolded along a view, as the mean over views. That is the sum of the CP weights where the
    factors are orthogonal, and the loss `cca` for two views.

    Args:
        ridge: Added to the diagonal of each view's 1/N covariance. `"auto"` is selected on held-out
            rows in a closed-form fit, and is 1e-6 of the mean variance during training.
        solver: `"joint"` fits all components at once by least squares. `"power"` finds them one by
            one with the higher-order power method, each on the residual tensor.
    """

    ridge: PerView[Ridge] = "auto"
    solver: Literal["joint", "power"] = "joint"

    def build(self, layout: Layout) -> Loss:
        """Build the loss module for `layout`."""
        ridges = per_view(self.ridge, list(layout.widths), "ridge")
        return _TensorCorrelationLoss(layout, ridges, self.solver)


class _TensorCorrelationLoss(Loss):
    """Trains on the unfoldings' singular values, and solves by CP decomposition."""

    def __init__(self, layout: Layout, ridges: dict[str, Ridge], solver: str) -> None:
        super().__init__()
        self.ridges, self.solver = ridges, solver
        self.widths, self.n_components = layout.widths, layout.n_components
        self.min_rows = max(self.widths.values()) + 1  # fewer rows give a singular covariance
        self.ridge_grid = _build_ridge_grid(layout)

    def statistics(self, batch: Batch) -> Stats:
        # Checked here and not in `check`, because as a head the objective accepts any width.
        entry_count = prod(width + 1 for width in self.widths.values())
        if entry_count > _MAX_TRAINED_ENTRIES:
            raise ValueError(
                f"Training on the objective tensor forms the tensor of the codes, and widths "
                f"{self.widths} give it {entry_count:,} entries, above the limit of "
                f"{_MAX_TRAINED_ENTRIES:,}. Use narrower codes, or train on 'maxvar' with "
                "head='tensor'."
            )
        # Appending a 1 to each code makes the tensor include the lower moments for centring.
        rows = [pad(codes, (0, 1), value=1.0) for codes in batch.codes.values()]
        row_weights = rows[0].new_full((len(batch),), 1 / len(batch))
        return Moments.statistics(batch.codes) | {
            "tensor": compute_moment_tensor(rows, row_weights)
        }

    def value(self, stats: Stats) -> Tensor:
        moments, tensor = Moments.from_statistics(stats, self.widths), stats["tensor"]
        for view, whitener in whiteners(moments, self.ridges).items():
            affine = torch.cat([whitener, -moments.mean(view)[None] @ whitener])
            tensor = tensor.movedim(0, -1) @ affine
        unfoldings = (tensor.movedim(axis, 0).flatten(1) for axis in range(tensor.ndim))
        nuclear_norms = [
            torch.linalg.svdvals(matrix)[: self.n_components].sum() for matrix in unfoldings
        ]
        return -torch.stack(nuclear_norms).mean()

    def alternate(self, whitened: Whitened, n_components: int, iterate: Iterate) -> Factors:
        if len(whitened.views) == 2:  # any rotation is a CP of a matrix; CCA's is the SVD
            cross = whitened.covariance(*whitened.views)
            return list(leading_singular_vectors(cross, n_components, whitened.approximate))
        rows, row_weights = whitened.rows()
        approximate = exact = build_contraction(rows, row_weights)
        if not (whitened.is_held or whitened.approximate):
            exact = build_streaming_contraction(whitened)
            approximate = exact if isinstance(exact, DenseContraction) else approximate

        def optimize(
            sweep: Callable[..., tuple[Factors, float]],
            term_count: int,
            initialize: Callable[[int], Factors] = whitened.random_factors,
        ) -> Factors:
            finish = None if exact is approximate else partial(sweep, exact)
            return iterate(
                lambda _: initialize(term_count), partial(sweep, approximate), True, finish
            )

        if self.solver == "joint" and whitened.approximate:
            factors = optimize(run_als_sweep, n_components)
        elif self.solver == "joint":
            initialize = partial(initialize_by_pruning, approximate, whitened.random_factors)
            factors = optimize(run_als_sweep, n_components, initialize)
        else:
            deflation = Deflation([view.new_zeros(view.shape[1], 0) for view in rows])
            for _ in range(n_components):
                deflation.subtract_term(exact, optimize(deflation.sweep, 1))
            factors = deflation.factors
        codes = torch.stack([view @ factor for view, factor in zip(rows, factors, strict=True)])
        return [
            factor * sign
            for factor, sign in zip(factors, _choose_signs(codes, row_weights), strict=True)
        ]

    def merit(self, codes: Sequence[Tensor], row_weights: Tensor) -> Tensor:
        """Compute mean(z₁ ⋯ z_M) divided by its Hölder bound: Pearson's r for two views.

        The raw mean is unbounded, and would favour codes that concentrate on a few rows.
        """
        stacked, order = torch.stack(list(codes)), len(codes)
        bound = (row_weights @ stacked.abs().pow(order)).pow(1 / order).prod(0)
        return (row_weights @ stacked.prod(0) / bound).nan_to_num(0, 0, 0)


def _build_ridge_grid(layout: Layout) -> list[float]:
    """Return multiples of a view's mean eigenvalue, in descending order so ties pick the largest.

    Whitening amplifies low-variance directions, which single rows dominate, and the product raises
    those rows to the power of the view count. So with more than two views the minimum ridge grows
    with that count.
    """
    view_count = len(layout.widths)
    if view_count == 2:
        return [10.0**power for power in range(3, -4, -1)]
    # Most of a kernel's eigenvalues are nearly zero, so their mean is far below those that matter.
    linear = all(encoder.linear for encoder in layout.encoders.values())
    min_ridge = (view_count - 1) ** 2 / 2
    return [min_ridge * multiple for multiple in ((9, 3, 1) if linear else (100, 10, 1))]


def _choose_signs(codes: Tensor, row_weights: Tensor) -> Tensor:
    """Choose a sign per view and component; flipping any two views leaves a CP term unchanged.

    The signs make the views correlate positively, subject to a positive mean product.
    """
    std = (row_weights @ codes.square()).sqrt()
    standardized = (codes / std[:, None]).nan_to_num(0, 0, 0).permute(2, 0, 1)
    loadings = torch.linalg.eigh(standardized * row_weights @ standardized.mT)[1][..., -1].T
    signs = torch.where(loadings < 0, -1, 1)
    negative = (row_weights @ codes.prod(0)) * signs.prod(0) < 0
    # An odd product changes sign if all views flip. For an even one, flip the least correlated.
    flipped = torch.ones_like(signs, dtype=torch.bool)
    if len(codes) % 2 == 0:
        flipped = torch.arange(len(codes), device=codes.device)[:, None] == loadings.abs().argmin(0)
    return torch.where(negative & flipped, -signs, signs)
