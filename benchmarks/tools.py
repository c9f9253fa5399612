"""How each Python tool does a workload, by its quickest public route.

A tool gets the data in its own kind of frame before the clock starts, unless the workload is about the
kind of input. It returns the call to time, and a function that picks the slopes out of that call's result.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from benchmarks.inputs import INPUTS
from benchmarks.workloads import Workload


class Answer(NamedTuple):
    """The numeric regressors' slopes and standard errors; a row each for groups and full windows."""

    coef: np.ndarray
    se: np.ndarray | None


Entry = tuple[Callable[[], Any], Callable[[Any], Answer]]


def supports(tool: str, work: Workload) -> bool:
    if tool == "polars-ds":
        return not (work.absorbed or work.cluster)
    if tool.startswith("statsmodels"):
        return not work.absorbed
    if tool == "fixest" and work.given_as == "parquet":
        return False
    return bool(work.absorbed) if tool == "pyfixest-lsmr" else not (work.by or work.window)


def load(work: Workload, path: Path) -> Any:
    """Return the saved data in the form in which the workload hands it over."""
    return INPUTS[work.given_as].make(pl.read_parquet(path).rechunk(), path)


def _pandas_supplier(work: Workload, data: Any) -> Callable[[], Any]:
    if isinstance(data, pl.DataFrame):
        frame = data.to_pandas()
        return lambda: frame
    kind = INPUTS[work.given_as]
    return partial(kind.to_pandas, data) if kind.to_pandas else lambda: kind.to_polars(data).to_pandas()


def _by_name(work: Workload, result: tuple[Any, Any]) -> Answer:
    return Answer(*(np.array([values[name] for name in work.regressors]) for values in result))


def betahat(work: Workload, data: Any) -> Entry:
    import betahat as bh

    options = work.options
    if work.by:
        fit = partial(bh.ols_by, work.formula, data, by=work.by)
    elif work.window:
        fit = partial(bh.rolling, work.formula, data, window=work.window)
    elif work.given_as == "arrays":
        fit = partial(bh.ols_arrays, *data)
    else:
        fit = partial(bh.ols, work.formula, data)

    def run() -> Any:
        result = fit(**options)
        return result.tidy() if work.tidy else (result.coef, result.se)

    def answer(result: Any) -> Answer:
        if work.tidy:
            return Answer(result["estimate"].to_numpy()[1:], result["std_error"].to_numpy()[1:])
        if work.by or work.window:
            tables = (table if isinstance(table, pl.DataFrame) else pl.from_pandas(table) for table in result)
            tables = (table.sort(work.by) if work.by else table.slice(work.window - 1) for table in tables)
            return Answer(*(table.select(work.regressors).to_numpy() for table in tables))
        return _by_name(work, result)

    return run, answer


def polars_ds(work: Workload, data: Any) -> Entry:
    import polars_ds as pds

    names = work.regressors
    to_polars = INPUTS[work.given_as].to_polars
    has_nans = any(column.dtype.is_float() and column.is_nan().any() for column in to_polars(data))
    has_gaps = any(to_polars(data).null_count().row(0))

    def run() -> pl.DataFrame:
        frame, dummies = to_polars(data), []
        if has_nans:
            frame = frame.drop_nans()
        if has_gaps:
            frame = frame.drop_nulls()
        if work.factors:
            frame = frame.to_dummies(work.factors, drop_first=True)
            dummies = [name for name in frame.columns if name not in ("y", *names)]
        y, *terms = map(pl.col, ["y", *names, *dummies])
        if work.window:
            return frame.select(fit=pds.rolling_lin_reg(*terms, target=y, add_bias=True, window_size=work.window))
        if work.weights:  # its own weights= fails on polars 2, so the rows are scaled for it
            root = pl.col(work.weights).sqrt()
            y, terms = y * root, [*(term * root for term in terms), root]
        errors = "hc3" if work.hc3 else "se"
        report = pds.lin_reg_report(*terms, target=y, add_bias=not work.weights, std_err=errors)
        return frame.group_by(work.by).agg(fit=report) if work.by else frame.select(fit=report)

    def answer(result: pl.DataFrame) -> Answer:
        if work.window:  # it has no standard errors here
            coef = result["fit"].struct.field("coeffs").slice(work.window - 1)
            return Answer(coef.list.to_array(work.width + 1).to_numpy()[:, :-1], None)
        table = (result.sort(work.by).explode("fit") if work.by else result).unnest("fit")
        table = table.filter(pl.col("features").is_in(names))
        columns = "beta", "hc3_se" if work.hc3 else "std_err"
        return Answer(*(table[name].to_numpy().reshape((-1, work.width) if work.by else -1) for name in columns))

    return run, answer


