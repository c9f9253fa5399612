"""Solving small systems several at a time, one to a vector lane, by the rank rule of `linalg.cholesky`.

Each column in turn is residualised on the kept columns before it. One square holds the work: on and above
the diagonal the residuals' cross-products, and below it the weights that make each residual from the columns.
"""

from typing import Any, NamedTuple

import numpy as np

from betahat.frozen import frozen
from betahat.lanes.sums import accumulate, row_starts
from betahat.linalg.arrays import Indices, Mask, Matrix, Vector
from betahat.linalg.columns import aligned
from betahat.linalg.compensated import add, divide, multiply, multiply_add, two_sum
from betahat.linalg.doubledouble import DoubleDouble
from betahat.linalg.jit import kernel, subroutine
from betahat.linalg.vectors import LANES, arithmetic, fma, if_above, load_two, minus, square_root, store
from betahat.tolerances import CONSTANT, OFFSET_DOMINATED

_STACK = 2 * LANES

NOBS, RANK, SPANS_CONSTANT, RESIDUAL_LENGTH, R_SQUARED, ESTIMATES = range(6)
"""The rows of a table of results. From ESTIMATES on come the coefficients, and then their classical errors."""

_RANGE = 2.0**260  # of a sum of squares, either side of 1
_DISPLACED = 1e8  # an origin that makes squares this much larger costs more digits than can be spared
# What is known of each column: its origin; its squared length and noise; 1 / its residual's square, or 0 if dropped.
_ORIGIN, _SIZES, _INVERSE = range(3)


class Columns(NamedTuple):
    """What the systems share. The regressors come first, then the response, then the constant if it is not first."""

    regressors: int
    rounding: Vector
    """The share of each column's size that is rounding."""
    exact: Mask
    """The columns whose values were not rounded at their full size, such as integers."""
    frequency: bool

    @property
    def size(self) -> int:
        """The number of columns."""
        return len(self.exact)

    @property
    def intercept(self) -> bool:
        """Whether the constant is first, as a regressor."""
        return self.size == self.regressors + 1


@frozen
class Systems:
    """A row for each system."""

    sums: DoubleDouble
    origins: DoubleDouble
    """What was taken from each column before it was summed. With no rows, nothing was."""
    rows: Vector


def solve(columns: Columns, systems: Systems, indices: Indices, results: Matrix) -> Vector:
    """Write system i's results in column `indices[i]`. What a system does not have is NaN.

    Return the most by which squares have cancelled in each; it is infinite where they are out of range.
    """
    return _run(columns, systems, indices, results, np.empty((2, 0, 0)))


def eliminate(columns: Columns, systems: Systems) -> DoubleDouble:
    """Return each system's finished square. A dropped regressor's diagonal is minus the square of its noise."""
    count, size = len(systems.rows), columns.size
    squares = np.empty((2, count, size * size))
    _run(columns, systems, np.zeros(count, dtype=np.int64), np.empty((0, 0)), squares)
    return DoubleDouble(*squares.reshape(2, count, size, size))


def _run(columns: Columns, systems: Systems, indices: Indices, results: Matrix, squares: Matrix) -> Vector:
    size, sums, origins = columns.size, systems.sums, systems.origins
    work = aligned(size * size + 5 * size + ESTIMATES + 2, 2 * _STACK)
    cancellations = np.empty(len(indices))
    given = sums.high, sums.low, origins.high, origins.low, systems.rows, row_starts(size)
    _solve(*given, *columns, indices, work, results, cancellations, squares)
    return cancellations


@subroutine
def _get(work: Matrix, slot: int) -> tuple[Any, Any]:
    return load_two(work, 2 * _STACK * slot, LANES), load_two(work, 2 * _STACK * slot + _STACK, LANES)


@subroutine
def _put(work: Matrix, slot: int, first: Any, second: Any) -> None:
    store(work, 2 * _STACK * slot, first)
    store(work, 2 * _STACK * slot + _STACK, second)


@arithmetic
def _times(a: Any, b: Any) -> Any:
    return a * b


@arithmetic
def _over(a: Any, b: Any) -> Any:
    return a / b


@arithmetic
def _larger(a: Any, b: Any) -> Any:
    return if_above(a, b, a, b)


@subroutine
def _gather(high: Matrix, low: Matrix, first: int, entry: int, work: Matrix, slot: int) -> None:
    """Fill a slot with one entry of each system from the first; spare lanes repeat the last system."""
    for lane in range(_STACK):
        at = np.uint64(min(first + lane, len(high) - 1)), np.uint64(entry)
        work[np.uint64(slot), lane], work[np.uint64(slot), _STACK + lane] = high[at], low[at]


