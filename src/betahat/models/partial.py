"""The result of `fit.partial`: a coefficient as the slope of one residual on another."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from betahat.caching import cached_property
from betahat.errors import OptionError
from betahat.estimate.combination import Points
from betahat.estimate.scoring import Chunk
from betahat.inference.geometry.frisch_waugh import Partialled, index_of_term
from betahat.linalg.arrays import Matrix
from betahat.models.output import table, vector
from betahat.models.regression import Regression
from betahat.report.listing import listing
from betahat.report.plots.theory_plots import added_variable

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Partial:
    """One term and the response, each residualised on all other terms. Only the residuals read the data again."""

    _fit: Regression
    _parts: Partialled

    @staticmethod
    def of(fit: Regression, term: str) -> "Partial":
        """Return a coefficient's partial regression."""
        if fit.solution.instruments is not None:
            raise OptionError(
                "A two-stage coefficient is not the slope of the response on its term given the others, so it has "
                "no partial regression. Take that of a first stage, or of the regression on the instruments."
            )
        return Partial(fit, Partialled(fit.solution, index_of_term(fit.solution, term)))

    @property
    def term(self) -> str:
        """The coefficient's name."""
        return self._fit.solution.names[self._parts.index]

    @property
    def coef(self) -> float:
        """The slope of `y_resid` on `x_resid` under the fit's weights, which is the term's coefficient."""
        return self._fit.coef[self.term]

    @property
    def se(self) -> float:
        """Its standard error under the fit's covariance, with the degrees of freedom of the full model."""
        return float(self._fit.errors[self._parts.index])

    @property
    def partial_r2(self) -> float:
        """The share that the term explains of what the other terms leave of the response."""
        return self._parts.r_squared

    @property
    def marginal(self) -> float:
        """The slope on the same rows with no controls but the intercept; with none, if the model has no constant."""
        return self._parts.marginal

    @cached_property
    def _residuals(self) -> Matrix:
        both = self._parts.residuals()
        return self._fit.passes("A partial residual").per_row(partial(_with_weights, both))

    @property
    def x_resid(self) -> Any:
        """What the other terms leave of this one, for each input row; NaN where the row was not used."""
        return vector(self._residuals[0].copy(), self.term, self._fit.index)

    @property
    def y_resid(self) -> Any:
        """What the other terms leave of the response, likewise."""
        return vector(self._residuals[1].copy(), self._fit.response, self._fit.index)

    def _explanation(self) -> dict[str, Any]:
        parts = self._parts.contributions()
        amounts = np.array([amount for _, amount in parts])
        # A change that is only rounding has no shares.
        change = amounts.sum() if abs(amounts.sum()) > 1e-13 * (np.abs(amounts).sum() + abs(self.coef)) else np.nan
        names = np.array([name for name, _ in parts], dtype=str)
        return {"term": names, "contribution": amounts, "share": amounts / change}

    @property
    def explained_by(self) -> Any:
        """`term, contribution, share`: `marginal - coef` split among the other terms, whatever their order."""
        return table(self._explanation(), self._fit.pandas)

    def plot(self, bins: int | None = None, *, ax: Any = None, labels: Mapping[str, str] | None = None) -> "Figure":
        """Return the added-variable plot; with `bins`, only the residuals' means in that many bins of equal weight."""
        if bins is not None and (isinstance(bins, bool) or not isinstance(bins, int | np.integer) or bins < 2):
            raise OptionError(f"bins must be a whole number of at least 2, not {bins!r}.")
        x, y = self._residuals[:2] if bins is None else _binned(self._residuals, bins)
        return added_variable(
            x, y, self.term, self._fit.response, self.coef, self.se, binned=bool(bins), ax=ax, labels=labels
        )

    def __repr__(self) -> str:
        slopes = {
            "slope": ["marginal, with no controls", "partial, given the other terms"],
            "estimate": [self.marginal, self.coef],
        }
        text = listing(
            f"Partial regression of {self._fit.response} on {self.term}",
            slopes,
            f"Standard error {self.se:.6g} ({self._fit.covariance.kind}), partial R-squared {self.partial_r2:.4f}.",
            "" if self._parts.centred else "The marginal slope is through the origin.",
        )
        if not len((explanation := self._explanation())["term"]):
            return text
        return f"{text}\n\n{listing(f'Marginal less partial is {self.marginal - self.coef:.6g}, from:', explanation)}"


def _with_weights(residuals: Callable[[Points], Matrix], chunk: Chunk) -> Matrix:
    return np.vstack([residuals(chunk.points), chunk.weights_or_ones])


def _binned(rows: Matrix, bins: int) -> Matrix:
    """Return the weighted means of x and y between quantiles of x. Rows with one x stay in one bin."""
    x, y, weights = rows[:, ~np.isnan(rows[0])]
    values = np.unique(x, return_inverse=True)[1]
    totals = np.bincount(values, weights)
    middles = (np.cumsum(totals) - totals / 2) / totals.sum()
    codes = np.unique(np.floor(middles * bins), return_inverse=True)[1][values]
    return np.array([np.bincount(codes, weights * each) for each in (x, y)]) / np.bincount(codes, weights)
