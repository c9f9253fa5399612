"""How nearly the regressors depend on one another: variance inflation and the condition number.

Both describe the columns that the coefficients rest on: weighted, less any fixed effects, and under instruments the
first stages' fitted values.
"""

import math
from typing import Any

import numpy as np

from betahat.estimate.solution import Roles, Solution, least_squares
from betahat.inference.subspaces import hides_constant
from betahat.linalg.cholesky import cholesky
from betahat.linalg.doubledouble import DoubleDouble


def variance_inflation(solution: Solution) -> dict[str, Any]:
    """Return for each term det Cⱼⱼ · det (C⁻¹)ⱼⱼ, Fox and Monette's generalised VIF.

    C is the regressors' cross-products: about their means if the columns span a constant, and otherwise about zero.
    """
    system = solution.system
    if hides_constant(solution) and solution.instruments is None:
        solution = least_squares(system, Roles(np.append(0, solution.kept), solution.roles.response))
    first = int(solution.has_intercept)
    factor, inverse = _factor(solution)[first:], solution.inverse[first:]
    indices: dict[str, list[int]] = {}
    for k, column in enumerate(solution.kept):
        if term := system.layout.terms[column]:
            indices.setdefault(term.name, []).append(k)
    logs = np.array([_log_volume(factor[:, own]) + _log_volume(inverse[:, own]) for own in indices.values()])
    return {
        "term": np.array(list(indices), dtype=str),
        "vif": np.exp(2 * np.maximum(logs, 0.0)),
        "df": np.array([len(own) for own in indices.values()], dtype=np.int64),
    }


def condition_number(solution: Solution) -> float:
    """Return the ratio of the largest singular value to the smallest, with every column scaled to length 1."""
    if not len(solution.kept):
        return math.nan
    factor, scaling = _factor(solution).high, solution.system.scaling
    if solution.has_intercept:
        factor[0] += scaling.offset(solution.kept) * factor[0, 0]
    lengths = np.hypot.reduce(factor, axis=0, initial=0.0)
    # The smallest singular value would drown in rounding; the inverse's largest does not.
    inverse = scaling.lengths(solution.directions.high.T, solution.kept).T * lengths[:, None]
    return float(np.linalg.norm(factor / lengths, 2) * np.linalg.norm(inverse, 2))


def _factor(solution: Solution) -> DoubleDouble:
    """Return R = Q'WX, in working units."""
    return solution.basis @ solution.system.within[:, solution.kept]


def _log_volume(columns: DoubleDouble) -> float:
    """Return the log of √det(A'A)."""
    factor = cholesky(columns.T @ columns, np.zeros(columns.shape[1])).factor
    return float(np.log(factor.high.diagonal()).sum())
