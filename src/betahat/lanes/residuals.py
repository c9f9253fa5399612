"""What each row's own system says of it: its residual, its coordinates and its share in robust errors."""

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


def influence_squares(
    roots: Matrix, codes: Codes, residuals: Matrix, weights: Vector, frequency: bool, power: float, nearly_one: float
) -> Matrix:
    """Return Σ (b's response to a row's residual / (1 - h)^power)², for each system and coefficient.

    `roots[s]` is R⁻ᵀ, and `residuals` is from `residualise`. A row of leverage one makes its system's sums NaN.
    """
    count, size = roots.shape[:2]
    sums = np.zeros((count, size))
    _influence_squares(roots, codes, residuals.T, weights, frequency, power, nearly_one, np.empty(size), sums)
    return sums


@kernel(writes="q sums")
def _influence_squares(
    roots: Matrix,
    codes: Codes,
    residuals: Matrix,
    weights: Vector,
    frequency: bool,
    power: float,
    nearly_one: float,
    q: Vector,
    sums: Matrix,
) -> None:
    size = len(q)
    for r in range(len(codes)):
        later = codes[np.uint64(min(r + 4, len(codes) - 1))]
        for step in range(0, 8 * size * size + 63, 64):
            prefetch(np.int64(roots.ctypes.data) + 8 * size * size * later + step)
        prefetch(np.int64(sums.ctypes.data) + 8 * size * later)
        system, weight, leverage = np.uint64(codes[r]), weights[r] if len(weights) else 1.0, 0.0
        for j in range(size):
            q[j] = residuals[r, j] * roots[system, j, j]
            leverage += q[j] * q[j]
        room = 1 - (leverage if frequency else weight * leverage)
        # A repeated row adds its square that many times; a precise one is scaled up before it is squared.
        scale = (np.sqrt(weight) if frequency else weight) * residuals[r, size] if room > nearly_one else np.nan
        scale /= 1.0 if power == 0 else room if power == 1 else np.sqrt(room)
        for k in range(size):
            influence = 0.0
            for j in range(k, size):
                influence += roots[system, np.uint64(j), k] * q[np.uint64(j)]
            sums[system, k] += (influence * scale) * (influence * scale)
