"""The loops over cells of a reduced system without slopes.

`sets`, `weighted` and `careful` are tuples that matter only by their lengths, for which each is compiled anew.
"""

from typing import Any

import numpy as np

from betahat.linalg.arrays import Codes, Indices, Matrix, Vector
from betahat.linalg.compensated import Pair, add, multiply, product, two_sum
from betahat.linalg.jit import kernel, subroutine
from betahat.linalg.vectors import arithmetic, fma, load_quad, minus, prefetch, store

TAIL = 256
"""The last levels, of the smallest factors, have the longest sums: they are added up in two stages."""
STRETCH = 1 << 12
"""The terms that an exact sum takes between normalisations."""

_CACHED = 40_000  # levels whose panels are near enough without asking ahead
_AHEAD = 32  # cells between asking for a level's values and needing them


@arithmetic
def _plus(a: Any, b: Any) -> Any:
    return a + b


@arithmetic
def accumulate(total: Any, total_low: Any, term: Any, term_low: Any) -> Pair:
    """Add to a sum without normalising it, so that the next term need wait for one addition only."""
    high, lost = two_sum(total, term)
    return high, total_low + (lost + term_low)


@subroutine
def move_tail(out: Matrix, tail: Matrix) -> None:
    """Move the last rows of `out` to `tail`."""
    for k in range(len(tail)):
        for j in range(4):
            tail[k, j] += out[len(out) - len(tail) + k, j]
            out[len(out) - len(tail) + k, j] = 0.0


def apply(
    sets: tuple[int, ...],
    weighted: tuple[int, ...],
    careful: tuple[int, ...],
    starts: Indices,
    levels: Codes,
    weights: Matrix,
    inverses: Matrix,
    first: int,
    last: int,
    x: Matrix,
    out: Matrix,
    tail: Matrix,
) -> None:
    """Add some groups' part of S x to `out` and `tail`: for one set, unless careful, without its E'WE x."""
    zero, moved = load_quad(out, 0, 0), starts[first]
    for g in range(first, last):
        begin, end = np.uint64(starts[np.uint64(g)]), np.uint64(starts[np.uint64(g + 1)])
        total = base = zero
        if len(careful):  # differences from the first cell come before any weight, which would magnify rounding
            base = load_quad(x, 4 * levels[0, begin], 0)
            for k in range(1, len(sets)):
                base = _plus(base, load_quad(x, 4 * levels[k, begin], 0))
        for i in range(begin, end):
            fit = load_quad(x, 4 * levels[0, i], 0)
            for k in range(1, len(sets)):
                fit = _plus(fit, load_quad(x, 4 * levels[k, i], 0))
            if len(careful):
                fit = minus(fit, base)
            total = fma(weights[0, i], fit, total) if len(weighted) else _plus(total, fit)
        effect = fma(total, -inverses[0, np.uint64(g)], zero)
        if len(x) > _CACHED:
            for i in range(begin + np.uint64(_AHEAD), min(end + np.uint64(_AHEAD), np.uint64(levels.shape[1]))):
                prefetch(np.int64(x.ctypes.data) + 32 * levels[0, i])
                prefetch(np.int64(out.ctypes.data) + 32 * levels[0, i])
        for i in range(begin, end):
            left = effect
            if len(careful) or len(sets) > 1:
                fit = load_quad(x, 4 * levels[0, i], 0)
                for k in range(1, len(sets)):
                    fit = _plus(fit, load_quad(x, 4 * levels[k, i], 0))
                left = _plus(minus(fit, base) if len(careful) else fit, effect)
            if len(weighted):
                left = fma(weights[0, i], left, zero)
            for k in range(len(sets)):
                at = 4 * levels[k, i]
                store(out, at, _plus(left, load_quad(out, at, 0)))
        if np.int64(begin) - moved > 32 * TAIL:
            moved = np.int64(begin)
            move_tail(out, tail)


@kernel(writes="out")
def add_diagonal(totals: Vector, x: Matrix, out: Matrix) -> None:
    """Add what `apply` leaves out for one set."""
    for k in range(len(totals)):
        store(out, 4 * k, fma(totals[k], load_quad(x, 4 * k, 0), load_quad(out, 4 * k, 0)))


@subroutine
def add_to_level(out: Matrix, level: int, term: Any, term_low: Any) -> None:
    """Add a panel's terms to one level's exact sums."""
    high, low = accumulate(load_quad(out, 8 * level, 0), load_quad(out, 8 * level + 4, 0), term, term_low)
    store(out, 8 * level, high)
    store(out, 8 * level + 4, low)


@subroutine
def normalise(out: Matrix) -> None:
    """Move into the high parts of some exact sums what has gathered in the low ones."""
    for at in range(0, out.size, 8):
        high, low = two_sum(load_quad(out, at, 0), load_quad(out, at + 4, 0))
        store(out, at, high)
        store(out, at + 4, low)


