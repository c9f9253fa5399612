"""Lags, leads and differences, against fixest and against joins."""

import datetime as dt

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from pytest import approx

import betahat as bh

PANEL = {"time": "t", "panel": "id"}


def waves():
    """The data of the R code below."""
    unit, t = (each.ravel() for each in np.meshgrid(np.arange(1, 13), np.arange(1, 11), indexing="ij"))
    x = np.sin(unit * t)
    data = pl.DataFrame({"id": unit, "t": t, "x": x, "z": np.cos(unit + t**2), "y": np.sin(unit**2 + 3 * t) + x})
    return data.filter(unit * t % 11 != 3).sample(fraction=1, shuffle=True, seed=0)


# d <- expand.grid(t = 1:10, id = 1:12); d <- d[(d$id * d$t) %% 11 != 3, ]
# d$x <- sin(d$id * d$t); d$z <- cos(d$id + d$t^2); d$y <- sin(d$id^2 + 3 * d$t) + d$x
# coef(fixest::feols(FORMULA, d, panel.id = ~id + t))  # fixest 0.14.2
FIXEST = {
    "y ~ l(x, 0:2) | id + t": (
        69,
        {"l(x, 0)": 0.7103033478896, "l(x, 1)": 0.2274192702254, "l(x, 2)": -0.3080415904613},
    ),
    "d(y) ~ f(x) + d(z, 2)": (
        53,
        {"Intercept": 0.08426262587294, "f(x)": 0.4949676769797, "d(z, 2)": -0.13714859245538},
    ),
    "y ~ z | id | l(y) ~ l(x, 1:2)": (69, {"z": 0.07107143917369, "l(y)": -0.17231808923657}),
}


@pytest.mark.parametrize("formula", FIXEST)
def test_as_fixest(formula):
    fit, (nobs, coefficients) = bh.ols(formula, waves(), **PANEL), FIXEST[formula]
    assert fit.nobs == nobs and dict(fit.coef) == approx(coefficients, rel=1e-11)


def drawn(seed, units=25, periods=12, spread=0):
    """A shuffled panel with holes, whose units start up to `spread` periods apart."""
    rng = np.random.default_rng(seed)
    unit, t = np.divmod(np.arange(units * periods), periods)
    data = pl.DataFrame({name: rng.uniform(1, 2, len(t)) for name in "xyz"})
    data = data.with_columns(id=unit, t=t + rng.integers(spread + 1, size=units)[unit], g=rng.choice([*"abc"], len(t)))
    return data.sample(fraction=0.9, shuffle=True, seed=seed)


def joined(data):
    """Add x1, x2, xf and so on: each column one and two periods before, and one after."""
    for suffix, k in {"1": 1, "2": 2, "f": -1}.items():
        earlier = data.select("id", pl.col("t") + k, pl.col(*"xyzg").name.suffix(suffix))
        data = data.join(earlier, on=["id", "t"], how="left", maintain_order="left")
    return data


def same(fit, other):
    assert fit.nobs == other.nobs
    assert np.asarray(fit.coef) == approx(np.asarray(other.coef), rel=1e-9)
    assert np.asarray(fit.se) == approx(np.asarray(other.se), rel=1e-9)


@pytest.mark.parametrize("spread", [0, 10**6])
@pytest.mark.parametrize(
    ("formula", "by_hand"),
    [
        ("d(log(y)) ~ l(x * z) + l(g):f(x)", "I(log(y) - log(y1)) ~ I(x1 * z1) + g1:xf"),
        ("y ~ d(d(x)) + l(f(z)) + l(l(y))", "y ~ I(x - 2 * x1 + x2) + z + y2"),
        ("y ~ poly(l(x), 2) + I(l(g) == 'a') + offset(d(z))", "y ~ poly(x1, 2) + I(g1 == 'a') + offset(z - z1)"),
        ("y ~ i(g, l(x, [2, -1])) | l(g)", "y ~ g:x2 + g:xf | g1"),
        ("d(y) ~ 1 | l(d(y)) ~ l(y, 2)", "I(y - y1) ~ 1 | I(y1 - y2) ~ y2"),
    ],
)
def test_anywhere_in_a_formula(formula, by_hand, spread):
    data = drawn(len(formula), spread=spread)
    fit, other = bh.ols(formula, data, cluster="id", **PANEL), bh.ols(by_hand, joined(data), cluster="id")
    same(fit, other)
    assert fit.residuals == approx(other.residuals, nan_ok=True)


def test_a_batch_with_many_lags_is_taken_in_pieces(monkeypatch):
    data = drawn(9)
    whole = bh.ols("y ~ l(x, 1:2) + l(g) | id", data, cluster="id", **PANEL)
    residuals = whole.residuals
    monkeypatch.setattr("betahat.design.lags._BATCH_VALUES", 300)
    pieces = bh.ols("y ~ l(x, 1:2) + l(g) | id", data, cluster="id", **PANEL)
    same(pieces, whole)
    assert pieces.residuals == approx(residuals, nan_ok=True)


