"""The covariance of the coefficients, held where it is well-conditioned: in the coordinates θ."""

import math
from dataclasses import dataclass

import numpy as np

from betahat.estimate.solution import Solution
from betahat.linalg.arrays import Matrix, Vector


@dataclass(frozen=True, eq=False)
class Covariance:
    """Var(θ) = scale² · meat. The classical meat is the identity, and is None."""

    kind: str
    description: str
    scale: float
    df: float
    meat: Matrix | None = None
    notes: tuple[str, ...] = ()

    def errors(self, directions: Matrix) -> Vector:
        """Return the standard error of d·θ for each row d."""
        sizes = np.abs(directions).max(axis=1, initial=5e-324)  # so that no square leaves the range
        units = directions / sizes[:, None]
        weighted = units if self.meat is None else units @ self.meat
        return self.scale * sizes * np.sqrt((weighted * units).sum(axis=1))  # type: ignore[no-any-return]

    def degrees_of_freedom(self, directions: Matrix) -> Vector | float:
        return self.df

    def matrix(self, directions: Matrix) -> Matrix:
        scaled = self.scale * directions
        return (scaled if self.meat is None else scaled @ self.meat) @ scaled.T


def classical(solution: Solution) -> Covariance:
    return Covariance("iid", "classical (iid)", solution.sigma, solution.df_resid or math.nan)
