"""A value means the same whatever type holds it, in arithmetic, comparisons and conditions."""

import datetime as dt
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyreadstat
import pytest
from pytest import approx

import betahat as bh
from betahat.design.rows import Design
from betahat.design.specifying import specify
from betahat.linalg.doubledouble import rounded
from betahat.sources.dispatch import source_of


def values(expression, data, **changes):
    """Return an expression's value in each row that has one."""
    source = source_of(data)
    specification = replace(specify(f"I({expression}) ~ 1", source), **changes)
    (rows,) = source.open(specification.request).map(Design(specification).rows)
    return rounded(rows.numbers[specification.formula.responses[0].name][0])


@pytest.fixture(params=range(2))
def times(request):
    rng = np.random.default_rng(request.param)
    a, b = (pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(6, size=60), "D") for _ in "ab")
    t = a + pd.to_timedelta(rng.integers(-4, 5, 60) * 12, "h")
    frame = pd.DataFrame({"a": a, "b": b, "t": t, "wait": pd.to_timedelta(rng.integers(1, 9, 60) * 12, "h")})
    return frame, pl.from_pandas(frame).with_columns(pl.col("a", "b").cast(pl.Date))


DAY = pd.Timedelta(days=1)
MIXED = {
    "t - a": lambda d: (d.t - d.a).dt.total_seconds(),
    "abs(a + 2 - t) / 3600": lambda d: (d.a + 2 * DAY - d.t).abs().dt.total_seconds() / 3600,
    "a >= t": lambda d: d.a >= d.t,
    "a == t": lambda d: d.a == d.t,
    "a + wait > b": lambda d: d.a + d.wait > d.b,
    "b - a <= wait": lambda d: d.b - d.a <= d.wait,
    "(b - a) / wait": lambda d: (d.b - d.a) / d.wait,
    "b - a": lambda d: (d.b - d.a).dt.days,
    "(t - b) / 86400 > b - a": lambda d: d.t - d.b > d.b - d.a,
    "a + 1 > '2024-01-04'": lambda d: d.a + DAY > "2024-01-04",
    "a + wait >= '2024-01-04 12:00'": lambda d: d.a + d.wait >= "2024-01-04 12:00",
    "wait > '12:00'": lambda d: d.wait > DAY / 2,
}


@pytest.mark.parametrize("expression", MIXED)
def test_days_meet_seconds_as_in_pandas(expression, times):
    frame, typed = times
    assert values(expression, typed) == approx(MIXED[expression](frame).to_numpy(float))


@pytest.mark.parametrize("zone", ["America/New_York", "Asia/Kolkata"])
def test_a_date_begins_at_midnight_in_the_zone_that_it_meets(zone, tmp_path):
    rng = np.random.default_rng(len(zone))
    day = pd.Timestamp("2024-03-08") + pd.to_timedelta(rng.integers(5, size=80), "D")  # the clocks change on the 10th
    midnight = day.tz_localize(zone)
    t = midnight + pd.to_timedelta(rng.integers(-12, 12, 80), "h")
    data = pd.DataFrame({"t": t, "day": day.date, "y": rng.normal(size=80)})
    wanted = {
        "t - day": (t - midnight).total_seconds(),
        "day + 1 > t + 80000": (day + DAY).tz_localize(zone) > t + pd.Timedelta(80_000, "s"),
        "t >= '2024-03-11'": t >= "2024-03-11",
        "'2024-03-11 00:00Z' <= t": t >= pd.Timestamp("2024-03-11", tz="UTC"),
        "t - (day - day) - t": np.zeros(80),
    }
    for expression, each in wanted.items():
        assert values(expression, data) == approx(np.asarray(each, dtype=float))
    with pytest.raises(bh.BetahatError, match="'day' has none"):
        values("t > day", data.assign(day=day))
    fit = bh.ols("y ~ I(t - day)", data)
    fit.save(tmp_path / "model.json")
    for model in (bh.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(fit))):
        assert np.asarray(model.predict(data)) == approx(fit.fitted.to_numpy())
    assert fit.slopes("day")["estimate"][0] == approx(-86_400 * fit.coef["I(t - day)"])


