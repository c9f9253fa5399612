"""Tables that are already in memory: their batches are views, and their labels are coded once."""

import math
import threading
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial, reduce
from itertools import chain
from operator import add
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from betahat.linalg.arrays import Indices, Vector
from betahat.linalg.columns import BLOCK, Column
from betahat.linalg.threads import thread_count, together
from betahat.sources.base import Batch, Reader, Request, Result, Source
from betahat.sources.batch_cache import KEPT_VALUES
from betahat.sources.forks import require_polars
from betahat.sources.labels import Combinations, Labels, combine_incomplete, encode_in_parts
from betahat.sources.numbers import Kind, float_kind, kind_of, to_numbers, widen
from betahat.sources.summation import add_up

Stored: TypeAlias = pl.Series | Vector
"""A column as it lies: a series, or an array of floats."""

BATCH_VALUES = 1 << 20
"""Values in a batch that must be converted: few enough to stay in the last cache until they are used."""

_WORTH_A_THREAD = 1 << 17  # values
_TOO_LONG = {pl.Int128, pl.UInt128}  # numpy has no such integers, and older polars panics if asked for them
_FLOAT64 = np.dtype(np.float64)


class InMemory(Source):
    """A table that can give any column whole."""

    @abstractmethod
    def column(self, name: str) -> Stored:
        """Return a column, or raise `unknown(name)`."""

    @abstractmethod
    def __len__(self) -> int: ...

    def kind(self, name: str) -> Kind:
        column = self.column(name)
        if isinstance(column, np.ndarray):
            return float_kind(column.dtype)
        return kind_of(name, column.dtype)

    def open(self, request: Request) -> Reader:
        return _Slices(self, request, self.numbers(request))

    def numbers(self, request: Request) -> Callable[[slice], dict[str, Column]]:
        """Return a function from a range of rows to the requested numbers in it."""
        views, are_floats = _Views(), True
        for name, kind in request.numbers:
            view = views[name] = _view(self.column(name), kind)
            are_floats &= type(view) is np.ndarray and view.dtype == _FLOAT64 and view.strides == (8,)
        return views if are_floats else partial(_converted, [(n, views[n], kind) for n, kind in request.numbers])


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


def _series(column: Stored) -> pl.Series:
    return pl.Series(column) if isinstance(column, np.ndarray) else column


def _view(column: Stored, kind: Kind) -> Stored:
    if kind in ("date", "datetime"):
        return _series(column)
    if isinstance(column, np.ndarray) or type(column.dtype) in _TOO_LONG:
        return column
    try:
        view = column.to_numpy(allow_copy=False)
    except (RuntimeError, pl.exceptions.InvalidOperationError):  # it has nulls or chunks, or a type that numpy lacks
        return column
    return view if view.dtype.kind in "fiu" else column


@cache
def _keep_freed_memory() -> None:
    """Let the allocator reuse a fit's temporaries. Faulting them in anew takes a quarter of a fit with effects.

    glibc returns freed memory to the system unless it has seen a block of half that size, up to 32 MB, come and go
    (see M_MMAP_THRESHOLD in mallopt(3)). This block is never touched, so it costs nothing anywhere.
    """
    np.empty(31 << 20, dtype=np.uint8)


