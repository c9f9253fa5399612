"""Solving the normal equations, and what follows from the solution alone.

The kept regressors X, less any fixed effects, have coordinates q = x R⁻¹ that are orthonormal under
the weights. In them the response is Qθ + e, the coefficients are R⁻¹θ, and a covariance is
R⁻¹ Var(θ) R⁻ᵀ. Inference works on θ, where nothing is ill-conditioned.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from betahat.caching import cached_property
from betahat.estimate.system import System
from betahat.frozen import frozen
from betahat.linalg.arrays import Indices, Matrix, Vector
from betahat.linalg.cholesky import Cholesky, cholesky
from betahat.linalg.doubledouble import DoubleDouble
from betahat.linalg.jit import kernel
from betahat.linalg.lengths import unit_rows

_UNRESOLVED = 1e-28  # a residual below this share of what cancelled to leave it is zero
_TINY = 1e-24  # a term below this share of that may be rounding


class Roles(NamedTuple):
    """Which of the layout's columns one regression uses."""

    regressors: Indices
    response: int


@frozen
class Solution:
    """The fields are in working units, with a column for each of the layout's; the properties in the data's."""

    system: System
    roles: Roles
    kept: Indices
    """The regressors that have a coefficient."""
    basis: DoubleDouble
    """Row j weighs the columns into qⱼ. With instruments, q spans the first stages' fitted values."""
    inverse: DoubleDouble
    """R⁻ᵀ, on the kept regressors only."""
    projections: DoubleDouble
    """θ."""
    residual: DoubleDouble
    """Weighs the columns into e: minus the coefficients, and 1 for the response."""
    residual_squares: float
    identities: DoubleDouble
    """For each dropped regressor, the combination of it with kept ones that is zero."""
    spans_constant: bool
    instruments: Indices | None = None
    """With two-stage least squares, the kept columns of the first stages."""
    refinement: DoubleDouble | None = None

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The names of the kept regressors."""
        return tuple(map(self.system.layout.names.__getitem__, self.kept.tolist()))

    @cached_property
    def dropped(self) -> Indices:
        """The regressors that have no coefficient."""
        return np.setdiff1d(self.roles.regressors, self.kept) if len(self.identities) else self.kept[:0]

    @property
    def nobs(self) -> int:
        """The number of observations."""
        return self.system.nobs

    @property
    def rank(self) -> int:
        """The number of parameters, absorbed ones included."""
        return len(self.kept) + self.system.absorbed.rank

    @cached_property
    def df_resid(self) -> int:
        """The observations less the parameters."""
        return max(0, self.nobs - self.rank)

    @property
    def response_exponent(self) -> int:
        """The power of two that is the response's working unit."""
        return int(self.system.scaling.exponent(self.roles.response))

    @cached_property
    def coefficients(self) -> DoubleDouble:
        """The coefficients of the kept regressors."""
        scaling, response = self.system.scaling, self.roles.response
        high, low = self.residual.high[self.kept], self.residual.low[self.kept]
        working = DoubleDouble(0.0 - high, 0.0 - low)  # negation would give -0.0
        if self._sizes[2] < _TINY * self.cancellation:
            working[self._rounding_only()] = 0.0
        if not scaling:
            return working
        coefficients = scaling.coefficients(working[:, None], self.kept, self.response_exponent)[:, 0]
        if self.has_intercept:
            moved = np.abs(scaling.origin(self.kept) * coefficients.high).sum()
            intercept = coefficients[0] + scaling.origin(response)
            coefficients[0] = intercept if abs(intercept.high) > _UNRESOLVED * moved else 0.0
        return coefficients

    def _rounding_only(self) -> Indices:
        """Return the coefficients that are within what the rounding of the sums, through (X'X)⁻¹, could make of 0."""
        sizes = np.abs(self.residual.high)
        (tiny,) = ((sizes * self.system.lengths)[self.kept] < _TINY * self.cancellation).nonzero()
        inverse = np.abs(self.inverse.high)
        reach = inverse[:, tiny].T @ (inverse @ (np.abs(self.system.raw.high[self.kept]) @ sizes))
        return np.asarray(tiny[sizes[self.kept[tiny]] < 1e-30 * reach])

    @cached_property
    def directions(self) -> DoubleDouble:
        """R⁻¹, upper triangular: row j is coefficient j's direction in θ, and R⁻¹R⁻ᵀ is (X'WX)⁻¹."""
        return self.system.scaling.coefficients(self.inverse.T, self.kept)

    @property
    def unit_directions(self) -> Matrix:
        """Each coefficient's direction in θ, scaled to length one."""
        return unit_rows(self.directions.high)[0]

    @cached_property
    def coordinates(self) -> Vector:
        """θ: the response's length along each qⱼ. Their squares are the sequential sums of squares."""
        coordinates = np.ldexp(self.projections.high, self.response_exponent)
        if self.has_intercept and self.system.scaling:
            coordinates[0] += self.system.scaling.origin(self.roles.response) * math.sqrt(self.system.total_weight)
        return coordinates

    @property
    def has_intercept(self) -> bool:
        """Whether the constant is among the kept regressors."""
        return len(self.kept) > 0 and self.kept[0] == 0

    @cached_property
    def _sizes(self) -> tuple[float, float, float]:
        basis, residual = np.ascontiguousarray(self.basis.high), np.ascontiguousarray(self.residual.high)
        return _sizes(basis, residual, self.kept, self.system.lengths)

    @property
    def cancellation(self) -> float:
        """The summed lengths of the columns that make up e, in working units."""
        return self._sizes[1]

    @property
    def amplification(self) -> float:
        """How much larger than q the terms are that sum to it: the factor by which rounding grows."""
        return self._sizes[0]

    @property
    def is_perfect(self) -> bool:
        """Whether the residuals are no more than the response's own rounding."""
        return bool(self.residual_squares <= (1e-15 * self.system.lengths[self.roles.response]) ** 2)

    @cached_property
    def residual_length(self) -> float:
        """√(e'We). Lengths stay in range where their squares would not."""
        length = math.sqrt(max(0.0, self.residual_squares))
        resolved = self.df_resid > 0 and length > _UNRESOLVED * self.cancellation
        return math.ldexp(length, self.response_exponent) if resolved else 0.0

    @cached_property
    def sigma(self) -> float:
        """The residual standard deviation."""
        return self.residual_length / math.sqrt(self.df_resid) if self.df_resid else math.nan

    def refined(self, products: DoubleDouble) -> "Solution":
        """Correct the solution, given the cross-products of its own q and e as summed from the rows."""
        k = len(self.kept)
        if self.instruments is not None:
            return replace(self, residual_squares=float(products.high[k, k]), refinement=products)
        again = cholesky(products, candidates=k)
        both = again.combinations @ DoubleDouble.concatenate([self.basis, self.residual[None]])
        return replace(
            self,
            basis=both[:k],
            inverse=both[:k, self.kept],
            projections=again.factor[:k, :k] @ self.projections + again.factor[:k, k],
            residual=both[k],
            residual_squares=float(again.factor.high[k, k]),
            refinement=products,
        )


