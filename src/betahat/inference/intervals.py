"""Confidence intervals for the mean at new rows, and prediction intervals for new observations."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from betahat.errors import OptionError
from betahat.estimate.absorbed import Absorbed
from betahat.estimate.combination import Combination
from betahat.estimate.prediction import on_new_rows
from betahat.estimate.scoring import Chunk, Fitted, coordinates
from betahat.estimate.solution import Solution, widened
from betahat.inference.leverage import Leverage
from betahat.inference.sandwich.covariance import Covariance
from betahat.inference.student import critical_value
from betahat.linalg.arrays import Matrix, Vector
from betahat.messages import Message
from betahat.sources.base import Source

COLUMNS = ("fit", "std_error", "low", "high")


@dataclass(frozen=True, eq=False)
class _Bands:
    fitted: Fitted
    directions: Combination
    covariance: Covariance
    absorbed: Absorbed
    is_prediction: bool
    level: float

    def __call__(self, chunk: Chunk) -> Matrix:
        (fit,), directions, sigma = self.fitted(chunk), self.directions(chunk.points).T, self.covariance.scale
        errors = self.covariance.errors(directions)
        if self.absorbed or self.is_prediction:
            effects = self.absorbed.leverage(chunk.points.effects)
            errors = np.hypot(errors, sigma * np.sqrt(effects + self.is_prediction))
        margins = critical_value(self.covariance.degrees_of_freedom(directions), self.level) * errors
        return np.array([fit, errors, fit - margins, fit + margins])


def intervals(solution: Solution, covariance: Covariance, source: Source, kind: str, level: float) -> Iterator[Matrix]:
    """Yield, batch by batch, a row for each of `COLUMNS` and a column for each new row."""
    if kind not in ("prediction", "confidence"):
        raise OptionError(f"kind must be 'prediction' (a new observation) or 'confidence' (the mean), not {kind!r}.")
    critical_value(1.0, level)
    system = solution.system
    if system.absorbed and covariance.kind != "iid":
        raise OptionError(
            f"The {covariance.kind} covariance covers the coefficients but not the absorbed effects, which an interval "
            "needs too. ",
            Message("Use with_vcov('iid') first", shell="Fit it with --vcov iid"),
            ", or write the effects as factors before the |.",
        )
    own = Leverage.of(_on_regressors(solution))
    bands = _Bands(Fitted.of(solution), own.coordinates, covariance, own.absorbed, kind == "prediction", level)
    return on_new_rows(solution, source, bands)


def margins_of_change(solution: Solution, covariance: Covariance, source: Source, level: float) -> Vector:
    """Return the margin of each later row's prediction less the first row's, for rows in the same absorbed levels."""
    combination = coordinates(_on_regressors(solution))
    q = np.concatenate(list(on_new_rows(solution, source, lambda chunk: combination(chunk.points))), axis=1).T
    return critical_value(covariance.degrees_of_freedom(q[1:] - q[0]), level) * covariance.errors(q[1:] - q[0])


def _on_regressors(solution: Solution) -> Solution:
    """A new row meets the regressors themselves, where an instrumented fit's q holds their first-stage fits."""
    return replace(solution, basis=widened(solution.inverse, solution.kept, len(solution.system.raw)))
