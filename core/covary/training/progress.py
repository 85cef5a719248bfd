"""A progress bar."""

import sys
from typing import Any, Literal

from covary.registry import hookimpl
from covary.training.run import Run

_AUTO_DELAY_SECONDS = 2  # a shorter fit needs no progress bar


class Progress:
    """An observer that shows a progress bar.

    Args:
        verbose: Whether to show it. `"auto"` shows it for long fits in a terminal or a notebook.
    """

    def __init__(self, verbose: bool | Literal["auto"]) -> None:
        self.verbose = verbose
        self.bar: Any = None

    @hookimpl
    def covary_train_start(self, run: Run) -> None:
        """Open the bar."""
        is_auto = self.verbose == "auto"
        interactive = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        if interactive if is_auto else self.verbose:
            from tqdm import tqdm  # plain text works in notebooks without widgets too

            delay = _AUTO_DELAY_SECONDS if is_auto else 0
            self.bar = tqdm(total=run.epochs, initial=len(run.history), unit="epoch", delay=delay)

    @hookimpl
    def covary_epoch(self, record: dict[str, Any]) -> None:
        """Advance the bar, and show the losses."""
        if self.bar is not None:
            keys = ("loss", "heldout_loss", "monitor")
            losses = {key: record[key] for key in keys if key in record}
            self.bar.set_postfix(losses, refresh=False)
            self.bar.update()

    @hookimpl
    def covary_train_end(self) -> None:
        """Close the bar."""
        if self.bar is not None:
            self.bar.close()
