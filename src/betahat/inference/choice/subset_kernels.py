"""Kernels that score subsets of columns from a triangular factor, by Givens rotations.

A *factor* is a matrix R with R'R the cross-products of some columns and, last, the response. One further row holds
each column's tolerance: what is left of a column counts as zero if it is no longer than that. Any of the columns, in
any order, are rotated to a triangle again without squaring anything, and the response's entries below the first r rows
are then the residual of the regression on the columns that fill those rows.

A subset's *score* is its RSS times `growth[rank]`, which orders subsets as AIC or BIC does, or else its squared error
in cross-validation.
"""

import math

import numpy as np

from betahat.linalg.arrays import Indices, Matrix, Vector
from betahat.linalg.jit import kernel, subroutine


@subroutine
def rotate(source: Matrix, top: int, bottom: int, picks: Indices, target: Matrix, ranks: Indices) -> None:
    """Make a factor of some rows and columns of another. `ranks[c]` becomes the rank of the first c columns."""
    count, height, last = len(picks), bottom - top, len(target) - 1
    for i in range(height):
        for c in range(count):
            target[i, c] = source[np.uint64(top + i), np.uint64(picks[c])]
    for c in range(count):
        target[last, c] = source[len(source) - 1, picks[c]]
    rank = 0
    for c in range(count):
        ranks[c] = rank
        pivot = target[rank, c:count]
        for i in range(rank + 1, height):
            if target[np.uint64(i), c] != 0.0:
                row = target[i, c:count]
                length = math.sqrt(pivot[0] * pivot[0] + row[0] * row[0])
                cosine, sine = (pivot[0] / length, row[0] / length) if length > 0.0 else (1.0, 0.0)
                for k in range(count - c):
                    a, b = pivot[k], row[k]
                    pivot[k], row[k] = cosine * a + sine * b, cosine * b - sine * a
                row[0] = 0.0
        if c < count - 1:
            if rank < height - 1 and abs(pivot[0]) > target[last, c]:
                rank += 1
            else:
                pivot[0] = 0.0


@subroutine
def held_out_error(training: Matrix, held: Matrix, picks: Indices, work: Matrix, ranks: Indices) -> float:
    """Return the squared error of a subset in all folds, each with a factor of its own and one of the other folds."""
    total, y, weights = 0.0, len(picks) - 1, work[len(work) - 1]
    for fold in range(len(training)):
        rotate(training[fold], 0, training.shape[1] - 1, picks, work, ranks)
        weights[y] = 1.0
        for c in range(y - 1, -1, -1):
            weight = 0.0
            if ranks[c + 1] > ranks[c]:
                for k in range(c + 1, y + 1):
                    weight -= work[ranks[c], np.uint64(k)] * weights[np.uint64(k)]
                weight /= work[ranks[c], c]
            weights[c] = weight
        for i in range(held.shape[1]):
            error = 0.0
            for c in range(y + 1):
                error += held[fold, i, np.uint64(picks[c])] * weights[c]
            total += error * error
    return total


@subroutine
def append(picks: Indices, count: int, start: int, stop: int) -> int:
    """Put a range of columns after the first `count` picks, and return how many there now are."""
    for column in range(start, stop):
        picks[count + column - start] = column
    return count + stop - start


@kernel(writes="target ranks")
def rearrange(factors: Matrix, picks: Indices, target: Matrix, ranks: Indices) -> None:
    """Make a factor of the same columns of each of several."""
    for k in range(len(factors)):
        rotate(factors[k], 0, factors.shape[1] - 1, picks, target[k], ranks)


@kernel(writes="work room scores")
def score_moves(
    factors: Matrix,
    held: Matrix,
    starts: Indices,
    size: int,
    moves: Indices,
    growth: Vector,
    floor: float,
    work: Matrix,
    room: Indices,
    scores: Vector,
) -> None:
    """Score the first `size` terms with each of `moves` taken out or put in; -1 is no move.

    Term t has the columns from `starts[t]` to `starts[t + 1]`. With no `held` factors there is one of all the rows.
    """
    picks, ranks, y = room[0], room[1], starts[len(starts) - 1]
    for k in range(len(moves)):
        move, count = moves[k], 0
        for t in range(len(starts) - 1):
            if (t < size) != (t == move):
                count = append(picks, count, starts[t], starts[t + 1])
        picks[count] = y
        if len(held):
            scores[k] = max(floor, held_out_error(factors, held, picks[: count + 1], work, ranks))
        else:
            rotate(factors[0], 0, factors.shape[1] - 1, picks[: count + 1], work, ranks)
            scores[k] = max(floor, work[ranks[count], count] ** 2) * growth[ranks[count]]
