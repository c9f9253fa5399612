"""Other ways to see a source: with each batch changed, or gone."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NoReturn

from betahat.errors import DataError
from betahat.frozen import frozen
from betahat.sources.base import Batch, Reader, Request, Result, Source
from betahat.sources.numbers import Kind


class Absent(Source):
    """Stands for data that were left behind, and keeps only the form that their results take."""

    def __init__(self, is_pandas: bool, index: Any = None, notes: Iterable[str] = ()) -> None:
        self.is_pandas, self._index, self._notes = is_pandas, index, tuple(notes)

    @property
    def notes(self) -> tuple[str, ...]:
        return self._notes

    @property
    def names(self) -> Sequence[str]:
        return ()

    def kind(self, name: str) -> NoReturn:
        self.open(Request())

    def open(self, request: Request) -> NoReturn:
        raise DataError("This needs the rows of the fits, and a pickle does not hold them. Fit on the data again.")

    @property
    def index(self) -> Any:
        return self._index


class SourceView(Source):
    """Another source as it is. A subclass overrides what it shows differently."""

    def __init__(self, source: Source) -> None:
        self.source, self.is_pandas, self.is_remote = source, source.is_pandas, source.is_remote

    @property
    def names(self) -> Sequence[str]:
        return self.source.names

    def kind(self, name: str) -> Kind:
        return self.source.kind(name)

    def time_zone(self, name: str) -> str | None:
        return self.source.time_zone(name)

    def open(self, request: Request) -> Reader:
        return self.source.open(request)

    @property
    def notes(self) -> tuple[str, ...]:
        return self.source.notes

    @property
    def index(self) -> Any:
        return self.source.index

    @property
    def time_index(self) -> str | None:
        return self.source.time_index

    @property
    def variable_labels(self) -> Mapping[str, str]:
        return self.source.variable_labels


@frozen
class Mapped(Reader):
    """Another reader's batches, each changed by a function, which must pickle."""

    reader: Reader
    change: Callable[[Batch], Batch]

    def parts(self) -> Iterable[Callable[[], Batch]]:
        return (partial(_loaded, self.change, load) for load in self.reader.parts())

    def map(self, function: Callable[[Batch], Result]) -> Iterator[Result]:
        return self.reader.map(partial(_on_changed, self.change, function))

    def reduce(self, function: Callable[[Batch], Result]) -> Result:
        return self.reader.reduce(partial(_on_changed, self.change, function))


def _loaded(change: Callable[[Batch], Batch], load: Callable[[], Batch]) -> Batch:
    return change(load())


def _on_changed(change: Callable[[Batch], Batch], function: Callable[[Batch], Result], batch: Batch) -> Result:
    return function(change(batch))


@frozen
class Extended(Batch):
    """A batch with more columns than the `original`, which remembers for it."""

    original: Batch

    def remembered(self, topic: str, key: object, find: Callable[[], Result], columns: int = 0) -> Result:
        return self.original.remembered(topic, key, find, columns)
