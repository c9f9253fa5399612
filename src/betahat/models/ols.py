"""Fitting one regression."""

from dataclasses import replace
from typing import Any, Unpack, cast

from betahat.errors import DataError
from betahat.models.collinearity import warn_of_dropped
from betahat.models.fit import Fit
from betahat.models.fit_options import Options, listing_options
from betahat.models.matrices import join, option_names, option_vectors
from betahat.models.problem import Problem
from betahat.models.run import run_one


@listing_options
def ols(formula: str, data: Any, **options: Unpack[Options]) -> Fit:
    """Fit a linear regression by least squares.

    Args:
        formula: `y ~ terms | fixed effects | endogenous ~ instruments`; the last two parts are optional.
        data: A pandas, polars, Arrow, DuckDB or Dask table, a dict of columns, or a path, glob or list of paths.
        where: A condition that the rows must meet, such as "year > 2003 & sector != 'b'".
        weights: The column of weights.
        weight_kind: "precision" (inverse variances) or "frequency" (counts of repeated rows).
        vcov: "iid", "HC0" to "HC3", "robust", "CR1" to "CR3", "NW", "DK" or a `Conley`. Classical unless
            `cluster` is given.
        cluster: The column or columns to cluster by. "a^b" clusters by their combination.
        lags: The number of lags for "NW" and "DK"; chosen from the number of periods if not given.
        time: The column that orders the periods, for lags in the formula, "NW" and "DK".
        panel: The column that names the units of a panel, for lags and "NW".
        textbook: Whether to give a robust error even where the residuals cannot show much of its variance.
    """
    return fit_one(Problem.of(formula, data, options))


def fit_one(problem: Problem) -> Fit:
    """Fit a problem of one model, and warn of any column that is dropped."""
    regression = run_one(problem)
    warn_of_dropped(regression.solution)
    return Fit(regression)


def ols_arrays(X: Any, y: Any, *, intercept: bool = True, **options: Any) -> Fit:
    """Regress a vector on the columns of a matrix or frame, matching rows by position.

    The terms are Intercept, x0, x1, ... unless X has names. The options are those of `ols`, with arrays
    in place of column names for `weights`, `cluster` (one, or a list of them), `time` and `panel`.
    """
    if len(getattr(y, "shape", ())) == 2 and y.shape[1] > 1 and len(getattr(X, "shape", ())) == 1:
        raise DataError("X is a vector and y a matrix. The regressors come first: ols_arrays(X, y).")
    source, given = join(X, {"y": y} | option_vectors(options))
    options |= option_names(given)
    regressors = "." if len(source.names) > len(given) else "1"
    problem = Problem.of(f"{given['y']} ~ {regressors}{'' if intercept else ' - 1'}", source, cast(Options, options))
    return fit_one(replace(problem, apart=tuple(given.values())))
