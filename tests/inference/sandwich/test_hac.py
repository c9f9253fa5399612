"""What counts as a period for Newey-West and Driscoll-Kraay."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from inference.textbook import panel
from numpy.testing import assert_allclose

import betahat as bh


def staggered(data, unit, seed):
    """Return a date in each row's period, on a day of its firm's own."""
    starts = pd.period_range("2001-01-01", periods=14, freq=unit).start_time[data.year - 2000]
    days = np.random.default_rng(seed).integers(0, {"Y": 365, "Q": 90, "M": 28, "W": 7}[unit], 24)
    return starts + pd.to_timedelta(days[data.firm], "D")


@pytest.mark.parametrize("vcov", ["NW", "DK"])
@pytest.mark.parametrize(("seed", "unit"), list(enumerate("YQMW")))
def test_units_may_report_on_different_days(vcov, seed, unit, tmp_path):
    data = panel(seed)
    dates = staggered(data, unit, seed)
    want = bh.ols("y ~ x + z", data, vcov=vcov, time="year", panel="firm")
    data.assign(t=dates).to_csv(tmp_path / "rows.csv")
    for source in data.assign(t=dates), data.assign(t=dates.date), tmp_path / "rows.csv":
        got = bh.ols("y ~ x + z", source, vcov=vcov, time="t", panel="firm")
        assert_allclose(got.vcov, want.vcov, rtol=1e-10)
        assert got.tidy()["df"][0] == 13


def test_staggered_numbers_are_refused_with_remedies_that_work(data):
    data["t"] = data.year + data.firm / 24
    with pytest.raises(bh.BetahatError, match=r"periods of 't' apart.*more lags, or use cluster='firm'"):
        bh.ols("y ~ x", data, vcov="NW", time="t", panel="firm", lags=3)
    for lags in 0, 48:
        assert np.isfinite(bh.ols("y ~ x", data, vcov="NW", time="t", panel="firm", lags=lags).se["x"])


@pytest.mark.parametrize("options", [{"vcov": "DK"}, {"vcov": "NW", "panel": "firm"}], ids=str)
def test_a_time_is_one_period_however_it_is_written(data, options):
    spellings = np.random.default_rng(0).choice(["{}", "{}.0", "0{}", "{}e0"], len(data))
    data["t"] = [spelling.format(year) for spelling, year in zip(spellings, data.year, strict=True)]
    got, want = (bh.ols("y ~ x", data, time=time, **options) for time in ("t", "year"))
    assert_allclose(got.vcov, want.vcov, rtol=1e-10)


@pytest.mark.parametrize("index", [pd.date_range("2020", periods=240), pd.period_range("2000", periods=240, freq="M")])
def test_an_index_of_dates_orders_the_rows(data, index):
    want, shuffled = bh.ols("y ~ x", data, vcov="NW"), data.set_index(index).sample(frac=1, random_state=0)
    for got in bh.ols("y ~ x", shuffled, vcov="NW"), bh.ols("y ~ x", shuffled).with_vcov("NW"):
        assert_allclose(got.vcov, want.vcov, rtol=1e-10)


def test_a_panel_takes_its_time_from_the_index(data):
    indexed = data.assign(t=staggered(data, "Y", 0)).set_index(["firm", "t"])
    want = bh.ols("y ~ x", data, vcov="NW", time="year", panel="firm")
    assert_allclose(bh.ols("y ~ x", indexed, vcov="NW", panel="firm").vcov, want.vcov, rtol=1e-10)
    with pytest.raises(bh.BetahatError, match="one row for each period"):
        bh.ols("y ~ x", data.set_index(pd.to_datetime(data.year.astype(str)).rename("t")), vcov="NW")


def test_a_hole_in_the_dates_is_noted_but_weekends_are_not():
    days = np.busday_offset("2024-01-01", np.arange(200))
    rng = np.random.default_rng(0)
    data = pl.DataFrame({"t": days, "x": rng.normal(size=200), "y": rng.normal(size=200)})
    assert not bh.ols("y ~ x", data, vcov="NW", time="t").notes
    (note,) = bh.ols("y ~ x", pl.concat([data[:80], data[120:]]), vcov="NW", time="t").notes
    assert note.topic == "uneven_time"
