import numpy as np
import pytest
from cases import make_fast_model, make_two_factor_data

import covary
from covary.observers.tensorboard import TensorBoard

events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")


def test_each_fit_logs_its_history_to_its_own_directory(tmp_path):
    covary.plugin_manager().register(observer := TensorBoard(tmp_path / "runs"))
    try:
        models = [
            make_fast_model("dccae", random_state=seed).fit(make_two_factor_data(60)[:2])
            for seed in (0, 1)
        ]
    finally:
        covary.plugin_manager().unregister(observer)
    for run_number, model in enumerate(models, 1):
        log = events.EventAccumulator(str(tmp_path / "runs" / f"run{run_number}")).Reload()
        for name in ("loss", "cca", "reconstruction"):
            logged = [(event.step, event.value) for event in log.Scalars(name)]
            expected = model.history_[
                ["epoch", name]
            ].dropna()  # a term may be absent during the warm-up
            np.testing.assert_allclose(logged, expected, rtol=1e-6)