@kernel(instant=True)
def _sizes(basis: Matrix, residual: Vector, kept: Indices, lengths: Vector) -> tuple[float, float, float]:
    """Return Σ |weight| · length for the q that has most and for e, and the least term of e among the kept columns."""
    most, cancelled, least = 1.0, 0.0, np.inf
    for i in range(len(kept)):
        total, term = 0.0, abs(residual[kept[i]]) * lengths[kept[i]]
        for j in range(len(lengths)):
            total += abs(basis[i, j]) * lengths[j]
        most, least = total if total > most else most, term if term < least else least
    for j in range(len(lengths)):
        cancelled += abs(residual[j]) * lengths[j]
    return most, cancelled, least


def least_squares(system: System, roles: Roles) -> Solution:
    """Regress one of the system's columns on others, dropping each regressor that earlier ones explain.

    Where that would drop a level of a factor, a reference level that the formula chose goes instead, if it can.
    """
    solution, layout = _in_order(system, roles), system.layout
    if not len(solution.identities) or not layout.references[solution.kept].any():
        return solution
    levels = [column for column in solution.dropped.tolist() if layout.is_level(column)]
    candidates = layout.yielding(np.union1d(solution.kept, np.array(levels, dtype=np.int64)))
    kept = np.sort(candidates[factorise(system, candidates, len(candidates)).kept])
    if np.array_equal(kept, solution.kept):
        return solution
    order = np.append(kept, np.setdiff1d(roles.regressors, kept))
    return replace(_in_order(system, Roles(order, roles.response), len(kept)), roles=roles)


def _in_order(system: System, roles: Roles, candidates: int | None = None) -> Solution:
    """Eliminate the regressors in the order given. Only the first `candidates` may be kept."""
    count, size = len(roles.regressors), len(system.raw)
    intercept = count > 0 and roles.regressors.item(0) == 0
    if intercept and count == roles.response == size - 1 and candidates is None:
        columns, factorised = None, cholesky(system.within, system.noise, count)
    else:
        # Last of all comes the constant, to see whether the regressors span it.
        columns = np.array([*roles.regressors, roles.response, *([] if intercept else [0])])
        factorised = factorise(system, columns, count if candidates is None else candidates)
    combinations = factorised.combinations if columns is None else widened(factorised.combinations, columns, size)
    kept: Indices | slice = slice(count)
    dropped: Indices | slice = slice(0)
    if False in factorised.kept.tolist()[:count]:
        kept, dropped = np.flatnonzero(factorised.kept), np.flatnonzero(~factorised.kept[:count])
    return Solution(
        system,
        roles,
        kept=roles.regressors[kept],
        basis=combinations[kept],
        inverse=factorised.combinations[(kept, kept) if isinstance(kept, slice) else np.ix_(kept, kept)],
        projections=factorised.factor[kept, count],
        residual=combinations[count],
        residual_squares=factorised.factor.high.item(count, count),
        identities=combinations[dropped],
        spans_constant=bool(intercept or system.absorbed.spans_constant or factorised.explained[-1]),
    )


def least_squares_each(system: System, regressors: Indices, responses: Indices) -> list[Solution]:
    """Regress each of several columns on the same others, from one factorisation."""
    first = least_squares(system, Roles(regressors, int(responses[0])))
    if len(responses) == 1:
        return [first]
    columns = np.append(first.kept, responses)
    factorised = factorise(system, columns, len(first.kept))
    combinations = widened(factorised.combinations, columns, len(system.raw))
    return [
        replace(
            first,
            roles=Roles(regressors, response),
            projections=factorised.factor[factorised.kept, k],
            residual=combinations[k],
            residual_squares=float(factorised.factor.high[k, k]),
        )
        for k, response in enumerate(responses.tolist(), len(first.kept))
    ]


def factorise(system: System, columns: Indices, candidates: int) -> Cholesky:
    """Factorise some of the system's columns, of which the first `candidates` may be kept."""
    return cholesky(system.within[columns[:, None], columns], system.noise[columns], candidates)


def widened(rows: DoubleDouble, columns: Indices, size: int) -> DoubleDouble:
    """Return combinations of some columns as combinations of all."""
    wide = DoubleDouble.zeros((len(rows), size))
    wide[:, columns] = rows
    return wide
