"""Each kind of table in memory, as columns by name."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from typing import Any

import numpy as np
import polars as pl

from betahat.errors import DataError
from betahat.linalg.arrays import Matrix
from betahat.linalg.columns import Column, transposed
from betahat.sources.arrow import dtype_of, from_arrow, kind_in
from betahat.sources.base import Reader, Request
from betahat.sources.conversion import to_series
from betahat.sources.indexes import index_of, levels_by_name, require_same_index, time_name
from betahat.sources.memory import InMemory, Stored
from betahat.sources.numbers import UNNAMED_ZONE, Kind, has_offset, kind_of


class _Frame(InMemory):
    def time_zone(self, name: str) -> str | None:
        return getattr(self.column(name).dtype, "time_zone", None)


class PolarsFrame(_Frame):
    """An eager polars frame."""

    def __init__(self, frame: pl.DataFrame) -> None:
        self.frame = frame
        self._asked: dict[str, pl.Series] = {}
        """The columns whose kinds were asked for. Each is kept only until it is read: the data may change."""

    @property
    def names(self) -> Sequence[str]:
        return self.frame.columns

    def __len__(self) -> int:
        return self.frame.height

    def kind(self, name: str) -> Kind:
        column = self._asked[name] = self._fetch(name)
        return kind_of(name, column.dtype)

    def column(self, name: str) -> pl.Series:
        column = self._asked.pop(name, None)
        return self._fetch(name) if column is None else column

    def _fetch(self, name: str) -> pl.Series:
        try:
            return self.frame.get_column(name)
        except pl.exceptions.ColumnNotFoundError:
            raise self.unknown(name) from None


class NamedColumns(_Frame):
    """Anything that gives a column for a key: a dict or a pandas frame."""

    def __init__(self, columns: Any) -> None:
        self.columns = columns
        self._converted: dict[str, Stored] = {}

    @property
    def names(self) -> Sequence[str]:
        return [str(key) for key in self.columns]

    @property
    def _pandas_index(self) -> Any:
        """The index of the first column that has one. Those of the used columns must be the same."""
        return next((index for each in self.columns.values() if (index := index_of(each)) is not None), None)

    @property
    def time_index(self) -> str | None:
        return None if (index := self._pandas_index) is None else time_name(index, self.names)

    def given(self, name: str) -> Any:
        """Return a column, or else a level of the index, as the user gave it."""
        if keys := [name] if name in self.columns else [key for key in self.columns if str(key) == name]:
            return self.columns[keys[0]]
        if (index := self._pandas_index) is not None and name in (levels := levels_by_name(index, self.names)):
            return index.get_level_values(levels[name]).to_series(index=index)
        raise self.unknown(name)

    def column(self, name: str) -> Stored:
        if name not in self._converted:
            self._converted[name] = to_series(name, self.given(name))
        return self._converted[name]

    def time_zone(self, name: str) -> str | None:
        return UNNAMED_ZONE if has_offset(getattr(self.given(name), "dtype", None)) else super().time_zone(name)

    def indexes(self, names: Iterable[str]) -> Mapping[str, Any]:
        """Return the pandas indexes that must be the same for these columns to be paired by position."""
        return {name: index_of(self.given(name)) for name in names}

    def open(self, request: Request) -> Reader:
        # Asking for a kind converts the column. Keep that only until it is read: the data may change.
        reading = copy(self)
        reading._converted, self._converted = self._converted, {}
        return reading._open(request)

    def _open(self, request: Request) -> Reader:
        lengths = {name: len(self.column(name)) for name in request.names}
        if len(set(lengths.values())) > 1:
            short, long = min(lengths, key=lengths.__getitem__), max(lengths, key=lengths.__getitem__)
            raise DataError(
                f"The columns differ in length: {short!r} has {lengths[short]:,} values and {long!r} has "
                f"{lengths[long]:,}. Give every column one value for each row."
            )
        require_same_index(self.indexes(lengths))
        return super().open(request)

    def __len__(self) -> int:
        return len(next(iter(self._converted.values() or self.columns.values()), ()))


class PandasFrame(NamedColumns):
    """Its columns and the levels of its index. Results keep the index that it had at first."""

    is_pandas = True

    def __init__(self, frame: Any) -> None:
        super().__init__(frame)
        self._index = frame.index.copy()

    @property
    def index(self) -> Any:
        return self._index

    @property
    def _pandas_index(self) -> Any:
        return self.columns.index

    def indexes(self, names: Iterable[str]) -> Mapping[str, Any]:
        return {}

    def __len__(self) -> int:
        return len(self.columns)


class _ByPosition(_Frame):
    """A table whose columns are taken by position."""

    def __init__(self, table: Any, names: Iterable[Any]) -> None:
        self.table, self._positions = table, {str(name): position for position, name in enumerate(names)}

    @property
    def names(self) -> Sequence[str]:
        return list(self._positions)

    def __len__(self) -> int:
        return len(self.table)

    def _position(self, name: str) -> int:
        if name not in self._positions:
            raise self.unknown(name)
        return self._positions[name]


class ArrowTable(_ByPosition):
    """An Arrow table, of which only the requested columns are converted."""

    def __init__(self, table: Any) -> None:
        super().__init__(table, table.column_names)
        if len(self._positions) < table.num_columns:
            raise shared_names(max(table.column_names, key=table.column_names.count))

    def kind(self, name: str) -> Kind:
        return kind_in(self.table.field(position := self._position(name)), dtype_of(self.table.schema, position))

    def time_zone(self, name: str) -> str | None:
        return UNNAMED_ZONE if has_offset(self.table.field(self._position(name)).type) else super().time_zone(name)

    def column(self, name: str) -> Stored:
        return self._converted([name]).to_series()

    def open(self, request: Request) -> Reader:
        names = request.names
        return PolarsFrame(self._converted(names)).open(request) if names else super().open(request)

    def _converted(self, names: Sequence[str]) -> pl.DataFrame:
        return from_arrow(self.table.select([self._position(name) for name in names]))


class OtherFrame(_ByPosition):
    """Any other eager frame that narwhals knows. Each column goes through Arrow alone, so unused ones never matter."""

    def __init__(self, frame: Any) -> None:
        super().__init__(frame, frame.columns)

    def kind(self, name: str) -> Kind:
        return kind_of(name, self._first(0, name).dtype)

    def column(self, name: str) -> Stored:
        return self._first(len(self), name)

    def _first(self, rows: int, name: str) -> pl.Series:
        return from_arrow(self.table[:rows, [self._position(name)]].to_arrow()).to_series()


def shared_names(detail: object) -> DataError:
    """Return the error for two columns of one name."""
    return DataError(f"The table's columns share names ({detail}). Give each its own.")


class Arrays(NamedColumns):
    """The columns of a matrix, in any memory order, and further named columns.

    `paired` is the pandas index of any of them that had one.
    """

    def __init__(self, matrix: Matrix, names: Sequence[str], others: Mapping[str, Any], paired: Any = None) -> None:
        super().__init__({**dict(zip(names, matrix.T, strict=True)), **others})
        self.matrix, self.inside, self.paired = matrix, dict.fromkeys(names), paired

    def numbers(self, request: Request) -> Callable[[slice], dict[str, Column]]:
        plain = self.matrix.flags.c_contiguous and self.matrix.dtype == np.float64 and not hasattr(self.matrix, "mask")
        if not plain or len(self.inside) < 2:
            return super().numbers(request)
        others = super().numbers(request.without(self.inside))
        return lambda rows: dict(zip(self.inside, transposed(self.matrix[rows]), strict=True)) | others(rows)
