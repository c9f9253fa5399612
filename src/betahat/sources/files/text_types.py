"""The ways in which a column of text can be read: as numbers, dates, times, Booleans or labels."""

import math
from dataclasses import dataclass
from string import ascii_lowercase
from typing import ClassVar

import polars as pl

from betahat.sources.label_codes import unnamed
from betahat.sources.numbers import Kind

MISSING = (
    *("", "NA", "N/A", "n/a", "N/a", "n.a.", "N.A.", "<NA>", "NaN", "nan", "NAN", "NaT", "NULL", "null", "\\N"),
    *(".", *(f".{letter}" for letter in ascii_lowercase)),
    *("#N/A", "#DIV/0!", "#VALUE!", "#NULL!", "#NUM!", "#REF!", "#NAME?", "__HIVE_DEFAULT_PARTITION__"),
)
_MONTHS = [
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
]
EXACT_LIMIT = 2.0**53
PADDED = r"^([+-]?\d*\.\d*[1-9])0+$"


def tidy(text: pl.Series, missing: tuple[str, ...], keep_na: bool = False) -> pl.Series:
    """Return text without padding, with accents composed, and with null for each spelling of missing."""
    text = unnamed(text).str.strip_chars_end("\0").str.strip_chars()
    if text.str.len_bytes().sum() != text.str.len_chars().sum():
        text = text.str.normalize("NFC")
    is_missing = text.is_in([*(each for each in MISSING if not (keep_na and each == "NA")), *missing])
    if codes := missing_codes(missing):  # -999 is also spelled -999.00
        is_missing |= text.cast(pl.Float64, strict=False).is_in(codes).fill_null(False)
    return text.set(is_missing, None) if is_missing.any() else text


def are_bare_numbers(text: pl.Series) -> bool:
    """Tell, much sooner than `tidy` would, whether text is all numbers as it stands."""
    numbers = text.cast(pl.Float64, strict=False)
    return numbers.null_count() == text.null_count() and not math.isnan(numbers.sum())


def blanked(values: pl.Series, mask: pl.Series) -> pl.Series:
    """Return values of any type with null where the mask is true."""
    return pl.select(pl.when(~mask).then(values)).to_series()


def unpadded(labels: pl.Series) -> pl.Series:
    """Return 2.50 as 2.5."""
    return labels.str.replace(PADDED, "${1}")


def missing_codes(missing: tuple[str, ...]) -> list[float]:
    """Return the spellings of missing that are numbers."""
    return pl.Series(missing, dtype=pl.String).cast(pl.Float64, strict=False).drop_nulls().to_list() if missing else []


@dataclass(frozen=True)
class Reading:
    """Text as labels. Other readings derive from this one."""

    @property
    def kind(self) -> Kind:
        """The kind of the values that `parse` gives."""
        return "text"

    def parse(self, text: pl.Series) -> pl.Series:
        """Return the values of tidy text, with null for each that does not fit."""
        return text

    def labels(self, text: pl.Series) -> pl.Series:
        """As `parse`, for a column that names groups."""
        return self.parse(text)

    def extends(self, other: "Reading") -> bool:
        """Tell whether whatever the other reads, this one reads alike."""
        return self == other


@dataclass(frozen=True)
class Codes(Reading):
    """Codes of countries or of sales regions, among which NA is one: Namibia, or North America."""

    def parse(self, text: pl.Series) -> pl.Series:
        return _only(text, "^([A-Z]{2}|EMEA|APAC|APJ|ANZ|LATAM|MEA|MENA|ROW)$")


@dataclass(frozen=True)
class Boolean(Reading):
    """True and false, in any letter case."""

    @property
    def kind(self) -> Kind:
        return "boolean"

    def parse(self, text: pl.Series) -> pl.Series:
        return _only(text, "^(?i:true|false)$").str.len_bytes() == len("true")


