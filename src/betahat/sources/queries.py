"""Lazy tables, whose query runs again for each pass over a large result: polars LazyFrames and DuckDB relations."""

import sys
import threading
from abc import abstractmethod
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from functools import partial
from typing import Any

import polars as pl

from betahat.caching import cached_property
from betahat.errors import DataError
from betahat.sources.arrow import batch_rows, dtype_of, from_arrow, regrouped
from betahat.sources.base import Batch, Reader, Request, Result, Source
from betahat.sources.batch_cache import Keeper
from betahat.sources.numbers import Kind, kind_of
from betahat.sources.repeatable import Steady

# Those of DuckDB that need no query to tell.
_USUAL_TYPES = {"DOUBLE": pl.Float64(), "BIGINT": pl.Int64(), "INTEGER": pl.Int32(), "VARCHAR": pl.String()}


class Query(Source):
    """A table that is computed anew for each pass."""

    @abstractmethod
    def dtype(self, name: str) -> pl.DataType:
        """Return a column's type, without running the query."""

    @abstractmethod
    def frames(self, names: Sequence[str], rows: int) -> AbstractContextManager[Iterator[pl.DataFrame]]:
        """Run the query for some columns, until the context ends."""

    def kind(self, name: str) -> Kind:
        if name not in self.names:
            raise self.unknown(name)
        return kind_of(name, self.dtype(name))

    def time_zone(self, name: str) -> str | None:
        return getattr(self.dtype(name), "time_zone", None)

    def open(self, request: Request) -> Reader:
        return Steady(_Stream(self, request), request)


class _Stream(Reader):
    def __init__(self, query: Query, request: Request) -> None:
        self.query, self.request = query, request
        self.names = list(query.kinds(request.names)) or query.names[:1]
        self._keeper = Keeper()  # also because a sum by group may differ each time it is taken

    def map(self, function: Callable[[Batch], Result]) -> Iterator[Result]:
        with closing(self.parts()) as parts:  # a failed pass must not leave the query running
            yield from self.run(function, parts)

    def parts(self) -> Generator[Callable[[], Batch]]:
        with closing(self._fresh()) as fresh:
            yield from self._keeper.parts(fresh, self.share)

    def _fresh(self) -> Generator[Callable[[], Batch]]:
        frame = None
        with _running(), self.query.frames(self.names, batch_rows(self.request)) as frames:
            for frame in frames:
                yield partial(Batch.of, self.request, frame)
        if frame is None:
            yield partial(
                Batch.of, self.request, pl.DataFrame(schema={name: self.query.dtype(name) for name in self.names})
            )


@contextmanager
def _running() -> Iterator[None]:
    duckdb_error = getattr(sys.modules.get("duckdb"), "Error", OSError)
    try:
        yield
    except (pl.exceptions.PolarsError, duckdb_error, OSError) as error:
        raise DataError(
            f"The query that gives the data failed. Correct it so that it runs by itself: {error}"
        ) from error


class LazyFrame(Query):
    """A polars query."""

    def __init__(self, frame: pl.LazyFrame) -> None:
        with _running():
            self.frame, self.schema = frame, frame.collect_schema()

    @cached_property
    def names(self) -> Sequence[str]:
        return list(self.schema)

    def dtype(self, name: str) -> pl.DataType:
        return self.schema[name]

    @contextmanager
    def frames(self, names: Sequence[str], rows: int) -> Iterator[Iterator[pl.DataFrame]]:
        chosen = self.frame.select(pl.nth([self.names.index(name) for name in names]))  # "^x$" would be a pattern
        # Dropping the stream waits for the query to stop, which must not be left to the garbage collector.
        with closing(_to_the_end(chosen, rows)) as frames:
            yield frames


def _to_the_end(query: pl.LazyFrame, rows: int) -> Generator[pl.DataFrame]:
    """Yield a query's rows. Some releases of polars end the stream of a failed one as if it were whole.

    Only the true end gives a short batch. After a full one, the query is asked for what follows.
    """
    seen, last = 0, 0
    for frame in query.collect_batches(chunk_size=rows, maintain_order=True):
        seen, last = seen + frame.height, frame.height
        yield frame
    if not 0 < last < rows and query.slice(seen, rows).collect(engine="streaming").height:
        raise pl.exceptions.ComputeError("it stopped early, and its collect() will say why.")


def _batches(relation: Any, rows: int) -> Any:
    """Return a relation's Arrow reader. DuckDB renamed the method in 1.5, and warns of the old name."""
    method = getattr(type(relation), "to_arrow_reader", None) or type(relation).fetch_arrow_reader
    return method(relation, rows)


class Relation(Query):
    """A DuckDB query."""

    _turn = threading.RLock()  # a connection runs one query at a time, and a relation does not tell its own

    def __init__(self, relation: Any) -> None:
        with self._turn, _running():
            if len(set(relation.columns)) < len(relation.columns):  # a join's second x becomes x_1, as in a subquery
                relation = relation.project("*")
            self.relation, self.types = relation, relation.types

    @cached_property
    def names(self) -> Sequence[str]:
        return list(self.relation.columns)

    @cached_property
    def _schema(self) -> Any:
        with self._turn, _running():
            return _batches(self.relation.limit(0), 1).read_all().schema

    def dtype(self, name: str) -> pl.DataType:
        position = self.names.index(name)
        return _USUAL_TYPES.get(str(self.types[position])) or dtype_of(self._schema, position)

    @contextmanager
    def frames(self, names: Sequence[str], rows: int) -> Iterator[Iterator[pl.DataFrame]]:
        positions = ", ".join(f"#{self.names.index(name) + 1}" for name in names)
        with self._turn, _batches(self.relation.project(positions), rows) as batches:
            yield (from_arrow(table.rename_columns(names), declared=True) for table in regrouped(batches, rows))
