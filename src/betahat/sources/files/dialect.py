"""How a CSV file's lines divide into fields, going by the first of them."""

import csv
import re
from collections.abc import Sequence
from contextlib import suppress

from betahat.errors import DataError
from betahat.sources.files.header import Row, filled, find_header
from betahat.sources.files.options import file_option
from betahat.sources.files.records import split

SEPARATORS = "\t;|,"  # by preference, where several fit: a comma may be a decimal mark


def find_separator(top: str, shown: str) -> str:
    """Return the separator. A space, for any run of spaces and tabs, is the last resort."""
    lines = [line for line in re.sub(r'"[^"]*"', "", top).splitlines() if line.strip(" ")]
    present = [mark for mark in SEPARATORS if any(mark in line for line in lines)]
    separator = _sniffed(lines, present)
    if present == [separator] != ["\t"] and all(separator in line for line in lines):
        return separator
    if (fit := _regularity(top, separator, shown)) < 1 and (separator == "\t" or not fit):
        return " " if _regularity(top, " ", shown) > max(fit, 0.5) else separator
    return separator


def _sniffed(lines: list[str], present: list[str]) -> str:
    """Ask the standard library, showing it a few lines at a time so that a title does not mislead it."""
    if len(present) > 1:
        sniffer = csv.Sniffer()
        sniffer.preferred = present
        for start in range(len(lines)):
            with suppress(csv.Error):
                sample = "\n".join(lines[start : start + 10]).replace("'", "").replace('"', "")
                return sniffer.sniff(sample, "".join(present)).delimiter
    return present[-1] if present else ","


def _regularity(top: str, separator: str, shown: str) -> float:
    """Return the share of rows that are as wide as the header, or 0 if the header is one field."""
    rows = list(filter(filled, split(top, separator)))
    header, *body = rows[find_header(rows, shown) :]
    # With spaces, numpy's # is a field of the header, and R's row names have no heading.
    widths = [len(header), len(header) + (separator == " ") * (-1 if header[0] == "#" else 1)]
    fits = max(sum(len(row) == width for row in body) for width in widths)
    return 0 if len(header) == 1 else fits / len(body) if body else 1


def find_fields(header: Row, body: Sequence[Row], quoted: bool, row_names: bool | None, shown: str) -> tuple[Row, int]:
    """Return a name for each field of a row, and the number of empty fields that follow those.

    `quoted` says that the header and the rows start with a quote, as R writes them when it gives each row a name.
    """
    rows = [row for row in body if len(filled(row)) > 1 or len(row) >= len(header)]
    widths = [len(row) for row in rows]
    width = max(set(widths), key=widths.count, default=len(header) + bool(row_names))
    rows = [row for row in rows if len(row) == width]
    if header[0] == "#" and width == len(header) - 1:
        header = header[1:]
    if row_names is None and width == len(header) + 1 and len({row[0] for row in rows}) == len(rows):
        is_used = any(row[-1].strip() for row in rows)
        row_names = quoted and is_used
        if quoted != is_used:
            raise DataError(
                f"The rows of {shown} have {width} fields, but the header has {len(header)}. "
                "If each row starts with its name, as R writes them, use ",
                file_option(row_names=True),
                *(
                    [". Otherwise give every column a name, and put quotes around any value that holds the separator."]
                    if is_used
                    else ["; if each ends with a separator, ", file_option(row_names=False), "."]
                ),
            )
    names = [""] * bool(row_names) + [name.strip() for name in header]
    if width < len(names) and not any(names[width:]):  # only the header ends with a separator
        return names[:width], 0
    is_spare = width > len(names) and not any(filled(row[len(names) :]) for row in rows)
    return names, width - len(names) if is_spare else 0
