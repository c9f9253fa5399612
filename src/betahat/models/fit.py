"""The result of a regression. It holds the solution and its covariance, and delegates the rest."""

import os
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from betahat.caching import cached_property
from betahat.estimate import statistics
from betahat.estimate.two_stage import formula_of
from betahat.habits import unknown_member
from betahat.inference.sandwich.covariance import covariance
from betahat.inference.sandwich.estimators import Estimator, estimator_of, no_use
from betahat.inference.student import TIDY
from betahat.linalg.arrays import Matrix
from betahat.models.description import summarise
from betahat.models.display import whole
from betahat.models.effects import FixedEffects
from betahat.models.maketables import MaketablesAttributes
from betahat.models.matrices import with_options
from betahat.models.methods.bootstrap import BootstrapMethods
from betahat.models.methods.checks import CheckMethods
from betahat.models.methods.choice import ChoiceMethods
from betahat.models.methods.clusters import ClusterMethods
from betahat.models.methods.geometry import GeometryMethods
from betahat.models.methods.instruments import InstrumentMethods
from betahat.models.methods.pictures import PictureMethods
from betahat.models.methods.questions import QuestionMethods
from betahat.models.output import ByTerm, term_table, vector
from betahat.report import summary_html, summary_markdown, summary_text


class Fit(
    QuestionMethods,
    InstrumentMethods,
    ClusterMethods,
    BootstrapMethods,
    GeometryMethods,
    ChoiceMethods,
    CheckMethods,
    PictureMethods,
    MaketablesAttributes,
):
    """A fitted regression, which never changes. Print it for the summary."""

    def __repr__(self) -> str:
        return summary_text.as_text(summarise(self._regression))

    def _repr_html_(self) -> str:
        return summary_html.as_html(summarise(self._regression))

    def _repr_markdown_(self) -> str:
        return summary_markdown.as_markdown(summarise(self._regression))

    if not TYPE_CHECKING:  # or any name would pass

        def __getattr__(self, name: str) -> Any:
            if name != "_regression" or "_pickled" not in vars(self):
                raise unknown_member(self, name)
            from betahat.models.saving import from_text

            vars(self)[name] = from_text(self._pickled)
            return self._regression

    @property
    def formula(self) -> str:
        """The formula as it was written."""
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
        """The t statistics, by term."""
        return ByTerm(self._solution.names, self._regression.tested()[TIDY.index("statistic")])

    @cached_property
    def p(self) -> ByTerm:
        """Two-sided p-values, by term."""
        return ByTerm(self._solution.names, self._regression.tested()[TIDY.index("p_value")])

    @property
    def vcov(self) -> Matrix:
        """The covariance of the coefficients, in the order of `coef`."""
        return self._covariance.matrix(self._solution.directions.high)

    @property
    def vcov_kind(self) -> str:
        """The kind of covariance, such as "iid" or "CR1"."""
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
        """The number of rows used; with frequency weights, their sum."""
        return self._solution.nobs

    @property
    def df_resid(self) -> int:
        """`nobs` less the number of parameters, absorbed ones included."""
        return self._solution.df_resid

    @property
    def rss(self) -> float:
        """The residual sum of squares, Σ w e²."""
        return self._solution.residual_length * self._solution.residual_length

    @property
    def sigma(self) -> float:
        """The residual standard deviation."""
        return self._solution.sigma

    @property
    def r2(self) -> float:
        """R², about the mean if the columns span a constant, and otherwise about zero."""
        return float(self._regression.measures["r2"])

    @property
    def adj_r2(self) -> float:
        """R² adjusted for the number of parameters."""
        return float(self._regression.measures["adj_r2"])

    @property
    def within_r2(self) -> float:
        """The share explained of what the absorbed effects leave of the response."""
        return statistics.within_r_squared(self._solution)

    @property
    def f(self) -> float:
        """The Wald F statistic of all slopes, under the fit's covariance."""
        return self._regression.overall.statistic

    @property
    def f_p_value(self) -> float:
        """The p-value of `f`."""
        return self._regression.overall.p_value

    @property
    def loglik(self) -> float:
        """The normal log-likelihood at its maximum."""
        return float(self._regression.measures["loglik"])

    @property
    def aic(self) -> float:
        """Akaike's criterion, counting the variance as a parameter."""
        return float(self._regression.measures["aic"])

    @property
    def bic(self) -> float:
        """Schwarz's criterion, counting the variance as a parameter."""
        return float(self._regression.measures["bic"])

    def with_vcov(
        self,
        vcov: str | Estimator | None = None,
        *,
        cluster: Any = None,
        lags: int | None = None,
        time: Any = None,
        panel: Any = None,
        textbook: bool = False,
    ) -> "Fit":
        """Return the same fit, on the same rows, under another covariance, with `ols`'s or `ols_arrays`' options."""
        source, columns = with_options(self._regression.source, {"cluster": cluster, "time": time, "panel": panel})
        estimator = estimator_of(vcov, columns["cluster"], lags, columns["time"], columns["panel"], source, textbook)
        for name in ("time", "panel"):
            if columns[name] is not None and columns[name] not in estimator.labels:
                raise no_use(name, estimator.kind)
        fit, kind = replace(self._regression, source=source), estimator.kind
        passes = None if kind == "iid" else fit.passes(f"The {kind} covariance", estimator.labels)
        return Fit(replace(fit, covariance=covariance(estimator, self._solution, passes)))

    def tidy(self, level: float = 0.95) -> Any:
        """Return a row for each term: its estimate, error, test and confidence interval."""
        frame = term_table(self._solution.names, TIDY, self._regression.tested(level), self._regression.pandas)
        return frame if self._regression.pandas else whole(frame)

    def glance(self) -> Any:
        """Return the model's statistics as one row."""
        return self._table({name: [value] for name, value in self._regression.statistics().items()})

    @property
    def fitted(self) -> Any:
        """One value for each input row, NaN where the row was not used. Reads the data again."""
        return vector(self._regression.by_row(residuals=False), "fitted", self._regression.index)

    @property
    def residuals(self) -> Any:
        """Response less fitted value for each input row, NaN where the row was not used. Reads the data again."""
        return vector(self._regression.by_row(residuals=True), "residual", self._regression.index)

    def predict(self, new: Any) -> Any:
        """Return one prediction for each row of new data, NaN where there is none."""
        source = self._new_rows(new)
        return vector(self._regression.predict(source), "fit", source.index)

    def update(self, more: Any) -> "Fit":
        """Return the fit on the old rows and these together. The old ones are read only if the model needs them."""
        from betahat.models.updating import update

        return Fit(update(self._regression, more))

    def save(self, path: str | os.PathLike[str], sums: bool = False) -> None:
        """Write the model, without its rows, to one JSON file that `load` opens.

        Of absorbed effects it holds only what prediction needs. `sums` adds what updating and intervals need, which
        shows which levels occur together.
        """
        from betahat.models.saving import save

        save(self._regression, path, sums)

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
    """The text is read at first use: an error while unpickling would kill a pool's worker, and hang its parent."""
    fit = object.__new__(Fit)
    vars(fit)["_pickled"] = text
    return fit
