"""mofapy2's side of the factor analysis job."""

from contextlib import redirect_stdout
from io import StringIO
from time import perf_counter

import numpy as np
from mofapy2.run.entry_point import entry_point

from benchmarks.job import JobData, Measurement


def time_fit(data: JobData, *, factor_count: int) -> Measurement:
    """Time a fit in float32 with the loosest convergence preset, dropping unused factors."""
    with redirect_stdout(StringIO()):
        model, start = entry_point(), perf_counter()
        model.set_data_options(use_float32=True)
        model.set_data_matrix([[view] for view in data.train], ["gaussian"] * len(data.train))
        model.set_model_options(factors=factor_count)
        model.set_train_options(convergence_mode="fast", dropR2=0.001, seed=0, quiet=True)
        model.build()
        model.run()
    seconds, factors = perf_counter() - start, model.model.nodes["Z"].getExpectation()
    iteration_count = np.isfinite(model.model.train_stats["time"]).sum()
    note = f"{iteration_count} iterations, {factors.shape[1]} factors"
    return Measurement(seconds, [factors], note=note)
