"""Which models `device="auto"` keeps on the CPU although there is a GPU."""

from covary.network.network import Network

# About a second on a CPU. Less work does not repay the transfers and starting the CUDA libraries.
_MIN_CLOSED_FORM_FLOPS = 1e11
# A smaller network's step takes less time on a CPU than launching its kernels on a GPU.
_MIN_PARAMETER_COUNT = 50_000


def is_faster_on_cpu(network: Network) -> bool:
    """Tell from the shapes whether a model is too small to gain from a GPU."""
    layout = network.layout
    if any(view.is_raw or len(view.shape) > 1 for view in layout.views.values()):
        return False  # convolutions and recurrences use each parameter many times
    if sum(parameter.numel() for parameter in network.parameters()) >= _MIN_PARAMETER_COUNT:
        return False
    width = max(sum(layout.widths.values()), sum(v.n_columns for v in layout.views.values()))
    return layout.n_rows * width * min(layout.n_rows, width) < _MIN_CLOSED_FORM_FLOPS
