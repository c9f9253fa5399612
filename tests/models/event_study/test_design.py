"""Who is compared with whom and when, and the designs that are refused."""

import datetime as dt
import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
from models.event_study.staggered import drawn, note, same, study
from pytest import approx

import betahat as bh


@pytest.mark.parametrize("code", [0, 2007, 9999, np.inf, "mixed"])
def test_the_spellings_of_never(code):
    data = drawn(1)
    codes = pd.Series(np.resize([0, 2007, np.nan], len(data)), data.index) if code == "mixed" else code
    same(study(data.assign(g=data.g.fillna(codes))), study(data))


@pytest.mark.parametrize("where", [None, "year > 0"])
def test_zero_is_a_cohort_where_it_is_a_time(where):
    data = drawn(2, cohorts=(2000, 2003, 2004, np.nan)).eval("year = year - 2000").eval("g = g - 2000")
    same(study(data, where=where), study(data[data.g != 0], where=where))


def test_units_treated_from_the_start_are_dropped_and_counted():
    data = drawn(3, cohorts=(1990, 2000, 2003, np.nan))
    found = study(data)
    same(found, study(data[~(data.g <= 2000)]))
    assert f"Dropped 16 units ({(data.g <= 2000).sum()} rows) treated from the first" in note(found, "always_treated")
    assert not any("missing" in each for each in found.notes)
    assert found.fit.residuals.isna().tolist() == (data.g <= 2000).tolist()


def test_without_untreated_units_the_last_cohort_is_the_control():
    data = drawn(4, cohorts=(2002, 2003, 2005))
    found = study(data)
    same(found, study(data[data.year < 2005].replace({"g": {2005: np.nan}})))
    assert "g = 2005" in note(found, "control")
    assert f"Dropped {(data.year >= 2005).sum()} rows" in note(found, "no_control")


def test_a_period_without_a_control_is_dropped():
    data = drawn(5)
    same(study(data[data.g.notna() | (data.year != 2006)]), study(data[data.year != 2006]))


def test_a_cohort_seen_only_before_its_treatment_is_a_control():
    data = drawn(6).query("g != 2005 or year < 2004")
    same(study(data), study(data.replace({"g": {2005: np.nan}})))


def test_a_cohort_that_is_not_seen_at_the_reference_is_dropped_with_a_warning():
    data = drawn(7)
    with pytest.warns(bh.BetahatWarning, match="8 units .* not seen beside a control at event time -3: g = 2002"):
        found = study(data, ref=-3)
    same(found, study(data[data.g != 2002], ref=-3))


def test_cells_that_the_effects_explain_are_left_out_of_the_averages():
    data = drawn(8, cohorts=(2002, 2004, np.nan)).assign(region=lambda d: (d.g == 2002) & (d.year > 2003))
    with pytest.warns(bh.BetahatWarning) as caught:
        found = study(data, "y ~ x | unit + year^region")
    assert "leave out 3 cells" in str(caught[-1].message)
    assert found.tidy().event_time.max() == 2
    cells = {name: b for name, b in found.fit.coef.items() if name.endswith("at 2]")}
    assert found.tidy().estimate.iloc[-1] == approx(cells["cell[2004 at 2]"])


def test_a_collinear_control_changes_nothing():
    data = drawn(9)
    with pytest.warns(bh.BetahatWarning, match="Dropped lat"):
        same(study(data, "y ~ x + lat | unit + year"), study(data))


def test_trends_by_unit_need_two_references():
    data = drawn(10, kept=1.0)
    with pytest.raises(bh.BetahatError, match="two event times in ref"):
        study(data, "y ~ x | unit[year] + year")
    trending = data.assign(y=data.y + data.unit * data.year)
    same(*(study(each, "y ~ x | unit[year] + year", ref=[-1, -2]) for each in (data, trending)))