def _vcov(work: Workload) -> str | dict[str, str]:
    return {"CRV1": "+".join(work.cluster)} if work.cluster else "HC3" if work.hc3 else "iid"


def fereg(work: Workload, data: Any) -> Entry:
    import fereg as fe

    to_polars = (lambda frame: frame) if work.given_as == "pandas" else INPUTS[work.given_as].to_polars  # it reads both
    options = {"vcov": _vcov(work), "ssc": fe.ssc(k_adj=not work.hc3), "weights": work.weights}

    def run() -> Any:
        fit = fe.feols(work.formula, to_polars(data), lean=True, **options)
        return fit.coef(), fit.se()

    return run, partial(_by_name, work)


def pyfixest(work: Workload, data: Any, lsmr: bool = False) -> Entry:
    import pyfixest as pf

    frame = _pandas_supplier(work, data)
    options = {
        "vcov": _vcov(work),
        "ssc": pf.ssc(k_adj=not work.hc3),  # or it multiplies HC3 by n / (n - k)
        "weights": work.weights,
        "demeaner": pf.LsmrDemeaner() if lsmr else None,
    }

    def run() -> Any:
        fit = pf.feols(work.formula, frame(), lean=True, copy_data=False, store_data=False, **options)
        return fit.coef(), fit.se()

    return run, partial(_by_name, work)


def statsmodels(work: Workload, data: Any, formula: bool = False) -> Entry:
    import statsmodels.api as sm
    from statsmodels.regression.rolling import RollingOLS

    supply = _pandas_supplier(work, data)

    def fit(frame: Any) -> tuple[np.ndarray, np.ndarray]:
        kind, given = sm.OLS, {}
        if work.window:
            kind, given = RollingOLS, {"window": work.window}
        elif work.weights:
            kind, given = sm.WLS, {"weights": frame[work.weights].to_numpy()}
        if formula or work.factors or work.tidy:
            model = kind.from_formula(work.formula, frame, **given)
        else:
            X = frame[work.regressors].to_numpy(float)
            model = kind(frame["y"].to_numpy(float), np.column_stack([np.ones(len(X)), X]), **given)
        options = {"cov_type": "HC3"} if work.hc3 else {}
        if work.cluster:
            options = {"cov_type": "cluster", "cov_kwds": {"groups": frame[work.cluster[0]].to_numpy()}}
        result = model.fit(**options)
        coef, se = (np.asarray(each)[..., -work.width :] for each in (result.params, result.bse))  # factors come first
        return (coef[work.window - 1 :], se[work.window - 1 :]) if work.window else (coef, se)

    def run() -> Any:
        frame = supply().dropna()
        if work.by:
            return np.swapaxes([fit(group) for _, group in frame.groupby(work.by)], 0, 1)
        return fit(frame)

    return run, lambda result: Answer(*result)


TOOLS = {
    "betahat": betahat,
    "polars-ds": polars_ds,
    "fereg": fereg,
    "pyfixest": pyfixest,
    "pyfixest-lsmr": partial(pyfixest, lsmr=True),
    "statsmodels": statsmodels,
    "statsmodels-formula": partial(statsmodels, formula=True),
}
PEERS = (*list(TOOLS)[1:], "fixest")
