"""Finding combinations of the regressors that are zero outside a single cluster.

The residuals are orthogonal to such a combination within its cluster, so no cluster's scores say
anything of the error along it. To find them without a matrix for each cluster, give every cluster a
number r. A combination is confined exactly if multiplying it by r, row by row, only rescales it: it is
then an eigenvector of Σ w r q q', under which r has no variance.
"""

from collections.abc import Sequence
from functools import partial, reduce
from operator import add

import numpy as np

from betahat.estimate.combination import Combination
from betahat.estimate.passes import Passes
from betahat.estimate.scoring import Chunk, coordinates
from betahat.estimate.solution import Solution, widened
from betahat.linalg.arrays import Matrix
from betahat.linalg.cholesky import cholesky
from betahat.linalg.doubledouble import DoubleDouble

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # its multiples are spread evenly
_NO_VARIANCE = 1e-12


def confined(solution: Solution, passes: Passes, name: str, leverage: float, nested: bool) -> Matrix | None:
    """Return Σ d d' over the directions d of θ that one cluster alone identifies, or None if there are none.

    `leverage` bounds every cluster's Σ w |q|², which nearly always spares the pass. Fixed effects
    that are not `nested` spread such a combination over other clusters, so it is also sought without them.
    """
    if leverage < (0.999 if nested else 0.1):
        return None
    searches = [(coordinates(solution), np.eye(len(solution.kept)))]
    if not nested:
        searches.append(_unabsorbed(solution))
    found = []
    for combination, to_theta in searches:
        plain, first, second = passes.reduce(partial(_moments, combination, name))
        vectors = np.linalg.eigh(first)[1]
        total, mean, square = (((each @ vectors) * vectors).sum(axis=0) for each in (plain, first, second))
        found.append(to_theta @ vectors[:, square / total - (mean / total) ** 2 < _NO_VARIANCE])
    directions = np.hstack(found)
    return directions @ directions.T if np.square(directions).sum() > 1e-12 else None


def _unabsorbed(solution: Solution) -> tuple[Combination, Matrix]:
    """Return orthonormal coordinates of the constant and the regressors as they stand, and their map to θ."""
    system = solution.system
    columns = np.append(0, solution.kept if solution.instruments is None else solution.instruments)
    found = cholesky(system.raw[np.ix_(columns, columns)])
    basis = widened(found.combinations[found.kept], columns, len(system.raw))
    combination = Combination.of(system, basis, within=DoubleDouble.zeros(basis.shape))
    return combination, (solution.basis @ system.within @ basis.T).high


def _moments(combination: Combination, name: str, chunk: Chunk) -> Matrix:
    """Return Σ w rᵖ q q' for p = 0, 1, 2."""
    numbers = (chunk.labels(name).levels.hashes.view(np.uint64) * _GOLDEN) / 2.0**64 - 0.5

    def of(piece: Chunk) -> Matrix:
        q = combination(piece.points) * (1.0 if piece.weights is None else np.sqrt(piece.weights))
        moved = q * numbers[piece.labels(name).codes]
        return np.array([q @ q.T, moved @ q.T, moved @ moved.T])

    return reduce(add, map(of, chunk.split(len(combination.dense))))


def unseen_clusters(blinds: Sequence[tuple[str, Matrix | None]]) -> tuple[Matrix | None, tuple[str, ...]]:
    """Return the blind directions of all the named cluster columns together, and a note on each."""
    found = {name: blind for name, blind in blinds if blind is not None}
    return reduce(np.add, found.values()) if found else None, tuple(
        f"Some coefficients are identified by a single value of {name} alone, whose residuals cannot show its "
        "error. Standard errors and tests that rest on one are missing."
        for name in found
    )
