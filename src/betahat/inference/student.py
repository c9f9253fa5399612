"""t statistics, their tail probabilities and intervals."""

from typing import Any

import numpy as np
from scipy import special

from betahat.errors import OptionError
from betahat.linalg.arrays import Vector


def critical_value(df: Vector | float, level: float) -> Vector:
    if not isinstance(level, float | np.floating) or not 0 < level < 1:
        raise OptionError(f"level must lie between 0 and 1, such as 0.95, and is {level!r}.")
    return -special.stdtrit(df, (1 - level) / 2)  # type: ignore[return-value]


def t_test(estimates: Vector, errors: Vector, df: Vector | float) -> tuple[Vector, Vector]:
    """Return t and its two-sided p-value, from the tail itself so that tiny ones keep their digits."""
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        # In a perfect fit a coefficient of zero is rounding, which an error of zero would make look certain.
        statistics = estimates / np.where(errors > 0, errors, np.nan)
    return statistics, np.asarray(2 * special.stdtr(df, -np.abs(statistics)))


def tidy_columns(terms: Any, estimates: Vector, errors: Vector, df: Vector | float, level: float) -> dict[str, Any]:
    statistics, p_values = t_test(estimates, errors, df)
    margins = critical_value(df, level) * errors
    return {
        "term": terms,
        "estimate": estimates,
        "std_error": errors,
        "statistic": statistics,
        "df": np.full(len(estimates), df, dtype=np.float64),
        "p_value": p_values,
        "conf_low": estimates - margins,
        "conf_high": estimates + margins,
    }
