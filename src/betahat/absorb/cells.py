"""The reduced system: what is left of D'WD once the largest factor is eliminated.

A *group* is a level of the largest factor. With E the other factors' dummies and Ẽ their deviations
from the groups' means, the reduced matrix is Ẽ'WẼ. It is applied from the cells and never formed, to a
*panel* of four columns at a time: one vector register for each level.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from operator import add as plus

import numpy as np

from betahat.absorb.graph import tally
from betahat.linalg.arrays import Codes, Indices, Matrix, Vector
from betahat.linalg.columns import Column, aligned
from betahat.linalg.compensated import add, divide, multiply
from betahat.linalg.doubledouble import DoubleDouble, rounded
from betahat.linalg.jit import kernel
from betahat.linalg.threads import in_parallel
from betahat.linalg.vectors import fma, load_quad, minus, store

PANEL = 4
_PIECE = 100_000  # the fewest cells worth a thread


@dataclass(frozen=True, slots=True, eq=False)
class Cells:
    """Cells in the order of their groups."""

    starts: Indices
    """Group g has the cells from starts[g] to starts[g + 1]."""
    levels: Codes
    """A row for each other factor. Their levels are numbered in one run, factor f's from offsets[f]."""
    offsets: list[int]
    weights: Matrix
    """A row of high parts and one of low parts; of no length if every weight is one."""
    totals: DoubleDouble
    """The weight of each group."""

    @staticmethod
    def sort(codes: Sequence[Codes], sizes: Sequence[int], weights: Column | None, totals: DoubleDouble) -> "Cells":
        """Group the cells by the first of the factors."""
        starts = np.concatenate([[0], np.cumsum(tally(codes[0], sizes[0]), dtype=np.int64)])
        places, offsets = np.empty(len(codes[0]), dtype=np.int32), np.cumsum([0, *sizes[1:]]).tolist()
        _place(codes[0], starts.astype(np.int32), places)
        levels = np.empty((len(codes) - 1, len(places)), dtype=np.int32)
        list(in_parallel(lambda f: _move(codes[f + 1], offsets[f], places, levels[f]), range(len(levels))))
        moved = np.zeros((2, 0 if weights is None else len(places)))
        if weights is not None:
            moved[0, places] = rounded(weights)
        if isinstance(weights, DoubleDouble):
            moved[1, places] = weights.low
        return Cells(starts, levels, offsets, moved, totals)

    @property
    def size(self) -> int:
        """The order of the reduced matrix."""
        return self.offsets[-1]

    def cell_weights(self) -> Vector:
        return self.weights[0] if self.weights.size else np.ones(self.levels.shape[1])

    def is_uneven(self) -> bool:
        """Say whether the weights span so many orders that the light cells need special care."""
        return bool(self.weights.size and self.weights[0].max() > 1e6 * self.weights[0].min())

    def pieces(self) -> list[tuple[int, int]]:
        """Ranges of groups to share among threads. They do not depend on the threads, so results do not."""
        cells = self.levels.shape[1]
        count = 1 << min(3, max(0, (cells // max(_PIECE, 16 * self.size)).bit_length() - 1))
        return list(pairwise(np.searchsorted(self.starts, np.arange(count + 1) * cells // count).tolist()))

    def apply(self, x: Matrix) -> Matrix:
        """Return Ẽ'WẼ x for a panel x."""

        def piece(groups: tuple[int, int]) -> Matrix:
            out = aligned(self.size, PANEL)
            _apply(self.starts, self.levels, self.weights[0], self.totals.high, *groups, x, out)
            return out

        return reduce(np.add, in_parallel(piece, self.pieces()))

    def explain(self, sums: DoubleDouble, x: DoubleDouble) -> tuple[DoubleDouble, DoubleDouble]:
        """Return the groups' effects a that go with the panel x, given their sums, and E'W(a + Ex)."""
        effects, pairs = DoubleDouble(np.empty(sums.shape), np.empty(sums.shape)), aligned(self.size, 2 * PANEL)
        pairs[:, :PANEL], pairs[:, PANEL:] = x.high, x.low
        fixed = self.starts, self.levels, self.weights, self.totals.high, self.totals.low, sums.high, sums.low

        def piece(groups: tuple[int, int]) -> DoubleDouble:
            out = aligned(self.size, 2 * PANEL)
            _explain(*fixed, *groups, pairs, effects.high, effects.low, out)
            return DoubleDouble(out[:, :PANEL], out[:, PANEL:])

        return effects, reduce(plus, in_parallel(piece, self.pieces()))


@kernel(writes="next_free places")
def _place(groups: Codes, next_free: Codes, places: Codes) -> None:
    for i in range(len(groups)):
        places[i] = next_free[np.uint32(groups[i])]
        next_free[np.uint32(groups[i])] += 1


@kernel(writes="levels")
def _move(codes: Codes, offset: int, places: Codes, levels: Codes) -> None:
    for i in range(len(codes)):
        levels[np.uint32(places[i])] = codes[i] + offset


@kernel(writes="out")
def _apply(
    starts: Indices, levels: Codes, weights: Vector, totals: Vector, first: int, last: int, x: Matrix, out: Matrix
) -> None:
    zero = minus(load_quad(out, 0, 0), 0.0)
    for g in range(first, last):
        cells = range(np.uint64(starts[g]), np.uint64(starts[g + 1]))
        total = zero
        for i in cells:
            weight = weights[i] if len(weights) else 1.0
            for f in range(len(levels)):
                total = fma(weight, load_quad(x, 4 * levels[f, i], 0), total)
        mean = fma(total, 1.0 / totals[g], 0.0)
        for i in cells:
            weight, left = weights[i] if len(weights) else 1.0, mean
            for f in range(len(levels)):
                left = minus(left, load_quad(x, 4 * levels[f, i], 0))
            for f in range(len(levels)):
                store(out, 4 * levels[f, i], fma(-weight, left, load_quad(out, 4 * levels[f, i], 0)))


@kernel(writes="effects effects_low out")
def _explain(
    starts: Indices,
    levels: Codes,
    weights: Matrix,
    totals: Vector,
    totals_low: Vector,
    sums: Matrix,
    sums_low: Matrix,
    first: int,
    last: int,
    x: Matrix,
    effects: Matrix,
    effects_low: Matrix,
    out: Matrix,
) -> None:
    for g in range(first, last):
        cells = range(np.uint64(starts[g]), np.uint64(starts[g + 1]))
        left, left_low = load_quad(sums, 4 * g, 0), load_quad(sums_low, 4 * g, 0)
        for i in cells:
            weight, weight_low = (weights[0, i], weights[1, i]) if weights.size else (1.0, 0.0)
            for f in range(len(levels)):
                at = 8 * levels[f, i]
                high, low = multiply(-weight, -weight_low, load_quad(x, at, 0), load_quad(x, at + 4, 0))
                left, left_low = add(left, left_low, high, low)
        effect, effect_low = divide(left, left_low, totals[g], totals_low[g])
        store(effects, 4 * g, effect)
        store(effects_low, 4 * g, effect_low)
        for i in cells:
            fit, fit_low = effect, effect_low
            for f in range(len(levels)):
                at = 8 * levels[f, i]
                fit, fit_low = add(fit, fit_low, load_quad(x, at, 0), load_quad(x, at + 4, 0))
            if weights.size:
                fit, fit_low = multiply(weights[0, i], weights[1, i], fit, fit_low)
            for f in range(len(levels)):
                at = 8 * levels[f, i]
                high, low = add(load_quad(out, at, 0), load_quad(out, at + 4, 0), fit, fit_low)
                store(out, at, high)
                store(out, at + 4, low)