def test_lags_may_be_given_as_columns():
    fit = bh.ols("y ~ l(x)", drawn(10), **PANEL)
    assert fit.predict({"l(x, 1)": [2.0]})[0] == approx(fit.coef["Intercept"] + 2 * fit.coef["l(x)"])


def test_lags_come_before_where_and_are_counted_apart():
    data = drawn(1).with_columns(
        pl.when(pl.col("x") > 1.1).then("x"),
        pl.when(pl.col("y") > 1.05).then("t"),
        pl.when(pl.col("y") < 1.95).then("id"),
    )
    whole = joined(data)
    fit = bh.ols("y ~ l(x)", data, where="z > 1.2", **PANEL)
    same(fit, bh.ols("y ~ x1", whole.filter(pl.col("z") > 1.2)))
    same(bh.ols("y ~ z", data, where="d(z) > 0", **PANEL), bh.ols("y ~ z", whole.filter(pl.col("z") > pl.col("z1"))))
    chosen = whole.filter(pl.col("z") > 1.2)
    lagged = chosen.drop_nulls(["id", "t"])["y1"].null_count()
    sample = fit._regression.solution.system.moments.sample
    assert (sample.lagged, sample.missing) == (lagged, chosen["x1"].null_count() - lagged)
    assert any(f"{lagged} rows" in note and "lag" in note for note in fit.notes)


@pytest.mark.parametrize("kind", ["csv", "parquet", "dask"])
def test_a_unit_may_lie_in_several_files_or_partitions(kind, tmp_path):
    data = drawn(2).with_columns(id="firm " + pl.col("id").cast(pl.String))
    source = dd.from_pandas(data.to_pandas(), npartitions=3) if kind == "dask" else str(tmp_path / f"*.{kind}")
    for k, part in enumerate(() if kind == "dask" else data.iter_slices(100)):
        getattr(part, f"write_{kind}")(tmp_path / f"{k}.{kind}")
    fit = bh.ols("y ~ l(x) + l(g) | t", source, cluster="id", **PANEL)
    same(fit, bh.ols("y ~ x1 + g1 | t", joined(data), cluster="id"))


