"""Working units, in which no square leaves float64's range and no offset hides a column's variation."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from betahat.linalg.arrays import Indices, Vector
from betahat.linalg.columns import Column
from betahat.linalg.doubledouble import DoubleDouble, elementwise


@dataclass(frozen=True)
class Scaling:
    """The kernels work on column j as (x - origin) · 2^-exponent. Nearly always both are zero, and this is false.

    The methods take the columns concerned, one or an array of them, and lead back to the data's units.
    """

    origins: Mapping[int, float] = field(default_factory=dict)
    exponents: Mapping[int, int] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.origins or self.exponents)

    def __or__(self, more: "Scaling") -> "Scaling":
        return Scaling({**self.origins, **more.origins}, {**self.exponents, **more.exponents})

    def take(self, columns: Indices) -> "Scaling":
        """Return the scaling of these columns, numbered from 0."""
        if not self:
            return self
        pairs = list(enumerate(columns.tolist()))
        return Scaling(
            {k: self.origins[j] for k, j in pairs if j in self.origins},
            {k: self.exponents[j] for k, j in pairs if j in self.exponents},
        )

    @np.errstate(over="ignore")
    def working(self, j: int, values: Column) -> Column:
        """Return a column of the data in working units."""
        moved = elementwise("-", values, self.origins[j]) if j in self.origins else values
        return DoubleDouble.of(moved).scaled(-self.exponents[j]) if j in self.exponents else moved

    def exponent(self, columns: Any) -> Any:
        """Return the power of two that is each column's working unit."""
        return _looked_up(self.exponents, columns, 0)

    def origin(self, columns: Any) -> Any:
        """Return what was taken from each column, in the data's units."""
        return _looked_up(self.origins, columns, 0.0)

    def offset(self, columns: Any) -> Any:
        """Return what was taken from each column, in working units."""
        return np.ldexp(self.origin(columns), -self.exponent(columns))

    def lengths(self, working: Any, columns: Any) -> Vector:
        """Return lengths, or differences of values."""
        return np.asarray(np.ldexp(working, self.exponent(columns)))

    def values(self, working: DoubleDouble, columns: Any) -> DoubleDouble:
        """Return values of the columns, such as their means."""
        return working.scaled(self.exponent(columns)) + np.asarray(self.origin(columns))

    def coefficients(self, working: DoubleDouble, columns: Indices, exponent: int = 0) -> DoubleDouble:
        """Return weights of the columns, a row for each, for a sum whose own unit is 2^exponent.

        If the first column is the constant, it takes up the others' origins.
        """
        if not self:
            return working
        found = working.scaled(exponent - self.exponent(columns)[:, None])
        if len(columns) and columns[0] == 0:
            found[0] = found[0] - self.origin(columns) @ found
        return found


UNSCALED = Scaling()


def _looked_up(known: Mapping[int, Any], columns: Any, default: Any) -> Any:
    if isinstance(columns, (int, np.integer)):
        return known.get(int(columns), default)
    return np.array([known.get(j, default) for j in columns], dtype=type(default))
