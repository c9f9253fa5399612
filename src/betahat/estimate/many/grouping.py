"""Which group each row is in, and center, scale and poly as each group's own rows define them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from betahat.design.evaluation import stateful_calls
from betahat.design.learning import learn, no_spread
from betahat.design.rows import Design, Rows
from betahat.design.specification import Specification
from betahat.design.transforms import State, options_of, powers
from betahat.errors import FormulaError
from betahat.estimate.many.expansion import is_fixed
from betahat.formula import Call, spell
from betahat.lanes.elimination import Columns, Systems, eliminate
from betahat.lanes.sums import group_products
from betahat.linalg.arrays import Codes, Indices
from betahat.linalg.cholesky import ROUNDING
from betahat.linalg.doubledouble import DoubleDouble
from betahat.linalg.group_sums import group_sums
from betahat.sources.base import Batch, Reader, Sums
from betahat.sources.labels import Combinations, Labels, Levels, Values, combine, gathered
from betahat.sources.level_sums import LevelSums
from betahat.sources.numbers import Kind


def groups_of(batch: Batch, keys: Sequence[str]) -> Labels:
    """Label every row of a batch by its keys together. A row that lacks one has no label."""
    parts = [batch.labels[name] for name in keys]
    if len(parts) == 1 or all(part.codes.min(initial=0) >= 0 for part in parts):
        return combine(parts)
    whole = np.all([part.codes >= 0 for part in parts], axis=0)
    found, codes = combine([part[whole] for part in parts]), np.full(batch.rows, -1, dtype=np.int32)
    codes[whole] = found.codes
    return Labels(codes, found.levels)


def used_codes(codes: Codes, rows: Rows) -> Codes:
    return codes if rows.index is None else codes[rows.index]


def ranks(levels: Levels) -> Codes:
    """Return each level's place in the order of a factor's levels."""
    assert isinstance(levels, Values)
    found = np.empty(len(levels), dtype=np.int32)
    found[levels.order()] = np.arange(len(levels))
    return found


def parts_of(levels: Levels) -> Sequence[Labels]:
    """Return a column of labels for each key, with a row for each group."""
    return (
        levels.parts if isinstance(levels, Combinations) else [Labels(np.arange(len(levels), dtype=np.int32), levels)]
    )


def in_order(levels: Levels) -> Indices:
    """Return the groups' places, ordered by the first key, then the second and so on."""
    return np.lexsort([ranks(part.levels)[part.codes] for part in reversed(parts_of(levels))])


def key_column(labels: Labels, kind: Kind) -> pl.Series:
    """Return labels for a table of results. A CSV file's are numbers again, unless that would change their spelling."""
    values = labels.levels.columns()[0]
    if values.dtype == pl.String and kind in ("float", "integer"):
        for dtype in (pl.Int64, pl.Float64):
            numbers = values.cast(dtype, strict=False)
            spelled = numbers.cast(pl.String).str.strip_suffix(".0")
            if spelled.eq_missing(values.str.strip_suffix(".0")).all() and numbers.is_unique().all():
                values = numbers
                break
    if labels.codes.min(initial=0) >= 0:
        return gathered(values, labels.codes)
    return values.gather(pl.Series(labels.codes).replace(-1, None))


@dataclass(frozen=True, eq=False)
class GroupStates:
    """Transforms' states, with a last axis that runs over the groups."""

    states: Mapping[Call, tuple[Levels, State]]

    def rows(self, design: Design, batch: Batch, learning: Sequence[Call] = ()) -> Rows:
        if not self.states:
            return design.rows(batch, learning)
        groups, states = groups_of(batch, design.specification.keys), dict(design.states)
        for call, (levels, state) in self.states.items():
            codes = groups.among(levels)  # a row in no group takes the last one's state, and is never used
            states[call] = tuple(part.each(partial(np.take, indices=codes, axis=-1)) for part in state)
        return replace(design, states=states).rows(batch, learning)


