"""Which rows each window holds: a count of rows, a duration, or all so far, within each unit of a panel."""

import re
from dataclasses import dataclass
from datetime import timedelta
from numbers import Integral

import numpy as np
import polars as pl

from betahat.errors import DataError, OptionError
from betahat.estimate.many.partition import by_code, groups_of, key_column, ranks
from betahat.frozen import frozen
from betahat.linalg.arrays import Codes, Indices, Mask
from betahat.messages import keyword, option
from betahat.sources.base import Batch
from betahat.sources.labels import Labels
from betahat.sources.numbers import LABEL_KINDS, Kind

_DURATION = re.compile(r"(\d{1,15}(ns|us|ms|s|mo|m|h|d|w|q|y))+|\d{1,15}i")


@dataclass(frozen=True, slots=True)
class Window:
    """With neither a count nor a duration, the window expands."""

    count: int | None
    duration: str | None
    by: tuple[str, ...]
    time: str | None
    min_rows: int | None

    @staticmethod
    def of(window: object, by: tuple[str, ...], time: str | None, min_rows: object) -> "Window":
        """Read the public options."""
        if isinstance(window, timedelta) and window > timedelta(0):
            window = f"{window.days}d{window.seconds}s{window.microseconds}us{getattr(window, 'nanoseconds', 0)}ns"
            window = re.sub(r"(?<!\d)0[a-z]+", "", window)
        if isinstance(window, str) and re.fullmatch(r"\d+[DW]", window):  # as pandas spells days and weeks
            window = window.lower()
        count, least = _whole(window), _whole(min_rows)
        lasts = isinstance(window, str) and _DURATION.fullmatch(window) and re.search("[1-9]", window)
        if not count and not lasts and not (isinstance(window, str) and window == "expanding"):
            raise OptionError(
                f"window must be a positive count of rows, a duration such as '90d', or 'expanding', not {window!r}. "
                "A duration's units are ns, us, ms, s, m, h, d, w, mo, q and y, or i for whole numbers such as years."
            )
        if time is not None and (not isinstance(time, str) or time in by):
            raise OptionError("time must be the name of one column, and not one of by.")
        if lasts and time is None:
            raise OptionError(
                option("window", window), " is a duration, so it needs ", keyword("time"), ": name the column of dates."
            )
        if min_rows is not None and (not least or (count and least > count)):
            most = f" up to the window's {count:,}" if count else ""
            raise OptionError(keyword("min_rows"), f" must be a positive whole number{most}, not {min_rows!r}.")
        return Window(count, str(window) if lasts else None, by, time, least)

    @property
    def keys(self) -> tuple[str, ...]:
        """The columns that place a row among the windows."""
        return self.by if self.time is None else (*self.by, self.time)

    def check_time(self, kind: Kind) -> None:
        """Refuse times of a kind that has no sure order."""
        if kind in LABEL_KINDS:
            raise DataError(
                f"The times in {self.time!r} are text, whose order need not be theirs. Make them dates or numbers."
            )

    def __str__(self) -> str:
        length = f"{self.count:,} rows" if self.count else self.duration or "expanding"
        return length + (f", along {self.time}" if self.time else "")


def _whole(value: object) -> int | None:
    return min(int(value), 2**62) if isinstance(value, Integral) and not isinstance(value, bool) and value > 0 else None  # type: ignore[operator]


@frozen
class Spans:
    """The rows that have all the keys, ordered by unit and time. Every array has an entry for each, in that order."""

    rows: Indices
    """Its position in the input."""
    starts: Indices
    ends: Indices
    """The window that ends at it is from `starts` up to `ends`."""
    full: Mask
    firsts: Indices
    """Where its unit starts."""
    periods: Codes | None
    """The rank of its time."""
    ties_together: bool

    @property
    def has_ties(self) -> bool:
        """Whether two rows of a unit share a time."""
        return self.periods is not None and bool(((np.diff(self.periods) == 0) & (np.diff(self.firsts) == 0)).any())

    def previous(self) -> Indices:
        """Return for each row the one whose window is the last to end before it, or -1."""
        before = np.searchsorted(self.ends, self.ends) - 1 if self.ties_together else np.arange(len(self.rows)) - 1
        return np.where(before >= self.firsts, before, -1)

    def earliest(self, chosen: Indices) -> int:
        """Return which of some rows comes first in time, and then in the input."""
        if self.periods is not None:
            chosen = chosen[self.periods[chosen] == self.periods[chosen].min()]
        return int(chosen[np.argmin(self.rows[chosen])])


