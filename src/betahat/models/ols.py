"""Fitting one regression."""

from collections.abc import Sequence
from typing import Any

from betahat.design.specification import specify
from betahat.errors import FormulaError, OptionError
from betahat.estimate.gathering import gather
from betahat.estimate.passes import Passes, refine
from betahat.estimate.two_stage import solve
from betahat.inference.sandwich.covariance import covariance
from betahat.inference.sandwich.estimators import VcovOptions
from betahat.models.fit import Fit
from betahat.models.matrices import join, option_names, option_vectors
from betahat.models.notes import warn_of_dropped
from betahat.models.regression import Regression
from betahat.sources.base import Source, retrying
from betahat.sources.dispatch import source_of


def ols(
    formula: str,
    data: Any,
    *,
    weights: str | None = None,
    weight_kind: str = "precision",
    vcov: str | None = None,
    cluster: str | Sequence[str] | None = None,
    lags: int | None = None,
    time: str | None = None,
    panel: str | None = None,
) -> Fit:
    """Fit a linear regression by least squares.

    Args:
        formula: `y ~ terms | fixed effects | endogenous ~ instruments`; the last two parts are optional.
        data: A pandas, polars, Arrow, DuckDB or Dask table, a dict of columns, or a path, glob or list of paths.
        weights: The column of weights.
        weight_kind: "precision" (inverse variances) or "frequency" (counts of repeated rows).
        vcov: "iid", "HC0" to "HC3", "robust", "CR1" to "CR3", "NW" or "DK". Classical unless `cluster` is given.
        cluster: The column or columns to cluster by.
        lags: The number of lags for "NW" and "DK"; chosen from the number of periods if not given.
        time: The column that orders the periods, for "NW" and "DK".
        panel: The column that names the units of a panel, for "NW".
    """
    if not isinstance(formula, str) and isinstance(data, str) and "~" in data:
        raise OptionError("The formula comes first, and then the data: ols('y ~ x', data).")
    source = source_of(data)
    frequency = is_frequency(weights, weight_kind)
    options = VcovOptions.of(vcov, cluster, lags, time, panel)
    fit = retrying(lambda: _fit(formula, source, weights, frequency, options))
    warn_of_dropped(fit._regression.solution)
    return fit


def _fit(formula: str, source: Source, weights: str | None, frequency: bool, options: VcovOptions) -> Fit:
    specification = specify(formula, source, weights, frequency, options.columns)
    options.check_model(frequency, bool(specification.formula.endogenous))
    if len(responses := specification.formula.responses) > 1:
        total = " + ".join(each.name for each in responses[:2])
        raise FormulaError(
            "The formula has several responses. To fit each, use ols_many (or --many); "
            f"to fit their sum, write I({total})."
        )
    reader = source.open(specification.request)
    passes = Passes(gather(specification, reader), reader)
    solution = refine(solve(passes.system), passes)
    return Fit(Regression(solution, covariance(options, solution, passes), source, source.is_pandas, source.notes))


def ols_arrays(X: Any, y: Any, *, intercept: bool = True, **options: Any) -> Fit:
    """Regress a vector on the columns of a matrix or frame, matching rows by position.

    The terms are Intercept, x0, x1, ... unless X has names. The options are those of `ols`, with arrays
    in place of column names for `weights`, `cluster` (one, or a list of them), `time` and `panel`.
    """
    source, given = join(X, {"y": y} | option_vectors(options))
    options |= option_names(given)
    regressors = "." if len(source.names) > len(given) else "1"
    return ols(f"{given['y']} ~ {regressors}{'' if intercept else ' - 1'}", source, **options)


def is_frequency(weights: object, weight_kind: str) -> bool:
    if weights is not None and not (isinstance(weights, str) and weights):
        raise OptionError("weights must be the name of a column. Add the weights to the data, or use ols_arrays.")
    if weight_kind not in ("precision", "frequency"):
        raise OptionError(f"weight_kind must be 'precision' or 'frequency', not {weight_kind!r}.")
    if weight_kind == "frequency" and weights is None:
        raise OptionError("weight_kind='frequency' needs weights: name the column of counts.")
    return weight_kind == "frequency"