class _Slices(Reader):
    def __init__(self, source: InMemory, request: Request, numbers: Callable[[slice], dict[str, Column]]):
        self.numbers, self.rows, self.labels = numbers, len(source), {}
        self._combinations: dict[tuple[str, ...], Labels] = {}
        self._memories: dict[tuple[int, int, str], tuple[object, Any]] = {}
        self._combining = threading.Lock()
        if request.labels:
            require_polars()
            _keep_freed_memory()
            run = together if self.rows > 64 * BLOCK else map
            coder = partial(encode_in_parts, parts=min(4, thread_count()) if len(request.labels) == 1 else 1)
            coded = run(coder, [_series(source.column(name)) for name in request.labels])
            self.labels = dict(zip(request.labels, coded, strict=True))
        self.count = self._batches(len(request.numbers) + len(request.labels) + 1) if self.rows > 8 * BLOCK else 1
        self.width = len(request.numbers)
        self.keeps_numbers = not isinstance(numbers, _Views) and self.count <= thread_count()
        """Where a pass holds all the converted batches at once anyway, they may as well serve the next."""

    def _batches(self, width: int) -> int:
        # Views cost nothing, so there the fewer batches the better, within what all threads may copy at once.
        values = BATCH_VALUES * max(1, (8 if isinstance(self.numbers, _Views) else 4) // thread_count())
        # Each batch pays for a table of all levels and one of all pairs of columns, so it needs many more rows.
        levels = max((len(labels.levels) for labels in self.labels.values()), default=0)
        size = max(8 * BLOCK, values // width, min(32 * levels, 16 * BATCH_VALUES))
        # The main passes have short tables for sorted ids.
        levels = max(
            (len(each.levels) // (4 if each.seems_sorted() else 1) for each in self.labels.values()), default=0
        )
        threads = min(thread_count(), max(2, self.rows // max(4 * levels, 8 * width, _WORTH_A_THREAD // width)))
        return -(-self.rows // (size * threads)) * threads if self.rows > min(size, 64 * BLOCK) else 1

    def parts(self) -> Iterator[Callable[[], Batch]]:
        for k in range(self.count):
            yield partial(Slice, self, slice(k * self.rows // self.count, (k + 1) * self.rows // self.count))

    def reduce(self, function: Callable[[Batch], Result]) -> Result:
        if self.count == 1:
            return function(Slice(self, slice(0, self.rows)))
        results = self.map(function)
        results = chain([next(results)], results)  # by now the combinations are known
        # Where batches share their levels a running sum does not grow, and nothing need be measured.
        return add_up(results) if any(map(self._too_many, list(self._combinations.values()))) else reduce(add, results)

    def share(self, rows: int) -> float:
        return rows / max(1, self.rows)

    def combined(self, names: tuple[str, ...], span: slice, rows: Indices | None) -> Labels:
        """Label a span's rows, or some of them, by several columns together. As a rule all spans share the levels."""
        parts, chosen = [self.labels[name] for name in names], slice(None) if rows is None else rows
        sizes = [len(part.levels) for part in parts]
        is_grid = 16 * math.prod(sizes) < min(self.rows, 1 << 20)
        with self._combining:
            if names not in self._combinations:
                self._combinations[names] = _grid(parts) if is_grid else combine_incomplete(parts)
        whole = self._combinations[names]
        if is_grid:  # each thread codes its own rows
            codes = parts[0].codes[span][chosen]
            for part, size in zip(parts[1:], sizes[1:], strict=True):
                codes = codes * np.int32(size) + part.codes[span][chosen]
            return Labels(codes, whole.levels)
        return whole[span][chosen].used() if self._too_many(whole) else whole[span][chosen]

    def _too_many(self, labels: Labels) -> bool:
        """Whether tables of all these levels in every batch would be much larger than the rows."""
        return len(labels.levels) * self.count > 4 * self.rows


def _grid(parts: Sequence[Labels]) -> Labels:
    """Return every combination of the levels once, whether or not it occurs, with the last varying fastest."""
    codes = np.indices([len(part.levels) for part in parts], dtype=np.int32).reshape(len(parts), -1)
    levels = Combinations([Labels(own, part.levels) for own, part in zip(codes, parts, strict=True)])
    return levels.as_labels()


class Slice(Batch):
    """A batch whose table stays as it is through a call, so that later passes need not find again what one has."""

    def __init__(self, reader: _Slices, span: slice) -> None:
        self._reader, self._span, read = reader, span, partial(reader.numbers, span)
        numbers = self.remembered("numbers", None, read, reader.width) if reader.keeps_numbers else read()
        super().__init__(span.stop - span.start, numbers, {name: each[span] for name, each in reader.labels.items()})

    def remembered(self, topic: str, key: object, find: Callable[[], Result], columns: int = 0) -> Result:
        if columns * self._reader.rows > KEPT_VALUES:
            return find()
        memories, name = self._reader._memories, (self._span.start, self._span.stop, topic)
        if (memory := memories.get(name)) is None or memory[0] != key:
            memory = memories[name] = key, find()
        return memory[1]

    def combined(self, names: Sequence[str], rows: Indices | None = None) -> Labels:
        if len(names) == 1:
            return super().combined(names, rows)
        return self._reader.combined(tuple(names), self._span, rows)

    def __reduce__(self) -> tuple[Any, ...]:
        return Batch, (self.rows, self.numbers, self.labels)
