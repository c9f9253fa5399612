"""Arrays of numbers with about 106 bits, each the sum of two float64 values."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from betahat.linalg import compensated
from betahat.linalg.arrays import Indices, Matrix, Vector
from betahat.linalg.jit import kernel, subroutine
from betahat.linalg.threads import together

Operand: TypeAlias = "DoubleDouble | Vector | float"

_SHARE = 1 << 16  # elements worth a thread
_ZERO = np.zeros(())


@dataclass(slots=True, eq=False)
class DoubleDouble:
    """`high` is the nearest float64 and `low` the rest. Operators broadcast as numpy's do.

    Where float64 arithmetic gives an infinity or NaN, so does this.
    """

    high: Vector
    low: Vector

    __array_ufunc__ = None  # so that `array * self` comes here

    @staticmethod
    def of(values: Operand) -> "DoubleDouble":
        """Return floats as they are, with low parts of zero."""
        if isinstance(values, DoubleDouble):
            return values
        high = np.asarray(values, dtype=np.float64)
        return DoubleDouble(high, np.zeros(high.shape))

    @staticmethod
    def zeros(shape: int | tuple[int, ...]) -> "DoubleDouble":
        """Return zeros."""
        return DoubleDouble(np.zeros(shape), np.zeros(shape))

    @staticmethod
    def concatenate(parts: Sequence["DoubleDouble"], axis: int = 0) -> "DoubleDouble":
        """Join arrays along an axis."""
        highs, lows = [part.high for part in parts], [part.low for part in parts]
        return DoubleDouble(np.concatenate(highs, axis), np.concatenate(lows, axis))

    def each(self, function: Callable[[Vector], Vector]) -> "DoubleDouble":
        """Apply to both parts a function that does not round, such as a reshape."""
        return DoubleDouble(function(self.high), function(self.low))

    @property
    def shape(self) -> tuple[int, ...]:
        """That of each part."""
        return self.high.shape

    @property
    def T(self) -> "DoubleDouble":
        """The transpose, as a view."""
        return DoubleDouble(self.high.T, self.low.T)

    def reshape(self, *shape: int) -> "DoubleDouble":
        """Return the same values in another shape."""
        return DoubleDouble(self.high.reshape(shape), self.low.reshape(shape))

    def scaled(self, exponents: Indices | int) -> "DoubleDouble":
        """Return self · 2^exponents, which is exact."""
        return self.each(lambda part: np.ldexp(part, exponents))

    def sqrt(self) -> "DoubleDouble":
        """Return the square roots, by one Newton step from float64's."""
        with np.errstate(invalid="ignore"):
            first = np.sqrt(self.high)
        return (self / np.where(first > 0, first, 1.0) + first).scaled(-1)

    def __len__(self) -> int:
        return len(self.high)

    def __getitem__(self, index: Any) -> "DoubleDouble":
        return DoubleDouble(self.high[index], self.low[index])

    def __setitem__(self, index: Any, values: Operand) -> None:
        values = DoubleDouble.of(values)
        self.high[index], self.low[index] = values.high, values.low

    def __neg__(self) -> "DoubleDouble":
        return DoubleDouble(-self.high, -self.low)

    def __add__(self, other: Operand) -> "DoubleDouble":
        return elementwise("+", self, other)

    def __sub__(self, other: Operand) -> "DoubleDouble":
        return elementwise("-", self, other)

    def __mul__(self, other: Operand) -> "DoubleDouble":
        return elementwise("*", self, other)

    def __truediv__(self, other: Operand) -> "DoubleDouble":
        return elementwise("/", self, other)

    def __rsub__(self, other: Operand) -> "DoubleDouble":
        return elementwise("-", other, self)

    def __rtruediv__(self, other: Operand) -> "DoubleDouble":
        return elementwise("/", other, self)

    __radd__, __rmul__ = __add__, __mul__

    def __matmul__(self, other: Operand) -> "DoubleDouble":
        other = DoubleDouble.of(other)
        if self.shape[-1] != other.shape[0]:
            raise ValueError(f"shapes {self.shape} and {other.shape} do not match")
        left = (self if self.high.ndim == 2 else self[None]).each(np.ascontiguousarray)
        right = (other if other.high.ndim == 2 else other[:, None]).each(np.ascontiguousarray)
        result = DoubleDouble.zeros((len(left), right.shape[1]))
        _matmul(left.high, left.low, right.high, right.low, result.high, result.low)
        return result.reshape(*self.shape[:-1], *other.shape[1:])

    def __rmatmul__(self, other: Operand) -> "DoubleDouble":
        return DoubleDouble.of(other) @ self


