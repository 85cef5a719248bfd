import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import covary
from covary.utils.device import disable_tf32

# Precision settings are global and some cannot be reset, so they are changed in a subprocess.
PRECISION_SCRIPT = """
import torch
from torch import backends
from covary.utils.device import disable_tf32

operations = [backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn, backends.mkldnn.matmul]
legacy_getters = [
    torch.get_float32_matmul_precision,
    lambda: backends.cuda.matmul.allow_tf32,
    lambda: backends.cudnn.allow_tf32,
]

def read_settings():
    values = [setting.fp32_precision for setting in (backends, backends.cudnn, *operations)]
    for getter in legacy_getters:
        try:
            values.append(getter())
        except RuntimeError:
            values.append("inconsistent")
    return values

matrix = torch.randn(256, 256, generator=torch.Generator().manual_seed(0))
expected = matrix @ matrix
for statement in [
    "pass",
    "backends.fp32_precision = 'tf32'",
    "backends.fp32_precision = 'none'; backends.cuda.matmul.fp32_precision = 'tf32'",
    "backends.cuda.matmul.allow_tf32 = True",
    "torch.set_float32_matmul_precision('medium')",
    "backends.cudnn.allow_tf32 = False",
    "backends.cudnn.fp32_precision = 'tf32'",
]:
    exec(statement)
    before = read_settings()
    with disable_tf32():
        with disable_tf32():
            pass
        assert {each.fp32_precision for each in operations} <= {"ieee", "none"}, statement
        assert read_settings()[-3:] == ["highest", False, False], statement
        assert torch.equal(matrix @ matrix, expected), statement
    assert read_settings() == before, statement
"""


def test_disable_tf32_overrides_and_restores_both_precision_apis():
    process = subprocess.run(
        [sys.executable, "-c", PRECISION_SCRIPT], capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr


def test_disable_tf32_holds_until_the_last_thread_exits():
    entered, released = threading.Event(), threading.Event()

    def read_flag_after_release():
        with disable_tf32():
            entered.set()
            assert released.wait(30)
            return torch.backends.cudnn.allow_tf32

    with ThreadPoolExecutor(1) as executor:
        with disable_tf32():
            future = executor.submit(read_flag_after_release)
            assert entered.wait(30)
        released.set()
        assert future.result() is False
    assert torch.backends.cudnn.allow_tf32


@pytest.mark.parametrize(
    "make_model",
    [
        lambda: covary.FKCCA(2, rank=50, random_state=0),
        lambda: covary.DCCA(2, optimizer={"epochs": 3}, random_state=0),
    ],
    ids=["fkcca", "dcca"],
)
def test_seeded_fits_in_threads_equal_a_serial_fit(make_model):
    views = covary.testing.sample_views(300)

    def fit_correlations(_):
        return make_model().fit(views).correlations_

    expected, rng_state = fit_correlations(0), torch.get_rng_state()
    with ThreadPoolExecutor(4) as executor:
        for actual in executor.map(fit_correlations, range(4)):
            np.testing.assert_array_equal(actual, expected)
    assert torch.equal(torch.get_rng_state(), rng_state)
