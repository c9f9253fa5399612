"""Labels that are spelled in different ways: text that reads as numbers, and 7 beside 7.0 and "7"."""

import re

import polars as pl

_NOT_IN_NUMBERS = re.compile(r"(?i)[a-dghj-mo-su-xz]")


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


def comparable(first: pl.Series, second: pl.Series) -> list[pl.Series]:
    """Give two sets of labels one type, so that 7 in a frame meets 7.0 and the "7" of a CSV file."""
    if first.dtype == second.dtype:
        return [first, second]
    if not len(first) or not len(second):
        return [each if len(each) else (first if len(first) else second).clear() for each in (first, second)]
    if first.dtype.is_temporal() and second.dtype.is_temporal():
        for dtype in (first.dtype, second.dtype):
            if all((each.cast(dtype).cast(each.dtype) == each).all() for each in (first, second)):
                return [first.cast(dtype), second.cast(dtype)]
    both = [first, second]
    if any(each.dtype.is_numeric() for each in both):
        both = [each.cast(pl.Int8) if each.dtype == pl.Boolean else each for each in both]
    text = [each.cast(pl.String) for each in both]
    if any(each.dtype.is_float() for each in both):
        # Floats are compared by value, unless that would merge labels that the other column keeps apart.
        numbers = [as_numbers(each) for each in text]
        if all(not each.has_nulls() and each.is_unique().all() for each in numbers):
            return numbers
    elif all(each.dtype.is_integer() and each.dtype != pl.UInt128 for each in both):
        return [each.cast(pl.Int128) for each in both]
    return [_spelled_like(each, other) for each, other in zip(both, reversed(text), strict=True)]


def _spelled_like(labels: pl.Series, other: pl.Series) -> pl.Series:
    """Return labels as text: as Python spells them if only that meets the other's, as a pandas categorical's does."""
    dtype, text = labels.dtype, labels.cast(pl.String)
    if dtype.is_float():
        return text.str.strip_suffix(".0")
    if (dtype.is_integer() or dtype in (pl.Boolean, pl.Datetime)) and not text.is_in(other.implode()).any():
        pythonic = text + ".0" if dtype.is_integer() else pl.Series(map(str, labels.to_list()), dtype=pl.String)
        if pythonic.is_in(other.implode()).any() and pythonic.is_unique().all():
            return pythonic
    return text
