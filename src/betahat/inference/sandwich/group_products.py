"""Products of combinations of the columns, summed within groups of rows, in one read and in float64.

A row's combinations lie side by side, four to a register, so an absorbed effect costs one load for every four.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from betahat.estimate.combination import Combination
from betahat.estimate.scoring import Chunk
from betahat.estimate.system import System
from betahat.linalg.arrays import Codes, Indices, Mask, Matrix, Vector
from betahat.linalg.columns import address, addresses, aligned, read
from betahat.linalg.doubledouble import DoubleDouble
from betahat.linalg.jit import kernel, subroutine
from betahat.linalg.vectors import fma, load_quad, opaque, pointer_to, prefetch, store

_BLOCK_VALUES = 2048  # fill half of the first cache
_ITSELF, _ONE = -1, -2  # in the place of a combination that multiplies a register
_PRESENT = 2.0**-600  # added to a row's leverage, so that only a group without rows has none


def padded(count: int) -> int:
    """Return the lanes of the registers that hold so many values."""
    return -(-count // 4) * 4


class GroupProducts:
    """For each group, with v the combinations: Σ w vₐ vᵦ for a in `left` and b < `right`, and Σ w vᵦ² for b in
    `squared`, which starts a register. Unless it is `bare`, also the leverage: Σ w vᵦ² over the orthonormal ones."""

    def __init__(
        self, codes: Codes, groups: int, left: range, right: int, squared: range = range(0), bare: bool = False
    ) -> None:
        self.codes, self.left, self.right, self.squared = codes, left, right, squared
        self.table = aligned(groups, len(left) * padded(right) + padded(len(squared)) + 4 * (not bare))

    @property
    def products(self) -> Matrix:
        """With an axis for the groups, a and b."""
        shape = len(self.table), len(self.left), padded(self.right)
        return self.table[:, : shape[1] * shape[2]].reshape(shape)[:, :, : self.right]

    @property
    def squares(self) -> Matrix:
        """A row for each group."""
        return self.table[:, len(self.left) * padded(self.right) :][:, : len(self.squared)]

    @property
    def leverage(self) -> Vector:
        """Zero only for a group without rows."""
        return self.table[:, -4] + self.table[:, -3] + self.table[:, -2] + self.table[:, -1]

    def plan(self, rows: slice) -> tuple[int, ...]:
        """Return what `_add_block` needs to add some of the rows."""
        where = address(self.codes[rows], rows.stop - rows.start), self.table.ctypes.data, self.table.shape[1]
        return *where, self.left.start, self.left.stop, self.right, self.squared.start, self.squared.stop


@dataclass(frozen=True, eq=False)
class Columns:
    """Combinations of a system's columns less their effects, of which the first `orthonormal` are so."""

    orthonormal: int
    rough: Combination
    precise: Combination | None
    """Those in which too much cancels for float64. They are written out first, and are zero in `rough`."""
    dense: Matrix
    """The weights of the products of `rough`, and then of the values of `precise`: a row for each."""

    @staticmethod
    def of(system: System, weights: DoubleDouble, orthonormal: int, precise: Mask) -> "Columns":
        """`weights` has a row for each combination."""
        whole, exact = DoubleDouble.zeros((padded(len(weights)), len(system.raw))), np.flatnonzero(precise)
        whole.high[: len(weights)] = weights.high * ~precise[:, None]
        rough = Combination.of(system, whole, precise=False)
        dense = np.vstack([rough.dense.high.T, np.arange(len(whole)) == exact[:, None]])
        written = Combination.of(system, weights[exact]) if len(exact) else None
        return Columns(orthonormal, rough, written, np.ascontiguousarray(dense))

    def add(self, chunk: Chunk, totals: Sequence[GroupProducts]) -> None:
        """Add a chunk's rows to each of the totals."""
        for piece in chunk.split(len(self.precise.dense)) if self.precise else [chunk]:
            points, rows = piece.points, piece.size
            columns = [*(points.products[k] for k in self.rough.products), *(self.precise or _nothing)(points)]
            lookups = [
                (address(codes, rows), table.high.ctypes.data, addresses([by], rows)[0, 0])
                for codes, table, by in self.rough.lookups(points)
            ]
            span = slice(piece.span.start - chunk.span.start, piece.span.stop - chunk.span.start)
            width = padded(max(max(1, each.left.stop, each.right, each.squared.stop) for each in totals))
            block = 8 * max(8, _BLOCK_VALUES // 8 // width)
            _add_rows(
                rows,
                addresses([*columns, piece.weights], rows),
                self.dense,
                np.array(lookups, dtype=np.int64).reshape(-1, 3),
                np.array([total.plan(span) for total in totals], dtype=np.int64),
                (np.arange(padded(self.orthonormal)) < self.orthonormal) * 1.0,
                np.empty((len(columns) + 2, block + 8)),
                aligned(block, width + 4),
            )


def _nothing(points: object) -> tuple[()]:
    return ()


@kernel(writes="blocks values")
def _add_rows(
    rows: int,
    where: Indices,
    dense: Matrix,
    lookups: Indices,
    plans: Indices,
    orthonormal: Vector,
    blocks: Matrix,
    values: Matrix,
) -> None:
    """A line of `values` takes a row's combinations, and in its last register the terms of its leverage.

    Every step is a short loop over a block's rows, which also fetches the next block's lines of its table.
    """
    weights, by, width = blocks[len(dense)], blocks[len(dense) + 1], values.shape[1]
    for start in range(0, rows, len(values)):
        count = min(len(values), rows - start)
        ahead = min(count, rows - start - count)
        for j in range(len(where)):
            read(where[j, 0], 1.0, start, count, blocks[j])
        for c in range(0, width - 4, 4):
            _weigh(blocks, dense, c, count, values)
        for f in range(len(lookups)):
            read(lookups[f, 2], 1.0, start, count, by)
            codes, stride = pointer_to(lookups[f, 0] + 4 * start, np.int32), dense.shape[1]
            for c in range(0, width - 4, 4):
                table = pointer_to(lookups[f, 1] + 8 * c, np.float64)
                for r in range(count):
                    prefetch(lookups[f, 1] + 8 * (stride * codes[r + ahead] + c))
                    at = r * width + c
                    store(values, at, fma(load_quad(table, codes[r] * stride, 0), by[r], load_quad(values, at, 0)))
        for r in range(count):
            store(values, r * width + width - 4, fma(load_quad(values, 0, 0), 0.0, _PRESENT))
        for c in range(0, len(orthonormal), 4):
            mask = load_quad(orthonormal, c, 0)
            for r in range(count):
                quad, at = load_quad(values, r * width + c, 0), r * width + width - 4
                store(values, at, fma(fma(quad, mask, 0.0), quad, load_quad(values, at, 0)))
        for g in range(len(plans)):
            _add_block(plans[g], start, count, ahead, values, weights)


@subroutine
def _weigh(blocks: Matrix, dense: Matrix, c: int, count: int, values: Matrix) -> None:
    """Set one register of the values to the dense columns' part, four rows at a time."""
    stride, width, first, last = dense.shape[1], values.shape[1], len(dense), 0
    for j in range(len(dense)):  # R⁻¹ is triangular
        if dense[j, c] or dense[j, c + 1] or dense[j, c + 2] or dense[j, c + 3]:
            first, last = min(first, j), j + 1
    x = pointer_to(np.int64(blocks.ctypes.data), np.float64)
    for r in range(0, count, 4):
        one = two = three = four = fma(load_quad(dense, c, 0), 0.0, 0.0)
        for j in range(first, last):
            by, at = load_quad(dense, opaque(j) * stride + c, 0), j * blocks.shape[1] + r
            one, two = fma(by, x[at], one), fma(by, x[at + 1], two)
            three, four = fma(by, x[at + 2], three), fma(by, x[at + 3], four)
        store(values, r * width + c, one)
        store(values, (r + 1) * width + c, two)
        store(values, (r + 2) * width + c, three)
        store(values, (r + 3) * width + c, four)


@subroutine
def _add_block(plan: Indices, start: int, count: int, ahead: int, values: Matrix, weights: Vector) -> None:
    codes_at, table_at, size, left_start, left_stop, right, squared_start, squared_stop = plan
    rows, at = (codes_at + 4 * start, size, count, ahead), table_at
    for a in range(left_start, left_stop):
        for c in range(0, right, 4):
            _add_register(rows, at, values, weights, a, c)
            at += 32
    for c in range(squared_start, squared_stop, 4):
        _add_register(rows, at, values, weights, _ITSELF, c)
        at += 32
    if at < table_at + 8 * size:
        _add_register(rows, at, values, weights, _ONE, values.shape[1] - 4)


@subroutine
def _add_register(
    rows: tuple[int, int, int, int], table_at: int, values: Matrix, weights: Vector, a: int, c: int
) -> None:
    """Add w vₐ times a register of v. Along a run of one group the sum stays in a register, and waits for no store."""
    codes_at, size, count, ahead = rows
    codes, table, width = pointer_to(codes_at, np.int32), pointer_to(table_at, np.float64), values.shape[1]
    v, group, total = pointer_to(np.int64(values.ctypes.data), np.float64), -1, load_quad(values, 0, 0)
    for r in range(count):
        if codes[r] != group:
            group = codes[r]
            prefetch(table_at + 8 * size * codes[r + ahead])
            total = load_quad(table, group * size, 0)
        quad = load_quad(v, r * width + c, 0)
        if a == _ITSELF:
            total = fma(fma(quad, weights[r], 0.0), quad, total)
        else:
            total = fma(quad, weights[r] if a == _ONE else weights[r] * v[r * width + a], total)
        store(table, group * size, total)
