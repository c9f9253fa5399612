"""Dropping the levels whose own effects fit their rows exactly, until there are none.

Those are the levels with one row and an intercept, and those with no more rows than the slopes can tell apart.
"""

from collections.abc import Sequence

import numpy as np

from betahat.absorb.basis import LevelBasis, Variables, gram_of
from betahat.absorb.dummies import CellBatch
from betahat.absorb.graph import peel
from betahat.linalg.arrays import Indices, Mask
from betahat.linalg.numbering import number


def kept_levels(batches: Sequence[CellBatch], sizes: Sequence[int], variables: Sequence[Variables]) -> list[Mask]:
    """Return which of each effect's levels still have rows in the end."""
    cells, plain = CellBatch.concatenate(batches), [each.intercept for each in variables]
    while True:
        single = None if cells.counts is None else cells.counts <= 1
        removed, degrees = peel(cells.dummies.codes, sizes, single, plain)
        if not any(each.slopes for each in variables):
            return [each > 0 for each in degrees]
        alive = np.ones(cells.size, dtype=np.bool_)
        alive[removed] = False
        exact = [
            _fitted_exactly(cells, f, own, np.flatnonzero(few.take(cells.dummies.codes[f]) & alive))
            for f, own in enumerate(variables)
            if own.slopes and (few := (degrees[f] > 0) & (degrees[f] <= own.width)).any()
        ]
        if not any(map(len, exact)):
            return [each > 0 for each in degrees]
        alive[np.concatenate(exact)] = False
        cells = cells.take(alive)


def _fitted_exactly(cells: CellBatch, f: int, variables: Variables, suspects: Indices) -> Indices:
    """Return those of some cells, which make up whole levels of an effect, whose levels have a slope for each row."""
    if not len(suspects):
        return suspects
    some = cells.take(suspects)
    codes, levels = number(some.dummies.codes[f].astype(np.int64))
    basis = LevelBasis.of(gram_of(codes, len(levels), some.dummies.variables[f], some.weights), variables)
    exact: Mask = basis.kept.sum(axis=0) >= np.bincount(codes, some.counts)
    return suspects[exact[codes]]
