"""Exact best subsets by branch and bound, on Gatu and Kontoghiorghes' dropping-columns tree.

A node has fixed terms, and a factor (see `subset_kernels`) of its free ones net of those. It scores the fixed terms
with each leading run of the free ones. Its child j fixes the first j and drops the next, so each subset comes up once.

A child is skipped if none of its subsets can beat the best of that size. Each has at least the node's RSS, and more:
with coefficients b and V = (X'X)⁻¹, dropping the columns D adds b_D' (V_DD)⁻¹ b_D. If gⱼ sums the absolute
correlations in row j of V, then diag(gⱼVⱼⱼ) - V is diagonally dominant once scaled, so V is no larger than that
diagonal, and the loss is at least Σ bⱼ² / gⱼVⱼⱼ over D.
"""

import math

import numpy as np

from betahat.inference.choice.subset_kernels import append, held_out_error, rotate
from betahat.linalg.arrays import Indices, Matrix, Vector
from betahat.linalg.jit import kernel, reordered, subroutine

FREE, NEXT, FIXED, FIXED_COUNT, FIXED_RANK = range(5)
"""A node: the number of its free terms, the last one dropped, and the fixed terms' bits, number and rank."""
TERM, COLUMN, RANK = range(3)
"""For each of a node's free terms: which it is, its first column, and the rank of the free terms before it."""

_WORTH_STUDYING = 6  # free terms, below which a node's subsets are scored sooner than V is found
_WORTH_SORTING = 12


@kernel(writes="factors nodes terms losses work room best subsets")
def branch(
    factors: Matrix,
    nodes: Indices,
    terms: Indices,
    losses: Matrix,
    depth: int,
    budget: int,
    training: Matrix,
    held: Matrix,
    starts: Indices,
    needs: Indices,
    least: Indices,
    growth: Vector,
    floor: float,
    overall: bool,
    work: Matrix,
    room: Indices,
    best: Vector,
    subsets: Indices,
) -> int:
    """Go on for `budget` nodes, improving the `best` score of each size. Return the depth reached, or at the end -1.

    The first four arrays have an entry for each depth. Sets of terms, such as those that each `needs`, are bits.
    Any t terms add at least `least[t]` to the rank. If only the `overall` best is wanted, all sizes share one entry.
    """
    picks, ranks, by_size = room[0], room[1], int(not overall)
    while depth >= 0 and budget > 0:
        factor, node, own, loss = factors[depth], nodes[depth], terms[depth], losses[depth, 0]
        free = node[FREE]
        y, bottom = own[COLUMN, free], own[RANK, free] + 1
        if node[NEXT] == free:  # on arrival
            for d in range(free + 1):
                loss[d] = 0.0
            if free >= _WORTH_STUDYING and bottom == y + 1:
                _study(factor, own, free, work, loss, losses[depth, 1])
                if free >= _WORTH_SORTING:
                    _sort(factor, own, free, losses[depth, 1], terms[depth + 1], work, room)
            subset, squares, row = node[FIXED] | _bits(own, free), 0.0, bottom
            for j in range(free, 0, -1):
                while row > own[RANK, j]:
                    row -= 1
                    squares += factor[row, y] ** 2
                score, size = max(floor, squares) * growth[node[FIXED_RANK] + row], (node[FIXED_COUNT] + j) * by_size
                if score < best[size] and _needed(subset, needs) & ~subset == 0:
                    if len(held):
                        chosen = picks[: _columns(subset, starts, picks)]
                        score = max(floor, held_out_error(training, held, chosen, work, ranks))
                    if score < best[size]:
                        best[size], subsets[size] = score, subset
                subset &= ~(1 << own[TERM, j - 1])
            node[NEXT], budget = free - 1, budget - 1
        j = node[NEXT] = node[NEXT] - 1
        if j < 0:
            depth -= 1
            continue
        size, rank, promising = node[FIXED_COUNT] + j, node[FIXED_RANK] + own[RANK, j], False
        for more in range(1, free - j):
            squares = max(floor, factor[bottom - 1, y] ** 2 + loss[free - j - more])
            if squares * growth[rank + least[more]] < best[(size + more) * by_size]:
                promising = True
                break
        if not promising:
            continue
        fixed, dropped = node[FIXED] | _bits(own, j), 1 << own[TERM, j]
        if _needed(fixed, needs) & dropped:
            continue
        child, left, count = terms[depth + 1], 0, 0
        for t in range(j + 1, free):
            if not needs[own[TERM, t]] & dropped:
                child[TERM, left], child[COLUMN, left] = own[TERM, t], count
                left, count = left + 1, append(picks, count, own[COLUMN, t], own[COLUMN, t + 1])
        child[COLUMN, left], picks[count] = count, y
        rotate(factor, own[RANK, j], bottom, picks[: count + 1], factors[depth + 1], ranks)
        for t in range(left + 1):
            child[RANK, t] = ranks[child[COLUMN, t]]
        depth += 1
        nodes[depth, FREE], nodes[depth, NEXT], nodes[depth, FIXED] = left, left, fixed
        nodes[depth, FIXED_COUNT], nodes[depth, FIXED_RANK] = size, rank
    return depth


