"""What a column's type means for a model, and its values as numbers."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Literal, TypeAlias

import numpy as np
import polars as pl

from betahat.errors import DataError
from betahat.linalg.arrays import Vector
from betahat.linalg.columns import Column
from betahat.linalg.doubledouble import DoubleDouble
from betahat.sources.forks import require_polars
from betahat.sources.label_codes import unnamed
from betahat.sources.spelling import PER_SECOND, as_numbers, infinite_times

Kind: TypeAlias = Literal[
    "float", "float32", "float16", "integer", "boolean", "labelled", "period",
    "duration", "date", "datetime", "text", "category",
]  # fmt: skip
"""Booleans are 0 and 1, and a time of day is a duration. A category is text that the data declare to be labels.

A labelled column holds numeric codes, each of which has a value label: it is a factor alone, and numbers elsewhere.
A period is one of Stata's counts of months, quarters or the like: an integer that is no number of days.
"""

LABEL_KINDS = ("text", "category")
NUMBER_KINDS: tuple[Kind, ...] = ("labelled", "float32", "float", "period", "integer", "boolean")
"""Kinds that may share a column, each covering those after it."""
SHORT_FLOATS = ("float32", "float16")
"""Each is also numpy's name for the type."""
WHOLE_KINDS = ("integer", "boolean", "labelled", "period")
UNNAMED_ZONE = "offsets"
"""The zone of datetimes that came with offsets from UTC, and are held in UTC."""
_DAY = 86_400.0
_FAMILIES: tuple[tuple[Kind, ...], ...] = (
    NUMBER_KINDS,
    ("float16",),  # other numbers would lose too much if they were compared as these are
    ("duration",),
    ("datetime", "date"),
    ("category", "text"),
)


def kind_of(name: str, dtype: pl.DataType) -> Kind:
    """Return the kind of a polars type, refusing one that is neither numbers nor labels."""
    if (kind := _kind(type(dtype))) is None:
        raise DataError(
            f"Column {name!r} holds values of type {dtype}, which are neither numbers nor labels. "
            "Convert it, or leave it out of the model."
        )
    return kind


@lru_cache
def _kind(dtype: type[pl.DataType]) -> Kind | None:
    if dtype.is_integer():
        return "integer"
    if dtype.is_float() and dtype is not pl.Float64:
        return "float32" if dtype is pl.Float32 else "float16"
    kinds: dict[type[pl.DataType], Kind] = {pl.Float64: "float", pl.Decimal: "float", pl.Null: "float"}
    kinds |= {pl.Boolean: "boolean"}
    kinds |= {pl.Date: "date", pl.Datetime: "datetime", pl.Duration: "duration", pl.Time: "duration"}
    kinds |= {pl.String: "text", pl.Enum: "category", pl.Categorical: "category"}
    return kinds.get(dtype)


def float_kind(dtype: np.dtype) -> Kind:
    """Return the kind of an array of floats."""
    return "float" if dtype.itemsize >= 8 else "float32" if dtype.itemsize == 4 else "float16"


def has_offset(dtype: object) -> bool:
    """Tell a pandas or Arrow type of datetimes whose zone is only an offset from UTC."""
    return bool(re.match(r"(UTC)?[+-][0:]*[1-9]", str(getattr(dtype, "tz", ""))))


def common_kind(name: str, found_in: Mapping[Kind, str]) -> Kind:
    """Return the kind that covers those of a column's parts. `found_in` says where each kind was found."""
    for family in _FAMILIES:
        if set(found_in) <= set(family):
            return next((kind for kind in family if kind in found_in), "float")
    found = " but ".join(f"{kind} values in {place}" for kind, place in found_in.items())
    raise DataError(f"Column {name!r} holds {found}. Give it the same type throughout.")


def as_shown(labels: pl.Series, kind: Kind | None) -> pl.Series:
    """Return labels as results give them: as numbers if their column's are, although a file's labels are text."""
    if labels.dtype == pl.Int128 or (labels.dtype == pl.String and kind in ("integer", "float", *SHORT_FLOATS)):
        for dtype in (pl.Int64, pl.Float64):
            numbers = labels.cast(dtype, strict=False)
            if not numbers.has_nulls() and numbers.n_unique() == labels.n_unique():
                return numbers
    return labels


