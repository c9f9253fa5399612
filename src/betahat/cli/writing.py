"""Writing batches of rows as CSV or Parquet, one at a time."""

import sys
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import polars as pl

from betahat.errors import DataError, OptionError
from betahat.files import replacing
from betahat.linalg.doubledouble import rounded
from betahat.report.markup import FORMULA_START, PLAIN_NUMBER, spreadsheet_text
from betahat.sources.files.formats import FORMATS
from betahat.sources.label_codes import unnamed
from betahat.sources.numbers import to_numbers
from betahat.terminal import visible_lines

_ROWS = 1 << 16  # turned into text at a time


def table_path(output: str | None) -> str | None:
    """Return the file that -o names, if it names one, refusing any but CSV and Parquet."""
    if output is None or output == "-":
        return None
    if Path(output).suffix.lower() not in (".csv", *FORMATS["parquet"]):
        raise OptionError(f"Cannot write {output!r}. End the name in .csv or .parquet, or leave it out to print CSV.")
    return output


def write_frames(frames: Iterable[pl.DataFrame], output: str | None) -> None:
    """Write to a file that appears only once it is whole, or else print CSV. NaN is written as missing."""
    frames = (pl.DataFrame(list(map(_with_nulls, frame))) for frame in frames)
    if output is None:
        for text in _csv(frames):
            print(visible_lines(text) if sys.stdout.isatty() else text, end="", flush=True)
        return
    with replacing(output) as draft:
        if Path(output).suffix.lower() in FORMATS["parquet"]:
            _write_parquet(frames, draft)
        else:
            with draft.open("w", encoding="utf-8", newline="") as file:
                file.writelines(_csv(frames))


def _with_nulls(column: pl.Series) -> pl.Series:
    return unnamed(column).fill_nan(None).alias(column.name) if column.dtype.is_float() else column


def _csv(frames: Iterator[pl.DataFrame]) -> Iterator[str]:
    first = next(frames)
    yield pl.DataFrame([[spreadsheet_text(name)] for name in first.columns]).write_csv(include_header=False)
    for frame in chain([first], frames):
        for part in frame.iter_slices(_ROWS):
            yield pl.DataFrame(list(map(_for_csv, part))).write_csv(include_header=False)


def _for_csv(column: pl.Series) -> pl.Series:
    """Return durations as seconds, and labels as `spreadsheet_text` gives them."""
    if column.dtype == pl.Duration:
        return pl.Series(column.name, rounded(to_numbers(column.name, column, "duration")), nan_to_null=True)
    if column.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return column
    text = unnamed(column).cast(pl.String)
    live = text.str.contains(FORMULA_START) & ~text.str.contains(PLAIN_NUMBER)
    return ("'" + text).zip_with(live.fill_null(False), text).alias(column.name)


def _write_parquet(frames: Iterator[pl.DataFrame], path: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    first = next(frames).to_arrow()
    numbers = {field.name for field in first.schema if pa.types.is_floating(field.type)}
    with pq.ParquetWriter(path, first.schema, use_dictionary=list(set(first.schema.names) - numbers)) as writer:
        writer.write_table(first)
        for frame in frames:
            try:
                writer.write_table(frame.to_arrow().cast(first.schema))
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
                raise DataError(
                    f"A column changes type part of the way through ({error}). Write CSV instead."
                ) from None
