"""Whether two columns of labels, or a column and a literal, are equal."""

import numpy as np
import polars as pl

from betahat.errors import DataError
from betahat.formula import Binary, Constant, Expression, spell
from betahat.linalg.arrays import Vector
from betahat.linalg.numbering import translated
from betahat.sources.labels import Labels, Values, encode
from betahat.sources.spelling import as_numbers


def literal_labels(value: object) -> Labels:
    """Return a literal as a column of one row."""
    return Labels(np.zeros(1, np.int32), Values(pl.Series([value])))


def equal(left: Labels, right: Labels) -> Vector:
    """Return 1 where the labels are the same, 0 where they differ, and NaN where either is missing."""
    return np.where((left.codes < 0) | (right.codes < 0), np.nan, left.codes == right.among(left.levels))


def read_like(text: Labels, other: Labels, comparison: Binary, side: Expression) -> Labels:
    """Return text as the numbers, or the truth values, that it is compared with. Words would never be equal."""
    (words,), (others,) = text.levels.columns(), other.levels.columns()
    is_truth, is_number = others.dtype == pl.Boolean, others.dtype.is_numeric()
    if words.dtype != pl.String or not (is_truth or is_number) or getattr(other.levels, "value_labels", None):
        return text
    values = as_numbers(words)
    if is_truth:
        values = words.str.to_lowercase().replace_strict({"false": 0.0, "true": 1.0}, default=values)
    present = np.zeros(len(words) + 1, dtype=np.bool_)
    present[text.codes] = True
    if len(strays := words.filter(values.is_null() & pl.Series(present[:-1]))):
        example = spell(Binary(comparison.operator, side, Constant(strays[0])))
        raise DataError(
            f"{spell(comparison)} compares {'a truth value' if is_truth else 'a number'} with {spell(side)}, which "
            f"holds words such as {strays[0]!r}. Compare it with text in quotes, as in {example}."
        )
    # Whole numbers are read as such, since long ids would meet as floats.
    whole = words.str.strip_chars().cast(pl.Int128, strict=False)
    read = encode(whole if whole.null_count() == values.null_count() else values)
    return Labels(translated(text.codes, read.codes), read.levels)
