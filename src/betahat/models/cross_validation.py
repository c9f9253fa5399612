"""The results of `cross_validate`: the error on rows that a fit has not seen."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from betahat.errors import DataError
from betahat.estimate.many.partition import key_column
from betahat.estimate.two_stage import formula_of
from betahat.inference.choice.folds import AtRandom, ByColumn, Folds
from betahat.inference.choice.validation import HeldOut, Validation, check_folds, most_folds
from betahat.inference.geometry.shrinkage import Ridge
from betahat.inference.sandwich.estimators import Classical, Heteroskedastic
from betahat.linalg.arrays import Matrix, Vector
from betahat.messages import Note, option
from betahat.models.output import table
from betahat.models.regression import Regression
from betahat.report.listing import listing
from betahat.report.plots.choice_plots import validation_curve

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SELECTED = Note(
    "The terms were selected on all the rows, the held-out ones too, so this error is too low for new data. "
    "The selection's own cross_validate selects anew without each fold.",
    topic="selection",
)
_AROUND = 10  # penalties that are printed on each side of the best


def validation_of(fit: Regression, folds: int | str, seed: int) -> Validation:
    """Read the public options, and sum the rows by fold."""
    passes = fit.passes("Cross-validation", [folds] if isinstance(folds, str) else [])
    assert fit.source
    division: Folds
    if isinstance(folds, str):
        division = ByColumn(folds)
    else:
        division = AtRandom.of(folds, seed, fit.solution.system.moments.sample.used, fit.source.is_remote)
        check_folds(folds, most_folds(fit.solution))
    return Validation.of(fit.solution, passes, division)


def validation_notes(fit: Regression, validation: Validation, held_out: HeldOut) -> Iterator[Note]:
    """Yield notes on rows that the other folds cannot predict, and on related rows in different folds."""
    if count := (total := round(validation.rows.sum())) - round(held_out.rows.sum()):
        yield Note(
            f"{count:,} of {total:,} rows cannot be predicted without their own fold, which alone has their level or "
            "pattern of regressors. The error is that of the other rows.",
            topic="unpredicted",
        )
    if isinstance(validation.folds, AtRandom) and not isinstance(fit.covariance.estimator, Classical | Heteroskedastic):
        yield Note(
            f"The fit's {fit.covariance.kind} errors take rows to be related, and random folds part them. So this is "
            "the error on new rows of the same groups, periods or places. For new ones, name in ",
            option("folds"),
            " a column that keeps related rows together.",
            topic="related_rows",
        )


@np.errstate(over="ignore")
def _mean_squares(fit: Regression, working: Matrix) -> Matrix:
    """Return errors in the response's units, in which a square can leave the floats where a residual does not."""
    exponent = fit.solution.response_exponent
    errors, largest = np.ldexp(working, 2 * exponent), np.nanmax(working)
    if largest and not np.finfo(float).tiny <= np.nanmax(errors) < np.inf:
        power = round(np.log10(largest) / 2 + exponent * np.log10(2))
        raise DataError(
            f"The held-out errors are of the size of 1e{power}, so their squares are outside float64's range. "
            f"Give the response in other units: I({fit.response} / 1e{power})."
        )
    return errors


@dataclass(frozen=True, eq=False, repr=False)
class _Errors:
    """What is found for one fit, or for several on the same folds and rows."""

    notes: list[str]
    """Any caution about the rows."""
    _title: str
    _folds: pl.Series
    _rows: Vector
    _held_out: HeldOut
    _errors: Matrix
    """The mean squared error of each fit in each fold, NaN where it has no predicted row."""
    _pandas: bool

    @staticmethod
    @np.errstate(invalid="ignore")
    def _fields(fit: Regression, validation: Validation, held_out: HeldOut) -> tuple[Any, ...]:
        assert fit.source
        folds, squares = validation.folds, np.array([each.high.diagonal() for each in held_out.products]).T
        errors = _mean_squares(fit, squares / held_out.weights)
        kind = fit.source.kind(folds.name) if isinstance(folds, ByColumn) else "integer"
        labels = key_column(validation.levels.by_column()[0], kind)
        title = f"{formula_of(fit.solution)}: {len(labels):,} folds {folds}"
        notes = [*validation_notes(fit, validation, held_out), *[_SELECTED] * bool(fit.specification.wider)]
        return notes, title, labels, validation.rows, held_out._replace(products=()), errors, fit.pandas

    @property
    def unpredicted(self) -> int:
        """The number of rows that the other folds cannot predict. They are in no error."""
        return round(float((self._rows - self._held_out.rows).sum()))

    def _pooled(self) -> tuple[Vector, Vector]:
        """Return each fit's error over all rows, and its standard error from the spread of the folds' own."""
        used = self._held_out.weights > 0
        errors, shares = self._errors[:, used], self._held_out.weights[used] / self._held_out.weights.sum()
        mse = errors @ shares
        spread = np.hypot.reduce((errors - mse[:, None]) * np.sqrt(shares), axis=1)
        return mse, spread / np.sqrt(len(shares) - 1 or np.nan)

    def _by_fold(self) -> dict[str, Any]:
        counts = {"rows": self._rows, "unpredicted": self._rows - self._held_out.rows}
        each = np.tile(np.arange(len(self._rows)), len(self._errors))
        whole = {name: values.round().astype(np.int64)[each] for name, values in counts.items()}
        return {"fold": self._folds[each], **whole, "mse": self._errors.flatten()}