@subroutine
def _measure(work: Matrix, rounding: Vector, exact: Mask, constant: int) -> Any:
    """Note each column's squared length and noise, and return infinity where they cannot be worked with."""
    size = len(exact)
    notes, weight = size * size, _get(work, constant * size + constant)[0]
    doubt = if_above(0.0, 1.0, weight, 0.0)
    for j in range(size):
        origin, square, total = _get(work, notes + 3 * j + _ORIGIN)[0], _get(work, j * size + j)[0], _get(work, j)[0]
        full = _larger(fma(origin, fma(origin, weight, _times(2.0, total)), square), 0.0)
        doubt = if_above(square, _times(full, _DISPLACED), np.inf, if_above(_RANGE, square, doubt, np.inf))
        doubt = if_above(full, 0.0, if_above(_RANGE, _larger(full, _over(1.0, full)), doubt, np.inf), doubt)
        if exact[j]:  # a float was rounded at its full size, and taking an origin away does not undo that
            full = if_above(square, _times(full, OFFSET_DOMINATED), full, square)
        _put(work, notes + 3 * j + _SIZES, square, _times(full, rounding[j] * rounding[j]))
    return doubt


@subroutine
def _sizes(work: Matrix, size: int, i: int) -> tuple[Any, Any]:
    """Return the squared length of all that makes up a column's residual, and of its rounding error."""
    notes = size * size
    cancelled, noise = _get(work, notes + 3 * i + _SIZES)
    for k in range(i):
        weight = _get(work, i * size + k)[0]
        square, own_noise = _get(work, notes + 3 * k + _SIZES)
        cancelled = fma(_times(weight, square), weight, cancelled)
        noise = fma(_times(weight, own_noise), weight, noise)
    return cancelled, noise


@subroutine
def _add_multiple(work: Matrix, by: Any, by_low: Any, source: int, target: int, count: int) -> None:
    for k in range(count):
        a, a_low = _get(work, source + k)
        b, b_low = _get(work, target + k)
        b, b_low = accumulate(by, by_low, a, a_low, b, b_low)
        _put(work, target + k, b, b_low)


@subroutine
def _sweep(work: Matrix, size: int, regressors: int) -> tuple[Any, Any]:
    """Take each kept regressor out of the later columns. Return the rank and the amplification."""
    rank = amplification = if_above(0.0, 1.0, _get(work, size)[0], 0.0)
    for i in range(size):
        for entry in range(i * size, (i + 1) * size):  # normalised once, now that the row is finished
            a, a_low = _get(work, entry)
            a, a_low = two_sum(a, a_low)
            _put(work, entry, a, a_low)
        if i >= regressors:
            continue
        cancelled, noise = _sizes(work, size, i)
        pivot, pivot_low = _get(work, i * size + i)
        inverse, inverse_low = divide(1.0, 0.0, pivot, pivot_low)
        inverse, inverse_low = if_above(pivot, noise, inverse, 0.0), if_above(pivot, noise, inverse_low, 0.0)
        _put(work, size * size + 3 * i + _INVERSE, inverse, inverse_low)
        _put(work, i * size + i, if_above(pivot, noise, pivot, minus(0.0, noise)), pivot_low)
        rank = fma(if_above(pivot, noise, 1.0, 0.0), 1.0, rank)
        amplification = _larger(_times(cancelled, inverse), amplification)
        for j in range(i + 1, size):
            a, a_low = _get(work, i * size + j)
            by, by_low = multiply(minus(0.0, a), minus(0.0, a_low), inverse, inverse_low)
            b, b_low = _get(work, j * size + i)
            b, b_low = add(b, b_low, by, by_low)
            _put(work, j * size + i, b, b_low)
            _add_multiple(work, by, by_low, i * size, j * size, i)
            _add_multiple(work, by, by_low, i * size + j, j * size + j, size - j)
    return rank, amplification


@subroutine
def _restore_origins(work: Matrix, size: int) -> None:
    """Make the constant's weights those for the columns as they were given."""
    for i in range(1, size):
        moved, moved_low = _get(work, size * size + 3 * i + _ORIGIN)
        for k in range(1, i):
            weight, weight_low = _get(work, i * size + k)
            origin, origin_low = _get(work, size * size + 3 * k + _ORIGIN)
            moved, moved_low = multiply_add(weight, weight_low, origin, origin_low, moved, moved_low)
        weight, weight_low = _get(work, i * size)
        weight, weight_low = add(weight, weight_low, minus(0.0, moved), minus(0.0, moved_low))
        _put(work, i * size, weight, weight_low)


