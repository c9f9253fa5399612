"""Making two operands comparable: days with seconds, times with text, and float32 with a literal."""

from collections.abc import Mapping
from datetime import UTC, datetime, time, timedelta

import numpy as np

from betahat.errors import FormulaError
from betahat.formula import Binary, Call, Constant, Expression, Name, Unary
from betahat.formula.expressions import COMPARISONS
from betahat.sources.numbers import Kind

_DAY = 86_400
_SECONDS = {"date": _DAY, "datetime": 1, "duration": 1}
_KEEP_UNITS = ("I", "abs", "clip", "center")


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


def in_one_unit(whole: Binary, kinds: Mapping[str, Kind]) -> Binary:
    """Return an operation with days turned to seconds where they meet seconds. A date is then its midnight."""
    if whole.operator not in (*COMPARISONS, "+", "-", "/", "//", "%") or not (right := seconds_in(whole.right, kinds)):
        return whole
    if seconds_in(whole.left, kinds) in (None, right):
        return whole
    if right == _DAY:
        return Binary(whole.operator, whole.left, Binary("*", whole.right, Constant(_DAY)))
    return Binary(whole.operator, Binary("*", whole.left, Constant(_DAY)), whole.right)


def as_time(operand: Expression, other: Expression, kinds: Mapping[str, Kind]) -> Expression:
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


def is_float32(expression: Expression, kinds: Mapping[str, Kind]) -> bool:
    """Say whether an expression's values are those of a float32 column, but for their signs and any bounds."""
    match expression:
        case Name(name):
            return kinds[name] == "float32"
        case Unary(_, operand) | Call("I" | "abs" | "clip", operand):
            return is_float32(operand, kinds)
    return False


def as_float32(values: np.ndarray) -> np.ndarray:
    """Round to float32 whatever is within its range."""
    with np.errstate(over="ignore"):
        short = values.astype(np.float32).astype(np.float64)
    return np.where(np.isinf(short) | (short == 0), values, short)
