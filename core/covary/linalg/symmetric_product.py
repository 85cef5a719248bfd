"""The fastest kernels for the upper triangle of a large rowsᵀ·rows, on a CPU and on a GPU."""

from itertools import product

import numpy as np
import torch
from scipy.linalg import get_blas_funcs
from torch import Tensor

_GPU_STRIP_COUNT, _GPU_BLOCK_ROWS = 4, 4096  # a longer sum in float32 would lose digits


def add_by_syrk_(total: Tensor, rows: Tensor, strip_width: int) -> None:
    """Add to the upper triangle of `total`, and complete its diagonal blocks of `strip_width`.

    torch has no symmetric product. That of SciPy's BLAS does half the work of a general one, and
    uses AVX-512 on processors where torch's MKL does not. No torch operation runs here, since the
    idle threads of each library would slow the other's.
    """
    # In BLAS's column-major order, a matrix is its transpose and the upper triangle is the lower.
    array, sums = rows.numpy(), total.numpy()
    syrk, is_row_major = get_blas_funcs("syrk", [array]), not array.flags.f_contiguous
    arguments = {"a": array.T if is_row_major else array, "trans": not is_row_major, "lower": True}
    if array.dtype == sums.dtype:
        syrk(1.0, beta=1.0, c=sums.T, overwrite_c=True, **arguments)
    else:
        sums += syrk(1.0, **arguments).T
    for start in range(0, len(sums), strip_width):
        block = sums[start : start + strip_width, start : start + strip_width]
        np.copyto(block, block.T, where=np.tri(len(block), dtype=bool))


def add_batched_strips_(total: Tensor, rows: Tensor, min_strip_width: int) -> None:
    """Use a few wide strips, and multiply blocks of rows in a batch so that a GPU is full."""
    width, remainder = rows.shape[1], len(rows) % _GPU_BLOCK_ROWS
    strip_width = max(1, round(width / (_GPU_STRIP_COUNT * min_strip_width))) * min_strip_width
    batches = rows[None, :remainder], rows[remainder:].unflatten(0, (-1, _GPU_BLOCK_ROWS))
    for blocks, start in product(filter(torch.numel, batches), range(0, width, strip_width)):
        strip = slice(start, start + strip_width)
        products = blocks[:, :, strip].mT @ blocks[:, :, start:]
        total[strip, start:] += products.sum(0, dtype=total.dtype)
