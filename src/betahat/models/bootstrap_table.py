"""One hypothesis bootstrapped in each of several regressions, as a table."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import polars as pl

from betahat.errors import BetahatError, DataError, LimitError, warn
from betahat.inference.bootstrap.draws import Resampling
from betahat.messages import joined, keyword
from betahat.models.bootstrapping import Bootstrap, bootstrap
from betahat.models.regression import Regression

MAX_DRAWS_IN_ALL = 100_000_000

_SETTING_UP = 5_000  # draws that take as long as the rest of a small bootstrap
_NUMBERS = ("estimate", "statistic", "p_value", "conf_low", "conf_high", "pieces")


def bootstrap_columns(
    regressions: Iterable[Regression | None],
    count: int,
    hypothesis: str | Sequence[str],
    resampling: Resampling,
    reword: Callable[[str], str] = str,
) -> dict[str, Any]:
    """Return a row for each of `count` regressions. One that cannot be bootstrapped has its reason as its `note`."""
    if count * max(resampling.reps, _SETTING_UP) > MAX_DRAWS_IN_ALL:
        raise LimitError(
            f"Bootstraps of {count:,} regressions are past the limit of {MAX_DRAWS_IN_ALL:,} draws in all, where each "
            f"counts as at least {_SETTING_UP:,}. Fit fewer, or lower ",
            keyword("reps"),
            ".",
        )
    numbers, notes, refusals = np.full((len(_NUMBERS), count), np.nan), list[str | None](), list[BetahatError]()
    for k, regression in enumerate(regressions):
        try:
            if regression is None:
                raise DataError("The regression has no result.")
            found = bootstrap(regression, hypothesis, resampling)
            numbers[:, k], note = _row(found), joined(found.notes)
        except BetahatError as error:
            refusals += [error] * (regression is not None)
            note = error.message
        notes.append(reword(note) or None)
    if refusals and np.isnan(numbers).all():
        raise refusals[0]
    if refusals:
        warn(f"No bootstrap for {len(refusals):,} of the {count:,} regressions. The first: " + refusals[0].message)
    others = {
        "pieces": pl.Series(numbers[-1], nan_to_null=True).cast(pl.Int64),
        "note": pl.Series(notes, dtype=pl.String),
    }
    return dict(zip(_NUMBERS, numbers, strict=True)) | others


def _row(found: Bootstrap) -> list[float]:
    """The bounds are those of the whole set, which may have gaps or be empty."""
    if (pieces := found.intervals) is None or found.estimate is None:
        return [math.nan, found.statistic, found.p_value, math.nan, math.nan, math.nan]
    bounds = (pieces[0][0], pieces[-1][1]) if pieces else (math.nan, math.nan)
    return [found.estimate, found.statistic, found.p_value, *bounds, len(pieces)]