def rounded(values: DoubleDouble | Vector) -> Vector:
    """Return the nearest float64 values."""
    return values.high if isinstance(values, DoubleDouble) else values


def elementwise(operator: str, left: Operand, right: Operand) -> DoubleDouble:
    """Return `left operator right` for one of + - * /. Plain floats and arrays count as exact."""
    parts = *_parts(left), *_parts(right)
    shape = np.broadcast(parts[0], parts[2]).shape
    a, a_low, b, b_low = [(p if p.size == 1 or p.shape == shape else np.broadcast_to(p, shape)).ravel() for p in parts]
    result = DoubleDouble(np.empty(shape), np.empty(shape))
    arrays, code = (a, a_low, b, b_low, result.high.reshape(-1), result.low.reshape(-1)), "+-*/".index(operator)

    def share(start: int) -> None:
        _elementwise(code, *(each if len(each) == 1 else each[start : start + _SHARE] for each in arrays))

    if result.high.size <= _SHARE:
        _elementwise(code, *arrays)
    else:
        together(share, range(0, result.high.size, _SHARE))
    return result


def _parts(operand: Operand) -> tuple[Vector, Vector]:
    if isinstance(operand, DoubleDouble):
        return np.asarray(operand.high, np.float64), np.asarray(operand.low, np.float64)
    return np.asarray(operand, np.float64), _ZERO


@kernel(writes="high low")
def _elementwise(operator: int, a: Vector, a_low: Vector, b: Vector, b_low: Vector, high: Vector, low: Vector) -> None:
    # An operand of one element serves for all: its index is masked to zero.
    masks = -int(len(a) > 1), -int(len(a_low) > 1), -int(len(b) > 1), -int(len(b_low) > 1)
    for i in range(len(high)):
        x, x_low = a[np.uint64(i & masks[0])], a_low[np.uint64(i & masks[1])]
        y, y_low = b[np.uint64(i & masks[2])], b_low[np.uint64(i & masks[3])]
        if operator == 0:
            plain, pair = x + y, compensated.add(x, x_low, y, y_low)
        elif operator == 1:
            plain, pair = x - y, compensated.add(x, x_low, -y, -y_low)
        elif operator == 2:
            plain, pair = x * y, compensated.multiply(x, x_low, y, y_low)
        else:
            plain, pair = x / y, compensated.divide(x, x_low, y, y_low)
        # The error terms of an infinity are NaN, which would pass for a missing value.
        high[i], low[i] = pair if pair[1] == pair[1] else (plain, 0.0)


@subroutine
def add_multiple(factor: float, factor_low: float, x: Vector, x_low: Vector, y: Vector, y_low: Vector) -> None:
    """y += factor · x."""
    for k in range(len(x)):
        y[k], y_low[k] = compensated.multiply_add(factor, factor_low, x[k], x_low[k], y[k], y_low[k])


@kernel(writes="high low")
def _matmul(a: Matrix, a_low: Matrix, b: Matrix, b_low: Matrix, high: Matrix, low: Matrix) -> None:
    for start in range(0, len(b), 32):  # a panel of b stays in the cache
        for i in range(len(a)):
            for k in range(start, min(start + 32, len(b))):
                if a[i, k] != 0.0:
                    add_multiple(a[i, k], a_low[i, k], b[k], b_low[k], high[i], low[i])
