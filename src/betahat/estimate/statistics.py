"""Goodness of fit and the likelihood, from a solution. What is undefined is NaN."""

import math
from typing import Any, NamedTuple

import numpy as np

from betahat.estimate.solution import Solution
from betahat.linalg.cholesky import cholesky
from betahat.tolerances import CONSTANT


def _explained_share(solution: Solution, total_squares: float) -> float:
    """Return 1 - RSS / total, for a total in working units."""
    response = solution.roles.response
    if not total_squares > CONSTANT * solution.system.raw.high[response, response]:
        return math.nan
    residual = math.ldexp(solution.residual_length, -solution.response_exponent)
    return float(1 - residual**2 / total_squares)


def _sequential_share(solution: Solution, total_squares: float, first: int) -> float:
    """As `_explained_share`, summing θ² from `first` on, which keeps the digits of a share near zero."""
    share = _explained_share(solution, total_squares)
    if solution.instruments is None and share < 0.5:
        return float(np.sum(solution.projections.high[first:] ** 2) / total_squares)
    return share


def r_squared(solution: Solution) -> float:
    """Return R²: about the mean if the columns span a constant, and otherwise about zero."""
    raw, response = solution.system.raw, solution.roles.response
    if not solution.spans_constant:
        return _sequential_share(solution, raw.high[response, response], 0)
    both = slice(0, response + 1, response)  # the constant and the response
    total = cholesky(raw[both, both], candidates=1).factor.high[1, 1]
    sequential = solution.has_intercept and not solution.system.absorbed
    return _sequential_share(solution, total, 1) if sequential else _explained_share(solution, total)


def within_r_squared(solution: Solution) -> float:
    """Return the share explained of what the fixed effects leave of the response."""
    system, response = solution.system, solution.roles.response
    if not system.absorbed.levels:
        return math.nan
    first = int(solution.has_intercept)  # as there is beside slopes alone. It counts with the effects
    theta = solution.projections[:first]
    total = float((system.within[response, response] - (theta[0] * theta[0] if first else 0.0)).high)
    return _sequential_share(solution, total, first) if total > system.noise[response] ** 2 else math.nan


class Measures(NamedTuple):
    """What the other statistics follow from: numbers for one regression, or arrays for many."""

    nobs: Any
    rank: Any
    spans_constant: Any
    residual_length: Any
    r2: Any
    log_weights: Any
    """Σ log w, or NaN for two-stage least squares, which maximises no likelihood."""

    @staticmethod
    def of(solution: Solution) -> "Measures":
        """Return those of one regression."""
        log_weights = solution.system.moments.log_weights if solution.instruments is None else math.nan
        fit = solution.residual_length, r_squared(solution)
        return Measures(float(solution.nobs), solution.rank, solution.spans_constant, *fit, log_weights)

    @property
    def df_resid(self) -> Any:
        """The observations less the parameters."""
        return np.maximum(self.nobs - self.rank, 0)

    @np.errstate(divide="ignore", invalid="ignore")
    def statistics(self) -> dict[str, Any]:
        """Return σ, R² and its adjustment, and the normal log-likelihood at its maximum with its criteria."""
        n, length, df = self.nobs, self.residual_length, np.where(self.df_resid > 0, self.df_resid, np.nan)
        log_variance = 2 * np.log(np.where(length > 0, length, np.nan)) - np.log(n)  # a perfect fit has no maximum
        loglik = (self.log_weights - n * (np.log(2 * np.pi) + log_variance + 1)) / 2
        return {
            "sigma": length / np.sqrt(df),
            "r2": self.r2,
            "adj_r2": self.r2 - (1 - self.r2) * (self.rank - self.spans_constant) / df,
            "loglik": loglik,
            "aic": 2 * (self.rank + 1) - 2 * loglik,  # the variance counts as a parameter
            "bic": np.log(n) * (self.rank + 1) - 2 * loglik,
        }
