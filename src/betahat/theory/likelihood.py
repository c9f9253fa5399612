"""The normal log-likelihood of a fit's rows at any parameters, from its stored cross-products."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from betahat.caching import cached_property
from betahat.errors import OptionError
from betahat.estimate.solution import Solution
from betahat.linalg.arrays import Matrix, Vector
from betahat.linalg.doubledouble import DoubleDouble
from betahat.models.fit import Fit
from betahat.theory.regressors import coefficients


@dataclass(frozen=True, eq=False)
class Surface:
    """RSS as a function of a *point*: the kept columns' coefficients, in working units."""

    solution: Solution

    @cached_property
    def products(self) -> DoubleDouble:
        """X'WX."""
        return self.solution.system.within[np.ix_(self.solution.kept, self.solution.kept)]

    @cached_property
    def _response(self) -> DoubleDouble:
        return self.solution.system.within[self.solution.roles.response]

    def at(self, point: DoubleDouble) -> tuple[DoubleDouble, float]:
        """Return X'We and RSS."""
        solution = self.solution
        slope = (along := self._response[solution.kept]) - point @ self.products
        squares = self._response[solution.roles.response] - (along + slope) @ point
        return slope, max(float(squares.high), solution.residual_squares)  # rounding cannot go below the least

    def point(self, given: Any) -> DoubleDouble:
        """Return coefficients in the data's units as a point."""
        solution, scaling = self.solution, self.solution.system.scaling
        values = DoubleDouble.of(coefficients(given, solution.names))
        if solution.has_intercept:
            values[0] = values[0] + values @ scaling.origin(solution.kept) - scaling.origin(solution.roles.response)
        return values.scaled(scaling.exponent(solution.kept) - solution.response_exponent)

    def coefficients(self, point: DoubleDouble) -> Vector:
        """Return a point in the data's units."""
        residual = self.solution.residual.each(np.copy)
        residual[self.solution.kept] = -point
        return replace(self.solution, residual=residual).coefficients.high

    @cached_property
    def columns(self) -> DoubleDouble:
        """Row j weighs the kept working columns into column j of the data."""
        kept, system = self.solution.kept, self.solution.system
        weights = np.diag(np.ldexp(1.0, system.scaling.exponent(kept)))
        if self.solution.has_intercept:
            weights[:, 0] += system.scaling.origin(kept)
        return DoubleDouble.of(weights)

    def loglik(self, squares: float, variance: float | None = None) -> float:
        """Return the log-likelihood given RSS in working units; by default at the best variance, RSS / n."""
        n, exponent = self.solution.nobs, 2 * self.solution.response_exponent
        if variance is not None:
            log_variance, misfit = math.log(variance), math.ldexp(squares / variance, exponent)
        else:
            log_variance, misfit = math.log(squares / n) + exponent * math.log(2) if squares > 0 else math.nan, n
        return (self.solution.system.moments.log_weights - n * (math.log(2 * math.pi) + log_variance) - misfit) / 2


class Likelihood:
    """ℓ(b, σ²) = -n/2 log(2πσ²) - RSS(b) / 2σ², plus ½ Σ log w under precision weights.

    The parameters are the fit's coefficients in order, then σ². Fixed effects are held at their best for each b.
    """

    def __init__(self, fit: Fit) -> None:
        if not isinstance(fit, Fit):
            raise OptionError(f"Likelihood takes a fit, as bh.ols returns it, not a {type(fit).__name__}.")
        if fit._regression.solution.instruments is not None:
            raise OptionError("Two-stage least squares does not maximise this likelihood. Leave out the instruments.")
        self._surface, self._formula = Surface(fit._regression.solution), fit.formula
        self.parameters = (*fit.coef, "variance")

    def loglik(self, coef: Any, variance: float) -> float:
        """Return the log-likelihood at these coefficients and this error variance."""
        return self._surface.loglik(self._surface.at(self._surface.point(coef))[1], _positive(variance))

    __call__ = loglik

    def _parts(self, coef: Any, variance: float) -> tuple[Vector, float, int]:
        """Return X'We / σ², RSS / σ² and n."""
        surface, exponent = self._surface, self._surface.solution.response_exponent
        slope, squares = surface.at(surface.point(coef))
        slopes = np.ldexp((surface.columns @ slope).high / _positive(variance), exponent)
        return slopes, math.ldexp(squares / variance, 2 * exponent), surface.solution.nobs

    def score(self, coef: Any, variance: float) -> Vector:
        """Return the gradient: X'We / σ², then (RSS / σ² - n) / 2σ²."""
        slopes, misfit, n = self._parts(coef, variance)
        return np.append(slopes, (misfit - n) / (2 * variance))

    def information(self, coef: Any, variance: float, observed: bool = False) -> Matrix:
        """Return Fisher's information, diag(X'WX / σ², n / 2σ⁴); or, if `observed`, minus the Hessian."""
        (slopes, misfit, n), columns = self._parts(coef, variance), self._surface.columns
        matrix = np.zeros((len(self.parameters),) * 2)
        matrix[:-1, :-1] = (columns @ self._surface.products @ columns.T).high / variance
        matrix[-1, -1] = (misfit - n / 2 if observed else n / 2) / variance / variance
        if observed:
            matrix[-1, :-1] = matrix[:-1, -1] = slopes / variance
        return matrix

    def __repr__(self) -> str:
        return f"<The normal likelihood of {self._formula!r}: loglik, score and information at (coef, variance)>"


def _positive(variance: float) -> float:
    if not isinstance(variance, int | float | np.number) or not 0 < variance < math.inf:
        raise OptionError(f"The variance must be a positive number, not {variance!r}.")
    return float(variance)
