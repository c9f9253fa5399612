import pickle
from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from models.many.alike import HARD, STATISTICS, assert_empty, assert_is_ols, panel, quietly, rows_of
from polars.testing import assert_frame_equal

import betahat as bh
from betahat.estimate.many import by_window
from betahat.lanes import sliding

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def each_is_ols(formula, data, window, step=7, rtol=1e-11, **options):
    rows = rows_of(quietly(bh.rolling, formula, data, window, **options))
    assert_empty(rows[window - 2])
    for last in range(window - 1, len(data), step):
        assert_is_ols(rows[last], formula, data[last + 1 - window : last + 1], rtol, **options)


@pytest.mark.parametrize("formula", ["y ~ x + z", "y ~ 1", "y ~ 0 + x", "y ~ x * f + offset(z)", "y ~ 0 + f + z"])
@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"weights": "n", "weight_kind": "frequency"}])
def test_each_window_is_its_own_regression(formula, options):
    each_is_ols(formula, panel(missing=0.05), 50, step=11, **options)


@pytest.mark.parametrize("window", [2, 3, 63, 64, 65, 128, 129, 200])
def test_every_length_about_the_kernel_s_own(window, monkeypatch):
    monkeypatch.setattr(sliding, "_HELD", 1)
    monkeypatch.setattr(by_window, "_SHARED", 10)
    data = panel(700)
    slopes = quietly(bh.rolling, "y ~ x", data, window).coef["x"].to_numpy()[window - 1 :]
    x, y = (np.lib.stride_tricks.sliding_window_view(data[name].to_numpy(), window) for name in "xy")
    x, y = x - x.mean(axis=1, keepdims=True), y - y.mean(axis=1, keepdims=True)
    np.testing.assert_allclose(slopes, (x * y).sum(axis=1) / (x * x).sum(axis=1), rtol=1e-10)


@pytest.mark.parametrize("case", HARD)
@pytest.mark.parametrize("options", [{}, {"weights": "w"}])
def test_hard_columns(case, options):
    formula, columns = HARD[case]
    data = panel().sort("g").with_columns(**columns)
    if case in ("exact", "constant response"):  # the zero coefficients are rounding
        fits = bh.rolling(formula, data, 30, **options)
        assert (fits.glance()["sigma"][29:] == 0).all()
        np.testing.assert_allclose(fits.coef["Intercept"][29:], 7 if case == "exact" else 0.1, rtol=1e-15)
        return
    each_is_ols(formula, data, 30, step=13, **options)
    forecast = quietly(bh.rolling, formula, data, 30, **options).forecast()["prediction"]
    for row in (30, 200):
        expected = quietly(bh.ols, formula, data[row - 30 : row], **options).predict(data[row])[0]
        assert forecast[row] == pytest.approx(expected, rel=1e-10, abs=0)


@pytest.mark.parametrize("outlier", [999_999_999.0, 1e30, 1e300])
def test_an_outlier_leaves_no_trace(outlier):
    data = panel()
    spoiled = data.with_columns(x=data["x"].clone().scatter(59, outlier))
    clean, found = (bh.rolling("y ~ x + z", each, 20).tidy() for each in (data, spoiled))
    outside = (pl.col("row") < 59) | (pl.col("row") >= 79)
    assert_frame_equal(found.filter(outside), clean.filter(outside), rel_tol=1e-14, abs_tol=0)
    each_is_ols("y ~ x + z", spoiled[50:90], 20, step=1)


def test_a_wild_row_of_little_weight_costs_no_digits():
    wild = pl.col("k") % 20 == 19
    data = panel().with_columns(x=pl.when(wild).then(1e15).otherwise("x"), w=pl.when(wild).then(1e-30).otherwise("w"))
    each_is_ols("y ~ x + z", data, 20, weights="w")


def test_weights_may_fade_to_nothing_but_not_leave_the_range_together():
    data = panel().with_columns(w=0.1 ** pl.col("k"))
    rows = rows_of(quietly(bh.rolling, "y ~ x", data, "expanding", weights="w"))
    assert_is_ols(rows[-1], "y ~ x", data, weights="w")
    with pytest.warns(bh.BetahatWarning, match="too far from 1"):
        rows = rows_of(bh.rolling("y ~ x", data, 20, weights="w"))
    assert_is_ols(rows[100], "y ~ x", data[81:101], weights="w")
    assert_empty(rows[-1])


