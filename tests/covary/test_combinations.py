"""Every registered encoder × objective × optimizer either works or is refused before any work."""

import numpy as np
import pytest
from cases import TABULAR_ENCODERS

import covary
from covary import registry
from covary.data.rows import Rows

VIEWS = covary.testing.sample_views(24)
SMALL = {"hidden": [8], "rank": 6, "width": "auto", "stretch": 1.0, "epochs": 2, "sweeps": 5}
NAMES = [name for kind in ("encoders", "objectives", "optimizers") for name in registry.names(kind)]


def make_small_part(kind, name):
    fields = registry.find(kind, name).model_fields
    options = {"channels": [2], "hidden": 4} if name == "cnn" else SMALL
    return {"name": name} | {key: value for key, value in options.items() if key in fields}


@pytest.mark.parametrize("optimizer", registry.names("optimizers"))
@pytest.mark.parametrize("encoder", TABULAR_ENCODERS)
def test_each_works_or_is_refused_with_an_alternative(encoder, optimizer, monkeypatch):
    reads, profile = [], Rows.compute_column_statistics
    monkeypatch.setattr(
        Rows, "compute_column_statistics", lambda *args: reads.append(1) or profile(*args)
    )
    worked, refusals = set(), {}
    for objective in registry.names("objectives"):
        reads.clear()
        parts = {
            "encoders": make_small_part("encoders", encoder),
            "optimizer": make_small_part("optimizers", optimizer),
        }
        try:
            model = covary.Model(2, objective=objective, random_state=0, **parts).fit(VIEWS)
        except ValueError as error:
            refusals[objective] = (str(error), bool(reads))
        else:
            worked.add(objective)
            assert np.isfinite(model.transform(VIEWS)).all(), objective
    for message, had_read in refusals.values():
        assert not had_read, message
        assert any(f"'{name}'" in message for name in NAMES), message

    trains = registry.find("optimizers", optimizer).trains
    fixed = encoder in ("identity", "kernel", "nystrom", "fourier")
    if optimizer in ("stochastic", "lbfgs") and encoder != "identity":
        linear = registry.find("encoders", encoder).linear
        followed = {name for name, (why, _) in refusals.items() if "has no gradient" not in why}
        assert followed == (set() if linear else {"sparsity", "tensor_fit"})
    elif optimizer == "noi" and encoder != "identity":
        assert "cca" in worked
    elif optimizer == "spectral":
        assert worked == ({"cca"} if encoder == "neighbours" else set())
    elif not trains and fixed:
        assert worked >= (
            {"cca", "mcca", "maxvar"} if optimizer == "exact" else {"maxvar", "tensor"}
        )
    elif not trains or encoder == "identity":
        assert not worked
