"""Climbing the normal likelihood from a starting point, by Newton's method or along the gradient.

After each step in the coefficients, the variance moves to its best value for them, RSS / n.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import count
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from betahat.errors import ConvergenceError, DataError, OptionError
from betahat.linalg.arrays import Matrix, Vector
from betahat.linalg.doubledouble import DoubleDouble
from betahat.messages import counted
from betahat.models.fit import Fit
from betahat.models.ols import ols
from betahat.models.output import ByTerm, apart_from, table
from betahat.report.listing import listing
from betahat.report.plots.theory_plots import climb
from betahat.theory.likelihood import Likelihood, Surface

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Stepper: TypeAlias = Callable[[DoubleDouble], DoubleDouble]
"""From X'We to the change in the coefficients."""


def _newton(surface: Surface) -> Stepper:
    """The information's inverse times the score, in which the variance cancels."""
    inverse = surface.solution.inverse
    return lambda slope: inverse @ slope @ inverse


def _gradient(surface: Surface) -> Stepper:
    """Steps along the gradient for centred and scaled columns, so that units and origins do not matter.

    Always going to the highest point on the line zigzags. Two such steps alternate with two of Yuan's, which are
    shorter, so that the likelihood still rises at each one (Dai and Yuan's rule).
    """
    products = surface.products
    scaling = DoubleDouble.of(np.eye(len(products)))
    if surface.solution.has_intercept:
        scaling[1:, 0] = -products[1:, 0] / products[0, 0]
    scaling = scaling / np.sqrt((scaling @ products @ scaling.T).high.diagonal())[:, None]
    correlations = (scaling @ products @ scaling.T).high
    steps, before = count(), (0.0, 0.0)

    def step(slope: DoubleDouble) -> DoubleDouble:
        nonlocal before
        gradient = (scaling @ slope).high
        unit = gradient / (length := math.hypot(*gradient))
        curvature = max(float(unit @ correlations @ unit), 1e-15)
        (last_curvature, last_length), before = before, (curvature, length)
        if next(steps) % 4 >= 2:
            gap = math.hypot(last_curvature - curvature, 2 * last_curvature * length / last_length)
            curvature = (last_curvature + curvature + gap) / 2
        return (gradient / curvature) @ scaling

    return step


_METHODS = {"newton": _newton, "gradient": _gradient}


@dataclass(frozen=True, eq=False, repr=False)
class Maximum:
    """Where the climb ended, and the way there. One that does not converge is an error, never a result."""

    method: str
    _fit: Fit
    _coefficients: Matrix
    _squares: Vector
    """RSS at each step, in working units."""

    converged = True

    @property
    def coef(self) -> ByTerm:
        """The coefficients at the last step, by term."""
        return ByTerm(tuple(self._fit.coef), self._coefficients[-1])

    @property
    def iterations(self) -> int:
        """The number of steps taken."""
        return len(self._squares) - 1

    @property
    def _variances(self) -> Vector:
        return np.ldexp(self._squares / self._fit.nobs, 2 * self._fit._regression.solution.response_exponent)

    @property
    def variance(self) -> float:
        """RSS / n, which is too small on average."""
        return float(self._variances[-1])

    @property
    def unbiased_variance(self) -> float:
        """RSS / (n - k)."""
        return self.variance * self._fit.nobs / self._fit.df_resid

    @property
    def loglik(self) -> float:
        """The log-likelihood at the last step."""
        return Surface(self._fit._regression.solution).loglik(self._squares[-1])

    @property
    def likelihood(self) -> Likelihood:
        """The function that was climbed."""
        return Likelihood(self._fit)

    @property
    def path(self) -> Any:
        """A row for the start and for each step: `step, loglik, variance`, then a column for each term."""
        logliks = list(map(Surface(self._fit._regression.solution).loglik, self._squares))
        own = {"step": np.arange(len(logliks)), "loglik": logliks, "variance": self._variances}
        terms = dict(zip(self._fit.coef, self._coefficients.T.copy(), strict=True))
        return table(apart_from(own, terms) | terms, self._fit._regression.pandas)

    def plot(self, *, ax: Any = None, labels: Mapping[str, str] | None = None) -> "Figure":
        """Return the log-likelihood's and the coefficients' distances from the maximum, by step."""
        solution = self._fit._regression.solution
        errors = solution.sigma * np.hypot.reduce(solution.directions.high, axis=1)
        shortfalls = solution.nobs / 2 * np.log(self._squares / self._squares[-1])
        return climb(
            solution.names, (self._coefficients - self._coefficients[-1]) / errors, shortfalls, ax=ax, labels=labels
        )

    def __repr__(self) -> str:
        method = "Newton's method" if self.method == "newton" else "gradient ascent"
        return listing(
            f"Maximum likelihood of {self._fit.formula}",
            {"term": list(self.coef), "start": self._coefficients[0], "estimate": self._coefficients[-1]},
            f"Converged in {counted(self.iterations, 'step')} of {method}, at log-likelihood {self.loglik:.4f}.",
            f"Variance: RSS / n = {self.variance:.6g}; unbiased, RSS / (n - k) = {self.unbiased_variance:.6g}.",
            *self._fit.notes,
        )


