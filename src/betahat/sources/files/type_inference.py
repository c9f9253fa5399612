"""Choosing the reading that suits a column, from counts of the values that each one fits."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace

import polars as pl

from betahat.messages import Message, joined
from betahat.sources.files.options import File, file_option
from betahat.sources.files.text_types import Boolean, Clock, Codes, Date, NumberText, Reading, blanked
from betahat.sources.label_codes import unnamed

WHOLE, POINT, COMMA = NumberText(None), NumberText("."), NumberText(",")
_ORDERS = ("dmy", "mdy", "ymd")
_PLAINLY_POINT = r"\.(\d?\d?|\d{4,})$|^-?0\."
_AMOUNT = r"^[-+−(]*\p{Sc}? ?[-−]?\d[\d.,'’\s]*(\p{Sc}|%|\)|-)?$"  # $1,200, 12 %, (5), 5-
_MEASURE = r"^[-+−]?\d[\d.,]*\s[^\d\s]{1,6}$"  # 12.5 kg
_OTHER_TIME = r"(^|[ T])\d\d?(:[0-5]\d){2}([^:]|$)|\d\.\d\d\.\d\d(\.\d+)? [AP]M"  # in a layout that is not read
_MANY = 20  # a few measures, such as "36 months" and "60 months", are a factor's levels


@dataclass(frozen=True)
class Evidence:
    """Counts of some values, of those that each reading fits, and of those that look like numbers."""

    values: int = 0
    fits: Counter[Reading] = field(default_factory=Counter)
    numeric: int = 0
    twofold: str | None = None  # a value that two readings read differently
    short_year: str | None = None
    far_year: str | None = None  # one of those that is as likely a birth as a maturity
    pair: str | None = None  # such as 12:30, which may be hours and minutes, minutes and seconds, or a ratio
    past_midnight: bool = False  # some pair is above 24:00
    two_digits: bool = False  # some pair starts as 09:30 or 14:05 does

    def __add__(self, other: "Evidence") -> "Evidence":
        counts = self.values + other.values, self.fits + other.fits, self.numeric + other.numeric
        examples = (getattr(self, each.name) or getattr(other, each.name) for each in fields(self)[len(counts) :])
        return Evidence(*counts, *examples)


@dataclass(frozen=True)
class Verdict:
    """A column's reading. It is `clean` if every value seen fits it, and `settled` if all have been seen."""

    reading: Reading
    clean: bool = True
    settled: bool = False
    tied: bool = False  # another reading fits as well
    doubt: str | None = None  # why the values cannot be trusted without an option
    note: str | None = None


def gather(text: pl.Series) -> Evidence:
    """Count what fits tidy text."""
    text = text.drop_nulls() if text.has_nulls() else text
    size = len(text)
    if not WHOLE.parse(text).has_nulls():
        return Evidence(size, Counter(dict.fromkeys((WHOLE, POINT, COMMA), size)), size)
    if not text.cast(pl.Float64, strict=False).has_nulls() and _has_plain_point(text):
        return Evidence(size, Counter({POINT: size}), size)
    if not text.str.contains(r"\d|^(?i:[+-]?inf)").any():
        return Evidence(size, Counter({reading: reading.parse(text).count() for reading in (Boolean(), Codes())}))
    parsed: dict[Reading, pl.Series] = {reading: reading.parse(text) for reading in (POINT, COMMA)}
    rivals = [(parsed[POINT], parsed[COMMA])]
    numeric, short_years = parsed[POINT].is_not_null() | parsed[COMMA].is_not_null(), text.clear()
    if not numeric.all():
        dated = text.str.contains(Date.SHAPE)
        numeric |= text.str.contains(_AMOUNT) & ~text.str.contains(r"\.\d{1,2}\.")
        if text.n_unique() > _MANY:
            numeric |= text.str.contains(f"{_MEASURE}|{_OTHER_TIME}")
        numeric &= ~dated
        if dated.any():
            days = text.str.extract(Date.SHAPE).drop_nulls()
            short_years = days.filter(~days.str.contains(r"\d{4}"))
            parsed |= _as_dates(text, days)
            first, second, third = (parsed[Date(order, True)] for order in _ORDERS)
            rivals += [(first, second), (first, third), (second, third)]
    differing = pl.concat([text.filter(one != other) for one, other in rivals])
    fits = Counter({reading: values.count() for reading, values in parsed.items()})
    examples = differing, short_years, short_years.filter(short_years.str.contains(r"[4-6]\d"))
    twofold, short_year, far_year = (next(iter(each), None) for each in examples)
    return _with_clocks(Evidence(size, fits, int(numeric.sum()), twofold, short_year, far_year), text)


