"""The notations of numbers in text: decimal marks, thousands separators and missing values."""

import re
from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd

MISSING = ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NAN", "null", "NULL", "None", "<NA>"]
# `1.234` or `1,234`: the mark may be decimal or may separate thousands.
AMBIGUOUS_NUMBER = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")
# A number with a sign, a currency or a percentage around it: `(0.42)`, `0.42-`, `$3`, `<0.1`.
DECORATED_NUMBER = re.compile(r"\W*\d[\d.,\s]*\W*")

_KEYWORDS = {
    **dict.fromkeys(MISSING, np.nan),
    **dict.fromkeys(["true", "True", "TRUE"], 1.0),
    **dict.fromkeys(["false", "False", "FALSE"], 0.0),
}
_SPACES = " '’\u00a0\u202f"  # these separate thousands under either decimal mark
_OTHER_MARK = {".": ",", ",": "."}
_GRAMMAR = {
    mark: re.compile(
        rf"[-+−]?(inf(inity)?|(?=[{mark}]?\d)(\d*|[1-9]\d{{0,2}}([{other}{_SPACES}]\d{{3}})+)"
        rf"([{mark}]\d*)?(e[-+]?\d+)?)|[-+]?nan",
        re.IGNORECASE | re.ASCII,
    )
    for mark, other in _OTHER_MARK.items()
}
_TO_PYTHON_NOTATION = {
    mark: str.maketrans({mark: ".", "−": "-"} | dict.fromkeys(other + _SPACES))
    for mark, other in _OTHER_MARK.items()
}


class CellParseError(ValueError):
    """The cell at `position` is not a number or, if `is_ambiguous`, has two readings."""

    def __init__(self, position: int, is_ambiguous: bool) -> None:
        self.position, self.is_ambiguous = position, is_ambiguous


def parse_number(cell: str, mark: str) -> float | None:
    """Parse a cell under one decimal mark. Return NaN if it is missing and `None` if invalid."""
    if _GRAMMAR[mark].fullmatch(cell):
        return float(cell.translate(_TO_PYTHON_NOTATION[mark]))
    return _KEYWORDS.get(cell)


def is_value(cell: str) -> bool:
    """Return whether a cell is not empty, and could be in a numeric column."""
    return bool(cell) and any(parse_number(cell, mark) is not None for mark in _OTHER_MARK)


def is_free_text(cells: Iterable[str]) -> bool | None:
    """Return whether no cell resembles a number, or `None` if all cells are missing."""
    observed = set(cells).difference(MISSING)
    has_number = any(is_value(cell) or DECORATED_NUMBER.fullmatch(cell) for cell in observed)
    return not has_number if observed else None


def parse_cells(
    cells: np.ndarray,
    decimal: str | None,
    known_mark: str | None,
    may_group_with_points: Callable[[], bool],
) -> np.ndarray:
    """Parse cells under the one decimal mark that fits them all.

    Args:
        cells: Strings, of shape (n_cells,).
        decimal: The user's decimal mark. Without it, `1,234` is never read as thousands.
        known_mark: The decimal mark that the rest of the file uses, if it shows one.
        may_group_with_points: Tells whether `1.234` may be 1234, if no cell shows the mark.

    Returns:
        The values, of shape (n_cells,).

    Raises:
        CellParseError: For the first cell that is invalid or ambiguous.
    """
    codes, distinct = pd.factorize(cells)
    readings: dict[str, list[float | None]] = {}
    for mark in decimal or known_mark or _OTHER_MARK:
        readings[mark] = [parse_number(cell, mark) for cell in distinct]
        if None not in readings[mark]:
            break
    mark = min(readings, key=lambda mark: readings[mark].count(None))
    if None in readings[mark]:
        position = np.argmax(codes == readings[mark].index(None))
        raise CellParseError(int(position), is_ambiguous=False)

    ambiguous = [cell for cell in distinct if not decimal and AMBIGUOUS_NUMBER.fullmatch(cell)]
    if ambiguous and (known_mark or any(map(_shows_decimal_mark, distinct))):
        ambiguous = [cell for cell in ambiguous if mark not in cell]
    elif ambiguous and not any("," in cell for cell in ambiguous):
        ambiguous = ambiguous if may_group_with_points() else []
    if ambiguous:
        raise CellParseError(int(np.argmax(cells == ambiguous[0])), is_ambiguous=True)
    return np.array(readings[mark], np.float64)[codes]


def _shows_decimal_mark(cell: str) -> bool:
    return (parse_number(cell, ".") is None) != (parse_number(cell, ",") is None)
