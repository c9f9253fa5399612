"""Arrays, labels and plain dataclasses as JSON values, and back.

Kernels trust shapes and codes, so everything that is read is checked before it can reach one.
"""

import base64
import dataclasses
import math
import types
import typing
from typing import Any

import numpy as np
import polars as pl

from betahat.linalg.doubledouble import DoubleDouble
from betahat.messages import Note
from betahat.sources.forks import require_polars
from betahat.sources.labels import Combinations, Labels, Levels, Values
from betahat.sources.spelling import as_text

_ARRAY_TYPES = ("<f8", "<i4", "<i8", "|b1")
_INTEGERS = [f"{sign}Int{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64, 128)]
_LABEL_OPTIONS = {"Datetime": ("time_unit", "time_zone"), "Duration": ("time_unit",), "Decimal": ("precision", "scale")}
_LABEL_TYPES = {name: getattr(pl, name) for name in ("String", "Boolean", "Float32", "Float64", "Date", "Time")}
_LABEL_TYPES |= {name: getattr(pl, name) for name in _LABEL_OPTIONS}
"""The file's own names for types, of which every polars has each. Whole numbers are read at the width they need."""


def check(condition: object, what: str) -> None:
    """Raise if what was read is not as it must be."""
    if not condition:
        raise ValueError(what)


def write_array(array: np.ndarray) -> dict[str, Any]:
    """Return an array's type, shape and little-endian bytes."""
    little = array.astype(array.dtype.newbyteorder("<"), copy=False)
    return {"type": little.dtype.str, "shape": list(array.shape), "bytes": base64.b64encode(little.tobytes()).decode()}


def read_array(stored: Any, shape: tuple[int, ...] | None = None, dtype: str | None = "<f8") -> np.ndarray:
    """Return a stored array, checking its type and any expected shape."""
    check(stored["type"] in ((dtype,) if dtype else _ARRAY_TYPES), "an array has the wrong type")
    array = np.frombuffer(base64.b64decode(stored["bytes"], validate=True), stored["type"]).reshape(stored["shape"])
    check(shape is None or array.shape == shape, "an array has the wrong shape")
    return array.astype(array.dtype.newbyteorder("="))


def write_pair(values: DoubleDouble) -> dict[str, Any]:
    """As `write_array`, for a double-double."""
    return {"high": write_array(values.high), "low": write_array(values.low)}


def read_pair(stored: Any, shape: tuple[int, ...]) -> DoubleDouble:
    """As `read_array`, for a double-double."""
    return DoubleDouble(read_array(stored["high"], shape), read_array(stored["low"], shape))


class LevelWriter:
    """Lists each set of levels once, for everything that refers to it by its place."""

    def __init__(self) -> None:
        self.stored: list[dict[str, Any]] = []
        self._indices: dict[Levels, int] = {}

    def levels(self, levels: Levels) -> int:
        """Store levels if they are new, and return their number."""
        if levels not in self._indices:
            if isinstance(levels, Values):
                declared = None if levels.declared is None else levels.declared.to_list()
                entry = _write_series(levels.values) | {"declared": declared}
                if labels := levels.value_labels:
                    entry["value_labels"] = {code: labels[code] for code in as_text(levels.values) if code in labels}
            else:
                entry = {"parts": [self.labels(part) for part in typing.cast(Combinations, levels).parts]}
            self._indices[levels] = len(self.stored)
            self.stored.append(entry)
        return self._indices[levels]

    def labels(self, labels: Labels) -> dict[str, Any]:
        """Return a column of labels as its levels' number and its codes."""
        return {"levels": self.levels(labels.levels), "codes": write_array(labels.codes)}


class LevelReader:
    """The levels that a `LevelWriter` stored, by their numbers."""

    def __init__(self, stored: list[Any]) -> None:
        self.levels: list[Levels] = []
        for entry in stored:
            require_polars()
            if "parts" in entry:
                self.levels.append(Combinations(self.columns(entry["parts"])))
            else:
                values, declared = _read_series(entry), entry["declared"]
                check(values.n_unique() == len(values) and not values.has_nulls(), "levels repeat")
                order = None if declared is None else pl.Series(declared, dtype=pl.String)
                labels = {code: read_plain(str, text) for code, text in dict(entry.get("value_labels", {})).items()}
                self.levels.append(Values(values, order, labels))

    def columns(self, stored: list[Any]) -> tuple[Labels, ...]:
        """Read columns of labels that must be of one length."""
        found = tuple(Labels(read_array(each["codes"], dtype="<i4"), self.levels[each["levels"]]) for each in stored)
        for each in found:
            check(each.codes.shape == (len(found[0].codes),), "columns of labels differ in length")
            check(((each.codes >= 0) & (each.codes < len(each.levels))).all(), "a label is out of range")
        return found


def _write_series(series: pl.Series) -> dict[str, Any]:
    """Write labels as text, in which long integers and infinities survive any JSON reader. Times are their ticks."""
    dtype = series.dtype
    if dtype.is_float() and dtype != pl.Float64:
        series, dtype = series.cast(pl.Float32), pl.Float32()
    name = type(dtype).__name__
    options = {option: getattr(dtype, option) for option in _LABEL_OPTIONS.get(name, ())}
    values = (series.to_physical() if dtype.is_temporal() else series).cast(pl.String).to_list()
    return {"type": name, "options": options, "values": values}


def _read_series(stored: Any) -> pl.Series:
    name, text = stored["type"], pl.Series(stored["values"], dtype=pl.String)
    if name in _INTEGERS:
        widths = (text.cast(dtype, strict=False) for dtype in (pl.Int64, pl.Int128, pl.UInt128))
        return next(each for each in widths if not each.has_nulls())
    dtype = _LABEL_TYPES["Float32" if name == "Float16" else name](**stored["options"])
    if dtype == pl.Boolean:
        return text == "true"
    return (text.cast(pl.Int64) if dtype.is_temporal() else text).cast(dtype)


def write_plain(value: Any) -> Any:
    """Write a frozen dataclass of numbers, text, tuples, arrays and others like it."""
    if dataclasses.is_dataclass(value):
        return {field.name: write_plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, Note):
        return {"text": str(value), "shell": value.shell, "topic": value.topic, "names": list(value.names)}
    if isinstance(value, np.ndarray):
        return write_array(value)
    if isinstance(value, tuple):
        return list(map(write_plain, value))
    value = value.item() if isinstance(value, np.generic) else value
    return repr(value) if isinstance(value, float) and not math.isfinite(value) else value


def read_plain(kind: Any, stored: Any) -> Any:
    """Read what `write_plain` wrote, as the type that the code, not the file, says it has."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        return None if stored is None and types.NoneType in arguments else read_plain(arguments[0], stored)
    if origin is tuple:
        return tuple(read_plain(arguments[0], each) for each in stored)
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        hints = typing.get_type_hints(kind)
        return kind(**{name: read_plain(hints[name], value) for name, value in stored.items()})
    if kind in (str, Note) and isinstance(stored, dict):
        text, shell, topic = (read_plain(str, stored[name]) for name in ("text", "shell", "topic"))
        return Note(text, shell=shell, topic=topic, names=read_plain(tuple[str, ...], stored["names"]))
    if kind is Note:
        return Note(read_plain(str, stored))
    if kind is float:
        return float(stored)
    if origin is typing.Literal or kind in (int, str, bool):
        check(stored in arguments if arguments else isinstance(stored, kind), "a value has the wrong type")
        return stored
    return read_array(stored, dtype=None)
