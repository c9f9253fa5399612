"""t statistics, their tail probabilities and intervals."""

from functools import lru_cache
from typing import Any

import numpy as np
from scipy import special

from betahat.errors import OptionError
from betahat.linalg.arrays import Matrix, Vector
from betahat.linalg.jit import kernel
from betahat.messages import keyword

TIDY = ("estimate", "std_error", "statistic", "df", "p_value", "conf_low", "conf_high")
DRAWN = ("estimate", "conf_low", "conf_high")
"""The columns of `TIDY` that a plot shows."""


def check_level(level: float) -> None:
    """Refuse a confidence level outside (0, 1)."""
    if not isinstance(level, (float, np.floating)) or not 0 < level < 1:
        raise OptionError(keyword("level"), f" must lie between 0 and 1, such as 0.95, and is {level!r}.")


def critical_value(df: Vector | float, level: float) -> Vector:
    """Return the t of a two-sided interval."""
    check_level(level)
    return _known_quantile(df, level) if isinstance(df, (int, float)) else _quantile(df, level)


def _quantile(df: Vector | float, level: float) -> Vector:
    return -special.stdtrit(df * 1.0, (1 - level) / 2)  # type: ignore[return-value]


_known_quantile = lru_cache(_quantile)  # it is found by iteration, and a loop of fits asks for the same


def tidy_numbers(estimates: Vector, errors: Vector, df: Vector | float, level: float = 0.95) -> Matrix:
    """Return a row for each of `TIDY`. p is two-sided, and from the tail itself so that tiny ones keep their digits."""
    table = np.empty((len(TIDY), len(estimates)))
    table[0], table[1], table[3], table[5] = estimates, errors, df, critical_value(df, level)
    _fill(table)
    tails = table[4]
    np.add(special.stdtr(table[3], tails, tails), tails, tails)
    return table


@kernel(writes="table")
def _fill(table: Matrix) -> None:
    """Given the critical values in the place of the lower bounds, fill in t, -|t| in the place of p, and the bounds."""
    for k in range(table.shape[1]):
        estimate, error = table[0, k], table[1, k]
        # In a perfect fit a coefficient of zero is rounding, which an error of zero would make look certain.
        table[2, k] = estimate / error if error > 0 else np.nan
        table[4, k], margin = -abs(table[2, k]), table[5, k] * error
        table[5, k], table[6, k] = estimate - margin, estimate + margin


def tidy_columns(terms: Any, estimates: Vector, errors: Vector, df: Vector | float, level: float) -> dict[str, Any]:
    """Return the columns of a tidy table."""
    return {"term": terms, **dict(zip(TIDY, tidy_numbers(estimates, errors, df, level), strict=True))}
