"""Comparisons and indexes mean what those who write them think."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyreadstat
import pytest

import betahat as bh


@pytest.fixture(params=range(2))
def frame(request):
    rng = np.random.default_rng(request.param)
    columns = {
        "y": rng.normal(size=200),
        "x": rng.normal(size=200),
        "votes": rng.integers(0, 11, 200),
        "voters": rng.choice([10, 20], 200),
        "day": pd.Timestamp("2019-01-01") + pd.to_timedelta(rng.permutation(200) * 7, "D"),
    }
    return pd.DataFrame(columns).eval("share = votes / voters")


@pytest.mark.parametrize("operator", ["<", "<=", "==", "!=", ">=", ">"])
@pytest.mark.parametrize(
    "condition", ["votes / voters {} 0.1", "votes / voters {} 0.3", "share {} 1 / 10", "share * 100 {} 20"]
)
def test_a_tie_in_a_comparison_is_a_tie(frame, condition, operator):
    condition = condition.format(operator)
    assert bh.ols("y ~ x", frame, where=condition).nobs == frame.eval(condition).sum()


def test_long_integers_and_nanoseconds_are_still_compared_exactly(frame):
    start = frame.day.astype("M8[ns]")
    frame = frame.assign(big=frame.votes + 2**60, start=start, end=start + pd.to_timedelta(frame.votes, "ns"))
    for condition in (f"big > {2**60 + 4}", "end > start"):
        assert bh.ols("y ~ x", frame, where=condition).nobs == frame.eval(condition).sum()


@pytest.mark.parametrize("condition", ["day > 2020", "day >= 2020-06-01", "20200601 > day", "day - 7 > votes"])
def test_a_date_is_not_compared_with_a_number(frame, condition):
    with pytest.raises(bh.BetahatError, match="compares a date with a number"):
        bh.ols("y ~ x", frame, where=condition)
    assert bh.ols("y ~ x", frame, where="day * 1 >= 1577836800").nobs == (frame.day >= "2020").sum()


@pytest.mark.parametrize("display", ["tw", "tm", "tq", "th", "ty"])
def test_statas_periods_are_counts_that_never_meet_a_date(frame, tmp_path, display):
    path = tmp_path / "a.dta"
    frame.assign(period=frame.day).to_stata(path, convert_dates={"day": "td", "period": display})
    counts = pd.read_stata(path, convert_dates=False)
    for formula in ("y ~ period", "y ~ x + I(period % 2) | votes"):
        assert bh.ols(formula, path).coef == bh.ols(formula, counts).coef
    bh.ols("y ~ period", path).save(tmp_path / "model.json")
    assert bh.load(tmp_path / "model.json").update(counts).nobs == 2 * len(frame)
    for term in ("day - period", "period < day"):
        with pytest.raises(bh.BetahatError, match="counts Stata's periods"):
            bh.ols(f"y ~ I({term})", path)


@pytest.mark.parametrize("holder", ["elapsed", "categories", "dict"])
def test_any_index_of_times_orders_the_rows(frame, holder):
    data = {
        "elapsed": frame.set_index(frame.day - frame.day.min())[["y", "x"]],
        "categories": frame.set_index(frame.day.astype("category"))[["y", "x"]],
        "dict": dict(frame.set_index("day")[["y", "x"]].items()),
    }[holder]
    ordered = frame.sort_values("day")
    found, expected = (bh.ols("y ~ x", each, vcov="NW", lags=3).se["x"] for each in (data, ordered))
    assert found == pytest.approx(expected, rel=1e-12)
    if holder == "categories":  # which windows refuse, as labels
        return
    found, expected = (np.sort(bh.rolling("y ~ x", each, 20).coef["x"].to_numpy()) for each in (data, ordered))
    np.testing.assert_allclose(found, expected, rtol=1e-10)


def test_the_weights_of_new_rows_are_not_paired_by_position(frame):
    fit = bh.ols("y ~ x", frame, weights="voters")
    assert fit.predict_interval(frame[["x"]], weights=frame.voters).equals(fit.predict_interval(frame))
    with pytest.raises(bh.BetahatError, match="different indexes"):
        fit.predict_interval(frame[["x"]], weights=frame.voters.sort_values())


def test_serial_correlation_is_not_tested_on_shuffled_dates(frame):
    def serial(data):
        return bh.ols("y ~ x", data).diagnose(explain=True).set_index("test").loc[["breusch_godfrey", "durbin_watson"]]

    shuffled = serial(frame.set_index("day"))
    assert shuffled.statistic.isna().all() and shuffled.reading.str.contains("sort_index").all()
    assert serial(frame.set_index("day").sort_index()).equals(serial(frame.sort_values("day")))


def test_numerals_that_could_be_codes_or_value_labels_are_refused(frame, tmp_path):
    frame, path = frame.assign(children=frame.votes % 3 + 1)[["y", "children"]], tmp_path / "a.dta"
    pyreadstat.write_dta(frame, path, variable_value_labels={"children": {1: "0", 2: "1", 3: "2"}})
    fit, labelled = bh.ols("y ~ children", path), pd.read_stata(path)
    np.testing.assert_allclose(fit.predict(frame), fit.fitted)
    np.testing.assert_allclose(fit.predict(labelled), fit.fitted)  # 0 is no code
    with pytest.raises(bh.BetahatError, match="could be the code"):
        fit.predict(pd.DataFrame({"children": ["2"]}))


@pytest.mark.parametrize("holder", ["frame", "arrow", "a.csv", "a.parquet"])
def test_a_local_time_is_not_taken_for_utc_beside_offsets(frame, tmp_path, holder):
    frame["t"] = pd.to_datetime(frame.day.astype(str) + " 03:00+09:00")
    frame.to_csv(tmp_path / "a.csv")
    frame.to_parquet(tmp_path / "a.parquet")
    data = {"frame": frame, "arrow": pa.table(frame)}.get(holder, tmp_path / holder)
    for condition in ("t >= '2020-01-07'", "t >= day"):
        with pytest.raises(bh.BetahatError, match="no named time zone"):
            bh.ols("y ~ x", data, where=condition)
    assert bh.ols("y ~ x", data, where="t >= '2020-01-07 00:00+09:00'").nobs == (frame.t >= "2020-01-07").sum()
