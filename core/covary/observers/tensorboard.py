"""Training curves for TensorBoard."""

from itertools import count
from os import PathLike
from pathlib import Path
from typing import Any

from covary.registry import hookimpl
from covary.utils.optional import import_optional


class TensorBoard:
    """An observer that logs each epoch's record as TensorBoard scalars.

    Register it with `covary.plugin_manager().register(TensorBoard("runs"))`.

    Args:
        folder: The log directory. Each fit writes to a new subdirectory: run1, run2, and so on.

    Raises:
        MissingExtraError: If the extra `tensorboard` is not installed.
    """

    def __init__(self, folder: str | PathLike[str] = "runs") -> None:
        module = import_optional("torch.utils.tensorboard", "tensorboard", "TensorBoard logging")
        self.log_directory, self.writer_class = Path(folder), module.SummaryWriter
        self.writers: dict[object, Any] = {}  # by run, since threads may fit at once

    @hookimpl
    def covary_train_start(self, run: object) -> None:
        """Create the run's subdirectory and writer."""
        self.log_directory.mkdir(parents=True, exist_ok=True)
        for run_number in count(1):
            try:
                (path := self.log_directory / f"run{run_number}").mkdir()
            except FileExistsError:
                continue
            self.writers[run] = self.writer_class(path)
            return

    @hookimpl
    def covary_epoch(self, run: object, record: dict[str, Any]) -> None:
        """Log each value of `record`, with the epoch as its step."""
        for name, value in record.items():
            if name != "epoch":
                self.writers[run].add_scalar(name, value, record["epoch"])

    @hookimpl
    def covary_train_end(self, run: object) -> None:
        """Flush and close the run's writer."""
        if run in self.writers:
            self.writers.pop(run).close()
