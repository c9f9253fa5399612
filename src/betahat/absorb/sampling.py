"""A sample of few rows among which the effects still leave much to compare, and those comparisons.

Rows taken at random would each be alone in some level. So the sample keeps to the levels of the smaller effects that
a few groups meet, and within those takes whole groups, or a part of each large one.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from betahat.absorb.basis import LevelBasis
from betahat.absorb.dummies import Dummies
from betahat.absorb.reduced_system import PANEL, ReducedSystem
from betahat.frozen import frozen
from betahat.linalg.arrays import Codes, Indices, Mask, Matrix, Vector
from betahat.linalg.columns import aligned
from betahat.linalg.jit import kernel, subroutine
from betahat.linalg.numbering import number_codes
from betahat.linalg.vectors import arithmetic, fma, if_above, load_quad, store

_GROUPS, _CELLS = 24, 24  # the most groups whose levels are taken, and the most cells of each
_ENOUGH = 7  # groups, if they are that large
_PER_LEVEL = 6  # comparisons for each level taken: of those, a half of the clusters may keep only a quarter
_LARGE = 8  # rows that a group must be expected to keep, to be sampled in part
_GOLDEN = np.uint32(0x9E3779B9)
_MOST_STEPS = 300


@frozen
class RowChoice:
    """Some effects, each with its levels' chances. A row is taken if it wins all of its own."""

    chances: Sequence[tuple[int, Vector]]
    size: float
    """About how many rows that takes."""
    step: int = 1
    """Without chances, every such row is taken."""

    @staticmethod
    def of(
        bases: Sequence[LevelBasis],
        spanning: Sequence[int],
        cells: ReducedSystem | None,
        rows: int,
        comparisons: int,
        scale: int,
    ) -> "RowChoice":
        """Aim at so many comparisons beyond the levels taken, with `scale` times the usual number of those."""
        largest, *others = spanning
        masks = _levels_met(cells, [bases[f].variables.width for f in others], scale) if cells else []
        # Without intercepts, a level's total is of squares, which say nothing of its rows and may be zero.
        totals = [bases[f].totals.high[0] if bases[f].variables.intercept else np.ones(bases[f].size) for f in spanning]
        shares = [own[mask].sum() / own.sum() for own, mask in zip(totals[1:], masks, strict=True)]
        kept, whole = rows * np.prod(shares), totals[0].sum()
        expected = _comparisons(totals[0], kept / whole, 2.0 * bases[largest].variables.width)
        levels = sum(np.count_nonzero(mask) * bases[f].variables.width for f, mask in zip(others, masks, strict=True))
        share = min(1.0, (comparisons * scale + _PER_LEVEL * levels) / expected)
        chances = np.empty(len(totals[0]))
        _fill_chances(totals[0], _LARGE * whole / (kept * share), share, chances)
        found = [
            (share, largest, chances),
            *zip(shares, others, (mask.astype(np.float64) for mask in masks), strict=True),
        ]
        return RowChoice([each[1:] for each in sorted(found, key=lambda each: each[0]) if each[0] < 1], share * kept)

    def __call__(self, dummies: Dummies, size: int) -> Indices:
        """Return those of `size` rows that are taken."""
        rows = None
        for f, chances in self.chances:
            taken = drawn(dummies.codes[f] if rows is None else dummies.codes[f].take(rows), chances)
            rows = taken if rows is None else rows.take(taken)
        return np.arange(0, size, self.step) if rows is None else rows


