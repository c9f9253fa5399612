"""A fixed matrix X, and checking that an estimator, coefficients and errors go with it."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from betahat.caching import cached_property
from betahat.errors import BetahatWarning, DataError
from betahat.linalg.arrays import Matrix, Vector
from betahat.linalg.columns import transposed
from betahat.models.covariance_table import by_name, labels_of
from betahat.models.fit import Fit
from betahat.models.ols import ols_arrays
from betahat.sources.floats import floats


def finite(values: Any, what: str) -> Matrix:
    """Return a copy of an array or operator, as floats. `what` starts a sentence."""
    if hasattr(values, "toarray"):
        values = values.toarray()
    elif hasattr(values, "rmatmat"):  # a sum or product of operators
        values = values.rmatmat(np.eye(values.shape[0])).T
    array = floats(values, what).copy()
    if not np.isfinite(array).all():
        raise DataError(f"{what} has missing or infinite values. Remove or replace them.")
    return array


def coefficients(values: Any, names: tuple[str, ...]) -> Vector:
    """Return one number for each name: by label if the values have all those labels, and otherwise in order."""
    labels = labels_of(values)
    if labels is not None and set(labels) != set(names):
        raise DataError(f"The coefficients are labelled {labels}, not {list(names)}. Match them, or pass a list.")
    return finite(by_name(values, names, "coefficients"), "The list of coefficients")


def _design_matrix(fit: Fit) -> Any:
    """Return a fit's X, if its model is y = Xb + e with X fixed."""
    specification = fit._regression.specification
    if specification.formula.effects:
        raise DataError("Absorbed effects are not among the columns of X. Fit them as terms, such as C(g), instead.")
    if specification.formula.endogenous:
        raise DataError("With instruments X is correlated with the errors, and here it is fixed. Fit without them.")
    if specification.frequency:
        raise DataError("X needs a row for each observation. Repeat the rows, and fit without frequency weights.")
    return fit.design_matrix()


@dataclass(frozen=True, eq=False)
class Regressors:
    """X as it was given: no intercept is added. Its columns are x0, x1, ... unless it names them."""

    matrix: Matrix
    labels: list[str] | None
    pandas: bool

    @staticmethod
    def of(X: Any) -> "Regressors":
        """Read a matrix, a frame, or a fit's regressors."""
        X = _design_matrix(X) if isinstance(X, Fit) else X
        matrix = finite(X, "X")
        if matrix.ndim not in (1, 2) or not matrix.size:
            raise DataError(f"X needs a row for each observation and a column for each term, not shape {matrix.shape}.")
        return Regressors(
            matrix.reshape(len(matrix), -1), labels_of(X) if matrix.ndim == 2 else None, hasattr(X, "iloc")
        )

    @property
    def names(self) -> tuple[str, ...]:
        """The columns' own names, or else x0, x1, ..."""
        return tuple(self.labels or (f"x{k}" for k in range(self.matrix.shape[1])))

    @cached_property
    def columns(self) -> Matrix:
        """X', with a contiguous row for each term."""
        return transposed(self.matrix)

    @cached_property
    def pinv(self) -> Matrix:
        """X⁺. Collinear columns are refused."""
        with warnings.catch_warnings(action="ignore", category=BetahatWarning):
            fit = ols_arrays(self.matrix, np.zeros(len(self.matrix)), intercept=False)
        if fit.dropped:
            raise DataError(
                f"The column {self.names[int(fit.dropped[0][1:])]!r} of X is a linear combination of earlier ones, "
                "so no estimator of the coefficients is unbiased. Leave it out."
            )
        return fit.pinv.toarray()

    def estimator(self, A: Any, name: str = "A") -> Matrix:
        """Return the matrix of a linear estimator Ay, given as an array, an operator or "ols"."""
        if isinstance(A, str) and A.lower() == "ols":
            return self.pinv
        shape, wanted = getattr(A, "shape", None), self.matrix.shape[::-1]
        if shape is None or len(shape) < 2 or shape == wanted:  # an operator of another shape may be vast
            matrix = np.atleast_2d(finite(A, name))
            if (shape := matrix.shape) == wanted:
                return matrix
        raise DataError(
            f"{name} has shape {shape}, but X has shape {self.matrix.shape}. An estimator needs a row for each "
            f"coefficient and a column for each observation: shape {wanted}."
        )

    def truth(self, beta: Any) -> Vector:
        """Return the true coefficients in the columns' order."""
        names = self.names if self.labels else tuple(labels_of(beta) or self.names)
        return coefficients(beta, names if len(names) == len(self.names) else self.names)

    def deviations(self, sigma: Any) -> Vector:
        """Return the errors' standard deviation in each row, given one for all or one for each."""
        values = finite(sigma, "sigma")
        if values.shape not in ((), (len(self.matrix),)) or (values < 0).any():
            raise DataError(
                "sigma is the errors' standard deviation, which cannot be negative: give one number, "
                f"or one for each of the {len(self.matrix):,} rows."
            )
        return np.broadcast_to(values, len(self.matrix))
