"""Reading files as `Views`."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Literal

from tqdm import tqdm

from covary.data.alignment import Join
from covary.data.views import Schema, Views
from covary.io.column_roles import ColumnRoles
from covary.io.column_selection import select_views
from covary.io.contents import Content, Matrix
from covary.io.input_file import InputFile, Paths, parse_paths
from covary.io.joining import join_views
from covary.io.matching import match_views
from covary.io.options import ReadOptions
from covary.io.orientation import orient_matrices
from covary.io.reader import read_contents
from covary.io.transposition import orient_tables

type PerFile[T] = T | Mapping[str, T] | None
type Selectors = str | Sequence[str]


def read_views(
    paths: Paths,
    *,
    id: PerFile[str] = None,
    label: str | None = None,
    group: str | None = None,
    side: Mapping[str, Selectors] | None = None,
    drop: Selectors = (),
    views: Mapping[str, Selectors] | None = None,
    like: Any = None,
    join: Join = "exact",
    sep: PerFile[str] = None,
    decimal: PerFile[Literal[".", ","]] = None,
    encoding: PerFile[str] = None,
    header: PerFile[bool] = None,
    skip_rows: PerFile[int] = None,
    skip_footer: PerFile[int] = None,
    empty_rows: PerFile[Literal["skip", "missing"]] = None,
    transpose: PerFile[bool] = None,
    progress: bool = False,
) -> Views:
    """Read views from text files, workbooks, and any other format that has a reader plugin.

    A file that could be read in two ways is refused, with the argument that settles it. A column
    is given by name, by position (`"@1"`, `"@-1"`), as a range (`"a..d"`) or as a pattern
    (`"gene_*"`). `id` and the arguments from `sep` on take one value, or a dict by file.

    Args:
        paths: A path, a list of paths, or a dict of view name → path. A view is named after its
            file, or its variable or sheet where there are several. `"file.mat:X1"` selects one.
        id: The column that identifies rows. It is read as text, joins the files and becomes the
            result's `index`.
        label: The column or variable that holds classes.
        group: The column or variable that holds groups, such as subjects.
        side: Other side columns, such as `{"confounds": ["age", "sex"]}`.
        drop: Columns, variables or sheets to leave out.
        views: Splits a table into views, as a dict of view name → columns.
        like: A fitted model, or other `Views`. Files are matched to its views by name or by
            their columns.
        join: What to do when the files' IDs differ, as in `Views`.
        sep: The character between cells.
        decimal: The decimal mark. The other of `.` and `,` then separates thousands.
        encoding: The encoding of text files, if it is not UTF-8.
        header: Whether the first row holds column names.
        skip_rows: The number of lines above the header.
        skip_footer: The number of rows below the table.
        empty_rows: Whether an empty row is spacing or a sample whose values are all missing.
        transpose: Whether the samples are the file's columns, and the features its rows.
        progress: Whether to show a progress bar on standard error.

    Returns:
        The views, with the IDs as their `index` and the side columns in their `side`.

    Raises:
        FileNotFoundError: If a path does not exist.
        ValueError: If a file is invalid or ambiguous. The message names the line or the argument.
        MissingExtraError: If the format needs a library that is not installed.
    """
    roles = ColumnRoles(
        _to_selector_lists({"label": label, "group": group, **(side or {})}), _to_list(drop)
    )
    per_file: dict[str, Any] = {"id": id, "sep": sep, "decimal": decimal, "encoding": encoding}
    per_file |= {"header": header, "skip_rows": skip_rows, "skip_footer": skip_footer}
    per_file |= {"empty_rows": empty_rows, "transpose": transpose}
    side_selectors = [selector for selectors in roles.side.values() for selector in selectors]
    options = ReadOptions(per_file, side_selectors, roles.drop)
    schema = None
    if like is not None:
        schema = Schema.from_views(like) if isinstance(like, Views) else like.fitted_.schema

    files = parse_paths(paths)
    contents = _read_files(files, options, progress)
    options.check_keys_used()
    contents = orient_tables(contents, options, schema.columns if schema else {})
    for file in files:
        roles.add_file([content for content in contents if content.file is file])
    roles.check_selectors_matched()
    if isinstance(id, str) and all(content.ids is None for content in contents):
        raise ValueError(f"No file has IDs called {id!r}.")

    if schema and not views:
        selections = match_views(roles, schema.columns)
        selections.sort(key=lambda selection: list(schema.columns).index(selection.view))
    else:
        selections = select_views(roles, _to_selector_lists(views or {}))
        selections.sort(key=lambda selection: contents.index(selection.content))
    if not selections:
        raise ValueError("The files hold no view: nothing is left beside IDs and side columns.")
    matrices = [each.content for each in selections if isinstance(each.content, Matrix)]
    orient_matrices(matrices, roles.get_row_counts(), schema.shapes if schema else {})
    return join_views(selections, roles, join)


def _read_files(files: list[InputFile], options: ReadOptions, progress: bool) -> list[Content]:
    contents = []
    for file in files:
        size, title = file.path.stat().st_size, f"Reading {file.path.name}"
        with tqdm(
            desc=title, total=size, unit="B", unit_scale=True, leave=False, disable=not progress
        ) as bar:
            options.report_progress = partial(_advance_bar, bar)
            contents += read_contents(file, options)
    return contents


def _advance_bar(bar: tqdm, position: int) -> None:
    bar.update(position - bar.n)


def _to_list(selectors: Selectors) -> list[str]:
    is_list = isinstance(selectors, Sequence) and not isinstance(selectors, str)
    items: list[Any] = list(selectors) if is_list else [selectors]
    if invalid := [item for item in items if not isinstance(item, str)]:
        raise ValueError(f"Name columns with text, not {invalid[0]!r}. The first column is '@1'.")
    return items


def _to_selector_lists(columns: Mapping[str, Selectors | None]) -> dict[str, list[str]]:
    return {name: _to_list(value) for name, value in columns.items() if value is not None}