def _levels_met(cells: ReducedSystem, widths: Sequence[int], scale: int) -> list[Mask]:
    """Return for each effect outside the groups the levels that a few of those meet. Large groups are the likelier."""
    count = scale * max(_ENOUGH, min(_GROUPS, _ENOUGH * _CELLS * len(cells.starts) // cells.starts[-1]))
    groups = np.searchsorted(cells.starts, _scattered(np.arange(count)) * cells.starts[-1], side="right") - 1
    chosen = np.minimum(cells.starts[groups, None] + np.arange(_CELLS * scale), cells.starts[groups + 1, None] - 1)
    met = np.zeros(cells.size, dtype=np.bool_)
    met[cells.levels[:, chosen]] = True
    return [met[cells.spans[k]] for k in np.cumsum(widths) - 1]


def _scattered(i: Indices) -> Vector:
    return np.asarray((i + 1) * 0.6180339887498949 % 1)


@subroutine
def _wins(i: int, chance: float) -> bool:
    """Multiples of the golden ratio spread evenly, and fall in with no period of the data."""
    return bool(np.uint32(np.uint32(i) * _GOLDEN) < chance * 2.0**32)


@kernel()
def _comparisons(totals: Vector, rows: float, few: float) -> float:
    """A group that should keep m rows gives about m² / `few` comparisons if m is small, and m if it is large."""
    found = 0.0
    for total in totals:
        found += (total * rows) ** 2 / (total * rows + few)
    return found


@kernel(writes="chances")
def _fill_chances(totals: Vector, large: float, share: float, chances: Vector) -> None:
    for level in range(len(totals)):
        chances[level] = share if totals[level] > large else 1.0 if _wins(level, share) else 0.0


def drawn(codes: Codes, chances: Vector) -> Indices:
    """Return the rows that win the chance of their level."""
    rows = np.empty(len(codes), dtype=np.int64)
    return rows[: _draw(codes, chances, rows)].copy()


@kernel(writes="rows")
def _draw(codes: Codes, chances: Vector, rows: Indices) -> int:
    count = 0
    for i in range(len(codes)):
        chance = chances[np.uint32(codes[i])]
        if chance > 0.0 and _wins(i, chance):
            rows[count] = i
            count += 1
    return count


@frozen
class SampleDummies:
    """A sample's dummies: for each row and set, its column among those that occur, and its value."""

    columns: Codes
    values: Matrix

    @staticmethod
    def of(bases: Sequence[LevelBasis], effects: Sequence[int], dummies: Dummies, size: int) -> "SampleDummies":
        """Slopes' variables are made orthogonal, as in the fit."""
        sets, start = sum(bases[f].variables.width for f in effects), 0
        columns, values, k = np.empty((size, sets), dtype=np.int32), np.ones((size, sets)), 0
        for f in effects:
            codes, present = number_codes(dummies.codes[f], bases[f].size)
            for u in bases[f].values(dummies.codes[f], dummies.variables[f]):
                columns[:, k], values[:, k] = codes + start, 1.0 if u is None else u.high
                start, k = start + len(present), k + 1
        return SampleDummies(columns, values)

    def residuals(self, rows: Indices, z: Matrix, tolerance: float) -> Matrix | None:
        """Return some rows of the columns z less their projection on those rows of the dummies, without weights.

        No combination of dummies, each of length one, is left with more than `tolerance`. None if that takes too long.
        """
        columns, values = self.columns.take(rows, axis=0), self.values.take(rows, axis=0)
        squares = np.bincount(columns.ravel(), np.square(values).ravel())
        inverses, found = 1 / np.where(squares > 0, squares, np.inf), np.empty((len(rows), z.shape[1]))
        work = aligned(len(squares), PANEL), aligned(len(squares), PANEL), aligned(len(rows), PANEL)
        for start in range(0, z.shape[1], PANEL):
            panel, used = aligned(len(rows), PANEL), min(PANEL, z.shape[1] - start)
            panel[:, :used] = z[rows, start : start + used]
            if not _project_out(columns, values, inverses, tolerance**2, panel, *work, np.zeros(PANEL)):
                return None
            found[:, start : start + used] = panel[:, :used]
        return found


@arithmetic
def _ratio(top: Any, bottom: Any, goal: Any) -> Any:
    """Zero in a lane that has reached its goal, which then stays as it is."""
    return if_above(top, goal, top / bottom, top - top)


@kernel(writes="panel sums direction image lanes")
def _project_out(
    columns: Codes,
    values: Matrix,
    inverses: Vector,
    goal: float,
    panel: Matrix,
    sums: Matrix,
    direction: Matrix,
    image: Matrix,
    lanes: Vector,
) -> bool:
    """Conjugate gradients for least squares. At this size the solver of a fit would spend its time in Python."""
    zero = before = load_quad(lanes, 0, 0)
    for step in range(_MOST_STEPS):
        for level in range(len(sums)):
            store(sums, 4 * level, zero)
        for i in range(len(columns)):
            for k in range(columns.shape[1]):
                at = 4 * columns[i, k]
                store(sums, at, fma(values[i, k], load_quad(panel, 4 * i, 0), load_quad(sums, at, 0)))
        left = length = zero
        for level in range(len(sums)):
            total = load_quad(sums, 4 * level, 0)
            left = fma(fma(total, inverses[level], zero), total, left)
        store(lanes, 0, left)
        if lanes[0] <= goal and lanes[1] <= goal and lanes[2] <= goal and lanes[3] <= goal:
            return True
        turn, before = _ratio(left, before, goal) if step else zero, left
        for level in range(len(sums)):
            earlier = fma(turn, load_quad(direction, 4 * level, 0), zero)
            store(direction, 4 * level, fma(load_quad(sums, 4 * level, 0), inverses[level], earlier))
        for i in range(len(columns)):
            fit = zero
            for k in range(columns.shape[1]):
                fit = fma(values[i, k], load_quad(direction, 4 * columns[i, k], 0), fit)
            store(image, 4 * i, fit)
            length = fma(fit, fit, length)
        size = fma(_ratio(left, length, goal), -1.0, zero)
        for i in range(len(columns)):
            store(panel, 4 * i, fma(size, load_quad(image, 4 * i, 0), load_quad(panel, 4 * i, 0)))
    return False
