"""The formula language: text to terms. It knows no data and never runs code."""

from betahat.formula.coding import Piece, pieces
from betahat.formula.expressions import Binary, Call, Constant, Expression, Name, Unary, columns_of, spell
from betahat.formula.parts import parse
from betahat.formula.terms import Factor, Formula, Term

__all__ = [
    "Binary",
    "Call",
    "Constant",
    "Expression",
    "Factor",
    "Formula",
    "Name",
    "Piece",
    "Term",
    "Unary",
    "columns_of",
    "parse",
    "pieces",
    "spell",
]
