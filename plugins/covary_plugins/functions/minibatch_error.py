"""The error of a minibatch estimate of the CCA problem (Wang et al. 2016, Appendix A)."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import pandas as pd
import torch
from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor

from covary import Method
from covary.specs import NonNegative, PerView, Spec, per_view, validate_options

_MIN_ROWS = 3  # With two rows, every correlation is ±1.
# An eigenvalue below this * n_features * the largest eigenvalue is float64 rounding error.
_SINGULAR_TOLERANCE = 1e-15


class _Options(Spec):
    batch_sizes: list[PositiveInt] = Field(min_length=1)
    ridge: PerView[NonNegative] | None
    n_draws: int = Field(ge=2)
    random_state: NonNegativeInt

    @classmethod
    def label(cls) -> str:
        return "minibatch_error"


def minibatch_error(
    model: Method,
    views: Any,
    batch_sizes: Iterable[int],
    *,
    ridge: PerView[float] | None = None,
    n_draws: int = 100,
    random_state: int = 0,
) -> pd.DataFrame:
    """Measure E‖Â⁻¹B̂ − A⁻¹B‖ for each batch size, and compute Theorem 1's bound on it.

    A⁻¹B has the blocks Σ_ff⁻¹Σ_fg and Σ_gg⁻¹Σ_gf of the encoders' outputs f and g, and its
    eigenvalues are ± the canonical correlations. The measurement follows the theorem's
    assumptions: the outputs are centred once on all given rows, and the three covariances come
    from three independent batches, sampled with replacement. The theorem's constant B is the
    largest squared norm of a centred output.

    Args:
        model: A fitted model.
        views: Two of its views that have encoders. Their rows represent the training set.
        batch_sizes: The batch sizes n to measure.
        ridge: The value r that is added to the diagonal of each view's covariance. `None` uses
            the model's `ridge_`, or 0 if it has none.
        n_draws: The number of samples to average for each batch size.
        random_state: The seed of the samples.

    Returns:
        A DataFrame indexed by batch size. `error` is the mean over samples, and `standard_error`
        is the standard error of that mean. `bound` is equation 15, where each view's γ is the
        smallest eigenvalue of any of its sampled covariances. `ridge_bound` uses γ = r, which is
        a lower bound for every batch. A value is infinite where a covariance is, or could be,
        singular.

    Raises:
        ValueError: If an option is invalid, `views` does not have exactly two views with
            encoders, fewer than 3 rows are complete, or the covariance of all rows is singular.

    Example:
        >>> import covary, numpy as np
        >>> x = np.random.default_rng(0).normal(size=(2000, 4))
        >>> views = [x[:, :2], x[:, :2] + x[:, 2:]]
        >>> table = minibatch_error(covary.CCA().fit(views), views, [100, 400])
        >>> round(table.error[100] / table.error[400])
        2
    """
    arguments = {"ridge": ridge, "n_draws": n_draws, "random_state": random_state}
    options = validate_options(_Options, {"batch_sizes": batch_sizes} | arguments)
    outputs = _compute_centered_outputs(model, views)
    if ridge is None:
        ridges = [model.ridge_.get(view, 0.0) for view in outputs]
    else:
        ridges = list(per_view(options.ridge, list(outputs), "ridge").values())
    f, g = outputs.values()
    full_estimate = _Estimate.from_batches(f, g, ridges, [slice(None)] * 3)
    for view, min_eigenvalue in zip(outputs, full_estimate.min_eigenvalues, strict=True):
        if not min_eigenvalue:
            raise ValueError(
                f"The outputs of the view {view!r} have a singular covariance on these rows, so "
                "A has no inverse. Give a larger ridge, such as ridge=1e-4."
            )

    max_squared_norm = max(float(output.square().sum(1).max()) for output in (f, g))
    feature_counts = f.shape[1], g.shape[1]
    records = []
    for batch_size in options.batch_sizes:
        # Reseeding makes each result independent of the other requested batch sizes.
        generator = torch.Generator().manual_seed(options.random_state)
        errors = torch.empty(options.n_draws, dtype=torch.float64)
        min_eigenvalues = full_estimate.min_eigenvalues
        for draw in range(options.n_draws):
            batches = torch.randint(len(f), (3, batch_size), generator=generator).to(f.device)
            estimate = _Estimate.from_batches(f, g, ridges, list(batches))
            errors[draw] = estimate.compute_distance(full_estimate)
            min_eigenvalues = list(map(min, min_eigenvalues, estimate.min_eigenvalues))
        error = float(errors.mean())
        std = float(errors.std()) if math.isfinite(error) else math.inf
        records.append(
            {
                "error": error,
                "standard_error": std / math.sqrt(options.n_draws),
                "bound": _compute_bound(
                    batch_size, max_squared_norm, feature_counts, min_eigenvalues
                ),
                "ridge_bound": _compute_bound(batch_size, max_squared_norm, feature_counts, ridges),
            }
        )
    return pd.DataFrame(records, index=pd.Index(options.batch_sizes, name="batch_size"))


def _compute_centered_outputs(model: Method, views: Any) -> dict[str, Tensor]:
    """Return the two encoders' outputs for the complete rows, centred, on the model's device."""
    encoded = model.encode(views, head=False)
    if len(encoded) != 2:
        raise ValueError(
            f"minibatch_error needs exactly two views with encoders, not {list(encoded)}. Pass a "
            "dict of two such views."
        )
    device = model.device_
    outputs = {view: torch.from_numpy(rows).to(device) for view, rows in encoded.items()}
    # With missing="drop", an incomplete row is encoded as NaN.
    complete_mask = ~torch.cat(list(outputs.values()), dim=1).isnan().any(1)
    if (row_count := int(complete_mask.sum())) < _MIN_ROWS:
        raise ValueError(
            f"minibatch_error needs at least {_MIN_ROWS} complete rows, not {row_count}."
        )
    outputs = {view: rows[complete_mask] for view, rows in outputs.items()}
    return {view: rows - rows.mean(0) for view, rows in outputs.items()}


@dataclass(frozen=True)
class _Estimate:
    """The two blocks of A⁻¹B, and each covariance's smallest eigenvalue (0 if it is singular)."""

    blocks: list[Tensor]
    min_eigenvalues: list[float]

    @classmethod
    def from_batches(
        cls, f: Tensor, g: Tensor, ridges: Sequence[float], batches: Sequence[Tensor | slice]
    ) -> Self:
        """Estimate Σ_ff, Σ_gg and Σ_fg from the three row selections in `batches`, in order."""
        f_batch, g_batch, cross_batch = batches
        left, right = f[cross_batch], g[cross_batch]
        cross = left.T @ right / len(left)
        blocks, min_eigenvalues = [], []
        for rows, ridge, cross_covariance in zip(
            (f[f_batch], g[g_batch]), ridges, (cross, cross.T), strict=True
        ):
            eigenvalues, eigenvectors = torch.linalg.eigh(rows.T @ rows / len(rows))
            eigenvalues = eigenvalues.clamp_min(0) + ridge
            invertible = eigenvalues[0] > _SINGULAR_TOLERANCE * len(eigenvalues) * eigenvalues[-1]
            min_eigenvalues.append(float(eigenvalues[0]) if invertible else 0.0)
            blocks.append(eigenvectors / eigenvalues @ (eigenvectors.T @ cross_covariance))
        return cls(blocks, min_eigenvalues)

    def compute_distance(self, other: Self) -> float:
        """Compute the spectral norm of the difference: the larger of its two blocks' norms."""
        if not all(self.min_eigenvalues):
            return math.inf
        return max(
            float(torch.linalg.matrix_norm(block - other_block, 2))
            for block, other_block in zip(self.blocks, other.blocks, strict=True)
        )


def _compute_bound(
    batch_size: int,
    max_squared_norm: float,
    feature_counts: Sequence[int],
    min_eigenvalues: Sequence[float],
) -> float:
    """Compute equation 15, max(e₁, e₂), with B = `max_squared_norm` and γ = `min_eigenvalues`."""
    if not all(min_eigenvalues):
        return math.inf

    def compute_bernstein_term(dimension: int) -> float:
        rate = 2 * math.log(dimension) / batch_size
        return max_squared_norm * (math.sqrt(rate) + rate / 3)

    cross_term = compute_bernstein_term(sum(feature_counts))
    return max(
        (max_squared_norm / gamma * compute_bernstein_term(2 * feature_count) + cross_term) / gamma
        for feature_count, gamma in zip(feature_counts, min_eigenvalues, strict=True)
    )
