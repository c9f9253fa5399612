"""Which fold each used row is in, and passes that know it."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np
import polars as pl

from betahat.errors import DataError, OptionError
from betahat.estimate.passes import Passes, changed
from betahat.estimate.scoring import Chunk
from betahat.frozen import frozen
from betahat.linalg.scan import Fingerprint
from betahat.linalg.threads import in_parallel
from betahat.messages import keyword
from betahat.sources.base import Sums
from betahat.sources.labels import Labels, Levels, Values
from betahat.sources.summation import add_up

Result = TypeVar("Result")

_DEALT = 1 << 16  # about this many rows are shuffled together, so that memory does not grow with the rows


class Folds(ABC):
    """A division of a fit's rows."""

    @abstractmethod
    def reduce(self, passes: Passes, function: Callable[[Chunk, Labels], Result]) -> Result:
        """Return the sum of a function of each batch's used rows and their folds."""


@dataclass(frozen=True)
class ByColumn(Folds):
    """A fold for each of a column's labels."""

    name: str

    def __str__(self) -> str:
        return f"by {self.name}"

    def reduce(self, passes: Passes, function: Callable[[Chunk, Labels], Result]) -> Result:
        """As that of `Folds`."""
        return passes.reduce(partial(self._apply, function))

    def _apply(self, function: Callable[[Chunk, Labels], Result], chunk: Chunk) -> Result:
        labels = chunk.labels(self.name)
        if labels.codes.min(initial=0) < 0:
            raise DataError(f"{self.name!r} is missing in some of the fit's rows, which are in no fold. Fill it in.")
        return function(chunk, labels)


@frozen
class AtRandom(Folds):
    """Folds whose sizes differ by at most one row. A row's fold depends only on its number among the used rows."""

    levels: Levels
    seed: int
    rows: int
    is_remote: bool
    """Whether the rows lie on other machines."""

    @staticmethod
    def of(count: object, seed: object, rows: int, is_remote: bool) -> "AtRandom":
        """Check the options."""
        if not isinstance(count, int | np.integer) or not 2 <= count <= rows:
            raise OptionError(
                keyword("folds"),
                f" is a column's name, or a whole number from 2 to the number of rows ({rows:,}), not {count!r:.60}.",
            )
        if not isinstance(seed, int | np.integer) or seed < 0:
            raise OptionError(keyword("seed"), f" must be a whole number, 0 or more, not {seed!r}.")
        return AtRandom(Values(pl.Series(np.arange(1, count + 1))), int(seed), rows, is_remote)

    def __str__(self) -> str:
        return f"at random, seed {self.seed}"

    def reduce(self, passes: Passes, function: Callable[[Chunk, Labels], Result]) -> Result:
        """As that of `Folds`."""
        apply = partial(self._apply, function)
        if not self.is_remote:
            return add_up(in_parallel(apply, self._numbered(passes.stream(lambda chunk: chunk))))
        # A worker does not know where its batch lies, so the batches are counted first and known by their contents.
        starts, start = defaultdict(list), 0
        for fingerprint, size in passes.collect(_identity):
            starts[fingerprint].append(start)
            start += size
        total = passes.reduce(partial(_at_start, apply, dict(starts)))
        repeats = ((start, chunk) for key, chunk in total.repeated.items() for start in starts[key])
        return add_up([*total.unique, *map(apply, repeats)])

    def _numbered(self, chunks: Iterator[Chunk]) -> Iterator[tuple[int, Chunk]]:
        start = 0
        for chunk in chunks:
            if start + chunk.size > self.rows:
                raise changed()
            yield start, chunk
            start += chunk.size

    def _apply(self, function: Callable[[Chunk, Labels], Result], numbered: tuple[int, Chunk]) -> Result:
        (start, chunk), count = numbered, len(self.levels)
        size = -(-_DEALT // count) * count
        dealt = [np.zeros(0, dtype=np.int64)] + [
            np.random.default_rng([self.seed, first // size]).permutation(min(size, self.rows - first)) % count
            for first in range(start - start % size, start + chunk.size, size)
        ]
        codes = np.concatenate(dealt)[start % size :][: chunk.size].astype(np.int32)
        return function(chunk, Labels(codes, self.levels))


def _identity(chunk: Chunk) -> tuple[Fingerprint, int]:
    return chunk.rows.sample.fingerprint, chunk.size


@frozen
class _Placed:
    """The total, if any, of the batches that occur once, and one copy of each other batch."""

    unique: tuple[Any, ...]
    repeated: dict[Fingerprint, Chunk]

    def __add__(self, later: "_Placed") -> "_Placed":
        unique = Sums(self.unique) + later.unique if self.unique and later.unique else self.unique or later.unique
        return _Placed(unique, self.repeated | later.repeated)


def _at_start(
    apply: Callable[[tuple[int, Chunk]], Any], starts: Mapping[Fingerprint, list[int]], chunk: Chunk
) -> _Placed:
    if (key := chunk.rows.sample.fingerprint) not in starts:
        raise changed()
    return _Placed((), {key: chunk}) if len(starts[key]) > 1 else _Placed((apply((starts[key][0], chunk)),), {})
