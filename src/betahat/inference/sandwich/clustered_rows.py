"""The fitted rows or a sample of them, held with their clusters, so that the effects can be absorbed afresh."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from betahat.absorb.dummies import Dummies, end_to_end
from betahat.design.picked import Picked
from betahat.estimate.by_level import sparse_dummies
from betahat.estimate.combination import Combination, Points
from betahat.estimate.passes import Passes
from betahat.estimate.scoring import ROUGH_ENOUGH, Chunk
from betahat.estimate.solution import Solution
from betahat.estimate.sparse import Sparse
from betahat.estimate.system import System
from betahat.frozen import frozen
from betahat.inference.sandwich.scores import Way, cluster_labels
from betahat.linalg.arrays import Codes, Indices, Matrix, Vector
from betahat.linalg.doubledouble import DoubleDouble
from betahat.linalg.gram import cross_products
from betahat.linalg.threads import together
from betahat.sources.base import Sums
from betahat.sources.labels import Levels

_WIDE = 32  # dummies
_SPARSE_ENOUGH = 1e6  # the amplification up to which sums of the layout's columns leave those of q twenty digits


@frozen
class ClusteredRows:
    """Rows with their weights, and the index of each one's cluster."""

    system: System
    points: Points
    weights: Vector
    clusters: Codes

    @staticmethod
    def of(passes: Passes, way: Way, clusters: Levels) -> "ClusteredRows":
        """Read all the rows."""
        parts, weights, codes = passes.reduce(partial(_all_rows, way, clusters))
        return ClusteredRows.joined(passes.system, parts, weights, np.concatenate(codes))

    @staticmethod
    def joined(system: System, parts: Sequence[Points], weights: Sequence[Vector], clusters: Codes) -> "ClusteredRows":
        """Return the rows that a pass has `held`."""
        sizes = [part.size for part in parts]
        products = [end_to_end(each, sizes) for each in zip(*(part.products for part in parts), strict=True)]
        cells = [end_to_end(each, sizes) for each in zip(*(part.cells for part in parts), strict=True)]
        points = Points(sum(sizes), Picked(products), cells, Dummies.concatenate([part.dummies for part in parts]))
        return ClusteredRows(system, points, np.concatenate(weights), clusters)

    def coordinates(self, solution: Solution) -> Matrix:
        """Return q, which unless much cancels keeps its effects: they are absorbed again anyway."""
        basis, precise = solution.basis, solution.amplification > ROUGH_ENOUGH
        return Combination.of(self.system, basis, precise, None if precise else basis[:0])(self.points)

    def products(self, factors: Vector, values: Matrix | None = None) -> DoubleDouble:
        """Return cross-products less the effects, with each cluster's weights multiplied by its factor.

        They are those of the layout's columns, or else of each row of `values`.
        """
        scaled = self.weights * factors.take(self.clusters)
        if not len(used := np.flatnonzero(scaled > 0)):
            return DoubleDouble.zeros((len(self.system.raw if values is None else values),) * 2)
        rows = slice(None) if len(used) == len(scaled) else used
        weights = None if ((scaled := scaled[rows]) == 1).all() else scaled
        absorbed, dummies = self.system.absorbed.on(self.points.dummies[rows], weights)
        if values is not None:
            dense = [None, *(each[rows] for each in values)]
            sums = absorbed.sums(len(dense)).add(dummies, dense, weights).total()
            return absorbed.project(cross_products(dense, len(used), weights), sums)[1:, 1:]
        columns = Sparse.of(self.system.layout, self.points[rows])
        sets = sparse_dummies(dummies, absorbed.set_sizes)
        *sums, products = together(lambda each: each.cross(columns, weights), [*sets, columns])
        return absorbed.project(products, sums)


def is_sparse(solution: Solution) -> bool:
    """Say whether the columns are better summed by level than written out as q."""
    dummies = len(solution.kept) - len(solution.system.layout.dense)
    return dummies > _WIDE and solution.amplification < _SPARSE_ENOUGH


def held(chunk: Chunk, rows: Indices | slice) -> tuple[list[Points], list[Vector]]:
    """Return some of a chunk's rows with their weights, as lists that a pass adds up."""
    points = chunk.points[rows]
    points = replace(points, products=points.products.copied())
    weights = np.ones(points.size) if chunk.weights is None else chunk.weights[rows]
    return [points], [weights]


def _all_rows(way: Way, clusters: Levels, chunk: Chunk) -> Sums:
    return Sums((*held(chunk, slice(None)), [cluster_labels(chunk, way).among(clusters)]))