def to_numbers(name: str, series: pl.Series, expected: Kind, room: Vector | None = None) -> Column:
    """Return a column as numbers, NaN where missing, and exactly even where float64 is too short.

    Dates are days and datetimes seconds since 1970; where the one is `expected`, the other converts. Durations are
    seconds. Any copy may go in `room`.
    """
    require_polars()
    series, dtype = unnamed(series), series.dtype
    if isinstance(dtype, pl.Float64) and expected not in ("date", "datetime"):
        return _with_nans(series, room)
    if series.null_count() == len(series):
        return np.full(len(series), np.nan)
    kind = kind_of(name, dtype)
    if kind in LABEL_KINDS:
        raise not_numeric(name, series.cast(pl.String), "dates" if expected in ("date", "datetime") else "numbers")
    if (kind in ("date", "datetime")) != (expected in ("date", "datetime")):
        raise DataError(
            f"Column {name!r} holds {kind} values here, but {expected} values in the model's other rows. "
            "Give it the same type throughout."
        )
    if isinstance(dtype, pl.Decimal):
        return _decimals(series, dtype.scale, room)
    if dtype.is_numeric() and not dtype.is_integer():
        return _with_nans(series.cast(pl.Float64), room)
    if not dtype.is_temporal():
        return _whole(series)
    ticks = _whole(series.to_physical())
    if kind == "date":
        values = ticks * _DAY if expected == "datetime" else ticks
    else:
        per_second = PER_SECOND[getattr(dtype, "time_unit", "ns")]
        values = DoubleDouble.of(ticks) / (per_second * (_DAY if expected == "date" else 1.0))
    if (endless := infinite_times(series)).any():
        exact = DoubleDouble.of(values)
        high = np.where(endless, np.copysign(np.inf, exact.high), exact.high)
        return DoubleDouble(high, np.where(endless, 0.0, exact.low))
    return values


def _with_nans(series: pl.Series, room: Vector | None = None) -> Vector:
    if len(series) < 10_000 or not series.has_nulls():
        return series.to_numpy()
    # Copying Arrow's values whole and then marking the missing ones is four times quicker than `to_numpy`.
    array, room = series.to_arrow(), np.empty(len(series)) if room is None else room
    validity, values = array.buffers()
    room[:] = np.frombuffer(values, np.float64, len(array), 8 * array.offset)
    first, skipped = divmod(array.offset, 8)
    absent = ~np.frombuffer(validity, np.uint8)[first : first + (skipped + len(array) + 7) // 8]
    room[np.flatnonzero(np.unpackbits(absent, bitorder="little")[skipped:][: len(array)].view(np.bool_))] = np.nan
    return room


def _decimals(series: pl.Series, scale: int, room: Vector | None) -> Column:
    """Round those whose digits float64 can hold, even beside longer ones: no value may depend on its batch."""
    short, digits = _with_nans(series.cast(pl.Float64), room), _whole(series.to_physical())
    if not isinstance(digits, DoubleDouble):
        return short
    exact = digits / 10.0 ** (scale // 2) / 10.0 ** (scale - scale // 2)  # each power is exact
    is_long = np.abs(digits.high) >= 2.0**53
    return DoubleDouble(np.where(is_long, exact.high, short), np.where(is_long, exact.low, 0.0))


def _whole(series: pl.Series) -> Column:
    high = series.cast(pl.Float64)
    values = _with_nans(high)
    if not (np.abs(values) >= 2.0**53).any():
        return values
    if (np.abs(values) >= 2.0**127).any():  # past Int128, at least once rounded
        unit = pl.Series([2**32], dtype=series.dtype)
        return DoubleDouble.of(_whole(series // unit)) * 2.0**32 + _whole(series % unit)
    low = (series.cast(pl.Int128) - high.cast(pl.Int128)).cast(pl.Float64)
    return DoubleDouble(values, _with_nans(low))


def widen(array: np.ndarray, room: Vector) -> Column:
    """Return an array of floats or integers as contiguous numbers, exactly. Any copy goes in `room`."""
    if array.dtype.char == "d" and array.flags.c_contiguous:
        return array
    room[:] = array
    is_short = array.dtype.kind == "f" or array.itemsize < 8 or max(-room.min(initial=0), room.max(initial=0)) < 2**53
    return room if is_short else _whole(pl.Series(array))


def not_numeric(name: str, text: pl.Series, wanted: str = "numbers") -> DataError:
    """Return the error for text that stands where numbers are needed, showing a value that is none."""
    text = text.drop_nulls()
    strays = text.filter(as_numbers(text).is_null())
    problem = f"{strays[0]!r} is not a number" if len(strays) else f"values such as {text[0]!r} are stored as text"
    return DataError(
        f"Column {name!r} holds text where {wanted} are expected: {problem}. Correct or blank such values "
        f"and make the column {wanted}, or write C({name}) if they are labels."
    )
