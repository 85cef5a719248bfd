"""Delimited text files: CSV, TSV and the like.

The file is read in blocks of lines. Arrow parses the numbers of each regular block. The
first block, which holds the header, and any irregular block are split into text cells instead.
"""

import csv
import gzip
import re
from collections import Counter, deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from io import StringIO, TextIOWrapper
from itertools import islice

import numpy as np
import torch

from covary.io.contents import Content
from covary.io.grid import Block, Grid, NumberedRow
from covary.io.input_file import InputFile
from covary.io.layout import find_table
from covary.io.numeric_block import parse_numeric_block
from covary.io.options import ReadOptions
from covary.io.reader import Reader
from covary.io.text_table import TextTable
from covary.utils.errors import Argument, ArgumentError

_SEPARATORS = "\t;|,"  # in order of precedence: commas may be decimal marks
_NO_SEPARATOR = "\x1e"  # for a file of one column
_HEAD_SIZE = 8192  # characters in the first block, which then gets at least one more whole line
_BLOCK_SIZE = 2**18  # characters; parsing needs about ten times as many bytes
_MAX_THREADS = 4


class DelimitedReader(Reader):
    """Reads `.csv`, `.tsv`, `.txt` and `.dat` files."""

    accepts_gzip = True

    def read(self, file: InputFile) -> TextTable:
        """Return the file's one table."""
        origin = Content(file=file, options=self.options.get_file_options(file))
        try:
            parser = _Parser(origin, self.options)
            grid = Grid(parser.iter_blocks(), parser.sep, parser.iter_rows, parser.cell_count)
        except UnicodeError:
            raise ArgumentError(
                f"{origin} is not {origin.options.encoding or 'UTF-8'} text. Give its encoding, ",
                *("such as ", Argument("encoding", "cp1252")),
                *(" or ", Argument("encoding", "utf-16"), "."),
            ) from None
        return find_table(grid, origin, self.options.side_selectors)


class _Parser:
    """Splits one file into blocks."""

    def __init__(self, origin: Content, read_options: ReadOptions) -> None:
        self.origin, self.read_options = origin, read_options
        _, head = next(self._iter_chunks())
        self.sep = origin.options.sep or _detect_separator(head.decode(), origin.file)
        sample = head[len(head) // 2 :]  # mostly numbers, even if the header is long
        density = (sample.count(self.sep.encode()) + sample.count(b"\n")) / len(sample)
        self.cell_count = int(1.1 * density * origin.file.path.stat().st_size)  # an estimate

    def iter_blocks(self) -> Iterator[Block]:
        """Yield the blocks in order, parsing a few at once in threads."""
        chunks, thread_count = self._iter_chunks(), min(torch.get_num_threads(), _MAX_THREADS)
        yield Block.from_rows(self._split_cells(*next(chunks)))
        with ThreadPoolExecutor(thread_count) as pool:
            pending: deque[Future[Block]] = deque()
            for first_line, data in chunks:
                pending.append(pool.submit(self._parse_block, first_line, data))
                if len(pending) > thread_count:
                    yield pending.popleft().result()
            yield from (future.result() for future in pending)

    def iter_rows(self) -> Iterator[NumberedRow]:
        """Yield every row as text."""
        for first_line, data in self._iter_chunks():
            yield from self._split_cells(first_line, data)

    def _iter_chunks(self) -> Iterator[tuple[int, bytes]]:
        """Yield whole lines in UTF-8, ending outside any quotes, with the first one's number."""
        file, options = self.origin.file, self.origin.options
        with (
            file.path.open("rb") as raw,
            TextIOWrapper(
                gzip.GzipFile(fileobj=raw) if file.is_compressed else raw,
                options.encoding or "utf-8",
            ) as stream,
        ):
            line = 1 + sum(1 for _ in islice(stream, options.skip_rows or 0))
            text = stream.read(_HEAD_SIZE).removeprefix("\ufeff") + stream.readline()
            while True:
                parts = [text, stream.readline()]
                quote_count = sum(part.count('"') for part in parts if '"' in part)
                while quote_count % 2 and parts[-1]:
                    parts.append(stream.readline())
                    quote_count += parts[-1].count('"')
                data = "".join(parts).encode()
                yield line, data if data.endswith(b"\n") else data + b"\n"
                self.read_options.report_progress(raw.tell())
                line += int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))
                if not (text := stream.read(_BLOCK_SIZE)):
                    return

    def _split_cells(self, first_line: int, data: bytes) -> list[NumberedRow]:
        lines = StringIO(data.decode())
        reader = csv.reader(lines, delimiter=self.sep, skipinitialspace=True, strict=True)
        rows, line = [], first_line
        try:
            for cells in reader:
                rows.append((line, cells))
                line = first_line + reader.line_num
        except csv.Error as error:
            raise ValueError(f"{self.origin}, line {line} has a stray quote ({error}).") from None
        return rows

    def _parse_block(self, first_line: int, data: bytes) -> Block:
        options = self.sep, self.origin.options.decimal, bool(self.read_options.side_selectors)
        try:
            return parse_numeric_block(data, first_line, *options)
        except ValueError:  # the text cells explain the error, if there is one
            return Block.from_rows(self._split_cells(first_line, data))


def _detect_separator(head: str, file: InputFile) -> str:
    """Choose the separator that gives the most lines an equal number of cells."""
    if "\0" in head:
        raise ArgumentError(
            f"{file.path} holds NUL characters. Remove them or, if they come from its encoding, ",
            *("give that, as in ", Argument("encoding", "utf-16-le"), "."),
        )
    if directive := re.match(r'sep=([^"\n])\n', head):  # Excel's way to declare it
        return directive[1]
    lines = [line for line in re.sub(r'"[^"]*"', '""', head).split("\n") if line.strip()]

    def count_consistent_lines(sep: str) -> int:
        counts = (len(line.split()) - 1 if sep == " " else line.count(sep) for line in lines)
        return max(Counter(filter(None, counts)).values(), default=0)

    candidates = _SEPARATORS + (" " if file.suffix in (".txt", ".dat") and "\t" not in head else "")
    best = max(candidates, key=count_consistent_lines)
    # In a single column, the character may be in a title or a label, but not among numbers.
    matches = [line for line in lines if best in line.strip(" ")]
    is_separator = 3 * len(matches) >= len(lines) or any(line[0].isdigit() for line in matches)
    return best if is_separator else _NO_SEPARATOR
