"""Sums by level that merge across batches, whatever levels each batch happens to hold."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from betahat.frozen import frozen
from betahat.linalg.arrays import Vector
from betahat.linalg.doubledouble import DoubleDouble
from betahat.linalg.group_sums import add_rows
from betahat.linalg.numbering import counted
from betahat.sources.labels import Labels, Levels


class Summed(Protocol):
    """Anything that has a row of sums for each level."""

    @property
    def levels(self) -> Levels:
        """The levels, each once."""

    @property
    def sums(self) -> DoubleDouble:
        """Their sums."""


@dataclass(frozen=True, slots=True, eq=False)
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
