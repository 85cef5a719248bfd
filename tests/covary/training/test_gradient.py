import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from covary.base.loss import Batch, Term
from covary.base.parts import Layout
from covary.objectives import CCA
from covary.training import gradient
from covary.utils.device import draw_seed, fork_seeded_rng

CPU = torch.device("cpu")


@given(chunk_size=st.integers(1, 40), seed=st.integers(0, 999))
def test_chunked_gradient_equals_the_full_batch_gradient_with_dropout(chunk_size, seed):
    with fork_seeded_rng(seed, CPU):
        network = torch.nn.Sequential(torch.nn.Dropout(0.3), torch.nn.Linear(6, 4)).double()
        chunks = torch.randn(40, 6, dtype=torch.float64).split(chunk_size)
    loss = CCA().build(Layout(2, {}, {}, {}, {"f": 2, "g": 2}, {}))

    def make_batch(outputs):
        return Batch({"f": outputs[:, :2], "g": outputs[:, 2:]})

    def compute_statistics(rows):
        stats = loss.statistics(make_batch(network(rows)))
        return {"cca": {key: mean * len(rows) / 40 for key, mean in stats.items()}}

    with fork_seeded_rng(seed, CPU):
        losses = gradient.backward(
            [Term("cca", loss)], [lambda r=r: compute_statistics(r) for r in chunks], CPU
        )
    with fork_seeded_rng(seed, CPU):
        first_seed = draw_seed() if len(chunks) > 1 else seed
    outputs = []
    for index, rows in enumerate(chunks):
        with fork_seeded_rng(first_seed + index, CPU):
            outputs.append(network(rows))
    expected = loss(make_batch(torch.cat(outputs)))
    assert losses["loss"].item() == pytest.approx(expected.item(), abs=1e-12)
    weight = network[1].weight
    torch.testing.assert_close(
        weight.grad, torch.autograd.grad(expected, weight)[0], atol=1e-11, rtol=0
    )
