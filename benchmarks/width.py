"""Time and peak memory of every method × operation × input shape: python -m benchmarks.width."""

import contextlib
import io
import signal
import warnings
from argparse import ArgumentParser
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.model_selection import GridSearchCV

import covary
from benchmarks import machine
from covary import cli, registry
from covary.testing import sample_views

# The rows, each view's columns, and the components.
SHAPES = {
    "small": (200, (10, 8), 2),
    "tall": (20_000, (60, 40), 2),
    "wide": (120, (3000, 800), 2),
    "many components": (1500, (130, 100), 50),
    "sparse": (2000, (400, 300), 2),
}
_DRAW_COUNT = 99  # of permutations and of resamples
_SPARSE_THRESHOLD = 2.0  # standard deviations: 2% of the entries exceed it


def make_views(shape: str, method: str) -> covary.Views:
    """Generate views of a named shape, with the side columns that `method` reads."""
    row_count, widths, _ = SHAPES[shape]
    views = sample_views(row_count, widths)
    side = {"label": views.side["label"]}
    side |= {"confounds": np.arange(row_count) % 7} if method == "partialcca" else {}
    if shape != "sparse":
        return covary.Views(dict(views), side)
    arrays: dict[str, Any] = dict(views)
    extremes = {name: x * (x > _SPARSE_THRESHOLD * x.std(0)) for name, x in arrays.items()}
    return covary.Views({name: sparse.csr_array(x) for name, x in extremes.items()}, side)


def make_command(model: Any, method: str, views: covary.Views) -> Callable[[], None]:
    """Write the views to files, and return a call of `covary fit` in this interpreter."""
    arguments = ["fit", "--method", method, "--n-components", str(model.n_components)]
    arrays: dict[str, Any] = dict(views)
    for name, view in arrays.items():
        table = pd.DataFrame(view.toarray() if sparse.issparse(view) else view).add_prefix(name)
        table.assign(**(views.side if name == "view0" else {})).to_csv(f"{name}.csv", index=False)
        arguments.append(f"{name}.csv")
    arguments += [word for name in views.side for word in (f"--{name}", name)]
    arguments += ["--set", "optimizer.epochs=3"] * isinstance(model, covary.DeepMethod)

    def run_command() -> None:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(errors):
            if cli.main(arguments):
                raise ValueError(errors.getvalue())

    errors = io.StringIO()
    return run_command


def make_call(operation: str, model: Any, method: str, views: covary.Views) -> Callable[[], Any]:
    """Return a function that performs `operation`. All but `fit` need a fitted `model`."""
    if operation == "command line":
        return make_command(model, method, views)
    first_view, target = views.only("view0"), [] if method == "plsda" else ["view1"]
    search = GridSearchCV(
        model, {"n_components": [1, model.n_components]}, cv=3, error_score="raise"
    )
    calls: dict[str, Callable[[], Any]] = {
        "fit": partial(model.fit, views),
        "transform": partial(model.transform, first_view),
        "predict": partial(model.predict, first_view, *target),
        "significance": partial(covary.significance, model, views, n_permutations=_DRAW_COUNT),
        "bootstrap": partial(covary.bootstrap, model, views, n_resamples=_DRAW_COUNT),
        "search": partial(search.fit, views),
    }
    return calls[operation]


def measure_call(call: Callable[[], Any], timeout: float) -> dict[str, Any]:
    """Run `call` once. A refusal or a timeout is recorded under `"error"`."""

    def raise_timeout(*_: Any) -> None:
        raise TimeoutError(f"over {timeout} s")

    signal.signal(signal.SIGALRM, raise_timeout)
    initial_mb, start, message = machine.reset_peak_resident_mb(), perf_counter(), ""
    try:
        signal.setitimer(signal.ITIMER_REAL, timeout)
        call()
    except (ValueError, TimeoutError) as error:
        message = str(error).strip()[:100]
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
    seconds, peak_mb = perf_counter() - start, machine.get_peak_resident_mb()
    extra_mb = None if peak_mb is None else round(peak_mb - initial_mb)
    return {"seconds": round(seconds, 4), "peak MB": extra_mb, "error": message}


def main() -> None:
    """Measure the requested cells, and append each to the output file."""
    operations = ["transform", "predict", "significance", "bootstrap", "search", "command line"]
    methods = registry.names("methods")
    parser = ArgumentParser("python -m benchmarks.width", description=__doc__)
    parser.add_argument("--methods", nargs="+", choices=methods, default=methods)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--operations", nargs="*", choices=operations, default=operations)
    parser.add_argument("--timeout", type=float, default=60, help="seconds for each cell")
    parser.add_argument("--output", type=Path, default=Path(__file__).with_name("width.csv"))
    args = parser.parse_args()
    output_path = args.output.absolute()
    warnings.simplefilter("ignore")
    covary.DCCA(optimizer={"epochs": 1}).fit(sample_views())  # torch imports its optimizers lazily
    with TemporaryDirectory() as directory, contextlib.chdir(directory):
        for method in args.methods:
            for shape in args.shapes:
                views = make_views(shape, method)
                model = registry.find("methods", method)(SHAPES[shape][2], verbose=False)
                if isinstance(model, covary.DeepMethod):
                    model.set_params(optimizer__epochs=3)
                for operation in ["fit", *args.operations]:
                    cell = {"method": method, "shape": shape, "operation": operation}
                    cell |= measure_call(make_call(operation, model, method, views), args.timeout)
                    print(*cell.values(), sep="\t", flush=True)
                    is_new = not output_path.exists()
                    pd.DataFrame([cell]).to_csv(output_path, mode="a", header=is_new, index=False)
                    if operation == "fit" and cell["error"]:
                        break


if __name__ == "__main__":
    main()