@subroutine
def _estimate(work: Matrix, size: int, regressors: int, sigma: Any, out: int) -> None:
    """Put each coefficient with its classical error, from the slot `out` on."""
    for k in range(regressors):
        variance = own = _get(work, size * size + 3 * k + _INVERSE)[0]
        for j in range(k + 1, regressors):
            weight = _get(work, j * size + k)[0]
            variance = fma(_times(weight, _get(work, size * size + 3 * j + _INVERSE)[0]), weight, variance)
        estimate, error = minus(0.0, _get(work, regressors * size + k)[0]), _times(sigma, square_root(variance))
        estimate = if_above(_times(error, 1e-24), _larger(estimate, minus(0.0, estimate)), 0.0, estimate)  # rounding
        _put(work, out + k, if_above(own, 0.0, estimate, np.nan), if_above(own, 0.0, error, np.nan))


@kernel(writes="work results cancellations squares")
def _solve(
    high: Matrix,
    low: Matrix,
    origins: Matrix,
    origins_low: Matrix,
    rows: Vector,
    starts: Indices,
    regressors: int,
    rounding: Vector,
    exact: Mask,
    frequency: bool,
    indices: Indices,
    work: Matrix,
    results: Matrix,
    cancellations: Vector,
    squares: Matrix,
) -> None:
    size, y = len(exact), regressors
    constant, out = 0 if size == y + 1 else y + 1, size * size + 3 * size
    for first in range(0, len(indices), _STACK):
        zero = if_above(0.0, 1.0, _get(work, size)[0], 0.0)
        for i in range(size):
            for j in range(i + 1):
                _put(work, i * size + j, zero, zero)
                _gather(high, low, first, starts[i] + j, work, j * size + i)
            if len(origins):
                _gather(origins, origins_low, first, i, work, size * size + 3 * i + _ORIGIN)
        for lane in range(_STACK):
            work[out, lane] = rows[min(first + lane, len(rows) - 1)]
        weight, weight_low = _get(work, constant * size + constant)
        nobs = weight if frequency else _get(work, out)[0]
        doubt = _measure(work, rounding, exact, constant)
        raw, raw_low = _get(work, y * size + y)
        total, total_low = _get(work, min(y, constant) * size + max(y, constant))
        mean, mean_low = divide(minus(0.0, total), minus(0.0, total_low), weight, weight_low)
        total, total_low = multiply_add(mean, mean_low, total, total_low, raw, raw_low)

        rank, amplification = _sweep(work, size, regressors)
        spans = fma(zero, 0.0, 1.0)
        if constant:
            spans = if_above(_get(work, size * size - 1)[0], _sizes(work, size, constant)[1], 0.0, 1.0)
            total, total_low = if_above(spans, 0.0, total, raw), if_above(spans, 0.0, total_low, raw_low)
        df, cancelled = minus(nobs, rank), _sizes(work, size, y)[0]
        left, left_low = _get(work, y * size + y)
        amplification = _larger(if_above(df, 0.0, _over(cancelled, _larger(left, 0.0)), 0.0), amplification)
        left, left_low = if_above(df, 0.0, _larger(left, 0.0), 0.0), if_above(df, 0.0, left_low, 0.0)
        explained = add(total, total_low, minus(0.0, left), minus(0.0, left_low))[0]
        share = if_above(rank, spans, _larger(_over(explained, total), 0.0), 0.0)

        for entry in range(squares.shape[2]):
            for lane in range(min(_STACK, len(indices) - first)):
                squares[0, first + lane, entry] = work[entry, lane]
                squares[1, first + lane, entry] = work[entry, _STACK + lane]
        if len(origins):
            _restore_origins(work, size)
        _estimate(work, size, regressors, if_above(df, 0.0, square_root(_over(left, df)), np.nan), out + ESTIMATES)
        _put(work, out + NOBS, nobs, _larger(doubt, amplification))
        _put(work, out + RANK, rank, zero)
        _put(work, out + SPANS_CONSTANT, spans, zero)
        _put(work, out + RESIDUAL_LENGTH, square_root(left), zero)
        _put(work, out + R_SQUARED, if_above(total, _times(raw, CONSTANT), share, np.nan), zero)
        for row in range(len(results)):
            slot, part = (row, 0) if row < ESTIMATES + regressors else (row - regressors, _STACK)
            for lane in range(min(_STACK, len(indices) - first)):
                results[row, np.uint64(indices[first + lane])] = work[np.uint64(out + slot), np.uint64(part + lane)]
        for lane in range(min(_STACK, len(indices) - first)):
            cancellations[first + lane] = work[out + NOBS, _STACK + lane]
