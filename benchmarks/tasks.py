"""Whole tasks, from the data to the answer that a user wants, each beside its fastest peers.

A tool is a function from a frame to the numbers that must agree. R's are in tasks.R.
"""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import polars as pl

from benchmarks import data
from benchmarks.race import TOLERANCE, brief, verdict
from benchmarks.table import Row, duration
from benchmarks.timing import LONGEST, SHORTEST, Settings, best_time, cores, export, isolated, run_r

Tool = Callable[[Any], Any]
M = 1_000_000
DRAWS = 9_999
_ON_PANDAS = ("pyfixest", "scikit-learn")


@dataclass(frozen=True)
class Task:
    rows: int
    width: int
    make: data.Maker
    target: float | None
    ours: Tool
    peers: dict[str, Tool] = field(default_factory=dict)
    in_r: str | None = None  # the name under which R's entry is shown
    tolerance: float | tuple[float, ...] = TOLERANCE  # relative, for all the numbers or for each


def _terms(count: int) -> list[str]:
    return [f"x{j}" for j in range(count)]


def _model(count: int) -> str:
    return f"y ~ {' + '.join(_terms(count))}"


def _term_rows(tidy: pl.DataFrame, term: str) -> np.ndarray:
    return tidy.filter(pl.col("term") == term).select("estimate", "std_error").to_numpy()


_STEPS = f"y + y1 + y2 ~ treated + csw0({', '.join(_terms(7))}) | unit + year"


def specifications(frame: pl.DataFrame) -> Any:
    import betahat as bh

    return np.sort(_term_rows(bh.ols_many(_STEPS, frame, cluster="state").tidy(), "treated"), axis=0)


def specifications_fereg(frame: pl.DataFrame) -> Any:
    import fereg

    fits = fereg.feols(_STEPS, frame, vcov={"CRV1": "state"}, lean=True).to_list()
    return np.sort([(fit.coef()["treated"], fit.se()["treated"]) for fit in fits], axis=0)


_STORES = "y ~ x0 + x1 | store + week"


def groups(frame: pl.DataFrame) -> Any:
    import betahat as bh

    return _term_rows(bh.ols_by(_STORES, frame, by="product", cluster="store").tidy().sort("product"), "x0")


def groups_fereg(frame: pl.DataFrame) -> Any:
    import fereg

    parts = sorted(frame.partition_by("product", as_dict=True).items(), key=lambda item: item[0])
    fits = (fereg.feols(_STORES, part, vcov={"CRV1": "store"}, lean=True) for _, part in parts)
    return [(fit.coef()["x0"], fit.se()["x0"]) for fit in fits]


def lags(frame: pl.DataFrame) -> Any:
    import betahat as bh

    fit = bh.ols("y ~ l(x0, 0:2) | unit + year", frame, time="year", panel="unit", cluster="state")
    return fit.tidy().select("estimate", "std_error").to_numpy().T


def sun_abraham(frame: pl.DataFrame) -> Any:
    import betahat as bh

    study = bh.event_study("y ~ x0 + x1 | unit + year", frame, cohort="cohort", time="year", cluster="state")
    return study.att.select("estimate", "std_error").row(0)


def conley(frame: pl.DataFrame) -> Any:
    import betahat as bh

    return bh.ols(_model(5), frame, vcov=bh.Conley("lat", "lon", cutoff_km=100)).tidy()["std_error"]


def conley_fereg(frame: pl.DataFrame) -> Any:
    import fereg

    place = {"lat": "lat", "lon": "lon", "cutoff": 100}
    return fereg.feols(_model(5), frame, vcov="conley", vcov_kwargs=place, lean=True).se()


def bootstrap(formula: str, cluster: str, frame: pl.DataFrame) -> Any:
    import betahat as bh

    found = bh.ols(formula, frame, cluster=cluster).bootstrap("placebo = 0", reps=DRAWS)
    return found.intervals and (found.statistic, 1 + found.p_value)


def bootstrap_pyfixest(formula: str, cluster: str, frame: Any) -> Any:
    import pyfixest

    fit = pyfixest.feols(formula, frame, vcov={"CRV1": cluster}, copy_data=False)
    found = fit.wildboottest(param="placebo", reps=DRAWS, seed=0)
    return found["t value"], 1 + found["Pr(>|t|)"]


def _bootstrap(rows: int, width: int, make: data.Maker, target: float, formula: str, cluster: str) -> Task:
    ours, peer = (partial(tool, formula, cluster) for tool in (bootstrap, bootstrap_pyfixest))
    # pyfixest's t counts the effects that are nested in clusters.
    # The p-values come from different draws, and so agree to a few of their standard errors.
    return Task(rows, width, partial(data.with_placebo, make), target, ours, {"pyfixest": peer}, None, (1e-3, 0.02))