def test_a_slope_is_in_the_unit_of_its_own_column(times):
    data = times[1].with_columns(y=(pl.col("t") - pl.col("a")).dt.total_hours() + pl.int_range(60) % 2)
    fit = bh.ols("y ~ I(t - a)", data)
    assert fit.slopes("a")["estimate"][0] == approx(-86_400 * fit.coef["I(t - a)"])


@pytest.mark.parametrize("stored", [np.float32, np.float16])
@pytest.mark.parametrize("seed", range(3))
def test_a_short_float_meets_a_literal_as_it_was_written(seed, stored):
    rng = np.random.default_rng(seed)
    written = rng.choice(doses := rng.permutation(300)[:4] / 100, 40)
    long, short = ({"x": written.astype(dtype), "y": np.arange(40.0) ** 2} for dtype in (np.float64, stored))
    for dose in doses.tolist():
        for expression in (f"x > {dose}", f"{dose} == abs(x)", f"-x <= -{dose}", f"clip(x, {dose}) != {dose}"):
            assert (values(expression, short) == values(expression, long)).all()
    low, second, third, high = np.sort(doses).tolist()
    for terms in (f"I(x > {second}) + I(x >= {high})", f"cut(x, [{low - 1}, {second}, {third}, {high}])"):
        wanted = bh.ols(f"y ~ {terms}", long).fitted
        for old, new in ((short, short), (short, long), (long, short)):
            assert bh.ols(f"y ~ {terms}", old).predict(new) == approx(wanted)
        first = long if stored is np.float32 else short
        assert bh.ols(f"y ~ {terms}", first).update(short).predict(long) == approx(wanted)


def test_longer_numbers_are_never_rounded_to_half_floats():
    half = {"x": np.float16([0, 1, 2, 3]), "y": [1.0, 1.0, 5.0, 5.0]}
    long = {"x": [0, 1.0004, 2, 1], "y": [1.0, 5.0, 5.0, 1.0]}
    assert bh.ols("y ~ I(x > 1)", half).predict(long) == approx(long["y"])
    for old, new in ((half, long), (long, half)):
        with pytest.raises(bh.BetahatError, match="same type"):
            bh.ols("y ~ I(x > 1)", old).update(new)


def test_half_floats_are_known_in_tables_and_files(tmp_path):
    frame = pd.DataFrame({"x": np.float16([0.1, 0.3, np.nan] * 4), "y": np.arange(12.0) % 5})
    frame.to_feather(half := tmp_path / "half.feather")
    for data in (frame, pa.table(frame), half):
        assert bh.ols("y ~ 1", data, where="x == 0.1").nobs == 4
        assert dict(bh.ols("y ~ x", data).coef) == approx(dict(bh.ols("y ~ x", frame.astype(float)).coef))
    frame.astype(float).to_feather(long := tmp_path / "long.feather")
    with pytest.raises(bh.BetahatError, match="same type"):
        bh.ols("y ~ 1", [half, long], where="x == 0.1")


@pytest.mark.parametrize("kind", [list, pd.Categorical])
def test_text_meets_a_number_only_if_it_spells_numbers(kind):
    data = {
        "word": kind(["no", "yes", "1"]),
        "code": kind(["01", "-1", "1.0"]),
        "flag": kind(["TRUE", "false", "True"]),
    }
    data |= {"n": [1, 2, 1], "id": kind([str(2**60 + k) for k in range(3)])}
    for expression in ("code == 1", "code != -1", "n == code", "flag == True", f"id != {2**60 + 1}"):
        assert values(expression, data).tolist() == [1, 0, 1]
    for expression in ("word != 1", "-1 == word", "word == n", "word == True", "word > 0"):
        with pytest.raises(bh.BetahatError, match=r"word.*'no'"):
            values(expression, data)


