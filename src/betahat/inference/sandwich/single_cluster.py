"""Finding the directions of θ that one cluster alone identifies.

Such a direction belongs to a combination of the regressors and fixed effects that is zero outside the cluster.
The residuals are orthogonal to it there, so no cluster's scores say anything of the error along it.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from operator import add

import numpy as np

from betahat.estimate.combination import Combination
from betahat.estimate.passes import Passes
from betahat.estimate.scoring import Chunk, coordinates
from betahat.estimate.solution import Solution, widened
from betahat.inference.sandwich.cluster_scores import ClusterScores
from betahat.inference.sandwich.leave_clusters_out import Remainders
from betahat.inference.sandwich.nesting import DOMINANT_SHARE, Nesting, lots
from betahat.linalg.arrays import Indices, Matrix, Vector
from betahat.linalg.cholesky import cholesky
from betahat.sources.labels import Levels

_NEGLIGIBLE = 1e-12


def confined(
    solution: Solution, passes: Passes, name: str, groups: ClusterScores, nested: Sequence[Nesting]
) -> Matrix | None:
    """Return Σ d d' over the directions d of θ that one cluster alone identifies, or None if there are none.

    Such a cluster has a leverage Σ w |q|² of 1, which nearly always spares the search. Fixed effects that are
    not nested hand part of that to other clusters: as much as its share of their levels' weight. So
    if one cluster may dominate a level, leverage clears none.
    """
    if all(each.holds for each in nested):
        if groups.leverage.max() < 0.999:
            return None
        directions = _confined_columns(coordinates(solution), passes, name, groups.levels)
    else:
        least = 1 - DOMINANT_SHARE if all(each.holds or each.is_spread for each in nested) else -np.inf
        suspects = np.flatnonzero((groups.leverage > least) | (groups.weight > DOMINANT_SHARE * groups.weight.sum()))
        directions = _by_leaving_out(Remainders(solution, passes, name), groups.levels, suspects)
    return directions.T @ directions if np.square(directions).sum() > _NEGLIGIBLE else None


def _by_leaving_out(remainders: Remainders, levels: Levels, suspects: Indices) -> Matrix:
    """Halve the suspects, and then each half without which a direction is lost, down to single clusters."""

    def halves(clusters: Indices, directions: Matrix, sampled: bool = False) -> list[tuple[Indices, Matrix]]:
        parts = [part for part in (clusters[::2], clusters[1::2]) if len(part)]
        lost = remainders.lost(directions, list(map(levels.take, parts)), sampled)
        return [(part, each) for part, each in zip(parts, lost, strict=True) if len(each)]

    everything = np.eye(len(remainders.solution.kept))
    if not len(suspects) or not len(everything) or not halves(suspects, everything, sampled=True):
        return everything[:0]
    waiting = halves(suspects, everything)
    # One pass finds all that need no fixed effect to be confined, such as a trend for each of many clusters.
    found = _confined_regressors(remainders, levels) if waiting else everything[:0]
    while waiting:
        clusters, lost = waiting.pop()
        if np.square(lost - lost @ found.T @ found).sum() < _NEGLIGIBLE:
            continue
        if len(clusters) > 1:
            waiting += halves(clusters, lost)
        else:
            found = _orthonormal(np.vstack([found, lost]))
    return found


def _confined_regressors(remainders: Remainders, levels: Levels) -> Matrix:
    """Return the directions of the confined combinations of the exogenous regressors and a constant."""
    solution, system = remainders.solution, remainders.solution.system
    exogenous = solution.kept if solution.instruments is None else np.intersect1d(solution.kept, solution.instruments)
    columns = np.append(0, exogenous)
    factorised = cholesky(system.raw[np.ix_(columns, columns)])
    basis = widened(factorised.combinations[factorised.kept], columns, len(system.raw))
    q = replace(Combination.of(system, basis), effects=())
    vectors = _confined_columns(q, remainders.passes, remainders.name, levels)
    return _orthonormal(vectors @ (basis @ system.within @ solution.basis.T).high)


def _orthonormal(rows: Matrix) -> Matrix:
    _, lengths, basis = np.linalg.svd(rows, full_matrices=False)
    return np.asarray(basis[lengths**2 > _NEGLIGIBLE])


def _confined_columns(q: Combination, passes: Passes, name: str, levels: Levels) -> Matrix:
    """Return, as rows, the combinations of orthonormal columns q that are zero outside one cluster.

    Give every cluster a number r. A combination is confined exactly if multiplying it by r, row by row, only
    rescales it: it is then an eigenvector of Σ w r q q', under which r has no variance.
    """
    plain, first, second = passes.reduce(partial(_moments, q, name, levels, lots(levels)))
    vectors = np.linalg.eigh(first)[1]
    total, mean, square = (((each @ vectors) * vectors).sum(axis=0) for each in (plain, first, second))
    return np.asarray(vectors[:, square / total - (mean / total) ** 2 < _NEGLIGIBLE].T)


def _moments(combination: Combination, name: str, levels: Levels, drawn: Vector, chunk: Chunk) -> Matrix:
    """Return Σ w rᵖ q q' for p = 0, 1, 2."""
    numbers = drawn[levels.locate(chunk.labels(name).levels)]

    def of(piece: Chunk) -> Matrix:
        q = combination(piece.points)
        q = q if piece.weights is None else q * np.sqrt(piece.weights)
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
