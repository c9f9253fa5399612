"""The loops over cells of a reduced system with slopes. They do what those of `intercept_kernels` do.

`own` and `others` hold the rows of `values` for the groups' sets and for the rest, or -1 for intercepts. Each loop
is compiled anew for their lengths. `fits` has room for the longest group.
"""

from typing import Any

import numpy as np

from betahat.absorb.intercept_kernels import STRETCH, TAIL, accumulate, add_to_level, move_tail, normalise
from betahat.linalg.arrays import Codes, Indices, Matrix, Vector
from betahat.linalg.compensated import multiply, product, two_sum
from betahat.linalg.jit import kernel, subroutine
from betahat.linalg.vectors import fma, load_quad, minus, store

_NO_TIE = 1e-14  # of what the intercept alone gives: the rest is rounding


@subroutine
def _value(values: Matrix, row: int, i: Any) -> float:
    return values[np.uint64(row), i] if row >= 0 else 1.0


def apply(
    own: tuple[int, ...],
    others: tuple[int, ...],
    starts: Indices,
    levels: Codes,
    weights: Matrix,
    inverses: Matrix,
    values: Matrix,
    first: int,
    last: int,
    x: Matrix,
    fits: Matrix,
    out: Matrix,
    tail: Matrix,
) -> None:
    """Add some groups' part of S x to `out` and `tail`. A group's variables are projected out one after another."""
    zero, moved = load_quad(out, 0, 0), starts[first]
    for g in range(first, last):
        begin, end = np.uint64(starts[np.uint64(g)]), np.uint64(starts[np.uint64(g + 1)])
        base = total = zero
        for i in range(begin, end):
            fit = zero
            for k in range(len(others)):
                fit = fma(_value(values, others[k], i), load_quad(x, 4 * levels[k, i], 0), fit)
            if i == begin and own[0] < 0:  # differences come before any weight, which would magnify rounding
                base = fit
            fit = minus(fit, base)
            store(fits, 4 * np.int64(i - begin), fit)
            total = fma(_value(values, own[0], i) * (weights[0, i] if len(weights) else 1.0), fit, total)
        for j in range(1, len(own)):
            effect, total = fma(total, -inverses[j - 1, np.uint64(g)], zero), zero
            for i in range(begin, end):
                fit = fma(_value(values, own[j - 1], i), effect, load_quad(fits, 4 * np.int64(i - begin), 0))
                store(fits, 4 * np.int64(i - begin), fit)
                total = fma(_value(values, own[j], i) * (weights[0, i] if len(weights) else 1.0), fit, total)
        effect = fma(total, -inverses[len(own) - 1, np.uint64(g)], zero)
        for i in range(begin, end):
            left = fma(_value(values, own[-1], i), effect, load_quad(fits, 4 * np.int64(i - begin), 0))
            if len(weights):
                left = fma(weights[0, i], left, zero)
            for k in range(len(others)):
                at = 4 * levels[k, i]
                store(out, at, fma(_value(values, others[k], i), left, load_quad(out, at, 0)))
        if np.int64(begin) - moved > 32 * TAIL:
            moved = np.int64(begin)
            move_tail(out, tail)


@subroutine
def _times(values: Matrix, values_low: Matrix, row: int, i: Any, high: Any, low: Any) -> Any:
    if row < 0:
        return high, low
    return product(values[np.uint64(row), i], values_low[np.uint64(row), i], high, low)


