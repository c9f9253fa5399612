"""The value of an expression on a batch. Sums, products and whole powers keep their rounding error."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import numpy as np
import polars as pl

from betahat.design.transforms import State, constant, expand, options_of, power
from betahat.errors import DataError, FormulaError
from betahat.formula import Binary, Call, Constant, Expression, Name, Unary, spell
from betahat.formula.functions import LEARNING
from betahat.linalg.arrays import Mask, Vector
from betahat.linalg.columns import Column
from betahat.linalg.doubledouble import DoubleDouble, elementwise, rounded
from betahat.sources.base import Batch
from betahat.sources.labels import Labels, Values, encode
from betahat.sources.numbers import LABEL_KINDS, Kind

_COMPARISONS: dict[str, Callable[..., Any]] = {
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
}
_LOGIC: dict[str, Callable[..., Any]] = {"&": np.logical_and, "|": np.logical_or}


def _operands(expression: Expression) -> tuple[Expression, ...]:
    match expression:
        case Binary(_, left, right):
            return left, right
        case Unary(_, operand) | Call(_, operand):
            return (operand,)
    return ()


def _is_text(expression: Expression, kinds: Mapping[str, Kind]) -> bool:
    return isinstance(expression, Name) and kinds[expression.name] in LABEL_KINDS


def _compares_labels(expression: Expression, kinds: Mapping[str, Kind]) -> bool:
    return (
        isinstance(expression, Binary)
        and expression.operator in ("==", "!=")
        and any(_is_text(each, kinds) for each in _operands(expression))
        and all(isinstance(each, Name | Constant) for each in _operands(expression))
    )


def is_categorical(expression: Expression, kinds: Mapping[str, Kind]) -> bool:
    return (isinstance(expression, Call) and expression.function == "C") or _is_text(expression, kinds)


def columns_read(expression: Expression, kinds: Mapping[str, Kind], as_labels: bool) -> Iterator[tuple[str, bool]]:
    """Yield each column that an expression reads, and whether it reads it as labels."""
    if isinstance(expression, Name):
        yield expression.name, as_labels
    as_labels = (as_labels and isinstance(expression, Call) and expression.function == "C") or _compares_labels(
        expression, kinds
    )
    for operand in _operands(expression):
        yield from columns_read(operand, kinds, as_labels)


def stateful_calls(expression: Expression) -> Iterator[Call]:
    """Yield the calls that learn from the sample, inner ones first."""
    for operand in _operands(expression):
        yield from stateful_calls(operand)
    if isinstance(expression, Call) and expression.function in LEARNING and not options_of(expression).get("raw"):
        yield expression


@dataclass(frozen=True, slots=True)
class Evaluator:
    """Evaluates expressions on all rows of a batch. What is undefined comes out as NaN."""

    batch: Batch
    kinds: Mapping[str, Kind]
    states: Mapping[Call, State]

    def columns(self, expression: Expression) -> list[Column]:
        if isinstance(expression, Call) and expression.function in ("poly", "bs"):
            return expand(expression, self.states.get(expression), self.column(expression.argument))
        return [self.column(expression)]

    def column(self, expression: Expression) -> Column:
        value = self._value(expression)
        if value.shape:
            return value
        return DoubleDouble.of(value).each(lambda part: np.full(self.batch.rows, part))

    def labels(self, expression: Expression) -> Labels:
        if isinstance(expression, Call) and expression.function == "C":
            expression = expression.argument
        if isinstance(expression, Name):
            return self.batch.labels[expression.name]
        value = DoubleDouble.of(self.column(expression))
        series = pl.Series(value.high).fill_nan(None)
        if isinstance(expression, Binary) and expression.operator in _COMPARISONS | _LOGIC:
            return encode(series.cast(pl.Boolean))
        if self._is_whole(expression) and not (value.high % 1 > 0).any():  # later rows may have fractions
            if (np.abs(value.high) >= 2.0**127).any():
                raise DataError(f"{spell(expression)} is too large to give exact labels. Make it a column of text.")
            return encode(series.cast(pl.Int128, strict=False) + pl.Series(value.low).cast(pl.Int128, strict=False))
        return encode(series)

    def holds(self, condition: Expression) -> Mask:
        """Return where a condition is true. As in SQL, `a | b` is true if one side is, though the other is missing."""
        if isinstance(condition, Binary) and condition.operator in _LOGIC:
            return np.asarray(_LOGIC[condition.operator](self.holds(condition.left), self.holds(condition.right)))
        values = rounded(self.column(condition))
        if len(others := values[(values != 0) & (values != 1) & ~np.isnan(values)]):
            raise DataError(
                f"The condition {spell(condition)} is {others[0]:g} in some row, which is neither true nor false. "
                f"Compare it with something, as in {spell(Binary('>', condition, Constant(0)))}."
            )
        return np.asarray(values == 1)

    def _is_whole(self, expression: Expression) -> bool:
        match expression:
            case Name(name):
                return self.kinds[name] == "integer"
            case Constant(value):
                return isinstance(value, int)
            case Binary("/" | "**"):
                return False
        plain = not isinstance(expression, Call) or expression.function in ("I", "abs")
        return plain and all(map(self._is_whole, _operands(expression)))

    def _value(self, expression: Expression) -> Column:
        match expression:
            case Name(name):
                return self.batch.numbers[name]
            case Constant(int() | float() as number):
                return exact if (exact := constant(number)).low else exact.high
            case Unary(sign, operand):
                return -self._value(operand) if sign == "-" else self._value(operand)
            case Binary() if _compares_labels(expression, self.kinds):
                return self._match(expression)
            case Binary(operator, left, right):
                return _apply(operator, self._beside(left, right), self._beside(right, left))
            case Call():
                return self._call(expression)
        raise FormulaError(f"{spell(expression)} is not a number. Compare text with a text or date column.")

    def _call(self, call: Call) -> Column:
        if call.function in LEARNING:
            return expand(call, self.states[call], self.column(call.argument))[0]
        value = self._value(call.argument)
        if call.function == "abs" and isinstance(value, DoubleDouble):
            return value * np.sign(value.high)
        return value if call.function == "I" else np.asarray(getattr(np, call.function)(rounded(value)))

    def _beside(self, operand: Expression, other: Expression) -> Column:
        """Return an operand's value; text beside a date column is a date."""
        unit = {"date": 86_400e6, "datetime": 1e6}.get(self.kinds[other.name]) if isinstance(other, Name) else None
        if not (unit and isinstance(operand, Constant) and isinstance(operand.value, str)):
            return self._value(operand)
        try:
            moment = datetime.fromisoformat(operand.value)
        except ValueError:
            raise FormulaError(f"{operand.value!r} is not a date. Write it like '2025-01-31'.") from None
        microseconds = round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1e6)
        return elementwise("/", float(microseconds), unit)

    def _match(self, comparison: Binary) -> Vector:
        left, right = (
            Labels(np.zeros(1, np.int32), Values(pl.Series([each.value])))
            if isinstance(each, Constant)
            else self.labels(each)
            for each in _operands(comparison)
        )
        same = _COMPARISONS[comparison.operator](left.codes, right.among(left.levels))
        return np.where((left.codes < 0) | (right.codes < 0), np.nan, same)


def _apply(operator: str, left: Column, right: Column) -> Column:
    if operator in ("+", "-", "*", "/"):
        return elementwise(operator, left, right)
    a, b = rounded(left), rounded(right)
    if operator == "**" and not b.shape and float(b).is_integer() and 0 < abs(b) <= 64:
        whole = power(left, abs(int(b)))
        return whole if b > 0 else elementwise("/", 1.0, whole)
    if operator in ("//", "%"):
        # The remainder of the high part is exact, so long integers divide exactly too.
        remainder = np.mod(np.mod(a, b) + DoubleDouble.of(left).low, b)
        quotient = elementwise("-", left, remainder) / right
        return np.asarray(remainder) if operator == "%" else quotient.each(np.round)
    if operator in _COMPARISONS:
        result = _COMPARISONS[operator](elementwise("-", left, right).high, 0.0)
    else:
        result = _LOGIC.get(operator, np.power)(a, b)
    return np.where(np.isnan(a) | np.isnan(b), np.nan, result)
