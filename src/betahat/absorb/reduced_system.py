"""The reduced system: what is left of D'WD once the largest factor is eliminated.

A *group* is a level of the largest factor. With E the other factors' dummies and Ẽ their deviations
from the groups' means, the reduced matrix is Ẽ'WẼ. It is applied from the cells and never formed, to a
*panel* of four columns at a time: one vector register for each level.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from itertools import pairwise
from operator import add as plus
from typing import Any

import numpy as np

from betahat.absorb.graph import tally
from betahat.linalg.arrays import Codes, Indices, Matrix, Vector
from betahat.linalg.columns import Column, aligned
from betahat.linalg.compensated import Pair, add, divide, product, two_sum
from betahat.linalg.doubledouble import DoubleDouble, rounded
from betahat.linalg.jit import kernel
from betahat.linalg.threads import in_parallel
from betahat.linalg.vectors import arithmetic, fma, gather_quad, load_quad, minus, prefetch, store

PANEL = 4
_PIECE = 100_000  # the fewest cells worth a thread
_CACHED = 40_000  # levels whose panels are near enough without asking ahead
_AHEAD = 32  # cells between asking for a level's values and needing them
_TAIL = 256  # the last levels, of the smallest factors, have the longest sums: they are added up in two stages


@dataclass(frozen=True, slots=True, eq=False)
class ReducedSystem:
    """Cells in the order of their groups, and if the weights are uneven, the heaviest of each first."""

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
    def sort(
        codes: Sequence[Codes], sizes: Sequence[int], weights: Column | None, totals: DoubleDouble
    ) -> "ReducedSystem":
        """Group the cells by the first of the factors."""
        starts = np.concatenate([[0], np.cumsum(tally(codes[0], sizes[0]), dtype=np.int64)])
        places, offsets = np.empty(len(codes[0]), dtype=np.int32), np.cumsum([0, *sizes[1:]]).tolist()
        if weights is None or not _is_uneven(rounded(weights)):
            _place(codes[0], starts.astype(np.int32), places)
        else:
            places[np.lexsort((-rounded(weights), codes[0]))] = np.arange(len(places))
        levels = np.empty((len(codes) - 1, len(places)), dtype=np.int32)
        list(in_parallel(lambda f: _move(codes[f + 1], offsets[f], places, levels[f]), range(len(levels))))
        moved = np.zeros((2, 0 if weights is None else len(places)))
        if weights is not None:
            moved[0, places] = rounded(weights)
        if isinstance(weights, DoubleDouble):
            moved[1, places] = weights.low
        return ReducedSystem(starts, levels, offsets, moved, totals)

    @property
    def size(self) -> int:
        """The order of the reduced matrix."""
        return self.offsets[-1]

    def cell_weights(self) -> Vector:
        return self.weights[0] if self.weights.size else np.ones(self.levels.shape[1])

    def is_uneven(self) -> bool:
        """Say whether the weights span so many orders that the light cells need special care."""
        return _is_uneven(self.weights[0])

    def pieces(self) -> list[tuple[int, int]]:
        """Ranges of groups to share among threads. They do not depend on the threads, so results do not."""
        cells = self.levels.shape[1]
        count = 1 << min(3, max(0, (cells // max(_PIECE, 16 * self.size)).bit_length() - 1))
        return list(pairwise(np.searchsorted(self.starts, np.arange(count + 1) * cells // count).tolist()))

    def apply(self, x: Matrix) -> Matrix:
        """Return Ẽ'WẼ x for a panel x."""
        factors = (0,) * len(self.levels)
        fixed = factors, self.starts, self.levels, self.weights[0], self.totals.high

        def piece(groups: tuple[int, int]) -> Matrix:
            out, tail = aligned(self.size, PANEL), np.zeros((min(_TAIL, self.size), PANEL))
            _unrolled(_apply, "out tail", len(factors))(*fixed, *groups, x, out, tail)
            out[-len(tail) :] += tail
            return out

        return reduce(np.add, in_parallel(piece, self.pieces()))

    def explain(self, sums: Matrix, x: DoubleDouble | None, effects: DoubleDouble, column: int) -> DoubleDouble:
        """Return E'W(a + Ex), where a are the groups' effects that go with the panel x, or with zero.

        `sums` has the groups' sums as rows, in a plane of high and one of low parts. The panel's are the
        four from `column`, and a is written to those columns of `effects`.
        """
        pairs, factors = aligned(0 if x is None else self.size, 2 * PANEL), (0,) * len(self.levels)
        if x is not None:
            pairs[:, :PANEL], pairs[:, PANEL:] = x.high, x.low
        fixed = factors, self.starts, self.levels, self.weights, self.totals.high, self.totals.low, sums, column

        def piece(groups: tuple[int, int]) -> DoubleDouble:
            out = aligned(self.size, 2 * PANEL)
            _unrolled(_explain, "high low out", len(factors))(*fixed, *groups, pairs, effects.high, effects.low, out)
            return DoubleDouble(out[:, :PANEL], out[:, PANEL:])

        return reduce(plus, in_parallel(piece, self.pieces()))


def _is_uneven(weights: Vector) -> bool:
    return bool(len(weights) and weights.max() > 1e6 * weights.min())


@cache
def _unrolled(function: Callable[..., None], writes: str, factors: int) -> Callable[..., None]:
    """Return a kernel for this many factors. The length of a tuple is known when compiling, which halves the time."""
    return kernel(writes)(function)


