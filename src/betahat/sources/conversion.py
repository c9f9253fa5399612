"""Lists, numpy arrays and pandas series as columns of one definite type."""

import datetime
import sys
from collections.abc import Mapping, Set
from contextlib import suppress
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np
import polars as pl

from betahat.errors import DataError
from betahat.linalg.arrays import Vector
from betahat.sources.arrow import column_from_arrow
from betahat.sources.forks import require_polars
from betahat.sources.pandas_periods import period_starts
from betahat.sources.spelling import text_series


def to_series(name: str, values: Any) -> pl.Series | Vector:
    """Return a column as a polars series, or as it is if it is an array of floats."""
    if isinstance(values, pl.Series):
        return values
    if getattr(values, "ndim", 1) != 1 or isinstance(values, str) or not hasattr(values, "__len__"):
        raise DataError(
            f"{name!r} is not one column of values: it has shape {np.shape(values)}. "
            "Give each column its own name, and one value for each row."
        )
    if isinstance(values, Mapping | Set):
        raise DataError(
            f"{name!r} is a {type(values).__name__}, and rows are matched by position. Give each column as a list, "
            "as pandas' to_dict('list') does."
        )
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(values, pandas.Series | pandas.Index | pandas.api.extensions.ExtensionArray):
        return _from_pandas(name, values, pandas)
    if isinstance(values, np.ma.MaskedArray):
        require_polars()
        return pl.Series(to_series(name, values.data)).set(pl.Series(np.ma.getmaskarray(values)), None)
    if isinstance(values, np.ndarray) and values.dtype.kind != "O":
        return _from_numpy(name, values)
    if hasattr(values, "__arrow_c_stream__") or hasattr(values, "__arrow_c_array__"):
        return column_from_arrow(name, values)
    return _from_objects(name, values.tolist() if isinstance(values, np.ndarray) else list(values))


def _from_numpy(name: str, values: np.ndarray) -> pl.Series | Vector:
    if values.dtype.kind == "f":
        return values if values.dtype.isnative else values.astype(values.dtype.newbyteorder("="))
    if values.dtype.kind == "U":
        return text_series(values.tolist())
    if values.dtype.kind in "Mm" and (unit := np.datetime_data(values.dtype)[0]) not in ("ms", "us", "ns"):
        if values.dtype.kind == "m" and unit in "YM":
            raise DataError(f"Column {name!r} counts months or years, which have no one length. Make it numbers.")
        is_date = values.dtype.kind == "M" and unit in "YMWD"
        finer = "D" if is_date else "ns" if unit in ("ps", "fs", "as") else "ms"
        values = values.astype(f"{values.dtype.kind}8[{finer}]")
    if values.dtype.kind not in "biuMm":
        raise DataError(f"Column {name!r} has type {values.dtype}. Convert it to real numbers or to text.")
    return pl.Series(values.astype(values.dtype.newbyteorder("="), copy=False))


def _from_pandas(name: str, values: Any, pandas: Any) -> pl.Series | Vector:
    dtype = values.dtype
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return _from_numpy(name, values.to_numpy())
    require_polars()
    values = pandas.Series(values, copy=False)
    if isinstance(dtype, pandas.CategoricalDtype):
        order = text_series([str(label) for label in dtype.categories.tolist()])
        if order.is_duplicated().any():
            alike = order.filter(order.is_duplicated())[0]
            raise DataError(f"Column {name!r} has several categories that read {alike!r}. Merge or rename them.")
        return _expand(order.cast(pl.Enum(order)), values.cat.codes.to_numpy())
    if isinstance(dtype, pandas.ArrowDtype) or getattr(dtype, "storage", None) == "pyarrow":
        return column_from_arrow(name, values.array.__arrow_array__())
    if isinstance(dtype, pandas.PeriodDtype):
        return _from_numpy(name, period_starts(pandas.PeriodIndex(values)))
    if isinstance(dtype, pandas.DatetimeTZDtype):
        moments = pl.Series(_from_numpy(name, values.dt.tz_convert(None).to_numpy()))
        # A named zone decides where days and months begin. polars knows no other kind.
        return moments.dt.convert_time_zone(getattr(dtype.tz, "key", None) or getattr(dtype.tz, "zone", None) or "UTC")
    if dtype.kind in "biuf" and hasattr(dtype, "numpy_dtype"):
        filled = pl.Series(values.to_numpy(dtype.numpy_dtype, na_value=dtype.numpy_dtype.type(0)))
        return filled.set(pl.Series(values.isna().to_numpy()), None)
    if pandas.api.types.infer_dtype(values) == "string":  # `factorize` merges text with surrogates or NUL in it
        import pyarrow as pa

        try:
            return column_from_arrow(name, pa.array(values.to_numpy(object), pa.large_string(), from_pandas=True))
        except UnicodeEncodeError:
            return text_series(values.to_numpy(object, na_value=None).tolist())
    try:
        codes, distinct = pandas.factorize(values)
    except TypeError:
        return _from_objects(name, list(values))
    return _expand(_from_objects(name, list(distinct)), codes)