def exactly(
    own: tuple[int, ...],
    others: tuple[int, ...],
    starts: Indices,
    levels: Codes,
    weights: Matrix,
    inverses: Matrix,
    inverses_low: Matrix,
    values: Matrix,
    values_low: Matrix,
    first: int,
    last: int,
    x: Matrix,
    fits: Matrix,
    effects: Matrix,
    out: Matrix,
) -> None:
    """Sum E'W(Ex + Ua) in double-double. Given x, find the groups' effects a that go with it; given none, read them."""
    zero, due = load_quad(out, 0, 0), starts[first]
    for g in range(first, last):
        begin, end, place = starts[np.uint64(g)], starts[np.uint64(g + 1)], 8 * len(own) * g
        for i in range(np.uint64(begin), np.uint64(end if len(x) else begin)):
            fit, fit_low = _times(values, values_low, others[0], i, load_quad(x, 4 * levels[0, i], 0), zero)
            for k in range(1, len(others)):
                term, term_low = _times(values, values_low, others[k], i, load_quad(x, 4 * levels[k, i], 0), zero)
                fit, fit_low = accumulate(fit, fit_low, term, term_low)
            store(fits, 8 * (np.int64(i) - begin), fit)
            store(fits, 8 * (np.int64(i) - begin) + 4, fit_low)
        for j in range(len(own) if len(x) else 0):
            total = total_low = zero
            for start in range(begin, end, STRETCH):
                for i in range(np.uint64(start), np.uint64(min(start + STRETCH, end))):
                    at = 8 * (np.int64(i) - begin)
                    term, term_low = _times(
                        values, values_low, own[j], i, load_quad(fits, at, 0), load_quad(fits, at + 4, 0)
                    )
                    if len(weights):
                        term, term_low = product(
                            weights[0, i], weights[1, i] if len(weights) > 1 else 0.0, term, term_low
                        )
                    total, total_low = accumulate(total, total_low, term, term_low)
                total, total_low = two_sum(total, total_low)
            effect, effect_low = multiply(total, total_low, -inverses[j, g], -inverses_low[j, g])
            store(effects, place + 8 * j, effect)
            store(effects, place + 8 * j + 4, effect_low)
        for start in range(begin, end, STRETCH):
            for i in range(np.uint64(start), np.uint64(min(start + STRETCH, end))):
                at = 8 * (np.int64(i) - begin)
                fit, fit_low = (load_quad(fits, at, 0), load_quad(fits, at + 4, 0)) if len(x) else (zero, zero)
                for j in range(len(own)):
                    effect, effect_low = load_quad(effects, place + 8 * j, 0), load_quad(effects, place + 8 * j + 4, 0)
                    term, term_low = _times(values, values_low, own[j], i, effect, effect_low)
                    fit, fit_low = accumulate(fit, fit_low, term, term_low)
                if len(weights):
                    fit, fit_low = product(weights[0, i], weights[1, i] if len(weights) > 1 else 0.0, fit, fit_low)
                for k in range(len(others)):
                    term, term_low = _times(values, values_low, others[k], i, fit, fit_low)
                    add_to_level(out, levels[k, i], term, term_low)
            if start - due > STRETCH + 8 * len(out):
                due = start
                normalise(out)
    normalise(out)


@kernel(writes="seen members sums ends ties")
def pair(
    starts: Indices,
    levels: Codes,
    weights: Matrix,
    inverses: Matrix,
    own: Indices,
    values: Matrix,
    seen: Codes,
    members: Codes,
    sums: Matrix,
    ends: Codes,
    ties: Vector,
) -> int:
    """List each group's tie between each two levels that it meets: over its u, the sum of Σ w u · Σ w u / Σ w u².

    Return the number of such ties, or -1 if there is no room for them.
    """
    count = 0
    for g in range(len(starts) - 1):
        met = 0
        for i in range(np.uint64(starts[g]), np.uint64(starts[g + 1])):
            level = np.uint32(levels[i])
            if seen[level] < 0:
                seen[level], members[met] = met, level
                for j in range(len(own)):
                    sums[met, j] = 0.0
                met += 1
            for j in range(len(own)):
                sums[seen[level], j] += _value(values, own[j], i) * (weights[0, i] if len(weights) else 1.0)
        if count + met * (met - 1) // 2 > len(ties):
            return -1
        for a in range(met):
            seen[members[a]] = -1
            for b in range(a):
                tie = 0.0
                for j in range(len(own)):
                    tie += sums[a, j] * sums[b, j] * inverses[j, g]
                if abs(tie) > _NO_TIE * sums[a, 0] * sums[b, 0] * inverses[0, g]:
                    ends[count, 0], ends[count, 1], ties[count] = members[a], members[b], tie
                    count += 1
    return count
