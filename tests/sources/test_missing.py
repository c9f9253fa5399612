"""Nulls become NaN in the right rows, wherever a long column is cut."""

import numpy as np
import polars as pl
import pytest

from betahat.sources.numbers import to_numbers


@pytest.mark.parametrize("dtype", [pl.Float64, pl.Float32, pl.Int16])
@pytest.mark.parametrize("start", [0, 1, 7, 8, 13, 64, 9_999])
def test_a_slice_of_a_long_column_keeps_its_gaps(start, dtype):
    rng = np.random.default_rng(start)
    values = np.where(rng.random(40_000) < 0.2, np.nan, rng.integers(100, size=40_000))
    whole = pl.Series(values, nan_to_null=True).cast(dtype)

    for series in (whole, pl.concat([whole[:15_003], whole[15_003:]], rechunk=False)):
        for stop in (start + 10_001, 40_000):
            np.testing.assert_array_equal(to_numbers("x", series[start:stop], "float"), values[start:stop])
