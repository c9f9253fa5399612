"""Times as whole numbers of periods, so that "one period earlier" has a meaning."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime
from typing import Literal, TypeAlias

import numpy as np
import polars as pl

from betahat.errors import DataError
from betahat.linalg.arrays import Codes, Indices, Vector
from betahat.linalg.numbering import number
from betahat.sources.label_codes import unnamed
from betahat.sources.labels import Labels, Levels, Values
from betahat.sources.spelling import all_numbers, infinite_times

Unit: TypeAlias = Literal["year", "quarter", "month", "week", "day", "nanosecond", "number"]

_DATE_UNITS: tuple[Unit, ...] = ("year", "quarter", "month", "week", "day")
_DAY = 86_400 * 10**9  # nanoseconds
_LATEST = 2**63 // 1000  # microseconds
_STATA_WEEK = r"^(\d{4})w([1-9]|[1-4]\d|5[0-2])$"  # its years all have 52, where ISO's may have 53
_HELD = {False: "numbers", True: "durations"}
_TOLERANCE = 0.02  # of a step, in fractional times such as 2001.083 for a month


@dataclass(frozen=True, slots=True)
class Calendar:
    """A period is `step` of the `unit`."""

    unit: Unit
    step: int | float = 1

    def __str__(self) -> str:
        if self.unit == "number":
            return f"{self.step:g}"
        count, unit = (self.step / 1e9, "second") if self.unit == "nanosecond" else (self.step, self.unit)
        return f"{count:g} {unit}{'s' * (count != 1)}"


def periods_of(
    name: str, time: Labels, units: Codes | None = None, calendar: Calendar | None = None
) -> tuple[Indices, Calendar]:
    """Return the period of each of the time's levels, counted from 0, and the calendar that counts them.

    Every row must have a time and any unit, and every level a row. Without a `calendar`, dates are coarsened to
    the longest of year, quarter, month, week and day in which no unit has two rows, and the step is the greatest
    common divisor of the differences. Where that is a day or less, days on which nobody has a row are not counted.
    """
    values = _ordered(name, time.levels)
    if not len(values):
        return np.zeros(0, dtype=np.int64), calendar or Calendar("number")
    is_dated = values.dtype in (pl.Date, pl.Datetime)
    if calendar and calendar.unit not in ((*_DATE_UNITS, "nanosecond") if is_dated else (_finest(values),)):
        held = "numbers" if calendar.unit == "number" else "dates or times"
        raise DataError(f"{name!r} held {held} in the fit. Give it the same type here.")
    unit = calendar.unit if calendar else _coarsest(values, time.codes, units) if is_dated else _finest(values)
    distinct, first, indices = np.unique(_count(name, values, unit), return_index=True, return_inverse=True)
    differences = np.diff(distinct)
    if unit == "number" and distinct.dtype.kind == "i":
        _refuse_coded(name, distinct.astype(np.int64, copy=False))
    calendar = calendar or Calendar(unit, _step(differences))
    if calendar == Calendar("day"):
        differences = np.ones_like(differences)
    elif is_dated and unit == "nanosecond" and _DAY % calendar.step == 0:
        differences = differences - _empty_days(values.gather(first), differences, int(calendar.step))
    return np.append(0, np.cumsum(_in_steps(name, differences, calendar)))[indices], calendar


def _empty_days(times: pl.Series, differences: Indices | Vector, step: int) -> Indices:
    """Return the nanoseconds between consecutive times that lie in whole days of their own zone."""
    clock = times.cast(pl.Datetime("ns")) if times.dtype == pl.Date else times.dt.replace_time_zone(None)
    shown = clock.dt.epoch("ns").to_numpy()
    days = np.diff(shown // _DAY) - 1
    # Clocks change at weekends, which makes such a day an hour longer or shorter.
    return np.where(days > 0, days * _DAY + (differences - np.diff(shown)) // step * step, 0)


def times_of(name: str, time: Labels, units: Codes | None, coarsen: bool) -> Indices | Vector:
    """Return a number that orders each of the time's levels, with dates coarsened as in `periods_of`."""
    values = _ordered(name, time.levels, spaced=False)
    is_dated = coarsen and values.dtype in (pl.Date, pl.Datetime)
    return _count(name, values, _coarsest(values, time.codes, units) if is_dated else _finest(values))


def _finest(values: pl.Series) -> Unit:
    return "day" if values.dtype == pl.Date else "nanosecond" if values.dtype.is_temporal() else "number"


