"""Inputs that could mean two things are refused, with a remedy that works."""

import numpy as np
import polars as pl
import pytest

import betahat as bh


@pytest.mark.parametrize("kind", [pl.Float64, pl.Int64, pl.String])
def test_ivregs_formula_is_refused_whatever_its_columns_hold(kind):
    rng = np.random.default_rng(0)
    data = pl.DataFrame({name: rng.integers(4, size=60) for name in "yxdz"})
    data = data.with_columns(pl.col("x").cast(kind) if kind != pl.String else pl.format("k{}", "x").alias("x"))
    with pytest.raises(bh.BetahatError, match=r"write y ~ x \| d ~ z"):
        bh.ols("y ~ x + d | x + z", data)


@pytest.mark.parametrize(
    "times",
    [[202010, 202011, 202012, 202101, 202102], [20193, 20194, 20201, 20202], [20200130, 20200131, 20200201, 20200202]],
)
def test_dates_written_as_one_number_are_not_periods(times):
    rng, count = np.random.default_rng(1), len(times)
    data = pl.DataFrame({"id": np.repeat(range(8), count), "t": times * 8, "y": rng.normal(size=8 * count)})
    data = data.with_columns(start=pl.when(pl.col("id") < 4).then(times[2]))
    with pytest.raises(bh.BetahatError, match="one number"):
        bh.ols("y ~ l(y)", data, time="t", panel="id")
    with pytest.raises(bh.BetahatError, match="one number"):
        bh.event_study("y ~ 1 | id + t", data, cohort="start", time="t")


@pytest.mark.parametrize(
    "times", [range(1990, 2030), range(20001, 20041), range(200012, 204012, 100), range(202001, 202013)]
)
def test_counted_periods_are_not_taken_for_those(times):
    data = {"t": list(times), "y": np.random.default_rng(2).normal(size=len(times))}
    assert bh.ols("y ~ l(y)", data, time="t").nobs == len(times) - 1
