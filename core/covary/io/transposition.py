"""Transposing tables that store features in rows and samples in columns, as omics files do."""

import re
from collections.abc import Mapping, Sequence
from warnings import warn

from covary.io.contents import TRANSPOSE_ADVICE, Content, Table
from covary.io.layout import TOTAL_NAME
from covary.io.numbers import is_free_text
from covary.io.options import ReadOptions
from covary.io.selectors import select_columns
from covary.utils.errors import Argument, ArgumentError, ArgumentWarning

# The first header cells of featureCounts, QIIME and a GEO series matrix.
_FEATURE_TABLE_CORNERS = ("geneid", "#otu id", "id_ref")
_FEATURE_COUNTS_ANNOTATIONS = ["chr", "start", "end", "strand", "length"]
_FEATURE_ID_NAME = re.compile(
    r"(?i).*(gene(?!r)|feature|probe|otu|asv|protein|peptide|metabolite|transcript|symbol|taxon)"
)

type Orientations = dict[bool, set[str]]  # whether transposed → the sample IDs in that case


def orient_tables(
    contents: Sequence[Content],
    options: ReadOptions,
    feature_names: Mapping[str, Sequence[str | int] | None],
) -> list[Content]:
    """Transpose the tables that need it.

    Args:
        contents: The contents of all files.
        options: The options of the call.
        feature_names: By view, the columns of the model that the files are matched to, if any.

    Raises:
        ValueError: If the files align both as they are and transposed.
    """
    tables = [content for content in contents if isinstance(content, Table)]
    decisions = {table: _decide_alone(table, options, feature_names) for table in tables}
    if len(tables) > 1 and None in decisions.values():
        decisions |= _decide_by_ids(decisions)
    for table in tables:
        if decisions[table] and not table.options.transpose:
            warn(
                ArgumentWarning(
                    f"{table} is read with its features in rows and its samples in columns. Use ",
                    *(Argument("transpose", False), " if its rows are the samples."),
                ),
                stacklevel=3,
            )
    return [
        _transpose_table(content, options)
        if isinstance(content, Table) and decisions[content]
        else content
        for content in contents
    ]


def _decide_alone(
    table: Table, options: ReadOptions, feature_names: Mapping[str, Sequence[str | int] | None]
) -> bool | None:
    """Return whether to transpose a table, or `None` if only the other files can tell."""
    header = {name.casefold() for name in table.column_names}
    side_names = {selector.casefold() for selector in options.side_selectors}
    is_for_all_files = not isinstance(options.per_file["transpose"], Mapping)
    if table.annotated_matrix or (header & side_names and is_for_all_files):
        return False  # a sample sheet keeps its orientation beside transposed views
    if table.options.transpose is not None:
        return table.options.transpose
    views = [{str(name).casefold() for name in names} for names in feature_names.values() if names]
    if not table.has_header or header & side_names or any(names <= header for names in views):
        return False
    if table.column_names[0].casefold() in _FEATURE_TABLE_CORNERS:
        return True
    if (side_names or views) and table.options.id not in table.column_names[1:]:
        row_names = {cell.casefold() for cell in table.preview_text(0)}
        if row_names & side_names or any(names <= row_names for names in views):
            return True
    return None


def _decide_by_ids(decisions: dict[Table, bool | None]) -> dict[Table, bool | None]:
    """Choose the orientations under which the tables share their sample IDs."""
    candidates = {table: _get_orientations(table, fixed) for table, fixed in decisions.items()}
    candidates = {table: orientations for table, orientations in candidates.items() if orientations}
    if len(candidates) < 2:
        return {}
    (first, first_orientations), *others = candidates.items()
    solutions = []
    for is_transposed, ids in first_orientations.items():
        solution = {table: _find_orientation(ids, each, is_transposed) for table, each in others}
        if None not in solution.values():
            solutions.append({first: is_transposed, **solution})
    if len(solutions) < 2:
        return solutions[0] if solutions else {}
    if first.options.id and not _FEATURE_ID_NAME.match(first.options.id):
        return solutions[0]  # the user has named the column that identifies the samples
    raise ArgumentError(
        f"{first} and {others[0][0]} share both row names and column names, so the samples could "
        "be either. ",
        *TRANSPOSE_ADVICE,
    )


def _get_orientations(table: Table, decision: bool | None) -> Orientations:
    """Return the sample IDs under each orientation that is possible and has IDs."""
    names = table.column_names
    if decision:
        return {True: set(names[1:])} if table.has_header else {}
    index = next(iter(select_columns(table, table.options.id)), None)
    if index is None and not table.has_row_names and not table.is_text_column(0):
        return {}
    row_ids = table.preview_text(index or 0)
    # Default row numbers are not feature names, and R's default V1, V2, … are not sample IDs.
    is_default = list(row_ids[:3]) in (["0", "1", "2"], ["1", "2", "3"]) or names[1:2] == ["V1"]
    if decision is False or index or is_default:
        return {False: set(row_ids)}
    return {False: set(row_ids), True: set(names[1:])}


def _find_orientation(ids: set[str], candidates: Orientations, is_transposed: bool) -> bool | None:
    """Return the orientation whose IDs match `ids`, or `None`."""
    for orientation, other_ids in candidates.items():
        # Any shared ID matches rows with rows. A transposition needs stronger evidence.
        min_count = max(2, min(len(ids), len(other_ids)) // 2 + 1)
        if len(ids & other_ids) >= (min_count if orientation or is_transposed else 1):
            return orientation
    return None


def _transpose_table(table: Table, options: ReadOptions) -> Table:
    """Transpose a table, leaving out the columns that annotate features."""
    names, name_index = table.column_names, _find_feature_names(table)
    dropped = {selector: select_columns(table, selector) for selector in options.drop_selectors}
    excluded = {name_index, *(index for indices in dropped.values() for index in indices)}
    if [name.casefold() for name in names[1:6]] == _FEATURE_COUNTS_ANNOTATIONS:
        excluded.update(range(1, 6))
    samples = [index for index in range(len(names)) if index not in excluded]
    annotations = [index for index in samples if table.is_text_column(index)]
    if annotations and name_index is not None:  # a sample may have a label and no measurement
        side_names = {selector.casefold() for selector in options.side_selectors}
        is_feature = [name.casefold() not in side_names for name in table.preview_text(name_index)]
        annotations = [i for i in annotations if is_free_text(table.preview_text(i)[is_feature])]
    if annotations and annotations != samples:
        selectors = table.format_selectors(annotations)
        warn(f"These columns of {table} hold text, so are left out: {selectors}.", stacklevel=4)
        samples = [index for index in samples if index not in annotations]
    if not samples:
        raise ValueError(f"{table} has no column left to be a sample.")
    if TOTAL_NAME.fullmatch(last_name := names[samples[-1]]):
        raise ArgumentError(
            f"The column {last_name!r} of {table} looks like totals. Leave it out with ",
            *(Argument("drop", last_name), ", or rename it."),
        )
    transposed = table.transpose(name_index, samples)
    transposed.applied_selectors = tuple(selector for selector in dropped if dropped[selector])
    return transposed


def _find_feature_names(table: Table) -> int | None:
    """Return the index of the column that names the features, if there is one."""
    if indices := select_columns(table, table.options.id):
        return indices[0]
    corner, last_index = table.column_names[0].casefold(), len(table.column_names) - 1
    is_declared = _FEATURE_ID_NAME.match(corner) or corner.endswith(("id", "id_ref"))
    if table.has_row_names or is_declared or table.is_text_column(0):
        return 0
    return last_index if table.is_text_column(last_index) else None
