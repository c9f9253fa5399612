"""Dask frames: each partition is reduced where it lies, and only the results travel."""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import polars as pl

from betahat.errors import DataError
from betahat.sources.base import Batch, Reader, Request, Result, Source
from betahat.sources.memory import PandasFrame
from betahat.sources.numbers import Kind, common_kind
from betahat.sources.tasks import Job, listed, tree


class DaskFrame(Source):
    def __init__(self, frame: Any) -> None:
        self.frame = frame
        self._kinds: dict[str, Kind] = {}

    @property
    def names(self) -> Sequence[str]:
        return [str(key) for key in self.frame.columns]

    def _keys(self, names: Sequence[str]) -> list[Any]:
        keys = dict(zip(self.names, self.frame.columns, strict=True))
        if absent := [name for name in names if name not in keys]:
            raise self.unknown(absent[0])
        return [keys[name] for name in names]

    def kind(self, name: str) -> Kind:
        if name not in self._kinds:
            column = self.frame[self._keys([name])]
            if column.dtypes.iloc[0] == "object":  # only the values can tell
                kinds = tree(Job(_kinds, name), column.to_delayed()).compute()
                self._kinds[name] = common_kind(name, dict.fromkeys(kinds, "one partition"))
            else:
                self._kinds[name] = PandasFrame(column._meta).kind(name)
        return self._kinds[name]

    def open(self, request: Request) -> Reader:
        keys = self._keys(list(dict.fromkeys((*dict(request.numbers), *request.labels))))
        frame = self.frame[keys or list(self.frame.columns[:1])]
        unknown = [key for key in keys if frame.dtypes[key] == "category" and not frame[key].cat.known]
        return _Partitions(frame.to_delayed(), request, unknown)


class _Partitions(Reader):
    def __init__(self, partitions: list[Any], request: Request, unknown: list[Any]) -> None:
        self.partitions, self.request, self.unknown = partitions, request, unknown

    def parts(self) -> Iterator[Callable[[], Batch]]:
        raise DataError("The rows of a Dask frame stay on its workers. Call .compute() on it first.")

    def map(self, function: Callable[[Batch], Result]) -> Iterator[Result]:
        return iter(self.reduce(listed(function)))

    def reduce(self, function: Callable[[Batch], Result]) -> Result:
        result: Result = tree(Job(_work, function, self.request, self.unknown), self.partitions).compute()
        return result


def _kinds(name: str, partition: Any) -> list[Kind]:
    source = PandasFrame(partition)
    return [source.kind(name)] if pl.Series(source.column(name)).count() else []


def _work(function: Callable[[Batch], Any], request: Request, unknown: list[Any], partition: Any) -> Any:
    columns = {key: partition[key] for key in partition.columns}
    for key in unknown:
        # Categories that were found in each partition declare no order: the whole column's would be sorted.
        if not (values := columns[key]).cat.ordered and values.cat.categories.is_monotonic_increasing:
            columns[key] = values.cat.rename_categories(str).astype("string")
    reader = PandasFrame(type(partition)(columns, copy=False) if unknown else partition).open(request)
    return functools.reduce(operator.add, (function(load()) for load in reader.parts()))  # Dask has the threads
