"""From a fit to the plain values that its diagnostic table and residual plots are drawn from."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from betahat.errors import LimitError
from betahat.estimate.scoring import Chunk, Fitted
from betahat.inference.diagnostics import influence
from betahat.inference.diagnostics.diagnosis import diagnose
from betahat.inference.diagnostics.finding import Finding, finding_columns, missing
from betahat.inference.leverage import Leverage
from betahat.inference.questions.instrument_tests import instrument_findings
from betahat.linalg.arrays import Indices, Matrix
from betahat.models.regression import Regression
from betahat.report import readings
from betahat.report.plots.residual_plots import PlottedRows
from betahat.sources.indexes import is_out_of_order


def findings(fit: Regression, purpose: str) -> dict[str, Finding]:
    """Return the tests of the assumptions, and then any of the instruments' need and validity."""
    found = diagnose(fit.solution, fit.passes(purpose))
    if is_out_of_order(fit.index):
        cause = missing("The rows are not in the order of the dates in their index. Sort them with sort_index().")
        found |= dict.fromkeys(("breusch_godfrey", "durbin_watson"), cause)
    if fit.covariance.stages:
        instruments = instrument_findings(fit.solution, fit.covariance, fit.passes)
        found |= {test: finding for test, finding in instruments.items() if test in readings.WORDINGS}
    return found


def test_columns(fit: Regression, explain: bool, reword: Callable[[str], str] = str) -> dict[str, Any]:
    """Return the table of `diagnose`. `reword=for_shell` gives the readings for the command line."""
    found = findings(fit, "diagnose")
    columns = finding_columns(found)
    if explain:
        columns["reading"] = [reword(readings.of_test(*each, fit.covariance.kind)) for each in found.items()]
    return columns


def row_names(fit: Regression, indices: Indices) -> Callable[[int], str]:
    """Return the name of the kth used row, given their indices: its pandas index, or else its place from 0."""
    index = fit.index
    return lambda k: str(indices[k] if index is None else index[indices[k]]).removesuffix(" 00:00:00")


def residuals_of(fit: Regression) -> PlottedRows:
    """Read what the residual plots show of each used row."""
    solution, passes = fit.solution, fit.passes("The plot")
    residuals, leverage = influence.Residuals.of(solution), None
    with suppress(LimitError):  # three of the four plots do without
        leverage = Leverage.of(solution)
    values = passes.per_row(partial(_plotted, Fitted.of(solution), residuals, leverage))
    used = np.flatnonzero(~np.isnan(values[0]))
    fitted, residual, h, weights = values if len(used) == values.shape[1] else values[:, used]
    standardised, distance = residual / residuals.sigma, None
    if leverage and solution.instruments is None:
        standardised = influence.standardise(standardised, h)
        distance = influence.cooks_distance(standardised, h, solution.rank)
    return PlottedRows(
        fitted,
        residual if solution.residual_length else np.zeros(len(used)),
        standardised,
        h if leverage else None,
        distance,
        counts=weights if solution.system.design.specification.frequency else None,
        weighted=residuals.precision,
        rank=solution.rank,
        response=fit.response,
        name=row_names(fit, used),
    )


def _plotted(fitted: Fitted, residuals: influence.Residuals, leverage: Leverage | None, chunk: Chunk) -> Matrix:
    values = np.ones((4, chunk.size))
    values[0], values[1] = fitted(chunk)[0], residuals.weighted(chunk, residuals.raw(chunk))
    values[2], values[3] = leverage(chunk) if leverage else np.nan, chunk.weights_or_ones
    return values