@subroutine
def _study(factor: Matrix, own: Indices, free: int, work: Matrix, loss: Vector, importance: Vector) -> None:
    """For a factor of full rank, find the least `loss` from dropping d terms, and each term's Σ bⱼ² / Vⱼⱼ."""
    size = own[COLUMN, free]
    estimates, sums = work[size], work[size + 1]
    for i in range(size - 1, -1, -1):  # the rows of R⁻¹
        row, estimate, scale = work[i, :size], factor[i, size], 1.0 / factor[i, i]
        for k in range(size):
            row[k] = 0.0
        row[i], sums[i] = scale, 1.0
        for j in range(i + 1, size):
            estimate -= factor[i, np.uint64(j)] * estimates[np.uint64(j)]
            by, later, mine = factor[i, np.uint64(j)] * scale, work[j, j:size], row[j:]
            for k in range(size - j):
                mine[k] -= by * later[k]
        estimates[i] = estimate * scale
    for i in range(size - 1, -1, -1):  # at unit length, their products are the correlations
        row = work[i, i:size]
        scale = 1.0 / math.sqrt(_dot(row, row))
        estimates[i] *= scale
        for k in range(size - i):
            row[k] *= scale
        for j in range(i + 1, size):
            correlation = abs(_dot(work[i, j:size], work[j, j:size]))
            sums[i] += correlation
            sums[np.uint64(j)] += correlation
    for t in range(free):
        least, importance[t], k = 0.0, 0.0, t + 1
        for c in range(own[COLUMN, t], own[COLUMN, t + 1]):
            importance[t] += estimates[c] ** 2
            least += estimates[c] ** 2 / sums[c]
        while k > 1 and loss[k - 1] > least:
            loss[k], k = loss[k - 1], k - 1
        loss[k] = least
    for d in range(free):
        loss[d + 1] += loss[d]


@reordered
def _dot(a: Vector, b: Vector) -> float:
    total = 0.0
    for k in range(len(a)):
        total += a[k] * b[k]
    return total


@subroutine
def _sort(
    factor: Matrix, own: Indices, free: int, importance: Vector, spare: Indices, work: Matrix, room: Indices
) -> None:
    """Put the most important terms first. The large branches are then those that lack them, and are cut soonest."""
    picks, ranks, count = room[0], room[1], 0
    for place in range(free):
        t = 0
        for other in range(free):
            t = other if importance[other] > importance[t] else t
        spare[TERM, place], spare[COLUMN, place], importance[t] = own[TERM, t], count, -1.0
        count = append(picks, count, own[COLUMN, t], own[COLUMN, t + 1])
    picks[count] = count
    rotate(factor, 0, count + 1, picks[: count + 1], work, ranks)
    for c in range(count + 1):
        factor[len(factor) - 1, c] = work[len(work) - 1, c]
        for i in range(count + 1):
            factor[c, i] = work[c, i]
    for t in range(free):
        own[TERM, t], own[COLUMN, t], own[RANK, t] = spare[TERM, t], spare[COLUMN, t], ranks[spare[COLUMN, t]]


@subroutine
def _bits(own: Indices, count: int) -> int:
    bits = 0
    for t in range(count):
        bits |= 1 << own[TERM, t]
    return bits


@subroutine
def _needed(subset: int, needs: Indices) -> int:
    needed = 0
    for t in range(len(needs)):
        needed |= needs[t] if subset >> t & 1 else 0
    return needed


@subroutine
def _columns(subset: int, starts: Indices, picks: Indices) -> int:
    """Pick a subset's columns and the response, and return their number."""
    count = 0
    for t in range(len(starts) - 1):
        if subset >> t & 1:
            count = append(picks, count, starts[t], starts[t + 1])
    picks[count] = starts[len(starts) - 1]
    return count + 1
