"""All that was estimated for one model. `Fit` is the public view of it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import field, replace
from typing import Any

import numpy as np

from betahat.caching import cached_property
from betahat.design.specification import Specification
from betahat.estimate import scoring
from betahat.estimate.passes import Passes
from betahat.estimate.prediction import on_new_rows
from betahat.estimate.scoring import Fitted
from betahat.estimate.solution import Solution
from betahat.estimate.statistics import Measures, within_r_squared
from betahat.estimate.two_stage import first_stages
from betahat.frozen import frozen
from betahat.inference import intervals
from betahat.inference.cautions import inference_notes
from betahat.inference.questions.instrument_tests import first_stage_tests
from betahat.inference.questions.wald import WaldTest, all_slopes
from betahat.inference.sandwich.covariance import Covariance
from betahat.inference.student import tidy_numbers
from betahat.linalg.arrays import Matrix, Vector
from betahat.models.notes import notes_on
from betahat.models.output import ByTerm
from betahat.sources.base import Source


@frozen
class Regression:
    """A solution, its covariance, and where its rows are, if they are still at hand."""

    solution: Solution
    covariance: Covariance
    source: Source | None
    pandas: bool = False
    """Whether tables are pandas frames."""
    source_notes: tuple[str, ...] = ()
    variable_labels: Mapping[str, str] = field(default_factory=dict)
    """The descriptions of the columns, from a Stata, SPSS or SAS file."""

    def passes(self, purpose: str, labels: Sequence[str] = ()) -> Passes:
        """Open the rows again, with any further columns of labels. `purpose` starts the refusal if they are gone."""
        return Passes.over(self.solution.system, self.source, purpose, labels)

    @property
    def specification(self) -> Specification:
        """The model that was fitted."""
        return self.solution.system.layout.specification

    @property
    def index(self) -> Any:
        """The pandas index that results by row keep."""
        return self.source.index if self.source is not None else None

    @property
    def response(self) -> str:
        """The name of the dependent variable."""
        return self.solution.system.layout.names[self.solution.roles.response]

    @property
    def dropped(self) -> list[str]:
        """The names of the collinear columns."""
        return [self.solution.system.layout.names[column] for column in self.solution.dropped]

    @cached_property
    def coef(self) -> ByTerm:
        """The coefficients, by term."""
        return ByTerm(self.solution.names, self.solution.coefficients.high)

    @cached_property
    def errors(self) -> Vector:
        """Their standard errors."""
        return self.covariance.errors(self.solution.directions.high)

    @cached_property
    def df(self) -> Vector | float:
        """The degrees of freedom of each coefficient's test."""
        return self.covariance.degrees_of_freedom(self.solution.directions.high)

    def tested(self, level: float = 0.95) -> Matrix:
        """Return a row for each numeric column of `tidy`."""
        return tidy_numbers(self.solution.coefficients.high, self.errors, self.df, level)

    @cached_property
    def overall(self) -> WaldTest:
        """The test of all slopes."""
        return all_slopes(self.solution, self.covariance)

    @cached_property
    def first_stage_f(self) -> ByTerm:
        """The F statistic of the instruments, for each endogenous column."""
        tests = first_stage_tests(self.solution, self.covariance)
        return ByTerm(list(tests), np.array([test.statistic for test in tests.values()]))

    @property
    def notes(self) -> list[str]:
        """All that a reader must be told: of the source, then the sample and the columns, then the errors."""
        return [*self.source_notes, *notes_on(self.solution), *inference_notes(self.solution, self.covariance)]

    @cached_property
    def measures(self) -> dict[str, Any]:
        """σ, R² and the likelihood."""
        return Measures.of(self.solution).statistics()

    def statistics(self) -> dict[str, float]:
        """Return the row of `glance`."""
        solution, found = self.solution, {name: float(value) for name, value in self.measures.items()}
        fit = {name: found.pop(name) for name in ("sigma", "r2", "adj_r2")}
        tests = {
            "within_r2": within_r_squared(solution),
            "f": self.overall.statistic,
            "f_p_value": self.overall.p_value,
        }
        return {"nobs": solution.nobs, "df_resid": solution.df_resid} | fit | tests | found

    def first_stages(self) -> list["Regression"]:
        """Return the regression of each endogenous variable on the instruments."""
        stages = zip(first_stages(self.solution), self.covariance.stages, strict=True)
        return [replace(self, solution=solution, covariance=own) for solution, own in stages]

    def by_row(self, residuals: bool) -> Vector:
        """Return each input row's residual or else its fitted value, NaN where it was not used."""
        if not residuals:
            return np.asarray(self.passes("fitted").per_row(Fitted.of(self.solution))[0])
        combination = scoring.residuals(self.solution)
        return np.asarray(self.passes("residuals").per_row(lambda chunk: combination(chunk.points))[0])

    def predict(self, source: Source, is_part: bool = False) -> Vector:
        """Return a prediction for each new row, NaN where there is none. `on_new_rows` describes `is_part`."""
        batches = on_new_rows(self.solution, source, Fitted.of(self.solution), is_part=is_part)
        return np.concatenate([values[0] for values in batches])

    def intervals(self, source: Source, kind: str, level: float) -> Iterator[Matrix]:
        """Yield the rows of `intervals.COLUMNS` for one batch of new rows at a time."""
        return intervals.intervals(self.solution, self.covariance, source, kind, level)
