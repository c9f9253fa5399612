"""Correct digits on NIST's certified linear regressions: the fewest in any coefficient or standard error.

The folder holds NAME.csv for each set, and certified.json, which maps each NAME to its `formula` and to
lists `coef` and `se` of the certified values as text, with the intercept first.
"""

import json
import math
import warnings
from collections.abc import Iterator, Sequence
from decimal import Decimal
from functools import partial
from pathlib import Path

import polars as pl

from benchmarks.table import Row
from benchmarks.timing import Settings, run_r

CERTIFIED_DIGITS = 15


def _betahat(formula: str, path: Path) -> list[float]:
    import betahat as bh

    fit = bh.ols(formula, path)
    return [*fit.coef.values(), *fit.se.values()]


def _statsmodels(formula: str, path: Path) -> list[float]:
    import statsmodels.formula.api as smf

    fit = smf.ols(formula, _floats(path).to_pandas()).fit()
    return [*fit.params, *fit.bse]


def _pyfixest(formula: str, path: Path) -> list[float]:
    import pyfixest as pf

    fit = pf.feols(formula, _floats(path).to_pandas(), vcov="iid")
    return [*fit.coef(), *fit.se()]


def _polars_ds(formula: str, path: Path) -> list[float]:
    import formulaic
    import polars_ds as pds

    y, X = formulaic.model_matrix(formula, _floats(path).to_pandas(), output="numpy")
    design = pl.DataFrame(X.copy(), orient="row")
    report = pds.lin_reg_report(*design.columns, target="y")
    table = design.with_columns(y=y.ravel()).select(fit=report).unnest("fit")
    return [*table["beta"], *table["std_err"]]


def _in_r(function: str, settings: Settings, formula: str, path: Path) -> list[float]:
    return [float(value) for value in run_r("nist.R", [function, formula, path], settings).split()]


def _floats(path: Path) -> pl.DataFrame:
    return pl.read_csv(path, infer_schema=False).cast(pl.Float64)


def correct_digits(found: Sequence[float], certified: Sequence[str]) -> float:
    """Return the least log relative error; it is the absolute error where the certified value is zero."""
    if not all(map(math.isfinite, found)):
        return 0.0
    pairs = zip(map(Decimal, found), map(Decimal, certified), strict=True)
    worst = max(abs(value - truth) / (abs(truth) or 1) for value, truth in pairs)
    return max(0.0, -math.log10(max(worst, 10**-CERTIFIED_DIGITS)))


_PYTHON = {"betahat": _betahat, "statsmodels": _statsmodels, "polars-ds": _polars_ds, "pyfixest": _pyfixest}
HEADER = {"Data set": 8} | dict.fromkeys([*_PYTHON, "R lm", "R fixest"], 11)


def digits(folder: Path, settings: Settings) -> Iterator[Row]:
    warnings.simplefilter("ignore")
    tools = [*_PYTHON.values(), partial(_in_r, "lm", settings), partial(_in_r, "feols", settings)]
    for name, certified in json.loads((folder / "certified.json").read_text()).items():
        truth, cells = certified["coef"] + certified["se"], []
        for tool in tools:
            try:
                found = tool(certified["formula"], folder / f"{name}.csv")
            except Exception:  # one tool's failure is a result like any other
                cells.append("did not run")
                continue
            cells.append(f"{correct_digits(found, truth):.1f}" if len(found) == len(truth) else "drops terms")
        yield Row([name, *cells], failed=not cells[0][0].isdigit())
