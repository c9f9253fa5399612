"""Advice on rows that are no part of the table: under its header, or after its end."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile

import numpy as np
import polars as pl

from betahat.caching import cached_property
from betahat.errors import DataError
from betahat.messages import Message
from betahat.sources.files.header import ROWS_ABOVE, Row, filled, is_heading
from betahat.sources.files.options import File, file_option, footer_option
from betahat.sources.files.text_types import MISSING, NumberText
from betahat.sources.files.totals import LAST_ROWS, is_total

CONTEXT_ROWS = 2000
TOTAL = re.compile(r"(grand |sub-?)?totals?:?|(sum|average|mean):?", re.IGNORECASE)
_STATISTIC = re.compile(
    r"(n|count|median|min(imum)?|max(imum)?|range|var(iance)?"
    r"|s\.?[de]|sem|std|st(d|andard)?\.? ?(dev|err)\w*|\d\d%)[.:]?",
    re.IGNORECASE,
)
_NUMERIC = re.compile(r"\W{0,2}\d[\d\W]*([eET][\d\W]+Z?)?")  # also amounts, dates and times


def _is_numeric(cell: str) -> bool:
    return bool(_NUMERIC.fullmatch(cell.strip()))


@dataclass(frozen=True)
class Surroundings:
    """Up to `CONTEXT_ROWS` rows on each side of one that does not fit, which is the first of `after`.

    None is empty. `remaining` counts the lines with something in them from that row to the end of the file.
    """

    header: Row
    before: Sequence[Row]
    after: Sequence[Row]
    remaining: int
    options: File

    def advice(self) -> str:
        """Return the option that leaves out this row with all its kind, or nothing if it lies among the data."""
        others = next((k for k, row in enumerate(self.after) if self._is_data(row)), len(self.after))
        is_last = others == len(self.after)
        if not any(map(self._is_data, self.before)):
            count = self.options.header_rows + len(self.before) + others
            lead = f"If the header takes up {count} rows, as with questions or units under the names, use "
            footer = self._notes_at_end()
            both = footer_option(footer, self.options, header_rows=count) if footer else file_option(header_rows=count)
            return Message(lead, both, ". ") if others and not is_last else ""
        is_note = self.remaining == 1 or 2 * sum(map(_is_numeric, self.after[0])) <= len(filled(self.after[0]))
        if others and ((is_last and is_note) or any(map(self._is_heading, self.after[:others]))):
            count = self.remaining + self._footer_above()
            lead = f"If the last {count:,} line(s) are notes, totals or another table, use "
            units = len(list(takewhile(self._is_worded, self.before)))
            header = {"header_rows": self.options.header_rows + units} if units else {}
            return Message(lead, footer_option(count, self.options, **header), ". ")
        return ""

    def _notes_at_end(self) -> int:
        """Count the short lines of words that end the file, if its end is in sight."""
        last = reversed(self.after) if self.remaining == len(self.after) else ()
        return len(list(takewhile(lambda row: not (self._is_whole(row) or any(map(_is_numeric, row))), last)))

    def _is_worded(self, row: Row) -> bool:
        """Tell a row with words, and no numbers, where numbers belong."""
        if not self._is_whole(row) or self._is_data(row):
            return False
        return any(row[j].strip() not in (*MISSING, *self.options.missing_spellings) for j in self._numeric)

    @cached_property
    def _numeric(self) -> list[int]:
        """The indices of the columns that hold numbers."""
        rows = [row for row in (*self.before[-50:], *self.after[:50]) if self._is_whole(row)]
        return [j for j in range(len(self.header)) if 4 * sum(_is_numeric(row[j]) for row in rows) > len(rows)]

    def _is_whole(self, row: Row) -> bool:
        return len(row) >= len(self.header) and not filled(row[len(self.header) :])

    def _is_data(self, row: Row) -> bool:
        has_numbers = self._is_whole(row) and any(_is_numeric(row[j]) for j in self._numeric)
        return has_numbers and not self._is_header(row)

    def _is_header(self, row: Row) -> bool:
        return is_heading(row, self.header, self.before[-ROWS_ABOVE:] if row in self.after[:2] else ())

    def _is_heading(self, row: Row) -> bool:
        words = {cell for cell in filled(row) if not _is_numeric(cell) and cell not in MISSING}
        if self._is_whole(row):  # one stray spelling of missing, however often, is no heading
            return len(words & {row[j].strip() for j in self._numeric}) > 1 or self._is_header(row)
        return len(words) == len(filled(row)) > 1

    def _footer_above(self) -> int:
        """Count the titles, notes and totals that come just before this row."""
        rows = list(self.before)
        while rows and (not self._is_data(rows[-1]) or _total_label(rows[-1], rows[:-1]) or self._ends_in_sum(rows)):
            if self._is_whole(last := rows[-1]) and not self._is_data(last) and len(filled(last)) > 1:
                break  # it may be a row whose numbers are missing
            rows.pop()
        return len(self.before) - len(rows)

    def _ends_in_sum(self, rows: Sequence[Row]) -> bool:
        whole = list(filter(self._is_whole, rows))
        columns = [pl.Series([row[j].strip() for row in whole], dtype=pl.String) for j in self._numeric]
        for mark in (self.options.decimal or ".,") if self.options.refuses_totals else "":
            values = np.nan_to_num([NumberText(mark).parse(text).cast(pl.Float64).to_numpy() for text in columns])
            if is_total(values[:, -1], values[:, :-1].sum(1), values[:, :-1], len(rows)):
                return True
        return False


def _total_label(row: Row, earlier: Iterable[Row], words: re.Pattern[str] = TOTAL) -> str | None:
    """Return the word by which a row calls itself a total, unless other rows have the same label."""
    index, label = next(((j, cell.strip()) for j, cell in enumerate(row) if cell.strip()), (0, ""))
    is_own = words.fullmatch(label) and not any(filled(other[index : index + 1]) == [label] for other in earlier)
    return label if is_own else None


def refuse_survey_codes(rows: Sequence[Row], shown: str, options: File) -> None:
    """Refuse Qualtrics' rows of questions and codes, which would pass as levels if a model used only text."""
    for count, row in enumerate(rows, options.header_rows + 1):
        if any(cell.startswith('{"ImportId"') for cell in row):
            lead = f"The header of {shown} takes up {count} rows, with a survey's questions and codes. Use "
            raise DataError(lead, file_option(header_rows=count), ".")


def refuse_labelled_total(rows: Sequence[Row], shown: str, options: File) -> None:
    """Refuse a table that ends in rows called totals, or in those and other notes. `rows` are its first and last."""
    found = None
    for count in range(1, min(LAST_ROWS, len(rows)) + 1 if options.refuses_totals else 0):
        if label := _total_label(rows[-count], rows[:-count]):
            found = label, count
        elif _total_label(rows[-count], rows[:-count], _STATISTIC):  # a mean's companions, which alone may be labels
            found = found and (found[0], count)
        elif any(map(_is_numeric, rows[-count])):
            break
    if found:
        label, count = found
        raise DataError(
            f"A row at the end of {shown} is labelled {label!r}, so it may be a total and not an observation. "
            "To leave it out, use ",
            footer_option((options.skip_footer or 0) + count, options),
            "; to keep it, ",
            file_option(keep_totals=True),
            ".",
        )
