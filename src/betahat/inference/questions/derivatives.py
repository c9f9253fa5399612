"""Exact derivatives of expressions, by the chain rule. What changes only in steps has none: None."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import TypeAlias

import numpy as np

from betahat.design.evaluation import Evaluator
from betahat.design.splines import b_spline_rates, natural_splines
from betahat.design.transforms import State, options_of, powers, suffixes
from betahat.design.units import LOCAL
from betahat.formula import Binary, Call, Constant, Expression, Name, Unary
from betahat.formula.function_table import BASES, CATEGORICAL
from betahat.linalg.arrays import Vector
from betahat.linalg.columns import Column
from betahat.linalg.combine import combine
from betahat.linalg.doubledouble import DoubleDouble, elementwise, rounded

Slope: TypeAlias = DoubleDouble | None

RATES: dict[str, Callable[[Vector], Vector]] = {
    "log": lambda x: 1 / x,
    "log1p": lambda x: 1 / (1 + x),
    "log2": lambda x: 1 / (x * math.log(2)),
    "log10": lambda x: 1 / (x * math.log(10)),
    "exp": np.exp,
    "sqrt": lambda x: 0.5 / np.sqrt(x),
    "abs": np.sign,
    "asinh": lambda x: 1 / np.hypot(1, x),
    "sin": np.cos,
    "cos": lambda x: -np.sin(x),
}


def times(slope: Slope, by: Callable[[], Column]) -> Slope:
    """Return slope · by(), without computing a factor that is not needed."""
    return None if slope is None else slope * by()


def plus(first: Slope, second: Slope) -> Slope:
    """Add two slopes, either of which may be absent."""
    return second if first is None else first if second is None else first + second


def product_rule(values: Sequence[Column], rates: Sequence[Slope]) -> Slope:
    """Return the slope of a product, given its factors and their slopes."""
    moving = ((k, rate) for k, rate in enumerate(rates) if rate is not None)
    return reduce(plus, (reduce(DoubleDouble.__mul__, [*values[:k], *values[k + 1 :]], r) for k, r in moving), None)


def is_smooth(expression: Expression, name: str) -> bool:
    """Say whether an expression changes with a column other than in steps."""
    match expression:
        case Name():
            return expression.name == name
        case Unary(_, operand):
            return is_smooth(operand, name)
        case Call(function, argument):
            is_stepped = function in CATEGORICAL or options_of(expression).get("degree") == 0
            return not is_stepped and is_smooth(argument, name)
        case Binary("+" | "-" | "*" | "/" | "%" | "**", left, right):
            return is_smooth(left, name) or is_smooth(right, name)
    return False


@dataclass(frozen=True, slots=True)
class Derivative:
    """The rate of change in each of a batch's rows, given the `seeds`: the rates of the names that change."""

    evaluator: Evaluator
    seeds: Mapping[str, DoubleDouble]

    def columns(self, expression: Expression) -> list[Slope]:
        """Return the derivative of each column of a numeric factor."""
        if not isinstance(expression, Call) or expression.function not in BASES:
            return [self(expression)]
        if (inner := self(expression.argument)) is None or options_of(expression).get("degree") == 0:
            return [None] * len(suffixes(expression))
        x, state = self.evaluator.column(expression.argument), self.evaluator.states.get(expression)
        return [inner * rate for rate in _basis_rates(expression, state, x)]

    def __call__(self, expression: Expression) -> Slope:
        match expression:
            case Name(name):
                return self.seeds.get(name)
            case Unary(sign, operand):
                return times(self(operand), lambda: np.array(-1.0 if sign == "-" else 1.0))
            case Binary():
                whole = self.evaluator.aligned(expression)
                return self._binary(whole, self(whole.left), self(whole.right))
            case Call("clip", argument):
                return times(self(argument), lambda: rounded(self.evaluator.column(Binary("==", expression, argument))))
            case Call(function, argument) if function in ("I", "center", LOCAL):
                return self(argument)
            case Call("scale", argument):
                return times(self(argument), lambda: 1 / self.evaluator.states[expression][1])
            case Call(function, argument) if function in RATES:
                return times(self(argument), lambda: RATES[function](rounded(self.evaluator.column(argument))))
        return None

    def _binary(self, whole: Binary, left: Slope, right: Slope) -> Slope:
        def value(expression: Expression) -> DoubleDouble:
            return DoubleDouble.of(self.evaluator.column(expression))

        a, b = whole.left, whole.right
        match whole.operator:
            case "+":
                return plus(left, right)
            case "-":
                return plus(left, None if right is None else -right)
            case "*":
                return plus(times(left, lambda: value(b)), times(right, lambda: value(a)))
            case "/":
                return times(plus(left, times(right, lambda: -value(whole))), lambda: 1 / value(b))
            case "%":
                return plus(left, times(right, lambda: -value(Binary("//", a, b))))
            case "**" if b != Constant(0):
                lower = Binary("**", a, Binary("-", b, Constant(1)))
                by_base = times(left, lambda: value(b) * value(lower))
                return plus(by_base, times(right, lambda: value(whole) * np.log(value(a).high)))
        return None


def _basis_rates(call: Call, state: State | None, x: Column) -> list[Column]:
    """Return the derivative of each column of a basis in its argument."""
    options, count = options_of(call), len(suffixes(call))
    if state is None:
        return _power_rates(x, count)
    if call.function == "bs":
        return [*b_spline_rates(x, state[0], options.get("degree", 3))[-count:]]
    if call.function == "ns":
        return [*natural_splines(x, state[0], derivative=True)]
    if len(state) == 2:
        return [1 / state[1]]
    rates = _power_rates(elementwise("-", x, state[0]) / state[1], count)
    both = combine(rates, len(x), state[2][:, 1:].each(np.ascontiguousarray)) / state[1]
    return [both[k] for k in range(count)]


def _power_rates(x: Column, degree: int) -> list[Column]:
    lower = [np.ones(len(x)), *powers(x, degree - 1)][:degree]
    return [elementwise("*", each, float(k + 1)) for k, each in enumerate(lower)]
