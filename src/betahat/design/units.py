"""Making two operands comparable: days with seconds, dates with zones, times with text, short floats with literals."""

from collections.abc import Mapping
from datetime import UTC, datetime, time, timedelta
from typing import cast

import numpy as np
import polars as pl

from betahat.errors import DataError, FormulaError
from betahat.formula import Binary, Call, Constant, Expression, Name, Unary, columns_of, spell
from betahat.formula.expressions import COMPARISONS
from betahat.linalg.arrays import Vector
from betahat.sources.numbers import SHORT_FLOATS, UNNAMED_ZONE, Kind

_DAY = 86_400
_SECONDS = {"date": _DAY, "datetime": 1, "duration": 1}
LOCAL = "local time"
"""The function, which no formula can spell, that takes what a zone's clocks show to seconds in UTC."""
_KEEP_UNITS = ("I", "abs", "clip", "center")


class _Zoned(str):
    """The kind "datetime", with the zone in which its days begin."""

    zone: str


def with_zone(kind: Kind, zone: str | None) -> Kind:
    """Return a kind that remembers a datetime column's zone, wherever the kinds go."""
    if kind != "datetime" or zone is None:
        return kind
    zoned = _Zoned(kind)
    zoned.zone = zone
    return cast(Kind, zoned)


def zones(kinds: Mapping[str, Kind]) -> dict[str, str]:
    """Return the zone of each column that has one."""
    return {name: zone for name, kind in kinds.items() if (zone := getattr(kind, "zone", None))}


def aligned(whole: Binary, kinds: Mapping[str, Kind], convert: bool = True) -> Binary:
    """Return an operation whose sides count time alike. Unless asked to `convert`, only text is read as a time."""
    read = Binary(whole.operator, _as_time(whole.left, whole.right, kinds), _as_time(whole.right, whole.left, kinds))
    if convert and read == whole:
        _refuse_other_units(whole, whole.left, whole.right, kinds)
        _refuse_other_units(whole, whole.right, whole.left, kinds)
    if not convert or (not seconds_in(whole.right, kinds) and read == whole):
        return read
    read = _in_one_unit(read, kinds)
    if whole.operator not in (*COMPARISONS, "-"):
        return read
    left, right = (
        _in_zone(read.left, whole.left, whole.right, kinds),
        _in_zone(read.right, whole.right, whole.left, kinds),
    )
    return Binary(whole.operator, left, right)


def _refuse_other_units(whole: Binary, side: Expression, other: Expression, kinds: Mapping[str, Kind]) -> None:
    """Refuse a date beside a number that would be taken for days since 1970, and hardly ever is."""
    if not is_moment(side, kinds) or any(kinds[name] in _SECONDS for name in columns_of(other)):
        return
    if whole.operator in (*COMPARISONS, "+", "-") and isinstance(other, Name) and kinds[other.name] == "period":
        raise DataError(
            f"In {spell(whole)}, {other.name} counts Stata's periods, and {spell(side)} is a date. Put both in one "
            "unit first, with Stata's dofm(), dofq(), mofd() or their like."
        )
    if whole.operator in COMPARISONS:
        unit = "days" if seconds_in(side, kinds) == _DAY else "seconds"
        raise FormulaError(
            f"{spell(whole)} compares a date with a number. Write a date in quotes, like '2025-01-31'. "
            f"For its {unit} since 1970, write {spell(Binary('*', side, Constant(1)))}."
        )


def is_moment(expression: Expression, kinds: Mapping[str, Kind]) -> bool:
    """Tell a date or datetime from a span of time or a plain number."""
    return _moments(expression, kinds) == 1


def seconds_in(expression: Expression, kinds: Mapping[str, Kind]) -> int | None:
    """Return the seconds in one unit of a time, or of a span between times.

    A product or quotient is a plain number, since whoever writes `t / 86400` has chosen the unit.
    """
    match expression:
        case Name(name):
            return _SECONDS.get(kinds[name])
        case Unary(_, operand):
            return seconds_in(operand, kinds)
        case Call(function, operand) if function in _KEEP_UNITS:
            return seconds_in(operand, kinds)
        case Binary("+" | "-" | "%", left, right):
            return min(filter(None, (seconds_in(left, kinds), seconds_in(right, kinds))), default=None)
    return None


def _in_one_unit(whole: Binary, kinds: Mapping[str, Kind]) -> Binary:
    """Return an operation with days turned to seconds where they meet seconds. A date is then its midnight."""
    if whole.operator not in (*COMPARISONS, "+", "-", "/", "//", "%") or not (right := seconds_in(whole.right, kinds)):
        return whole
    if seconds_in(whole.left, kinds) in (None, right):
        return whole
    if right == _DAY:
        return Binary(whole.operator, whole.left, Binary("*", whole.right, Constant(_DAY)))
    return Binary(whole.operator, Binary("*", whole.left, Constant(_DAY)), whole.right)


