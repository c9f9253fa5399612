"""The loops over cells of a reduced system with slopes. They do what those of `intercept_kernels` do."""

from typing import Any

import numpy as np

from betahat.absorb.intercept_kernels import TAIL, move_tail
from betahat.linalg.arrays import Codes, Indices, Matrix
from betahat.linalg.columns import BLOCK
from betahat.linalg.compensated import add, multiply, multiply_add, product
from betahat.linalg.jit import kernel, subroutine
from betahat.linalg.vectors import fma, load_quad, minus, store


@subroutine
def _value(values: Matrix, row: int, i: int, intercept: float) -> float:
    return values[np.uint64(row), np.uint64(i)] if 0 <= row < len(values) else intercept


@kernel(writes="fits out tail")
def apply(
    starts: Indices,
    levels: Codes,
    weights: Matrix,
    inverses: Matrix,
    rows: Indices,
    values: Matrix,
    first: int,
    last: int,
    x: Matrix,
    fits: Matrix,
    out: Matrix,
    tail: Matrix,
) -> None:
    """Add some groups' part of S x to `out` and `tail`. They are taken as many at a time as `fits` has room for."""
    zero, moved, own = load_quad(out, 0, 0), starts[first], len(inverses)
    while first < last:
        stop, begin = first + 1, starts[first]
        while stop < last and starts[stop + 1] - begin <= BLOCK:
            stop += 1
        count = starts[stop] - begin
        for k in range(len(levels)):
            codes, row = levels[k, begin:], rows[own + k]
            variable = values[max(row, 0), begin:]
            for r in range(count):
                earlier, effect = load_quad(fits, 4 * r, 0) if k else zero, load_quad(x, 4 * codes[r], 0)
                store(fits, 4 * r, fma(variable[r] if row >= 0 else 1.0, effect, earlier))
        weight = weights[0, begin:] if len(weights) else values[0, :0]
        for j in range(own):
            variable = values[max(rows[j], 0), begin:]
            for g in range(first, stop):
                cells, total = range(np.uint64(starts[g] - begin), np.uint64(starts[g + 1] - begin)), zero
                if rows[j] < 0:  # as differences from the first cell, which a weight cannot swamp
                    base = load_quad(fits, 4 * (starts[g] - begin), 0)
                    for i in cells:
                        left = minus(load_quad(fits, 4 * np.int64(i), 0), base)
                        total = fma(weight[i] if len(weight) else 1.0, left, total)
                    total = fma(total, inverses[j, g], zero)
                    for i in cells:
                        store(fits, 4 * np.int64(i), minus(minus(load_quad(fits, 4 * np.int64(i), 0), base), total))
                else:
                    for i in cells:
                        times = variable[i] * weight[i] if len(weight) else variable[i]
                        total = fma(times, load_quad(fits, 4 * np.int64(i), 0), total)
                    total = fma(total, -inverses[j, g], zero)
                    for i in cells:
                        store(fits, 4 * np.int64(i), fma(variable[i], total, load_quad(fits, 4 * np.int64(i), 0)))
        for k in range(len(levels)):
            codes, row = levels[k, begin:], rows[own + k]
            variable = values[max(row, 0), begin:]
            for r in range(count):
                times, at = (variable[r] if row >= 0 else 1.0) * (weight[r] if len(weight) else 1.0), 4 * codes[r]
                store(out, at, fma(times, load_quad(fits, 4 * r, 0), load_quad(out, at, 0)))
        first = stop
        if begin - moved > 32 * TAIL:
            moved = begin
            move_tail(out, tail)


@subroutine
def _add_to(table: Matrix, at: int, times: float, times_low: float, value: Any, value_low: Any) -> None:
    high, low = multiply_add(times, times_low, value, value_low, load_quad(table, at, 0), load_quad(table, at + 4, 0))
    store(table, at, high)
    store(table, at + 4, low)


@kernel(writes="effects out")
def exactly(
    starts: Indices,
    levels: Codes,
    weights: Matrix,
    inverses: Matrix,
    inverses_low: Matrix,
    rows: Indices,
    values: Matrix,
    values_low: Matrix,
    first: int,
    last: int,
    x: Matrix,
    effects: Matrix,
    out: Matrix,
) -> None:
    """Sum E'W(Ex + Ua) in double-double. Given x, find the groups' effects a that go with it; given none, read them."""
    zero, own = load_quad(out, 0, 0), len(inverses)
    for g in range(first, last):
        for at in range(8 * own * g, 8 * own * (g + 1) if len(x) else 0, 4):
            store(effects, at, zero)
        for scatters in range(0 if len(x) else 1, 2):
            for i in range(starts[g], starts[g + 1]):
                fit = fit_low = zero
                for k in range(len(levels) if len(x) else 0):
                    row, effect = rows[own + k], load_quad(x, 4 * levels[k, np.uint64(i)], 0)
                    if row < 0:
                        fit, fit_low = add(fit, fit_low, effect, zero)
                    else:
                        fit, fit_low = multiply_add(values[row, i], values_low[row, i], effect, zero, fit, fit_low)
                for j in range(own if scatters else 0):
                    u, u_low, at = (
                        _value(values, rows[j], i, 1.0),
                        _value(values_low, rows[j], i, 0.0),
                        8 * (own * g + j),
                    )
                    effect, effect_low = load_quad(effects, at, 0), load_quad(effects, at + 4, 0)
                    fit, fit_low = multiply_add(u, u_low, effect, effect_low, fit, fit_low)
                if len(weights):
                    fit, fit_low = product(weights[0, i], _value(weights, 1, i, 0.0), fit, fit_low)
                for k in range(len(levels) if scatters else own):
                    row = rows[own + k if scatters else k]
                    u, u_low = _value(values, row, i, 1.0), _value(values_low, row, i, 0.0)
                    if scatters:
                        _add_to(out, 8 * levels[k, np.uint64(i)], u, u_low, fit, fit_low)
                    else:
                        _add_to(effects, 8 * (own * g + k), u, u_low, fit, fit_low)
            for j in range(0 if scatters else own):
                at = 8 * (own * g + j)
                total, total_low = load_quad(effects, at, 0), load_quad(effects, at + 4, 0)
                effect, effect_low = multiply(total, total_low, -inverses[j, g], -inverses_low[j, g])
                store(effects, at, effect)
                store(effects, at + 4, effect_low)
