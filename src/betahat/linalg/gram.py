"""The cross-product kernel: X'WX to about 100 bits, in one pass over the columns.

Rows are taken a block at a time. The sum of aᵢbᵢ over a block cannot exceed |a||b|, so an accumulator that
starts from a bias of 2.25|a||b| is never halved or doubled by one product, which makes compensation cheap
(see `biased_multiply_add`). Taking the bias away again is exact, and so is adding up the lanes, since all of
them lie on one grid.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from betahat.linalg.arrays import Flags, Hashes, Indices, Matrix, Vector
from betahat.linalg.columns import BLOCK, Column, addresses, aligned, read, weigh
from betahat.linalg.compensated import add, biased_multiply_add, two_sum
from betahat.linalg.doubledouble import DoubleDouble
from betahat.linalg.jit import inlined, kernel, reordered, subroutine
from betahat.linalg.scan import Scanner, finish_rows, flag, mix, stir, stir_low
from betahat.linalg.vectors import (
    LANES,
    TILE_COLUMNS,
    TILE_ROWS,
    fill_across,
    fill_down,
    fma,
    load_across,
    load_down,
    minus,
    opaque,
    pointer_to,
    prefetch,
    square_root,
    store_sums,
)

# The planes of `blocks`, each with one block for every column.
_HIGH, _LOW, _WEIGHTED, _WEIGHTED_LOW = range(4)
# The rows of `work`, after one strip of tiles' sums and one of their low parts.
_RIGHT_NORMS, _LEFT_NORMS, _HAS_LOW = range(2 * TILE_ROWS, 2 * TILE_ROWS + 3)
_PANEL = 48  # columns whose blocks stay in the second-level cache while all earlier ones pass by
_NO_SCANNER = Scanner.blank(0, 0)


def cross_products(
    columns: Sequence[Column | None],
    rows: int,
    weights: Column | None = None,
    scanner: Scanner = _NO_SCANNER,
    corner: tuple[int, int] | None = None,
) -> DoubleDouble:
    """Return the symmetric matrix of Σ w a b over the rows, for every two columns a and b.

    Given a blank `scanner`, this fills it in while each block is at hand, and leaves out the rows that it flags.
    The first column must then be the constant, which the scanner does not count, and the weights count as the last.
    Given `corner` (i, j), only [:i, j:], its mirror image and the diagonal from j on are sure to be filled in.
    """
    size = len(columns)
    padded = size + TILE_COLUMNS - 1
    where = addresses([*columns, weights], rows)
    planes = 4 if weights is not None else 2 if DoubleDouble in map(type, columns) else 1
    result = np.zeros((2, size, size))
    blocks = aligned(planes * padded + 2, BLOCK)  # then the weights' high and low parts
    height, begin = corner or (size, 0)
    _cross_products(where, rows, height, begin, blocks, np.zeros((2 * TILE_ROWS + 3, padded)), *scanner, result)
    return DoubleDouble(result[0], result[1])


@kernel(writes="blocks work hashes every_flag missing totals suspects total")
def _cross_products(
    where: Indices,
    rows: int,
    height: int,
    begin: int,
    blocks: Matrix,
    work: Matrix,
    coded: Indices,
    hashes: Hashes,
    every_flag: Flags,
    missing: Indices,
    totals: Hashes,
    suspects: Indices,
    total: Matrix,
) -> None:
    size, padded = len(where) - 1, work.shape[1]
    weighted = where[size, 0] != 0
    for start in range(0, rows, BLOCK):
        count = min(start + BLOCK, rows) - start
        finite, flags = _load(where, start, count, blocks, work, hashes[:count]), every_flag[start : start + count]
        if len(flags) and not finish_rows(coded, start, hashes[:count], flags, missing, totals) & finite:
            totals[2] |= np.uint64(_leave_out(where, start, blocks, work, flags, missing, suspects))
        _weigh(where, count, blocks, work)
        fetched, wait, pace = 0 if where[0, 0] else 1, 0, height // (2 * TILE_ROWS * TILE_COLUMNS)
        for first in range(0, size, _PANEL):
            last = min(first + _PANEL, size)
            for i in range(0, last, TILE_ROWS):
                near = max(max(i, first), begin - begin % TILE_COLUMNS)
                far = last if i < height else min(last, i + TILE_ROWS)
                for j in range(near, far, TILE_COLUMNS):
                    # Every few tiles, one fetches a column of the next block, so that memory and arithmetic overlap.
                    ahead, wait = np.int64(blocks.ctypes.data) + 8 * i * BLOCK, wait + 1  # in the cache already
                    if wait >= pace and fetched < size:
                        ahead = where[fetched, 0] + 8 * (start + BLOCK) if where[fetched, 0] else ahead
                        fetched, wait = fetched + 1, 0
                    _tile(blocks, work, padded, weighted, i, j, count, ahead)
                for row in range(i, min(i + TILE_ROWS, size)):
                    for column in range(max(row, near), far):
                        k = np.uint64(column)
                        part = two_sum(work[row - i, k], work[TILE_ROWS + row - i, k])
                        total[0, row, k], total[1, row, k] = add(total[0, row, k], total[1, row, k], part[0], part[1])
    for i in range(size):
        for j in range(i):
            total[0, i, j], total[1, i, j] = total[0, j, i], total[1, j, i]


@inlined
def _load(where: Indices, start: int, count: int, blocks: Matrix, work: Matrix, hashes: Hashes) -> bool:
    """Fill the planes with a block of rows, and note each column's norm times 1.5. Return whether all are finite."""
    size, padded = len(where) - 1, work.shape[1]
    for r in range(len(hashes)):
        hashes[r] = 1
    everything = 0.0
    for j in range(size):
        if len(hashes) == BLOCK and where[j, 0]:
            squares = _read_stirring(where[j, 0] + 8 * start, blocks[j], hashes)
        else:
            read(where[j, 0], 1.0, start, count, blocks[j])
            stir(where[j, 0], start, hashes)
            squares = _squares(blocks[j], count)
        work[_RIGHT_NORMS, j] = 1.5 * square_root(squares)
        if where[j, 1]:
            read(where[j, 1], 0.0, start, count, blocks[_LOW * padded + j])
            stir_low(where[j, 1], start, hashes)
            work[_HAS_LOW, j - j % TILE_COLUMNS] = 1.0
        everything += squares
    for part in range(2 if where[size, 0] else 0):
        read(where[size, part], 0.0, start, count, blocks[len(blocks) - 2 + part])
    return stir(where[size, 0], start, hashes) and everything < np.inf


