"""Products of combinations of the columns, summed within groups of rows, in one read and in float64.

A row's combinations lie side by side, four to a register, so an absorbed effect costs one load for every four.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from betahat.estimate.combination import Combination
from betahat.estimate.scoring import ROUGH_ENOUGH, Chunk
from betahat.estimate.system import System
from betahat.frozen import frozen
from betahat.linalg.arrays import Codes, Indices, Mask, Matrix, Vector
from betahat.linalg.columns import address, addresses, aligned, pick, picked_addresses, read
from betahat.linalg.combine import Lookup
from betahat.linalg.doubledouble import DoubleDouble
from betahat.linalg.jit import kernel, subroutine
from betahat.linalg.vectors import arithmetic, fma, load_quad, opaque, pointer_to, prefetch, store

_BLOCK_VALUES = 2048  # fill half of the first cache
_CACHED = 1 << 14  # values of a table that need not be fetched ahead
_WEIGHED = 32  # precise values up to which each may be weighed into every combination, which takes their square
_PRESENT = 2.0**-600  # added to a row's leverage, so that only a group without rows has none


def padded(count: int) -> int:
    """Return the lanes of the registers that hold so many values."""
    return -(-count // 4) * 4


def cancels(system: System, weights: DoubleDouble, squares: Vector) -> Mask:
    """Say in which combinations of the columns, whose sums of squares are given, too much cancels for float64."""
    return np.asarray((np.abs(weights.high) @ system.lengths) ** 2 > ROUGH_ENOUGH**2 * squares)


class GroupProducts:
    """Sums over each group's rows of products of the combinations v, to which chunks are added.

    A line of `table` holds Σ w vₐ vᵦ for each a in `left` and b < `right`, padded, and then Σ w vᵦ² for b in
    `squared`, which starts a register. `leverage` is Σ w vᵦ² over the orthonormal v: zero only without rows.
    """

    def __init__(self, codes: Codes, groups: int, left: range, right: int, squared: range = range(0)) -> None:
        self.codes, self.left, self.right, self.squared = codes, left, right, squared
        self.table, self.leverage = aligned(groups, len(left) * padded(right) + padded(len(squared))), np.zeros(groups)

    @property
    def products(self) -> Matrix:
        """With an axis for the groups, a and b."""
        shape = len(self.table), len(self.left), padded(self.right)
        return self.table[:, : shape[1] * shape[2]].reshape(shape)[:, :, : self.right]

    def plan(self, rows: slice) -> tuple[int, ...]:
        """Return what `_add_block` needs to add some of the rows."""
        where = address(self.codes[rows], rows.stop - rows.start), self.table.ctypes.data, self.leverage.ctypes.data
        spans = self.left.start, self.left.stop, self.right, self.squared.start, self.squared.stop
        return *where, self.table.shape[1], *spans


@frozen
class CombinedColumns:
    """Combinations of a system's columns less their effects, of which the first `orthonormal` are so."""

    orthonormal: int
    rough: Combination
    precise: Combination | None
    """Those in which too much cancels for float64. They are written out first, and are zero in `rough`."""
    dense: Matrix
    """The weights of the products of `rough`, and then of the values of `precise`: a row for each."""
    looked_up: Indices | None
    """Where the `precise` values belong, if they are so many that they come as a table and not through `dense`."""

    @staticmethod
    def of(system: System, weights: DoubleDouble, orthonormal: int, precise: Mask) -> "CombinedColumns":
        """`weights` has a row for each combination."""
        precise = precise | system.absorbed.cancels
        whole, exact = DoubleDouble.zeros((padded(len(weights)), len(system.raw))), np.flatnonzero(precise)
        whole.high[: len(weights)] = weights.high * ~precise[:, None]
        rough = Combination.of(system, whole, precise=False)
        looked_up = exact if len(exact) > _WEIGHED else None
        dense = np.vstack(
            [rough.dense.high.T, *([np.arange(len(whole)) == exact[:, None]] if looked_up is None else [])]
        )
        written = Combination.of(system, weights[exact]) if len(exact) else None
        return CombinedColumns(orthonormal, rough, written, np.ascontiguousarray(dense), looked_up)

    def add(self, chunk: Chunk, totals: Sequence[GroupProducts]) -> None:
        """Add a chunk's rows to each of the totals."""
        for piece in chunk.split(len(self.precise.dense)) if self.precise else [chunk]:
            points, rows = piece.points, piece.size
            written = self.precise(points) if self.precise else ()
            columns = [points.products.whole[k] for k in self.rough.products]
            where, chosen = picked_addresses(columns, rows, points.products.chosen)
            lookups = list(self.rough.lookups(points))
            if self.looked_up is not None:
                lines = np.zeros((rows, self.dense.shape[1]))
                lines[:, self.looked_up], written = np.transpose(written), ()
                lookups.append(Lookup(np.arange(rows, dtype=np.int32), DoubleDouble.of(lines)))
            span = slice(piece.span.start - chunk.span.start, piece.span.stop - chunk.span.start)
            width = padded(max(max(each.left.stop, each.right, each.squared.stop) for each in totals))
            block = 4 * max(4, _BLOCK_VALUES // 4 // (width + 4))
            tables = [
                (address(codes, rows), table.high.ctypes.data, table.high.size > _CACHED) for codes, table, _ in lookups
            ]
            _add_rows(
                rows,
                np.vstack([where, addresses([*written, *(each.multiplier for each in lookups), piece.weights], rows)]),
                chosen,
                self.dense,
                np.array(tables, dtype=np.int64).reshape(-1, 3),
                np.array([total.plan(span) for total in totals], dtype=np.int64),
                (np.arange(width) < self.orthonormal).astype(np.float64),
                np.ones((3 + len(columns) * bool(len(chosen)), block)),
                aligned(block, width + 4),
            )


@kernel(writes="where blocks values")
def _add_rows(
    rows: int,
    where: Indices,
    chosen: Indices,
    dense: Matrix,
    tables: Indices,
    plans: Indices,
    orthonormal: Vector,
    blocks: Matrix,
    values: Matrix,
) -> None:
    """A line of `values` takes a row's combinations, and in its last register the terms of its leverage.

    Each step takes four rows at a time. Past the end it repeats the last row, with no weight. Any further
    `blocks` take the `chosen` rows of the first columns.
    """
    ones, weights, leverage = blocks[0], blocks[1], blocks[2]
    for start in range(0, rows, len(values)):
        count = min(len(values), rows - start)
        ahead = min(count, rows - start - count)  # the next block's lines of each table are fetched meanwhile
        for j in range(len(where)):
            where[j, 1] = where[j, 0] + 8 * start if where[j, 0] else np.int64(ones.ctypes.data)
        for j in range(len(blocks) - 3):
            pick(where[j, 0], 1.0, chosen, start, count, blocks[3 + j])
            where[j, 1] = np.int64(blocks[3 + j].ctypes.data)
        read(where[-1, 1], 1.0, 0, count, weights)
        _evaluate(where, dense, tables, orthonormal, start, count, ahead, values)
        for r in range(len(values)):
            leverage[r] = weights[r] * (values[r, -4] + values[r, -3] + values[r, -2] + values[r, -1]) + _PRESENT
        for g in range(len(plans)):
            _add_block(plans[g], start, count, ahead, values, weights, leverage)


@subroutine
def _evaluate(
    where: Indices,
    dense: Matrix,
    tables: Indices,
    orthonormal: Vector,
    start: int,
    count: int,
    ahead: int,
    values: Matrix,
) -> None:
    stride, width = dense.shape[1], values.shape[1]
    zero = fma(load_quad(dense, 0, 0), 0.0, 0.0)
    for r0 in range(0, count, 4):
        r1, r2, r3 = min(r0 + 1, count - 1), min(r0 + 2, count - 1), min(r0 + 3, count - 1)
        h0 = h1 = h2 = h3 = zero
        for j in range(len(dense) if r0 & 4 else 0):  # too many columns for the processor to follow by itself
            prefetch(where[opaque(j), 1] + 8 * (r0 + ahead))
        for f in range(0 if r0 & 12 else len(tables)):
            prefetch(tables[opaque(f), 0] + 4 * (start + r0 + 2 * ahead))
        for c in range(0, width - 4, 4):
            v0 = v1 = v2 = v3 = zero
            for j in range(len(dense)):
                by, x = load_quad(dense, opaque(j) * stride + c, 0), pointer_to(where[j, 1], np.float64)
                v0, v1, v2, v3 = fma(by, x[r0], v0), fma(by, x[r1], v1), fma(by, x[r2], v2), fma(by, x[r3], v3)
            for f in range(len(tables)):
                codes, line = pointer_to(tables[f, 0] + 4 * start, np.int32), tables[f, 1] + 8 * c
                table, x = pointer_to(line, np.float64), pointer_to(where[np.uint64(len(dense) + f), 1], np.float64)
                if not c and tables[f, 2]:
                    for r in (r0, r1, r2, r3):
                        prefetch(line + 8 * stride * codes[r + ahead])
                v0 = fma(load_quad(table, codes[r0] * stride, 0), x[r0], v0)
                v1 = fma(load_quad(table, codes[r1] * stride, 0), x[r1], v1)
                v2 = fma(load_quad(table, codes[r2] * stride, 0), x[r2], v2)
                v3 = fma(load_quad(table, codes[r3] * stride, 0), x[r3], v3)
            _store_four(values, r0 * width + c, width, v0, v1, v2, v3)
            mask = load_quad(orthonormal, c, 0)
            h0, h1 = _add_square(v0, mask, h0), _add_square(v1, mask, h1)
            h2, h3 = _add_square(v2, mask, h2), _add_square(v3, mask, h3)
        _store_four(values, r0 * width + width - 4, width, h0, h1, h2, h3)


@subroutine
def _add_block(
    plan: Indices, start: int, count: int, ahead: int, values: Matrix, weights: Vector, leverage: Vector
) -> None:
    codes_at, table_at, totals_at, size, left_start, left_stop, right, squared_start, squared_stop = plan
    codes, totals = pointer_to(codes_at + 4 * start, np.int32), pointer_to(totals_at, np.float64)
    width, last = values.shape[1], count - 1
    for r in range(0, count, 4):
        groups = codes[r], codes[min(r + 1, last)], codes[min(r + 2, last)], codes[min(r + 3, last)]
        together = not (groups[0] ^ groups[1]) | (groups[1] ^ groups[2]) | (groups[2] ^ groups[3])
        w, h = (
            pointer_to(np.int64(weights.ctypes.data) + 8 * r, np.float64),
            pointer_to(np.int64(leverage.ctypes.data) + 8 * r, np.float64),
        )
        if together:
            totals[groups[0]] += h[0] + h[1] + h[2] + h[3]
        else:
            for i in range(4):
                totals[groups[i]] += h[i]
                later = codes[min(r + i, last) + ahead]
                prefetch(totals_at + 8 * later)
                prefetch(table_at + 8 * size * later)
                prefetch(table_at + 8 * size * (later + 1) - 8)
        lines = groups[0] * size, groups[1] * size, groups[2] * size, groups[3] * size
        at, v = table_at, pointer_to(np.int64(values.ctypes.data) + 8 * r * width, np.float64)
        for a in range(left_start, left_stop):
            by = w[0] * v[a], w[1] * v[width + a], w[2] * v[2 * width + a], w[3] * v[3 * width + a]
            for c in range(0, right, 4):
                _add_four(at, lines, together, _load_four(v, c, width), by)
                at += 32
        for c in range(squared_start, squared_stop, 4):
            x = _load_four(v, c, width)
            weighted = fma(x[0], w[0], 0.0), fma(x[1], w[1], 0.0), fma(x[2], w[2], 0.0), fma(x[3], w[3], 0.0)
            _add_four(at, lines, together, x, weighted)
            at += 32


@subroutine
def _add_four(at: int, lines: Any, together: bool, v: Any, by: Any) -> None:
    """Add each v·by to its line of a table. Rows of one group are summed first, or each would wait for the last."""
    table = pointer_to(at, np.float64)
    if together:
        total = fma(v[0], by[0], fma(v[1], by[1], fma(v[2], by[2], fma(v[3], by[3], 0.0))))
        store(table, lines[0], fma(total, 1.0, load_quad(table, lines[0], 0)))
    else:
        for i in range(4):
            store(table, lines[i], fma(v[i], by[i], load_quad(table, lines[i], 0)))


@subroutine
def _load_four(values: Any, at: int, stride: int) -> Any:
    return (
        load_quad(values, at, 0),
        load_quad(values, at + stride, 0),
        load_quad(values, at + 2 * stride, 0),
        load_quad(values, at + 3 * stride, 0),
    )


@subroutine
def _store_four(values: Matrix, at: int, stride: int, v0: Any, v1: Any, v2: Any, v3: Any) -> None:
    store(values, at, v0)
    store(values, at + stride, v1)
    store(values, at + 2 * stride, v2)
    store(values, at + 3 * stride, v3)


@arithmetic
def _add_square(v: Any, mask: Any, total: Any) -> Any:
    return fma(v * mask, v, total)
