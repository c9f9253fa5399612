"""Sums of columns within groups of rows, to about 100 bits."""

from collections.abc import Sequence

import numpy as np

from betahat.linalg.arrays import Codes, Indices, Matrix
from betahat.linalg.columns import BLOCK, Column, address, addresses, aligned, pick, picked_addresses, read, times
from betahat.linalg.compensated import add, product
from betahat.linalg.doubledouble import DoubleDouble
from betahat.linalg.jit import inlined, kernel
from betahat.linalg.vectors import gather_quad, load_quad, minus, pointer_to, prefetch, store

_AHEAD = 24  # rows between asking for a group's sums and needing them
# Rows of one group often lie together, and each would wait for the sum before it. So a block's are taken in leaps.
_ORDERS = np.outer([1, 73], np.arange(BLOCK)) % BLOCK  # for a last, short block, and for a whole one


class GroupSums:
    """Running sums Σ w x over each group's rows, for `size` columns x."""

    def __init__(self, groups: int, size: int) -> None:
        self.size = size
        self.table = aligned(groups, -(-size // 4) * 8)  # four sums and their low parts fill one cache line

    def add(self, codes: Codes, columns: Sequence[Column | None], weights: Column | None = None) -> "GroupSums":
        """Add some rows, given their groups."""
        add_to_each([self], [codes], columns, weights)
        return self

    def total(self) -> DoubleDouble:
        """Return a row for each group and a column for each x."""
        total = DoubleDouble(*np.empty((2, len(self.table), self.size)))
        _unpack(self.table, 0, self.size, total.high, total.low)
        return total


def add_to_each(
    sums: Sequence[GroupSums],
    codes: Sequence[Codes],
    columns: Sequence[Column | None],
    weights: Column | None = None,
    chosen: Indices | None = None,
) -> None:
    """Add the same rows to the sums of several groupings, reading and weighing them once.

    The columns may have more rows than the codes and weights, of which these are `chosen`.
    """
    rows = len(codes[0])
    codes = [np.ascontiguousarray(each, dtype=np.int32) for each in codes]
    groupings = [(address(c, rows), s.table.ctypes.data) for c, s in zip(codes, sums, strict=True)]
    where, chosen = picked_addresses(columns, rows, chosen)
    where, blocks, quads = np.vstack([where, addresses([weights], rows)]), aligned(10, BLOCK), aligned(BLOCK, 8)
    _group_sums(
        np.array(groupings), rows, where, chosen, _ORDERS, blocks, quads, np.zeros((2, BLOCK + _AHEAD), dtype=np.int64)
    )


def group_sums(
    codes: Codes, groups: int, columns: Sequence[Column | None], weights: Column | None = None
) -> DoubleDouble:
    """Return Σ w x over each group's rows: a row for each group and a column for each x."""
    return GroupSums(groups, len(columns)).add(codes, columns, weights).total()


def crossed_sums(
    codes: Codes, groups: int, left: Sequence[Column | None], right: Sequence[Column | None], weights: Column | None
) -> DoubleDouble:
    """Return Σ w a b over each group's rows, with an axis for the groups, the left a and the right b."""
    return crossed_sums_by_each([(codes, groups)], left, right, weights)[0]


def crossed_sums_by_each(
    groupings: Sequence[tuple[Codes, int]],
    left: Sequence[Column | None],
    right: Sequence[Column | None],
    weights: Column | None,
    chosen: Indices | None = None,
) -> list[DoubleDouble]:
    """Return the `crossed_sums` of several groupings of the same rows, each given as its codes and their number.

    The `right` columns may have more rows, of which these are `chosen`.
    """
    if len(left) > len(right) and chosen is None:  # a pass for each of whichever are fewer
        swapped = crossed_sums_by_each(groupings, right, left, weights)
        return [each.each(lambda part: part.swapaxes(1, 2)) for each in swapped]
    totals = [DoubleDouble(*np.empty((2, groups, len(left) * len(right)))) for _, groups in groupings]
    for a, column in enumerate(left):
        sums = [GroupSums(groups, len(right)) for _, groups in groupings]
        add_to_each(sums, [codes for codes, _ in groupings], right, times(column, weights), chosen)
        for own, total in zip(sums, totals, strict=True):
            _unpack(own.table, a * len(right), len(right), total.high, total.low)
    return [each.reshape(len(each), len(left), len(right)) for each in totals]


@kernel(writes="blocks quads indices")
def _group_sums(
    groupings: Indices,
    rows: int,
    where: Indices,
    chosen: Indices,
    orders: Indices,
    blocks: Matrix,
    quads: Matrix,
    indices: Indices,
) -> None:
    """`quads` takes four columns of a block's rows in the order of adding, laid out like a group's sums."""
    size, lines, ahead = len(where) - 1, indices[0], indices[1]
    width, weighted = -(-size // 4) * 8, where[size, 0] != 0
    for start in range(0, rows, BLOCK):
        count = min(start + BLOCK, rows) - start
        order = orders[count // BLOCK]
        for part in range(2 * weighted):
            read(where[size, part], 0.0, start, count, blocks[8 + part])
        for first in range(0, size, 4):
            columns, has_low = min(first + 4, size) - first, False
            for j in range(columns):
                has_low |= where[first + j, 1] != 0
            for part in range(1 + has_low):
                for j in range(columns):
                    pick(where[first + j, part], 1.0 - part, chosen, start, count, blocks[4 * part + j])
            _lay_out(blocks, order, count, has_low, weighted, quads)
            for g in range(len(groupings)):
                codes = pointer_to(groupings[g, 0] + 4 * start, np.int32)
                for i in range(count):
                    lines[i] = codes[order[i]] * width + 2 * first
                for j in range(8):  # the next block of these columns, of the weights and of the codes
                    source = where[first + j, 0] if j < columns and not len(chosen) else where[size, 0] if j == 4 else 0
                    ahead[j] = source + 8 * (start + BLOCK) if source else groupings[g, 0] + 4 * (start + BLOCK)
                _add_block(groupings[g, 1], lines, quads, count, weighted or has_low, ahead)


@inlined
def _lay_out(blocks: Matrix, order: Indices, count: int, has_low: bool, weighted: bool, quads: Matrix) -> None:
    if not (weighted or has_low):
        for i in range(count):
            store(quads, 8 * i, gather_quad(blocks, order[i], BLOCK))
        return
    for i in range(count):
        r = np.uint64(order[i])
        x = gather_quad(blocks, r, BLOCK)
        x_low = gather_quad(blocks, 4 * BLOCK + order[i], BLOCK) if has_low else minus(x, x)
        if weighted:
            x, x_low = product(blocks[8, r], blocks[9, r], x, x_low)
        store(quads, 8 * i, x)
        store(quads, 8 * i + 4, x_low)


@inlined
def _add_block(origin: int, lines: Indices, quads: Matrix, count: int, has_low: bool, ahead: Indices) -> None:
    table = pointer_to(origin, np.float64)
    for i in range(_AHEAD):
        prefetch(origin + 8 * lines[i])
    for i in range(count):
        prefetch(origin + 8 * lines[np.uint64(i + _AHEAD)])
        prefetch(ahead[i & 7] + 8 * (i & -8))
        at = lines[i]
        high, low = load_quad(table, at, 0), load_quad(table, at + 4, 0)
        if has_low:
            high, low = add(high, low, load_quad(quads, 8 * i, 0), load_quad(quads, 8 * i + 4, 0))
        else:
            high, low = add(high, low, load_quad(quads, 8 * i, 0), -0.0)
        store(table, at, high)
        store(table, at + 4, low)


@kernel(writes="high low")
def _unpack(table: Matrix, first: int, count: int, high: Matrix, low: Matrix) -> None:
    for i in range(len(high)):
        for j in range(count):
            at, column = np.uint64(2 * j - j % 4), np.uint64(first + j)
            high[i, column], low[i, column] = table[i, at], table[i, at + np.uint64(4)]


def add_rows(total: DoubleDouble, indices: Codes, rows: DoubleDouble) -> None:
    """total[indices[i]] += rows[i], in place; an index may repeat, and -1 is none."""
    rows = rows.each(np.ascontiguousarray)
    _add_rows(total.high, total.low, indices, rows.high, rows.low)


@kernel(writes="high low")
def _add_rows(high: Matrix, low: Matrix, indices: Codes, rows: Matrix, rows_low: Matrix) -> None:
    for i in range(len(indices)):
        if indices[i] >= 0:
            at = np.uint64(indices[i])
            for j in range(rows.shape[1]):
                high[at, j], low[at, j] = add(high[at, j], low[at, j], rows[i, j], rows_low[i, j])


def add_entries(total: DoubleDouble, rows: Codes, cells: Codes, columns: Indices, values: Column | None) -> None:
    """total[rows[i], columns[cells[i]]] += values[i], in place. A row or a column of -1 is none."""
    where = addresses([values], len(rows))
    _add_entries(total.high, total.low, rows, cells, np.ascontiguousarray(columns, dtype=np.int64), where)


@kernel(writes="high low")
def _add_entries(high: Matrix, low: Matrix, rows: Codes, cells: Codes, columns: Indices, where: Indices) -> None:
    values, lows = pointer_to(where[0, 0], np.float64), pointer_to(where[0, 1], np.float64)
    for r in range(len(rows)):
        if rows[r] >= 0 and columns[np.uint32(cells[r])] >= 0:
            i, j = np.uint32(rows[r]), np.uint64(columns[np.uint32(cells[r])])
            value, value_low = values[r] if where[0, 0] else 1.0, lows[r] if where[0, 1] else 0.0
            high[i, j], low[i, j] = add(high[i, j], low[i, j], value, value_low)
