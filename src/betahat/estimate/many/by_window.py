"""The lane solver on windows, each summed from its own rows alone."""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise

import numpy as np
import polars as pl

from betahat.caching import cached_property
from betahat.design.layout import lay_out
from betahat.design.rows import Rows
from betahat.estimate.many.dense_design import DenseDesign, Eliminated
from betahat.estimate.many.estimates import Stack, blank
from betahat.estimate.many.windows import Windows
from betahat.frozen import frozen
from betahat.lanes.elimination import RANK, Systems, eliminate, solve
from betahat.lanes.sliding import window_products
from betahat.lanes.sums import Packed
from betahat.linalg.arrays import Indices, Mask, Vector
from betahat.linalg.columns import Column
from betahat.linalg.doubledouble import DoubleDouble, rounded
from betahat.linalg.threads import in_parallel, thread_count
from betahat.sources.labels import Levels, Values

_TRUSTED = 1e20  # the cancellation of squares that leaves ten digits. Going on costs a pass over each window
_SHARED = 1 << 14  # windows from which threads pay


@frozen
class WindowSystems:
    """One model's windows that give a result. Their bounds count its used rows, in the windows' order."""

    dense: DenseDesign
    rows: Rows
    windows: Windows
    indices: Indices
    """Where each used row comes in that order."""
    wanted: Indices
    starts: Indices
    ends: Indices

    @staticmethod
    def of(dense: DenseDesign, windows: Windows) -> "WindowSystems":
        """Take the used rows, and find each window's span among them."""
        rows, spans = dense.design.rows(windows.batch), windows.spans
        rows.sample.require_rows(dense.design.specification.weights)
        starts, ends, indices = spans.starts, spans.ends, spans.rows
        if windows.window.keys or rows.index is not None:
            used = np.isfinite(rows.spread(np.zeros(rows.size)))[spans.rows]
            before, indices = np.append(0, np.cumsum(used)), np.empty(len(windows), dtype=np.int64)
            indices[spans.rows] = before[:-1]
            starts, ends, indices = before[starts], before[ends], indices if rows.index is None else indices[rows.index]
        wanted = np.flatnonzero(windows.gives_result(ends - starts, spans.full))
        if dense.layout.levels and len(wanted):
            first = spans.earliest(wanted)
            inside = (indices >= starts[first]) & (indices < ends[first])
            levels = {
                name: _led_by(rows.factors[name][inside].used().levels, each)
                for name, each in dense.layout.levels.items()
            }
            dense = replace(dense, layout=lay_out(dense.design.specification, levels))
        return WindowSystems(dense, rows, windows, indices, wanted, starts[wanted], ends[wanted])

    @cached_property
    def _columns(self) -> list[Column | None]:
        return self.dense.values(self.rows)

    @cached_property
    def _last_rows(self) -> Indices:
        return self.windows.spans.rows[self.wanted]

    def _totals(self, values: Vector | Mask) -> Vector:
        """Return for each input row its window's sum of values that are all of modest size."""
        ordered, totals = np.zeros(len(self.indices) + 1), np.zeros(len(self.windows))
        ordered[self.indices + 1] = values
        running = np.cumsum(ordered)
        totals[self._last_rows] = running[self.ends] - running[self.starts]
        return totals

    def _sweep(self, visit: Callable[[slice, Systems], None]) -> None:
        """Visit every window that gives a result, a run of them at a time."""
        packed, shift = Packed.of(self._columns, self.rows.weights, self.indices), self.dense.columns.intercept

        def sweep(share: tuple[int, int]) -> None:
            starts, ends = self.starts[slice(*share)], self.ends[slice(*share)]
            for run, sums, origins in window_products(packed, starts, ends, shift) if len(starts) else ():
                systems = Systems(sums, origins if shift else origins[:0], (ends[run] - starts[run]) * 1.0)
                visit(slice(share[0] + run.start, share[0] + run.stop), systems)

        count = thread_count() if len(self.wanted) > _SHARED else 1
        list(in_parallel(sweep, pairwise(len(self.wanted) * k // count for k in range(count + 1))))

    def solve(self) -> Stack:
        """Return the results for each input row, and which of them the sums alone cannot vouch for."""
        dense, weights, doubtful = self.dense, self.rows.weights, np.zeros(len(self.wanted), dtype=np.bool_)
        table = blank(dense.columns.regressors, len(self.windows), self._last_rows)

        def visit(run: slice, systems: Systems) -> None:
            doubtful[run] = solve(dense.columns, systems, self._last_rows[run], table) > _TRUSTED

        self._sweep(visit)
        if dense.layout.references.any():  # in a collinearity, the chosen reference is to yield
            doubtful |= table[RANK, self._last_rows] < dense.columns.regressors
        step = 1 + self.rows.size // 10_000
        return Stack(
            dense.layout,
            dense.regressors,
            table,
            0.0 if weights is None or dense.columns.frequency else self._totals(np.log(weights)),
            np.array([1.0 if x is None else np.abs(rounded(x)[::step]).max() for x in self._columns]),
            [self._totals(inside) == 0 for inside in dense.at_references(self.rows)],
            self._last_rows[doubtful],
        )

    def forecasts(self) -> DoubleDouble:
        """Return each input row's prediction by the last window to end before it."""
        dense, spans = self.dense.for_new_rows, self.windows.spans
        new = dense.design.rows(self.windows.batch)
        # `targets` are the rows to predict, among the new ones, in the order of the windows that predict them.
        among_new = new.spread(np.where(dense.layout.has_levels_of(new), np.arange(new.size), np.nan))[spans.rows]
        windows = np.full(len(among_new) + 1, -1)
        windows[self.wanted] = np.arange(len(self.wanted))
        windows = windows[spans.previous()]
        able = (windows >= 0) & ~np.isnan(among_new)
        targets, windows, indices = among_new[able].astype(np.int64), windows[able], spans.rows[able]
        found = DoubleDouble.of(np.full(len(self.windows), np.nan))

        def visit(run: slice, systems: Systems) -> None:
            near = slice(*np.searchsorted(windows, [run.start, run.stop]))
            weights = dense.total_weights(systems.sums) / systems.rows
            solved = Eliminated(eliminate(dense.columns, systems), systems.origins, weights)
            found[indices[near]] = dense.predict(
                solved, (windows[near] - run.start).astype(np.int32), new, targets[near]
            )

        self._sweep(visit)
        return found


def _led_by(early: Levels, levels: Values) -> Values:
    """Put first, to be the reference, the first of the levels that the earliest window has."""
    assert isinstance(early, Values)
    first, ordered = early.take(early.order()[:1]).values, levels.take(levels.order()).values
    return Values(levels.values, pl.concat([first, ordered]).unique(maintain_order=True))
