"""Records as columns: numbers straight away where that is safe, and otherwise text."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import polars as pl

from betahat.sources.files.records import RecordLayout, Records
from betahat.sources.files.text_types import EXACT_LIMIT

Numbers: TypeAlias = Mapping[int, tuple[str | None, str]]


def parse(layout: RecordLayout, records: Records, indices: Sequence[int], numbers: Numbers) -> pl.DataFrame:
    """Return the columns at those indices, named by them."""
    marks = {mark for mark, _ in numbers.values()}
    # Told of a decimal comma, polars takes it in every column, and a point as well.
    if "," in marks and ("." in marks or layout.separator == "," or b"." in records.original):
        numbers = {index: how for index, how in numbers.items() if how[0] != ","}
    frame = _quickly(layout, records.regular, indices, numbers) if numbers else None
    return _columns(layout, records.regular, indices, {}) if frame is None else frame


def _quickly(layout: RecordLayout, text: bytes, indices: Sequence[int], numbers: Numbers) -> pl.DataFrame | None:
    """Return nothing if any value needs more thought: one that polars refuses, or an integer that it may round."""
    try:
        frame = _columns(layout, text, indices, numbers).rechunk()
    except pl.exceptions.PolarsError:
        return None
    floats = [frame[str(index)] for index, (mark, _) in numbers.items() if mark]
    ends: list[Any] = [end or 0 for values in floats for end in (values.min(), values.max())]
    return None if any(abs(end) >= EXACT_LIMIT for end in ends) else frame


def _columns(layout: RecordLayout, text: bytes, indices: Sequence[int], numbers: Numbers) -> pl.DataFrame:
    schema: dict[str, Any] = dict.fromkeys(map(str, range(layout.width)), pl.String)
    schema |= {str(index): pl.Float64 if mark else pl.Int64 for index, (mark, _) in numbers.items()}
    rows = pl.LazyFrame(schema=schema)
    if text:
        # At the very start, polars may take x for the mark of zlib, and pass over empty lines.
        has_header = text.startswith((b"x", b"\n", b"\r"))
        rows = pl.scan_csv(
            layout.separator.join(schema).encode() + b"\n" + text if has_header else text,
            has_header=has_header,
            separator=layout.separator,
            schema=schema,
            encoding="utf8" if text.isascii() else "utf8-lossy",  # which is slower for columns of text
            null_values={str(index): missing for index, (_, missing) in numbers.items() if missing} or None,
            decimal_comma=any(mark == "," for mark, _ in numbers.values()),
        )
    return rows.select(map(str, indices)).collect()
