import shlex
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from covary.cli import main


@pytest.fixture
def covary_command(tmp_path, monkeypatch, capsys):
    """Run a command line in an empty directory, and check its exit status."""
    monkeypatch.chdir(tmp_path)

    def run_command(line, *paths, status=0):
        actual_status = main([*shlex.split(line), *map(str, paths)])
        out, err = capsys.readouterr()
        assert actual_status == status, err
        return SimpleNamespace(out=out, err=err)

    return run_command


@pytest.fixture
def mice(tmp_path):
    """Write two tables that share two factors, with their rows in opposite orders."""
    rng = np.random.default_rng(0)
    shared, ids = rng.normal(size=(80, 2)), pd.Index([f"{n:03}" for n in range(80)], name="mouse")
    tables = {
        view: pd.DataFrame(
            shared @ rng.normal(size=(2, 3)) + rng.normal(size=(80, 3)), ids
        ).add_prefix(view[0])
        for view in ("gene", "lipid")
    }
    tables["gene"].to_csv(tmp_path / "gene.csv")
    tables["lipid"][::-1].to_csv(tmp_path / "lipid.csv")
    return tables
