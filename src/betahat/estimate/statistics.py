"""Goodness of fit and the likelihood, from a solution. What is undefined is NaN."""

import math

import numpy as np

from betahat.estimate.solution import Solution
from betahat.linalg.cholesky import cholesky


def _explained_share(solution: Solution, total_squares: float) -> float:
    """Return 1 - RSS / total, for a total in working units."""
    response = solution.roles.response
    if not total_squares > 1e-29 * solution.system.raw.high[response, response]:  # a constant, to rounding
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
    return _sequential_share(solution, total, 1) if solution.has_intercept else _explained_share(solution, total)


def within_r_squared(solution: Solution) -> float:
    """Return the share explained of what the fixed effects leave of the response."""
    system, response = solution.system, solution.roles.response
    total = system.within.high[response, response]
    return (
        _sequential_share(solution, total, 0)
        if system.absorbed.shares and total > system.noise[response] ** 2
        else math.nan
    )


def adjusted_r_squared(solution: Solution) -> float:
    if not solution.df_resid:
        return math.nan
    share, slopes = r_squared(solution), solution.rank - solution.spans_constant
    return share - (1 - share) * slopes / solution.df_resid


def log_likelihood(solution: Solution) -> float:
    """Return the normal log-likelihood at its maximum, which a perfect fit lacks and 2SLS does not seek."""
    if not solution.residual_length or solution.instruments is not None:
        return math.nan
    n = solution.nobs
    log_variance = 2 * math.log(solution.residual_length) - math.log(n)
    return (solution.system.moments.log_weights - n * (math.log(2 * math.pi) + log_variance + 1)) / 2


def information_criterion(solution: Solution, penalty: float) -> float:
    """Return -2 log L + penalty · parameters, counting the variance as one."""
    return -2 * log_likelihood(solution) + penalty * (solution.rank + 1)
