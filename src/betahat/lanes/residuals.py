"""What each row's own system says of it. These are loops only: the rules of robust errors are their callers'."""

from collections.abc import Sequence

import numpy as np

from betahat.lanes.sums import accumulate
from betahat.linalg.arrays import Codes, Indices, Matrix, Vector
from betahat.linalg.columns import Column, addresses
from betahat.linalg.compensated import two_sum
from betahat.linalg.doubledouble import DoubleDouble
from betahat.linalg.jit import kernel
from betahat.linalg.vectors import pointer_to, prefetch


def residualise(squares: DoubleDouble, codes: Codes, columns: Sequence[Column | None]) -> DoubleDouble:
    """Return a row for each column: what the kept regressors before it leave of it, in each row's own system."""
    result = np.empty((2, len(codes), len(columns)))
    _residualise(squares.high, squares.low, codes, addresses(columns, len(codes)), result)
    return DoubleDouble(result[0], result[1]).T


@kernel(writes="result")
def _residualise(squares: Matrix, squares_low: Matrix, codes: Codes, where: Indices, result: Matrix) -> None:
    size = len(where)
    for r in range(len(codes)):
        later = 8 * size * size * codes[np.uint64(min(r + 4, len(codes) - 1))]
        for step in range(8 * size, 8 * size * size + 63, 64):
            prefetch(np.int64(squares.ctypes.data) + later + step)
            prefetch(np.int64(squares_low.ctypes.data) + later + step)
        system = np.uint64(codes[r])
        for j in range(size):
            result[0, r, j] = pointer_to(where[j, 0], np.float64)[r] if where[j, 0] else 1.0
            result[1, r, j] = pointer_to(where[j, 1], np.float64)[r] if where[j, 1] else 0.0
        for j in range(size - 1, 0, -1):  # the last first, so that the earlier ones are still the columns themselves
            high, low = result[0, r, j], result[1, r, j]
            for k in range(j):
                weight, weight_low = squares[system, j, k], squares_low[system, j, k]
                high, low = accumulate(weight, weight_low, result[0, r, k], result[1, r, k], high, low)
            result[0, r, j], result[1, r, j] = two_sum(high, low)


def squared_lengths(inverses: Matrix, codes: Codes, residuals: Matrix) -> Vector:
    """Return each row's |q|², given each system's inverse pivots and the result of `residualise`."""
    found = np.empty(len(codes))
    _squared_lengths(inverses, codes, residuals.T, found)
    return found


@kernel(writes="found")
def _squared_lengths(inverses: Matrix, codes: Codes, residuals: Matrix, found: Vector) -> None:
    for r in range(len(codes)):
        system, total = np.uint64(codes[r]), 0.0
        for j in range(inverses.shape[1]):
            total += residuals[r, j] * inverses[system, j] * residuals[r, j]
        found[r] = total


def influence_squares(weights: Matrix, codes: Codes, residuals: Matrix, multipliers: Vector) -> Matrix:
    """Return Σ (m u)² for each system and coefficient, where u = (X'WX)⁻¹x.

    A row's u is its `residuals`, from `residualise`, times its system's lower triangle of `weights`.
    """
    sums = np.zeros(weights.shape[:2])
    _influence_squares(weights, codes, residuals.T, np.ascontiguousarray(multipliers), sums)
    return sums


@kernel(writes="sums")
def _influence_squares(weights: Matrix, codes: Codes, residuals: Matrix, multipliers: Vector, sums: Matrix) -> None:
    size = sums.shape[1]
    for r in range(len(codes)):
        later = codes[np.uint64(min(r + 4, len(codes) - 1))]
        for step in range(0, 8 * size * size + 63, 64):
            prefetch(np.int64(weights.ctypes.data) + 8 * size * size * later + step)
        prefetch(np.int64(sums.ctypes.data) + 8 * size * later)
        system, scale = np.uint64(codes[r]), multipliers[r]
        for k in range(size):
            influence = 0.0
            for j in range(k, size):
                influence += weights[system, np.uint64(j), k] * residuals[r, np.uint64(j)]
            sums[system, k] += (influence * scale) * (influence * scale)
