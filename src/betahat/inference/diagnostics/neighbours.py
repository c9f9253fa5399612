"""The sums over neighbouring rows that the tests of serial correlation need: a `NeighbourSums` of V = [Q u]."""

from dataclasses import dataclass, replace
from functools import reduce
from operator import add

import numpy as np

from betahat.absorb.dummies import Dummies
from betahat.estimate.absorbed import Absorbed
from betahat.estimate.by_level import ByLevel, into_coordinates
from betahat.estimate.combination import Combination
from betahat.estimate.scoring import Chunk, coordinates
from betahat.estimate.solution import Solution
from betahat.estimate.sparse import Sparse
from betahat.inference.diagnostics.influence import Residuals
from betahat.inference.diagnostics.serial import EXACT_ROWS, NeighbourSums
from betahat.linalg.arrays import Matrix, Vector
from betahat.linalg.doubledouble import DoubleDouble
from betahat.sources.base import Sums


@dataclass(frozen=True, eq=False)
class Neighbours:
    """Sums a chunk's run. With many dummies, they are summed by level and turned into Q only at the end."""

    residuals: Residuals
    coordinates: Combination | None
    """None if only u is wanted."""
    absorbed: Absorbed
    edge: int
    by_level: ByLevel | None
    """None if Q is written out."""

    @staticmethod
    def of(solution: Solution, testable: bool) -> "Neighbours":
        """Prepare the sums. If there is to be no test, only the residuals are needed."""
        edge, system = EXACT_ROWS if solution.nobs <= EXACT_ROWS else 2, solution.system
        if not testable:
            return Neighbours(Residuals.of(solution), None, Absorbed(), edge, None)
        width = len(solution.kept) + sum(system.absorbed.set_sizes)
        plain = not any(each.slopes for each in system.absorbed.variables)
        # Differences double the tables' parts.
        by_level = ByLevel.of(solution, width // 2) if edge == 2 and plain else None
        return Neighbours(Residuals.of(solution), coordinates(solution), system.absorbed, edge, by_level)

    def __call__(self, chunk: Chunk, u: Vector, q: Matrix | None = None) -> Sums:
        """Give the chunk's coordinates q if they are at hand."""
        if self.by_level:
            head, tail = (self._values(chunk, u, rows) for rows in (range(chunk.size)[:2], range(chunk.size)[-2:]))
            # The ends give the sums across chunks.
            ends = NeighbourSums(np.zeros((len(head) + 1,) * 2), head, tail, self.edge)
            return Sums((ends, *_sums(self.by_level(chunk), chunk.weights, u)))
        pieces = chunk.split(len(self.coordinates.dense)) if self.coordinates and q is None else [chunk]
        spans = (range(each.span.start - chunk.span.start, each.span.stop - chunk.span.start) for each in pieces)
        return Sums([reduce(add, (NeighbourSums.of(self._values(chunk, u, rows, q), self.edge) for rows in spans))])

    def run(self, total: Sums, solution: Solution) -> NeighbourSums:
        """Return the run of all rows, from the sum of this over their chunks."""
        run, *by_level = total
        if not by_level:
            return run  # type: ignore[no-any-return]
        (steps, next_steps, lagged, lag_squares), weights = by_level, self._weights(solution)
        sums, size = run.sums.copy(), len(weights)
        sums[:size, :size] += (weights @ (weights @ steps).T).high
        sums[:size, size] += (weights @ lagged).high[:, 0]
        sums[size, :2] += lag_squares, (weights[:-1] @ next_steps * weights[:-1] @ np.ones(len(steps))).high.sum()
        return replace(run, sums=sums)  # type: ignore[no-any-return]

    def _values(self, chunk: Chunk, u: Vector, rows: range, q: Matrix | None = None) -> Matrix:
        """Return V' for some of a chunk's rows."""
        piece = replace(chunk, span=slice(chunk.span.start + rows.start, chunk.span.start + rows.stop))
        parts = [self.coordinates(piece.points) if q is None else q] if self.coordinates else []
        if self.absorbed:
            parts += _among_effects(self.absorbed, piece.points.dummies)
        return np.vstack([*(self.residuals.weighted(piece, part) for part in parts), u[rows.start : rows.stop]])

    def _weights(self, solution: Solution) -> DoubleDouble:
        """Return the matrix that turns the columns of `by_level`, and then u, into V."""
        weights = into_coordinates(solution)
        if self.absorbed:
            own = np.pad(_by_dummy(self.absorbed), [(0, 0), (len(solution.system.raw), 0)])
            weights = DoubleDouble.concatenate([weights, DoubleDouble.of(own)])
        weights = weights.each(lambda part: np.pad(part, (0, 1)))
        weights[-1, -1] = 1.0
        return weights


def _sums(columns: Sparse, weights: Vector | None, u: Vector) -> Sums:
    """Return the sums of a run with other columns in place of Q, and whole matrices in place of its traces."""
    last = Sparse.dense([u], len(u))
    columns = (columns if weights is None else columns.times(np.sqrt(weights))).beside(last)
    steps, lagged = columns.steps(), columns[1:].cross(last[:-1])
    return Sums((steps.cross(steps), steps[:-1].cross(steps[1:]), lagged, np.einsum("i,i", u[:-1], u[:-1])))


def _among_effects(absorbed: Absorbed, rows: Dummies) -> list[Matrix]:
    """Return the rows' coordinates in the space of the fixed effects."""
    found = absorbed.coordinates(rows)
    return [found.written_out().T, found.dense.T]


def _by_dummy(absorbed: Absorbed) -> Matrix:
    """Return each level's share of those coordinates. They are linear, so one factor at a time leaves its level 0."""
    shares = []
    for k, size in enumerate(absorbed.sizes):
        codes = [np.arange(size, dtype=np.int32) * np.int32(k == other) for other in range(len(absorbed.sizes))]
        found = np.vstack(_among_effects(absorbed, Dummies.plain(codes)))
        shares.append(found - found[:, :1] if k else found)
    return np.hstack(shares)