def exactly(
    sets: tuple[int, ...],
    weighted: tuple[int, ...],
    starts: Indices,
    levels: Codes,
    weights: Matrix,
    inverses: Matrix,
    inverses_low: Matrix,
    first: int,
    last: int,
    x: Matrix,
    grid: Vector,
    effects: Matrix,
    out: Matrix,
) -> None:
    """Sum E'W(Ex + a) in double-double. Given x, find the groups' effects a that go with it; given none, read them.

    x is a multiple of the last digit of `grid`. With a's high part rounded to the same, a cell's Ex + a is exact.
    """
    zero, bias, due = load_quad(out, 0, 0), load_quad(grid, 0, 0), starts[first]
    for g in range(first, last):
        begin, end = starts[np.uint64(g)], starts[np.uint64(g + 1)]
        if len(x):
            effect = effect_low = zero
            for start in range(begin, end, STRETCH):
                for i in range(np.uint64(start), np.uint64(min(start + STRETCH, end))):
                    fit, fit_low = load_quad(x, 4 * levels[0, i], 0), zero
                    for k in range(1, len(sets)):
                        fit = _plus(fit, load_quad(x, 4 * levels[k, i], 0))
                    if len(weighted):
                        fit, fit_low = product(weights[0, i], weights[1, i] if len(weights) > 1 else 0.0, fit, zero)
                    effect, effect_low = accumulate(effect, effect_low, fit, fit_low)
                effect, effect_low = two_sum(effect, effect_low)
            effect, effect_low = multiply(effect, effect_low, -inverses[0, g], -inverses_low[0, g])
            store(effects, 8 * g, effect)
            store(effects, 8 * g + 4, effect_low)
            on_grid = minus(_plus(effect, bias), bias)
            effect, effect_low = on_grid, _plus(minus(effect, on_grid), effect_low)
        else:
            effect, effect_low = load_quad(effects, 8 * g, 0), load_quad(effects, 8 * g + 4, 0)
        for start in range(begin, end, STRETCH):
            for i in range(np.uint64(start), np.uint64(min(start + STRETCH, end))):
                later = levels[0, min(i + np.uint64(_AHEAD), np.uint64(levels.shape[1] - 1))]
                prefetch(np.int64(out.ctypes.data) + 64 * later)
                fit, fit_low = effect, effect_low
                if len(x):
                    prefetch(np.int64(x.ctypes.data) + 32 * later)
                    for k in range(len(sets)):
                        fit = _plus(fit, load_quad(x, 4 * levels[k, i], 0))
                if len(weighted):
                    fit, fit_low = product(weights[0, i], weights[1, i] if len(weights) > 1 else 0.0, fit, fit_low)
                for k in range(len(sets)):
                    add_to_level(out, levels[k, i], fit, fit_low)
            if start - due > STRETCH + 8 * len(out):
                due = start
                normalise(out)
    normalise(out)


@kernel(writes="effects")
def pack(high: Matrix, low: Matrix, start: int, stop: int, j: int, effects: Matrix) -> None:
    """Copy some columns of a table to the groups' effects in set j, with zeros to fill the panel."""
    for g in range(len(high)):
        for c in range(4):
            at = np.uint64(start + c)
            effects[g, j, c], effects[g, j, c + 4] = (high[g, at], low[g, at]) if start + c < stop else (0.0, 0.0)


@kernel(writes="high low")
def add_effects(effects: Matrix, j: int, start: int, stop: int, high: Matrix, low: Matrix) -> None:
    """Add the groups' effects in set j to some columns of a table."""
    for g in range(len(high)):
        for c in range(stop - start):
            at = np.uint64(start + c)
            high[g, at], low[g, at] = add(high[g, at], low[g, at], effects[g, j, c], effects[g, j, c + 4])


@kernel(writes="seen new_starts new_levels new_weights totals")
def condense(
    starts: Indices,
    levels: Codes,
    offset: int,
    weights: Matrix,
    seen: Indices,
    new_starts: Indices,
    new_levels: Codes,
    new_weights: Vector,
    totals: Vector,
) -> int:
    """Merge each group's cells by level, and return the number of groups that are left with more than one."""
    groups = count = 0
    for g in range(len(starts) - 1):
        first, total = count, 0.0
        for i in range(np.uint64(starts[g]), np.uint64(starts[g + 1])):
            level, weight = np.uint32(levels[i] - offset), weights[0, i] if len(weights) else 1.0
            if seen[level] < first:
                seen[level], new_levels[np.uint64(count)], new_weights[np.uint64(count)] = count, level, 0.0
                count += 1
            new_weights[np.uint64(seen[level])] += weight
            total += weight
        if count - first > 1:
            new_starts[groups + 1], totals[groups] = count, total
            groups += 1
        else:
            count, seen[new_levels[first]] = first, -1
    return groups
