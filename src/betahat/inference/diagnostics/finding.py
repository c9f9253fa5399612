"""The outcome of one test of a model's assumptions."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from scipy import special


class Finding(NamedTuple):
    """The result of one test, or why there is none."""

    statistic: float = math.nan
    df: float = math.nan
    p_value: float = math.nan
    why_missing: str = ""
    """A sentence that names the cause, where there is no p-value."""


def missing(cause: str) -> Finding:
    """Return a test that could not be made."""
    return Finding(why_missing=cause)


def chi_squared(statistic: float, df: int) -> Finding:
    """Return a test by the upper tail of χ²."""
    return Finding(statistic, float(df), float(special.chdtrc(df, statistic)))


def finding_columns(found: Mapping[str, Finding]) -> dict[str, Any]:
    """Return the columns of a table of tests."""
    numbers = {name: [float(getattr(each, name)) for each in found.values()] for name in Finding._fields[:3]}
    return {"test": list(found), **numbers}