def _with_clocks(evidence: Evidence, text: pl.Series) -> Evidence:
    if (times := text.filter(text.str.contains(r"^-?(\d+( days?,? \+?\d+)?:\d\d|P(\d+D)?T\d)"))).is_empty():
        return evidence
    pairs = times.filter(times.str.contains(r"^\d+:[0-5]\d$"))
    return replace(
        evidence,
        fits=evidence.fits + Counter({Clock(): Clock().parse(times).count()}),
        pair=next(iter(pairs), None),
        past_midnight=not pairs.str.contains(r"^([01]?\d|2[0-3]):|^24:00").all(),
        two_digits=pairs.str.contains(r"^\d\d").any(),
    )


def _has_plain_point(text: pl.Series) -> bool:
    return bool(re.search(_PLAINLY_POINT, text[0]) or text.str.contains(_PLAINLY_POINT).any())


def _as_dates(text: pl.Series, days: pl.Series) -> dict[Reading, pl.Series]:
    is_timed = text.str.contains(":")
    has_order = days.str.contains(r"^\d\d?\D\d").any()
    parsed: dict[Reading, pl.Series] = {}
    values = None
    for order in (None, *_ORDERS):
        if values is None or has_order:
            values = Date(order, bool(is_timed.any())).parse(text)
        parsed |= {Date(order, True): values, Date(order, False): blanked(values, is_timed)}
    return parsed


def decisive_marks(head: pl.DataFrame) -> set[str]:
    """Return the decimal marks of those columns whose numbers can be read in one way only."""
    marks = set()
    for column in (unnamed(each).str.strip_chars() for each in head[:200].iter_columns() if each.dtype == pl.String):
        point, comma = POINT.parse(column).count(), COMMA.parse(column).count()
        if point != comma and 2 * max(point, comma) > column.count():
            marks.add("." if point > comma else ",")
    return marks


def judge(evidence: Evidence, options: File, usual: str, marks: Callable[[], set[str]]) -> Verdict:
    """Choose a reading. `usual` is the decimal mark of such files, and `marks` those that this one shows."""
    size, fits = evidence.values, evidence.fits
    for reading in (WHOLE, Boolean(), Codes()):
        if fits[reading] == size:
            return Verdict(reading)
    orders = (options.date_order,) if options.date_order else (None, *_ORDERS)
    dates = [Date(order, timed) for timed in (False, True) for order in orders]
    if 2 * max(fits[reading] for reading in (Date(order, True) for order in _ORDERS)) > size:
        return _date_verdict(evidence, dates)
    if 2 * fits[Clock()] > size:
        return _clock_verdict(evidence)
    if 2 * evidence.numeric <= size:
        return Verdict(Reading())
    best = NumberText(options.decimal) if options.decimal else max(POINT, COMMA, key=fits.__getitem__)
    verdict = Verdict(best, clean=fits[best] == size)
    if options.decimal or not verdict.clean or fits[POINT] != fits[COMMA]:
        return verdict
    if evidence.twofold is None:
        return replace(verdict, tied=True)
    value, shown = evidence.twofold, marks()
    if "." in value and "," not in shown and (usual == "." or shown):
        return verdict
    if shown == {usual}:
        meaning = NumberText(usual).parse(pl.Series([value]))[0]
        return Verdict(NumberText(usual), note=f"{value} is read as {meaning:g}, by the decimal mark of other columns")
    doubt = Message(
        f"its numbers, such as {value!r}, can be read with a decimal point or a decimal comma. Say which: ",
        joined([file_option(decimal=mark) for mark in ".,"], " or "),
    )
    return replace(verdict, tied=True, doubt=doubt)


def _clock_verdict(evidence: Evidence) -> Verdict:
    verdict = Verdict(Clock(), clean=evidence.fits[Clock()] == evidence.values, tied=evidence.pair is not None)
    if evidence.pair is None:
        return verdict
    if evidence.two_digits and not evidence.past_midnight:
        return replace(verdict, note=f"{evidence.pair} is read as a time of day, in seconds since midnight")
    doubt = (
        f"its values, such as {evidence.pair!r}, may be times in hours and minutes, or in minutes and seconds. "
        "Save them as hours:minutes:seconds, or put the column in C() if they are labels"
    )
    return replace(verdict, doubt=doubt)


def _date_verdict(evidence: Evidence, dates: list[Date]) -> Verdict:
    best = max(dates, key=evidence.fits.__getitem__)
    count = evidence.fits[best]
    orders = [date.order for date in dates if date.timed == best.timed and evidence.fits[date] == count]
    doubt: str | None = None
    note = None
    tied = best.order is not None and len(orders) > 1
    if tied and evidence.twofold is not None:
        choices = joined([file_option(date_order=order) for order in orders], " or ")
        doubt = f"its dates, such as {evidence.twofold!r}, can be read in more than one order. Say which: " + choices
    if evidence.short_year is not None:
        tied, note = True, f"two-digit years, as in {evidence.short_year}, are read as 1970 to 2039"
    if evidence.far_year is not None:
        doubt = f"its dates, such as {evidence.far_year!r}, could be in either century. Save the years with four digits"
    return Verdict(best, clean=count == evidence.values, tied=tied, doubt=doubt, note=note)
