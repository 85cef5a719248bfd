"""Smoke test of an installed covary that has only its required dependencies. See `make smoke`."""

import os
import subprocess
import sys
import warnings
from contextlib import chdir
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import covary
from covary import registry


def run_covary(*arguments: str) -> subprocess.CompletedProcess[str]:
    """Run the installed `covary` script and capture its output."""
    script = Path(sys.executable).with_name("covary")
    return subprocess.run([script, *arguments], capture_output=True, text=True)


def check_demo() -> None:
    """Check that `covary demo` trains and saves a model without matplotlib."""
    result = run_covary("demo", "--epochs", "2", "--pairs-per-image", "1")
    assert result.returncode == 0, result.stderr
    assert isinstance(covary.load("demo/dccae.safetensors"), covary.DCCAE)


def check_methods_import() -> None:
    """Check that no bundled method imports an optional library."""
    for name in registry.names("methods"):
        registry.find("methods", name)


def check_csv_fit() -> None:
    """Check that `covary fit` reads CSV files, and that CCA recovers a shared column."""
    x, y = np.random.default_rng(0).normal(size=(2, 200, 3))
    y[:, 0] = x[:, 0] + 0.1 * y[:, 0]
    for name, view in {"x": x, "y": y}.items():
        pd.DataFrame(view).add_prefix(name).to_csv(f"{name}.csv", index=False)
    result = run_covary("fit", "--method", "cca", "x.csv", "y.csv")
    assert result.returncode == 0, result.stderr
    assert covary.CCA(1).fit(x, y).correlations(x, y)[0] > 0.99


def check_missing_extra() -> None:
    """Check that a feature of a missing extra fails with the install command."""
    assert find_spec("matplotlib") is None, "the smoke environment must have no extras"
    result = subprocess.run([sys.executable, "-c", "import covary.plots"], capture_output=True)
    assert b"MissingExtraError" in result.stderr, result.stderr
    assert b"covary[plots]" in result.stderr, result.stderr


if __name__ == "__main__":
    os.environ.pop("COVARY_DATA", None)  # the demo then uses the digits of scikit-learn
    for category in (DeprecationWarning, FutureWarning):
        warnings.filterwarnings("error", category=category, module="covary")
    with TemporaryDirectory() as directory, chdir(directory):
        for check in (check_demo, check_methods_import, check_csv_fit, check_missing_extra):
            check()
            print(f"{check.__name__}: passed on Python {sys.version.split()[0]}", flush=True)
