"""Which terms a model must keep for as long as it keeps another."""

from dataclasses import replace

import numpy as np

from betahat.design.specification import Specification
from betahat.formula import Piece, Term
from betahat.linalg.arrays import Mask


def prerequisites(specification: Specification) -> Mask:
    """Say for each two terms whether the first needs the second, directly or not.

    An interaction needs its parts. A term also needs one that stands in for a part which the formula lacks: in
    `0 + g + h`, h has a reference level only because g spans the constant.
    """
    terms = specification.formula.terms
    factors = [{factor.name for factor in term.factors} for term in terms]
    needs = np.array([[other < own for other in factors] for own in factors], dtype=np.bool_).reshape(2 * [len(terms)])

    def coding(k: int, others: list[int]) -> list[Piece]:
        chosen: tuple[Term, ...] = tuple(terms[j] for j in sorted({*others, k}))
        pieces = replace(specification, formula=replace(specification.formula, terms=chosen)).pieces["exogenous"]
        return [piece for piece in pieces if piece.term == terms[k]]

    whole = specification.pieces["exogenous"]
    plain = {piece.term for piece in whole if not piece.reduced and len(piece.factors) == len(piece.term.factors)}
    for k in (k for k, term in enumerate(terms) if term not in plain):
        parts = np.flatnonzero(needs[k]).tolist()
        if (alone := coding(k, parts)) != [piece for piece in whole if piece.term == terms[k]]:
            needs[k, :k] |= np.array([coding(k, [*parts, j]) != alone for j in range(k)], dtype=np.bool_)
    for k in range(len(terms)):  # a term needs only earlier ones
        needs[k] |= needs[needs[k]].any(axis=0)
    return needs
