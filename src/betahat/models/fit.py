"""The result of a regression. It holds the solution and its covariance, and delegates the rest."""

import math
import os
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from betahat.estimate import statistics
from betahat.estimate.scoring import Fitted, residuals
from betahat.estimate.two_stage import formula_of
from betahat.inference.sandwich.covariance import covariance
from betahat.inference.sandwich.estimators import VcovOptions
from betahat.inference.student import TIDY
from betahat.linalg.arrays import Matrix
from betahat.models.description import summarise
from betahat.models.effects import FixedEffects
from betahat.models.maketables import Tabulated
from betahat.models.matrices import new_rows, with_options
from betahat.models.methods.checks import CheckMethods
from betahat.models.methods.geometry import GeometryMethods
from betahat.models.methods.instruments import InstrumentMethods
from betahat.models.methods.pictures import PictureMethods
from betahat.models.methods.questions import QuestionMethods
from betahat.models.output import ByTerm, term_table, vector
from betahat.report import summary_html, summary_text

if TYPE_CHECKING:
    pass


class Fit(QuestionMethods, InstrumentMethods, GeometryMethods, CheckMethods, PictureMethods, Tabulated):
    """A fitted regression, which never changes. Print it for the summary."""

    def __repr__(self) -> str:
        return summary_text.as_text(summarise(self._regression))

    def _repr_html_(self) -> str:
        return summary_html.as_html(summarise(self._regression))

    @property
    def formula(self) -> str:
        return formula_of(self._solution)

    @property
    def response(self) -> str:
        """The name of the dependent variable."""
        return self._regression.response

    @cached_property
    def coef(self) -> ByTerm:
        """The coefficients, by term."""
        return self._regression.coef

    @cached_property
    def se(self) -> ByTerm:
        """The standard errors under the fit's covariance, by term."""
        return ByTerm(self._solution.names, self._regression.errors)

    @cached_property
    def t(self) -> ByTerm:
        return ByTerm(self._solution.names, self._regression.tested()[TIDY.index("statistic")])

    @cached_property
    def p(self) -> ByTerm:
        """Two-sided p-values, by term."""
        return ByTerm(self._solution.names, self._regression.tested()[TIDY.index("p_value")])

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
        return self._regression.dropped

    @property
    def notes(self) -> list[str]:
        """What the summary says below its table: all that was dropped, and any caution."""
        return self._regression.notes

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
        return self._regression.overall.statistic

    @property
    def f_p_value(self) -> float:
        return self._regression.overall.p_value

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
        source, columns = with_options(self._regression.source, {"cluster": cluster, "time": time, "panel": panel})
        options, fit = VcovOptions.of(vcov, lags=lags, **columns), replace(self._regression, source=source)
        passes = None if options.kind == "iid" else fit.passes(f"The {options.kind} covariance", options.columns)
        return Fit(replace(fit, covariance=covariance(options, self._solution, passes)))

    def tidy(self, level: float = 0.95) -> Any:
        """Return a row for each term: its estimate, error, test and confidence interval."""
        return term_table(self._solution.names, TIDY, self._regression.tested(level), self._regression.pandas)

    def glance(self) -> Any:
        """Return the model's statistics as one row."""
        return self._table({name: [value] for name, value in self._regression.statistics().items()})

    @property
    def fitted(self) -> Any:
        """One value for each input row, NaN where the row was not used. Reads the data again."""
        return vector(
            self._regression.passes("fitted").per_row(Fitted.of(self._solution))[0], "fitted", self._regression.index
        )

    @property
    def residuals(self) -> Any:
        """Response less fitted value for each input row, NaN where the row was not used. Reads the data again."""
        combination = residuals(self._solution)
        values = self._regression.passes("residuals").per_row(lambda chunk: combination(chunk.points))
        return vector(values[0], "residual", self._regression.index)

    def predict(self, new: Any) -> Any:
        """Return one prediction for each row of new data, NaN where there is none."""
        source = new_rows(self._solution, new)
        return vector(self._regression.predict(source), "fit", source.index)

    def update(self, more: Any) -> "Fit":
        """Return the fit on the old rows and these together. The old ones are read only if the model needs them."""
        from betahat.models.updating import update

        return Fit(update(self._regression, more))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model, without its rows, to one JSON file that `load` opens."""
        from betahat.models.saving import save

        save(self._regression, path)

    def __reduce__(self) -> tuple[Any, ...]:
        from betahat.models.saving import to_text

        return _unpickled, (to_text(self._regression),)

    def __copy__(self, memo: Any = None) -> "Fit":
        return self

    __deepcopy__ = __copy__

    def fixed_effects(self) -> FixedEffects:
        """Return a table of each absorbed factor's effects, by name. Its `normalisation` says how they were chosen."""
        return FixedEffects(self._solution, self._regression.pandas)


def load(path: str | os.PathLike[str]) -> Fit:
    """Open a model that `Fit.save` wrote. It does all that needs no rows: print, test, predict, update."""
    from betahat.models.saving import read

    return Fit(read(path))


def _unpickled(text: str) -> Fit:
    from betahat.models.saving import from_text

    return Fit(from_text(text))
