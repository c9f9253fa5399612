"""Giving each distinct value of a series an integer code."""

from collections.abc import Callable
from itertools import count
from typing import NamedTuple

import numpy as np
import polars as pl

from betahat.linalg.arrays import Codes, Indices, Vector
from betahat.linalg.numbering import examples, number


class Coded(NamedTuple):
    """Each row's code, or -1, and the `size` values that the codes stand for."""

    codes: Codes
    size: int
    distinct: Callable[[], pl.Series]
    """A function, since a fit seldom reads the labels of an effect."""
    hashes: Indices | None = None
    """Their `keys_of` with seed 0, if those were found on the way."""


def coded(series: pl.Series) -> Coded:
    """Null and NaN are missing; no label passes through a float."""
    series, dtype = unnamed(series), series.dtype
    if isinstance(dtype, pl.Enum):
        indices = series.to_physical().cast(pl.Int32)
        return _known((indices.fill_null(-1) if indices.has_nulls() else indices).to_numpy(), unnamed(dtype.categories))
    if dtype.is_float():
        if (whole := _whole(series.to_numpy())) is not None:  # as ids often are, from Stata and pandas
            codes, distinct = number(whole)
            return _known(codes, pl.Series(distinct).cast(dtype))
        series = series.fill_nan(None)
    if series.has_nulls():
        present = coded(series.drop_nulls())
        codes = np.full(len(series), -1, dtype=np.int32)
        codes[series.is_not_null().to_numpy()] = present.codes
        return present._replace(codes=codes)
    if dtype.is_signed_integer() and dtype != pl.Int128:  # each is its own key
        codes, integers = number(series.to_numpy().astype(np.int64, copy=False))
        return Coded(codes, len(integers), lambda: pl.Series(integers), integers)
    for seed in count():
        keys, exact = keys_of(series, seed)
        codes, distinct = number(keys)
        values = gathered(series, examples(codes, len(distinct))).rechunk()
        if exact or (gathered(values, codes) == series).all():  # or two labels share a hash
            break
    values = values.cast(pl.String) if dtype in (pl.Categorical, pl.Null) else values
    return _known(codes, values, distinct if dtype == pl.String and not seed else None)


def _known(codes: Codes, values: pl.Series, hashes: Indices | None = None) -> Coded:
    return Coded(codes, len(values), lambda: values, hashes)


def _whole(floats: Vector) -> Indices | None:
    """Return floats as integers, which are numbered much sooner, if that is what they all are."""
    with np.errstate(invalid="ignore"):
        integers = floats.astype(np.int64)
    return integers if (integers == floats).all() else None


def keys_of(series: pl.Series, seed: int) -> tuple[Indices, bool]:
    """Return an integer for each label, and whether different labels are sure to get different ones."""
    is_plain = series.dtype.is_integer() or series.dtype == pl.String
    physical = series if is_plain else series.to_physical()  # which runs a query
    if physical.dtype.is_float():
        return (physical.cast(pl.Float64).to_numpy() + 0.0).view(np.int64), True  # -0.0 becomes 0.0
    if physical.dtype == pl.Boolean or (physical.dtype.is_integer() and "128" not in str(physical.dtype)):
        return physical.to_numpy().astype(np.int64, copy=False), True
    return series.to_frame().hash_rows(seed).to_numpy().view(np.int64), False


def unnamed(series: pl.Series) -> pl.Series:
    """Return a series without its name. Its methods look it up by that, and would take "^a$" for a pattern."""
    return series.alias("")


def gathered(series: pl.Series, indices: Indices | Codes) -> pl.Series:
    """Return the values at some indices, none of which is negative."""
    return series[pl.Series(indices.view(np.uint32) if indices.itemsize == 4 else indices.astype(np.uint32))]