def learn_by_group(specification: Specification, reader: Reader) -> tuple[Design, GroupStates]:
    """center takes a pass, scale two and poly three."""
    calls, design, known = specification.transforms, Design(specification), GroupStates({})
    if spline := next((call for call in calls if call.function == "bs" and not is_fixed(call)), None):
        raise FormulaError(
            f"{spell(spline)} would place its knots differently in each group, and their coefficients could not "
            "be compared. Give it knots, lower_bound and upper_bound, and no df."
        )
    if splines := [call for call in calls if call.function == "bs"]:
        states = learn(design, reader).states
        design = replace(design, states={call: states[call] for call in splines})
    for call in (call for call in calls if call.function != "bs"):
        # Later transforms stand in by their arguments, so that the sample is already the model's.
        waiting = [each for each in calls if each not in known.states and each not in design.states]
        ready = [each for each in waiting if not set(stateful_calls(each.argument)) & set(waiting)]
        learner = _Learner(design, known, call, ready)
        known = GroupStates({**known.states, call: learner.learn(reader)})
    return design, known


@dataclass(frozen=True, eq=False)
class _Learner:
    design: Design
    known: GroupStates
    call: Call
    ready: Sequence[Call]

    def learn(self, reader: Reader) -> tuple[Levels, State]:
        sample, first = reader.reduce(partial(self._observe, None, (), _first_moments))
        sample.require_rows(self.design.specification.weights)
        levels, count = first.levels, first.sums.high[:, 0]
        mean = first.sums[:, 1] / np.maximum(count, 1.0)
        if self.call.function == "center":
            return levels, (mean,)
        spread = reader.reduce(partial(self._observe, levels, (mean,), _spreads))[1].sums
        varies = spread.high[:, 0] > 1e-28 * np.abs(mean.high) * count
        if not ((spread.high[varies, 1] > 1e-290) & (spread.high[varies, 1] < np.inf)).all():
            raise no_spread(self.call)
        deviation = (spread[:, 1] / np.maximum(count - 1, 1.0)).sqrt()
        deviation[~varies] = np.inf  # which makes the term zero, and so missing
        if self.call.function == "scale":
            return levels, (mean, deviation)
        degree = options_of(self.call).get("degree", 1)
        sums = reader.reduce(partial(self._observe, levels, (mean, deviation), partial(_power_products, degree)))[1]
        return levels, (mean, deviation, _orthonormal(sums.sums, count, degree))

    def _observe(self, levels: Levels | None, state: State, summary: Callable[..., DoubleDouble], batch: Batch) -> Any:
        specification, rows = self.design.specification, self.known.rows(self.design, batch, self.ready)
        groups = groups_of(batch, specification.keys)
        levels = groups.levels if levels is None else levels
        codes, x = used_codes(groups.among(levels), rows), DoubleDouble.of(rows.numbers[spell(self.call)][0])
        x = x - state[0][codes] if state else x
        x = x / state[1][codes] if len(state) > 1 else x
        sums = summary(
            codes, len(levels), x.each(np.ascontiguousarray), rows.weights if specification.frequency else None
        )
        return Sums((rows.sample, LevelSums(levels, sums)))


def _first_moments(codes: Codes, groups: int, x: DoubleDouble, counts: Any) -> DoubleDouble:
    return group_sums(codes, groups, [None, x], counts)


def _spreads(codes: Codes, groups: int, x: DoubleDouble, counts: Any) -> DoubleDouble:
    return group_sums(codes, groups, [np.abs(x.high), x * x], counts)


def _power_products(degree: int, codes: Codes, groups: int, x: DoubleDouble, counts: Any) -> DoubleDouble:
    return group_products(codes, groups, [None, *powers(x, degree), None], counts)  # the last is a stand-in response


def _orthonormal(sums: DoubleDouble, count: Any, degree: int) -> DoubleDouble:
    """Return the powers' weights in each polynomial, by group. One that has too few distinct values is 0."""
    size = degree + 2
    columns = Columns(degree + 1, np.full(size, ROUNDING), np.zeros(size, dtype=np.bool_), False)
    squares = eliminate(columns, Systems(sums, DoubleDouble.zeros((0, size)), np.ascontiguousarray(count)))
    weights = DoubleDouble.zeros((degree, degree + 1, len(count)))
    for j in range(1, degree + 1):
        kept = squares.high[:, j, j] > 0
        inverse = 1.0 / squares[kept, j, j].sqrt()
        weights[j - 1, :j, kept] = squares[kept, j, :j] * inverse[:, None]
        weights[j - 1, j, kept] = inverse
    return weights
