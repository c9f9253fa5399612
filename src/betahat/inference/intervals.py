"""Confidence intervals for the mean at new rows, and prediction intervals for new observations."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from betahat.errors import DataError, OptionError
from betahat.estimate.absorbed import Absorbed
from betahat.estimate.combination import Combination
from betahat.estimate.prediction import on_new_rows
from betahat.estimate.scoring import Chunk, Fitted, coordinates
from betahat.estimate.solution import Solution, widened
from betahat.inference.leverage import Leverage
from betahat.inference.sandwich.covariance import Covariance
from betahat.inference.student import check_level, critical_value
from betahat.linalg.arrays import Matrix, Vector
from betahat.messages import Message
from betahat.sources.base import Source
from betahat.sources.floats import floats

COLUMNS = ("fit", "std_error", "low", "high")


@dataclass(frozen=True, eq=False)
class _Means:
    """For each row: the fitted mean, its error, the critical value, and the row's weight."""

    fitted: Fitted
    directions: Combination
    covariance: Covariance
    absorbed: Absorbed
    level: float

    def __call__(self, chunk: Chunk) -> Matrix:
        values, directions = np.empty((4, chunk.size)), self.directions(chunk.points).T
        values[0], values[1] = self.fitted(chunk)[0], self.covariance.errors(directions)
        if self.absorbed:
            effects = self.absorbed.leverage(chunk.points.dummies)
            values[1] = np.hypot(values[1], self.covariance.scale * np.sqrt(effects))
        values[2] = critical_value(self.covariance.degrees_of_freedom(directions), self.level)
        values[3] = chunk.weights_or_ones
        return values


def intervals(
    solution: Solution, covariance: Covariance, source: Source, kind: str, level: float, weights: Any = None
) -> Iterator[Matrix]:
    """Yield, batch by batch, a row for each of `COLUMNS` and a column for each new row.

    A new observation has variance σ² / w. Under precision weights w is in the rows' own column, unless `weights`
    gives one for all rows, or one for each.
    """
    if kind not in ("prediction", "confidence"):
        raise OptionError(f"kind must be 'prediction' (a new observation) or 'confidence' (the mean), not {kind!r}.")
    check_level(level)
    system, specification = solution.system, solution.system.layout.specification
    if system.absorbed and covariance.kind != "iid":
        raise OptionError(
            f"The {covariance.kind} covariance covers the coefficients but not the absorbed effects, which an interval "
            "needs too. ",
            Message("Use with_vcov('iid') first", shell="Fit it with --vcov iid"),
            ", or write the effects as factors before the |.",
        )
    column = specification.weights if kind == "prediction" and not specification.frequency else None
    if weights is not None and not column:
        raise OptionError("weights is only for the prediction intervals of a fit with precision weights. Leave it out.")
    if column and weights is None and column not in source.names:
        raise DataError(
            f"The model has precision weights, so a new row's spread depends on its weight. Add the column {column!r}",
            Message(", pass weights=, or use kind='confidence'", shell=", or use --interval confidence"),
            " for the mean.",
        )
    given = None if weights is None else _checked(weights)
    own = Leverage.of(_on_regressors(solution))
    means = _Means(Fitted.of(solution), own.coordinates, covariance, own.absorbed, level)
    batches = on_new_rows(solution, source, means, weighted=bool(column) and given is None)
    return _bounds(batches, covariance.scale if kind == "prediction" else 0.0, given)


def _checked(weights: Any) -> Vector:
    given = floats(weights, "weights")
    if given.ndim > 1 or (given <= 0).any() or np.isinf(given).any():
        raise DataError("weights must be one positive number, or one for each new row.")
    return given


def _bounds(batches: Iterator[Matrix], sigma: float, given: Vector | None) -> Iterator[Matrix]:
    done = 0
    for fit, errors, critical, weights in batches:
        if given is not None:
            weights = given[done : done + len(fit)] if given.ndim else given
            if (done := done + len(fit)) > given.size and given.ndim:
                break
        errors = np.hypot(errors, sigma / np.sqrt(weights))
        yield np.array([fit, errors, fit - critical * errors, fit + critical * errors])
    if given is not None and given.ndim and done != len(given):
        raise DataError(f"weights has {len(given):,} values, which is not one for each new row.")


def margins_of_change(solution: Solution, covariance: Covariance, source: Source, level: float) -> Vector:
    """Return the margin of each later row's prediction less the first row's, for rows in the same absorbed levels."""
    combination = coordinates(_on_regressors(solution))
    q = np.concatenate(list(on_new_rows(solution, source, lambda chunk: combination(chunk.points))), axis=1).T
    return critical_value(covariance.degrees_of_freedom(q[1:] - q[0]), level) * covariance.errors(q[1:] - q[0])


def _on_regressors(solution: Solution) -> Solution:
    """A new row meets the regressors themselves, where an instrumented fit's q holds their first-stage fits."""
    return replace(solution, basis=widened(solution.inverse, solution.kept, len(solution.system.raw)))
