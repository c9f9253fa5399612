"""The formula language: text to terms. It knows no data and never runs code."""

from betahat.formula.coding import Piece, pieces
from betahat.formula.expressions import Binary, Call, Constant, Expression, Lagged, Name, Unary, columns_of, spell
from betahat.formula.stepwise import expand
from betahat.formula.terms import Effect, Factor, Formula, Term
from betahat.formula.whole import parse, parse_condition

__all__ = [
    "Binary",
    "Call",
    "Constant",
    "Effect",
    "Expression",
    "Factor",
    "Formula",
    "Lagged",
    "Name",
    "Piece",
    "Term",
    "Unary",
    "columns_of",
    "expand",
    "parse",
    "parse_condition",
    "pieces",
    "spell",
]
