"""Least squares as a scikit-learn estimator."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from betahat.errors import DataError, OptionError
from betahat.estimate.passes import is_trusted
from betahat.estimate.solution import Solution
from betahat.extras import require
from betahat.linalg.arrays import Matrix, Vector
from betahat.linalg.doubledouble import DoubleDouble
from betahat.models.fit import Fit
from betahat.models.matrices import join
from betahat.models.ols import ols
from betahat.models.output import apart_from
from betahat.sources.base import Source
from betahat.sources.sparse_matrix import SparseColumns

if not TYPE_CHECKING:
    require("sklearn", "sklearn", "betahat.sklearn")

from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import assert_all_finite, check_array, check_is_fitted, validate_data

_FLOATS = [np.float64, np.float32]
_WIDENED = 1 << 16  # float32 values turned to float64 at a time, so that they stay in the cache


class OLS(MultiOutputMixin, RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Ordinary least squares, in place of `LinearRegression`.

    Args:
        fit_intercept: Whether to add a constant.
        vcov: The covariance of `fit_`: "iid", "HC0" to "HC3", or "robust".
        weight_kind: What `sample_weight` holds: "precision" (inverse variances) or "frequency" (counts).

    Attributes:
        coef_: The slopes; a row for each target if y is a matrix. With collinear features, the shortest solution.
        intercept_: The constant, or one for each target.
        fit_: The `betahat.Fit`, for inference; a sequence of them if y is a matrix.
    """

    def __init__(self, *, fit_intercept: bool = True, vcov: str = "iid", weight_kind: str = "precision") -> None:
        self.fit_intercept = fit_intercept
        self.vcov = vcov
        self.weight_kind = weight_kind

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to an array, a frame or a sparse matrix."""
        X, y, weights = self._checked(X, y, sample_weight, reset=True)
        if y.size == len(y):
            return self._keep(list(self._fits(X, y, weights)), y)
        # The other targets' fits are made when they are asked for, by when the caller may have reused the arrays.
        X, y, weights = deepcopy((X, y, weights))
        fits = self._fits(X, y, weights)
        rounds = y.dtype.kind in "iu" and max(-int(y.min()), int(y.max())) > 2**53  # as floats, which pinv takes
        if rounds or not is_trusted(fits[0]._regression.solution):
            return self._keep(fits, y)
        return self._keep(fits, y, fits[0].pinv @ (y if weights is None or weights.all() else y[weights > 0]))

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add rows. The result is the fit on all rows so far, none of which is kept."""
        if self.vcov.casefold() != "iid":
            raise OptionError(f"vcov={self.vcov!r} needs the old rows, which partial_fit does not keep. Use fit.")
        first = not hasattr(self, "fit_")
        X, y, weights = self._checked(X, y, sample_weight, reset=first)
        fits = self._fits(X, y, weights) if first else self._grown(X, y, weights)
        return self._keep([Fit(replace(fit._regression, source=None)) for fit in fits], y)

    def predict(self, X: Any) -> Any:
        """Return X coef_' + intercept_."""
        check_is_fitted(self, "fit_")
        _refuse_masked(X=X)
        X = validate_data(self, X, accept_sparse="csr", dtype=_FLOATS, reset=False, ensure_all_finite=_is_sparse(X))
        if _is_sparse(X):
            return X @ self.coef_.T + self.intercept_
        predictions = np.empty((len(X), *self.coef_.shape[:-1]))
        step = len(X) if X.dtype == np.float64 else max(256, _WIDENED // X.shape[1])
        with np.errstate(invalid="ignore"):
            for start in range(0, len(X), step):
                block = np.matmul(X[start : start + step], self.coef_.T, out=predictions[start : start + step])
                block += self.intercept_
        # A gap or an infinity shows in the predictions, which saves reading X twice, unless its coefficient is zero.
        if not (self.coef_.all() and np.isfinite(predictions.reshape(len(X), -1)[:, 0]).all()):
            assert_all_finite(X, input_name="X", estimator_name=type(self).__name__)
        return predictions

    def _checked(self, X: Any, y: Any, weights: Any, reset: bool) -> tuple[Any, Any, Vector | None]:
        _refuse_masked(X=X, y=y, sample_weight=weights)
        X, y = validate_data(
            self, X, y, accept_sparse="csr", dtype=_FLOATS, multi_output=True, y_numeric=True, reset=reset
        )
        if weights is not None:
            weights = np.full(X.shape[0], weights) if np.isscalar(weights) else weights
            weights = check_array(weights, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
            if weights.shape != X.shape[:1]:
                raise DataError(
                    f"sample_weight has shape {weights.shape}. Give one weight for each of {X.shape[0]:,} rows."
                )
        return X, y.toarray() if hasattr(y, "toarray") else y, weights

    def _rows(self, X: Any, y: Any, weights: Vector | None) -> "_Rows":
        return _Rows(X, y.reshape(len(y), -1), weights, getattr(self, "feature_names_in_", None))

    def _fits(self, X: Any, y: Any, weights: Vector | None) -> Sequence[Fit]:
        options = {"vcov": self.vcov} | ({} if weights is None else {"weight_kind": self.weight_kind})
        return _Fits(self._rows(X, y, weights), "." if self.fit_intercept else ". - 1", options)

    def _grown(self, X: Any, y: Any, weights: Vector | None) -> list[Fit]:
        fits = [self.fit_] if isinstance(self.fit_, Fit) else self.fit_
        if fits[0]._regression.solution.system.layout.specification.weights:
            weights = np.ones(len(y)) if weights is None else weights
        elif weights is not None:
            raise OptionError("The earlier rows had no sample_weight. To mix, give the first call sample_weight=1.")
        rows = self._rows(X, y, weights)
        if (targets := rows.targets.shape[1]) != len(fits):
            raise DataError(f"y has {targets} targets, but the earlier rows had {len(fits)}. Give the same ones.")
        return [Fit(replace(fit._regression, source=None)).update(rows.table(k)[0]) for k, fit in enumerate(fits)]

    def _keep(self, fits: Sequence[Fit], y: Any, coefficients: Matrix | None = None) -> Self:
        """Set the attributes from the fits, or from the first and a column of its terms' coefficients for each."""
        if coefficients is None:
            solved = np.hstack([_shortest(fit._regression.solution, np.asarray(fit.coef)[:, None]) for fit in fits])
        else:
            solved = _shortest(fits[0]._regression.solution, coefficients)
        which = 0 if y.ndim == 1 else slice(None)
        self.intercept_, self.coef_ = solved[0, which] if self.fit_intercept else 0.0, solved[1:, which].T
        self.fit_: Fit | Sequence[Fit] = fits[0] if y.ndim == 1 else fits
        return self


class _Rows(NamedTuple):
    X: Any
    targets: Matrix
    weights: Vector | None
    names: Sequence[str] | None

    def table(self, target: int) -> tuple[Source, dict[str, str]]:
        """Return one target's rows, with the names given to it and to the weights."""
        others = {"y": self.targets[:, target]} | ({} if self.weights is None else {"weights": self.weights})
        if not _is_sparse(self.X):
            return join(self.X, others, self.names)
        names = [f"x{k}" for k in range(self.X.shape[1])] if self.names is None else self.names
        vectors = apart_from(others, dict.fromkeys(names))
        return SparseColumns(self.X, names, vectors), dict(zip(others, vectors, strict=True))


class _Fits(Sequence[Fit]):
    """A fit for each target, made when it is first asked for. It pickles as a list, and so without the rows."""

    def __init__(self, rows: _Rows, terms: str, options: dict[str, Any]) -> None:
        self._rows, self._terms, self._options = rows, terms, options
        self._made: dict[int, Fit] = {}

    def __len__(self) -> int:
        return int(self._rows.targets.shape[1])

    def __getitem__(self, index: Any) -> Any:
        if isinstance(target := range(len(self))[index], range):
            return [self[k] for k in target]
        if target not in self._made:
            table, given = self._rows.table(target)
            formula = f"{given['y']} ~ {self._terms}"
            self._made[target] = ols(formula, table, weights=given.get("weights"), **self._options)
        return self._made[target]

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (self[:],)

    def __repr__(self) -> str:
        return f"<{len(self):,} fits, one for each target>"


def _is_sparse(X: Any) -> bool:
    """Validation leaves only arrays and sparse matrices."""
    return hasattr(X, "toarray")


def _refuse_masked(**arrays: Any) -> None:
    """scikit-learn's validation would drop the mask, and take what lies under it for data."""
    for name, values in arrays.items():
        if any(map(np.ma.is_masked, values if isinstance(values, list | tuple) else [values])):
            raise DataError(f"{name} has masked values. Fill them in or drop their rows, as betahat.ols_arrays does.")


def _shortest(solution: Solution, kept: Matrix) -> Matrix:
    """Return the intercept and the slopes of least length, so that no prediction depends on the features' order.

    Both they and the coefficients of the `kept` columns have a column for each target.
    """
    system, columns = solution.system, slice(solution.roles.response)
    coefficients = np.zeros((columns.stop, kept.shape[1]))
    coefficients[solution.kept] = kept
    if len(identities := solution.identities.high):
        real = np.abs(identities) * system.lengths > np.linalg.norm(identities * system.noise, axis=1, keepdims=True)
        null = system.scaling.coefficients(
            DoubleDouble.of(identities * real).T[columns], np.arange(columns.stop)
        ).high.T
        coefficients -= null.T @ np.linalg.lstsq(null[:, 1:].T, coefficients[1:], rcond=None)[0]
    return coefficients
