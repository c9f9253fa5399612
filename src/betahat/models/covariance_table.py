"""Reading a labelled table of covariances, and the means that go with it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from betahat.errors import DataError, suggest
from betahat.linalg.arrays import Matrix, Vector
from betahat.linalg.cholesky import Cholesky, cholesky
from betahat.linalg.doubledouble import DoubleDouble
from betahat.sources.floats import floats

_ROUNDING = 1e-7  # of a standard deviation: a float64 variance has only twice these digits
_NEGATIVE = 1e-11  # the eigenvalue of a correlation matrix that is no longer rounding


@dataclass(frozen=True, eq=False)
class CovarianceTable:
    """Covariances and means as they were given. `checked` vouches for those of some variables."""

    names: tuple[str, ...]
    cov: Matrix
    means: Vector | None

    @staticmethod
    def read(cov: Any, means: Any, names: Sequence[str] | None = None) -> "CovarianceTable":
        """Read a frame or a mapping of columns, or a plain matrix if its `names` are given."""
        if is_labelled(cov):
            labels, matrix = _labelled_matrix(cov)
            if names is not None and list(names) != labels:
                raise DataError("The names differ from the covariance table's own labels. Leave them out.")
        elif names is None:
            raise DataError(
                "The covariance table needs labels. Pass a frame with a column for each variable, or a dict of them."
            )
        else:
            labels, matrix = list(map(str, names)), floats(cov, "The covariance table")
        if matrix.shape != (len(labels),) * 2 or not labels:
            raise DataError(
                f"The covariance table has shape {matrix.shape}, for {len(labels)} variables. "
                "Give it one row and one column for each."
            )
        if len(set(labels)) < len(labels):
            raise DataError(f"The name {max(labels, key=labels.count)!r} is repeated. Give each variable its own.")
        # A journal prints one triangle.
        matrix = np.where(np.isnan(matrix), matrix.T, matrix)
        return CovarianceTable(tuple(labels), matrix, None if means is None else by_name(means, labels, "means"))

    def indices(self, names: Sequence[str]) -> list[int]:
        """Return where some variables are in the table, refusing unknown ones."""
        known = {name: k for k, name in enumerate(self.names)}
        for name in names:
            if not isinstance(name, str) or name not in known:
                raise DataError(f"There is no variable {name!r}. {suggest(str(name), known)}")
        return [known[name] for name in names]

    def checked(self, names: Sequence[str]) -> "CovarianceTable":
        """Return the table of these variables, if it is complete, symmetric and positive semi-definite."""
        indices = self.indices(names)
        cov, means = self.cov[np.ix_(indices, indices)], None if self.means is None else self.means[indices]

        def refuse(faults: Any, complaint: str) -> None:
            if faults.any():
                raise DataError(complaint.format(*(repr(names[k]) for k in np.argwhere(faults)[0])))

        refuse(~np.isfinite(cov), "The covariance of {} and {} is missing or infinite. Fill it in.")
        if means is not None:
            refuse(~np.isfinite(means), "The mean of {} is missing or infinite. Fill it in.")
        refuse(cov.diagonal() < 0, "The table is not positive semi-definite: the variance of {} is negative.")
        deviations = np.sqrt(np.where(cov.diagonal() > 0, cov.diagonal(), 1e-300))
        with np.errstate(over="ignore", invalid="ignore"):
            correlations = cov / deviations / deviations[:, None]
            asymmetry = np.abs(correlations - correlations.T)
        refuse(
            np.abs(correlations) > 1 + _NEGATIVE,
            "The table is not positive semi-definite: {} and {} have a correlation beyond ±1. Check those entries.",
        )
        refuse(asymmetry > 1e-10, "The table is not symmetric: it has two covariances of {} and {}. Correct one.")
        if (lowest := np.linalg.eigvalsh(correlations)[0]) < -_NEGATIVE:
            raise DataError(
                f"The table is not positive semi-definite (its correlations have the eigenvalue {lowest:.2g}), so no "
                "data have these covariances. Look for a mistyped entry, coarse rounding or pairwise deletion."
            )
        return CovarianceTable(tuple(names), cov / 2 + cov.T / 2, means)

    def factorised(self, candidates: int) -> Cholesky:
        """Residualise each variable on those before it among the first `candidates`."""
        return cholesky(DoubleDouble.of(self.cov), _ROUNDING * np.sqrt(self.cov.diagonal()), candidates)


def is_labelled(table: Any) -> bool:
    """Say whether a table names its own variables."""
    return isinstance(table, Mapping) or hasattr(table, "columns")


def labels_of(values: Any) -> list[str] | None:
    """Return the labels of a mapping, a pandas Series or a frame of one row; None if they are only positions."""
    keys = values.keys() if hasattr(values, "keys") else getattr(values, "columns", None)
    return None if keys is None or not any(isinstance(key, str) for key in keys) else list(map(str, keys))


def by_name(values: Any, names: Sequence[str], what: str) -> Vector:
    """Return a number for each name: by label if the values have labels, NaN where one lacks it; else in order."""
    if (labels := labels_of(values)) is not None and not (hasattr(values, "iloc") and labels == list(names)):
        values = dict(values.items()) if hasattr(values, "iloc") else values  # pandas is slow to look up one label
        values = [np.ravel(values[name]) if name in values else [np.nan] for name in names]
    found = floats(list(values.values()) if isinstance(values, Mapping) else values, f"The {what}")
    if found.size != len(names) or found.squeeze().ndim > 1:
        raise DataError(f"The {what} have shape {found.shape}, but {len(names)} are needed. Give one for each name.")
    return found.flatten()


def _labelled_matrix(table: Any) -> tuple[list[str], Matrix]:
    """Rows are matched to columns by an index, the columns' own keys or a first column of text; or else in order."""
    keys = list(table if isinstance(table, Mapping) else getattr(table, "column_names", table.columns))
    if hasattr(table, "iloc") and table.index.equals(table.columns):  # as from DataFrame.cov
        return list(map(str, keys)), floats(table, "The covariance table")
    names, columns = list(map(str, keys)), [table[key] for key in keys]
    if columns and not isinstance(columns[0], Mapping):
        first = np.ravel(columns[0]).tolist()
        if first and all(isinstance(cell, str) for cell in first):
            names, columns = names[1:], [dict(zip(first, np.ravel(each), strict=False)) for each in columns[1:]]
    rows = [labels_of(each) for each in columns]
    if strangers := {label for each in rows for label in each or ()}.difference(names):
        raise DataError(f"The covariance table has a row {min(strangers)!r} but no such column. Label both alike.")
    ordered = [by_name(each, names, "covariances in a column") for each in columns]
    return names, np.array(ordered).T
