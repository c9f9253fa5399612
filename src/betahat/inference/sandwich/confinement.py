"""Finding combinations of the regressors that are zero outside a single cluster.

The residuals are orthogonal to such a combination within its cluster, so no cluster's scores say
anything of the error along it. To find them without a matrix for each cluster, give every cluster a
number r. A combination is confined exactly if multiplying it by r, row by row, only rescales it: it is
then an eigenvector of Σ w r q q', under which r has no variance.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import TYPE_CHECKING

import numpy as np

from betahat.estimate.combination import Combination
from betahat.estimate.passes import Passes
from betahat.estimate.scoring import Chunk, coordinates
from betahat.estimate.solution import Solution, widened
from betahat.inference.sandwich.nesting import effect_coordinates
from betahat.linalg.arrays import Mask, Matrix
from betahat.linalg.cholesky import cholesky

if TYPE_CHECKING:
    from betahat.absorb import Absorber

MAX_LEVELS, MAX_WORK = 300, 10**9
"""The absorbed levels, and their square times the rows, up to which the search takes in the fixed effects."""

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # its multiples are spread evenly
_NO_VARIANCE = 1e-12


@dataclass(frozen=True, eq=False)
class _Space:
    """Orthonormal coordinates in which to search, and the direction in θ of each."""

    combination: Combination
    to_theta: Matrix
    absorber: "Absorber | None" = None
    nested: bool = False

    def moments(self, name: str, chunk: Chunk) -> Matrix:
        """Return Σ w rᵖ q q' for p = 0, 1, 2."""
        numbers = (chunk.labels(name).levels.hashes.view(np.uint64) * _GOLDEN) / 2.0**64 - 0.5

        def of(piece: Chunk) -> Matrix:
            q = self.combination(piece.points)
            if self.absorber:
                q = np.vstack([q, effect_coordinates(self.absorber, piece.points.effects, self.nested).T])
            q = q if piece.weights is None else q * np.sqrt(piece.weights)
            moved = q * numbers[piece.labels(name).codes]
            return np.array([q @ q.T, moved @ q.T, moved @ moved.T])

        return reduce(add, map(of, chunk.split(self.to_theta.shape[1])))


def confined(solution: Solution, passes: Passes, name: str, leverage: float, nested: Mask) -> Matrix | None:
    """Return Σ d d' over the directions d of θ that one cluster alone identifies, or None if there are none.

    `leverage` bounds every cluster's Σ w |q|², which nearly always spares the pass. It would be 1, but
    fixed effects that are not `nested` spread some of it over other clusters.
    """
    if leverage < (0.999 if nested.all() else 0.25):
        return None
    found = []
    for space in _spaces(solution, nested):
        plain, first, second = passes.reduce(partial(space.moments, name))
        vectors = np.linalg.eigh(first)[1]
        total, mean, square = (((each @ vectors) * vectors).sum(axis=0) for each in (plain, first, second))
        vectors = vectors[:, square / total - (mean / total) ** 2 < _NO_VARIANCE]
        found.append(space.to_theta[:, : len(vectors)] @ vectors)
    directions = np.hstack(found)
    return directions @ directions.T if np.square(directions).sum() > 1e-12 else None


def _spaces(solution: Solution, nested: Mask) -> list[_Space]:
    """Return the whole model's space; or if that is too wide, the regressors' with and without the effects."""
    system, size, q = solution.system, len(solution.kept), coordinates(solution)
    if nested.all() or not (absorber := system.absorber):
        return [_Space(q, np.eye(size))]
    inside = bool(nested[np.argmax(absorber.sizes)])
    levels = sum(absorber.sizes) - inside * max(absorber.sizes)
    if levels <= MAX_LEVELS and levels**2 * system.moments.census.used <= MAX_WORK:
        return [_Space(q, np.eye(size, size + levels), absorber, inside)]
    columns = np.append(0, solution.kept if solution.instruments is None else solution.instruments)
    found = cholesky(system.raw[np.ix_(columns, columns)])
    basis = widened(found.combinations[found.kept], columns, len(system.raw))
    unabsorbed = replace(Combination.of(system, basis), effects=())
    return [_Space(q, np.eye(size)), _Space(unabsorbed, (solution.basis @ system.within @ basis.T).high)]


def unseen_clusters(blinds: Sequence[tuple[str, Matrix | None]]) -> tuple[Matrix | None, tuple[str, ...]]:
    """Return the blind directions of all the named cluster columns together, and a note on each."""
    found = {name: blind for name, blind in blinds if blind is not None}
    return reduce(np.add, found.values()) if found else None, tuple(
        f"Some coefficients are identified by a single value of {name} alone, whose residuals cannot show its "
        "error. Standard errors and tests that rest on one are missing."
        for name in found
    )
