"""The scores' sums within groups of rows, which merge across batches."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from betahat.estimate.scoring import Chunk
from betahat.inference.sandwich.outer import located
from betahat.inference.sandwich.scores import Scores
from betahat.linalg.arrays import Codes, Matrix, Vector
from betahat.linalg.columns import BLOCK, aligned, read
from betahat.linalg.jit import kernel
from betahat.linalg.vectors import fma, gather_quad, load_quad, pointer_to, prefetch, store
from betahat.sources.labels import Combinations, Labels, Levels, combine, stacked

_LOOSE = 1 << 21  # sums that may pile up before those of the same group are merged


class ClusterScores(NamedTuple):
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

    def coarsened(self, columns: Sequence[int]) -> "ClusterScores":
        """Return the sums by only some of the columns that make up the levels."""
        if not isinstance(self.levels, Combinations) or len(columns) == len(self.levels.parts):
            return self
        return _summed(combine([self.levels.parts[k] for k in columns]).used(), [self.sums])


@dataclass(frozen=True, slots=True, eq=False)
class ScoreRuns:
    """Runs of groups, among which a level may repeat, or have no rows."""

    runs: tuple[ClusterScores, ...]

    @staticmethod
    def of(scores: Scores, chunk: Chunk, labels: Labels) -> "ScoreRuns":
        size, done = scores.count + 2, 0
        width = -(-size // 4) * 4  # whole registers
        table, blocks = aligned(len(labels.levels), width), aligned(width, BLOCK)
        for piece in chunk.split(scores.width):
            q, e = scores(piece)
            weights = e[:0] if piece.weights is None else piece.weights
            _add_scores(labels.codes[done : done + piece.size], *located(q), len(q), e, weights, blocks, table)
            done += piece.size
        return ScoreRuns((ClusterScores(labels.levels, np.ascontiguousarray(table[:, :size])),))

    def __add__(self, later: "ScoreRuns") -> "ScoreRuns":
        first, *others = self.runs + later.runs
        if len(others) == 1 and others[0].levels is first.levels:
            return ScoreRuns((ClusterScores(first.levels, first.sums + others[0].sums),))
        both = ScoreRuns((first, *others))
        return (
            ScoreRuns((both.total(),)) if sum(run.sums.size for run in others) > max(_LOOSE, first.sums.size) else both
        )

    def total(self) -> ClusterScores:
        """Return each group that has rows, once."""
        found = self.runs[0]
        if len(self.runs) > 1:
            labels = stacked([Labels(np.arange(len(run.levels), dtype=np.int32), run.levels) for run in self.runs])
            found = _summed(labels, [run.sums for run in self.runs])
        present = np.flatnonzero(found.weight)
        return (
            found if len(present) == len(found.sums) else ClusterScores(found.levels.take(present), found.sums[present])
        )


def _summed(labels: Labels, parts: Sequence[Matrix]) -> ClusterScores:
    table, done = np.zeros((len(labels.levels), parts[0].shape[1])), 0
    for part in parts:
        _add_rows(labels.codes[done : done + len(part)], part, table)
        done += len(part)
    return ClusterScores(labels.levels, table)


@kernel(writes="table")
def _add_rows(codes: Codes, rows: Matrix, table: Matrix) -> None:
    for r in range(len(codes)):
        for j in range(rows.shape[1]):
            table[np.uint64(codes[r]), j] += rows[r, j]


@kernel(writes="blocks table")
def _add_scores(
    codes: Codes, address: int, stride: int, count: int, e: Vector, weights: Vector, blocks: Matrix, table: Matrix
) -> None:
    """Work out a block of the terms column by column, and then add each row's to its group, four at a time."""
    width, squares, weight = table.shape[1], blocks[count], blocks[count + 1]
    for start in range(0, len(codes), BLOCK):
        by = e[start : start + BLOCK]
        read(int(np.int64(weights.ctypes.data)) if len(weights) else 0, 1.0, start, len(by), weight)
        read(0, 0.0, 0, 0, squares)
        for j in range(count):
            q, block = pointer_to(address + 8 * (j * stride + start), np.float64), blocks[j]
            for r in range(len(by)):
                weighted = weight[r] * q[r]
                block[r], squares[r] = weighted * by[r], squares[r] + weighted * q[r]
        for r in range(len(by)):
            line = codes[np.uint64(start + r)] * width
            later = np.int64(table.ctypes.data) + 8 * width * codes[np.uint64(min(start + r + 24, len(codes) - 1))]
            for j in range(0, width, 4):
                prefetch(later + 8 * j)
                terms = gather_quad(blocks, j * BLOCK + r, BLOCK)
                store(table, line + j, fma(terms, 1.0, load_quad(table, line + j, 0)))
