"""Ridge regression from the stored cross-products: least squares with a penalty added to their diagonal."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from betahat.caching import cached_property
from betahat.errors import OptionError
from betahat.estimate.solution import Solution, widened
from betahat.linalg.arrays import Indices, Matrix, Vector
from betahat.linalg.cholesky import cholesky
from betahat.linalg.doubledouble import DoubleDouble
from betahat.linalg.threads import in_parallel

_GRID = 60  # penalties in a path that was given none
_THREADED = 30  # columns up to which a penalty is too little work for a thread


class Shrunk(NamedTuple):
    """A row for the fit at each penalty. `df` is the trace of its hat matrix, and its length is √RSS."""

    coefficients: Matrix
    df: Vector
    lengths: Vector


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
            # A column may be constant without one fold. Any real penalty then gives it no slope.
            squares = system.lengths[self._columns] ** 2
            fallback = np.where(squares > 0, squares, system.total_weight)
            return np.where(self._squares > 1e-28 * squares, self._squares, fallback) / system.total_weight
        with np.errstate(over="ignore"):
            return np.asarray(np.ldexp(1.0, -2 * system.scaling.exponent(self._columns)))

    def grid(self) -> Vector:
        """Return penalties that run from shrinking nothing to shrinking everything."""
        smallest = 1 / np.square(self.solution.inverse.high[:, self._first :]).sum(axis=0)
        with np.errstate(all="ignore"):
            low, high = (smallest / self._scales).min() / 1e4, (self._squares / self._scales).sum() * 1e2
        if not 0 < low < high < math.inf:
            raise _out_of_range()
        return np.geomspace(low, high, _GRID)

    def _penalised(self, alphas: Vector) -> tuple[DoubleDouble, DoubleDouble]:
        """Return for each penalty the weights of the layout's columns in the residual, and the df that it takes."""
        ordinary, system, kept = self.solution, self.solution.system, self.solution.kept
        with np.errstate(over="ignore", invalid="ignore"):
            penalties = np.where(alphas[:, None] > 0, alphas[:, None] * self._scales, 0.0)
        if not penalties.max() < 1e290:
            raise _out_of_range()
        columns, penalties = np.append(kept, ordinary.roles.response), np.pad(penalties, [(0, 0), (self._first, 1)])
        products = system.within[np.ix_(columns, columns)]
        diagonals, run = products.each(np.diagonal) + penalties, in_parallel if len(kept) > _THREADED else map
        solved = DoubleDouble.concatenate(list(run(lambda k: _solved(products, diagonals[k]), range(len(alphas)))))
        residuals, variances = solved[0::2], solved[1::2]
        residuals[alphas == 0] = ordinary.residual[columns]  # which may have been refined
        return widened(residuals, columns, len(system.raw)), variances * penalties @ np.ones(len(columns))

    def residuals(self, alphas: Vector) -> DoubleDouble:
        """Return `Solution.residual` for each penalty."""
        return self._penalised(alphas)[0]

    def along(self, alphas: Vector) -> Shrunk:
        """Return the fit at each penalty."""
        ordinary, within = self.solution, self.solution.system.within
        rows, taken = self._penalised(alphas)
        # The residuals grow by a vector in the columns' space, at right angles to those of least squares.
        moves = rows - ordinary.residual
        growth = np.sqrt((moves @ within * moves @ np.ones(len(within))).high.clip(0))
        coefficients = np.array([replace(ordinary, residual=rows[k]).coefficients.high for k in range(len(rows))])
        lengths = np.hypot(ordinary.residual_length, np.ldexp(growth, ordinary.response_exponent))
        return Shrunk(coefficients, (float(ordinary.rank) - taken).high, lengths)

    def spreads(self) -> Vector:
        """Return the standard deviation of each penalised column, in the data's units."""
        system = self.solution.system
        return system.scaling.lengths(np.sqrt(self._squares / system.total_weight), self._columns)


def _solved(products: DoubleDouble, diagonal: DoubleDouble) -> DoubleDouble:
    """Regress the last column on the others, given a new diagonal. Return [-b, 1] above the diagonal of the inverse."""
    penalised, size = products.each(np.copy), len(products)
    penalised.high.flat[:: size + 1], penalised.low.flat[:: size + 1] = diagonal.high, diagonal.low
    found = cholesky(penalised, np.zeros(size), size - 1).combinations
    return DoubleDouble.concatenate([found[-1:], np.ones((1, size - 1)) @ ((inverse := found[:-1]) * inverse)])


def _out_of_range() -> OptionError:
    return OptionError("In these columns' units the penalty is outside float64's range. Use standardize=True.")
