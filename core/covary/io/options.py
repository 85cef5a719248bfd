"""The arguments of `read_views` that readers use, resolved for each file."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt

from covary.base.spec import Spec, validate_options
from covary.io.input_file import InputFile


class FileOptions(Spec):
    """The layout of one file or sheet. `None` means that it is inferred from the content."""

    sep: Annotated[str, Field(pattern=r'^[^"\r\n]$')] | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None
    header: bool | None = None
    skip_rows: NonNegativeInt | None = None
    skip_footer: NonNegativeInt | None = None
    empty_rows: Literal["skip", "missing"] | None = None
    transpose: bool | None = None
    id: str | None = None


@dataclass
class ReadOptions:
    """The options of one call to `read_views`.

    Attributes:
        per_file: Each field of `FileOptions`, as one value or as a dict by view, file or member,
            with `"*"` for the rest.
        side_selectors: The selectors of all side columns.
        drop_selectors: The selectors of the columns and members to leave out.
        report_progress: Called with the number of bytes of the current file read so far.
    """

    per_file: Mapping[str, Any]
    side_selectors: Collection[str]
    drop_selectors: Collection[str]
    report_progress: Callable[[int], object] = int
    _known_keys: set[str | None] = field(default_factory=set)

    def get_file_options(self, file: InputFile, member: str | None = None) -> FileOptions:
        """Resolve the options of a file or of one of its members. The most specific key wins."""
        keys = [file.view_name, member, file.stem, file.path.name, str(file.path), "*"]
        self._known_keys.update(keys)
        resolved = {
            option: next((value[key] for key in keys if key in value), None)
            if isinstance(value, Mapping)
            else value
            for option, value in self.per_file.items()
        }
        return validate_options(FileOptions, resolved)

    def check_keys_used(self) -> None:
        """Raise `ValueError` if an option names something that no file resolved to."""
        for option, value in self.per_file.items():
            for key in value if isinstance(value, Mapping) else ():
                if key not in self._known_keys:
                    raise ValueError(f"{option} is given for {key!r}, which is no file or view.")
