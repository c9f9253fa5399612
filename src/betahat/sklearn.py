"""Least squares as a scikit-learn estimator."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from betahat.errors import DataError, OptionError
from betahat.estimate.solution import Solution
from betahat.extras import require
from betahat.linalg.arrays import Vector
from betahat.models.fit import Fit
from betahat.models.matrices import join
from betahat.models.ols import ols

if not TYPE_CHECKING:
    require("sklearn", "sklearn", "betahat.sklearn")

from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

_FLOATS = [np.float64, np.float32]


class OLS(MultiOutputMixin, RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Ordinary least squares, in place of `LinearRegression`.

    Args:
        fit_intercept: Whether to add a constant.
        vcov: The covariance of `fit_`: "iid", "HC0" to "HC3", or "robust".
        weight_kind: What `sample_weight` holds: "precision" (inverse variances) or "frequency" (counts).

    Attributes:
        coef_: The slopes; a row for each target if y is a matrix. With collinear features, the shortest solution.
        intercept_: The constant, or one for each target.
        fit_: The `betahat.Fit`, for inference; a list of them if y is a matrix.
    """

    def __init__(self, *, fit_intercept: bool = True, vcov: str = "iid", weight_kind: str = "precision") -> None:
        self.fit_intercept = fit_intercept
        self.vcov = vcov
        self.weight_kind = weight_kind

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y = self._checked(X, y, reset=True)
        return self._keep(self._start(X, y, sample_weight), y)

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add rows. The result is the fit on all rows so far, none of which is kept."""
        if self.vcov.casefold() != "iid":
            raise OptionError(f"vcov={self.vcov!r} needs the old rows, which partial_fit does not keep. Use fit.")
        first = not hasattr(self, "fit_")
        X, y = self._checked(X, y, reset=first)
        fits = self._start(X, y, sample_weight) if first else self._grow(X, y, sample_weight)
        return self._keep([replace(fit, _source=None) for fit in fits], y)

    def predict(self, X: Any) -> Any:
        check_is_fitted(self, "fit_")
        return validate_data(self, X, dtype=_FLOATS, reset=False) @ self.coef_.T + self.intercept_

    def _checked(self, X: Any, y: Any, reset: bool) -> tuple[Any, Any]:
        return validate_data(self, X, y, dtype=_FLOATS, multi_output=True, y_numeric=True, reset=reset)  # type: ignore[no-any-return]

    def _tables(self, X: Any, y: Any, weights: Any) -> list[tuple[Any, dict[str, str]]]:
        """Return for each target its rows, with the names given to the target and the weights."""
        if weights is not None:
            weights = np.full(len(X), weights) if np.isscalar(weights) else weights
            weights = check_array(weights, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
            if weights.shape != (len(X),):
                raise DataError(
                    f"sample_weight has shape {weights.shape}. Give one weight for each of {len(X):,} rows."
                )
        others, names = {} if weights is None else {"weights": weights}, getattr(self, "feature_names_in_", None)
        return [join(X, {"y": target} | others, names) for target in y.reshape(len(y), -1).T]

    def _start(self, X: Any, y: Any, weights: Any) -> list[Fit]:
        options = {"vcov": self.vcov} | ({} if weights is None else {"weight_kind": self.weight_kind})
        terms = "." if self.fit_intercept else ". - 1"
        return [
            ols(f"{given['y']} ~ {terms}", rows, weights=given.get("weights"), **options)  # type: ignore[arg-type]
            for rows, given in self._tables(X, y, weights)
        ]

    def _grow(self, X: Any, y: Any, weights: Any) -> list[Fit]:
        fits = self.fit_ if isinstance(self.fit_, list) else [self.fit_]
        if fits[0]._solution.system.layout.specification.weights:
            weights = 1.0 if weights is None else weights
        elif weights is not None:
            raise OptionError("The earlier rows had no sample_weight. To mix, give the first call sample_weight=1.")
        if len(tables := self._tables(X, y, weights)) != len(fits):
            raise DataError(f"y has {len(tables)} targets, but the earlier rows had {len(fits)}. Give the same ones.")
        return [replace(fit, _source=None).update(rows) for fit, (rows, _) in zip(fits, tables, strict=True)]

    def _keep(self, fits: Sequence[Fit], y: Any) -> Self:
        solved, which = np.array([_shortest(fit._solution) for fit in fits]), 0 if y.ndim == 1 else slice(None)
        self.intercept_, self.coef_ = solved[which, 0], solved[which, 1:]
        self.fit_: Fit | list[Fit] = list(fits)[which]
        return self


def _shortest(solution: Solution) -> Vector:
    """Return the intercept and the slopes of least length, so that no prediction depends on the features' order."""
    system, columns = solution.system, slice(solution.roles.response)
    coefficients = np.zeros(columns.stop)
    coefficients[solution.kept] = solution.coefficients.high
    if len(identities := solution.identities.high):
        real = np.abs(identities) * system.lengths > np.linalg.norm(identities * system.noise, axis=1, keepdims=True)
        null = np.ldexp(identities * real, -system.exponents)[:, columns]
        null[:, 0] -= null @ system.origins[columns]
        coefficients -= np.linalg.lstsq(null[:, 1:].T, coefficients[1:])[0] @ null
    return coefficients