def mle(
    formula: str,
    data: Any,
    method: str = "newton",
    *,
    start: Any = None,
    tolerance: float = 1e-10,
    max_steps: int = 20_000,
    weights: str | None = None,
    weight_kind: str = "precision",
) -> Maximum:
    """Maximise the normal likelihood of a regression by iteration. The data and weights are as for `ols`.

    Args:
        method: "newton", which arrives in one step as RSS is quadratic, or "gradient".
        start: The first coefficients, by term or in order. The default is zeros.
        tolerance: The distance from the maximum at which to stop, in standard errors.
        max_steps: The number of steps after which to raise a `ConvergenceError`.
    """
    if not isinstance(method, str) or method not in _METHODS:
        raise OptionError(f"method must be 'newton' or 'gradient', not {method!r}.")
    if not isinstance(max_steps, int | np.integer) or max_steps < 0:
        raise OptionError(f"max_steps must be a whole number, 0 or more, not {max_steps!r}.")
    if not isinstance(tolerance, int | float | np.number) or not 0 < tolerance < math.inf:
        raise OptionError(f"tolerance must be a positive number, not {tolerance!r}.")
    fit = ols(formula, data, weights=weights, weight_kind=weight_kind)
    surface, solution = Likelihood(fit)._surface, fit._regression.solution
    if not solution.residual_length or solution.residual_squares <= (1e-15 * solution.cancellation) ** 2:
        raise DataError("The fit is perfect, so the likelihood rises without end as the variance falls. Use ols.")
    point = surface.point(np.zeros(len(solution.kept)) if start is None else start)
    path, squares = _climb(surface, method, point, tolerance, max_steps)
    return Maximum(method, fit, np.array(path), np.array(squares))


def _climb(
    surface: Surface, method: str, point: DoubleDouble, tolerance: float, max_steps: int
) -> tuple[list[Vector], list[float]]:
    solution, step = surface.solution, _METHODS[method](surface)
    sigma = math.ldexp(solution.sigma, -solution.response_exponent)
    rounding = 1e-30 * solution.amplification * solution.cancellation
    path, squares = [], []
    while True:
        slope, misfit = surface.at(point)
        if not math.isfinite(misfit):
            raise OptionError("The likelihood at the starting point is out of range. Start nearer to the data's scale.")
        path.append(surface.coefficients(point))
        squares.append(misfit)
        # A small gradient can be far from the top of a flat ridge, so it is measured against the information.
        distance = math.hypot(*(solution.inverse @ slope).high)
        if distance <= max(tolerance * sigma, rounding):
            return path, squares
        if len(path) > max_steps:
            raise ConvergenceError(
                f"The {method} method did not converge in {max_steps:,} steps: it is still {distance / sigma:.2g} "
                "standard errors from the maximum. Nearly collinear terms slow a gradient down. Raise max_steps, "
                "center() variables before taking powers and products, or use method='newton'."
            )
        point = point + step(slope)
