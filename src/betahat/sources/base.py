"""What every kind of data offers a model: column types, and passes over batches of rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from itertools import filterfalse
from typing import Any, NamedTuple, TypeVar

import polars as pl

from betahat.errors import DataError, suggest
from betahat.frozen import frozen
from betahat.linalg.arrays import Indices
from betahat.linalg.columns import Column
from betahat.linalg.threads import in_parallel
from betahat.sources.labels import Labels, combine, encode
from betahat.sources.numbers import Kind, to_numbers
from betahat.sources.progress import with_progress
from betahat.sources.summation import add_up

Result = TypeVar("Result")


class Request(NamedTuple):
    """The columns that a pass reads. One column may be wanted both as numbers and as labels."""

    numbers: tuple[tuple[str, Kind], ...] = ()
    labels: tuple[str, ...] = ()

    @property
    def names(self) -> list[str]:
        """Each of the columns once."""
        return list(dict.fromkeys((*dict(self.numbers), *self.labels)))

    def without(self, names: Container[str]) -> "Request":
        """Return the request for the other columns."""
        numbers = tuple(each for each in self.numbers if each[0] not in names)
        return Request(numbers, tuple(name for name in self.labels if name not in names))

    @staticmethod
    def union(requests: Sequence["Request"]) -> "Request":
        """Return the columns of all, each of the kind that the first to name it gives."""
        numbers = {name: kind for each in reversed(requests) for name, kind in each.numbers}
        return Request(tuple(numbers.items()), tuple({name: None for each in requests for name in each.labels}))

    def __or__(self, other: "Request") -> "Request":
        return Request.union((self, other)) if any(other) else self


@frozen
class Batch:
    """Consecutive rows of the requested columns, with their missing values."""

    rows: int
    numbers: dict[str, Column]
    labels: dict[str, Labels]

    @staticmethod
    def of(request: Request, frame: pl.DataFrame, labels: pl.DataFrame | None = None) -> "Batch":
        """Convert a frame's columns, taking the labels from a second frame if they are typed apart."""
        labels = frame if labels is None else labels
        return Batch(
            max(frame.height, labels.height),
            {name: to_numbers(name, frame.get_column(name), kind) for name, kind in request.numbers},
            {name: encode(labels.get_column(name)) for name in request.labels},
        )

    def __getitem__(self, rows: Indices | slice) -> "Batch":
        size = len(range(self.rows)[rows] if isinstance(rows, slice) else rows)
        numbers = {name: column[rows] for name, column in self.numbers.items()}
        return Batch(size, numbers, {name: column[rows] for name, column in self.labels.items()})

    def remembered(self, topic: str, key: object, find: Callable[[], Result], columns: int = 0) -> Result:
        """Return `find()`. A table in memory keeps each topic's last answer for later passes that give an equal key.

        An answer that has `columns` of numbers is kept only if the table is short enough.
        """
        return find()

    def combined(self, names: Sequence[str], rows: Indices | None = None) -> Labels:
        """Label all rows, or some, by several columns together. None of their labels may be missing."""
        return combine([self.labels[name] if rows is None else self.labels[name][rows] for name in names])


class Reader(ABC):
    """Passes over one request's columns. Every pass has at least one batch, which may have no rows."""

    @abstractmethod
    def parts(self) -> Iterable[Callable[[], Batch]]:
        """Yield, in row order, a function that loads each batch. Worker threads call them."""

    def map(self, function: Callable[[Batch], Result]) -> Iterator[Result]:
        """Yield the function of each batch, in row order."""
        return self.run(function, self.parts())

    def run(self, function: Callable[[Batch], Result], parts: Iterable[Callable[[], Batch]]) -> Iterator[Result]:
        """As `map`, over some of the parts."""

        def counted(load: Callable[[], Batch]) -> tuple[int, Result]:
            batch = load()
            return batch.rows, function(batch)

        return with_progress(in_parallel(counted, parts), self.share)

    def share(self, rows: int) -> float | None:
        """Return how much of a pass is done after that many rows, if that is known."""
        return None

    def reduce(self, function: Callable[[Batch], Result]) -> Result:
        """Return the sum of the function of each batch. `+` must be associative, but need not commute."""
        return add_up(self.map(function))


class Source(ABC):
    """A table of data, wherever its rows are."""

    is_pandas = False
    is_remote = False
    """Whether the rows lie on other machines, to which functions travel."""

    @property
    @abstractmethod
    def names(self) -> Sequence[str]:
        """The columns. The levels of a pandas index can be read too, but are not listed."""

    @abstractmethod
    def kind(self, name: str) -> Kind:
        """Return a column's kind, or raise `unknown(name)`."""

    def time_zone(self, name: str) -> str | None:
        """Return the named zone of a column of datetimes, which says where its days begin, if it has one."""
        return None

    @abstractmethod
    def open(self, request: Request) -> Reader:
        """Prepare to read the data as they now are. A reader serves the passes of one public call."""

    @property
    def notes(self) -> tuple[str, ...]:
        """What a user should know about how the data were read."""
        return ()

    @property
    def index(self) -> Any:
        """The pandas index that per-row results keep, if there is one."""
        return None

    @property
    def time_index(self) -> str | None:
        """A name under which an index of dates or periods can be read as a column, if there is one."""
        return None

    @property
    def variable_labels(self) -> Mapping[str, str]:
        """The description of each column that has one, as in Stata, SPSS and SAS files."""
        return {}

    def unknown(self, name: str) -> DataError:
        """Return the error for a name that is no column."""
        return DataError(f"There is no column {name!r} in the data. {suggest(name, self.names)}")

    def kinds(self, names: Iterable[str]) -> Mapping[str, Kind]:
        """Return the kind of each of some columns."""
        kinds = {name: self.kind(name) for name in names}
        for name in filterfalse(str.isascii, kinds):
            if name.encode(errors="replace").decode() != name:  # a table of results could not hold it
                raise DataError(
                    f"The column name {name!r} has a byte that was not decoded. "
                    "Rename the column, or read the data with their own encoding."
                )
        return kinds


class Retyped(DataError):
    """A column proved, far into a file, not to be of the kind first reported. `kind` now knows better."""


class Misfit(Exception):
    """Within a pass, a value of the named column does not fit the type that the column was taken to have."""


def retrying(job: Callable[[], Result]) -> Result:
    """Read new rows, and again whenever that finds a column's true kind. That happens at most once for each."""
    while True:
        try:
            return job()
        except Retyped:
            continue


class Sums(tuple[Any, ...]):
    """Several results of one pass, which merge each with its like."""

    def __add__(self, later: Any) -> "Sums":
        return Sums(mine + theirs for mine, theirs in zip(self, later, strict=True))
