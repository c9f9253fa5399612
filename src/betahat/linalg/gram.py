"""The cross-product kernel: X'WX to about 100 bits, in one pass over the columns.

Rows are taken a block at a time. The sum of aᵢbᵢ over a block cannot exceed |a||b|, so an accumulator that
starts from a bias of 2.25|a||b| is never halved or doubled by one product, which makes compensation cheap
(see `biased_multiply_add`). Taking the bias away again is exact, and so is adding up the lanes, since all of
them lie on one grid.
"""

from collections.abc import Sequence

import numpy as np

from betahat.linalg.arrays import Hashes, Indices, Matrix, Vector
from betahat.linalg.columns import BLOCK, Column, addresses, aligned, read, weigh
from betahat.linalg.compensated import add, biased_multiply_add, two_sum
from betahat.linalg.doubledouble import DoubleDouble
from betahat.linalg.jit import kernel, subroutine
from betahat.linalg.scan import stir
from betahat.linalg.vectors import (
    LANES,
    TILE_COLUMNS,
    TILE_LANES,
    TILE_ROWS,
    fill_across,
    fill_down,
    fma,
    load_across,
    load_down,
    load_run,
    minus,
    opaque,
    prefetch,
    square_root,
    store_sums,
)

_HIGH, _LOW, _WEIGHTED, _WEIGHTED_LOW = range(4)


_NO_HASHES = np.empty(0, dtype=np.uint64)


def cross_products(
    columns: Sequence[Column | None], rows: int, weights: Column | None = None, hashes: Hashes = _NO_HASHES
) -> DoubleDouble:
    """Return the symmetric matrix of Σ w a b over the rows, for every two columns a and b.

    Given `hashes`, this also does the work of `scan` while each block is at hand: it stirs the columns
    into them, and at a value that is not finite it gives up, with NaN first in the result.
    """
    size = len(columns)
    padded = size + TILE_COLUMNS - 1
    where = addresses([*columns, weights], rows)
    planes = 4 if weights is not None else 2 if DoubleDouble in map(type, columns) else 1
    result = np.zeros((2, size, size))
    blocks = aligned(planes * padded + 3, BLOCK)
    _cross_products(where, rows, blocks, np.zeros((2 * TILE_ROWS + 3, padded)), hashes, result)
    return DoubleDouble(result[0], result[1])


@kernel(writes="blocks work hashes total")
def _cross_products(where: Indices, rows: int, blocks: Matrix, work: Matrix, hashes: Hashes, total: Matrix) -> None:
    """`blocks` holds planes of one block for each column; `work` the norms and one strip of sums."""
    size, padded = len(where) - 1, work.shape[1]
    weighted = where[size, 0] != 0
    weights, spare = blocks[len(blocks) - 3 :], blocks[len(blocks) - 1]
    # Products are left·right: the right factor is a column, the left the same times the weights.
    left_plane, left_low_plane = (_WEIGHTED, _WEIGHTED_LOW) if weighted else (_HIGH, _LOW)
    right_norms, left_norms, has_low = 2 * TILE_ROWS, 2 * TILE_ROWS + 1, work[2 * TILE_ROWS + 2]
    for start in range(0, rows, BLOCK):
        count = min(BLOCK, rows - start)
        if len(hashes) and not stir(where, start, hashes[start : start + count]):
            total[0, 0, 0] = np.nan
            return
        if weighted:
            read(where[size, 0], 1.0, start, count, weights[0])
            read(where[size, 1], 0.0, start, count, weights[1])
        for j in range(size):
            read(where[j, 0], 1.0, start, count, blocks[j])
            if where[j, 1]:
                read(where[j, 1], 0.0, start, count, blocks[_LOW * padded + j])
                for tile_start in range(max(0, j - TILE_COLUMNS + 1), j + 1):
                    has_low[tile_start] = 1.0
            work[right_norms, j] = work[left_norms, j] = 1.5 * _norm(blocks, j, spare)
            if weighted:
                high, low = _WEIGHTED * padded + j, _WEIGHTED_LOW * padded + j
                weigh(weights, blocks[j], blocks[_LOW * padded + j], blocks[high], blocks[low])
                work[left_norms, j] = 1.5 * _norm(blocks, high, spare)

        fetched = 0
        for i in range(0, size, TILE_ROWS):
            left, left_low = (left_plane * padded + i) * BLOCK, (left_low_plane * padded + i) * BLOCK
            for j in range(i, size, TILE_COLUMNS):
                right, right_low = j * BLOCK, (_LOW * padded + j) * BLOCK
                left_norm = fill_down(work, left_norms * padded + i, 1)
                bias = fma(left_norm, fill_across(work, right_norms * padded + j, 1), 0.0)
                sums, lost = bias, minus(bias, bias)
                # Each tile fetches one column of the next block, so that memory and arithmetic overlap.
                fetched = fetched + 1 if fetched + 1 < size else 0
                ahead, r = (where[fetched, 0] or where[size - 1, 0]) + 8 * (start + BLOCK), 0
                while r < count:
                    a, b = load_down(blocks, left + r, BLOCK), load_across(blocks, right + r, BLOCK)
                    sums, lost = biased_multiply_add(a, b, sums, lost)
                    prefetch(ahead + 8 * r)
                    r = opaque(r + LANES)
                store_sums(work, j, padded, minus(sums, bias))
                # Low parts are 2⁻⁵³ of the rest, so their products need no compensation.
                small = minus(bias, bias)
                if weighted or has_low[i]:
                    for r in range(0, count, LANES):
                        a = load_down(blocks, left_low + r, BLOCK)
                        small = fma(a, load_across(blocks, right + r, BLOCK), small)
                if has_low[j]:
                    for r in range(0, count, LANES):
                        a = load_down(blocks, left + r, BLOCK)
                        small = fma(a, load_across(blocks, right_low + r, BLOCK), small)
                store_sums(work, TILE_ROWS * padded + j, padded, fma(small, 1.0, lost))
            for row in range(i, min(i + TILE_ROWS, size)):
                for column in range(row, size):
                    k = np.uint64(column)
                    part, part_low = two_sum(work[row - i, k], work[TILE_ROWS + row - i, k])
                    total[0, row, k], total[1, row, k] = add(total[0, row, k], total[1, row, k], part, part_low)

    for i in range(size):
        for j in range(i):
            total[0, i, j], total[1, i, j] = total[0, j, i], total[1, j, i]


@subroutine
def _norm(blocks: Matrix, j: int, spare: Vector) -> float:
    values = load_run(blocks, j * BLOCK, LANES)
    squares = fma(values, values, 0.0)
    for r in range(TILE_LANES, BLOCK, TILE_LANES):
        values = load_run(blocks, j * BLOCK + r, LANES)
        squares = fma(values, values, squares)
    store_sums(spare, 0, TILE_COLUMNS, squares)
    total = 0.0
    for k in range(TILE_ROWS * TILE_COLUMNS):
        total += spare[k]
    return square_root(total)  # type: ignore[no-any-return]
