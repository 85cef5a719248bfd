"""Converting a solver's directions to components with a fixed order, sign and scale."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from covary.base.capabilities import SupportsComponentScore
from covary.base.loss import Loss
from covary.base.parts import Layout
from covary.distributed import collectives
from covary.linalg.decompositions import compute_component_limit, most_components
from covary.linalg.moments import Moments
from covary.network.features import Features
from covary.network.network import Network
from covary.network.residualization import ConfoundRegression
from covary.solvers.protocols import SupportsProjection
from covary.solvers.records import SolverOutput
from covary.utils.errors import Argument, ArgumentError

# Relative to a view's other codes, a variance this small is rounding error.
_MIN_RELATIVE_VARIANCE = 1e-20
# A code repeats earlier ones if they explain more than this fraction of its variance.
_MAX_SHARED_VARIANCE, _DEDUPLICATION_JITTER = 0.25, 1e-12
_MAX_SCORED_ROWS = 100_000  # more would not make a score more precise, and would fill memory


@dataclass(frozen=True)
class Components:
    """The final head, and the statistics of its codes on the training rows.

    Attributes:
        weights: By view, shape (width, n_components): codes = features·weights + bias.
        biases: By view, shape (n_components,).
        covariance: Of all views' codes side by side. Like `cross`, each entry is taken over the
            rows that have both of its variables.
        cross: By view, the covariance of all those codes with the view's scaled columns.
        correlations: Each component's training correlation.
        confound_regression: What is subtracted from the codes of a model with confounds.
    """

    weights: dict[str, Tensor]
    biases: dict[str, Tensor]
    covariance: Tensor
    cross: dict[str, Tensor]
    correlations: Tensor
    confound_regression: ConfoundRegression | None = None

    def get_code_slice(self, view: str) -> slice:
        """Return where a view's codes lie in `covariance` and `cross`."""
        component_count = self.weights[view].shape[1]
        start = list(self.weights).index(view) * component_count
        return slice(start, start + component_count)

    def compute_deduplication_maps(self) -> dict[str, Tensor]:
        """Return, by view, a map that removes earlier codes from those that largely repeat them."""
        slices = {view: self.get_code_slice(view) for view in self.weights}
        covariances = torch.stack([self.covariance[s, s] for s in slices.values()])
        variances = covariances.diagonal(dim1=1, dim2=2)
        jitter = _DEDUPLICATION_JITTER * variances.amax(1, keepdim=True).expand_as(variances)
        factors = torch.linalg.cholesky_ex(covariances + jitter.diag_embed(), upper=True).L
        pivots = factors.diagonal(dim1=1, dim2=2)
        is_repeated = (pivots.square() / variances).mean(0) < 1 - _MAX_SHARED_VARIANCE
        identity = torch.ones_like(pivots).diag_embed()
        residuals = torch.linalg.solve_triangular(factors, identity, upper=True).nan_to_num()
        maps = torch.where(is_repeated, residuals, identity)
        # What is left of an exact copy is rounding error, whose correlation is meaningless.
        maps *= pivots[:, None].square() > 100 * jitter[:, None]
        return dict(zip(slices, maps, strict=True))


def get_component_count(
    ranks: Mapping[str, int], layout: Layout, max_count: int | None = None
) -> int:
    """Return the requested number of components or, if none was requested, what the ranks allow."""
    if constant_views := [view for view, rank in ranks.items() if not rank]:
        raise ValueError(
            f"The encoder of the view {constant_views[0]!r} gives every row the same code. If it "
            "was trained, lower the learning_rate; if it is a kernel, check its width."
        )
    max_count = max_count or most_components(ranks.values())
    if layout.n_components > max_count and not layout.flexible:
        raise _make_component_count_error(layout.n_components, max_count, f"ranks {dict(ranks)}")
    return min(layout.n_components, max_count)


