"""Cross-products of runs of rows, each run to about 100 bits.

Rows are first packed side by side, so that a run is one stretch of memory. A run's sums are the lower
triangle of Z'WZ, row after row, each padded to whole registers of four.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np

from betahat.frozen import frozen
from betahat.linalg.arrays import Codes, Indices, Matrix, Vector
from betahat.linalg.columns import Column, addresses, aligned
from betahat.linalg.compensated import Pair, add, multiply_add, product, two_sum
from betahat.linalg.doubledouble import DoubleDouble
from betahat.linalg.jit import kernel, subroutine
from betahat.linalg.threads import in_parallel
from betahat.linalg.vectors import arithmetic, load_quad, pointer_to, prefetch, store

STRETCH = 64
"""Rows that are staged and summed at a time."""

_TINY = 2.0**-280  # smaller values are raised to it: negligible in a sum that is in range, but never squared to zero
_SHARE = 1 << 17  # rows that one thread packs


@cache
def row_starts(size: int) -> Indices:
    """Return where each row of the triangle starts, and last of all its length."""
    return np.concatenate([[0], np.cumsum(np.arange(size) // 4 * 4 + 4)])


@frozen
class Packed:
    """Each row holds `size` values and a weight, in `padded` slots; then their low parts, if any has one."""

    values: Matrix
    size: int

    @staticmethod
    def of(columns: Sequence[Column | None], weights: Vector | None, indices: Indices) -> "Packed":
        """Put row i of the columns at `indices[i]`."""
        where, padded = addresses([*columns, weights], len(indices)), len(columns) // 4 * 4 + 4
        values = aligned(len(indices), padded * (2 if where[:, 1].any() else 1))

        def pack(first: int) -> None:
            _pack(where, indices[: first + _SHARE], first, padded, values)

        list(in_parallel(pack, range(0, len(indices), _SHARE)))
        return Packed(values, len(columns))

    @property
    def padded(self) -> int:
        """The slots that a row's values and weight take."""
        return self.size // 4 * 4 + 4

    def stage(self) -> Matrix:
        """Return room for `stage_rows`: a stretch of rows, and after them the origin."""
        return aligned(STRETCH + 1, 4 * self.padded)


@kernel(writes="values")
def _pack(where: Indices, indices: Indices, first: int, padded: int, values: Matrix) -> None:
    origin, width = np.int64(values.ctypes.data), values.shape[1]
    for start in range(first, len(indices), 16):
        stop = min(start + 16, len(indices))
        for r in range(stop, min(stop + 16, len(indices))):
            for j in range(0, width, 8):
                prefetch(origin + 8 * (indices[r] * width + j))
        for j in range(len(where)):
            for part in range(2):
                column = np.uint64(part * padded + j)
                if where[j, part]:
                    source = pointer_to(where[j, part], np.float64)
                    least = _TINY if part == 0 and j < len(where) - 1 else 0.0
                    for r in range(start, stop):
                        value = source[r]
                        values[np.uint64(indices[np.uint64(r)]), column] = least if 0 < abs(value) < least else value
                elif part == 0:
                    for r in range(start, stop):
                        values[np.uint64(indices[np.uint64(r)]), column] = 1.0


@subroutine
def stage_rows(values: Matrix, size: int, start: int, count: int, staged: Matrix) -> None:
    """Lay out rows as the two factors of their products: z less the origin, and w times that."""
    width, padded = values.shape[1], staged.shape[1] // 4
    origin = STRETCH * 4 * padded
    for r in range(count):
        weight, row = values[np.uint64(start + r), np.uint64(size)], (start + r) * width
        for j in range(0, size, 4):
            less, less_low = load_quad(staged, origin + j, 0), load_quad(staged, origin + padded + j, 0)
            if width > padded:
                z, z_low = add(load_quad(values, row + j, 0), load_quad(values, row + padded + j, 0), less, less_low)
            else:
                z, z_low = two_sum(load_quad(values, row + j, 0), less)
            weighted, weighted_low = product(weight, 0.0, z, z_low)
            at = 4 * padded * r + j
            store(staged, at, z)
            store(staged, at + padded, z_low)
            store(staged, at + 2 * padded, weighted)
            store(staged, at + 3 * padded, weighted_low)


@arithmetic
def accumulate(a: float, a_low: float, b: float, b_low: float, high: float, low: float) -> Pair:
    """Add a·b to a short sum that is normalised only at the end."""
    term, term_low = product(a, a_low, b, b_low)
    total, lost = two_sum(high, term)
    return total, low + (lost + term_low)


