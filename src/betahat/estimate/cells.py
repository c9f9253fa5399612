"""The combinations of fixed-effect levels that occur, with their weights and slopes: all that D'WD is made of."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from betahat.absorb.dummies import CellBatch, Dummies, end_to_end
from betahat.design.rows import Rows
from betahat.design.specification import Specification
from betahat.frozen import frozen
from betahat.linalg.arrays import Vector
from betahat.linalg.columns import Column
from betahat.linalg.doubledouble import DoubleDouble
from betahat.linalg.group_sums import group_sums
from betahat.linalg.numbering import examples, number, number_codes, number_pairs
from betahat.linalg.threads import together
from betahat.sources.labels import Labels, Levels, stacked

_LOOSE = 1 << 22  # cells that may pile up before repeats are merged


@lru_cache(maxsize=128)
def variables_of(specification: Specification) -> Sequence[tuple[int, ...]]:
    """Return for each effect the products that its dummies are multiplied by: 0 for its intercepts, then its slopes."""
    effects = zip(specification.formula.effects, specification.slopes, strict=True)
    return [(0,) * effect.intercept + slopes for effect, slopes in effects]


def slopes_of(specification: Specification) -> list[int]:
    """Return the products that have slopes in any effect."""
    return sorted({product for own in specification.slopes for product in own})


def dummies_of(specification: Specification, effects: Sequence[Labels], products: Sequence[Column | None]) -> Dummies:
    """Return the absorbed dummies of some rows, given their labels and the values of all products."""
    variables = [[products[k] for k in own] for own in variables_of(specification)]
    return Dummies([each.codes for each in effects], variables)


class Run(NamedTuple):
    """Cells, possibly repeated. `weights` and `counts` (of rows) are None where all are one."""

    labels: tuple[Labels, ...]
    weights: Column | None
    counts: Vector | None
    slopes: tuple[Column, ...] = ()
    """The values of the products in `slopes_of`."""

    @property
    def size(self) -> int:
        """The number of cells."""
        return len(self.labels[0].codes)

    def merged(self) -> "Run":
        """Return each distinct cell once."""
        parts = [part for x in self.slopes for part in ((x.high, x.low) if isinstance(x, DoubleDouble) else (x,))]
        keys = [(each.codes, len(each.levels)) for each in self.labels]
        keys += [(codes, len(distinct)) for codes, distinct in (number(part.view(np.int64)) for part in parts)]
        cells, distinct = number_codes(*keys[0])
        for key in keys[1:]:
            cells, distinct = number_pairs(cells, len(distinct), *key)
        sums = group_sums(cells, len(distinct), [self.weights, self.counts]).each(lambda part: part.T.copy())
        rows = examples(cells, len(distinct))
        return Run(
            tuple(each[rows] for each in self.labels), sums[0], sums.high[1], tuple(x[rows] for x in self.slopes)
        )


@frozen
class Cells:
    """Runs of cells. Merging repeats pays only where they are sure to be many, or memory is at stake."""

    runs: tuple[Run, ...]
    coding: Levels | None = None
    """The levels that the rows came with. Only batches of one frame share them, and its rows are in memory anyway."""

    @staticmethod
    def of(rows: Rows, specification: Specification, products: Sequence[Column | None]) -> "Cells | None":
        """One effect needs cells only to count its levels' rows, and none where its sums by level do that."""
        effects, weights, frequency = tuple(rows.effects), rows.weights, specification.frequency
        if not effects or (len(effects) == 1 and sums_count_rows(specification, 0)):
            return None
        if len(effects) == 1:
            return Cells((Run(effects, weights, weights if frequency else None).merged(),))
        weights, *slopes = map(detached, [weights, *(products[k] for k in slopes_of(specification))])
        run = Run(effects, weights, weights if frequency else None, tuple(slopes))
        if not slopes and 16 * math.prod(len(each.levels) for each in effects) < rows.size:  # as with states and years
            run = run.merged()
        return Cells((run,), rows.batch.labels[specification.formula.effects[0].columns[0]].levels)

    def __add__(self, later: "Cells") -> "Cells":
        if self.coding is not None and self.coding is later.coding:
            return Cells(self.runs + later.runs, self.coding)
        both = Cells(self.runs + later.runs)
        loose = _LOOSE if len(self.runs[0].labels) > 1 else 0
        if sum(run.size for run in both.runs) > max(loose, 4 * self.runs[0].size):
            return Cells((both.joined().merged(),))
        return both

    def __reduce__(self) -> tuple[Any, ...]:
        return Cells, ((self.joined().merged(),),)  # so that rows do not travel

    def joined(self) -> Run:
        """Return the runs as one."""
        if len(self.runs) == 1:
            return self.runs[0]
        (labels, weights, counts, slopes), sizes = zip(*self.runs, strict=True), [run.size for run in self.runs]
        return Run(
            tuple(map(stacked, zip(*labels, strict=True))),
            end_to_end(weights, sizes),
            end_to_end(counts, sizes),
            tuple(end_to_end(each, sizes) for each in zip(*slopes, strict=True)),
        )

    def among(self, specification: Specification, levels: Sequence[Levels]) -> list[CellBatch]:
        """Return the cells of several effects, coded by these levels."""

        def batch(run: Run) -> CellBatch:
            codes = [np.ascontiguousarray(each.among(known)) for each, known in zip(run.labels, levels, strict=True)]
            products = {0: None, **dict(zip(slopes_of(specification), run.slopes, strict=True))}
            variables = [[products[k] for k in own] for own in variables_of(specification)]
            return CellBatch(Dummies(codes, variables), run.weights, run.counts)

        runs = self.runs if self.coding is not None else [self.joined()]
        return [each for each in together(batch, runs) if each.size]


def sums_count_rows(specification: Specification, effect: int) -> bool:
    """Say whether the first of an effect's sums by level is the number of its rows."""
    return specification.formula.effects[effect].intercept and (specification.frequency or not specification.weights)


def detached(column: Any) -> Any:
    """A plain array may be the user's own, and change."""
    return column.copy() if isinstance(column, np.ndarray) else column
