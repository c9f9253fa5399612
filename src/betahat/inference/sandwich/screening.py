"""Clearing clusters cheaply: if a few rows outside some of them identify every direction, none of them is lone."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from betahat.absorb.sampling import RowChoice, SampleDummies, drawn
from betahat.caching import cached_property
from betahat.estimate.scoring import Chunk
from betahat.estimate.solution import Solution
from betahat.estimate.system import System
from betahat.frozen import frozen
from betahat.inference.sandwich.clustered_rows import ClusteredRows, held
from betahat.linalg.arrays import Codes, Indices, Mask, Matrix, Vector
from betahat.linalg.products import matmul
from betahat.sources.base import Sums
from betahat.sources.labels import Labels, Levels
from betahat.sources.memory import Slice

_COMPARISONS, _PER_COEFFICIENT = 400, 50
_MOST_COEFFICIENTS = 200  # past which the sample's cross-products cost as much as a fit's
_LARGEST = 5_000  # rows that a sample may have, even if they are over an eighth of all
_NOTHING_LEFT = 1e-9  # of the squares of q, which over all rows are 1
_TOLERANCE = 1e-10  # of its length, which leaves a residual's error under the above in any sample


@frozen
class Sampler:
    """Takes from each batch the rows of a sample, and all those of some clusters."""

    choice: RowChoice
    whole: tuple[Levels, Mask] | None = None

    @staticmethod
    def of(
        system: System, coefficients: int, scale: int = 1, whole: tuple[Levels, Mask] | None = None
    ) -> "Sampler | None":
        """Return None if a sample would save nothing."""
        rows = system.moments.sample.used
        if not 0 < coefficients <= _MOST_COEFFICIENTS:
            return None
        choice = system.absorbed.choose_rows(rows, _COMPARISONS + _PER_COEFFICIENT * coefficients, scale)
        return Sampler(choice, whole) if choice.size <= max(_LARGEST, rows / 8) else None

    def __call__(self, chunk: Chunk, clusters: Sequence[Labels]) -> Sums:
        """Return a batch's part of a `Sample`."""
        rows = self.choice(chunk.points.dummies, chunk.size)
        if self.whole and self.whole[1].any():
            levels, wanted = self.whole
            rows = np.union1d(rows, drawn(clusters[0].among(levels), wanted.astype(np.float64)))
        # A file's batch has levels of its own. Kept whole, those of all the batches would grow with the rows.
        is_shared = isinstance(chunk.rows.batch, Slice)
        return Sums((*held(chunk, rows), *(each[rows] if is_shared else each[rows].used() for each in clusters)))


@frozen
class Sample:
    """What a `Sampler` took, for some ways of clustering. Nothing is done with it until it is asked."""

    system: System
    found: Sums
    ways: Sequence[Levels]

    @cached_property
    def _rows(self) -> tuple[list[ClusteredRows], SampleDummies]:
        parts, weights, *labels = self.found
        codes = [each.among(levels) for each, levels in zip(labels, self.ways, strict=True)]
        rows = ClusteredRows.joined(self.system, parts, weights, codes[0])
        kept, dummies = self.system.absorbed.in_sample(rows.points.dummies, rows.points.size)
        points, weights = rows.points[kept], rows.weights[kept]
        return [ClusteredRows(self.system, points, weights, each[kept]) for each in codes], dummies

    def screen(self, solution: Solution, way: int) -> "Screen":
        """Return the rows that are not alone in a level, for one solution and one of the ways."""
        ways, dummies = self._rows
        return Screen(ways[way].coordinates(solution).T, dummies, ways[way].weights, ways[way].clusters)


class Screen(NamedTuple):
    """A sample's rows."""

    q: Matrix
    dummies: SampleDummies
    weights: Vector
    clusters: Codes

    def identifies(self, without: Indices, directions: Matrix | None = None) -> bool:
        """Say whether the rows outside some clusters surely identify every direction, or some orthonormal ones."""
        rows = np.flatnonzero(np.bincount(without, minlength=self.clusters.max(initial=0) + 1)[self.clusters] == 0)
        q = self.q if directions is None else matmul(self.q, directions.T)
        if not q.shape[1] or len(rows) < q.shape[1]:
            return not q.shape[1]
        root = np.sqrt(self.weights.take(rows).min())  # any weights leave at least as much as their least
        left = self.dummies.residuals(rows, root * q, _TOLERANCE)
        return left is not None and bool(np.linalg.eigvalsh(matmul(left.T, left))[0] > _NOTHING_LEFT)