def test_a_labelled_variable_is_its_codes_and_shows_its_labels(tmp_path):
    rng = np.random.default_rng(0)
    data, path = pd.DataFrame({"g": rng.choice([1, 2, 5], 50), "y": rng.normal(size=50)}), tmp_path / "a.dta"
    pyreadstat.write_dta(data, path, variable_value_labels={"g": {1: "west", 2: "east", 5: "north"}})
    for expression, wanted in {"g != 2": data.g != 2, "g == 'east'": data.g == 2, "2 * g": 2 * data.g}.items():
        assert (values(expression, path) == wanted).all()
    assert list(bh.ols("y ~ g", path).coef) == ["Intercept", "g[T.east]", "g[T.north]"]
    for ref in (2, "'east'"):
        assert list(bh.ols(f"y ~ i(g, ref={ref})", path).coef) == ["Intercept", "g[west]", "g[north]"]
    assert values("g != 2", path, kinds={"g": "category"}, format_1=True).all()


def test_format_1_keeps_the_rules_that_its_coefficients_rest_on():
    data = {"a": [dt.date(1970, 1, 3)], "t": [dt.datetime(1970, 1, 3)], "x": np.float32([0.1]), "g": ["no"]}
    old = {"t - a": 2 * 86_400 - 2, "x > 0.1": 1, "g != 1": 1}
    assert {each: values(each, data, format_1=True)[0] for each in old} == old


CONDITIONS = {
    "year > 2003 & sector != 'b'": (pl.col("year") > 2003) & (pl.col("sector") != "b"),
    "sector == 'a' | z > 0 & year < 2006": (pl.col("sector") == "a") | ((pl.col("z") > 0) & (pl.col("year") < 2006)),
    "flag | (z > 0) == 0": pl.col("flag") | (pl.col("z") <= 0),
    "z == z": pl.col("z").is_not_null(),
}


@pytest.mark.parametrize("where", CONDITIONS)
def test_where_is_a_filter_before_levels_and_transforms(where):
    rng = np.random.default_rng(len(where))
    data = pl.DataFrame({name: rng.normal(size=300) for name in "xyz"}).with_columns(
        year=rng.integers(2000, 2009, 300), sector=rng.choice([*"abc"], 300), flag=rng.random(300) < 0.3
    )
    data = data.with_columns(pl.when(pl.Series(rng.random(300) < 0.9)).then(name) for name in ("x", "z", "sector"))
    data = data.with_columns(pl.when(CONDITIONS[where]).then("y").otherwise(np.inf))
    formula, chosen = "y ~ poly(x, 2) + C(year)", data.filter(CONDITIONS[where])
    fit, wanted = bh.ols(formula, data, where=where), bh.ols(formula, chosen)
    sample = fit._regression.solution.system.moments.sample
    assert dict(fit.coef) == approx(dict(wanted.coef))
    assert (sample.excluded, sample.missing_in) == (300 - len(chosen), {"x": chosen["x"].null_count()})
    assert np.isfinite(fit.predict({"x": [0.0], "year": [2005]})).all()
    assert bh.ols("y ~ x", data[:150], where=where).update(data[150:]).nobs == fit.nobs


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("x = 1", "Compare with =="),
        ("x > 1 and y > 1", "single &"),
        ("g in ['a']", "List the alternatives"),
        ("~(x > 1)", "no negation"),
        ("x", "neither true nor false"),
        ("center(x) > 0", "cannot help to choose"),
        ("1 > 0", "reads no column"),
        ("g == a", "no column 'a'"),
        ("x > 9", "3 do not meet where"),
        (np.ones(3, dtype=bool), "condition in text"),
    ],
)
def test_conditions_that_are_refused(where, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.ols("y ~ x", {"x": [1, 2, 3], "y": [1, 3, 2], "g": [*"abc"]}, where=where)
