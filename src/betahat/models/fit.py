"""The result of a regression. It holds the solution and its covariance, and delegates the rest."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from betahat.estimate import statistics
from betahat.estimate.passes import Passes
from betahat.estimate.prediction import on_new_rows
from betahat.estimate.scoring import Fitted, residuals
from betahat.estimate.solution import Solution
from betahat.estimate.two_stage import first_stages, formula_of
from betahat.inference import intervals
from betahat.inference.diagnostics import inflation, influence
from betahat.inference.diagnostics.finding import finding_columns
from betahat.inference.notes import inference_notes
from betahat.inference.questions import hypotheses, slopes
from betahat.inference.questions.anova import anova_columns
from betahat.inference.questions.instruments import first_stage_tests, instrument_findings
from betahat.inference.questions.wald import WaldTest, all_slopes
from betahat.inference.sandwich.covariance import Covariance, covariance
from betahat.inference.sandwich.options import VcovOptions
from betahat.inference.student import TIDY, tidy_numbers
from betahat.lazy import cached_property
from betahat.linalg.arrays import Matrix, Vector
from betahat.models.effects import FixedEffects
from betahat.models.maketables import Tabulated
from betahat.models.matrices import new_rows, with_options
from betahat.models.notes import notes_on
from betahat.models.output import ByTerm, table, term_table, vector
from betahat.models.partial import Partial
from betahat.models.ridge import RidgePath
from betahat.models.summarise import summarise
from betahat.report import summary_html, summary_text
from betahat.sources.base import Source

if TYPE_CHECKING:
    from pathlib import Path

    from matplotlib.figure import Figure

    from betahat.inference.geometry.operators import Hat, Pseudoinverse, ResidualMaker

_GLANCE = ("nobs", "df_resid", "sigma", "r2", "adj_r2", "within_r2", "f", "f_p_value", "loglik", "aic", "bic")


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Tabulated):
    """A fitted regression, which never changes. Print it for the summary."""

    _solution: Solution
    _covariance: Covariance
    _source: Source | None
    """Where the rows are, if they are still at hand."""
    _pandas: bool = False
    _source_notes: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return summary_text.as_text(summarise(self))

    def _repr_html_(self) -> str:
        return summary_html.as_html(summarise(self))

    def _passes(self, purpose: str, labels: Sequence[str] = ()) -> Passes:
        return Passes.over(self._solution.system, self._source, purpose, labels)

    @property
    def _index(self) -> Any:
        return self._source.index if self._source is not None else None

    @cached_property
    def _errors(self) -> Vector:
        return self._covariance.errors(self._solution.root.high)

    @cached_property
    def _df(self) -> Vector | float:
        return self._covariance.degrees_of_freedom(self._solution.root.high)

    def _tested(self, level: float = 0.95) -> Matrix:
        return tidy_numbers(self._solution.coefficients.high, self._errors, self._df, level)

    @cached_property
    def _overall(self) -> WaldTest:
        return all_slopes(self._solution, self._covariance)

    @property
    def formula(self) -> str:
        return formula_of(self._solution)

    @property
    def response(self) -> str:
        """The name of the dependent variable."""
        return self._solution.system.layout.names[self._solution.roles.response]

    @cached_property
    def coef(self) -> ByTerm:
        """The coefficients, by term."""
        return ByTerm(self._solution.names, self._solution.coefficients.high)

    @cached_property
    def se(self) -> ByTerm:
        """The standard errors under the fit's covariance, by term."""
        return ByTerm(self._solution.names, self._errors)

    @cached_property
    def t(self) -> ByTerm:
        return ByTerm(self._solution.names, self._tested()[TIDY.index("statistic")])

    @cached_property
    def p(self) -> ByTerm:
        """Two-sided p-values, by term."""
        return ByTerm(self._solution.names, self._tested()[TIDY.index("p_value")])

    @property
    def vcov(self) -> Matrix:
        """The covariance of the coefficients, in the order of `coef`."""
        return self._covariance.matrix(self._solution.root.high)

    @property
    def vcov_kind(self) -> str:
        return self._covariance.kind

    @property
    def dropped(self) -> list[str]:
        """The collinear columns, which are in no other result."""
        return [self._solution.system.layout.names[column] for column in self._solution.dropped]

    @property
    def notes(self) -> list[str]:
        """What the summary says below its table: all that was dropped, and any caution."""
        return [*self._source_notes, *notes_on(self._solution), *inference_notes(self._solution, self._covariance)]

    @property
    def nobs(self) -> int:
        return self._solution.nobs

    @property
    def df_resid(self) -> int:
        return self._solution.df_resid

    @property
    def sigma(self) -> float:
        """The residual standard deviation."""
        return self._solution.sigma

    @property
    def r2(self) -> float:
        return statistics.r_squared(self._solution)

    @property
    def adj_r2(self) -> float:
        return statistics.adjusted_r_squared(self._solution)

    @property
    def within_r2(self) -> float:
        return statistics.within_r_squared(self._solution)

    @property
    def f(self) -> float:
        """The Wald F statistic of all slopes, under the fit's covariance."""
        return self._overall.statistic

    @property
    def f_p_value(self) -> float:
        return self._overall.p_value

    @cached_property
    def first_stage_f(self) -> ByTerm:
        """For each endogenous variable, the Wald F of the excluded instruments under the fit's covariance."""
        tests = first_stage_tests(self._solution, self._covariance)
        return ByTerm(list(tests), np.array([test.statistic for test in tests.values()]))

    @property
    def loglik(self) -> float:
        return statistics.log_likelihood(self._solution)

    @property
    def aic(self) -> float:
        return statistics.information_criterion(self._solution, 2.0)

    @property
    def bic(self) -> float:
        return statistics.information_criterion(self._solution, math.log(self.nobs))

    def with_vcov(
        self,
        vcov: str | None = None,
        *,
        cluster: Any = None,
        lags: int | None = None,
        time: Any = None,
        panel: Any = None,
    ) -> "Fit":
        """Return the same fit, on the same rows, under another covariance, with `ols`'s or `ols_arrays`' options."""
        source, columns = with_options(self._source, {"cluster": cluster, "time": time, "panel": panel})
        options, fit = VcovOptions.of(vcov, lags=lags, **columns), replace(self, _source=source)
        passes = None if options.kind == "iid" else fit._passes(f"The {options.kind} covariance", options.columns)
        return replace(fit, _covariance=covariance(options, self._solution, passes))

    def tidy(self, level: float = 0.95) -> Any:
        """Return a row for each term: its estimate, error, test and confidence interval."""
        return term_table(self._solution.names, TIDY, self._tested(level), self._pandas)

    def glance(self) -> Any:
        """Return the model's statistics as one row."""
        return table({name: [getattr(self, name)] for name in _GLANCE}, self._pandas)

    @property
    def fitted(self) -> Any:
        """One value for each input row, NaN where the row was not used. Reads the data again."""
        return vector(self._passes("fitted").per_row(Fitted.of(self._solution))[0], "fitted", self._index)

    @property
    def residuals(self) -> Any:
        """Response less fitted value for each input row, NaN where the row was not used. Reads the data again."""
        combination = residuals(self._solution)
        values = self._passes("residuals").per_row(lambda chunk: combination(chunk.points))
        return vector(values[0], "residual", self._index)

    def predict(self, new: Any) -> Any:
        """Return one prediction for each row of new data, NaN where there is none."""
        source = new_rows(self._solution, new)
        batches = on_new_rows(self._solution, source, Fitted.of(self._solution))
        return vector(np.concatenate([values[0] for values in batches]), "fit", source.index)

    def update(self, more: Any) -> "Fit":
        """Return the fit on the old rows and these together. The old ones are read only if the model needs them."""
        from betahat.models.updating import update

        return update(self, more)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model, without its rows, to one JSON file that `load` opens."""
        from betahat.models.saving import save

        save(self, path)

    def __reduce__(self) -> tuple[Any, ...]:
        from betahat.models.saving import from_text, to_text

        return from_text, (to_text(self),)

    def __copy__(self, memo: Any = None) -> "Fit":
        return self

    __deepcopy__ = __copy__

    def predict_interval(self, new: Any, kind: str = "prediction", level: float = 0.95) -> Any:
        """Return fit, std_error, low and high for each new row: of a new observation, or with "confidence" the mean."""
        source = new_rows(self._solution, new)
        values = np.concatenate(list(self._intervals(source, kind, level)), axis=1)
        return table(dict(zip(intervals.COLUMNS, values, strict=True)), self._pandas or source.is_pandas, source.index)

    def _intervals(self, source: Source, kind: str, level: float) -> Iterator[Matrix]:
        """Yield the rows of `intervals.COLUMNS` for one batch at a time."""
        return intervals.intervals(self._solution, self._covariance, source, kind, level)

    def test(self, hypothesis: str | Sequence[str]) -> WaldTest:
        """Test linear restrictions, such as "a = b, c = 1", or a whole term or factor by its name."""
        return hypotheses.linear_test(self._solution, self._covariance, hypothesis)

    def estimate(self, expression: str | Sequence[str], level: float = 0.95) -> Any:
        """Return a tidy row for a function of the coefficients, such as "a / b", by the delta method."""
        return table(hypotheses.estimate_columns(self._solution, self._covariance, expression, level), self._pandas)

    def slopes(self, variables: str | Sequence[str] | None = None, level: float = 0.95) -> Any:
        """Return each variable's average marginal effect; for a factor, each level's against the reference."""
        columns = slopes.slope_columns(self._solution, self._covariance, self._passes("slopes"), variables, level)
        return table(columns, self._pandas)

    def standardized(self, level: float = 0.95) -> Any:
        """Return the tidy table of the slopes, in standard deviations of the response for one of their column."""
        return table(slopes.standardized_columns(self._solution, self._covariance, level), self._pandas)

    def anova(self, type: int = 2) -> Any:
        """Test each term: after those before it (1), those that do not contain it (2), or all others (3)."""
        return table(anova_columns(self._solution, self._covariance, type), self._pandas)

    @property
    def first_stages(self) -> "dict[str, Fit]":
        """The regression of each endogenous variable on the instruments, under the same kind of covariance."""
        stages = zip(first_stages(self._solution), self._covariance.stages, strict=True)
        fits = (replace(self, _solution=solution, _covariance=own) for solution, own in stages)
        return {fit.response: fit for fit in fits}

    def instrument_tests(self) -> Any:
        """Return the first-stage F tests, Wu-Hausman and Sargan, and under a robust covariance their robust forms."""
        return table(finding_columns(instrument_findings(self._solution, self._covariance, self._passes)), self._pandas)

    def fixed_effects(self) -> FixedEffects:
        """Return a table of each absorbed factor's effects, by name. Its `normalisation` says how they were chosen."""
        return FixedEffects(self._solution, self._pandas)

    @property
    def pinv(self) -> "Pseudoinverse":
        """X⁺, which turns the used rows' responses into coefficients, as a scipy `LinearOperator`."""
        from betahat.inference.geometry.operators import Pseudoinverse  # scipy.sparse is slow to import

        return Pseudoinverse(self._solution, self._passes)

    @property
    def hat(self) -> "Hat":
        """P, which turns the used rows' responses into fitted values, likewise."""
        from betahat.inference.geometry.operators import Hat

        return Hat(self._solution, self._passes)

    @property
    def residual_maker(self) -> "ResidualMaker":
        """I - P, which turns the used rows' responses into residuals, likewise."""
        from betahat.inference.geometry.operators import ResidualMaker

        return ResidualMaker(self._solution, self._passes)

    def partial(self, term: str) -> Partial:
        """Return one coefficient as a simple regression of residuals, and what the other terms did to it."""
        return Partial.of(self, term)

    def ridge(self, alphas: Any = None, standardize: bool = False) -> RidgePath:
        """Minimise RSS + α Σ b² over the slopes for each α (by default, a wide range), without reading the data.

        With `standardize`, the penalty is on the slopes of columns scaled to standard deviation 1.
        """
        return RidgePath.of(self._solution, alphas, standardize, self._pandas)

    def augment(self) -> Any:
        """Return each input row's fitted, residual, leverage, rstandard, rstudent, cooks_d and dffits."""
        return table(influence.measures(self._solution, self._passes("augment")), self._pandas, self._index)

    def dfbetas(self) -> Any:
        """Return how far each input row moves each coefficient, in standard errors: a column for each term."""
        return table(influence.dfbetas(self._solution, self._passes("dfbetas")), self._pandas, self._index)

    @cached_property
    def press(self) -> float:
        """The sum of the squared errors of predicting each row from the others. Reads the data again."""
        return influence.press(self._solution, self._passes("press"))

    def vif(self) -> Any:
        """Return each term's variance inflation factor, generalised for a term of several columns."""
        return table(inflation.variance_inflation(self._solution), self._pandas)

    @cached_property
    def condition_number(self) -> float:
        """The condition number of the regressors, each scaled to length 1 so that units do not matter."""
        return inflation.condition_number(self._solution)

    def diagnose(self, explain: bool = False) -> Any:
        """Return six tests of the assumptions. `explain` adds a plain reading of each, or why it is missing."""
        from betahat.models.examination import test_columns

        return table(test_columns(self, explain), self._pandas)

    def plot(
        self,
        kind: str = "diagnostics",
        *,
        x: str | None = None,
        at: Mapping[str, Any] | None = None,
        terms: Sequence[str] | None = None,
        level: float = 0.95,
    ) -> "Figure":
        """Return a matplotlib figure.

        Args:
            kind: "diagnostics" for "residuals", "qq", "scale" and "leverage" together; "coefficients"; or "line".
            x: The column that the line runs along; by default the first numeric one.
            at: Values at which the line holds other columns; by default their means and commonest levels.
            terms: The coefficients to show; by default all but the intercept.
            level: The confidence level of intervals and bands.
        """
        from betahat.models.plotting import plot

        return plot(self, kind, x, at, terms, level)

    def report(self, path: str | os.PathLike[str]) -> "Path":
        """Write one self-contained HTML page: the summary, plots and diagnostics, each with a plain reading."""
        from betahat.models.plotting import report

        return report(self, path)
