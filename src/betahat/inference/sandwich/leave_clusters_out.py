"""What the regressors lose when some clusters are left out and the fixed effects are absorbed afresh."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from betahat.estimate.cells import Cells, Run, codes_among
from betahat.estimate.combination import Combination
from betahat.estimate.passes import Passes
from betahat.estimate.scoring import ROUGH_ENOUGH, Chunk
from betahat.estimate.solution import Solution
from betahat.linalg.arrays import Indices, Matrix
from betahat.linalg.doubledouble import DoubleDouble
from betahat.linalg.gram import cross_products
from betahat.linalg.group_sums import GroupSums
from betahat.sources.base import Sums
from betahat.sources.labels import Levels

NOTHING_LEFT = 1e-11
"""The share of a sum of squares at which a direction counts as gone."""

_SAMPLE = 4_000  # rows, beyond those that the effects use up
_PIECE_VALUES = 1 << 18


@dataclass(frozen=True, eq=False)
class Remainders:
    """Fits on the rows outside some of the clusters in the column `name`."""

    solution: Solution
    passes: Passes
    name: str

    def lost(self, directions: Matrix, omissions: Sequence[Levels], sampled: bool = False) -> list[Matrix]:
        """Return, for each set of clusters, the part of some directions of θ that the other rows do not identify.

        Directions are orthonormal rows. A `sampled` fit is quick, and may lose more but never less.
        """
        from betahat.absorb import Absorber

        system = self.solution.system
        sizes = system.absorbed.sizes
        step = max(1, system.moments.sample.used // (_SAMPLE + 2 * (sum(sizes) - max(sizes)))) if sampled else 1
        q = Combination.of(system, directions @ self.solution.basis, self.solution.amplification > ROUGH_ENOUGH)
        found = []
        for products, cells, *sums in self.passes.reduce(
            partial(_remainders, q, self.name, omissions, int(np.argmax(sizes)), step)
        ):
            if (run := cells.joined()).size:
                present = [each.high[:, 0] > 0 for each in sums]
                codes = zip(present, codes_among(run, system.absorbed.levels), strict=True)
                absorber = Absorber([(np.cumsum(p) - 1)[c] for p, c in codes], [p.sum() for p in present], run.weights)
                products = absorber.project(products, [each[p] for each, p in zip(sums, present, strict=True)])[0]
            values, vectors = np.linalg.eigh(products.high[1:, 1:])
            found.append(vectors[:, values < NOTHING_LEFT].T @ directions)
        return found


def _remainders(q: Combination, name: str, omissions: Sequence[Levels], largest: int, step: int, chunk: Chunk) -> Sums:
    """A sample takes whole levels of the largest factor, so that their rows can still be compared."""
    rows = np.flatnonzero(chunk.points.effects[largest] % np.int32(step) == 0)
    clusters = chunk.labels(name)[rows]
    return Sums(_moments(q, chunk, rows[clusters.among(each) < 0]) for each in omissions)


def _moments(q: Combination, chunk: Chunk, rows: Indices) -> Sums:
    """Return some rows' cross-products of [1 q], their cells, and their sums by each fixed effect."""
    width, effects = 1 + len(q.dense), chunk.rows.effects
    products, tables = DoubleDouble.zeros((width, width)), [GroupSums(len(each.levels), width) for each in effects]
    for some in np.array_split(rows, 1 + len(rows) * max(width, len(q.products)) // _PIECE_VALUES):
        points, weights = chunk.points[some], None if chunk.weights is None else chunk.weights[some]
        columns = [None, *q(points)]
        products = products + cross_products(columns, len(some), weights)
        for table, codes in zip(tables, points.effects, strict=True):
            table.add(codes, columns, weights)
    run = Run(tuple(each[rows] for each in effects), None if chunk.weights is None else chunk.weights[rows], None)
    return Sums((products, Cells((run,)), *(table.total() for table in tables)))
