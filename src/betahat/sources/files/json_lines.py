"""Files with a JSON object on each line. Their values are read as text, so a column may hold any mixture."""

import json
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, suppress
from functools import partial
from typing import Any

import polars as pl

from betahat.errors import DataError
from betahat.messages import Message
from betahat.sources.files.blocks import Direct, FileBlock
from betahat.sources.files.options import File
from betahat.sources.files.paths import LocatedFile
from betahat.sources.files.text_files import TextFile, whole_lines

HEAD_BYTES = 1 << 18
BLOCK_BYTES = 8 << 20


class JsonLines(TextFile):
    """The columns are the keys of all lines, since writers leave out the key of a missing value."""

    def __init__(self, file: LocatedFile, options: File) -> None:
        super().__init__(file, options)
        names = (name for chunk, above, _ in self._chunks(BLOCK_BYTES) for name in self._keys(chunk, above))
        self.header = list(dict.fromkeys(names))
        head, is_all = self.head()
        if is_all and head.height == 1 and all(str(value).startswith(("{", "[")) for value in head.row(0)):
            raise self._not_a_row(1, "it holds whole columns or tables")

    def head(self) -> tuple[pl.DataFrame, bool]:
        with closing(self._chunks(HEAD_BYTES)) as chunks:
            chunk, _, done = next(chunks)
        return self._read(chunk, 0, self.header, {}), done == 1

    def blocks(self, columns: Sequence[str], rows: int) -> Iterator[FileBlock]:
        for chunk, above, done in self._chunks(BLOCK_BYTES):
            read = partial(self._decoded, chunk, partial(self._read, chunk, above, columns or self.header[:1]))
            yield FileBlock(read, partial(_where, chunk, above), done)

    def _chunks(self, size: int) -> Generator[tuple[bytes, int, float], None, None]:
        """Yield runs of lines, each with the number of lines above it and the share of the file passed."""
        with self._text() as (text, raw):
            chunk, above = whole_lines(text, size), 0
            while later := whole_lines(text, size):
                yield chunk, above, min(raw.tell() / self.file.size, 0.999)
                chunk, above = later, above + chunk.count(b"\n")
            yield chunk, above, 1.0

    def _keys(self, chunk: bytes, above: int) -> list[str]:
        with suppress(pl.exceptions.PolarsError):
            return pl.scan_ndjson(chunk, infer_schema_length=None).collect_schema().names()
        return list({key: None for row in self._objects(chunk, above) for key in row})

    def _read(self, chunk: bytes, above: int, columns: Sequence[str], _: Direct) -> pl.DataFrame:
        schema = dict.fromkeys(columns, pl.String)
        with suppress(pl.exceptions.PolarsError):
            frame = pl.read_ndjson(chunk, schema=schema)
            if frame.height == chunk.count(b"\n"):
                return frame
        rows = list(self._objects(chunk, above))
        return pl.DataFrame({name: [_spelled(row.get(name)) for row in rows] for name in schema}, schema=schema)

    def _objects(self, chunk: bytes, above: int) -> Iterator[dict[str, Any]]:
        """Parse with the standard library, which takes the NaN that Python writes, and can name a bad line."""
        for number, line in _numbered(chunk, above):
            try:
                row = json.loads(line)
            except (ValueError, RecursionError) as error:
                raise self._not_a_row(number, getattr(error, "msg", "it is too long or too deep")) from error
            if not isinstance(row, dict):
                raise self._not_a_row(number, f"it is a {type(row).__name__}")
            yield row

    def _not_a_row(self, line: int, cause: str) -> DataError:
        return DataError(
            f"Line {line:,} of {self.file.shown} is not one row as a JSON object ({cause}). ",
            "If the file is cut short, copy it again. If it is one JSON document, ",
            Message("pass pandas.read_json of it as the data.", shell="convert it to JSON lines or CSV."),
        )


def _numbered(chunk: bytes, above: int) -> list[tuple[int, bytes]]:
    return [(number, line) for number, line in enumerate(chunk.splitlines(), above + 1) if line.strip()]


def _where(chunk: bytes, above: int, row: int) -> str:
    return f"line {_numbered(chunk, above)[row][0]:,}"


def _spelled(value: object) -> str | None:
    return value if value is None or isinstance(value, str) else json.dumps(value)
