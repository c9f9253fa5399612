"""A small argument that is like an array, such as a vector of coefficients, as floats."""

from contextlib import suppress
from typing import Any

import numpy as np

from betahat.errors import DataError
from betahat.linalg.arrays import Matrix


def floats(values: Any, what: str) -> Matrix:
    """Return the values, which may be the caller's own array. Masked ones are NaN. `what` starts a sentence."""
    with suppress(TypeError, ValueError):
        array = np.asanyarray(values)
        if array.dtype.kind in "biufO":
            return np.asarray(np.ma.filled(array.astype(np.float64, copy=False), np.nan))
    raise DataError(f"{what} must hold real numbers only, in rows of one length.")
