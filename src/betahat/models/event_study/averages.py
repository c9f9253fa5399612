"""Averages of the cells' coefficients, weighted by the cells' total weights, which are taken as fixed."""

from dataclasses import dataclass, replace

import numpy as np

from betahat.errors import DataError
from betahat.estimate.estimability import is_estimable
from betahat.estimate.solution import Solution
from betahat.inference.questions.wald import WaldTest, orthonormal, wald
from betahat.inference.student import tidy_numbers
from betahat.linalg.arrays import Indices, Matrix
from betahat.linalg.doubledouble import DoubleDouble
from betahat.messages import Note, counted, keyword, listed
from betahat.models.event_study.cohort_cells import EventCells
from betahat.models.regression import Regression


@dataclass(frozen=True, eq=False)
class Averages:
    """Each average is a row of weights on the fit's coefficients."""

    event_times: Indices
    path: Matrix
    """A row for each of the event times."""
    overall: Matrix
    """One row, for all the treated cells."""
    notes: tuple[Note, ...]

    @staticmethod
    def of(solution: Solution, cells: EventCells) -> "Averages":
        """Average the cells that the fit identifies. The others' coefficients depend on which column was dropped."""
        layout = solution.system.layout
        columns = np.flatnonzero([term is not None and term.name == cells.term for term in layout.terms])
        own = cells.levels.locate(layout.levels[cells.term])
        times = cells.event_times[own[own > 0] - 1]
        known = np.isin(columns, solution.kept)
        if len(solution.dropped):
            known &= is_estimable(solution, DoubleDouble.of((columns[:, None] == np.arange(len(layout.names))) * 1.0))
        if not (times[known] >= 0).any():
            raise DataError(
                "No effect of the treatment can be told from the controls and effects, so there is nothing to "
                "compare. Leave out any that marks the treated rows, or that gives each cohort its own periods. "
                "Some units, treated and not, must be seen both at the reference and after treatment. "
                "Trends by unit or cohort need two event times in ",
                keyword("ref"),
                ".",
            )
        totals = np.zeros((len(solution.kept), len(event_times := np.unique(times[known]))))
        where = np.searchsorted(solution.kept, columns[known]), np.searchsorted(event_times, times[known])
        totals[where] = solution.system.raw.high[0, columns[known]]
        treated = totals[:, event_times >= 0].sum(axis=1)
        notes: tuple[Note, ...] = ()
        if lost := [layout.names[column] for column in columns[~known]]:
            said = f"The averages leave out {counted(len(lost), 'cell')} with nothing to compare with, given the "
            notes = (Note(said, f"controls and effects: {listed(lost)}.", topic="unidentified", names=lost),)
        return Averages(event_times, (totals / totals.sum(axis=0)).T, (treated / treated.sum())[None], notes)


def tested(fit: Regression, weights: Matrix, level: float) -> Matrix:
    """Return a row for each numeric column of `tidy`, and a column for each row of weights."""
    directions, estimates = _applied(fit.solution, weights)
    errors, df = fit.covariance.errors(directions.high), fit.covariance.degrees_of_freedom(directions.high)
    return tidy_numbers(estimates.high, errors, df, level)


def pre_trend_test(fit: Regression, averages: Averages) -> WaldTest:
    """Test that the averages before treatment are zero, leaving out those that have no error."""
    leads = averages.event_times < 0
    directions, estimates = _applied(fit.solution, averages.path[leads])
    known = ~np.isnan(fit.covariance.errors(directions.high))
    test = wald(fit.covariance, *orthonormal(directions[known], estimates[known]), "no effect before treatment")
    if not len(known):
        return replace(test, note="No event time before treatment has an estimate, so there is nothing to test.")
    if known.all():
        return test
    left_out = f"It leaves out {event_times_named(averages.event_times[leads][~known])}, for want of a standard error."
    return replace(test, note=f"{left_out} {test.note}".strip())


def event_times_named(times: Indices) -> str:
    """List some event times, with runs as ranges: `event times -9 to -7, 4`."""
    runs = np.split(times, np.flatnonzero(np.diff(times) != 1) + 1)
    spelled = (f"{run[0]} to {run[-1]}" if len(run) > 2 else ", ".join(map(str, run)) for run in runs)
    return f"event time{'s' * (len(times) > 1)} {', '.join(spelled)}"


def _applied(solution: Solution, weights: Matrix) -> tuple[DoubleDouble, DoubleDouble]:
    """Return the directions of θ along which some combinations of the coefficients move, and their values."""
    exact = DoubleDouble.of(weights)
    return exact @ solution.directions, exact @ solution.coefficients