def test_a_flat_stretch_loses_only_its_slope():
    data = panel().with_columns(x=pl.when(pl.col("k").is_between(60, 99)).then(0.3).otherwise("x"))
    each_is_ols("y ~ x + z", data[50:120], 12, step=1)
    with pytest.warns(bh.BetahatWarning, match="x in 29 windows"):
        forecast = bh.rolling("y ~ x + z", data, 12).forecast()["prediction"]
    assert forecast[99] is not None and forecast[100] is None  # the first row that needs the slope


@pytest.mark.parametrize("window", [25, "expanding"])
def test_no_result_depends_on_a_later_row(window):
    data = panel().with_columns(f=pl.when(pl.col("k") > 150).then("f").otherwise(pl.col("f").replace("a", "d")))
    data = data.with_columns(x=pl.when(pl.col("k") == 200).then(1e300).otherwise("x"))
    whole, early = (quietly(bh.rolling, "y ~ x + f", each, window) for each in (data, data[:120]))
    assert_frame_equal(whole.coef.select(early.terms)[:120], early.coef, rel_tol=1e-14, abs_tol=1e-25)
    assert_frame_equal(whole.forecast()[:120], early.forecast(), rel_tol=1e-14, abs_tol=0)
    assert whole.coef["f[T.a]"][:150].is_null().all()


def dated(seed=0):
    days = np.random.default_rng(seed).integers(0, 120, 240)
    data = panel(groups=3, seed=seed, missing=0.05).with_columns(t=pl.Series(days).cast(pl.Date), day=days)
    return data.with_columns(pl.when(pl.col("k") % 50 != at).then(name) for at, name in enumerate(("g", "t")))


@pytest.mark.parametrize(
    ("window", "days"), [("30d", 30), ("4w2d", 30), (timedelta(days=20, hours=12), 20.5), ("expanding", np.inf)]
)
@pytest.mark.parametrize("min_rows", [None, 8])
def test_durations_in_a_shuffled_panel(window, days, min_rows):
    data = dated()
    fits = quietly(bh.rolling, "y ~ x", data, window, by="g", time="t", min_rows=min_rows)
    rows, forecast = rows_of(fits), fits.forecast()

    def inside(unit, day):
        """Return the usable rows of the window that ends on a day, or None if it gives no result."""
        own = data.filter(pl.col("g") == unit, pl.col("t").is_not_null())
        found = own.filter(pl.col("day") <= day, pl.col("day") > day - days).drop_nulls()
        full = days == np.inf or own["day"].min() <= day - days
        return found if (len(found) >= min_rows if min_rows else full and len(found)) else None

    for k, row in enumerate(data[:60].iter_rows(named=True)):
        placed = row["g"] is not None and row["t"] is not None
        if not placed or (found := inside(row["g"], row["day"])) is None:
            assert_empty(rows[k])
        else:
            assert_is_ols(rows[k], "y ~ x", found)
        before = placed and data.filter(pl.col("g") == row["g"], pl.col("t") < row["t"])["day"].max()
        found = inside(row["g"], before) if placed and before is not None else None
        expected = np.nan if found is None else quietly(bh.ols, "y ~ x", found).predict(data[k])[0]
        own = forecast.fill_null(np.nan).row(k)
        np.testing.assert_allclose(own, [expected, (row["y"] or np.nan) - expected], rtol=1e-10)


def test_a_count_along_time_is_a_count_of_the_sorted_rows():
    data = dated().drop_nulls(["g", "t"])
    fits = bh.rolling("y ~ x", data, 10, by="g", time="t", min_rows=6)
    for _, unit in data.with_row_index("row").sort("t", maintain_order=True).group_by("g"):
        assert_frame_equal(fits.se[unit["row"]], bh.rolling("y ~ x", unit, 10, min_rows=6).se, rel_tol=1e-14)
    assert any("share a value of t" in note for note in fits.notes)


def test_days_and_months_follow_the_calendar():
    t = pl.datetime_range(datetime(2024, 2, 1), datetime(2024, 11, 30), "1d", time_zone="Europe/Paris", eager=True)
    data = panel(len(t)).with_columns(t=t)
    assert bh.rolling("y ~ x", data, "10d", time="t").glance()["nobs"][10:].unique().to_list() == [10]
    frame = data.to_pandas()
    glance = bh.rolling("y ~ x", frame, pd.Timedelta(days=10), time="t").glance()
    assert (glance["nobs"][10:] == 10).all() and glance["t"].equals(frame["t"])
    nobs = bh.rolling("y ~ x", data, "1mo", time="t").glance().filter(pl.col("t").dt.day() == 1)["nobs"]
    assert nobs.to_list() == [0, 29, 31, 30, 31, 30, 31, 31, 30, 31]


