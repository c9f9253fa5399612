"""Approximate inverses of the reduced matrix, from the cheapest to the strongest."""

from collections.abc import Callable
from itertools import combinations, pairwise

import numpy as np

from betahat.absorb.cells import PANEL, Cells
from betahat.absorb.laplacian import eliminate
from betahat.linalg.arrays import Matrix, Vector

Preconditioner = Callable[[Matrix], Matrix]

_FEW = 32  # so few levels can add only a few steps, which cost less than factorising


def diagonal(totals: Vector) -> Preconditioner:
    """Divide by the weight of each level: enough where levels are well connected."""
    inverse = np.repeat(1 / totals[:, None], PANEL, axis=1)
    return lambda residual: residual * inverse


def blocks(cells: Cells, totals: Vector | None = None) -> Preconditioner:
    """Invert each factor's own block, which is a Laplacian. Given `totals`, small factors use those instead."""
    parts: list[tuple[slice, Preconditioner]] = []
    for levels, (start, stop) in zip(cells.levels, pairwise(cells.offsets), strict=True):
        if totals is not None and stop - start <= _FEW:
            parts.append((slice(start, stop), diagonal(totals[start:stop])))
        else:
            factor = eliminate(cells.starts, levels - start if start else levels, cells.weights[0], stop - start)
            parts.append((slice(start, stop), factor.solve))
    return lambda residual: np.concatenate([solve(residual[span]) for span, solve in parts])


def pairs(cells: Cells) -> Preconditioner:
    """Add to `blocks` the inverse for each two factors alone, which is a Laplacian once one's sign is changed."""
    own, starts = blocks(cells), np.arange(0, 2 * cells.levels.shape[1] + 1, 2)
    weights, parts = np.repeat(2 * cells.cell_weights(), 2), []
    for f, g in combinations(range(len(cells.levels)), 2):
        signs = np.zeros((cells.size, 1))
        signs[cells.levels[f]], signs[cells.levels[g]] = 1, -1
        parts.append((signs, eliminate(starts, cells.levels[[f, g]].T.ravel(), weights, cells.size)))
    return lambda residual: sum((signs * factor.solve(signs * residual) for signs, factor in parts), own(residual))
