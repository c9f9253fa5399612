"""A file's blocks as batches, by readings that are already chosen."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from betahat.errors import DataError
from betahat.sources.arrow import batch_rows
from betahat.sources.base import Batch, Misfit, Request
from betahat.sources.files.blocks import Direct, FileBlock, FileTable
from betahat.sources.files.catalogue import is_spelled
from betahat.sources.files.options import option
from betahat.sources.files.text_types import Codes, NumberText, missing_codes, tidy
from betahat.sources.files.type_inference import Verdict
from betahat.sources.labels import encode, unnamed
from betahat.sources.numbers import to_numbers


@dataclass(frozen=True)
class Batches:
    table: FileTable
    request: Request
    verdicts: Mapping[str, Verdict]
    gaps: Mapping[str, str]

    def parts(self, moved: Callable[[float], object] = float) -> Iterator[Callable[[], Batch]]:
        """Yield a function that loads each batch, telling `moved` the share of the file passed."""
        table, numbers = self.table, dict(self.request.numbers)
        columns = {name: table.column(name) for name in (*numbers, *self.request.labels)}
        spelled = {name for name in columns if is_spelled(table, name)}
        direct = {
            columns[name]: (verdict.reading.decimal, self.gaps.get(name, ""))
            for name in spelled - set(self.request.labels)
            for verdict in [self.verdicts[name]]
            if isinstance(verdict.reading, NumberText)
            and not (verdict.doubt or table.is_key(columns[name]) or table.options.missing_spellings)
        }
        stored = [column for column in columns.values() if not table.is_key(column)]
        for block in table.blocks(stored, batch_rows(self.request)):
            moved(block.done)
            yield partial(self._batch, block, columns, spelled, direct)

    def _batch(self, block: FileBlock, columns: dict[str, str], spelled: set[str], direct: Direct) -> Batch:
        frame = block.read(direct)

        def values(name: str, as_labels: bool) -> tuple[pl.Series, Any | None]:
            """Return a column, or else its distinct values and each row's place among them."""
            if self.table.is_key(column := columns[name]):
                key = pl.Series([self.table.file.keys[column]])
                return self._read(name, key, as_labels, lambda _: "the path"), np.zeros(frame.height, np.int32)
            series = unnamed(frame.get_column(column))
            if name not in spelled or series.dtype != pl.String:
                return _without(series, self.table.options.missing_spellings), None
            if isinstance(self.verdicts[name].reading, NumberText) and not as_labels:
                return self._read(name, series, as_labels, block.where), None
            coded = encode(series)
            distinct = coded.levels.columns()[0].extend_constant(None, 1)  # the place of a gap is -1
            found = self._read(name, distinct, as_labels, lambda k: block.where(int(np.argmax(coded.codes == k))))
            return found, coded.codes

        numbers, labels = {}, {}
        for name, kind in self.request.numbers:
            found, places = values(name, as_labels=False)
            numbers[name] = to_numbers(name, found, kind)[slice(None) if places is None else places]
        for name in self.request.labels:
            found, places = values(name, as_labels=True)
            labels[name] = encode(found)[slice(None) if places is None else places]
        return Batch(frame.height, numbers, labels)

    def _read(self, name: str, text: pl.Series, as_labels: bool, where: Callable[[int], str]) -> pl.Series:
        verdict, shown = self.verdicts[name], self.table.file.shown
        reading = verdict.reading
        text = tidy(text, self.table.options.missing_spellings, keep_na=reading == Codes())
        if as_labels and (not verdict.clean or (verdict.doubt and isinstance(reading, NumberText))):
            return text
        if verdict.doubt and verdict.clean:
            raise DataError(f"Column {name!r} of {shown} is ambiguous: {verdict.doubt}.")
        values = reading.labels(text) if as_labels else reading.parse(text)
        if values.null_count() == text.null_count():
            return values
        if not verdict.settled:
            raise Misfit(name)
        row = (values.is_null() & text.is_not_null()).arg_true()[0]
        wanted = "number" if isinstance(reading, NumberText) else "date"
        remedy = f"Correct such values, or mark them as missing with {option('missing', text[row])}"
        if any(map(str.isdigit, text[row])):
            remedy = f"Write such values as plain {wanted}s"
        raise DataError(
            f"Column {name!r} holds text where {wanted}s are expected: {text[row]!r}, on {where(row)} of {shown}, "
            f"is not a {wanted}{_convention(verdict)}. {remedy}, or write C({name}) if the column holds labels."
        )


def _convention(verdict: Verdict) -> str:
    if order := getattr(verdict.reading, "order", None):
        return f" (ISO, or in the order {order})"
    return " with a decimal comma" if verdict.reading == NumberText(",") else ""


def _without(series: pl.Series, missing: tuple[str, ...]) -> pl.Series:
    """Blank the values of a typed column that the user calls missing."""
    if not missing:
        return series
    if series.dtype.is_numeric():
        codes = pl.Series(missing_codes(missing), dtype=pl.Float64)
        codes = codes.cast(series.dtype) if series.dtype.is_float() else codes
        gaps = series.cast(pl.Float64).is_in(codes.cast(pl.Float64).to_list())
    else:
        gaps = series.cast(pl.String).is_in(missing)
    return pl.select(pl.when(~gaps).then(series)).to_series()