@subroutine
def add_stretch(staged: Matrix, size: int, count: int, sums: Matrix, before: int, after: int) -> None:
    """sums[:, after] = sums[:, before] + the products of the first `count` staged rows."""
    width, padded, entries = staged.shape[1], staged.shape[1] // 4, sums.shape[2]
    lows, at = sums.shape[1] * entries, 0
    for i in range(size):
        left, left_low = np.uint64(2 * padded + i), np.uint64(3 * padded + i)
        for j in range(0, i + 1, 4):
            z, z_low = load_quad(staged, j, 0), load_quad(staged, padded + j, 0)
            high, low = product(staged[0, left], staged[0, left_low], z, z_low)
            for r in range(1, count):
                z, z_low = load_quad(staged, r * width + j, 0), load_quad(staged, r * width + padded + j, 0)
                high, low = accumulate(staged[np.uint64(r), left], staged[np.uint64(r), left_low], z, z_low, high, low)
            old = before * entries + at
            high, low = add(load_quad(sums, old, 0), load_quad(sums, lows + old, 0), high, low)
            store(sums, after * entries + at, high)
            store(sums, lows + after * entries + at, low)
            at += 4


@subroutine
def add_row(staged: Matrix, size: int, row: int, sums: Matrix, before: int, after: int) -> None:
    """sums[:, after] = sums[:, before] + the products of one staged row."""
    padded, entries = staged.shape[1] // 4, sums.shape[2]
    lows, start, at = sums.shape[1] * entries, row * staged.shape[1], 0
    for i in range(size):
        a, a_low = staged[np.uint64(row), np.uint64(2 * padded + i)], staged[np.uint64(row), np.uint64(3 * padded + i)]
        for j in range(start, start + i + 1, 4):
            z, z_low, old = load_quad(staged, j, 0), load_quad(staged, padded + j, 0), before * entries + at
            high, low = multiply_add(a, a_low, z, z_low, load_quad(sums, old, 0), load_quad(sums, lows + old, 0))
            store(sums, after * entries + at, high)
            store(sums, lows + after * entries + at, low)
            at += 4


def group_products(
    codes: Codes, groups: int, columns: Sequence[Column | None], weights: Vector | None, sums: Matrix | None = None
) -> DoubleDouble:
    """Return a row for each group that starts with the triangle of its Z'WZ.

    If given, `sums` has the high and low parts of such rows, and is added to.
    """
    sums = np.zeros((2, groups, row_starts(len(columns))[-1])) if sums is None else sums
    # Few rows are packed in memory that the allocator reuses, but every piece must visit all the groups' sums.
    step = max(2 * _SHARE, 12 * groups)
    for piece in (slice(start, start + step) for start in range(0, len(codes), step)):
        indices, ends = sorted_positions(codes[piece], groups)
        values = [None if each is None else each[piece] for each in columns]
        packed = Packed.of(values, None if weights is None else weights[piece], indices)
        _sum_runs(packed.values, packed.size, ends, packed.stage(), sums)
        del packed
    return DoubleDouble(sums[0], sums[1])


def sorted_positions(codes: Codes, groups: int) -> tuple[Indices, Indices]:
    """Return each row's position after a stable sort by code, and where each code's rows then end."""
    indices, ends = np.empty(len(codes), dtype=np.int64), np.zeros(groups + 1, dtype=np.int64)
    _sorted_positions(codes, indices, ends)
    return indices, ends[:-1]


@kernel(writes="indices ends")
def _sorted_positions(codes: Codes, indices: Indices, ends: Indices) -> None:
    for r in range(len(codes)):
        ends[np.uint64(codes[r] + 1)] += 1
    for k in range(1, len(ends)):
        ends[k] += ends[k - 1]
    for r in range(len(codes)):
        indices[r] = ends[np.uint64(codes[r])]
        ends[np.uint64(codes[r])] += 1


@kernel(writes="staged sums")
def _sum_runs(values: Matrix, size: int, ends: Indices, staged: Matrix, sums: Matrix) -> None:
    for run in range(len(ends)):
        for start in range(ends[run - 1] if run else 0, ends[run], STRETCH):
            count = min(STRETCH, ends[run] - start)
            stage_rows(values, size, start, count, staged)
            add_stretch(staged, size, count, sums, run, run)
