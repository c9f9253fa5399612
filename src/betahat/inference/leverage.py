"""Each row's leverage in the full model: its share among the regressors, and among the fixed effects."""

from dataclasses import dataclass

import numpy as np

from betahat.estimate.absorbed import Absorbed
from betahat.estimate.combination import Combination
from betahat.estimate.scoring import Chunk, coordinates
from betahat.estimate.solution import Solution
from betahat.linalg.arrays import Matrix, Vector

NEARLY_ONE = 1e-11
"""A leverage within this of 1 is 1: the row's residual is then rounding, and says nothing of its error."""


@dataclass(frozen=True, eq=False)
class Leverage:
    """h = w (|q|² + d'(D'WD)⁻d). Under frequency weights it is that of one repeat of the row, without the w."""

    coordinates: Combination
    absorbed: Absorbed
    frequency: bool

    @staticmethod
    def of(solution: Solution) -> "Leverage":
        """Past the limit on absorbed levels this refuses at once, before any pass."""
        system = solution.system
        system.absorbed.factorise()
        return Leverage(coordinates(solution), system.absorbed, system.design.specification.frequency)

    def __call__(self, chunk: Chunk, q: Matrix | None = None) -> Vector:
        """Return the leverage of each of a chunk's rows. Give their coordinates q if they are at hand."""
        q = self.coordinates(chunk.points) if q is None else q
        found: Vector = np.einsum("ji,ji->i", q, q)
        found += self.absorbed.leverage(chunk.points.dummies)
        return leverages(found, chunk.weights, self.frequency)


def leverages(squares: Vector, weights: Vector | None, frequency: bool) -> Vector:
    """Turn each row's |q|² + d'(D'WD)⁻d into its leverage, in place."""
    if weights is not None and not frequency:
        squares *= weights
    squares[squares > 1 - NEARLY_ONE] = 1.0
    return squares
