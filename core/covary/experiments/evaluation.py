"""Loading a registered data set, and evaluating a fitted model on it."""

from dataclasses import replace
from typing import Any, Literal

from covary.base.dataset import Dataset, DataSource
from covary.base.evaluation import run_evaluations
from covary.estimator.method import Method


def load_dataset(name: str, **options: Any) -> Dataset:
    """Load a registered data set.

    Files are read from the directory `COVARY_DATA` if they are there, and downloaded otherwise.

    Args:
        name: The registered name. `covary list datasets` prints the names.
        **options: The options of that data set.

    Returns:
        The training, tuning and test splits.

    Raises:
        ValueError: If `name` is not registered, or an option is unknown or invalid.

    Example:
        >>> load_dataset("noisy_digits").test
        Views(1440 rows: rotated (256,), noisy (256,); side: label)
    """
    return DataSource.parse({"name": name, **options}).load()


def evaluate(
    model: Method | None,
    data: Dataset,
    evaluations: Any = None,
    *,
    split: Literal["test", "tune"] = "test",
) -> dict[str, float]:
    """Score the codes of the first view, which is encoded without the other views.

    Args:
        model: A fitted model, or `None` to score the raw first view.
        data: The data set.
        evaluations: A registered name, a dict with a `name` and options, an `Evaluation`, or a
            list of these. The default is `data.evaluations`.
        split: The split to report on. Use `"tune"` during model selection.

    Returns:
        The scores of all evaluations, by name.

    Raises:
        ValueError: If `split` is invalid, there is no evaluation to run, two evaluations report
            the same score name, or a code is NaN or infinite.

    Example:
        >>> sorted(evaluate(None, load_dataset("noisy_digits"), "clustering"))
        ['clustering_accuracy', 'nmi']
    """
    if split not in ("test", "tune"):
        raise ValueError(f"split must be 'test' or 'tune', not {split!r}.")
    if split == "tune":
        data = replace(data, test=data.tune)
    if evaluations is None:
        evaluations = data.evaluations
    return run_evaluations(evaluations, data, None if model is None else model.encode)