@pytest.mark.parametrize(("window", "time"), [("30d", "t"), ("30i", "day"), (15, "day")])
def test_files_and_pandas_agree_with_the_frame(window, time, tmp_path):
    data = dated().drop_nulls(["g", "t"])
    for k, part in enumerate(data.iter_slices(100)):
        part.write_csv(tmp_path / f"{k}.csv")
    frame = data.to_pandas().set_index(pd.Index(np.arange(len(data))[::-1] // 2))
    expected, files, indexed = (
        quietly(bh.rolling, "y ~ x + f", each, window, by="g", time=time) for each in (data, f"{tmp_path}/*.csv", frame)
    )
    assert_frame_equal(files.tidy(), expected.tidy())
    np.testing.assert_array_equal(indexed.coef, expected.coef)
    assert all(each.index.equals(frame.index) for each in (indexed.coef, indexed.glance(), indexed.forecast()))
    assert expected.glance().columns == ["g", time, *STATISTICS]


def test_long_sums_keep_the_rank_rule():
    data = pl.DataFrame({"y": np.random.default_rng(0).normal(size=1_000_000), "a": 0.1, "b": 0.7})
    coef = quietly(bh.rolling, "y ~ 0 + a + b", data, "expanding").coef
    assert coef["b"].is_null().all()
    assert coef["a"][-1] == pytest.approx(data["y"].mean() / 0.1, rel=1e-11)


def test_a_window_longer_than_the_data_gives_nothing():
    fits = bh.rolling("y ~ x + f", panel(20), 10**30)
    assert fits.coef["x"].is_null().all() and fits.forecast()["prediction"].is_null().all()
    assert "min_rows" in str(fits)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        *(("y ~ x", {"window": window}, "window must be") for window in (0, -3, 2.5, True, "90", "0d", "3 days", None)),
        ("y ~ x", {"window": "90d"}, "needs time"),
        ("y ~ x", {"window": "90d", "time": "day"}, "'5i'"),
        ("y ~ x", {"window": "9i", "time": "t"}, "'90d'"),
        ("y ~ x", {"window": "999999999999y", "time": "t"}, "shorter window"),
        ("y ~ x", {"time": "f"}, "text"),
        ("y ~ x", {"min_rows": 11}, "up to the window's 10"),
    ],
)
def test_refusals(formula, options, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.rolling(formula, dated(), **{"window": 10, **options})


def test_a_forecast_refuses_changed_data():
    data = panel().with_columns(t=date(2020, 1, 1)).to_pandas()
    fits = bh.rolling("y ~ x", data, 10)
    data.loc[3, "x"] = 0.0
    with pytest.raises(bh.BetahatError, match="have changed"):
        fits.forecast()


def test_a_pickle_holds_the_results_and_no_rows():
    data = panel()
    fits = bh.rolling("y ~ x", data, 30)
    fits.forecast()
    stored = pickle.dumps(fits)
    assert_frame_equal(pickle.loads(stored).tidy(), fits.tidy())
    assert data["x"].to_numpy()[5].tobytes() not in stored


@pytest.mark.parametrize("vcov", ["iid", "HC1"])
def test_a_forecast_needs_only_its_own_models_terms(vcov):
    data = panel()[:30].with_columns(z=pl.when(pl.int_range(30) != 20).then("z"))
    found = bh.rolling("y ~ csw(x, z)", data, 10, vcov=vcov).forecast()["prediction"]
    assert found[2 * 20] == pytest.approx(bh.ols("y ~ x", data[10:20]).predict(data[20:21])[0], rel=1e-12)
    assert found[2 * 20 + 1] is None


@pytest.mark.parametrize(
    ("unit", "window"), [("ms", "4500us"), ("ms", timedelta(microseconds=4500)), ("us", pd.Timedelta(4001, "ns"))]
)
def test_a_duration_may_be_finer_than_the_times(unit, window):
    data = panel()[:20].with_columns(t=pl.int_range(20).cast(pl.Datetime(unit, "Europe/Paris")))
    assert bh.rolling("y ~ x", data, window, time="t").glance()["nobs"].to_list() == [0] * 5 + [5] * 15
