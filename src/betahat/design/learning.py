"""The passes in which center, scale, poly and the splines learn their state from the sample."""

import math
from collections.abc import Container, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from betahat.design.evaluation import stateful_calls
from betahat.design.rows import Design
from betahat.design.splines import sortable
from betahat.design.transforms import State, constant, inner_knots, options_of, powers
from betahat.errors import DataError
from betahat.formula import Call, spell
from betahat.formula.function_table import SPLINES
from betahat.frozen import frozen
from betahat.linalg.arrays import Vector
from betahat.linalg.cholesky import cholesky
from betahat.linalg.columns import Column
from betahat.linalg.doubledouble import DoubleDouble, elementwise, rounded
from betahat.linalg.gram import cross_products
from betahat.sources.base import Batch, Reader, Sums

_LEAST_EXPONENT = -1000


@frozen
class _Spread:
    """A count, a mean and the sum of squares about it, which merge without cancellation."""

    count: float
    mean: DoubleDouble
    squares: DoubleDouble
    exponent: int = _LEAST_EXPONENT
    """The squares are those of the deviations over 2^exponent, which keeps them in range in any units."""

    @staticmethod
    def of(x: Column, counts: Vector | None) -> "_Spread":
        if not len(x):
            return _Spread(0.0, DoubleDouble.of(0.0), DoubleDouble.of(0.0))
        first = float(rounded(x)[0])
        deviations = elementwise("-", x, first)
        exponent = _exponent(max(deviations.high.max(), -deviations.high.min()))
        sums = cross_products([None, deviations * 2.0**-exponent], len(x), counts)
        step = sums[0, 1] / sums[0, 0]
        return _Spread(float(sums.high[0, 0]), step.scaled(exponent) + first, sums[1, 1] - step * sums[0, 1], exponent)

    def __add__(self, other: "_Spread") -> "_Spread":
        if not self.count or not other.count:
            return self if self.count else other
        count, gap = self.count + other.count, other.mean - self.mean
        step = gap * other.count / count
        exponent = max(self.exponent, other.exponent, _exponent(float(gap.high)))
        mine, theirs = (each.squares.scaled(2 * (each.exponent - exponent)) for each in (self, other))
        between = gap.scaled(-exponent) * step.scaled(-exponent) * self.count
        return _Spread(count, self.mean + step, mine + theirs + between, exponent)


def _exponent(size: float) -> int:
    return max(math.frexp(size)[1], _LEAST_EXPONENT) if size else _LEAST_EXPONENT


@frozen
class _Distribution:
    """`sortable` values with their counts, in sorted runs that merge as they pile up."""

    runs: tuple[tuple[NDArray[Any], Vector], ...]

    def merged(self) -> tuple[NDArray[Any], Vector]:
        values, counts = (np.concatenate(parts) for parts in zip(*self.runs, strict=True))
        distinct, indices = np.unique(values, return_inverse=True)
        return distinct, np.bincount(indices, counts).astype(np.float64)

    def __add__(self, other: "_Distribution") -> "_Distribution":
        both = _Distribution(self.runs + other.runs)
        grown = sum(len(values) for values, _ in both.runs) > 2 * len(self.runs[0][0])
        return _Distribution((both.merged(),)) if grown else both


def learn(design: Design, reader: Reader) -> Design:
    """Return the design with the states that it lacks. Each level of nesting takes a pass, and poly one more."""
    calls, given = design.specification.transforms, {**design.specification.given_states, **design.states}
    states, waiting = {call: given[call] for call in calls if call in given}, [c for c in calls if c not in given]
    while ready := [call for call in waiting if not set(stateful_calls(call.argument)) & set(waiting)]:
        sample, *seen = reader.reduce(partial(_observe, replace(design, states=dict(states)), ready))
        sample.require_rows(design.specification.weights)
        for call, summary in zip(ready, seen, strict=True):
            states[call] = _conclude(call, states.get(call), summary)
            if call.function != "poly" or len(states[call]) == 3:
                waiting.remove(call)
    return replace(design, states=states)


def deciding_states(design: Design, factors: Container[str]) -> dict[Call, State]:
    """Return the states that decide where some factors are defined."""
    deciding = design.specification.deciding.items()
    return {call: design.states[call] for name, calls in deciding if name in factors for call in calls}


