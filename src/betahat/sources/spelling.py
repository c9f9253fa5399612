"""Labels that are spelled in different ways: text that reads as numbers, and 7 beside 7.0 and "7"."""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from betahat.errors import DataError
from betahat.linalg.arrays import Mask

PER_SECOND = {"ms": 1e3, "us": 1e6, "ns": 1e9}
_NOT_IN_NUMBERS = re.compile(r"(?i)[a-dghj-mo-su-xz]")


def text_series(values: Sequence[str | None]) -> pl.Series:
    """Return text as a series. A lone surrogate, as Python reads an undecodable byte, is written as its escape."""
    try:
        "".join(filter(None, values)).encode()
    except UnicodeEncodeError:
        values = [each and each.encode(errors="backslashreplace").decode() for each in values]
    return pl.Series(values, dtype=pl.String)


def infinite_times(times: pl.Series) -> Mask:
    """Tell which dates or datetimes are at either end of their type's range, where databases store infinity."""
    end, ticks = 2 ** (31 if times.dtype == pl.Date else 63) - 1, times.to_physical().fill_null(0).to_numpy()
    return (ticks >= end) | (ticks <= -end)  # type: ignore[no-any-return]


def as_numbers(text: pl.Series) -> pl.Series:
    """Read text as numbers, with null for what is not one."""
    return text.str.strip_chars().cast(pl.Float64, strict=False).fill_nan(None)


def may_be_number(label: str) -> bool:
    """A quick screen for `as_numbers`: no number has a letter outside an exponent or "infinity"."""
    return _NOT_IN_NUMBERS.search(label) is None


def all_numbers(text: pl.Series) -> pl.Series | None:
    """Return text as numbers, if all of it reads so."""
    numbers = as_numbers(text) if len(text) and may_be_number(text[0]) else None
    return None if numbers is None or numbers.has_nulls() else numbers


def comparable(first: pl.Series, second: pl.Series, categories: bool = False) -> list[pl.Series]:
    """Give two sets of labels one type, so that 7 in a frame meets 7.0 and the "7" of a CSV file.

    Text meets text as it is spelled, unless it names `categories`, which may have been numbers or dates.
    """
    both = [first, second]
    if not len(first) or not len(second):
        return [each if len(each) else (first if len(first) else second).clear() for each in both]
    if first.dtype == second.dtype and not (categories and first.dtype == pl.String):
        return both
    if any(map(_is_duration, both)):
        both = [_seconds(each) if _is_duration(each) else each for each in both]
    if all(each.dtype.is_temporal() for each in both):
        return _as_moments(both)
    if any(each.dtype.is_numeric() for each in both):
        both = [each.cast(pl.Int8) if each.dtype == pl.Boolean else each for each in both]
    text = list(map(as_text, both))
    if any(each.dtype.is_float() for each in both):
        # Floats are compared by value, unless that would merge labels that the other column keeps apart.
        numbers = [as_numbers(each) for each in text]
        if all(not each.has_nulls() and each.is_unique().all() for each in numbers):
            return numbers
    elif all(each.dtype.is_integer() and each.dtype != pl.UInt128 for each in both):
        return [each.cast(pl.Int128) for each in both]
    if any(each.dtype.is_temporal() for each in (first, second)):
        _require_times(text, r"^-?\d+(\.\d+)?$" if any(map(_is_duration, (first, second))) else r"^\d{4}-\d\d|infinity")
    plain = [_plain(each, is_typed=first.dtype != second.dtype) for each in text]
    if all(each.is_unique().all() for each in plain):
        kept = int(first.dtype != pl.String and second.dtype == pl.String)  # the spelling that the user wrote
        text[1 - kept] = plain[1 - kept].replace_strict(plain[kept], text[kept], default=text[1 - kept])
    return text


def _is_duration(labels: pl.Series) -> bool:
    return labels.dtype in (pl.Duration, pl.Time)


def _seconds(durations: pl.Series) -> pl.Series:
    per_second = PER_SECOND[getattr(durations.dtype, "time_unit", "ns")]
    return pl.Series(durations.to_physical().to_numpy() / per_second)


def _as_moments(both: list[pl.Series]) -> list[pl.Series]:
    """Return dates and datetimes in the first type that holds them all. A date is its midnight."""
    for dtype in (*(each.dtype for each in both), pl.Datetime("us")):
        if all(each.cast(dtype, strict=False).cast(each.dtype).eq_missing(each).all() for each in both):
            return [each.cast(dtype) for each in both]
    raise DataError(
        f"Times of type {both[0].dtype} and {both[1].dtype} are labels of one column, and neither type holds them "
        "all. Give it the same type throughout."
    )


def _require_times(text: list[pl.Series], shape: str) -> None:
    """Refuse labels that stand beside times and are not spelled as such: they could never meet."""
    for each in text:
        if len(strays := each.filter(~each.str.contains(shape))):
            raise DataError(
                f"The label {strays[0]!r} cannot be matched with dates or durations. Write a date like '2025-01-31' "
                "and a duration in seconds, or give the column the same type throughout."
            )


def as_text(labels: pl.Series) -> pl.Series:
    """Spell labels, alike for 1, 1.0 and "1"."""
    if labels.dtype.is_temporal() and (endless := infinite_times(labels)).any():
        signs = pl.Series(np.where(labels.to_physical().to_numpy() > 0, "infinity", "-infinity"))
        finite = labels.to_physical().set(pl.Series(endless), 0).cast(labels.dtype)
        return signs.zip_with(pl.Series(endless), finite.cast(pl.String))
    text = labels.cast(pl.String)
    return text.str.strip_suffix(".0") if labels.dtype.is_float() else text


def _plain(text: pl.Series, is_typed: bool) -> pl.Series:
    """Return one spelling for each number, Boolean and time. Between two texts, 1.10 is not taken for 1.1."""
    if is_typed:
        text = text.str.replace(r"^(-?\d+\.\d+?)0+$", "${1}")
    text = text.str.replace(r"^(-?\d+)\.0+$", "${1}").replace({"True": "1", "true": "1", "False": "0", "false": "0"})
    text = text.str.replace(r"(:\d\d\.\d+?)0+($|[+-])", "${1}${2}").str.replace(r"(:\d\d)\.0($|[+-])", "${1}${2}")
    text = text.str.replace(r"^(\d{4}-\d\d-\d\d)T", "${1} ").str.strip_suffix("+00:00").str.strip_suffix(" 00:00:00")
    return text.str.replace(r"^(\d{4}-\d\d)$", "${1}-01") if is_typed else text
