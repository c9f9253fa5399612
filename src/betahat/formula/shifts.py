"""Lags, leads and differences of an expression, as arithmetic on lagged columns."""

from dataclasses import replace

from betahat.formula.expressions import Binary, Call, Expression, Lagged, Name, Unary, spell, walk
from betahat.formula.function_table import LEARNING
from betahat.formula.syntax import Fault


def shift(function: str, argument: Expression, periods: int, written: str, position: int) -> Expression:
    """Return the expression for `l`, `f` or `d`. Lags add up, so `l(l(x))` is `l(x, 2)`."""
    for part, _ in walk(argument):
        if isinstance(part, Call) and part.function in LEARNING:
            raise Fault(
                position,
                f"Lags are taken before {part.function}() learns from the rows used. "
                f"Put the lag inside: {part.function}({function}({spell(part.argument)})).",
            )
    earlier = _lagged(argument, -periods if function == "f" else periods)
    result = Binary("-", argument, earlier) if function == "d" else earlier
    if isinstance(result, Lagged | Call):
        return replace(result, written=written)
    return result if isinstance(result, Name) else Call("I", result, written=written)


def _lagged(expression: Expression, periods: int) -> Expression:
    match expression:
        case Lagged(column=column, periods=already):
            return Lagged.of(column, already + periods) if already + periods else Name(column)
        case Name(column):
            return Lagged.of(column, periods) if periods else expression
        case Unary(sign, operand):
            return Unary(sign, _lagged(operand, periods))
        case Binary(operator, left, right):
            return Binary(operator, _lagged(left, periods), _lagged(right, periods))
        case Call(function, argument, options):
            return Call(function, _lagged(argument, periods), options)
    return expression