def check_component_count(layout: Layout, loss: Loss) -> None:
    """Raise `ValueError` if the shapes allow fewer components than were requested."""
    widths = {
        name: min(width, layout.views[name].n_columns) if layout.encoders[name].linear else width
        for name, width in layout.widths.items()
    }
    if isinstance(loss, SupportsProjection):
        max_count = loss.get_max_components(widths)
    else:
        max_count = compute_component_limit(widths.values())
    if layout.n_components > max_count and not layout.flexible:
        max_count = min(max_count, layout.n_rows - 1)
        raise _make_component_count_error(layout.n_components, max_count, f"widths {widths}")


def finalize_components(
    output: SolverOutput, network: Network, scorer: SupportsComponentScore | None, whiten: bool
) -> tuple[Components, Tensor]:
    """Order the components, fix their signs and, if `whiten`, give them unit variance.

    Returns:
        The components, and the index of each among the solver's.
    """
    views = list(output.weights)
    codes, moments, cross = _compute_code_statistics(output, network, scorer is not None)
    variances = moments.joint.diagonal().view(len(views), -1)
    has_variance = variances > _MIN_RELATIVE_VARIANCE * variances.amax(1, keepdim=True)
    scales = torch.where(has_variance, variances.rsqrt(), 0)

    scores = correlations = moments.joint.new_zeros(0)
    if len(views) > 1:
        scores = correlations = moments.correlations() if codes is None else codes.correlations()
    signs = _choose_signs(network, moments, cross, scales)
    if scorer is not None and codes is not None:
        if len(codes) > _MAX_SCORED_ROWS:
            codes = codes.take(np.arange(0, len(codes), len(codes) // _MAX_SCORED_ROWS + 1))
        standardized = [
            (codes.materialize_view(view) - moments.mean(view))
            * (scale * codes.rows.get_observed_mask(view)[:, None])
            for view, scale in zip(views, scales, strict=True)
        ]
        scores = scorer.merit(standardized, codes.normalized_weights)
        # A sign flip must not make the score negative, as it can for an odd moment.
        flipped = scorer.merit([signs * z for z in standardized], codes.normalized_weights)
        signs = torch.where(flipped < 0, -signs, signs)
    order = (scores if len(scores) else variances[0]).round(decimals=12)
    order = (order * (not output.is_ordered)).argsort(descending=True, stable=True)
    for term in network.terms:
        if isinstance(term.loss, SupportsProjection):
            term.loss.align_components(order, signs[order])

    factors = signs * scales if whiten else signs.expand_as(scales)
    maps = dict(zip(views, factors.diag_embed()[:, :, order], strict=True))
    joint_map = torch.block_diag(*maps.values())
    biases = (-moments.joint_mean @ joint_map).view(len(views), -1)
    regression = output.confound_regression
    components = Components(
        {view: output.weights[view] @ maps[view] for view in views},
        dict(zip(views, biases, strict=True)),
        joint_map.T @ moments.joint @ joint_map,
        {view: joint_map.T @ block for view, block in cross.items()},
        correlations[order] if len(correlations) else correlations,
        regression and regression.apply_weights(maps),
    )
    return components, order


def _make_component_count_error(requested: int, max_count: int, cause: str) -> ValueError:
    return ArgumentError(
        Argument("n_components", requested),
        f" is too many: at most {max_count} are possible with {cause}. Use ",
        Argument("n_components", max_count),
        " or fewer.",
    )


def _compute_code_statistics(
    output: SolverOutput, network: Network, needs_codes: bool
) -> tuple[Features | None, Moments, dict[str, Tensor]]:
    """Return the raw codes (if rows were read), their moments, and their `cross` covariances."""
    features, known = output.features, output.moments
    needs_codes = needs_codes or (features is not None and features.rows.impute)
    if known is not None and network.is_identity and not needs_codes:
        weights = torch.block_diag(*output.weights.values())
        cross = weights.T @ known.joint
        widths = {view: w.shape[1] for view, w in output.weights.items()}
        moments = Moments(widths, known.joint_mean @ weights, cross @ weights, known.count)
        return None, moments, {view: cross[:, columns] for view, columns in known.spans.items()}

    assert features is not None
    codes = output.codes or features.apply_weights(output.weights)
    if features.rows.impute:
        return codes, *_compute_observed_statistics(codes, network)
    local, mean = codes.get_local_rows(), codes.moments.joint_mean
    stored = features.get_local_rows() if network.is_identity else None  # avoids reading again
    totals = {v: mean.new_zeros(len(mean), s.mean.numel()) for v, s in network.scalers.items()}
    for chunk in local.rows.iter_chunk_slices():
        centered = torch.cat([local.compute(view, chunk) for view in local.widths], dim=1) - mean
        centered *= local.rows.counts[chunk, None] / codes.moments.count
        for view, total in totals.items():
            columns = stored.compute(view, chunk) if stored else local.rows.read(view, chunk)
            total.addmm_(centered.T, columns.flatten(1))
    if features.rows.shard:
        collectives.all_reduce_sum_(list(totals.values()))
    return codes, codes.moments, totals


def _compute_observed_statistics(
    codes: Features, network: Network
) -> tuple[Moments, dict[str, Tensor]]:
    """Compute each covariance over the rows in which both of its variables are observed."""
    local, width = codes.get_local_rows(), sum(codes.widths.values())
    sizes = [width, *(scaler.mean.numel() for scaler in network.scalers.values())]
    offset = codes.moments.joint_mean  # subtracted first, to keep precision
    # The weighted sums of 1, z, x and z·x, for each code z and each code or column x.
    sums = offset.new_zeros(2 * width, 2 * sum(sizes))
    for chunk in local.rows.iter_chunk_slices():
        blocks = [local.compute(view, chunk) for view in codes.widths]
        masks = [
            local.rows.get_observed_mask(view)[chunk, None].expand_as(block)
            for view, block in zip(codes.widths, blocks, strict=True)
        ]
        blocks = [torch.cat(blocks, dim=1) - offset]
        for view, scaler in network.scalers.items():
            blocks.append(scaler(local.rows.read_unscaled(view, chunk)).flatten(1))
            masks.append(~blocks[-1].isnan())
        mask = torch.cat(masks, dim=1)
        values = torch.stack([mask.double(), torch.cat(blocks, dim=1).where(mask, 0)], dim=1)
        left = values[:, :, :width].flatten(1) * local.rows.counts[chunk, None]
        sums.addmm_(left.T, values.flatten(1))
    if codes.rows.shard:
        collectives.all_reduce_sum_([sums])
    (counts, x_sums), (z_sums, products) = sums.view(2, width, 2, -1).permute(0, 2, 1, 3)
    covariance = ((products - z_sums * x_sums / counts) / counts).nan_to_num()
    joint, *cross = covariance.split(sizes, dim=1)
    mean = offset + z_sums.diagonal() / counts.diagonal()
    moments = Moments(codes.widths, mean, joint.contiguous(), codes.moments.count)
    return moments, dict(zip(network.scalers, cross, strict=True))


def _choose_signs(
    network: Network, moments: Moments, cross: dict[str, Tensor], scales: Tensor
) -> Tensor:
    """Make the large loadings positive, a rule that no row order, column order or unit affects.

    The first view decides, unless its loadings cancel, as those of a one-hot pair do.
    """
    votes = torch.zeros_like(scales[0])
    for index, (view, code_slice) in enumerate(moments.spans.items()):
        scaler = network.scalers[view]
        loadings = cross[view][code_slice] / (scaler.spread * scaler.factor).view(-1)
        cubes = loadings.nan_to_num_(posinf=0, neginf=0).pow_(3).sum(1)
        votes.addcmul_(cubes, scales[index] ** 3, value=1e-6**index)
    return torch.ones_like(votes).masked_fill_(votes < 0, -1)
