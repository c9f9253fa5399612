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

FREE, NEXT, FIXED, FIXED_COUNT, FIXED_RANK = range(5)
"""A node of the search: its free terms, the one to drop next, and the fixed terms' bits, number and rank."""
TERM, COLUMN, RANK = range(3)
"""For each of a node's free terms: which it is, its first column, and the rank of the free terms before it."""


@subroutine
def _rotate(source: Matrix, top: int, bottom: int, picks: Indices, target: Matrix, ranks: Indices) -> None:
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
def _held_out_error(training: Matrix, held: Matrix, picks: Indices, work: Matrix, ranks: Indices) -> float:
    """Return the squared error of a subset in all folds, each with a factor of its own and one of the other folds."""
    total, y, weights = 0.0, len(picks) - 1, work[len(work) - 1]
    for fold in range(len(training)):
        _rotate(training[fold], 0, training.shape[1] - 1, picks, work, ranks)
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
def _append(picks: Indices, count: int, start: int, stop: int) -> int:
    for column in range(start, stop):
        picks[count + column - start] = column
    return count + stop - start


@kernel(writes="target ranks")
def rearrange(factors: Matrix, picks: Indices, target: Matrix, ranks: Indices) -> None:
    """Make a factor of the same columns of each of several."""
    for k in range(len(factors)):
        _rotate(factors[k], 0, factors.shape[1] - 1, picks, target[k], ranks)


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
                count = _append(picks, count, starts[t], starts[t + 1])
        picks[count] = y
        if len(held):
            scores[k] = max(floor, _held_out_error(factors, held, picks[: count + 1], work, ranks))
        else:
            _rotate(factors[0], 0, factors.shape[1] - 1, picks[: count + 1], work, ranks)
            scores[k] = max(floor, work[ranks[count], count] ** 2) * growth[ranks[count]]


@kernel(writes="factors nodes terms work room best subsets")
def branch(
    factors: Matrix,
    nodes: Indices,
    terms: Indices,
    depth: int,
    budget: int,
    training: Matrix,
    held: Matrix,
    starts: Indices,
    needs: Indices,
    least: Indices,
    growth: Vector,
    floor: float,
    work: Matrix,
    room: Indices,
    best: Vector,
    subsets: Indices,
) -> int:
    """Go on with the search for the best subset of each size, for `budget` nodes. Return the depth, or at the end -1.

    This is Gatu and Kontoghiorghes' dropping-columns tree. A node has fixed terms and a factor of free ones, net of
    those. It scores the fixed terms with each leading run of the free ones, and its child j fixes the first j and
    drops the next, so that every subset is scored once. No subset fits better than all of a node's terms, and t more
    terms add at least `least[t]` to the rank, so a child is skipped if that cannot improve on the `best` of any size.
    """
    picks, ranks = room[0], room[1]
    while depth >= 0 and budget > 0:
        factor, node, own = factors[depth], nodes[depth], terms[depth]
        free, y = node[FREE], own[COLUMN, node[FREE]]
        bottom = own[RANK, free] + 1
        if node[NEXT] == free:  # on arrival
            subset, squares, row = node[FIXED], 0.0, bottom
            for j in range(free):
                subset |= 1 << own[TERM, j]
            for j in range(free, 0, -1):
                while row > own[RANK, j]:
                    row -= 1
                    squares += factor[row, y] ** 2
                score, size = max(floor, squares) * growth[node[FIXED_RANK] + row], node[FIXED_COUNT] + j
                if score < best[size] and _needed(subset, needs) & ~subset == 0:
                    if len(held):
                        count = 0
                        for t in range(len(needs)):
                            if subset >> t & 1:
                                count = _append(picks, count, starts[t], starts[t + 1])
                        picks[count] = starts[len(needs)]
                        score = max(floor, _held_out_error(training, held, picks[: count + 1], work, ranks))
                    if score < best[size]:
                        best[size], subsets[size] = score, subset
                subset &= ~(1 << own[TERM, j - 1])
            node[NEXT], budget = free - 1, budget - 1
        node[NEXT] -= 1
        j = node[NEXT]
        if j < 0:
            depth -= 1
            continue
        squares, size, rank = (
            max(floor, factor[bottom - 1, y] ** 2),
            node[FIXED_COUNT] + j,
            node[FIXED_RANK] + own[RANK, j],
        )
        promising = False
        for more in range(1, free - j):
            if squares * growth[rank + least[more]] < best[size + more]:
                promising = True
                break
        if not promising:
            continue
        fixed, dropped = node[FIXED], 1 << own[TERM, j]
        for t in range(j):
            fixed |= 1 << own[TERM, t]
        if _needed(fixed, needs) & dropped:
            continue
        child, left, count = terms[depth + 1], 0, 0
        for t in range(j + 1, free):
            if not needs[own[TERM, t]] & dropped:
                child[TERM, left], child[COLUMN, left] = own[TERM, t], count
                left, count = left + 1, _append(picks, count, own[COLUMN, t], own[COLUMN, t + 1])
        child[COLUMN, left], picks[count] = count, y
        _rotate(factor, own[RANK, j], bottom, picks[: count + 1], factors[depth + 1], ranks)
        for t in range(left + 1):
            child[RANK, t] = ranks[child[COLUMN, t]]
        depth += 1
        nodes[depth, FREE], nodes[depth, NEXT], nodes[depth, FIXED] = left, left, fixed
        nodes[depth, FIXED_COUNT], nodes[depth, FIXED_RANK] = size, rank
    return depth


@subroutine
def _needed(subset: int, needs: Indices) -> int:
    needed = 0
    for t in range(len(needs)):
        needed |= needs[t] if subset >> t & 1 else 0
    return needed
