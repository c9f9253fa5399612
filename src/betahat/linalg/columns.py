"""Handing columns to kernels where they lie, and reading them a block of rows at a time."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from betahat.linalg.arrays import Codes, Indices, Matrix, Vector
from betahat.linalg.compensated import product
from betahat.linalg.doubledouble import DoubleDouble, elementwise
from betahat.linalg.jit import kernel, subroutine
from betahat.linalg.vectors import copy_bytes, pointer_to, prefetch

Column: TypeAlias = Vector | DoubleDouble
"""Contiguous values, with a low part where float64 cannot hold them. Kernels read None as all ones."""

BLOCK = 576
"""Rows that a kernel handles at a time: a multiple of every tile's lanes, and not of a page."""


def times(a: Column | None, b: Column | None) -> Column | None:
    """Return the exact product of two columns."""
    return b if a is None else a if b is None else elementwise("*", a, b)


def addresses(columns: Sequence[Column | None], rows: int) -> Indices:
    """Return for each column the addresses of its high and low parts, 0 where there is none.

    The caller keeps the columns alive while a kernel reads them.
    """
    found = np.zeros((len(columns), 2), np.int64)
    for k, column in enumerate(columns):
        if isinstance(column, DoubleDouble):
            found[k] = _address(column.high, rows), _address(column.low, rows)
        elif column is not None:
            found[k, 0] = _address(column, rows)
    return found


def picked_addresses(columns: Sequence[Column | None], rows: int, chosen: Indices | None) -> tuple[Indices, Indices]:
    """Return the `addresses` of columns, and the rows to be read of them as `pick` wants those."""
    if chosen is None:
        return addresses(columns, rows), np.zeros(0, dtype=np.int64)
    return addresses(columns, next((len(each) for each in columns if each is not None), 0)), chosen


def address(codes: Codes, rows: int) -> int:
    """Return where codes lie. The caller keeps them alive while a kernel reads them."""
    if codes.shape != (rows,) or codes.dtype != np.int32 or not codes.flags.c_contiguous:
        raise TypeError(f"a kernel needs {rows} contiguous codes, not {codes!r}")
    return codes.ctypes.data


@kernel(instant=True)
def _address(array: Vector, rows: int) -> int:
    """Several times quicker than asking from Python. The signature refuses other types and layouts."""
    if len(array) != rows:
        raise TypeError("a kernel needs one value for each row in each column")
    return array.ctypes.data


def aligned(rows: int, columns: int, make: Callable[[int], Vector] = np.zeros) -> Matrix:
    """Return a matrix, by default of zeros, that starts on a cache line, so that no vector load straddles two."""
    spare = make(rows * columns + 7)
    start = -_address(spare, len(spare)) % 64 // 8
    return spare[start : start + rows * columns].reshape(rows, columns)


def transposed(rows: Matrix) -> Matrix:
    """Return the columns of a row-major matrix as contiguous rows."""
    columns = np.empty(rows.shape[::-1])
    _transpose(rows, columns)
    return columns


@kernel(writes="columns")
def _transpose(rows: Matrix, columns: Matrix) -> None:
    for start in range(0, len(rows), 32):
        for j in range(len(columns)):
            for r in range(start, min(start + 32, len(rows))):
                columns[j, np.uint64(r)] = rows[np.uint64(r), j]


@subroutine
def read(at: int, absent: float, start: int, count: int, block: Vector) -> None:
    """Copy `count` values from row `start` of the column at an address, and pad with zeros."""
    if at:
        copy_bytes(block.ctypes.data, at + 8 * start, 8 * count)
    for r in range(count if at else 0, len(block)):
        block[np.uint64(r)] = absent if r < count else 0.0


@subroutine
def pick(at: int, absent: float, chosen: Indices, start: int, count: int, block: Vector) -> None:
    """As `read`, from the `start`-th of the rows chosen, or of all if none are. The next block is fetched meanwhile."""
    if not at or not len(chosen):
        read(at, absent, start, count, block)
        return
    source = pointer_to(at, np.float64)
    for r in range(len(block)):
        block[r] = source[chosen[np.uint64(start + r)]] if r < count else 0.0
    for r in range(0, count, 6):
        prefetch(at + 8 * (chosen[start + count - 1] + r))


@subroutine
def weigh(weights: Matrix, x: Vector, x_low: Vector, high: Vector, low: Vector) -> None:
    """Multiply a block of x by a block of weights, given as its high and its low row."""
    for r in range(len(x)):
        high[r], low[r] = product(weights[0, r], weights[1, r], x[r], x_low[r])
