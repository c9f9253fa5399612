"""When each cohort is treated, and in which periods it has rows. One pass over the sample finds out."""

import re
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from betahat.design.periods import Calendar, periods_from
from betahat.design.rows import Design
from betahat.design.sample import SampleCounts
from betahat.linalg.arrays import Indices, Vector
from betahat.sources.base import Batch, Reader, Sums
from betahat.sources.label_codes import unnamed
from betahat.sources.labels import Combinations, Labels, Levels, combine
from betahat.sources.level_sums import LevelSums
from betahat.sources.spelling import as_numbers, as_text

NEVER = 2**62
"""The period of treatment of those who are never treated: later than any other."""


@dataclass(frozen=True, eq=False)
class Timing:
    """The period of each label of the columns `cohort` and `time`."""

    cohort: str
    time: str
    cohorts: Levels
    starts: Indices
    """For each of `cohorts`, its first treated period."""
    times: Levels
    periods: Indices
    calendar: Calendar

    def cohort_indices(self, labels: Labels) -> Indices:
        """Return each row's index in `cohorts`: -1 for an unknown label, and one past the last for a missing one."""
        return np.append(self.cohorts.locate(labels.levels), len(self.cohorts)).take(labels.codes)

    def starts_of(self, labels: Labels) -> Indices:
        """Return the first treated period of each row of the sample."""
        return np.append(self.starts, NEVER).take(self.cohort_indices(labels))

    def periods_of(self, labels: Labels) -> Indices:
        """Return the period of each row of the sample."""
        return self.periods.take(labels.among(self.times))

    def cohort_name(self, start: int) -> str:
        """Return the earliest label of the cohort that is first treated in a period."""
        if start == NEVER:
            return "never"
        own = self.cohorts.take(np.flatnonzero(self.starts == start))
        name = as_text(unnamed(own.shown()[0]))[int(own.order()[0])]
        return re.sub(r" 00:00:00(\.0+)?$|(?<=:\d\d)\.0+\b", "", name)  # pandas holds dates as datetimes


@dataclass(frozen=True, eq=False)
class Attendance:
    """The number of `rows` that the sample has in each pair of a first treated period and a period."""

    starts: Indices
    periods: Indices
    rows: Indices


def read_timing(design: Design, reader: Reader, cohort: str, time: str) -> tuple[Timing, Attendance, SampleCounts]:
    """As with lags, the periods are counted in all rows: `where` cannot turn a cohort of 0 into one never treated."""
    sample, all_times, dated, undated = reader.reduce(partial(_count_rows, design, cohort, time))
    sample.require_rows(design.specification.weights)
    assert isinstance(dated.levels, Combinations)
    cohorts, times = dated.levels.parts[0].used(), all_times.levels

    codes = _as_numbers(cohorts.levels)
    is_never = (codes == np.inf) | ((codes == 0) & (0 not in _as_numbers(times)))
    finite = np.flatnonzero(~is_never & (codes != -np.inf))
    starts = np.where(is_never, NEVER, -1)
    starts[finite], periods, calendar = periods_from(cohort, cohorts.levels.take(finite), time, times)

    seen = np.append(dated.levels.parts[1].among(times), times.locate(undated.levels))
    starts[starts > periods[seen].max()] = NEVER
    rows = np.append(dated.sums.high, undated.sums.high).astype(np.int64)
    found = Attendance(np.append(starts[cohorts.codes], np.full(len(undated.levels), NEVER)), periods[seen], rows)
    return Timing(cohort, time, cohorts.levels, starts, times, periods, calendar), found, sample


def _as_numbers(levels: Levels) -> Vector:
    """Return the labels that are numbers or infinite dates as numbers, and the others as NaN."""
    return as_numbers(as_text(unnamed(levels.columns()[0]))).cast(pl.Float64).to_numpy()


def _count_rows(design: Design, cohort: str, time: str, batch: Batch) -> Sums:
    """Count all rows by time; and those of the sample by cohort and time, or by time if they have no cohort."""
    rows, everywhere = design.rows(batch), batch.labels[time]
    cohorts, times = rows.labels(cohort), rows.labels(time)
    has_cohort = cohorts.codes >= 0
    groups = everywhere[everywhere.codes >= 0], combine([cohorts[has_cohort], times[has_cohort]]), times[~has_cohort]
    return Sums((rows.sample, *map(LevelSums.counts, groups)))