def month(k, day=1):
    return dt.date(2019 + (k + 8) // 12, (k + 8) % 12 + 1, day)


def working_day(k):
    return np.busday_offset("2024-01-03", k).item()


def hour(k):
    return dt.datetime(2024, 3, 1, 21) + dt.timedelta(hours=k)


CALENDARS = {
    "months": (month, month, "1 month"),
    "mid-month": (month, lambda k: month(k, 15), "1 month"),
    "month ends": (lambda k: month(k + 1) - dt.timedelta(1), month, "1 month"),
    "quarters as text": (*[lambda k: f"{2020 + k // 4}Q{k % 4 + 1}"] * 2, "1 quarter"),
    "working days": (working_day, lambda k: working_day(k - 1) + dt.timedelta(1), "1 day"),
    "hours": (hour, lambda k: hour(k) - dt.timedelta(minutes=20), "3600 seconds"),
    "datetimes and dates": (lambda k: dt.datetime(2000 + k, 6, 30, 12), lambda k: dt.date(2000 + k, 1, 1), "1 year"),
    "waves": (lambda k: 1990 + 2 * k, lambda k: 1989 + 2 * k, "2"),
    "fractions": (lambda k: round(2001 + k / 12, 3), lambda k: 2001 + k / 12, "0.083"),
}


@pytest.mark.parametrize("gap", [False, True])
@pytest.mark.parametrize("name", CALENDARS)
def test_event_time_counts_periods(name, gap):
    time, start, period = CALENDARS[name]
    data = drawn(11, cohorts=(2002, 2003, 2005, np.nan))
    data = data[data.year != 2005] if gap and name != "working days" else data  # a day without rows is a holiday
    frame = pl.from_pandas(data).with_columns(
        year=pl.Series([time(k - 2000) for k in data.year]),
        g=pl.Series([start(int(k) - 2000) if k == k else None for k in data.g]),
    )
    found = study(frame)
    same(found, study(data))
    assert f"One period of event time is {period}" in note(found, "periods")


def test_zones_a_far_date_for_never_and_ordered_categories():
    data = drawn(12)
    hours = pl.from_pandas(data).with_columns(
        year=pl.Series([hour(k - 2000) for k in data.year]).dt.cast_time_unit("ns").dt.replace_time_zone("Asia/Tokyo"),
        g=pl.Series([hour(int(k) - 2000) if k == k else dt.datetime(9999, 12, 31) for k in data.g]),
    )
    same(study(hours), study(data))
    names = dict(enumerate(["one", "two", "three", "four", "five", "six", "seven"], 2000))
    waves = data.assign(year=pd.Categorical(data.year.map(names), list(names.values())), g=data.g.map(names))
    same(study(waves), study(data))


def test_cells_are_named_by_their_cohorts_dates():
    data = drawn()
    dated = data.assign(
        **{name: pd.to_datetime(data[name].map("{:.0f}".format), errors="coerce") for name in ("g", "year")}
    )
    assert study(dated).fit.coef["cell[2004-01-01 at -2]"] == approx(study(data).fit.coef["cell[2004 at -2]"])


def test_repeated_cross_sections():
    data = drawn(13).assign(group=lambda d: d.unit % 4)
    means = data.groupby(["group", "year"]).y.mean()
    found = study(data, "y ~ 1 | group + year").tidy().set_index("event_time").estimate
    assert found[4] == approx(means[0, 2006] - means[0, 2001] - means[3, 2006] + means[3, 2001])


@pytest.mark.parametrize("seed", range(4))
def test_a_changing_cohort_is_refused_with_its_unit(seed, tmp_path):
    data = drawn(seed)
    row = data.index[data.g == 2004][seed]
    data.loc[row, "g"] = [np.nan, 2002, 0, 2005][seed]
    for k, part in enumerate(pl.from_pandas(data).iter_slices(70)):
        part.write_parquet(tmp_path / f"{k}.parquet")
    with pytest.raises(bh.BetahatError, match=f"cohort changes within unit = {data.unit[row]}, .*2004"):
        study(tmp_path if seed % 2 else data, "y ~ x | year + lat + unit")


@pytest.mark.parametrize(
    ("change", "options", "wanted"),
    [
        ({"g": np.nan}, {}, "No unit is treated"),
        ({"g": 2003}, {}, r"first treated in one period \(g = 2003\)"),
        ({"g": lambda d: d.g - 2000}, {}, "No cohort is seen both before and after"),
        ({"g": lambda d: 1 * (d.year >= d.g)}, {}, "cohort changes within unit = 0"),
        ({"g": lambda d: pd.to_datetime(d.g, unit="D")}, {}, "'g' holds dates, but 'year' holds numbers"),
        ({"g": lambda d: d.g.astype(str).where(d.g.notna(), "no")}, {}, "periods in 'g' are text"),
        ({"x": lambda d: 1 * (d.year >= d.g)}, {}, "marks the treated rows"),
        ({"x": np.nan}, {}, "None of the 202 rows is left"),
        ({}, {"formula": "y ~ x | unit + year + w"}, "is a singleton"),
        ({}, {"where": "year == 2004"}, "all of one year"),
        ({}, {"formula": "y ~ x | unit"}, "no effect for each period"),
        ({}, {"formula": "y ~ x"}, "no effect for each period"),
        ({}, {"formula": "y ~ x | year"}, "no effect for units"),
        ({"s": lambda d: d.unit % 4}, {"formula": "y ~ x | unit + s^year"}, "gives each cohort its own periods"),
        ({}, {"formula": "y + z ~ x | unit + year"}, "one response"),
        ({}, {"panel": "lat"}, "cohort changes within lat = 0"),
        ({}, {"ref": -9}, "at event time -9, so there is nothing to compare"),
        ({}, {"ref": 0}, "ref must be event times before"),
        ({}, {"ref": []}, "ref must be"),
        ({}, {"ref": -1.5}, "ref must be"),
        ({}, {"time": None}, "needs time"),
        ({}, {"cohort": [1, 2]}, "needs cohort"),
        ({}, {"cohort": "year"}, "both name 'year'"),
        ({}, {"cohort": "cohort"}, "no column 'cohort'"),
        ({}, {"clusters": "unit"}, "no option 'clusters'"),
    ],
)
def test_refusals(change, options, wanted):
    with pytest.raises(bh.BetahatError, match=wanted):
        study(drawn().assign(**change), **options)


@pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")
@pytest.mark.parametrize("seed", range(30))
def test_in_sparse_designs_an_estimate_is_right_or_refused(seed):
    """Without noise, and with one effect for all cohorts at each event time, any identified average is that effect."""
    rng = np.random.default_rng(seed)
    cohorts = rng.choice([1999, *range(2000, 2008), np.nan], rng.integers(2, 6))
    data = drawn(seed, cohorts, units=int(rng.integers(4, 12)), kept=rng.uniform(0.4, 0.9))
    data["y"] = np.maximum(data.year - data.g + 1, 0).fillna(0) ** 2 + np.sin(data.unit) + np.cos(data.year) + data.x
    try:
        path = study(data, ref=int(rng.choice([-1, -2]))).tidy()
    except bh.BetahatError as error:
        assert re.search("nothing to compare|No unit is treated", str(error))
    else:
        assert path.estimate.tolist() == approx((np.maximum(path.event_time + 1, 0) ** 2).tolist(), abs=1e-9)


def test_too_many_cells_are_refused_before_the_fit():
    unit, year = np.divmod(np.arange(80 * 80), 80)
    with pytest.raises(bh.BetahatError, match="6,241 cells"):
        study({"unit": unit, "year": year + 1, "g": unit + 2, "x": np.sin(unit * year), "y": np.cos(unit + year)})
