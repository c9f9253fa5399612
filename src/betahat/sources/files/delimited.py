"""CSV files and their kin."""

import csv
import re
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from copy import copy
from functools import partial, reduce
from itertools import islice
from operator import and_
from typing import IO, Any

import polars as pl

from betahat.messages import Message
from betahat.sources.files.blocks import Direct, FileBlock, FileTable, reading
from betahat.sources.files.dialect import SEPARATORS, find_fields, find_separator
from betahat.sources.files.header import TOP_ROWS, Row, filled, find_header, header_advice, margin_notes
from betahat.sources.files.margins import CONTEXT_ROWS, TOTAL, Surroundings, refuse_labelled_total, refuse_survey_codes
from betahat.sources.files.options import File, file_option
from betahat.sources.files.parsing import parse
from betahat.sources.files.paths import LocatedFile
from betahat.sources.files.records import RecordLayout, Records, split
from betahat.sources.files.text_files import TextFile, read_line, whole_lines
from betahat.sources.files.totals import LAST_ROWS

HEAD_BYTES = 1 << 18
BLOCK_BYTES = 8 << 20
PIECE_BLOCKS = 16


class Delimited(TextFile):
    """A table of separated fields, with whatever titles and notes lie around it."""

    is_by_hand = True
    _runs: Sequence[tuple[int, int, int]] = ()  # in a piece of the file, each block's start, size and lines above

    def __init__(self, file: LocatedFile, options: File) -> None:
        super().__init__(file, options)
        with self._text() as (text, _):
            every_line = iter(partial(read_line, text), "")
            skipped = sum(1 for _ in islice(every_line, options.skip_rows or 0))
            top = list(islice(every_line, TOP_ROWS + options.header_rows))
        start = "".join(top)
        if "\0" in start:  # it may be UTF-16, in which no column can be read as UTF-8
            self._require_decoded(start[:2])
        # Bytes in UTF-8 with ordinary line ends need no decoding on their way to the parser.
        self.is_plain = self._encoding == "utf-8-sig" and not re.search("\r(?!\n)", start)
        self.line_bytes = len(start) // max(1, len(top)) + 1
        self._least_head = sum(map(len, top[:20]))  # a survey's rows of questions may be longer than any usual head
        with reading(file.shown, csv.Error):
            separator = options.separator or find_separator(start, file.shown)
            rows, lines = _numbered(start, separator)
        self.usual_decimal = "," if separator == ";" else "."
        used = [k for k, row in enumerate(rows) if filled(row)]
        first = find_header(rows if options.skip_rows is None else rows[: used[0] + 1] if used else [], file.shown)
        last = used[used.index(first) :][: options.header_rows][-1]
        body = [k for k in used if k > last]
        refuse_survey_codes([rows[k] for k in body[:2]], file.shown, options)
        if len(top) < TOP_ROWS:
            body = body[: max(0, len(body) - (options.skip_footer or 0))]
        quoted = all(top[lines[k]].startswith('"') for k in (first, *body))
        self.header, spare = find_fields(rows[first], [rows[k] for k in body], quoted, options.row_names, file.shown)
        self._indices = {name: index for index, name in enumerate(self.header)}
        self._empty = 0  # lines, in the last whole pass
        self.layout = RecordLayout(file.shown, separator, self.header, spare, self._line_advice)
        self.title_lines, self.above = skipped + lines[first], skipped + lines[last + 1]

    def advice(self, name: str) -> str:
        if any("\0" in name for name in self.header):
            encoding = "utf-16-be" if self.header[0].startswith("\0") else "utf-16-le"
            lead = "The header is not plain text. If the file is in UTF-16, use "
            return Message(lead, file_option(encoding=encoding), ".")
        with self._text() as (text, _):
            top = "".join(islice(text, 10 * TOP_ROWS))
        if advice := header_advice(name, *_numbered(top, self.layout.separator)):
            return advice
        for separator in (*SEPARATORS, " ", *re.findall(rf"{re.escape(name)}([!#-,:-@^~])", top)[:1]):
            rows, lines = _numbered(top, separator)
            if (index := next((k for k, row in enumerate(rows) if name in filled(row)), None)) is not None:
                skip = {} if find_header(rows[:TOP_ROWS], self.file.shown) == index else {"skip_rows": lines[index]}
                lead = "If the header was not split rightly, name the separator, as in "
                return Message(lead, file_option(separator=separator, **skip), ".")
        return ""

    def head(self) -> tuple[pl.DataFrame, bool]:
        # The smaller the file, the less it costs if its first rows mislead.
        size = min(HEAD_BYTES, max(HEAD_BYTES // 8, self.file.size // 128))
        with closing(self._records(max(size, self._least_head))) as pieces:
            records, done = next(pieces)
        columns = [name for name in self.names if not self.is_key(name)]
        return self._read(records, columns, {}), done == 1

    def blocks(self, columns: Sequence[str], rows: int) -> Iterator[FileBlock]:
        empty = 0
        found = self._own_records() if self._runs else self._records(min(rows * self.line_bytes, BLOCK_BYTES))
        for records, done in found:
            read = partial(self._decoded, records.original, partial(self._read, records, columns))
            empty += records.empty
            yield FileBlock(read, partial(self._where, records), done, partial(self._around, records))
        if not self._runs:
            self._empty = empty

    def pieces(self) -> Sequence[FileTable]:
        """Only the quotes before a line tell whether it starts a record, so this reads the file, without parsing."""
        with self._text() as (text, raw):
            if not self.is_plain or text.buffer is not raw or self.file.size <= PIECE_BLOCKS * BLOCK_BYTES:
                return [self]
            start = sum(map(len, islice(raw, self.above)))
        runs, self._empty = [], 0
        for records, _ in self._records(BLOCK_BYTES):
            runs.append((start, len(records.original), records.above))
            start, self._empty = start + len(records.original), self._empty + records.empty
        pieces = [copy(self) for _ in runs[::PIECE_BLOCKS]]
        for k, piece in enumerate(pieces):
            piece._runs = runs[k * len(runs) // len(pieces) : (k + 1) * len(runs) // len(pieces)]
        return pieces

    def told(self) -> dict[str, str]:
        return margin_notes(self.file.shown, self.title_lines, self.options.skip_footer, self._empty) | self.notes

    def _where(self, records: Records, row: int) -> str:
        return f"line {self.layout.line(records, row):,}"

    def _around(self, records: Records, row: int) -> Surroundings:
        return self._surroundings(self.layout.line(records, row))

    def _line_advice(self, line: int) -> str:
        return self._surroundings(line).advice()

    def _surroundings(self, line: int) -> Surroundings:
        blanks, first = self._blanks, max(self.above, line - 1 - CONTEXT_ROWS)
        with self._text() as (text, _):
            text.reconfigure(errors="replace")
            before = "".join(islice(text, first, line - 1))
            after = list(islice(text, CONTEXT_ROWS))
            remaining = sum(bool(each.strip(blanks)) for lines in (after, text) for each in lines)
        return Surroundings(self.header, self._rows(before), self._rows("".join(after)), remaining, self.options)

    @property
    def _blanks(self) -> str:
        return ' \t\r\n"' + self.layout.separator

    def _rows(self, text: str) -> list[Row]:
        return list(filter(filled, split(text, self.layout.separator)))

    def _records(self, size: int) -> Generator[tuple[Records, float], None, None]:
        """Yield the records in runs of about that many bytes, each with the share of the file passed."""
        done = 0.0

        def chunks(stream: Any, raw: IO[bytes]) -> Iterator[bytes]:
            nonlocal done
            for _ in range(self.above):
                stream.readline()
            chunk = whole_lines(stream, size)
            first, margin = chunk[:HEAD_BYTES], (self.options.skip_footer or 0) + LAST_ROWS
            while later := whole_lines(stream, size):
                # The footer and any totals must lie within the last chunk.
                while not self._last_lines(later, margin) and (more := whole_lines(stream, len(later))):
                    later += more
                if not self._last_lines(later, margin):
                    chunk += later
                    break
                done = min(raw.tell() / self.file.size, 0.999)
                yield chunk
                chunk = later
            done = 1.0
            yield self._without_footer(chunk, first if not chunk.startswith(first) else b"")

        with self._text() as (text, raw):
            for records in self.layout.records(chunks(text.buffer if self.is_plain else text, raw), self.above):
                yield records, done

    def _own_records(self) -> Iterator[tuple[Records, float]]:
        """Yield the records of a piece, each run with the share of the piece passed."""
        with self._text() as (_, raw):
            for count, (start, size, above) in enumerate(self._runs, 1):
                raw.seek(start)
                chunk = raw.read(size).ljust(size, b"\n")  # the file's last line may have no end
                yield from ((records, count / len(self._runs)) for records in self.layout.records([chunk], above))

    def _without_footer(self, chunk: bytes, first: bytes) -> bytes:
        if self.options.skip_footer:
            chunk = chunk[: self._last_lines(chunk, self.options.skip_footer)]
        start = self._last_lines(chunk, LAST_ROWS)
        if TOTAL.search(last := chunk[start:].decode(errors="replace")):
            earlier = (first + b"\n" + chunk[max(0, start - HEAD_BYTES) : start]).decode(errors="replace")
            refuse_labelled_total(self._rows(earlier) + self._rows(last), self.file.shown, self.options)
        return chunk

    def _last_lines(self, chunk: bytes, count: int) -> int:
        """Return the start of the last so many lines with a value in them, or 0 if there are no more than those."""
        end, blanks = len(chunk), self._blanks.encode()
        while end and count:
            while end and chunk[end - 1] in blanks:  # `rstrip` would copy the rest
                end -= 1
            near = chunk.rfind(b"\n", 0, end) + 1
            end, count = chunk.rfind(b"\r", near, end) + 1 or near, count - 1
        return end

    def _read(self, records: Records, columns: Sequence[str], direct: Direct) -> pl.DataFrame:
        layout, indices = self.layout, [self._indices[name] for name in columns] or [0]
        spare = range(len(self.header), layout.width)
        with reading(self.file.shown), self._decoding():
            numbers = {self._indices[name]: how for name, how in direct.items()}
            frame = parse(layout, records, [*indices, *spare], numbers)
            if _has_empty_row(frame):
                layout.check_parting(records)
        for values in (frame[str(index)] for index in spare):
            if len(rows := (values.str.strip_chars() != "").arg_true()):
                raise layout.ragged(layout.line(records, rows[0]), layout.width, f"...{values[rows[0]]}")
        return pl.DataFrame([frame[str(index)].alias(self.header[index]) for index in indices])


def _has_empty_row(frame: pl.DataFrame) -> bool:
    return all(each.has_nulls() for each in frame) and reduce(and_, (each.is_null() for each in frame)).any()


def _numbered(text: str, separator: str) -> tuple[list[list[str]], list[int]]:
    """Return the records of text, and the number of lines above each and above the next."""
    reader = split(text, separator)
    rows = [(row, reader.line_num) for row in reader]
    return [row for row, _ in rows], [0, *(line for _, line in rows)]
