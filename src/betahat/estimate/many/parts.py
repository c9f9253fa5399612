"""Parts of a table that each get a regression: the whole of it, groups, or windows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from betahat.frozen import frozen
from betahat.linalg.arrays import Indices
from betahat.linalg.numbering import number
from betahat.sources.base import Batch, Reader, Request, Source
from betahat.sources.labels import Labels
from betahat.sources.views import SourceView

_BATCH_ROWS = 1 << 17


class Parts(ABC):
    """`keys` are the columns that say which part a row of results is."""

    source: Source
    keys: Mapping[str, pl.Series]

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def part(self, k: int) -> Source | None:
        """Return one part's rows, or None if it gets no regression."""

    def release(self) -> None:  # noqa: B027
        """Let go of any rows that are held. They are read again if they are needed."""


class Whole(Parts):
    """All the rows, as one part."""

    def __init__(self, source: Source) -> None:
        self.source, self.keys = source, {}

    def __len__(self) -> int:
        return 1

    def part(self, k: int) -> Source:
        return self.source


@frozen
class PartRows(Reader):
    """Some rows of a batch that is in memory. `positions` are theirs in the input."""

    batch: Batch
    rows: Indices
    positions: Indices

    def parts(self) -> Iterable[Callable[[], Batch]]:
        starts = range(0, max(1, len(self.rows)), _BATCH_ROWS)
        return (partial(taken, self.batch, self.rows[start : start + _BATCH_ROWS]) for start in starts)


def taken(batch: Batch, rows: Indices) -> Batch:
    """Return some rows. Where they are few beside a column's levels, it keeps only the levels that they have."""
    labels = {name: Labels(column.codes.take(rows), column.levels) for name, column in batch.labels.items()}
    for name, column in labels.items():
        if len(column.levels) > len(rows):
            codes, present = number(np.append(column.codes, -1))
            order = np.argsort(present)  # so that a missing label comes first, and is -1 again
            labels[name] = Labels(
                np.argsort(order).astype(np.int32)[codes[:-1]] - 1, column.levels.take(present[order][1:])
            )
    return Batch(len(rows), {name: column[rows] for name, column in batch.numbers.items()}, labels)


class Part(SourceView):
    """One part as a table of its own. `read` opens its rows of some columns."""

    def __init__(self, whole: Source, read: Callable[[Request], PartRows]) -> None:
        super().__init__(whole)
        self._read, self.is_remote = read, False

    def open(self, request: Request) -> Reader:
        return self._read(request)

    @property
    def index(self) -> Any:
        return None if self.source.index is None else self.source.index[self._read(Request()).positions]


def has_columns(batch: Batch, request: Request) -> bool:
    """Say whether a batch has all that is requested."""
    return batch.numbers.keys() >= dict(request.numbers).keys() and batch.labels.keys() >= set(request.labels)