def _as_time(operand: Expression, other: Expression, kinds: Mapping[str, Kind]) -> Expression:
    """Return text that stands beside a time as a number in that time's unit, and anything else as it is."""
    if not (isinstance(operand, Constant) and isinstance(operand.value, str) and (unit := seconds_in(other, kinds))):
        return operand
    epoch = datetime(1970, 1, 1, tzinfo=UTC)
    try:
        if isinstance(other, Name) and kinds[other.name] == "duration":
            moment = datetime.combine(epoch, time.fromisoformat(operand.value))
        else:
            moment = datetime.fromisoformat(operand.value)
    except ValueError:
        raise FormulaError(
            f"{operand.value!r} is not a date or time. Write it like '2025-01-31', '2025-01-31 09:30' or, "
            "beside a time of day, '09:30'."
        ) from None
    microseconds = (moment.replace(tzinfo=moment.tzinfo or UTC) - epoch) // timedelta(microseconds=1)
    return Binary("/", Constant(microseconds), Constant(unit * 10**6))


def _moments(expression: Expression, kinds: Mapping[str, Kind]) -> int:
    """Count the moments that are added, less those subtracted: 1 for a moment, and 0 for a span of time."""
    match expression:
        case Name(name):
            return kinds[name] in ("date", "datetime")
        case Call("I" | "clip", operand):
            return _moments(operand, kinds)
        case Binary("+" | "-" as operator, left, right):
            return _moments(left, kinds) + _moments(right, kinds) * (1 if operator == "+" else -1)
    return 0


def _in_zone(seconds: Expression, written: Expression, other: Expression, kinds: Mapping[str, Kind]) -> Expression:
    """Read a date, or text without an offset, on the clocks of the other side's zone."""
    zone = next(iter(zones({name: kinds[name] for name in columns_of(other)}).values()), None)
    if zone is None or zone == "UTC" or not is_moment(other, kinds):
        return seconds
    if isinstance(written, Constant):
        is_local = isinstance(written.value, str) and datetime.fromisoformat(written.value).tzinfo is None
    elif is_local := is_moment(written, kinds):
        datetimes = {name: kinds[name] for name in columns_of(written) if kinds[name] == "datetime"}
        if (naive := sorted(datetimes.keys() - zones(datetimes).keys())) and zone != UNNAMED_ZONE:
            raise DataError(
                f"{spell(other)} is in the time zone {zone}, but {naive[0]!r} has none, so its times may be local "
                "or UTC. Give it a zone, with tz_localize in pandas or dt.replace_time_zone in polars."
            )
        is_local = bool(naive) or not datetimes
    if is_local and zone == UNNAMED_ZONE:
        raise DataError(
            f"{spell(other)} has offsets from UTC but no named time zone, so {spell(written)} may be local or UTC. "
            "Write the time with its offset, like '2025-01-31 00:00+09:00', or pass a frame in which the column has "
            "a zone, from tz_convert in pandas or dt.convert_time_zone in polars."
        )
    return Call(LOCAL, seconds, (("zone", Constant(zone)),)) if is_local else seconds


def zone_offsets(clock: Vector, zone: str) -> Vector:
    """Return the seconds by which a zone's clocks are ahead of UTC when they show these times."""

    def at(seconds: Vector) -> pl.Series:
        shown = (pl.Series(np.floor(seconds)).cast(pl.Int64, strict=False) * 1000).cast(pl.Datetime("ms"))
        moments = shown.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
        return (shown.to_physical() - moments.to_physical()) / 1000

    clock = np.clip(np.nan_to_num(np.atleast_1d(clock)), -1e11, 1e11)
    return at(clock).fill_null(at(clock - _DAY)).to_numpy()  # a time that the clocks skip is read as before they did


def short_float(expression: Expression, kinds: Mapping[str, Kind]) -> Kind | None:
    """Return the kind of the float32 or float16 column whose values an expression has, but for signs and bounds."""
    match expression:
        case Name(name) if kinds[name] in SHORT_FLOATS:
            return kinds[name]
        case Unary(_, operand) | Call("I" | "abs" | "clip", operand):
            return short_float(operand, kinds)
    return None


def shortened(values: np.ndarray, kind: Kind | None) -> np.ndarray:
    """Round to a kind of short float, if one is given, whatever is within its range."""
    if kind is None:
        return values
    with np.errstate(over="ignore"):
        short = values.astype(kind).astype(np.float64)
    return np.where(np.isinf(short) | (short == 0), values, short)
