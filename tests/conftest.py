import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, max_examples=15, deadline=None, database=None)
settings.load_profile("seeded")

if "PYTEST_XDIST_WORKER" in os.environ:  # the workers already fill the cores
    torch.set_num_threads(1)


@pytest.fixture(scope="session")
def data_directory():
    """Return the directory of real data sets, or skip the test if COVARY_DATA is not set."""
    if not os.environ.get("COVARY_DATA"):
        pytest.skip("COVARY_DATA is not set")
    return Path(os.environ["COVARY_DATA"]).resolve()