@inlined
def _leave_out(
    where: Indices, start: int, blocks: Matrix, work: Matrix, flags: Flags, missing: Indices, suspects: Indices
) -> int:
    """Flag the block's rows that are not finite, make all flagged rows zeros, which add nothing, and count them."""
    count = flag(where[1:], start, flags, missing, suspects)
    for j in range(len(blocks)):
        for k in range(count):
            blocks[j, np.uint64(suspects[k])] = 0.0
        if j < len(where) - 1:
            work[_RIGHT_NORMS, j] = 1.5 * square_root(_squares(blocks[j], len(flags)))
    return count


@inlined
def _weigh(where: Indices, count: int, blocks: Matrix, work: Matrix) -> None:
    """Fill the planes of the left operands, which are the columns times any weights, and note their norms."""
    size, padded = len(where) - 1, work.shape[1]
    for j in range(size):
        work[_LEFT_NORMS, j] = work[_RIGHT_NORMS, j]
        if where[size, 0]:
            high, low = blocks[_WEIGHTED * padded + j], blocks[_WEIGHTED_LOW * padded + j]
            weigh(blocks[len(blocks) - 2 :], blocks[j], blocks[_LOW * padded + j], high, low)
            work[_LEFT_NORMS, j] = 1.5 * square_root(_squares(high, count))


@reordered
def _squares(block: Vector, count: int) -> float:
    total = 0.0
    for r in range(count):
        total += block[r] * block[r]
    return total


@reordered
def _read_stirring(at: int, block: Vector, hashes: Hashes) -> float:
    """`read`, `stir` and `_squares` of a whole block in one loop, which is twice as quick."""
    values, bits, total = pointer_to(at, np.float64), pointer_to(at, np.uint64), 0.0
    for r in range(BLOCK):
        value, mixed = values[r], mix(hashes[r], bits[r])
        block[r], hashes[r] = value, mixed
        total += value * value
    return total


@subroutine
def _tile(blocks: Matrix, work: Matrix, padded: int, weighted: bool, i: int, j: int, count: int, ahead: Any) -> None:
    """Sum a block's products of the columns from i, times the weights, with those from j, into the strip."""
    left = ((_WEIGHTED if weighted else _HIGH) * padded + i) * BLOCK
    left_low = ((_WEIGHTED_LOW if weighted else _LOW) * padded + i) * BLOCK
    right, right_low = j * BLOCK, (_LOW * padded + j) * BLOCK
    down, across = _LEFT_NORMS * padded + i, _RIGHT_NORMS * padded + j
    sums = fma(fill_down(work, down, 1), fill_across(work, across, 1), 0.0)
    lost = minus(sums, sums)
    # Low parts are 2⁻⁵³ of the rest, so their products need no compensation.
    for r in range(0, count if weighted or work[_HAS_LOW, i] else 0, LANES):
        lost = fma(load_down(blocks, left_low + r, BLOCK), load_across(blocks, right + r, BLOCK), lost)
    for r in range(0, count if work[_HAS_LOW, j] else 0, LANES):
        lost = fma(load_down(blocks, left + r, BLOCK), load_across(blocks, right_low + r, BLOCK), lost)
    r = 0
    while r < count:
        for step in range(2):  # unrolled, the old and new sums swap registers and need no copies
            at = r + step * LANES
            a, b = load_down(blocks, left + at, BLOCK), load_across(blocks, right + at, BLOCK)
            sums, lost = biased_multiply_add(a, b, sums, lost)
            if step == 0 or LANES == 8:
                prefetch(ahead + 8 * at)
        r = opaque(r + 2 * LANES)
    # Working the bias out again frees the registers that it would hold through the loop.
    bias = fma(fill_down(work, opaque(down), 1), fill_across(work, opaque(across), 1), 0.0)
    store_sums(work, j, padded, minus(sums, bias))
    store_sums(work, TILE_ROWS * padded + j, padded, lost)
