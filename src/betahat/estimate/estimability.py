"""Whether a row, or a combination of the coefficients, depends on which collinear column was dropped.

Each dropped column leaves an identity: weights u with Xu = 0, up to a rounding error of length `noise`. Adding any
multiple of u to the coefficients fits as well, so c'b is estimable only if c'u = 0 for each.
"""

from typing import Any

import numpy as np

from betahat.estimate.combination import Combination, Points
from betahat.estimate.solution import Solution
from betahat.frozen import frozen
from betahat.linalg.arrays import Mask, Matrix, Vector
from betahat.linalg.doubledouble import DoubleDouble


def keeps_identities(departures: Matrix, noise: Matrix, mean_weight: Vector | float) -> Mask:
    """Say for each row x whether every x'u is rounding. The arrays have a row for each u and a column for each x.

    No fitted row of typical weight departs by more than noise / √weight, the whole error's length.
    """
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.asarray((np.abs(departures) <= 10 * noise / np.sqrt(mean_weight)).all(axis=0))


@frozen
class EstimableRows:
    """Says for each of some points whether the fit determines its prediction."""

    identities: Combination | None
    noise: Matrix
    mean_weight: float

    @staticmethod
    def of(solution: Solution) -> "EstimableRows":
        """Prepare the test from a solution's identities."""
        system = solution.system
        identities = Combination.of(system, solution.identities) if len(solution.identities) else None
        return EstimableRows(identities, _noise(solution), system.total_weight / system.moments.sample.used)

    def __call__(self, points: Points) -> Any:
        if self.identities is None:
            return np.True_
        return keeps_identities(self.identities(points), self.noise, self.mean_weight)


def is_estimable(solution: Solution, combinations: DoubleDouble) -> Mask:
    """Say for each row c, with a column for each of the layout's in working units, whether c'b is estimable.

    Unlike a row of data, c has no natural size. An identity's weight on a column is uncertain by its noise over that
    column's length, so c counts as a row of the weight at which it would be as long as the columns.
    """
    regressors = solution.roles.regressors
    own, lengths = combinations[:, regressors], solution.system.lengths[regressors]
    reach = 100 * np.abs(own.high) @ np.divide(1.0, lengths, out=np.zeros(len(lengths)), where=lengths > 0)
    return keeps_identities((solution.identities[:, regressors] @ own.T).high, _noise(solution) * reach, 1.0)


def _noise(solution: Solution) -> Matrix:
    return np.asarray(np.linalg.norm(solution.identities.high * solution.system.noise, axis=1, keepdims=True))
