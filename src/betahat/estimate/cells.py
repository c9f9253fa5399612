"""The combinations of fixed-effect levels that occur, with their weights: all that D'WD is made of."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from betahat.absorb.dummies import Dummies
from betahat.design.rows import Rows
from betahat.design.specification import Specification
from betahat.linalg.arrays import Codes, Vector
from betahat.linalg.columns import Column
from betahat.linalg.doubledouble import DoubleDouble
from betahat.linalg.group_sums import group_sums
from betahat.sources.labels import Combinations, Labels, Levels, combine, stacked

_LOOSE = 1 << 22  # cells that may pile up before repeats are merged


class Run(NamedTuple):
    """Cells, possibly repeated. `weights` and `counts` (of rows) are None where all are one."""

    labels: tuple[Labels, ...]
    weights: Column | None
    counts: Vector | None

    @property
    def size(self) -> int:
        return len(self.labels[0].codes)

    def merged(self) -> "Run":
        """Return each distinct cell once."""
        cells = combine(self.labels)
        sums = group_sums(cells.codes, len(cells.levels), [self.weights, self.counts]).each(lambda part: part.T.copy())
        whole = Labels(np.arange(len(cells.levels), dtype=np.int32), cells.levels)
        labels = cells.levels.parts if len(self.labels) > 1 and isinstance(cells.levels, Combinations) else (whole,)
        present = sums.high[1] > 0
        return Run(tuple(each[present] for each in labels), sums[0][present], sums.high[1][present])


@dataclass(frozen=True, slots=True, eq=False)
class Cells:
    """Runs of cells. Merging repeats costs more than it saves until memory is at stake."""

    runs: tuple[Run, ...]
    coding: Levels | None = None
    """The levels that the rows came with. Only batches of one frame share them, and its rows are in memory anyway."""

    @staticmethod
    def of(rows: Rows, specification: Specification, products: Sequence[Column | None] = ()) -> "Cells | None":
        """Return None where the sums by level say it all: for one factor, unless precisions hide its counts."""
        effects, weights, frequency = rows.effects, rows.weights, specification.frequency
        if not effects or (len(effects) == 1 and (weights is None or frequency)):
            return None
        run = Run(tuple(effects), weights, weights if frequency else None)
        if len(effects) == 1:
            return Cells((run.merged(),))
        return Cells((run,), rows.batch.labels[specification.formula.fixed_effects[0][0]].levels)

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
        if len(self.runs) == 1:
            return self.runs[0]
        labels = tuple(map(stacked, zip(*(run.labels for run in self.runs), strict=True)))
        return Run(
            labels, self._column([run.weights for run in self.runs]), self._column([r.counts for r in self.runs])
        )

    def _column(self, parts: list[Any]) -> Any:
        if all(part is None for part in parts):
            return None
        parts = [np.ones(run.size) if part is None else part for run, part in zip(self.runs, parts, strict=True)]
        if any(isinstance(part, DoubleDouble) for part in parts):
            return DoubleDouble.concatenate([DoubleDouble.of(part) for part in parts])
        return np.concatenate(parts)


def codes_among(run: Run, levels: Sequence[Levels]) -> list[Codes]:
    return [labels.among(known) for labels, known in zip(run.labels, levels, strict=True)]


def variables_of(specification: Specification) -> list[tuple[int, ...]]:
    """Return for each effect the products that its dummies are multiplied by: 0 for its intercepts, then its slopes."""
    effects = zip(specification.formula.effects, specification.slopes, strict=True)
    return [(0,) * effect.intercept + slopes for effect, slopes in effects]


def dummies_of(specification: Specification, effects: Sequence[Labels], products: Sequence[Column | None]) -> Dummies:
    """Return the absorbed dummies of some rows, given their labels and the values of all products."""
    variables = [[products[k] for k in own] for own in variables_of(specification)]
    return Dummies([each.codes for each in effects], variables)
