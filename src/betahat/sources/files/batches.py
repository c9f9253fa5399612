"""A file's blocks as batches, by readings that are already chosen."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from betahat.errors import DataError
from betahat.linalg.doubledouble import rounded
from betahat.messages import Message
from betahat.sources.arrow import batch_rows
from betahat.sources.base import Batch, Misfit, Request
from betahat.sources.files.blocks import Direct, FileBlock, FileTable
from betahat.sources.files.catalogue import is_spelled
from betahat.sources.files.options import file_option
from betahat.sources.files.text_types import (
    PADDED,
    Clock,
    Codes,
    Date,
    NumberText,
    blanked,
    missing_codes,
    tidy,
    unpadded,
)
from betahat.sources.files.totals import Totals
from betahat.sources.files.type_inference import Verdict
from betahat.sources.label_codes import unnamed
from betahat.sources.labels import Labels, encode
from betahat.sources.numbers import to_numbers

_STRAYS_SHOWN = 8


class Respelled(Misfit):
    """A label such as 2.50 may be written 2.5 in another file, and the files have not yet been compared."""


@dataclass(frozen=True)
class Batches:
    """One file's part in the passes of a request.

    `spellings` has each column's usual spelling of missing. `padded` tells whether the last zeros of a column's labels
    mean nothing; it is None for a single file, in which they always count.
    """

    table: FileTable
    request: Request
    verdicts: Mapping[str, Verdict]
    spellings: Mapping[str, str]
    padded: Mapping[str, bool] | None
    totals: Totals = field(default_factory=Totals)

    def parts(self, moved: Callable[[float], object] = float) -> Iterator[Callable[[], Batch]]:
        """Yield a function that loads each batch, telling `moved` the share of the file passed."""
        table, numbers = self.table, dict(self.request.numbers)
        columns = {name: table.column(name) for name in (*numbers, *self.request.labels)}
        spelled = {name for name in columns if is_spelled(table, name)}
        direct = {
            columns[name]: (verdict.reading.decimal, self.spellings.get(name, ""))
            for name in spelled - set(self.request.labels)
            for verdict in [self.verdicts[name]]
            if isinstance(verdict.reading, NumberText)
            and not (verdict.doubt or table.is_key(columns[name]) or table.options.missing_spellings)
        }
        stored = [column for column in columns.values() if not table.is_key(column)]
        for index, block in enumerate(table.blocks(stored, batch_rows(self.request))):
            moved(block.done)
            yield partial(self._batch, index, block, columns, spelled, direct)

    def _batch(self, index: int, block: FileBlock, columns: dict[str, str], spelled: set[str], direct: Direct) -> Batch:
        frame = block.read(direct)

        def values(name: str, as_labels: bool) -> tuple[Any, Any]:
            """Return a column, its labels or its distinct values, and the index that gives each row's."""
            if self.table.is_key(column := columns[name]):
                key = pl.Series([self.table.file.keys[column]])
                return self._read(name, key, as_labels, None), np.zeros(frame.height, np.int32)
            series = unnamed(frame.get_column(column))
            if name not in spelled or series.dtype != pl.String:
                return _without(series, self.table.options.missing_spellings), slice(None)
            if isinstance(self.verdicts[name].reading, NumberText) and not as_labels:
                return self._read(name, series, as_labels, block), slice(None)
            coded = encode(series)
            (distinct,) = coded.levels.columns()
            if as_labels and self._are_plain_integers(name, distinct):
                return coded, slice(None)
            return self._read(name, distinct.extend_constant(None, 1), as_labels, block), coded.codes  # -1 is missing

        numbers, labels = {}, {}
        for name, kind in self.request.numbers:
            found, indices = values(name, as_labels=False)
            numbers[name] = to_numbers(name, found, kind)[indices]
        for name in self.request.labels:
            found, indices = values(name, as_labels=True)
            coded = found if isinstance(found, Labels) else encode(found, self.table.value_labels(columns[name]))
            labels[name] = coded[indices]
        amounts = [rounded(numbers[name]) for name, kind in self.request.numbers if kind not in ("date", "datetime")]
        if amounts and self.table.options.refuses_totals:
            self.totals.check(index, block, amounts, self.table)
        return Batch(frame.height, numbers, labels)

    def _are_plain_integers(self, name: str, text: pl.Series) -> bool:
        """Tell labels that reading would leave as they are, as most ids are."""
        if not isinstance(self.verdicts[name].reading, NumberText) or self.table.options.missing_spellings:
            return False
        return text.cast(pl.Int64, strict=False).cast(pl.String).equals(text)

    def _tidy(self, name: str, text: pl.Series) -> pl.Series:
        table, reading = self.table, self.verdicts[name].reading
        # The writers of key=value folders have their own word for missing.
        keep_na = reading == Codes() or (reading.kind == "text" and table.is_key(table.column(name)))
        return tidy(text, table.options.missing_spellings, keep_na)

    def _read(self, name: str, text: pl.Series, as_labels: bool, block: FileBlock | None) -> pl.Series:
        verdict, text = self.verdicts[name], self._tidy(name, text)
        reading = verdict.reading
        if as_labels and (not verdict.clean or (verdict.doubt and not isinstance(reading, Date))):
            return text
        if verdict.doubt and verdict.clean:
            raise DataError(f"Column {name!r} of {self.table.file.shown} is ambiguous: ", verdict.doubt, ".")
        values = reading.labels(text) if as_labels else reading.parse(text)
        if values.null_count() != text.null_count():
            raise self._stray(name, text, block) if verdict.settled else Misfit(name)
        if as_labels and isinstance(reading, NumberText) and self.padded is not None:
            if name not in self.padded and values.str.contains(PADDED).any():
                raise Respelled(name)
            return unpadded(values) if self.padded.get(name) else values
        return values

    def _misfits(self, name: str, text: pl.Series) -> pl.Series:
        text = self._tidy(name, text)
        return text.set(self.verdicts[name].reading.parse(text).is_not_null(), None)

    def _stray(self, name: str, text: pl.Series, block: FileBlock | None) -> DataError:
        """Return the refusal of the block's first value that does not fit, with a remedy for all like it."""
        verdict, column = self.verdicts[name], self.table.column(name)
        misfits = self._misfits(name, block.read({})[column] if block else text)
        row = misfits.is_not_null().arg_true()[0]
        strays = {misfits[row]: None}
        advice = block.around(row).advice() if block and block.around else ""
        for other in self.table.blocks([column], batch_rows(self.request)) if block and not advice else ():
            found = self._misfits(name, other.read({})[column]).drop_nulls()
            strays |= dict.fromkeys(found.unique(maintain_order=True)[: _STRAYS_SHOWN + 1])
            if len(strays) > _STRAYS_SHOWN:
                break
        wanted = {Clock: "time", Date: "date"}.get(type(verdict.reading), "number")
        remedy: str = f"write such values as plain {wanted}s"
        if len(strays) <= _STRAYS_SHOWN and not any(map(str.isdigit, "".join(strays))):
            missing = [*self.table.options.missing_spellings, *strays]
            marked = file_option(missing=missing if len(missing) > 1 else missing[0])
            remedy = Message("correct such values, or mark them as missing with ", marked)
        return DataError(
            f"Column {name!r} holds text where {wanted}s are expected: {misfits[row]!r}, on "
            f"{block.where(row) if block else 'the path'} of {self.table.file.shown}, "
            f"is not a {wanted}{_convention(verdict)}. ",
            advice,
            "Otherwise " if advice else "To read it, ",
            remedy,
            f", or write C({name}) if the column holds labels.",
        )


def _convention(verdict: Verdict) -> str:
    if order := getattr(verdict.reading, "order", None):
        return f" (ISO, or in the order {order})"
    return " with a decimal comma" if verdict.reading == NumberText(",") else ""


def _without(series: pl.Series, missing: tuple[str, ...]) -> pl.Series:
    """Blank the values of a typed column that the user calls missing."""
    if not missing or series.dtype in (pl.Duration, pl.Time):
        return series
    if series.dtype.is_numeric():
        codes = pl.Series(missing_codes(missing), dtype=pl.Float64)
        codes = codes.cast(series.dtype) if series.dtype.is_float() else codes
        is_missing = series.cast(pl.Float64).is_in(codes.cast(pl.Float64).to_list())
    else:
        is_missing = series.cast(pl.String).is_in(missing)
    return blanked(series, is_missing)
