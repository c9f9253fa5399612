"""Holding a computed table to the same rows in each pass of one call, which no query engine promises."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from betahat.errors import DataError
from betahat.linalg.scan import Fingerprint, scan
from betahat.sources.base import Batch, Reader, Result, Sums


class Steady(Reader):
    """Refuses a pass whose rows, in whatever order, are not those of the first."""

    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        self._first: Fingerprint | None = None

    def parts(self) -> Iterable[Callable[[], Batch]]:
        return self.reader.parts()

    def map(self, function: Callable[[Batch], Result]) -> Iterator[Result]:
        return self._checked(self.reader.map(partial(_marked, function)))

    def _checked(self, results: Iterator[Sums]) -> Iterator[Any]:
        seen = Fingerprint()
        for fingerprint, result in results:
            seen += fingerprint
            yield result
        self._check(seen)

    def reduce(self, function: Callable[[Batch], Result]) -> Result:
        fingerprint, total = self.reader.reduce(partial(_marked, function))
        self._check(fingerprint)
        return total  # type: ignore[no-any-return]

    def _check(self, seen: Fingerprint) -> None:
        first = self._first = self._first or seen
        if (seen.rows, seen.content) != (first.rows, first.content):
            raise DataError(
                "This needs several passes over the data, and they gave other values when computed again, as a random "
                "sample or a sum taken in another order does. Collect or persist them first, or write them to a file."
            )


def _marked(function: Callable[[Batch], Result], batch: Batch) -> Sums:
    labels = [(each.codes, each.levels.hashes) for each in batch.labels.values()]
    return Sums((scan(batch.rows, list(batch.numbers.values()), labels).fingerprint, function(batch)))
