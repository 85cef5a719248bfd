"""What a file holds: matrices, and tables whose columns have yet to be given roles."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from covary.data.tables import LabeledArray
from covary.io.input_file import InputFile
from covary.io.numbers import is_free_text
from covary.io.options import FileOptions
from covary.utils.errors import Argument

type MessageParts = tuple[str | Argument, ...]

TRANSPOSE_ADVICE: MessageParts = (
    *("Use ", Argument("transpose", False), " if they are the rows, or "),
    *(Argument("transpose", True), " if they are the columns."),
)


@dataclass(kw_only=True, eq=False)
class Content:
    """One table or matrix of a file.

    Attributes:
        file: The file.
        options: Its layout options.
        member: Its name within the file, if it was requested or the file holds several.
        ids: The row IDs, once they are identified.
    """

    file: InputFile
    options: FileOptions
    member: str | None = None
    ids: pd.Index | None = None

    @property
    def name(self) -> str:
        """The default name of its view."""
        return self.file.view_name or self.member or self.file.stem

    def __str__(self) -> str:
        return f"{self.file.path}:{self.member}" if self.member else str(self.file.path)


@dataclass(kw_only=True, eq=False)
class Matrix(Content):
    """An array of one dtype, which has one role as a whole."""

    values: Any
    column_names: list[str] | None = None
    has_ambiguous_orientation: bool = False

    @property
    def is_text(self) -> bool:
        """Whether the values are strings or other objects."""
        return getattr(self.values.dtype, "kind", "f") in "USOT"

    @property
    def is_vector(self) -> bool:
        """Whether there is one value per row."""
        return self.values.shape[1:] in ((), (1,))


@dataclass(kw_only=True, eq=False)
class Table(Content, ABC):
    """Columns that can each be read as text, classes or numbers.

    Attributes:
        column_names: The names, with `""` for an unnamed column.
        row_count: The number of rows.
        has_header: Whether the file names the columns.
        has_row_names: Whether the format makes the first column the IDs, as R's unnamed one.
        annotated_matrix: The matrix that this table describes, if it is never a view itself.
        skipped_rows: The positions of the empty rows that were skipped by default.
        applied_selectors: The `drop` selectors that were applied before transposition.
    """

    column_names: list[str]
    row_count: int
    has_header: bool = True
    has_row_names: bool = False
    annotated_matrix: Matrix | None = None
    skipped_rows: tuple[int, ...] = ()
    applied_selectors: tuple[str, ...] = ()

    def get_text(self, index: int) -> np.ndarray:
        """Return a column exactly as it is written, in Unicode NFC, with `""` where empty."""
        return self.preview_text(index)

    @abstractmethod
    def preview_text(self, index: int, rows: slice = slice(None)) -> np.ndarray:
        """Return a column as text without reading the file again. Numbers may be reformatted."""

    @abstractmethod
    def get_classes(self, index: int) -> np.ndarray:
        """Return a categorical column, with NaN or `None` where it is empty."""

    @abstractmethod
    def get_numbers(self, indices: list[int]) -> LabeledArray:
        """Return numeric columns, or raise `ValueError` for the first that is not."""

    @abstractmethod
    def transpose(self, name_index: int | None, sample_indices: list[int]) -> "Table":
        """Return a table with a row for each of these columns, whose names become column 0.

        Args:
            name_index: The column that names the features, if there is one.
            sample_indices: The columns that hold samples.
        """

    def format_location(self, row: int) -> str:
        """Describe where a row is, for an error message."""
        return f"{self}, row {row + 1}"

    def is_text_column(self, index: int) -> bool:
        """Return whether a column has text, and nothing that resembles a number."""
        if is_free_text(self.preview_text(index, slice(3))) is False:  # decides most columns
            return False
        return bool(is_free_text(self.preview_text(index)))

    def get_selector(self, index: int) -> str:
        """Return the selector of a column: its name if that is unique, else its position."""
        name = self.column_names[index]
        return name if name and self.column_names.count(name) == 1 else f"@{index + 1}"

    def format_selectors(self, indices: list[int]) -> str:
        """List the first few of these columns, for a message."""
        remainder = f" and {len(indices) - 5} more" if len(indices) > 5 else ""
        return ", ".join(map(self.get_selector, indices[:5])) + remainder


def suggest_roles(selector: str) -> MessageParts:
    """Return the advice for a column or variable that holds no measurements."""
    return (
        *("Use ", Argument("id", selector), " if it identifies the rows, "),
        *(Argument("label", selector), " if it holds classes, or "),
        *(Argument("drop", selector), "."),
    )
