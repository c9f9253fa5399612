"""Linear combinations of columns, row by row: fitted values, residuals and the coordinates q."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from betahat.linalg.arrays import Codes, Indices, Matrix
from betahat.linalg.columns import BLOCK, Column, addresses, aligned, read
from betahat.linalg.compensated import multiply_add, two_sum
from betahat.linalg.doubledouble import DoubleDouble
from betahat.linalg.jit import kernel
from betahat.linalg.vectors import LANES, TILE_LANES, arithmetic, fma, load_run, pointer_to, prefetch, store


class Lookup(NamedTuple):
    """A factor's share of the combinations: row i adds `table[codes[i]]`, times a column if given.

    A table with fewer columns than there are combinations adds to the last of them.
    """

    codes: Codes
    table: DoubleDouble
    multiplier: Column | None = None


def combine(
    columns: Sequence[Column | None], rows: int, weights: DoubleDouble, lookups: Sequence[Lookup] = ()
) -> DoubleDouble:
    """Return `weights @ columns` plus the lookups in double-double: a row for each combination."""
    high, low = _run(columns, rows, weights, lookups, 2)
    return DoubleDouble(high, low)


def combine_roughly(
    columns: Sequence[Column | None], rows: int, weights: DoubleDouble, lookups: Sequence[Lookup] = ()
) -> Matrix:
    """As `combine`, in float64: several times quicker, and as good where little cancels."""
    return _run(columns, rows, weights, lookups, 1)[0]  # type: ignore[no-any-return]


def _run(
    columns: Sequence[Column | None], rows: int, weights: DoubleDouble, lookups: Sequence[Lookup], parts: int
) -> Matrix:
    # An odd number of cache lines: lookups write down the combinations, which would otherwise evict one another.
    result = np.empty((parts, len(weights), -(-rows // TILE_LANES) * TILE_LANES | 8))
    begun = len(weights) - max((table.shape[1] for _, table, _ in lookups), default=0)
    result[:, begun:] = 0.0
    for codes, table, multiplier in lookups:
        low = np.ascontiguousarray(table.low) if parts == 2 else table.high  # which is then not read
        _look_up(codes, addresses([multiplier], rows), table.high, low, result)
    blocks = aligned(parts * len(columns), BLOCK)
    _combine(addresses(columns, rows), rows, weights.high, weights.low, begun, blocks, result)
    return result[:, :, :rows]


@kernel(writes="result")
def _look_up(codes: Codes, where: Indices, table: Matrix, table_low: Matrix, result: Matrix) -> None:
    precise, width = len(result) == 2, table.shape[1]
    first = result.shape[1] - width
    if width == 1 and not precise and not where[0, 0]:
        for r in range(len(codes)):
            result[0, np.uint64(first), r] += table[np.uint64(codes[r]), 0]
        return
    for r in range(len(codes)):
        level = np.uint64(codes[r])
        later = 8 * width * codes[np.uint64(min(r + 16, len(codes) - 1))]
        prefetch(np.int64(table.ctypes.data) + later)
        by = pointer_to(where[0, 0], np.float64)[r] if where[0, 0] else 1.0
        if precise:
            prefetch(np.int64(table_low.ctypes.data) + later)
            by_low = pointer_to(where[0, 1], np.float64)[r] if where[0, 1] else 0.0
            for k in range(width):
                at = np.uint64(first + k)
                result[0, at, r], result[1, at, r] = multiply_add(
                    by, by_low, table[level, k], table_low[level, k], result[0, at, r], result[1, at, r]
                )
        else:
            for k in range(width):
                result[0, np.uint64(first + k), r] += by * table[level, k]


@arithmetic
def _accumulate(weight: float, weight_low: float, x: float, high: float, low: float) -> tuple[float, float]:
    """Add weight·x to a sum that is normalised only at the end."""
    term = weight * x
    total, lost = two_sum(high, term)
    return total, fma(weight_low, x, low) + (lost + fma(weight, x, -term))


@kernel(writes="blocks result")
def _combine(
    where: Indices,
    rows: int,
    weights: Matrix,
    weights_low: Matrix,
    begun: int,
    blocks: Matrix,
    result: Matrix,
) -> None:
    """The combinations from `begun` on start from what the lookups left in `result`."""
    size, precise = len(where), len(result) == 2
    lows = result.shape[1] * result.shape[2]
    for start in range(0, rows, BLOCK):
        count = min(BLOCK, rows - start)
        for j in range(size):
            read(where[j, 0], 1.0, start, count, blocks[j])
            if precise and where[j, 1]:
                read(where[j, 1], 0.0, start, count, blocks[size + j])
        for k in range(len(weights)):
            used = size
            while used > 0 and weights[k, used - 1] == 0.0:  # R⁻¹ is triangular
                used -= 1
            for r in range(0, count, TILE_LANES):
                at = k * result.shape[2] + start + r
                zero = fma(load_run(blocks, r, LANES), 0.0, 0.0)
                high = load_run(result, at, LANES) if k >= begun else zero
                if precise:
                    low = load_run(result, lows + at, LANES) if k >= begun else zero
                    for j in range(used):
                        x = load_run(blocks, j * BLOCK + r, LANES)
                        high, low = _accumulate(weights[k, j], weights_low[k, j], x, high, low)
                        if where[j, 1]:
                            low = fma(weights[k, j], load_run(blocks, (size + j) * BLOCK + r, LANES), low)
                    high, low = two_sum(high, low)
                    store(result, lows + at, low)
                else:
                    for j in range(used):
                        high = fma(weights[k, j], load_run(blocks, j * BLOCK + r, LANES), high)
                store(result, at, high)
