"""Approximate inverses of the reduced matrix, from the cheapest to the strongest."""

from collections.abc import Callable
from functools import partial
from itertools import combinations, pairwise

import numpy as np

from betahat.absorb.laplacian import eliminate
from betahat.absorb.reduced_system import ReducedSystem
from betahat.linalg.arrays import Matrix, Vector
from betahat.linalg.columns import aligned
from betahat.linalg.jit import kernel
from betahat.linalg.vectors import fma, load_quad, store

Preconditioner = Callable[[Matrix], Matrix]


def _divide(residual: Matrix, totals: Vector) -> Matrix:
    out = np.zeros(residual.shape)
    _divide_centred(residual, totals, totals.sum(), out)
    return out


@kernel(writes="out")
def _divide_centred(residual: Matrix, totals: Vector, total: float, out: Matrix) -> None:
    # A factor's residuals add up to zero but for rounding, which no step could remove.
    excess = load_quad(out, 0, 0)
    for k in range(len(totals)):
        excess = fma(load_quad(residual, 4 * k, 0), -1.0 / total, excess)
    for k in range(len(totals)):
        store(out, 4 * k, fma(load_quad(residual, 4 * k, 0), 1.0 / totals[k], excess))


def blocks(cells: ReducedSystem, totals: Vector, plain: Callable[[ReducedSystem, int], bool]) -> Preconditioner:
    """Invert each factor's own block, which is a Laplacian; or if the factor is `plain`, divide by its weights."""
    spans = [slice(*span) for span in pairwise(cells.offsets)]

    def inverse(f: int) -> Preconditioner:
        start, size = spans[f].start, spans[f].stop - spans[f].start
        if plain(cells, f):
            return partial(_divide, totals=totals[spans[f]])
        return eliminate(cells.starts, cells.levels[f] - start if f else cells.levels[f], cells.weights[0], size).solve

    parts = list(zip(spans, map(inverse, range(len(spans))), strict=True))
    return lambda residual: np.concatenate(
        [solve(residual[span]) for span, solve in parts], out=aligned(*residual.shape)
    )


def always(cells: ReducedSystem, factor: int) -> bool:
    return True


def never(cells: ReducedSystem, factor: int) -> bool:
    return False


def is_well_mixed(cells: ReducedSystem, factor: int) -> bool:
    """Say whether groups meet so many of a factor's levels that those can fall into only a few clusters.

    Each cluster adds about one step, and a few steps cost less than factorising.
    """
    every = max(1, len(cells.totals) // 64)
    sample = [
        cells.levels[factor, start:stop]
        for start, stop in zip(cells.starts[::every], cells.starts[1::every], strict=False)
    ]
    met = sum(len(np.unique(levels)) for levels in sample) / len(sample)
    return cells.offsets[factor + 1] - cells.offsets[factor] <= 24 + 8 * met


def pairs(cells: ReducedSystem, totals: Vector) -> Preconditioner:
    """Add to `blocks` the inverse for each two factors alone, which is a Laplacian once one's sign is changed."""
    own, starts = blocks(cells, totals, never), np.arange(0, 2 * cells.levels.shape[1] + 1, 2)
    weights, parts = np.repeat(2 * cells.cell_weights(), 2), []
    for f, g in combinations(range(len(cells.levels)), 2):
        signs = np.zeros((cells.size, 1))
        signs[cells.levels[f]], signs[cells.levels[g]] = 1, -1
        parts.append((signs, eliminate(starts, cells.levels[[f, g]].T.ravel(), weights, cells.size)))
    return lambda residual: sum((signs * factor.solve(signs * residual) for signs, factor in parts), own(residual))