def cross_validation(frame: pl.DataFrame) -> Any:
    import betahat as bh

    return bh.ols(_model(30), frame).cross_validate(folds="fold").mse


def cross_validation_sklearn(frame: Any) -> Any:
    from sklearn.linear_model import LinearRegression
    from sklearn.model_selection import PredefinedSplit, cross_val_predict

    X, y = frame[_terms(30)].to_numpy(), frame["y"].to_numpy()
    return np.mean((y - cross_val_predict(LinearRegression(), X, y, cv=PredefinedSplit(frame["fold"]))) ** 2)


def selection(method: str, frame: pl.DataFrame) -> Any:
    import betahat as bh

    chosen = dict(bh.ols(_model(30), frame).select(method, "bic").fit.tidy().select("term", "estimate").rows())
    return [chosen.get(term, 0.0) for term in _terms(30)]


TASKS = {
    "specifications": Task(M, 7, data.outcomes, 4, specifications, {"fereg": specifications_fereg}),
    "groups-effects": Task(2 * M, 2, data.stores, 4, groups, {"fereg": groups_fereg}),
    "lags": Task(M, 2, data.unbalanced_policy, 4, lags, in_r="fixest"),
    "sun-abraham": Task(200_000, 2, data.policy, 50, sun_abraham, in_r="fixest"),
    # The peers' distances are approximate.
    "conley": Task(100_000, 5, data.places, 10, conley, {"fereg": conley_fereg}, "fixest", 0.03),
    "bootstrap": _bootstrap(M, 2, data.policy, 20, "y ~ placebo + x0 + x1 | state + year", "state"),
    "bootstrap-1000": _bootstrap(
        100_000, 4, partial(data.grouped, rows_per_group=100), 100, f"{_model(4)} + placebo", "g"
    ),
    "cross-validation": Task(200_000, 30, data.folds, 40, cross_validation, {"scikit-learn": cross_validation_sklearn}),
    "selection": Task(100_000, 30, data.half_relevant, 100, partial(selection, "backward"), in_r="R's step"),
    "best-subsets": Task(100_000, 30, data.half_relevant, None, partial(selection, "best")),
}


def _measure_here(name: str, tool: Tool, path: Path, repeats: int) -> tuple[float, np.ndarray]:
    warnings.simplefilter("ignore")
    frame = pl.read_parquet(path).rechunk()
    seconds, answer = best_time(partial(tool, frame.to_pandas() if name in _ON_PANDAS else frame), repeats)
    return seconds, np.ravel(answer).astype(float)


def _measure_in_r(name: str, path: Path, settings: Settings) -> tuple[float, np.ndarray]:
    output = run_r("tasks.R", [export(path), settings.repeats, SHORTEST, LONGEST, cores(), name], settings)
    seconds, *values = map(float, output.split())
    return seconds, np.array(values)


def _peers(name: str, path: Path, ours: np.ndarray, settings: Settings) -> Iterator[tuple[str, float | str]]:
    task = TASKS[name]
    runs = {
        peer: partial(isolated, _measure_here, peer, tool, path, settings.repeats) for peer, tool in task.peers.items()
    }
    if task.in_r:
        runs[task.in_r] = partial(_measure_in_r, name, path, settings)
    for peer, run in runs.items():
        try:
            seconds, theirs = run()
        except Exception as error:  # a peer that is absent or fails must not end the race
            yield peer, f"did not run ({brief(error)})"
            continue
        agrees = ours.shape == theirs.shape and (np.abs(theirs - ours) <= np.abs(ours) * task.tolerance).all()
        yield peer, seconds if agrees else f"DISAGREES: {theirs[:4]} for {ours[:4]} ({duration(seconds)})"


def race(name: str, settings: Settings) -> Row:
    task = TASKS[name]
    frame = task.make(max(2_000, round(task.rows * settings.scale)), task.width)
    size = f"{frame.height:,} x {task.width}"
    with TemporaryDirectory(prefix="betahat-bench-") as folder:
        frame.write_parquet(path := Path(folder, "data.parquet"), compression="uncompressed")
        try:
            seconds, answer = isolated(_measure_here, "betahat", task.ours, path, settings.repeats)
        except Exception as error:  # the other tasks are still worth running
            return Row([name, size, "FAILED", "", "", "", brief(error)], failed=True)
        if task.target is None:
            return Row([name, size, duration(seconds), "", "", f"1 s {'met' if seconds < 1 else 'MISSED'}", ""])
        return verdict(name, size, seconds, list(_peers(name, path, answer, settings)), task.target)
