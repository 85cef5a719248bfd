"""Dropout that is fast on a CPU."""

import torch
from torch import Tensor, nn

_LEVEL_COUNT = 2**16


class Dropout(nn.Dropout):
    """Dropout that derives four mask entries from each 64-bit random number.

    `nn.Dropout` draws one number per entry on a single core, which is a sixth of a training step.
    """

    capturable = True

    def forward(self, rows: Tensor) -> Tensor:
        """In training mode, zero each entry with probability `p` and rescale the others."""
        if not self.training or rows.device.type != "cpu":
            return super().forward(rows)
        random_bits = torch.empty(rows.numel() // 4 + 1, dtype=torch.int64).random_(-(2**63), None)
        dropped_levels = min(round(self.p * _LEVEL_COUNT), _LEVEL_COUNT - 1)
        levels = random_bits.view(torch.int16)[: rows.numel()].view(rows.shape)
        keep_mask = levels >= dropped_levels - _LEVEL_COUNT // 2
        scale = _LEVEL_COUNT / (_LEVEL_COUNT - dropped_levels)
        return keep_mask.view(torch.uint8).to(rows.dtype).mul_(scale) * rows
