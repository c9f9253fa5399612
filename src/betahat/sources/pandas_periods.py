"""pandas periods as the dates or times at which they start."""

from typing import Any

import numpy as np


def period_starts(periods: Any) -> np.ndarray:
    """Return the starts of a `PeriodIndex`: dates, unless its periods are shorter than a day."""
    starts: np.ndarray = periods.to_timestamp().to_numpy()
    within_day = periods.dtype.name.removesuffix("]").endswith(("h", "min", "s"))
    return starts if within_day else starts.astype("M8[D]")
