"""A regression for each window, made of that window's rows alone."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from betahat.design.learning import learn
from betahat.design.rows import Design, Rows
from betahat.design.sample import infinite
from betahat.design.specification import Specification
from betahat.errors import FormulaError, LimitError
from betahat.estimate.many.estimates import Estimates, blank, unscale
from betahat.estimate.many.expansion import (
    Expansion,
    check_total_weights,
    exponents_for,
    factor_levels,
    identified,
    in_working_units,
    is_fixed,
    magnitudes,
)
from betahat.estimate.many.spans import Spans, Window, spans_of
from betahat.formula import spell
from betahat.lanes.elimination import Systems, eliminate, solve
from betahat.lanes.residuals import residualise
from betahat.lanes.sliding import window_maxima, window_products
from betahat.lanes.sums import Packed
from betahat.linalg.arrays import Indices, Mask, Matrix, Vector
from betahat.linalg.columns import Column
from betahat.linalg.doubledouble import DoubleDouble
from betahat.linalg.threads import in_parallel, thread_count
from betahat.sources.labels import Values
from betahat.sources.views import Held

MAX_RESULTS = 400_000_000
"""Rows times columns of the design. Each takes about 45 bytes."""

MAX_SCALES = 64
"""Distinct combinations of the columns' magnitudes, in steps of 1e77, among the windows. Each takes a sweep."""

_DISPLACED = 1e8  # an origin that makes squares this much larger costs more digits than can be spared
_SHARED = 1 << 14  # windows from which threads pay

Visit = Callable[[Indices, Systems, Indices | None], Vector]
"""Takes some windows, their systems and their columns' exponents, and returns each one's displacement."""


def check_transforms(specification: Specification) -> None:
    remedies = {"poly": "Add raw=True", "bs": "Give it knots, lower_bound and upper_bound, and no df"}
    for call in specification.transforms:
        if not is_fixed(call):
            remedy = remedies.get(call.function, "Use the column itself, or fixed numbers as in I((x - 10) / 2)")
            raise FormulaError(
                f"{spell(call)} learns from all the rows, so each window would depend on later ones. {remedy}."
            )


def check_results(rows: int, columns: int) -> None:
    if rows * columns > MAX_RESULTS:
        raise LimitError(
            f"{rows:,} rows or more, times {columns:,} columns, is past the limit of {MAX_RESULTS:,} for windows. "
            "Fit some units at a time, or use fewer terms."
        )


