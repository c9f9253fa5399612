"""center, scale, poly, bs and ns: the columns that they give, once their state is known."""

from typing import Any, TypeAlias

import numpy as np

from betahat.design.splines import b_splines, natural_splines
from betahat.formula import Call, Expression
from betahat.formula.function_table import BASES, fewest_columns
from betahat.linalg.columns import Column
from betahat.linalg.combine import combine
from betahat.linalg.doubledouble import DoubleDouble, elementwise

State: TypeAlias = tuple[DoubleDouble, ...]
"""The mean and standard deviation, and for poly the weights of their powers; or a spline's knots."""


def options_of(call: Call) -> dict[str, Any]:
    """Return the options that a call spells out."""
    return {name: option.value for name, option in call.options}


def suffixes(expression: Expression) -> list[str]:
    """Return what follows a numeric factor's name in the name of each of its columns."""
    if not isinstance(expression, Call) or expression.function not in BASES:
        return [""]
    options = options_of(expression)
    if expression.function == "poly":
        count, first = options.get("degree", 1), 0 if options.get("raw") else 1
    else:
        count = options.get("df", fewest_columns(expression.function, options) + len(options.get("knots", ())))
        first = 0 if options.get("include_intercept") else 1
    return [f"[{first + k}]" for k in range(count)]


def inner_knots(call: Call) -> int:
    """Return how many knots a spline has between its bounds."""
    return len(suffixes(call)) - fewest_columns(call.function, options_of(call))


def expand(call: Call, state: State | None, x: Column) -> list[Column]:
    """Return a transform's columns. Only raw powers have no state."""
    options = options_of(call)
    if state is None:
        return powers(x, options.get("degree", 1))
    if call.function == "bs":
        splines = b_splines(x, state[0], options.get("degree", 3))
        return [*splines[0 if options.get("include_intercept") else 1 :]]
    if call.function == "ns":
        return [*natural_splines(x, state[0])]
    centred = elementwise("-", x, state[0])
    if call.function == "center":
        return [centred]
    if len(state) == 2:
        return [centred / state[1]]
    if len(state[2].shape) == 3:  # each row has its own group's weights
        raised = powers(centred / state[1], len(state[2]))
        return [sum((state[2][j, k + 1] * raised[k] for k in range(j + 1)), state[2][j, 0]) for j in range(len(raised))]
    orthogonal = combine([None, *powers(centred / state[1], len(state[2]))], len(x), state[2])
    return [orthogonal[k] for k in range(len(orthogonal))]


def powers(x: Column, degree: int) -> list[Column]:
    """Return x, x², ..., with their rounding errors."""
    found = [x]
    while len(found) < degree:
        found.append(elementwise("*", found[-1], x))
    return found


def power(x: Column, exponent: int) -> Column:
    """Return a positive whole power, with its rounding error."""
    if exponent == 1:
        return x
    half = power(x, exponent // 2)
    square = elementwise("*", half, half)
    return square * x if exponent % 2 else square


def constant(number: float) -> DoubleDouble:
    """Return a number that a formula spells out, with all the digits of a long whole one."""
    high = float(repr(number + 0))  # too long a whole number is infinite
    return DoubleDouble(np.array(high), np.array(float(number - int(high)) if 2**53 <= abs(high) < np.inf else 0.0))
