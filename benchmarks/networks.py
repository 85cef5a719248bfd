"""The networks of the deep jobs. Both libraries get the same layers and initial weights."""

from itertools import pairwise

import torch
from torch import nn

COMPONENT_COUNT = 10


def make_mlp(sizes: list[int], *, batch_norm: bool) -> nn.Sequential:
    """Build a ReLU network. `sizes` are the input, hidden and output widths."""
    layers: list[nn.Module] = []
    for input_size, output_size in pairwise(sizes[:-1]):
        layers.append(nn.Linear(input_size, output_size))
        if batch_norm:
            layers.append(nn.BatchNorm1d(output_size))
        layers.append(nn.ReLU())
    return nn.Sequential(*layers, nn.Linear(sizes[-2], sizes[-1]))


def make_plain_encoders() -> list[nn.Module]:
    """Build two seeded MNIST encoders, each with three hidden layers of 1,024 units."""
    torch.manual_seed(0)
    return [make_mlp([784, 1024, 1024, 1024, COMPONENT_COUNT], batch_norm=False) for _ in range(2)]


def make_regularized_encoders() -> list[nn.Module]:
    """Build two seeded MNIST encoders with input dropout, batch norm and 3 × 512 hidden units."""
    torch.manual_seed(0)
    sizes = [784, 512, 512, 512, COMPONENT_COUNT]
    return [
        nn.Sequential(nn.Dropout(probability), *make_mlp(sizes, batch_norm=True))
        for probability in (0.1, 0.3)
    ]


def count_weights(network: nn.Module) -> list[int]:
    """Return the number of entries of each weight matrix, in layer order."""
    return [parameter.numel() for parameter in network.parameters() if parameter.ndim == 2]
