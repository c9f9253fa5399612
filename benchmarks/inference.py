"""The covariances, tests and intervals of a finished fit, on a million rows, beside statsmodels' counterparts."""

import warnings
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np
import polars as pl

import betahat as bh
from benchmarks import data, diagnostics
from benchmarks.diagnostics import ROWS, WIDTH
from benchmarks.table import Row
from benchmarks.timing import Settings, best_time

SMALL = "y ~ " + " + ".join(f"x{j}" for j in range(WIDTH))
LARGE = f"{SMALL} + a + x0:a"
LAGS, UNITS = 8, 500

Method = Callable[[SimpleNamespace], Any]


def _errors(vcov: str, **options: Any) -> Method:
    return lambda given: np.asarray(given.small.with_vcov(vcov, **options).se)


def _their_errors(kind: str, options: Callable[[Any], dict[str, Any]] = lambda frame: {}) -> Method:
    def run(given: SimpleNamespace) -> Any:
        for cached in ("cov_HC1", "cov_HC3"):
            given.small._cache.pop(cached, None)
        return given.small.get_robustcov_results(kind, **options(given.frame)).bse

    return run


def _their_anova(*fits: Any, **options: Any) -> Any:
    from statsmodels.stats.anova import anova_lm

    return anova_lm(*fits, **options)["F"]


def _their_ratio(given: SimpleNamespace) -> Any:
    from statsmodels.stats._delta_method import NonlinearDeltaCov

    return NonlinearDeltaCov(
        lambda b: b[1:2] / b[2:3], given.small.params.values, given.small.cov_params()
    ).se_vectorized()


def _panel(frame: Any) -> dict[str, Any]:
    return {"maxlags": LAGS, "groups": frame["unit"].to_numpy()}


METHODS: dict[str, tuple[Method, Method | None, str]] = {
    "HC1": (_errors("HC1"), _their_errors("HC1"), "the same"),
    "HC3": (_errors("HC3"), _their_errors("HC3"), "the same"),
    "CR1": (
        _errors("CR1", cluster="g"),
        _their_errors("cluster", lambda frame: {"groups": frame["g"].to_numpy()}),
        "the same",
    ),
    "CR1, two ways": (
        lambda given: given.small.with_vcov(cluster=["g", "unit"]) and None,
        _their_errors("cluster", lambda frame: {"groups": frame[["g", "unit"]].to_numpy()}),
        "another small-sample factor",
    ),
    "CR2": (_errors("CR2", cluster="g"), None, ""),
    "CR2, small groups": (_errors("CR2", cluster="ten"), None, ""),
    "CR3": (_errors("CR3", cluster="g"), None, ""),
    "NW": (
        _errors("NW", lags=LAGS),
        _their_errors("HAC", lambda _: {"maxlags": LAGS, "use_correction": True}),
        "the same",
    ),
    "NW, panel": (
        lambda given: given.small.with_vcov("NW", lags=LAGS, time="period", panel="unit") and None,
        _their_errors("hac-panel", _panel),
        "another factor; needs sorted rows",
    ),
    "DK": (
        _errors("DK", lags=LAGS, time="period"),
        _their_errors("hac-groupsum", lambda frame: {"maxlags": LAGS, "time": frame["period"].to_numpy()}),
        "the same",
    ),
    "test": (
        lambda given: given.small.test("x0 = x1, x2 = 1").statistic,
        lambda given: given.small.f_test("x0 = x1, x2 = 1").fvalue,
        "the same",
    ),
    "estimate": (
        lambda given: given.small.estimate("x0 / x1")["std_error"],
        _their_ratio,
        "the error alone, from a Python function",
    ),
    "slopes": (lambda given: given.large.slopes().height, None, ""),
    "anova, type 1": (
        lambda given: given.small.anova(1)["statistic"][:-1],
        lambda given: _their_anova(given.small, typ=1)[:-1],
        "the same",
    ),
    "anova, type 2": (
        lambda given: np.sort(given.large.anova(2)["statistic"][:-1]),
        lambda given: np.sort(_their_anova(given.large, typ=2)[:-1]),
        "the same",
    ),
    "anova, type 3": (
        lambda given: given.large.anova(3)["statistic"][-2],
        lambda given: _their_anova(given.large, typ=3)["x0:a"],
        "the same, given sum-to-zero coding",
    ),
    "anova, two fits": (
        lambda given: bh.anova(given.small, given.large)["statistic"],
        lambda given: _their_anova(given.small, given.large).iloc[-1],
        "the same, unchecked",
    ),
    "predict_interval": (
        lambda given: given.small.predict_interval(given.frame)["high"],
        lambda given: given.small.get_prediction(given.frame).conf_int(obs=True)[:, 1],
        "the same",
    ),
}


def _measure(name: str, ours: bool, settings: Settings) -> tuple[float, Any]:
    warnings.simplefilter("ignore")
    rows = UNITS * max(20, int(ROWS * settings.scale) // UNITS)
    unit, period = np.divmod(np.arange(rows), rows // UNITS)
    frame = data.grouped(rows, WIDTH, 200).with_columns(
        unit=unit, period=period, ten=np.arange(rows) // 10, a=pl.format("a{}", pl.col("g") % 4)
    )
    if ours:
        given = SimpleNamespace(frame=frame, small=bh.ols(SMALL, frame), large=bh.ols(LARGE, frame))
    else:
        from statsmodels.formula.api import ols

        table = frame.to_pandas()
        given = SimpleNamespace(frame=table, small=ols(SMALL, table).fit())
        given.large = ols(LARGE, table).fit() if name.startswith("anova") else None
    return best_time(lambda: METHODS[name][not ours](given), settings.repeats)


def race(settings: Settings) -> Iterator[Row]:
    return diagnostics.race(settings, METHODS, _measure)