def _observe(design: Design, calls: Sequence[Call], batch: Batch) -> Sums:
    rows = design.rows(batch, calls)
    counts = rows.weights if design.specification.frequency else None
    seen: list[Any] = [rows.sample]
    for call in calls:
        x, options = rows.numbers[spell(call)][0], options_of(call)
        if call in design.states:  # poly's second pass, in which x is standardised
            seen.append(cross_products([None, *powers(x, options.get("degree", 1))], rows.size, counts))
        elif call.function not in SPLINES:
            seen.append(_Spread.of(x, counts))
        elif "df" in options or not rows.size:
            everything = _Distribution(((sortable(x), np.ones(rows.size) if counts is None else counts),))
            seen.append(_Distribution((everything.merged(),)))
        else:
            values = sortable(x)
            seen.append(_Distribution(((np.array([values.min(), values.max()]), np.ones(2)),)))
    return Sums(seen)


def _conclude(call: Call, earlier: State | None, summary: Any) -> State:
    if call.function in SPLINES:
        return (_breaks(call, *summary.merged()),)
    if earlier is not None:
        orthogonal = cholesky(summary)
        if not orthogonal.kept.all():
            raise DataError(
                f"{spell(call.argument)} has too few distinct values for {spell(call)}, or its high powers are too "
                f"alike to be told apart. Use a degree of at most {np.argmin(orthogonal.kept) - 1}, or bs()."
            )
        return (*earlier, orthogonal.combinations[1:])
    if call.function == "center":
        return (summary.mean,)
    if not 0 < summary.squares.high < np.inf:
        raise no_spread(call)
    return summary.mean, (summary.squares / (summary.count - 1)).sqrt().scaled(summary.exponent)


def _breaks(call: Call, values: NDArray[Any], counts: Vector) -> DoubleDouble:
    """Return a spline's bounds with its knots between them: given, or at evenly spaced quantiles."""
    options, seen = options_of(call), DoubleDouble(values.real, values.imag)
    low = constant(options["lower_bound"]) if "lower_bound" in options else seen[0]
    high = constant(options["upper_bound"]) if "upper_bound" in options else seen[-1]
    knots = [constant(knot) for knot in sorted(options.get("knots", ()))]
    is_natural = call.function == "ns"  # which goes on beyond its bounds
    within = knots if is_natural else (seen[0], seen[-1], *knots)
    inside = (sortable(low) <= values) & (values <= sortable(high))
    if not inside.any() or not all(sortable(low) <= sortable(each) <= sortable(high) for each in within):
        raise DataError(
            f"In {spell(call)}, {'some of ' * is_natural}the data ({seen.high[0]:g} to {seen.high[-1]:g}) and the "
            f"knots must lie within the bounds ({low.high:g} to {high.high:g}). Move the knots, or set lower_bound "
            "and upper_bound wider."
        )
    if sortable(low) == sortable(high):
        raise no_spread(call)
    if "df" in options:
        inner, ends, seen = inner_knots(call), np.cumsum(counts[inside]), seen[inside]
        ranks = (ends[-1] - 1) * np.arange(1, inner + 1) / (inner + 1)
        below, above = (seen[np.searchsorted(ends, side(ranks), "right")] for side in (np.floor, np.ceil))
        knots = [below + (above - below) * (ranks % 1)]
    breaks = DoubleDouble.concatenate([each.reshape(-1) for each in (low, *knots, high)])
    return _off_the_bounds(call, breaks) if is_natural else breaks


def _off_the_bounds(call: Call, breaks: DoubleDouble) -> DoubleDouble:
    """Move knots that lie on a bound an eighth of the way to the next one, as R does."""
    for bound in (0, -1):
        tied = sortable(breaks)[1:-1] == sortable(breaks)[bound]
        if tied.any():
            if tied.all():
                raise DataError(
                    f"All the knots of {spell(call)} lie on its bound, {breaks.high[bound]:g}. "
                    "Give it knots= between the bounds."
                )
            nearest = breaks[1:-1][~tied][bound]
            breaks[1 + np.flatnonzero(tied)] = breaks[bound] + (nearest - breaks[bound]) / 8.0
    return breaks


def no_spread(call: Call) -> DataError:
    """Return the error for a transform of a constant."""
    return DataError(
        f"{spell(call)} is undefined: {spell(call.argument)} does not vary in the rows used, or its variance "
        "is out of range. Leave the term out, or change its units."
    )
