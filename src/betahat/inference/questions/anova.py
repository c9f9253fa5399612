"""Analysis of variance. Each term's hypothesis is a subspace of θ, and its sum of squares θ's length there."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from betahat.design.layout import reference
from betahat.errors import DataError, OptionError
from betahat.estimate.solution import Solution, factorise
from betahat.formula import Piece, Term
from betahat.inference.questions.variables import is_boolean
from betahat.inference.questions.wald import orthonormal, wald
from betahat.inference.sandwich.covariance import Covariance
from betahat.linalg.arrays import Indices, Matrix, Vector
from betahat.linalg.doubledouble import DoubleDouble
from betahat.messages import Message, keyword, option

Subspace = tuple[Matrix, Vector]
"""Orthonormal directions, and θ along them."""


def anova_columns(solution: Solution, covariance: Covariance, kind: int) -> dict[str, Any]:
    """Return the table of type `kind`, which ends with the residuals."""
    if isinstance(kind, bool) or kind not in (1, 2, 3):
        raise OptionError(keyword("type"), f" must be 1 (sequential), 2 or 3, not {kind!r}.")
    refuse_instruments(solution)
    if kind == 3 and len(solution.dropped):
        raise DataError(
            f"Type 3 needs a coefficient for every column, but {solution.system.layout.names[solution.dropped[0]]!r} "
            "was dropped as collinear, or for an empty cell. Use ",
            option("type", 2),
            ".",
        )
    terms = solution.system.layout.by_term(solution.roles.regressors)
    if kind == 2:
        rows = [_marginal_row(solution, covariance, term, terms) for term in terms]
    else:
        subspaces = (_sequential(solution, terms[term]) if kind == 1 else _balanced(solution, term) for term in terms)
        rows = [anova_row(term.name, covariance, each) for term, each in zip(terms, subspaces, strict=True)]
    length = solution.residual_length
    return as_columns([*rows, ("Residuals", solution.df_resid, length * length, math.nan, math.nan)])


def refuse_instruments(solution: Solution) -> None:
    """Refuse a two-stage fit."""
    if solution.instruments is not None:
        raise OptionError(
            "Two-stage least squares does not split a sum of squares. Test a term with ",
            Message("fit.test('name')", shell="betahat test"),
            ".",
        )


def anova_row(name: str, covariance: Covariance, space: Subspace, tested: Subspace | None = None) -> tuple[Any, ...]:
    """Return a subspace's sum of squares, with the test of it or of another."""
    test, length = wald(covariance, *(tested or space)), math.hypot(*space[1])
    return name, test.df, length * length, test.statistic, test.p_value


def as_columns(rows: Sequence[tuple[Any, ...]]) -> dict[str, Any]:
    """Return such rows as a table's columns."""
    return dict(zip(("term", "df", "sum_sq", "statistic", "p_value"), map(list, zip(*rows, strict=True)), strict=True))


def added(solution: Solution, columns: Sequence[int], ignored: Sequence[int] = ()) -> Subspace:
    """Return what some columns add to all other regressors but the ignored."""
    system = solution.system
    if not len(solution.dropped):
        # A coefficient's direction is orthogonal to every other column.
        indices = np.searchsorted(solution.kept, [*ignored, *columns])
        units, departures = orthonormal(solution.directions[indices], solution.coefficients[indices])
        return units[len(ignored) :], departures[len(ignored) :]
    # A dropped column may count again once its partners are left out.
    others = np.setdiff1d(solution.roles.regressors, [*ignored, *columns])
    order: Indices = np.array([*others, *columns, solution.roles.response])
    found = factorise(system, order, len(order) - 1)
    rows = np.flatnonzero(found.kept[len(others) :]) + len(others)
    spanning = found.combinations[rows] @ system.within[order] @ solution.basis.T
    return spanning.high, np.ldexp(found.factor.high[rows, -1], solution.response_exponent)


def _sequential(solution: Solution, columns: Sequence[int]) -> Subspace:
    indices = np.flatnonzero(np.isin(solution.kept, columns))
    return (indices[:, None] == np.arange(len(solution.kept))).astype(np.float64), solution.coordinates[indices]


def _marginal_row(
    solution: Solution, covariance: Covariance, term: Term, terms: Mapping[Term, list[int]]
) -> tuple[Any, ...]:
    """Test what a term adds to the Wald statistic of the terms that contain it."""
    own = set(term.factors)
    wider = (other for other in terms if len(other.factors) > len(own) and own < set(other.factors))
    ignored = [column for other in wider for column in terms[other]]
    units, departures = space = added(solution, terms[term], ignored)
    if covariance.root is None or not ignored or not len(units):
        return anova_row(term.name, covariance, space)
    # The two subspaces are orthogonal, but under a robust covariance not yet uncorrelated.
    others, their_departures = added(solution, ignored)
    shares = np.linalg.lstsq(covariance.root @ others.T, covariance.root @ units.T, rcond=1e-9)[0].T
    tested = orthonormal(
        DoubleDouble.of(units - shares @ others), DoubleDouble.of(departures - shares @ their_departures)
    )
    return anova_row(term.name, covariance, space, tested)


def _balanced(solution: Solution, term: Term) -> Subspace:
    """The term's contrasts, averaged equally over the levels of every other factor, Booleans included."""
    roles = solution.system.layout.specification.pieces.values()
    pieces = (piece for role in roles for piece in role if piece.term == term)
    rows = [row[solution.kept] for piece in pieces for row in _averaged_contrasts(solution, piece)]
    weights = DoubleDouble.of(np.reshape(rows, (len(rows), len(solution.kept))))
    return orthonormal(weights @ solution.directions, weights @ solution.coefficients)


def _averaged_contrasts(solution: Solution, piece: Piece) -> Iterator[Vector]:
    """Yield for each column of a piece the weights of all columns in its coefficient under sum-to-zero coding."""
    layout = solution.system.layout
    specification, own = layout.specification, layout.specification.cell_of(piece)
    grids = dict(layout.blocks())
    home = next(block for block in grids if block.factors == own)
    references = {each.name: reference(each, layout.levels[each.name]) for each in piece.factors if each.name in own}
    products = [set(product) for product in specification.products]
    booleans = {(each.name, 0) for each in specification.factors if is_boolean(each.expression, specification)}
    for (cell, slot), column in np.ndenumerate(grids[home]):
        if column < 0 or layout.terms[column] != piece.term or column not in solution.kept:
            continue
        levels = dict(zip(own, np.unravel_index(cell, [len(layout.levels[name]) for name in own]), strict=True))
        row = np.zeros(len(layout.names) + 1)  # column -1 takes the reference levels
        product = products[home.products[slot]]
        for block, grid in grids.items():
            # A further Boolean is 1 at one of its two levels, so it averages a half.
            halves = {
                k: 0.5 ** len(products[other] - product)
                for k, other in enumerate(block.products)
                if product <= products[other] and products[other] - product <= booleans
            }
            if halves and piece.reduced.intersection(own) <= set(block.factors):
                shares: list[Any] = [np.ones(1)]
                for name in block.factors:
                    indices = np.arange(len(layout.levels[name]))
                    if name not in own:
                        shares.append(np.full(len(indices), 1 / len(indices)))
                    else:
                        shares.append(
                            1.0 * (indices == levels[name]) - (name in piece.reduced) * (indices == references[name])
                        )
                row[grid[:, list(halves)]] = np.outer(reduce(np.kron, shares), list(halves.values()))
        yield row
