"""The exact gradient of a loss over more rows than one pass can hold."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from covary.base.loss import Stats, Term
from covary.distributed import collectives
from covary.utils.device import draw_seed, fork_seeded_rng

type WeightedStatistics = dict[str, Stats]
"""By term, a chunk's statistics times its fraction of the term's rows. Their sums are means."""

_RANK_SEED_STRIDE = 2**20  # above any number of chunks, so that no two processes share a seed


def compute_loss_values(terms: Sequence[Term], stats: WeightedStatistics) -> dict[str, Tensor]:
    """Compute each term's value from pooled statistics, and their weighted sum as `"loss"`."""
    losses = {term.name: term.loss.value(stats[term.name]) for term in terms}
    total = torch.stack([term.weight * losses[term.name].to(torch.float64) for term in terms]).sum()
    return {"loss": total} | losses


def pool_statistics(
    chunks: Sequence[Callable[[], WeightedStatistics]], seed: int, device: torch.device
) -> WeightedStatistics:
    """Sum the chunks' statistics without gradients. Chunk i runs with the seed `seed + i`."""
    total: WeightedStatistics = {}
    for index, chunk in enumerate(chunks):
        with torch.no_grad(), fork_seeded_rng(seed + index, device):
            _accumulate_statistics(total, chunk())
    return total


def all_reduce_statistics_(stats: WeightedStatistics) -> WeightedStatistics:
    """Sum `stats` over the processes in place, and return it."""
    collectives.all_reduce_sum_([mean for term in stats.values() for mean in term.values()])
    return stats


def backward(
    terms: Sequence[Term],
    chunks: Sequence[Callable[[], WeightedStatistics]],
    device: torch.device,
    distributed: bool = False,
) -> dict[str, Tensor]:
    """Accumulate the exact gradient of the loss into each parameter's `.grad`.

    The loss is a function of pooled statistics. They are pooled without gradients, the loss is
    differentiated with respect to them, and each chunk is then recomputed and backpropagated. A
    chunk has the same seed in both passes, so dropout draws the same masks.

    Args:
        terms: The loss terms.
        chunks: For each chunk, a function that computes its statistics.
        device: The device whose generator is seeded.
        distributed: Whether to pool over processes. The caller must then sum the gradients.

    Returns:
        Scalar tensors keyed by term name, with the weighted sum under `"loss"`.
    """
    if len(chunks) == 1 and not distributed:
        losses = compute_loss_values(terms, chunks[0]())
        losses["loss"].backward()
        return losses
    seed, world_size = draw_seed(), collectives.get_world_size() if distributed else 1
    seed += collectives.get_rank() * _RANK_SEED_STRIDE if distributed else 0

    def compute_chunk(index: int) -> WeightedStatistics:
        with fork_seeded_rng(seed + index, device):
            return chunks[index]()

    single = compute_chunk(0) if len(chunks) == 1 else None  # one chunk needs only one pass
    pooled = (
        pool_statistics(chunks, seed, device)
        if single is None
        else _accumulate_statistics({}, single)
    )
    for stats in (all_reduce_statistics_(pooled) if distributed else pooled).values():
        for mean in stats.values():
            mean.requires_grad_()
    losses = compute_loss_values(terms, pooled)
    (losses["loss"] / world_size).backward()  # every process differentiates `value`'s parameters
    for index in range(len(chunks)):
        surrogate_losses = [
            world_size * (statistic * gradient).sum()
            for name, stats in (single or compute_chunk(index)).items()
            for key, statistic in stats.items()
            if statistic.requires_grad and (gradient := pooled[name][key].grad) is not None
        ]
        torch.autograd.backward(surrogate_losses)
    return losses


def _accumulate_statistics(
    total: WeightedStatistics, chunk: WeightedStatistics
) -> WeightedStatistics:
    for name, stats in chunk.items():
        sums = total.setdefault(name, {})
        for key, statistic in stats.items():
            sums[key] = sums.get(key, 0) + statistic.detach().to(torch.float64)
    return total
