"""A matrix X and a vector y as a table of named columns."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from betahat.errors import DataError
from betahat.estimate.solution import Solution
from betahat.models.output import apart_from
from betahat.sources.base import Source
from betahat.sources.dispatch import source_of
from betahat.sources.frames import Arrays, NamedColumns
from betahat.sources.indexes import index_of, require_same_index
from betahat.sources.memory import InMemory


def _is_plain(data: Any) -> bool:
    """Whether data are numbers by position, with no names."""
    if isinstance(data, list | tuple):
        return len(data) > 0 and not isinstance(data[0], str | Mapping) and not hasattr(data[0], "__fspath__")
    return (isinstance(data, np.ndarray) and not data.dtype.names) or type(data).__name__ == "Series"


def _is_single(values: Any) -> bool:
    return isinstance(values, str) or not hasattr(values, "__len__")


def _numbered(data: Any) -> Any:
    """Name x0, x1, ... the columns of a pandas frame that only numbers them."""
    if hasattr(data, "set_axis") and hasattr(data, "columns") and list(data.columns) == list(range(data.shape[1])):
        return data.set_axis([f"x{k}" for k in data.columns], axis=1)
    return data


def _matrix(values: Any) -> np.ndarray:
    try:
        if isinstance(values, list | tuple) and any(map(np.ma.isMaskedArray, values)):
            values = np.ma.stack(values)
        matrix = np.asanyarray(values) if not isinstance(values, np.matrix) else np.asarray(values)
    except ValueError:
        raise DataError("The rows of X differ in length. Give every row one value for each column.") from None
    if matrix.ndim not in (1, 2):
        raise DataError(
            f"X needs a row for each observation and a column for each regressor, not shape {matrix.shape}."
        )
    return matrix[:, None] if matrix.ndim == 1 else matrix


class _Beside(NamedColumns):
    """A frame's columns and further ones, matched by position. `paired` is the pandas index that they share, if any."""

    def __init__(self, frame: InMemory, others: Mapping[str, Any], paired: Any) -> None:
        super().__init__({**{name: frame.column(name) for name in frame.names}, **others})
        self.frame, self.is_pandas, self.paired = frame, frame.is_pandas, paired

    @property
    def index(self) -> Any:
        return self.frame.index

    @property
    def time_index(self) -> str | None:
        name = self.frame.time_index
        return None if name in self.columns else name

    def given(self, name: str) -> Any:
        return super().given(name) if name in self.columns else self.frame.column(name)  # a level of the index


def _shared_index(known: Any, vectors: Mapping[str, Any]) -> Any:
    """Return the index of whichever of X and the vectors have one, and refuse if they differ."""
    indexes = {"X": known} | {name: index_of(values) for name, values in vectors.items()}
    require_same_index(indexes)
    return next((index for index in indexes.values() if index is not None), None)


def join(X: Any, others: Mapping[str, Any], names: Sequence[str] | None = None) -> tuple[Source, dict[str, str]]:
    """Return X's columns with the other vectors beside them, and the name that each of those was given."""
    paired = _shared_index(index_of(X), others)
    if hasattr(X, "to_frame") and getattr(X, "name", None):
        X = X.to_frame()
    if hasattr(X, "toarray"):
        raise DataError("X is a sparse matrix. Pass X.toarray(), or give its factors as labels in a formula.")
    X = _numbered(X)
    frame = None if _is_plain(X) else source_of(X)
    if frame is not None and not isinstance(frame, InMemory):
        raise DataError("X must be an array or a frame in memory. For files and lazy tables, use ols with a formula.")
    matrix = _matrix(X) if frame is None else np.empty((0, 0))
    if names is None:
        names = [f"x{k}" for k in range(matrix.shape[1])] if frame is None else list(frame.names)
    if isinstance(X, Mapping):
        paired = _shared_index(paired, X)
    vectors, given = _named_apart(others, names)
    return Arrays(matrix, names, vectors, paired) if frame is None else _Beside(frame, vectors, paired), given


def _named_apart(others: Mapping[str, Any], names: Sequence[str]) -> tuple[dict[str, Any], dict[str, str]]:
    vectors = apart_from({key: _flat(values) for key, values in others.items()}, dict.fromkeys(names))
    return vectors, dict(zip(others, vectors, strict=True))


def option_vectors(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arrays among a fit's options, each under a name for its column."""
    vectors = {key: options[key] for key in ("weights", "time", "panel") if options.get(key) is not None}
    if (cluster := options.get("cluster")) is None:
        return vectors
    if isinstance(cluster, list | tuple) and len(cluster) and np.ndim(cluster[0]):
        return vectors | {f"cluster{k + 1}": each for k, each in enumerate(cluster)}
    return vectors | {"cluster": cluster}


def option_names(given: Mapping[str, str]) -> dict[str, Any]:
    """Return the options that name the columns of `option_vectors`."""
    clusters = [name for key, name in given.items() if key.startswith("cluster")]
    return {key: given[key] for key in ("weights", "time", "panel") if key in given} | {"cluster": clusters or None}


def with_options(source: Source | None, options: dict[str, Any]) -> tuple[Source | None, dict[str, Any]]:
    """Add to the data of `ols_arrays` the options that are arrays, and name those columns in their place."""
    if not isinstance(source, Arrays | _Beside):
        return source, options
    arrays = option_vectors({key: each for key, each in options.items() if not _are_names(each, source.names)})
    if not arrays:
        return source, options
    vectors, given = _named_apart(arrays, source.names)
    beside = _Beside(source, vectors, _shared_index(source.paired, arrays))
    return beside, options | {key: each for key, each in option_names(given).items() if each}


def _are_names(option: Any, names: Sequence[str]) -> bool:
    if isinstance(option, list | tuple):
        return all(isinstance(each, str) and each in names for each in option)
    return isinstance(option, str)


def _flat(values: Any) -> Any:
    if isinstance(values, np.ma.MaskedArray) and values.shape[1:] == (1,):
        return values[:, 0]
    if getattr(values, "shape", ())[1:] == (1,):
        return values.iloc[:, 0] if hasattr(values, "iloc") else np.asarray(values)[:, 0]
    return values


def new_rows(solution: Solution, new: Any) -> Source:
    """Return rows to predict as a source. A matrix will do for a model whose terms are plain columns."""
    specification = solution.system.layout.specification
    if hasattr(new, "iloc") and new.ndim == 1:  # a pandas Series is one row, or else the one regressor
        is_row = any(name in new.index for name in specification.kinds)
        terms = specification.formula.terms
        new = new.to_frame().T if is_row else new.to_frame(new.name or (terms[0].name if terms else ""))
    if isinstance(new, Mapping):
        rows = max((len(values) for values in new.values() if not _is_single(values)), default=1)
        new = {name: [values] * rows if _is_single(values) else values for name, values in new.items()}
    if not _is_plain(new):
        return source_of(_numbered(new) if "x0" in specification.kinds else new)
    formula, matrix = specification.formula, _matrix(new)
    if specification.wider and matrix.shape[1] == len(specification.wider.terms):
        formula = specification.wider  # a selected model also takes the matrix that it was selected from
    names = [term.name for term in formula.terms]
    if formula.effects or formula.endogenous or not set(names) <= specification.kinds.keys():
        raise DataError("This model needs its columns by name. Pass a frame or a dict of columns, not an array.")
    if matrix.shape[1] != len(names):
        raise DataError(
            f"The model has {len(names)} regressors, but the array has shape {np.shape(new)}. Pass a row for each "
            "prediction and a column for each regressor, without the intercept."
        )
    return Arrays(matrix, names, {})
