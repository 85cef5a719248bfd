"""Escaping of text that a spreadsheet would evaluate as a formula when it opens a CSV file."""

import re

# A signed number is not a formula, so an ID such as -5 stays as it is.
_FORMULA = re.compile(r"'*(?![-+]\d+(\.\d+)?\Z)(\s*[-+=@]|[\t\r])")


def escape_formula(text: str) -> str:
    """Prefix an apostrophe to text that starts like a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def unescape_formula(text: str) -> str:
    """Undo `escape_formula`, so that written IDs still match the files that they came from."""
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text