@kernel(writes="next_free places")
def _place(groups: Codes, next_free: Codes, places: Codes) -> None:
    for i in range(len(groups)):
        places[i] = next_free[np.uint32(groups[i])]
        next_free[np.uint32(groups[i])] += 1


@kernel(writes="levels")
def _move(codes: Codes, offset: int, places: Codes, levels: Codes) -> None:
    for i in range(len(codes)):
        levels[np.uint32(places[i])] = codes[i] + offset


def _apply(
    factors: tuple[int, ...],
    starts: Indices,
    levels: Codes,
    weights: Vector,
    totals: Vector,
    first: int,
    last: int,
    x: Matrix,
    out: Matrix,
    tail: Matrix,
) -> None:
    zero, moved = load_quad(out, 0, 0), starts[first]
    for g in range(first, last):
        # Differences from the first cell come before any weight, so that a heavy cell's rounding is not magnified.
        total, base = zero, load_quad(x, 4 * levels[0, starts[g]], 0)
        for f in range(1, len(factors)):
            base = fma(1.0, base, load_quad(x, 4 * levels[f, starts[g]], 0))
        for i in range(np.uint64(starts[g] + 1), np.uint64(starts[g + 1])):
            fit = load_quad(x, 4 * levels[0, i], 0)
            for f in range(1, len(factors)):
                fit = fma(1.0, fit, load_quad(x, 4 * levels[f, i], 0))
            total = fma(weights[i] if len(weights) else 1.0, minus(fit, base), total)
        mean = fma(total, 1.0 / totals[g], 0.0)
        if len(x) > _CACHED:
            for i in range(np.uint64(starts[g] + _AHEAD), np.uint64(min(starts[g + 1] + _AHEAD, levels.shape[1]))):
                prefetch(np.int64(x.ctypes.data) + 32 * levels[0, i])
                prefetch(np.int64(out.ctypes.data) + 32 * levels[0, i])
        for i in range(np.uint64(starts[g]), np.uint64(starts[g + 1])):
            fit = load_quad(x, 4 * levels[0, i], 0)
            for f in range(1, len(factors)):
                fit = fma(1.0, fit, load_quad(x, 4 * levels[f, i], 0))
            weight, left = weights[i] if len(weights) else 1.0, minus(minus(fit, base), mean)
            for f in range(len(factors)):
                store(out, 4 * levels[f, i], fma(weight, left, load_quad(out, 4 * levels[f, i], 0)))
        if starts[g] - moved > 32 * _TAIL:
            moved = starts[g]
            for at in range(0, tail.size, 4):
                store(tail, at, fma(1.0, load_quad(tail, at, 0), load_quad(out, out.size - tail.size + at, 0)))
                store(out, out.size - tail.size + at, zero)


def _explain(
    factors: tuple[int, ...],
    starts: Indices,
    levels: Codes,
    weights: Matrix,
    totals: Vector,
    totals_low: Vector,
    sums: Matrix,
    column: int,
    first: int,
    last: int,
    x: Matrix,
    high: Matrix,
    low: Matrix,
    out: Matrix,
) -> None:
    groups = len(totals)
    for g in range(first, last):
        left = gather_quad(sums, column * groups + g, groups)
        left_low = gather_quad(sums, sums.size // 2 + column * groups + g, groups)
        for i in range(np.uint64(starts[g]), np.uint64(starts[g + 1] if len(x) else 0)):
            fit, fit_low = load_quad(x, 8 * levels[0, i], 0), load_quad(x, 8 * levels[0, i] + 4, 0)
            for f in range(1, len(factors)):
                at = 8 * levels[f, i]
                fit, fit_low = _gather(fit, fit_low, load_quad(x, at, 0), load_quad(x, at + 4, 0))
            if weights.size:
                fit, fit_low = product(weights[0, i], weights[1, i], fit, fit_low)
            left, left_low = _subtract(left, left_low, fit, fit_low)
        effect, effect_low = divide(left, left_low, totals[g], totals_low[g])
        store(high, g * high.shape[1] + column, effect)
        store(low, g * high.shape[1] + column, effect_low)
        for i in range(np.uint64(starts[g]), np.uint64(starts[g + 1])):
            later = 64 * levels[0, np.uint64(min(np.int64(i) + _AHEAD, levels.shape[1] - 1))]
            prefetch(np.int64(x.ctypes.data) + later)
            prefetch(np.int64(out.ctypes.data) + later)
            fit, fit_low = effect, effect_low
            if len(x):
                for f in range(len(factors)):
                    at = 8 * levels[f, i]
                    fit, fit_low = _gather(fit, fit_low, load_quad(x, at, 0), load_quad(x, at + 4, 0))
            if weights.size:
                fit, fit_low = product(weights[0, i], weights[1, i], fit, fit_low)
            for f in range(len(factors)):
                at = 8 * levels[f, i]
                total, total_low = add(load_quad(out, at, 0), load_quad(out, at + 4, 0), fit, fit_low)
                store(out, at, total)
                store(out, at + 4, total_low)


@arithmetic
def _gather(a: Any, a_low: Any, b: Any, b_low: Any) -> Pair:
    """Return a + b, not normalised, which is as accurate over a few terms."""
    high, lost = two_sum(a, b)
    return high, lost + (a_low + b_low)


@arithmetic
def _subtract(a: Any, a_low: Any, b: Any, b_low: Any) -> Pair:
    return add(a, a_low, -b, -b_low)
