"""Some combinations of the columns, held row by row with their clusters, so that the effects can be absorbed afresh."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from betahat.absorb.dummies import Dummies
from betahat.estimate.absorbed import Absorbed
from betahat.estimate.combination import Combination
from betahat.estimate.passes import Passes
from betahat.estimate.scoring import Chunk
from betahat.inference.sandwich.cluster_scores import Way
from betahat.inference.sandwich.scores import cluster_labels
from betahat.linalg.arrays import Codes, Mask, Matrix, Vector
from betahat.linalg.doubledouble import DoubleDouble
from betahat.sources.base import Sums
from betahat.sources.labels import Levels


@dataclass(frozen=True, eq=False)
class ClusteredRows:
    """The fitted rows, or a sample of them."""

    absorbed: Absorbed
    values: Matrix
    """A row for each combination."""
    clusters: Codes
    weights: Vector
    dummies: Dummies

    @staticmethod
    def of(passes: Passes, columns: Combination, way: Way, clusters: Levels, step: int = 1) -> "ClusteredRows":
        """A sample has every `step`th row, and all the rows of every `step`th level of the largest effect.

        The first serves where a few levels have most of the rows. The second has rows that can still be compared
        where each level has few.
        """
        absorbed = passes.system.absorbed
        chosen = np.arange(absorbed.sizes[absorbed.largest]) % step == step // 2 if absorbed.sizes else None
        largest = absorbed.largest if absorbed.sizes else 0
        *arrays, dummies = passes.reduce(partial(_rows, columns, way, clusters, step, largest, chosen))
        values, codes, weights = (np.concatenate(each, axis=-1) for each in arrays)
        return ClusteredRows(absorbed, values, codes, weights, Dummies.concatenate(dummies))

    def products(self, factors: Vector) -> DoubleDouble:
        """Return the cross-products less the effects, with each cluster's weights multiplied by its factor."""
        return self.absorbed.afresh(self.dummies, self.values, self.weights * factors[self.clusters])


def _rows(
    columns: Combination, way: Way, clusters: Levels, step: int, largest: int, chosen: Mask | None, chunk: Chunk
) -> Sums:
    taken = np.zeros(chunk.size, dtype=np.bool_) if chosen is None else chosen[chunk.points.dummies.codes[largest]]
    taken[::step] = True
    rows = np.flatnonzero(taken)
    points, weights = chunk.points[rows], np.ones(len(rows)) if chunk.weights is None else chunk.weights[rows]
    return Sums(([columns(points)], [cluster_labels(chunk, way)[rows].among(clusters)], [weights], [points.dummies]))