class CrossValidation(_Errors):
    """A fit's errors on each fold, when fitted to the others."""

    @staticmethod
    def of(fit: Regression, folds: int | str, seed: int) -> "CrossValidation":
        """Cross-validate a fit."""
        validation = validation_of(fit, folds, seed)
        held_out = validation.held_out([each.residual[None] for each in validation.fits])
        return CrossValidation.scored(fit, validation, held_out)

    @staticmethod
    def scored(fit: Regression, validation: Validation, held_out: HeldOut) -> "CrossValidation":
        """Return the errors of one residual in each fold."""
        return CrossValidation(*_Errors._fields(fit, validation, held_out))

    @property
    def mse(self) -> float:
        """Σ w e² / Σ w over all held-out rows that can be predicted."""
        return float(self._pooled()[0][0])

    @property
    def se(self) -> float:
        """The standard error of `mse`, from its spread among the folds."""
        return float(self._pooled()[1][0])

    def tidy(self) -> Any:
        """Return `fold, rows, unpredicted, mse`."""
        return table(self._by_fold(), self._pandas)

    def __repr__(self) -> str:
        columns = self._by_fold() | {"fold": self._folds.cast(pl.String).to_list()}
        total = f"Mean squared error {self.mse:.6g}, with standard error {self.se:.6g}."
        return listing(f"Cross-validation of {self._title}", columns, total, *self.notes)


@dataclass(frozen=True, eq=False, repr=False)
class RidgeCrossValidation(_Errors):
    """As `CrossValidation`, at each penalty of a path."""

    alphas: Vector
    _training: Vector
    _response: str

    @staticmethod
    def along(
        fit: Regression, standardize: bool, alphas: Vector, training: Vector, folds: int | str, seed: int
    ) -> "RidgeCrossValidation":
        """Cross-validate a path, whose errors on the fitted rows are `training`."""
        validation = validation_of(fit, folds, seed)
        ridges = (Ridge(replace(each, kept=fit.solution.kept), standardize) for each in validation.fits)
        residuals = [each.residuals(alphas) for each in ridges]
        held_out = validation.held_out(residuals, penalised=bool(alphas.all()))
        return RidgeCrossValidation(*_Errors._fields(fit, validation, held_out), alphas, training, fit.response)  # type: ignore[call-arg]

    @property
    def mse(self) -> Vector:
        """The mean squared error over all held-out rows, at each of `alphas`."""
        return self._pooled()[0]

    @property
    def se(self) -> Vector:
        """The standard error of each."""
        return self._pooled()[1]

    @property
    def best_alpha(self) -> float:
        """The penalty on the path whose error is least."""
        return float(self.alphas[np.argmin(self.mse)])

    def tidy(self) -> Any:
        """Return `alpha, fold, rows, unpredicted, mse`."""
        return table({"alpha": np.repeat(self.alphas, len(self._rows))} | self._by_fold(), self._pandas)

    def _by_penalty(self) -> dict[str, Vector]:
        return {"alpha": self.alphas.copy(), "training_mse": self._training.copy(), "mse": self.mse, "se": self.se}

    def glance(self) -> Any:
        """Return `alpha, training_mse, mse, se`."""
        return table(self._by_penalty(), self._pandas)

    def plot(self, *, ax: Any = None, labels: Mapping[str, str] | None = None) -> "Figure":
        """Return the errors on held-out and on fitted rows against the penalty."""
        return validation_curve(self._response, self.alphas, self._training, self.mse, self.se, ax=ax, labels=labels)

    def __repr__(self) -> str:
        k = int(np.argmin(self.mse))
        near = {name: each[max(0, k - _AROUND) : k + _AROUND + 1] for name, each in self._by_penalty().items()}
        best = f"Least at alpha = {self.alphas[k]:.6g}: {self.mse[k]:.6g}, with standard error {self.se[k]:.6g}."
        best += f" glance() has all {len(self.alphas):,} penalties." * (len(near["alpha"]) < len(self.alphas))
        return listing(f"Cross-validation of the ridge path of {self._title}", near, best, *self.notes)
