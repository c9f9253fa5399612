"""Holding a computed table to the same rows in each pass of one call, which no query engine promises."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from betahat.errors import DataError
from betahat.linalg.scan import Fingerprint, Scan, scan
from betahat.sources.base import Batch, Reader, Request, Result, Sums


class Steady(Reader):
    """Refuses a pass whose rows, in whatever order, are not those of the first."""

    def __init__(self, reader: Reader, request: Request) -> None:
        self.reader, self.request = reader, request
        self._first: Fingerprint | None = None

    def parts(self) -> Iterable[Callable[[], Batch]]:
        return self.reader.parts()

    def map(self, function: Callable[[Batch], Result]) -> Iterator[Result]:
        return self._checked(self.reader.map(partial(_marked, self.request, function)))

    def _checked(self, results: Iterator[Sums]) -> Iterator[Any]:
        seen = Fingerprint()
        for fingerprint, result in results:
            seen += fingerprint
            yield result
        self._check(seen)

    def reduce(self, function: Callable[[Batch], Result]) -> Result:
        fingerprint, total = self.reader.reduce(partial(_marked, self.request, function))
        self._check(fingerprint)
        return total  # type: ignore[no-any-return]

    def _check(self, seen: Fingerprint) -> None:
        first = self._first = self._first or seen
        if (seen.rows, seen.content) != (first.rows, first.content):
            raise DataError(
                "This needs several passes over the data, and they gave other values when computed again, as a random "
                "sample or a sum taken in another order does. Collect or persist them first, or write them to a file."
            )


class _Watched(Batch):
    """Notes the scans that are made of it, each under its columns and any condition."""

    def __init__(self, batch: Batch) -> None:
        super().__init__(batch.rows, batch.numbers, batch.labels)
        self.scans: dict[object, Any] = {}

    def remembered(self, topic: str, key: object, find: Callable[[], Result], columns: int = 0) -> Result:
        found = find()
        if topic == "scan":
            self.scans[key] = found
        return found


def _marked(request: Request, function: Callable[[Batch], Result], batch: Batch) -> Sums:
    """Most passes scan just the requested columns for their sample. Then the rows need not be hashed twice."""
    result = function(watched := _Watched(batch))
    return Sums(((watched.scans.pop((request, None), None) or _scan(request, batch)).fingerprint, result))


def _scan(request: Request, batch: Batch) -> Scan:
    labels = [(each.codes, each.levels.hashes) for each in map(batch.labels.__getitem__, request.labels)]
    return scan(batch.rows, [batch.numbers[name] for name, _ in request.numbers], labels)