def spans_of(window: Window, batch: Batch, time_kind: Kind | None, selected: Mask | None) -> Spans:
    """Lay the windows over a batch's rows, or over those that are `selected`."""
    rows = np.arange(batch.rows) if selected is None else np.flatnonzero(selected)
    firsts = np.zeros(batch.rows, dtype=np.int64)
    periods = None
    if window.time is not None:
        times = batch.labels[window.time]
        periods = np.append(ranks(times.levels), np.int32(-1))[times.codes]
        rows = rows[by_code(periods[rows], len(times.levels))[0]]
    if window.by:
        units = groups_of(batch, window.by)
        order, ends = by_code(units.codes[rows], len(units.levels))
        rows, sizes = rows[order], np.diff(ends, prepend=0)
        firsts = np.repeat(ends - sizes, sizes)
    firsts, ends, periods = firsts[: len(rows)], np.arange(1, len(rows) + 1), None if periods is None else periods[rows]
    if window.count:
        starts = ends - window.count
        return Spans(rows, np.maximum(starts, firsts), ends, starts >= firsts, firsts, periods, False)
    starts, full = firsts, np.ones(len(rows), dtype=np.bool_)
    if periods is not None and time_kind is not None:
        unit = firsts * len(times.levels)
        ends = np.searchsorted(unit + periods, unit + periods, "right")
        if window.duration:
            earliest = _earliest_periods(window, times, time_kind, unit, periods)[periods]
            starts = np.searchsorted(unit + periods, unit + earliest)
            full = starts > firsts
    return Spans(rows, starts, ends, full, firsts, periods, periods is not None)


def _earliest_periods(window: Window, times: Labels, kind: Kind, units: Indices, periods: Codes) -> Indices:
    """Return for each distinct time, in order, the rank of the first that is less than the duration before it."""
    order = np.argsort(ranks(times.levels)).astype(np.int32)
    values, duration = key_column(Labels(order, times.levels), kind), str(window.duration)
    whole = values.dtype.is_integer() or (values.dtype.is_float() and (values == values.floor()).all())
    if not (whole if duration.endswith("i") else kind in ("date", "datetime")):
        remedy = "a count of rows"
        remedy += ", or a span such as '5i'" if whole else ", or a duration such as '90d'" * values.dtype.is_temporal()
        raise DataError(
            option("window", duration), f" does not suit {window.time!r}, which holds {kind} values. Use {remedy}."
        )
    try:
        if whole:
            values = values.cast(pl.Int64)
            bounds = values - int(duration[:-1])
        else:
            # In units coarser than the duration's, the bounds would be rounded.
            is_fine = "ns" in duration or getattr(values.dtype, "time_unit", None) == "ns"
            values = values.cast(pl.Datetime("ns" if is_fine else "us", getattr(values.dtype, "time_zone", None)))
            bounds = values.dt.offset_by(f"-{duration}")
            if re.fullmatch(r"(\d+(mo|q|y))+", duration):
                values, bounds = _by_months(values, bounds, units, periods)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise DataError(
            f"Cannot go back {duration} from every time in {window.time!r} ({str(error).splitlines()[0]}). "
            "Use a shorter window, or convert the times to UTC."
        ) from error
    # Months of unequal length can put a later time's bound before an earlier one's.
    return np.maximum.accumulate(values.search_sorted(bounds, "right").to_numpy().astype(np.int64))


def _by_months(times: pl.Series, bounds: pl.Series, units: Indices, periods: Codes) -> tuple[pl.Series, pl.Series]:
    """Count whole months if no unit has two times in one. Otherwise, from a month's end go back to a month's end."""
    months = times.dt.truncate("1mo")
    same_month = np.diff(months.to_physical().to_numpy()[periods]) == 0
    if not (same_month & (np.diff(periods) != 0) & (np.diff(units) == 0)).any():
        return months, bounds.dt.truncate("1mo")
    return times, bounds.dt.month_end().zip_with(times.dt.month_end() == times, bounds)
