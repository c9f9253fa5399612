"""Sums by level that merge across batches, whatever levels each batch happens to hold."""

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any, Protocol

import numpy as np

from betahat.caching import cached_property
from betahat.frozen import frozen
from betahat.linalg.arrays import Vector
from betahat.linalg.doubledouble import DoubleDouble
from betahat.linalg.group_sums import add_rows
from betahat.linalg.numbering import counted
from betahat.linalg.threads import together
from betahat.sources.labels import Labels, Levels


class Summed(Protocol):
    """Anything that has a row of sums for each level."""

    @property
    def levels(self) -> Levels:
        """The levels, each once."""

    @property
    def sums(self) -> DoubleDouble:
        """Their sums."""


@frozen
class Census:
    """The levels seen so far, whose number `check` may refuse. Batches that are each within a limit can sum past it."""

    levels: Levels
    check: Callable[[int], None]

    def __add__(self, later: "Census") -> "Census":
        levels = self.levels if later.levels is self.levels else self.levels.union(later.levels)[0]
        self.check(len(levels))
        return Census(levels, self.check)


@frozen
class LevelSums:
    """A row of sums for each level."""

    levels: Levels
    sums: DoubleDouble

    @staticmethod
    def counts(labels: Labels, repeats: Vector | None = None) -> "LevelSums":
        """Return the number of rows in each level that has any. No label may be missing."""
        size = len(labels.levels)
        counts = counted(labels.codes, size) if repeats is None else np.bincount(labels.codes, repeats, size)
        present = np.flatnonzero(counts)
        levels = labels.levels if len(present) == size else labels.levels.take(present)
        return LevelSums(levels, DoubleDouble.of(counts[present, None].astype(np.float64)))

    def __add__(self, other: Summed) -> "LevelSums":
        if other.levels is self.levels:
            return LevelSums(self.levels, self.sums + other.sums)
        levels, mine, theirs = self.levels.union(other.levels)
        total = DoubleDouble.zeros((len(levels), self.sums.shape[1]))
        add_rows(total, mine, self.sums)
        add_rows(total, theirs, other.sums)
        return LevelSums(levels, total)

    def among(self, levels: Levels) -> DoubleDouble:
        """Return the sums in the order of other levels: zero where a level has none here."""
        if levels is self.levels:
            return self.sums
        total = DoubleDouble.zeros((len(levels), self.sums.shape[1]))
        add_rows(total, levels.locate(self.levels), self.sums)
        return total


class StretchSums(LevelSums):
    """Sums in some stretches of the levels, each given by its first. They are put into one table when it is read."""

    def __init__(self, levels: Levels, stretches: Sequence[tuple[int, DoubleDouble]]) -> None:
        self._stretches = stretches
        vars(self)["levels"] = levels  # it is frozen

    @cached_property
    def sums(self) -> DoubleDouble:
        """A row for each level."""
        stretches, self._stretches = sorted(self._stretches, key=itemgetter(0)), ()
        total, end = DoubleDouble.zeros((len(self.levels), stretches[0][1].shape[1])), 0
        fresh, shared = [], []
        for start, sums in stretches:
            cut, end = min(max(end - start, 0), len(sums)), max(end, start + len(sums))
            shared.append((slice(start, start + cut), sums[:cut]))
            fresh.append((slice(start + cut, start + len(sums)), sums[cut:]))
        together(lambda each: total.__setitem__(*each), fresh)
        for levels, sums in shared:
            total[levels] += sums
        return total

    def __add__(self, other: Summed) -> LevelSums:
        if isinstance(other, StretchSums) and other.levels is self.levels and self._stretches and other._stretches:
            both = [*self._stretches, *other._stretches]
            if sum(len(sums) for _, sums in both) < 2 * len(self.levels):
                return StretchSums(self.levels, both)
        return super().__add__(other)

    def __reduce__(self) -> tuple[Any, ...]:
        return LevelSums, (self.levels, self.sums)
