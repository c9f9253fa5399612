"""The joint hypotheses that a summary tests, as orthonormal directions of θ."""

import numpy as np

from betahat.estimate.solution import Solution
from betahat.linalg.arrays import Matrix


def hides_constant(solution: Solution) -> bool:
    """Whether the regressors span a constant that is neither an intercept nor absorbed."""
    return solution.spans_constant and not (solution.has_intercept or solution.system.absorbed.spans_constant)


def slope_directions(solution: Solution) -> Matrix:
    """Return the directions that are orthogonal to the constant."""
    if not hides_constant(solution):
        return np.eye(len(solution.kept))[int(solution.has_intercept) :]
    constant = solution.basis @ solution.system.raw[:, 0]
    return np.asarray(np.linalg.qr(constant.high[:, None], mode="complete")[0].T[1:])


def instrument_directions(solution: Solution) -> Matrix:
    """Return the directions that the excluded instruments add to a first stage. Other fits have none."""
    excluded = np.isin(solution.kept, solution.system.layout.roles["instruments"])
    return np.asarray(np.eye(len(solution.kept))[excluded])
