"""Cross-view retrieval metrics."""

from collections.abc import Sequence
from itertools import permutations
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import normalize

from covary.data.arrays import read
from covary.data.side import encode_side_column
from covary.data.views import Views
from covary.estimator.method import Method

_MAX_CHUNK_ENTRIES = 2**22  # 32 MB of float64 similarities
# A matrix product can round equal rows differently, so ties need a relative tolerance.
_TIE_TOLERANCE = 1e-12


def retrieval_scores(
    model: Method | None,
    views: Any,
    k: int | Sequence[int] = (1, 5, 10),
    *,
    metric: Literal["cosine", "euclidean"] = "cosine",
) -> pd.DataFrame:
    """Compute recall@k and mean reciprocal rank for each ordered pair of views.

    Each row of the query view ranks all rows of the target view by the similarity of their codes.
    Its correct match is the same row of the target view. If `views` has the side column `group`,
    every row of the same group is also correct, and the best-ranked one counts. A row whose group
    is unknown (NaN, `None` or −1) matches only itself.

    A match ranks after the incorrect rows that it ties with, so constant codes score no better
    than chance. Rows that lack either view are omitted.

    Args:
        model: A fitted model, or `None` if `views` already holds codes of shape
            (n_samples, n_components).
        views: At least two views. Pass a `Views` to supply `group`.
        k: The cutoffs. A query counts towards recall@k if its match has a rank of at most k.
        metric: The similarity measure. Use `"euclidean"` for codes with one component, whose
            cosine is only a sign.

    Returns:
        A DataFrame indexed by (`query`, `target`), with the columns `recall@k` for each cutoff,
        `mrr`, and `rows`, the number of rows that have both views.

    Raises:
        ValueError: If `k`, `metric` or the shape of `group` is invalid, fewer than two views have
            codes, the codes differ in width, or a pair of views shares fewer than two rows.

    Example:
        >>> codes = np.eye(3)
        >>> retrieval_scores(None, [codes, codes[[0, 2, 1]]], k=1).round(2).iloc[0].to_dict()
        {'recall@1': 0.33, 'mrr': 0.56, 'rows': 3.0}
        >>> grouped = Views([codes, codes[[0, 2, 1]]], side={"group": ["a", "b", "b"]})
        >>> retrieval_scores(None, grouped, k=1).iloc[0].to_dict()
        {'recall@1': 1.0, 'mrr': 1.0, 'rows': 3.0}
    """
    cutoffs = np.atleast_1d(k)
    if cutoffs.dtype.kind not in "iu" or cutoffs.ndim > 1 or (cutoffs < 1).any():
        raise ValueError(f"k must be an integer >= 1, or a list of them, not {k!r}.")
    if metric not in ("cosine", "euclidean"):
        raise ValueError(f"metric must be 'cosine' or 'euclidean', not {metric!r}.")
    views = Views(views) if model is None else model.prepare_views(views)
    codes, group_ids = _compute_codes(model, views), _get_group_ids(views)
    scores = {}
    for pair in permutations(codes, 2):
        queries, targets = codes[pair[0]], codes[pair[1]]
        observed_mask = queries.isfinite().all(1) & targets.isfinite().all(1)
        if observed_mask.sum() < 2:
            raise ValueError(
                f"Retrieval needs at least 2 rows that have both of the views {list(pair)}, not "
                f"{int(observed_mask.sum())}. Pass more rows, or omit one of the views."
            )
        groups = None if group_ids is None else group_ids.to(queries.device)[observed_mask]
        ranks = _compute_ranks(queries[observed_mask], targets[observed_mask], groups, metric)
        recalls = {f"recall@{cutoff}": (ranks <= cutoff).mean() for cutoff in cutoffs}
        scores[pair] = recalls | {"mrr": (1 / ranks).mean(), "rows": len(ranks)}
    return pd.DataFrame.from_dict(scores, orient="index").rename_axis(["query", "target"])


def _compute_codes(model: Method | None, views: Views) -> dict[str, Tensor]:
    """Return codes of equal width by view, with NaN in the rows that lack the view."""
    if model is None:
        codes = {name: read(view, slice(None)).flatten(1) for name, view in views.items()}
    else:
        fitted = model.fitted_
        codes = {
            name: torch.from_numpy(fitted.compute_observed_codes(views, name).cpu().numpy()).to(
                fitted.device
            )
            for name in fitted.get_encoded_views(views)
        }
    if len(codes) < 2:
        raise ValueError(f"Retrieval needs two views with codes, not only {list(codes)}.")
    widths = {name: view_codes.shape[1] for name, view_codes in codes.items()}
    if len(set(widths.values())) > 1:
        raise ValueError(f"Codes must have equal widths, not {widths}. Pass a fitted model.")
    return codes


def _get_group_ids(views: Views) -> Tensor | None:
    """Return an integer for each row that is equal within a group, or `None` without `group`."""
    if "group" not in views.side:
        return None
    column = views.side["group"]
    if column.size != len(views):
        raise ValueError(
            f"The side column 'group' must have one value per row, not the shape {column.shape}."
        )
    group_ids = encode_side_column("group", column)
    # Unknown groups are all encoded as -1. Give each such row an ID of its own.
    return torch.where(group_ids >= 0, group_ids, -1 - torch.arange(len(views)))


def _compute_ranks(
    queries: Tensor, targets: Tensor, group_ids: Tensor | None, metric: str
) -> np.ndarray:
    """For each query, return 1 + the number of incorrect targets at least as near as any match."""
    if metric == "cosine":
        eps = torch.finfo(queries.dtype).tiny
        queries, targets = normalize(queries, eps=eps), normalize(targets, eps=eps)
        penalties = targets.new_zeros(len(targets))
    else:
        # −‖q − t‖²/2 equals q·t − ‖t‖²/2, up to a constant for each query. Centring avoids
        # cancellation when the codes have a large offset.
        mean = targets.mean(0)
        queries, targets = queries - mean, targets - mean
        penalties = targets.square().sum(1) / 2
    query_norms, target_norms = queries.norm(dim=1), targets.norm(dim=1)
    row_indices = torch.arange(len(queries), device=queries.device)
    ranks = torch.empty_like(row_indices)
    chunks = row_indices.split(max(1, _MAX_CHUNK_ENTRIES // len(targets)))
    buffer = queries.new_empty(len(chunks[0]), len(targets))  # Reused, to avoid page faults.
    for chunk in chunks:
        similarities = torch.addmm(-penalties, queries[chunk], targets.T, out=buffer[: len(chunk)])
        # Find each query's best match, then exclude all of its matches from the count.
        if group_ids is None:
            best_indices = chunk
            best_similarities = similarities.gather(1, chunk[:, None])
            similarities.scatter_(1, chunk[:, None], -torch.inf)
        else:
            match_mask = group_ids[chunk, None] == group_ids
            best_indices = similarities.where(match_mask, -torch.inf).argmax(1)
            best_similarities = similarities.gather(1, best_indices[:, None])
            similarities.masked_fill_(match_mask, -torch.inf)
        magnitudes = query_norms[chunk] * target_norms[best_indices] + penalties[best_indices]
        thresholds = best_similarities - _TIE_TOLERANCE * magnitudes[:, None]
        ranks[chunk] = 1 + similarities.ge_(thresholds).sum(1).long()
    return ranks.cpu().numpy()
