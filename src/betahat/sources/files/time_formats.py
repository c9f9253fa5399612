"""The times of Stata, SPSS and SAS, from the number that is stored and the family of its display format.

What a format shows within its family (only the hour, say, or only the month) changes no value.
"""

import re
from dataclasses import dataclass
from datetime import date

import numpy as np
import polars as pl

from betahat.sources.numbers import Kind

_DAY = 86_400_000_000  # microseconds
# The months that began just after a leap second.
_LEAPS = np.array(
    [f"{year}-01" for year in (*range(1973, 1981), 1988, 1990, 1991, 1996, 1999, 2006, 2009, 2017)]
    + [f"{year}-07" for year in (1972, 1981, 1982, 1983, 1985, 1992, 1993, 1994, 1997, 2012, 2015)],
    "M8[us]",
)


@dataclass(frozen=True)
class TimeFormat:
    """A stored number counts ticks of `tick` microseconds from `epoch`. A duration is stored in seconds."""

    kind: Kind
    tick: int = 1_000_000
    epoch: date = date(1960, 1, 1)
    resolution: int = 1
    """Microseconds below which a float of the usual size holds only its rounding."""
    counts_leap_seconds: bool = False

    def read(self, stored: pl.Series) -> pl.Series:
        """Return the times, or raise OverflowError. Dates keep any fraction of a day, by being typed as datetimes."""
        if self.kind == "duration":
            return stored
        ticks = stored.cast(pl.Float64).to_numpy() + (self.epoch - date(1970, 1, 1)).days * (_DAY // self.tick)
        missing, ticks = np.isnan(ticks), np.where(np.isnan(ticks), 0, ticks)
        if np.abs(ticks).max(initial=0) * self.tick > 8e18:
            raise OverflowError
        whole = np.floor(ticks)
        fractions = np.round((ticks - whole) * self.tick / self.resolution).astype(np.int64) * self.resolution
        microseconds = whole.astype(np.int64) * self.tick + fractions
        if self.counts_leap_seconds:  # each reads as the second before it
            starts = np.sort(_LEAPS).view(np.int64) + 1_000_000 * np.arange(len(_LEAPS))
            microseconds -= 1_000_000 * np.searchsorted(starts, microseconds, "right")
        times = pl.Series(microseconds).set(pl.Series(missing), None).cast(pl.Datetime("us"))
        return times.cast(pl.Date) if self.kind == "date" and not (microseconds % _DAY).any() else times


_STATA = {
    r"%-?t?d.*": TimeFormat("date", _DAY),
    r"%-?tc.*": TimeFormat("datetime", 1000),
    r"%-?tC.*": TimeFormat("datetime", 1000, counts_leap_seconds=True),
}
_SPSS = {
    r"[AEJS]?DATE|QYR|MOYR|WKYR": TimeFormat("date", epoch=date(1582, 10, 14), resolution=10),
    r"DATETIME|YMDHMS": TimeFormat("datetime", epoch=date(1582, 10, 14), resolution=10),
    r"[DM]?TIME": TimeFormat("duration"),
}
_SAS = {
    r"DATETIME|DATEAMPM|MDYAMPM|DT(DATE|MONYY|WKDATX|WEEKV|YEAR|YYQC)|NLDATM\w*|\w{3}DFDT"
    r"|(B|E|IS|ND)8601(D[NTXZ]|LX)": TimeFormat("datetime"),
    r"TIME(AMPM)?|TOD|HHMM|HOUR|MMSS|NLTIM(E|AP)|(B|E|IS|ND)8601(T[MXZ]|LZ)": TimeFormat("duration"),
    r"DATE|DAY|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|DOWNAME|JULDAY|JULIAN|MONNAME|MONTH|MONYY|QTRR?"
    r"|WEEKDAY|(WEEK|WORD)DAT[EX]|(YY)?WEEK[UVW]|YEAR|YYMON|YYQZ|NENGO|JNENGOT?W?|MINGUO|HDATE|HEBDATE|PDJUL[GI]|NLDATE\w*"
    r"|\w{3}DF(DD|DE|DN|DWN|MN|MY|WDX|WKX)|(B|E|IS|ND)8601DA": TimeFormat("date", _DAY),
}


def counts_periods(display: str) -> bool:
    """Tell Stata's formats of weeks, months, quarters, half-years, years and business days."""
    return bool(re.match(r"%-?t[wmqhyb]", display))


def time_format(suffix: str, display: str) -> TimeFormat | None:
    """Return the time format of a variable with that display format, in a file of that extension, if it holds times."""
    families = {"dta": _STATA, "sas7bdat": _SAS, "xpt": _SAS}.get(suffix, _SPSS)
    name = display if families is _STATA else display.upper().rstrip("0123456789. ")
    return next((found for family, found in families.items() if re.fullmatch(family, name)), None)
