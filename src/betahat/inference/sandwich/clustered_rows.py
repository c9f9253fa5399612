"""The fitted rows or a sample of them, held with their clusters, so that the effects can be absorbed afresh."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from betahat.absorb.dummies import Dummies, end_to_end
from betahat.estimate.combination import Points
from betahat.estimate.passes import Passes
from betahat.estimate.scoring import Chunk
from betahat.estimate.sparse import Sparse
from betahat.estimate.system import System
from betahat.inference.sandwich.cluster_scores import Way
from betahat.inference.sandwich.scores import cluster_labels
from betahat.linalg.arrays import Codes, Indices, Mask, Matrix, Vector
from betahat.linalg.doubledouble import DoubleDouble
from betahat.sources.base import Sums
from betahat.sources.labels import Levels

_SPARE = 1_500  # rows of a sample, beyond four for each parameter
_HEAVIEST = 64  # levels of each effect to which a sample keeps, if it can


@dataclass(frozen=True)
class Sample:
    """A choice of few rows, among which the effects still leave much to compare."""

    step: int
    """Every such row is taken, which serves where a few levels of the largest effect have most of the rows."""
    whole: tuple[int, Mask] | None
    """So are all the rows of some levels of that effect, which serves where each has few."""
    within: Sequence[tuple[int, Mask]]
    """Effects, and the levels to which all this is confined: the fewer they are, the sooner they are absorbed."""

    @staticmethod
    def of(system: System, coefficients: int) -> "Sample | None":
        """Return None if it would be over an eighth of the rows."""
        absorbed, rows, whole = system.absorbed, float(system.moments.sample.used), None
        totals, levels = [each / each.sum() for each in absorbed.level_weights], absorbed.dense_width
        others = [f for f, each in enumerate(totals) if f != absorbed.largest and len(each) > _HEAVIEST]
        within = [
            (f, np.isin(np.arange(len(totals[f])), np.argpartition(-totals[f], _HEAVIEST)[:_HEAVIEST])) for f in others
        ]
        left = rows * np.prod([totals[f][mask].sum() for f, mask in within])
        if within and left > _SPARE and left * np.square(totals[absorbed.largest]).sum() > 8:  # rows to a level
            within.sort(key=lambda each: totals[each[0]][each[1]].sum())
            levels, rows = _HEAVIEST * len(totals), float(left)
        else:
            within = []
        step = max(1, int(rows) // (_SPARE + 4 * (coefficients + levels)))
        if totals:
            whole = absorbed.largest, np.arange(absorbed.sizes[absorbed.largest]) % step == step // 2
        return Sample(step, whole, within) if 8 * rows <= step * system.moments.sample.used else None

    def __call__(self, points: Points) -> Indices:
        """Return the rows chosen."""
        codes, rows = points.dummies.codes, np.arange(points.size)
        for f, levels in self.within:
            rows = rows[levels.take(codes[f] if len(rows) == points.size else codes[f][rows])]
        taken = np.zeros(len(rows), dtype=np.bool_)
        if self.whole:
            taken = self.whole[1].take(codes[self.whole[0]][rows] if self.within else codes[self.whole[0]])
        taken[:: self.step] = True
        return rows[taken]


@dataclass(frozen=True, eq=False)
class ClusteredRows:
    """Rows with their weights, and the index of each one's cluster."""

    system: System
    points: Points
    weights: Vector
    clusters: Codes

    @staticmethod
    def of(passes: Passes, way: Way, clusters: Levels, sample: Sample | None = None) -> "ClusteredRows":
        """Read all the rows, or a sample."""
        parts, weights, codes = passes.reduce(partial(_rows, way, clusters, sample))
        sizes = [part.size for part in parts]
        products = [end_to_end(each, sizes) for each in zip(*(part.products for part in parts), strict=True)]
        cells = [end_to_end(each, sizes) for each in zip(*(part.cells for part in parts), strict=True)]
        points = Points(sum(sizes), products, cells, Dummies.concatenate([part.dummies for part in parts]))
        return ClusteredRows(passes.system, points, np.concatenate(weights), np.concatenate(codes))

    def products(self, factors: Vector, values: Matrix | None = None) -> DoubleDouble:
        """Return cross-products less the effects, with each cluster's weights multiplied by its factor.

        They are those of the layout's columns, or else of each row of `values`.
        """
        weights = self.weights * factors[self.clusters]
        if not len(used := np.flatnonzero(weights)):
            return DoubleDouble.zeros((len(self.system.raw if values is None else values),) * 2)
        points, weights = self.points[used], weights[used]
        absorbed, dummies = self.system.absorbed.on(points.dummies, weights)
        if values is None:
            columns = Sparse.of(self.system.layout, points)
        else:
            columns = Sparse.dense([None, *values.take(used, axis=1)], len(used))
        sets = (
            Sparse.dummies(codes, size, x) for (codes, x), size in zip(dummies.sets, absorbed.set_sizes, strict=True)
        )
        found = absorbed.project(columns.cross(columns, weights), [each.cross(columns, weights) for each in sets])
        return found if values is None else found[1:, 1:]


def _rows(way: Way, clusters: Levels, sample: Sample | None, chunk: Chunk) -> Sums:
    rows = slice(None) if sample is None else sample(chunk.points)
    points = chunk.points[rows]
    weights = np.ones(points.size) if chunk.weights is None else chunk.weights[rows]
    return Sums(([points], [weights], [cluster_labels(chunk, way)[rows].among(clusters)]))
