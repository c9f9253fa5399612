"""The value of an expression on a batch. Sums, products and whole powers keep their rounding error."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from betahat.design.matching import equal, literal_labels, read_like
from betahat.design.transforms import State, constant, expand, options_of, power
from betahat.design.units import LOCAL, aligned, is_moment, short_float, shortened, zone_offsets
from betahat.errors import DataError, FormulaError
from betahat.formula import Binary, Call, Constant, Expression, Name, Unary, columns_of, spell
from betahat.formula.function_table import BASES, CATEGORICAL, LEARNING, PARTIAL
from betahat.linalg.arrays import Mask, Vector
from betahat.linalg.columns import Column
from betahat.linalg.doubledouble import DoubleDouble, elementwise, rounded
from betahat.sources.base import Batch
from betahat.sources.labels import Labels, Values, encode
from betahat.sources.numbers import LABEL_KINDS, WHOLE_KINDS, Kind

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


def _is_literal(expression: Expression) -> bool:
    return isinstance(expression.operand if isinstance(expression, Unary) else expression, Constant)


def _compares_labels(expression: Expression, kinds: Mapping[str, Kind]) -> bool:
    """Say whether this is an equality of labels: of a text column, or of value labels with text."""
    if not (isinstance(expression, Binary) and expression.operator in ("==", "!=")):
        return False
    sides = _operands(expression)
    if not all(isinstance(each, Name) or _is_literal(each) for each in sides):
        return False
    found = {kinds[each.name] for each in sides if isinstance(each, Name)}
    has_words = any(isinstance(each, Constant) and isinstance(each.value, str) for each in sides)
    return not found.isdisjoint(LABEL_KINDS) or ("labelled" in found and has_words)


def is_categorical(expression: Expression, kinds: Mapping[str, Kind]) -> bool:
    """Say whether a factor has levels, rather than numbers."""
    if isinstance(expression, Name):
        return kinds[expression.name] in (*LABEL_KINDS, "labelled")
    return isinstance(expression, Call) and expression.function in CATEGORICAL


def columns_read(expression: Expression, kinds: Mapping[str, Kind], as_labels: bool) -> Iterator[tuple[str, bool]]:
    """Yield each column that an expression reads, and whether it reads it as labels."""
    if isinstance(expression, Name):
        yield expression.name, as_labels
    as_labels = as_labels and isinstance(expression, Call) and expression.function in ("C", "i")
    for operand in _operands(expression):
        yield from columns_read(operand, kinds, as_labels or _compares_labels(expression, kinds))


def stateful_calls(expression: Expression) -> Iterator[Call]:
    """Yield the calls that learn from the sample, inner ones first."""
    for operand in _operands(expression):
        yield from stateful_calls(operand)
    if isinstance(expression, Call) and expression.function in LEARNING and not options_of(expression).get("raw"):
        yield expression


def deciding_calls(expression: Expression) -> Iterator[Call]:
    """Yield the `stateful_calls` whose state decides where an expression is defined, as in log(center(x) + 2)."""
    match expression:
        case Call(function):
            is_partial = function in PARTIAL
        case Binary("**", _, power):
            is_partial = not (isinstance(power, Constant) and isinstance(power.value, int))
        case Binary(operator, _, right):
            is_partial = operator in ("/", "//", "%") and bool(columns_of(right))
        case _:
            is_partial = False
    for operand in _operands(expression):
        yield from stateful_calls(operand) if is_partial else deciding_calls(operand)


@dataclass(frozen=True, slots=True)
class Evaluator:
    """Evaluates expressions on all rows of a batch. What is undefined comes out as NaN."""

    batch: Batch
    kinds: Mapping[str, Kind]
    states: Mapping[Call, State]
    format_1: bool = False
    """For a model saved in format 1, whose coefficients rest on operands that were not made comparable."""

    def columns(self, expression: Expression) -> list[Column]:
        """Return each column of a numeric factor."""
        if isinstance(expression, Call) and expression.function in BASES:
            return expand(expression, self.states.get(expression), self.column(expression.argument))
        return [self.column(expression)]

    def column(self, expression: Expression) -> Column:
        """Return an expression's value in every row."""
        value = self._value(expression)
        if value.shape:
            return value
        return DoubleDouble.of(value).each(lambda part: np.full(self.batch.rows, part))

    def labels(self, expression: Expression) -> Labels:
        """Return a categorical factor's level in every row."""
        if isinstance(expression, Call) and expression.function in ("C", "i"):
            expression = expression.argument
        if isinstance(expression, Call) and expression.function == "cut":
            return self._intervals(expression)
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
                return self.kinds[name] in WHOLE_KINDS
            case Constant(value):
                return isinstance(value, int)
            case Binary("/" | "**"):
                return False
        plain = not isinstance(expression, Call) or expression.function in ("I", "abs", "clip")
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
            case Binary():
                return self._binary(self.aligned(expression))
            case Call():
                return self._call(expression)
        raise FormulaError(f"{spell(expression)} is not a number. Compare text with a text or date column.")

    def aligned(self, whole: Binary) -> Binary:
        """Return an operation with both sides in one unit of time."""
        return aligned(whole, self.kinds, convert=not self.format_1)

    def _binary(self, whole: Binary) -> Column:
        left, right = self._value(whole.left), self._value(whole.right)
        sides = (whole.left, whole.right), (whole.right, whole.left)
        shorts = (self._short_float(a) for a, b in sides if not columns_of(b))
        if whole.operator in _COMPARISONS and (short := next(filter(None, shorts), None)):
            left, right = shortened(rounded(left), short), shortened(rounded(right), short)
        elif whole.operator in _COMPARISONS and not (self.format_1 or any(is_moment(a, self.kinds) for a, _ in sides)):
            left, right = _as_compared(left), _as_compared(right)
        return _apply(whole.operator, left, right)

    def _short_float(self, expression: Expression) -> Kind | None:
        return None if self.format_1 else short_float(expression, self.kinds)

    def _call(self, call: Call) -> Column:
        if call.function in LEARNING:
            return expand(call, self.states[call], self.column(call.argument))[0]
        value = self._value(call.argument)
        if call.function == LOCAL:
            offsets = zone_offsets(rounded(value), options_of(call)["zone"])
            return elementwise("-", value, offsets.reshape(value.shape))
        if call.function == "clip":
            options = options_of(call)
            bounds = np.array([options.get("low", -np.inf), options.get("high", np.inf)], dtype=np.float64)
            clipped = np.asarray(np.clip(rounded(value), *shortened(bounds, self._short_float(call))))
            if isinstance(value, DoubleDouble):
                return DoubleDouble(clipped, np.where(clipped == value.high, value.low, 0.0))
            return clipped
        if call.function == "abs" and isinstance(value, DoubleDouble):
            return value * np.sign(value.high)
        function = "arcsinh" if call.function == "asinh" else call.function
        return value if function == "I" else np.asarray(getattr(np, function)(rounded(value)))

    def _intervals(self, call: Call) -> Labels:
        """Label each value by its interval of `cut`. One outside them all is missing."""
        options, values = options_of(call), rounded(self.column(call.argument))
        breaks, right = np.array(options["breaks"], dtype=np.float64), options.get("right", True)
        short = self._short_float(call.argument)
        values, breaks = shortened(values, short), shortened(breaks, short)
        codes = np.searchsorted(breaks, values, "left" if right else "right").astype(np.int32) - 1
        codes[codes == len(breaks) - 1] = -1
        names = pl.Series([f"({a}, {b}]" if right else f"[{a}, {b})" for a, b in pairwise(options["breaks"])])
        return Labels(codes, Values(names, names))

    def _match(self, comparison: Binary) -> Vector:
        left, right = map(self._compared, _operands(comparison))
        if not self.format_1:
            left = read_like(left, right, comparison, comparison.left)
            right = read_like(right, left, comparison, comparison.right)
        same = equal(left, right)
        return same if comparison.operator == "==" else 1 - same

    def _compared(self, side: Expression) -> Labels:
        match side:
            case Unary("-", Constant(int() | float() as number)):
                return literal_labels(-number)
            case Constant(value) | Unary(_, Constant(value)):
                return literal_labels(value)
        labels = self.labels(side)
        # In format 1, a column that had value labels was text.
        is_text = self.format_1 and isinstance(side, Name) and self.kinds[side.name] in LABEL_KINDS
        return Labels(labels.codes, Values(labels.levels.shown()[0])) if is_text else labels


def _as_compared(values: Column) -> Column:
    """Round all but long integers. The literal 0.1 is itself rounded, so the exact 1 / 10 would fall short of it."""
    if not isinstance(values, DoubleDouble):
        return values
    return DoubleDouble(values.high, np.where(np.abs(values.high) < 2.0**53, 0.0, values.low))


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
