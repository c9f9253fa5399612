"""Tables that are already in memory: their batches are views, and their labels are coded once."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from betahat.errors import DataError
from betahat.linalg.arrays import Matrix, Vector
from betahat.linalg.columns import BLOCK, Column, transposed
from betahat.linalg.threads import in_parallel, thread_count
from betahat.sources.arrow import from_arrow
from betahat.sources.base import Batch, Reader, Request, Result, Source
from betahat.sources.conversion import to_series
from betahat.sources.forks import require_polars
from betahat.sources.labels import encode_in_parts
from betahat.sources.numbers import Kind, kind_of, to_numbers, widen

Stored: TypeAlias = pl.Series | Vector
"""A column as it lies: a series, or an array of floats."""

BATCH_VALUES = 1 << 20
"""Values in a batch that must be converted: few enough to stay in the last cache until they are used."""


class InMemory(Source):
    @abstractmethod
    def column(self, name: str) -> Stored:
        """Return a column, or raise `unknown(name)`."""

    @abstractmethod
    def __len__(self) -> int: ...

    def kind(self, name: str) -> Kind:
        column = self.column(name)
        if isinstance(column, np.ndarray):
            return "float" if column.itemsize >= 8 else "float32"
        return kind_of(name, column.dtype)

    def open(self, request: Request) -> Reader:
        return _Slices(self, request, self.numbers(request))

    def numbers(self, request: Request) -> Callable[[slice], dict[str, Column]]:
        """Return a function from a range of rows to the requested numbers in it."""
        columns = [(name, _view(self.column(name), kind), kind) for name, kind in request.numbers]
        views = _Views()
        for name, column, _ in columns:
            if type(column) is not np.ndarray or column.strides != (8,) or column.dtype.char != "d":
                return partial(_converted, columns)
            views[name] = column
        return views


def _converted(columns: Sequence[tuple[str, Stored, Kind]], rows: slice) -> dict[str, Column]:
    # One large block is reused by the allocator. Many small ones are returned to the system, and fault in again.
    block = np.empty((len(columns), rows.stop - rows.start))
    return {
        name: widen(column[rows], room)
        if isinstance(column, np.ndarray)
        else to_numbers(name, column[rows], kind, room)
        for (name, column, kind), room in zip(columns, block, strict=True)
    }


class _Views(dict[str, Any]):
    def __call__(self, rows: slice) -> dict[str, Column]:
        return {name: column[rows] for name, column in self.items()}


def _view(column: Stored, kind: Kind) -> Stored:
    if kind in ("date", "datetime"):
        return pl.Series(column)
    if isinstance(column, np.ndarray):
        return column
    try:
        view = column.to_numpy(allow_copy=False)
    except (RuntimeError, pl.exceptions.InvalidOperationError):  # it has gaps or chunks, or a type that numpy lacks
        return column
    return view if view.dtype.kind in "fiu" else column


class _Slices(Reader):
    def __init__(self, source: InMemory, request: Request, numbers: Callable[[slice], dict[str, Column]]):
        self.numbers, self.rows, self.labels = numbers, len(source), {}
        self.size = 8 * BLOCK
        if self.rows > self.size:
            # Views cost nothing, so there the fewer batches the better, within what all threads may copy at once.
            values = BATCH_VALUES * max(1, (8 if isinstance(numbers, _Views) else 4) // thread_count())
            self.size = max(self.size, values // (len(request.numbers) + len(request.labels) + 1))
        if request.labels:
            require_polars()
            run = in_parallel if self.rows > self.size else map
            coder = partial(encode_in_parts, parts=min(4, thread_count()) if len(request.labels) == 1 else 1)
            coded = run(coder, [pl.Series(source.column(name)) for name in request.labels])
            self.labels = dict(zip(request.labels, coded, strict=True))
            # Each batch pays for a table of all levels, so it needs many more rows than there are levels.
            levels = max(len(labels.levels) for labels in self.labels.values())
            self.size = max(self.size, min(32 * levels, 16 * BATCH_VALUES))

    def parts(self) -> Iterator[Callable[[], Batch]]:
        count = 1
        if self.rows > min(self.size, 64 * BLOCK):
            count = -(-self.rows // (self.size * thread_count())) * thread_count()
        for k in range(count):
            yield partial(self._batch, slice(k * self.rows // count, (k + 1) * self.rows // count))

    def reduce(self, function: Callable[[Batch], Result]) -> Result:
        return function(self._batch(slice(0, self.rows))) if self.rows <= 8 * BLOCK else super().reduce(function)

    def share(self, rows: int) -> float:
        return rows / max(1, self.rows)

    def _batch(self, rows: slice) -> Batch:
        labels = {name: labels[rows] for name, labels in self.labels.items()}
        return Batch(rows.stop - rows.start, self.numbers(rows), labels)


class PolarsFrame(InMemory):
    def __init__(self, frame: pl.DataFrame) -> None:
        self.frame = frame

    @property
    def names(self) -> Sequence[str]:
        return self.frame.columns

    def __len__(self) -> int:
        return self.frame.height

    def kind(self, name: str) -> Kind:
        return kind_of(name, self.column(name).dtype)

    def column(self, name: str) -> pl.Series:
        try:
            return self.frame.get_column(name)
        except pl.exceptions.ColumnNotFoundError:
            raise self.unknown(name) from None


class NamedColumns(InMemory):
    """Anything that gives a column for a key: a dict or a pandas frame."""

    def __init__(self, columns: Any) -> None:
        self.columns = columns
        self._converted: dict[str, Stored] = {}

    @property
    def names(self) -> Sequence[str]:
        return [str(key) for key in self.columns]

    def column(self, name: str) -> Stored:
        if name not in self._converted:
            keys = [name] if name in self.columns else [key for key in self.columns if str(key) == name]
            if not keys:
                raise self.unknown(name)
            self._converted[name] = to_series(name, self.columns[keys[0]])
        return self._converted[name]

    def open(self, request: Request) -> Reader:
        # Asking for a kind converts the column. Keep that only until it is read: the data may change.
        reading = copy(self)
        reading._converted, self._converted = self._converted, {}
        return reading._open(request)

    def _open(self, request: Request) -> Reader:
        lengths = {name: len(self.column(name)) for name in (*dict(request.numbers), *request.labels)}
        if len(set(lengths.values())) > 1:
            short, long = min(lengths, key=lengths.__getitem__), max(lengths, key=lengths.__getitem__)
            raise DataError(
                f"The columns differ in length: {short!r} has {lengths[short]:,} values and {long!r} has "
                f"{lengths[long]:,}. Give every column one value for each row."
            )
        return super().open(request)

    def __len__(self) -> int:
        return len(next(iter(self._converted.values() or self.columns.values()), ()))


class PandasFrame(NamedColumns):
    is_pandas = True

    @property
    def index(self) -> Any:
        return self.columns.index

    def unknown(self, name: str) -> DataError:
        if name in self.index.names:
            return DataError(f"{name!r} is in the frame's index, and not a column. Pass data.reset_index().")
        return super().unknown(name)

    def __len__(self) -> int:
        return len(self.columns)


class OtherFrame(InMemory):
    """An Arrow table, or any other eager frame that narwhals knows."""

    def __init__(self, frame: Any) -> None:
        import narwhals.stable.v2 as nw

        self.frame = nw.from_native(frame, eager_only=True)
        self._places = {str(name): place for place, name in enumerate(self.frame.columns)}

    @property
    def names(self) -> Sequence[str]:
        return list(self._places)

    def __len__(self) -> int:
        return len(self.frame)

    def kind(self, name: str) -> Kind:
        return kind_of(name, from_arrow(self._alone(name, 0)).dtypes[0])

    def column(self, name: str) -> Stored:
        return from_arrow(self._alone(name, len(self))).to_series()

    def _alone(self, name: str, rows: int) -> Any:
        """Return a column's first rows as an Arrow table, whose schema may declare categories."""
        if name not in self._places:
            raise self.unknown(name)
        if self.frame.implementation.is_pyarrow():  # narwhals would go through all the columns' names
            return self.frame.to_native().select([self._places[name]]).slice(0, rows)
        return self.frame[:rows, [self._places[name]]].to_arrow()


class Arrays(NamedColumns):
    """The columns of a matrix, in any memory order, and further named columns."""

    def __init__(self, matrix: Matrix, names: Sequence[str], others: Mapping[str, Any]) -> None:
        super().__init__({**dict(zip(names, matrix.T, strict=True)), **others})
        self.matrix, self.inside = matrix, dict.fromkeys(names)

    def numbers(self, request: Request) -> Callable[[slice], dict[str, Column]]:
        plain = self.matrix.flags.c_contiguous and self.matrix.dtype == np.float64 and not hasattr(self.matrix, "mask")
        if not plain or len(self.inside) < 2:
            return super().numbers(request)
        others = super().numbers(Request(tuple(each for each in request.numbers if each[0] not in self.inside)))
        return lambda rows: dict(zip(self.inside, transposed(self.matrix[rows]), strict=True)) | others(rows)