@dataclass(frozen=True)
class NumberText(Reading):
    """Numbers with that decimal mark. With none they are whole, which leaves the mark open."""

    decimal: str | None

    @property
    def kind(self) -> Kind:
        return "float" if self.decimal else "integer"

    def extends(self, other: Reading) -> bool:
        return other in (self, NumberText(None))

    def parse(self, text: pl.Series) -> pl.Series:
        if self.decimal is None:
            return text.cast(pl.Int128, strict=False)
        plain = self._plain(text)
        values = plain.cast(pl.Float64, strict=False)
        if (values.abs() >= EXACT_LIMIT).any():
            whole = plain.str.replace(r"\.0*$", "").cast(pl.Int128, strict=False)
            return whole if whole.null_count() == values.null_count() else values
        return values

    def labels(self, text: pl.Series) -> pl.Series:
        """Return text, so that 007 is not 7, but 7 for 7.0 and 100000 for R's 1e+05, and no thousands marks."""
        if self.decimal:
            plain = self._plain(text)
            text = plain.zip_with(plain.cast(pl.Float64, strict=False).is_not_null(), text)
        if (is_short := text.str.contains(r"^-?\d(\.\d+)?e\+(0\d|1[0-4])$")).any():
            text = text.cast(pl.Float64, strict=False).cast(pl.String).zip_with(is_short, text)
        return text.str.replace(r"^([+-]?\d+)\.0*$", "${1}")

    def _plain(self, text: pl.Series) -> pl.Series:
        if self.decimal == "." and text.cast(pl.Float64, strict=False).null_count() == text.null_count():
            return text
        text = text.str.replace("−", "-", literal=True)
        marks = f"[{',' if self.decimal == '.' else '.'} '’\u00a0\u202f\u2009]"
        if text.str.contains(marks).any():
            lakhs = r"(,\d\d)*" if self.decimal == "." else ""
            grouped = rf"^[+-]?[1-9]\d{{0,2}}{lakhs}({marks}\d{{3}})+([{self.decimal}]\d*)?$"
            text = _only(text, f"{grouped}|^[^{marks}]*$").str.replace_all(marks, "")
        return text.str.replace(",", ".", literal=True)


@dataclass(frozen=True)
class Date(Reading):
    """Dates, or dates with times. `order` is that of 01/02/2025; 2025-02-01 and 1 Feb 2025 need none."""

    order: str | None
    timed: bool

    # After any weekday: the day, the time, and the zone.
    SHAPE: ClassVar[str] = (
        r"^(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,? )?"
        r"(\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|\d{1,2}[-/. ]*[A-Za-z]{3,9}[-/., ]*\d{2,4}"
        r"|[A-Za-z]{3,9}\.? \d{1,2},? \d{4})"
        r"(?:(?:T|,? +|:)(\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AaPp][Mm])?) ?(Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)?)?$"
    )

    @property
    def kind(self) -> Kind:
        return "datetime" if self.timed else "date"

    def extends(self, other: Reading) -> bool:
        return other in (self, Date(None, self.timed))

    def parse(self, text: pl.Series) -> pl.Series:
        distinct = text.drop_nulls().unique()
        parts = distinct.str.extract_groups(self.SHAPE).struct.rename_fields(["day", "time", "zone"]).struct.unnest()
        days = parts["day"].drop_nulls().unique()
        dates = parts["day"].replace_strict(days, _days(days, self.order), default=None, return_dtype=pl.Date)
        values = _moments(parts.with_columns(day=dates)) if self.timed else blanked(dates, parts["time"].is_not_null())
        return text.replace_strict(distinct, values, default=None, return_dtype=values.dtype).cast(values.dtype)


