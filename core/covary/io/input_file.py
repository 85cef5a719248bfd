"""The paths that users give: a file, optionally with one of its members and a view name."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from string import digits

type PathLike = str | os.PathLike[str]
type Paths = PathLike | Sequence["Paths"] | Mapping[str, PathLike]


@dataclass(frozen=True)
class InputFile:
    """One of the paths given to `read_views`.

    Attributes:
        path: The file, or the directory of a partitioned data set. It exists.
        member: The variable, sheet or data set named after a colon, as in `"data.mat:X1"`.
        view_name: The key under which the path was given, if `paths` was a dict.
    """

    path: Path
    member: str | None = None
    view_name: str | None = None

    @property
    def is_compressed(self) -> bool:
        """Whether the name ends in `.gz`."""
        return self.path.suffix.lower() == ".gz"

    @property
    def stem(self) -> str:
        """The name without its suffix and without `.gz`."""
        return self._uncompressed_path.stem

    @property
    def suffix(self) -> str:
        """The suffix before any `.gz`, in lower case. A directory is a Parquet data set."""
        return ".parquet" if self.path.is_dir() else self._uncompressed_path.suffix.lower()

    @property
    def _uncompressed_path(self) -> Path:
        return self.path.with_suffix("") if self.is_compressed else self.path

    def select_members(self, names: Collection[str]) -> list[str]:
        """Return the requested ones among the file's member names.

        Args:
            names: The names of all the file's members.

        Returns:
            All the names if `member` is `None`. Otherwise `member` itself or, if there is no
            such name, its numbered entries: `X` selects `X1`, `X2`, ….

        Raises:
            ValueError: If `member` selects nothing.
        """
        if self.member is None:
            return list(names)
        if self.member in names:
            return [self.member]
        if entries := [name for name in names if name.rstrip(digits) == self.member]:
            return entries
        available = f"It holds {', '.join(names)}" if names else "It has no named parts"
        raise ValueError(f"{self.path} has no {self.member!r}. {available}.")


def parse_paths(paths: Paths) -> list[InputFile]:
    """Flatten a path, a list of paths or a dict of view name → path."""
    if isinstance(paths, Mapping):
        return [_parse_path(path, view_name) for view_name, path in paths.items()]
    if isinstance(paths, list | tuple):
        return [file for path in paths for file in parse_paths(path)]
    return [_parse_path(paths, None)]


def _parse_path(path: object, view_name: str | None) -> InputFile:
    """Parse `file` or `file:member`. A file whose own name has a colon takes precedence."""
    if not isinstance(path, str | os.PathLike):
        raise ValueError(f"Expected a path, not {type(path).__name__}.")
    text = os.path.expanduser(path)
    if os.path.isdir(text) and not any(Path(text).rglob("*.parquet")):
        raise ValueError(f"{text} is a directory. Name the files in it.")
    if os.path.isfile(text) or os.path.isdir(text):
        return InputFile(Path(text), None, view_name)
    file_name, _, member = text.rpartition(":")
    if os.path.isfile(file_name):
        return InputFile(Path(file_name), member, view_name)
    raise FileNotFoundError(f"There is no file {text}.")
