"""Where the table starts and ends among the rows that people put around it."""

import re
from collections.abc import Sequence
from statistics import median_high
from typing import TypeAlias

from betahat.errors import DataError
from betahat.messages import Message, Note
from betahat.sources.files.blocks import folded
from betahat.sources.files.options import file_option

Row: TypeAlias = Sequence[str]

TOP_ROWS = 100
ROWS_ABOVE = 50  # those with which a possible heading is compared
_NUMBER = re.compile(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?")
_YEAR = re.compile(r"(19|20)\d\d\b")


def filled(row: Row) -> list[str]:
    """Return the cells with something in them."""
    return [cell.strip() for cell in row if cell.strip()]


def find_header(rows: Sequence[Row], shown: str) -> int:
    """Return the header's place: the first row about as full as the data, or a fuller row of names below it."""
    cells = {index: found for index, row in enumerate(rows) if (found := filled(row))}
    if not cells:
        raise DataError(f"{shown} is empty: it has no header and no rows. Export it again.")
    indices, usual = list(cells), median_high(map(len, cells.values()))
    k = next(k for k, index in enumerate(indices) if 2 * len(cells[index]) > usual)
    if k and all(map(_NUMBER.fullmatch, cells[indices[k]])):
        return indices[k - 1]
    for later in range(k + 1, len(indices)):
        if any(map(_NUMBER.fullmatch, cells[indices[later]])) or len(cells[indices[k]]) >= usual:
            break
        if len(cells[indices[later]]) > len(cells[indices[k]]):
            k = later
    return indices[k]


def is_heading(row: Row, header: Row, above: Sequence[Row] = ()) -> bool:
    """Tell a row that starts as the header does, or whose numbers are years.

    Those must be three or more in a run, or else two or more in columns where the rows `above` have nothing like them.
    """
    numbers = list(filter(_NUMBER.fullmatch, filled(row)))
    years = [int(cell) for cell in numbers if _YEAR.fullmatch(cell)]
    is_run = len(numbers) == len(years) > 2 and years == list(range(years[0], years[0] + len(years)))
    are_years = len(numbers) == len(set(years)) > 1 and len(above) > 2
    columns = [j for j, cell in enumerate(row) if _YEAR.fullmatch(cell.strip())] if are_years else []
    is_new = are_years and not any(_YEAR.match(other[j].strip()) for other in above for j in columns if j < len(other))
    return (
        is_run
        or is_new
        or any(cell.strip() == name for cell, name in zip(row, header[:1], strict=False) if name[:1].isalpha())
    )


def other_header(where: str, shown: str, advice: str) -> DataError:
    """Return the refusal of a row that `is_heading`, and that comes after an empty line."""
    cause = f"{where} of {shown} follows an empty line, and looks like another header. "
    return DataError(cause, advice, "If it is data, remove the empty line.")


def header_advice(name: str, rows: Sequence[Row], lines: Sequence[int]) -> str:
    """Point to a row near the top that holds a name. `lines` has the number of lines above each row."""
    for row, above in zip(rows, lines, strict=False):
        if folded(name) in map(folded, row):
            return Message(
                f"Line {above + 1} has that name. If it is the header, use ", file_option(skip_rows=above), "."
            )
    return ""


def margin_notes(shown: str, above: int, below: int | None, empty: int) -> dict[str, str]:
    """Return a note on each kind of line that was skipped."""
    counts = {"above the header": above, "below the data": below, "with nothing in them": empty}
    return {
        where: Note(f"{shown}: skipped {count:,} line(s) {where}.", topic="files")
        for where, count in counts.items()
        if count
    }
