"""Sums by a block's cells and an absorbed effect's levels together: the part of D'WZ that belongs to dummies in Z."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from betahat.caching import cached_property
from betahat.estimate.cells import detached
from betahat.linalg.arrays import Indices, Vector
from betahat.linalg.columns import Column, times
from betahat.linalg.doubledouble import DoubleDouble
from betahat.linalg.group_sums import add_entries, group_sums
from betahat.sources.labels import Combinations, Labels, Levels, combine
from betahat.sources.level_sums import LevelSums
from betahat.sources.summation import add_up


class _Run(NamedTuple):
    cells: Labels
    effect: Labels
    terms: Sequence[Column | None]
    """w a b for each of the block's products a, and within that for each of the effect's variables b."""


class UnmergedSums:
    """Stands for the `LevelSums` of a frame's rows by cell and level, and holds the rows' terms instead.

    With many levels nearly every row has a pair of its own, so merging saves nothing, and takes longer than the rest
    of the pass. It is put off until the sums are saved or updated.
    """

    def __init__(self, runs: Sequence[_Run]) -> None:
        self.runs = runs

    @staticmethod
    def of(
        cells: Labels,
        effect: Labels,
        left: Sequence[Column | None],
        right: Sequence[Column | None],
        weights: Vector | None,
    ) -> "UnmergedSums":
        """Return the sums of w a b for each a in `left` and b in `right`."""
        terms = [times(times(a, b), weights) for a in left for b in right]
        return UnmergedSums([_Run(cells, effect, list(map(detached, terms)))])

    @cached_property
    def merged(self) -> LevelSums:
        """The sums, with each pair once."""
        pairs = ((combine([run.cells, run.effect]), run.terms) for run in self.runs)
        return add_up(LevelSums(each.levels, group_sums(each.codes, len(each.levels), terms)) for each, terms in pairs)

    @property
    def levels(self) -> Levels:
        """The pairs that occur."""
        return self.merged.levels

    @property
    def sums(self) -> DoubleDouble:
        """A row for each pair."""
        return self.merged.sums

    def among(self, levels: Levels) -> DoubleDouble:
        """As that of `LevelSums`."""
        return self.merged.among(levels)

    def __add__(self, later: "Table") -> "Table":
        if isinstance(later, UnmergedSums) and later.runs[0].effect.levels is self.runs[0].effect.levels:
            return UnmergedSums([*self.runs, *later.runs])
        return self.merged + later

    def __reduce__(self) -> tuple[Any, ...]:
        return LevelSums, (self.levels, self.sums)


Table = LevelSums | UnmergedSums


def add_crossed(
    table: Table, columns_of: Callable[[Levels], Indices], levels: Levels, targets: Sequence[DoubleDouble]
) -> None:
    """Add a block's crossing with an effect to D'WZ, in place: a contiguous target for each of the effect's variables.

    The targets have a row for each of `levels`. `columns_of` gives, for some of the block's cells, the column of each
    of its products, or -1.
    """
    if isinstance(table, UnmergedSums):
        runs = table.runs
    else:
        assert isinstance(table.levels, Combinations)
        cells, effect = table.levels.parts
        terms = table.sums.T.each(np.ascontiguousarray)
        runs = [_Run(cells, effect, [terms[k] for k in range(len(terms))])]
    for run in runs:
        rows, columns = run.effect.among(levels), columns_of(run.cells.levels)
        for k, term in enumerate(run.terms):
            product, variable = divmod(k, len(targets))
            add_entries(targets[variable], rows, run.cells.codes, columns[:, product], term)
