"""Cutting CSV text into runs of whole records, each with the header's number of fields.

polars parses fastest, but when it reads only some columns it accepts ragged rows, and it lets a quote inside
an unquoted field swallow the rows up to the next one. pyarrow's reader lets an unclosed quote do the same. So polars
is given only text that is known to be regular. Anything else goes through the standard library's reader first, which
refuses it or writes it again.
"""

import csv
import io
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from betahat.errors import DataError
from betahat.sources.files.header import ROWS_ABOVE, filled, is_heading, other_header
from betahat.sources.files.regular_text import regular_records

_LONGEST_FIELD = 1 << 25


@dataclass(frozen=True)
class Records:
    """Whole records as the file has them, the number of lines above them, and regular text for them."""

    original: bytes
    above: int
    lines: int
    regular: bytes
    empty: int = 0


@dataclass(frozen=True)
class RecordLayout:
    """A row has a field for each of `header`, then `spare` empty ones. `advice` explains a line that is no row."""

    shown: str
    separator: str
    header: Sequence[str]
    spare: int
    advice: Callable[[int], str]

    @property
    def width(self) -> int:
        """The number of fields in a row."""
        return len(self.header) + self.spare

    def records(self, chunks: Iterable[bytes], above: int) -> Iterator[Records]:
        """Regroup chunks of whole lines into whole records."""
        rest = b""
        for chunk in chunks:
            text = rest + chunk
            records = self._cut(text, above) or self._rewritten(text, above)
            rest, above = text[len(records.original) :], above + records.lines
            yield records
        if rest:
            raise self._bad_quote(above + 1, "the file ends inside it")

    def check_parting(self, records: Records) -> None:
        """Refuse another header after a row of bare separators, which is how a spreadsheet saves an empty line."""
        if self.width > 1 and b"\n" + self.separator.encode() * (self.width - 1) in records.original:
            self._rewritten(records.original, records.above)

    def line(self, records: Records, row: int) -> int:
        """Return the line on which one of the records starts."""
        rows = self._rows(records.original, records.above)
        return next(islice((start for start, _, fields in rows if not self._is_empty(fields)), row, None)) + 1

    def _cut(self, text: bytes, above: int) -> Records | None:
        """Find the whole records of regular text."""
        size, lines = (0, 0) if self.separator == " " else regular_records(text, self.separator, self.width)
        return Records(whole := text[:size], above, lines, whole) if size else None

    def _rewritten(self, text: bytes, above: int) -> Records:
        written, empty, stop, parted = io.StringIO(), 0, above, False
        writer = csv.writer(written, delimiter=self.separator)
        run: deque[list[str]] = deque(maxlen=ROWS_ABOVE)  # the last rows that no empty line parts
        for start, stop, fields in self._rows(text, above):  # noqa: B007
            if self._is_empty(fields):
                empty, parted = empty + 1, True
                continue
            if fields and not len(self.header) <= len(fields) <= self.width:
                raise self.ragged(start + 1, len(fields), self.separator.join(fields))
            if parted and self.width > 1 and is_heading(fields, self.header, run):
                raise other_header(f"Line {start + 1:,}", self.shown, self.advice(start + 1))
            if parted and len(filled(fields)) > 1:
                run.clear()
            if not (parted := len(filled(fields)) < (2 if parted else 1)):  # a title may come first
                run.append(fields)
            writer.writerow(fields + [""] * (self.width - len(fields)))
        original = b"".join(text.splitlines(keepends=True)[: stop - above])
        return Records(original, above, stop - above, written.getvalue().encode(), empty)

    def _is_empty(self, fields: list[str]) -> bool:
        """Tell a line that is no row. In a table of one column, an empty line is a missing value."""
        return len(fields) != self.width and self.width > 1 and not "".join(fields).strip()

    def _rows(self, text: bytes, above: int) -> Iterator[tuple[int, int, list[str]]]:
        """Yield each whole record's fields, after the numbers of lines before its start and its end."""
        reader, start = split(text.decode(errors="replace"), self.separator, strict=True), above
        try:
            for fields in reader:
                yield start, (start := above + reader.line_num), fields
        except csv.Error as error:
            if "unexpected end of data" not in str(error):  # or else the next chunk may close the quote
                raise self._bad_quote(start + 1, str(error)) from error

    def _bad_quote(self, line: int, cause: str) -> DataError:
        return DataError(
            f"A quoted field on line {line:,} of {self.shown} is not properly closed ({cause}). "
            'Close it, and double any quote inside it ("").'
        )

    def ragged(self, line: int, count: int, text: str) -> DataError:
        """Return the refusal of a line with that many fields."""
        named, advice = self.width - self.spare, self.advice(line)
        remedy = (
            f"put quotes around any value that holds {self.separator!r}, and give every column a name."
            if count > named
            else "complete the line or remove it: the file may be cut short."
        )
        return DataError(
            f"Line {line:,} of {self.shown} has {count} field(s), but the table has {named}: {text[:60]!r}. ",
            advice,
            f"Otherwise {remedy}" if advice else remedy[0].upper() + remedy[1:],
        )


def split(text: str, separator: str, strict: bool = False) -> "csv._reader":  # type: ignore[name-defined]
    """Return a reader of the records of text, in which padding may surround a quoted field."""
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_FIELD))  # the module has no other way to set it
    # Each pattern takes a quoted field whole, so that nothing inside one is changed.
    if separator == " ":
        text = re.sub(r'(?<!\S)("(?:[^"\\]++|\\.|"")*+"?)|[ \t]++(?=\S)|([ \t]+)', _respaced, text, flags=re.DOTALL)
    elif '" ' in text:
        edge = rf"\r\n{re.escape(separator)}"
        text = re.sub(rf'(?<![^{edge}]) *+("(?:[^"]++|"")*+"?)(?: +(?=[{edge}]))?', r"\1", text)
    return csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=strict)


def _respaced(found: re.Match[str]) -> str:
    """Return one space for a run of blanks, none at a line's end, and a quoted field with R's \\" as ""."""
    quoted, trailing = found.groups()
    return quoted.replace('\\"', '""') if quoted else "" if trailing else " "