def _ordered(name: str, levels: Levels, spaced: bool = True) -> pl.Series:
    """Return the levels as numbers or times. Text spells those, or is a category in the order of time.

    If they need not be `spaced` as the times are, text that is all written alike with the year first will do too.
    """
    assert isinstance(levels, Values)
    values = unnamed(levels.values)
    if values.dtype in (pl.Date, pl.Datetime) and infinite_times(values).any():
        raise _infinite(name)
    if values.dtype != pl.String or not len(values):
        return values
    if (numbers := all_numbers(values)) is not None:
        return numbers
    if values.str.contains(_STATA_WEEK).all():
        years, weeks = (values.str.extract(_STATA_WEEK, k).cast(pl.Int64) for k in (1, 2))
        return 52 * (years - 1960) + weeks - 1
    if None not in (dates := [_first_day(text) for text in values.to_list()]):
        return pl.Series(dates, dtype=pl.Date)
    if values.str.contains(r"^\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d+)?)?$").all():
        with suppress(ValueError):
            return pl.Series(map(datetime.fromisoformat, values))
    shapes = values.str.replace_all("[0-9]", "0")
    if not spaced and shapes.n_unique() == 1 and shapes[0].startswith("0000"):
        return values.rank()
    if levels.declared is None or is_accidental(levels.declared):
        raise DataError(
            f"The periods in {name!r} are text, such as {values[0]!r}, whose order in time is not known. "
            "Make them dates, numbers or a category in the order of time (an alphabetical one is not trusted), "
            "or write them like 2025-01-31, 2025-01 or 2025Q1."
        )
    return pl.Series(Values(levels.declared).locate(levels))


def _first_day(text: str) -> date | None:
    """Read a period as pandas, Stata and ISO 8601 write one: 2025Q1, 2025m1, 2025-01, 2025-W05, 2025-01-31."""
    match = re.fullmatch(
        r"(\d{4})[-/_. ]?([QMWH]?)(\d\d?)(?:[-/_.](\d\d?)(?:/\d{4}-\d\d-\d\d)?)?", text.strip().upper()
    )
    if match is None:
        return None
    year, letter, count, day = int(match[1]), match[2], int(match[3]), int(match[4] or 1)
    try:
        if letter == "W":
            return date.fromisocalendar(year, count, day)
        return date(year, (count - 1) * {"Q": 3, "H": 6}.get(letter, 1) + 1, day)
    except ValueError:
        return None


def is_accidental(ordered: pl.Series) -> bool:
    """Whether a declared order may be just the alphabet's, as pandas makes it: Apr before Jan, and 10 before 2."""
    shapes = ordered.str.replace_all("[0-9]", "0")
    counted = shapes.n_unique() == 1 and shapes.str.count_matches("0+")[0] == 1  # such as Q1 to Q4
    return ordered.is_sorted() and not counted


def _coarsest(dates: pl.Series, codes: Codes, units: Codes | None) -> Unit:
    """Return the longest unit of time in which no unit of the panel has two rows, or else the shortest."""
    days = _dated(dates, "day")
    owners = np.zeros(len(codes), dtype=np.int64) if units is None else units.astype(np.int64)
    longest = int(np.bincount(owners).max())
    for unit in _DATE_UNITS:
        counts = _dated(dates, unit)
        periods, distinct = number(counts)
        if len(distinct) < longest:
            continue
        # Where no two times share a period, rows that do are true repeats, which are for the caller to name.
        if len(distinct) == len(dates) or len(number(owners * len(distinct) + periods[codes])[1]) == len(codes):
            return "day" if len(distinct) == len(dates) and _is_made_uneven(days, counts) else unit
    return "nanosecond" if dates.dtype == pl.Datetime else "day"


def _is_made_uneven(days: Indices, counts: Indices) -> bool:
    """Whether dates a fixed number of days apart, such as ten, would skip some of the longer periods."""
    fine, coarse = np.diff(np.sort(days)), np.diff(np.sort(counts))
    return len(fine) > 1 and 1 < fine.min() == np.gcd.reduce(fine) and np.ptp(coarse[fine == fine.min()]) > 0


def _count(name: str, values: pl.Series, unit: Unit) -> Indices | Vector:
    """Return each time as a count of the unit."""
    if unit == "nanosecond":
        exact = values.dt.epoch("ns") if values.dtype in (pl.Date, pl.Datetime) else values.cast(pl.Duration("ns"))
        return exact.to_physical().to_numpy()
    if unit == "number":
        numbers = values.cast(pl.Float64).to_numpy()
        if np.isinf(numbers).any():
            raise _infinite(name)
        is_whole = not (numbers % 1).any() and np.abs(numbers).max() < 2**62
        return values.cast(pl.Int64).to_numpy() if is_whole else numbers
    return _dated(values, unit)


def _dated(values: pl.Series, unit: Unit) -> Indices:
    """Count days, weeks, months, quarters or years since 1970, by the date in the column's own zone."""
    days = values.dt.date().to_physical().to_numpy().astype(np.int64)
    if unit in ("day", "week"):
        return days if unit == "day" else (days + 3) // 7  # from Monday; 1970 began on a Thursday
    months = days.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)
    return months // {"year": 12, "quarter": 3, "month": 1}[unit]


