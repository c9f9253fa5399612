"""Sums of columns within groups of rows, to about 100 bits."""

from collections.abc import Sequence

import numpy as np

from betahat.linalg.arrays import Codes, Indices, Matrix
from betahat.linalg.columns import BLOCK, Column, addresses, aligned, read, times, weigh
from betahat.linalg.compensated import add
from betahat.linalg.doubledouble import DoubleDouble
from betahat.linalg.jit import kernel
from betahat.linalg.vectors import gather_quad, load_quad, prefetch, store

_AHEAD = 24  # rows between asking for a group's sums and needing them


class GroupSums:
    """Running sums Σ w x over each group's rows, for `size` columns x."""

    def __init__(self, groups: int, size: int) -> None:
        self.size, self.quads = size, -(-size // 4)
        self.table = aligned(groups, self.quads * 8)  # four sums and their low parts fill one cache line

    def add(self, codes: Codes, columns: Sequence[Column | None], weights: Column | None = None) -> "GroupSums":
        where = addresses([*columns, weights], len(codes))
        _group_sums(codes, where, aligned(8 * self.quads + 2, BLOCK), self.table)
        return self

    def total(self) -> DoubleDouble:
        """Return a row for each group and a column for each x."""
        total = DoubleDouble(*np.empty((2, len(self.table), self.size)))
        _unpack(self.table, total.high, total.low)
        return total


def group_sums(
    codes: Codes, groups: int, columns: Sequence[Column | None], weights: Column | None = None
) -> DoubleDouble:
    """Return Σ w x over each group's rows: a row for each group and a column for each x."""
    return GroupSums(groups, len(columns)).add(codes, columns, weights).total()


def crossed_sums(
    codes: Codes, groups: int, left: Sequence[Column | None], right: Sequence[Column | None], weights: Column | None
) -> DoubleDouble:
    """Return Σ w a b over each group's rows, with an axis for the groups, the left a and the right b."""
    if len(left) > len(right):  # a call for each of whichever are fewer
        return crossed_sums(codes, groups, right, left, weights).each(lambda part: part.swapaxes(1, 2))
    tables = [group_sums(codes, groups, right, times(each, weights))[:, None] for each in left]
    return tables[0] if len(tables) == 1 else DoubleDouble.concatenate(tables, axis=1)


@kernel(writes="blocks table")
def _group_sums(codes: Codes, where: Indices, blocks: Matrix, table: Matrix) -> None:
    size, width = len(where) - 1, table.shape[1]
    lows, weights, weighted = width // 2, blocks[width:], where[size, 0] != 0
    exact = not weighted
    for j in range(size):
        exact = exact and where[j, 1] == 0
    origin = np.int64(table.ctypes.data)
    for start in range(0, len(codes), BLOCK):
        count = min(BLOCK, len(codes) - start)
        if weighted:
            read(where[size, 0], 1.0, start, count, weights[0])
            read(where[size, 1], 0.0, start, count, weights[1])
        for j in range(size):
            read(where[j, 0], 1.0, start, count, blocks[j])
            if not exact:
                read(where[j, 1], 0.0, start, count, blocks[lows + j])
            if weighted:
                weigh(weights, blocks[j], blocks[lows + j], blocks[j], blocks[lows + j])
        for r in range(count):
            line = codes[np.uint64(start + r)] * width
            later = codes[np.uint64(min(start + r + _AHEAD, len(codes) - 1))] * width
            for j in range(0, size, 4):
                prefetch(origin + 8 * (later + 2 * j))
                at = line + 2 * j
                high, low = load_quad(table, at, 0), load_quad(table, at + 4, 0)
                values = gather_quad(blocks, j * BLOCK + r, BLOCK)
                if exact:
                    high, low = add(high, low, values, -0.0)
                else:
                    high, low = add(high, low, values, gather_quad(blocks, (lows + j) * BLOCK + r, BLOCK))
                store(table, at, high)
                store(table, at + 4, low)


@kernel(writes="high low")
def _unpack(table: Matrix, high: Matrix, low: Matrix) -> None:
    for i in range(len(high)):
        for j in range(high.shape[1]):
            at = np.uint64(2 * j - j % 4)
            high[i, j], low[i, j] = table[i, at], table[i, at + np.uint64(4)]


def add_rows(total: DoubleDouble, places: Codes, rows: DoubleDouble) -> None:
    """total[places[i]] += rows[i], in place; a place may repeat, and -1 is none."""
    rows = rows.each(np.ascontiguousarray)
    _add_rows(total.high, total.low, places, rows.high, rows.low)


@kernel(writes="high low")
def _add_rows(high: Matrix, low: Matrix, places: Codes, rows: Matrix, rows_low: Matrix) -> None:
    for i in range(len(places)):
        if places[i] >= 0:
            at = np.uint64(places[i])
            for j in range(rows.shape[1]):
                high[at, j], low[at, j] = add(high[at, j], low[at, j], rows[i, j], rows_low[i, j])
