import numpy as np
import pytest
import torch
from scipy.special import log_softmax

import covary


def test_infonce_is_the_symmetric_cross_entropy_of_cosines():
    f, g = np.random.default_rng(0).normal(size=(2, 30, 4))
    cosines = f @ g.T / np.outer(np.linalg.norm(f, axis=1), np.linalg.norm(g, axis=1))
    expected = -np.mean([log_softmax(cosines / 0.5, axis).diagonal() for axis in (0, 1)])
    loss = covary.objectives.InfoNCE(temperature=0.5).loss(torch.tensor(f), torch.tensor(g))
    assert loss.item() == pytest.approx(expected, abs=1e-12)