@dataclass(frozen=True)
class Clock(Reading):
    """Times of day and durations: 15:04, 3:04 PM, 27:30:00, 1:02.5, 2 days 03:00:00 and PT2H30M."""

    SHAPE: ClassVar[str] = (
        r"^(?:(?<days>-?\d{1,6}) days?,? \+?)?(?<sign>-)?(?:(?<hours>\d{1,7}):(?<minutes>[0-5]\d)"
        r"(?::(?<seconds>[0-5]\d(?:[.,]\d+)?))?(?: ?(?<half>[AaPp])[Mm])?"
        r"|(?<lap_minutes>\d{1,7}):(?<lap_seconds>[0-5]\d[.,]\d+))$"
    )
    _ISO: ClassVar[str] = (
        r"^(?<sign>-)?P(?:(?<days>\d{1,6})D)?(?:T(?:(?<hours>\d{1,7})H)?(?:(?<minutes>\d{1,9})M)?"
        r"(?:(?<seconds>\d{1,10}(?:\.\d+)?)S)?)$"
    )

    @property
    def kind(self) -> Kind:
        return "duration"

    def parse(self, text: pl.Series) -> pl.Series:
        def part(name: str) -> pl.Expr:
            return pl.coalesce(pl.col(f"^(lap_|iso_)?{name}$"))

        def number(name: str) -> pl.Expr:
            return part(name).str.replace(",", ".").cast(pl.Float64)

        iso = text.str.extract_groups(self._ISO).struct.unnest().rename(lambda name: f"iso_{name}")
        parts = text.str.extract_groups(self.SHAPE).struct.unnest().hstack(iso)
        half, hours = pl.col("half").str.to_uppercase(), number("hours")
        hours = pl.when(half.is_null()).then(hours).otherwise(hours % 12 + 12 * (half == "P"))
        seconds = pl.sum_horizontal(3600 * hours, 60 * number("minutes"), number("seconds"))
        # In ISO's form the sign covers the days. In pandas' the days have their own.
        sign = pl.when(part("sign").is_null()).then(1).otherwise(-1)
        micros = sign * ((1e6 * seconds).round() + 864e8 * number("days").fill_null(0))
        fits = pl.any_horizontal(number(name).is_not_null() for name in ("hours", "minutes", "seconds"))
        return parts.select(pl.when(fits).then(micros).cast(pl.Int64).cast(pl.Duration("us"))).to_series()


def _days(text: pl.Series, order: str | None) -> pl.Series:
    layouts = {
        r"^\d{4}\D\d+\D\d\d?$": "%Y-%m-%d",
        r"^\d\d?\D*[A-Za-z]\D*\d{4}$": "%d-%b-%Y",
        r"^\d\d?\D*[A-Za-z]\D*\d\d$": "%d-%b-%y",
        r"^[A-Za-z]": "%b-%d-%Y",
    }
    if short := "-".join(f"%{letter}" for letter in order or ""):
        layouts[r"^\d\d?/\d\d?/\d\d$|^\d\d\.\d\d\.\d\d$"] = short  # 1.2.10 and 1-2-10 are more often codes
    if order in ("dmy", "mdy"):
        layouts[r"^\d\d?\D\d\d?\D\d{4}$"] = short.replace("y", "Y")
    dashed = text.str.extract_all(r"\d+|[A-Za-z]+").list.join("-")
    dashed = dashed.str.replace_many(_MONTHS, [name[:3] for name in _MONTHS], ascii_case_insensitive=True)
    dates = pl.repeat(None, len(text), dtype=pl.Date, eager=True)
    for shape, layout in layouts.items():
        if (fits := text.str.contains(shape)).any():
            dates = dashed.str.to_date(layout, strict=False).zip_with(fits, dates)
    return dates


def _moments(parts: pl.DataFrame) -> pl.Series:
    """Join days, times and zones into instants in UTC, to the nanosecond if they are spelled so finely."""
    time = pl.col("time").fill_null("0:00").str.replace(" ", "").str.replace(r"^(\d+:\d\d)([^:]|$)", "${1}:00${2}")
    clock = pl.coalesce(time.str.to_time(layout, strict=False) for layout in ("%H:%M:%S%.f", "%I:%M:%S%.f%p"))
    hours, minutes = (pl.col("zone").str.extract(r"(\d\d):?(\d\d)?", k).cast(pl.Int64).fill_null(0) for k in (1, 2))
    ahead = (60 * hours + minutes) * pl.when(pl.col("zone").str.starts_with("-")).then(-1).otherwise(1)
    fine = parts["time"].str.contains(r"\.\d{7}").any() and parts["day"].dt.year().is_between(1678, 2261).all()
    moment = pl.col("day").dt.combine(clock, "ns" if fine else "us")
    return parts.select(moment - pl.duration(minutes=ahead, time_unit="ns" if fine else "us")).to_series()


def _only(text: pl.Series, pattern: str) -> pl.Series:
    return text.set(~text.str.contains(pattern), None)
