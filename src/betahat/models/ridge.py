"""The result of `fit.ridge`: the coefficients along a path of penalties."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from betahat.errors import DataError, OptionError
from betahat.inference.geometry.shrinkage import Ridge
from betahat.linalg.arrays import Matrix, Vector
from betahat.models.cross_validation import RidgeCrossValidation
from betahat.models.output import ByTerm, table, vector
from betahat.models.regression import Regression
from betahat.report.listing import listing
from betahat.report.plots.theory_plots import ridge_path
from betahat.sources.base import Source
from betahat.sources.floats import floats

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class RidgePath:
    """Ridge fits in the order of `alphas`. Coefficients are always in the data's units."""

    alphas: Vector
    df: Vector
    """The effective degrees of freedom: the trace of the hat matrix, with the intercept and fixed effects."""
    _lengths: Vector
    _coefficients: Matrix
    _ridge: Ridge
    _fit: Regression
    _new_rows: Callable[[Any], Source]

    @staticmethod
    def of(fit: Regression, alphas: Any, standardize: bool, new_rows: Callable[[Any], Source]) -> "RidgePath":
        """Check the options, and solve at each penalty."""
        solution = fit.solution
        if solution.instruments is not None:
            raise OptionError("Ridge shrinks ordinary least squares, not two-stage. Fit the model with no instruments.")
        if len(solution.kept) == solution.has_intercept:
            raise OptionError("The model has no slopes for ridge to shrink. Add a regressor.")
        ridge = Ridge(solution, bool(standardize))
        alphas = ridge.grid() if alphas is None else _penalties(alphas)
        coefficients, df, lengths = ridge.along(alphas)
        alphas.flags.writeable = df.flags.writeable = False
        return RidgePath(alphas, df, lengths, coefficients, ridge, fit, new_rows)

    @property
    def terms(self) -> tuple[str, ...]:
        """The names of the coefficients."""
        return self._ridge.solution.names

    @property
    def coef(self) -> Any:
        """A table with a row for each penalty and a column for each term."""
        return table(dict(zip(self.terms, self._coefficients.T.copy(), strict=True)), self._fit.pandas)

    @property
    @np.errstate(over="ignore")
    def rss(self) -> Vector:
        """The residual sum of squares at each penalty."""
        return self._lengths**2

    @property
    def _root_gcv(self) -> Vector:
        n = self._ridge.solution.nobs
        return np.sqrt(n) * self._lengths / np.where(self.df < n, n - self.df, np.nan)  # type: ignore[no-any-return]

    @property
    @np.errstate(over="ignore")
    def gcv(self) -> Vector:
        """Generalised cross-validation, n RSS / (n - df)²: an estimate of the mean squared prediction error."""
        return self._root_gcv**2

    @property
    def best_alpha(self) -> float:
        """The penalty on the path whose GCV is least."""
        if np.isnan(scores := self._root_gcv).all():
            raise DataError("GCV is undefined for a fit with as many parameters as rows. Add a positive penalty.")
        return float(self.alphas[np.nanargmin(scores)])

    def at(self, alpha: float) -> ByTerm:
        """Return the coefficients at any one penalty, by term."""
        return ByTerm(self.terms, self._ridge.along(_penalty(alpha)).coefficients[0])

    def predict(self, new: Any, alpha: float | None = None) -> Any:
        """As `fit.predict`, at any one penalty: by default `best_alpha`."""
        residuals = self._ridge.residuals(_penalty(self.best_alpha if alpha is None else alpha))
        fit = replace(self._fit, solution=replace(self._ridge.solution, residual=residuals[0]))
        source = self._new_rows(new)
        return vector(fit.predict(source), "fit", source.index)

    def cross_validate(self, folds: int | str = 10, seed: int = 0) -> RidgeCrossValidation:
        """As `fit.cross_validate`, for every penalty on the same folds."""
        with np.errstate(over="ignore"):
            training = np.square(self._lengths / np.sqrt(self._ridge.solution.system.total_weight))
        return RidgeCrossValidation.along(self._fit, self._ridge.standardize, self.alphas, training, folds, seed)

    def tidy(self) -> Any:
        """Return `alpha, term, estimate`."""
        alphas, terms = np.repeat(self.alphas, len(self.terms)), list(self.terms) * len(self.alphas)
        return table({"alpha": alphas, "term": terms, "estimate": self._coefficients.flatten()}, self._fit.pandas)

    def _statistics(self) -> dict[str, Vector]:
        return {"alpha": self.alphas.copy(), "df": self.df.copy(), "rss": self.rss, "gcv": self.gcv}

    def glance(self) -> Any:
        """Return `alpha, df, rss, gcv`."""
        return table(self._statistics(), self._fit.pandas)

    def plot(self, *, ax: Any = None, labels: Mapping[str, str] | None = None) -> "Figure":
        """Return the slopes, each per standard deviation of its column, and GCV, against the penalty."""
        spreads = self._ridge.spreads()
        terms, effects = self.terms[-len(spreads) :], self._coefficients[:, -len(spreads) :] * spreads
        return ridge_path(self.alphas, terms, effects, self.gcv, self.best_alpha, ax=ax, labels=labels)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_fit": replace(self._fit, source=None)}  # no pickle holds rows

    def __repr__(self) -> str:
        solution = self._ridge.solution
        free = "The fixed effects are" if solution.system.absorbed.levels else "The intercept is"
        return listing(
            f"Ridge path of {solution.system.layout.specification.formula.text}",
            self._statistics(),
            "" if np.isnan(self.gcv).all() else f"GCV is least at alpha = {self.best_alpha:.6g}.",
            f"The penalty is on the slopes of the columns {'standardised' if self._ridge.standardize else 'as given'}.",
            f"{free} not penalised." if solution.has_intercept or solution.system.absorbed.levels else "",
            "Columns that the fit dropped as collinear are left out." if len(solution.dropped) else "",
        )


def _penalties(given: Any) -> Vector:
    alphas = np.array(floats(given, "The list of penalties"), ndmin=1)
    if alphas.ndim != 1 or not len(alphas) or not (np.isfinite(alphas) & (alphas >= 0)).all():
        raise OptionError("A ridge penalty is a finite number, 0 or more. Give one, or a list such as [0.1, 1, 10].")
    return alphas


def _penalty(given: Any) -> Vector:
    if len(alphas := _penalties(given)) > 1:
        raise OptionError("alpha is one penalty here. For several, call this once for each.")
    return alphas