def month_end(year, month):
    return dt.date(year + month // 12, month % 12 + 1, 1) - dt.timedelta(1)


TIMES = {
    "every fifth year": lambda t, unit: 1950 + 5 * t,
    "fractions of a year": lambda t, unit: float(np.float32(2000 + t / 12)),
    "month ends": lambda t, unit: month_end(2019, t + 1),
    "fiscal years": lambda t, unit: month_end(2000 + t, unit % 12 + 1),
    "any day of a quarter": lambda t, unit: dt.datetime(2000 + t // 4, 3 * (t % 4) + 1 + unit % 3, 1 + t, unit % 24),
    "fortnights": lambda t, unit: dt.date(2024, 1, 1) + dt.timedelta(14 * t + unit % 5),
    "every ten days": lambda t, unit: dt.date(2024, 1, 1) + dt.timedelta(10 * t),
    "working days": lambda t, unit: np.busday_offset("2024-01-03", t).item(),
    "quarter hours": lambda t, unit: dt.datetime(2024, 1, 1, 23) + dt.timedelta(minutes=15 * t),
    "quarters in text": lambda t, unit: f"{2000 + t // 4}Q{t % 4 + 1}",
    "months in text": lambda t, unit: f"{2000 + (t + 5) // 12}m{(t + 5) % 12 + 1}",
}


@pytest.mark.parametrize("name", TIMES)
def test_any_kind_of_time_counts_its_own_periods(name):
    data = drawn(len(name))
    if name != "working days":
        data = data.filter(pl.col("t") != 6)  # a period that nobody has is still a gap
    timed = data.with_columns(t=pl.Series([TIMES[name](*row) for row in data.select("t", "id").rows()]))
    same(bh.ols("y ~ l(x) + f(z)", timed, **PANEL), bh.ols("y ~ x1 + zf", joined(data)))


@pytest.mark.parametrize(
    "index", [pd.period_range("2020Q1", periods=30, freq="Q"), pd.date_range("2020-03-01", periods=30, tz="US/Eastern")]
)
def test_an_index_of_times_orders_the_rows(index):
    data = pd.DataFrame({"y": np.random.default_rng(0).normal(size=30)}, index=index)
    fit = bh.ols("y ~ l(y)", data.sample(frac=1, random_state=0))
    same(fit, bh.ols("y ~ before", data.assign(before=data.y.shift())))


@pytest.mark.parametrize(("spelling", "used"), [("{}w{}", 29), ("{}-W{:02}", 28)])
def test_statas_years_have_52_weeks_where_isos_may_have_53(spelling, used):
    weeks = [spelling.format(2020 + k // 52, k % 52 + 1) for k in range(40, 70)]
    assert bh.ols("y ~ l(y)", {"y": np.random.default_rng(0).normal(size=30), "t": weeks}, time="t").nobs == used


@pytest.mark.parametrize("start", [range(1), range(0, 1000, 40)])
def test_one_changed_fiscal_year_does_not_make_a_lag_a_quarter(start):
    data = drawn(11).with_columns(
        t=pl.date(1000 + pl.col("t") + pl.Series(start).gather(drawn(11)["id"] % len(start)), 12, 31)
    )
    extra = data.head(1).with_columns(pl.col("t").dt.offset_by("-3mo"))
    with pytest.raises(bh.BetahatError, match=r"periods of 1 quarter.*only 1 of.*fiscal year"):
        bh.ols("y ~ l(x)", pl.concat([data, extra]), **PANEL)
    assert bh.ols("y ~ l(x, 4)", pl.concat([data, extra]), **PANEL).nobs == bh.ols("y ~ l(x)", data, **PANEL).nobs


def test_a_new_panel_is_lagged_by_the_periods_of_the_fit(tmp_path):
    old, new = drawn(3), drawn(4).filter(pl.col("t") % 2 == 0)  # alone, its step would be 2
    bh.ols("d(y) ~ l(x, 2) + z", old, **PANEL).save(tmp_path / "model.json")
    loaded, by_hand = bh.load(tmp_path / "model.json"), bh.ols("I(y - y1) ~ x2 + z", joined(old))
    assert loaded.predict(new.drop("y")) == approx(by_hand.predict(joined(new)), nan_ok=True)
    with pytest.raises(bh.BetahatError, match=r"1 apart.*periods of 2"):
        bh.ols("y ~ l(x)", new, **PANEL).predict(old)


def test_new_rows_give_lags_to_old_ones():
    data = drawn(5)
    same(bh.ols("y ~ l(x)", data[:150], **PANEL).update(data[150:]), bh.ols("y ~ l(x)", data, **PANEL))


def test_groups_and_several_models_share_the_lags():
    data = drawn(6, units=6, periods=40)
    for fit, (_, part) in zip(
        bh.ols_by("y ~ l(x)", data, "id", time="t"), data.sort("id").group_by("id", maintain_order=True), strict=True
    ):
        same(fit, bh.ols("y ~ x1", joined(part)))
    fits = {fit.formula: fit for fit in bh.ols_many("f(y, 0:1) ~ sw(l(x), l(z, 2))", data, **PANEL)}
    for formula, by_hand in {"f(y, 0) ~ l(z, 2)": "y ~ z2", "f(y, 1) ~ l(x)": "yf ~ x1"}.items():
        same(fits[formula], bh.ols(by_hand, joined(data)))
    shared = bh.ols_many(["y ~ l(x)", "y ~ f(z)"], data, common_sample=True, **PANEL)
    same(next(iter(shared)), bh.ols("y ~ x1", joined(data).drop_nulls("zf")))


def test_windows_take_their_lags_from_before_they_begin():
    data = drawn(8, units=3, periods=40)
    fits, by_hand = (
        bh.rolling(formula, each, window=12, min_rows=5, time="t", by="id")
        for formula, each in (("y ~ l(x)", data), ("y ~ x1", joined(data)))
    )
    assert fits.coef["l(x)"].to_numpy() == approx(by_hand.coef["x1"].to_numpy(), nan_ok=True)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda data: data, {}, r"l\(x\) needs.*time="),
        (lambda data: data, {"time": "t"}, r"several have t = \d+.*panel="),
        (lambda data: pl.concat([data, data.filter(id=3, t=4)]), PANEL, "id = 3 and t = 4"),
        (lambda data: data.with_columns(t="wave " + pl.col("t").cast(pl.String)), PANEL, "order in time is not known"),
        (lambda data: data.with_columns(pl.col("t").sqrt()), PANEL, "not a whole number of periods"),
        (lambda data: data.with_columns(t=1 / pl.col("t")), PANEL, "infinite"),
        (lambda data: data.filter(t=1), PANEL, "lack a period"),
        (lambda data: data.clear(), PANEL, "no rows"),
        (lambda data: data.with_columns(t=None), PANEL, "missing values"),
    ],
)
def test_refusals(change, options, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.ols("y ~ l(x)", change(drawn(7)), **options)


@pytest.mark.parametrize("zone", [None, "America/New_York", "Asia/Tokyo"])
@pytest.mark.parametrize("start", ["2025-02-24", "2025-10-20"])  # New York's clocks change two weekends later
def test_days_without_rows_are_those_of_the_times_own_zone(zone, start):
    hours = pd.date_range(start, periods=24 * 21, freq="h")
    data = pd.DataFrame({"t": hours[hours.day_of_week < 5].tz_localize(zone)})
    data["y"] = np.random.default_rng(0).normal(size=len(data))
    same(bh.ols("y ~ l(y, 2)", data, time="t"), bh.ols("y ~ before", data.assign(before=data.y.shift(2))))
