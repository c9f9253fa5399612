"""Sums of the scores' outer products in plain float64, for a meat that is well-conditioned."""

import numpy as np

from betahat.linalg.arrays import Matrix, Vector
from betahat.linalg.columns import BLOCK, aligned
from betahat.linalg.jit import kernel
from betahat.linalg.vectors import (
    LANES,
    TILE_COLUMNS,
    TILE_ROWS,
    fma,
    load_across,
    load_down,
    minus,
    pointer_to,
    store_sums,
)


def located(q: Matrix) -> tuple[int, int]:
    """Return the address of a matrix whose rows are contiguous but padded, and the distance between them."""
    assert q.dtype == np.float64 and (q.shape[1] < 2 or not q.size or q.strides[1] == 8)
    return q.ctypes.data, q.strides[0] // 8


def outer_products(q: Matrix, multipliers: Vector) -> Matrix:
    """Return Σ m² q q' over the columns of q. On few coordinates this is several times quicker than BLAS."""
    padded = len(q) + max(TILE_ROWS, TILE_COLUMNS) - 1
    total = np.zeros((len(q), len(q)))
    _outer_products(*located(q), multipliers, aligned(padded, BLOCK), np.zeros((TILE_ROWS, padded)), total)
    return total


@kernel(writes="blocks strip total")
def _outer_products(
    address: int, stride: int, multipliers: Vector, blocks: Matrix, strip: Matrix, total: Matrix
) -> None:
    size = len(total)
    for start in range(0, len(multipliers), BLOCK):
        by = multipliers[start : start + BLOCK]
        for j in range(size):
            q, block = pointer_to(address + 8 * (j * stride + start), np.float64), blocks[j]
            for r in range(len(by)):
                block[r] = q[r] * by[r]
            block[len(by) :] = 0.0
        for i in range(0, size, TILE_ROWS):
            for j in range(i, size, TILE_COLUMNS):
                sums = minus(load_down(blocks, 0, BLOCK), load_down(blocks, 0, BLOCK))
                for r in range(0, len(by), LANES):
                    sums = fma(load_down(blocks, i * BLOCK + r, BLOCK), load_across(blocks, j * BLOCK + r, BLOCK), sums)
                store_sums(strip, j, strip.shape[1], sums)
            for row in range(i, min(i + TILE_ROWS, size)):
                for column in range(row, size):
                    total[row, column] += strip[row - i, column]
    for i in range(size):
        for j in range(i):
            total[i, j] = total[j, i]
