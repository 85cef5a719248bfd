"""Column selectors: `age`, `@1`, `@-1`, `first..last` and `gene_*`."""

import re
from collections.abc import Sequence
from difflib import get_close_matches
from fnmatch import fnmatchcase
from typing import NoReturn

from covary.io.contents import Table
from covary.io.text import normalize_text


def select_columns(table: Table, selector: str | None) -> list[int]:
    """Return the indices of the selected columns, which may be none. A literal name wins."""
    if not selector:
        return []
    if (index := _find_column(table, selector)) is not None:
        return [index]
    first, dots, last = selector.partition("..")
    if dots:
        start, stop = _find_column(table, first), _find_column(table, last)
        if start is not None and stop is not None:
            return list(range(min(start, stop), max(start, stop) + 1))
    names = enumerate(table.column_names)
    if "*" in selector or "?" in selector:
        return [index for index, name in names if name and fnmatchcase(name, selector)]
    return [index for index, name in names if name.startswith(f"{selector}[")]  # a list column


def refuse_unknown_column(selector: str, known_names: Sequence[str], subject: str) -> NoReturn:
    """Raise the `ValueError` for a selector that matches nothing, with the closest names."""
    known_names = [name for name in dict.fromkeys(known_names) if name]
    closest = get_close_matches(selector, known_names, n=3) or known_names[:6]
    hint = f"Among the names: {', '.join(closest)}" if closest else "Count from the left, as in @1"
    raise ValueError(f"{subject} column {selector!r}. {hint}.")


def _find_column(table: Table, selector: str) -> int | None:
    name, names = normalize_text(selector), table.column_names
    matches = [index for index, other in enumerate(names) if other == name] or [
        index for index, other in enumerate(names) if other.casefold() == name.casefold()
    ]
    if name and len(matches) > 1:
        raise ValueError(
            f"{table} has {len(matches)} columns called {selector!r}. Select one by its position: "
            f"{' or '.join(f'@{index + 1}' for index in matches[:3])}."
        )
    if name and matches:
        return matches[0]
    if re.fullmatch(r"@-?[1-9]\d*", name) and abs(position := int(name[1:])) <= len(names):
        return position - 1 if position > 0 else position + len(names)
    return None
