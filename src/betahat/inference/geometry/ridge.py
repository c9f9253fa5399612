"""Ridge regression from the stored cross-products: least squares with a penalty added to their diagonal."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from betahat.errors import OptionError
from betahat.estimate.solution import Roles, Solution, least_squares
from betahat.linalg.arrays import Indices, Vector
from betahat.linalg.doubledouble import DoubleDouble

_GRID = 60  # penalties in a path that was given none


class Shrunk(NamedTuple):
    """The fit at one penalty. `df` is the trace of its hat matrix, and `length` is √RSS."""

    coefficients: Vector
    df: float
    length: float


@dataclass(frozen=True, eq=False)
class Ridge:
    """Minimises Σ w e² + α Σ (sⱼbⱼ)², where s is 1 or each column's standard deviation.

    The intercept and the fixed effects are free.
    """

    solution: Solution
    standardize: bool

    @property
    def _first(self) -> int:
        return int(self.solution.has_intercept)

    @property
    def _columns(self) -> Indices:
        return self.solution.kept[self._first :]

    @cached_property
    def _squares(self) -> Vector:
        """Each penalised column's sum of squares, less what the free parameters explain."""
        products, columns = self.solution.system.within, self._columns
        squares = products[columns, columns]
        return (squares - products[0, columns] * products[0, columns] / products[0, 0] if self._first else squares).high

    @cached_property
    def _scales(self) -> Vector:
        """s², in working units."""
        system = self.solution.system
        if self.standardize:
            return self._squares / system.total_weight
        with np.errstate(over="ignore"):
            return np.ldexp(1.0, -2 * system.exponents[self._columns])

    def grid(self) -> Vector:
        """Return penalties that run from shrinking nothing to shrinking everything."""
        smallest = 1 / np.square(self.solution.inverse.high[:, self._first :]).sum(axis=0)
        with np.errstate(all="ignore"):
            low, high = (smallest / self._scales).min() / 1e4, (self._squares / self._scales).sum() * 1e2
        if not 0 < low < high < math.inf:
            raise _out_of_range()
        return np.geomspace(low, high, _GRID)

    def at(self, alpha: float) -> Shrunk:
        ordinary, system, columns = self.solution, self.solution.system, self._columns
        if alpha == 0:
            return Shrunk(ordinary.coefficients.high, ordinary.rank, ordinary.residual_length)
        with np.errstate(over="ignore"):
            penalties = alpha * self._scales
        if not penalties.max() < 1e290:
            raise _out_of_range()
        products = system.within.each(np.copy)
        products[columns, columns] = products[columns, columns] + penalties
        shrunk = least_squares(replace(system, within=products), Roles(ordinary.kept, ordinary.roles.response))
        inverse = shrunk.inverse[:, self._first :]
        df = DoubleDouble.of(float(ordinary.rank)) - np.ones(len(inverse)) @ (inverse * inverse) @ penalties
        # The residuals grow by a vector in the columns' space, at right angles to those of least squares.
        move = shrunk.residual - ordinary.residual
        growth = math.ldexp(math.sqrt(max(0.0, float((move @ system.within @ move).high))), ordinary.response_exponent)
        return Shrunk(shrunk.coefficients.high, float(df.high), math.hypot(ordinary.residual_length, growth))

    def spreads(self) -> Vector:
        """Return the standard deviation of each penalised column, in the data's units."""
        system = self.solution.system
        return np.ldexp(np.sqrt(self._squares / system.total_weight), system.exponents[self._columns])


def _out_of_range() -> OptionError:
    return OptionError("In these columns' units the penalty is outside float64's range. Use standardize=True.")
