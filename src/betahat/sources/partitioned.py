"""Dask frames: each partition is reduced where it lies, and only the results travel.

A frame's dtypes are only its `meta`, which Dask does not hold the partitions to. So each is checked as it is read.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from betahat.caching import cached_property
from betahat.errors import DataError
from betahat.sources.base import Batch, Misfit, Reader, Request, Result, Retyped, Source
from betahat.sources.frames import NamedColumns, PandasFrame
from betahat.sources.indexes import levels_by_name, time_name
from betahat.sources.numbers import LABEL_KINDS, Kind, common_kind
from betahat.sources.repeatable import Steady
from betahat.sources.summation import add_up
from betahat.sources.tasks import Job, listed, tree


class DaskFrame(Source):
    """A Dask frame. Functions go to its partitions, and only their results come back."""

    is_remote = True

    def __init__(self, frame: Any) -> None:
        self.frame = frame
        self.claimed: dict[str, Kind] = {}  # by the dtypes
        self.found: dict[str, Kind] = {}  # from all the values

    @cached_property
    def _columns(self) -> dict[str, tuple[Any, Any]]:
        """Each name's key and dtype. Dask takes a millisecond over any question."""
        return {str(key): (key, dtype) for key, dtype in self.frame.dtypes.items()}

    @property
    def names(self) -> Sequence[str]:
        return list(self._columns)

    @property
    def time_index(self) -> str | None:
        return time_name(self.frame._meta.index, self._columns)

    def _select(self, names: Sequence[str]) -> Any:
        """Return the frame of some columns, which may be levels of its index."""
        self._require(names)
        frame = self.frame[[self._columns[name][0] for name in names if name in self._columns]]
        levels = {name: self._levels[name] for name in names if name not in self._columns}
        return frame.map_partitions(_with_levels, levels, enforce_metadata=False) if levels else frame

    @property
    def _levels(self) -> dict[str, int]:
        return levels_by_name(self.frame._meta.index, self._columns)

    def _require(self, names: Sequence[str]) -> None:
        if not self._columns.keys() >= set(names):
            del self._columns  # one may have been assigned since
        if absent := [name for name in names if name not in self._columns and name not in self._levels]:
            raise self.unknown(absent[0])

    def kind(self, name: str) -> Kind:
        if name not in self.found and name not in self.claimed:
            import pandas as pd

            self._require([name])
            dtype = self._columns[name][1] if name in self._columns else self._select([name]).dtypes[name]
            if dtype == "object":
                self.settle(name)
            else:
                empty = np.empty(0, dtype) if isinstance(dtype, np.dtype) else pd.array([], dtype)
                self.claimed[name] = NamedColumns({name: empty}).kind(name)
        return self.found.get(name) or self.claimed[name]

    def time_zone(self, name: str) -> str | None:
        return PandasFrame(self._select([name])._meta).time_zone(name)

    def settle(self, name: str) -> None:
        """Find a column's kind from all its values."""
        kinds = tree(Job(_kinds, name), self._select([name]).to_delayed()).compute()
        self.found[name] = common_kind(name, dict.fromkeys(kinds, "one partition"))
        self.claimed.pop(name, None)

    def open(self, request: Request) -> Reader:
        frame = self._select(request.names or self.names[:1])
        unknown = [key for key, dtype in frame.dtypes.items() if str(dtype) == "category" and not frame[key].cat.known]
        return Steady(_Partitions(self, frame.to_delayed(), request, unknown), request)


class _Partitions(Reader):
    def __init__(self, source: DaskFrame, partitions: list[Any], request: Request, unknown: list[Any]) -> None:
        self.source, self.partitions, self.request, self.unknown = source, partitions, request, unknown

    def parts(self) -> Iterator[Callable[[], Batch]]:
        raise DataError("The rows of a Dask frame stay on its workers. Call .compute() on it first.")

    def map(self, function: Callable[[Batch], Result]) -> Iterator[Result]:
        return iter(self.reduce(listed(function)))

    def reduce(self, function: Callable[[Batch], Result]) -> Result:
        numbers = dict(self.request.numbers)
        # Numbers that serve as labels are read alike whatever their kind.
        claims = {
            name: kind
            for name, kind in self.source.claimed.items()
            if name in numbers or (name in self.request.labels and kind in LABEL_KINDS)
        }
        try:
            result: Result = tree(Job(_work, function, self.request, claims, self.unknown), self.partitions).compute()
        except Misfit as misfit:
            self.source.settle(name := misfit.args[0])
            if (kind := self.source.kind(name)) == claims[name]:
                return self.reduce(function)
            raise Retyped(
                f"Column {name!r} holds {kind} values, but the Dask frame's dtypes say {claims[name]}. "
                "Give the frame a meta= that matches its partitions."
            ) from None
        return result


def _with_levels(partition: Any, levels: Mapping[str, int]) -> Any:
    return partition.assign(**{name: partition.index.get_level_values(k) for name, k in levels.items()})


def _kinds(name: str, partition: Any) -> list[Kind]:
    return [PandasFrame(partition).kind(name)] if partition.count().any() else []


def _bears_out(source: PandasFrame, name: str, claim: Kind) -> bool:
    """Tell whether a partition's column is as claimed, or differs in a way that changes no model."""
    if (kind := source.kind(name)) == claim or (kind in ("integer", "boolean") and claim in ("integer", "float")):
        return True
    values = source.given(name).dropna()
    return values.empty or ((kind, claim) == ("float", "integer") and not (values % 1).any())  # NaN makes floats


def _work(
    function: Callable[[Batch], Any], request: Request, claims: Mapping[str, Kind], unknown: list[Any], partition: Any
) -> Any:
    source = PandasFrame(partition)
    for name, claim in claims.items():
        if not _bears_out(source, name, claim):
            raise Misfit(name)
    if undeclared := [key for key in unknown if _is_undeclared(partition[key].dtype)]:
        text = {key: partition[key].cat.rename_categories(str).astype("string") for key in undeclared}
        source = PandasFrame(type(partition)(dict(partition.items()) | text, copy=False))
    parts = source.open(request).parts()
    return add_up(function(load()) for load in parts)  # Dask has the threads


def _is_undeclared(dtype: Any) -> bool:
    """Categories that were found in each partition declare no order: the whole column's would be sorted."""
    return str(dtype) == "category" and not dtype.ordered and dtype.categories.is_monotonic_increasing
