"""An approximate inverse of a Laplacian that has too many edges to eliminate.

Dividing by the diagonal deals with errors that differ between neighbours. What it leaves is nearly constant over levels
that are closely tied, such as a firm's years or a region's firms. So those are merged into *aggregates*, whose own
Laplacian is smaller, and the two inverses are added.
"""

from dataclasses import replace

import numpy as np

from betahat.absorb.iteration import Operator
from betahat.absorb.laplacian import eliminate
from betahat.absorb.reduced_system import PANEL, ReducedSystem
from betahat.linalg.arrays import Codes, Indices, Matrix, Vector
from betahat.linalg.columns import aligned
from betahat.linalg.jit import kernel
from betahat.linalg.numbering import translated
from betahat.linalg.vectors import fma, load_quad, store

_MANY_EDGES = 1_000_000
_STRONG = 0.95  # of a level's strongest tie


def is_sparse(graph: ReducedSystem) -> bool:
    """Tell whether a `condensed` system is as soon eliminated as aggregated."""
    return _edges(graph) <= 4 * graph.size + 20_000


def _edges(graph: ReducedSystem) -> int:
    """Return a bound on their number."""
    sizes = np.diff(graph.starts)
    return min(int(np.dot(sizes, sizes - 1)), graph.size**2) // 2


def eliminated(graph: ReducedSystem) -> Operator:
    """Return the inverse of a `condensed` system by elimination."""
    return eliminate(graph.starts, graph.levels[0], graph.weights[0], graph.size).solve


def approximate_inverse(graph: ReducedSystem) -> Operator:
    """Return one for a `condensed` system."""
    stars = graph.starts, graph.levels[0], graph.weights[0]
    codes, (diagonal, strongest) = np.full(graph.size, -1, dtype=np.int32), np.zeros((2, graph.size))
    _ties(*stars, graph.inverses.high[0], diagonal, strongest)
    count = _aggregate(*stars, graph.inverses.high[0], strongest, codes)
    if count > 0.7 * graph.size:
        return eliminated(graph)
    merged = translated(graph.levels[0], codes)[None]
    smaller = replace(graph, levels=merged, offsets=[0, count], totals=np.zeros(count)).condensed(0)
    # Aggregates of aggregates are much worse, as a single group says little of how closely they are tied.
    coarse = approximate_inverse(smaller) if _edges(smaller) > 40 * count + _MANY_EDGES else eliminated(smaller)
    inverses = np.divide(1.0, diagonal, out=np.zeros(graph.size), where=diagonal > 0)

    def solve(residual: Matrix) -> Matrix:
        sums, out = aligned(count, PANEL), aligned(graph.size, PANEL, np.empty)
        _restrict(residual, codes, sums)
        _prolong(residual, inverses, coarse(sums), codes, out)
        return out

    return solve


@kernel(writes="diagonal strongest")
def _ties(
    starts: Indices, levels: Codes, weights: Vector, inverses: Vector, diagonal: Vector, strongest: Vector
) -> None:
    """A level's tie to a group is what the group adds to its diagonal."""
    for g in range(len(starts) - 1):
        for i in range(np.uint64(starts[g]), np.uint64(starts[g + 1])):
            level, tie = np.uint32(levels[i]), weights[i] * (1.0 - weights[i] * inverses[g])
            diagonal[level] += tie
            strongest[level] = max(strongest[level], tie)


@kernel(writes="codes")
def _aggregate(
    starts: Indices, levels: Codes, weights: Vector, inverses: Vector, strongest: Vector, codes: Codes
) -> int:
    """Number the aggregates, and return their count. A level without ties goes into the first.

    A group's strongly tied levels form one if none is taken. In a second sweep, those that are left follow the
    heaviest taken level of their group, or form one as well.
    """
    count = 1
    for sweep in range(2):
        for g in range(len(starts) - 1):
            cells = range(np.uint64(starts[g]), np.uint64(starts[g + 1]))
            free, joined, heaviest, is_whole = 0, -1, 0.0, True
            for i in cells:
                level = np.uint32(levels[i])
                is_strong = weights[i] * (1.0 - weights[i] * inverses[g]) >= _STRONG * strongest[level]
                if codes[level] < 0:
                    free += is_strong
                else:
                    is_whole &= not is_strong
                    if weights[i] > heaviest:
                        joined, heaviest = codes[level], weights[i]
            if free > 0 if sweep else free > 1 and is_whole:
                if not sweep or joined < 0:
                    joined, count = count, count + 1
                for i in cells:
                    level = np.uint32(levels[i])
                    if codes[level] < 0 and weights[i] * (1.0 - weights[i] * inverses[g]) >= _STRONG * strongest[level]:
                        codes[level] = joined
    for k in range(len(codes)):
        codes[k] = max(codes[k], 0)
    return count


@kernel(writes="sums")
def _restrict(residual: Matrix, codes: Codes, sums: Matrix) -> None:
    for k in range(len(codes)):
        store(sums, 4 * codes[k], fma(load_quad(residual, 4 * k, 0), 1.0, load_quad(sums, 4 * codes[k], 0)))


@kernel(writes="out")
def _prolong(residual: Matrix, inverses: Vector, coarse: Matrix, codes: Codes, out: Matrix) -> None:
    for k in range(len(codes)):
        store(out, 4 * k, fma(load_quad(residual, 4 * k, 0), inverses[k], load_quad(coarse, 4 * codes[k], 0)))
