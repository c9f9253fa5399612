"""The Arrow types that polars lacks or would misread, as types that mean the same."""

import json
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from betahat.errors import DataError
from betahat.extras import require
from betahat.sources.pandas_periods import period_starts

Converter = Callable[[Any], Any]

_INFINITY = 2**63 - 1
_TOO_LONG = "It has over 38 digits, so cast it to floats, or to text if it holds ids"


def readable(table: Any) -> Any:
    """Return the table with each such column converted."""
    for k, field in enumerate(table.schema):
        if convert := _converter(field):
            values = pa.concat_arrays(chunks) if (chunks := table.column(k).chunks) else pa.nulls(0, field.type)
            table = table.set_column(k, field.name, convert(values))
    return table


def unreadable(field: Any, remedy: str = "Cast it to floats or to text") -> DataError:
    """Return the error for a column that cannot be converted."""
    return DataError(f"Cannot read the column {field.name!r}, of the Arrow type {field.type}. {remedy}.")


def _converter(field: Any, as_categories: bool = False) -> Converter | None:
    dtype, types = field.type, pa.types
    if types.is_dictionary(dtype):
        inner = _converter(field.with_type(dtype.value_type), as_categories=True)
        return inner and partial(_recoded, inner)
    if isinstance(dtype, pa.BaseExtensionType):  # as it would be read if its class were not registered
        details = dtype.__arrow_ext_serialize__() if isinstance(dtype, pa.ExtensionType) else str(dtype)
        metadata = {"ARROW:extension:name": dtype.extension_name, "ARROW:extension:metadata": details}
        stored = _converter(pa.field(field.name, dtype.storage_type, metadata=metadata), as_categories) or _same
        return lambda values: stored(values.storage)
    extension = (field.metadata or {}).get(b"ARROW:extension:name")
    if extension in (b"pandas.period", b"pandas.interval"):
        return partial(_from_pandas, json.loads(field.metadata[b"ARROW:extension:metadata"]), as_categories)
    if extension == b"arrow.bool8":
        return lambda values: values.cast(pa.bool_())
    if dtype == pa.binary(16):
        return partial(_huge, field) if extension and "hugeint" in str(field.metadata) else _uuids
    if types.is_float16(dtype) and not hasattr(pl, "Float16"):  # such a polars reads their bytes as other numbers
        return _widened
    if types.is_date64(dtype):
        return lambda values: values.cast(pa.timestamp("ms")).cast(pa.date32(), safe=False)
    if types.is_timestamp(dtype) and (dtype.unit == "s" or (dtype.tz or "").startswith(("+", "-"))):
        return _timestamps
    if types.is_interval(dtype):
        return partial(_intervals, field)
    if types.is_decimal(dtype) and (dtype.bit_width != 128 or not 0 <= dtype.scale <= dtype.precision):
        return partial(_decimals, field)
    if types.is_run_end_encoded(dtype):
        decoded = _converter(field.with_type(dtype.value_type)) or _same
        return lambda values: decoded(pc.run_end_decode(values))
    return _same if extension else None  # which drops the extension's name


def _same(values: Any) -> Any:
    return values


def _recoded(convert: Converter, values: Any) -> Any:
    return pa.DictionaryArray.from_arrays(values.indices, convert(values.dictionary), ordered=values.type.ordered)


def _from_pandas(details: dict[str, str], as_categories: bool, values: Any) -> Any:
    """Return periods and intervals as they are read from a pandas frame."""
    pandas = require("pandas", "pandas", "Reading a column of pandas periods or intervals")
    if "freq" in details:
        ordinals = values.fill_null(np.iinfo(np.int64).min).to_numpy()  # which is NaT
        found = pandas.PeriodIndex.from_ordinals(ordinals, freq=details["freq"])
        if not as_categories:
            return pa.array(period_starts(found), from_pandas=True)
    else:
        found = pandas.IntervalIndex.from_arrays(*(end.to_pandas() for end in values.flatten()), details["closed"])
    return pa.array(list(map(str, found)), pa.string(), mask=found.isna())


def _widened(values: Any) -> Any:
    halves = values.view(pa.uint16()).fill_null(0).to_numpy().view(np.float16)
    return pa.array(halves.astype(np.float32), mask=values.is_null().to_numpy(zero_copy_only=False))


def _uuids(values: Any) -> Any:
    coded = values.dictionary_encode()
    return pa.array([str(uuid.UUID(bytes=each)) for each in coded.dictionary.to_pylist()], pa.string()).take(
        coded.indices
    )


def _huge(field: Any, values: Any) -> Any:
    """Return DuckDB's 128-bit integers, whose bytes are those of a decimal."""
    numbers = values.view(pa.decimal128(38, 0))
    with suppress(pa.ArrowInvalid):
        numbers.validate(full=True)
        if "uhugeint" not in str(field.metadata) or not pc.any(pc.less(numbers, pa.scalar(0, numbers.type))).as_py():
            return numbers
    raise unreadable(field, _TOO_LONG)


def _timestamps(values: Any) -> Any:
    """polars knows only named zones, and would overflow in turning infinite seconds into milliseconds."""
    unit, zone, ticks = values.type.unit, values.type.tz, values.cast(pa.int64())
    if unit == "s":
        is_finite = pc.less(pc.abs(ticks.cast(pa.float64(), safe=False)), _INFINITY / 1000)
        unit, ticks = "ms", pc.if_else(is_finite, pc.multiply(ticks, 1000), pc.multiply(pc.sign(ticks), _INFINITY))
    return ticks.cast(pa.timestamp(unit, "UTC" if zone and zone[0] in "+-" else zone))


def _intervals(field: Any, values: Any) -> Any:
    """Return SQL's intervals as durations, where a day is 24 hours. A month has no one length."""
    if values.type != pa.month_day_nano_interval():
        raise unreadable(field)
    filled = values.fill_null(pa.scalar((0, 0, 0), values.type))
    parts = np.frombuffer(filled.buffers()[1] or b"", "i4,i4,i8")[filled.offset :][: len(filled)]
    if parts["f0"].any() or (parts["f2"] % 1000).any():
        raise unreadable(field, "It counts months or nanoseconds, so turn it into a number of seconds or months")
    microseconds = parts["f1"].astype(np.int64) * 86_400_000_000 + parts["f2"] // 1000
    return pa.array(microseconds, pa.duration("us"), mask=values.is_null().to_numpy(zero_copy_only=False))


def _decimals(field: Any, values: Any) -> Any:
    """Return decimals in 128 bits, or else as floats if those keep all the values apart."""
    scale = max(0, values.type.scale)
    with suppress(pa.ArrowInvalid):
        return values.cast(pa.decimal128(38, min(scale, 38 if values.type.precision <= 38 else 18)))
    floats = values.cast(pa.string()).cast(pa.float64())
    if not scale or len(floats.unique()) < len(values.unique()):
        raise unreadable(field, _TOO_LONG)
    return floats
