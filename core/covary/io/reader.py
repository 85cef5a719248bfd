"""The base class of reader plugins, and the conversion of what they return."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import pandas as pd

from covary import registry
from covary.io.contents import Content, Matrix
from covary.io.frame_table import FrameTable
from covary.io.input_file import InputFile
from covary.io.options import ReadOptions
from covary.io.text import to_text


@dataclass(frozen=True)
class AnnotatedMatrix:
    """A matrix with names for its rows and columns, as a `Reader` may return it.

    Attributes:
        values: An array, a sparse matrix or a lazy array of shape (n_samples, n_features).
        feature_names: The names of the columns.
        annotations: One row per sample. The index holds the IDs, and the columns can be
            selected as side columns.
    """

    values: Any
    feature_names: Sequence[str] | None = None
    annotations: pd.DataFrame | None = None


class Reader(ABC):
    """Base class of file formats. A reader is registered under its suffix, without the dot.

    Attributes:
        accepts_gzip: Whether `read` also opens files whose names end in `.gz`.
        has_ambiguous_orientation: Whether the format's users store samples in columns as often
            as in rows. The orientation of its matrices is then inferred from their shapes.
        options: `options.get_file_options(file)` has the `encoding`, `sep` and other layout
            arguments that `read_views` was given for a file.
    """

    kind: ClassVar[str] = "readers"
    accepts_gzip: ClassVar[bool] = False
    has_ambiguous_orientation: ClassVar[bool] = False

    def __init__(self, options: ReadOptions) -> None:
        self.options = options

    @abstractmethod
    def read(self, file: InputFile) -> Any:
        """Read one file.

        Args:
            file: The path, and the requested member if there is one.

        Returns:
            A DataFrame, whose index holds the IDs unless it is the default one; an array, a
            sparse matrix or anything else with `shape`, `dtype` and row indexing; an
            `AnnotatedMatrix`; or a dict of member name → any of these. The dict may hold all
            members, or only those of `file.select_members(names)`.
        """


def read_contents(file: InputFile, options: ReadOptions) -> list[Content]:
    """Read a file with the reader of its suffix, and name it in any error."""
    reader = _create_reader(file, options)
    try:
        result = reader.read(file)
    except (ImportError, MemoryError, PermissionError):
        raise
    except Exception as error:  # each library has its own exceptions for a damaged file
        if isinstance(error, ValueError) and str(file.path) in str(error):
            raise
        raise ValueError(f"Cannot read {file.path} as {file.suffix}: {error}") from error

    if not isinstance(result, Mapping):
        file.select_members([])
        result = {file.stem: result}
    members = {name: result[name] for name in file.select_members(result)}
    members = {name: value for name, value in members.items() if _has_rows(value)}
    if not members:
        raise ValueError(f"{file.path} holds no table or matrix.")
    contents = []
    for name, value in members.items():
        member = name if file.member or len(members) > 1 else None
        origin = Content(file=file, options=options.get_file_options(file, name), member=member)
        contents += _to_contents(value, origin, reader.has_ambiguous_orientation)
    return contents


def _create_reader(file: InputFile, options: ReadOptions) -> Reader:
    suffixes = [f".{name}" for name in registry.names("readers")]
    if file.suffix not in suffixes:
        raise ValueError(f"Cannot read {file.path}. The formats are {', '.join(suffixes)}.")
    reader: Reader = registry.find("readers", file.suffix[1:])(options)
    if file.is_compressed and not reader.accepts_gzip:
        raise ValueError(f"Cannot read {file.path} while it is compressed. Run gunzip on it.")
    return reader


def _has_rows(value: Any) -> bool:
    if isinstance(value, AnnotatedMatrix):
        value = value.values
    return isinstance(value, Content) or any(getattr(value, "shape", ())[:1])


def _to_contents(value: Any, origin: Content, is_ambiguous: bool) -> list[Content]:
    if isinstance(value, Content):
        return [value]
    if isinstance(value, pd.DataFrame):
        return [FrameTable.from_frame(value, origin)]
    if not isinstance(value, AnnotatedMatrix):
        return [Matrix(**vars(origin), values=value, has_ambiguous_orientation=is_ambiguous)]
    names = None if value.feature_names is None else list(to_text(value.feature_names))
    matrix = Matrix(**vars(origin), values=value.values, column_names=names)
    if value.annotations is None:
        return [matrix]
    return [matrix, FrameTable.from_frame(value.annotations, origin, annotated_matrix=matrix)]
