"""Train DCCAE on small noisy digits, and compare it with raw pixels and CCA."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Any

import covary
from covary.utils.optional import MissingExtraError, import_optional

if TYPE_CHECKING:
    import numpy as np
    from matplotlib.figure import Figure

_SCORE_TITLES = {"clustering_accuracy": "Clustering", "nmi": "NMI", "svm_error": "SVM error"}
_PLOTTED_ROW_COUNT = 720  # more points would overlap, and slow t-SNE down
_PANEL_INCHES = 5.6


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the command's flags."""
    parser.add_argument(
        "--output",
        "-o",
        type=Path,
        default=Path("demo"),
        metavar="DIRECTORY",
        help="the directory for the model and the picture (default: demo)",
    )
    parser.add_argument("--epochs", type=int, help="passes over the pairs (default: DCCAE's own)")
    parser.add_argument(
        "--pairs-per-image",
        type=int,
        default=5,
        metavar="N",
        help="training pairs drawn from each image (default: %(default)s)",
    )


def run(args: Namespace) -> None:
    """Train and score the models, then save DCCAE and a picture of the codes."""
    dataset = covary.load_dataset("noisy_digits", pairs_per_image=args.pairs_per_image)
    args.output.mkdir(parents=True, exist_ok=True)
    with _use_one_thread():
        models = _fit_models(dataset, "auto" if args.epochs is None else args.epochs)
        _print_scores(models, dataset)
        model_path = args.output / "dccae.safetensors"
        models["DCCAE"].save(model_path)
        print(f"\nThe model is in {model_path}.")
        _save_picture(models, dataset, args.output / "codes.png")


@contextmanager
def _use_one_thread() -> Iterator[None]:
    """Limit torch and BLAS to one thread: more gain little here, and stall on a busy machine."""
    import torch
    from threadpoolctl import threadpool_limits

    thread_count = torch.get_num_threads()
    with threadpool_limits(1):
        torch.set_num_threads(1)
        try:
            yield
        finally:
            torch.set_num_threads(thread_count)


def _fit_models(dataset: covary.Dataset, epochs: int | str) -> dict[str, Any]:
    """Fit CCA and DCCAE. `None` stands for the raw pixels."""
    print(
        f"Training on {len(dataset.train):,} pairs: a rotated digit, and another one with noise.\n"
        "The two share only their class, and no model is given labels.",
        flush=True,
    )
    # Ten classes span nine directions. A tenth would be whitened noise, which harms clustering.
    options: dict[str, Any] = {"n_components": dataset.n_components - 1, "random_state": 0}
    start = perf_counter()
    dccae = covary.DCCAE(optimizer={"epochs": epochs}, **options)
    dccae.fit(dataset.train, validation=dataset.tune)
    seconds = perf_counter() - start
    print(f"DCCAE took {seconds:.0f} s. On {len(dataset.test):,} new rotated digits:\n")
    return {"Raw pixels": None, "CCA": covary.CCA(**options).fit(dataset.train), "DCCAE": dccae}


def _print_scores(models: dict[str, Any], dataset: covary.Dataset) -> None:
    print(" " * 10 + "".join(f"{title:>12}" for title in _SCORE_TITLES.values()))
    for name, model in models.items():
        scores = covary.evaluate(model, dataset)
        print(f"{name:10}" + "".join(f"{scores[key]:12.1%}" for key in _SCORE_TITLES), flush=True)


def _save_picture(models: dict[str, Any], dataset: covary.Dataset, path: Path) -> None:
    from sklearn.manifold import TSNE

    try:
        import_optional("matplotlib", "plots", "The picture of the codes")
    except MissingExtraError as error:
        print(error)
        return
    rows = dataset.test[:_PLOTTED_ROW_COUNT]
    embeddings = {
        name: TSNE(max_iter=400, random_state=0).fit_transform(
            rows["rotated"] if model is None else model.transform(rows["rotated"])
        )
        for name, model in models.items()
    }
    plot_digits(embeddings, rows.side["label"]).savefig(path, dpi=100)
    print(f"A t-SNE picture of the codes is in {path}.")


def plot_digits(embeddings: dict[str, np.ndarray], digits: np.ndarray) -> Figure:
    """Draw a titled panel for each `(n_samples, 2)` embedding, with digits as the markers."""
    from matplotlib.figure import Figure

    figure = Figure((_PANEL_INCHES * len(embeddings), _PANEL_INCHES), layout="constrained")
    for index, (title, points) in enumerate(embeddings.items()):
        axes = figure.add_subplot(1, len(embeddings), index + 1, xticks=[], yticks=[])
        axes.set_title(title, fontsize=16)
        for digit in sorted(set(digits.tolist())):
            x, y = points[digits == digit].T
            axes.scatter(x, y, s=50, c=f"C{digit}", marker=f"${digit}$", linewidths=0.2)
    return figure
