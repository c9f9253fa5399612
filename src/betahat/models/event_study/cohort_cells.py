"""The cells of cohort and event time, as one column of labels that a view adds to a source.

All rows that have no coefficient share one label, the reference, so no cell is empty. Dropped rows have none.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from betahat.linalg.arrays import Codes, Indices
from betahat.models.event_study.comparisons import Comparisons
from betahat.models.event_study.timing import NEVER, Attendance, Timing
from betahat.sources.base import Batch, Reader, Request, Source
from betahat.sources.labels import Labels, Values
from betahat.sources.numbers import Kind
from betahat.sources.views import Extended, Mapped, SourceView

_BASELINE = "baseline"


@dataclass(frozen=True, eq=False)
class EventCells:
    """Adds the column to a batch. Level 0 is the baseline, and the others are in the order of cohort and time."""

    column: str
    timing: Timing
    levels: Values
    event_times: Indices
    """Of each level after the first."""
    grid: Codes
    """The level of each first treated period and period, or -1. The last row and column are for unknown labels."""
    grid_rows: Indices
    """For each of the cohorts' labels, then for a missing one, and last for an unknown one."""
    grid_columns: Indices
    """For each of the times' labels, and last for any other."""

    @staticmethod
    def of(column: str, timing: Timing, seen: Attendance, chosen: Comparisons) -> "EventCells":
        """Number the cells that have a coefficient."""
        used = chosen.is_cell | chosen.is_baseline
        starts, periods = np.unique(seen.starts[used]), np.unique(seen.periods[used])
        row, grid_column = _indices(starts, seen.starts), _indices(periods, seen.periods)
        grid = np.full((len(starts) + 1, len(periods) + 1), -1, dtype=np.int32)
        grid[row[used], grid_column[used]] = chosen.is_cell[used]
        rows, columns = np.nonzero(grid == 1)
        grid[rows, columns] = 1 + np.arange(len(rows))
        event_times, cohorts = periods[columns] - starts[rows], list(map(timing.cohort_name, starts))
        names = pl.Series([_BASELINE, *(f"{cohorts[k]} at {time}" for k, time in zip(rows, event_times, strict=True))])
        by_cohort = np.append(_indices(starts, np.append(timing.starts, NEVER)), -1)
        by_time = np.append(_indices(periods, timing.periods), -1)
        return EventCells(column, timing, Values(names, names), event_times, grid, by_cohort, by_time)

    @property
    def term(self) -> str:
        """The cells' dummies, as a formula writes them."""
        return f"i({self.column}, ref={_BASELINE!r})"

    def __call__(self, batch: Batch) -> Batch:
        labels = batch.remembered("cells", self, lambda: self._labels(batch))
        return Extended(batch.rows, batch.numbers, batch.labels | {self.column: labels}, batch)

    def _labels(self, batch: Batch) -> Labels:
        timing = self.timing
        rows = self.grid_rows.take(timing.cohort_indices(batch.labels[timing.cohort]))
        return Labels(
            self.grid[rows, self.grid_columns.take(batch.labels[timing.time].among(timing.times))], self.levels
        )


def _indices(known: Indices, values: Indices) -> Indices:
    """Return the index of each value among sorted ones, or -1."""
    return np.where(np.isin(values, known), np.searchsorted(known, values), -1)


class CellView(SourceView):
    """A source with the column of cells, and further notes."""

    def __init__(self, source: Source, cells: EventCells, notes: Sequence[str] = ()) -> None:
        super().__init__(source)
        self.cells, self._notes = cells, tuple(notes)
        self._keys = Request(labels=(cells.timing.cohort, cells.timing.time))
        source.kinds(self._keys.labels)

    def kind(self, name: str) -> Kind:
        return "category" if name == self.cells.column else self.source.kind(name)

    def time_zone(self, name: str) -> str | None:
        return None if name == self.cells.column else self.source.time_zone(name)

    @property
    def notes(self) -> tuple[str, ...]:
        return self.source.notes + self._notes

    def open(self, request: Request) -> Reader:
        own = request.without([self.cells.column])
        return self.source.open(request) if own == request else Mapped(self.source.open(own | self._keys), self.cells)
