"""CSV files and their kin."""

import bz2
import codecs
import csv
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from itertools import islice
from typing import IO, Any

import polars as pl

from betahat.errors import DataError
from betahat.sources.files.blocks import Direct, FileBlock, FileTable, reading
from betahat.sources.files.header import TOP_ROWS, filled, find_header, header_advice, margin_notes, refuse_total
from betahat.sources.files.options import File, option
from betahat.sources.files.parsing import parse
from betahat.sources.files.paths import Located
from betahat.sources.files.records import RecordLayout, Records, split

HEAD_BYTES = 1 << 18
BLOCK_BYTES = 8 << 20
_SEPARATORS = "\t;|,"  # by preference, where several fit: a comma may be a decimal mark
_COMPRESSIONS: dict[bytes, Callable[..., Any]] = {b"\x1f\x8b": gzip.open, b"BZh.1AY": bz2.open, b"\xfd7zXZ": lzma.open}


class Delimited(FileTable):
    def __init__(self, file: Located, options: File) -> None:
        super().__init__(file, options)
        with self._text() as (text, _):
            skipped = sum(1 for _ in islice(text, options.skip_rows or 0))
            top = "".join(islice(text, TOP_ROWS))
        # Bytes in UTF-8 with ordinary line ends need no decoding on their way to the parser.
        self.is_plain = self._encoding == "utf-8-sig" and not re.search("\r(?!\n)", top)
        self.line_bytes = len(top) // max(1, len(top.splitlines())) + 1
        separator = options.separator or _separator(top)
        self.usual_decimal = "," if separator == ";" else "."
        with reading(file.shown, csv.Error):
            rows, lines = self._top(top, separator, skipped)
        place = find_header(rows if options.skip_rows is None else _through_first_filled(rows), file.shown)
        self.header = [name.strip() for name in rows[place]]
        self._places = {name: place for place, name in enumerate(self.header)}
        self._empty: dict[int, int] = {}  # the empty lines of each block of the last whole pass
        self.layout = RecordLayout(file.shown, separator, len(self.header))
        self.title_lines, self.above = lines[place], lines[place + 1]

    @staticmethod
    def _top(top: str, separator: str, skipped: int) -> tuple[list[list[str]], list[int]]:
        """Return the first records, and the number of lines above each and above the next."""
        reader = split(top, separator)
        rows = [(row, skipped + reader.line_num) for row in reader]
        return [row for row, _ in rows], [skipped, *(line for _, line in rows)]

    @property
    def _encoding(self) -> str:
        name = codecs.lookup(self.options.encoding or "utf-8").name
        return "utf-8-sig" if name == "utf-8" else name

    @contextmanager
    def _text(self) -> Iterator[tuple[io.TextIOWrapper, IO[bytes]]]:
        """Open the file as text, and as it lies on disk."""
        with reading(self.file.shown, zlib.error, lzma.LZMAError), open(self.file.path, "rb") as raw:
            start = raw.peek(8)
            unpack = next((opener for magic, opener in _COMPRESSIONS.items() if re.match(magic, start)), None)
            with self._decoding(), io.TextIOWrapper(unpack(raw) if unpack else raw, self._encoding, newline="") as text:
                yield text, raw

    @contextmanager
    def _decoding(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError as error:
            raise DataError(
                f"{self.file.shown} is not {self.options.encoding or 'UTF-8'} text. Save it as UTF-8, or name its "
                f"encoding: {option('encoding', 'cp1252')} for Windows in Western languages, or 'utf-16' for Excel's "
                "Unicode Text."
            ) from error

    def dtype(self, column: str) -> None:
        return None

    def advice(self, name: str) -> str:
        with self._text() as (text, _):
            rows, lines = self._top("".join(islice(text, TOP_ROWS)), self.layout.separator, 0)
        if any("\0" in name for name in self.header):
            return f"The header is not plain text. If the file is in UTF-16, use {option('encoding', 'utf-16-le')}."
        if advice := header_advice(name, rows, lines):
            return advice
        if len(self.header) == 1 or any(name in column and len(column) > 2 * len(name) for column in self.header[:1]):
            return f"If the header was not split rightly, name the separator, as in {option('separator', ';')}."
        return ""

    def head(self) -> tuple[pl.DataFrame, bool]:
        # The smaller the file, the less it costs if its first rows mislead.
        with closing(self._records(min(HEAD_BYTES, max(HEAD_BYTES // 8, self.file.size // 128)))) as pieces:
            records, done = next(pieces)
        columns = [name for name in self.names if not self.is_key(name)]
        return self._read(records, columns, {}, {}), done == 1

    def blocks(self, columns: Sequence[str], rows: int) -> Iterator[FileBlock]:
        empty: dict[int, int] = {}
        for records, done in self._records(min(rows * self.line_bytes, BLOCK_BYTES)):
            yield FileBlock(partial(self._read, records, columns, empty), partial(self._where, records), done)
        self._empty = empty

    def told(self) -> dict[str, str]:
        empty = sum(self._empty.values())
        return margin_notes(self.file.shown, self.title_lines, self.options.skip_footer, empty) | self.notes

    def _where(self, records: Records, row: int) -> str:
        return f"line {self.layout.line(records, row):,}"

    def _records(self, size: int) -> Any:
        """Yield the records in runs of about that many bytes, each with the share of the file passed."""
        done = 0.0

        def chunks(text: io.TextIOWrapper, raw: IO[bytes]) -> Iterator[bytes]:
            nonlocal done
            stream: Any = text.buffer if self.is_plain else text
            for _ in range(self.above):
                stream.readline()
            chunk = first = _lines(stream, size)
            first = first[:HEAD_BYTES]
            while later := _lines(stream, size):
                if len(later) < size // 2:  # the footer must lie within the last chunk
                    chunk += later
                    continue
                done = min(raw.tell() / self.file.size, 0.999)
                yield chunk
                chunk = later
            done = 1.0
            yield self._without_footer(chunk, first)

        with self._text() as (text, raw):
            for records in self.layout.records(chunks(text, raw), self.above):
                yield records, done

    def _without_footer(self, chunk: bytes, first: bytes) -> bytes:
        for _ in range(self.options.skip_footer or 0):
            chunk = chunk[: self._last_line(chunk)]
        if self.options.skip_footer is None:
            start, separator = self._last_line(chunk), self.layout.separator
            last = chunk[start:].decode().replace('"', "").split(separator)
            earlier = first[:start] if len(chunk) <= len(first) else first + chunk[max(0, start - HEAD_BYTES) : start]
            rows = (line.replace('"', "").split(separator) for line in _decoded_lines(earlier))
            refuse_total(last, rows, self.file.shown)
        return chunk

    def _last_line(self, chunk: bytes) -> int:
        """Return the start of the last line with a value in it."""
        end, blanks = len(chunk), b' \t\r\n"' + self.layout.separator.encode()
        while end and chunk[end - 1] in blanks:  # `rstrip` would copy the rest
            end -= 1
        start = chunk.rfind(b"\n", 0, end) + 1
        return chunk.rfind(b"\r", start, end) + 1 or start

    def _read(self, records: Records, columns: Sequence[str], empty: dict[int, int], direct: Direct) -> pl.DataFrame:
        places = [self._places[name] for name in columns]
        with reading(self.file.shown), self._decoding():
            frame, empty[records.above] = parse(
                self.layout, records, places or [0], {self._places[name]: how for name, how in direct.items()}
            )
        return frame.rename(lambda place: self.header[int(place)])


def _lines(stream: IO[Any], size: int) -> bytes:
    """Read about that many bytes of whole lines, as UTF-8."""
    if isinstance(stream, io.BufferedReader):  # find the end first, to save joining two pieces
        start = stream.tell()
        stream.seek(start + size)
        size += len(stream.readline())
        stream.seek(start)
        chunk = stream.read(size)
    elif isinstance(chunk := stream.read(size) + stream.readline(), str):
        chunk = chunk.encode().replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return chunk + b"\n" if chunk and not chunk.endswith(b"\n") else chunk


def _decoded_lines(text: bytes) -> Iterator[str]:
    yield from text.decode(errors="replace").splitlines()


def _through_first_filled(rows: list[list[str]]) -> list[list[str]]:
    return rows[: next((place + 1 for place, row in enumerate(rows) if filled(row)), 0)]


def _separator(top: str) -> str:
    """Ask the standard library, showing it a few lines at a time so that a title does not mislead it."""
    lines = [line for line in re.sub(r'"[^"]*"', "", top).splitlines() if line.strip(" ")]
    present = [mark for mark in _SEPARATORS if any(mark in line for line in lines)]
    if len(present) > 1:
        sniffer = csv.Sniffer()
        sniffer.preferred = present
        for start in range(len(lines)):
            with suppress(csv.Error):
                sample = "\n".join(lines[start : start + 10]).replace("'", "").replace('"', "")
                return sniffer.sniff(sample, "".join(present)).delimiter
    return present[-1] if present else ","