def _refuse_coded(name: str, times: Indices) -> None:
    """Refuse sorted times such as 202012, 20204 or 20201231, whose differences jump at the end of a year or month."""
    scale = 10 ** max(0, len(str(times[0])) - 4)
    years, within = np.divmod(times, scale)
    if scale == 10_000:
        years, within = np.divmod(times, 100)
    most = {10: 4, 100: 53, 10_000: 31}.get(scale, 0)
    if 1600 <= times[0] // scale <= times[-1] // scale < 2200 and within.min() >= 1 and within.max() <= most:
        steps = np.diff(years)
        if steps.any() and not steps.all():
            raise DataError(
                f"{name!r} has values such as {times[-1]}, which look like dates written as one number, so that their "
                "differences are not periods. Make them dates, or number the periods, as in 12 * year + month."
            )


def _step(differences: Indices | Vector) -> int | float:
    if not len(differences):
        return 1
    if differences.dtype.kind == "i":
        return int(np.gcd.reduce(differences))
    return float(differences[differences < 1.5 * differences.min()].mean())


def _in_steps(name: str, differences: Indices | Vector, calendar: Calendar) -> Indices:
    if differences.dtype.kind == "i" and isinstance(calendar.step, int):
        steps, uneven = differences // calendar.step, differences % calendar.step != 0
    else:
        steps = np.round(differences / calendar.step)
        uneven = (np.abs(differences / calendar.step - steps) > _TOLERANCE) | (steps < 1) | (steps > 2**40)
    if uneven.any():
        apart = Calendar(calendar.unit, differences[np.argmax(uneven)].item())
        raise DataError(
            f"Two values of {name!r} are {apart} apart, which is not a whole number of periods of {calendar}. "
            "Number the periods in a column of whole numbers, with the same step in all the data."
        )
    return steps.astype(np.int64)


def _infinite(name: str) -> DataError:
    return DataError(f"{name!r} has infinite values, which are in no period. Mark them as missing.")


def periods_from(name: str, starts: Levels, time_name: str, times: Levels) -> tuple[Indices, Indices, Calendar]:
    """Return the period in which each of `starts` takes effect, the period of each time, and their calendar.

    That is the first period at or after it, once dates are coarsened as the times are: 15 March is in March. It is
    -1 before all the times, and one more than the last after them.
    """
    periods, calendar = periods_of(time_name, times.as_labels())
    if not len(starts):
        return periods[:0], periods, calendar
    values = _ordered(time_name, times)
    counts, order = np.unique(_count(time_name, values, calendar.unit), return_index=True)
    own = _count(name, _typed_like(name, starts, time_name, times), calendar.unit)
    slack = _TOLERANCE * calendar.step * isinstance(calendar.step, float)
    following = np.searchsorted(counts, own - slack)
    within, ladder = np.minimum(following, len(counts) - 1), periods[order]
    # A start in a gap lies some periods before the next time, and after the previous one.
    early = np.minimum((counts[within] - own + slack) // calendar.step, np.diff(ladder, prepend=-2)[within] - 1)
    return np.where(following < len(counts), ladder[within] - early, ladder[-1] + 1).astype(np.int64), periods, calendar


def _typed_like(name: str, levels: Levels, time_name: str, times: Levels) -> pl.Series:
    """Return other levels as `_ordered` does the times, in the same zone."""
    assert isinstance(times, Values)
    values = _ordered(time_name, times)
    ranks = None if times.declared is None else Values(times.declared)
    if ranks is not None and values.equals(pl.Series(ranks.locate(times))):  # only its categories order the time
        if (own := pl.Series(ranks.locate(levels))).min() == -1:
            stray = levels.shown()[0].filter(own < 0)[0]
            raise DataError(f"{name!r} has {stray!r}, which is no category of {time_name!r}. Use those, or no value.")
        return own
    own = _ordered(name, levels)
    held = ["dates" if x.dtype in (pl.Date, pl.Datetime) else _HELD[x.dtype.is_temporal()] for x in (own, values)]
    if held[0] != held[1]:
        raise DataError(f"{name!r} holds {held[0]}, but {time_name!r} holds {held[1]}. Give them the same type.")
    if values.dtype != pl.Datetime:
        return own
    zone = getattr(values.dtype, "time_zone", None)
    if not getattr(own.dtype, "time_zone", None):
        own = own.cast(pl.Datetime("us")).dt.replace_time_zone(zone, ambiguous="earliest")
    own = own.dt.convert_time_zone(zone) if zone else own.dt.replace_time_zone(None)
    # The year 9999, which stands for never, would overflow a count of nanoseconds.
    return own.dt.cast_time_unit("us").to_physical().clip(-_LATEST, _LATEST).cast(pl.Datetime("us", zone))
