"""Where a test of a term holds, when the term is part of an interaction."""

from itertools import compress

import numpy as np

from betahat.design.layout import level_names
from betahat.estimate.solution import Solution
from betahat.formula import Factor, Term
from betahat.inference.questions.variables import column_of, is_boolean
from betahat.linalg.arrays import Indices
from betahat.messages import abridged

_MOST_NAMED = 6


def where_tested(solution: Solution, columns: Indices) -> str:
    """Say at which levels and values of other variables these columns' coefficients are their terms' effects.

    That is where the columns of every wider term vanish. A wider term that is itself tested fixes nothing.
    """
    layout = solution.system.layout
    terms, tested = layout.by_term(solution.kept), layout.by_term(columns)
    interactions, by_condition = [term for term in terms if len(term.factors) > 1], dict[str, list[str]]()
    for term in tested:
        wider = [other for other in interactions if set(term.factors) < set(other.factors)]
        free = {factor for other in (term, *wider) if other in tested for factor in other.factors}
        held: dict[Factor, str] = {}
        for other in wider:
            for factor in other.factors:
                if factor not in free and not held.get(factor):
                    held[factor] = _vanishing(solution, other, factor)
        if where := " and ".join(filter(None, held.values())):
            by_condition.setdefault(where, []).append(term.name)
    if not by_condition:
        return ""
    clauses = [f"{', '.join(names)} only where {where}" for where, names in by_condition.items()]
    listed = abridged(clauses, _MOST_NAMED, "; ")
    return f"Because of interactions, this tests {listed}. See anova, compare or slopes for the rest."


def _vanishing(solution: Solution, term: Term, factor: Factor) -> str:
    """Say at which of a factor's values a term's columns are all zero, if there are any."""
    layout, specification = solution.system.layout, solution.system.layout.specification
    if factor.name not in layout.levels:
        return f"{factor.name} = {False if is_boolean(factor.expression, specification) else 0}"
    own = [column for column in solution.kept.tolist() if layout.terms[column] == term]
    absent = np.ones(len(layout.levels[factor.name]), dtype=np.bool_)
    for block, grid in zip(specification.blocks, layout.grids, strict=True):
        if factor.name in block.factors:
            cells = np.isin(grid, own).any(axis=1).reshape([len(layout.levels[name]) for name in block.factors])
            absent[np.nonzero(cells)[block.factors.index(factor.name)]] = False
    levels = list(compress(level_names(factor, layout.levels[factor.name]), absent))
    return f"{column_of(factor) or factor.name} = {' or '.join(levels)}" if levels else ""