@dataclass(frozen=True, eq=False)
class Windows:
    """The windows that give a result. Their bounds count the used rows, in the order of `spans`."""

    expansion: Expansion
    rows: Rows
    spans: Spans
    places: Indices
    """Where each used row comes in that order."""
    wanted: Indices
    """The row of `spans` at which each window ends."""
    starts: Indices
    ends: Indices

    @staticmethod
    def of(specification: Specification, window: Window, held: Held) -> "Windows":
        design = learn(Design(specification), held)
        rows = design.rows(held.batch)
        rows.sample.require_rows(specification.weights)
        levels = factor_levels(specification, lambda _: rows, held)
        expansion = Expansion.of(design, levels)
        check_results(held.batch.rows, len(expansion.order))
        spans = spans_of(window, held.batch, specification.kinds[window.time] if window.time else None)
        starts, ends, places = spans.starts, spans.ends, spans.rows
        if window.keys or rows.index is not None:
            used = np.isfinite(rows.spread(np.zeros(rows.size)))[spans.rows]
            before, places = np.append(0, np.cumsum(used)), np.empty(held.batch.rows, dtype=np.int64)
            places[spans.rows] = before[:-1]
            starts, ends, places = before[starts], before[ends], places if rows.index is None else places[rows.index]
        wanted = np.flatnonzero(ends - starts >= window.min_rows if window.min_rows else spans.full & (ends > starts))

        if levels and len(wanted):
            first = spans.earliest(wanted)
            inside = (places >= starts[first]) & (places < ends[first])
            levels = {name: _led_by(rows.factors[name][inside].used().levels, each) for name, each in levels.items()}
            expansion = Expansion.of(design, levels)
        return Windows(expansion, rows, spans, places, wanted, starts[wanted], ends[wanted])

    @cached_property
    def _columns(self) -> list[Column | None]:
        return self.expansion.values(self.rows)

    def _ordered(self, values: Vector | Mask | float) -> Vector:
        ordered = np.empty(len(self.places))
        ordered[self.places] = values
        return ordered

    def _totals(self, values: Vector | Mask) -> Vector:
        """Return for each input row its window's sum of values that are all of modest size."""
        running, totals = np.append(0.0, np.cumsum(self._ordered(values))), np.zeros(self.rows.batch.rows)
        totals[self.spans.rows[self.wanted]] = running[self.ends] - running[self.starts]
        return totals

    def _scales(self) -> Iterator[tuple[Indices, Indices | None]]:
        """Yield the windows that share their columns' power-of-two scales, with the exponents, if any."""
        exponents = {}
        for j, column in enumerate(self._columns):
            sizes = np.asarray(magnitudes(column))
            if (largest := sizes.max()) == np.inf:
                raise infinite(self.expansion.layout.names[self.expansion.order[j]])
            if largest > 2.0**128 or (sizes.min() < 2.0**-128 and sizes[sizes > 0].min(initial=1.0) < 2.0**-128):
                exponents[j] = exponents_for(window_maxima(self._ordered(sizes), self.starts, self.ends))
        if not exponents:
            yield np.arange(len(self.wanted)), None
            return
        frame = pl.DataFrame({str(j): each for j, each in exponents.items()}).with_row_index()
        if (count := frame.drop("index").n_unique()) > MAX_SCALES:
            raise LimitError(
                f"The columns' sizes swing by more than 1e77 in {count:,} different ways between windows, and the "
                f"limit is {MAX_SCALES}. Mark placeholder values as missing, or take logarithms."
            )
        for key, part in frame.group_by(frame.columns[1:]):
            own = np.zeros(len(self._columns), dtype=np.int64)
            own[list(exponents)] = key
            yield part["index"].to_numpy().astype(np.int64), own

    def _sweep(self, visit: Visit) -> None:
        """Visit every window. One that a light row's outlying values displace is visited again, with no origin."""
        for chosen, exponents in self._scales() if len(self.wanted) else ():
            packed = Packed.of(in_working_units(self._columns, exponents), self.rows.weights, self.places)
            count = thread_count() if len(chosen) > _SHARED else 1
            shares = (chosen[a:b] for a, b in pairwise(len(chosen) * k // count for k in range(count + 1)))
            run = partial(self._visit, visit, packed, exponents)
            displaced = np.concatenate(list(in_parallel(partial(run, self.expansion.columns.intercept), shares)))
            if len(displaced):
                run(False, displaced)

    def _visit(self, visit: Visit, packed: Packed, exponents: Indices | None, shift: bool, chosen: Indices) -> Indices:
        starts, ends, displaced = self.starts[chosen], self.ends[chosen], []
        counts = (ends - starts).astype(np.float64)
        for run, sums, origins in window_products(packed, starts, ends, shift):
            check_total_weights(self.expansion.design.specification.weights, self.expansion.total_weights(sums))
            displacement = visit(chosen[run], Systems(sums, origins if shift else origins[:0], counts[run]), exponents)
            displaced.append(chosen[run][displacement > _DISPLACED])
        return np.concatenate(displaced)

    def estimates(self) -> Estimates:
        """Return a regression for each input row."""
        expansion, weights, places = self.expansion, self.rows.weights, self.spans.rows[self.wanted]
        table = blank(expansion.columns.regressors, self.rows.batch.rows, places)

        def visit(chosen: Indices, systems: Systems, exponents: Indices | None) -> Vector:
            checks = solve(expansion.columns, systems, places[chosen], table)
            if exponents is not None:
                unscale(table, places[chosen], exponents)
            return checks.displacement

        self._sweep(visit)
        log_weights = 0.0 if weights is None or expansion.columns.frequency else self._totals(np.log(weights))
        lacking = {name: self._totals(inside) == 0 for name, inside in expansion.at_references(self.rows).items()}
        return Estimates.of(expansion.layout, expansion.regressors, table, log_weights, lacking, self._size_of)

    def _size_of(self, j: int) -> float:
        return float(np.max(magnitudes(self._columns[j])))

    def forecasts(self) -> Matrix:
        """Return each input row's prediction by the last window to end before it, and the error of that."""
        batch, expansion, terms = self.rows.batch, self.expansion.for_new_rows, self.expansion.columns.regressors
        new = expansion.design.rows(batch)
        known = np.ones(new.size, dtype=np.bool_)
        for name, levels in expansion.layout.levels.items():
            known &= new.factors[name].among(levels) >= 0
        # `targets` are the rows to predict, among the new ones, in the order of the windows that predict them.
        among_new = new.spread(np.where(known, np.arange(new.size), np.nan))[self.spans.rows]
        windows = np.full(len(among_new) + 1, -1)
        windows[self.wanted] = np.arange(len(self.wanted))
        windows = windows[self.spans.previous()]
        able = (windows >= 0) & ~np.isnan(among_new)
        targets, windows = among_new[able].astype(np.int64), windows[able]
        values, predictions = expansion.values(new, targets), DoubleDouble.of(np.full(len(targets), np.nan))

        def visit(chosen: Indices, systems: Systems, exponents: Indices | None) -> Vector:
            near = np.arange(*np.searchsorted(windows, [chosen[0], chosen[-1] + 1]))
            codes = np.searchsorted(chosen, windows[near]).astype(np.int32)
            mine = chosen[codes] == windows[near]
            near, codes = near[mine], codes[mine]
            squares, origins = eliminate(expansion.columns, systems), systems.origins
            columns = [None if column is None else column[near] for column in values]
            left = residualise(
                squares, codes, in_working_units(columns, exponents, origins[codes] if len(origins) else None)
            )
            weights = expansion.total_weights(systems.sums) / systems.rows
            able = identified(squares.high.diagonal(0, 1, 2)[codes, :terms].T, left.high[:terms], weights[codes])
            predictions[near] = left[terms].scaled(0 if exponents is None else exponents[terms]) * np.where(
                able, -1.0, np.nan
            )
            return solve(expansion.columns, systems, chosen, np.empty((0, 0))).displacement

        self._sweep(visit)
        places = self.spans.rows[able]
        response = DoubleDouble.of(self._columns[terms]).each(self.rows.spread)  # type: ignore[arg-type]
        found = np.full((2, batch.rows), np.nan)
        found[:, places] = (predictions + expansion.offsets(new, targets)).high, (response[places] - predictions).high
        return found


def _led_by(early: Any, levels: Values) -> Values:
    """Put first, to be the reference, the first of the levels that the earliest window has."""
    first, ordered = early.take(early.order()[:1]).values, levels.take(levels.order()).values
    return Values(levels.values, pl.concat([first, ordered]).unique(maintain_order=True))
