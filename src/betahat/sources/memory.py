"""Tables that are already in memory: their batches are views, and their labels are coded once."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from betahat.linalg.arrays import Vector
from betahat.linalg.columns import BLOCK, Column
from betahat.linalg.threads import in_parallel, thread_count
from betahat.sources.base import Batch, Reader, Request, Result, Source
from betahat.sources.forks import require_polars
from betahat.sources.labels import encode_in_parts
from betahat.sources.numbers import Kind, kind_of, to_numbers, widen

Stored: TypeAlias = pl.Series | Vector
"""A column as it lies: a series, or an array of floats."""

BATCH_VALUES = 1 << 20
"""Values in a batch that must be converted: few enough to stay in the last cache until they are used."""

_FLOAT64 = np.dtype(np.float64)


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
        views = _Views({name: _view(self.column(name), kind) for name, kind in request.numbers})
        for column in views.values():
            if type(column) is not np.ndarray or column.strides != (8,) or column.dtype != _FLOAT64:
                return partial(_converted, [(name, views[name], kind) for name, kind in request.numbers])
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
        if self.rows > 8 * BLOCK:
            return super().reduce(function)
        views = self.numbers if isinstance(self.numbers, _Views) else None
        return function(Batch(self.rows, views, self.labels) if views else self._batch(slice(0, self.rows)))

    def share(self, rows: int) -> float:
        return rows / max(1, self.rows)

    def _batch(self, rows: slice) -> Batch:
        labels = {name: labels[rows] for name, labels in self.labels.items()}
        return Batch(rows.stop - rows.start, self.numbers(rows), labels)
