"""The result of `Fit.bootstrap`, and the ways to ask for one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from betahat.inference.bootstrap.draws import Resampling
from betahat.inference.confidence_sets import Intervals, describe_set
from betahat.inference.questions.hypotheses import combination_columns, restrictions
from betahat.inference.questions.interactions import where_tested
from betahat.linalg.arrays import Matrix, Vector
from betahat.linalg.doubledouble import DoubleDouble
from betahat.messages import Note
from betahat.models.regression import Regression
from betahat.report.grid import paragraph
from betahat.report.table_column import Column

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from betahat.inference.bootstrap.wild import WildTest


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap:
    """A wild bootstrap test, and the values that it does not reject at the `level`."""

    hypothesis: str
    term: str | None
    """The coefficient or combination that `intervals` is for. A test of several restrictions has none."""
    estimate: float | None
    """The fit's estimate of `term`."""
    level: float
    _rows: Matrix
    _test: "WildTest"
    _regression: Regression

    @property
    def statistic(self) -> float:
        """The CR1 or, without clusters, HC1 statistic: t for one restriction, and F for several or with instruments."""
        return self._test.statistic

    @property
    def p_value(self) -> float:
        """The share of the draws whose statistic is further from zero."""
        return self._test.p_value

    @property
    def intervals(self) -> Intervals | None:
        """The set of values of `term` with p ≥ 1 - level, as pairs (low, high): several, unbounded, or none at all."""
        return self._test.curve.at_least(1 - self.level) if self._test.curve else None

    @property
    def replicates(self) -> Vector:
        """Each draw's statistic."""
        return self._test.replicates.copy()

    @property
    def reps(self) -> int:
        """The number of draws, which is fewer than asked if there are no more patterns."""
        return self._test.draws.count

    @property
    def draws(self) -> str:
        """Their kind: "rademacher" or "webb"."""
        return self._test.draws.kind

    @property
    def notes(self) -> list[str]:
        """Reasons not to trust the result, and where it holds if the term is part of an interaction."""
        return list(self._test.notes)

    def plot(self, *, ax: Any = None, labels: Mapping[str, str] | None = None) -> "Figure":
        """Return a matplotlib figure of the draws' statistics and, if there is a set, of every value's p-value."""
        from betahat.report.plots.bootstrap_plot import draws_and_curve

        return draws_and_curve(self._test, self.hypothesis, self._letter, self.term, self.level, ax, labels)

    def __repr__(self) -> str:
        return self._as_text(str)

    @property
    def _letter(self) -> str:
        return "t" if self._test.df == 1 and self._regression.solution.instruments is None else "F"

    @property
    def _method(self) -> str:
        draws, way = self._test.draws, self._test.way
        kind, among = draws.kind.title(), f"{way} ({draws.clusters:,} clusters)" if way else "observation"
        if draws.are_all:
            return f"all {draws.count:,} {kind} patterns by {among}"
        return f"{draws.count:,} {kind} draws by {among}, seed {draws.seed}"

    def _table_column(self, level: float) -> Column:
        """Return the fit's column, or a combination's one row, with the p-value and the set under what was tested."""
        from betahat.models.output import table
        from betahat.models.table_columns import column_of, with_estimates

        fit, column = self._regression, column_of(self._regression, level)
        notes = [
            f"The wild bootstrap is from {self._method}.",
            *(note.split(". ")[0].rstrip(".") + "." for note in self.notes),
        ]
        if self.term is None:
            notes.insert(0, f"The bootstrap p-value of {self.hypothesis} is {self.p_value:.3g}.")
            return replace(column, notes=[*column.notes, *notes])
        if self.term not in fit.solution.names:
            directions = self._rows[:, :-1] @ fit.solution.directions.high
            tidy = combination_columns([self.term], [self.estimate], directions, fit.covariance, level)
            column = with_estimates(column, table(tidy, pandas=False), level)
        value, under = -self._rows[0, -1], dict[str, Any]()
        under[f"Bootstrap p-value of {value:g}" if value else "Bootstrap p-value"] = self.p_value
        under[f"Bootstrap {100 * self.level:.10g}% set"] = self.intervals
        rows = [row._replace(under=under) if row.name == self.term else row for row in column.estimates]
        cautions = {"p_value": "Stars do not follow the bootstrap.", **column.cautions}
        return replace(column, estimates=rows, notes=[*column.notes, *notes], cautions=cautions)

    def _as_text(self, reword: Callable[[str], str]) -> str:
        test = "test" if self._regression.solution.instruments is None else "Anderson-Rubin test"
        p = f"p = {self.p_value:.4g}" if self.p_value else "p = 0 (no draw went further)"
        lines = [f"Wild bootstrap {test} of {self.hypothesis}: {self._letter} = {self.statistic:.6g}, {p}"]
        if (intervals := self.intervals) is not None:
            lines.append(f"{100 * self.level:.10g}% confidence set for {self.term}: {describe_set(intervals)}")
        lines += f"From {self._method}.", *map(reword, self.notes)
        return "\n".join(line for text in lines for line in paragraph(text))


def bootstrap(regression: Regression, hypothesis: str | Sequence[str], resampling: Resampling) -> Bootstrap:
    """Bootstrap the test of a hypothesis, written as for `Fit.test`."""
    rows, text = restrictions(regression.solution, hypothesis, rescaled=False)
    text = text if "=" in text else f"{text} = 0"
    if len(rows) == 1 and len(named := np.flatnonzero(rows.high[0, :-1])) == 1:
        rows = rows / rows[0, named[0]]  # so that the set is that of the coefficient itself
    found, solution = _bootstrapped(regression, rows, text, resampling), regression.solution
    if where := where_tested(solution, solution.kept[rows.high[:, :-1].any(axis=0)]):
        return replace(found, _test=replace(found._test, notes=(*found._test.notes, Note(where, topic="interaction"))))
    return found


def bootstrap_combination(
    regression: Regression, weights: Vector, value: float, term: str, resampling: Resampling
) -> Bootstrap:
    """Bootstrap the test that a weighted sum of the coefficients, called `term`, has a value."""
    rows = DoubleDouble.of(np.append(weights, -float(value))[None])
    return replace(_bootstrapped(regression, rows, f"{term} = {value:g}", resampling), term=term)


def _bootstrapped(regression: Regression, rows: DoubleDouble, text: str, resampling: Resampling) -> Bootstrap:
    """Bootstrap the test of independent rows [R c] that say R b + c = 0."""
    from betahat.inference.bootstrap.wild import wild_test

    solution = regression.solution
    found = wild_test(solution, regression.covariance, regression.passes, rows, resampling)
    term, estimate = None, None
    if len(rows) == 1:
        term = _sum_of(rows.high[0, :-1], solution.names)
        estimate = float((rows[:, :-1] @ solution.coefficients).high[0])
    return Bootstrap(text, term, estimate, resampling.level, rows.high, found, replace(regression, source=None))


def _sum_of(weights: Vector, names: Sequence[str]) -> str:
    """Return a weighted sum in words, such as "a - 2 * b"."""
    parts = (
        f"{'-+'[int(weight > 0)]} {f'{abs(weight):.6g} * ' * int(abs(weight) != 1)}{name}"
        for weight, name in zip(weights, names, strict=True)
        if weight
    )
    return " ".join(parts).removeprefix("+ ")
