"""The scores' sums within groups of rows, which merge across batches."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from betahat.estimate.scoring import Chunk
from betahat.inference.sandwich.outer import located
from betahat.inference.sandwich.scores import Scores
from betahat.linalg.arrays import Codes, Matrix, Vector
from betahat.linalg.columns import aligned
from betahat.linalg.jit import kernel
from betahat.linalg.vectors import pointer_to, prefetch
from betahat.sources.labels import Combinations, Labels, Levels, combine, stacked

_LOOSE = 1 << 21  # sums that may pile up before those of the same group are merged


class Groups(NamedTuple):
    """For each level a row of `sums`: Σ w e q, then Σ w |q|² and Σ w."""

    levels: Levels
    sums: Matrix

    @property
    def scores(self) -> Matrix:
        """A contiguous row for each coordinate."""
        return np.ascontiguousarray(self.sums[:, :-2].T)

    @property
    def leverage(self) -> Vector:
        return self.sums[:, -2]

    @property
    def weight(self) -> Vector:
        return self.sums[:, -1]

    def coarsened(self, columns: Sequence[int]) -> "Groups":
        """Return the sums by only some of the columns that make up the levels."""
        if not isinstance(self.levels, Combinations) or len(columns) == len(self.levels.parts):
            return self
        return _summed(combine([self.levels.parts[k] for k in columns]).used(), [self.sums])


@dataclass(frozen=True, slots=True, eq=False)
class Tally:
    """Runs of groups, among which a level may repeat, or have no rows."""

    runs: tuple[Groups, ...]

    @staticmethod
    def of(scores: Scores, chunk: Chunk, labels: Labels) -> "Tally":
        table, done = None, 0
        for piece in chunk.split(scores.width):
            q, e = scores(piece)
            table = aligned(len(labels.levels), len(q) + 2) if table is None else table
            weights = e[:0] if piece.weights is None else piece.weights
            _add_scores(labels.codes[done : done + piece.size], *located(q), e, weights, table)
            done += piece.size
        assert table is not None
        return Tally((Groups(labels.levels, table),))

    def __add__(self, later: "Tally") -> "Tally":
        first, *others = self.runs + later.runs
        if len(others) == 1 and others[0].levels is first.levels:
            return Tally((Groups(first.levels, first.sums + others[0].sums),))
        both = Tally((first, *others))
        return Tally((both.total(),)) if sum(run.sums.size for run in others) > max(_LOOSE, first.sums.size) else both

    def total(self) -> Groups:
        """Return each group that has rows, once."""
        found = self.runs[0]
        if len(self.runs) > 1:
            labels = stacked([Labels(np.arange(len(run.levels), dtype=np.int32), run.levels) for run in self.runs])
            found = _summed(labels, [run.sums for run in self.runs])
        present = np.flatnonzero(found.weight)
        return found if len(present) == len(found.sums) else Groups(found.levels.take(present), found.sums[present])


def _summed(labels: Labels, parts: Sequence[Matrix]) -> Groups:
    table, done = np.zeros((len(labels.levels), parts[0].shape[1])), 0
    for part in parts:
        _add_rows(labels.codes[done : done + len(part)], part, table)
        done += len(part)
    return Groups(labels.levels, table)


@kernel(writes="table")
def _add_rows(codes: Codes, rows: Matrix, table: Matrix) -> None:
    for r in range(len(codes)):
        for j in range(rows.shape[1]):
            table[np.uint64(codes[r]), j] += rows[r, j]


@kernel(writes="table")
def _add_scores(codes: Codes, address: int, stride: int, e: Vector, weights: Vector, table: Matrix) -> None:
    q, size = pointer_to(address, np.float64), table.shape[1] - 2
    for r in range(len(codes)):
        later = np.int64(table.ctypes.data) + 8 * (size + 2) * codes[np.uint64(min(r + 16, len(codes) - 1))]
        prefetch(later)
        prefetch(later + 8 * size + 8)
        group, weight, squares = np.uint64(codes[r]), weights[r] if len(weights) else 1.0, 0.0
        by = weight * e[r]
        for j in range(size):
            value = q[j * stride + r]
            table[group, j] += by * value
            squares += value * value
        table[group, np.uint64(size)] += weight * squares
        table[group, np.uint64(size + 1)] += weight