def _expand(distinct: pl.Series, codes: np.ndarray) -> pl.Series:
    return distinct.extend_constant(None, 1).gather(np.minimum(codes.astype(np.uint32), len(distinct)))  # -1 is null


def _from_objects(name: str, values: list[Any]) -> pl.Series:
    """Type Python values by all of them together; a mixture that includes text is text."""
    if type(np.ma.masked) in (types := set(map(type, values))):
        return _from_objects(name, [None if value is np.ma.masked else value for value in values])
    if types - {type(None)} in ({str}, {float}):
        return text_series(values) if str in types else pl.Series(values, dtype=pl.Float64)
    if any(issubclass(each, list | dict | set | tuple | np.ndarray | complex) for each in types):
        raise DataError(f"Column {name!r} holds values that are neither numbers nor labels. Convert it.")
    if types - {str, int, bool, type(None)}:
        values = [None if type(value).__name__ == "NAType" or value != value else value for value in values]
    types = set(map(type, values)) - {type(None)}

    def convert(function: Any, dtype: Any) -> pl.Series:
        return pl.Series([None if value is None else function(value) for value in values], dtype=dtype)

    def all_are(*wanted: type) -> bool:
        return all(issubclass(each, wanted) for each in types)

    if not types:
        return pl.Series(values, dtype=pl.Float64)
    if all_are(bool, np.bool_):
        return convert(bool, pl.Boolean)
    if (times := _from_times(name, values, types)) is not None:
        return times
    whole = all_are(Integral, np.bool_) or (all_are(Integral, Decimal) and all(map(_has_no_point, values)))
    if whole:
        return convert(int, _integer_type(name, [int(value or 0) for value in values]))
    if all_are(Real, Decimal, np.bool_):
        floats = convert(float, pl.Float64)
        if all_are(np.float32):
            return floats.cast(pl.Float32)
        return floats if all_are(float, np.floating) else _unrounded(values, floats)
    return text_series([None if value is None else str(value) for value in values])


def _from_times(name: str, values: list[Any], types: set[type]) -> pl.Series | None:
    """Return dates, times, durations or periods, if the values are all one of those."""
    present = (value for value in values if value is not None)

    def all_are(wanted: type) -> bool:
        return all(issubclass(each, wanted) for each in types)

    if all_are(np.datetime64) or all_are(np.timedelta64):
        return pl.Series(_from_numpy(name, np.array(values, "M8" if all_are(np.datetime64) else "m8")))
    if pandas := sys.modules.get("pandas"):
        if all_are(pandas.Period) and len({value.freqstr for value in present}) == 1:
            return pl.Series(to_series(name, pandas.PeriodIndex(values)))
        for scalar, dtype in (pandas.Timestamp, pl.Datetime("ns")), (pandas.Timedelta, pl.Duration("ns")):
            if all_are(scalar) and any(value.value % 1000 for value in values if value and value.unit == "ns"):
                return pl.Series([None if value is None else value.value for value in values]).cast(dtype)
    if all_are(datetime.date) and len({getattr(value, "tzinfo", "a date") for value in present}) > 1:
        return pl.Series([value and _in_utc(value) for value in values], dtype=pl.Datetime("us"))
    if all_are(datetime.date) or all_are(datetime.timedelta) or all_are(datetime.time):
        return pl.Series(values, strict=False)
    return None


def _in_utc(moment: datetime.date) -> datetime.datetime:
    """Return a date as its midnight, and a datetime of any zone as one of none."""
    if not isinstance(moment, datetime.datetime):
        return datetime.datetime.combine(moment, datetime.time())
    return moment.replace(tzinfo=None) - (moment.utcoffset() or datetime.timedelta())


def _integer_type(name: str, values: list[int]) -> type[pl.DataType]:
    low, high = min(values), max(values)
    for dtype, first, bits in ((pl.Int64, -(2**63), 64), (pl.Int128, -(2**127), 128), (pl.UInt128, 0, 128)):
        if first <= low and high < first + 2**bits:
            return dtype
    raise DataError(f"Column {name!r} holds whole numbers of over 128 bits. Make them floats, or text if they are ids.")


def _has_no_point(value: Any) -> bool:
    """Databases give long ids as decimals without places."""
    return not isinstance(value, Decimal) or value.same_quantum(1)


def _unrounded(values: list[Any], floats: pl.Series) -> pl.Series:
    """Return the floats, or decimals if floats would make one number of two and decimals can hold them all."""
    if floats.n_unique() < len(set(values)):
        with suppress(ArithmeticError, RuntimeError, TypeError, ValueError, pl.exceptions.PolarsError):
            exact = pl.Series([None if value is None else Decimal(str(value)) for value in values])
            if exact.null_count() == floats.null_count():
                return exact
    return floats
